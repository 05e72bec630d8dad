// Sums of slopes: over indices, and of one slope with another.
#include "passes/algebra/gradient_private.h"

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
  if (!indices.count || term->op != OP_REDUCE || term->reducer != REDUCE_SUM ||
      !expr_is_true(reduce_condition(term)))
    return expr_reduce(context, REDUCE_SUM, indices, condition, term);
  Exprs all = {0}, inner = reduce_indices(term);
  EACH (index, indices)
    PUSH(context, all, *index);
  term = reduce_term(term);
  EACH (index, inner) {
    PUSH(context, all, expr_symbol(context, *(*index)->symbol));
    term = expr_replace(context, term, *index, LAST(all));
  }
  return expr_reduce(context, REDUCE_SUM, all, condition, term);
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
  Factors all = factors_of(context, value), inside = {.coefficient = 1},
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
  Exprs open = {0}, closed = {0};
  EACH (index, slope.indices)
    PUSH(context, open, *index);
  EACH (index, dropped)
    PUSH(context, *(expr_uses(slope.condition, *index) ? &open : &closed), *index);
  return (Slope){open, slope.condition, sum_of(context, closed, expr_bool(context, true), slope.value)};
}

// Puts the conjuncts that `goes_inside` picks into `inside`, and returns the others. One that may rely on an
// earlier conjunct to stay in range is not moved ahead of it.
static Expr *split_condition(Gradient *gradient, Slope slope, bool (*goes_inside)(Expr *, Exprs),
                             Expr **inside) {
  Context *context = gradient->context;
  Expr *outside = *inside = expr_bool(context, true);
  Exprs conjuncts = expr_conjuncts(context, slope.condition);
  EACH (conjunct, conjuncts) {
    bool moves = goes_inside(*conjunct, slope.indices) ||
                 (!expr_is_true(*inside) && !gradient_is_safe(gradient, *conjunct));
    Expr **side = moves ? inside : &outside;
    *side = expr_and(context, *side, *conjunct);
  }
  return outside;
}

static bool uses_indices(Expr *conjunct, Exprs indices) {
  return expr_uses_any(conjunct, indices);
}

static Slope closed_slope(Gradient *gradient, Slope slope, bool guard) {
  Context *context = gradient->context;
  Expr *inside = NULL, *outside = split_condition(gradient, slope, uses_indices, &inside);
  if (guard && !expr_is_true(inside))
    outside = expr_and(context, outside,
                       expr_reduce(context, REDUCE_ANY, slope.indices, expr_bool(context, true), inside));
  return (Slope){.condition = outside, .value = sum_of(context, slope.indices, inside, slope.value)};
}

static bool tests_floats(Expr *conjunct, Exprs indices) {
  (void)indices;
  while (conjunct->op == OP_NOT || conjunct->op == OP_OR || conjunct->op == OP_AND)
    conjunct = conjunct->operands[0];
  return conjunct->op != OP_REDUCE && conjunct->count && conjunct->operands[0]->kind == KIND_FLOAT;
}

Expr *slope_or_zero(Context *context, Slope slope) {
  return expr_select(context, slope.condition, slope.value, expr_zero(context, KIND_FLOAT));
}

Slope slope_with_plain_condition(Gradient *gradient, Slope slope) {
  Slope inner = slope;
  slope.condition = split_condition(gradient, slope, tests_floats, &inner.condition);
  slope.value = slope_or_zero(gradient->context, inner);
  return slope;
}

static Slopes grouped_by_condition(Gradient *gradient, Slopes slopes, bool guard) {
  Context *context = gradient->context;
  Slopes groups = {.items = NEW_ARRAY(context, Slope, slopes.count + 1), .capacity = slopes.count + 1};
  Table by_condition = {0};
  EACH (open, slopes) {
    Slope slope = closed_slope(gradient, *open, guard), *group = table_get(&by_condition, slope.condition);
    if (group) {
      group->value = slope_plus(context, group->value, slope.value);
    } else if (!expr_is_false(slope.condition)) {
      groups.items[groups.count] = slope;
      table_set(context, &by_condition, slope.condition, &groups.items[groups.count++]);
    }
  }
  return groups;
}

// The conjuncts that every condition has, as far as they can be tested first.
static Exprs common_conjuncts(Gradient *gradient, Slopes groups) {
  Context *context = gradient->context;
  Exprs first = expr_conjuncts(context, groups.items[0].condition), common = {0};
  for (int i = 0; i < first.count; i++) {
    bool is_common = common.count == i || gradient_is_safe(gradient, first.items[i]);
    for (int k = 1; k < groups.count && is_common; k++)
      is_common = exprs_find(expr_conjuncts(context, groups.items[k].condition), first.items[i]) >= 0;
    if (is_common)
      PUSH(context, common, first.items[i]);
  }
  return common;
}

static Expr *conjunction_without(Context *context, Exprs conjuncts, Exprs left_out) {
  Expr *condition = expr_bool(context, true);
  EACH (conjunct, conjuncts) {
    if (exprs_find(left_out, *conjunct) < 0)
      condition = expr_and(context, condition, *conjunct);
  }
  return condition;
}

static Expr *either(Context *context, Expr *a, Expr *b) {
  return a == expr_unary(context, OP_NOT, b) ? expr_bool(context, true) : expr_binary(context, OP_OR, a, b);
}

Slope slopes_merged(Gradient *gradient, Slopes slopes, bool guard) {
  Context *context = gradient->context;
  Slopes groups = grouped_by_condition(gradient, slopes, guard);
  if (!groups.count)
    return (Slope){.condition = expr_bool(context, false), .value = expr_zero(context, KIND_FLOAT)};
  if (groups.count == 1)
    return groups.items[0];
  Exprs common = common_conjuncts(gradient, groups);
  Expr *any = expr_bool(context, false), *total = expr_zero(context, KIND_FLOAT);
  EACH (group, groups) {
    group->condition = conjunction_without(context, expr_conjuncts(context, group->condition), common);
    any = either(context, any, group->condition);
    total = expr_add(context, total, slope_or_zero(context, *group));
  }
  Expr *condition = conjunction_without(context, common, (Exprs){0});
  return (Slope){.condition = guard ? expr_and(context, condition, any) : condition, .value = total};
}
