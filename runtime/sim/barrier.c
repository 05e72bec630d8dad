// The barriers of a warp, a block and a cluster, and the pool of registers that setmaxnreg waits on.
#include "runtime/sim/machine.h"
#include "runtime/sim/parser.h"

enum { BARRIER_SYNC, BARRIER_ARRIVE, BARRIER_REDUCE };
enum { REDUCE_COUNT, REDUCE_ALL, REDUCE_ANY };

void machine_check_whole_warp(Warp *warp, Mask mask) {
  if (mask != warp->live)
    machine_fault(warp, LANE_ANY, NULL, "the whole warp must run this, but only lanes 0x%x do", mask);
}

static void run_warp_barrier(Warp *warp, const Instruction *instruction, Mask mask) {
  (void)instruction, (void)mask;
  race_join_lanes(warp);
}

static void release_if_complete(ThreadBlock *block, NamedBarrier *barrier) {
  if (!barrier->arrived ||
      barrier->arrived < (barrier->expected ? barrier->expected : (uint32_t)block->live_warps))
    return;
  ACTIVE (number, barrier->waiting) {
    Warp *warp = &block->warps[number];
    warp->released = true;
    warp->reduced = barrier->true_count | (uint32_t)(barrier->true_count == barrier->thread_count) << 31;
    race_observe(warp, barrier->clock);
  }
  // The next use of the barrier may be by other warps, which learn nothing from this one.
  memset(barrier->clock, 0, (size_t)block->warps->cluster->agent_count * sizeof(Clock));
  *barrier = (NamedBarrier){.clock = barrier->clock};
}

static void arrive(Warp *warp, const Instruction *instruction, Mask mask) {
  const Operand *inputs = instruction->operands + instruction->written_count;
  unsigned lane = (unsigned)__builtin_ctz(mask);
  uint64_t number = read_lane(warp, inputs[0], lane);
  uint64_t threads = instruction->count ? read_lane(warp, inputs[1], lane) : 0;
  machine_check_whole_warp(warp, mask);
  if (number >= NAMED_BARRIERS || threads % WARP_LANES || (instruction->count && !threads))
    machine_fault(warp, LANE_ANY, NULL, "there is no barrier %u for %u threads", (unsigned)number,
                  (unsigned)threads);
  NamedBarrier *barrier = &warp->block->barriers[number];
  uint32_t expected = (uint32_t)threads / WARP_LANES;
  uint32_t all = (uint32_t)warp->cluster->warps_per_block;
  if (barrier->arrived && (barrier->expected ? barrier->expected : all) != (expected ? expected : all))
    machine_fault(warp, LANE_ANY, NULL, "warps disagree about how many threads meet at barrier %u",
                  (unsigned)number);
  if (!barrier->clock)
    barrier->clock = machine_new_clock(warp->cluster);
  barrier->expected = expected;
  barrier->arrived++;
  barrier->waiting |= (uint32_t)(instruction->operation != BARRIER_ARRIVE) << warp->number;
  if (instruction->operation == BARRIER_REDUCE) {
    barrier->true_count +=
        (uint32_t)__builtin_popcount(read_predicate(warp, inputs[1 + instruction->count]) & mask);
    barrier->thread_count += (uint32_t)__builtin_popcount(mask);
  }
  race_signal(warp, barrier->clock);
  warp->cluster->progress++;
  release_if_complete(warp->block, barrier);
}

static void write_reduction(Warp *warp, const Instruction *instruction, Mask mask) {
  uint32_t count = warp->reduced & INT32_MAX;
  if (instruction->variant == REDUCE_COUNT) {
    ACTIVE (lane, mask)
      write_lane(warp, instruction->operands[0], lane, count);
  } else {
    bool answer = instruction->variant == REDUCE_ALL ? warp->reduced >> 31 : count != 0;
    write_predicate(warp, instruction->operands[0], -(Mask)answer, mask);
  }
}

static void run_named_barrier(Warp *warp, const Instruction *instruction, Mask mask) {
  if (!warp->arrived)
    arrive(warp, instruction, mask);
  warp->arrived = instruction->operation != BARRIER_ARRIVE && !warp->released;
  warp->released = false;
  if (warp->arrived)
    warp->pause = WARP_RETRIES;
  else if (instruction->operation == BARRIER_REDUCE)
    write_reduction(warp, instruction, mask);
}

