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

// Where a float was unpacked from, so that one which is only moved keeps its bits, and is not rounded again.
typedef struct {
  Type type;
  LLVMValueRef word;
  int offset;
} Origin;

static LLVMValueRef noted(Emitter *emitter, LLVMValueRef value, Origin origin) {
  if (!LLVMIsConstant(value)) // equal constants are one value, whatever they came from
    *TABLE_RECORD(emitter->context, &emitter->origins, value, Origin) = origin;
  return value;
}

// NULL unless it was unpacked from this type.
static const Origin *origin_of(Emitter *emitter, Type type, LLVMValueRef value) {
  const Origin *origin = table_get(&emitter->origins, value);
  return origin && origin->type == type ? origin : NULL;
}

static LLVMValueRef permute(Emitter *emitter, LLVMValueRef low, LLVMValueRef high, LLVMValueRef order) {
  return emit_intrinsic(emitter, "llvm.nvvm.prmt", emitter->i32, (LLVMValueRef[]){low, high, order}, 3);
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
static LLVMValueRef unpack_e4m3(Emitter *emitter, LLVMValueRef word, int offset) {
  if (emitter->sm < 90)
    return unpack_e4m3_by_hand(emitter, word, offset);
  LLVMValueRef pair = half_word(emitter, word, offset / 16 * 16);
  LLVMValueRef halves =
      emit_assembly(emitter, "cvt.rn.f16x2.e4m3x2 $0, $1;", "=r,h", emitter->i32, &pair, 1, false);
  return unpack_f16(emitter, halves, offset % 16 * 2);
}

// Byte number `byte` of a type's codes for the four half bytes from bit `offset`. One permutation looks up
// their magnitudes, and another fetches their signs.
static LLVMValueRef widen_half_bytes(Emitter *emitter, Type from, Type to, int byte, LLVMValueRef word,
                                     int offset) {
  uint64_t table = 0;
  for (uint64_t code = 0; code < 8; code++)
    table |= (float_to_bits(to, float_from_bits(from, code)) >> 8 * byte & 0xff) << 8 * code;
  LLVMValueRef sizes = permute(emitter, word_constant(emitter, (uint32_t)table),
                               word_constant(emitter, (uint32_t)(table >> 32)),
                               move_bits(emitter, mask(emitter, word, 0x77777777), -offset));
  if (byte < type_whole_bytes(to) - 1)
    return sizes;
  LLVMValueRef signs =
      permute(emitter, move_bits(emitter, word, 4), word, word_constant(emitter, offset ? 0x7362 : 0x5140));
  return LLVMBuildOr(emitter->builder, sizes, mask(emitter, signs, 0x80808080), "");
}

// Two half bytes, from a multiple of 8 bits, as a pair of a 16-bit type.
static LLVMValueRef widen_pair(Emitter *emitter, Type from, Type to, LLVMValueRef word, int offset) {
  LLVMValueRef low = type_holds(TYPE_F8E5M2, from) && to == TYPE_F16
                         ? word_constant(emitter, 0)
                         : widen_half_bytes(emitter, from, to, 0, word, offset / 16 * 16);
  return permute(emitter, low, widen_half_bytes(emitter, from, to, 1, word, offset / 16 * 16),
                 word_constant(emitter, offset % 16 ? 0x7362 : 0x5140));
}

// A power of two is an f32's exponent. The first is subnormal there, and the last is infinite until it is
// multiplied by 0.
static LLVMValueRef unpack_power(Emitter *emitter, LLVMValueRef word, int offset) {
  LLVMValueRef bits[] = {field(emitter, word, offset, 8, 23), word_constant(emitter, 1U << 22)};
  LLVMValueRef power = as_single(emitter, emit_overloaded(emitter, "umax", bits, 2));
  return emit_fma(emitter, power, single(emitter, 0), power);
}

// By the form of the type's row: most are the leading bits of an f32 or an f16.
static LLVMValueRef unpack_single(Emitter *emitter, Type type, LLVMValueRef word, int offset) {
  int bits = type_bits(type), bias = type_exponent_bias(type);
  if (bits == 32)
    return as_single(emitter, word);
  if (!type_has_zero(type))
    return unpack_power(emitter, word, offset);
  if (bias == type_exponent_bias(TYPE_F32))
    return as_single(emitter, field(emitter, word, offset, bits, 32 - bits));
  if (bits == 16)
    return unpack_f16(emitter, word, offset);
  if (type_is_packed(type))
    return unpack_f16(emitter, widen_pair(emitter, type, TYPE_F16, word, offset / 8 * 8), offset % 8 * 4);
  if (bias != type_exponent_bias(TYPE_F16))
    return unpack_e4m3(emitter, word, offset);
  LLVMValueRef order = word_constant(emitter, offset < 16 ? 0x1404 : 0x3424);
  return unpack_f16(emitter, permute(emitter, word, word_constant(emitter, 0), order), offset % 16 * 2);
}

static LLVMValueRef unpack_narrow(Emitter *emitter, Type type, LLVMValueRef word, int offset) {
  LLVMBuilderRef builder = emitter->builder;
  int bits = type_bits(type);
  if (type_kind(type) == KIND_FLOAT)
    return noted(emitter,
                 LLVMBuildFPCast(builder, unpack_single(emitter, type, word, offset), emitter->real, ""),
                 (Origin){type, word, offset});
  if (type_kind(type) == KIND_BOOL)
    return LLVMBuildIsNotNull(builder, field(emitter, word, offset, bits, offset), "");
  if (type_is_wide(type))
    return LLVMBuildZExt(builder, word, emitter->i64, "");
  if (!type_info(type)->is_signed)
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
  if (type_kind(type) == KIND_INTEGER)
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
  int fraction_bits = type_info(type)->fraction_bits, bias = type_exponent_bias(type);
  LLVMValueRef bounds[] = {emit_overloaded(emitter, "fabs", &value, 1), single(emitter, type_largest(type))};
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

// Half of the last place rounds up, to the even significand 2. The least power is subnormal in an f32.
static LLVMValueRef pack_power(Emitter *emitter, LLVMValueRef value) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef bounds[] = {value, single(emitter, 0x1p127)};
  LLVMValueRef word = as_word(emitter, emit_overloaded(emitter, "minnum", bounds, 2));
  LLVMValueRef code =
      move_bits(emitter, LLVMBuildAdd(builder, word, word_constant(emitter, 1U << 22), ""), -23);
  LLVMValueRef is_least = LLVMBuildICmp(builder, LLVMIntSLT, word, word_constant(emitter, 3U << 21), "");
  return LLVMBuildSelect(builder, LLVMBuildFCmp(builder, LLVMRealUNO, value, value, ""),
                         word_constant(emitter, 0xff),
                         LLVMBuildSelect(builder, is_least, word_constant(emitter, 0), code, ""), "");
}

// A code rises with its magnitude along a straight line in each binade. The shares of those stretches that a
// value has passed are exact, and all but one are 0 or 1. Adding them to CODE_ROUNDER rounds that one, and
// leaves the code in the low bits. A NaN has passed none.
#define CODE_ROUNDER 0x1p23
static LLVMValueRef sum_of_stretches(Emitter *emitter, Type type, LLVMValueRef value) {
  int step = 1 << type_info(type)->fraction_bits, last = (1 << (type_bits(type) - 1)) - 1;
  LLVMValueRef size = emit_overloaded(emitter, "fabs", &value, 1), code = single(emitter, CODE_ROUNDER);
  for (int from = 0, to = 2 * step; from < last; from = to, to = (int)smaller(to + step, last)) {
    double low = float_from_bits(type, (uint64_t)from), length = float_from_bits(type, (uint64_t)to) - low;
    LLVMValueRef operands[] = {size, single(emitter, 1 / length), single(emitter, -low / length)};
    LLVMValueRef share = emit_assembly(emitter, "fma.rn.sat.f32 $0, $1, $2, $3;", "=f,f,f,f", emitter->f32,
                                       operands, 3, false);
    code = emit_fma(emitter, share, single(emitter, to - from), code);
  }
  return as_word(emitter, code);
}

// Codes and signs are each shifted in by one instruction.
static LLVMValueRef pack_half_bytes(Emitter *emitter, Type type, const LLVMValueRef *singles, int count) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef codes = word_constant(emitter, 0), signs = codes;
  for (int i = count; i-- > 0;) {
    codes =
        LLVMBuildAdd(builder, move_bits(emitter, codes, 4), sum_of_stretches(emitter, type, singles[i]), "");
    signs = emit_assembly(emitter, "shf.l.wrap.b32 $0, $1, $2, 4;", "=r,r,r", emitter->i32,
                          (LLVMValueRef[]){as_word(emitter, singles[i]), signs}, 2, false);
  }
  uint32_t ones = 0x11111111U >> (32 - 4 * count), rounder = (uint32_t)float_to_bits(TYPE_F32, CODE_ROUNDER);
  return LLVMBuildOr(builder, LLVMBuildSub(builder, codes, word_constant(emitter, ones * rounder), ""),
                     mask(emitter, signs, 8 * ones), "");
}

