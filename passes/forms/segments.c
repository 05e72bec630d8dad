#include "passes/forms/segments.h"

#include "passes/normal/fold.h"
#include "passes/normal/ready.h"
#include "passes/normal/terms.h"

Expr *segment_filter(Context *context, const Segments *segments, const Fold *fold) {
  return span_of(context, fold->states.items[0].reduction, segments->index).rest;
}

// The filters and the terms of all the folds.
static Exprs all_but_ranges(Context *context, const Segments *segments) {
  Exprs roots = {0};
  EACH (fold, segments->folds) {
    PUSH(context, roots, segment_filter(context, segments, *fold));
    EACH (state, (*fold)->states)
      PUSH(context, roots, state->term);
  }
  return roots;
}

bool terms_use(Context *context, const Segments *segments, const Expr *index) {
  Exprs roots = all_but_ranges(context, segments);
  EACH (root, roots)
    if (expr_uses(*root, index))
      return true;
  return false;
}

// Ranges that each lie in a row of their own divide nothing among them, and none is longer than a row.
static bool picks_rows(Context *context, const Segments *segments, const Expr *index) {
  Exprs roots = all_but_ranges(context, segments);
  EACH (root, roots) {
    Exprs reads = nodes_of_op(context, *root, OP_READ);
    EACH (read, reads) {
      Exprs subscripts = {(*read)->operands, (*read)->count, (*read)->count};
      if (exprs_find(subscripts, index) >= 0 && exprs_find(subscripts, segments->index) >= 0)
        return true;
    }
  }
  return false;
}

// Any index of the start would be right. One that the terms lack lets segments share their totals.
static Expr *choose_segment(Context *context, const Segments *segments) {
  Expr *found = NULL;
  EACH (index, segments->span.first->free)
    if (!picks_rows(context, segments, *index) &&
        (!found || terms_use(context, segments, found) || !terms_use(context, segments, *index)))
      found = *index;
  return found;
}

static bool is_storable(Context *context, Expr *reduction) {
  EACH (index, reduction->free)
    if (!expr_is_index(*index))
      return false;
  return reduce_indices(reduction).count == 1 && reduction->free.count <= MAX_RANK &&
         !nodes_of_op(context, reduction, OP_SCAN).count;
}

// False if the reduction runs over segments that cannot be shared, or over others than those before it.
static bool note_reduction(Context *context, Segments *segments, Exprs *reductions, Expr *reduction) {
  Exprs indices = reduce_indices(reduction);
  EACH (index, indices) {
    Span span = span_of(context, reduction, *index);
    if (!clamp_loaded_span(context, &span, *index))
      continue;
    bool is_like = !segments->index || (segments->index == *index && segments->span.first == span.first &&
                                        segments->span.end == span.end);
    if (!is_like || !is_storable(context, reduction))
      return false;
    segments->index = *index;
    segments->span = span;
    PUSH(context, *reductions, reduction);
  }
  return true;
}

static bool needs_second_pass(Context *context, const Segments *segments, Exprs reductions) {
  Search results = {.context = context, .nodes = reductions};
  Exprs roots = all_but_ranges(context, segments);
  EACH (root, roots)
    if (search_finds(&results, *root))
      return true;
  return false;
}

Segments find_segments(Context *context, const Nest *nest) {
  Segments segments = {0};
  Exprs nodes = nest_nodes(context, nest), outer = nest_outer_reductions(context, nest), reductions = {0};
  EACH (node, nodes)
    if ((*node)->op == OP_REDUCE && !note_reduction(context, &segments, &reductions, *node))
      return (Segments){0};
  if (!segments.index || nest->step || !exprs_within(reductions, outer))
    return (Segments){0};
  Folds folds = derive_folds(context, outer);
  EACH (fold, folds)
    if (exprs_find(reductions, (*fold)->states.items[0].reduction) >= 0)
      PUSH(context, segments.folds, *fold);
  segments.segment = choose_segment(context, &segments);
  segments.rereads = needs_second_pass(context, &segments, reductions);
  return segments.segment ? segments : (Segments){0};
}
