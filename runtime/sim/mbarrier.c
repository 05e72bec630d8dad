// mbarrier objects. Their state is kept beside shared memory, where the checker can reach it.
#include "runtime/sim/machine.h"
#include "runtime/sim/parser.h"

enum { MOST_COUNT = (1 << 20) - 1 };

static Mbarrier *mbarrier_at(ResolvedAddress location) {
  for (int i = 0; i < location.block->mbarrier_count; i++) {
    if (location.block->mbarriers[i].offset == location.offset)
      return &location.block->mbarriers[i];
  }
  return NULL;
}

Mbarrier *mbarrier_find(Warp *warp, unsigned lane, ResolvedAddress location) {
  Mbarrier *mbarrier = mbarrier_at(location);
  if (!mbarrier || !mbarrier->expected)
    machine_fault(warp, lane, NULL, "use of an mbarrier that is not initialised, at byte %u of shared memory",
                  location.offset - SHARED_START);
  if (warp->cluster->options.checks)
    race_check_mbarrier(warp, location.block, location.offset, mbarrier->initialised);
  return mbarrier;
}

void mbarrier_update(Warp *warp, Mbarrier *mbarrier, int64_t arrivals, int64_t bytes) {
  if (arrivals > mbarrier->pending)
    machine_fault(warp, LANE_ANY, NULL, "an mbarrier gets more than its %d arrivals in one phase",
                  mbarrier->expected);
  mbarrier->pending -= (int32_t)arrivals;
  mbarrier->bytes += bytes;
  if (mbarrier->bytes > MOST_COUNT || mbarrier->bytes < -MOST_COUNT)
    machine_fault(warp, LANE_ANY, NULL, "an mbarrier's count of bytes overflows");
  warp->cluster->progress++;
  if (mbarrier->pending || mbarrier->bytes)
    return;
  mbarrier->pending = mbarrier->expected;
  mbarrier->gathering[mbarrier->agent].over = ++mbarrier->phase;
  clock_join(warp->cluster, mbarrier->completed, mbarrier->gathering);
}

static ResolvedAddress locate(Warp *warp, const Instruction *instruction, unsigned lane) {
  uint64_t address = read_lane(warp, instruction->operands[instruction->written_count], lane) +
                     (uint64_t)(int64_t)instruction->offset;
  machine_check_alignment(warp, lane, address, sizeof(uint64_t));
  return machine_shared(warp, lane, instruction->space, address, sizeof(uint64_t));
}

static uint64_t last_operand(const Warp *warp, const Instruction *instruction, unsigned lane) {
  return read_lane(warp, instruction->operands[instruction->operand_count - 1], lane);
}

static Mbarrier *add_mbarrier(Warp *warp, ResolvedAddress location) {
  if (location.block->mbarrier_count == MOST_MBARRIERS)
    machine_fault(warp, LANE_ANY, NULL, "the simulator allows a block %d mbarriers", MOST_MBARRIERS);
  Mbarrier *mbarrier = &location.block->mbarriers[location.block->mbarrier_count++];
  *mbarrier =
      (Mbarrier){.offset = location.offset,
                 .agent = race_new_agent(warp->cluster, AGENT_BULK_LOAD, warp->number),
                 .gathering = mbarrier->gathering ? mbarrier->gathering : machine_new_clock(warp->cluster),
                 .completed = mbarrier->completed ? mbarrier->completed : machine_new_clock(warp->cluster)};
  return mbarrier;
}

static void run_initialise(Warp *warp, const Instruction *instruction, Mask mask) {
  ACTIVE (lane, mask) {
    ResolvedAddress location = locate(warp, instruction, lane);
    uint64_t count = last_operand(warp, instruction, lane);
    if (count < 1 || count > MOST_COUNT)
      machine_fault(warp, lane, NULL, "an mbarrier expects 1 to %d arrivals", MOST_COUNT);
    Mbarrier *mbarrier = mbarrier_at(location);
    mbarrier = mbarrier ? mbarrier : add_mbarrier(warp, location);
    mbarrier->expected = mbarrier->pending = (int32_t)count;
    mbarrier->bytes = 0;
    // A second life starts on an even phase, but time must not run backwards.
    mbarrier->phase += mbarrier->phase % 2;
    SharedAccess access = race_access(warp, instruction);
    mbarrier->initialised = access.stamp;
    if (warp->cluster->options.checks)
      race_write(&access, location.block, location.offset, sizeof(uint64_t), NULL);
  }
}

static void run_invalidate(Warp *warp, const Instruction *instruction, Mask mask) {
  ACTIVE (lane, mask)
    mbarrier_find(warp, lane, locate(warp, instruction, lane))->expected = 0;
}

// What the last operand counts.
enum { COUNTS_ARRIVALS, COUNTS_BYTES_AND_ARRIVES, COUNTS_BYTES, COUNTS_BYTES_DONE };

static void run_arrive(Warp *warp, const Instruction *instruction, Mask mask) {
  const Mbarrier *signalled = NULL;
  ACTIVE (lane, mask) {
    Mbarrier *mbarrier = mbarrier_find(warp, lane, locate(warp, instruction, lane));
    int64_t count = (int64_t)last_operand(warp, instruction, lane);
    int64_t arrivals[] = {count, 1, 0, 0};
    int64_t bytes[] = {0, count, count, -count};
    if (instruction->written_count)
      write_lane(warp, instruction->operands[0], lane, mbarrier->phase);
    if (arrivals[instruction->operation] && mbarrier != signalled)
      race_signal(warp, mbarrier->gathering);
    signalled = mbarrier;
    mbarrier_update(warp, mbarrier, arrivals[instruction->operation], bytes[instruction->operation]);
  }
}

