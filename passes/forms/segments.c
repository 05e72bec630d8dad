#include "passes/forms/segments.h"

#include "ir/index/algebra.h"
#include "passes/normal/fold.h"
#include "passes/normal/ready.h"
#include "passes/normal/terms.h"

Span span_of(Context *context, const Expr *reduction, Expr *index) {
  Span span = {.rest = expr_bool(context, true)};
  EACH (conjunct, expr_conjuncts(context, reduce_condition(reduction))) {
    int64_t coefficient = 0;
    Expr *rest = NULL, *test = solvable_inequality(context, NULL, *conjunct);
    bool moves = test && bounds_index(context, test, index, &coefficient, &rest) && rest->free.count &&
                 !expr_uses_any(rest, reduce_indices(reduction)) && !expr_holds(rest, OP_REDUCE);
    if (moves && coefficient == 1 && !span.first)
      span.first = expr_subtract(context, expr_integer(context, 0), rest);
    else if (moves && coefficient == -1 && !span.end)
      span.end = expr_add(context, rest, expr_integer(context, 1));
    else
      span.rest = expr_and(context, span.rest, *conjunct);
  }
  return span;
}

bool clamp_loaded_span(Context *context, Span *span, const Expr *index) {
  if (!span->first || !span->end || !expr_holds(span->first, OP_READ) || !expr_holds(span->end, OP_READ))
    return false;
  span->first = expr_clamp(context, span->first, expr_integer(context, 0), index->symbol->extent);
  span->end = expr_clamp(context, span->end, expr_integer(context, 0), index->symbol->extent);
  return true;
}

Expr *segment_filter(Context *context, const Segments *segments, const Fold *fold) {
  return span_of(context, fold->states.items[0].node, segments->index).rest;
}

// Ranges that each lie in a row of their own divide nothing among them, and none is longer than a row.
static bool picks_rows(Context *context, Exprs terms, const Expr *reduced, const Expr *index) {
  EACH (term, terms)
    EACH (read, nodes_of_op(context, *term, OP_READ))
      if (CONTAINS(expr_operands(*read), index) && CONTAINS(expr_operands(*read), reduced))
        return true;
  return false;
}

// Any index of the start would be right. One that the terms lack lets segments share their totals.
static void choose_segment(Context *context, Segments *segments, Exprs terms) {
  EACH (index, segments->span.first->free) {
    bool is_used = exprs_using(context, terms, exprs_of(context, *index)).count;
    if (!picks_rows(context, terms, segments->index, *index) &&
        (!segments->segment || segments->have_own_terms || !is_used)) {
      segments->segment = *index;
      segments->have_own_terms = is_used;
    }
  }
}

static bool holds_inner_selection(const Expr *reduction) {
  return is_selection(reduction) ? expr_holds(selection_order(reduction), OP_RANKED) ||
                                       expr_holds(reduce_condition(reduction), OP_RANKED)
                                 : expr_holds(reduction, OP_RANKED);
}

// False if the reduction runs over segments that cannot be shared, or over others than those before it.
static bool note_reduction(Context *context, Segments *segments, Exprs *reductions, Expr *reduction) {
  Exprs indices = reduce_indices(reduction);
  EACH (index, indices) {
    Span span = span_of(context, reduction, *index);
    Expr *start = span.first;
    if (!clamp_loaded_span(context, &span, *index))
      continue;
    bool is_like = !segments->index || (segments->index == *index && segments->span.first == span.first &&
                                        segments->span.end == span.end);
    if (!is_like || indices.count != 1 || !fits_a_tensor(reduction) || expr_holds(reduction, OP_SCAN) ||
        holds_inner_selection(reduction))
      return false;
    segments->index = *index;
    segments->start = start;
    segments->span = span;
    PUSH(context, *reductions, reduction);
  }
  return true;
}

static Exprs terms_of(Context *context, Exprs reductions) {
  Exprs terms = {0};
  EACH (reduction, reductions)
    PUSH(context, terms, reduce_term(*reduction));
  return terms;
}

Segments find_segments(Context *context, const Nest *nest) {
  Segments segments = {0};
  Exprs outer = nest_outer_reductions(context, nest), reductions = {0};
  EACH (node, nest_nodes(context, nest))
    if ((*node)->op == OP_REDUCE && !note_reduction(context, &segments, &reductions, *node))
      return (Segments){0};
  if (!segments.index || nest->step)
    return (Segments){0};
  if (!exprs_within(reductions, outer)) {
    choose_segment(context, &segments, terms_of(context, reductions));
    return segments.segment ? segments : (Segments){0};
  }
  Exprs terms = {0}; // and filters
  EACH (fold, derive_folds(context, outer))
    if (CONTAINS(reductions, (*fold)->states.items[0].node)) {
      PUSH(context, segments.folds, *fold);
      PUSH(context, terms, segment_filter(context, &segments, *fold));
      EACH (state, (*fold)->states)
        PUSH(context, terms, state->term);
    }
  Search results = {.context = context, .nodes = reductions};
  EACH (term, terms)
    segments.rereads |= search_finds(&results, *term);
  choose_segment(context, &segments, terms);
  return segments.segment ? segments : (Segments){0};
}
