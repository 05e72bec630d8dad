#include "codegen/convert.h"

#include "codegen/scalar.h"

#include <math.h>

static LLVMValueRef word_constant(Emitter *emitter, uint32_t value) {
  return LLVMConstInt(emitter->i32, value, false);
}

static LLVMValueRef single(Emitter *emitter, double value) {
  return LLVMConstReal(emitter->f32, value);
}

static LLVMValueRef as_single(Emitter *emitter, LLVMValueRef word) {
  return LLVMBuildBitCast(emitter->builder, word, emitter->f32, "");
}

static LLVMValueRef as_word(Emitter *emitter, LLVMValueRef value) {
  return LLVMBuildBitCast(emitter->builder, value, emitter->i32, "");
}

static LLVMValueRef mask(Emitter *emitter, LLVMValueRef word, uint32_t bits) {
  return LLVMBuildAnd(emitter->builder, word, word_constant(emitter, bits), "");
}

// To the left, or to the right for a negative distance.
static LLVMValueRef move_bits(Emitter *emitter, LLVMValueRef word, int distance) {
  if (distance == 0)
    return word;
  return distance > 0
             ? LLVMBuildShl(emitter->builder, word, word_constant(emitter, (uint32_t)distance), "")
             : LLVMBuildLShr(emitter->builder, word, word_constant(emitter, (uint32_t)-distance), "");
}

// The `bits` bits of `word` from bit `from`, moved to bit `to`, among zeros.
static LLVMValueRef field(Emitter *emitter, LLVMValueRef word, int from, int bits, int to) {
  return mask(emitter, move_bits(emitter, word, to - from), (uint32_t)((1ULL << bits) - 1) << to);
}

static LLVMValueRef half_word(Emitter *emitter, LLVMValueRef word, int offset) {
  return LLVMBuildTrunc(emitter->builder, move_bits(emitter, word, -offset), emitter->i16, "");
}

// Unpacking

// Where a 16-bit float came from, so that one which is only moved need not be rounded again.
typedef struct {
  Type type;
  LLVMValueRef word;
  int offset;
} Half;

static LLVMValueRef noted(Emitter *emitter, LLVMValueRef value, Half origin) {
  Half *half = NEW(emitter->context, Half);
  *half = origin;
  table_set(emitter->context, &emitter->halves, value, half);
  return value;
}

static LLVMValueRef unpack_f16(Emitter *emitter, LLVMValueRef word, int offset) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef pair =
      LLVMBuildBitCast(builder, word, LLVMVectorType(LLVMHalfTypeInContext(emitter->llvm), 2), "");
  LLVMValueRef half =
      LLVMBuildExtractElement(builder, pair, word_constant(emitter, (uint32_t)offset / 16), "");
  return LLVMBuildFPExt(builder, half, emitter->f32, "");
}

// Laid over an f32's fields, normal and subnormal codes alike are off by the difference of the biases.
static LLVMValueRef unpack_e4m3_by_hand(Emitter *emitter, LLVMValueRef word, int offset) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef size = field(emitter, word, offset, 7, 20);
  LLVMValueRef bits = LLVMBuildOr(builder, size, field(emitter, word, offset + 7, 1, 31), "");
  LLVMValueRef value = LLVMBuildFMul(builder, as_single(emitter, bits), single(emitter, 0x1p120), "");
  LLVMValueRef is_nan = LLVMBuildICmp(builder, LLVMIntEQ, size, word_constant(emitter, 0x7fU << 20), "");
  return LLVMBuildSelect(builder, is_nan, single(emitter, NAN), value, "");
}

// Neighbours ask for the same conversion of a pair, which is then shared.
static LLVMValueRef unpack_f8(Emitter *emitter, Type type, LLVMValueRef word, int offset) {
  LLVMValueRef halves = NULL;
  if (type == TYPE_F8E5M2) { // the high byte of an f16
    LLVMValueRef order = word_constant(emitter, offset < 16 ? 0x1404 : 0x3424);
    LLVMValueRef arguments[] = {word, word_constant(emitter, 0), order};
    halves = emit_intrinsic(emitter, "llvm.nvvm.prmt", emitter->i32, arguments, 3);
  } else if (emitter->sm >= 90) {
    LLVMValueRef pair = half_word(emitter, word, offset / 16 * 16);
    halves = emit_assembly(emitter, "cvt.rn.f16x2.e4m3x2 $0, $1;", "=r,h", emitter->i32, &pair, 1, false);
  } else {
    return unpack_e4m3_by_hand(emitter, word, offset);
  }
  return unpack_f16(emitter, halves, offset % 16 * 2);
}

