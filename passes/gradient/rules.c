// The chain rule: how each operation passes its slope on to its operands.
#include "passes/gradient/private.h"
#include "passes/normal/domain.h"
#include "passes/normal/logsumexp.h"
#include "passes/normal/regroup.h"

#include <math.h>

static const Tensor *tensor_read_by(const Expr *e) {
  if (e->op == OP_SYMBOL && e->symbol->role == SYMBOL_SCALAR)
    return e->symbol->tensor;
  return e->op == OP_READ ? e->tensor : NULL;
}

bool gradient_is_active(Backward *backward, Expr *e) {
  if (e->kind != KIND_FLOAT)
    return false;
  if (tensor_read_by(e))
    return table_get(&backward->gradient->active, tensor_read_by(e)) != NULL;
  const void *known = table_get(&backward->activity, e);
  if (known)
    return known == e;
  // Between its steps a remainder rises, and all else that has steps is flat.
  bool is_flat = is_discontinuous(e) && e->op != OP_MODULO, is_active = false;
  for (int i = 0; i < e->count && !is_flat && !is_active; i++)
    is_active = gradient_is_active(backward, e->operands[i]);
  table_set(backward->context, &backward->activity, e, is_active ? (void *)e : backward);
  return is_active;
}

// A node is younger than its operands, so the youngest has all its slopes.
static void enqueue(Backward *backward, Expr *e) {
  int at = backward->queue.count;
  while (at > 0 && backward->queue.items[at - 1]->id > e->id)
    at--;
  INSERT(backward->context, backward->queue, at, e);
}

// Hands `e` a slope that is given at each point of `scope`.
static void send(Backward *backward, Expr *e, Slope slope, Exprs scope) {
  Context *context = backward->context;
  if (!gradient_is_active(backward, e) || expr_is_false(slope.condition))
    return;
  if (tensor_read_by(e)) {
    Slope whole = {exprs_joined(context, slope.indices, scope), thaw(backward, slope.condition),
                   thaw(backward, slope.value)};
    Arrivals *arrivals = TABLE_RECORD(context, &backward->gradient->arrivals, tensor_read_by(e), Arrivals);
    PUSH(context, *arrivals, (Arrival){e, whole});
    return;
  }
  Slopes *slopes = TABLE_RECORD(context, &backward->waiting, e, Slopes);
  if (!slopes->count)
    enqueue(backward, e);
  PUSH(context, *slopes, slope_summed(context, slope, exprs_minus(context, scope, e->free)));
}

static Slope times(Context *context, Slope slope, Expr *factor) {
  slope.value = factors_product(context, factors_of(context, expr_multiply(context, slope.value, factor)));
  return slope;
}

static Slope over(Context *context, Slope slope, Expr *divisor) {
  slope.value = factors_product(context, factors_of(context, expr_divide(context, slope.value, divisor)));
  return slope;
}

static Slope where(Context *context, Slope slope, Expr *condition) {
  slope.condition = expr_and(context, slope.condition, condition);
  return slope;
}

static Expr *square(Context *context, Expr *x) {
  return expr_binary(context, OP_POWER, x, expr_float(context, 2));
}

static Expr *sigmoid_of(Context *context, double factor, Expr *x) {
  return expr_unary(context, OP_SIGMOID, expr_multiply(context, expr_float(context, factor), x));
}

// 1 - tanh(x) ** 2, in a form that does not cancel.
static Expr *tanh_slope(Context *context, Expr *x) {
  return expr_multiply(context, expr_float(context, 4),
                       expr_multiply(context, sigmoid_of(context, 2, x), sigmoid_of(context, -2, x)));
}

