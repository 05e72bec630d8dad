#include "codegen/scalar.h"

#include "codegen/convert.h"
#include "codegen/powers.h"
#include "codegen/scalar_functions.h"

#include <math.h>

// Beyond this, repeated squaring would lose more than an elementary function may.
#define LARGEST_MULTIPLIED_POWER 64

static LLVMValueRef integer_like(LLVMValueRef like, int64_t value) {
  return LLVMConstInt(LLVMTypeOf(like), (unsigned long long)value, true);
}

static LLVMValueRef real(Emitter *emitter, double value) {
  return LLVMConstReal(emitter->real, value);
}

static LLVMValueRef choose(Emitter *emitter, LLVMValueRef condition, LLVMValueRef then,
                           LLVMValueRef otherwise) {
  return LLVMBuildSelect(emitter->builder, condition, then, otherwise, "");
}

static LLVMValueRef call_one(Emitter *emitter, const char *stem, LLVMValueRef a) {
  return emit_overloaded(emitter, stem, &a, 1);
}

static LLVMValueRef call_two(Emitter *emitter, const char *stem, LLVMValueRef a, LLVMValueRef b) {
  return emit_overloaded(emitter, stem, (LLVMValueRef[]){a, b}, 2);
}

static LLVMValueRef compare_integer(Emitter *emitter, LLVMIntPredicate predicate, LLVMValueRef a, int64_t b) {
  return LLVMBuildICmp(emitter->builder, predicate, a, integer_like(a, b), "");
}

static LLVMValueRef compare_real(Emitter *emitter, LLVMRealPredicate predicate, LLVMValueRef a, double b) {
  return LLVMBuildFCmp(emitter->builder, predicate, a, real(emitter, b), "");
}

static int width_of(LLVMValueRef integer) {
  return (int)LLVMGetIntTypeWidth(LLVMTypeOf(integer));
}

// NaN for what is not a constant.
static double constant_value(LLVMValueRef value) {
  LLVMBool loses = false;
  return LLVMIsAConstantFP(value) ? LLVMConstRealGetDouble(value, &loses) : NAN;
}

LLVMValueRef emit_fma(Emitter *emitter, LLVMValueRef a, LLVMValueRef b, LLVMValueRef c) {
  return emit_overloaded(emitter, "fma", (LLVMValueRef[]){a, b, c}, 3);
}

// Integers

typedef struct {
  LLVMValueRef quotient, remainder;
} Division;

// Rounding down, a negative number divides as its complement does.
static Division divide_by_positive(Emitter *emitter, LLVMValueRef a, LLVMValueRef b) {
  LLVMBuilderRef builder = emitter->builder;
  int64_t constant = LLVMIsAConstantInt(b) ? LLVMConstIntGetSExtValue(b) : 0;
  if (constant > 0 && (constant & (constant - 1)) == 0)
    return (Division){LLVMBuildAShr(builder, a, integer_like(a, __builtin_ctzll((uint64_t)constant)), ""),
                      LLVMBuildAnd(builder, a, integer_like(a, constant - 1), "")};
  LLVMValueRef sign = LLVMBuildAShr(builder, a, integer_like(a, width_of(a) - 1), "");
  LLVMValueRef size = LLVMBuildUDiv(builder, LLVMBuildXor(builder, a, sign, ""), b, "");
  LLVMValueRef quotient = LLVMBuildXor(builder, size, sign, "");
  return (Division){quotient, LLVMBuildSub(builder, a, LLVMBuildMul(builder, quotient, b, ""), "")};
}

