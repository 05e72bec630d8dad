#include "passes/simplify/wide_bounds.h"

// Beyond the sum of a few values that are moderate, but moderate itself.
#define HUGE_VALUE ((int64_t)1 << 58)
#define SMALL_MAGNITUDE 0x1p56

// small - wide
typedef struct {
  Expr *small, *wide;
} Difference;

static bool is_small(const Expr *integer) {
  return integer->bounds.magnitude < SMALL_MAGNITUDE;
}

// False unless it may wrap, and an index stands in it that the data do not depend on.
static bool read_difference(Context *context, Expr *e, Difference *difference) {
  if (e->kind != KIND_INTEGER || is_moderate(e))
    return false;
  Linear form = linear_form(context, e), small = {.constant = form.constant};
  EACH (term, form.terms)
    if (term->atom->counts)
      PUSH(context, small.terms, *term);
  difference->small = linear_expr(context, small);
  difference->wide = expr_subtract(context, difference->small, e);
  return is_small(difference->small) && expr_holds(difference->wide, OP_READ) &&
         !exprs_within(difference->small->free, difference->wide->free);
}

static Expr *confined(Context *context, Expr *wide) {
  return expr_clamp(context, wide, expr_integer(context, -HUGE_VALUE), expr_integer(context, HUGE_VALUE));
}

static bool is_inequality(const Expr *e) {
  return (e->op == OP_LESS || e->op == OP_LESS_EQUAL) && e->operands[0]->kind == KIND_INTEGER;
}

// begin + length, for a length of any size. It wraps only for a begin that nothing small reaches.
static Expr *end_after(Context *context, Expr *begin, Expr *length) {
  Expr *zero = expr_integer(context, 0);
  length = expr_binary(context, OP_MAX, length, zero);
  return expr_add(context, begin,
                  expr_select(context, expr_less(context, zero, begin),
                              expr_binary(context, OP_MIN, length, expr_integer(context, HUGE_VALUE)),
                              length));
}

// Given `least <= difference` and `difference < most`, or the like.
static bool unwrap_pair(Context *context, Expr **lower, Expr **upper) {
  Expr *least = (*lower)->operands[0], *e = (*lower)->operands[1], *most = (*upper)->operands[1];
  Difference difference;
  if (e != (*upper)->operands[0] || !read_difference(context, e, &difference))
    return false;
  if (is_small(least) && is_small(most)) {
    e = expr_subtract(context, difference.small, confined(context, difference.wide));
    *lower = expr_binary(context, (*lower)->op, least, e);
    *upper = expr_binary(context, (*upper)->op, e, most);
    return true;
  }
  if (!expr_is_integer(least, 0) || (*lower)->op != OP_LESS_EQUAL || (*upper)->op != OP_LESS ||
      difference.small->bounds.low < 0)
    return false;
  *lower = expr_at_most(context, difference.wide, difference.small);
  *upper = expr_less(context, difference.small, end_after(context, difference.wide, most));
  return true;
}

// For `abs(difference) <= most`, or NULL. The least integer is its own size, so it passes as 0 does.
static Expr *window_of_size(Context *context, const Expr *test) {
  Difference difference;
  if (test->operands[0]->op != OP_ABS || !is_small(test->operands[1]) ||
      !read_difference(context, test->operands[0]->operands[0], &difference))
    return NULL;
  Expr *opposite = expr_binary(context, OP_BIT_XOR, difference.wide, expr_integer(context, INT64_MIN));
  Expr *centre = expr_select(context, expr_equal(context, confined(context, opposite), opposite), opposite,
                             difference.wide);
  Expr *distance =
      expr_unary(context, OP_ABS, expr_subtract(context, difference.small, confined(context, centre)));
  return expr_at_most(context, distance,
                      expr_binary(context, OP_MAX, test->operands[1], expr_integer(context, 0)));
}

Exprs without_wrapping(Context *context, Exprs conjuncts) {
  Exprs result = exprs_joined(context, conjuncts, (Exprs){0}), windows = {0};
  EACH (first, result) {
    Expr *window = is_inequality(*first) ? window_of_size(context, *first) : NULL;
    if (window)
      PUSH(context, windows, window);
    EACH (second, result)
      if (is_inequality(*first) && is_inequality(*second) && unwrap_pair(context, first, second))
        break;
  }
  return exprs_joined(context, windows, result);
}