// The last operand is a parity, or the phase that an arrival returned.
static void run_test_wait(Warp *warp, const Instruction *instruction, Mask mask) {
  Mask done = 0;
  Mbarrier *mbarrier = NULL;
  uint64_t last_address = 0;
  bool observed = false;
  ACTIVE (lane, mask) {
    uint64_t address = read_lane(warp, instruction->operands[1], lane);
    if (!mbarrier || address != last_address) {
      mbarrier = mbarrier_find(warp, lane, locate(warp, instruction, lane));
      last_address = address;
      observed = false;
    }
    if (!((last_operand(warp, instruction, lane) ^ mbarrier->phase) & 1))
      continue;
    done |= 1U << lane;
    if (!observed)
      race_observe(warp, mbarrier->completed);
    observed = true;
    mbarrier->observed_phase = mbarrier->phase;
  }
  write_predicate(warp, instruction->operands[0], done, mask);
  if (done != mask)
    warp->pause = WARP_YIELDS;
}

static void land_copy_arrival(Pending *pending) {
  pending_land_through(pending->warp->cluster, &pending->warp->copies, pending->number);
  Clock *copies = &pending->mbarrier->gathering[pending->warp->copies.agent];
  copies->over = copies->over > pending->number ? copies->over : pending->number;
  mbarrier_update(pending->warp, pending->mbarrier, pending->arrivals, 0);
}

static void run_copy_arrive(Warp *warp, const Instruction *instruction, Mask mask) {
  while (mask) {
    unsigned first = (unsigned)__builtin_ctz(mask);
    Pending pending = {.land = land_copy_arrival, .warp = warp, .instruction = instruction};
    pending.number = warp->copies.started;
    pending.mbarrier = mbarrier_find(warp, first, locate(warp, instruction, first));
    ACTIVE (lane, mask) {
      if (read_lane(warp, instruction->operands[0], lane) ==
          read_lane(warp, instruction->operands[0], first)) {
        pending.arrivals++;
        mask &= ~(1U << lane);
      }
    }
    if (instruction->variant)
      pending.mbarrier->pending += pending.arrivals;
    pending_start(&pending);
  }
}

void decode_copy_arrive(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  ptx_require(parser, "arrive");
  ptx_require(parser, "b64");
  instruction->variant = !ptx_take(parser, "noinc");
  instruction->space = ptx_take_space(parser);
  instruction->offset = ptx_reads_address(parser);
  instruction->run = run_copy_arrive;
}

static void decode_arrive(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  instruction->operation = ptx_take(parser, "expect_tx") ? COUNTS_BYTES_AND_ARRIVES : COUNTS_ARRIVALS;
  bool may_count = ptx_take(parser, "noComplete");
  if (ptx_peek(parser) && ptx_peek(parser)->kind != TERM_SINK && instruction->space == SPACE_CLUSTER)
    ptx_refuse(parser, "an arrival at another block's mbarrier returns nothing: write _");
  ptx_writes(parser, PTX_B64);
  instruction->offset = ptx_reads_address(parser);
  if (ptx_peek(parser) || instruction->operation != COUNTS_ARRIVALS) {
    ptx_need_target(parser, may_count ? 80 : 90);
    ptx_reads(parser, PTX_U32);
  } else {
    ptx_add(parser, ptx_constant(parser, CONSTANT_PLAIN, 1, 32));
  }
  instruction->run = run_arrive;
}

static void decode_wait(PtxParser *parser, bool may_sleep) {
  Instruction *instruction = &parser->instruction;
  ptx_need_target(parser, may_sleep ? 90 : 80);
  ptx_writes(parser, PTX_PRED);
  instruction->offset = ptx_reads_address(parser);
  ptx_reads(parser, ptx_take(parser, "parity") ? PTX_U32 : PTX_B64);
  if (may_sleep && ptx_peek(parser))
    ptx_next(parser); // a time limit
  instruction->flow = FLOW_WAITING;
  instruction->run = run_test_wait;
}

void decode_mbarrier(PtxParser *parser) {
  enum { ARRIVE, TRY_WAIT, TEST_WAIT, INITIALISE, INVALIDATE, EXPECT, COMPLETE };
  Instruction *instruction = &parser->instruction;
  int action = ptx_require_one(parser, "arrive try_wait test_wait init inval expect_tx complete_tx");
  ptx_require(parser, "b64");
  ptx_take_ordering(parser);
  instruction->space = ptx_take_space(parser);
  if (action == ARRIVE) {
    decode_arrive(parser);
  } else if (action == TRY_WAIT || action == TEST_WAIT) {
    decode_wait(parser, action == TRY_WAIT);
  } else {
    static Handler *const handlers[] = {run_initialise, run_invalidate, run_arrive, run_arrive};
    ptx_need_target(parser, action >= EXPECT ? 90 : 80);
    instruction->offset = ptx_reads_address(parser);
    if (action != INVALIDATE)
      ptx_reads(parser, PTX_U32);
    instruction->operation = action == EXPECT ? COUNTS_BYTES : COUNTS_BYTES_DONE;
    instruction->run = handlers[action - INITIALISE];
  }
}
