// Moves, selections, comparisons and address casts.
#include "runtime/sim/formats.h"
#include "runtime/sim/machine.h"
#include "runtime/sim/parser.h"

LANEWISE(move_32, u, 32, A(u32))
LANEWISE(move_64, u, 64, A(u64))
LANEWISE(pack_16, u, 32, (A(u32) & 0xFFFF) | B(u32) << 16)

#define CHOSEN(type) (-(type)((read_predicate(warp, operands[3]) & lane_bit(lane)) != 0))
LANEWISE(select_32, u, 32, B(u32) ^ ((A(u32) ^ B(u32)) & CHOSEN(uint32_t)))
LANEWISE(select_64, u, 64, B(u64) ^ ((A(u64) ^ B(u64)) & CHOSEN(uint64_t)))

static void move_predicate(Warp *warp, const Instruction *instruction, Mask mask) {
  write_predicate(warp, instruction->operands[0], read_predicate(warp, instruction->operands[1]), mask);
}

static void run_pack(Warp *warp, const Instruction *instruction, Mask mask) {
  int bits = ptx_bits(instruction->source_type);
  ACTIVE (lane, mask) {
    uint64_t whole = 0;
    for (int i = 0; i < instruction->count; i++)
      whole |= extend_integer(read_lane(warp, instruction->operands[1 + i], lane), instruction->source_type)
               << i * bits;
    write_lane(warp, instruction->operands[0], lane, whole);
  }
}

static void run_unpack(Warp *warp, const Instruction *instruction, Mask mask) {
  Operand whole = instruction->operands[instruction->count];
  for (int i = 0; i < instruction->count; i++) {
    int shift = i * ptx_bits(instruction->source_type);
    Lanes part;
    ALL (lane)
      part.u32[lane] = (uint32_t)(read_lane(warp, whole, (unsigned)lane) >> shift);
    write_lanes_32(warp, instruction->operands[i], &part, mask);
  }
}

static void decode_packing(PtxParser *parser, const WrittenOperand *list, bool unpacks) {
  Instruction *instruction = &parser->instruction;
  int bits = ptx_bits(instruction->type) / list->count;
  if ((list->count != 2 && list->count != 4) || bits < 8)
    ptx_refuse(parser, "a value packs into two or four parts");
  PtxType part = (PtxType)(PTX_B8 + __builtin_ctz((unsigned)bits / 8));
  instruction->source_type = part;
  instruction->count = (uint16_t)list->count;
  if (unpacks) {
    ptx_writes_vector(parser, part, list->count, false);
    ptx_reads(parser, instruction->type);
    instruction->run = run_unpack;
  } else {
    ptx_writes(parser, instruction->type);
    ptx_reads_vector(parser, part, list->count, false);
    instruction->run = bits == 16 && list->count == 2 ? pack_16 : run_pack;
  }
}

void decode_move(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  PtxType type = instruction->type = ptx_take_type(parser);
  for (int i = 0; i < parser->term_count; i++) {
    if (parser->terms[i].kind == TERM_LIST && parser->terms[i].count > 1) {
      decode_packing(parser, &parser->terms[i], i == 0);
      return;
    }
  }
  ptx_writes_vector(parser, type, 1, false);
  ptx_reads_vector(parser, type, 1, false);
  instruction->flags = FLAG_MOVE;
  instruction->run = ptx_bits(type) == 64 ? move_64 : move_32;
  if (type == PTX_PRED)
    instruction->run = move_predicate;
}

void decode_select(PtxParser *parser) {
  PtxType type = ptx_take_type(parser);
  if (ptx_bits(type) < 16)
    ptx_refuse(parser, "unknown instruction: the type does not suit it");
  ptx_writes(parser, type);
  ptx_reads(parser, type);
  ptx_reads(parser, type);
  ptx_reads(parser, PTX_PRED);
  parser->instruction.run = ptx_bits(type) == 64 ? select_64 : select_32;
}

