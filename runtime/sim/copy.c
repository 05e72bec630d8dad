// cp.async: each lane copies 4, 8 or 16 bytes from global to shared memory.
#include "runtime/sim/machine.h"
#include "runtime/sim/parser.h"

// What the third operand is.
enum { SOURCE_SIZE, SOURCE_IGNORED };

static void fill_from(uint8_t *to, const uint8_t *from, size_t given, size_t bytes) {
  if (given)
    memcpy(to, from, given);
  memset(to + given, 0, bytes - given);
}

static void land_copy(Pending *pending) {
  ACTIVE (lane, pending->copy.lanes)
    fill_from(pending->copy.to[lane], pending->copy.from[lane], pending->copy.bytes[lane],
              pending->instruction->count);
}

static uint32_t source_bytes(Warp *warp, const Instruction *instruction, unsigned lane) {
  if (instruction->variant == SOURCE_IGNORED)
    return read_predicate(warp, instruction->operands[2]) >> lane & 1 ? 0 : instruction->count;
  uint32_t given = (uint32_t)read_lane(warp, instruction->operands[2], lane);
  if (given > instruction->count)
    machine_fault(warp, lane, NULL, "the source size %u exceeds the copy's size", given);
  return given;
}

static void run_copy(Warp *warp, const Instruction *instruction, Mask mask) {
  uint32_t bytes = instruction->count;
  uint64_t to[WARP_LANES];
  uint64_t from[WARP_LANES];
  machine_addresses(warp, instruction->operands[0], instruction->offset, to);
  machine_addresses(warp, instruction->operands[1], instruction->second_offset, from);
  Pending pending = {.land = land_copy, .warp = warp, .instruction = instruction, .queue = &warp->copies};
  pending.number = ++warp->copies.started;
  pending.copy.lanes = mask;
  SharedAccess access = race_access_by(warp, instruction, warp->copies.agent, pending.number);
  ACTIVE (lane, mask) {
    uint32_t given = source_bytes(warp, instruction, lane);
    machine_check_alignment(warp, lane, to[lane], bytes);
    ResolvedAddress location = machine_shared(warp, lane, SPACE_SHARED, to[lane], bytes);
    if (given) {
      machine_check_alignment(warp, lane, from[lane], bytes);
      pending.copy.from[lane] = machine_global(warp, lane, from[lane], given, USE_READ);
    }
    pending.copy.to[lane] = location.bytes;
    pending.copy.bytes[lane] = (uint8_t)given;
    if (warp->cluster->options.checks) {
      uint8_t value[CHUNK_BYTES];
      fill_from(value, pending.copy.from[lane], given, bytes);
      access.stamp.lane = lane;
      race_write(&access, location.block, location.offset, bytes, value);
    }
  }
  pending_start(&pending);
}

static void run_commit(Warp *warp, const Instruction *instruction, Mask mask) {
  (void)instruction;
  queue_commit(&warp->copies, mask);
}

static void run_wait(Warp *warp, const Instruction *instruction, Mask mask) {
  queue_wait(warp, &warp->copies, mask, instruction->count);
}

static void run_wait_all(Warp *warp, const Instruction *instruction, Mask mask) {
  run_commit(warp, instruction, mask);
  run_wait(warp, instruction, mask);
}

static void decode_lane_copy(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  bool skips_first_cache = ptx_require_one(parser, "ca cg");
  ptx_require_one(parser, "shared shared::cta");
  ptx_require(parser, "global");
  ptx_choose(parser, "L2::64B L2::128B L2::256B");
  bool has_policy = ptx_take(parser, "L2::cache_hint");
  instruction->offset = ptx_reads_address(parser);
  instruction->second_offset = ptx_reads_address(parser);
  int64_t bytes = ptx_next_integer(parser);
  if (bytes != 16 && (skips_first_cache || (bytes != 4 && bytes != 8)))
    ptx_refuse(parser, "cp.async.ca copies 4, 8 or 16 bytes, and cp.async.cg copies 16");
  instruction->count = (uint16_t)bytes;
  if (parser->term_count > 3 + has_policy) {
    instruction->variant = ptx_peek(parser)->bits == 1 ? SOURCE_IGNORED : SOURCE_SIZE;
    ptx_reads(parser, instruction->variant == SOURCE_IGNORED ? PTX_PRED : PTX_U32);
  } else {
    ptx_add(parser, ptx_constant(parser, CONSTANT_PLAIN, (uint64_t)bytes, 32));
  }
  if (has_policy)
    ptx_reads(parser, PTX_B64);
  instruction->run = run_copy;
}

void decode_copy(PtxParser *parser) {
  ptx_require(parser, "async");
  if (ptx_take(parser, "bulk")) {
    decode_bulk_copy(parser);
  } else if (ptx_take(parser, "mbarrier")) {
    decode_copy_arrive(parser);
  } else if (ptx_take(parser, "commit_group")) {
    parser->instruction.run = run_commit;
  } else if (ptx_take(parser, "wait_all")) {
    parser->instruction.run = run_wait_all;
  } else if (ptx_take(parser, "wait_group")) {
    decode_group_count(parser);
    parser->instruction.run = run_wait;
  } else {
    decode_lane_copy(parser);
  }
}
