// Once the terms are sorted by their keys, those that are greater than a query come first:
//
//   sum[u if P[u] > P[v]] W[u]     is     sum[r if r < place[v]] W[Id[r]]
//
// where Id[r] = argmax(r)[u] P[u], and place[v] is found by bisection. That is a prefix, which becomes a
// scan. Terms that equal a query are a segment likewise.
#include "ir/expr/selection.h"
#include "passes/normal/bisection.h"
#include "passes/normal/owners.h"
#include "passes/simplify/comparisons.h"
#include "passes/simplify/estimates.h"
#include "passes/simplify/range_totals.h"
#include "passes/simplify/rewrites.h"

// Of a bisection among terms whose number only the launch knows.
enum { MOST_HALVINGS = 32 };
enum { DEEPEST_EXPONENT = 12 };

typedef struct {
  Editor *editor;
  Context *context;
  Comparison comparison;
  Expr *rank;
  Expr *key, *position; // at that rank
} SortedTerms;

// A tie must be decided by a bound on the index. If that is a lower one, the terms are sorted from their end.
static bool read_tie(Context *context, Comparison *comparison, bool *is_backward) {
  if (!expr_uses(comparison->tie, comparison->index))
    return true;
  int64_t slope = bound_slope(context, comparison->tie, comparison->index);
  *is_backward = slope > 0;
  return slope != 0 && is_moderate(comparison->tie->operands[0]) && is_moderate(comparison->tie->operands[1]);
}

static void sort_terms(SortedTerms *sorted, bool is_backward) {
  Context *context = sorted->context;
  Expr *index = sorted->comparison.index, *extent = index->symbol->extent;
  Expr *last = expr_plus(context, extent, -1),
       *walked = is_backward ? expr_subtract(context, last, index) : index;
  Expr *order = expr_replace(context, sorted->comparison.key, index, walked);
  sorted->rank = expr_index(context, "rank", extent);
  Expr *keys = expr_selection(context, index, expr_bool(context, true), order, order, sorted->rank);
  sorted->key = editor_share(sorted->editor, "sorted", keys);
  Expr *step = editor_share(sorted->editor, "order", selection_position(context, keys, sorted->rank));
  sorted->position = expr_replace(context, walked, index, step);
}

// `e` for the term at each rank.
static Expr *in_order(const SortedTerms *sorted, Expr *e) {
  Expr *from[] = {sorted->comparison.key, expr_reversed(sorted->context, sorted->comparison.key),
                  sorted->comparison.index};
  Expr *to[] = {sorted->key, expr_reversed(sorted->context, sorted->key), sorted->position};
  return expr_substitute(sorted->context, e, (Exprs){from, 3, 3}, (Exprs){to, 3, 3});
}

// How many ranks pass a test that holds for the first ones only.
static Expr *ranks_passing(const SortedTerms *sorted, Expr *test) {
  Context *context = sorted->context;
  Editor *editor = sorted->editor;
  Bisection bisection = whole_bisection(context, editor->facts, sorted->rank, test);
  if (bisection.halvings > MOST_HALVINGS)
    require_once(
        context, editor->program,
        (Requirement){expr_less(context, bisection.width, expr_integer(context, (int64_t)1 << MOST_HALVINGS)),
                      "a reduction that compares its terms can have at most 2^32 of them",
                      editor->current->place});
  bisection.halvings = (int)smaller(bisection.halvings, MOST_HALVINGS);
  return bisect(context, bisection);
}

// The mover, if the queries are the keys themselves.
static Expr *own_mover(const SortedTerms *sorted) {
  const Comparison *comparison = &sorted->comparison;
  Expr *mover = comparison->movers.items[0];
  bool is_own = comparison->movers.count == 1 && mover->symbol->extent == sorted->rank->symbol->extent &&
                expr_replace(sorted->context, comparison->key, comparison->index, mover) == comparison->query;
  return is_own ? mover : NULL;
}

