// Emits the writes of a nest, each inside the loops over its indices: loops of their own, or a fold's.
#include "ir/expr/random.h"
#include "passes/normal/terms.h"
#include "passes/tile/tiler.h"

// Where a block's private sums cannot cover the tensor, they go to the places that it meets first.
static bool tags_sums(const Tiler *tiler, const Write *write) {
  const Parameters *with = &tiler->kernel->schedule->with;
  bool has_windows = write->subscripts.count > 1 && expr_is_index(write->subscripts.items[0]);
  return write->adds && with->private_sums && (with->persistent || !has_windows) &&
         with->private_sums < typical_product(tiler->context, tiler->setting->typical, write->tensor->shape);
}

static void emit_store(Tiler *tiler, Scope *scope, const Write *write) {
  Context *context = tiler->context;
  tiler->place = write->place;
  Expr *value = lower_in_place(tiler, scope, write->value);
  Expr *destination = lower_in_place(tiler, scope, read_of_write(context, write));
  Expr *condition = lower(tiler, scope, write->condition);
  EACH (index, write->indices) {
    Expr *test = within_extent(tiler, scope, *index);
    if (!range_implies(tiler, destination, test))
      condition = expr_and(context, test, condition);
  }
  emit(tiler, scope->block,
       (Statement){STATEMENT_STORE, .store = {.value = value,
                                              .destination = destination,
                                              .condition = condition,
                                              .axes = axes_for(tiler, write->indices),
                                              .adds = write->adds,
                                              .keeps_largest = write->keeps_largest,
                                              .has_tags = tags_sums(tiler, write)}});
}

// The index of the next loop that a write needs, or NULL. A scan's carry lives just outside the scan's loop,
// so that loop comes last.
static Expr *next_loop(const Tiler *tiler, const Write *write, Exprs unbound) {
  Expr *next = NULL;
  EACH (index, unbound)
    if (exprs_find(write->indices, *index) >= 0 && (!next || exprs_find(tiler->indices->scanned, *index) < 0))
      next = *index;
  return next;
}

static void emit_write_loop(Tiler *tiler, Scope *outer, Expr *index, Writes writes, Exprs unbound) {
  Context *context = tiler->context;
  Expr *counter = tile_counter(tiler, index), *count = counter->symbol->extent;
  Statement loop = {STATEMENT_LOOP, .loop = {counter, expr_integer(context, 0), .end = count}};
  Scope *scope = scope_inside(tiler, outer, &loop.body);
  Expr *number = counter, *scan = scan_along(tiler->indices->nodes, index);
  Expr *last = expr_subtract(context, count, expr_integer(context, 1));
  loop.loop.is_serial = scan && CONTAINS(tiler->indices->single, index);
  if (scan && scan->backward && loop.loop.is_serial) {
    number = expr_subtract(context, last, counter);
  } else if (scan && scan->backward) {
    number = tile_counter(tiler, index);
    emit(tiler, &loop.body,
         (Statement){STATEMENT_BIND, .bind = {number, expr_subtract(context, last, counter)}});
  }
  bind_tile(tiler, scope, index, number);
  emit_writes(tiler, scope, writes, exprs_without(context, unbound, index));
  emit(tiler, outer->block, loop);
}

void emit_writes(Tiler *tiler, Scope *scope, Writes writes, Exprs unbound) {
  Context *context = tiler->context;
  Exprs roots = {0}, loops = {0};
  EACH (write, writes) {
    PUSH(context, roots, (*write)->value);
    PUSH(context, roots, (*write)->condition);
    if (next_loop(tiler, *write, unbound))
      exprs_add_once(context, &loops, next_loop(tiler, *write, unbound));
  }
  emit_folds(tiler, scope, roots, unbound);
  EACH (write, writes)
    if (!next_loop(tiler, *write, unbound))
      emit_store(tiler, scope, *write);
  EACH (index, loops) {
    Writes inside = {0};
    EACH (write, writes)
      if (next_loop(tiler, *write, unbound) == *index)
        PUSH(context, inside, *write);
    emit_write_loop(tiler, scope, *index, inside, unbound);
  }
}

void emit_riders(Tiler *tiler, Scope *step, const Fold *fold) {
  Riders riders = tiler->riders;
  if (!riders.loop || exprs_find(fold_nodes(tiler->context, fold), riders.loop->reduction) < 0)
    return;
  Place place = tiler->place;
  tiler->riders = (Riders){0};
  emit_writes(tiler, step, riders.writes, riders.unbound);
  tiler->place = place;
}

// For a lowered test, one that holds wherever some point of the tile may pass it. That is decided from few
// loads, of nothing that the kernel may be storing.
static Expr *may_pass(Tiler *tiler, Block *block, Expr *test, const Write *write) {
  Context *context = tiler->context;
  Bounder bounder = {context, tiler->kernel, .outside = block};
  bool varies = false;
  EACH (read, exprs_with_op(context, expr_nodes(context, test), OP_READ)) {
    varies |= expr_uses_any(*read, tiler->kernel->axes);
    EACH (other, tiler->nest->writes)
      if (other->tensor == (*read)->tensor)
        return expr_bool(context, true);
  }
  if (!varies)
    return coverage_of(&bounder, test).some;
  int64_t points = axes_size(free_axes(context, tiler->kernel, test));
  bool is_cheap = tiler->nest->is_standby || points * WARP_SIZE <= axes_size(axes_for(tiler, write->indices));
  if (!is_cheap || reads_tiles(context, test))
    return expr_bool(context, true);
  return any_in_tile(&bounder, test);
}

