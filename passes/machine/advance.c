// No load moves above a barrier, so each reduction across warps would be followed by a new wait for memory.
// Small reads of the later statements go into registers before the first such reduction.
#include "passes/machine/access.h"
#include "passes/machine/machine.h"
#include "passes/normal/terms.h"

#define MOST_REGISTERS 32

typedef struct {
  Context *context;
  Kernel *kernel;
  Block loads;   // the new assignments
  Exprs earlier; // what has been loaded anyway, and is loaded no second time
  int registers;
} Advancer;

static bool meets_other_warps(const Statement *s) {
  if (s->kind == STATEMENT_REDUCE && !s->reduce.deferred)
    EACH (digit, s->layout->digits)
      if (digit->holder == HOLDER_WARP && combines_along(s, digit->axis))
        return true;
  return false;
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

static bool is_leaf(Context *context, Expr *read) {
  return nodes_of_op(context, read, OP_READ).count == 1;
}

static void advance_reads(Advancer *advancer, Statement *s) {
  Exprs reads = outer_reads(advancer->context, s);
  EACH (read, reads) {
    if (exprs_find(advancer->earlier, *read) >= 0 || !differs_by_tile(advancer, *read) ||
        !is_leaf(advancer->context, *read) || (*read)->tensor->recurrent)
      continue;
    const Tile *tile = loaded_tile(advancer, s, *read);
    if (tile)
      statement_replace(advancer->context, s, *read, tile->read);
  }
}

static Block advance_in_block(Context *context, Kernel *kernel, Block block) {
  Advancer advancer = {.context = context, .kernel = kernel};
  int first = -1;
  // The reads after a binding or a loop may need it.
  for (int i = 0; i < block.count && (first < 0 || block.items[i]->layout); i++) {
    Statement *s = block.items[i];
    Exprs reads = outer_reads(context, s);
    if (first >= 0 && !(s->target && s->target->shared))
      advance_reads(&advancer, s);
    for (int k = 0; first < 0 && k < reads.count; k++)
      PUSH(context, advancer.earlier, reads.items[k]);
    first = first < 0 && meets_other_warps(s) ? i : first;
  }
  Block result = {0};
  for (int i = 0; i < block.count; i++) {
    for (int k = 0; i == first && k < advancer.loads.count; k++)
      PUSH(context, result, advancer.loads.items[k]);
    block.items[i]->body = advance_in_block(context, kernel, block.items[i]->body);
    PUSH(context, result, block.items[i]);
  }
  return result;
}

const char *advance_loads(Context *context, Kernel *kernel) {
  if (kernel->target->pipelining && kernel->memory->assumes_layout &&
      !block_holds(kernel->body, STATEMENT_DOT))
    kernel->body = advance_in_block(context, kernel, kernel->body);
  return NULL;
}
