// A condition may keep loaded keys within two ends, as `abs(T[u] - T[v]) <= w` and `A[v] <= T[u] < B[v]` do.
// Its terms are then taken in the order of their keys. The condition stays as it is, and the form `hull`
// finds in that order just the terms that pass it.
#include "ir/expr/selection.h"
#include "passes/normal/key_tests.h"
#include "passes/normal/owners.h"
#include "passes/simplify/conditions.h"
#include "passes/simplify/estimates.h"
#include "passes/simplify/rewrites.h"

static bool are_neighbours(Context *context, Expr *index, const KeyTest *begin, const KeyTest *end) {
  return expr_replace(context, begin->key, index, expr_add(context, index, expr_integer(context, 1))) ==
         end->key;
}

// The test by whose key to sort, or NULL. Ranges that adjoin are in order as a rule.
static const KeyTest *test_with_two_ends(Context *context, Expr *index, KeyTests tests) {
  EACH (test, tests) {
    if (test->passing == PASSES_EQUAL_KEYS && expr_holds(test->query, OP_READ))
      return test;
    EACH (other, tests)
      if (test->passing == PASSES_SMALL_KEYS && other->passing == PASSES_LARGE_KEYS &&
          have_common_index(test->movers, other->movers))
        return are_neighbours(context, index, test, other) ? NULL : test;
  }
  return NULL;
}

static bool sorting_pays(const Editor *editor, const Expr *reduction, Expr *index, const KeyTest *test) {
  Exprs rows = exprs_without(editor->context, test->key->free, index);
  double queries = editor_points(editor, test->movers) * editor_points(editor, rows);
  return sorted_time(editor, rows, index, 2 * queries,
                     editor_points(editor, test->key->free) + editor_points(editor, reduction->free)) <
         time_as_written(editor, reduction, (Exprs){0});
}

// What depends on nothing but a term's place is gathered once, and not for each query.
typedef struct {
  Editor *editor;
  Expr *index, *key;
  Expr *sorted_key, *position; // where the index counts in the order of the keys
  Table done;
} Reordering;

static Expr *reordered(Context *context, Expr *e, void *state) {
  Reordering *reordering = state;
  if (!expr_uses(e, reordering->index) || e == reordering->key || e == reordering->index)
    return e == reordering->key ? reordering->sorted_key : e == reordering->index ? reordering->position : e;
  if (!table_get(&reordering->done, e)) {
    bool is_own = e->op == OP_READ && exprs_within(e->free, reordering->key->free);
    Expr *moved = is_own || e->op == OP_REDUCE
                      ? expr_replace(context, e, reordering->index, reordering->position)
                      : expr_map_operands(context, e, reordered, state);
    table_set(context, &reordering->done, e,
              is_own ? editor_share(reordering->editor, "in_order", moved) : moved);
  }
  return table_get(&reordering->done, e);
}

// A sort gives the largest first, so it is read from its end.
static Expr *in_order_of_keys(Editor *editor, Expr *reduction, Expr *index, const KeyTest *test) {
  Context *context = editor->context;
  Expr *key = test->key, *condition = reduce_condition(reduction);
  // In order, equal keys are found by their two ends, which no other key can confuse.
  if (test->passing == PASSES_EQUAL_KEYS)
    condition = expr_replace(
        context, condition, test->conjunct,
        expr_and(context, expr_at_most(context, key, test->query), expr_at_most(context, test->query, key)));
  Expr *extent = index->symbol->extent, *rank = expr_index(context, "rank", extent);
  Expr *keys = expr_selection(context, index, expr_bool(context, true), key, key, rank);
  Expr *from_end = expr_subtract(context, expr_subtract(context, extent, expr_integer(context, 1)), index);
  Reordering reordering = {editor, index, key, .done = {0}};
  reordering.sorted_key = expr_replace(context, editor_share(editor, "sorted", keys), rank, from_end);
  reordering.position = expr_replace(
      context, editor_share(editor, "order", selection_position(context, keys, rank)), rank, from_end);
  condition = reordered(context, condition, &reordering);
  return expr_reduce(context, reduction->reducer, reduce_indices(reduction), condition,
                     reordered(context, reduce_term(reduction), &reordering));
}

// The first of equal terms would be another in that order, so the position is the least among those that
// match.
static Expr *position_by_keys(Editor *editor, Expr *position, Expr *index, const KeyTest *test) {
  Context *context = editor->context;
  Expr *condition = reduce_condition(position), *term = reduce_term(position),
       *beyond = index->symbol->extent;
  term = term->kind == KIND_BOOL ? expr_widen(context, KIND_INTEGER, term) : term;
  Expr *best = expr_reduce(context, position->reducer == REDUCE_ARGMAX ? REDUCE_MAX : REDUCE_MIN,
                           reduce_indices(position), condition, term);
  best = editor_share(editor, "best", in_order_of_keys(editor, best, index, test));
  Expr *first = expr_reduce(context, REDUCE_MIN, reduce_indices(position), condition,
                            expr_select(context, matches_extreme(context, term, best), index, beyond));
  first = in_order_of_keys(editor, first, index, test);
  return expr_select(context, expr_less(context, first, beyond), first, expr_integer(context, -1));
}

static Expr *sort_by_key(Context *context, Expr *e, void *state) {
  Editor *editor = state;
  if (e->op != OP_REDUCE || expr_holds(e, OP_RANKED) || expr_holds(e, OP_SCAN) ||
      exceptional_index(context, e) || !editor_can_hoist(editor, e))
    return e;
  OpenReduction open = open_reduction(editor, e);
  Expr *reduction = close_reduction(context, &open);
  EACH (index, reduction->op == OP_REDUCE ? open.indices : (Exprs){0}) {
    const KeyTest *test =
        test_with_two_ends(context, *index, key_tests_of(context, domain_of(reduction), *index));
    if (test && !has_products(editor, e) && sorting_pays(editor, reduction, *index, test))
      return (gives_position(e->reducer) ? position_by_keys : in_order_of_keys)(editor, reduction, *index,
                                                                                test);
  }
  return e;
}

void sort_by_keys(Context *context, Program *program, const Request *request) {
  edit_program(context, program, request, NULL, sort_by_key);
}
