// Between values in registers and elements as memory holds them.
//
// `count` elements lie densely, low first, in ceil(count * bits / 32) i32 words; a 64-bit element takes two.
// Values are as in scalar.h: an integer element unpacks to an i32, or to an i64 if its type is wide.
#ifndef TESSEL_CODEGEN_CONVERT_H
#define TESSEL_CODEGEN_CONVERT_H

#include "codegen/llvm.h"

// Ignores the unused high bits of the last word.
void emit_unpack(Emitter *emitter, Type type, const LLVMValueRef *words, int count, LLVMValueRef *values);

// As emit_unpack, for integers of 4 to 16 bits: each plus `addend`, as an f32. The addend must be small.
void emit_unpack_as_floats(Emitter *emitter, Type type, const LLVMValueRef *words, int count, int addend,
                           LLVMValueRef *values);

// Rounds and saturates as a store does. The unused high bits of the last word are zero.
void emit_pack(Emitter *emitter, Type type, Kind from, const LLVMValueRef *values, int count,
               LLVMValueRef *words);

// The float that packing `value` as this float type and unpacking it again would give.
LLVMValueRef emit_rounding(Emitter *emitter, Type type, LLVMValueRef value);

// OP_BITS, which gives an i64 for 32 bits or more, and else an i32; and OP_FROM_BITS, which takes either.
LLVMValueRef emit_bits(Emitter *emitter, Type float_type, LLVMValueRef value);
LLVMValueRef emit_from_bits(Emitter *emitter, Type float_type, LLVMValueRef bits);

#endif
