#include "codegen/draws.h"

#include "codegen/bit_tiles.h"
#include "codegen/philox.h"
#include "codegen/random_tests.h"
#include "codegen/scalar_functions.h"
#include "ir/tile/bundles.h"

#include <math.h>

enum { NUMBER_NORMALS = 5100, NUMBER_SWAP };

static const double TURN = 6.283185307179586;

static LLVMValueRef real(const Generator *generator, double value) {
  return LLVMConstReal(generator->emitter->real, value);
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
      numbered_float(generator, OP_MULTIPLY, as_float(generator, pair[1]), real(generator, TURN * 0x1p-32));
  if (emitter->float_type == TYPE_F32) {
    emit_short_normal_pair(emitter, distance, angle, pair);
    return;
  }
  LLVMValueRef fraction =
      numbered_float(generator, OP_SUBTRACT, distance, numbered_float(generator, OP_FLOOR, distance, NULL));
  LLVMValueRef square = numbered_float(
      generator, OP_MULTIPLY, numbered_float(generator, OP_LOG, fraction, NULL), real(generator, -2));
  for (int i = 0; i < 2; i++)
    pair[i] = numbered_float(generator, OP_MULTIPLY, numbered_float(generator, OP_SQRT, square, NULL),
                             numbered_float(generator, i ? OP_SIN : OP_COS, angle, NULL));
}

static void make_normals(Generator *generator, LLVMValueRef words[4]) {
  LLVMValueRef *normals = (LLVMValueRef *)*remembered(generator, NUMBER_NORMALS, words[0], words[2], NULL);
  if (!normals) {
    normals = NEW_ARRAY(generator->context, LLVMValueRef, 4);
    for (int i = 0; i < 4; i++)
      normals[i] = words[i];
    make_normal_pair(generator, normals);
    make_normal_pair(generator, normals + 2);
    *remembered(generator, NUMBER_NORMALS, words[0], words[2], NULL) = (void *)normals;
  }
  for (int i = 0; i < 4; i++)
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

// The results of a test, as a tile of bits holds them in the layout `held`.
static LLVMValueRef *test_and_swap(Frame *drawn, const Bundles *bundles, Expr *test) {
  LLVMValueRef *words = test_draws(drawn, test);
  for (int i = 0; i < words_for_bits(drawn->count); i++)
    for (int k = 0; k < bundles->swaps; k++)
      words[i] = swap_bits(drawn->generator, words[i], bundles->register_bits[k], bundles->lane_bits[k]);
  return words;
}

static LLVMValueRef *float_values(Frame *drawn, const Bundles *bundles, Expr *draw) {
  Generator *generator = drawn->generator;
  Drawing drawing = drawing_of(drawn, draw);
  drawing.convert = draw->op == OP_NORMAL ? make_normals : NULL;
  LLVMValueRef *values = NEW_ARRAY(generator->context, LLVMValueRef, drawn->count);
  for (int r = 0; r < drawn->count; r++)
    values[r] = draw->op == OP_NORMAL ? drawn_at(&drawing, STREAM_NORMAL, r).word : random_word(&drawing, r);
  for (int k = 0; k < bundles->swaps; k++)
    swap_values(generator, values, drawn->count, bundles->register_bits[k], bundles->lane_bits[k]);
  for (int r = 0; draw->op == OP_RANDOM && r < drawn->count; r++)
    values[r] =
        numbered_float(generator, OP_MULTIPLY, as_float(generator, leading_bits(generator, values[r])),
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
  LLVMValueRef *values = e == draw ? float_values(&drawn, &bundles, draw)
                                   : unpack_bits(generator, test_and_swap(&drawn, &bundles, e), drawn.count);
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
  return test_and_swap(&drawn, &bundles, test);
}
