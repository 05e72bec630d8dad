// Where an equality gives an index outside a reduction, each term goes to its own result:
//
//   Y[v] = sum[n if Id[n] == v] X[n]     is     Y[Id[n]] += X[n], from zeros
#include "passes/simplify/scatters.h"

#include "passes/simplify/equalities.h"
#include "passes/simplify/rewrites.h"

#include <math.h>

// A scatter inside a larger expression needs a tensor of its own, which may have this many elements.
#define MAX_SCATTER_ELEMENTS 0x1p30
// To count the terms of `any` or `all` in memory costs about as much as so many comparisons for each result.
#define COMPARISONS_PER_COUNT 128

// Whether the result is the same in any order.
static bool scatters_exactly(Reducer reducer, const Expr *term) {
  // A scatter starts from zeros, so it finds the largest only of integers that count.
  if (reducer == REDUCE_MAX)
    return term->kind == KIND_INTEGER && term->counts && term->bounds.low >= 0;
  return reducer == REDUCE_SUM && term->kind != KIND_FLOAT;
}

bool may_scatter(const Editor *editor, Expr *reduction) {
  bool adds = reduction->reducer == REDUCE_SUM || reduction->reducer == REDUCE_MEAN;
  bool counts = is_quantifier(reduction->reducer) &&
                editor_points(editor, reduce_indices(reduction)) > COMPARISONS_PER_COUNT;
  if (!counts && !scatters_exactly(reduction->reducer, reduce_term(reduction)) &&
      (!adds || editor->program->deterministic))
    return false;
  return editor_can_hoist(editor, reduction) &&
         (reduction == editor->current->value ||
          editor_points(editor, reduction->free) <= MAX_SCATTER_ELEMENTS);
}

static Expr *define_scatter(Editor *editor, OpenReduction open) {
  Context *context = editor->context;
  Exprs axes = expr_free_in_order(context, close_reduction(context, &open), editor->current->indices);
  Exprs outer = axes, targets = axes;
  for (SolvedIndices next = find_solution(editor, &open, outer, true); next.saving > 0;
       next = find_solution(editor, &open, outer, true)) {
    apply_solution(editor, &open, &next, true);
    outer = exprs_without(context, outer, next.indices.items[0]);
    targets = exprs_replace(context, targets, next.indices.items[0], next.values.items[0]);
  }
  Definition *scatter = editor_define(editor, "scatter", axes, open.term);
  Expr *read = definition_read(context, scatter);
  // The reduction's indices go where the first solved axis was, so that the last axis stays innermost.
  scatter->indices = (Exprs){0};
  EACH (axis, axes) {
    if (CONTAINS(outer, *axis))
      PUSH(context, scatter->indices, *axis);
    else
      exprs_add_all(context, &scatter->indices, open.indices);
  }
  scatter->targets = targets;
  scatter->joining = open.reducer == REDUCE_MAX ? JOIN_MAX : JOIN_ADD;
  scatter->condition = expr_conjunction(context, open.conjuncts);
  return read;
}

// Each term is raised by 1, which tells it from none.
static Expr *scatter_largest(Editor *editor, OpenReduction open) {
  Context *context = editor->context;
  Expr *one = expr_integer(context, 1);
  open.term = expr_add(context, open.term, one);
  Expr *raised = define_scatter(editor, open);
  return expr_select(context, expr_at_most(context, one, raised), expr_subtract(context, raised, one),
                     reducer_identity(context, REDUCE_MAX, KIND_INTEGER));
}

static Expr *scatter_reduction(Editor *editor, OpenReduction open) {
  if (open.reducer == REDUCE_MAX)
    return scatter_largest(editor, open);
  Context *context = editor->context;
  OpenReduction count = {REDUCE_SUM, open.indices, open.conjuncts, expr_integer(context, 1)};
  if (is_quantifier(open.reducer))
    return quantify_count(context, open.reducer, define_scatter(editor, count));
  bool is_mean = open.reducer == REDUCE_MEAN;
  open.reducer = REDUCE_SUM;
  Expr *total = define_scatter(editor, open);
  return is_mean ? expr_divide(context, total, define_scatter(editor, count)) : total;
}

// By what factor a scatter visits fewer points than the reduction as written; 0 if it can be none.
static double scatter_saving(Editor *editor, Expr *reduction) {
  if (reduction->op != OP_REDUCE || is_selection(reduction) || !may_scatter(editor, reduction))
    return 0;
  OpenReduction open = open_reduction(editor, reduction);
  Exprs outer = close_reduction(editor->context, &open)->free;
  double saving = 0;
  for (SolvedIndices next = find_solution(editor, &open, outer, true); next.saving > 0;
       next = find_solution(editor, &open, outer, true)) {
    apply_solution(editor, &open, &next, true);
    outer = exprs_without(editor->context, outer, next.indices.items[0]);
    saving = fmax(saving, 1) * next.saving;
  }
  return saving;
}

double scatter_time(Editor *editor, Expr *reduction) {
  const double lone_ps = 11, in_row_ps = 3, element_ps = 3.5, launches_us = 6;
  double saving = scatter_saving(editor, reduction);
  if (saving == 0)
    return INFINITY;
  double results = editor_points(editor, reduction->free), row = fmax(results / saving, 1);
  double points = row * editor_points(editor, reduce_indices(reduction));
  return (points * fmax(lone_ps / row, in_row_ps) + results * element_ps) * 1e-6 + launches_us;
}

static Expr *scatter_if_keyed(Context *context, Expr *e, void *editor) {
  (void)context;
  return scatter_saving(editor, e) > 0 ? scatter_reduction(editor, open_reduction(editor, e)) : e;
}

void make_scatters(Context *context, Program *program, const Request *request) {
  edit_program(context, program, request, NULL, scatter_if_keyed);
}
