// Other ways to say that a loaded key chooses each term's result. They become one equality, which a scatter
// or a grouping can take:
//
//   max[n] (X[n] + where(Id[n] == v, 0, -inf))     max[n if Id[n] == v] X[n]
//   sum[n if 8*v <= T[n] < 8*v + 8]                sum[n if T[n] // 8 == v] (bins.h)
//   sum[n if From[n] == v or To[n] == v]           sum[n, end < 2 if where(end == 0, From[n], To[n]) == v],
//                                                  less the second end where both are alike
//   sum[n if Id[n] == v // 2]                      T[v // 2], where T[q] = sum[n if Id[n] == q]
//   max[n] where(Id[n] == v, X[n], -1e30)          that of the terms with the key, and -1e30 for any other;
//                                                  likewise for the terms of a segment
#include "ir/expr/selection.h"
#include "ir/loop/updates.h"
#include "passes/normal/rules.h"
#include "passes/simplify/bins.h"
#include "passes/simplify/equalities.h"
#include "passes/simplify/rewrites.h"
#include "passes/simplify/size_bounds.h"

#include <math.h>

enum { MOST_ALTERNATIVES = 8, DEEPEST_MASK = 8, MOST_SPREAD = 4 };
// To visit fewer for each result takes less than two scatters.
enum { MANY_TERMS = 256 };

// The side that is the key, if the conjunct says that one equals a query; else -1. Each term has a key, or
// else each result has, as in a gradient.
static int key_side(const OpenReduction *open, const Expr *conjunct) {
  if (conjunct->op != OP_EQUAL || conjunct->operands[0]->kind != KIND_INTEGER)
    return -1;
  for (int side = 0; side < 2; side++) {
    const Expr *key = conjunct->operands[side], *query = conjunct->operands[1 - side];
    if (are_key_and_query(key, query) &&
        expr_uses_any(key, open->indices) != expr_uses_any(query, open->indices))
      return side;
  }
  return -1;
}

static bool has_key(const OpenReduction *open) {
  EACH (conjunct, open->conjuncts)
    if (key_side(open, *conjunct) >= 0)
      return true;
  return false;
}

// With the values that it names written out, if they may be masks.
static Expr *written_out(Context *context, Expr *e, void *state) {
  const Editor *editor = state;
  const Definition *definition = e->free.count > 1 ? editor_formula(editor, e) : NULL;
  if (!definition || definition->value->depth > DEEPEST_MASK || !expr_holds(definition->value, OP_SELECT) ||
      expr_holds(definition->value, OP_REDUCE))
    return e;
  Expr *value = definition_at_read(context, definition, e);
  return e->tensor->declared || e->tensor->role == TENSOR_OUTPUT || value->kind != e->kind
             ? expr_cast(context, e->tensor->type, value)
             : value;
}

static void unmask(Editor *editor, OpenReduction *open) {
  Context *context = editor->context;
  Domain domain = {open->indices, expr_conjunction(context, open->conjuncts)};
  open->term = expr_rewrite(context, open->term, written_out, editor);
  Unmasked unmasked = {domain, open->term, expr_bool(context, true)};
  if (open->reducer == REDUCE_MAX || open->reducer == REDUCE_MIN || open->reducer == REDUCE_LOGSUMEXP)
    unmasked = unmask_extreme(context, editor->facts, domain, open->term,
                              open->reducer == REDUCE_MIN ? INFINITY : -INFINITY);
  else if (open->reducer == REDUCE_SUM && open->term->kind == KIND_FLOAT)
    unmasked = unmask_sum(context, editor->facts, domain, open->term);
  open->conjuncts = expr_conjuncts(context, expr_and(context, unmasked.outside, unmasked.domain.condition));
  open->term = unmasked.term;
}

// ---- Alternatives

typedef struct {
  Expr *key, *rest; // `key == query and rest`
} Alternative;

typedef struct {
  Expr *query;
  VECTOR(Alternative) all;
} Alternatives;

