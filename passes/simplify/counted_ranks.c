// To count the terms that are greater than each term is to rank them all:
//
//   rank[e] = sum[f] (Z[f] > Z[e] or Z[f] == Z[e] and f < e)
//
// Where such a count is only tested for equality, a selection finds the term that has it. So `rank[e] == k`
// is `e == argmax(k)[f] Z[f]`, and a reduction over `e` under that test has one term. A NaN is greater than
// nothing and below nothing, so it is left out of the selection, and has the count 0.
#include "ir/expr/selection.h"
#include "passes/simplify/comparisons.h"
#include "passes/simplify/estimates.h"
#include "passes/simplify/rewrites.h"
#include "passes/simplify/size_bounds.h"

#include <math.h>

// The test `count == wanted`, for the term `own`.
typedef struct {
  Editor *editor;
  Expr *count, *wanted, *own;
  Comparison comparison;
  bool breaks_ties, prefers_last; // by the terms' indices
  bool counts_itself;
} RankTest;

static bool are_equivalent(const Editor *editor, Expr *a, Expr *b) {
  Context *context = editor->context;
  return a == b || (proves(context, facts_with(context, editor->facts, a), b) &&
                    proves(context, facts_with(context, editor->facts, b), a));
}

static bool read_ties(RankTest *test) {
  Context *context = test->editor->context;
  Expr *tie = test->comparison.tie, *index = test->comparison.index;
  test->breaks_ties = !expr_is_false(tie);
  test->prefers_last = bound_slope(context, tie, index) > 0;
  test->counts_itself = expr_is_true(expr_replace(context, tie, index, test->own));
  Expr *earlier = test->prefers_last ? test->own : index, *later = test->prefers_last ? index : test->own;
  return !test->breaks_ties ||
         are_equivalent(test->editor, tie,
                        expr_less(context, earlier, expr_plus(context, later, test->counts_itself)));
}

// Whether it counts, for each term of a list, the greater ones of the same list.
static bool read_count(Expr *e, RankTest *test) {
  Editor *editor = test->editor;
  Context *context = editor->context;
  const Definition *definition = editor_formula(editor, e);
  if (definition && type_kind(e->tensor->type) == KIND_INTEGER && type_bits(e->tensor->type) >= 32)
    e = definition_at_read(context, definition, e);
  Comparison *comparison = &test->comparison;
  if (!is_reduction(e, REDUCE_SUM) || e->kind != KIND_INTEGER || !read_comparison(editor, e, comparison) ||
      !comparison->takes_greater || comparison->takes_nan || comparison->open.indices.count != 1 ||
      comparison->movers.count != 1 || !expr_is_integer(comparison->open.term, 1))
    return false;
  test->count = e;
  test->own = comparison->movers.items[0];
  return test->own->symbol->extent == comparison->index->symbol->extent &&
         expr_replace(context, comparison->key, comparison->index, test->own) == comparison->query &&
         !exprs_using(context, comparison->open.conjuncts, comparison->movers).count && read_ties(test);
}

static bool read_test(Editor *editor, Expr *e, RankTest *test) {
  Context *context = editor->context;
  if (e->op != OP_EQUAL || e->operands[0]->kind != KIND_INTEGER || !editor_can_hoist(editor, e))
    return false;
  Expr *difference = expr_subtract(context, e->operands[0], e->operands[1]);
  EACH (term, linear_form(context, difference).terms) {
    *test = (RankTest){.editor = editor};
    if ((term->coefficient != 1 && term->coefficient != -1) || !read_count(term->atom, test))
      continue;
    test->wanted = expr_subtract(
        context, term->atom, expr_multiply(context, expr_integer(context, term->coefficient), difference));
    if (!expr_uses(test->wanted, test->own))
      return true;
  }
  return false;
}

// A selection among the terms that count, for the key at a rank.
static Expr *key_at(const RankTest *test, Expr *rank) {
  Context *context = test->editor->context;
  const Comparison *comparison = &test->comparison;
  Expr *index = comparison->index,
       *walked = test->prefers_last
                     ? expr_subtract(context, expr_plus(context, index->symbol->extent, -1), index)
                     : index;
  Expr *counts = expr_and(context, expr_conjunction(context, comparison->open.conjuncts),
                          expr_not(context, is_nan(context, comparison->key)));
  Expr *key = expr_replace(context, comparison->key, index, walked);
  return expr_selection(context, index, expr_replace(context, counts, index, walked), key, key, rank);
}

// The term with the wanted count, where ties are broken; or -1.
static Expr *wanted_term(const RankTest *test) {
  Context *context = test->editor->context;
  Expr *rank = expr_plus(context, test->wanted, -test->counts_itself);
  Expr *step = editor_share(test->editor, "ranked", selection_position(context, key_at(test, rank), rank));
  if (!test->prefers_last)
    return step;
  return expr_select(context, expr_less(context, step, expr_integer(context, 0)), step,
                     expr_subtract(context, expr_plus(context, test->own->symbol->extent, -1), step));
}

