#include "passes/normal/domain.h"

typedef struct {
  Limits *bounds; // one for each index
  Expr *fixed;    // the conjuncts that use no index of the domain
} Box;

Domain domain_of(const Expr *reduction) {
  return (Domain){reduce_indices(reduction), reduce_condition(reduction)};
}

Expr *domain_reduce(Context *context, Domain domain, Reducer reducer, Expr *term) {
  return expr_reduce(context, reducer, domain.indices, domain.condition, term);
}

Limits limits_of(Context *context, const Expr *index) {
  return (Limits){exprs_of(context, expr_integer(context, 0)), exprs_of(context, index->symbol->extent)};
}

// The bound may use none of `barred`.
static bool add_limit(Context *context, Limits *limits, Expr *index, Expr *conjunct, Exprs barred) {
  int64_t coefficient = 0;
  Expr *rest = NULL;
  if (!bounds_index(context, conjunct, index, &coefficient, &rest) || coefficient == INT64_MIN ||
      expr_uses_any(rest, barred))
    return false;
  Expr *step = expr_integer(context, coefficient > 0 ? coefficient : -coefficient);
  Expr *quotient = expr_is_integer(step, 1) ? rest : expr_binary(context, OP_FLOOR_DIVIDE, rest, step);
  if (coefficient > 0)
    PUSH(context, limits->lows, expr_subtract(context, expr_integer(context, 0), quotient));
  else
    PUSH(context, limits->highs, expr_add(context, quotient, expr_integer(context, 1)));
  return true;
}

bool limits_add(Context *context, Limits *limits, Expr *index, Expr *conjunct) {
  return add_limit(context, limits, index, conjunct, (Exprs){0});
}

static bool box_of(Context *context, Exprs indices, Expr *condition, Box *box) {
  *box = (Box){NEW_ARRAY(context, Limits, indices.count), expr_bool(context, true)};
  for (int k = 0; k < indices.count; k++)
    box->bounds[k] = limits_of(context, indices.items[k]);
  EACH (conjunct, expr_conjuncts(context, condition)) {
    bool is_taken = !expr_uses_any(*conjunct, indices);
    if (is_taken)
      box->fixed = expr_and(context, box->fixed, *conjunct);
    for (int k = 0; k < indices.count && !is_taken; k++)
      is_taken = add_limit(context, &box->bounds[k], indices.items[k], *conjunct, indices);
    if (!is_taken)
      return false;
  }
  return true;
}

// As `Doc[j] == Doc[i] and j <= i` does where j is i.
static bool lets_in_own_point(Context *context, const Facts *facts, Exprs indices, Expr *condition) {
  EACH (own, indices.count == 1 ? exprs_minus(context, condition->free, indices) : (Exprs){0})
    if (expr_is_index(*own) && (*own)->symbol->extent == indices.items[0]->symbol->extent &&
        proves(context, facts, expr_replace(context, condition, indices.items[0], *own)))
      return true;
  return false;
}

Expr *domain_any(Context *context, const Facts *facts, Domain domain, Expr *test) {
  test = test ? test : expr_bool(context, true);
  Box box;
  if (!box_of(context, domain.indices, expr_and(context, domain.condition, test), &box))
    return lets_in_own_point(context, facts, domain.indices, expr_and(context, domain.condition, test))
               ? expr_bool(context, true)
               : domain_reduce(context, domain, REDUCE_MAX, test);
  Expr *any = box.fixed;
  for (int k = 0; k < domain.indices.count; k++)
    EACH (low, box.bounds[k].lows)
      EACH (high, box.bounds[k].highs) {
        Expr *room = expr_less(context, *low, *high);
        if (!proves(context, facts, room))
          any = expr_and(context, any, room);
      }
  return any;
}

static Expr *extreme(Context *context, Op op, Exprs values) {
  Expr *result = values.items[0];
  for (int k = 1; k < values.count; k++)
    result = expr_binary(context, op, result, values.items[k]);
  return result;
}

Expr *limits_first(Context *context, Limits limits) {
  return extreme(context, OP_MAX, limits.lows);
}

Expr *limits_end(Context *context, Limits limits) {
  return extreme(context, OP_MIN, limits.highs);
}

Expr *domain_count(Context *context, const Facts *facts, Domain domain) {
  Expr *zero = expr_integer(context, 0);
  Expr *count = expr_integer(context, 1);
  Box box;
  if (!box_of(context, domain.indices, domain.condition, &box))
    return domain_reduce(context, domain, REDUCE_SUM, count);
  for (int k = 0; k < domain.indices.count; k++) {
    Limits bounds = box.bounds[k];
    Expr *length = bounds.highs.items[0];
    if (bounds.lows.count + bounds.highs.count > 2) {
      length = expr_subtract(context, limits_end(context, bounds), limits_first(context, bounds));
      length = simplify(context, facts, expr_binary(context, OP_MAX, length, zero));
    }
    count = expr_multiply(context, count, length);
  }
  return expr_select(context, box.fixed, count, zero);
}
