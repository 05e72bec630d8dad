// What `random` and `normal` compute. docs/language.md promises this mapping for all later versions, so none
// of it may change. Each such node is a draw; codegen/draws.c makes the same values on a GPU.
//
// A draw runs Philox4x32-7 (Salmon, Moraes, Dror and Shaw, 2011) once for every three of its leading
// arguments, and then on the last two. Those last evaluations have constant keys, which take no registers,
// and each serves a bundle of consecutive values of the last argument. `normal` has a word for each of four
// points. `random` takes its first 16 bits, its lead, from one evaluation for eight points, and its trail
// from another. So a test against a limit needs the second only where a lead ties with the limit's, which is
// once in 65,536.
#ifndef TESSEL_IR_EXPR_RANDOM_H
#define TESSEL_IR_EXPR_RANDOM_H

#include "ir/expr/expr.h"

enum {
  FEWEST_DRAW_ARGUMENTS = 2,
  MOST_DRAW_ARGUMENTS = 8,
  PHILOX_ROUNDS = 7,
  RANDOM_BITS = 24,
  LEAD_BITS = 16
};

typedef enum { STREAM_LEAD, STREAM_TRAIL, STREAM_NORMAL } Stream;

// Of words 0 and 2 of the counter; and what each round adds to the words of the key.
static const uint32_t PHILOX_MULTIPLIERS[2] = {0xD2511F53, 0xCD9E8D57};
static const uint32_t PHILOX_KEY_STEPS[2] = {0x9E3779B9, 0xBB67AE85};

// For OP_RANDOM or OP_NORMAL, and integers or bools.
Expr *expr_draw(Context *context, Op op, Exprs arguments);

static inline bool is_draw(const Expr *e) {
  return e->op == OP_RANDOM || e->op == OP_NORMAL;
}
static inline bool holds_draw(const Expr *e) {
  return expr_holds(e, OP_RANDOM) || expr_holds(e, OP_NORMAL);
}

// Whether it compares a `random` with something, or denies that.
static inline bool is_random_test(const Expr *e) {
  e = e->op == OP_NOT ? e->operands[0] : e;
  return (e->op == OP_LESS || e->op == OP_LESS_EQUAL) &&
         (e->operands[0]->op == OP_RANDOM || e->operands[1]->op == OP_RANDOM);
}

static inline int bundle_size(const Expr *draw) {
  return draw->op == OP_NORMAL ? 4 : 8;
}

// The key of a last evaluation. It keeps the streams apart, and lists of different lengths.
static inline uint64_t stream_key(const Expr *draw, Stream stream) {
  return (uint64_t)stream << 32 | (uint64_t)draw->count;
}

// With one value for each of the draw's operands.
double draw_value(const Expr *draw, const int64_t *arguments);

#endif
