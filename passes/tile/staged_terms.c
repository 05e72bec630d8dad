// Where each row of a tile walks its own range, the tile steps on until the longest ends, and each step waits
// for few loads. So terms that are costly to load are first evaluated flat, with every lane busy, and the
// rows then walk through shared memory, where a step is cheap.
#include "passes/normal/terms.h"
#include "passes/tile/segments.h"

// A thread loads so many terms in one step; the second if the first are no whole vectors.
#define OWN_TERMS 12
#define FEWER_TERMS 8
// The walk starts at a multiple of this, which suits a vector of any type.
#define ALIGNMENT 16

static Type staged_type(Tiler *tiler, Expr *term) {
  bool is_word = term->kind == KIND_INTEGER &&
                 stays_within(tiler->context, tiler->kernel->memory->facts, term, INT32_MAX);
  return is_word ? TYPE_I32 : program_type(tiler->setting->program, term->kind);
}

// Adds the largest parts of `e` that are loaded by the index alone. An integer that is simply read more
// likely serves a subscript, for which it would save nothing.
static void find_staged(Context *context, Expr *e, Expr *index, Table *seen, Exprs *found) {
  if (!expr_uses(e, index) || !expr_holds(e, OP_READ) || !table_add(context, seen, e))
    return;
  bool is_own =
      e->free.count == 1 && e->kind != KIND_BOOL && !expr_holds(e, OP_REDUCE) && !expr_holds(e, OP_SCAN);
  if (is_own && (e->kind == KIND_FLOAT || nodes_of_op(context, e, OP_READ).count > 1))
    PUSH(context, *found, e);
  else if (!is_own)
    EACH (operand, expr_operands(e))
      find_staged(context, *operand, index, seen, found);
}

// Shared memory is taken from the cache that the loads want, so this is one of an earlier fold if possible.
static Tile *staging_tile(Tiler *tiler, Type type, Table *taken) {
  Context *context = tiler->context;
  Exprs axes = exprs_of(context, tiler->flat_axis);
  Tile *tile = NULL;
  EACH (earlier, tiler->kernel->tiles)
    if ((*earlier)->shared && same_exprs((*earlier)->axes, axes) && (*earlier)->tensor.type == type)
      tile = table_get(taken, *earlier) ? tile : *earlier;
  if (!tile) {
    tile = tile_create(context, tiler->kernel, "terms", type, axes);
    tile->shared = shared_layout(context, axes, axis_size(tiler->flat_axis), 0, 0);
  }
  table_add(context, taken, tile);
  return tile;
}

// Stages the terms of a step of the flat scope, and has the inner scope look them up at `offset`.
static void stage_terms(StagedLoops *loops, Scope *flat, Exprs roots, Expr *offset) {
  Tiler *tiler = loops->ranges.tiler;
  Context *context = tiler->context;
  Exprs terms = {0};
  Table seen = {0}, taken = {0};
  EACH (root, roots)
    find_staged(context, *root, loops->ranges.index, &seen, &terms);
  EACH (term, terms) {
    Expr *value = lower(tiler, flat, *term);
    Tile *tile = staging_tile(tiler, staged_type(tiler, *term), &taken);
    emit_assign(tiler, flat->block, tile, value);
    table_set(context, &loops->scope->values, *term, expr_read(context, &tile->tensor, &offset));
  }
}

// One serves all the folds of a kernel, so that they can share their tiles.
static Expr *flat_axis(Tiler *tiler, const char *name, int least) {
  const Schedule *schedule = tiler->kernel->schedule;
  if (!tiler->flat_axis) {
    int64_t own = OWN_TERMS % schedule->with.vector ? FEWER_TERMS : OWN_TERMS;
    int64_t points = own * WARP_SIZE * tile_warps(schedule);
    tiler->flat_axis =
        expr_index(tiler->context, name, expr_integer(tiler->context, round_up(least, points)));
    PUSH(tiler->context, tiler->kernel->axes, tiler->flat_axis);
  }
  return tiler->flat_axis;
}

