#include "passes/algebra/narrow.h"
#include "passes/tile/tiler.h"

const Tiling *tiling_of(const Tiler *tiler, const Expr *index) {
  const Tiling *tiling = schedule_tiling(tiler->kernel->schedule, index);
  ENSURE(tiler->context, tiling);
  return tiling;
}

Expr *tile_count(Tiler *tiler, Expr *index) {
  return expr_ceil_divide(tiler->context, index->symbol->extent,
                          expr_integer(tiler->context, tiling_of(tiler, index)->size));
}

Expr *tile_counter(Tiler *tiler, Expr *index) {
  const char *name = format_string(tiler->context, "%s_tile%d", index->symbol->name, tiler->serial++);
  return expr_index(tiler->context, name, tile_count(tiler, index));
}

void bind_tile(Tiler *tiler, Scope *scope, Expr *index, Expr *number) {
  Context *context = tiler->context;
  Expr *lane = table_get(&tiler->lanes, index);
  Expr *origin = expr_multiply(context, number, expr_integer(context, tiling_of(tiler, index)->size));
  PUSH(context, scope->bound, index);
  if (expr_is_index(number))
    table_set(context, &tiler->counted, number, index);
  table_set(context, &scope->values, index, lane ? expr_add(context, origin, lane) : origin);
}

Scope *scope_inside(Tiler *tiler, Scope *outer, Block *block) {
  Scope *scope = NEW(tiler->context, Scope);
  *scope = (Scope){.outer = outer, .block = block};
  return scope;
}

Statement *emit(Tiler *tiler, Block *block, Statement statement) {
  Expr **const operands[] = {&statement.value, &statement.other, &statement.condition};
  for (int i = 0; i < COUNT_OF(operands); i++)
    if (*operands[i])
      *operands[i] = simplified(tiler, *operands[i]);
  statement.place = tiler->place;
  return block_add(tiler->context, block, statement);
}

Exprs lanes_for(Tiler *tiler, Exprs indices) {
  Exprs lanes = {0};
  EACH (index, tiler->indices->all)
    if (exprs_find(indices, *index) >= 0 && table_get(&tiler->lanes, *index))
      PUSH(tiler->context, lanes, (Expr *)table_get(&tiler->lanes, *index));
  return lanes;
}

Expr *within_extent(Tiler *tiler, Scope *scope, Expr *index) {
  return simplified(tiler, expr_less(tiler->context, lower(tiler, scope, index), index->symbol->extent));
}

static void emit_store(Tiler *tiler, Scope *scope, const Write *write) {
  Context *context = tiler->context;
  tiler->place = write->place;
  Expr *value = lower_in_place(tiler, scope, write->value);
  Expr *destination =
      lower_in_place(tiler, scope, expr_read(context, write->tensor, write->subscripts.items));
  Expr *condition = lower(tiler, scope, write->condition);
  EACH (index, write->indices) {
    Expr *test = within_extent(tiler, scope, *index);
    if (!range_implies(tiler, destination, test))
      condition = expr_and(context, test, condition);
  }
  emit(tiler, scope->block,
       (Statement){STATEMENT_STORE, .value = value, .other = destination, .condition = condition,
                   .axes = lanes_for(tiler, write->indices), .accumulates = write->adds});
}

typedef VECTOR(const Write *) Writes;

// The index of the next loop that a write needs, or NULL. A scan's carry lives just outside the scan's loop,
// so that loop comes last.
static Expr *next_loop(const Tiler *tiler, const Write *write, Exprs unbound) {
  Expr *next = NULL;
  EACH (index, unbound)
    if (exprs_find(write->indices, *index) >= 0 && (!next || exprs_find(tiler->indices->scanned, *index) < 0))
      next = *index;
  return next;
}

static bool scans_backward(const Tiler *tiler, const Expr *index) {
  EACH (node, tiler->indices->nodes)
    if ((*node)->op == OP_SCAN && (*node)->operands[3] == index)
      return (*node)->backward;
  return false;
}

static void emit_writes(Tiler *tiler, Scope *scope, Writes writes, Exprs unbound);

