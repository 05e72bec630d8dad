#include "passes/tile/segments.h"

#include "passes/normal/terms.h"

#include <stdlib.h>

// Neighbours that are loaded at once share a test.
#define GUARDED_RUN 4

// The conjunct as a bound on the index, if that is read from memory; else NULL. Its slope is 1 for a start.
static Expr *loaded_bound(Context *context, Expr *conjunct, Expr *index, int64_t *slope) {
  Expr *rest = NULL, *test = solvable_inequality(context, NULL, conjunct);
  if (!test || !bounds_index(context, test, index, slope, &rest) || llabs(*slope) != 1 ||
      !expr_holds(rest, OP_READ) || expr_holds(rest, OP_REDUCE) || expr_holds(rest, OP_SCAN))
    return NULL;
  Expr *bound = *slope > 0 ? expr_negate(context, rest) : expr_add(context, rest, expr_integer(context, 1));
  return expr_clamp(context, bound, expr_integer(context, 0), index->symbol->extent);
}

static void find_rows(Ranges *ranges, Scope *outside) {
  Tiler *tiler = ranges->tiler;
  Context *context = tiler->context;
  const Kernel *kernel = tiler->kernel;
  if (!ranges->first || !ranges->end || !expr_uses_any(ranges->first, kernel->axes) ||
      !expr_uses_any(ranges->end, kernel->axes))
    return;
  Exprs rows = free_axes_with(context, kernel, ranges->first, free_axes(context, kernel, ranges->end));
  ranges->rows = axes_size(rows) <= MOST_CONTROL_POINTS ? rows : (Exprs){0};
  EACH (index, tiler->indices->all)
    if (CONTAINS(rows, table_get(&tiler->axes, *index)))
      PUSH(context, ranges->edges, within_extent(tiler, outside, *index));
}

Ranges loaded_ranges(Tiler *tiler, Scope *outside, const Fold *fold) {
  Context *context = tiler->context;
  Ranges ranges = {tiler, .index = fold->indices.items[0]};
  if (fold->indices.count != 1 || !tiler->setting->target->mask_skipping)
    return ranges;
  EACH (conjunct, expr_conjuncts(context, fold->condition)) {
    int64_t slope = 0;
    Expr *bound = loaded_bound(context, *conjunct, ranges.index, &slope);
    bound = bound ? simplified(tiler, lower(tiler, outside, bound)) : NULL;
    Expr **side = slope > 0 ? &ranges.first : &ranges.end;
    if (bound && !reads_tiles(context, bound))
      *side = *side ? expr_binary(context, slope > 0 ? OP_MAX : OP_MIN, *side, bound) : bound;
    else
      PUSH(context, ranges.filters, *conjunct);
  }
  find_rows(&ranges, outside);
  return ranges;
}

// A tile's value may be anything for all that the algebra knows, and sums with it would take 64 bits.
Expr *extreme_of_ranges(const Ranges *ranges, Block *block, Reducer reducer, Expr *test, Expr *value,
                        Expr *otherwise) {
  Tiler *tiler = ranges->tiler;
  Context *context = tiler->context;
  Bounder bounder = {context, tiler->kernel, .outside = block};
  test = expr_and(context, expr_less(context, ranges->first, ranges->end), test);
  value = simplified(tiler,
                     expr_select(context, expr_and(context, expr_conjunction(context, ranges->edges), test),
                                 value, otherwise));
  Expr *most = expr_integer(context, range_of(context, tiler->kernel->memory->facts, value).high);
  return expr_clamp(context, extreme_over_tile(&bounder, value, reducer), expr_integer(context, 0), most);
}

typedef struct {
  Tiler *tiler;
  Expr *position;
  Exprs tests;    // that every needed point passes
  Expr *run_test; // that every run with a needed point passes, or NULL
  bool has_guarded;
} Guarding;

static void add_range_masks(Guarding *guarding, const Ranges *ranges, Masks masks) {
  EACH (mask, masks)
    if (mask->source->kind == KIND_BOOL && !CONTAINS(ranges->filters, mask->source))
      PUSH(guarding->tiler->context, guarding->tests, mask->test);
}

