// Reads the features of a kernel off its machine IR, in one walk. What a pass did not do is not counted.
#ifndef TESSEL_PASSES_COST_COUNT_H
#define TESSEL_PASSES_COST_COUNT_H

#include "ir/tile/tile.h"
#include "passes/cost/geometry.h"

// In so many steps over data in no order, half leave all of a warp's running maxima as they were.
#define STEPS_TO_SETTLE 62

// Adds to the features that geometry_of began. Needs the passes up to `roles`.
void count_features(Context *context, const Geometry *geometry, const Kernel *kernel, Features *features);

#endif
