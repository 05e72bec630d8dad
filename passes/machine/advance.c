// No load moves above a barrier, so each reduction across warps would be followed by a new wait for memory.
// Small reads of the later statements go into registers before the first such reduction.
#include "passes/machine/access.h"
#include "passes/machine/machine.h"

#define MOST_REGISTERS 32

typedef struct {
  Context *context;
  Kernel *kernel;
  Block loads;   // the new assignments
  Exprs earlier; // what has been loaded anyway, and is loaded no second time
  int registers;
} Advancer;

static bool meets_other_warps(const Statement *s) {
  return s->kind == STATEMENT_REDUCE && !s->reduce.deferred && combined_ways(s, HOLDER_WARP) > 1;
}

// What is the same for every tile is in the nearest cache.
static bool differs_by_tile(const Advancer *advancer, const Expr *read) {
  return free_axes(advancer->context, advancer->kernel, read).count < read->free.count;
}

static Tile *loaded_tile(Advancer *advancer, const Statement *s, Expr *read) {
  Context *context = advancer->context;
  EACH (load, advancer->loads)
    if ((*load)->assign.value == read && layouts_agree((*load)->layout, s->layout, (*load)->target->axes))
      return (*load)->target;
  Exprs axes = free_axes(context, advancer->kernel, read);
  Layout *layout = layout_project(context, s->layout, axes);
  if (advancer->registers + layout_registers(layout) > MOST_REGISTERS)
    return NULL;
  advancer->registers += layout_registers(layout);
  Tile *tile = tile_create(context, advancer->kernel, "early", read->tensor->type, axes);
  tile->layout = layout;
  block_add(context, &advancer->loads,
            (Statement){STATEMENT_ASSIGN, .place = s->place, .target = tile, .layout = layout,
                        .assign.value = read});
  return tile;
}

static void advance_reads(Advancer *advancer, Statement *s) {
  EACH (read, outer_reads(advancer->context, s)) {
    if (exprs_find(advancer->earlier, *read) >= 0 || !differs_by_tile(advancer, *read) ||
        nodes_of_op(advancer->context, *read, OP_READ).count > 1 || (*read)->tensor->recurrent ||
        takes_bits_of(advancer->context, s, *read))
      continue;
    const Tile *tile = loaded_tile(advancer, s, *read);
    if (tile)
      statement_replace(advancer->context, s, *read, tile->read);
  }
}

static void advance_in_block(Context *context, Kernel *kernel, Block *block) {
  Advancer advancer = {.context = context, .kernel = kernel};
  int first = 0;
  for (; first < block->count; first++) {
    PUSH_ALL(context, advancer.earlier, outer_reads(context, block->items[first]));
    if (meets_other_warps(block->items[first]))
      break;
  }
  // The reads after a binding or a loop may need it.
  for (int i = first + 1; i < block->count && block->items[i]->layout; i++)
    if (!block->items[i]->target || !block->items[i]->target->shared)
      advance_reads(&advancer, block->items[i]);
  EACH (load, advancer.loads)
    block_insert(context, block, first++, **load);
  EACH (s, *block)
    advance_in_block(context, kernel, &(*s)->body);
}

const char *advance_loads(Context *context, Kernel *kernel) {
  if (kernel->target->pipelining && kernel->memory->assumes_layout &&
      !block_holds(kernel->body, STATEMENT_DOT))
    advance_in_block(context, kernel, &kernel->body);
  return NULL;
}
