// A slope that reaches a stray read (strays.h) has no element to go to. So that it is not dropped in silence,
// it becomes a NaN in the gradient.
#ifndef TESSEL_PASSES_GRADIENT_STRAY_SLOPES_H
#define TESSEL_PASSES_GRADIENT_STRAY_SLOPES_H

#include "ir/loop/program.h"

typedef struct StraySlopes StraySlopes;

// Prepares a program for differentiation. Its outputs keep their values wherever no read strays.
StraySlopes *catch_stray_slopes(Context *context, Program *forward, Tensors outputs);
// `seed` reads the slope given for `output`. It is NaN where the output rests on a stray read.
Expr *spoil_seed(const StraySlopes *slopes, const Tensor *output, Expr *seed);
// The slope of an input, which is NaN throughout if a seed was lost on its way.
Expr *spoil_slope(const StraySlopes *slopes, Expr *slope);

#endif
