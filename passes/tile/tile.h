// Tiling: turns a nest and its schedule into tile IR.
// Needs a schedule that respects the nest's Indices. Guarantees that each value is computed in the outermost
// loop that binds its indices, and that points beyond an extent or outside a condition reach no result.
#ifndef TESSEL_PASSES_TILE_TILE_H
#define TESSEL_PASSES_TILE_TILE_H

#include "ir/nest/nest.h"
#include "ir/nest/setting.h"
#include "ir/tile/tile.h"

Kernel *tile_nest(const Setting *setting, const Nest *nest, const Schedule *schedule, const char *name);

#endif
