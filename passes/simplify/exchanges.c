#include "passes/simplify/exchanges.h"

#include "passes/simplify/comparisons.h"

enum { MOST_TERMS = 32 };

bool has_few_terms(const Expr *selection) {
  const Expr *extent = selection_index(selection)->symbol->extent;
  return extent->op == OP_CONSTANT && extent->integer <= MOST_TERMS && !expr_holds(selection, OP_SCAN);
}

static Exprs at_each_term(Context *context, Expr *index, Expr *e) {
  Exprs terms = {0};
  for (int64_t at = 0; at < index->symbol->extent->integer; at++)
    PUSH(context, terms, expr_replace(context, e, index, expr_integer(context, at)));
  return terms;
}

// A NaN wins `min` too, so the smaller of two floats is selected.
static void exchange(Context *context, Expr **larger, Expr **smaller) {
  Expr *a = *larger, *b = *smaller;
  *larger = expr_binary(context, OP_MAX, a, b);
  *smaller = a->kind == KIND_FLOAT
                 ? expr_select(context, expr_or(context, expr_less(context, b, a), is_nan(context, a)), b, a)
                 : expr_binary(context, OP_MIN, a, b);
}

// Batcher's odd-even merge sort. The exchanges that the rank does not need are dead.
static void sort_by_exchanges(Context *context, Exprs terms) {
  for (int run = 1; run < terms.count; run *= 2)
    for (int gap = run; gap >= 1; gap /= 2)
      for (int first = gap % run; first + gap < terms.count; first += 2 * gap)
        for (int at = first; at < first + gap && at + gap < terms.count; at++)
          if (at / (2 * run) == (at + gap) / (2 * run))
            exchange(context, &terms.items[at], &terms.items[at + gap]);
}

static Expr *count_of(Context *context, Exprs tests) {
  Expr *count = expr_integer(context, 0);
  EACH (test, tests)
    count = expr_add(context, count, expr_widen(context, KIND_INTEGER, *test));
  return count;
}

// The terms above `value` come first, and then those that equal it, in their order.
static Expr *position_of(Context *context, const Expr *selection, Expr *order, Expr *value) {
  Expr *index = selection_index(selection), *condition = reduce_condition(selection);
  Exprs above =
      at_each_term(context, index, expr_and(context, condition, ranks_before(context, order, value)));
  Exprs equal =
      at_each_term(context, index, expr_and(context, condition, ranks_alike(context, order, value)));
  Expr *before = count_of(context, above), *position = expr_integer(context, -1);
  for (int at = 0; at < equal.count; at++) {
    Expr *is_chosen =
        expr_and(context, equal.items[at], expr_equal(context, before, selection_rank(selection)));
    position = expr_select(context, is_chosen, expr_integer(context, at), position);
    before =
        expr_select(context, equal.items[at], expr_add(context, before, expr_integer(context, 1)), before);
  }
  return position;
}

Expr *by_exchanges(Editor *editor, const Expr *selection, bool as_position) {
  Context *context = editor->context;
  Expr *order = selection_order(selection);
  if (expr_holds(order, OP_REDUCE) && editor_can_share(editor, order))
    order = editor_share(editor, "key", order);
  Expr *value = reducer_identity(context, REDUCE_MAX, order->kind);
  Exprs terms = at_each_term(context, selection_index(selection),
                             expr_select(context, reduce_condition(selection), order, value));
  sort_by_exchanges(context, terms);
  for (int at = 0; at < terms.count; at++)
    value = expr_select(context, expr_equal(context, selection_rank(selection), expr_integer(context, at)),
                        terms.items[at], value);
  return as_position ? position_of(context, selection, order, value) : value;
}
