#include "passes/simplify/scattered_extremes.h"

#include "passes/simplify/comparisons.h"

#include <math.h>

enum { POSITION_BITS = 32 };

static Expr *with_constant(Context *context, Op op, Expr *e, int64_t constant) {
  return expr_binary(context, op, e, expr_integer(context, constant));
}

static uint64_t span_of(const Expr *integer) {
  return (uint64_t)integer->bounds.high - (uint64_t)integer->bounds.low;
}

bool has_short_key(const Program *program, const Expr *term) {
  return term->kind == KIND_FLOAT ? program->float_type == TYPE_F32 : span_of(term) <= UINT32_MAX;
}

static int64_t all_bits(Type type) {
  return (int64_t)(UINT64_MAX >> (64 - type_bits(type)));
}

// A positive float gains the top bit, and a negative one has all its bits flipped. A NaN counts as positive.
static Expr *key_of_float(Context *context, Type type, Expr *x, bool parts_zeros) {
  int64_t magnitude_bits = INT64_MAX >> (64 - type_bits(type));
  Expr *bits = expr_bits(context, type, x),
       *magnitude = with_constant(context, OP_BIT_AND, bits, magnitude_bits);
  Expr *has_sign = expr_binary(context, OP_NOT_EQUAL, bits, magnitude), *zero = expr_integer(context, 0);
  if (!parts_zeros)
    has_sign = expr_and(context, has_sign, expr_less(context, zero, magnitude));
  Expr *key =
      expr_select(context, has_sign, with_constant(context, OP_BIT_XOR, magnitude, magnitude_bits),
                  with_constant(context, OP_BIT_OR, magnitude, (int64_t)((uint64_t)magnitude_bits + 1)));
  return expr_select(context, is_nan(context, x), expr_integer(context, all_bits(type)), key);
}

// The key 0 is no float's, and gives -inf.
static Expr *float_of_key(Context *context, Type type, Expr *key) {
  int64_t magnitude_bits = INT64_MAX >> (64 - type_bits(type));
  Expr *magnitude = with_constant(context, OP_BIT_AND, key, magnitude_bits);
  Expr *flipped = with_constant(context, OP_BIT_XOR, key, all_bits(type));
  Expr *negative = expr_select(context, expr_equal(context, key, expr_integer(context, 0)),
                               expr_bits(context, type, expr_float(context, -INFINITY)), flipped);
  return expr_from_bits(context, type,
                        expr_select(context, expr_equal(context, key, magnitude), negative, magnitude));
}

static Expr *scatter_largest_integer(const AimedTerms *terms) {
  Context *context = terms->editor->context;
  Expr *term = terms->term;
  if (!is_moderate(term)) {
    Expr *key =
        define_scatter(terms, "scatter", JOIN_MAX, with_constant(context, OP_BIT_XOR, term, INT64_MIN));
    return with_constant(context, OP_BIT_XOR, key, INT64_MIN);
  }
  int64_t origin = term->bounds.low - 1;
  Expr *key = define_scatter(terms, "scatter", JOIN_MAX, expr_plus(context, term, -origin));
  return expr_select(context, expr_less(context, expr_integer(context, 0), key),
                     expr_plus(context, key, origin), reducer_identity(context, REDUCE_MAX, KIND_INTEGER));
}

Expr *scatter_largest(const AimedTerms *terms) {
  Context *context = terms->editor->context;
  Type type = terms->editor->program->float_type;
  if (terms->term->kind != KIND_FLOAT)
    return scatter_largest_integer(terms);
  Expr *key = define_scatter(terms, "scatter", JOIN_MAX, key_of_float(context, type, terms->term, true));
  return float_of_key(context, type, key);
}

// Positions count down from `count`, so that the first of equals wins, and 0 is none.
static Expr *position_of_countdown(Context *context, Expr *countdown, Expr *count) {
  return expr_select(context, expr_less(context, expr_integer(context, 0), countdown),
                     expr_subtract(context, count, countdown), expr_integer(context, -1));
}

// A second scatter chooses among the terms that match the maximum.
static Expr *position_in_two_passes(AimedTerms terms) {
  Context *context = terms.editor->context;
  Expr *index = terms.reduced.items[0], *count = index->symbol->extent;
  terms.term = shared_term(&terms);
  Expr *largest = at_targets(&terms, scatter_largest(&terms));
  terms.condition = expr_and(context, terms.condition, ranks_alike(context, terms.term, largest));
  Expr *countdown = define_scatter(&terms, "position", JOIN_MAX, expr_subtract(context, count, index));
  return position_of_countdown(context, countdown, count);
}

Expr *scatter_position_of_largest(const AimedTerms *terms) {
  Editor *editor = terms->editor;
  Context *context = editor->context;
  Expr *term = terms->term, *index = terms->reduced.items[0];
  if (!has_short_key(editor->program, term) || editor_points(editor, terms->reduced) >= UINT32_MAX)
    return position_in_two_passes(*terms);
  Expr *most = expr_integer(context, UINT32_MAX);
  require_once(context, editor->program,
               (Requirement){expr_at_most(context, index->symbol->extent, most),
                             "a scatter of positions can have fewer than 2^32 terms, unless more are typical",
                             editor->current->place});
  Expr *key = term->kind == KIND_FLOAT
                  ? key_of_float(context, TYPE_F32, term, false)
                  : expr_subtract(context, term, expr_integer(context, term->bounds.low));
  Expr *pair = expr_binary(context, OP_BIT_OR, with_constant(context, OP_SHIFT_LEFT, key, POSITION_BITS),
                           expr_subtract(context, most, index));
  Expr *best = define_scatter(terms, "scatter", JOIN_MAX, pair);
  return position_of_countdown(context, with_constant(context, OP_BIT_AND, best, UINT32_MAX), most);
}
