#include "codegen/scalar_functions.h"

#define LOG2_E 1.4426950408889634
#define LN_2 0.6931471805599453
#define TURN 6.283185307179586

// Below this, the forms that subtract from 1 lose their relative accuracy, and a short series takes over.
#define SERIES_BOUND 0.125

static LLVMValueRef number(Emitter *emitter, double value) {
  return LLVMConstReal(emitter->f32, value);
}

static LLVMValueRef word(Emitter *emitter, uint32_t value) {
  return LLVMConstInt(emitter->i32, value, false);
}

static LLVMValueRef times(Emitter *emitter, LLVMValueRef x, double factor) {
  return LLVMBuildFMul(emitter->builder, x, number(emitter, factor), "");
}

static LLVMValueRef plus(Emitter *emitter, LLVMValueRef x, double term) {
  return LLVMBuildFAdd(emitter->builder, x, number(emitter, term), "");
}

static LLVMValueRef magnitude(Emitter *emitter, LLVMValueRef x) {
  return emit_overloaded(emitter, "fabs", &x, 1);
}

static LLVMValueRef special(Emitter *emitter, const char *name, LLVMValueRef x) {
  return emit_intrinsic(emitter, name, emitter->f32, &x, 1);
}

LLVMValueRef emit_short_reciprocal(Emitter *emitter, LLVMValueRef x) {
  return special(emitter, "llvm.nvvm.rcp.approx.ftz.f", x);
}

static LLVMValueRef power_of_two(Emitter *emitter, LLVMValueRef x) {
  return special(emitter, "llvm.nvvm.ex2.approx.ftz.f32", x);
}

static LLVMValueRef exponential(Emitter *emitter, LLVMValueRef x, double scale) {
  return power_of_two(emitter, times(emitter, x, scale * LOG2_E));
}

static LLVMValueRef binary_logarithm(Emitter *emitter, LLVMValueRef x) {
  return special(emitter, "llvm.nvvm.lg2.approx.ftz.f", x);
}

static LLVMValueRef logarithm(Emitter *emitter, LLVMValueRef x) {
  return times(emitter, binary_logarithm(emitter, x), LN_2);
}

// x * (c[0] + c[1] * t + c[2] * t^2 + ...)
static LLVMValueRef series(Emitter *emitter, LLVMValueRef x, LLVMValueRef t, const double *c, int count) {
  LLVMValueRef total = number(emitter, c[count - 1]);
  for (int i = count - 2; i >= 0; i--)
    total = emit_fma(emitter, total, t, number(emitter, c[i]));
  return LLVMBuildFMul(emitter->builder, total, x, "");
}

static LLVMValueRef odd_series(Emitter *emitter, LLVMValueRef x, const double *c, int count) {
  return series(emitter, x, LLVMBuildFMul(emitter->builder, x, x, ""), c, count);
}

static LLVMValueRef near_zero_or(Emitter *emitter, LLVMValueRef x, LLVMValueRef near, LLVMValueRef far) {
  LLVMValueRef is_near =
      LLVMBuildFCmp(emitter->builder, LLVMRealOLT, magnitude(emitter, x), number(emitter, SERIES_BOUND), "");
  return LLVMBuildSelect(emitter->builder, is_near, near, far, "");
}

static LLVMValueRef exponential_less_one(Emitter *emitter, LLVMValueRef x) {
  static const double TAYLOR[] = {1, 1. / 2, 1. / 6, 1. / 24, 1. / 120};
  LLVMValueRef near = series(emitter, x, x, TAYLOR, COUNT_OF(TAYLOR));
  return near_zero_or(emitter, x, near, plus(emitter, exponential(emitter, x, 1), -1));
}

static LLVMValueRef logarithm_of_one_plus(Emitter *emitter, LLVMValueRef x) {
  static const double TAYLOR[] = {1, -1. / 2, 1. / 3, -1. / 4, 1. / 5, -1. / 6};
  LLVMValueRef near = series(emitter, x, x, TAYLOR, COUNT_OF(TAYLOR));
  return near_zero_or(emitter, x, near, logarithm(emitter, plus(emitter, x, 1)));
}

// 1 / (1 + exp(-scale * x))
static LLVMValueRef logistic(Emitter *emitter, LLVMValueRef x, double scale) {
  return emit_short_reciprocal(emitter, plus(emitter, exponential(emitter, x, -scale), 1));
}

static LLVMValueRef hyperbolic_tangent(Emitter *emitter, LLVMValueRef x, Hints hints) {
  if (hints.coarse)
    return emit_assembly(emitter, "tanh.approx.f32 $0, $1;", "=f,f", emitter->f32, &x, 1, false);
  static const double TAYLOR[] = {1, -1. / 3, 2. / 15};
  LLVMValueRef near = odd_series(emitter, x, TAYLOR, COUNT_OF(TAYLOR));
  // From the tail, so that the distance from 1, which a gradient takes, is as good as a float allows.
  LLVMValueRef far = emit_fma(emitter, logistic(emitter, magnitude(emitter, x), -2), number(emitter, -2),
                              number(emitter, 1));
  return near_zero_or(emitter, x, near, emit_overloaded(emitter, "copysign", (LLVMValueRef[]){far, x}, 2));
}

