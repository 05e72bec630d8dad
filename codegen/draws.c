#include "codegen/draws.h"

#include "codegen/bit_tiles.h"
#include "codegen/philox.h"
#include "codegen/scalar_functions.h"
#include "ir/expr/random.h"
#include "ir/tile/bundles.h"

#include <math.h>

enum { NUMBER_NORMALS = 5100, NUMBER_SWAP };

static const double TURN = 6.283185307179586;

static LLVMValueRef real(const Generator *generator, double value) {
  return LLVMConstReal(generator->emitter->real, value);
}

static LLVMValueRef of_floats(Generator *generator, Op op, LLVMValueRef a, LLVMValueRef b) {
  return numbered_operation(generator, op, KIND_FLOAT, (LLVMValueRef[]){a, b}, b ? 2 : 1, (Hints){0});
}

static LLVMValueRef as_float(Generator *generator, LLVMValueRef word) {
  return numbered_operation(generator, OP_TO_FLOAT, KIND_INTEGER, &word, 1, (Hints){0});
}

static LLVMValueRef leading_bits(Generator *generator, LLVMValueRef word) {
  return numbered_binary(generator, LLVMLShr, word, word_constant(generator, WORD_BITS - RANDOM_BITS));
}

// Box and Muller's transform. Read as signed, the first word is how far its fraction lies from 0 or from 1,
// whichever is nearer, so an f32 keeps both the tails and the middle.
static void make_normal_pair(Generator *generator, LLVMValueRef pair[2]) {
  Emitter *emitter = generator->emitter;
  LLVMValueRef distance =
      emit_fma(emitter, as_float(generator, pair[0]), real(generator, 0x1p-32), real(generator, 0x1p-33));
  LLVMValueRef angle =
      of_floats(generator, OP_MULTIPLY, as_float(generator, pair[1]), real(generator, TURN * 0x1p-32));
  if (emitter->float_type == TYPE_F32) {
    emit_short_normal_pair(emitter, distance, angle, pair);
    return;
  }
  LLVMValueRef fraction =
      of_floats(generator, OP_SUBTRACT, distance, of_floats(generator, OP_FLOOR, distance, NULL));
  LLVMValueRef square =
      of_floats(generator, OP_MULTIPLY, of_floats(generator, OP_LOG, fraction, NULL), real(generator, -2));
  for (int i = 0; i < 2; i++)
    pair[i] = of_floats(generator, OP_MULTIPLY, of_floats(generator, OP_SQRT, square, NULL),
                        of_floats(generator, i ? OP_SIN : OP_COS, angle, NULL));
}

static void make_normals(Generator *generator, LLVMValueRef words[4]) {
  LLVMValueRef *normals = (LLVMValueRef *)*remembered(generator, NUMBER_NORMALS, words[0], words[2], NULL);
  if (!normals) {
    normals = NEW_ARRAY(generator->context, LLVMValueRef, QUARTET);
    for (int i = 0; i < QUARTET; i++)
      normals[i] = words[i];
    make_normal_pair(generator, normals);
    make_normal_pair(generator, normals + 2);
    *remembered(generator, NUMBER_NORMALS, words[0], words[2], NULL) = (void *)normals;
  }
  for (int i = 0; i < QUARTET; i++)
    words[i] = normals[i];
}

// Swaps

static LLVMValueRef lacks_bit(Generator *generator, int lane_bit) {
  Scalar bit = scalar_digit(generator, generator->lane, lane_bit, 2);
  return scalar_is_negative(generator, scalar_add(generator, bit, scalar_constant(-1)));
}

static LLVMValueRef from_partner(Generator *generator, LLVMValueRef value, int lane_bit) {
  LLVMValueRef distance = word_constant(generator, lane_bit);
  void **known = remembered(generator, NUMBER_SWAP, value, distance, NULL);
  if (!*known)
    *known = shuffle(generator, "bfly", value, distance);
  return *known;
}

