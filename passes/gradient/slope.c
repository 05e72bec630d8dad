// Sums of slopes: over indices, and of one slope with another.
#include "ir/expr/random.h"
#include "passes/gradient/private.h"

// Within select(guard, e, fallback), a read needs no proof of what the guard tests.
static bool is_safe_under(Gradient *gradient, Expr *e, Expr *guard) {
  Context *context = gradient->context;
  for (int i = 0; i < e->count; i++) {
    bool has_fallback = e->op == OP_SELECT && i == 1 && e->operands[i]->op == OP_READ;
    if (!(has_fallback ? is_safe_under(gradient, e->operands[i], e->operands[0])
                       : gradient_is_safe(gradient, e->operands[i])))
      return false;
  }
  if (e->op != OP_READ)
    return true;
  Expr *needed = read_in_range(context, e->tensor, e->operands);
  return proves(context, gradient->facts,
                expr_without_conjuncts(context, needed, expr_conjuncts(context, guard)));
}

bool gradient_is_safe(Gradient *gradient, Expr *e) {
  const void *known = table_get(&gradient->safe, e);
  if (known)
    return known == e;
  bool is_safe = is_safe_under(gradient, e, expr_bool(gradient->context, true));
  table_set(gradient->context, &gradient->safe, e, is_safe ? (void *)e : gradient);
  return is_safe;
}

// One reduction, even where the term is itself a plain sum.
static Expr *joined_sum(Context *context, Exprs indices, Expr *condition, Expr *term) {
  if (!indices.count || !is_plain_reduction(term, REDUCE_SUM))
    return expr_reduce(context, REDUCE_SUM, indices, condition, term);
  Exprs inner = reduce_indices(term), fresh = exprs_fresh(context, inner);
  return expr_reduce(context, REDUCE_SUM, exprs_joined(context, indices, fresh), condition,
                     expr_substitute(context, reduce_term(term), inner, fresh));
}

// Takes out the factors that may leave a sum. Under a condition the sum may be empty, and then data that it
// left out must not multiply it.
static Exprs take_uniform(Context *context, Exprs *factors, Exprs indices, Expr *condition) {
  Exprs taken = {0};
  EACH (factor, *factors) {
    bool is_of_sizes = (*factor)->depth <= 4 && !(*factor)->free.count && !expr_holds(*factor, OP_READ);
    if (expr_is_true(condition) ? !expr_uses_any(*factor, indices) : is_of_sizes)
      PUSH(context, taken, *factor);
  }
  *factors = exprs_minus(context, *factors, taken);
  return taken;
}

static Expr *sum_of(Context *context, Exprs indices, Expr *condition, Expr *value) {
  if (!indices.count)
    return expr_select(context, condition, value, expr_zero(context, KIND_FLOAT));
  Product inside = factors_of(context, value), outside = {.coefficient = inside.coefficient};
  inside.coefficient = 1;
  Exprs used = exprs_common(context, indices, exprs_joined(context, value->free, condition->free));
  EACH (index, exprs_minus(context, indices, used))
    PUSH(context, outside.numerators, expr_widen(context, KIND_FLOAT, (*index)->symbol->extent));
  PUSH_ALL(context, outside.numerators, take_uniform(context, &inside.numerators, used, condition));
  outside.divisors = take_uniform(context, &inside.divisors, used, condition);
  PUSH(context, outside.numerators, joined_sum(context, used, condition, factors_product(context, inside)));
  return factors_product(context, outside);
}

Slope slope_summed(Context *context, Slope slope, Exprs dropped) {
  Exprs open = exprs_joined(context, slope.indices, exprs_common(context, dropped, slope.condition->free));
  Exprs closed = exprs_minus(context, dropped, slope.condition->free);
  return (Slope){open, slope.condition, sum_of(context, closed, expr_bool(context, true), slope.value)};
}

// Takes the `picked` conjuncts out of a condition, and returns them, to be tested further in. Those that may
// rely on one of them to stay in range go with them.
static Expr *take_conjuncts(Gradient *gradient, Expr **condition, Exprs picked) {
  Context *context = gradient->context;
  Exprs taken = {0};
  EACH (conjunct, expr_conjuncts(context, *condition))
    if (CONTAINS(picked, *conjunct) || (taken.count && !gradient_is_safe(gradient, *conjunct)))
      PUSH(context, taken, *conjunct);
  *condition = expr_without_conjuncts(context, *condition, taken);
  return expr_conjunction(context, taken);
}

static bool fits_a_factor(Exprs factors, const Expr *e) {
  EACH (factor, factors)
    if (exprs_within(e->free, (*factor)->free))
      return true;
  return false;
}

// The factors of a term that vary with `indices`, if no one of them has the indices of all; else none.
static Exprs contracted_factors(Context *context, Expr *term, Exprs indices) {
  Exprs varying = exprs_using(context, factors_of(context, term).numerators, indices);
  Expr *product = factors_product(context, (Product){1, .numerators = varying});
  return fits_a_factor(varying, product) ? (Exprs){0} : varying;
}

Expr *slope_or_zero(Context *context, Slope slope) {
  return expr_select(context, slope.condition, slope.value, expr_zero(context, KIND_FLOAT));
}

