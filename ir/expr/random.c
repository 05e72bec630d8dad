#include "ir/expr/random.h"

#include "ir/expr/private.h"

#include <math.h>

static const double TURN = 6.283185307179586;

Expr *expr_draw(Context *context, Op op, Exprs arguments) {
  ENSURE(context, arguments.count >= FEWEST_DRAW_ARGUMENTS && arguments.count <= MOST_DRAW_ARGUMENTS);
  Expr *operands[MOST_DRAW_ARGUMENTS];
  for (int i = 0; i < arguments.count; i++)
    operands[i] = expr_widen(context, KIND_INTEGER, arguments.items[i]);
  return intern(context,
                &(Expr){.op = op, .kind = KIND_FLOAT, .count = arguments.count, .operands = operands});
}

typedef struct {
  uint32_t words[4];
} State;

static State philox(State counter, uint64_t key) {
  uint32_t keys[] = {(uint32_t)key, (uint32_t)(key >> 32)};
  for (int round = 0; round < PHILOX_ROUNDS; round++) {
    const uint32_t *words = counter.words;
    uint64_t first = (uint64_t)PHILOX_MULTIPLIERS[0] * words[0],
             second = (uint64_t)PHILOX_MULTIPLIERS[1] * words[2];
    counter = (State){{(uint32_t)(second >> 32) ^ words[1] ^ keys[0], (uint32_t)second,
                       (uint32_t)(first >> 32) ^ words[3] ^ keys[1], (uint32_t)first}};
    for (int i = 0; i < 2; i++)
      keys[i] += PHILOX_KEY_STEPS[i];
  }
  return counter;
}

static State absorb(State state, uint64_t key, uint64_t a, uint64_t b) {
  const uint64_t addends[] = {a, a >> 32, b, b >> 32};
  for (int i = 0; i < 4; i++)
    state.words[i] += (uint32_t)addends[i];
  return philox(state, key);
}

static uint32_t half_at(State state, uint64_t place) {
  return state.words[place / 2] >> place % 2 * LEAD_BITS & UINT16_MAX;
}

// Box and Muller's transform.
static double normal_at(State state, uint64_t place) {
  const uint32_t *pair = &state.words[place / 2 * 2];
  double radius = sqrt(-2 * log((pair[0] + 0.5) * 0x1p-32)), angle = TURN * (int32_t)pair[1] * 0x1p-32;
  return radius * (place % 2 ? sin(angle) : cos(angle));
}

double draw_value(const Expr *draw, const int64_t *arguments) {
  int leading = draw->count - 2;
  uint64_t padded[MOST_DRAW_ARGUMENTS] = {0}, last = (uint64_t)arguments[leading + 1];
  for (int i = 0; i < leading; i++)
    padded[i] = (uint64_t)arguments[i];
  State state = {0};
  for (int i = 0; i < leading; i += 3)
    state = absorb(state, padded[i], padded[i + 1], padded[i + 2]);
  uint64_t row = (uint64_t)arguments[leading], bundle = last / (uint64_t)bundle_size(draw),
           place = last % (uint64_t)bundle_size(draw);
  if (draw->op == OP_NORMAL)
    return normal_at(absorb(state, stream_key(draw, STREAM_NORMAL), bundle, row), place);
  uint32_t lead = half_at(absorb(state, stream_key(draw, STREAM_LEAD), bundle, row), place),
           trail = half_at(absorb(state, stream_key(draw, STREAM_TRAIL), bundle, row), place);
  return ldexp((lead << LEAD_BITS | trail) >> (32 - RANDOM_BITS), -RANDOM_BITS);
}
