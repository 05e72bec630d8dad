// The types in which a contraction holds its sides and its sums. Narrow ones may cost precision, never range.
#ifndef TESSEL_PASSES_TILE_DOT_TYPES_H
#define TESSEL_PASSES_TILE_DOT_TYPES_H

#include "passes/tile/contraction.h"

// Needs the sides. Sets `types`, `is_scaled`, `peaks`, `sum_type`, `run`, `guard` and `suits_tensor_cores`.
void choose_dot_types(const Setting *setting, Expr *reduction, Contraction *contraction);

// DotShape.run for one dot of the contraction, which sums `depth` terms, in a loop or alone.
int promoted_run(const Contraction *contraction, int depth, bool is_looped);

#endif
