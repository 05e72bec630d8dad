#include "codegen/powers.h"

#include "ir/expr/expr.h"

#include <math.h>

// The format of the emitter's floats.
typedef struct {
  LLVMTypeRef bits;
  int fraction_bits, bias;
} Format;

static Format format_of(const Emitter *emitter) {
  return emitter->float_type == TYPE_F64 ? (Format){emitter->i64, 52, 1023} : (Format){emitter->i32, 23, 127};
}

static LLVMValueRef word(const Emitter *emitter, int value) {
  return LLVMConstInt(emitter->i32, (unsigned long long)value, true);
}

static LLVMValueRef real(const Emitter *emitter, double value) {
  return LLVMConstReal(emitter->real, value);
}

static LLVMValueRef bound(Emitter *emitter, const char *stem, LLVMValueRef x, LLVMValueRef limit) {
  return emit_overloaded(emitter, stem, (LLVMValueRef[]){x, limit}, 2);
}

static LLVMValueRef clamp(Emitter *emitter, LLVMValueRef n, int low, int high) {
  return bound(emitter, "smin", bound(emitter, "smax", n, word(emitter, low)), word(emitter, high));
}

// For an exponent whose power is a normal number.
static LLVMValueRef power_of_two(Emitter *emitter, LLVMValueRef exponent) {
  LLVMBuilderRef builder = emitter->builder;
  Format format = format_of(emitter);
  LLVMValueRef field = LLVMBuildZExtOrBitCast(
      builder, LLVMBuildAdd(builder, exponent, word(emitter, format.bias), ""), format.bits, "");
  LLVMValueRef bits =
      LLVMBuildShl(builder, field, LLVMConstInt(format.bits, format.fraction_bits, false), "");
  return LLVMBuildBitCast(builder, bits, emitter->real, "");
}

static LLVMValueRef exponent_of(Emitter *emitter, LLVMValueRef x) {
  LLVMBuilderRef builder = emitter->builder;
  Format format = format_of(emitter);
  LLVMValueRef high = LLVMBuildLShr(builder, LLVMBuildBitCast(builder, x, format.bits, ""),
                                    LLVMConstInt(format.bits, format.fraction_bits, false), "");
  LLVMValueRef field = LLVMBuildAnd(builder, LLVMBuildTruncOrBitCast(builder, high, emitter->i32, ""),
                                    word(emitter, 2 * format.bias + 1), "");
  return LLVMBuildSub(builder, bound(emitter, "umin", field, word(emitter, 2 * format.bias - 1)),
                      word(emitter, format.bias), "");
}

Apart emit_apart(Emitter *emitter, LLVMValueRef x) {
  LLVMValueRef exponent = exponent_of(emitter, x);
  LLVMValueRef inverse = power_of_two(emitter, LLVMBuildNeg(emitter->builder, exponent, ""));
  return (Apart){LLVMBuildFMul(emitter->builder, x, inverse, ""), exponent};
}

EmittedThirds emit_thirds(Emitter *emitter, Apart x) {
  enum { MANTISSA_ROOM = 32 };
  LLVMBuilderRef builder = emitter->builder;
  int most = format_of(emitter).bias - 1, high = most - MANTISSA_ROOM;
  // The exponent of 0 or inf means nothing, and must not make the other of the two on the way.
  LLVMValueRef is_special =
      LLVMBuildFCmp(builder, LLVMRealOEQ, LLVMBuildFAdd(builder, x.mantissa, x.mantissa, ""), x.mantissa, "");
  LLVMValueRef exponent =
      clamp(emitter, LLVMBuildSelect(builder, is_special, word(emitter, 0), x.exponent, ""), -3 * most,
            high + 2 * most);
  LLVMValueRef excess = LLVMBuildSub(builder, exponent, clamp(emitter, exponent, -most, high), "");
  LLVMValueRef half = LLVMBuildAShr(builder, excess, word(emitter, 1), "");
  LLVMValueRef rest = LLVMBuildSub(builder, exponent, LLVMBuildAdd(builder, half, half, ""), "");
  return (EmittedThirds){power_of_two(emitter, half),
                         LLVMBuildFMul(builder, x.mantissa, power_of_two(emitter, rest), "")};
}

LLVMValueRef emit_exponent(Emitter *emitter, LLVMValueRef x) {
  return LLVMBuildSIToFP(emitter->builder, exponent_of(emitter, x), emitter->real, "");
}

LLVMValueRef emit_scale(Emitter *emitter, LLVMValueRef x, LLVMValueRef exponent) {
  enum { BEYOND_ANY_RANGE = 4096 };
  LLVMBuilderRef builder = emitter->builder;
  exponent = bound(emitter, "maxnum", exponent, real(emitter, -BEYOND_ANY_RANGE));
  exponent = bound(emitter, "minnum", exponent, real(emitter, BEYOND_ANY_RANGE));
  EmittedThirds thirds =
      emit_thirds(emitter, (Apart){real(emitter, 1), LLVMBuildFPToSI(builder, exponent, emitter->i32, "")});
  x = LLVMBuildFMul(builder, LLVMBuildFMul(builder, x, thirds.twice, ""), thirds.twice, "");
  return LLVMBuildFMul(builder, x, thirds.last, "");
}

LLVMValueRef emit_wrapped_product(Emitter *emitter, LLVMValueRef a, LLVMValueRef b) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef large = real(emitter, ldexp(1, WRAP_EXPONENT)),
               small = real(emitter, ldexp(1, -WRAP_EXPONENT));
  LLVMValueRef product = LLVMBuildFMul(builder, a, b, ""),
               size = emit_overloaded(emitter, "fabs", &product, 1);
  LLVMValueRef scale = LLVMBuildSelect(builder, LLVMBuildFCmp(builder, LLVMRealOLT, size, small, ""), large,
                                       real(emitter, 1), "");
  scale = LLVMBuildSelect(builder, LLVMBuildFCmp(builder, LLVMRealOGE, size, large, ""), small, scale, "");
  return LLVMBuildFMul(builder, product, scale, "");
}
