// A sum of weights that are never negative, over the terms greater than a query, only grows as the query
// falls. So where it is just compared with a bound, as in
//
//   (sum[u if P[u] > P[v]] P[u]) < 0.9
//
// the answer changes once, at a threshold. That is found by a search (digits.h), and nothing is sorted.
#include "ir/expr/selection.h"
#include "passes/simplify/comparisons.h"
#include "passes/simplify/estimates.h"
#include "passes/simplify/rewrites.h"

#include <math.h>

enum { DEEPEST_SEARCH = 8, DEEPEST_SIGN = 16 };

typedef struct {
  Table opened; // the tensors whose sums a threshold has stood in for
  Table kept;   // those of them that others read too
  Table signs;  // what is_never_negative has found
} Thresholds;

// One side of a comparison, with a sum that only makes it rise, or only fall.
typedef struct {
  Expr *value; // with the definitions on the way to the sum written out
  Expr *sum;
  bool falls;
  Tensors opened;
  Comparison comparison;
} MonotoneSide;

static bool is_never_negative(const Editor *editor, Expr *e, int depth);

static bool has_sign_by_form(const Editor *editor, Expr *e, int depth) {
  const Definition *definition = formula_of(&editor->definitions, e);
  if (definition)
    return is_never_negative(editor, definition->value, depth + 1);
  if (e->op == OP_REDUCE)
    return (e->reducer == REDUCE_SUM || e->reducer == REDUCE_MEAN) &&
           is_never_negative(editor, reduce_term(e), depth + 1);
  bool keeps_sign = e->op == OP_ADD || e->op == OP_MULTIPLY || e->op == OP_DIVIDE || e->op == OP_MIN ||
                    e->op == OP_SELECT || e->op == OP_CAST || e->op == OP_TO_FLOAT;
  for (int i = e->op == OP_SELECT; keeps_sign && i < e->count; i++)
    keeps_sign = is_never_negative(editor, e->operands[i], depth + 1);
  if (e->op == OP_POWER && e->operands[1]->op == OP_CONSTANT && fmod(e->operands[1]->real, 2) == 0)
    return true;
  for (int i = 0; (e->op == OP_MAX || (e->op == OP_POWER && !i)) && i < e->count; i++)
    keeps_sign |= is_never_negative(editor, e->operands[i], depth + 1);
  return keeps_sign || e->op == OP_ABS || (e->op == OP_MULTIPLY && e->operands[0] == e->operands[1]);
}

// It may be NaN.
static bool is_never_negative(const Editor *editor, Expr *e, int depth) {
  Thresholds *thresholds = editor->state;
  if (e->kind != KIND_FLOAT)
    return e->bounds.low >= 0;
  if (!table_get(&thresholds->signs, e)) {
    bool holds = never_negative(e) || (e->op == OP_CONSTANT && isnan(e->real)) ||
                 (depth < DEEPEST_SIGN && has_sign_by_form(editor, e, depth));
    table_set(editor->context, &thresholds->signs, e, holds ? (void *)e : thresholds);
  }
  return table_get(&thresholds->signs, e) == e;
}

// 1 if `e` rises with that operand, -1 if it falls, and 0 if that is not known.
static int direction_of(const Editor *editor, const Expr *e, int position) {
  Expr *other = e->operands[e->count - 1 - position];
  switch (e->op) {
  case OP_CAST: return e->type != TYPE_BOOL;
  case OP_TO_FLOAT: return 1;
  case OP_NEGATE: return -1;
  case OP_ADD: return e->kind == KIND_FLOAT || other->counts || other->op == OP_CONSTANT;
  case OP_SUBTRACT: return position ? -1 : 1;
  case OP_MULTIPLY: return e->kind == KIND_FLOAT && is_never_negative(editor, other, 0);
  case OP_DIVIDE: return position == 0 && is_never_negative(editor, other, 0);
  default: return 0;
  }
}

