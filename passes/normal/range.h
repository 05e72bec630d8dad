// What the form of a value says about its magnitude. A regrouping is safe, and a value may go as it stands to
// f16, which spans only 2^-24 to 65504, only where this shows that nothing overflows or vanishes.
#ifndef TESSEL_PASSES_NORMAL_RANGE_H
#define TESSEL_PASSES_NORMAL_RANGE_H

#include "ir/loop/program.h"

// Bounds on log2(abs(x)), wherever x is finite and not 0. They are infinite where nothing is known.
typedef struct {
  double low, high;
} Magnitude;

// `float_type` is the type that `e` is computed in.
Magnitude magnitude_of(Type float_type, const Expr *e);
Magnitude magnitude_of_product(Magnitude a, Magnitude b);
// Up to this a number and its reciprocal are both normal.
double largest_exponent(Type float_type);

// Whether rounding `e` to f16 costs at most precision: relu(X) and W - 8 fit, but X * Y and X + Y do not.
bool fits_f16(Context *context, Expr *e);

// The exponential, if `e` is one whose largest value along `summed` is 1, perhaps under masks; else NULL.
Expr *peak_of_one(Context *context, Expr *e, Exprs summed);

// The whole number p for which top / 2^p is about 2^14: well inside f16's range, with 28 binades of normal
// numbers below it. Both 2^p and 2^-p are normal floats, whatever `top` is; a NaN stays one.
Expr *f16_scale_power(Context *context, Expr *top);

// The indices along which `e` is steep: it may grow by many orders of magnitude on ordinary data, as an
// exponential, a quotient or a long product does.
Exprs steep_indices(Context *context, Expr *e);
// The same for a stored value, as Tensor.steep_axes.
unsigned steep_axes(Context *context, Expr *value, Exprs subscripts);

#endif
