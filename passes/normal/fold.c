// Places each reduction in the first fold that can take it, then orders the folds by what they read.
#include "passes/normal/fold.h"

#include "passes/normal/repair.h"
#include "passes/normal/terms.h"

typedef struct FoldGroup FoldGroup;
typedef VECTOR(FoldGroup *) FoldGroups;

struct FoldGroup {
  Fold fold;
  FoldGroups needs;
  int visited; // by the walk of this number
};

typedef struct {
  Context *context;
  FoldGroups groups;
  Table homes; // the group of each reduction placed so far
  int walks;
} Partition;

static bool reaches(FoldGroup *from, const FoldGroup *to, int walk) {
  if (from == to)
    return true;
  if (from->visited == walk)
    return false;
  from->visited = walk;
  EACH (need, from->needs)
    if (reaches(*need, to, walk))
      return true;
  return false;
}

static FoldGroups groups_read(Partition *partition, Expr *reduction) {
  FoldGroups read = {0};
  Exprs inside = nodes_of_op(partition->context, reduction, OP_REDUCE);
  EACH (inner, inside) {
    FoldGroup *home = table_get(&partition->homes, *inner);
    if (home)
      PUSH(partition->context, read, home);
  }
  return read;
}

static bool try_join(Partition *partition, FoldGroup *group, Expr *reduction, FoldGroups read) {
  if (!same_exprs(group->fold.indices, reduce_indices(reduction)) ||
      !same_condition(partition->context, group->fold.condition, reduce_condition(reduction)))
    return false;
  int walk = ++partition->walks;
  EACH (other, read)
    if (*other != group && reaches(*other, group, walk))
      return false;
  return fold_admit(partition->context, &group->fold, reduction);
}

static void place(Partition *partition, Expr *reduction) {
  Context *context = partition->context;
  FoldGroups read = groups_read(partition, reduction);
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

static void emit(Context *context, FoldGroup *group, int walk, Folds *folds) {
  if (group->visited == walk)
    return;
  group->visited = walk;
  EACH (need, group->needs)
    emit(context, *need, walk, folds);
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
  int walk = ++partition.walks;
  EACH (group, partition.groups)
    emit(context, *group, walk, &folds);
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
