// Ranks instructions in reverse postorder. A join then ranks above all that leads to it, wherever LLVM has
// placed the blocks, so lanes that reach it first wait there for the rest.
#include "runtime/sim/ptx.h"

// Returns a successor not yet seen, or -1. The later one is tried first: that ranks the way out of a loop
// above its body.
static int unseen_successor(const PtxModule *module, int at, const bool *seen) {
  const Instruction *instruction = &module->code.items[at];
  bool is_call = instruction->flags & FLAG_CALL;
  bool falls = instruction->flow < FLOW_BRANCH || instruction->guard || is_call;
  int best = falls && !seen[at + 1] ? at + 1 : -1;
  if (instruction->flow == FLOW_BRANCH && !is_call && !seen[instruction->target] &&
      instruction->target > best)
    best = instruction->target;
  return best;
}

void ptx_rank(PtxModule *module) {
  int count = module->code.count;
  bool *seen = NEW_ARRAY(module->context, bool, count);
  int *stack = NEW_ARRAY(module->context, int, count);
  int *finished = NEW_ARRAY(module->context, int, count);
  int rank = 0;
  for (int root = 0; root < count; root++) {
    if (seen[root])
      continue;
    int depth = 0;
    int done = 0;
    seen[root] = true;
    stack[depth++] = root;
    while (depth) {
      int next = unseen_successor(module, stack[depth - 1], seen);
      if (next < 0) {
        finished[done++] = stack[--depth];
      } else {
        seen[next] = true;
        stack[depth++] = next;
      }
    }
    while (done)
      module->code.items[finished[--done]].rank = rank++;
  }
}