static LLVMValueRef unpack_single(Emitter *emitter, Type type, LLVMValueRef word, int offset) {
  Half origin = {type, word, offset};
  switch (type) {
  case TYPE_F32: return as_single(emitter, word);
  case TYPE_F16: return noted(emitter, unpack_f16(emitter, word, offset), origin);
  case TYPE_BF16: return noted(emitter, as_single(emitter, field(emitter, word, offset, 16, 16)), origin);
  default: return unpack_f8(emitter, type, word, offset);
  }
}

static LLVMValueRef unpack_narrow(Emitter *emitter, Type type, LLVMValueRef word, int offset) {
  LLVMBuilderRef builder = emitter->builder;
  int bits = type_bits(type);
  if (type_kind(type) == KIND_FLOAT)
    return LLVMBuildFPCast(builder, unpack_single(emitter, type, word, offset), emitter->real, "");
  if (type == TYPE_BOOL)
    return LLVMBuildIsNotNull(builder, field(emitter, word, offset, bits, offset), "");
  if (type_lowest(type) == 0)
    return field(emitter, word, offset, bits, 0);
  LLVMValueRef top = move_bits(emitter, word, 32 - bits - offset);
  return LLVMBuildAShr(builder, top, word_constant(emitter, (uint32_t)(32 - bits)), "");
}

static LLVMValueRef unpack_wide(Emitter *emitter, Type type, const LLVMValueRef *words) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef low = LLVMBuildZExt(builder, words[0], emitter->i64, "");
  LLVMValueRef high = LLVMBuildZExt(builder, words[1], emitter->i64, "");
  LLVMValueRef bits =
      LLVMBuildOr(builder, low, LLVMBuildShl(builder, high, LLVMConstInt(emitter->i64, 32, false), ""), "");
  if (type == TYPE_I64)
    return bits;
  return LLVMBuildFPCast(builder, LLVMBuildBitCast(builder, bits, emitter->f64, ""), emitter->real, "");
}

void emit_unpack(Emitter *emitter, Type type, const LLVMValueRef *words, int count, LLVMValueRef *values) {
  int bits = type_bits(type);
  for (int i = 0; i < count; i++) {
    const LLVMValueRef *word = words + i * bits / 32;
    values[i] =
        bits == 64 ? unpack_wide(emitter, type, word) : unpack_narrow(emitter, type, *word, i * bits % 32);
  }
}

// Laid into the fraction of the power of two whose last place they count, the bits need no shift and no
// conversion: subtracting that power leaves the integer.
void emit_unpack_as_floats(Emitter *emitter, Type type, const LLVMValueRef *words, int count, int addend,
                           LLVMValueRef *values) {
  enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127 };
  int bits = type_bits(type);
  uint32_t bias = (uint32_t)-type_lowest(type);
  for (int i = 0; i < count; i++) {
    int place = i * bits % 16, power = FRACTION_BITS - place;
    LLVMValueRef operands[] = {
        move_bits(emitter, words[i * bits / 32], place - i * bits % 32),
        word_constant(emitter, ((1U << bits) - 1) << place),
        word_constant(emitter, (uint32_t)(EXPONENT_BIAS + power) << FRACTION_BITS | bias << place)};
    // (a & b) ^ c, which ptxas would otherwise leave as two instructions with a constant each.
    LLVMValueRef laid = emit_assembly(emitter, "lop3.b32 $0, $1, $2, $3, 0x6a;", "=r,r,r,r", emitter->i32,
                                      operands, 3, false);
    values[i] = LLVMBuildFAdd(emitter->builder, as_single(emitter, laid),
                              single(emitter, addend - (double)bias - ldexp(1, power)), "");
  }
}

// Packing

