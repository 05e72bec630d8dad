// Products of floats that stay in range in any order. Threads and blocks each multiply some of the factors,
// and in 1e30, 1e-30, 1e30, ... those may be all the large ones; or they overflow before they meet a 0.
//
// So the exponents are added as integers, and the mantissas multiplied by a reducer that wraps around, every
// 2^WRAP_EXPONENT. A rough sum of their logarithms then tells how often it did. These are three ordinary
// reductions, which split and merge as any other. Only the product of the mantissas rounds.
#ifndef TESSEL_PASSES_NORMAL_PRODUCTS_H
#define TESSEL_PASSES_NORMAL_PRODUCTS_H

#include "passes/normal/domain.h"

// mantissa * 2^exponent, where the exponent is an integer.
typedef struct {
  Expr *mantissa, *exponent;
} WideProduct;

// twice * twice * last. Each is finite, and applying them in order passes no value far beyond the result.
typedef struct {
  Expr *twice, *last;
} Thirds;

WideProduct wide_product(Context *context, Domain domain, Expr *term);
// The exponent is cut off only where every product with a finite number other than 0 would overflow or
// vanish.
Thirds thirds_of(Context *context, Type float_type, WideProduct product);

#endif