// Of each two registers, a lane keeps the one whose bit equals its own, and swaps the other.
static void swap_values(Generator *generator, LLVMValueRef *values, int count, int register_bit,
                        int lane_bit) {
  LLVMValueRef is_lower = lacks_bit(generator, lane_bit);
  for (int r = 0; r < count; r++) {
    if (r & register_bit)
      continue;
    LLVMValueRef low = values[r], high = values[r + register_bit];
    LLVMValueRef other = from_partner(generator, numbered_select(generator, is_lower, high, low), lane_bit);
    values[r] = numbered_select(generator, is_lower, low, other);
    values[r + register_bit] = numbered_select(generator, is_lower, other, high);
  }
}

// The same for a word with one bit for each register.
static LLVMValueRef swap_bits(Generator *generator, LLVMValueRef word, int register_bit, int lane_bit) {
  uint32_t lower_bits = UINT32_MAX / ((1U << register_bit) + 1); // 0x55555555, 0x33333333, and so on
  LLVMValueRef is_lower = lacks_bit(generator, lane_bit), other = from_partner(generator, word, lane_bit);
  LLVMValueRef taken = numbered_select(generator, is_lower, word_constant(generator, ~lower_bits),
                                       word_constant(generator, lower_bits));
  LLVMValueRef turn = numbered_select(generator, is_lower, word_constant(generator, register_bit),
                                      word_constant(generator, WORD_BITS - register_bit));
  LLVMValueRef changes =
      numbered_binary(generator, LLVMXor, word, numbered_funnel(generator, other, other, turn));
  return numbered_binary(generator, LLVMXor, word, numbered_binary(generator, LLVMAnd, changes, taken));
}

// Tests

// A test holds for the words from `least` up, if any `is_high`; or if it `is_inverted`, for the others.
typedef struct {
  LLVMValueRef least, is_high;
  bool is_inverted;
} Cut;

static LLVMValueRef compared(Generator *generator, LLVMIntPredicate predicate, LLVMValueRef a,
                             LLVMValueRef b) {
  return LLVMBuildICmp(generator->builder, predicate, a, b, "");
}

// How many of the values that `random` can take lie below the cut.
static LLVMValueRef count_below(Generator *generator, Op op, bool is_inverted, LLVMValueRef limit) {
  LLVMValueRef all = real(generator, ldexp(1, RANDOM_BITS)), none = real(generator, 0);
  limit = of_floats(generator, OP_MULTIPLY, limit, all);
  LLVMValueRef count =
      (op == OP_LESS) == is_inverted
          ? of_floats(generator, OP_CEIL, limit, NULL)
          : of_floats(generator, OP_ADD, of_floats(generator, OP_FLOOR, limit, NULL), real(generator, 1));
  // No draw passes a test against NaN.
  count = numbered_select(generator, of_floats(generator, OP_IS_NAN, limit, NULL), is_inverted ? none : all,
                          of_floats(generator, OP_MIN, of_floats(generator, OP_MAX, count, none), all));
  void **known = remembered(generator, OP_CAST, count, NULL, NULL);
  if (!*known)
    *known = emit_cast(generator->emitter, TYPE_I32, KIND_FLOAT, count);
  return *known;
}

static Cut cut_of(Frame *frame, Expr *test, const Expr *draw) {
  Generator *generator = frame->generator;
  bool is_inverted = test->operands[0] == draw;
  LLVMValueRef count =
      count_below(generator, test->op, is_inverted, evaluate(frame, test->operands[is_inverted])->base);
  return (Cut){numbered_binary(generator, LLVMShl, count, word_constant(generator, WORD_BITS - RANDOM_BITS)),
               compared(generator, LLVMIntULT, count, word_constant(generator, 1 << RANDOM_BITS)),
               is_inverted};
}

static void test_each(Generator *generator, Cut cut, LLVMValueRef *words, int count) {
  for (int r = 0; r < count; r++) {
    LLVMValueRef reaches = numbered_binary(generator, LLVMAnd,
                                           compared(generator, LLVMIntUGE, words[r], cut.least), cut.is_high);
    words[r] = cut.is_inverted ? LLVMBuildNot(generator->builder, reaches, "") : reaches;
  }
}