// How many terms are NaN, or greater than the query, or equal to it and pass `tie`.
static Expr *place_of_query(const SortedTerms *sorted, Expr *tie) {
  Context *context = sorted->context;
  Comparison greater = {.takes_greater = true};
  Expr *query = sorted->comparison.query, *mover = own_mover(sorted);
  Expr *own = expr_symbol(context, *sorted->rank->symbol);
  tie = in_order(sorted, tie);
  // Neighbours in sorted order probe the same memory, so they are searched for together, and then sent home.
  Expr *home = expr_replace(context, sorted->position, sorted->rank, own);
  if (mover) {
    query = expr_replace(context, sorted->key, sorted->rank, own);
    tie = expr_replace(context, tie, mover, home);
  }
  Expr *place = ranks_passing(sorted, expr_or(context, is_nan(context, sorted->key),
                                              comparison_test(context, &greater, sorted->key, query, tie)));
  if (mover)
    place = expr_reduce(context, REDUCE_SUM, exprs_of(context, own), expr_equal(context, home, mover), place);
  return editor_share(sorted->editor, "place", place);
}

static Expr *reduce_ranks(const SortedTerms *sorted, Reducer reducer, Expr *condition, Expr *term) {
  Exprs indices =
      exprs_replace(sorted->context, sorted->comparison.open.indices, sorted->comparison.index, sorted->rank);
  return expr_reduce(sorted->context, reducer, indices, condition, term);
}

// The first of equal terms is the first as written, not as sorted. The best so far changes at some ranks;
// among the terms that match it, those after the last change win, and of them the earliest.
static Expr *position_of_best(const SortedTerms *sorted, Expr *taken, Expr *within, Expr *term) {
  Context *context = sorted->context;
  Expr *rank = sorted->rank, *earlier = expr_symbol(context, *rank->symbol), *extent = rank->symbol->extent;
  Expr *so_far =
      expr_and(context, expr_replace(context, taken, rank, earlier), expr_at_most(context, earlier, rank));
  Expr *change =
      editor_share(sorted->editor, "best",
                   expr_reduce(context, sorted->comparison.open.reducer, exprs_of(context, earlier), so_far,
                               expr_replace(context, term, rank, earlier)));
  Expr *matches = matches_extreme(context, term, expr_replace(context, term, rank, change));
  Expr *last = expr_plus(context, extent, -1);
  Expr *merit = expr_add(context, expr_multiply(context, change, extent),
                         expr_subtract(context, last, sorted->position));
  Expr *best =
      reduce_ranks(sorted, REDUCE_MAX, expr_and(context, expr_and(context, taken, matches), within), merit);
  best = editor_share(sorted->editor, "merit", best);
  return expr_select(context, expr_less(context, best, expr_integer(context, 0)), expr_integer(context, -1),
                     expr_subtract(context, last, expr_binary(context, OP_MODULO, best, extent)));
}

static Expr *reduce_prefix(const SortedTerms *sorted, Expr *taken, Expr *term) {
  Context *context = sorted->context;
  const Comparison *comparison = &sorted->comparison;
  Expr *place = place_of_query(sorted, comparison->tie);
  if (comparison->takes_nan)
    place = expr_select(context, is_nan(context, comparison->query), sorted->rank->symbol->extent, place);
  else
    taken = expr_and(context, taken, expr_not(context, is_nan(context, sorted->key)));
  Expr *within = expr_less(context, sorted->rank, place);
  if (gives_position(comparison->open.reducer))
    return position_of_best(sorted, taken, within, term);
  return reduce_ranks(sorted, comparison->open.reducer, expr_and(context, taken, within), term);
}

// Whether the result follows from a sum of integers, which may be taken as a difference of two prefixes.
static bool is_counted(const Comparison *comparison) {
  const OpenReduction *open = &comparison->open;
  return is_quantifier(open->reducer) || (open->reducer == REDUCE_SUM && open->term->kind != KIND_FLOAT &&
                                          !expr_uses_any(open->term, comparison->movers));
}

