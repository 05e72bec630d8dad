// How a running value is corrected when the running values that its terms read have moved.
#include "passes/normal/fold.h"
#include "passes/normal/polynomial.h"
#include "passes/normal/terms.h"

typedef struct {
  Context *context;
  Fold *fold;
  Search states;
  Exprs pivots, running, before; // in step with each other
  Polynomial polynomial;
  Expr *rescale; // the product of the exponentials' corrections
  bool refused;
} Repairing;

static State *fold_state(const Fold *fold, const Expr *reduction) {
  EACH (state, fold->states)
    if (state->node == reduction)
      return state;
  return NULL;
}

// It is named once its place in the fold is known.
static Expr *new_carry(Context *context, Kind kind) {
  Type type = kind == KIND_FLOAT ? TYPE_F32 : kind == KIND_INTEGER ? TYPE_I64 : TYPE_BOOL;
  return expr_symbol(context, (Symbol){.role = SYMBOL_CARRY, .name = "", .type = type});
}

// A repair may be applied to partial results, so what it reads as a moment cannot also be a pivot.
static bool serves_as_moment(const Fold *fold, const State *moment) {
  EACH (state, fold->states)
    if (state->repair && expr_uses(state->repair, moment->before))
      return !moment->is_pivot;
  return false;
}

static bool use_pivot(Repairing *repairing, Expr *reduction) {
  State *state = fold_state(repairing->fold, reduction);
  if (!state || state->repair || serves_as_moment(repairing->fold, state))
    return false;
  state->is_pivot = true;
  PUSH(repairing->context, repairing->pivots, reduction);
  PUSH(repairing->context, repairing->running, state->running);
  PUSH(repairing->context, repairing->before, state->before);
  return true;
}

static Expr *with_running(Repairing *repairing, Expr *e) {
  return expr_substitute(repairing->context, e, repairing->pivots, repairing->running);
}

// The c - P of a factor (c - P) + v, where v reads no state.
static Expr *difference_in(Repairing *repairing, Expr *factor) {
  for (int k = 0; k < 2 && factor->op == OP_ADD; k++)
    if (!search_finds(&repairing->states, factor->operands[k]))
      return factor->operands[!k];
  return factor;
}

static bool use_centre(Repairing *repairing, Expr *factor) {
  Expr *e = difference_in(repairing, factor);
  Exprs pivots = {0};
  if (e->op != OP_SUBTRACT || search_finds(&repairing->states, e->operands[0]) ||
      !is_centre(repairing->context, e->operands[1], &pivots))
    return false;
  EACH (pivot, pivots)
    if (!use_pivot(repairing, *pivot))
      return false;
  return polynomial_multiply(&repairing->polynomial, factor) >= 0;
}

static bool use_shift(Repairing *repairing, Expr *e) {
  Context *context = repairing->context;
  if (e->op != OP_EXP_BELOW)
    return false;
  Expr *top = e->operands[1];
  if (!is_reduction(top, REDUCE_MAX) || reduce_term(top) != e->operands[0] || !use_pivot(repairing, top))
    return false;
  Expr *correction =
      expr_exp_below(context, LAST(repairing->before), LAST(repairing->running), e->operands[2]->real);
  repairing->rescale = product_join(context, repairing->rescale, correction);
  return true;
}

// The normal form has a shifted exponential under a cast only where its shift may change.
static bool opens_dependent(Expr *e, void *state) {
  Repairing *repairing = state;
  if (e->op == OP_SELECT && search_finds(&repairing->states, e->operands[0]))
    return false;
  return search_finds(&repairing->states, e);
}

static Expr *classify_factor(Factor factor, void *state) {
  Repairing *repairing = state;
  if (!search_finds(&repairing->states, factor.value) ||
      (!factor.divides && use_shift(repairing, factor.value)))
    return factor.value;
  repairing->refused |= factor.divides || !use_centre(repairing, factor.value);
  return NULL;
}

static bool add_state(Context *context, Fold *fold, Expr *reduction);

