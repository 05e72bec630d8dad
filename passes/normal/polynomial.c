#include "passes/normal/polynomial.h"

#include "passes/normal/logsumexp.h"
#include "passes/normal/terms.h"

int polynomial_multiply(Polynomial *polynomial, Expr *factor) {
  if (polynomial->degree == MAX_DEGREE)
    return -1;
  polynomial->degree++;
  int at = 0;
  while (at < polynomial->count && polynomial->factors[at] != factor)
    at++;
  if (at == polynomial->count)
    polynomial->factors[polynomial->count++] = factor;
  polynomial->powers[at]++;
  return at;
}

Expr *polynomial_term(Context *context, const Polynomial *polynomial) {
  Exprs factors = {0};
  for (int k = 0; k < polynomial->count; k++)
    for (int power = 0; power < polynomial->powers[k]; power++)
      PUSH(context, factors, polynomial->factors[k]);
  exprs_sort(factors); // so that equal polynomials are one node
  Expr *term = NULL;
  EACH (factor, factors)
    term = product_join(context, term, *factor);
  return product_value(context, product_join(context, polynomial->base, term));
}

bool polynomial_next_lower(const Polynomial *whole, Polynomial *lower) {
  for (int k = 0; k < whole->count; k++) {
    if (lower->powers[k]-- > 0)
      return true;
    lower->powers[k] = whole->powers[k];
  }
  return false;
}

Expr *polynomial_share(Context *context, const Polynomial *whole, const Polynomial *lower, Expr *const *steps,
                       Expr *scale, Expr *moment) {
  Expr *step = NULL;
  double choices = 1;
  for (int k = 0; k < whole->count; k++)
    for (int taken = 0; taken < whole->powers[k] - lower->powers[k]; taken++) {
      choices = choices * (whole->powers[k] - taken) / (taken + 1);
      moment = product_join(context, step, moment);
      step = steps[k];
    }
  return product_join(context, product_join(context, scale, step), scaled(context, choices, moment));
}

Expr *centre_on_mean(Context *context, Domain domain, Expr *x) {
  Expr *one = expr_integer(context, 1);
  Expr *count = expr_binary(context, OP_MAX, domain_reduce(context, domain, REDUCE_SUM, one), one);
  return product_divide(context, domain_reduce(context, domain, REDUCE_SUM, x),
                        expr_widen(context, KIND_FLOAT, count));
}

static bool is_running_mean(Context *context, Expr *e, Exprs *pivots) {
  Expr *sum = e->operands[0];
  if (!is_reduction(sum, REDUCE_SUM) || e != centre_on_mean(context, domain_of(sum), reduce_term(sum)))
    return false;
  exprs_add_once(context, pivots, sum);
  exprs_add_once(context, pivots,
                 domain_reduce(context, domain_of(sum), REDUCE_SUM, expr_integer(context, 1)));
  return true;
}

bool is_centre(Context *context, Expr *e, Exprs *pivots) {
  Expr **operands = e->operands;
  if (e->kind != KIND_FLOAT)
    return false;
  switch (e->op) {
  case OP_DIVIDE: return is_running_mean(context, e, pivots);
  case OP_SELECT:
    exprs_add_once(context, pivots, without_finite_test(e));
    return is_max_or_min(without_finite_test(e));
  case OP_NEGATE: return is_centre(context, operands[0], pivots);
  case OP_ADD:
  case OP_SUBTRACT: return is_centre(context, operands[0], pivots) && is_centre(context, operands[1], pivots);
  case OP_MULTIPLY:
    return (operands[0]->op == OP_CONSTANT && is_centre(context, operands[1], pivots)) ||
           (operands[1]->op == OP_CONSTANT && is_centre(context, operands[0], pivots));
  default: return false;
  }
}