static Division divide_integers(Emitter *emitter, LLVMValueRef a, LLVMValueRef b, Hints hints) {
  LLVMBuilderRef builder = emitter->builder;
  if (hints.non_negative)
    return (Division){LLVMBuildUDiv(builder, a, b, ""), LLVMBuildURem(builder, a, b, "")};
  if (LLVMIsAConstantInt(b) && LLVMConstIntGetSExtValue(b) > 0)
    return divide_by_positive(emitter, a, b);
  // The instruction is undefined for 0 and can overflow for -1. For both, a * b is the quotient.
  LLVMValueRef is_trivial =
      compare_integer(emitter, LLVMIntULE, LLVMBuildAdd(builder, b, integer_like(b, 1), ""), 1);
  LLVMValueRef divisor = choose(emitter, is_trivial, integer_like(b, 1), b);
  LLVMValueRef cut = LLVMBuildSDiv(builder, a, divisor, "");
  LLVMValueRef rest = LLVMBuildSub(builder, a, LLVMBuildMul(builder, cut, divisor, ""), "");
  LLVMValueRef signs_differ = compare_integer(emitter, LLVMIntSLT, LLVMBuildXor(builder, rest, b, ""), 0);
  LLVMValueRef overshot =
      LLVMBuildAnd(builder, signs_differ, compare_integer(emitter, LLVMIntNE, rest, 0), "");
  LLVMValueRef quotient = choose(emitter, overshot, LLVMBuildSub(builder, cut, integer_like(a, 1), ""), cut);
  return (Division){choose(emitter, is_trivial, LLVMBuildMul(builder, a, b, ""), quotient),
                    choose(emitter, overshot, LLVMBuildAdd(builder, rest, b, ""), rest)};
}

static LLVMValueRef shift(Emitter *emitter, Op op, LLVMValueRef a, LLVMValueRef count) {
  LLVMValueRef bounded = call_two(emitter, "umin", count, integer_like(a, width_of(a) - 1));
  if (op == OP_SHIFT_RIGHT)
    return LLVMBuildAShr(emitter->builder, a, bounded, "");
  LLVMValueRef shifted = LLVMBuildShl(emitter->builder, a, bounded, "");
  return choose(emitter, compare_integer(emitter, LLVMIntULT, count, width_of(a)), shifted,
                integer_like(a, 0));
}

static LLVMValueRef integer_operation(Emitter *emitter, Op op, LLVMValueRef *operands, Hints hints) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef a = operands[0];
  switch (op) {
  case OP_TO_FLOAT: return LLVMBuildSIToFP(builder, a, emitter->real, "");
  case OP_ADD: return LLVMBuildAdd(builder, a, operands[1], "");
  case OP_SUBTRACT: return LLVMBuildSub(builder, a, operands[1], "");
  case OP_MULTIPLY: return LLVMBuildMul(builder, a, operands[1], "");
  case OP_NEGATE: return LLVMBuildNeg(builder, a, "");
  case OP_FLOOR_DIVIDE: return divide_integers(emitter, a, operands[1], hints).quotient;
  case OP_MODULO: return divide_integers(emitter, a, operands[1], hints).remainder;
  case OP_MAX: return call_two(emitter, "smax", a, operands[1]);
  case OP_MIN: return call_two(emitter, "smin", a, operands[1]);
  case OP_ABS: return call_two(emitter, "abs", a, LLVMConstNull(emitter->i1));
  case OP_SIGN:
    return call_two(emitter, "smax", call_two(emitter, "smin", a, integer_like(a, 1)), integer_like(a, -1));
  case OP_BIT_AND: return LLVMBuildAnd(builder, a, operands[1], "");
  case OP_BIT_OR: return LLVMBuildOr(builder, a, operands[1], "");
  case OP_BIT_XOR: return LLVMBuildXor(builder, a, operands[1], "");
  case OP_BIT_NOT: return LLVMBuildNot(builder, a, "");
  case OP_SHIFT_LEFT:
  case OP_SHIFT_RIGHT: return shift(emitter, op, a, operands[1]);
  case OP_LESS: return LLVMBuildICmp(builder, LLVMIntSLT, a, operands[1], "");
  case OP_LESS_EQUAL: return LLVMBuildICmp(builder, LLVMIntSLE, a, operands[1], "");
  case OP_EQUAL: return LLVMBuildICmp(builder, LLVMIntEQ, a, operands[1], "");
  case OP_NOT_EQUAL: return LLVMBuildICmp(builder, LLVMIntNE, a, operands[1], "");
  case OP_IS_NAN:
  case OP_IS_INF: return LLVMConstNull(emitter->i1);
  default: bug(emitter->context, "no code for `%s` of integers", op_name(op));
  }
}

