#include "passes/simplify/digits.h"

#include <math.h>

// A round of n bits costs 2^n - 1 comparisons for each term, beside one read of it.
enum { DIGIT_BITS = 3 };
enum { MOST_FOLLOWED = 16 };

// The values of a key, numbered in order from `first` on.
typedef struct {
  Type type; // i64, or a type of floats that holds them all
  int bits;
  int64_t first;
} Numbering;

// What gives the key its type or its bounds.
static const Expr *origin_of(const Editor *editor, const Expr *key, bool *is_inverted) {
  for (int step = 0; step < MOST_FOLLOWED; step++) {
    const Definition *definition = formula_of(&editor->definitions, key);
    *is_inverted ^= key->op == OP_BIT_NOT;
    if (definition && !key->tensor->declared && key->tensor->role == TENSOR_INTERMEDIATE &&
        definition->value->kind == key->kind)
      key = definition->value;
    else if (key->op == OP_NEGATE || key->op == OP_BIT_NOT || (key->op == OP_ABS && key->kind == KIND_FLOAT))
      key = key->operands[0];
    else
      return key;
  }
  return key;
}

static Numbering number_integers(Bounds bounds, bool is_inverted) {
  uint64_t span = (uint64_t)bounds.high - (uint64_t)bounds.low;
  int bits = 64 - __builtin_clzll(span | 1);
  int64_t first = is_inverted ? ~bounds.high : bounds.low, last;
  if (bits >= 63 || __builtin_add_overflow(first, (int64_t)1 << bits, &last))
    return (Numbering){TYPE_I64, 64, INT64_MIN};
  return (Numbering){TYPE_I64, bits, first};
}

static Numbering numbering_of(const Editor *editor, const Expr *key) {
  bool is_inverted = false;
  const Expr *origin = origin_of(editor, key, &is_inverted);
  if (key->kind != KIND_FLOAT)
    return number_integers(origin->bounds, is_inverted);
  Type type = origin->op == OP_CAST                                 ? origin->type
              : origin->op == OP_READ && !origin->tensor->recurrent ? origin->tensor->type
                                                                    : editor->program->float_type;
  if (type_bits(type) < 16)
    type = TYPE_BF16;
  int bits = type_bits(type);
  return (Numbering){type, bits, bits == 64 ? INT64_MIN : -((int64_t)1 << (bits - 1))};
}

static int64_t infinity_bits(Type type) {
  return type == TYPE_F64   ? 0x7FF0000000000000
         : type == TYPE_F32 ? 0x7F800000
         : type == TYPE_F16 ? 0x7C00
                            : 0x7F80;
}

// Positive floats are in the order of their bits, and -1 stands for -0. Numbers past an infinity give it.
static Expr *value_numbered(Context *context, Numbering numbering, Expr *number) {
  if (numbering.type == TYPE_I64)
    return number;
  Expr *is_negative = expr_less(context, number, expr_integer(context, 0));
  Expr *magnitude = expr_select(context, is_negative, expr_unary(context, OP_BIT_NOT, number), number);
  magnitude = expr_binary(context, OP_MIN, magnitude, expr_integer(context, infinity_bits(numbering.type)));
  Expr *value = expr_from_bits(context, numbering.type, magnitude);
  return expr_select(context, is_negative, expr_negate(context, value), value);
}

static Expr *test_of(Editor *editor, const DigitSearch *search, Expr *chosen, const char *word) {
  Context *context = editor->context;
  Expr *sum =
      expr_reduce(context, REDUCE_SUM, exprs_of(context, search->index), search->condition,
                  expr_select(context, chosen, search->weight, expr_zero(context, search->weight->kind)));
  return expr_replace(context, search->test, search->sum, word ? editor_share(editor, word, sum) : sum);
}

Expr *digit_test(Editor *editor, const DigitSearch *search, Expr *chosen) {
  return test_of(editor, search, chosen, "total");
}

// `found`, with the `bits` bits from `unit` upward settled too.
static Expr *next_round(Editor *editor, const DigitSearch *search, Numbering numbering, Expr *found,
                        Expr *unit, int bits, const char *word) {
  Context *context = editor->context;
  Expr *digit = expr_index(context, "digit", expr_integer(context, (1 << bits) - 1));
  Expr *offset = expr_multiply(context, expr_add(context, digit, expr_integer(context, 1)), unit);
  Expr *trial = value_numbered(context, numbering, expr_add(context, found, offset));
  Expr *chosen = search->counts_nan ? expr_not(context, expr_less(context, search->key, trial))
                                    : expr_at_most(context, trial, search->key);
  Expr *passed = expr_reduce(context, REDUCE_SUM, exprs_of(context, digit), expr_bool(context, true),
                             test_of(editor, search, chosen, word));
  return expr_add(context, found, expr_multiply(context, passed, unit));
}

Expr *search_digits(Editor *editor, DigitSearch search) {
  Context *context = editor->context;
  Numbering numbering = numbering_of(editor, search.key);
  if (expr_holds(search.key, OP_REDUCE))
    search.key = editor_share(editor, "key", search.key);
  Expr *found = expr_integer(context, numbering.first);
  for (int left = numbering.bits; left > 0;) {
    int bits = (left - 1) % DIGIT_BITS + 1;
    left -= bits;
    Expr *unit = expr_integer(context, (int64_t)((uint64_t)1 << left));
    found = editor_share(editor, "found", next_round(editor, &search, numbering, found, unit, bits, "sums"));
  }
  return editor_share(editor, "cut", value_numbered(context, numbering, found));
}

// ---- Estimates

double instructions_time(double instructions) {
  const double instructions_per_us = 2.5e7;
  return instructions / instructions_per_us;
}

// Rows of unknown length may be far longer than is typical, so no method wins by its few launches alone.
double launches_time(const Expr *index, double launches) {
  const double launch_us = 3;
  return index->symbol->extent->op == OP_CONSTANT ? launches * launch_us : 0;
}

double search_time(const Editor *editor, Exprs rows, Expr *index, Expr *key) {
  const double per_term = 8 + 2 * ((1 << DIGIT_BITS) - 1), per_row = 400;
  double rounds = ceil(numbering_of(editor, key).bits / (double)DIGIT_BITS);
  double terms = editor_points(editor, (Exprs){&index, 1, 1});
  return instructions_time(rounds * editor_points(editor, rows) * (terms * per_term + per_row)) +
         launches_time(index, rounds);
}

// A network of comparisons on the chip, or past that a sort in memory.
double selection_time(const Editor *editor, Exprs rows, Expr *index, double ranks) {
  const double most_on_chip = 4096, per_exchange = 6, per_sorted_term = 1000;
  double terms = editor_points(editor, (Exprs){&index, 1, 1}), stages = log2(fmax(fmin(ranks, terms), 2));
  bool is_on_chip = fmin(ranks, terms) <= most_on_chip;
  double per_term = is_on_chip ? per_exchange * stages * (stages + 1) / 2 : per_sorted_term;
  return instructions_time(editor_points(editor, rows) * terms * per_term) +
         launches_time(index, is_on_chip ? 1 : 10);
}
