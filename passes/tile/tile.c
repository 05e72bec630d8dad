#include "ir/tile/lookups.h"
#include "passes/normal/narrow.h"
#include "passes/tile/tiler.h"

const Tiling *tiling_of(const Tiler *tiler, const Expr *index) {
  const Tiling *tiling = schedule_tiling(tiler->kernel->schedule, index);
  ENSURE(tiler->context, tiling);
  return tiling;
}

bool is_whole(const Tiler *tiler, const Expr *index) {
  return tiling_of(tiler, index)->walk == WALK_WHOLE;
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
  Expr *axis = table_get(&tiler->axes, index);
  Expr *origin = expr_multiply(context, number, expr_integer(context, tiling_of(tiler, index)->size));
  if (expr_is_index(number))
    table_set(context, &tiler->kernel->origins, number, index);
  bind_symbol(tiler, scope, index, axis ? expr_add(context, origin, axis) : origin);
}

void bind_symbol(Tiler *tiler, Scope *scope, Expr *symbol, Expr *value) {
  PUSH(tiler->context, scope->bound, symbol);
  table_set(tiler->context, &scope->values, symbol, value);
}

Scope *scope_inside(Tiler *tiler, Scope *outer, Block *block) {
  Scope *scope = NEW(tiler->context, Scope);
  *scope = (Scope){.outer = outer, .block = block};
  return scope;
}

Statement *emit(Tiler *tiler, Block *block, Statement statement) {
  EACH (slot, statement_expressions(&statement))
    **slot = simplified(tiler, **slot);
  statement.place = tiler->place;
  return block_add(tiler->context, block, statement);
}

void emit_assign(Tiler *tiler, Block *block, Tile *tile, Expr *value) {
  emit(tiler, block, (Statement){STATEMENT_ASSIGN, .target = tile, .assign.value = value});
}

Block *emit_if(Tiler *tiler, Block *block, Expr *condition) {
  return &emit(tiler, block, (Statement){STATEMENT_IF, .branch.condition = condition})->body;
}

Exprs axes_for(Tiler *tiler, Exprs indices) {
  Exprs axes = {0};
  EACH (index, tiler->indices->all)
    if (exprs_find(indices, *index) >= 0 && table_get(&tiler->axes, *index))
      PUSH(tiler->context, axes, (Expr *)table_get(&tiler->axes, *index));
  return axes;
}

Expr *within_extent(Tiler *tiler, Scope *scope, Expr *index) {
  return simplified(tiler, expr_less(tiler->context, lower(tiler, scope, index), index->symbol->extent));
}

static void create_axes(Tiler *tiler) {
  Context *context = tiler->context;
  EACH (index, tiler->indices->all) {
    int size = tiling_of(tiler, *index)->size;
    if (size == 1)
      continue;
    Expr *axis = expr_index(context, (*index)->symbol->name, expr_integer(context, size));
    table_set(context, &tiler->axes, *index, axis);
    table_set(context, &tiler->kernel->origins, axis, *index);
    PUSH(context, tiler->kernel->axes, axis);
    if (exprs_find(tiler->indices->windowed, *index) >= 0)
      PUSH(context, tiler->kernel->windowed, axis);
  }
}

// Rule 2 of the language: tanh and sigmoid may be coarse where all floats come from one 16-bit type.
static bool may_be_coarse(const Tiler *tiler) {
  const Program *program = tiler->setting->program;
  if (program->precision == PRECISION_EXACT || tiler->indices->scanned.count || tiler->nest->step ||
      tiler->nest->carried)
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
  create_axes(&tiler);
  find_peaks(&tiler);
  Scope *root = scope_inside(&tiler, NULL, NULL);
  bind_grid(&tiler, root);
  Exprs looped = {0};
  EACH (index, tiler.indices->all) {
    if (is_whole(&tiler, *index))
      bind_tile(&tiler, root, *index, expr_integer(context, 0));
    else if (tiling_of(&tiler, *index)->walk == WALK_LOOP && exprs_find(tiler.indices->written, *index) >= 0)
      PUSH(context, looped, *index);
  }
  (nest->carried ? emit_carried : emit_nest)(&tiler, root, looped);
  if (schedule->with.evict && setting->target->eviction && setting->memory->assumes_layout)
    kernel->streamed = streamed_tensors(&tiler);
  kernel->table_bytes = shared_table_bytes(context, kernel_lookups(context, kernel), kernel->float_type);
  return kernel;
}
