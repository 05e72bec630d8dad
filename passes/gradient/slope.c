// Sums of slopes: over indices, and of one slope with another.
#include "passes/gradient/private.h"

static bool read_is_in_range(Gradient *gradient, Expr *read, Expr *guard) {
  Context *context = gradient->context;
  Exprs needed = expr_conjuncts(context, read_in_range(context, read->tensor, read->operands));
  Exprs given = guard ? expr_conjuncts(context, guard) : (Exprs){0};
  EACH (conjunct, needed) {
    if (exprs_find(given, *conjunct) < 0 && !proves(context, gradient->facts, *conjunct))
      return false;
  }
  return true;
}

static bool operands_are_safe(Gradient *gradient, Expr *e) {
  for (int i = 0; i < e->count; i++) {
    Expr *operand = e->operands[i];
    bool has_fallback = e->op == OP_SELECT && i == 1 && operand->op == OP_READ;
    if (has_fallback
            ? !operands_are_safe(gradient, operand) || !read_is_in_range(gradient, operand, e->operands[0])
            : !gradient_is_safe(gradient, operand))
      return false;
  }
  return true;
}

bool gradient_is_safe(Gradient *gradient, Expr *e) {
  const void *known = table_get(&gradient->safe, e);
  if (known)
    return known == e;
  bool is_safe = operands_are_safe(gradient, e) && (e->op != OP_READ || read_is_in_range(gradient, e, NULL));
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

static bool is_short_formula_of_sizes(const Expr *e) {
  bool is_so = e->depth <= 4 && !e->free.count && e->op != OP_READ;
  for (int i = 0; i < e->count && is_so; i++)
    is_so = is_short_formula_of_sizes(e->operands[i]);
  return is_so;
}

// Under a condition the sum may be empty, and then data that it left out must not multiply it.
static void share_out(Context *context, Exprs factors, Exprs indices, bool has_condition, Exprs *inside,
                      Exprs *outside) {
  EACH (factor, factors) {
    bool stays = has_condition ? !is_short_formula_of_sizes(*factor) : expr_uses_any(*factor, indices);
    PUSH(context, *(stays ? inside : outside), *factor);
  }
}

static Expr *sum_of(Context *context, Exprs indices, Expr *condition, Expr *value) {
  Product all = factors_of(context, value), inside = {.coefficient = 1},
          outside = {.coefficient = all.coefficient};
  Exprs used = {0};
  EACH (index, indices) {
    if (expr_uses(value, *index) || expr_uses(condition, *index))
      PUSH(context, used, *index);
    else
      PUSH(context, outside.numerators, expr_widen(context, KIND_FLOAT, (*index)->symbol->extent));
  }
  if (!indices.count)
    return expr_select(context, condition, value, expr_zero(context, KIND_FLOAT));
  bool has_condition = !expr_is_true(condition);
  share_out(context, all.numerators, used, has_condition, &inside.numerators, &outside.numerators);
  share_out(context, all.divisors, used, has_condition, &inside.divisors, &outside.divisors);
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
  Exprs conjuncts = expr_conjuncts(context, *condition), taken = {0};
  EACH (conjunct, conjuncts)
    if (CONTAINS(picked, *conjunct) || (taken.count && !gradient_is_safe(gradient, *conjunct)))
      PUSH(context, taken, *conjunct);
  *condition = expr_conjunction(context, exprs_minus(context, conjuncts, taken));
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

typedef VECTOR(Merged) Groups;

static Groups grouped_by_condition(Gradient *gradient, Slopes slopes, bool must_be_exact) {
  Context *context = gradient->context;
  Groups groups = {.items = NEW_ARRAY(context, Merged, slopes.count + 1), .capacity = slopes.count + 1};
  Table by_condition = {0};
  EACH (open, slopes) {
    Merged part = closed_slope(gradient, *open, must_be_exact);
    Merged *group = table_get(&by_condition, part.slope.condition);
    if (group) {
      group->slope.value = slope_plus(context, group->slope.value, part.slope.value);
      group->reach = either_reach(context, group->reach, part.reach);
    } else if (!expr_is_false(part.slope.condition)) {
      groups.items[groups.count] = part;
      table_set(context, &by_condition, part.slope.condition, &groups.items[groups.count++]);
    }
  }
  return groups;
}

// The conjuncts that every condition has, as far as they can be tested first.
static Exprs common_conjuncts(Gradient *gradient, Groups groups) {
  Context *context = gradient->context;
  Exprs first = expr_conjuncts(context, groups.items[0].slope.condition), common = {0};
  for (int i = 0; i < first.count; i++) {
    bool is_common = common.count == i || gradient_is_safe(gradient, first.items[i]);
    for (int k = 1; k < groups.count && is_common; k++)
      is_common = exprs_find(expr_conjuncts(context, groups.items[k].slope.condition), first.items[i]) >= 0;
    if (is_common)
      PUSH(context, common, first.items[i]);
  }
  return common;
}

Merged slopes_merged(Gradient *gradient, Slopes slopes, bool must_be_exact) {
  Context *context = gradient->context;
  Groups groups = grouped_by_condition(gradient, slopes, must_be_exact);
  Expr *reach = expr_bool(context, false), *total = expr_zero(context, KIND_FLOAT);
  if (!groups.count)
    return (Merged){{.condition = reach, .value = total}, reach};
  if (groups.count == 1)
    return groups.items[0];
  Exprs common = common_conjuncts(gradient, groups);
  EACH (group, groups) {
    Slope part = group->slope;
    part.condition =
        expr_conjunction(context, exprs_minus(context, expr_conjuncts(context, part.condition), common));
    reach = either_reach(context, reach, expr_and(context, part.condition, group->reach));
    total = expr_add(context, total, slope_or_zero(context, part));
  }
  return (Merged){{.condition = expr_conjunction(context, common), .value = total}, reach};
}