static Slope through_function(Backward *backward, Expr *e, Slope slope) {
  Context *context = backward->context;
  Expr *x = e->operands[0], *y = value_of_function(backward, e), *one = expr_float(context, 1);
  switch (e->op) {
  case OP_CAST: return slope;
  case OP_ABS: return times(context, slope, expr_unary(context, OP_SIGN, x));
  case OP_SQRT: return over(context, times(context, slope, expr_float(context, 0.5)), y);
  case OP_RSQRT:
    return over(context, times(context, slope, expr_multiply(context, y, expr_float(context, -0.5))), x);
  case OP_EXP: return times(context, slope, y);
  case OP_EXP2: return times(context, slope, expr_multiply(context, y, expr_float(context, log(2))));
  case OP_EXPM1: return times(context, slope, expr_unary(context, OP_EXP, x));
  case OP_LOG: return over(context, slope, x);
  case OP_LOG2: return over(context, times(context, slope, expr_float(context, 1 / log(2))), x);
  case OP_LOG1P: return over(context, slope, expr_add(context, one, x));
  case OP_SIN: return times(context, slope, expr_unary(context, OP_COS, x));
  case OP_COS: return times(context, slope, expr_negate(context, expr_unary(context, OP_SIN, x)));
  case OP_TAN: return times(context, slope, expr_add(context, one, square(context, y)));
  case OP_TANH:
    return times(context, slope,
                 may_be_too_coarse(backward, x) ? tanh_slope(context, x)
                                                : expr_subtract(context, one, square(context, y)));
  case OP_SIGMOID:
    return times(context, times(context, slope, y),
                 may_be_too_coarse(backward, x) ? sigmoid_of(context, -1, x)
                                                : expr_subtract(context, one, y));
  case OP_ERF:
    slope = times(context, slope, expr_float(context, 2 / sqrt(acos(-1))));
    return times(context, slope, expr_unary(context, OP_EXP, expr_negate(context, square(context, x))));
  default: bug(context, "%s has no derivative", op_name(e->op));
  }
}

// The widest factor that has the indices of `target`, and more, but not all those of `product`; or NULL.
static Expr *factor_between(Product others, const Expr *target, const Expr *product) {
  Expr *widest = NULL;
  EACH (factor, others.numerators) {
    int count = (*factor)->free.count;
    if (count == product->free.count)
      return NULL;
    if (count > (widest ? widest : target)->free.count && exprs_within(target->free, (*factor)->free))
      widest = *factor;
  }
  return widest;
}

static Exprs take_within(Context *context, Exprs *factors, Exprs indices) {
  Exprs taken = {0}, rest = {0};
  EACH (factor, *factors)
    PUSH(context, *(exprs_within((*factor)->free, indices) ? &taken : &rest), *factor);
  *factors = rest;
  return taken;
}

// In p[i,j] / l[i] * V[j,d] the slope of l is summed over d first, as that of p is. Both sums are then
// contractions, and where the two slopes cancel they are made of the same numbers.
static void send_to_factor(Backward *backward, Expr *target, Slope slope, Product others, Expr *product) {
  Context *context = backward->context;
  Expr *between = factor_between(others, target, product);
  if (!between) {
    send(backward, target, times(context, slope, factors_product(context, others)), product->free);
    return;
  }
  Product later = {1, take_within(context, &others.numerators, between->free),
                   take_within(context, &others.divisors, between->free)};
  Exprs dropped = exprs_minus(context, product->free, between->free);
  slope = slope_summed(context, times(context, slope, factors_product(context, others)), dropped);
  send(backward, target, times(context, slope, factors_product(context, later)), between->free);
}

static void through_product(Backward *backward, Expr *e, Slope slope) {
  Context *context = backward->context;
  Product factors = factors_of(context, e);
  for (int i = 0; i < factors.numerators.count; i++) {
    Product others = factors;
    others.numerators = exprs_with_item(context, factors.numerators, i, expr_float(context, 1));
    if (gradient_is_active(backward, factors.numerators.items[i]))
      send_to_factor(backward, factors.numerators.items[i], slope, others, e);
  }
  EACH (divisor, factors.divisors) {
    if (!gradient_is_active(backward, *divisor))
      continue;
    Expr *fall = expr_negate(context, value_of_quotient(backward, e, *divisor));
    Product others = factors_of(context, fall);
    PUSH(context, others.divisors, *divisor);
    send_to_factor(backward, *divisor, slope, others, e);
  }
}