// A comparison is the set of outcomes for which it holds.
enum { OUTCOME_LESS = 1, OUTCOME_EQUAL = 2, OUTCOME_GREATER = 4, OUTCOME_UNORDERED = 8 };
enum { COMBINE_NONE, COMBINE_AND, COMBINE_OR, COMBINE_XOR };

INLINE Mask holds(unsigned outcomes, Mask less, Mask equal, Mask greater) {
  return (outcomes & OUTCOME_LESS ? less : 0) | (outcomes & OUTCOME_EQUAL ? equal : 0) |
         (outcomes & OUTCOME_GREATER ? greater : 0) |
         (outcomes & OUTCOME_UNORDERED ? ~(less | equal | greater) : 0);
}

INLINE void write_comparison(Warp *warp, const Instruction *instruction, Mask first, Mask second, Mask mask) {
  if (instruction->variant != COMBINE_NONE) {
    Mask other = read_predicate(warp, instruction->operands[4]);
    Mask firsts[] = {0, first & other, first | other, first ^ other};
    Mask seconds[] = {0, second & other, second | other, second ^ other};
    first = firsts[instruction->variant];
    second = seconds[instruction->variant];
  }
  write_predicate(warp, instruction->operands[0], first, mask);
  write_predicate(warp, instruction->operands[1], second, mask);
}

#define COMPARISON(field)                                                                                    \
  VECTORISED static void compare_##field(Warp *warp, const Instruction *instruction, Mask mask) {            \
    const Operand *operands = instruction->operands + 1;                                                     \
    Mask less = 0;                                                                                           \
    Mask equal = 0;                                                                                          \
    Mask greater = 0;                                                                                        \
    ALL (lane) {                                                                                             \
      less |= -(Mask)(A(field) < B(field)) & lane_bit(lane);                                                 \
      equal |= -(Mask)(A(field) == B(field)) & lane_bit(lane);                                               \
      greater |= -(Mask)(A(field) > B(field)) & lane_bit(lane);                                              \
    }                                                                                                        \
    Mask result = holds(instruction->operation, less, equal, greater);                                       \
    write_comparison(warp, instruction, result, ~result, mask);                                              \
  }

COMPARISON(s32)
COMPARISON(u32)
COMPARISON(f32)
COMPARISON(s64)
COMPARISON(u64)
COMPARISON(f64)

static double narrow_value(const Instruction *instruction, uint64_t bits) {
  PtxType type = ptx_element(instruction->type);
  if (!ptx_is_float(type))
    return (double)(int64_t)extend_integer(bits, type);
  double value = format_decode(type, bits);
  return instruction->flags & FLAG_FLUSH ? format_flush(type, value) : value;
}

static Mask compare_elements(Warp *warp, const Instruction *instruction, int shift) {
  Mask result = 0;
  ALL (lane) {
    double a = narrow_value(instruction, lanes_of(warp, instruction->operands[2])->u32[lane] >> shift);
    double b = narrow_value(instruction, lanes_of(warp, instruction->operands[3])->u32[lane] >> shift);
    result |= (holds(instruction->operation, a<b, a == b, a> b) & 1) << lane;
  }
  return result;
}

static void compare_narrow(Warp *warp, const Instruction *instruction, Mask mask) {
  Mask first = compare_elements(warp, instruction, 0);
  Mask second = ptx_is_pair(instruction->type) ? compare_elements(warp, instruction, 16) : ~first;
  write_comparison(warp, instruction, first, second, mask);
}

