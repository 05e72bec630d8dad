#include "passes/simplify/targets.h"

#include "passes/simplify/equalities.h"

#include <math.h>

AimedTerms aim_terms(Editor *editor, OpenReduction open) {
  Context *context = editor->context;
  Exprs axes = expr_free_in_order(context, close_reduction(context, &open), editor->current->indices);
  AimedTerms terms = {editor, axes, .targets = axes, .reduced = open.indices};
  Exprs unsolved = axes;
  for (SolvedIndices next = find_solution(editor, &open, unsolved, true); next.saving > 0;
       next = find_solution(editor, &open, unsolved, true)) {
    apply_solution(editor, &open, &next, true);
    unsolved = exprs_minus(context, unsolved, next.indices);
    for (int i = 0; i < next.indices.count; i++)
      terms.targets = exprs_replace(context, terms.targets, next.indices.items[i], next.values.items[i]);
    terms.places = fmax(terms.places, 1) * editor_points(editor, next.indices);
  }
  while (terms.first_solved < axes.count && CONTAINS(unsolved, axes.items[terms.first_solved]))
    PUSH(context, terms.indices, axes.items[terms.first_solved++]);
  // The reduction's indices go where the first solved axis was, so that the last axis stays innermost.
  exprs_add_all(context, &terms.indices, open.indices);
  exprs_add_all(context, &terms.indices, unsolved);
  terms.condition = expr_conjunction(context, open.conjuncts);
  terms.term = open.term;
  return terms;
}

// The same node for scatters that differ only in the symbols of their indices.
static Expr *key_of_scatter(const AimedTerms *terms, Joining joining, Expr *value) {
  Context *context = terms->editor->context;
  Exprs places = exprs_fresh(context, terms->axes);
  Expr *condition = terms->condition;
  for (int axis = 0; axis < places.count; axis++)
    condition =
        expr_and(context, condition, expr_equal(context, terms->targets.items[axis], places.items[axis]));
  return canonical_key(
      context, &terms->editor->pool, places,
      expr_reduce(context, joining == JOIN_MAX ? REDUCE_MAX : REDUCE_SUM, terms->indices, condition, value));
}

Expr *define_scatter(const AimedTerms *terms, const char *word, Joining joining, Expr *value) {
  Editor *editor = terms->editor;
  Context *context = editor->context;
  bool takes_words = joining == JOIN_MAX && value->bounds.low >= 0 && value->bounds.high <= UINT32_MAX;
  Type type = takes_words ? TYPE_U32 : program_type(editor->program, value->kind);
  Expr *key = key_of_scatter(terms, joining, value);
  // An earlier one may have become an output that saturates.
  Definition *scatter = table_get(&editor->scatters, key);
  if (!scatter || scatter->tensor->type != type) {
    scatter = editor_define(editor, word, terms->axes, value);
    scatter->tensor->type = type;
    scatter->tensor->declared = takes_words;
    scatter->indices = terms->indices;
    scatter->targets = terms->targets;
    scatter->joining = joining;
    scatter->condition = terms->condition;
    table_set(context, &editor->scatters, key, scatter);
  }
  return expr_read(context, scatter->tensor, terms->axes.items);
}

Expr *at_targets(const AimedTerms *terms, Expr *e) {
  return expr_substitute(terms->editor->context, e, terms->axes, terms->targets);
}

Expr *shared_term(const AimedTerms *terms) {
  Context *context = terms->editor->context;
  if (!expr_holds(terms->term, OP_REDUCE) || !fits_a_tensor(terms->term))
    return terms->term;
  Exprs axes = exprs_common(context, terms->indices, terms->term->free);
  return definition_read(context, editor_define(terms->editor, "term", axes, terms->term));
}