// Unlike a walk over the segment, this costs no more where many keys are equal.
static Expr *count_segment(const SortedTerms *sorted, Expr *taken, Expr *term, Expr *first, Expr *end) {
  Context *context = sorted->context;
  Reducer reducer = sorted->comparison.open.reducer;
  term = is_quantifier(reducer) ? expr_integer(context, 1) : expr_widen(context, KIND_INTEGER, term);
  Expr *before[] = {first, end};
  for (int i = 0; i < COUNT_OF(before); i++)
    before[i] = reduce_ranks(sorted, REDUCE_SUM,
                             expr_and(context, taken, expr_less(context, sorted->rank, before[i])), term);
  Expr *count = expr_subtract(context, before[1], before[0]);
  return is_quantifier(reducer) ? quantify_count(context, reducer, count) : count;
}

// Whether all the queries that take a term take the same value of it.
static bool shares_terms(const Comparison *comparison) {
  const OpenReduction *open = &comparison->open;
  return reducer_nests(open->reducer) && open->indices.count == 1 &&
         !expr_uses_any(open->term, comparison->movers);
}

static Expr *reduce_segment(const SortedTerms *sorted, Expr *taken, Expr *term) {
  Context *context = sorted->context;
  Expr *first = place_of_query(sorted, expr_bool(context, false));
  Expr *end = place_of_query(sorted, sorted->comparison.tie);
  if (is_counted(&sorted->comparison))
    return count_segment(sorted, taken, term, first, end);
  Reducer reducer = sorted->comparison.open.reducer;
  if (shares_terms(&sorted->comparison))
    return reduce_range(sorted->editor, reducer, sorted->rank,
                        expr_select(context, taken, term,
                                    reducer_identity(context, reducer,
                                                     reducer == REDUCE_LOGSUMEXP ? KIND_FLOAT : term->kind)),
                        first, end);
  Expr *within =
      expr_and(context, expr_at_most(context, first, sorted->rank), expr_less(context, sorted->rank, end));
  return reduce_ranks(sorted, sorted->comparison.open.reducer, expr_and(context, within, taken), term);
}

// What has left the term of a sum because it moves with the query, so that no scan could share it.
typedef struct {
  Context *context;
  const Comparison *comparison;
  Factors outside;
  Expr *exponents[2]; // a factor exp(a + b) has left too: a has the terms' indices, and b the movers. Or NULL
} MovingFactors;

static void part_exponent(MovingFactors *moving, Expr *e, Op op, Expr **parts) {
  bool is_own = expr_uses_any(e, moving->comparison->open.indices);
  if (is_own && expr_uses_any(e, moving->comparison->movers) && (e->op == OP_ADD || e->op == OP_SUBTRACT) &&
      e->depth <= DEEPEST_EXPONENT) {
    part_exponent(moving, e->operands[0], op, parts);
    part_exponent(moving, e->operands[1], e->op == op ? OP_ADD : OP_SUBTRACT, parts);
  } else {
    parts[!is_own] = sum_join(moving->context, op, parts[!is_own], e);
  }
}

static Expr *leave_if_moving(Factor factor, void *state) {
  MovingFactors *moving = state;
  Exprs movers = moving->comparison->movers;
  if (!expr_uses_any(factor.value, movers))
    return factor.value;
  if (!expr_uses_any(factor.value, moving->comparison->open.indices)) {
    PUSH(moving->context, moving->outside, factor);
    return NULL;
  }
  if (factor.value->op != OP_EXP || moving->comparison->open.reducer != REDUCE_SUM)
    return factor.value;
  Expr *parts[] = {moving->exponents[0], moving->exponents[1]};
  part_exponent(moving, factor.value->operands[0], factor.divides ? OP_SUBTRACT : OP_ADD, parts);
  if (expr_uses_any(parts[0], movers))
    return factor.value;
  moving->exponents[0] = parts[0];
  moving->exponents[1] = parts[1];
  return NULL;
}

