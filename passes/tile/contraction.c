#include "passes/tile/contraction.h"

#include "ir/tile/tile.h"
#include "passes/normal/terms.h"
#include "passes/tile/indices.h"

#include <math.h>

static void gather_factors(Context *context, Expr *e, Exprs *factors) {
  bool is_square = e->op == OP_MULTIPLY && e->operands[0] == e->operands[1];
  if (e->op == OP_MULTIPLY && !is_square) {
    gather_factors(context, e->operands[0], factors);
    gather_factors(context, e->operands[1], factors);
  } else if (e->op == OP_DIVIDE && e->operands[0]->op != OP_CONSTANT) {
    gather_factors(context, e->operands[0], factors);
    PUSH(context, *factors, expr_divide(context, expr_float(context, 1), e->operands[1]));
  } else {
    PUSH(context, *factors, e);
  }
}

static Exprs only_in(Context *context, const Expr *side, const Expr *other, Exprs bound) {
  return exprs_minus(context, exprs_minus(context, side->free, other->free), bound);
}

static double points(const Setting *setting, Exprs indices) {
  double count = 1;
  EACH (index, indices)
    if (expr_is_index(*index))
      count *= (double)larger(typical_length(setting, *index), 1) + 0.01;
  return count;
}

static bool covers(const Expr *side, const Expr *e) {
  return exprs_within(e->free, side->free);
}

Exprs indices_to_mask(Context *context, const Expr *reduction, const Expr *test) {
  return exprs_minus(context, test->free,
                     exprs_minus(context, reduce_indices(reduction), reduce_term(reduction)->free));
}

// The side that cannot be zeroed where the condition fails, if just one cannot; else -1. A NaN there reaches
// the sum, and the statistics of a row with no terms are NaN, so it should hold as few factors as it can.
static int unmasked_side(const Expr *condition, Expr *const sides[2]) {
  return covers(sides[0], condition) == covers(sides[1], condition) ? -1 : covers(sides[0], condition);
}

// Joins every other factor to one of two seeds. Of two sides that would do, the masked one is safer; else one
// that is computed anyway is cheaper, and then the smaller.
static void grow_sides(const Setting *setting, const Expr *condition, Exprs factors, int first, int second,
                       Expr *sides[2]) {
  sides[0] = factors.items[first];
  sides[1] = factors.items[second];
  for (int i = 0; i < factors.count; i++) {
    Expr *factor = factors.items[i];
    if (i == first || i == second)
      continue;
    int side = points(setting, sides[1]->free) < points(setting, sides[0]->free);
    if (!plain_read(sides[0]) != !plain_read(sides[1]))
      side = plain_read(sides[0]) != NULL;
    if (unmasked_side(condition, sides) >= 0)
      side = !unmasked_side(condition, sides);
    if (covers(sides[0], factor) != covers(sides[1], factor))
      side = covers(sides[1], factor);
    sides[side] = expr_multiply(setting->context, sides[side], factor);
  }
}

// How many times each loaded element is used; 0 if the sides make no contraction.
static double reuse(const Setting *setting, Expr *reduction, Expr *const sides[2]) {
  Context *context = setting->context;
  Exprs bound = reduce_indices(reduction);
  EACH (conjunct, expr_conjuncts(context, reduce_condition(reduction))) {
    Exprs masked = indices_to_mask(context, reduction, *conjunct);
    if (!exprs_within(masked, sides[0]->free) && !exprs_within(masked, sides[1]->free))
      return 0;
  }
  Exprs rows = only_in(context, sides[0], sides[1], bound),
        columns = only_in(context, sides[1], sides[0], bound);
  if (!rows.count || !columns.count || !expr_uses_any(sides[0], bound) || !expr_uses_any(sides[1], bound))
    return 0;
  return 1 / (1 / points(setting, rows) + 1 / points(setting, columns));
}

static bool holds_sum(Context *context, Expr *e, Exprs varying) {
  EACH (node, expr_nodes(context, e))
    if (is_reduction(*node, REDUCE_SUM) && expr_uses_any(*node, varying) &&
        reduce_term(*node)->op == OP_MULTIPLY)
      return true;
  return false;
}

// Higher for indices that are further inside in the result, and highest for those that are not in it.
static int lateness(const Setting *setting, const Nest *nest, Exprs indices) {
  const Write *write = nest->writes.items;
  EACH (other, nest->writes)
    write = other->indices.count > write->indices.count ? other : write;
  int latest = 0, inner = placement_of(setting->memory, write->tensor)->inner_axis;
  EACH (index, indices) {
    int rank = MAX_RANK + 1;
    for (int axis = 0; axis < write->subscripts.count; axis++)
      if (expr_uses(write->subscripts.items[axis], *index))
        rank = axis == inner ? MAX_RANK : axis;
    latest = *index != nest->step && rank > latest ? rank : latest;
  }
  return latest;
}