// A test of floats skips no work, and as a condition it would keep the sum from sharing a loop. But as a
// select around the whole product it would spoil a contraction, so it stays if it fits one of the `factors`.
// With `needs_worth`, any test that is not worth a mask goes into the value too.
static Slope with_tests_in_value(Gradient *gradient, Slope slope, Exprs factors, bool needs_worth) {
  Context *context = gradient->context;
  Exprs conjuncts = expr_conjuncts(context, slope.condition), picked = {0};
  EACH (conjunct, conjuncts)
    if ((test_kinds(gradient, *conjunct).tests_floats && !fits_a_factor(factors, *conjunct)) ||
        (needs_worth && !is_worth_a_mask(gradient, *conjunct)))
      PUSH(context, picked, *conjunct);
  Expr *tests = take_conjuncts(gradient, &slope.condition, picked);
  slope.value = expr_select(context, tests, slope.value, expr_zero(context, KIND_FLOAT));
  return slope;
}

Slope slope_within_reach(Context *context, Merged merged) {
  merged.slope.condition = expr_and(context, merged.slope.condition, merged.reach);
  return merged.slope;
}

// A test that fits no factor, as a relu's after a product does, can only zero the slope.
Slope slope_for_sum(Gradient *gradient, Merged merged, Expr *sum) {
  Context *context = gradient->context;
  Exprs factors = contracted_factors(context, reduce_term(sum), reduce_indices(sum));
  if (!factors.count || (is_worth_a_mask(gradient, merged.reach) && fits_a_factor(factors, merged.reach)))
    merged.slope = slope_within_reach(context, merged);
  return factors.count ? with_tests_in_value(gradient, merged.slope, factors, true) : merged.slope;
}

static Merged closed_slope(Gradient *gradient, Slope slope, bool must_be_exact) {
  Context *context = gradient->context;
  Expr *outside = slope.condition;
  Exprs varying = exprs_using(context, expr_conjuncts(context, outside), slope.indices);
  slope.condition = take_conjuncts(gradient, &outside, varying);
  Expr *reach = any_point(gradient, slope.indices, slope.condition, must_be_exact);
  Exprs factors = varying.count ? contracted_factors(context, slope.value, slope.indices) : (Exprs){0};
  slope = with_tests_in_value(gradient, slope, factors, false);
  Expr *value = sum_of(context, slope.indices, slope.condition, slope.value);
  return (Merged){{.condition = outside, .value = value}, reach};
}

typedef VECTOR(Merged *) Groups;

static Groups grouped_by_condition(Gradient *gradient, Slopes slopes, bool must_be_exact) {
  Context *context = gradient->context;
  Groups groups = {0};
  Table by_condition = {0};
  EACH (open, slopes) {
    Merged part = closed_slope(gradient, *open, must_be_exact);
    Merged *group = TABLE_RECORD(context, &by_condition, part.slope.condition, Merged);
    if (group->reach) {
      group->slope.value = slope_plus(context, group->slope.value, part.slope.value);
      group->reach = either_reach(context, group->reach, part.reach);
    } else if (!expr_is_false(part.slope.condition)) {
      *group = part;
      PUSH(context, groups, group);
    }
  }
  return groups;
}

// A random test spares no work, so what a slope under it shares with the others multiplies their sum.
static Expr *plus_tested_slope(Context *context, Expr *total, Slope part) {
  Product left = factors_of(context, total), right = factors_of(context, part.value),
          common = {.coefficient = 1};
  EACH (factor, exprs_common(context, left.numerators, right.numerators))
    if (remove_factor(&right.numerators, *factor) && remove_factor(&left.numerators, *factor))
      PUSH(context, common.numerators, *factor);
  // A sum that is left alone over a scalar would be divided at every point, as a mean is.
  EACH (divisor, exprs_joined(context, right.divisors, (Exprs){0}))
    if (!(*divisor)->free.count && remove_factor(&right.divisors, *divisor))
      PUSH(context, right.numerators, expr_divide(context, expr_float(context, 1), *divisor));
  part.value = factors_product(context, right);
  PUSH(context, common.numerators,
       expr_add(context, factors_product(context, left), slope_or_zero(context, part)));
  return factors_product(context, common);
}

Merged slopes_merged(Gradient *gradient, Slopes slopes, bool must_be_exact) {
  Context *context = gradient->context;
  Groups groups = grouped_by_condition(gradient, slopes, must_be_exact);
  Expr *reach = expr_bool(context, false), *total = expr_zero(context, KIND_FLOAT);
  if (!groups.count)
    return (Merged){{.condition = reach, .value = total}, reach};
  if (groups.count == 1)
    return *groups.items[0];
  // The conjuncts that every condition has, as far as they can be tested first.
  Expr *common = groups.items[0]->slope.condition;
  Exprs first = expr_conjuncts(context, common), shared = first;
  EACH (group, groups)
    shared = exprs_common(context, shared, expr_conjuncts(context, (*group)->slope.condition));
  take_conjuncts(gradient, &common, exprs_minus(context, first, shared));
  Slopes tested = {0};
  EACH (group, groups) {
    Slope part = (*group)->slope;
    part.condition = expr_without_conjuncts(context, part.condition, expr_conjuncts(context, common));
    reach = either_reach(context, reach, expr_and(context, part.condition, (*group)->reach));
    if (is_random_test(part.condition))
      PUSH(context, tested, part);
    else
      total = expr_add(context, total, slope_or_zero(context, part));
  }
  reach = reaches_all_points(gradient, reach) ? expr_bool(context, true) : reach;
  EACH (part, tested)
    total = is_float_constant(total, 0) ? slope_or_zero(context, *part)
                                        : plus_tested_slope(context, total, *part);
  return (Merged){{.condition = common, .value = total}, reach};
}
