// Leaves only selections whose rank is an index of their own, and whose result is their order or their
// position. Each is found by one of these methods:
//
//   max(0)[v] Z[v]               a plain max
//   max(2 * r + 1)[v] Z[v]       a read of the first K in order, which selections of the same terms share
//   max(r)[v] Z[v], r < 100000   likewise, but sorted among a list of those that reach the last (finalists.h)
//   max(V - 1 - r)[v] Z[v]       a read of the first in the opposite order
//   max(Kept[b] - 1)[v] Z[b,v]   a search for the value that so many terms reach (digits.h)
//   max(4)[v < 9] Z[i + v]       exchanges among a few terms (exchanges.h)
//   argmax(r)[v if Keep[v]] 0    a count, since equal terms keep their order
#include "ir/expr/selection.h"
#include "passes/simplify/comparisons.h"
#include "passes/simplify/estimates.h"
#include "passes/simplify/exchanges.h"
#include "passes/simplify/finalists.h"
#include "passes/simplify/rewrites.h"
#include "passes/simplify/size_bounds.h"

#include <math.h>

typedef enum { METHOD_FIRST, METHOD_LAST, METHOD_SEARCH, METHOD_EXCHANGES, METHOD_COUNT } RankMethod;

typedef struct {
  Table widest;    // from the key of some terms to how many of their first are wanted
  Table positions; // from what stands for a selection of positions to the same with -1 for none
  IndexPool pool;
} Ranking;

// ---- How many ranks

static Expr *term_count(const Expr *selection) {
  return selection_index(selection)->symbol->extent;
}

static double typical_of(const Editor *editor, Expr *size) {
  return (double)typical_value(editor->context, &editor->typical, size);
}

static Exprs rows_of(Context *context, const Expr *selection) {
  return selection_like(context, selection, selection_order(selection), expr_integer(context, 0))->free;
}

static bool is_own_index(const Editor *editor, const Expr *selection, const Expr *rank) {
  return expr_is_index(rank) && rank != editor->current->step &&
         !CONTAINS(rows_of(editor->context, selection), rank);
}

// How many of the first terms hold all that the rank can choose.
static Expr *ranks_needed(const Editor *editor, const Expr *selection, Expr *rank) {
  Context *context = editor->context;
  if (is_own_index(editor, selection, rank))
    return rank->symbol->extent;
  Expr *all = term_count(selection), *last = size_above(editor, rank);
  if (!last || typical_of(editor, last) >= typical_of(editor, all))
    return all;
  Expr *count = expr_add(context, last, expr_integer(context, 1));
  return simplify(context, editor->facts, expr_binary(context, OP_MAX, count, expr_integer(context, 0)));
}

// ---- The choice of a method

static Expr *from_the_end(Context *context, const Expr *selection, Expr *e) {
  return expr_subtract(context, expr_subtract(context, term_count(selection), expr_integer(context, 1)), e);
}

static double time_among_all(const Editor *editor, const Expr *selection, Expr *count) {
  return selection_time(editor, rows_of(editor->context, selection), selection_index(selection),
                        reduce_condition(selection), typical_of(editor, count));
}

static double time_among_finalists(const Editor *editor, Expr *selection, Expr *count) {
  DigitSearch search = search_for_rank(editor, selection, count);
  return editor_can_hoist(editor, selection)
             ? finalists_time(editor, rows_of(editor->context, selection), &search, typical_of(editor, count))
             : INFINITY;
}

static double time_of_first(const Editor *editor, Expr *selection, Expr *rank) {
  Expr *count = ranks_needed(editor, selection, rank);
  return fmin(time_among_all(editor, selection, count), time_among_finalists(editor, selection, count));
}

