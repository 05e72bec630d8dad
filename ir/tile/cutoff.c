#include "ir/tile/cutoff.h"

// How many points of the axis pass the test, if they are its first; else NULL.
static Expr *points_passing(Context *context, const Kernel *kernel, Expr *test, Expr *axis) {
  int64_t slope = 0;
  Expr *rest = NULL, *solvable = solvable_inequality(context, kernel->memory->facts, test);
  if (!solvable || !bounds_index(context, solvable, axis, &slope, &rest) || slope != -1 ||
      expr_uses_any(rest, kernel->axes))
    return NULL;
  return expr_add(context, rest, expr_integer(context, 1));
}

Cutoff cutoff_of(Context *context, const Kernel *kernel, Expr *value) {
  Expr *read = plain_read(value), *zero = expr_integer(context, 0);
  if (!read || value->op != OP_SELECT || value->operands[1] != read ||
      !expr_holds(value->operands[0], OP_READ))
    return (Cutoff){0};
  Exprs axes = free_axes(context, kernel, value->operands[0]);
  Exprs subscripts = exprs_using(context, expr_operands(read), axes);
  if (axes.count != 1 || subscripts.count != 1)
    return (Cutoff){0};
  Cutoff cutoff = {axes.items[0], .position = exprs_find(expr_operands(read), subscripts.items[0])};
  Expr *start = expr_subtract(context, subscripts.items[0], cutoff.axis);
  if (!proves(context, kernel->memory->facts, expr_at_most(context, zero, start)))
    return (Cutoff){0};
  Expr *rows = expr_subtract(context, read->tensor->shape.items[cutoff.position], start);
  EACH (test, expr_conjuncts(context, value->operands[0])) {
    Expr *passing = points_passing(context, kernel, *test, cutoff.axis);
    if (!passing)
      return (Cutoff){0};
    rows = expr_binary(context, OP_MIN, rows, passing);
  }
  cutoff.rows = expr_clamp(context, rows, zero, cutoff.axis->symbol->extent);
  return cutoff;
}