static Expr *wants_none(const RankTest *test) {
  return expr_equal(test->editor->context, test->wanted, expr_integer(test->editor->context, 0));
}

// ---- A reduction under the test

static bool combines(Reducer reducer) {
  return reducer == REDUCE_SUM || reducer == REDUCE_PRODUCT || reducer == REDUCE_MAX ||
         reducer == REDUCE_MIN || is_quantifier(reducer);
}

// A term that the count leaves out has a count too, which another term shares.
static bool has_one_term(const RankTest *test, const OpenReduction *open) {
  Context *context = test->editor->context;
  const Comparison *comparison = &test->comparison;
  return test->breaks_ties && CONTAINS(open->indices, test->own) &&
         exprs_within(exprs_replace(context, comparison->open.conjuncts, comparison->index, test->own),
                      open->conjuncts);
}

// `open` is without the test.
static Expr *reduce_one_term(const RankTest *test, OpenReduction open) {
  Context *context = test->editor->context;
  Exprs others = exprs_without(context, open.indices, test->own);
  Expr *term = is_quantifier(open.reducer)
                   ? open.term
                   : expr_widen(context, larger(open.term->kind, KIND_INTEGER), open.term);
  Expr *condition = expr_conjunction(context, open.conjuncts), *position = wanted_term(test);
  Expr *identity = is_quantifier(open.reducer) ? expr_not(context, term)
                                               : reducer_identity(context, open.reducer, term->kind);
  Expr *result = expr_select(
      context, expr_at_most(context, expr_integer(context, 0), position),
      expr_replace(context, expr_select(context, condition, term, identity), test->own, position), identity);
  if (test->comparison.key->kind == KIND_FLOAT) {
    Expr *of_nans = expr_reduce(context, open.reducer, exprs_of(context, test->own),
                                expr_and(context, is_nan(context, test->comparison.query), condition), term);
    if (expr_is_index(test->wanted))
      of_nans = expr_replace(context, of_nans, test->wanted, expr_integer(context, 0));
    result = reducer_combine(context, open.reducer, result,
                             expr_select(context, wants_none(test), of_nans, identity));
  }
  return others.count ? expr_reduce(context, open.reducer, others, expr_bool(context, true), result) : result;
}

static Expr *select_the_term(Context *context, Expr *e, void *editor) {
  if (e->op != OP_REDUCE || !combines(e->reducer))
    return e;
  OpenReduction open = open_reduction(editor, e);
  EACH (conjunct, open.conjuncts) {
    RankTest test;
    if (read_test(editor, *conjunct, &test) && has_one_term(&test, &open)) {
      open.conjuncts = exprs_without(context, open.conjuncts, *conjunct);
      return reduce_one_term(&test, open);
    }
  }
  return e;
}

// ---- The test anywhere else

// Equal terms all have the count of the first of them.
static Expr *is_among_wanted(const RankTest *test) {
  Editor *editor = test->editor;
  Context *context = editor->context;
  Expr *selection = key_at(test, test->wanted), *key = editor_share(editor, "ranked", selection);
  Expr *before = editor_share(editor, "ranked", key_at(test, expr_plus(context, test->wanted, -1)));
  Expr *exists = expr_at_most(context, expr_integer(context, 0), wanted_term(test));
  Expr *is_first = expr_or(context, wants_none(test), expr_less(context, key, before));
  return expr_and(context, expr_and(context, exists, is_first),
                  expr_equal(context, test->comparison.query, key));
}

static bool selecting_pays(const RankTest *test) {
  Editor *editor = test->editor;
  Context *context = editor->context;
  const Comparison *comparison = &test->comparison;
  Expr *most = size_above(editor, test->wanted);
  if (!most)
    return false;
  double ranks = (double)typical_value(context, &editor->typical, most) + 1;
  double written = time_as_written(editor, test->count, (Exprs){0});
  double testing = written * ranks / editor_points(editor, comparison->movers);
  Exprs rows = exprs_without(context, test->count->free, test->own);
  double counts = editor_points(editor, test->count->free);
  return testing + selection_time(editor, rows, comparison->index, expr_bool(context, true), ranks) <
         fmin(written, sorted_time(editor, rows, comparison->index, counts, counts));
}

static Expr *compare_with_the_term(Context *context, Expr *e, void *editor) {
  RankTest test;
  if (!read_test(editor, e, &test) || test.comparison.open.conjuncts.count || !selecting_pays(&test))
    return e;
  Expr *is_wanted =
      test.breaks_ties ? expr_equal(context, wanted_term(&test), test.own) : is_among_wanted(&test);
  return expr_or(context, is_wanted,
                 expr_and(context, wants_none(&test), is_nan(context, test.comparison.query)));
}

void select_counted_ranks(Context *context, Program *program, const Request *request) {
  edit_program(context, program, request, NULL, select_the_term);
  edit_program(context, program, request, NULL, compare_with_the_term);
  drop_dead_definitions(context, program, request);
}
