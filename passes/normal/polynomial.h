// Terms of the form base * (c1 - P1)^n1 * (c2 - P2)^n2 ..., where each centre P is made of running values.
// centre_nest makes them and derive_folds repairs them, both by the binomial rule.
#ifndef TESSEL_PASSES_NORMAL_POLYNOMIAL_H
#define TESSEL_PASSES_NORMAL_POLYNOMIAL_H

#include "passes/normal/domain.h"

enum { MAX_DEGREE = 4 };

typedef struct {
  Expr *base; // NULL for 1
  int count, degree;
  Expr *factors[MAX_DEGREE]; // distinct
  int powers[MAX_DEGREE];
} Polynomial;

// Returns the factor's position, or -1 if the degree would be too high.
int polynomial_multiply(Polynomial *polynomial, Expr *factor);
Expr *polynomial_term(Context *context, const Polynomial *polynomial);
// Steps `lower`, which starts as a copy of `whole`, through every choice of powers up to those of `whole`.
bool polynomial_next_lower(const Polynomial *whole, Polynomial *lower);
// What `moment`, the sum of `lower`, adds to the sum of `whole` once factor k has grown by steps[k]; times
// `scale`, if that is given. The steps meet the moment one by one: the first centre lies a whole mean away
// from 0, and a power of that may overflow while the moments are still 0.
Expr *polynomial_share(Context *context, const Polynomial *whole, const Polynomial *lower, Expr *const *steps,
                       Expr *scale, Expr *moment);

// Two kinds of running value are always finite and near the data, and so are safe to centre on: this one, and
// finite_or_zero of a maximum or minimum.
Expr *centre_on_mean(Context *context, Domain domain, Expr *x);
// Whether `e` is a weighted sum of those; if so their reductions are added to `pivots`.
bool is_centre(Context *context, Expr *e, Exprs *pivots);

#endif
