#include "passes/simplify/digits.h"

#include "ir/expr/ops.h"
#include "passes/simplify/comparisons.h"
#include "passes/simplify/estimates.h"

#include <math.h>

enum { MOST_FOLLOWED = 16, MOST_OPENED = 3 };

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

bool weighs_by_key(Context *context, const DigitSearch *search) {
  return search->key->kind == KIND_FLOAT &&
         (search->weight == search->key || search->weight == expr_negate(context, search->key));
}

int key_bits(const Editor *editor, const Expr *key) {
  return numbering_of(editor, key).bits;
}

static Expr *power_of_two(Context *context, int exponent) {
  return expr_integer(context, (int64_t)((uint64_t)1 << exponent));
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

// The inverse. A NaN comes just after infinity.
static Expr *number_of(Context *context, Numbering numbering, Expr *key) {
  if (numbering.type == TYPE_I64)
    return key;
  Expr *magnitude = expr_binary(context, OP_BIT_AND, expr_bits(context, numbering.type, key),
                                expr_integer(context, ~numbering.first));
  magnitude =
      expr_binary(context, OP_MIN, magnitude, expr_integer(context, infinity_bits(numbering.type) + 1));
  return expr_select(context, expr_less(context, key, expr_float(context, 0)),
                     expr_unary(context, OP_BIT_NOT, magnitude), magnitude);
}

DigitSearch search_for_rank(const Editor *editor, const Expr *selection, Expr *rank) {
  Context *context = editor->context;
  Expr *count = new_carry(context, editor->program, KIND_INTEGER);
  return (DigitSearch){selection_index(selection),
                       reduce_condition(selection),
                       selection_order(selection),
                       expr_integer(context, 1),
                       .counts_nan = true,
                       .sum = count,
                       .test = expr_less(context, rank, count)};
}

static Expr *tested(Context *context, const DigitSearch *search, Expr *sum) {
  return expr_replace(context, search->test, search->sum, sum);
}

static Expr *sum_over(Context *context, Expr *index, Expr *condition, Expr *term) {
  return expr_reduce(context, REDUCE_SUM, exprs_of(context, index), condition, term);
}

Expr *digit_test(Editor *editor, const DigitSearch *search, Expr *chosen) {
  Context *context = editor->context;
  Expr *term = expr_select(context, chosen, search->weight, expr_zero(context, search->weight->kind));
  return tested(context, search,
                editor_share(editor, "sums", sum_over(context, search->index, search->condition, term)));
}

typedef struct {
  Editor *editor;
  const DigitSearch *search;
  SearchPlan plan;
  Numbering numbering;
  Expr *found; // the least number that has the bits which are settled
  Expr *above; // with histograms: the sum of the terms whose numbers are past all that have those bits
} Rounds;

// Each of these two returns the digit of `bits` bits that has `below` bits under it.
static Expr *digit_by_trials(Rounds *rounds, int bits, int below) {
  Context *context = rounds->editor->context;
  const DigitSearch *search = rounds->search;
  Expr *digit = expr_index(context, "digit", expr_integer(context, (1 << bits) - 1));
  Expr *offset = expr_multiply(context, expr_add(context, digit, expr_integer(context, 1)),
                               power_of_two(context, below));
  Expr *trial = value_numbered(context, rounds->numbering, expr_add(context, rounds->found, offset));
  Expr *chosen = search->counts_nan ? expr_not(context, expr_less(context, search->key, trial))
                                    : expr_at_most(context, trial, search->key);
  Expr *passes = digit_test(rounds->editor, search, chosen);
  return editor_share(rounds->editor, "digit", sum_over(context, digit, expr_bool(context, true), passes));
}

// Numbers of 64 bits start at a round number, and would wrap if they were counted from there.
static Expr *leading_bits(Context *context, Numbering numbering, Expr *number, int below) {
  bool is_round = numbering.type != TYPE_I64 || numbering.bits == 64;
  return expr_binary(context, OP_SHIFT_RIGHT,
                     is_round ? number
                              : expr_subtract(context, number, expr_integer(context, numbering.first)),
                     expr_integer(context, below));
}

// Each part of a row has bins of its own, or all blocks would add to the few bins that hold most terms.
static Expr *histogram_of(Rounds *rounds, Expr *part, Expr *is_in_bin) {
  Editor *editor = rounds->editor;
  Context *context = editor->context;
  Expr *index = rounds->search->index, *length = expr_integer(context, rounds->plan.part_terms);
  Expr *within = expr_index(context, index->symbol->name, length);
  Expr *position = expr_add(context, expr_multiply(context, part, length), within);
  Expr *counts = expr_and(context, expr_less(context, position, index->symbol->extent),
                          expr_replace(context, is_in_bin, index, position));
  Expr *of_part =
      sum_over(context, within, counts, expr_replace(context, rounds->search->weight, index, position));
  Expr *bins = editor_share(editor, "bins", of_part);
  return editor_share(editor, "bins", sum_over(context, part, expr_bool(context, true), bins));
}

static Expr *digit_by_histogram(Rounds *rounds, int bits, int below) {
  Editor *editor = rounds->editor;
  Context *context = editor->context;
  const DigitSearch *search = rounds->search;
  Numbering numbering = rounds->numbering;
  Expr *part = expr_index(context, "part",
                          expr_ceil_divide(context, search->index->symbol->extent,
                                           expr_integer(context, rounds->plan.part_terms)));
  Expr *bin = expr_index(context, "bin", expr_integer(context, 1 << bits)),
       *digit = expr_symbol(context, *bin->symbol);
  Expr *own = expr_subtract(
      context, leading_bits(context, numbering, number_of(context, numbering, search->key), below),
      leading_bits(context, numbering, rounds->found, below));
  Expr *counts = search->counts_nan
                     ? search->condition
                     : expr_and(context, search->condition, expr_not(context, is_nan(context, search->key)));
  Expr *histogram = histogram_of(rounds, part, expr_and(context, counts, expr_equal(context, own, bin)));
  Expr *from_digit = sum_over(context, bin, expr_at_most(context, digit, bin), histogram);
  Expr *passes = tested(context, search, expr_add(context, rounds->above, from_digit));
  Expr *found = editor_share(
      editor, "digit", sum_over(context, digit, expr_less(context, expr_integer(context, 0), digit), passes));
  Expr *past = expr_select(context, expr_less(context, found, bin), histogram, expr_integer(context, 0));
  rounds->above =
      editor_share(editor, "above",
                   expr_add(context, rounds->above, sum_over(context, bin, expr_bool(context, true), past)));
  return found;
}

// Once all rounds are done: whether the NaNs alone pass the test, though no trial tells them from infinity;
// or if they do not count, whether nothing passes.
static Expr *ends_at_nan(Rounds *rounds) {
  Context *context = rounds->editor->context;
  const DigitSearch *search = rounds->search;
  if (search->key->kind != KIND_FLOAT)
    return expr_bool(context, false);
  if (!search->counts_nan)
    return expr_equal(context, rounds->found, expr_integer(context, rounds->numbering.first));
  if (rounds->plan.by_histograms)
    return expr_less(context, expr_integer(context, infinity_bits(rounds->numbering.type)), rounds->found);
  return digit_test(rounds->editor, search, is_nan(context, search->key));
}

static bool is_dear(const Editor *editor, Expr *e, Expr *index, int depth) {
  EACH (node,
        exprs_using(editor->context, expr_nodes(editor->context, e), exprs_of(editor->context, index))) {
    const Definition *definition = editor_formula(editor, *node);
    if (op_info((*node)->op)->is_approximated ||
        (definition && depth < MOST_OPENED &&
         is_dear(editor, definition_at_read(editor->context, definition, *node), index, depth + 1)))
      return true;
  }
  return false;
}

// Rounds that read the terms again must not compute an exponential or a quotient of each again.
static Expr *stored_if_dear(Editor *editor, Expr *e, Expr *index) {
  if (!is_dear(editor, e, index, 0))
    return e;
  e = editor_formula(editor, e) ? e : editor_share(editor, "terms", e);
  e->tensor->is_apart = e->tensor->role == TENSOR_INTERMEDIATE;
  return e;
}

Expr *search_digits(Editor *editor, DigitSearch search) {
  Context *context = editor->context;
  Numbering numbering = numbering_of(editor, search.key);
  SearchPlan plan = plan_search(editor, &search);
  if (plan.reads_again) {
    search.key = stored_if_dear(editor, search.key, search.index);
    search.weight = stored_if_dear(editor, search.weight, search.index);
  }
  if (expr_holds(search.key, OP_REDUCE))
    search.key = editor_share(editor, "key", search.key);
  Rounds rounds = {
      editor, &search, plan, numbering, expr_integer(context, numbering.first), expr_integer(context, 0)};
  for (int below = numbering.bits; below > 0;) {
    int bits = (int)smaller(plan.bits, below);
    below -= bits;
    Expr *digit = (plan.by_histograms ? digit_by_histogram : digit_by_trials)(&rounds, bits, below);
    rounds.found = editor_share(
        editor, "found",
        expr_add(context, rounds.found, expr_multiply(context, digit, power_of_two(context, below))));
    if (rounds.found->op == OP_READ)
      rounds.found->tensor->is_apart = plan.are_apart;
  }
  Expr *is_nan_cut = ends_at_nan(&rounds), *cut = value_numbered(context, numbering, rounds.found);
  cut = editor_share(
      editor, "cut",
      expr_is_false(is_nan_cut) ? cut : expr_select(context, is_nan_cut, expr_float(context, NAN), cut));
  // Its readers may then cut the rows otherwise than the rounds do.
  if (plan.reads_again && cut->op == OP_READ)
    cut->tensor->is_apart = true;
  return cut;
}
