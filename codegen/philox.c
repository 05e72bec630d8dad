// Nothing here looks for what points have in common. Instructions are numbered, so the leading arguments are
// absorbed once, and the first two rounds of the last evaluation once for each row and each bundle of
// columns.
#include "codegen/philox.h"

#include "codegen/words.h"
#include "ir/expr/random.h"

typedef struct {
  LLVMValueRef words[4];
} State;

// The two words of an argument.
typedef struct {
  Scalar low, high;
} Halves;

static State one_round(Generator *generator, State state, const Scalar keys[2]) {
  State next;
  for (int to = 0; to < 4; to += 2) {
    LLVMValueRef word = state.words[2 - to];
    LLVMValueRef multiplier = word_constant(generator, PHILOX_MULTIPLIERS[1 - to / 2]);
    LLVMValueRef keyed =
        numbered_binary(generator, LLVMXor, state.words[to + 1], scalar_value(generator, keys[to / 2]));
    next.words[to] =
        numbered_binary(generator, LLVMXor, high_product(generator, false, word, multiplier), keyed);
    next.words[to + 1] = numbered_binary(generator, LLVMMul, word, multiplier);
  }
  return next;
}

static State absorb(Generator *generator, State state, Halves key, Halves a, Halves b) {
  const Scalar addends[] = {a.low, a.high, b.low, b.high};
  for (int i = 0; i < 4; i++)
    state.words[i] =
        scalar_value(generator, scalar_add(generator, scalar_of(generator, state.words[i]), addends[i]));
  Scalar keys[] = {key.low, key.high};
  for (int round = 0; round < PHILOX_ROUNDS; round++) {
    state = one_round(generator, state, keys);
    for (int i = 0; i < 2; i++)
      keys[i] = scalar_add(generator, keys[i], scalar_constant((int32_t)PHILOX_KEY_STEPS[i]));
  }
  return state;
}

// `is_word` says that the high word is known to be 0.
static Halves halves_of(Generator *generator, Scalar value, bool is_word) {
  Halves halves = {scalar_resized(generator, value, false), scalar_constant(0)};
  if (is_word)
    return halves;
  LLVMValueRef whole = scalar_value(generator, value);
  LLVMValueRef count = LLVMConstInt(LLVMTypeOf(whole), value.wide ? 32 : 31, false);
  halves.high = scalar_resized(
      generator, scalar_of(generator, numbered_binary(generator, LLVMAShr, whole, count)), false);
  return halves;
}

static Halves constant_halves(Generator *generator, uint64_t value) {
  return halves_of(generator, scalar_constant((int64_t)value), false);
}

typedef struct {
  Generator *generator;
  const Expr *draw;
  QuartetMap *map;
  const Scalar *arguments[MOST_DRAW_ARGUMENTS];
  bool are_words[MOST_DRAW_ARGUMENTS];
} Drawing;

static Halves argument_halves(const Drawing *drawing, int position, int r) {
  return halves_of(drawing->generator, drawing->arguments[position][r], drawing->are_words[position]);
}

static State leading_state(const Drawing *drawing, int r) {
  Generator *generator = drawing->generator;
  LLVMValueRef zero = word_constant(generator, 0);
  State state = {{zero, zero, zero, zero}};
  int leading = drawing->draw->count - 2;
  for (int first = 0; first < leading; first += 3) {
    Halves three[3];
    for (int i = 0; i < 3; i++)
      three[i] = first + i < leading ? argument_halves(drawing, first + i, r) : constant_halves(generator, 0);
    state = absorb(generator, state, three[0], three[1], three[2]);
  }
  return state;
}

// The bundle's number is that of an unsigned division, which has 62 bits.
static State bundle_at(const Drawing *drawing, State leading, int r, Scalar number) {
  Generator *generator = drawing->generator;
  int last = drawing->draw->count - 1;
  Halves halves = halves_of(generator, number, drawing->are_words[last]);
  halves.high = scalar_of(generator, numbered_binary(generator, LLVMAnd, scalar_value(generator, halves.high),
                                                     word_constant(generator, UINT32_MAX / QUARTET)));
  State state = absorb(generator, leading, constant_halves(generator, draw_key(drawing->draw)), halves,
                       argument_halves(drawing, last - 1, r));
  if (drawing->map)
    drawing->map(generator, state.words);
  return state;
}

static LLVMValueRef chosen(Generator *generator, const LLVMValueRef four[4], Scalar place) {
  if (!place.base)
    return four[place.offset];
  place = scalar_resized(generator, place, false);
  LLVMValueRef is_even = scalar_is_negative(
      generator, scalar_add(generator, scalar_modulo(generator, place, 2), scalar_constant(-1)));
  LLVMValueRef is_low = scalar_is_negative(generator, scalar_add(generator, place, scalar_constant(-2)));
  return numbered_select(generator, is_low, numbered_select(generator, is_even, four[0], four[1]),
                         numbered_select(generator, is_even, four[2], four[3]));
}

// Whether a register and the next ones hold four consecutive points, which start anywhere in a bundle.
static bool starts_loose_run(const Drawing *drawing, int r, int count) {
  int last = drawing->draw->count - 1;
  if (r + QUARTET > count || drawing->arguments[last][r].multiple % QUARTET == 0)
    return false;
  for (int i = 0; i <= last; i++)
    for (int k = 1; k < QUARTET; k++) {
      Scalar first = drawing->arguments[i][r], other = drawing->arguments[i][r + k];
      if (other.base != first.base ||
          (uint64_t)other.offset - (uint64_t)first.offset != (uint64_t)(i == last) * k)
        return false;
    }
  return true;
}

// Such a run lies within two bundles, of which the next run needs the second too.
static void draw_loose_run(const Drawing *drawing, int r, LLVMValueRef *results) {
  Generator *generator = drawing->generator;
  Scalar start = drawing->arguments[drawing->draw->count - 1][r];
  Scalar number = scalar_divide(generator, start, QUARTET);
  State leading = leading_state(drawing, r);
  LLVMValueRef window[2 * QUARTET];
  for (int k = 0; k < 2; k++) {
    State state = bundle_at(drawing, leading, r, scalar_add(generator, number, scalar_constant(k)));
    for (int i = 0; i < QUARTET; i++)
      window[k * QUARTET + i] = state.words[i];
  }
  for (int k = 0; k < QUARTET; k++)
    results[r + k] = chosen(generator, window + k, scalar_modulo(generator, start, QUARTET));
}

LLVMValueRef *drawn_words(Frame *frame, Expr *draw, QuartetMap *map) {
  Generator *generator = frame->generator;
  Drawing drawing = {generator, draw, .map = map};
  for (int i = 0; i < draw->count; i++) {
    Range range = range_of(generator->context, generator->kernel->memory->facts, draw->operands[i]);
    drawing.arguments[i] = evaluate(frame, draw->operands[i]);
    drawing.are_words[i] = range.low >= 0 && range.high <= UINT32_MAX;
  }
  LLVMValueRef *results = NEW_ARRAY(generator->context, LLVMValueRef, frame->count);
  for (int r = 0; r < frame->count; r++) {
    if (starts_loose_run(&drawing, r, frame->count)) {
      draw_loose_run(&drawing, r, results);
      r += QUARTET - 1;
      continue;
    }
    Scalar last = drawing.arguments[draw->count - 1][r];
    State state =
        bundle_at(&drawing, leading_state(&drawing, r), r, scalar_divide(generator, last, QUARTET));
    results[r] = chosen(generator, state.words, scalar_modulo(generator, last, QUARTET));
  }
  return results;
}
