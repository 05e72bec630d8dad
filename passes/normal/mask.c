// Finds the masks that are written as values, so that they can be a reduction's condition and save its work.
#include "passes/normal/implied.h"
#include "passes/normal/key_tests.h"
#include "passes/normal/rules.h"

#include <math.h>

typedef struct {
  Context *context;
  const Facts *facts;
  Unmasked result;
  bool is_sum;
  Search peers;
  int visits;
} Masking;

static bool a_peer_has(Masking *masking, Expr *conjunct) {
  EACH (peer, masking->peers.nodes)
    if (exprs_find(expr_conjuncts(masking->context, reduce_condition(*peer)), conjunct) >= 0)
      return true;
  return false;
}

// Whether it tests keys, and the whole mask keeps those within two ends.
static bool makes_a_hull(const Masking *masking, Expr *mask, const Expr *conjunct) {
  Context *context = masking->context;
  Domain domain = masking->result.domain;
  domain.condition = expr_and(context, domain.condition, mask);
  EACH (index, domain.indices) {
    KeyTests tests = key_tests_of(context, domain, *index);
    EACH (test, tests)
      if (test->conjunct == conjunct && give_two_ends(context, tests, domain.condition, *index))
        return true;
  }
  return false;
}

// A condition is worth having if it is cheap to test. One on floats seldom skips a tile, so a sum takes it
// only to keep company with a peer, or for a hull.
static bool suits_condition(Masking *masking, Expr *mask, Expr *conjunct) {
  Exprs bound = masking->result.domain.indices;
  if (masking->is_sum && masking->peers.nodes.count)
    return a_peer_has(masking, conjunct);
  EACH (node, expr_nodes(masking->context, conjunct)) {
    bool costly = (*node)->op == OP_REDUCE || (*node)->op == OP_SCAN;
    if ((costly || (masking->is_sum && (*node)->kind == KIND_FLOAT)) && expr_uses_any(*node, bound))
      return masking->is_sum && makes_a_hull(masking, mask, conjunct);
  }
  if (masking->is_sum)
    return expr_uses_any(conjunct, bound);
  return !peers_of(masking->context, conjunct, bound).nodes.count;
}

// Takes what it can of a mask, and returns the rest.
static Expr *take_mask(Masking *masking, Expr *mask) {
  Context *context = masking->context;
  Unmasked *result = &masking->result;
  Expr *rest = expr_bool(context, true);
  Exprs known = expr_conjuncts(context, result->domain.condition);
  mask = with_bounds_shown(context, masking->facts, result->domain.indices,
                           expr_without_conjuncts(context, mask, known));
  EACH (conjunct, expr_conjuncts(context, mask)) {
    if (CONTAINS(known, *conjunct) || proves(context, masking->facts, *conjunct))
      continue;
    if (suits_condition(masking, mask, *conjunct))
      result->domain.condition = expr_and(context, result->domain.condition, *conjunct);
    else if (masking->is_sum && !expr_uses_any(*conjunct, result->domain.indices))
      result->outside = expr_and(context, result->outside, *conjunct);
    else
      rest = expr_and(context, rest, *conjunct);
  }
  return rest;
}

static bool only_pads(Context *context, Expr *mask, Expr *value) {
  if (value->op == OP_TO_FLOAT)
    value = value->operands[0];
  if (value->op != OP_READ)
    return false;
  Expr *in_range = read_in_range(context, value->tensor, value->operands);
  return exprs_within(expr_conjuncts(context, mask), expr_conjuncts(context, in_range));
}

static Expr *strip_infinite(Masking *masking, Expr *e, double infinity);
static Expr *strip_zero(Masking *masking, Expr *product);

// For select(mask, value, filler), with the branches in either order.
static Expr *strip_select(Masking *masking, Expr *e, double filler) {
  Context *context = masking->context;
  int live = live_branch(e, filler);
  Expr *mask = live == 1 ? e->operands[0] : expr_not(context, e->operands[0]), *value = e->operands[live];
  if (only_pads(context, mask, value))
    return e;
  Expr *rest = take_mask(masking, mask);
  value = filler == 0 ? strip_zero(masking, value) : strip_infinite(masking, value, filler);
  return expr_select(context, rest, value, expr_float(context, filler));
}

