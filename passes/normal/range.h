// What the form of a value says about its magnitude. f16 spans only 2^-24 to 65504, so a value may go to it
// as it stands only where this shows that nothing overflows or vanishes.
#ifndef TESSEL_PASSES_NORMAL_RANGE_H
#define TESSEL_PASSES_NORMAL_RANGE_H

#include "ir/loop/program.h"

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
