// The language's scalar operations as LLVM instructions.
//
// A bool is an i1, an integer an i32 or i64, and a float has the emitter's float type. The builder stays in
// its basic block. An operation on the same operands always gives the same bits.
#ifndef TESSEL_CODEGEN_SCALAR_H
#define TESSEL_CODEGEN_SCALAR_H

#include "codegen/llvm.h"
#include "ir/expr/expr.h"

typedef struct {
  bool non_negative;     // of `//` and `%`: the left operand is at least 0, and the right one above 0
  bool divides_by_power; // of `/`: the divisor is a power of two whose reciprocal an f32 holds too
  bool moderate_divisor; // of `/`: it is neither tiny nor huge
  bool is_exact; // quotients and roots are correctly rounded, and other functions good to a last bit or two
  bool coarse;   // a relative error of 2^-10 is allowed in tanh and sigmoid
} Hints;

// For every op from OP_TO_FLOAT to OP_IS_INF. Integer operands have one width, which is 32 bits only if they
// and the result all fit. OP_TO_INTEGER gives an i32.
LLVMValueRef emit_operation(Emitter *emitter, Op op, Kind operand_kind, LLVMValueRef *operands, Hints hints);

// For i32s that are taken as unsigned: a comparison, OP_MAX, OP_MIN, a division or OP_SHIFT_RIGHT; or, of `a`
// alone, OP_TO_FLOAT, or OP_TO_INTEGER for the i64. OP_CAST makes such a word of an f32 or a signed i32.
LLVMValueRef emit_unsigned_operation(Emitter *emitter, Op op, LLVMValueRef a, LLVMValueRef b);

// OP_CAST. An integer result is an i64 for a wide type, and otherwise an i32.
LLVMValueRef emit_cast(Emitter *emitter, Type to, Kind from, LLVMValueRef value);

// a * b + c, rounded once.
LLVMValueRef emit_fma(Emitter *emitter, LLVMValueRef a, LLVMValueRef b, LLVMValueRef c);

#endif