LLVMValueRef emit_unsigned_operation(Emitter *emitter, Op op, LLVMValueRef a, LLVMValueRef b) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef zero = LLVMConstNull(emitter->i32), one = integer_like(zero, 1);
  switch (op) {
  case OP_TO_FLOAT: return LLVMBuildUIToFP(builder, a, emitter->real, "");
  case OP_TO_INTEGER: return LLVMBuildZExt(builder, a, emitter->i64, "");
  case OP_CAST:
    return LLVMTypeOf(a) == emitter->i32
               ? call_two(emitter, "smax", a, zero)
               : emit_assembly(emitter, "cvt.rzi.u32.f32 $0, $1;", "=r,f", emitter->i32, &a, 1, false);
  case OP_FLOOR_DIVIDE:
    return choose(emitter, compare_integer(emitter, LLVMIntEQ, b, 0), zero,
                  LLVMBuildUDiv(builder, a, call_two(emitter, "umax", b, one), ""));
  case OP_MODULO: return LLVMBuildURem(builder, a, call_two(emitter, "umax", b, one), "");
  case OP_MAX: return call_two(emitter, "umax", a, b);
  case OP_MIN: return call_two(emitter, "umin", a, b);
  case OP_SHIFT_RIGHT:
    return choose(emitter, compare_integer(emitter, LLVMIntULT, b, 32), LLVMBuildLShr(builder, a, b, ""),
                  zero);
  case OP_LESS: return LLVMBuildICmp(builder, LLVMIntULT, a, b, "");
  case OP_LESS_EQUAL: return LLVMBuildICmp(builder, LLVMIntULE, a, b, "");
  case OP_EQUAL: return LLVMBuildICmp(builder, LLVMIntEQ, a, b, "");
  case OP_NOT_EQUAL: return LLVMBuildICmp(builder, LLVMIntNE, a, b, "");
  default: bug(emitter->context, "no code for `%s` of unsigned words", op_name(op));
  }
}

// Bools

static LLVMValueRef bool_operation(Emitter *emitter, Op op, LLVMValueRef *operands) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef a = operands[0];
  switch (op) {
  case OP_TO_FLOAT: return choose(emitter, a, real(emitter, 1), real(emitter, 0));
  case OP_TO_INTEGER: return LLVMBuildZExt(builder, a, emitter->i32, "");
  case OP_AND:
  case OP_BIT_AND:
  case OP_MIN: return LLVMBuildAnd(builder, a, operands[1], "");
  case OP_OR:
  case OP_BIT_OR:
  case OP_MAX: return LLVMBuildOr(builder, a, operands[1], "");
  case OP_NOT:
  case OP_BIT_NOT: return LLVMBuildNot(builder, a, "");
  case OP_BIT_XOR:
  case OP_NOT_EQUAL: return LLVMBuildXor(builder, a, operands[1], "");
  case OP_EQUAL: return LLVMBuildICmp(builder, LLVMIntEQ, a, operands[1], "");
  case OP_LESS: return LLVMBuildICmp(builder, LLVMIntULT, a, operands[1], "");
  case OP_LESS_EQUAL: return LLVMBuildICmp(builder, LLVMIntULE, a, operands[1], "");
  default: bug(emitter->context, "no code for `%s` of bools", op_name(op));
  }
}

// Floats

