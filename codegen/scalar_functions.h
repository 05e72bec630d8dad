// Elementary functions of one f32, built on the GPU's special-function unit.
// Each is good to 1e-5 relative, or 1e-6 absolute around its zeros, and may flush subnormals.
#ifndef TESSEL_CODEGEN_SCALAR_FUNCTIONS_H
#define TESSEL_CODEGEN_SCALAR_FUNCTIONS_H

#include "codegen/scalar.h"

// Returns NULL for a function that has no short form.
LLVMValueRef emit_short_function(Emitter *emitter, Op op, LLVMValueRef x, Hints hints);
LLVMValueRef emit_short_reciprocal(Emitter *emitter, LLVMValueRef x);
// sqrt(-2 * log(u)) times the cosine and the sine of an angle within half a turn of 0. `distance` is u if
// that is below 1/2, and else u - 1.
void emit_short_normal_pair(Emitter *emitter, LLVMValueRef distance, LLVMValueRef angle,
                            LLVMValueRef pair[2]);

#endif
