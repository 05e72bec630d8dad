// Asks the cache for what a later step or tile will read. That keeps memory busy while a block computes or
// waits at a barrier, and takes no registers.
#include "codegen/generator.h"

#define SECTOR_BYTES 32

static bool moves_with(Generator *generator, Expr *read, Exprs moving) {
  for (int axis = 0; axis < read->count; axis++) {
    Table seen = {0};
    Exprs nodes = {0};
    expr_collect(generator->context, read->operands[axis], &seen, &nodes);
    // Working out such an address would mean waiting.
    EACH (node, nodes)
      if ((*node)->op == OP_READ && (tile_read_by(*node) || expr_uses_any(*node, moving)))
        return false;
  }
  return !tile_read_by(read) && type_bits(read->tensor->type) >= 8 && expr_uses_any(read, moving);
}

static void prefetch_read(Generator *generator, const Layout *layout, Expr *read) {
  Frame frame = frame_for(generator, layout);
  const Access *accesses = global_accesses(&frame, read, NULL);
  for (const Access *access = accesses; access < accesses + frame.count; access++) {
    LLVMValueRef sector = word_constant(generator, floor_divide(access->address.offset, SECTOR_BYTES));
    void **is_asked = remembered(generator, OP_READ, access->address.base, sector, NULL);
    if (*is_asked)
      continue;
    *is_asked = sector;
    effect(generator, "@$1 prefetch.global.L2 [$0];",
           (LLVMValueRef[]){scalar_value(generator, access->address), access->predicate}, 2);
  }
}

void prefetch_block(Generator *generator, Block block, Expr *index) {
  Exprs moving = {0};
  PUSH(generator->context, moving, index);
  EACH (statement, block) {
    const Statement *s = *statement;
    if (s->kind == STATEMENT_BIND) {
      generate_bind(generator, s);
      PUSH(generator->context, moving, s->index);
    }
    Exprs reads = s->layout ? statement_reads(generator->context, s) : (Exprs){0};
    EACH (read, reads)
      if (*read != s->other || s->kind != STATEMENT_STORE)
        if (moves_with(generator, *read, moving))
          prefetch_read(generator, s->layout, *read);
  }
}
