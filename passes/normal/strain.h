// Finds the factors that must stay inside a sum although they do not vary: those that keep its products in
// range. In sum[j] (X[j] / m) ** 2 the terms are at most 1, but X[j] * X[j] may overflow or vanish.
#ifndef TESSEL_PASSES_NORMAL_STRAIN_H
#define TESSEL_PASSES_NORMAL_STRAIN_H

#include "passes/normal/terms.h"

// Whether `e` may be so large or so small that a product of two like it leaves the range of a float.
bool is_extreme_factor(Type float_type, const Expr *e);

// The factors of `term` that do not vary with `bound`, and that scale a varying one before it meets another.
// A contraction of narrow factors has none: its operands would have to be computed and rounded.
Exprs factors_that_keep_range(Search *peers, Exprs bound, Type float_type, Expr *term);

#endif