// The moments of lower degree become states too, since the binomial rule reads them.
static bool repair_sum(Repairing *repairing, State *state) {
  Context *context = repairing->context;
  Fold *fold = repairing->fold;
  Polynomial *whole = &repairing->polynomial;
  ProductWalk walk = {context, opens_dependent, classify_factor, .state = repairing};
  whole->base = product_map(&walk, state->term);
  if (repairing->refused)
    return false;
  Expr *steps[MAX_DEGREE];
  for (int k = 0; k < whole->count; k++) {
    Expr *centre = difference_in(repairing, whole->factors[k])->operands[1];
    Expr *before = expr_substitute(context, centre, repairing->pivots, repairing->before);
    steps[k] = expr_subtract(context, before, with_running(repairing, centre));
  }
  state->term = with_running(repairing, state->term);
  state->repair = product_join(context, repairing->rescale, state->before);
  for (Polynomial lower = *whole; polynomial_next_lower(whole, &lower);) {
    Expr *moment =
        domain_reduce(context, domain_of(state->node), REDUCE_SUM, polynomial_term(context, &lower));
    if (moment->op != OP_REDUCE || !add_state(context, fold, moment) || fold_state(fold, moment)->is_pivot)
      return false;
    Expr *share =
        polynomial_share(context, whole, &lower, steps, repairing->rescale, fold_state(fold, moment)->before);
    state->repair = expr_add(context, state->repair, share);
  }
  return true;
}

// min select(x matches its extreme, position, beyond): once the extreme moves, no earlier point matches.
static bool repair_position(Repairing *repairing, State *state) {
  Context *context = repairing->context;
  Expr *term = state->term;
  if (term->op != OP_SELECT || term->kind != KIND_INTEGER ||
      search_finds(&repairing->states, term->operands[1]) || term->operands[2]->free.count ||
      search_finds(&repairing->states, term->operands[2]))
    return false;
  Facts *facts = facts_with(context, NULL, repairing->fold->condition);
  if (!proves(context, facts, expr_at_most(context, term->operands[1], term->operands[2])))
    return false;
  EACH (extreme, repairing->states.nodes) {
    if (!is_max_or_min(*extreme) ||
        term->operands[0] != matches_extreme(context, reduce_term(*extreme), *extreme) ||
        !use_pivot(repairing, *extreme))
      continue;
    Expr *stayed = matches_extreme(context, LAST(repairing->before), LAST(repairing->running));
    state->term = with_running(repairing, term);
    state->repair = expr_select(context, stayed, state->before, term->operands[2]);
    return true;
  }
  return false;
}

static bool add_state(Context *context, Fold *fold, Expr *reduction) {
  if (fold_state(fold, reduction))
    return true;
  Repairing repairing = {.context = context, .fold = fold, .states = {.context = context}};
  EACH (state, fold->states)
    PUSH(context, repairing.states.nodes, state->node);
  State state = fold_of_reduction(context, reduction)->states.items[0];
  state.running = new_carry(context, reduction->kind);
  state.before = new_carry(context, reduction->kind);
  if (search_finds(&repairing.states, reduce_term(reduction))) {
    bool repaired = reduction->reducer == REDUCE_SUM
                        ? reduction->kind == KIND_FLOAT && repair_sum(&repairing, &state)
                        : reduction->reducer == REDUCE_MIN && repair_position(&repairing, &state);
    if (!repaired)
      return false;
  }
  state.running->symbol->name = format_string(context, "running%d", fold->states.count);
  state.before->symbol->name = format_string(context, "before%d", fold->states.count);
  PUSH(context, fold->states, state);
  return true;
}

bool fold_admit(Context *context, Fold *fold, Expr *reduction) {
  Fold trial = {.indices = fold->indices, .condition = fold->condition};
  PUSH_ALL(context, trial.states, fold->states);
  if (!add_state(context, &trial, reduction))
    return false;
  *fold = trial;
  return true;
}