// The short reciprocal takes and gives only normal numbers, so both sides of the quotient are first scaled by
// the power of two that makes it so. A divisor that many elements share still costs one reciprocal.
static LLVMValueRef divide_shortly(Emitter *emitter, LLVMValueRef a, LLVMValueRef b) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef size = call_one(emitter, "fabs", b);
  LLVMValueRef scale =
      choose(emitter, compare_real(emitter, LLVMRealOLT, size, 0x1p-126), real(emitter, 0x1p24),
             choose(emitter, compare_real(emitter, LLVMRealOGT, size, 0x1p125), real(emitter, 0.125),
                    real(emitter, 1)));
  return LLVMBuildFMul(builder, LLVMBuildFMul(builder, a, scale, ""),
                       emit_short_reciprocal(emitter, LLVMBuildFMul(builder, b, scale, "")), "");
}

static LLVMValueRef divide(Emitter *emitter, LLVMValueRef a, LLVMValueRef b, Hints hints) {
  double constant = fabs(constant_value(b));
  // As exact as a quotient, and many elements may share the reciprocal.
  if (hints.divides_by_power && emitter->float_type == TYPE_F32 && !LLVMIsConstant(b))
    return LLVMBuildFMul(emitter->builder, a, divide_shortly(emitter, real(emitter, 1), b), "");
  if (emitter->float_type == TYPE_F64 || hints.is_exact ||
      (LLVMIsConstant(b) && (LLVMIsConstant(a) || !(constant > 0x1p-126 && constant < 0x1p126))))
    return LLVMBuildFDiv(emitter->builder, a, b, "");
  if (!LLVMIsConstant(b) && !hints.moderate_divisor)
    return divide_shortly(emitter, a, b);
  LLVMValueRef reciprocal =
      LLVMIsConstant(b) ? real(emitter, 1 / constant_value(b)) : emit_short_reciprocal(emitter, b);
  return LLVMBuildFMul(emitter->builder, a, reciprocal, "");
}

// Python's, which come from the exact remainder: 1 // 0.1 is 9.
static Division divide_reals(Emitter *emitter, LLVMValueRef a, LLVMValueRef b) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef rest = emit_libclc(emitter, "fmod", (LLVMValueRef[]){a, b}, 2);
  LLVMValueRef cut =
      call_one(emitter, "roundeven", LLVMBuildFDiv(builder, LLVMBuildFSub(builder, a, rest, ""), b, ""));
  LLVMValueRef signs_differ = LLVMBuildXor(builder, compare_real(emitter, LLVMRealOLT, rest, 0),
                                           compare_real(emitter, LLVMRealOLT, b, 0), "");
  LLVMValueRef overshot =
      LLVMBuildAnd(builder, signs_differ, compare_real(emitter, LLVMRealONE, rest, 0), "");
  LLVMValueRef quotient = choose(emitter, overshot, LLVMBuildFSub(builder, cut, real(emitter, 1), ""), cut);
  LLVMValueRef by_zero =
      LLVMBuildFMul(builder, a, call_two(emitter, "copysign", real(emitter, INFINITY), b), "");
  return (Division){choose(emitter, compare_real(emitter, LLVMRealOEQ, b, 0), by_zero, quotient),
                    choose(emitter, overshot, LLVMBuildFAdd(builder, rest, b, ""), rest)};
}

