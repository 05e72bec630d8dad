// Instructions that change no value: fences, prefetches and the like.
#include "runtime/sim/machine.h"
#include "runtime/sim/parser.h"

void run_nothing(Warp *warp, const Instruction *instruction, Mask mask) {
  (void)warp, (void)instruction, (void)mask;
}

static void run_proxy_fence(Warp *warp, const Instruction *instruction, Mask mask) {
  (void)instruction, (void)mask;
  race_fence_proxy(warp);
}

void decode_fence(PtxParser *parser) {
  parser->instruction.run = run_nothing;
  if (ptx_take(parser, "proxy")) {
    ptx_require(parser, "async");
    ptx_need_target(parser, 90);
    if (ptx_take_space(parser) != SPACE_GLOBAL)
      parser->instruction.run = run_proxy_fence;
    return;
  }
  if (ptx_take(parser, "mbarrier_init"))
    ptx_need_target(parser, 90);
  ptx_take(parser, "gl");
  ptx_take_ordering(parser);
}

void decode_prefetch(PtxParser *parser) {
  ptx_take_space(parser);
  if (ptx_require_one(parser, "tensormap L1 L2 L2::evict_last L2::evict_normal") == 0)
    ptx_need_target(parser, 90);
  ptx_reads_address(parser);
  parser->instruction.run = run_nothing;
}

void decode_cache_policy(PtxParser *parser) {
  ptx_require(parser, "fractional");
  ptx_require_one(parser, "L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged");
  ptx_choose(parser, "L2::evict_first L2::evict_unchanged");
  ptx_require(parser, "b64");
  ptx_writes(parser, PTX_B64);
  if (ptx_peek(parser))
    ptx_reads(parser, PTX_F32);
  parser->instruction.run = run_nothing;
}

// Launches never overlap here, so the one before has always ended.
void decode_grid_dependency(PtxParser *parser) {
  ptx_need_target(parser, 90);
  ptx_require_one(parser, "wait launch_dependents");
  parser->instruction.run = run_nothing;
}

void decode_sleep(PtxParser *parser) {
  ptx_require(parser, "u32");
  ptx_reads(parser, PTX_U32);
  parser->instruction.run = run_nothing;
}

static void run_trap(Warp *warp, const Instruction *instruction, Mask mask) {
  (void)instruction;
  machine_fault(warp, (unsigned)__builtin_ctz(mask), NULL, "the kernel trapped");
}

void decode_trap(PtxParser *parser) {
  parser->instruction.run = run_trap;
}

// `offset` is that of the first parameter, which points to the message.
static void run_assertion(Warp *warp, const Instruction *instruction, Mask mask) {
  unsigned lane = (unsigned)__builtin_ctz(mask);
  uint64_t address = 0;
  ResolvedAddress parameter =
      machine_locate(warp, lane, SPACE_LOCAL, (uint64_t)instruction->offset, sizeof address, USE_READ);
  memcpy(&address, parameter.bytes, sizeof address);
  char message[REPORT_BYTES / 2] = "";
  for (size_t i = 0; i + 1 < sizeof message && (i == 0 || message[i - 1]); i++)
    message[i] = (char)*machine_locate(warp, lane, SPACE_GENERIC, address + i, 1, USE_READ).bytes;
  machine_fault(warp, lane, NULL, "%s", message);
}

void define_assertion(PtxParser *parser, PtxName *function) {
  if (function->has_result || function->parameters.count != 5 || function->parameters.items[0].bytes != 8)
    ptx_refuse(parser, "__assertfail takes a message, a file, a line, a function and a size");
  function->target = parser->module->code.count;
  ptx_emit(parser,
           (Instruction){.run = run_assertion, .offset = (int32_t)function->parameters.items[0].offset},
           (PtxWord){0});
  ptx_emit(parser, (Instruction){.flow = FLOW_EXIT}, (PtxWord){0});
}
