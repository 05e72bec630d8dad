// Scatters of floats that give the same bits in any order, because their atomics add integers.
//
// A sum has 63 bits. With fewer than 2^24 terms, each may take 39 of them, which hold a float of 24 bits
// exactly over a band of 16 exponents. That band is laid just above a sample of the terms, and as a rule
// holds nearly all. The others are outliers. A first scatter finds the largest outlier of each place, which
// scales a second sum for that place alone. So no term loses more than 2^-39 of the largest at its own place.
//
// Few places have room for a sum for every band instead. That is exact, and takes one pass.
//
// An `f64` takes two sums for each of those, the second for what the first rounds away.
#ifndef TESSEL_PASSES_SIMPLIFY_FIXED_POINT_H
#define TESSEL_PASSES_SIMPLIFY_FIXED_POINT_H

#include "passes/simplify/targets.h"

// The sum of the terms, as a function of the axes.
Expr *scatter_in_fixed_point(AimedTerms terms);
// Whether that takes one pass.
bool has_room_for_all_bands(const AimedTerms *terms);
// The sum where the largest term of each place is 1, and none is negative. Terms above 1 count as 1, and a
// NaN as 0.
Expr *scatter_fractions(AimedTerms terms);

#endif
