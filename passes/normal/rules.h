// The rules by which normalise_nest rewrites one reduction.
#ifndef TESSEL_PASSES_NORMAL_RULES_H
#define TESSEL_PASSES_NORMAL_RULES_H

#include "passes/normal/domain.h"
#include "passes/normal/terms.h"

// mask.c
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

// shift.c
typedef struct {
  Expr *below; // an OP_EXP_BELOW
  Expr *residual;
  bool only_shrinks; // the residual is at most 1
} Shifted;

// e = rest + offset, as separate_offset has it, but with an empty offset where that would add something to
// the terms before their maximum has cancelled that was written to be added afterwards.
Separation separate_shift(Search *peers, Domain domain, Type exact, Expr *e);

// Shifts `factor`, if it is an exponential of something with an offset that contains a peer. `exact` is the
// program's float type.
bool shift_exponential(Search *peers, Domain domain, Type exact, Factor factor, Shifted *shifted);

// strain.c
// Whether `e` may be so large or so small that a product of two like it leaves the range of a float.
bool is_extreme_factor(Type float_type, const Expr *e);

// The factors of `term` that do not vary with `bound`, and that scale a varying one before it meets another.
// A contraction of narrow factors has none: its operands would have to be computed and rounded.
Exprs factors_that_keep_range(Search *peers, Exprs bound, Type float_type, Expr *term);

#endif
