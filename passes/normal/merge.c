#include "passes/normal/merge.h"

// Reads the pivots from `found`, which holds the first states. Pivots come first, and read no other state.
static Expr *about_pivots(Context *context, const Fold *fold, Expr *e, Exprs found) {
  Exprs running = {0};
  for (int k = 0; k < found.count; k++)
    PUSH(context, running, fold->states.items[k].running);
  return expr_substitute(context, e, running, found);
}

// What a part adds to the first state that `merged` lacks.
static Expr *repaired(Context *context, const Fold *fold, Exprs part, Exprs merged) {
  Expr *repair = fold->states.items[merged.count].repair;
  if (!repair)
    return part.items[merged.count];
  Exprs before = {0};
  EACH (state, fold->states)
    PUSH(context, before, state->before);
  return about_pivots(context, fold, expr_substitute(context, repair, before, part), merged);
}

Exprs fold_part(Context *context, const Fold *fold, Expr *condition) {
  Exprs found = {0};
  EACH (state, fold->states) {
    Expr *term = about_pivots(context, fold, state->term, found);
    PUSH(context, found, expr_reduce(context, state->reduction->reducer, fold->indices, condition, term));
  }
  return found;
}

Exprs fold_merge_along(Context *context, const Fold *fold, Exprs part, Expr *index, Expr *condition) {
  Exprs merged = {0}, indices = {0};
  PUSH(context, indices, index);
  EACH (state, fold->states) {
    Expr *term = repaired(context, fold, part, merged);
    PUSH(context, merged, expr_reduce(context, state->reduction->reducer, indices, condition, term));
  }
  return merged;
}

Exprs fold_merge(Context *context, const Fold *fold, const Exprs *parts, int count) {
  Exprs merged = {0};
  EACH (state, fold->states) {
    Expr *value = repaired(context, fold, parts[0], merged);
    for (int k = 1; k < count; k++)
      value = reducer_combine(context, state->reduction->reducer, value,
                              repaired(context, fold, parts[k], merged));
    PUSH(context, merged, value);
  }
  return merged;
}
