// Places each reduction in the first fold that can take it, then orders the folds by what they read.
#include "passes/normal/fold.h"

#include "passes/normal/terms.h"

typedef struct FoldGroup FoldGroup;
typedef VECTOR(FoldGroup *) FoldGroups;

struct FoldGroup {
  Fold fold;
  FoldGroups needs;
};

typedef struct {
  Context *context;
  FoldGroups groups;
  Table homes; // the group of each reduction placed so far
} Partition;

static bool reaches(Context *context, FoldGroup *from, const FoldGroup *to, Table *seen) {
  if (from != to && table_add(context, seen, from))
    EACH (need, from->needs)
      if (reaches(context, *need, to, seen))
        return true;
  return from == to;
}

static bool try_join(Partition *partition, FoldGroup *group, Expr *reduction, FoldGroups read) {
  if (!same_exprs(group->fold.indices, reduce_indices(reduction)) ||
      !same_condition(partition->context, group->fold.condition, reduce_condition(reduction)))
    return false;
  Table seen = {0};
  EACH (other, read)
    if (*other != group && reaches(partition->context, *other, group, &seen))
      return false;
  return fold_admit(partition->context, &group->fold, reduction);
}

static void place(Partition *partition, Expr *reduction) {
  Context *context = partition->context;
  FoldGroups read = {0};
  EACH (inner, nodes_of_op(context, reduction, OP_REDUCE))
    if (table_get(&partition->homes, *inner))
      PUSH(context, read, table_get(&partition->homes, *inner));
  FoldGroup *home = NULL;
  for (int k = 0; !home && k < partition->groups.count; k++)
    if (try_join(partition, partition->groups.items[k], reduction, read))
      home = partition->groups.items[k];
  if (!home) {
    home = NEW(context, FoldGroup);
    home->fold = (Fold){.indices = reduce_indices(reduction), .condition = reduce_condition(reduction)};
    fold_admit(context, &home->fold, reduction);
    PUSH(context, partition->groups, home);
  }
  EACH (other, read)
    if (*other != home)
      PUSH(context, home->needs, *other);
  EACH (state, home->fold.states)
    if (!table_get(&partition->homes, state->reduction))
      table_set(context, &partition->homes, state->reduction, home);
}

static void emit(Context *context, FoldGroup *group, Table *emitted, Folds *folds) {
  if (!table_add(context, emitted, group))
    return;
  EACH (need, group->needs)
    emit(context, *need, emitted, folds);
  Fold *fold = NEW(context, Fold);
  *fold = (Fold){.indices = group->fold.indices, .condition = group->fold.condition};
  for (int pivots = 1; pivots >= 0; pivots--)
    EACH (state, group->fold.states)
      if (state->is_pivot == pivots)
        PUSH(context, fold->states, *state);
  PUSH(context, *folds, fold);
}

Folds derive_folds(Context *context, Exprs reductions) {
  Partition partition = {.context = context};
  Table seen = {0};
  Exprs nodes = {0};
  EACH (reduction, reductions)
    expr_collect(context, *reduction, &seen, &nodes);
  EACH (node, nodes)
    if ((*node)->op == OP_REDUCE && CONTAINS(reductions, *node) && !table_get(&partition.homes, *node))
      place(&partition, *node);
  Folds folds = {0};
  Table emitted = {0};
  EACH (group, partition.groups)
    emit(context, *group, &emitted, &folds);
  return folds;
}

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
  Exprs merged = {0}, indices = exprs_of(context, index);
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
