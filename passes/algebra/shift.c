#include "passes/algebra/shift.h"

#include <math.h>

static const double LN2 = 0.693147180559945309417;

// The whole power of its operand that exp(addend) is, or 0.
static int power_of_logarithm(Addend addend) {
  if ((addend.atom->op != OP_LOG && addend.atom->op != OP_LOG2) || !never_negative(addend.atom->operands[0]))
    return 0;
  double power = addend.atom->op == OP_LOG2 ? addend.weight / LN2 : addend.weight;
  return fabs(fabs(power) - 1) < 1e-15 ? (power > 0 ? 1 : -1) : 0;
}

static Expr *exponential_of(Context *context, Addends exponent, Expr *top) {
  Expr *product = NULL;
  EACH (addend, exponent) {
    int power = power_of_logarithm(*addend);
    if (power) {
      Expr *operand = addend->atom->operands[0];
      product =
          power > 0 ? product_join(context, product, operand) : product_divide(context, product, operand);
      addend->weight = 0;
    }
  }
  Expr *rest = addends_value(context, exponent);
  // If everything cancels, what is left is still NaN for an infinite maximum, as the written form is.
  if (!rest && !product)
    rest = expr_subtract(context, top, top);
  return product_join(context, product, rest ? expr_unary(context, OP_EXP, rest) : NULL);
}

bool shift_exponential(Search *peers, Domain domain, Type exact, Factor factor, Shifted *shifted) {
  Context *context = peers->context;
  Expr *e = factor.value;
  if ((e->op != OP_EXP && e->op != OP_EXP2) || !expr_uses_any(e, domain.indices))
    return false;
  Expr *exponent = factor.divides ? expr_unary(context, OP_NEGATE, e->operands[0]) : e->operands[0];
  Separation parts = separate_offset(peers, domain.indices, exact, exponent);
  if (!parts.offset.count)
    return false;
  double base = e->op == OP_EXP2 ? LN2 : 1;
  double scale = base;
  Expr *x = strip_scale(context, parts.rest, &scale);
  Expr *top = domain_reduce(context, domain, REDUCE_MAX, x);
  // What a select leaves out may be anything, so only the user's own maximum may look at it.
  if (factor.gated && exprs_find(peers->nodes, top) < 0)
    return false;
  Addends left = {0};
  addends_add(context, &left, scale, top);
  EACH (addend, parts.offset)
    addends_add(context, &left, base * addend->weight, addend->atom);
  *shifted = (Shifted){expr_exp_below(context, x, top, scale), top, exponential_of(context, left, top)};
  return true;
}
