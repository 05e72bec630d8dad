// Works out an operand of 16-bit floats two at a time, where that gives the very same bits: a product of two
// factors that the type holds exactly is rounded once either way. This halves the cost of unpacking weights.
#include "codegen/pairs.h"

#include "codegen/convert.h"

#include <math.h>

typedef struct {
  Frame *frame;
  Type type;
  int fraction_bits;
} Pairing;

static Range range_under(const Pairing *pairing, Expr *e) {
  const Generator *generator = pairing->frame->generator;
  return range_of(generator->context, generator->kernel->memory->facts, e->operands[0]);
}

static bool is_small_integer(const Pairing *pairing, Expr *e) {
  if (e->op != OP_TO_FLOAT || e->operands[0]->kind != KIND_INTEGER)
    return false;
  Range range = range_under(pairing, e);
  int64_t limit = (int64_t)1 << pairing->fraction_bits;
  return range.low <= 0 && range.low >= -limit && range.high < limit + range.low;
}

static bool is_exact(const Pairing *pairing, Expr *e) {
  return is_small_integer(pairing, e) || (e->op == OP_READ && type_holds(pairing->type, e->tensor->type) &&
                                          (!tile_read_by(e) || tile_read_by(e)->shared));
}

static LLVMValueRef pair_of(const Pairing *pairing, double value) {
  Emitter *emitter = pairing->frame->generator->emitter;
  uint64_t half = float_to_bits(pairing->type, value);
  return LLVMConstInt(emitter->i32, half << 16 | half, false);
}

static LLVMValueRef fused(const Pairing *pairing, LLVMValueRef a, LLVMValueRef b, LLVMValueRef c) {
  Generator *generator = pairing->frame->generator;
  LLVMValueRef result = NULL;
  inline_ptx(generator,
             pairing->type == TYPE_F16 ? "fma.rn.f16x2 $0, $1, $2, $3;" : "fma.rn.bf16x2 $0, $1, $2, $3;",
             generator->emitter->i32, &result, 1, false, (LLVMValueRef[]){a, b, c}, 3, false);
  return result;
}

// Two integers in the halves of a word, with the bits of `more`. Half bytes mostly come from one byte, so
// joining them costs nothing, and one multiplication moves them apart.
static LLVMValueRef side_by_side(Generator *generator, const LLVMValueRef pair[2], bool are_half_bytes,
                                 LLVMValueRef more) {
  LLVMValueRef high =
      numbered_binary(generator, LLVMShl, pair[1], word_constant(generator, are_half_bytes ? 4 : 16));
  LLVMValueRef operands[] = {numbered_binary(generator, LLVMOr, pair[0], high), more}, word = NULL;
  if (!are_half_bytes)
    return numbered_binary(generator, LLVMOr, operands[0], more);
  inline_ptx(generator,
             "{ .reg .b32 spread; mul.lo.u32 spread, $1, 0x1001; lop3.b32 $0, spread, 0xF000F, $2, 0xEA; }",
             generator->emitter->i32, &word, 1, false, operands, 2, false);
  return word;
}

// An integer in the fraction of the power of two whose last bit is 1 adds itself to it.
static void integer_pairs(const Pairing *pairing, Expr *e, LLVMValueRef *words) {
  Generator *generator = pairing->frame->generator;
  int64_t low = range_under(pairing, e).low;
  double power = (double)((int64_t)1 << pairing->fraction_bits);
  LLVMValueRef *values = evaluate_as(
      pairing->frame,
      expr_subtract(generator->context, e->operands[0], expr_integer(generator->context, low)), TYPE_I32);
  bool are_half_bytes = range_under(pairing, e).high - low < 16;
  for (int r = 0; r < pairing->frame->count; r += 2)
    words[r / 2] =
        fused(pairing, side_by_side(generator, values + r, are_half_bytes, pair_of(pairing, power)),
              pair_of(pairing, 1), pair_of(pairing, (double)low - power));
}

// One product copies each code both to the type's sign and to the ends of its exponent and fraction. There,
// subnormal or not, it is off by the difference of the biases.
static void half_byte_pairs(const Pairing *pairing, Expr *read, LLVMValueRef *words) {
  Generator *generator = pairing->frame->generator;
  Type from = read->tensor->type;
  int place = pairing->fraction_bits - type_info(from)->fraction_bits;
  LLVMValueRef *codes = evaluate_as(pairing->frame, expr_bits(generator->context, from, read), TYPE_I32);
  LLVMValueRef scale =
      pair_of(pairing, ldexp(1, type_exponent_bias(pairing->type) - type_exponent_bias(from)));
  for (int r = 0; r < pairing->frame->count; r += 2) {
    LLVMValueRef both = side_by_side(generator, codes + r, true, word_constant(generator, 0));
    // In an f16 the copies overlap in one bit that neither needs, but a sum would carry from it.
    LLVMValueRef laid =
        numbered_binary(generator, place + type_bits(from) <= 12 ? LLVMAdd : LLVMOr,
                        numbered_binary(generator, LLVMShl, both, word_constant(generator, 12)),
                        numbered_binary(generator, LLVMShl, both, word_constant(generator, place)));
    laid = numbered_binary(generator, LLVMAnd, laid,
                           word_constant(generator, (0x8000 | 7 << place) * 0x10001LL));
    words[r / 2] = fused(pairing, laid, scale, pair_of(pairing, -0.0));
  }
}

static LLVMValueRef *exact_pairs(const Pairing *pairing, Expr *e) {
  Frame *frame = pairing->frame;
  LLVMValueRef *words = NEW_ARRAY(frame->generator->context, LLVMValueRef, frame->count);
  if (e->op == OP_TO_FLOAT)
    integer_pairs(pairing, e, words);
  else if (type_is_packed(e->tensor->type))
    half_byte_pairs(pairing, e, words);
  else
    emit_pack(frame->generator->emitter, pairing->type, KIND_FLOAT, evaluate_as(frame, e, pairing->type),
              frame->count, words);
  return words;
}

LLVMValueRef *evaluate_in_pairs(Frame *frame, Expr *e, Type type) {
  Pairing pairing = {frame, type, type_info(type)->fraction_bits};
  if (type != TYPE_F16 && type != TYPE_BF16)
    return NULL;
  if (is_exact(&pairing, e) && (e->op != OP_READ || type_is_packed(e->tensor->type)))
    return exact_pairs(&pairing, e);
  if (e->op != OP_MULTIPLY || !is_exact(&pairing, e->operands[0]) || !is_exact(&pairing, e->operands[1]))
    return NULL;
  LLVMValueRef *words = exact_pairs(&pairing, e->operands[0]),
               *factors = exact_pairs(&pairing, e->operands[1]);
  for (int i = 0; i < frame->count / 2; i++)
    words[i] = fused(&pairing, words[i], factors[i], pair_of(&pairing, -0.0));
  return words;
}