// NULL unless all were unpacked from this type.
static LLVMValueRef rejoined(Emitter *emitter, Type type, const LLVMValueRef *values, int count) {
  int bits = type_bits(type);
  for (int i = 0; i < count; i++)
    if (!origin_of(emitter, type, values[i]))
      return NULL;
  const Origin *first = origin_of(emitter, type, values[0]),
               *last = origin_of(emitter, type, values[count - 1]);
  if (bits == 16 && count == 2 && (first->word != last->word || first->offset >= last->offset))
    return permute(emitter, first->word, last->word,
                   word_constant(emitter, (first->offset ? 0x32 : 0x10) | (last->offset ? 0x7600 : 0x5400)));
  LLVMValueRef word = word_constant(emitter, 0);
  for (int i = 0, run = 1; i < count; i += run) {
    first = origin_of(emitter, type, values[i]);
    for (run = 1; i + run < count; run++) {
      last = origin_of(emitter, type, values[i + run]);
      if (last->word != first->word || last->offset != first->offset + run * bits)
        break;
    }
    word = LLVMBuildOr(emitter->builder, word,
                       field(emitter, first->word, first->offset, run * bits, i * bits), "");
  }
  return word;
}

// Two f32 values as a float type of 16 or 8 bits, in the low bits of a word.
static LLVMValueRef pack_pair(Emitter *emitter, Type type, LLVMValueRef low, LLVMValueRef high) {
  LLVMValueRef pair[] = {high, low};
  const char *name = type_info(type)->dot;
  if (type_bits(type) == 16)
    return emit_assembly(emitter, format_string(emitter->context, "cvt.rn.%sx2.f32 $0, $1, $2;", name),
                         "=r,f,f", emitter->i32, pair, 2, false);
  if (emitter->sm < 90 || !name) {
    for (int i = 2; i-- > 0;)
      pair[i] = type_has_zero(type) ? pack_f8_by_hand(emitter, type, pair[i]) : pack_power(emitter, pair[i]);
    return LLVMBuildOr(emitter->builder, pair[1], move_bits(emitter, pair[0], 8), "");
  }
  const char *text = format_string(emitter->context, "cvt.rn.satfinite.%sx2.f32 $0, $1, $2;", name);
  LLVMValueRef codes = emit_assembly(emitter, text, "=h,f,f", emitter->i16, pair, 2, false);
  return LLVMBuildZExt(emitter->builder, codes, emitter->i32, "");
}

