// Loops are bounded only by linear inequalities. These are the ones that other conditions imply, for a
// reduced j:
//
//   abs(j - i) <= 2                      j <= i + 2 and i - 2 <= j
//   max(j, 3) > i                        i < j or i < 3
//   j // 8 <= i // 8                     j <= 8 * (i // 8) + 7
//   (i - j) % N < 4, where j < N         j <= i and i - 4 < j, or i < j and i + N - 4 < j
//   (j - i) ** 2 + (k - l) ** 2 <= 9     the same, and a square of 7 by 7 around it
//   abs(j - X[i]) < 2.5                  the same, and whole numbers beyond both its ends
#ifndef TESSEL_PASSES_NORMAL_IMPLIED_H
#define TESSEL_PASSES_NORMAL_IMPLIED_H

#include "ir/index/algebra.h"

// An equal condition that shows its bounds on these indices; the same one if there are none to show.
Expr *with_bounds_shown(Context *context, const Facts *facts, Exprs indices, Expr *condition);

// What its parts share.
typedef struct {
  Context *context;
  const Facts *facts;
  Exprs indices;
  int cases_left; // each doubles a comparison
} Implier;

// Far beyond any index, yet safe to add to one.
#define FAR_LIMIT ((int64_t)1 << 50)

// Whether an index reaches `e` by arithmetic alone, and not only as a subscript.
bool moves_with_index(const Implier *implier, const Expr *e);
// `excess <= 0`, with its bounds shown, for an integer that does not wrap.
Expr *at_most_zero(Implier *implier, Expr *excess);

// implied_squares.c
// For a comparison of integers, one of whose sides is a sum of squares; else NULL.
Expr *with_squares_bounded(Implier *implier, Expr *comparison);

// implied_floats.c
Expr *with_floats_bounded(Implier *implier, Expr *comparison);
// An integer that is at least this float, even if that was rounded down a little, or is NaN.
Expr *whole_limit(Context *context, Expr *limit);

#endif
