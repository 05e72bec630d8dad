// Describes scans and recurrences as folds.
#include "passes/normal/fold.h"
#include "passes/normal/terms.h"

static bool split_carry(Expr *e, const Expr *carry, Expr **with, Expr **without) {
  if (e->count != 2 || expr_uses(e->operands[0], carry) == expr_uses(e->operands[1], carry))
    return false;
  int side = expr_uses(e->operands[1], carry);
  *with = e->operands[side];
  *without = e->operands[1 - side];
  return true;
}

// Parts the step into factor * before + term, or into reducer(before, term).
static bool part_step(Context *context, State *state) {
  Expr *step = state->term, *carry = state->before, *with = NULL, *inner = NULL;
  if (!split_carry(step, carry, &with, &state->term))
    return false;
  if (with != carry)
    return step->op == OP_ADD && with->op == OP_MULTIPLY &&
           split_carry(with, carry, &inner, &state->factor) && inner == carry;
  for (state->reducer = REDUCE_SUM; state->reducer <= REDUCE_MIN; state->reducer++)
    if ((step->kind != KIND_BOOL || state->reducer >= REDUCE_MAX) &&
        reducer_combine(context, state->reducer, carry, state->term) == step)
      return true;
  return false;
}

State state_of_scan(Context *context, Expr *scan) {
  State whole = {scan, .initial = scan->operands[1], .before = scan->operands[2], .term = scan->operands[0]};
  State parted = whole;
  parted.merge = MERGE_IN_ORDER;
  return part_step(context, &parted) ? parted : whole;
}

State state_only_where(Context *context, State state, Expr *test) {
  Kind kind = state.node->kind;
  state.term = expr_select(context, test, state.term, reducer_identity(context, state.reducer, kind));
  if (state.factor)
    state.factor = expr_select(context, test, state.factor, reducer_identity(context, REDUCE_PRODUCT, kind));
  return state;
}

static Fold *ordered_fold(Context *context, Expr *index) {
  Fold *fold = NEW(context, Fold);
  *fold = (Fold){exprs_of(context, index), expr_bool(context, true), .is_ordered = true};
  return fold;
}

Fold *fold_of_scans(Context *context, Exprs nodes, Expr *index) {
  Fold *fold = ordered_fold(context, index);
  EACH (node, nodes)
    if ((*node)->op == OP_SCAN && (*node)->operands[3] == index) {
      PUSH(context, fold->states, state_of_scan(context, *node));
      fold->backward = (*node)->backward;
    }
  return fold;
}

State *state_read_by(const Fold *fold, const Expr *e) {
  for (int at = 0; e->op == OP_READ && e->tensor->is_held && at < fold->states.count; at++)
    if (fold->states.items[at].node->tensor == e->tensor)
      return &fold->states.items[at];
  return NULL;
}

int lag_of(Context *context, const Fold *fold, const Expr *read) {
  Expr *step = fold->indices.items[0], *subscript = read->operands[0];
  Expr *lag = expr_subtract(context, expr_uses(subscript, step) ? step : step->symbol->extent, subscript);
  ENSURE(context, lag->op == OP_CONSTANT && lag->integer >= 0);
  return (int)lag->integer;
}

Exprs point_of(const Expr *read) {
  return (Exprs){read->operands + 1, read->count - 1, read->count - 1};
}

Expr *has_begun(Context *context, const Expr *read) {
  return expr_at_most(context, expr_integer(context, 0), read->operands[0]);
}

static bool are_equivalent(Context *context, const Facts *facts, Expr *a, Expr *b) {
  return a == b || (proves(context, facts_with(context, facts, a), b) &&
                    proves(context, facts_with(context, facts, b), a));
}

// For `read else first`: that value along the state's axes, if it could be the initial one.
static Expr *initial_in(Context *context, const Facts *facts, const State *state, Expr *select) {
  Expr *read = select->operands[1], *first = select->operands[2];
  Exprs point = point_of(read), used = exprs_common(context, point, first->free), own = {0};
  if (first->kind != read->kind || used.count != first->free.count || !exprs_within(first->free, used) ||
      expr_holds(first, OP_REDUCE) ||
      !are_equivalent(context, facts, select->operands[0], has_begun(context, read)))
    return NULL;
  EACH (index, used) {
    PUSH(context, own, state->axes.items[exprs_find(point, *index)]);
    if (LAST(own)->symbol->extent != (*index)->symbol->extent)
      return NULL;
  }
  return expr_substitute(context, first, used, own);
}

// The first fallback that can be the initial value becomes it.
static void note_read(Context *context, const Facts *facts, Fold *fold, Expr *node) {
  State *state = state_read_by(fold, node);
  if (state)
    state->lags = (int)larger(state->lags, lag_of(context, fold, node));
  state = node->op == OP_SELECT ? state_read_by(fold, node->operands[1]) : NULL;
  Expr *initial = state ? initial_in(context, facts, state, node) : NULL;
  if (initial && (!state->fallbacks.count || state->initial == initial)) {
    state->initial = initial;
    PUSH(context, state->fallbacks, node);
  }
}

Fold *fold_of_recurrence(Context *context, const Facts *facts, const Nest *nest) {
  Fold *fold = ordered_fold(context, nest->carried);
  EACH (write, nest->writes)
    if (write->tensor->is_held)
      PUSH(context, fold->states,
           (State){read_of_write(context, write), exprs_without(context, write->indices, nest->carried),
                   expr_zero(context, type_kind(write->tensor->type)), .term = write->value});
  EACH (node, nest_nodes(context, nest))
    note_read(context, facts, fold, *node);
  return fold;
}