// `e` is its first operand plus `rate` times its second.
static void through_sum(Backward *backward, Expr *e, Slope slope, Expr *rate) {
  send(backward, e->operands[0], slope, e->free);
  send(backward, e->operands[1], times(backward->context, slope, rate), e->free);
}

static void through_power(Backward *backward, Expr *e, Slope slope) {
  Context *context = backward->context;
  Expr *base = e->operands[0], *exponent = e->operands[1], *zero = expr_zero(context, KIND_FLOAT);
  Expr *lower =
      expr_binary(context, OP_POWER, base, expr_subtract(context, exponent, expr_float(context, 1)));
  Slope of_base = times(context, slope, expr_multiply(context, exponent, lower));
  send(backward, base, where(context, of_base, expr_binary(context, OP_NOT_EQUAL, exponent, zero)), e->free);
  Slope of_exponent =
      times(context, slope,
            expr_multiply(context, value_of_function(backward, e), expr_unary(context, OP_LOG, base)));
  send(backward, exponent, where(context, of_exponent, expr_binary(context, OP_NOT_EQUAL, base, zero)),
       e->free);
}

static void through_extreme(Backward *backward, Expr *e, Slope slope) {
  Context *context = backward->context;
  Expr *tie = expr_equal(context, e->operands[0], e->operands[1]);
  slope = times(context, slope, expr_select(context, tie, expr_float(context, 0.5), expr_float(context, 1)));
  for (int i = 0; i < 2; i++) {
    int low = e->op == OP_MAX ? 1 - i : i;
    Expr *wins = expr_at_most(context, e->operands[low], e->operands[1 - low]);
    send(backward, e->operands[i], where(context, slope, wins), e->free);
  }
}

static void through_angle(Backward *backward, Expr *e, Slope slope) {
  Context *context = backward->context;
  Expr *y = e->operands[0], *x = e->operands[1];
  slope = over(context, slope, expr_add(context, square(context, x), square(context, y)));
  send(backward, y, times(context, slope, x), e->free);
  send(backward, x, times(context, slope, expr_negate(context, y)), e->free);
}

// A reduction over the same points as `e`, with a definition of its own if it can have one.
static Expr *beside(Backward *backward, Expr *e, Reducer reducer, Expr *term, const char *suffix) {
  Context *context = backward->context;
  const Definition *definition = backward->definition;
  Expr *reduction = thaw(backward, domain_reduce(context, domain_of(e), reducer, term));
  if (e != definition->value && !gradient_is_safe(backward->gradient, reduction))
    return reduction;
  return gradient_hoist(backward->gradient, reduction, definition->indices,
                        format_string(context, "%s_%s", definition->tensor->name, suffix), definition->place);
}

// At least 1, since a division by it may leave a sum of no terms, and 0 / 0 is NaN.
static Expr *term_count(Backward *backward, Expr *e) {
  Expr *one = expr_integer(backward->context, 1);
  Expr *count = expr_is_true(reduce_condition(e)) ? domain_count(backward->context, NULL, domain_of(e))
                                                  : beside(backward, e, REDUCE_SUM, one, "count");
  return expr_binary(backward->context, OP_MAX, count, one);
}

// The product of all the other terms, without dividing by a zero. Beside one other zero it is 0, but is
// written as a multiple of that zero, which the second derivative needs.
static Expr *other_terms(Backward *backward, Expr *e) {
  Context *context = backward->context;
  Expr *term = reduce_term(e), *zero = expr_zero(context, KIND_FLOAT);
  Expr *is_zero = expr_equal(context, term, zero);
  Expr *rest = beside(backward, e, REDUCE_PRODUCT,
                      expr_select(context, is_zero, expr_float(context, 1), term), "rest");
  Expr *zeros = beside(backward, e, REDUCE_SUM, is_zero, "zeros");
  Expr *both = beside(backward, e, REDUCE_SUM, expr_select(context, is_zero, term, zero), "nothing");
  Expr *of_pair = expr_multiply(context, finite_or_zero(context, rest), expr_subtract(context, both, term));
  Expr *of_zero = expr_select(context, expr_equal(context, zeros, expr_integer(context, 2)), of_pair, zero);
  of_zero = expr_select(context, expr_equal(context, zeros, expr_integer(context, 1)), rest, of_zero);
  return expr_select(context, is_zero, of_zero, expr_divide(context, value_of_function(backward, e), term));
}

