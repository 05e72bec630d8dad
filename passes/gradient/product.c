// Keeps slopes as tidy products, so that equal factors can be seen and shared.
#include "passes/gradient/private.h"

#include <math.h>

enum { MOST_OPENED = 12 };

bool remove_factor(Exprs *list, const Expr *factor) {
  int position = exprs_find(*list, factor);
  for (int i = position; position >= 0 && i + 1 < list->count; i++)
    list->items[i] = list->items[i + 1];
  list->count -= position >= 0;
  return position >= 0;
}

// Constants are multiplied together only while that stays far from the limits of f32.
static bool absorb_constant(Product *factors, const Expr *e, bool divides) {
  double product = divides ? factors->coefficient / e->real : factors->coefficient * e->real;
  if (!(fabs(product) > 1e-20 && fabs(product) < 1e20))
    return false;
  factors->coefficient = product;
  return true;
}

static void add_factors(Context *context, Product *factors, Expr *e, bool divides, int *budget) {
  if (e->op == OP_CONSTANT && absorb_constant(factors, e, divides))
    return;
  if (e->op == OP_NEGATE) {
    factors->coefficient = -factors->coefficient;
    add_factors(context, factors, e->operands[0], divides, budget);
  } else if ((e->op == OP_MULTIPLY || e->op == OP_DIVIDE) && !divides && (*budget)-- > 0) {
    add_factors(context, factors, e->operands[0], false, budget);
    add_factors(context, factors, e->operands[1], e->op == OP_DIVIDE, budget);
  } else if (!remove_factor(divides ? &factors->numerators : &factors->divisors, e)) {
    PUSH(context, *(divides ? &factors->divisors : &factors->numerators), e);
  }
}

Product factors_of(Context *context, Expr *e) {
  Product factors = {.coefficient = 1};
  int budget = MOST_OPENED;
  add_factors(context, &factors, expr_widen(context, KIND_FLOAT, e), false, &budget);
  return factors;
}

Expr *factors_product(Context *context, Product factors) {
  Expr *product = expr_float(context, 1);
  // Factors that are the same everywhere come last.
  for (int uniform = 0; uniform < 2; uniform++) {
    EACH (factor, factors.numerators) {
      if (((*factor)->free.count == 0) == uniform)
        product = expr_multiply(context, product, *factor);
    }
  }
  product = expr_multiply(context, product, expr_float(context, fabs(factors.coefficient)));
  EACH (divisor, factors.divisors)
    product = expr_divide(context, product, *divisor);
  return factors.coefficient < 0 ? expr_negate(context, product) : product;
}

static Exprs take_common(Context *context, Exprs *a, Exprs *b) {
  Exprs common = {0}, rest = {0};
  EACH (factor, *a) {
    bool is_common = remove_factor(b, *factor);
    PUSH(context, *(is_common ? &common : &rest), *factor);
  }
  *a = rest;
  return common;
}

Expr *slope_plus(Context *context, Expr *a, Expr *b) {
  Product left = factors_of(context, a), right = factors_of(context, b), common = {.coefficient = 1};
  common.numerators = take_common(context, &left.numerators, &right.numerators);
  common.divisors = take_common(context, &left.divisors, &right.divisors);
  if (left.coefficient < 0 && right.coefficient > 0) {
    Product positive = right;
    right = left;
    left = positive;
  }
  Op op = right.coefficient < 0 ? OP_SUBTRACT : OP_ADD;
  right.coefficient = fabs(right.coefficient);
  Expr *sum = expr_binary(context, op, factors_product(context, left), factors_product(context, right));
  PUSH(context, common.numerators, sum);
  return factors_product(context, common);
}