static Expr *strip_from_sum(Masking *masking, Expr *e, double infinity) {
  Expr *left = strip_infinite(masking, e->operands[0], infinity);
  Expr *right = strip_infinite(masking, e->operands[1], e->op == OP_ADD ? infinity : -infinity);
  return expr_binary(masking->context, e->op, left, right);
}

static bool keeps_infinity(const Expr *multiplier) {
  return multiplier->op == OP_CONSTANT ? isnormal(multiplier->real)
                                       : !multiplier->free.count && never_negative(multiplier);
}

static Expr *strip_from_multiple(Masking *masking, Expr *e, double infinity) {
  int masked = e->op == OP_MULTIPLY && keeps_infinity(e->operands[0]);
  Expr *multiplier = e->operands[!masked];
  if (!keeps_infinity(multiplier))
    return e;
  bool flips = multiplier->op == OP_CONSTANT && multiplier->real < 0;
  Expr *rest = strip_infinite(masking, e->operands[masked], flips ? -infinity : infinity);
  return expr_binary(masking->context, e->op, rest, multiplier);
}

static Expr *strip_infinite(Masking *masking, Expr *e, double infinity) {
  Context *context = masking->context;
  if (e->kind != KIND_FLOAT || masking->visits++ >= MOST_PATH_STEPS)
    return e;
  if (live_branch(e, infinity))
    return strip_select(masking, e, infinity);
  switch (e->op) {
  case OP_ADD:
  case OP_SUBTRACT: return strip_from_sum(masking, e, infinity);
  case OP_MULTIPLY:
  case OP_DIVIDE: return strip_from_multiple(masking, e, infinity);
  case OP_NEGATE: return expr_negate(context, strip_infinite(masking, e->operands[0], -infinity));
  case OP_CAST:
    return type_info(e->type)->saturates
               ? e
               : expr_cast(context, e->type, strip_infinite(masking, e->operands[0], infinity));
  default: return e;
  }
}

static Expr *strip_from_factor(Factor factor, void *state) {
  Masking *masking = state;
  Context *context = masking->context;
  Expr *e = factor.value;
  if (factor.divides || !expr_uses_any(e, masking->result.domain.indices) ||
      masking->visits++ >= MOST_PATH_STEPS)
    return e;
  if (e->op == OP_EXP || e->op == OP_EXP2)
    return expr_unary(context, e->op, strip_infinite(masking, e->operands[0], -INFINITY));
  Expr *mask = expr_unwidened(e);
  if (mask->kind == KIND_BOOL) {
    Expr *rest = take_mask(masking, mask);
    return rest == mask ? e : expr_widen(context, KIND_FLOAT, rest);
  }
  return live_branch(e, 0) ? strip_select(masking, e, 0) : e;
}

static bool opens_around_mask(Expr *e, void *state) {
  Masking *masking = state;
  return e->op != OP_SELECT && expr_uses_any(e, masking->result.domain.indices);
}

static Expr *strip_zero(Masking *masking, Expr *product) {
  ProductWalk walk = {masking->context, opens_around_mask, strip_from_factor, .state = masking};
  return product_value(masking->context, product_map(&walk, product));
}

Unmasked unmask_sum(Context *context, const Facts *facts, Domain domain, Expr *term) {
  Masking masking = {context, facts, {domain, term, expr_bool(context, true)}, .is_sum = true};
  masking.peers = peers_of(context, term, domain.indices);
  masking.result.term = strip_zero(&masking, term);
  // The same conjuncts in another order would make another node of an equal maximum.
  EACH (peer, masking.peers.nodes)
    if (same_condition(context, reduce_condition(*peer), masking.result.domain.condition))
      masking.result.domain.condition = reduce_condition(*peer);
  return masking.result;
}

Unmasked unmask_extreme(Context *context, const Facts *facts, Domain domain, Expr *term, double infinity) {
  Masking masking = {context, facts, {domain, term, expr_bool(context, true)}, .is_sum = false};
  masking.result.term = strip_infinite(&masking, term, infinity);
  return masking.result;
}