static bool find_sum(const Editor *editor, Expr *e, MonotoneSide *side, int depth) {
  Context *context = editor->context;
  const Thresholds *thresholds = editor->state;
  if (is_reduction(e, REDUCE_SUM)) {
    *side = (MonotoneSide){e, .sum = e};
    return read_comparison(editor, e, &side->comparison);
  }
  const Definition *definition = editor_formula(editor, e);
  if (depth == DEEPEST_SEARCH || (definition && table_get(&thresholds->kept, e->tensor)))
    return false;
  if (definition) {
    if (!find_sum(editor, definition_at_read(context, definition, e), side, depth + 1))
      return false;
    if (e->tensor->declared || side->value->kind != e->kind)
      side->value = expr_cast(context, e->tensor->type, side->value);
    PUSH(context, side->opened, e->tensor);
    return true;
  }
  for (int i = 0; i < e->count; i++) {
    int direction = direction_of(editor, e, i);
    if (!direction || !find_sum(editor, e->operands[i], side, depth + 1))
      continue;
    side->value = expr_rebuild(context, e, exprs_with_item(context, expr_operands(e), i, side->value).items);
    side->falls ^= direction < 0;
    return e->count == 1 || !expr_uses_any(e->operands[1 - i], side->comparison.movers);
  }
  return false;
}

static bool has_threshold(const Editor *editor, const Comparison *comparison) {
  const OpenReduction *open = &comparison->open;
  EACH (conjunct, open->conjuncts)
    if (expr_uses_any(*conjunct, comparison->movers))
      return false;
  // Then ties take a scan, which no step of a recurrence can hold.
  bool tie_is_a_bound =
      bound_slope(editor->context, comparison->tie, comparison->index) != 0 && !editor->current->step;
  return comparison->takes_greater && !comparison->takes_nan && open->indices.count == 1 &&
         (comparison->tie->op == OP_CONSTANT || tie_is_a_bound) &&
         !expr_uses_any(open->term, comparison->movers);
}

// If the test only asks for so many terms, the rank of the last of them; else NULL.
static Expr *last_counted(Context *context, const DigitSearch *search) {
  Expr *test = search->test, *rest = NULL;
  int64_t coefficient = 0;
  if (!expr_is_integer(search->weight, 1) || (test->op != OP_LESS && test->op != OP_LESS_EQUAL) ||
      test->operands[0]->kind != KIND_INTEGER ||
      !linear_in(context, test->operands[1], search->sum, &coefficient, &rest) || coefficient != 1 ||
      !(rest->counts || is_moderate(rest)) ||
      (!expr_is_integer(rest, 0) && !is_moderate(test->operands[0]) && !test->operands[0]->counts))
    return NULL;
  Expr *bound = expr_subtract(context, test->operands[0], rest);
  return test->op == OP_LESS ? bound : expr_subtract(context, bound, expr_integer(context, 1));
}

static Expr *threshold_of(Editor *editor, const DigitSearch *search) {
  Context *context = editor->context;
  Expr *rank = last_counted(context, search), *key = search->key;
  if (!rank)
    return search_digits(editor, *search);
  Expr *condition = expr_and(context, search->condition, expr_not(context, is_nan(context, key)));
  return editor_share(editor, "cut", expr_selection(context, search->index, condition, key, key, rank));
}

// Whether the sum of a query at the threshold passes the test. That of all its equals does, and of none does
// not.
static Expr *passes_at(Editor *editor, const DigitSearch *search, Expr *threshold, Expr *tie) {
  Context *context = editor->context;
  if (tie->op == OP_CONSTANT)
    return tie;
  Exprs indices = exprs_of(context, search->index);
  Expr *is_above = expr_and(context, search->condition, expr_less(context, threshold, search->key));
  Expr *is_equal = expr_and(context, search->condition, expr_equal(context, threshold, search->key));
  Expr *above =
      editor_share(editor, "above", expr_reduce(context, REDUCE_SUM, indices, is_above, search->weight));
  Expr *equals = expr_reduce(context, REDUCE_SUM, indices, expr_and(context, is_equal, tie), search->weight);
  return expr_replace(context, search->test, search->sum, expr_add(context, above, equals));
}