// An f32 that rounds to any narrower type as `value` does: an inexact one is cut, and made odd.
static LLVMValueRef narrow_without_ties(Emitter *emitter, LLVMValueRef value) {
  LLVMBuilderRef builder = emitter->builder;
  if (LLVMTypeOf(value) == emitter->f32)
    return value;
  LLVMValueRef cut = emit_assembly(emitter, "cvt.rz.f32.f64 $0, $1;", "=f,d", emitter->f32, &value, 1, false);
  LLVMValueRef is_inexact =
      LLVMBuildFCmp(builder, LLVMRealONE, LLVMBuildFPExt(builder, cut, emitter->f64, ""), value, "");
  return as_single(emitter, LLVMBuildOr(builder, as_word(emitter, cut),
                                        LLVMBuildZExt(builder, is_inexact, emitter->i32, ""), ""));
}

// Adding a power of two whose last place is that of the f8 makes the adder do the rounding.
static LLVMValueRef pack_f8_by_hand(Emitter *emitter, Type type, LLVMValueRef value) {
  LLVMBuilderRef builder = emitter->builder;
  int fraction_bits = type == TYPE_F8E4M3 ? 3 : 2, bias = type == TYPE_F8E4M3 ? 7 : 15;
  LLVMValueRef bounds[] = {emit_overloaded(emitter, "fabs", &value, 1),
                           single(emitter, round_to_type(type, 1e30))};
  LLVMValueRef size = emit_overloaded(emitter, "minnum", bounds, 2);
  LLVMValueRef binades[] = {mask(emitter, as_word(emitter, size), 0x7f800000),
                            as_word(emitter, single(emitter, ldexp(1, 1 - bias)))};
  LLVMValueRef binade = as_single(emitter, emit_overloaded(emitter, "umax", binades, 2));
  LLVMValueRef rounder = LLVMBuildFMul(builder, binade, single(emitter, ldexp(1, 23 - fraction_bits)), "");
  LLVMValueRef rounded = LLVMBuildFSub(builder, LLVMBuildFAdd(builder, size, rounder, ""), rounder, "");
  LLVMValueRef rebased = LLVMBuildFMul(builder, rounded, single(emitter, ldexp(1, bias - 127)), "");
  LLVMValueRef code = LLVMBuildOr(builder, move_bits(emitter, as_word(emitter, rebased), fraction_bits - 23),
                                  field(emitter, as_word(emitter, value), 31, 1, 7), "");
  LLVMValueRef is_nan = LLVMBuildFCmp(builder, LLVMRealUNO, value, value, "");
  return LLVMBuildSelect(builder, is_nan, word_constant(emitter, 0x7f), code, "");
}

// NULL unless both were unpacked from this type.
static LLVMValueRef rejoined(Emitter *emitter, Type type, LLVMValueRef low, LLVMValueRef high) {
  const Half *first = table_get(&emitter->halves, low), *second = table_get(&emitter->halves, high);
  if (!first || !second || first->type != type || second->type != type)
    return NULL;
  if (first->word == second->word && first->offset < second->offset)
    return first->word;
  uint32_t order = (first->offset ? 0x32 : 0x10) | (second->offset ? 0x7600 : 0x5400);
  LLVMValueRef arguments[] = {first->word, second->word, word_constant(emitter, order)};
  return emit_intrinsic(emitter, "llvm.nvvm.prmt", emitter->i32, arguments, 3);
}

// Two f32 values as a float type of 16 or 8 bits, in the low bits of a word.
static LLVMValueRef pack_pair(Emitter *emitter, Type type, LLVMValueRef low, LLVMValueRef high) {
  LLVMValueRef pair[] = {high, low}, word = rejoined(emitter, type, low, high);
  if (word)
    return word;
  if (type_bits(type) == 16) {
    const char *text = type == TYPE_F16 ? "cvt.rn.f16x2.f32 $0, $1, $2;" : "cvt.rn.bf16x2.f32 $0, $1, $2;";
    return emit_assembly(emitter, text, "=r,f,f", emitter->i32, pair, 2, false);
  }
  if (emitter->sm < 90) {
    LLVMValueRef first = pack_f8_by_hand(emitter, type, low);
    return LLVMBuildOr(emitter->builder, first, move_bits(emitter, pack_f8_by_hand(emitter, type, high), 8),
                       "");
  }
  const char *text = type == TYPE_F8E4M3 ? "cvt.rn.satfinite.e4m3x2.f32 $0, $1, $2;"
                                         : "cvt.rn.satfinite.e5m2x2.f32 $0, $1, $2;";
  LLVMValueRef codes = emit_assembly(emitter, text, "=h,f,f", emitter->i16, pair, 2, false);
  return LLVMBuildZExt(emitter->builder, codes, emitter->i32, "");
}

