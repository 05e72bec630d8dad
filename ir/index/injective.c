#include "ir/index/injective.h"

// What `e` grows by with each step of the index, made positive if it is a constant; NULL unless that is the
// same at all points.
static Expr *weight_of(Context *context, Expr *e, Expr *index) {
  Expr *rest = expr_replace(context, e, index, expr_integer(context, 0));
  Expr *weight = expr_subtract(context, expr_replace(context, e, index, expr_integer(context, 1)), rest);
  if (weight->free.count || !weight->counts ||
      expr_add(context, rest, expr_multiply(context, weight, index)) != e)
    return NULL;
  return weight->bounds.high < 0 ? expr_negate(context, weight) : weight;
}

// Whether the indices can be put in an order in which each weighs at least as much as all before it span.
static bool are_digits(Context *context, const Facts *facts, Expr *e, Exprs indices, Expr *span) {
  enum { MOST_DIGITS = 5 };
  if (!indices.count || indices.count > MOST_DIGITS)
    return !indices.count;
  EACH (index, indices) {
    Expr *weight = weight_of(context, e, *index);
    if (!weight)
      return false;
    if (proves(context, facts, expr_at_most(context, span, weight)) &&
        are_digits(context, facts, e, exprs_without(context, indices, *index),
                   expr_multiply(context, weight, (*index)->symbol->extent)))
      return true;
  }
  return false;
}

// A quotient and its remainder give what was divided.
static Exprs with_dividends(Context *context, Exprs subscripts) {
  Exprs known = exprs_joined(context, subscripts, (Exprs){0});
  for (int at = 0; at < known.count; at++) {
    const Expr *e = known.items[at];
    if ((e->op != OP_FLOOR_DIVIDE && e->op != OP_MODULO) || !e->operands[1]->counts)
      continue;
    Op other = e->op == OP_MODULO ? OP_FLOOR_DIVIDE : OP_MODULO;
    if (CONTAINS(known, expr_binary(context, other, e->operands[0], e->operands[1])) &&
        e->operands[1]->op == OP_CONSTANT && e->operands[1]->integer)
      exprs_add_once(context, &known, e->operands[0]);
  }
  return known;
}

Exprs ambiguous_indices(Context *context, const Facts *facts, Exprs subscripts, Exprs indices) {
  Expr *one = expr_integer(context, 1);
  Exprs open = {0}, known = with_dividends(context, subscripts);
  EACH (index, indices)
    if (!proves(context, facts, expr_at_most(context, (*index)->symbol->extent, one)))
      PUSH(context, open, *index);
  for (int before = -1; open.count && before != open.count;) {
    before = open.count;
    EACH (subscript, known) {
      Exprs digits = exprs_common(context, open, (*subscript)->free);
      if (are_digits(context, facts, *subscript, digits, one))
        open = exprs_minus(context, open, digits);
    }
  }
  return open;
}
