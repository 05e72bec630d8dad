// Tests of bits are inline PTX, since LLVM would shift each bit down first.
#include "codegen/bit_tiles.h"

#define TEST_BITS "{ .reg .b32 taken; .reg .pred is_set; and.b32 taken, $1, %u; "

static const Tile *bits_read_by(const Expr *e) {
  const Tile *tile = tile_read_by(e);
  return tile && tile->holds_bits ? tile : NULL;
}

static LLVMValueRef any_of_bits(Generator *generator, LLVMValueRef word, uint32_t bits) {
  return emit_assembly(generator->emitter,
                       format_string(generator->context, TEST_BITS "setp.ne.u32 $0, taken, 0; }", bits),
                       "=b,r", generator->emitter->i1, &word, 1, false);
}

LLVMValueRef *unpack_bits(Generator *generator, const LLVMValueRef *words, int count) {
  LLVMValueRef *values = NEW_ARRAY(generator->context, LLVMValueRef, count);
  for (int r = 0; r < count; r++)
    values[r] = any_of_bits(generator, words[r / WORD_BITS], 1U << r % WORD_BITS);
  return values;
}

// Where each test stands beside its select, ptxas sets seven predicates with one instruction. Each select has
// the words turned by other bytes, or it would keep the first one's predicates for the next.
bool evaluate_select_by_bits(Frame *frame, Expr *e, Scalar *results) {
  Generator *generator = frame->generator;
  Context *context = generator->context;
  bool is_count = e->op == OP_TO_FLOAT;
  const Tile *tile = bits_read_by(is_count ? expr_unwidened(e) : e->operands[0]);
  if (!tile || e->kind != KIND_FLOAT || generator->kernel->float_type != TYPE_F32)
    return false;
  int count = 0;
  const LLVMValueRef *words = tile_values(generator, tile, &count);
  const Scalar *then = evaluate(frame, is_count ? expr_float(context, 1) : e->operands[1]),
               *otherwise = evaluate(frame, is_count ? expr_float(context, 0) : e->operands[2]);
  int turn = 8 * generator->bit_selects++ % WORD_BITS;
  for (int r = 0; r < frame->count; r++) {
    int from = layout_matching_register(frame->layout, r, tile->layout);
    LLVMValueRef word = words[from / WORD_BITS];
    const char *text = format_string(generator->context,
                                     TEST_BITS "setp.ne.u32 is_set, taken, 0; selp.f32 $0, $2, $3, is_set; }",
                                     1U << (from + turn) % WORD_BITS);
    LLVMValueRef operands[] = {numbered_funnel(generator, word, word, word_constant(generator, turn)),
                               then[r].base, otherwise[r].base};
    results[r] = scalar_of(generator, emit_assembly(generator->emitter, text, "=f,r,f,f",
                                                    generator->emitter->f32, operands, 3, false));
  }
  return true;
}

// a + where(bits, x * y, 0) is where(bits, a + x * y, a), in which the product fuses.
bool evaluate_sum_by_bits(Frame *frame, Expr *e, Scalar *results) {
  Context *context = frame->generator->context;
  for (int side = 0; side < 2 && e->op == OP_ADD; side++) {
    Expr *select = e->operands[side], *addend = e->operands[!side];
    if (addend->op == OP_MULTIPLY || select->op != OP_SELECT || !bits_read_by(select->operands[0]))
      continue;
    for (int live = 1; live <= 2; live++)
      if (select->operands[live]->op == OP_MULTIPLY && is_float_constant(select->operands[3 - live], 0)) {
        Expr *sum = expr_add(context, addend, select->operands[live]);
        return evaluate_select_by_bits(
            frame,
            expr_select(context, select->operands[0], live == 1 ? sum : addend, live == 1 ? addend : sum),
            results);
      }
  }
  return false;
}

bool reduce_bits(Generator *generator, const Statement *s, LLVMValueRef *results, int count) {
  const Tile *tile = bits_read_by(s->reduce.term);
  if (!tile || s->reduce.reducer != REDUCE_MAX || s->target->tensor.type != TYPE_BOOL)
    return false;
  int word_count = 0;
  LLVMValueRef *words = tile_values(generator, tile, &word_count);
  uint32_t *bits = NEW_ARRAY(generator->context, uint32_t, count * word_count);
  for (int r = 0; r < layout_registers(s->layout); r++) {
    int from = layout_matching_register(s->layout, r, tile->layout);
    bits[layout_matching_register(s->layout, r, s->target->layout) * word_count + from / WORD_BITS] |=
        1U << from % WORD_BITS;
  }
  for (int i = 0; i < count * word_count; i++)
    results[i / word_count] = combine_values(generator, REDUCE_MAX, KIND_BOOL, results[i / word_count],
                                             any_of_bits(generator, words[i % word_count], bits[i]));
  return true;
}