static bool read_alternatives(Context *context, const OpenReduction *open, Expr *e, Alternatives *found) {
  if (e->op == OP_OR)
    return found->all.count < MOST_ALTERNATIVES && e->depth < MOST_PATH_STEPS &&
           read_alternatives(context, open, e->operands[0], found) &&
           read_alternatives(context, open, e->operands[1], found);
  EACH (conjunct, expr_conjuncts(context, e)) {
    int side = key_side(open, *conjunct);
    if (side < 0 || (found->query && found->query != (*conjunct)->operands[1 - side]))
      continue;
    found->query = (*conjunct)->operands[1 - side];
    PUSH(context, found->all,
         (Alternative){(*conjunct)->operands[side],
                       expr_without_conjuncts(context, e, exprs_of(context, *conjunct))});
    return true;
  }
  return false;
}

// A term counts under the first alternative that lets it in.
static Expr *chosen_alternative(Context *context, const Alternatives *found, Expr *choice) {
  Expr *key = NULL, *counts = NULL;
  for (int i = found->all.count - 1; i >= 0; i--) {
    Alternative own = found->all.items[i];
    for (const Alternative *earlier = found->all.items; earlier < found->all.items + i; earlier++)
      own.rest = expr_and(
          context, own.rest,
          expr_not(context, expr_and(context, expr_equal(context, earlier->key, own.key), earlier->rest)));
    Expr *is_chosen = expr_equal(context, choice, expr_integer(context, i));
    key = key ? expr_select(context, is_chosen, own.key, key) : own.key;
    counts = counts ? expr_select(context, is_chosen, own.rest, counts) : own.rest;
  }
  return expr_and(context, expr_equal(context, key, found->query), counts);
}

// A reducer that minds the order of its terms has one index, which takes each term's alternatives in turn.
static Expr *over_alternatives(Context *context, OpenReduction open, const Alternatives *found) {
  Expr *count = expr_integer(context, found->all.count), *choice = expr_index(context, "alternative", count);
  Expr *condition = expr_and(context, expr_conjunction(context, open.conjuncts),
                             chosen_alternative(context, found, choice));
  Exprs indices = exprs_joined(context, open.indices, exprs_of(context, choice));
  if (!gives_position(open.reducer) && open.reducer != REDUCE_RANKED)
    return expr_reduce(context, open.reducer, indices, condition, open.term);
  Expr *parts[] = {condition, open.term}, *joined = join_indices(context, indices, parts, COUNT_OF(parts));
  Expr *result = expr_reduce(context, open.reducer, exprs_of(context, joined), parts[0], parts[1]);
  return gives_position(open.reducer) ? expr_binary(context, OP_FLOOR_DIVIDE, result, count) : result;
}

// ---- Terms that are all alike where the key differs

// `usual` is the value of all terms that fail the test.
static Expr *part_by_test(Context *context, OpenReduction open, Expr *test, Expr *usual) {
  Expr *others =
      expr_subtract(context, point_count(context, open.indices),
                    expr_reduce(context, REDUCE_SUM, open.indices, test, expr_integer(context, 1)));
  Expr *passing = expr_reduce(context, open.reducer, open.indices, test,
                              expr_replace(context, open.term, test, expr_bool(context, true)));
  if (open.reducer == REDUCE_SUM)
    usual = expr_multiply(context, others, usual);
  return expr_select(context, expr_less(context, expr_integer(context, 0), others),
                     reducer_combine(context, open.reducer, passing, usual), passing);
}

// Whether the test gives each result a range of the terms, with both ends read from memory.
static bool is_segment_test(Context *context, const OpenReduction *open, Expr *test) {
  bool ends[2] = {false, false};
  EACH (conjunct, open->indices.count == 1 ? expr_conjuncts(context, test) : (Exprs){0}) {
    int64_t slope = bound_slope(context, *conjunct, open->indices.items[0]);
    ends[slope > 0] |= slope != 0 && expr_holds(*conjunct, OP_READ) && (*conjunct)->free.count > 1;
  }
  return ends[0] && ends[1];
}

