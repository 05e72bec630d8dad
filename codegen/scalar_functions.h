// Elementary functions of one f32, built on the GPU's special-function unit.
// Each is good to 1e-5 relative, or 1e-6 absolute around its zeros, and may flush subnormals.
#ifndef TESSEL_CODEGEN_SCALAR_FUNCTIONS_H
#define TESSEL_CODEGEN_SCALAR_FUNCTIONS_H

#include "codegen/scalar.h"

// Returns NULL for a function that has no short form.
LLVMValueRef emit_short_function(Emitter *emitter, Op op, LLVMValueRef x, Hints hints);
LLVMValueRef emit_short_reciprocal(Emitter *emitter, LLVMValueRef x);

#endif