static LLVMValueRef error_function(Emitter *emitter, LLVMValueRef x) {
  static const double TAYLOR[] = {1.1283791670955126, -0.37612638903183754, 0.11283791670955126};
  // A minimax fit of log2(erfc(x)) / x that gives erf to 2e-7, up to 4, from where erf rounds to 1.
  static const double TAIL[] = {-1.62793407,  -0.918095382,   -0.14988446,
                                0.0311097246, -0.00377440626, 0.000162679905};
  LLVMValueRef near = odd_series(emitter, x, TAYLOR, COUNT_OF(TAYLOR));
  LLVMValueRef size =
      emit_overloaded(emitter, "minimum", (LLVMValueRef[]){magnitude(emitter, x), number(emitter, 4)}, 2);
  LLVMValueRef tail = power_of_two(emitter, series(emitter, size, size, TAIL, COUNT_OF(TAIL)));
  LLVMValueRef far = LLVMBuildFSub(emitter->builder, number(emitter, 1), tail, "");
  return near_zero_or(emitter, x, near, emit_overloaded(emitter, "copysign", (LLVMValueRef[]){far, x}, 2));
}

// Takes whole turns off an angle below 2^20, with a turn split into two floats.
static LLVMValueRef reduce_moderate_angle(Emitter *emitter, LLVMValueRef x) {
  const double rounder = 0x1.8p23, high = (float)TURN;
  LLVMValueRef shifted = emit_fma(emitter, x, number(emitter, 1 / TURN), number(emitter, rounder));
  LLVMValueRef turns = plus(emitter, shifted, -rounder);
  LLVMValueRef rest = emit_fma(emitter, turns, number(emitter, -high), x);
  return emit_fma(emitter, turns, number(emitter, high - TURN), rest);
}

// The 32 bits of 1 / TURN that start `offset` bits after the place of 2^32, for `first` more whole words.
static LLVMValueRef inverse_turn_bits(Emitter *emitter, LLVMValueRef offset, int first) {
  static const uint32_t BITS[] = {0, 0x28be60db, 0x9391054a, 0x7f09d5f4, 0x7d4d3770, 0x36d8a566, 0x4f10e410};
  LLVMValueRef pair[3] = {word(emitter, BITS[first]), word(emitter, BITS[first + 1]), offset};
  for (int i = 1; i <= 4; i++) {
    LLVMValueRef reached = LLVMBuildICmp(emitter->builder, LLVMIntUGE, offset, word(emitter, 32U * i), "");
    for (int side = 0; side < 2; side++)
      pair[side] =
          LLVMBuildSelect(emitter->builder, reached, word(emitter, BITS[first + i + side]), pair[side], "");
  }
  return emit_overloaded(emitter, "fshl", pair, 3);
}

// The angle is m * 2^e for a 24-bit m. Bits of 2^e / TURN before the point give whole turns, and those more
// than 64 after it give next to nothing, so a fixed-point product with the rest is the fraction of a turn.
static LLVMValueRef reduce_huge_angle(Emitter *emitter, LLVMValueRef x) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef bits = LLVMBuildBitCast(builder, magnitude(emitter, x), emitter->i32, "");
  LLVMValueRef fraction = LLVMBuildAnd(builder, bits, word(emitter, 0x7fffff), "");
  LLVMValueRef significand = LLVMBuildOr(builder, fraction, word(emitter, 0x800000), "");
  LLVMValueRef exponent = LLVMBuildLShr(builder, bits, word(emitter, 23), "");
  LLVMValueRef offset = LLVMBuildSub(builder, exponent, word(emitter, 127 + 23 - 32), "");
  LLVMValueRef high = LLVMBuildMul(builder, significand, inverse_turn_bits(emitter, offset, 0), "");
  LLVMValueRef low[] = {significand, inverse_turn_bits(emitter, offset, 1)};
  LLVMValueRef carry =
      emit_assembly(emitter, "mul.hi.u32 $0, $1, $2;", "=r,r,r", emitter->i32, low, 2, false);
  LLVMValueRef phase = LLVMBuildSIToFP(builder, LLVMBuildAdd(builder, high, carry, ""), emitter->f32, "");
  LLVMValueRef unit =
      emit_overloaded(emitter, "copysign", (LLVMValueRef[]){number(emitter, TURN * 0x1p-32), x}, 2);
  return emit_fma(emitter, phase, unit, times(emitter, x, 0)); // the last term is NaN for an infinite angle
}