static Expr *passes_test(Editor *editor, const DigitSearch *search, const Comparison *comparison) {
  Context *context = editor->context;
  Expr *threshold = threshold_of(editor, search), *query = comparison->query;
  Expr *is_below = expr_or(context, expr_less(context, query, threshold),
                           expr_and(context, expr_equal(context, query, threshold),
                                    passes_at(editor, search, threshold, comparison->tie)));
  Expr *of_none = expr_replace(context, search->test, search->sum, expr_zero(context, search->sum->kind));
  bool is_nan_if_none = search->key->kind == KIND_FLOAT && !last_counted(context, search);
  Expr *of_all = is_nan_if_none ? expr_bool(context, true)
                                : digit_test(editor, search, expr_not(context, is_nan(context, search->key)));
  return expr_or(context, of_none, expr_and(context, of_all, is_below));
}

// Whether a weight of NaN is among the query's terms: whether the first such term to be taken is.
static Expr *meets_nan(Editor *editor, const DigitSearch *search, const Comparison *comparison) {
  Context *context = editor->context;
  if (search->weight->kind != KIND_FLOAT || weighs_by_key(context, search))
    return expr_bool(context, false);
  Exprs indices = exprs_of(context, search->index);
  Expr *is_spoilt =
      expr_and(context, is_nan(context, search->weight), expr_not(context, is_nan(context, search->key)));
  is_spoilt = expr_and(context, search->condition, is_spoilt);
  Expr *key =
      editor_share(editor, "spoilt", expr_reduce(context, REDUCE_MAX, indices, is_spoilt, search->key));
  Expr *tie = comparison->tie;
  if (tie->op != OP_CONSTANT) {
    Reducer first = bound_slope(context, tie, search->index) < 0 ? REDUCE_MIN : REDUCE_MAX;
    Expr *is_among = expr_and(context, is_spoilt, expr_equal(context, search->key, key));
    tie = expr_replace(
        context, tie, search->index,
        editor_share(editor, "spoilt", expr_reduce(context, first, indices, is_among, search->index)));
  }
  Expr *is_any = expr_reduce(context, REDUCE_ANY, indices, expr_bool(context, true), is_spoilt);
  return expr_and(context, editor_share(editor, "spoilt", is_any),
                  comparison_test(context, comparison, key, comparison->query, tie));
}

static bool holds_if_large(const MonotoneSide *side, int position) {
  return side->falls == (position == 0);
}

// For the comparison `e`, which has the side at that position. A sum that is NaN counts as large, since it
// stays so when terms are added.
static DigitSearch search_for(const Editor *editor, Expr *e, int position, const MonotoneSide *side) {
  Context *context = editor->context;
  const Comparison *comparison = &side->comparison;
  Expr *sum = new_carry(context, editor->program, side->sum->kind);
  Expr *value = expr_replace(context, side->value, side->sum, sum);
  Expr *test = expr_rebuild(context, e, exprs_with_item(context, expr_operands(e), position, value).items);
  return (DigitSearch){comparison->index,
                       expr_conjunction(context, comparison->open.conjuncts),
                       comparison->key,
                       expr_widen(context, sum->kind, comparison->open.term),
                       .sum = sum,
                       .test = holds_if_large(side, position) ? expr_or(context, test, is_nan(context, sum))
                                                              : expr_not(context, test)};
}

static Expr *by_threshold(Editor *editor, Expr *e, int position, const MonotoneSide *side) {
  Context *context = editor->context;
  DigitSearch search = search_for(editor, e, position, side);
  Expr *passes = passes_test(editor, &search, &side->comparison);
  return holds_if_large(side, position)
             ? expr_and(context, passes, expr_not(context, meets_nan(editor, &search, &side->comparison)))
             : expr_not(context, passes);
}