// Whether the subscript is loaded, and moves with each point. An entry of a table of pages serves many.
static bool is_worth_guarding(Context *context, Expr *subscript, const Expr *position) {
  if (!expr_holds(subscript, OP_READ) || !expr_uses_any(subscript, position->free) ||
      subscript_guard(subscript))
    return false;
  EACH (quotient, nodes_of_op(context, subscript, OP_FLOOR_DIVIDE))
    EACH (symbol, position->free)
      if (coefficient_of(context, (*quotient)->operands[0], *symbol))
        return false;
  return true;
}

// Whether the points lie side by side, from a vector's boundary on.
static bool is_aligned_run(const Guarding *guarding, const Expr *read, int axis) {
  Context *context = guarding->tiler->context;
  Memory *memory = guarding->tiler->kernel->memory;
  Expr *start = read->operands[axis];
  if (axis != placement_of(memory, read->tensor)->inner_axis ||
      expr_uses_any(expr_subtract(context, start, guarding->position), guarding->position->free))
    return false;
  EACH (along, free_axes(context, guarding->tiler->kernel, guarding->position))
    start = coefficient_of(context, start, *along) == 1 ? expr_subtract(context, start, *along) : start;
  return known_multiple(context, memory->facts, start) > 1;
}

static Expr *guard_read(Context *context, Expr *e, void *state) {
  Guarding *guarding = state;
  const Kernel *kernel = guarding->tiler->kernel;
  for (int axis = 0; e->op == OP_READ && !tile_read_by(e) && axis < e->count; axis++) {
    if (!is_worth_guarding(context, e->operands[axis], guarding->position))
      continue;
    Expr *guard = expr_bool(context, true);
    EACH (test, guarding->tests)
      if (exprs_within(free_axes(context, kernel, *test), free_axes(context, kernel, e)))
        guard = expr_and(context, guard, *test);
    guard = is_aligned_run(guarding, e, axis) ? guarding->run_test : guard;
    if (!guard || expr_is_true(guard) ||
        !exprs_within(free_axes(context, kernel, guard), free_axes(context, kernel, e)))
      continue;
    guarding->has_guarded = true;
    Expr *guarded = guarded_subscript(context, guard, e->operands[axis]);
    return expr_read(context, e->tensor, exprs_with_item(context, expr_operands(e), axis, guarded).items);
  }
  return e;
}

// Dots have their operands masked as they are copied.
static void apply_guards(Guarding *guarding, Block loaders) {
  Rewriting rewriting = {guard_read, .state = guarding};
  EACH (s, guarding->tests.count && !guarding->tiler->has_dots ? loaders : (Block){0})
    EACH (slot, (*s)->target && !(*s)->target->is_control ? statement_expressions(*s) : (Slots){0})
      **slot = expr_rewrite_with(guarding->tiler->context, **slot, &rewriting);
}

// The first point of the run that a point lies in.
static Expr *start_of_run(Context *context, Expr *position, Expr *axis) {
  Expr *size = expr_integer(context, GUARDED_RUN);
  Expr *first = expr_multiply(context, expr_binary(context, OP_FLOOR_DIVIDE, axis, size), size);
  return expr_replace(context, position, axis, first);
}

void guard_loads(const Ranges *ranges, Expr *position, Masks masks, Block loaders) {
  Guarding guarding = {ranges->tiler, .position = position};
  Context *context = ranges->tiler->context;
  Expr *axis = table_get(&ranges->tiler->axes, ranges->index);
  if (ranges->first || ranges->end)
    add_range_masks(&guarding, ranges, masks);
  if (ranges->end && axis && coefficient_of(context, position, axis) == 1 && !expr_holds(position, OP_READ))
    guarding.run_test = expr_less(context, start_of_run(context, position, axis), ranges->end);
  apply_guards(&guarding, loaders);
}