static void emit_write_loop(Tiler *tiler, Scope *outer, Expr *index, Writes writes, Exprs unbound) {
  Context *context = tiler->context;
  Expr *counter = tile_counter(tiler, index), *count = counter->symbol->extent;
  Statement loop = {STATEMENT_LOOP, .index = counter, .value = expr_integer(context, 0), .other = count};
  Scope *scope = scope_inside(tiler, outer, &loop.body);
  Expr *number = counter;
  if (scans_backward(tiler, index)) {
    number = tile_counter(tiler, index);
    Expr *last = expr_subtract(context, count, expr_integer(context, 1));
    emit(tiler, &loop.body,
         (Statement){STATEMENT_BIND, .index = number, .value = expr_subtract(context, last, counter)});
  }
  bind_tile(tiler, scope, index, number);
  Exprs rest = {0};
  EACH (other, unbound)
    if (*other != index)
      PUSH(context, rest, *other);
  emit_writes(tiler, scope, writes, rest);
  emit(tiler, outer->block, loop);
}

static void emit_writes(Tiler *tiler, Scope *scope, Writes writes, Exprs unbound) {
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

static void create_lanes(Tiler *tiler) {
  Context *context = tiler->context;
  EACH (index, tiler->indices->all) {
    int size = tiling_of(tiler, *index)->size;
    if (size == 1)
      continue;
    Expr *lane = expr_index(context, (*index)->symbol->name, expr_integer(context, size));
    table_set(context, &tiler->lanes, *index, lane);
    PUSH(context, tiler->kernel->lanes, lane);
    if (exprs_find(tiler->indices->windowed, *index) >= 0)
      PUSH(context, tiler->kernel->windowed, lane);
  }
}

// Rule 2 of the language: tanh and sigmoid may be coarse where all floats come from one 16-bit type.
static bool may_be_coarse(const Tiler *tiler) {
  const Program *program = tiler->setting->program;
  if (program->precision == PRECISION_EXACT || tiler->indices->scanned.count || tiler->nest->step)
    return false;
  EACH (node, tiler->indices->nodes)
    if ((*node)->op == OP_AS_WRITTEN && (*node)->operands[0]->op == OP_TANH)
      return false;
  EACH (node, tiler->indices->nodes)
    if (((*node)->op == OP_TANH || (*node)->op == OP_SIGMOID) &&
        narrow_type(tiler->context, program, (*node)->operands[0]) == program->float_type)
      return false;
  return true;
}

Kernel *tile_nest(const Setting *setting, const Nest *nest, const Schedule *schedule, const char *name) {
  Context *context = setting->context;
  Kernel *kernel = NEW(context, Kernel);
  *kernel = (Kernel){.name = name,
                     .float_type = setting->program->float_type,
                     .memory = setting->memory,
                     .target = setting->target,
                     .schedule = schedule,
                     .step = nest->step};
  Tiler tiler = {.setting = setting,
                 .context = context,
                 .nest = nest,
                 .indices = indices_of(setting, nest),
                 .kernel = kernel,
                 .place = nest->writes.items[0].place};
  kernel->coarse = may_be_coarse(&tiler);
  create_lanes(&tiler);
  Scope *root = scope_inside(&tiler, NULL, NULL);
  bind_grid(&tiler, root);
  Exprs looped = {0};
  EACH (index, tiler.indices->all) {
    if (tiling_of(&tiler, *index)->walk == WALK_WHOLE)
      bind_tile(&tiler, root, *index, expr_integer(context, 0));
    else if (tiling_of(&tiler, *index)->walk == WALK_LOOP && exprs_find(tiler.indices->written, *index) >= 0)
      PUSH(context, looped, *index);
  }
  Writes writes = {0};
  EACH (write, nest->writes)
    PUSH(context, writes, write);
  emit_writes(&tiler, root, writes, looped);
  if (schedule->knobs[KNOB_EVICT] && setting->target->eviction && setting->memory->assumes_layout)
    kernel->streamed = streamed_tensors(&tiler);
  return kernel;
}
