// Floats whose exponent is kept apart, for products that may leave the range on the way. All scaling is by
// powers of two, so a product that stays in range has the bits that it would have had anyway.
#ifndef TESSEL_CODEGEN_POWERS_H
#define TESSEL_CODEGEN_POWERS_H

#include "codegen/llvm.h"

// mantissa * 2^exponent, where the exponent is an i32.
typedef struct {
  LLVMValueRef mantissa, exponent;
} Apart;

// twice * twice * last. All three lie on one side of 1, so applying them in order passes no value beyond the
// result.
typedef struct {
  LLVMValueRef twice, last;
} EmittedThirds;

// The mantissa's size is from 1 up to 2; but it is smaller for a subnormal number, and up to 4 for the very
// largest. 0, inf and NaN are their own mantissas.
Apart emit_apart(Emitter *emitter, LLVMValueRef x);
// For a mantissa whose size is from 1 up to 2^32. An exponent is cut off only where every product with a
// finite number other than 0 would overflow or vanish.
EmittedThirds emit_thirds(Emitter *emitter, Apart x);

// OP_EXPONENT, OP_SCALE and OP_WRAPPED_MULTIPLY.
LLVMValueRef emit_exponent(Emitter *emitter, LLVMValueRef x);
LLVMValueRef emit_scale(Emitter *emitter, LLVMValueRef x, LLVMValueRef exponent);
LLVMValueRef emit_wrapped_product(Emitter *emitter, LLVMValueRef a, LLVMValueRef b);

#endif