static RankMethod choose_method(const Editor *editor, Expr *selection) {
  Context *context = editor->context;
  Expr *rank = selection_rank(selection);
  bool has_order = expr_uses(selection_order(selection), selection_index(selection));
  if (!has_order && (!expr_uses(reduce_condition(selection), selection_index(selection)) ||
                     editor_can_hoist(editor, selection)))
    return METHOD_COUNT;
  if (is_own_index(editor, selection, rank))
    return METHOD_FIRST;
  if (has_few_terms(selection) && !expr_is_integer(rank, 0))
    return METHOD_EXCHANGES;
  // The terms of the opposite order cost a little more, and their values a gather.
  const double handicap = 1.25;
  double first = time_of_first(editor, selection, rank);
  double last = expr_is_true(reduce_condition(selection))
                    ? handicap * time_of_first(editor, selection, from_the_end(context, selection, rank))
                    : INFINITY;
  // A position takes a scan too, which no step of a recurrence can hold.
  bool gives_order = selection_result(selection) == selection_order(selection);
  DigitSearch counting = search_for_rank(editor, selection, rank);
  double search = (gives_order ? editor_can_share : editor_can_hoist)(editor, selection)
                      ? plan_search(editor, &counting).us
                      : INFINITY;
  return search < fmin(first, last) ? METHOD_SEARCH : last < first ? METHOD_LAST : METHOD_FIRST;
}

static Expr *key_of_terms(Editor *editor, const Expr *selection) {
  Context *context = editor->context;
  Expr *terms = selection_like(context, selection, selection_order(selection), expr_integer(context, 0));
  return canonical_key(context, &((Ranking *)editor->state)->pool,
                       expr_free_in_order(context, terms, editor->current->indices), terms);
}

static bool is_at_most(const Editor *editor, Expr *a, Expr *b) {
  return a == b || proves(editor->context, editor->facts, expr_at_most(editor->context, a, b));
}

static Expr *wider_count(const Editor *editor, Expr *a, Expr *b) {
  if (!a || is_at_most(editor, a, b))
    return b;
  return is_at_most(editor, b, a) ? a : expr_binary(editor->context, OP_MAX, a, b);
}

static Expr *note_ranks(Context *context, Expr *e, void *state) {
  Editor *editor = state;
  Ranking *ranking = editor->state;
  if (!is_selection(e) || choose_method(editor, e) != METHOD_FIRST)
    return e;
  Expr *key = key_of_terms(editor, e);
  table_set(
      context, &ranking->widest, key,
      wider_count(editor, table_get(&ranking->widest, key), ranks_needed(editor, e, selection_rank(e))));
  return e;
}

// ---- The methods. Each gives the order of the chosen term, or its position.

static Expr *nothing(Context *context, const Expr *selection, bool as_position) {
  return as_position ? expr_integer(context, -1)
                     : reducer_identity(context, REDUCE_MAX, selection_order(selection)->kind);
}

static Expr *among_first(Editor *editor, Expr *selection, Expr *count, bool as_position) {
  enum { FEW_RANKS = 32 };
  Context *context = editor->context;
  Expr *order = selection_order(selection), *rank = selection_rank(selection);
  Expr *own = expr_index(context, expr_is_index(rank) ? rank->symbol->name : "rank", count), *found;
  if (expr_is_integer(count, 1))
    found = expr_reduce(context, as_position ? REDUCE_ARGMAX : REDUCE_MAX, reduce_indices(selection),
                        reduce_condition(selection), order);
  else if (time_among_finalists(editor, selection, count) < time_among_all(editor, selection, count))
    found = among_finalists(editor, selection, own, as_position);
  else
    found = as_position ? selection_position(context, selection, own)
                        : selection_like(context, selection, order, own);
  if (is_own_index(editor, selection, rank) && rank->symbol->extent == count)
    return expr_replace(context, found, own, rank);
  // One of a few is picked where they are found, so that the others need not be stored.
  bool is_picked = rank->op == OP_CONSTANT && count->op == OP_CONSTANT && count->integer <= FEW_RANKS;
  if (expr_uses(found, own) && !is_picked && editor_can_share(editor, found)) {
    found = editor_share(editor, "first", found);
  } else if (expr_uses(found, own)) {
    found = expr_reduce(context, REDUCE_MAX, exprs_of(context, own), expr_equal(context, own, rank), found);
  }
  return expr_select(context, simplify(context, editor->facts, inside_axis(context, rank, count)),
                     expr_replace(context, found, own, rank), nothing(context, selection, as_position));
}

