// A loop whose steps lie in a few ranges runs over them one after another, and leaves out the gaps between.
// With the ranges 0 to 1 and 7 to 9, it counts from 0 to 4, and adds 5 to the count from 2 on. It stays one
// loop without a test, so its states are shared, and its copies and dots overlap as usual.
#include "passes/tile/tiler.h"

// Works the value out once, before the loop. It lies from 0 to the extent of the loop's counter.
static Expr *bound_before(Tiler *tiler, Block *outside, const LoopStatement *loop, Expr *value) {
  Context *context = tiler->context;
  value = simplified(tiler, value);
  if (!value->count)
    return value;
  Expr *index = expr_index(context, format_string(context, "edge%d", tiler->serial++),
                           expr_add(context, loop->index->symbol->extent, expr_integer(context, 1)));
  emit(tiler, outside, (Statement){STATEMENT_BIND, .bind = {index, value}});
  return index;
}

static void sort_ranges(Tiler *tiler, Block *outside, const LoopStatement *loop, Union steps) {
  Context *context = tiler->context;
  for (int last = 1; last < steps.ranges.count; last++)
    for (IndexRange *b = &steps.ranges.items[last], *a = b - 1; b > steps.ranges.items; a--, b--) {
      Expr *stay = expr_at_most(context, a->first, b->first);
      Expr *ends[] = {a->first, b->first, a->end, b->end},
           **places[] = {&a->first, &b->first, &a->end, &b->end};
      for (int at = 0; at < COUNT_OF(ends); at++)
        *places[at] = bound_before(tiler, outside, loop, expr_select(context, stay, ends[at], ends[at ^ 1]));
    }
}

// Returns the step that each count stands for.
static Expr *count_without_gaps(Tiler *tiler, Block *outside, LoopStatement *loop, Union steps) {
  Context *context = tiler->context;
  Expr *zero = expr_integer(context, 0), *reached = zero, *count = zero, *step = loop->index;
  EACH (range, steps.ranges) {
    Expr *first = expr_binary(context, OP_MAX, range->first, reached);
    Expr *gap = bound_before(tiler, outside, loop, expr_subtract(context, first, reached));
    step =
        expr_add(context, step, expr_select(context, expr_at_most(context, count, loop->index), gap, zero));
    reached = bound_before(tiler, outside, loop, expr_binary(context, OP_MAX, range->end, first));
    count =
        bound_before(tiler, outside, loop, expr_add(context, count, expr_subtract(context, reached, first)));
  }
  loop->first = zero;
  loop->end = expr_binary(context, OP_MIN, count, loop->index->symbol->extent);
  return expr_binary(context, OP_MIN, step,
                     expr_subtract(context, loop->index->symbol->extent, expr_integer(context, 1)));
}

void leave_out_gaps(Tiler *tiler, Block *outside, Statement *statement, Union steps) {
  Context *context = tiler->context;
  LoopStatement *loop = &statement->loop;
  EACH (range, steps.ranges) {
    range->first =
        bound_before(tiler, outside, loop, expr_binary(context, OP_MAX, range->first, loop->first));
    range->end = bound_before(tiler, outside, loop, expr_binary(context, OP_MIN, range->end, loop->end));
  }
  sort_ranges(tiler, outside, loop, steps);
  Expr *step = count_without_gaps(tiler, outside, loop, steps);
  EACH (s, all_statements(context, statement->body))
    EACH (slot, statement_expressions(*s))
      **slot = expr_replace(context, **slot, loop->index, step);
}