void swap_sides(Contraction *contraction) {
  Contraction old = *contraction;
  for (int side = 0; side < 2; side++) {
    contraction->sides[side] = old.sides[!side];
    contraction->own[side] = old.own[!side];
    contraction->types[side] = old.types[!side];
    contraction->is_scaled[side] = old.is_scaled[!side];
    contraction->peaks[side] = old.peaks[!side];
  }
}

static void describe(const Setting *setting, const Nest *nest, Expr *reduction, Contraction *c) {
  Context *context = setting->context;
  Exprs bound = reduce_indices(reduction);
  for (int side = 0; side < 2; side++)
    c->own[side] = only_in(context, c->sides[side], c->sides[1 - side], bound);
  c->batch = exprs_minus(context, reduction->free, exprs_joined(context, c->own[0], c->own[1]));
  choose_dot_types(setting, reduction, c);
  bool chained[] = {holds_sum(context, c->sides[0], bound), holds_sum(context, c->sides[1], bound)};
  c->is_chained = chained[0] || chained[1];
  if (chained[0] != chained[1] ? chained[1]
                               : lateness(setting, nest, c->own[0]) > lateness(setting, nest, c->own[1]))
    swap_sides(c);
}

// A side that is only read can be copied ahead, straight to where the tensor cores take it.
static int plain_sides(Expr *const sides[2]) {
  return (plain_read(sides[0]) != NULL) + (plain_read(sides[1]) != NULL);
}

// The elements that must be scaled for the tensor cores to take these sides; infinite if they cannot.
static double scaled_points(const Setting *setting, Expr *reduction, Expr *const sides[2]) {
  Contraction trial = {.sides = {sides[0], sides[1]}};
  choose_dot_types(setting, reduction, &trial);
  double count = trial.suits_tensor_cores ? 0 : INFINITY;
  for (int side = 0; side < 2; side++)
    count += trial.is_scaled[side] ? points(setting, sides[side]->free) : 0;
  return count;
}

static int unmasked_factors(Context *context, const Expr *reduction, Expr *const sides[2]) {
  Exprs factors = {0};
  int side = unmasked_side(reduce_condition(reduction), sides);
  if (side >= 0)
    gather_factors(context, sides[side], &factors);
  return factors.count;
}

static bool is_better(const Setting *setting, Expr *reduction, Expr *const sides[2], Expr *const others[2]) {
  int exposed = unmasked_factors(setting->context, reduction, sides) -
                unmasked_factors(setting->context, reduction, others);
  if (exposed)
    return exposed < 0;
  if (plain_sides(sides) != plain_sides(others))
    return plain_sides(sides) > plain_sides(others);
  return scaled_points(setting, reduction, sides) < scaled_points(setting, reduction, others);
}

Contraction *contraction_of(const Setting *setting, const Nest *nest, Expr *reduction) {
  enum { MOST_SEEDS = 12 };
  if (!is_reduction(reduction, REDUCE_SUM))
    return NULL;
  Exprs factors = {0};
  gather_factors(setting->context, reduce_term(reduction), &factors);
  Contraction *best = NEW(setting->context, Contraction);
  double most = 0;
  for (int second = 1; second < factors.count && second < MOST_SEEDS; second++)
    for (int first = 0; first < second; first++) {
      Expr *sides[2];
      grow_sides(setting, reduce_condition(reduction), factors, first, second, sides);
      double uses = reuse(setting, reduction, sides);
      if (uses > most || (uses == most && most > 0 && is_better(setting, reduction, sides, best->sides)))
        *best = (Contraction){.sides = {sides[0], sides[1]}};
      most = uses > most ? uses : most;
    }
  if (most == 0)
    return NULL;
  describe(setting, nest, reduction, best);
  return best;
}

Expr *contractions_guard(const Setting *setting, const Nest *nest) {
  Expr *guard = expr_bool(setting->context, true);
  EACH (node, nest_nodes(setting->context, nest)) {
    const Contraction *contraction =
        (*node)->kind == KIND_INTEGER ? contraction_of(setting, nest, *node) : NULL;
    if (contraction && contraction->guard)
      guard = expr_and(setting->context, guard, contraction->guard);
  }
  return guard;
}
