// A test of a `random` takes far more work than its one bit, and waits for no dot. So a step with dots makes
// it once, into a tile of bits, while its first dot runs; or, since the sums of several leave no registers
// for it, before them.
#include "ir/expr/random.h"
#include "ir/tile/bundles.h"
#include "passes/tile/tiler.h"

static bool is_plain_test(Scope *scope, Expr *e) {
  return holds_draw(e) && tested_draw((Exprs){0}, e) && home_of(scope, e) == scope &&
         !expr_holds(e, OP_REDUCE) && !expr_holds(e, OP_SCAN) && !expr_uses_carry(e) &&
         !table_get(&scope->values, e);
}

Block keep_random_tests(Tiler *tiler, Scope *scope, Exprs roots) {
  Context *context = tiler->context;
  Block kept = {0};
  EACH (root, roots)
    EACH (node, holds_draw(*root) ? expr_nodes(context, *root) : (Exprs){0}) {
      if (!is_plain_test(scope, *node))
        continue;
      Expr *test = lower(tiler, scope, *node);
      Exprs axes = free_axes(context, tiler->kernel, test);
      if (axes.count < 2 || !tested_draw(tiler->kernel->axes, test))
        continue;
      Tile *tile = tile_create(context, tiler->kernel, "passes", TYPE_BOOL, axes);
      tile->holds_bits = true;
      emit_assign(tiler, scope->block, tile, test);
      PUSH(context, kept, LAST(*scope->block));
      table_set(context, &scope->values, *node, tile->read);
    }
  return kept;
}

// The position of the only dot that follows a test with nothing but loads between; else the test's.
static int lone_dot_after(Block block, int at) {
  int found = at;
  for (int i = at + 1; i < block.count; i++) {
    const Statement *s = block.items[i];
    if (s->kind == STATEMENT_DOT && found != at)
      return at;
    if (s->kind == STATEMENT_DOT)
      found = i;
    else if (s->kind != STATEMENT_ASSIGN || s->assign.value->op != OP_READ || tile_read_by(s->assign.value))
      break;
  }
  return found;
}

void move_behind_first_dot(Block block, Block tests) {
  for (int k = tests.count - 1; k >= 0; k--) {
    int at = 0;
    while (block.items[at] != tests.items[k])
      at++;
    for (int dot = lone_dot_after(block, at); at < dot; at++)
      block.items[at] = block.items[at + 1];
    block.items[at] = tests.items[k];
  }
}
