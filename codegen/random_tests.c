#include "codegen/random_tests.h"

#include "codegen/bit_tiles.h"
#include "codegen/philox.h"
#include "ir/tile/bundles.h"

#include <math.h>

// How many of the values that `random` can take lie below the cut.
static LLVMValueRef count_below(Generator *generator, Op op, bool is_inverted, LLVMValueRef limit) {
  LLVMValueRef all = LLVMConstReal(generator->emitter->real, ldexp(1, RANDOM_BITS)),
               none = LLVMConstReal(generator->emitter->real, 0);
  limit = numbered_float(generator, OP_MULTIPLY, limit, all);
  LLVMValueRef count =
      (op == OP_LESS) == is_inverted
          ? numbered_float(generator, OP_CEIL, limit, NULL)
          : numbered_float(generator, OP_ADD, numbered_float(generator, OP_FLOOR, limit, NULL),
                           LLVMConstReal(generator->emitter->real, 1));
  // No draw passes a test against NaN.
  count =
      numbered_select(generator, numbered_float(generator, OP_IS_NAN, limit, NULL), is_inverted ? none : all,
                      numbered_float(generator, OP_MIN, numbered_float(generator, OP_MAX, count, none), all));
  void **known = remembered(generator, OP_CAST, count, NULL, NULL);
  if (!*known)
    *known = emit_cast(generator->emitter, TYPE_I32, KIND_FLOAT, count);
  return *known;
}

static LLVMValueRef compare_word(Generator *generator, LLVMIntPredicate predicate, LLVMValueRef a,
                                 int64_t b) {
  return LLVMBuildICmp(generator->builder, predicate, a, word_constant(generator, b), "");
}

static LLVMValueRef masked(Generator *generator, LLVMValueRef word, int64_t mask) {
  return numbered_binary(generator, LLVMAnd, word, word_constant(generator, mask));
}

// The registers whose results make one word.
typedef struct {
  const Drawing *drawing;
  int first, end;
} Portion;

// Two instructions for each bit, of which LLVM would make up to four.
static LLVMValueRef which_reach(Portion portion, LLVMValueRef (*word_of)(const Drawing *, int),
                                LLVMValueRef least) {
  Generator *generator = portion.drawing->generator;
  LLVMValueRef bits = word_constant(generator, 0);
  for (int r = portion.first; r < portion.end; r++)
    bits = emit_assembly(generator->emitter,
                         format_string(generator->context,
                                       "{ .reg .pred p; setp.ge.u32 p, $2, $3; @p add.u32 $0, $0, %u; }",
                                       1U << r % WORD_BITS),
                         "=r,0,r,r", generator->emitter->i32,
                         (LLVMValueRef[]){bits, word_of(portion.drawing, r), least}, 3, false);
  return bits;
}

// Adds to `so_far` whether either half of a word equals `lead`: as a half that is 0, or else that has its top
// bit.
static LLVMValueRef with_ties(Generator *generator, LLVMValueRef so_far, LLVMValueRef word,
                              LLVMValueRef lead) {
  Emitter *emitter = generator->emitter;
  bool takes_halves = emitter->sm >= 90;
  LLVMValueRef negated =
      masked(generator, numbered_binary(generator, LLVMSub, word_constant(generator, 0), lead), UINT16_MAX);
  LLVMValueRef twice =
      numbered_binary(generator, LLVMMul, takes_halves ? negated : lead, word_constant(generator, 0x10001));
  const char *text =
      takes_halves
          ? "{ .reg .b32 d; add.u16x2 d, $2, $3; min.u16x2 $0, $1, d; }"
          : "{ .reg .b32 d, e; xor.b32 d, $2, $3; sub.u32 e, d, 0x10001; lop3.b32 $0, $1, e, d, 0xF4; }";
  return emit_assembly(
      emitter, text, "=r,r,r,r", emitter->i32,
      (LLVMValueRef[]){so_far ? so_far : word_constant(generator, -takes_halves), word, twice}, 3, false);
}

// It may be true too for a lead that shares a word with one of the portion's.
static LLVMValueRef has_tie(Portion portion, LLVMValueRef lead) {
  Generator *generator = portion.drawing->generator;
  LLVMValueRef ties = NULL;
  Table seen = {0};
  for (int r = portion.first; r < portion.end; r++) {
    LLVMValueRef word = drawn_at(portion.drawing, STREAM_LEAD, r).word;
    if (table_add(generator->context, &seen, word))
      ties = with_ties(generator, ties, word, lead);
  }
  if (generator->emitter->sm < 90)
    return compare_word(generator, LLVMIntNE, masked(generator, ties, 0x80008000), 0);
  return numbered_binary(generator, LLVMOr,
                         compare_word(generator, LLVMIntEQ, masked(generator, ties, UINT16_MAX), 0),
                         compare_word(generator, LLVMIntULE, ties, UINT16_MAX));
}

// Which draws have at least `count` values below them, for a count below 2^24.
static LLVMValueRef test_portion(Portion portion, LLVMValueRef count) {
  Generator *generator = portion.drawing->generator;
  LLVMValueRef least =
      numbered_binary(generator, LLVMShl, count, word_constant(generator, WORD_BITS - RANDOM_BITS));
  LLVMValueRef lead = numbered_binary(generator, LLVMLShr, least, word_constant(generator, LEAD_BITS));
  LLVMValueRef bits = new_variable(generator, generator->emitter->i32,
                                   which_reach(portion, lead_word, masked(generator, least, ~UINT16_MAX)));
  LLVMValueRef has_trail = compare_word(generator, LLVMIntNE, masked(generator, least, UINT16_MAX), 0);
  LLVMBasicBlockRef after =
      begin_if(generator, numbered_binary(generator, LLVMAnd, has_trail, has_tie(portion, lead)));
  LLVMBuildStore(generator->builder, which_reach(portion, random_word, least), bits);
  end_if(generator, after);
  return variable_value(generator, bits);
}

LLVMValueRef *test_draws(Frame *frame, Expr *test) {
  Generator *generator = frame->generator;
  const Expr *draw = tested_draw(generator->kernel->axes, test);
  bool is_inverted = test->operands[0] == draw;
  LLVMValueRef count =
      count_below(generator, test->op, is_inverted, evaluate(frame, test->operands[is_inverted])->base);
  LLVMValueRef is_reachable = compare_word(generator, LLVMIntULT, count, 1 << RANDOM_BITS);
  Drawing drawing = drawing_of(frame, draw);
  LLVMValueRef *words = NEW_ARRAY(generator->context, LLVMValueRef, words_for_bits(frame->count));
  for (int first = 0; first < frame->count; first += WORD_BITS) {
    LLVMValueRef bits =
        test_portion((Portion){&drawing, first, (int)smaller(first + WORD_BITS, frame->count)}, count);
    bits = numbered_select(generator, is_reachable, bits, word_constant(generator, 0));
    words[first / WORD_BITS] =
        numbered_binary(generator, LLVMXor, bits, word_constant(generator, -is_inverted));
  }
  return words;
}
