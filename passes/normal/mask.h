// Finds the masks that are written as values, so that they can be a reduction's condition and save its work.
#ifndef TESSEL_PASSES_NORMAL_MASK_H
#define TESSEL_PASSES_NORMAL_MASK_H

#include "passes/normal/domain.h"

// The reduction equals select(outside, the reduction of `term` over `domain`, its identity).
typedef struct {
  Domain domain;
  Expr *term, *outside;
} Unmasked;

// For a float sum: selects of 0, bool factors, and -inf under an exponential. A mask stays a value where a
// condition would part the sum from the reductions that it depends on, and where it only pads a read.
Unmasked unmask_sum(Context *context, const Facts *facts, Domain domain, Expr *term);
// For a reduction that ignores terms equal to `infinity`, which has either sign. `outside` is true.
Unmasked unmask_extreme(Context *context, const Facts *facts, Domain domain, Expr *term, double infinity);

#endif
