// Runs folds step by step as passes/normal/fold.h describes it, in symbols, and has the evaluator compare the
// result.
#include "passes/normal/fold.h"
#include "passes/normal/ready.h"
#include "tests/passes/fuse/trial.h"

enum { LANES = 2 };

typedef struct {
  Context *context;
  int steps, seed;
  Exprs reductions, results;
} Stepping;

// The points of a fold that one step gives to one lane, or to all if `lane` is negative.
static Expr *subset(Stepping *stepping, const Fold *fold, int step, int lane) {
  Context *context = stepping->context;
  Expr *index = LAST(fold->indices);
  Expr *mixed =
      expr_multiply(context, expr_add(context, index, expr_integer(context, stepping->seed)), index);
  mixed = expr_binary(context, OP_MODULO, mixed, expr_integer(context, 13 + stepping->seed));
  Expr *home = expr_binary(context, OP_MODULO, mixed, expr_integer(context, stepping->steps));
  Expr *chosen = expr_binary(context, OP_EQUAL, home, expr_integer(context, step));
  if (lane >= 0) {
    Expr *parity = expr_binary(context, OP_MODULO, index, expr_integer(context, LANES));
    chosen = expr_and(context, chosen, expr_binary(context, OP_EQUAL, parity, expr_integer(context, lane)));
  }
  return expr_and(context, chosen, fold->condition);
}

static Exprs take_step(Stepping *stepping, const Fold *fold, Exprs values, int step, int lane) {
  Context *context = stepping->context;
  Exprs from = {0};
  Exprs to = {0};
  for (int k = 0; k < values.count; k++) {
    PUSH(context, from, fold->states.items[k].before);
    PUSH(context, to, values.items[k]);
  }
  Exprs next = {0};
  EACH (state, fold->states) {
    Reducer reducer = state->reducer;
    Expr *so_far = expr_substitute(context, state->repair ? state->repair : state->before, from, to);
    Expr *points = subset(stepping, fold, step, state->is_pivot ? -1 : lane);
    Expr *joined =
        expr_reduce(context, reducer, fold->indices, points, expr_substitute(context, state->term, from, to));
    PUSH(context, next, reducer_combine(context, reducer, so_far, joined));
    if (state->is_pivot) {
      PUSH(context, from, state->running);
      PUSH(context, to, LAST(next));
    }
  }
  return next;
}

static void run_fold(Stepping *stepping, const Fold *fold) {
  Context *context = stepping->context;
  Exprs lanes[LANES] = {0};
  for (int lane = 0; lane < LANES; lane++) {
    EACH (state, fold->states)
      PUSH(context, lanes[lane], state->initial);
    for (int step = 0; step < stepping->steps; step++)
      lanes[lane] = take_step(stepping, fold, lanes[lane], step, lane);
  }
  for (int k = 0; k < fold->states.count; k++) {
    const State *state = &fold->states.items[k];
    Expr *result = lanes[0].items[k];
    if (!state->is_pivot)
      result = reducer_combine(context, state->reducer, result, lanes[1].items[k]);
    PUSH(context, stepping->reductions, state->node);
    PUSH(context, stepping->results, result);
  }
}

static Expr *use_results(Context *context, Expr *e, void *state) {
  Stepping *stepping = state;
  return expr_substitute(context, e, stepping->reductions, stepping->results);
}

void trial_check_steps(Trial *trial, int steps, int seed) {
  Context *context = trial->context;
  Nests stepped = {0};
  EACH (nest, trial->plan.nests) {
    Nest *centred = centre_nest(context, *nest, nest_indices(context, *nest));
    Folds folds = derive_folds(context, nest_outer_reductions(context, centred));
    Stepping stepping = {context, steps, .seed = seed};
    EACH (fold, folds)
      run_fold(&stepping, *fold);
    PUSH(context, stepped, nest_map(context, centred, use_results, &stepping));
  }
  trial_check(trial, stepped);
}
