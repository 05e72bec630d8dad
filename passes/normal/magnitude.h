// How large and how small a float can be, as far as its form shows. This proves that a regrouping stays in
// range.
#ifndef TESSEL_PASSES_NORMAL_MAGNITUDE_H
#define TESSEL_PASSES_NORMAL_MAGNITUDE_H

#include "ir/loop/program.h"

// Bounds on log2(abs(x)), wherever x is finite and not 0. They are infinite where nothing is known.
typedef struct {
  double low, high;
} Magnitude;

// `float_type` is the type that `e` is computed in.
Magnitude magnitude_of(Type float_type, const Expr *e);
Magnitude magnitude_of_product(Magnitude a, Magnitude b);
// Up to this a number and its reciprocal are both normal.
double largest_magnitude(Type float_type);

#endif
