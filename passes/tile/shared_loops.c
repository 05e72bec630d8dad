// Finds the folds that writes can ride in. The cost model and the tiler go by this one list.
#include "passes/normal/fold.h"
#include "passes/normal/ready.h"
#include "passes/normal/terms.h"
#include "passes/tile/indices.h"

static bool can_ride(Context *context, const Write *write, const Fold *fold) {
  Search results = {.context = context};
  EACH (state, fold->states)
    PUSH(context, results.nodes, state->reduction);
  Exprs roots = write_roots(context, write);
  EACH (root, roots)
    if (search_finds(&results, *root))
      return false;
  return exprs_within(fold->indices, write->indices) &&
         exprs_within(expr_conjuncts(context, fold->condition), expr_conjuncts(context, write->condition));
}

// A loop that stays beside this one would read the data a second time anyway.
static bool replaces_all_loops(Context *context, const Nest *nest, Folds folds, const Fold *fold) {
  EACH (other, folds)
    if (*other != fold && have_common_index((*other)->indices, fold->indices))
      return false;
  EACH (write, nest->writes)
    if (have_common_index(write->indices, fold->indices) && !can_ride(context, write, fold))
      return false;
  return true;
}

static SharedLoop loop_of(Context *context, const Fold *fold) {
  SharedLoop loop = {LAST(fold->states).reduction, fold->indices, {0}};
  EACH (state, fold->states)
    exprs_add_all(context, &loop.uses, state->reduction->free);
  return loop;
}

SharedLoops find_shared_loops(Context *context, const Nest *nest, Exprs free_to_loop) {
  SharedLoops loops = {0};
  Folds folds = free_to_loop.count ? derive_folds(context, nest_outer_reductions(context, nest)) : (Folds){0};
  EACH (fold, folds)
    if (exprs_within((*fold)->indices, free_to_loop) && replaces_all_loops(context, nest, folds, *fold))
      PUSH(context, loops, loop_of(context, *fold));
  return loops;
}