// Lets in the points of a step from `next` up to `reach`.
static Guarding guarding_between(Tiler *tiler, Expr *start, Expr *axis, Expr *next, Expr *reach) {
  Context *context = tiler->context;
  Guarding guarding = {tiler, .position = axis ? expr_add(context, start, axis) : start};
  PUSH(context, guarding.tests, expr_at_most(context, next, guarding.position));
  PUSH(context, guarding.tests, expr_less(context, guarding.position, reach));
  Expr *size = expr_integer(context, GUARDED_RUN);
  if (axis) {
    Expr *run = start_of_run(context, guarding.position, axis);
    guarding.run_test = expr_and(context, expr_less(context, next, expr_add(context, run, size)),
                                 expr_less(context, run, reach));
  }
  return guarding;
}

void leap_over_gaps(const Ranges *ranges, FlatWalk walk, Masks masks, Block loaders) {
  Tiler *tiler = ranges->tiler;
  Context *context = tiler->context;
  Block body = {0}, reaching = {0};
  Expr *size = expr_integer(context, walk.size), *extent = ranges->index->symbol->extent;
  Expr *start = expr_add(context, walk.origin, expr_multiply(context, walk.loop->loop.index, size));
  Expr *end = expr_add(context, start, size);
  Expr *next = extreme_of_ranges(ranges, &body, REDUCE_MIN, expr_less(context, start, ranges->end),
                                 ranges->first, expr_add(context, extent, size));
  Block *busy = emit_if(tiler, &body, expr_less(context, next, end));
  Expr *distance =
      expr_binary(context, OP_MAX, expr_subtract(context, next, walk.origin), expr_integer(context, 0));
  LAST(body)->branch.resumption = expr_binary(context, OP_FLOOR_DIVIDE, distance, size);
  Expr *reach = extreme_of_ranges(ranges, &reaching, REDUCE_MAX, expr_less(context, ranges->first, end),
                                  ranges->end, expr_integer(context, 0));
  if (walk.axis && axis_size(walk.axis) > walk.size)
    reach = expr_binary(context, OP_MIN, reach, end);
  Guarding guarding = guarding_between(tiler, start, walk.axis, next, reach);
  add_range_masks(&guarding, ranges, masks);
  apply_guards(&guarding, loaders);
  if (guarding.has_guarded)
    *busy = reaching;
  PUSH_ALL(context, *busy, walk.loop->body);
  walk.loop->body = body;
}

typedef struct {
  const Ranges *ranges;
  Block *outside;
  Exprs ends; // the reads in the ends of the ranges
  Table tiles;
} Hoisting;

static Expr *hoist_read(Context *context, Expr *e, void *state) {
  Hoisting *hoisting = state;
  Tiler *tiler = hoisting->ranges->tiler;
  if (!expr_holds(e, OP_READ) || table_get(&hoisting->tiles, e))
    return expr_holds(e, OP_READ) ? table_get(&hoisting->tiles, e) : e;
  Expr *value = NULL;
  if (CONTAINS(hoisting->ends, e) && e->kind == KIND_INTEGER && type_bits(e->tensor->type) >= 32 &&
      !tile_read_by(e) && expr_uses_any(e, tiler->kernel->axes)) {
    Tile *tile =
        tile_create(context, tiler->kernel, "end", e->tensor->type, free_axes(context, tiler->kernel, e));
    emit_assign(tiler, hoisting->outside, tile, e);
    value = tile->read;
  } else {
    value = expr_map_operands(context, e, hoist_read, state);
  }
  table_set(context, &hoisting->tiles, e, value);
  return value;
}

void hoist_row_reads(const Ranges *ranges, Block *outside, const Statement *loop) {
  Context *context = ranges->tiler->context;
  Hoisting hoisting = {ranges, .outside = outside};
  Table seen = {0};
  Expr *ends[] = {ranges->first, ranges->end};
  for (int i = 0; i < COUNT_OF(ends) && !ranges->tiler->has_dots; i++)
    if (ends[i])
      expr_collect_op(context, ends[i], OP_READ, &seen, &hoisting.ends);
  EACH (s, hoisting.ends.count ? all_statements(context, loop->body) : (Block){0})
    EACH (slot, (*s)->target && !(*s)->target->is_control ? statement_expressions(*s) : (Slots){0})
      **slot = hoist_read(context, **slot, &hoisting);
}