static MovingFactors take_moving_factors(Context *context, Comparison *comparison) {
  MovingFactors moving = {context, .comparison = comparison};
  OpenReduction *open = &comparison->open;
  bool is_linear = open->reducer == REDUCE_SUM || open->reducer == REDUCE_MEAN;
  if (comparison->takes_greater && is_linear && open->term->kind == KIND_FLOAT)
    open->term = product_value(
        context,
        product_map(&(ProductWalk){context, .visit = leave_if_moving, .state = &moving}, open->term));
  return moving;
}

// The sum of weight * exp(a + b), as the slope of a logsumexp is. Neither exp(a) nor exp(b) need be in range,
// so the terms of each sign are added as logarithms.
static Expr *sum_exponentials(const SortedTerms *sorted, Expr *taken, Expr *weight, Expr *const *exponents) {
  Context *context = sorted->context;
  Expr *total = NULL;
  for (int is_negative = 0; is_negative <= !never_negative(weight); is_negative++) {
    Expr *size = expr_binary(context, OP_MAX, is_negative ? expr_negate(context, weight) : weight,
                             expr_float(context, 0));
    Expr *term = expr_add(context, in_order(sorted, exponents[0]), expr_unary(context, OP_LOG, size));
    SortedTerms of_logarithms = *sorted;
    of_logarithms.comparison.open.reducer = REDUCE_LOGSUMEXP;
    Expr *logarithm = expr_add(context, exponents[1], reduce_prefix(&of_logarithms, taken, term));
    total =
        sum_join(context, is_negative ? OP_SUBTRACT : OP_ADD, total, expr_unary(context, OP_EXP, logarithm));
  }
  return total;
}

// As `sum[u if u < v and Id[u] == Id[v]] 1` does. No index can be solved for, since both sides are loaded.
static bool compares_labels(const Comparison *comparison) {
  return !comparison->takes_greater && comparison->key->kind != KIND_FLOAT &&
         (is_counted(comparison) || shares_terms(comparison)) && expr_holds(comparison->query, OP_READ);
}

static bool sorting_pays(const Editor *editor, const Comparison *comparison, const Expr *reduction) {
  Exprs rows = exprs_without(editor->context, comparison->key->free, comparison->index);
  double movers = editor_points(editor, comparison->movers), results = editor_points(editor, reduction->free);
  double scanned = results / movers * editor_points(editor, comparison->open.indices);
  // Integers that are only tested for equality are labels, mostly of rows too short to gain from a sort.
  bool risks_growth = !compares_labels(comparison);
  return sorted_time(editor, rows, comparison->index, movers * editor_points(editor, rows),
                     scanned + results) <
         time_as_written(editor, reduction, risks_growth ? comparison->movers : (Exprs){0});
}

// An equality of integers is better solved, or made a scatter.
static bool suits_a_sort(const Comparison *comparison) {
  const OpenReduction *open = &comparison->open;
  if (comparison->takes_greater)
    return !expr_uses_any(open->term, comparison->movers);
  if (compares_labels(comparison))
    return true;
  return comparison->key->kind == KIND_FLOAT && !gives_position(open->reducer);
}

static Expr *reduce_sorted(const SortedTerms *sorted, const MovingFactors *moving) {
  Context *context = sorted->context;
  const Comparison *comparison = &sorted->comparison;
  Exprs inner = exprs_using(context, comparison->open.conjuncts, comparison->open.indices);
  Expr *taken = in_order(sorted, expr_conjunction(context, inner)),
       *term = in_order(sorted, comparison->open.term);
  Expr *(*reduce)(const SortedTerms *, Expr *, Expr *) =
      comparison->takes_greater ? reduce_prefix : reduce_segment;
  Expr *result = moving->exponents[0] ? sum_exponentials(sorted, taken, term, moving->exponents)
                                      : reduce(sorted, taken, term);
  Expr *is_reached = expr_conjunction(context, exprs_minus(context, comparison->open.conjuncts, inner));
  if (comparison->takes_greater && !comparison->takes_nan)
    is_reached = expr_and(context, is_reached, expr_not(context, is_nan(context, comparison->query)));
  EACH (factor, moving->outside)
    result = apply_factor(context, result, *factor);
  // The factors of a sum with no terms may be anything.
  if ((moving->outside.count || moving->exponents[0]) && comparison->open.reducer == REDUCE_SUM)
    is_reached = expr_and(
        context, is_reached,
        expr_less(context, expr_integer(context, 0), reduce(sorted, taken, expr_integer(context, 1))));
  return expr_select(context, is_reached, result,
                     reducer_identity(context, comparison->open.reducer, result->kind));
}