// Holds wherever some point of the tile may pass the write's condition, whatever the `varying` indices are.
static Expr *may_write(Tiler *tiler, Scope *root, const Write *write, Exprs varying) {
  Context *context = tiler->context;
  Expr *some = expr_bool(context, true);
  EACH (conjunct, expr_conjuncts(context, write->condition)) {
    if (expr_uses_any(*conjunct, varying) || expr_holds(*conjunct, OP_REDUCE) ||
        expr_holds(*conjunct, OP_SCAN) || holds_draw(*conjunct))
      continue;
    Expr *test = simplified(tiler, lower_in_place(tiler, root, *conjunct));
    some = expr_and(context, some, may_pass(tiler, root->block, test, write));
  }
  return some;
}

// A tile that writes nothing does nothing. In a small kernel the test would only add a wait for memory.
static void skip_idle_tiles(Tiler *tiler, Scope *root, Exprs looped) {
  enum { FEWEST_POINTS = 1 << 20 };
  double points = 1;
  EACH (index, tiler->indices->all)
    points *= (double)typical_length(tiler->setting, *index);
  bool may_idle = points >= FEWEST_POINTS;
  EACH (write, tiler->nest->writes)
    may_idle &= write->tensor->is_updated || write->is_once;
  if (!(may_idle || tiler->nest->is_standby) || !tiler->setting->target->mask_skipping)
    return;
  // Blocks that share their copies must all take the same steps.
  const Schedule *schedule = tiler->kernel->schedule;
  if (schedule->with.multicast > 1 && !schedule->sweep)
    return;
  Exprs varying = schedule->with.multicast > 1
                      ? exprs_joined(tiler->context, looped, exprs_of(tiler->context, schedule->sweep))
                      : looped;
  Expr *is_busy = expr_bool(tiler->context, false);
  EACH (write, tiler->nest->writes)
    is_busy = expr_or(tiler->context, is_busy, may_write(tiler, root, write, varying));
  if (!expr_is_true(simplified(tiler, is_busy)))
    root->block = emit_if(tiler, root->block, is_busy);
}

// Where data tell how many rows of a tile every write keeps to, the dots can spare the others.
static void bind_used_rows(Tiler *tiler, Scope *root, Exprs looped) {
  Context *context = tiler->context;
  Exprs tests = expr_conjuncts(context, tiler->nest->writes.items[0].condition);
  EACH (write, tiler->nest->writes)
    tests =
        write->is_once ? exprs_common(context, tests, expr_conjuncts(context, write->condition)) : (Exprs){0};
  EACH (test, exprs_with_op(context, tests, OP_LESS)) {
    Expr *row = (*test)->operands[0], *end = (*test)->operands[1], *axis = table_get(&tiler->axes, row);
    if (!axis || !is_whole(tiler, row) || CONTAINS(tiler->indices->reduced, row) ||
        CONTAINS(tiler->indices->inside, row) || expr_uses_any(end, looped) ||
        axes_for(tiler, end->free).count)
      continue;
    Expr *size = expr_integer(context, axis_size(axis));
    Expr *used = expr_index(context, format_string(context, "used%d", tiler->serial++),
                            expr_add(context, size, expr_integer(context, 1)));
    emit(tiler, root->block,
         (Statement){STATEMENT_BIND, .bind = {used, expr_clamp(context, lower(tiler, root, end),
                                                               expr_integer(context, 0), size)}});
    table_set(context, &tiler->used_rows, axis, used);
  }
}

static const SharedLoop *loop_to_share(const Tiler *tiler, Exprs looped) {
  EACH (loop, tiler->indices->shared_loops)
    if (have_common_index(loop->indices, looped) && !have_common_index(loop->uses, looped))
      return loop;
  return NULL;
}

void emit_nest(Tiler *tiler, Scope *root, Exprs looped) {
  Context *context = tiler->context;
  skip_idle_tiles(tiler, root, looped);
  bind_used_rows(tiler, root, looped);
  Riders riders = {.loop = loop_to_share(tiler, looped), .unbound = looped};
  Writes others = {0};
  EACH (write, tiler->nest->writes)
    if (riders.loop && have_common_index(write->indices, riders.loop->indices))
      PUSH(context, riders.writes, write);
    else
      PUSH(context, others, write);
  if (riders.loop)
    riders.unbound = exprs_minus(context, looped, riders.loop->indices);
  // What the riders need of other folds must be known before the shared loop starts.
  EACH (write, riders.writes)
    emit_folds(tiler, root, write_roots(context, *write), looped);
  tiler->riders = riders;
  emit_writes(tiler, root, others, looped);
  ENSURE(context, !tiler->riders.loop);
}
