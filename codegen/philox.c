// Nothing here looks for what points have in common. Instructions are numbered, so the leading arguments are
// absorbed once, and the first two rounds of the last evaluation once for each row and each bundle of
// columns.
#include "codegen/philox.h"

#include "codegen/words.h"

enum { NUMBER_BY_BIT = 5200 };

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

Drawing drawing_of(Frame *frame, const Expr *draw) {
  Generator *generator = frame->generator;
  Drawing drawing = {generator, draw, .count = frame->count};
  for (int i = 0; i < draw->count; i++) {
    Range range = range_of(generator->context, generator->kernel->memory->facts, draw->operands[i]);
    drawing.arguments[i] = evaluate(frame, draw->operands[i]);
    drawing.are_words[i] = range.low >= 0 && range.high <= UINT32_MAX;
  }
  return drawing;
}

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

// That of the register's point, or a later one. A bundle's number is that of an unsigned division.
static State bundle_at(const Drawing *drawing, Stream stream, int r, int later) {
  Generator *generator = drawing->generator;
  int last = drawing->draw->count - 1, size = bundle_size(drawing->draw);
  Scalar number = scalar_add(generator, scalar_divide(generator, drawing->arguments[last][r], size),
                             scalar_constant(later));
  Halves halves = halves_of(generator, number, drawing->are_words[last]);
  halves.high = scalar_of(generator, numbered_binary(generator, LLVMAnd, scalar_value(generator, halves.high),
                                                     word_constant(generator, UINT32_MAX / size)));
  State state = absorb(generator, leading_state(drawing, r),
                       constant_halves(generator, stream_key(drawing->draw, stream)), halves,
                       argument_halves(drawing, last - 1, r));
  if (drawing->convert)
    drawing->convert(generator, state.words);
  return state;
}

static Scalar place_in_bundle(const Drawing *drawing, int r) {
  Generator *generator = drawing->generator;
  Scalar last = drawing->arguments[drawing->draw->count - 1][r];
  return scalar_modulo(generator, scalar_resized(generator, last, false), bundle_size(drawing->draw));
}

// By the sign of a shifted word. A plain test of the bit may become a long-lived predicate that ptxas 12.8
// and 13.0 set with R2P, and then overwrite with another.
static LLVMValueRef by_bit(Generator *generator, Scalar number, int bit, LLVMValueRef clear,
                           LLVMValueRef set) {
  if (!number.base)
    return number.offset >> bit & 1 ? set : clear;
  const char *text = format_string(
      generator->context,
      "{ .reg .b32 top; .reg .pred p; shl.b32 top, $1, %d; setp.lt.s32 p, top, 0; selp.%s $0, $3, $2, p; }",
      WORD_BITS - 1 - bit, LLVMTypeOf(set) == generator->emitter->f64 ? "b64" : "b32");
  LLVMValueRef operands[] = {scalar_value(generator, number), clear, set};
  void **known = remembered(generator, NUMBER_BY_BIT + bit, operands[0], clear, set);
  if (!*known) {
    LLVMValueRef result = NULL;
    inline_ptx(generator, text, LLVMTypeOf(set), &result, 1, false, operands, 3, false);
    *known = result;
  }
  return *known;
}

// By the two bits of `number` from `bit` up.
static LLVMValueRef chosen(Generator *generator, const LLVMValueRef four[4], Scalar number, int bit) {
  return by_bit(generator, number, bit + 1, by_bit(generator, number, bit, four[0], four[1]),
                by_bit(generator, number, bit, four[2], four[3]));
}

// Whether a register and the next ones hold as many consecutive points as a bundle has, from anywhere in one.
static bool starts_loose_run(const Drawing *drawing, int r) {
  int last = drawing->draw->count - 1, size = bundle_size(drawing->draw);
  if (r + size > drawing->count || drawing->arguments[last][r].multiple % size == 0)
    return false;
  for (int i = 0; i <= last; i++)
    for (int k = 1; k < size; k++) {
      Scalar first = drawing->arguments[i][r], other = drawing->arguments[i][r + k];
      if (other.base != first.base ||
          (uint64_t)other.offset - (uint64_t)first.offset != (uint64_t)(i == last) * k)
        return false;
    }
  return true;
}

// Such a run lies within two bundles, of which the next run needs the second too.
static Drawn drawn_in_loose_run(const Drawing *drawing, Stream stream, int first, int k) {
  Generator *generator = drawing->generator;
  LLVMValueRef window[8];
  for (int later = 0; later < 2; later++) {
    State state = bundle_at(drawing, stream, first, later);
    for (int i = 0; i < 4; i++)
      window[4 * later + i] = state.words[i];
  }
  Scalar start = place_in_bundle(drawing, first);
  if (stream == STREAM_NORMAL)
    return (Drawn){chosen(generator, window + k, start, 0), scalar_constant(0)};
  LLVMValueRef low = chosen(generator, window + k / 2, start, 1),
               high = chosen(generator, window + k / 2 + 1, start, 1);
  LLVMValueRef straddling = numbered_funnel(generator, high, low, word_constant(generator, LEAD_BITS));
  return (Drawn){by_bit(generator, start, 0, low, straddling), scalar_constant(k % 2)};
}

Drawn drawn_at(const Drawing *drawing, Stream stream, int r) {
  Generator *generator = drawing->generator;
  int size = bundle_size(drawing->draw), per_word = size / 4;
  if (starts_loose_run(drawing, r - r % size))
    return drawn_in_loose_run(drawing, stream, r - r % size, r % size);
  State state = bundle_at(drawing, stream, r, 0);
  Scalar place = place_in_bundle(drawing, r);
  return (Drawn){chosen(generator, state.words, place, per_word - 1),
                 scalar_modulo(generator, place, per_word)};
}

LLVMValueRef lead_word(const Drawing *drawing, int r) {
  Generator *generator = drawing->generator;
  Drawn lead = drawn_at(drawing, STREAM_LEAD, r);
  return by_bit(generator, lead.half, 0,
                numbered_binary(generator, LLVMShl, lead.word, word_constant(generator, LEAD_BITS)),
                lead.word);
}

LLVMValueRef random_word(const Drawing *drawing, int r) {
  Generator *generator = drawing->generator;
  Drawn lead = drawn_at(drawing, STREAM_LEAD, r), trail = drawn_at(drawing, STREAM_TRAIL, r);
  LLVMValueRef bytes =
      by_bit(generator, lead.half, 0, word_constant(generator, 0x5410), word_constant(generator, 0x7632));
  return emit_assembly(generator->emitter, "prmt.b32 $0, $1, $2, $3;", "=r,r,r,r", generator->emitter->i32,
                       (LLVMValueRef[]){trail.word, lead.word, bytes}, 3, false);
}