void decode_compare(PtxParser *parser) {
  static Handler *const handlers[PTX_TYPE_COUNT] = {
      [PTX_B32] = compare_u32, [PTX_U32] = compare_u32, [PTX_S32] = compare_s32, [PTX_F32] = compare_f32,
      [PTX_B64] = compare_u64, [PTX_U64] = compare_u64, [PTX_S64] = compare_s64, [PTX_F64] = compare_f64};
  Instruction *instruction = &parser->instruction;
  PtxType type = instruction->type = ptx_take_type(parser);
  // Each name stands at the position of its set of outcomes, less one.
  int outcomes = ptx_is_float(type) ? -1 : ptx_choose(parser, "lo - ls hi - hs");
  if (outcomes < 0)
    outcomes = ptx_require_one(parser, "lt eq le gt ne ge num nan ltu equ leu gtu neu geu");
  instruction->operation = (uint8_t)(outcomes + 1);
  instruction->variant = (uint8_t)(ptx_choose(parser, "and or xor") + 1);
  instruction->flags = type != PTX_F64 && ptx_take(parser, "ftz") ? FLAG_FLUSH : 0;
  if (ptx_element(type) == PTX_BF16)
    ptx_need_target(parser, 90);
  ptx_writes_with_predicate(parser, PTX_PRED);
  ptx_reads(parser, type);
  ptx_reads(parser, type);
  if (instruction->variant != COMBINE_NONE)
    ptx_reads(parser, PTX_PRED);
  instruction->run = handlers[type] && !instruction->flags ? handlers[type] : compare_narrow;
}

static void run_test(Warp *warp, const Instruction *instruction, Mask mask) {
  Mask result = 0;
  ACTIVE (lane, mask) {
    double value = format_decode(instruction->type, read_lane(warp, instruction->operands[1], lane));
    bool is_subnormal = isfinite(value) && format_flush(instruction->type, value) != value;
    bool answers[] = {
        isfinite(value), isinf(value), !isnan(value), isnan(value), isfinite(value) && !is_subnormal,
        is_subnormal};
    result |= (Mask)answers[instruction->operation] << lane;
  }
  write_predicate(warp, instruction->operands[0], result, mask);
}

void decode_test(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  instruction->operation =
      (uint8_t)ptx_require_one(parser, "finite infinite number notanumber normal subnormal");
  instruction->type = ptx_require_one(parser, "f32 f64") ? PTX_F64 : PTX_F32;
  ptx_writes(parser, PTX_PRED);
  ptx_reads(parser, instruction->type);
  instruction->run = run_test;
}

LANEWISE(shared_to_generic, u, 64, WINDOW_SHARED | (uint32_t)A(u64))
LANEWISE(generic_to_shared, u, 64, A(u64) - WINDOW_SHARED)

// Only shared addresses differ from their generic form.
void decode_address_cast(PtxParser *parser) {
  bool to_space = ptx_take(parser, "to");
  bool is_shared = ptx_take_space(parser) >= SPACE_SHARED;
  ptx_require(parser, "u64");
  ptx_writes(parser, PTX_U64);
  ptx_reads(parser, PTX_U64);
  parser->instruction.run = to_space ? generic_to_shared : shared_to_generic;
  if (!is_shared)
    parser->instruction.run = move_64;
}

static void run_map_address(Warp *warp, const Instruction *instruction, Mask mask) {
  const uint64_t rank_bits = UINT64_C(0xFF) << SHARED_RANK_SHIFT;
  ACTIVE (lane, mask) {
    uint64_t rank = read_lane(warp, instruction->operands[2], lane) << SHARED_RANK_SHIFT;
    uint64_t address = read_lane(warp, instruction->operands[1], lane);
    write_lane(warp, instruction->operands[0], lane, (address & ~rank_bits) | (rank & rank_bits));
  }
}

void decode_map_address(PtxParser *parser) {
  ptx_need_target(parser, 90);
  ptx_take(parser, "shared::cluster");
  PtxType type = ptx_require_one(parser, "u32 u64") ? PTX_U64 : PTX_U32;
  ptx_writes(parser, type);
  ptx_reads(parser, type);
  ptx_reads(parser, PTX_U32);
  parser->instruction.run = run_map_address;
}

void run_link(Warp *warp, const Instruction *instruction, Mask mask) {
  ACTIVE (lane, mask)
    write_lane(warp, instruction->operands[0], lane, (uint64_t)instruction->offset);
}

void run_pass_parameter(Warp *warp, const Instruction *instruction, Mask mask) {
  ACTIVE (lane, mask) {
    uint8_t *local = warp->local + (size_t)lane * warp->cluster->module->local_bytes;
    memmove(local + instruction->offset, local + instruction->second_offset, instruction->count);
  }
}