static LLVMValueRef elementary_function(Emitter *emitter, Op op, LLVMValueRef x, Hints hints) {
  static const char *const LIBCLC[OP_COUNT] = {
      [OP_EXP] = "exp",     [OP_EXP2] = "exp2", [OP_EXPM1] = "expm1", [OP_LOG] = "log",
      [OP_LOG2] = "log2",   [OP_SIN] = "sin",   [OP_COS] = "cos",     [OP_TAN] = "tan",
      [OP_LOG1P] = "log1p", [OP_TANH] = "tanh", [OP_ERF] = "erf",
  };
  LLVMValueRef result =
      emitter->float_type == TYPE_F32 && !hints.is_exact ? emit_short_function(emitter, op, x, hints) : NULL;
  if (result)
    return result;
  if (op == OP_SQRT)
    return call_one(emitter, "sqrt", x);
  if (op == OP_RSQRT)
    return divide(emitter, real(emitter, 1), call_one(emitter, "sqrt", x), hints);
  if (op == OP_SIGMOID) {
    LLVMValueRef odds =
        emit_libclc(emitter, "exp", (LLVMValueRef[]){LLVMBuildFNeg(emitter->builder, x, "")}, 1);
    return divide(emitter, real(emitter, 1), LLVMBuildFAdd(emitter->builder, odds, real(emitter, 1), ""),
                  hints);
  }
  if (!LIBCLC[op])
    bug(emitter->context, "no code for `%s` of floats", op_name(op));
  return emit_libclc(emitter, LIBCLC[op], &x, 1);
}

static LLVMValueRef multiply_out(Emitter *emitter, LLVMValueRef base, int exponent) {
  if (exponent <= 1)
    return exponent ? base : real(emitter, 1);
  LLVMValueRef root = multiply_out(emitter, base, exponent / 2);
  LLVMValueRef square = LLVMBuildFMul(emitter->builder, root, root, "");
  return exponent % 2 ? LLVMBuildFMul(emitter->builder, square, base, "") : square;
}

static LLVMValueRef power(Emitter *emitter, LLVMValueRef *operands, Hints hints) {
  double exponent = constant_value(operands[1]);
  if (exponent == trunc(exponent) && fabs(exponent) <= LARGEST_MULTIPLIED_POWER) {
    LLVMValueRef product = multiply_out(emitter, operands[0], (int)fabs(exponent));
    return exponent < 0 ? divide(emitter, real(emitter, 1), product, hints) : product;
  }
  if (fabs(exponent) == 0.5)
    return elementary_function(emitter, exponent > 0 ? OP_SQRT : OP_RSQRT, operands[0], hints);
  if (constant_value(operands[0]) == 2)
    return elementary_function(emitter, OP_EXP2, operands[1], hints);
  return emit_libclc(emitter, "pow", operands, 2);
}

static LLVMValueRef sign_of_real(Emitter *emitter, LLVMValueRef x) {
  LLVMValueRef unit = call_two(emitter, "copysign", real(emitter, 1), x);
  return choose(emitter, compare_real(emitter, LLVMRealONE, x, 0), unit, x);
}

static LLVMValueRef float_operation(Emitter *emitter, Op op, LLVMValueRef *operands, Hints hints) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef a = operands[0];
  switch (op) {
  case OP_ADD: return LLVMBuildFAdd(builder, a, operands[1], "");
  case OP_SUBTRACT: return LLVMBuildFSub(builder, a, operands[1], "");
  case OP_MULTIPLY: return LLVMBuildFMul(builder, a, operands[1], "");
  case OP_AS_WRITTEN: return a;
  case OP_NEGATE: return LLVMBuildFNeg(builder, a, "");
  case OP_DIVIDE: return divide(emitter, a, operands[1], hints);
  case OP_POWER: return power(emitter, operands, hints);
  case OP_FLOOR_DIVIDE: return divide_reals(emitter, a, operands[1]).quotient;
  case OP_MODULO: return divide_reals(emitter, a, operands[1]).remainder;
  case OP_MAX: return call_two(emitter, "maximum", a, operands[1]);
  case OP_MIN: return call_two(emitter, "minimum", a, operands[1]);
  case OP_ABS: return call_one(emitter, "fabs", a);
  case OP_SIGN: return sign_of_real(emitter, a);
  case OP_LESS: return LLVMBuildFCmp(builder, LLVMRealOLT, a, operands[1], "");
  case OP_LESS_EQUAL: return LLVMBuildFCmp(builder, LLVMRealOLE, a, operands[1], "");
  case OP_EQUAL: return LLVMBuildFCmp(builder, LLVMRealOEQ, a, operands[1], "");
  case OP_NOT_EQUAL: return LLVMBuildFCmp(builder, LLVMRealUNE, a, operands[1], "");
  case OP_FLOOR: return call_one(emitter, "floor", a);
  case OP_CEIL: return call_one(emitter, "ceil", a);
  case OP_ROUND: return call_one(emitter, "roundeven", a);
  case OP_ATAN2: return emit_libclc(emitter, "atan2", operands, 2);
  case OP_MANTISSA: return emit_apart(emitter, a).mantissa;
  case OP_EXPONENT: return emit_exponent(emitter, a);
  case OP_SCALE: return emit_scale(emitter, a, operands[1]);
  case OP_WRAPPED_MULTIPLY: return emit_wrapped_product(emitter, a, operands[1]);
  case OP_IS_NAN: return LLVMBuildFCmp(builder, LLVMRealUNO, a, a, "");
  case OP_IS_INF: return compare_real(emitter, LLVMRealOEQ, call_one(emitter, "fabs", a), INFINITY);
  default: return elementary_function(emitter, op, a, hints);
  }
}