static Expr *sort_whole(Editor *editor, Expr *reduction) {
  Context *context = editor->context;
  SortedTerms sorted = {editor, .context = context};
  bool is_backward = false;
  if (!read_comparison(sorted.editor, reduction, &sorted.comparison) ||
      !editor_can_hoist(sorted.editor, reduction) || !read_tie(context, &sorted.comparison, &is_backward))
    return reduction;
  MovingFactors moving = take_moving_factors(context, &sorted.comparison);
  if (!suits_a_sort(&sorted.comparison) || !sorting_pays(sorted.editor, &sorted.comparison, reduction))
    return reduction;
  sort_terms(&sorted, is_backward);
  return reduce_sorted(&sorted, &moving);
}

// A reduction over pairs, as in the area under a ROC curve, runs over the queries too. It then parts in two.
static Expr *sort_pairs(Editor *editor, Expr *reduction) {
  Context *context = editor->context;
  Exprs indices = reduce_indices(reduction);
  for (int i = 0; indices.count > 1 && i < indices.count; i++) {
    Expr *inner = expr_reduce(context, reduction->reducer, exprs_without(context, indices, indices.items[i]),
                              reduce_condition(reduction), reduce_term(reduction));
    Expr *sorted = sort_whole(editor, inner);
    if (sorted != inner)
      return expr_reduce(context, reduction->reducer, exprs_of(context, indices.items[i]),
                         expr_bool(context, true), sorted);
  }
  return reduction;
}

// Where no conjunct ties an index to the others, the count is a product.
static Expr *count_points(Context *context, Exprs indices, Exprs conjuncts) {
  for (int i = 0; indices.count > 1 && i < indices.count; i++) {
    Exprs own = exprs_of(context, indices.items[i]), others = exprs_minus(context, indices, own);
    Exprs of_own = exprs_using(context, conjuncts, own);
    if (!exprs_using(context, of_own, others).count)
      return expr_multiply(context, count_points(context, own, of_own),
                           count_points(context, others, exprs_minus(context, conjuncts, of_own)));
  }
  return expr_reduce(context, REDUCE_SUM, indices, expr_conjunction(context, conjuncts),
                     expr_integer(context, 1));
}

static Expr *sort_reduction(Context *context, Expr *reduction, void *state);

// Unlike a mean, a sum can leave out the terms that a comparison makes 0, and can part in two.
static Expr *sort_mean(Editor *editor, Expr *mean) {
  Context *context = editor->context;
  Exprs indices = reduce_indices(mean);
  Expr *sum = expr_reduce(context, REDUCE_SUM, indices, reduce_condition(mean), reduce_term(mean));
  Expr *sorted = sort_reduction(context, sum, editor);
  if (sorted == sum)
    return mean;
  Expr *count = count_points(context, indices, expr_conjuncts(context, reduce_condition(mean)));
  return expr_divide(context, sorted, sort_reduction(context, count, editor));
}

static Expr *sort_reduction(Context *context, Expr *reduction, void *state) {
  if (reduction->op != OP_REDUCE || is_selection(reduction) ||
      read_ownership(context, expr_conjuncts(context, reduce_condition(reduction)), reduce_indices(reduction),
                     &(Ownership){0}))
    return reduction;
  Expr *sorted = sort_whole(state, reduction);
  if (sorted != reduction)
    return sorted;
  return (reduction->reducer == REDUCE_MEAN ? sort_mean : sort_pairs)(state, reduction);
}

void sort_comparisons(Context *context, Program *program, const Request *request) {
  edit_program(context, program, request, NULL, sort_reduction);
}
