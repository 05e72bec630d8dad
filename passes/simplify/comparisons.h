// Reductions over the terms that are greater than something, such as `sum[u if P[u] > P[v]] P[u]`.
//
// However the condition is spelt, it is read by trying the four ways in which its two sides can compare:
// greater, equal, less, and not at all. A test for "less" is one for "greater" of both sides reversed.
#ifndef TESSEL_PASSES_SIMPLIFY_COMPARISONS_H
#define TESSEL_PASSES_SIMPLIFY_COMPARISONS_H

#include "passes/simplify/editor.h"

typedef struct {
  OpenReduction open; // with the conjuncts that do not compare
  Expr *index;        // the one of its indices that the key uses
  Expr *key, *query;  // the sides: one is read for each term, and the other is the same for all
  Exprs movers;       // the indices that move the query, and not the key
  bool takes_greater; // else it takes only equals
  Expr *tie;          // whether it takes a term whose key equals the query
  bool takes_nan;     // a term where either side is NaN
} Comparison;

// Returns false if the reduction is none such, or has other conditions that tie its terms to the movers.
bool read_comparison(const Editor *editor, Expr *reduction, Comparison *comparison);
// The whole condition of the comparison, for any values of the two sides.
Expr *comparison_test(Context *context, const Comparison *comparison, Expr *key, Expr *query, Expr *tie);
// False for an integer.
Expr *is_nan(Context *context, Expr *e);
// Whether a selection takes `a` before `b`; whether it leaves them in their order.
Expr *ranks_before(Context *context, Expr *a, Expr *b);
Expr *ranks_alike(Context *context, Expr *a, Expr *b);

#endif