// Returns the term, less what has had its slope here.
static Expr *through_scalings(Backward *backward, Expr *sum, Slope slope) {
  Context *context = backward->context;
  Scalings scalings = {0};
  Expr *term = freeze_scalings(backward, sum, &scalings);
  Expr *value = scalings.count ? value_of_mean(backward, sum, term) : NULL;
  if (!value)
    return reduce_term(sum);
  EACH (scaling, scalings)
    send(backward, scaling->part, times(context, times(context, slope, value), scaling->rate), sum->free);
  return term;
}

static void through_reduction(Backward *backward, Expr *e, Slope slope) {
  Context *context = backward->context;
  Expr *term = reduce_term(e), *value = exact_value(backward, e);
  if (e->reducer == REDUCE_SUM)
    term = through_scalings(backward, e, slope);
  slope.condition = condition_within(context, slope.condition, e);
  if (e->reducer == REDUCE_MEAN) {
    slope = over(context, slope, term_count(backward, e));
  } else if (e->reducer == REDUCE_LOGSUMEXP) {
    slope = times(context, slope, expr_unary(context, OP_EXP, expr_subtract(context, term, value)));
  } else if (e->reducer == REDUCE_PRODUCT) {
    slope = times(context, slope, other_terms(backward, e));
  } else if (e->reducer != REDUCE_SUM) {
    Expr *wins = expr_equal(context, term, value);
    slope = where(context, over(context, slope, beside(backward, e, REDUCE_SUM, wins, "ties")), wins);
  }
  send(backward, term, slope, exprs_joined(context, e->free, reduce_indices(e)));
}

static void through(Backward *backward, Expr *e, Slope slope) {
  Context *context = backward->context;
  Expr *const *operands = e->operands;
  switch (e->op) {
  case OP_ADD: through_sum(backward, e, slope, expr_float(context, 1)); break;
  case OP_SUBTRACT: through_sum(backward, e, slope, expr_float(context, -1)); break;
  case OP_MODULO:
    through_sum(backward, e, slope,
                expr_negate(context, expr_binary(context, OP_FLOOR_DIVIDE, operands[0], operands[1])));
    break;
  case OP_SELECT:
    for (int i = 1; i <= 2; i++)
      send(backward, operands[i], where(context, slope, operand_guard(context, e, i)), e->free);
    break;
  case OP_NEGATE:
  case OP_MULTIPLY:
  case OP_DIVIDE: through_product(backward, e, slope); break;
  case OP_POWER: through_power(backward, e, slope); break;
  case OP_MAX:
  case OP_MIN: through_extreme(backward, e, slope); break;
  case OP_ATAN2: through_angle(backward, e, slope); break;
  case OP_REDUCE: through_reduction(backward, e, slope); break;
  default: send(backward, operands[0], through_function(backward, e, slope), e->free);
  }
}

void pass_backward(Gradient *gradient, const Definition *definition, Slope slope) {
  Backward backward = {.gradient = gradient, .context = gradient->context, .definition = definition};
  send(&backward, definition->value, slope, definition->indices);
  while (backward.queue.count) {
    Expr *e = backward.queue.items[--backward.queue.count];
    const Slopes *slopes = table_get(&backward.waiting, e);
    table_set(gradient->context, &backward.waiting, e, NULL);
    // An open sum is closed before a reduction, which would repeat it for every term.
    if (slopes->count == 1 && e->op != OP_REDUCE) {
      through(&backward, e, slopes->items[0]);
      continue;
    }
    Merged merged = slopes_merged(gradient, *slopes, !gradient_is_safe(gradient, e));
    through(&backward, e, slope_within_reach(gradient->context, merged));
  }
}
