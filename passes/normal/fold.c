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
    if (!table_get(&partition->homes, state->node))
      table_set(context, &partition->homes, state->node, home);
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

Fold *fold_of_reduction(Context *context, Expr *reduction) {
  State state = {reduction, .initial = reducer_identity(context, reduction->reducer, reduction->kind),
                 .term = reduce_term(reduction), .reducer = reduction->reducer, .merge = MERGE_BY_REDUCER};
  if (is_selection(reduction)) {
    // A list holds only orders and positions.
    Expr *result = selection_result(reduction);
    bool is_listed = result == selection_order(reduction) || result == selection_index(reduction);
    state.axes = exprs_of(context, selection_rank(reduction));
    state.merge = is_listed ? MERGE_LISTS : MERGE_NONE;
  }
  Fold *fold = NEW(context, Fold);
  *fold = (Fold){.indices = reduce_indices(reduction), .condition = reduce_condition(reduction)};
  PUSH(context, fold->states, state);
  return fold;
}

Exprs fold_nodes(Context *context, const Fold *fold) {
  Exprs nodes = {0};
  EACH (state, fold->states)
    PUSH(context, nodes, state->node);
  return nodes;
}

bool fold_has_merge(const Fold *fold) {
  EACH (state, fold->states)
    if (state->merge == MERGE_NONE)
      return false;
  return true;
}
