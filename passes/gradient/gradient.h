// Reverse-mode differentiation, from loop IR as the frontend lowers it to loop IR of the same plain kind.
//
// Each node of an expression is a tensor over its free indices, and so is its slope; a slope is summed over
// an index where that index drops out. So the slopes of a contraction are contractions. Conditions travel
// with slopes and end up as conditions of those sums, which keeps masks as masks. Three rules save whole
// passes:
//
// - The op's outputs are read, not computed again, where their rounding does no harm (reuse.c).
// - A shift on which no output depends, such as m in exp(x - m) / sum exp(x - m), passes no slope.
// - A normaliser scales every term of a sum alike, so its slope needs only the sum's value. For
//   O[i,e] = sum[j] exp(s[i,j] - L[i]) * V[j,e], that gives dL[i] = -sum[e] dO[i,e] * O[i,e].
//
// Large intermediates are left as definitions, for fusion to compute again where they are read.
#ifndef TESSEL_PASSES_GRADIENT_GRADIENT_H
#define TESSEL_PASSES_GRADIENT_GRADIENT_H

#include "ir/loop/program.h"

// `inputs` and `outputs` are float parameters of `forward`, which is used up, and must have its precision.
// The result's parameters are those of `forward`, with the outputs as inputs; an input dO for each of
// `outputs`; an output dX for each of `inputs`. The names of its intermediates need not be unique.
Program *differentiate_program(Context *context, Program *forward, Tensors inputs, Tensors outputs);

// Appends outputs to `program`, which is as the frontend lowers it for a gradient: the small reductions that
// its gradient reads. `twin` is the same op lowered again, and is used up.
void save_statistics(Context *context, Program *program, Program *twin);

#endif