// Warps that have ended count as having arrived.
static void complete_cluster_barrier(Cluster *cluster) {
  for (ThreadBlock *block = cluster->blocks; block < cluster->blocks + cluster->block_count; block++) {
    for (Warp *warp = block->warps; warp < block->warps + cluster->warps_per_block; warp++) {
      if (warp->live && warp->cluster_phase == cluster->barrier_phase)
        return;
    }
  }
  clock_join(cluster, cluster->barrier_completed, cluster->barrier_gathering);
  cluster->barrier_arrived = 0;
  cluster->barrier_phase++;
}

static void run_cluster_arrive(Warp *warp, const Instruction *instruction, Mask mask) {
  (void)instruction;
  Cluster *cluster = warp->cluster;
  machine_check_whole_warp(warp, mask);
  if (warp->cluster_phase != cluster->barrier_phase)
    machine_fault(warp, LANE_ANY, NULL, "a warp arrives at the cluster's barrier twice without waiting");
  race_signal(warp, cluster->barrier_gathering);
  warp->cluster_phase++;
  cluster->barrier_arrived++;
  cluster->progress++;
  complete_cluster_barrier(cluster);
}

static void run_cluster_wait(Warp *warp, const Instruction *instruction, Mask mask) {
  (void)instruction, (void)mask;
  if (warp->cluster_phase != warp->cluster->barrier_phase)
    warp->pause = WARP_RETRIES;
  else
    race_observe(warp, warp->cluster->barrier_completed);
}

void barriers_note_exit(Warp *warp) {
  for (int i = 0; i < NAMED_BARRIERS; i++)
    release_if_complete(warp->block, &warp->block->barriers[i]);
  if (warp->cluster->barrier_arrived)
    complete_cluster_barrier(warp->cluster);
}

static void decode_named_barrier(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  ptx_take(parser, "cta");
  instruction->operation = (uint8_t)ptx_require_one(parser, "sync arrive red");
  bool reduces = instruction->operation == BARRIER_REDUCE;
  if (reduces) {
    instruction->variant = (uint8_t)ptx_require_one(parser, "popc and or");
    ptx_require(parser, instruction->variant == REDUCE_COUNT ? "u32" : "pred");
    ptx_writes(parser, instruction->variant == REDUCE_COUNT ? PTX_U32 : PTX_PRED);
  }
  ptx_reads(parser, PTX_U32);
  instruction->count = instruction->operation == BARRIER_ARRIVE || parser->term_count > 1 + 2 * reduces;
  if (instruction->count)
    ptx_reads(parser, PTX_U32);
  if (reduces)
    ptx_reads(parser, PTX_PRED);
  instruction->run = run_named_barrier;
}

void decode_barrier(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  instruction->flow = FLOW_COLLECTIVE;
  ptx_take(parser, "aligned");
  if (ptx_take(parser, "warp")) {
    ptx_require(parser, "sync");
    ptx_reads(parser, PTX_B32);
    instruction->members = parser->operands[0];
    instruction->run = run_warp_barrier;
  } else if (ptx_take(parser, "cluster")) {
    ptx_need_target(parser, 90);
    ptx_take_ordering(parser);
    instruction->run = ptx_require_one(parser, "arrive wait") ? run_cluster_wait : run_cluster_arrive;
  } else {
    decode_named_barrier(parser);
  }
}

static void run_register_limit(Warp *warp, const Instruction *instruction, Mask mask) {
  int change = instruction->count - warp->register_limit;
  machine_check_whole_warp(warp, mask);
  if (!warp->register_limit)
    machine_fault(warp, LANE_ANY, NULL, "setmaxnreg needs an entry with .maxntid, .reqntid or .maxnreg");
  if (instruction->operation ? change < 0 : change > 0)
    machine_fault(warp, LANE_ANY, NULL, "setmaxnreg goes the wrong way from %d registers",
                  warp->register_limit);
  if (change > warp->block->spare_registers) {
    warp->pause = WARP_RETRIES;
    return;
  }
  warp->block->spare_registers -= change;
  warp->register_limit = instruction->count;
  warp->cluster->progress++;
}

void decode_register_limit(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  if (!parser->module->target_is_exact)
    ptx_refuse(parser, "this needs sm_90a, but the target is sm_%d", parser->module->target);
  instruction->operation = (uint8_t)ptx_require_one(parser, "dec inc");
  ptx_require(parser, "sync");
  ptx_require(parser, "aligned");
  ptx_require(parser, "u32");
  int64_t count = ptx_next_integer(parser);
  if (count < 24 || count > 256 || count % 8)
    ptx_refuse(parser, "a register limit is a multiple of 8 from 24 to 256");
  instruction->count = (uint16_t)count;
  instruction->flow = FLOW_COLLECTIVE;
  instruction->run = run_register_limit;
}
