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

Expr *define_scatter(const AimedTerms *terms, const char *word, Joining joining, Expr *value) {
  Definition *scatter = editor_define(terms->editor, word, terms->axes, value);
  if (joining == JOIN_MAX && value->bounds.low >= 0 && value->bounds.high <= UINT32_MAX) {
    scatter->tensor->type = TYPE_U32;
    scatter->tensor->declared = true;
  }
  Expr *read = definition_read(terms->editor->context, scatter);
  scatter->indices = terms->indices;
  scatter->targets = terms->targets;
  scatter->joining = joining;
  scatter->condition = terms->condition;
  return read;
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
