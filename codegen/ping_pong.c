// Groups of warps play ping-pong through named barriers: each waits at its own, for the group before it.
#include "codegen/generator.h"

#define FIRST_BARRIER 2 // after those of the whole block and of its computing warps

static LLVMValueRef own_group(Generator *generator) {
  return scalar_value(generator, scalar_divide(generator, generator->warp, GROUP_WARPS));
}

static LLVMValueRef is_group(Generator *generator, int number) {
  return LLVMBuildICmp(generator->builder, LLVMIntEQ, own_group(generator), word_constant(generator, number),
                       "");
}

static LLVMValueRef is_last_group(Generator *generator) {
  return is_group(generator, generator->warps / GROUP_WARPS - 1);
}

static void meet(Generator *generator, const char *how, LLVMValueRef group) {
  LLVMValueRef barrier = LLVMBuildAdd(generator->builder, group, word_constant(generator, FIRST_BARRIER), "");
  effect(generator, format_string(generator->context, "bar.%s $0, %d;", how, 2 * GROUP_WARPS * WARP_SIZE),
         &barrier, 1);
}

void ping_pong_wait(Generator *generator) {
  meet(generator, "sync", own_group(generator));
}

void ping_pong_signal(Generator *generator) {
  LLVMValueRef next = LLVMBuildAdd(generator->builder, own_group(generator), word_constant(generator, 1), "");
  meet(generator, "arrive",
       LLVMBuildSelect(generator->builder, is_last_group(generator), word_constant(generator, 0), next, ""));
}

void start_ping_pong(Generator *generator) {
  LLVMBasicBlockRef after = begin_if(generator, is_last_group(generator));
  ping_pong_signal(generator);
  end_if(generator, after);
}

// No arrival may be left at a barrier when the block ends.
void end_ping_pong(Generator *generator) {
  LLVMBasicBlockRef after = begin_if(generator, is_group(generator, 0));
  ping_pong_wait(generator);
  end_if(generator, after);
}