// An integer that falls as the float rises, and is least for a NaN.
static Expr *falling_number(Context *context, Type type, Expr *x) {
  Expr *magnitude = expr_bits(context, type, expr_unary(context, OP_ABS, x));
  magnitude =
      expr_binary(context, OP_BIT_AND, magnitude, expr_integer(context, INT64_MAX >> (64 - type_bits(type))));
  Expr *number = expr_select(context, expr_less(context, x, expr_float(context, 0)), magnitude,
                             expr_negate(context, magnitude));
  return expr_select(context, expr_unary(context, OP_IS_NAN, x),
                     expr_integer(context, INT64_MIN >> (64 - type_bits(type))), number);
}

// The last of equals is then the first, so the terms are walked from their end.
static Expr *among_last(Editor *editor, const Expr *selection, bool as_position) {
  Context *context = editor->context;
  Expr *index = selection_index(selection), *order = selection_order(selection);
  Expr *opposite = order->kind == KIND_FLOAT ? falling_number(context, editor->program->float_type, order)
                                             : expr_reversed(context, order);
  opposite = expr_replace(context, opposite, index, from_the_end(context, selection, index));
  Expr *rank = from_the_end(context, selection, selection_rank(selection));
  Expr *turned = expr_selection(context, index, reduce_condition(selection), index, opposite, rank);
  Expr *step = among_first(editor, turned, ranks_needed(editor, turned, rank), true);
  Expr *position = from_the_end(context, selection, step);
  return expr_select(context, expr_at_most(context, expr_integer(context, 0), step),
                     as_position ? position : expr_replace(context, order, index, position),
                     nothing(context, selection, as_position));
}

// Of the points that pass the condition, the one with `before` others before it.
static Expr *search_position(Editor *editor, Expr *index, Expr *condition, Expr *before) {
  Context *context = editor->context;
  Expr *order = expr_reversed(context, index);
  Expr *selection = expr_selection(context, index, condition, order, order, before);
  return expr_reversed(context, search_digits(editor, search_for_rank(editor, selection, before)));
}

// Of the terms that equal `value`, the one with `rank` terms before it in all.
static Expr *position_among_equals(Editor *editor, const Expr *selection, Expr *value) {
  Context *context = editor->context;
  Expr *index = selection_index(selection), *earlier = expr_symbol(context, *index->symbol);
  Expr *order = selection_order(selection), *condition = reduce_condition(selection);
  Expr *above = expr_reduce(context, REDUCE_SUM, reduce_indices(selection), condition,
                            ranks_before(context, order, value));
  Expr *is_equal = expr_and(context, condition, ranks_alike(context, order, value));
  Expr *left = expr_subtract(context, selection_rank(selection), editor_share(editor, "above", above));
  // A running count would cover the whole row for each window.
  if (visits_few_terms(editor, index, condition))
    return search_position(editor, index, is_equal, left);
  Expr *so_far =
      expr_reduce(context, REDUCE_SUM, exprs_of(context, earlier), expr_at_most(context, earlier, index),
                  expr_replace(context, is_equal, index, earlier));
  return editor_share(editor, "position",
                      expr_reduce(context, REDUCE_SUM, reduce_indices(selection), expr_bool(context, true),
                                  expr_at_most(context, editor_share(editor, "equals", so_far), left)));
}

