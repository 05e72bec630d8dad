#include "passes/normal/unions.h"

#include "passes/normal/domain.h"

enum { MOST_RANGES = 6, DEEPEST = 32 };

static bool is_whole(IndexRange range, const Expr *index) {
  return expr_is_integer(range.first, 0) && range.end == index->symbol->extent;
}

static Union one_range(Context *context, Expr *first, Expr *end, bool is_exact) {
  Union one = {.is_exact = is_exact};
  PUSH(context, one.ranges, (IndexRange){first, end});
  return one;
}

static Union intersection(Context *context, Union a, Union b) {
  Union both = {.is_exact = a.is_exact && b.is_exact};
  EACH (one, a.ranges)
    EACH (other, b.ranges)
      PUSH(context, both.ranges,
           (IndexRange){expr_binary(context, OP_MAX, one->first, other->first),
                        expr_binary(context, OP_MIN, one->end, other->end)});
  return both;
}

static Union ranges_where(Context *context, const Facts *facts, Expr *index, Expr *condition) {
  Expr *zero = expr_integer(context, 0), *extent = index->symbol->extent;
  if (!expr_uses(condition, index))
    return one_range(context, zero, expr_select(context, condition, extent, zero), true);
  if (condition->op == OP_EQUAL && condition->operands[0]->kind == KIND_INTEGER)
    condition = expr_and(context, expr_at_most(context, condition->operands[0], condition->operands[1]),
                         expr_at_most(context, condition->operands[1], condition->operands[0]));
  if ((condition->op == OP_AND || condition->op == OP_OR) && condition->depth <= DEEPEST) {
    Union a = ranges_where(context, facts, index, condition->operands[0]),
          b = ranges_where(context, facts, index, condition->operands[1]);
    if (condition->op == OP_AND)
      a = intersection(context, a, b);
    else
      PUSH_ALL(context, a.ranges, b.ranges);
    a.is_exact &= b.is_exact;
    return a.ranges.count <= MOST_RANGES ? a : one_range(context, zero, extent, false);
  }
  Expr *solvable = solvable_inequality(context, facts, condition);
  Limits limits = limits_of(context, index);
  if (!solvable || !limits_add(context, &limits, index, solvable))
    return one_range(context, zero, extent, false);
  return one_range(context, expr_binary(context, OP_MIN, limits_first(context, limits), extent),
                   expr_binary(context, OP_MAX, limits_end(context, limits), zero), true);
}

Union union_of(Context *context, const Facts *facts, Expr *index, Expr *condition) {
  if (condition->op != OP_OR || !expr_uses(condition, index))
    return (Union){0};
  Union found = ranges_where(context, facts, index, condition);
  EACH (range, found.ranges)
    if (is_whole(*range, index))
      return (Union){0};
  return found;
}
