#include "passes/normal/bisection.h"

#include "ir/expr/detours.h"

// So few halvings are cheaper to make than to ask about.
enum { FEWEST_HALVINGS = 3 };

Bisection whole_bisection(Context *context, const Facts *facts, Expr *index, Expr *test) {
  Expr *extent = index->symbol->extent;
  return (Bisection){index, test, expr_integer(context, 0), extent,
                     64 - __builtin_clzll((uint64_t)range_of(context, facts, extent).high | 1)};
}

Expr *bisect(Context *context, Bisection bisection) {
  Expr *count = bisection.least, *extent = bisection.index->symbol->extent;
  for (int bit = bisection.halvings - 1; bit >= 0; bit--) {
    Expr *step = expr_integer(context, (int64_t)1 << bit);
    Expr *more = expr_binary(context, OP_MIN, expr_add(context, count, step), extent);
    Expr *probe = expr_subtract(context, more, expr_integer(context, 1));
    count = expr_select(context, expr_replace(context, bisection.test, bisection.index, probe), more, count);
    if (bit >= FEWEST_HALVINGS && bit % DETOUR_LOADS == 0)
      count = expr_select(context, expr_at_most(context, step, bisection.width), count, bisection.least);
  }
  return count;
}
