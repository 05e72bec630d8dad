#include "codegen/keys.h"

#include <math.h>

Keys keys_for(Generator *generator, const Statement *s) {
  KeyBits bits = s->select.bits;
  Type order = bits.is_float ? generator->kernel->float_type : bits.order == 64 ? TYPE_I64 : TYPE_I32;
  return (Keys){generator,
                bits,
                order,
                bits.position == 64 ? TYPE_I64 : TYPE_I32,
                LLVMIntTypeInContext(generator->emitter->llvm, (unsigned)(bits.order + bits.position)),
                key_bytes(bits)};
}

LLVMValueRef no_key(const Keys *keys) {
  return LLVMConstNull(keys->type);
}

static LLVMValueRef constant_like(LLVMValueRef like, uint64_t value) {
  return LLVMConstInt(LLVMTypeOf(like), value, false);
}

static LLVMTypeRef integers(const Keys *keys, int bits) {
  return LLVMIntTypeInContext(keys->generator->emitter->llvm, (unsigned)bits);
}

static LLVMValueRef field(const Keys *keys, LLVMValueRef key, int lowest, int bits) {
  LLVMBuilderRef builder = keys->generator->builder;
  return LLVMBuildTrunc(builder, LLVMBuildLShr(builder, key, constant_like(key, (uint64_t)lowest), ""),
                        integers(keys, bits), "");
}

static LLVMValueRef with_field(const Keys *keys, LLVMValueRef key, int lowest, LLVMValueRef value) {
  LLVMBuilderRef builder = keys->generator->builder;
  value = LLVMBuildZExtOrBitCast(builder, value, keys->type, "");
  return LLVMBuildOr(builder, key, LLVMBuildShl(builder, value, constant_like(key, (uint64_t)lowest), ""),
                     "");
}

static LLVMValueRef sign_bit(const Keys *keys) {
  return LLVMConstInt(integers(keys, keys->bits.order), (uint64_t)1 << (keys->bits.order - 1), false);
}

// The two zeros are equal, so a float's sign is kept apart, below the position.
LLVMValueRef make_key(const Keys *keys, LLVMValueRef order, LLVMValueRef position) {
  LLVMBuilderRef builder = keys->generator->builder;
  LLVMValueRef middle = sign_bit(keys), raw = LLVMBuildBitCast(builder, order, LLVMTypeOf(middle), "");
  LLVMValueRef high = LLVMBuildXor(builder, raw, middle, "");
  LLVMValueRef low =
      LLVMBuildShl(builder, LLVMBuildNot(builder, position, ""), constant_like(position, 1), "");
  if (keys->bits.is_float) {
    LLVMValueRef is_negative = LLVMBuildICmp(builder, LLVMIntSLT, raw, constant_like(raw, 0), "");
    high = LLVMBuildSelect(builder, is_negative, LLVMBuildNeg(builder, raw, ""), high, "");
    high = LLVMBuildSelect(builder, LLVMBuildFCmp(builder, LLVMRealUNO, order, order, ""),
                           LLVMConstAllOnes(LLVMTypeOf(raw)), high, "");
    low = LLVMBuildOr(builder, low, LLVMBuildZExt(builder, is_negative, LLVMTypeOf(low), ""), "");
  }
  return with_field(keys, with_field(keys, no_key(keys), 0, low), keys->bits.position, high);
}

LLVMValueRef key_order(const Keys *keys, LLVMValueRef key) {
  LLVMBuilderRef builder = keys->generator->builder;
  LLVMValueRef middle = sign_bit(keys), high = field(keys, key, keys->bits.position, keys->bits.order);
  LLVMValueRef above = LLVMBuildXor(builder, high, middle, "");
  if (!keys->bits.is_float)
    return above;
  LLVMTypeRef real = keys->generator->emitter->real;
  LLVMValueRef lowest = LLVMConstNeg(LLVMConstBitCast(LLVMConstReal(real, -INFINITY), LLVMTypeOf(high)));
  high = emit_overloaded(keys->generator->emitter, "umax", (LLVMValueRef[]){high, lowest}, 2);
  LLVMValueRef raw = LLVMBuildSelect(builder, LLVMBuildICmp(builder, LLVMIntULT, high, middle, ""),
                                     LLVMBuildNeg(builder, high, ""), above, "");
  LLVMValueRef sign = LLVMBuildSelect(builder, field(keys, key, 0, 1), middle, constant_like(raw, 0), "");
  return LLVMBuildBitCast(builder, LLVMBuildOr(builder, raw, sign, ""), real, "");
}