// The side with only those terms whose keys pass a test, and so have one sign; `before` is the sum of all
// greater ones.
static MonotoneSide of_one_sign(Context *context, MonotoneSide side, Expr *test, Expr *before,
                                bool is_negative) {
  OpenReduction *open = &side.comparison.open;
  open->conjuncts = exprs_joined(context, open->conjuncts, exprs_of(context, test));
  open->term = is_negative ? expr_negate(context, open->term) : open->term;
  side.value = expr_replace(context, side.value, side.sum,
                            sum_join(context, is_negative ? OP_SUBTRACT : OP_ADD, before, side.sum));
  side.falls ^= is_negative;
  return side;
}

// Where the weights are the keys, as probabilities that are an input may be, the sum turns once, at 0.
static Expr *by_two_thresholds(Editor *editor, Expr *e, int position, const MonotoneSide *side) {
  Context *context = editor->context;
  const Comparison *comparison = &side->comparison;
  Expr *zero = expr_float(context, 0), *is_high = expr_at_most(context, zero, comparison->key);
  bool is_reversed = comparison->open.term != comparison->key;
  OpenReduction all_high = comparison->open;
  all_high.conjuncts = exprs_joined(context, all_high.conjuncts, exprs_of(context, is_high));
  MonotoneSide high = of_one_sign(context, *side, is_high, NULL, is_reversed);
  MonotoneSide low =
      of_one_sign(context, *side, expr_less(context, comparison->key, zero),
                  editor_share(editor, "sums", close_reduction(context, &all_high)), !is_reversed);
  Expr *if_low = by_threshold(editor, e, position, &low);
  return expr_select(context, expr_less(context, comparison->query, zero), if_low,
                     by_threshold(editor, e, position, &high));
}

static Expr *compare_with_threshold(Context *context, Expr *e, void *state) {
  Editor *editor = state;
  Thresholds *thresholds = editor->state;
  for (int position = 0; (e->op == OP_LESS || e->op == OP_LESS_EQUAL) && position < 2; position++) {
    MonotoneSide side;
    const Comparison *comparison = &side.comparison;
    if (!find_sum(editor, e->operands[position], &side, 0) || !editor_can_share(editor, e) ||
        expr_uses_any(e->operands[1 - position], comparison->movers) || !has_threshold(editor, comparison))
      continue;
    bool has_one_sign = is_never_negative(editor, comparison->open.term, 0);
    DigitSearch search = search_for(editor, e, position, &side);
    if ((!has_one_sign && !weighs_by_key(context, &search)) ||
        (has_one_sign ? 1 : 2) * plan_search(editor, &search).us >=
            time_as_written(editor, side.sum, comparison->movers))
      continue;
    EACH (tensor, side.opened)
      table_add(context, &thresholds->opened, *tensor);
    return (has_one_sign ? by_threshold : by_two_thresholds)(editor, e, position, &side);
  }
  return e;
}

static Definitions definitions_copy(Context *context, Definitions definitions) {
  Definitions copies = {0};
  EACH (definition, definitions) {
    PUSH(context, copies, NEW(context, Definition));
    *LAST(copies) = **definition;
  }
  return copies;
}

// Returns whether a sum that a threshold stands in for is computed all the same, and then marks it as kept.
static bool keep_read_sums(Context *context, Program program, Thresholds *thresholds) {
  bool is_any = false;
  program.definitions = definitions_copy(context, program.definitions);
  drop_dead_definitions(context, &program, NULL);
  EACH (definition, program.definitions) {
    if (table_get(&thresholds->opened, (*definition)->tensor)) {
      table_add(context, &thresholds->kept, (*definition)->tensor);
      is_any = true;
    }
  }
  return is_any;
}

// The search adds in another order than the sum does. So a sum that is also read must be what is compared, or
// the two might disagree in a last bit.
void search_thresholds(Context *context, Program *program, const Request *request) {
  Definitions written = program->definitions;
  Thresholds thresholds = {0};
  do {
    thresholds.opened = (Table){0};
    program->definitions = definitions_copy(context, written);
    edit_program(context, program, request, &thresholds, compare_with_threshold);
  } while (thresholds.opened.count && keep_read_sums(context, *program, &thresholds));
  if (thresholds.opened.count)
    drop_dead_definitions(context, program, request);
}