// Its tile is longer than its step, so that a row can read a whole tile of its own from any point of that.
static FlatWalk flat_walk(const Ranges *ranges, Block *outside) {
  Tiler *tiler = ranges->tiler;
  Context *context = tiler->context;
  Expr *extent = ranges->index->symbol->extent, *zero = expr_integer(context, 0),
       *all = expr_bool(context, true);
  const char *name = format_string(context, "%s_flat%d", ranges->index->symbol->name, tiler->serial++);
  int slack = (int)round_up(tiling_of(tiler, ranges->index)->size, ALIGNMENT);
  FlatWalk walk = {NEW(context, Statement), .axis = flat_axis(tiler, name, 2 * slack)};
  walk.size = axis_size(walk.axis) - slack;
  Expr *length = expr_integer(context, walk.size), *alignment = expr_integer(context, ALIGNMENT);
  Expr *least = extreme_of_ranges(ranges, outside, REDUCE_MIN, all, ranges->first, extent);
  Expr *most = extreme_of_ranges(ranges, outside, REDUCE_MAX, all, ranges->end, zero);
  walk.origin = expr_multiply(context, expr_binary(context, OP_FLOOR_DIVIDE, least, alignment), alignment);
  Expr *step =
      expr_index(context, format_string(context, "%s_step", name), expr_ceil_divide(context, extent, length));
  Expr *points = expr_binary(context, OP_MAX, expr_subtract(context, most, walk.origin), zero);
  *walk.loop =
      (Statement){STATEMENT_LOOP, .loop = {step, zero, .end = expr_ceil_divide(context, points, length)}};
  return walk;
}

// Each row takes its part of the flat step, a tile at a time. Returns the offset of a point.
static Expr *open_inner_loop(StagedLoops *loops, Scope *outside, Expr *start) {
  const Ranges *ranges = &loops->ranges;
  Tiler *tiler = ranges->tiler;
  Context *context = tiler->context;
  Expr *zero = expr_integer(context, 0), *length = expr_integer(context, loops->walk.size);
  Expr *size = expr_integer(context, tiling_of(tiler, ranges->index)->size),
       *axis = table_get(&tiler->axes, ranges->index);
  Expr *first = expr_clamp(context, expr_subtract(context, ranges->first, start), zero, length);
  Expr *end = expr_clamp(context, expr_subtract(context, ranges->end, start), zero, length);
  Expr *longest = extreme_of_ranges(ranges, &loops->walk.loop->body, REDUCE_MAX, expr_bool(context, true),
                                    expr_subtract(context, end, first), zero);
  const char *name = format_string(context, "%s_tile%d", ranges->index->symbol->name, tiler->serial++);
  Expr *step = expr_index(context, name, expr_ceil_divide(context, length, size));
  table_set(context, &tiler->kernel->origins, step, ranges->index);
  loops->inner =
      (Statement){STATEMENT_LOOP, .loop = {step, zero, .end = expr_ceil_divide(context, longest, size)}};
  loops->scope = scope_inside(tiler, outside, &loops->inner.body);
  first = expr_add(context, first, expr_multiply(context, step, size));
  Expr *own = axis ? axis : zero,
       *offset = expr_add(context, expr_binary(context, OP_MIN, first, length), own);
  Expr *test = expr_less(context, own, expr_subtract(context, end, first));
  PUSH(context, loops->masks,
       (Mask){expr_bool(context, true), simplified(tiler, test), .always = expr_bool(context, false)});
  bind_symbol(tiler, loops->scope, ranges->index, expr_add(context, start, offset));
  return offset;
}

StagedLoops *open_staged_loops(Tiler *tiler, Scope *outside, const Fold *fold, Exprs terms) {
  Context *context = tiler->context;
  if (!tiler->nest->stages_terms || tiler->riders.loop)
    return NULL;
  StagedLoops *loops = NEW(context, StagedLoops);
  const Ranges *ranges = &loops->ranges;
  loops->ranges = loaded_ranges(tiler, outside, fold);
  if (!ranges->rows.count)
    return NULL;
  FlatWalk walk = loops->walk = flat_walk(ranges, outside->block);
  Expr *start = expr_add(context, walk.origin,
                         expr_multiply(context, walk.loop->loop.index, expr_integer(context, walk.size)));
  Scope *flat = scope_inside(tiler, outside, &loops->stagings);
  bind_symbol(tiler, flat, ranges->index, expr_add(context, start, walk.axis));
  Expr *offset = open_inner_loop(loops, outside, start);
  stage_terms(loops, flat, exprs_joined(context, terms, ranges->filters), offset);
  PUSH_ALL(context, walk.loop->body, loops->stagings);
  EACH (filter, ranges->filters)
    PUSH(context, loops->masks,
         (Mask){*filter, simplified(tiler, lower(tiler, loops->scope, *filter)),
                .always = expr_bool(context, false)});
  return loops;
}

Statement *close_staged_loops(StagedLoops *loops) {
  const Ranges *ranges = &loops->ranges;
  Tiler *tiler = ranges->tiler;
  guard_loads(ranges, lower(tiler, loops->scope, ranges->index), loops->masks,
              all_statements(tiler->context, loops->inner.body));
  hoist_row_reads(ranges, loops->scope->outer->block, &loops->inner);
  emit(tiler, &loops->walk.loop->body, loops->inner);
  leap_over_gaps(ranges, loops->walk, (Masks){0}, loops->stagings);
  return loops->walk.loop;
}
