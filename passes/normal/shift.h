// exp(c - r) = exp(c - M) * exp(M - r), where M is the maximum of c. The first factor cannot overflow and can
// be repaired as M grows; the second does not vary along the reduction, and M cancels in it symbolically.
#ifndef TESSEL_PASSES_NORMAL_SHIFT_H
#define TESSEL_PASSES_NORMAL_SHIFT_H

#include "passes/normal/domain.h"
#include "passes/normal/terms.h"

typedef struct {
  Expr *below; // an OP_EXP_BELOW
  Expr *top;
  Expr *residual;
  bool only_shrinks; // the residual is at most 1
} Shifted;

// e = rest + offset, as separate_offset has it, but with an empty offset where that would add something to
// the terms before their maximum has cancelled that was written to be added afterwards.
Separation separate_shift(Search *peers, Domain domain, Type exact, Expr *e);

// Shifts `factor`, if it is an exponential of something with an offset that contains a peer. `exact` is the
// program's float type.
bool shift_exponential(Search *peers, Domain domain, Type exact, Factor factor, Shifted *shifted);

#endif
