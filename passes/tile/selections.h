// What the tiler and the cost model ask of a nest's selections.
#ifndef TESSEL_PASSES_TILE_SELECTIONS_H
#define TESSEL_PASSES_TILE_SELECTIONS_H

#include "ir/nest/setting.h"
#include "ir/tile/selection.h"

// Whether they differ in nothing but their result.
bool are_found_together(const Expr *a, const Expr *b);
// Those of `nodes` that are so, with this one first.
Exprs selections_together(Context *context, Exprs nodes, Expr *selection);
KeyBits key_bits_of(const Setting *setting, const Expr *selection);
// The most terms of a counting sort that the target's shared memory holds, whatever their types.
int most_counted(const Target *target);
// A selection of all the ranks of a tile's worth of small orders is a counting sort, and may have any result.
// This gives the number of its bins, or 0 for any other selection.
int counted_bins(const Setting *setting, const Expr *selection);

// In which a counting sort moves a result.
Type counted_type(const Setting *setting, Expr *result);

#endif