// A search cannot tell the two zeros apart, and finds +0. That of reversed terms is turned round once more.
static Expr *with_sign_of_zero(Context *context, const Expr *order, Expr *value) {
  if (order->kind != KIND_FLOAT || order->op != OP_NEGATE)
    return value;
  return expr_select(context, expr_equal(context, value, expr_float(context, 0)), expr_float(context, -0.0),
                     value);
}

static Expr *by_search(Editor *editor, const Expr *selection, bool as_position) {
  Context *context = editor->context;
  Expr *rank = selection_rank(selection);
  if (expr_holds(rank, OP_REDUCE))
    rank = editor_share(editor, "rank", rank);
  DigitSearch search = search_for_rank(editor, selection, rank);
  Expr *value = search_digits(editor, search);
  Expr *exists = expr_is_true(search.condition) ? expr_less(context, rank, term_count(selection))
                                                : digit_test(editor, &search, expr_bool(context, true));
  return expr_select(context,
                     expr_and(context, expr_at_most(context, expr_integer(context, 0), rank), exists),
                     as_position ? position_among_equals(editor, selection, value)
                                 : with_sign_of_zero(context, search.key, value),
                     nothing(context, selection, as_position));
}

static Expr *by_counting(Editor *editor, const Expr *selection, bool as_position) {
  Context *context = editor->context;
  Expr *index = selection_index(selection);
  Expr *condition = reduce_condition(selection), *position = selection_rank(selection);
  Expr *exists = expr_and(context, condition, inside_axis(context, position, term_count(selection)));
  if (expr_uses(condition, index)) {
    Expr *is_chosen =
        expr_and(context, condition, expr_equal(context, count_before(editor, index, condition), position));
    position = expr_reduce(context, REDUCE_MAX, reduce_indices(selection), is_chosen, index);
    position = editor_share(editor, "position", position);
    exists = expr_at_most(context, expr_integer(context, 0), position);
  }
  return expr_select(context, exists, as_position ? position : selection_order(selection),
                     nothing(context, selection, as_position));
}

static Expr *chosen_term(Editor *editor, Expr *selection, bool as_position) {
  const Ranking *ranking = editor->state;
  Expr *count = ranks_needed(editor, selection, selection_rank(selection));
  Expr *shared = table_get(&ranking->widest, key_of_terms(editor, selection));
  if (shared && (is_at_most(editor, count, shared) || is_at_most(editor, term_count(selection), shared)))
    return among_first(editor, selection, shared, as_position);
  switch (choose_method(editor, selection)) {
  case METHOD_LAST: return among_last(editor, selection, as_position);
  case METHOD_SEARCH: return by_search(editor, selection, as_position);
  case METHOD_COUNT: return by_counting(editor, selection, as_position);
  case METHOD_EXCHANGES: return by_exchanges(editor, selection, as_position);
  default: return among_first(editor, selection, wider_count(editor, shared, count), as_position);
  }
}

static Expr *settle_selection(Context *context, Expr *e, void *state) {
  Editor *editor = state;
  Ranking *ranking = editor->state;
  for (int side = 0; e->op == OP_MAX && side < 2; side++)
    if (table_get(&ranking->positions, e->operands[side]) && expr_is_integer(e->operands[1 - side], -1))
      return table_get(&ranking->positions, e->operands[side]);
  if (!is_selection(e))
    return e;
  if (selection_result(e) == selection_order(e))
    return chosen_term(editor, e, false);
  Expr *position = chosen_term(editor, e, true), *value = selection_at(context, e, position);
  if (selection_result(e) == selection_index(e))
    table_set(context, &ranking->positions, value, position);
  return value;
}

void settle_ranks(Context *context, Program *program, const Request *request) {
  bool selects = false;
  EACH (definition, program->definitions)
    selects |= expr_holds((*definition)->value, OP_RANKED);
  if (!selects)
    return;
  Ranking ranking = {0};
  edit_program(context, program, request, &ranking, note_ranks);
  edit_program(context, program, request, &ranking, settle_selection);
}