static Exprs grouping_tests(Context *context, const OpenReduction *open) {
  Exprs tests = {0};
  EACH (test, nodes_of_op(context, open->term, OP_EQUAL))
    if (key_side(open, *test) >= 0)
      PUSH(context, tests, *test);
  EACH (choice, nodes_of_op(context, open->term, OP_SELECT))
    if (is_segment_test(context, open, (*choice)->operands[0]))
      PUSH(context, tests, (*choice)->operands[0]);
  return tests;
}

// NULL if the term has no such test.
static Expr *part_by_key(Editor *editor, const Expr *reduction) {
  Context *context = editor->context;
  OpenReduction open = {reduction->reducer, reduce_indices(reduction), .term = reduce_term(reduction)};
  if (!expr_is_true(reduce_condition(reduction)) ||
      (open.reducer != REDUCE_SUM && !is_max_or_min(reduction)) ||
      editor_points(editor, open.indices) < MANY_TERMS)
    return NULL;
  open.term = expr_rewrite(context, open.term, written_out, editor);
  EACH (test, grouping_tests(context, &open)) {
    if (!exprs_within((*test)->free, open.term->free))
      continue;
    Expr *usual = expr_replace(context, open.term, *test, expr_bool(context, false));
    if (!expr_uses_any(usual, open.indices))
      return part_by_test(context, open, *test, usual);
  }
  return NULL;
}

// ---- Queries that several results share

// How many values a query that no equation undoes may have, from 0 on; NULL if far more than it has points.
static Expr *count_of_queries(Editor *editor, const OpenReduction *open, Expr *query) {
  Context *context = editor->context;
  Expr *most = size_above(editor, query);
  if (!most || query->bounds.low < 0 || find_solution(editor, open, query->free, true).saving > 0 ||
      (double)typical_value(context, &editor->typical, most) >
          MOST_SPREAD * editor_points(editor, query->free))
    return NULL;
  return simplify(context, editor->facts,
                  expr_binary(context, OP_MAX, expr_plus(context, most, 1), expr_integer(context, 0)));
}

// `any` and `all` are left to the masks of tiles, which test a block's query once.
static Expr *by_each_query(Editor *editor, const OpenReduction *open, Expr *reduction) {
  Context *context = editor->context;
  if (is_quantifier(open->reducer) || is_selection(reduction) ||
      editor_points(editor, open->indices) < MANY_TERMS || !editor_can_hoist(editor, reduction))
    return reduction;
  EACH (conjunct, open->conjuncts) {
    int side = key_side(open, *conjunct);
    Expr *query = side < 0 ? NULL : (*conjunct)->operands[1 - side];
    Expr *count =
        query && !expr_uses_any(query, open->indices) ? count_of_queries(editor, open, query) : NULL;
    if (!count)
      continue;
    Expr *each = expr_index(context, "query", count);
    Expr *table = expr_replace(context, close_reduction(context, open), query, each);
    if (!expr_uses_any(table, query->free))
      return expr_replace(context, editor_share(editor, "keyed", table), each, query);
  }
  return reduction;
}

static Expr *expose_key(Context *context, Expr *e, void *editor) {
  if (e->op != OP_REDUCE || !e->free.count || !expr_holds(e, OP_READ) || expr_holds(e, OP_SCAN))
    return e;
  OpenReduction open = open_reduction(editor, e);
  if (has_key(&open))
    return by_each_query(editor, &open, e);
  unmask(editor, &open);
  number_bins(context, &open);
  if (has_key(&open))
    return close_reduction(context, &open);
  EACH (conjunct, exprs_with_op(context, open.conjuncts, OP_OR)) {
    Alternatives found = {0};
    if (read_alternatives(context, &open, *conjunct, &found)) {
      open.conjuncts = exprs_without(context, open.conjuncts, *conjunct);
      return over_alternatives(context, open, &found);
    }
  }
  Expr *found = search_bins(editor, open_reduction(editor, e));
  // A mask that leaves nothing of the other terms is a condition already.
  if (!found && !is_segment_test(context, &open, expr_conjunction(context, open.conjuncts)))
    found = part_by_key(editor, e);
  return found ? found : e;
}

void expose_keys(Context *context, Program *program, const Request *request) {
  edit_program(context, program, request, NULL, expose_key);
}
