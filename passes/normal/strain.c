// Finds the factors that must stay inside a sum although they do not vary: those that keep its products in
// range. In sum[j] (X[j] / m) ** 2 the terms are at most 1, but X[j] * X[j] may overflow or vanish.
#include "passes/normal/narrow.h"
#include "passes/normal/range.h"
#include "passes/normal/rules.h"

typedef struct {
  Context *context;
  Search *peers;
  Exprs bound;
  Type type;
  Exprs unbounded; // the varying factors that may be huge
  Exprs kept;
  int visits;
} Strain;

// What a part of the product holds.
typedef struct {
  bool is_unbounded; // a varying factor that may be huge
  Exprs loose;       // extreme factors that do not vary
} ProductPart;

static double moderate_magnitude(Type type) {
  return largest_exponent(type) / 3;
}

bool is_extreme_factor(Type float_type, const Expr *e) {
  Magnitude size = magnitude_of(float_type, e);
  return size.high > moderate_magnitude(float_type) || size.low < -moderate_magnitude(float_type);
}

static bool is_squared_by(Expr *peer, const Expr *e) {
  const Expr *term = reduce_term(peer);
  return term->count == 2 && term->operands[0] == e &&
         (term->op == OP_POWER ? is_float_constant(term->operands[1], 2)
                               : term->op == OP_MULTIPLY && term->operands[1] == e);
}

// An exponential that waits for a peer is about to be shifted by its maximum. What a peer squares, as a norm
// does, has only half the range, or the written form would overflow too.
static bool is_bounded_by_peers(Strain *strain, Expr *e) {
  EACH (peer, strain->peers->nodes)
    if (is_squared_by(*peer, e))
      return true;
  return (e->op == OP_EXP || e->op == OP_EXP2) && search_finds(strain->peers, e);
}

static ProductPart leaf_part(Strain *strain, Expr *e, bool divides) {
  ProductPart part = {0};
  Magnitude size = magnitude_of(strain->type, e);
  if (!expr_uses_any(e, strain->bound)) {
    if (is_extreme_factor(strain->type, e))
      PUSH(strain->context, part.loose, e);
  } else if ((divides ? -size.low : size.high) > moderate_magnitude(strain->type) &&
             !is_bounded_by_peers(strain, e)) {
    part.is_unbounded = true;
    exprs_add_once(strain->context, &strain->unbounded, e);
  }
  return part;
}

static ProductPart product_part(Strain *strain, ProductPart a, ProductPart b) {
  ProductPart whole = {.is_unbounded = a.is_unbounded || b.is_unbounded};
  Exprs *list = a.is_unbounded && b.is_unbounded ? &strain->kept : &whole.loose;
  exprs_add_all(strain->context, list, a.loose);
  exprs_add_all(strain->context, list, b.loose);
  return whole;
}

static ProductPart part_of(Strain *strain, Expr *e, bool divides) {
  if (!expr_uses_any(e, strain->bound) || strain->visits++ >= MOST_PATH_STEPS)
    return leaf_part(strain, e, divides);
  if (e->op == OP_NEGATE || (e->op == OP_CAST && e->type == strain->type))
    return part_of(strain, e->operands[0], divides);
  if (live_branch(e, 0))
    return part_of(strain, e->operands[live_branch(e, 0)], divides);
  if (e->op != OP_POWER && e->op != OP_MULTIPLY && e->op != OP_DIVIDE)
    return leaf_part(strain, e, divides);
  ProductPart left = part_of(strain, e->operands[0], divides);
  if (e->op == OP_POWER)
    return product_part(strain, left, left);
  return product_part(strain, left, part_of(strain, e->operands[1], divides != (e->op == OP_DIVIDE)));
}

static bool is_narrow_contraction(const Strain *strain) {
  EACH (a, strain->unbounded)
    EACH (b, strain->unbounded)
      if (indices_cross(*a, *b) && narrow_origins(strain->context, *a) && narrow_origins(strain->context, *b))
        return true;
  return false;
}

Exprs factors_that_keep_range(Search *peers, Exprs bound, Type float_type, Expr *term) {
  Strain strain = {peers->context, peers, bound, .type = float_type};
  part_of(&strain, term, false);
  return strain.kept.count && !is_narrow_contraction(&strain) ? strain.kept : (Exprs){0};
}