// A position is below 2^(bits - 2), so the top bit of its field is set in every key.
LLVMValueRef key_position(const Keys *keys, LLVMValueRef key) {
  LLVMBuilderRef builder = keys->generator->builder;
  LLVMValueRef low = field(keys, key, 0, keys->bits.position);
  return LLVMBuildNot(builder, LLVMBuildAShr(builder, low, constant_like(low, 1), ""), "");
}

LLVMValueRef key_exceeds(const Keys *keys, LLVMValueRef a, LLVMValueRef b) {
  return LLVMBuildICmp(keys->generator->builder, LLVMIntUGT, a, b, "");
}

// In words of 64 bits, since LLVM would make a longer difference of instructions with a carry flag.
LLVMValueRef key_minus(const Keys *keys, LLVMValueRef a, LLVMValueRef b) {
  LLVMBuilderRef builder = keys->generator->builder;
  int rest = keys->bits.order + keys->bits.position - 64;
  LLVMValueRef from = field(keys, a, 0, 64), taken = field(keys, b, 0, 64);
  LLVMValueRef low = with_field(keys, no_key(keys), 0, LLVMBuildSub(builder, from, taken, ""));
  if (!rest)
    return low;
  LLVMValueRef borrow =
      LLVMBuildZExt(builder, LLVMBuildICmp(builder, LLVMIntULT, from, taken, ""), integers(keys, rest), "");
  LLVMValueRef high = LLVMBuildSub(builder, field(keys, a, 64, rest), field(keys, b, 64, rest), "");
  return with_field(keys, low, 64, LLVMBuildSub(builder, high, borrow, ""));
}

LLVMValueRef key_word(const Keys *keys, LLVMValueRef key, int number) {
  return field(keys, key, 32 * number, 32);
}

static int count_words(const Keys *keys) {
  return (keys->bits.order + keys->bits.position) / 32;
}

LLVMValueRef shuffled_key(const Keys *keys, LLVMValueRef key, int lane_bits) {
  Generator *generator = keys->generator;
  LLVMValueRef other = no_key(keys);
  for (int word = 0; word < count_words(keys); word++)
    other = with_field(
        keys, other, 32 * word,
        shuffle(generator, "bfly", key_word(keys, key, word), word_constant(generator, lane_bits)));
  return other;
}

LLVMValueRef load_key(const Keys *keys, Scalar address, LLVMValueRef predicate) {
  Generator *generator = keys->generator;
  int count = keys->bytes / 4;
  LLVMValueRef zero = word_constant(generator, 0), words[] = {zero, zero, zero, zero}, key = no_key(keys);
  LLVMValueRef operands[] = {address.base ? address.base : zero,
                             predicate ? predicate : LLVMConstAllOnes(generator->emitter->i1)};
  inline_ptx(generator,
             format_string(generator->context, "@$%d ld.shared.v%d.b32 %s, [$%d+%d];", count + 1, count,
                           operand_list(generator, 0, count), count, (int)address.offset),
             generator->emitter->i32, words, count, predicate != NULL, operands, 2, true);
  for (int word = 0; word < count_words(keys); word++)
    key = with_field(keys, key, 32 * word, words[word]);
  return key;
}

void store_key(const Keys *keys, Scalar address, LLVMValueRef key, LLVMValueRef predicate) {
  Generator *generator = keys->generator;
  int count = keys->bytes / 4;
  LLVMValueRef operands[6] = {address.base ? address.base : word_constant(generator, 0)};
  for (int word = 0; word < count; word++)
    operands[1 + word] = word < count_words(keys) ? key_word(keys, key, word) : word_constant(generator, 0);
  operands[1 + count] = predicate ? predicate : LLVMConstAllOnes(generator->emitter->i1);
  effect(generator,
         format_string(generator->context, "@$%d st.shared.v%d.b32 [$0+%d], %s;", 1 + count, count,
                       (int)address.offset, operand_list(generator, 1, count)),
         operands, 2 + count);
}
