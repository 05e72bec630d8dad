#include "passes/normal/strain.h"

#include "passes/normal/magnitude.h"
#include "passes/normal/narrow.h"

// The search follows paths, not nodes, so it needs a bound.
enum { MAX_VISITS = 256 };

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
  return largest_magnitude(type) / 3;
}

bool is_extreme_factor(Type float_type, const Expr *e) {
  Magnitude size = magnitude_of(float_type, e);
  return size.high > moderate_magnitude(float_type) || size.low < -moderate_magnitude(float_type);
}

static void add_all(Context *context, Exprs *list, Exprs more) {
  EACH (item, more)
    exprs_add_once(context, list, *item);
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
  if (a.is_unbounded && b.is_unbounded) {
    add_all(strain->context, &strain->kept, a.loose);
    add_all(strain->context, &strain->kept, b.loose);
    return whole;
  }
  add_all(strain->context, &whole.loose, a.loose);
  add_all(strain->context, &whole.loose, b.loose);
  return whole;
}

static ProductPart part_of(Strain *strain, Expr *e, bool divides) {
  if (!expr_uses_any(e, strain->bound) || strain->visits++ >= MAX_VISITS)
    return leaf_part(strain, e, divides);
  switch (e->op) {
  case OP_NEGATE: return part_of(strain, e->operands[0], divides);
  case OP_CAST:
    return e->type == strain->type ? part_of(strain, e->operands[0], divides) : leaf_part(strain, e, divides);
  case OP_SELECT:
    return is_float_constant(e->operands[1], 0) || is_float_constant(e->operands[2], 0)
               ? part_of(strain, e->operands[is_float_constant(e->operands[2], 0) ? 1 : 2], divides)
               : leaf_part(strain, e, divides);
  case OP_POWER: {
    ProductPart base = part_of(strain, e->operands[0], divides);
    return product_part(strain, base, base);
  }
  case OP_MULTIPLY:
  case OP_DIVIDE: {
    ProductPart left = part_of(strain, e->operands[0], divides);
    return product_part(strain, left, part_of(strain, e->operands[1], divides != (e->op == OP_DIVIDE)));
  }
  default: return leaf_part(strain, e, divides);
  }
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