static LLVMValueRef to_float(Emitter *emitter, Kind from, LLVMValueRef value) {
  return from == KIND_FLOAT ? value : emit_operation(emitter, OP_TO_FLOAT, from, &value, (Hints){0});
}

// One word from up to four floats of 8 bits, or two of 16.
static LLVMValueRef pack_narrow_floats(Emitter *emitter, Type type, Kind from, const LLVMValueRef *values,
                                       int count) {
  LLVMValueRef singles[4] = {0};
  for (int i = 0; i < COUNT_OF(singles); i++)
    singles[i] =
        i < count ? narrow_without_ties(emitter, to_float(emitter, from, values[i])) : single(emitter, 0);
  LLVMValueRef word = pack_pair(emitter, type, singles[0], singles[1]);
  if (count <= 2)
    return word;
  // ptxas folds this way of joining two halves into the second conversion.
  LLVMValueRef halves[] = {half_word(emitter, word, 0),
                           half_word(emitter, pack_pair(emitter, type, singles[2], singles[3]), 0)};
  return emit_assembly(emitter, "mov.b32 $0, {$1, $2};", "=r,h,h", emitter->i32, halves, 2, false);
}

static LLVMValueRef pack_word(Emitter *emitter, Type type, Kind from, const LLVMValueRef *values, int count) {
  LLVMBuilderRef builder = emitter->builder;
  if (type == TYPE_F32)
    return as_word(emitter, LLVMBuildFPCast(builder, to_float(emitter, from, values[0]), emitter->f32, ""));
  if (type_kind(type) == KIND_FLOAT)
    return pack_narrow_floats(emitter, type, from, values, count);
  LLVMValueRef word = word_constant(emitter, 0);
  for (int i = 0; i < count; i++) {
    LLVMValueRef element =
        LLVMBuildZExtOrBitCast(builder, emit_cast(emitter, type, from, values[i]), emitter->i32, "");
    word = LLVMBuildOr(builder, word, field(emitter, element, 0, type_bits(type), i * type_bits(type)), "");
  }
  return word;
}

static void pack_wide(Emitter *emitter, Type type, Kind from, LLVMValueRef value, LLVMValueRef *words) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef bits = emit_cast(emitter, type, from, value);
  if (type == TYPE_F64)
    bits = LLVMBuildBitCast(builder, LLVMBuildFPCast(builder, bits, emitter->f64, ""), emitter->i64, "");
  words[0] = LLVMBuildTrunc(builder, bits, emitter->i32, "");
  words[1] = LLVMBuildTrunc(builder, LLVMBuildLShr(builder, bits, LLVMConstInt(emitter->i64, 32, false), ""),
                            emitter->i32, "");
}

void emit_pack(Emitter *emitter, Type type, Kind from, const LLVMValueRef *values, int count,
               LLVMValueRef *words) {
  int bits = type_bits(type), step = bits == 64 ? 1 : 32 / bits;
  for (int i = 0; i < count; i += step) {
    LLVMValueRef *word = words + i * bits / 32;
    if (bits == 64)
      pack_wide(emitter, type, from, values[i], word);
    else
      *word = pack_word(emitter, type, from, values + i, (int)smaller(step, count - i));
  }
}

LLVMValueRef emit_rounding(Emitter *emitter, Type type, LLVMValueRef value) {
  if (type == TYPE_F64 || type == emitter->float_type)
    return value;
  if (type == TYPE_BF16) { // in the high half, above a zero, it is an f32 as it stands
    LLVMValueRef word = pack_pair(emitter, type, single(emitter, 0), narrow_without_ties(emitter, value));
    return LLVMBuildFPCast(emitter->builder, as_single(emitter, word), emitter->real, "");
  }
  return unpack_narrow(emitter, type, pack_word(emitter, type, KIND_FLOAT, &value, 1), 0);
}
