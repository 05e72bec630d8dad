// Puts equal nests in one form, from which derive_folds can tell which reductions share a loop:
//
// - only the reducers sum, product, max and min are left, on canonical indices;
// - masks written as values are conditions (mask.c);
// - exponentials under a sum that wait for another reduction are shifted by their own maximum (shift.c);
// - factors that do not vary are outside sums, unless they keep the terms in range (strain.c), and positive
//   constant ones outside maxima and minima;
// - a quotient whose divisor has fewer indices multiplies by a reciprocal, unless it is compared or rounded
//   to a whole number.
//
// So sum[j] exp(k * s[j] - m) / l * v[j] becomes f * sum[j] exp_below(s[j], max[j] s[j], k) * v[j].
#ifndef TESSEL_PASSES_NORMAL_NORMAL_H
#define TESSEL_PASSES_NORMAL_NORMAL_H

#include "ir/index/algebra.h"
#include "ir/nest/nest.h"
#include "passes/normal/canonical.h"

// Needs a nest whose indices come from `pool`.
Nest *normalise_nest(Context *context, const Program *program, const Facts *facts, IndexPool *pool,
                     const Nest *nest);

#endif