// Two instructions for each bit, of which LLVM would make up to four.
static LLVMValueRef test_into_bits(Generator *generator, Cut cut, const LLVMValueRef *words, int count) {
  LLVMValueRef bits = word_constant(generator, 0);
  for (int r = count - 1; r >= 0; r--)
    bits = emit_assembly(
        generator->emitter,
        format_string(generator->context, "{ .reg .pred p; setp.ge.u32 p, $2, $3; @p add.u32 $0, $0, %u; }",
                      1U << r),
        "=r,0,r,r", generator->emitter->i32, (LLVMValueRef[]){bits, words[r], cut.least}, 3, false);
  bits = numbered_select(generator, cut.is_high, bits, word_constant(generator, 0));
  return numbered_binary(generator, LLVMXor, bits, word_constant(generator, -cut.is_inverted));
}

static LLVMValueRef *test_and_swap(Frame *drawn, const Bundles *bundles, Expr *test, Expr *draw) {
  Generator *generator = drawn->generator;
  Cut cut = cut_of(drawn, test, draw);
  const LLVMValueRef *values = drawn_words(drawn, draw, NULL);
  LLVMValueRef *words = NEW_ARRAY(generator->context, LLVMValueRef, words_for_bits(drawn->count));
  for (int first = 0; first < drawn->count; first += WORD_BITS) {
    LLVMValueRef bits =
        test_into_bits(generator, cut, values + first, (int)smaller(WORD_BITS, drawn->count - first));
    for (int k = 0; k < bundles->swaps; k++)
      bits = swap_bits(generator, bits, bundles->register_bits[k], bundles->lane_bits[k]);
    words[first / WORD_BITS] = bits;
  }
  return words;
}

static LLVMValueRef *tested_values(Frame *drawn, const Bundles *bundles, Expr *test, Expr *draw) {
  if (bundles->swaps)
    return unpack_bits(drawn->generator, test_and_swap(drawn, bundles, test, draw), drawn->count);
  LLVMValueRef *values = drawn_words(drawn, draw, NULL);
  test_each(drawn->generator, cut_of(drawn, test, draw), values, drawn->count);
  return values;
}

static LLVMValueRef *float_values(Frame *drawn, const Bundles *bundles, Expr *draw) {
  Generator *generator = drawn->generator;
  LLVMValueRef *values = drawn_words(drawn, draw, draw->op == OP_NORMAL ? make_normals : NULL);
  for (int k = 0; k < bundles->swaps; k++)
    swap_values(generator, values, drawn->count, bundles->register_bits[k], bundles->lane_bits[k]);
  for (int r = 0; draw->op == OP_RANDOM && r < drawn->count; r++)
    values[r] = of_floats(generator, OP_MULTIPLY, as_float(generator, leading_bits(generator, values[r])),
                          real(generator, ldexp(1, -RANDOM_BITS)));
  return values;
}

bool evaluate_draw(Frame *frame, Expr *e, Scalar *results) {
  static const Layout uniform = {0};
  Generator *generator = frame->generator;
  const Layout *layout = frame->layout ? frame->layout : &uniform;
  Expr *draw = is_draw(e) ? e : tested_draw(generator->kernel->axes, e);
  if (!draw)
    return false;
  Bundles bundles = bundles_of(generator->context, generator->kernel->memory->facts, layout, draw);
  Frame drawn = frame_for(generator, bundles.drawn);
  drawn.shifts = frame->shifts;
  LLVMValueRef *values =
      e == draw ? float_values(&drawn, &bundles, draw) : tested_values(&drawn, &bundles, e, draw);
  for (int r = 0; r < frame->count; r++)
    results[r] = scalar_of(generator, values[layout_matching_register(layout, r, bundles.held)]);
  return true;
}

LLVMValueRef *evaluate_bits(Frame *frame, Expr *test) {
  Generator *generator = frame->generator;
  Expr *draw = tested_draw(generator->kernel->axes, test);
  Bundles bundles = bundles_of(generator->context, generator->kernel->memory->facts, frame->layout, draw);
  Frame drawn = frame_for(generator, bundles.drawn);
  ENSURE(generator->context, drawn.count == frame->count);
  return test_and_swap(&drawn, &bundles, test, draw);
}
