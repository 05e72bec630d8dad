// exp(c - r) = exp(c - M) * exp(M - r), where M is the maximum of c. The first factor cannot overflow and can
// be repaired as M grows; the second does not vary along the reduction, and M cancels in it symbolically.
#include "passes/normal/logsumexp.h"
#include "passes/normal/rules.h"

#include <math.h>

static const double LN2 = 0.693147180559945309417;

// The whole power of its operand that exp(addend) is, or 0.
static int power_of_logarithm(Addend addend) {
  if ((addend.atom->op != OP_LOG && addend.atom->op != OP_LOG2) || !never_negative(addend.atom->operands[0]))
    return 0;
  double power = addend.atom->op == OP_LOG2 ? addend.weight / LN2 : addend.weight;
  return fabs(fabs(power) - 1) < 1e-15 ? (power > 0 ? 1 : -1) : 0;
}

// One at a time and in the written order, in which the maximum cancels before anything small is added. What
// has the weight of the first is taken before the scale, as it was written if the weights are equal.
static Expr *sum_in_order(Context *context, Addends addends) {
  Expr *sum = NULL;
  double unit = 0;
  EACH (addend, addends) {
    if (addend->weight == 0)
      continue;
    if (sum && fabs(addend->weight) != fabs(unit)) {
      sum = scaled(context, unit, sum);
      unit = 1;
    }
    unit = sum ? unit : addend->weight;
    Expr *term = scaled(context, fabs(addend->weight / unit), addend->atom);
    sum = sum_join(context, addend->weight / unit < 0 ? OP_SUBTRACT : OP_ADD, sum, term);
  }
  return sum ? scaled(context, unit, sum) : NULL;
}

static Expr *exponential_of(Context *context, Addends exponent, Expr *top) {
  Expr *product = NULL;
  EACH (addend, exponent) {
    int power = power_of_logarithm(*addend);
    if (power) {
      product = apply_factor(context, product, (Factor){addend->atom->operands[0], .divides = power < 0});
      addend->weight = 0;
    }
  }
  Expr *rest = sum_in_order(context, exponent);
  // If everything cancels, what is left is still NaN for an infinite maximum, as the written form is.
  if (!rest && !product)
    rest = expr_subtract(context, top, top);
  return product_join(context, product, rest ? expr_unary(context, OP_EXP, rest) : NULL);
}

static bool has_maximum_among(Search *peers, Domain domain, Expr *e) {
  double scale = 1;
  Expr *x = strip_scale(peers->context, e, &scale);
  return exprs_find(peers->nodes, domain_reduce(peers->context, domain, REDUCE_MAX, x)) >= 0;
}

Separation separate_shift(Search *peers, Domain domain, Type exact, Expr *e) {
  Separation parts = separate_offset(peers, domain.indices, exact, e);
  if (!parts.offset.count || (e->op != OP_ADD && e->op != OP_SUBTRACT))
    return parts;
  // Only in (x - r) + y, where r alone holds a peer, was anything written to be added afterwards.
  int position = search_finds(peers, e->operands[1]);
  Expr *difference = e->operands[position], *late = e->operands[!position];
  if (!expr_uses_any(difference, domain.indices) || search_finds(peers, late) ||
      has_maximum_among(peers, domain, parts.rest))
    return parts;
  if (expr_uses_any(late, domain.indices) || (e->op == OP_SUBTRACT && position == 1))
    return (Separation){.rest = e};
  parts = separate_shift(peers, domain, exact, difference);
  if (!parts.offset.count)
    return (Separation){.rest = e};
  addends_add(peers->context, &parts.offset, e->op == OP_ADD ? 1 : -1, late);
  return parts;
}

// Whether `e` is a maximum of `scale * top` and perhaps other values.
static bool is_at_least(Context *context, Expr *e, double scale, Expr *top) {
  e = without_finite_test(e);
  if (e->op == OP_MAX)
    return is_at_least(context, e->operands[0], scale, top) ||
           is_at_least(context, e->operands[1], scale, top);
  double own = 1;
  return strip_scale(context, e, &own) == top && fabs(own - scale) <= 1e-15 * scale;
}

// The first addend is the terms' maximum. It must cancel, and only logarithms of sums of weights be taken
// away.
static bool is_at_most_zero(Context *context, Addends exponent) {
  Addend top = exponent.items[0];
  for (int k = 1; k < exponent.count; k++) {
    Addend addend = exponent.items[k];
    Expr *atom = without_finite_test(addend.atom);
    if (addend.weight == 0)
      continue;
    if (addend.weight < 0 && top.weight > 0 &&
        is_at_least(context, atom, top.weight / -addend.weight, top.atom))
      top.weight = 0;
    else if (addend.weight > 0 || (atom->op != OP_LOG && atom->op != OP_LOG2) ||
             !is_reduction(atom->operands[0], REDUCE_SUM) || !never_negative(atom->operands[0]))
      return false;
  }
  return top.weight == 0;
}

bool shift_exponential(Search *peers, Domain domain, Type exact, Factor factor, Shifted *shifted) {
  Context *context = peers->context;
  Expr *e = factor.value;
  if ((e->op != OP_EXP && e->op != OP_EXP2) || !expr_uses_any(e, domain.indices))
    return false;
  Expr *exponent = factor.divides ? expr_negate(context, e->operands[0]) : e->operands[0];
  Separation parts = separate_shift(peers, domain, exact, exponent);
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
  bool only_shrinks = is_at_most_zero(context, left);
  *shifted =
      (Shifted){expr_exp_below(context, x, top, scale), exponential_of(context, left, top), only_shrinks};
  return true;
}