LLVMValueRef emit_operation(Emitter *emitter, Op op, Kind operand_kind, LLVMValueRef *operands, Hints hints) {
  if (operand_kind == KIND_BOOL)
    return bool_operation(emitter, op, operands);
  if (operand_kind == KIND_INTEGER)
    return integer_operation(emitter, op, operands, hints);
  return float_operation(emitter, op, operands, hints);
}

// Casts

static LLVMValueRef saturate(Emitter *emitter, Type to, LLVMValueRef value) {
  if (type_is_wide(to))
    value = LLVMBuildSExtOrBitCast(emitter->builder, value, emitter->i64, "");
  if (to == TYPE_I64)
    return value;
  value = call_two(emitter, "smax", value, integer_like(value, type_lowest(to)));
  value = call_two(emitter, "smin", value, integer_like(value, type_highest(to)));
  return type_is_wide(to) ? value : LLVMBuildTruncOrBitCast(emitter->builder, value, emitter->i32, "");
}

// The instructions saturate, but only the one from f32 to 32 bits maps NaN to 0.
static LLVMValueRef cut_to_integer(Emitter *emitter, bool is_wide, LLVMValueRef value) {
  bool is_double = emitter->float_type == TYPE_F64;
  const char *text =
      format_string(emitter->context, "cvt.rzi.s%d.f%d $0, $1;", is_wide ? 64 : 32, is_double ? 64 : 32);
  const char *constraints =
      format_string(emitter->context, "=%c,%c", is_wide ? 'l' : 'r', is_double ? 'd' : 'f');
  LLVMValueRef cut =
      emit_assembly(emitter, text, constraints, is_wide ? emitter->i64 : emitter->i32, &value, 1, false);
  if (!is_wide && !is_double)
    return cut;
  return choose(emitter, LLVMBuildFCmp(emitter->builder, LLVMRealUNO, value, value, ""), integer_like(cut, 0),
                cut);
}

LLVMValueRef emit_cast(Emitter *emitter, Type to, Kind from, LLVMValueRef value) {
  if (type_kind(to) == KIND_FLOAT) {
    if (from != KIND_FLOAT)
      value = emit_operation(emitter, OP_TO_FLOAT, from, &value, (Hints){0});
    return emit_rounding(emitter, to, value);
  }
  if (to == TYPE_BOOL)
    return from == KIND_FLOAT ? compare_real(emitter, LLVMRealUNE, value, 0)
                              : compare_integer(emitter, LLVMIntNE, value, 0);
  if (from == KIND_BOOL)
    value = LLVMBuildZExt(emitter->builder, value, emitter->i32, "");
  if (from == KIND_FLOAT)
    value = cut_to_integer(emitter, type_is_wide(to), value);
  return saturate(emitter, to, value);
}
