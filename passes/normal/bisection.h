// A search among values that are in order, as one expression.
#ifndef TESSEL_PASSES_NORMAL_BISECTION_H
#define TESSEL_PASSES_NORMAL_BISECTION_H

#include "ir/index/algebra.h"

// How many values of `index` pass a test that holds for its first ones only. The answer is known to lie from
// `least` to `least + width`, and `width` to be below 2^halvings.
typedef struct {
  Expr *index, *test;
  Expr *least, *width;
  int halvings;
} Bisection;

// Among all values of the index.
Bisection whole_bisection(Context *context, const Facts *facts, Expr *index, Expr *test);
// Whatever the test does, the answer lies from `least` to the index's extent. The halvings that the width
// does not need are a detour (ir/expr/detours.h), and so cost nothing.
Expr *bisect(Context *context, Bisection bisection);

#endif