static LLVMValueRef to_float(Emitter *emitter, Kind from, LLVMValueRef value) {
  return from == KIND_FLOAT ? value : emit_operation(emitter, OP_TO_FLOAT, from, &value, (Hints){0});
}

// One word from floats of 16 bits or fewer.
static LLVMValueRef pack_narrow_floats(Emitter *emitter, Type type, Kind from, const LLVMValueRef *values,
                                       int count) {
  LLVMValueRef singles[8] = {0};
  for (int i = 0; i < COUNT_OF(singles); i++)
    singles[i] =
        i < count ? narrow_without_ties(emitter, to_float(emitter, from, values[i])) : single(emitter, 0);
  if (type_is_packed(type))
    return pack_half_bytes(emitter, type, singles, count);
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
  LLVMValueRef word = rejoined(emitter, type, values, count);
  if (word)
    return word;
  if (type == TYPE_F32)
    return as_word(emitter, LLVMBuildFPCast(builder, to_float(emitter, from, values[0]), emitter->f32, ""));
  if (type_kind(type) == KIND_FLOAT)
    return pack_narrow_floats(emitter, type, from, values, count);
  word = word_constant(emitter, 0);
  for (int i = 0; i < count; i++) {
    LLVMValueRef element =
        LLVMBuildIntCast2(builder, emit_cast(emitter, type, from, values[i]), emitter->i32, false, "");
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

LLVMValueRef emit_bits(Emitter *emitter, Type float_type, LLVMValueRef value) {
  LLVMBuilderRef builder = emitter->builder;
  if (type_bits(float_type) == 64)
    return LLVMBuildBitCast(builder, LLVMBuildFPCast(builder, value, emitter->f64, ""), emitter->i64, "");
  LLVMValueRef word =
      field(emitter, pack_word(emitter, float_type, KIND_FLOAT, &value, 1), 0, type_bits(float_type), 0);
  return type_bits(float_type) == 32 ? LLVMBuildZExt(builder, word, emitter->i64, "") : word;
}

LLVMValueRef emit_from_bits(Emitter *emitter, Type float_type, LLVMValueRef bits) {
  LLVMBuilderRef builder = emitter->builder;
  if (type_bits(float_type) < 64)
    return unpack_narrow(emitter, float_type, LLVMBuildTruncOrBitCast(builder, bits, emitter->i32, ""), 0);
  bits = LLVMBuildSExtOrBitCast(builder, bits, emitter->i64, "");
  return LLVMBuildFPCast(builder, LLVMBuildBitCast(builder, bits, emitter->f64, ""), emitter->real, "");
}
