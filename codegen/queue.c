// Hands out tiles in order to whichever block is ready. A block's first tile is its own number. After each
// tile, the first thread of the leading role draws the next from a counter in memory, and posts it for all
// warps.
#include "codegen/entry.h"

enum { POSTED = 0, READ = 8, TICKET = 16 };

static LLVMValueRef queue_address(Generator *generator, int part) {
  int offset = generator->kernel->shared_bytes - QUEUE_BYTES + part;
  return scalar_value(generator, scalar_add(generator, generator->shared, scalar_constant(offset)));
}

void initialise_queue(Generator *generator, int reading_warps) {
  initialise_barrier(generator, queue_address(generator, POSTED), 1);
  initialise_barrier(generator, queue_address(generator, READ), reading_warps);
}

// Where every tile has a block, there is no counter to draw from.
static void draw_and_post(Generator *generator, LLVMValueRef parity, LLVMValueRef tiles) {
  LLVMBuilderRef builder = generator->builder;
  Tensor *counter = generator->launch->queue;
  LLVMValueRef blocks = own_block_count(generator), drawn = NULL;
  LLVMValueRef operands[] = {
      argument_for(generator, counter, (Argument){ARGUMENT_POINTER, .tensor = counter}),
      LLVMBuildICmp(builder, LLVMIntSLT, blocks, tiles, "")};
  inline_ptx(generator, "mov.b32 $0, 0; @$2 atom.global.add.u32 $0, [$1], 1;", generator->emitter->i32,
             &drawn, 1, false, operands, 2, true);
  wait_for_barrier(generator, queue_address(generator, READ),
                   LLVMBuildXor(builder, parity, word_constant(generator, 1), ""));
  effect(generator, "st.shared.b32 [$0], $1;",
         (LLVMValueRef[]){queue_address(generator, TICKET), LLVMBuildAdd(builder, drawn, blocks, "")}, 2);
  arrive_at_barrier(generator, queue_address(generator, POSTED), LLVMConstAllOnes(generator->emitter->i1));
}

LLVMValueRef next_from_queue(Generator *generator, LLVMValueRef phase, LLVMValueRef tiles) {
  LLVMValueRef parity = variable_value(generator, phase), ticket = NULL;
  LLVMBuildStore(generator->builder,
                 LLVMBuildXor(generator->builder, parity, word_constant(generator, 1), ""), phase);
  if (generator->leads) {
    LLVMBasicBlockRef after = begin_if(generator, is_first_holder(generator, &(Layout){0}));
    draw_and_post(generator, parity, tiles);
    end_if(generator, after);
    effect(generator, "bar.warp.sync -1;", NULL, 0);
  }
  wait_for_barrier(generator, queue_address(generator, POSTED), parity);
  inline_ptx(generator, "ld.shared.b32 $0, [$1];", generator->emitter->i32, &ticket, 1, false,
             (LLVMValueRef[]){queue_address(generator, TICKET)}, 1, true);
  // The shuffle tells ptxas that the warp agrees on it.
  ticket = shuffle(generator, "idx", ticket, word_constant(generator, 0));
  effect(generator, "bar.warp.sync -1;", NULL, 0);
  arrive_at_barrier(generator, queue_address(generator, READ), is_first_lane(generator));
  return ticket;
}