// The branch lives in a function of its own, so that the caller's block stays whole until inlining.
static LLVMValueRef define_angle_reduction(Emitter *emitter, const char *name, LLVMTypeRef signature) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMBasicBlockRef caller = LLVMGetInsertBlock(builder);
  LLVMValueRef function = LLVMAddFunction(emitter->module, name, signature);
  add_function_attribute(emitter, function, "memory");
  add_function_attribute(emitter, function, "nounwind");
  add_function_attribute(emitter, function, "willreturn");
  LLVMBasicBlockRef entry = LLVMAppendBasicBlockInContext(emitter->llvm, function, "");
  LLVMBasicBlockRef huge = LLVMAppendBasicBlockInContext(emitter->llvm, function, "huge");
  LLVMBasicBlockRef moderate = LLVMAppendBasicBlockInContext(emitter->llvm, function, "moderate");
  LLVMValueRef x = LLVMGetParam(function, 0);

  LLVMPositionBuilderAtEnd(builder, entry);
  LLVMValueRef reduced = reduce_moderate_angle(emitter, x);
  LLVMValueRef is_huge =
      LLVMBuildFCmp(builder, LLVMRealOGE, magnitude(emitter, x), number(emitter, 0x1p20), "");
  LLVMBuildCondBr(builder, is_huge, huge, moderate);
  LLVMPositionBuilderAtEnd(builder, huge);
  LLVMBuildRet(builder, reduce_huge_angle(emitter, x));
  LLVMPositionBuilderAtEnd(builder, moderate);
  LLVMBuildRet(builder, reduced);
  LLVMPositionBuilderAtEnd(builder, caller);
  return function;
}

// The same angle within about half a turn of 0, where the hardware's sine and cosine are accurate.
static LLVMValueRef reduce_angle(Emitter *emitter, LLVMValueRef x) {
  const char *name = "tessel_reduce_angle";
  LLVMTypeRef signature = LLVMFunctionType(emitter->f32, &emitter->f32, 1, false);
  LLVMValueRef function = LLVMGetNamedFunction(emitter->module, name);
  if (!function)
    function = define_angle_reduction(emitter, name, signature);
  return LLVMBuildCall2(emitter->builder, signature, function, &x, 1, "");
}

// The hardware's error is absolute, which would leave nothing of a tiny angle.
static LLVMValueRef sine(Emitter *emitter, LLVMValueRef x) {
  static const double TAYLOR[] = {1, -1. / 6, 1. / 120};
  LLVMValueRef near = odd_series(emitter, x, TAYLOR, COUNT_OF(TAYLOR));
  return near_zero_or(emitter, x, near,
                      special(emitter, "llvm.nvvm.sin.approx.ftz.f", reduce_angle(emitter, x)));
}

// The hardware's logarithm has an absolute error too, which the root would magnify where u is near 1.
void emit_short_normal_pair(Emitter *emitter, LLVMValueRef distance, LLVMValueRef angle,
                            LLVMValueRef pair[2]) {
  static const double TAYLOR[] = {-2, 1, -2. / 3};
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef is_upper = LLVMBuildFCmp(builder, LLVMRealOLT, distance, number(emitter, 0), "");
  LLVMValueRef u = LLVMBuildSelect(builder, is_upper, plus(emitter, distance, 1), distance, "");
  LLVMValueRef is_near = LLVMBuildFCmp(builder, LLVMRealOGT, u, number(emitter, 1 - 1. / 64), "");
  LLVMValueRef square =
      LLVMBuildSelect(builder, is_near, series(emitter, distance, distance, TAYLOR, COUNT_OF(TAYLOR)),
                      times(emitter, binary_logarithm(emitter, u), -2 * LN_2), "");
  LLVMValueRef radius = special(emitter, "llvm.nvvm.sqrt.approx.ftz.f", square);
  pair[0] = LLVMBuildFMul(builder, radius, special(emitter, "llvm.nvvm.cos.approx.ftz.f", angle), "");
  pair[1] = LLVMBuildFMul(builder, radius, special(emitter, "llvm.nvvm.sin.approx.ftz.f", angle), "");
}

LLVMValueRef emit_short_function(Emitter *emitter, Op op, LLVMValueRef x, Hints hints) {
  switch (op) {
  case OP_SQRT: return special(emitter, "llvm.nvvm.sqrt.approx.ftz.f", x);
  case OP_RSQRT: return special(emitter, "llvm.nvvm.rsqrt.approx.ftz.f", x);
  case OP_EXP: return exponential(emitter, x, 1);
  case OP_EXP2: return power_of_two(emitter, x);
  case OP_EXPM1: return exponential_less_one(emitter, x);
  case OP_LOG: return logarithm(emitter, x);
  case OP_LOG2: return binary_logarithm(emitter, x);
  case OP_LOG1P: return logarithm_of_one_plus(emitter, x);
  case OP_SIN: return sine(emitter, x);
  case OP_COS: return special(emitter, "llvm.nvvm.cos.approx.ftz.f", reduce_angle(emitter, x));
  case OP_TANH: return hyperbolic_tangent(emitter, x, hints);
  case OP_ERF: return error_function(emitter, x);
  // Even when coarse: (1 + tanh(x / 2)) / 2 has no relative accuracy for negative x.
  case OP_SIGMOID: return logistic(emitter, x, 1);
  default: return NULL;
  }
}
