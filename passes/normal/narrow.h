// Which floats already carry the rounding error of a narrow type, and so may be rounded to it.
#ifndef TESSEL_PASSES_NORMAL_NARROW_H
#define TESSEL_PASSES_NORMAL_NARROW_H

#include "ir/loop/program.h"

// The type to whose precision a factor of a contraction may be rounded: bf16, f16, or else the program's
// float type. Whether f16 also has the range for it is another question (range.h). It sees through stored
// intermediates that have no declared type. A plain read of a narrow tensor, or a cast, needs no rounding, so
// it has its type at every precision.
Type narrow_type(Context *context, const Program *program, Expr *factor);

// A bit for each narrow float type that the value of `e` is computed from, as in Tensor.origins.
unsigned narrow_origins(Context *context, Expr *e);
// Whether its form shows that a float has no more significant bits than the type, as a code times a power of
// two has.
bool has_precision_of(Type type, const Expr *e);

#endif
