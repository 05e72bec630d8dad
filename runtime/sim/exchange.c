// Instructions that pass registers between the lanes of a warp.
#include "runtime/sim/machine.h"
#include "runtime/sim/parser.h"

static void read_members(PtxParser *parser) {
  ptx_require(parser, "sync");
  ptx_reads(parser, PTX_B32);
  parser->instruction.members = parser->operands[parser->instruction.operand_count - 1];
  parser->instruction.flow = FLOW_COLLECTIVE;
}

static Mask members_of(const Warp *warp, const Instruction *instruction, unsigned lane, Mask mask) {
  return lanes_of(warp, instruction->members)->u32[lane] & mask;
}

enum { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BUTTERFLY, SHUFFLE_INDEX };

INLINE void shuffle(Warp *warp, const Instruction *instruction, Mask mask, int mode) {
  const Operand *operands = instruction->operands + 1;
  Lanes sources;
  Lanes result;
  Mask in_range = 0;
  ALL (lane) {
    int step = B(s32) & 31;
    int segment = C(s32) >> 8 & 31;
    int bound = (lane & segment) | (C(s32) & 31 & ~segment);
    int choices[] = {lane - step, lane + step, lane ^ step, (lane & segment) | (step & ~segment)};
    int valid = -(mode == SHUFFLE_UP ? choices[mode] >= bound : choices[mode] <= bound);
    sources.s32[lane] = (choices[mode] & valid) | (lane & ~valid);
    in_range |= (Mask)valid & lane_bit(lane);
  }
  ALL (lane)
    result.u32[lane] = lanes_of(warp, operands[1])->u32[sources.s32[lane]];
  // What a lane that takes no part holds is undefined.
  for (int lane = 0; mask != ALL_LANES && lane < WARP_LANES; lane++)
    result.u32[lane] = mask >> sources.s32[lane] & 1 ? result.u32[lane] : UINT32_MAX;
  write_lanes_32(warp, instruction->operands[0], &result, mask);
  write_predicate(warp, instruction->operands[1], in_range, mask);
}

VECTORISED static void shuffle_by_mode(Warp *warp, const Instruction *instruction, Mask mask) {
  switch (instruction->operation) {
  case SHUFFLE_UP: shuffle(warp, instruction, mask, SHUFFLE_UP); break;
  case SHUFFLE_DOWN: shuffle(warp, instruction, mask, SHUFFLE_DOWN); break;
  case SHUFFLE_BUTTERFLY: shuffle(warp, instruction, mask, SHUFFLE_BUTTERFLY); break;
  default: shuffle(warp, instruction, mask, SHUFFLE_INDEX); break;
  }
}

// GCC takes the address of a cloned function, if it is stored in the same file, for that of a local variable.
static void run_shuffle(Warp *warp, const Instruction *instruction, Mask mask) {
  shuffle_by_mode(warp, instruction, mask);
}

void decode_shuffle(PtxParser *parser) {
  parser->instruction.operation = (uint8_t)ptx_require_one(parser, "up down bfly idx");
  ptx_require(parser, "b32");
  ptx_writes_with_predicate(parser, PTX_B32);
  for (int i = 0; i < 3; i++)
    ptx_reads(parser, PTX_B32);
  read_members(parser);
  parser->instruction.run = run_shuffle;
}

enum { VOTE_ALL, VOTE_ANY, VOTE_UNIFORM, VOTE_BALLOT };

static void run_vote(Warp *warp, const Instruction *instruction, Mask mask) {
  Mask votes = read_predicate(warp, instruction->operands[1]);
  ACTIVE (lane, mask) {
    Mask members = members_of(warp, instruction, lane, mask);
    Mask ayes = votes & members;
    bool answers[] = {ayes == members, ayes != 0, ayes == members || !ayes};
    if (instruction->operation == VOTE_BALLOT)
      write_lane(warp, instruction->operands[0], lane, ayes);
    else
      write_predicate(warp, instruction->operands[0], -(Mask)answers[instruction->operation], 1U << lane);
  }
}

void decode_vote(PtxParser *parser) {
  parser->instruction.operation = (uint8_t)ptx_require_one(parser, "all any uni ballot");
  bool is_ballot = parser->instruction.operation == VOTE_BALLOT;
  ptx_require(parser, is_ballot ? "b32" : "pred");
  ptx_writes(parser, is_ballot ? PTX_B32 : PTX_PRED);
  ptx_reads(parser, PTX_PRED);
  read_members(parser);
  parser->instruction.run = run_vote;
}

static uint32_t reduce_lanes(const Instruction *instruction, const Lanes *values, Mask members) {
  uint32_t total = values->u32[__builtin_ctz(members)];
  ACTIVE (lane, members & (members - 1)) {
    uint32_t value = values->u32[lane];
    bool is_less = instruction->type == PTX_S32 ? (int32_t)value < (int32_t)total : value < total;
    uint32_t results[] = {total + value, is_less ? value : total, is_less ? total : value,
                          total & value, total | value,           total ^ value};
    total = results[instruction->operation];
  }
  return total;
}

static void run_redux(Warp *warp, const Instruction *instruction, Mask mask) {
  for (Mask left = mask; left;) {
    Mask members = members_of(warp, instruction, (unsigned)__builtin_ctz(left), left);
    uint32_t total = reduce_lanes(instruction, lanes_of(warp, instruction->operands[1]), members);
    ACTIVE (lane, members)
      write_lane(warp, instruction->operands[0], lane, total);
    left &= ~members;
  }
}

void decode_redux(PtxParser *parser) {
  parser->instruction.operation = (uint8_t)ptx_require_one(parser, "add min max and or xor");
  parser->instruction.type = ptx_require_one(parser, "s32 u32 b32") ? PTX_U32 : PTX_S32;
  ptx_writes(parser, PTX_B32);
  ptx_reads(parser, PTX_B32);
  read_members(parser);
  parser->instruction.run = run_redux;
}

static void run_elect(Warp *warp, const Instruction *instruction, Mask mask) {
  ACTIVE (lane, mask) {
    unsigned leader = (unsigned)__builtin_ctz(members_of(warp, instruction, lane, mask));
    write_lane(warp, instruction->operands[0], lane, leader);
    write_predicate(warp, instruction->operands[1], 1U << leader, 1U << lane);
  }
}

void decode_elect(PtxParser *parser) {
  ptx_need_target(parser, 90);
  ptx_writes_with_predicate(parser, PTX_B32);
  read_members(parser);
  parser->instruction.run = run_elect;
}

static void run_active_mask(Warp *warp, const Instruction *instruction, Mask mask) {
  ACTIVE (lane, mask)
    write_lane(warp, instruction->operands[0], lane, mask);
}

void decode_active_mask(PtxParser *parser) {
  ptx_require(parser, "b32");
  ptx_writes(parser, PTX_B32);
  parser->instruction.run = run_active_mask;
}
