// The index algebra: linear forms, ranges, divisibility and proofs over integer expressions.
// Every answer is safe: "false", "1" and the full range mean "not known".
//
// Integers wrap, and nothing is concluded from a sum that might. One thing is taken on trust: a product of
// sizes, strides and distinct indices counts elements or steps of work, and so is far from wrapping.
#ifndef TESSEL_IR_INDEX_ALGEBRA_H
#define TESSEL_IR_INDEX_ALGEBRA_H

#include "ir/expr/expr.h"

// constant + the sum of coefficient * atom. An atom is anything but a sum or a constant multiple; products of
// atoms are atoms, and are distributed over sums. Terms are ordered by atom id. A sum or product that would
// have very many terms is left as written, and is an atom too.
typedef struct {
  int64_t coefficient;
  Expr *atom;
} Term;

typedef struct {
  VECTOR(Term) terms;
  int64_t constant;
} Linear;

Linear linear_form(Context *context, Expr *integer);
Expr *linear_expr(Context *context, Linear form);
// Whether e = coefficient * index + rest, with a constant coefficient (maybe 0) and `index` not free in rest.
bool linear_in(Context *context, Expr *e, Expr *index, int64_t *coefficient, Expr **rest);
// Only the coefficient; 0 where there is none.
int64_t coefficient_of(Context *context, Expr *e, Expr *index);
// Whether a comparison is `coefficient * index + rest >= 0`, with a coefficient other than 0.
bool bounds_index(Context *context, Expr *comparison, Expr *index, int64_t *coefficient, Expr **rest);
// Only that coefficient; 0 for any other condition.
int64_t bound_slope(Context *context, Expr *comparison, Expr *index);

// Both ends are included.
typedef struct {
  int64_t low, high;
} Range;

// What is known beyond the symbols' roles and the types of what is read. NULL is a valid, empty Facts.
typedef struct Facts Facts;
// Starts as a copy of `base`, which may be NULL.
Facts *facts_create(Context *context, const Facts *base);
// Learns what it can from a true condition: bounds, linear inequalities, equalities, `a % b == 0`.
// Between sizes, `a % b == 0` is taken to say that a is a multiple of b, even where b is 0.
void facts_assume(Context *context, Facts *facts, Expr *condition);
// A copy of `base` that has learnt it.
Facts *facts_with(Context *context, const Facts *base, Expr *condition);
// Every conjunct that has been assumed, in order.
Exprs facts_assumed(const Facts *facts);

Range range_of(Context *context, const Facts *facts, Expr *integer);
// Whether it lies strictly between -limit and limit.
bool stays_within(Context *context, const Facts *facts, Expr *integer, int64_t limit);
// A constant that always divides the value; at most 2^30, which is the answer for 0.
int64_t known_multiple(Context *context, const Facts *facts, Expr *integer);
bool proves(Context *context, const Facts *facts, Expr *condition);
// Removes the conditions, min, max, // and % that the facts decide.
Expr *simplify(Context *context, const Facts *facts, Expr *e);

// 0 <= subscript < extent
Expr *inside_axis(Context *context, Expr *subscript, Expr *extent);
// The same for every axis of a read, less what the builders can already tell.
Expr *read_in_range(Context *context, Tensor *tensor, Expr *const *subscripts);
// The same inequality with sides that cannot wrap when it is solved for an index, or NULL. Loaded bounds can
// be anything, so one side may have to be clamped.
Expr *solvable_inequality(Context *context, const Facts *facts, Expr *test);
// ceil(a / b) for b > 0.
Expr *expr_ceil_divide(Context *context, Expr *a, Expr *b);

#endif
