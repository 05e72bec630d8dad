// Numbers the tiles of the grid indices, in an order that keeps shared operands in the cache.
#include "passes/tile/tiler.h"

// Tile numbers are 32-bit, with room to step past the last.
#define MOST_TILES ((int64_t)3 << 29)

static Expr *bind_number(Tiler *tiler, Block *block, const char *name, Expr *value) {
  Context *context = tiler->context;
  Expr *index = expr_index(context, format_string(context, "%s%d", name, tiler->serial++),
                           expr_integer(context, MOST_TILES));
  emit(tiler, block, (Statement){STATEMENT_BIND, .bind = {index, value}});
  return index;
}

// Changes no count in a launch that runs, but tells the algebra that dividing by it is cheap.
static Expr *as_divisor(Context *context, Expr *count) {
  count = expr_binary(context, OP_MIN, count, expr_integer(context, MOST_TILES));
  return expr_binary(context, OP_MAX, count, expr_integer(context, 1));
}

static Expr *multicast_blocks(const Tiler *tiler) {
  return expr_integer(tiler->context, tiler->kernel->schedule->with.multicast);
}

// The blocks of a cluster take one step along the sweep together, so its last tile may lie beyond the end.
static Expr *sweep_steps(Tiler *tiler) {
  return expr_ceil_divide(tiler->context, tile_count(tiler, tiler->kernel->schedule->sweep),
                          multicast_blocks(tiler));
}

static void bind_grid_index(Tiler *tiler, Scope *root, Expr *index, Expr *number) {
  Context *context = tiler->context;
  Expr *counter = tile_counter(tiler, index);
  if (index == tiler->kernel->schedule->sweep)
    counter = expr_index(context, counter->symbol->name,
                         expr_multiply(context, sweep_steps(tiler), multicast_blocks(tiler)));
  // The longest tiles go first, so that short ones fill the gaps at the end.
  if (index == tiler->indices->uneven && tiler->indices->lengthens)
    number = expr_subtract(context, expr_subtract(context, counter->symbol->extent, expr_integer(context, 1)),
                           number);
  emit(tiler, root->block, (Statement){STATEMENT_BIND, .bind = {counter, number}});
  bind_tile(tiler, root, index, counter);
}

// Binds the sweep index, and returns the number among the tiles of all other indices. Those are taken a band
// at a time, and the sweep visits each of its tiles for the whole band.
static Expr *bind_sweep(Tiler *tiler, Scope *root, Expr *work, Expr *others) {
  Context *context = tiler->context;
  const Schedule *schedule = tiler->kernel->schedule;
  Expr *group = expr_integer(context, schedule->with.group);
  Expr *band_size = as_divisor(context, expr_multiply(context, group, sweep_steps(tiler)));
  Expr *rank = expr_binary(context, OP_MODULO, work, multicast_blocks(tiler));
  if (schedule->with.multicast > 1)
    work = bind_number(tiler, root->block, "together",
                       expr_binary(context, OP_FLOOR_DIVIDE, work, multicast_blocks(tiler)));
  Expr *band =
      bind_number(tiler, root->block, "band", expr_binary(context, OP_FLOOR_DIVIDE, work, band_size));
  Expr *within = bind_number(tiler, root->block, "within", expr_binary(context, OP_MODULO, work, band_size));
  Expr *first = bind_number(tiler, root->block, "first", expr_multiply(context, band, group));
  Expr *width =
      expr_binary(context, OP_MIN, group, expr_subtract(context, as_divisor(context, others), first));
  width = expr_binary(context, OP_MAX, width, expr_integer(context, 1));
  Expr *step = expr_binary(context, OP_FLOOR_DIVIDE, within, width);
  bind_grid_index(tiler, root, schedule->sweep,
                  expr_add(context, expr_multiply(context, step, multicast_blocks(tiler)), rank));
  return bind_number(tiler, root->block, "rest",
                     expr_add(context, first, expr_binary(context, OP_MODULO, within, width)));
}

void bind_grid(Tiler *tiler, Scope *root) {
  Context *context = tiler->context;
  Expr *sweep = tiler->kernel->schedule->sweep, *others = expr_integer(context, 1);
  Exprs grid = {0};
  EACH (index, tiler->indices->all)
    if (*index != sweep && exprs_find(tiler->indices->written, *index) >= 0 &&
        tiling_of(tiler, *index)->walk == WALK_GRID) {
      PUSH(context, grid, *index);
      others = expr_multiply(context, others, tile_count(tiler, *index));
    }
  Expr *work = expr_index(context, "work", expr_integer(context, MOST_TILES));
  Expr *total = others;
  if (sweep)
    total =
        expr_multiply(context, others, expr_multiply(context, sweep_steps(tiler), multicast_blocks(tiler)));
  root->block =
      &emit(tiler, &tiler->kernel->body, (Statement){STATEMENT_TILES, .tiles = {work, total}})->body;
  Expr *rest = sweep ? bind_sweep(tiler, root, work, others) : work;
  EACH (index, grid) {
    if (index == &LAST(grid)) {
      bind_grid_index(tiler, root, *index, rest);
      break;
    }
    Expr *count = as_divisor(context, tile_count(tiler, *index));
    bind_grid_index(tiler, root, *index, expr_binary(context, OP_MODULO, rest, count));
    rest = bind_number(tiler, root->block, "rest", expr_binary(context, OP_FLOOR_DIVIDE, rest, count));
  }
}
