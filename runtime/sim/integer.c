// Integer and bit instructions. The common ones have vector loops; the rest share one general handler.
#include "runtime/sim/formats.h"
#include "runtime/sim/machine.h"
#include "runtime/sim/parser.h"
#include "support/number.h"

// Variants of mul and mad, and of shf.
enum { PRODUCT_LOW, PRODUCT_HIGH, PRODUCT_WIDE };
enum { FUNNEL_RIGHT = 1, FUNNEL_CLAMP = 2 };

LANEWISE(add_32, u, 32, A(u32) + B(u32))
LANEWISE(sub_32, u, 32, A(u32) - B(u32))
LANEWISE(mul_32, u, 32, A(u32) * B(u32))
LANEWISE(mad_32, u, 32, A(u32) * B(u32) + C(u32))
LANEWISE(neg_32, u, 32, -A(u32))
LANEWISE(and_32, u, 32, A(u32) & B(u32))
LANEWISE(or_32, u, 32, A(u32) | B(u32))
LANEWISE(xor_32, u, 32, A(u32) ^ B(u32))
LANEWISE(not_32, u, 32, ~A(u32))
LANEWISE(shl_32, u, 32, A(u32) << (B(u32) & 31) & -(uint32_t)(B(u32) < 32))
LANEWISE(shr_u32, u, 32, A(u32) >> (B(u32) & 31) & -(uint32_t)(B(u32) < 32))
LANEWISE(shr_s32, s, 32, A(s32) >> (B(u32) < 31 ? B(u32) : 31))
LANEWISE(min_s32, s, 32, A(s32) < B(s32) ? A(s32) : B(s32))
LANEWISE(max_s32, s, 32, A(s32) > B(s32) ? A(s32) : B(s32))
LANEWISE(min_u32, u, 32, A(u32) < B(u32) ? A(u32) : B(u32))
LANEWISE(max_u32, u, 32, A(u32) > B(u32) ? A(u32) : B(u32))
LANEWISE(mul_high_u32, u, 32, (uint32_t)((uint64_t)A(u32) * B(u32) >> 32))
LANEWISE(bfe_u32, u, 32,
         A(u32) >> (B(u32) & 31) & -(uint32_t) !(B(u32) & 0xE0) &
             (((1U << (C(u32) & 31)) - 1) | -(uint32_t)((C(u32) & 0xE0) != 0)))
LANEWISE(neg_64, u, 64, -A(u64))
LANEWISE(not_64, u, 64, ~A(u64))
LANEWISE(add_64, u, 64, A(u64) + B(u64))
LANEWISE(sub_64, u, 64, A(u64) - B(u64))
LANEWISE(mul_64, u, 64, A(u64) * B(u64))
LANEWISE(mad_64, u, 64, A(u64) * B(u64) + C(u64))
LANEWISE(and_64, u, 64, A(u64) & B(u64))
LANEWISE(or_64, u, 64, A(u64) | B(u64))
LANEWISE(xor_64, u, 64, A(u64) ^ B(u64))
LANEWISE(shl_64, u, 64, A(u64) << (B(u32) & 63) & -(uint64_t)(B(u32) < 64))
LANEWISE(shr_u64, u, 64, A(u64) >> (B(u32) & 63) & -(uint64_t)(B(u32) < 64))
LANEWISE(shr_s64, s, 64, A(s64) >> (B(u32) < 63 ? B(u32) : 63))
LANEWISE(min_s64, s, 64, A(s64) < B(s64) ? A(s64) : B(s64))
LANEWISE(max_s64, s, 64, A(s64) > B(s64) ? A(s64) : B(s64))
LANEWISE(mul_wide_s32, s, 64, (int64_t)A(s32) * B(s32))
LANEWISE(mul_wide_u32, u, 64, (uint64_t)A(u32) * B(u32))
LANEWISE(mad_wide_s32, u, 64, (uint64_t)((int64_t)A(s32) * B(s32)) + C(u64))
LANEWISE(mad_wide_u32, u, 64, (uint64_t)A(u32) * B(u32) + C(u64))

static Handler *vector_handler(const Instruction *instruction) {
  bool wide = ptx_bits(instruction->type) == 64;
  bool is_signed = ptx_is_signed(instruction->type);
  bool whole = ptx_bits(instruction->type) >= 32;
  if (instruction->flags)
    return NULL;
  if (instruction->variant == PRODUCT_WIDE && whole && instruction->operation == MATH_MUL)
    return is_signed ? mul_wide_s32 : mul_wide_u32;
  if (instruction->variant == PRODUCT_WIDE && whole && instruction->operation == MATH_MAD)
    return is_signed ? mad_wide_s32 : mad_wide_u32;
  if (instruction->variant == PRODUCT_HIGH && instruction->type == PTX_U32 &&
      instruction->operation == MATH_MUL)
    return mul_high_u32;
  if (instruction->variant != PRODUCT_LOW)
    return NULL;
  // The low bits of the first group do not depend on the high bits, so they serve 16-bit types too.
  static Handler *const any_width[][2] = {
      [MATH_ADD] = {add_32, add_64}, [MATH_SUB] = {sub_32, sub_64}, [MATH_MUL] = {mul_32, mul_64},
      [MATH_MAD] = {mad_32, mad_64}, [MATH_NEG] = {neg_32, neg_64}, [MATH_AND] = {and_32, and_64},
      [MATH_OR] = {or_32, or_64},    [MATH_XOR] = {xor_32, xor_64}, [MATH_NOT] = {not_32, not_64},
      [MATH_SHL] = {shl_32, shl_64}};
  static Handler *const when_signed[][2] = {
      [MATH_MIN] = {min_s32, min_s64}, [MATH_MAX] = {max_s32, max_s64}, [MATH_SHR] = {shr_s32, shr_s64}};
  if (instruction->operation < COUNT_OF(any_width) && any_width[instruction->operation][wide])
    return any_width[instruction->operation][wide];
  if (whole && is_signed && instruction->operation < COUNT_OF(when_signed))
    return when_signed[instruction->operation][wide];
  static Handler *const when_u32[] = {[MATH_MIN] = min_u32, [MATH_MAX] = max_u32, [MATH_BFE] = bfe_u32};
  if (instruction->type == PTX_U32 && instruction->operation < COUNT_OF(when_u32) &&
      when_u32[instruction->operation])
    return when_u32[instruction->operation];
  if (whole && instruction->operation == MATH_SHR)
    return wide ? shr_u64 : shr_u32;
  return NULL;
}

static uint64_t low_ones(uint64_t count) {
  return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

static uint64_t product(const Instruction *instruction, uint64_t a, uint64_t b) {
  if (instruction->variant != PRODUCT_HIGH)
    return a * b;
  if (ptx_bits(instruction->type) < 64)
    return a * b >> ptx_bits(instruction->type);
  __extension__ typedef unsigned __int128 Double;
  uint64_t high = (uint64_t)((Double)a * b >> 64);
  return ptx_is_signed(instruction->type) ? high - (a >> 63 ? b : 0) - (b >> 63 ? a : 0) : high;
}

// Division by zero gives all ones, as the hardware's routine does.
static uint64_t divide(bool is_signed, bool remainder, uint64_t a, uint64_t b) {
  if (!b)
    return UINT64_MAX;
  if (!is_signed)
    return remainder ? a % b : a / b;
  if (b == UINT64_MAX)
    return remainder ? 0 : -a;
  return (uint64_t)(remainder ? (int64_t)a % (int64_t)b : (int64_t)a / (int64_t)b);
}

static uint64_t extract_field(PtxType type, uint64_t value, uint64_t position, uint64_t length) {
  bool is_signed = ptx_is_signed(type);
  uint64_t shifted = position < 64 ? value >> position : 0;
  if (is_signed)
    shifted = (uint64_t)((int64_t)value >> smaller((int64_t)position, 63));
  uint64_t field = shifted & low_ones(length);
  return is_signed && length && length < 64 && field >> (length - 1) ? field | ~low_ones(length) : field;
}

static uint64_t insert_field(uint64_t field, uint64_t base, uint64_t position, uint64_t length) {
  uint64_t place = position < 64 ? low_ones(length) << position : 0;
  return (base & ~place) | (field << (position & 63) & place);
}

static uint64_t permute_bytes(uint64_t bytes, uint64_t selectors) {
  uint64_t result = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    uint64_t byte = bytes >> 8 * (selectors & 7) & 0xFF;
    result |= (selectors & 8 ? (byte >> 7) * 0xFF : byte) << 8 * i;
  }
  return result;
}

static uint64_t look_up(uint64_t table, uint64_t a, uint64_t b, uint64_t c) {
  uint64_t result = 0;
  for (int row = 0; row < 8; row++) {
    if (table >> row & 1)
      result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

static uint64_t limit_count(const Instruction *instruction, uint64_t count) {
  return instruction->variant & FUNNEL_CLAMP ? (uint64_t)smaller((uint32_t)count, 32) : count & 31;
}

static uint64_t reverse_bits(uint64_t value, int bits) {
  uint64_t result = 0;
  for (int i = 0; i < bits; i++)
    result = result << 1 | (value >> i & 1);
  return result;
}

static uint64_t highest_bit(const Instruction *instruction, uint64_t value) {
  value = ptx_is_signed(instruction->type) && (int64_t)value < 0 ? ~value : value;
  if (!value)
    return UINT32_MAX;
  int position = 63 - __builtin_clzll(value);
  return (uint64_t)(instruction->variant ? ptx_bits(instruction->type) - 1 - position : position);
}

static uint64_t dot_bytes(const Instruction *instruction, uint64_t a, uint64_t b) {
  uint64_t sum = 0;
  for (int shift = 0; shift < 32; shift += 8)
    sum += extend_integer(a >> shift, ptx_is_signed(instruction->type) ? PTX_S8 : PTX_U8) *
           extend_integer(b >> shift, ptx_is_signed(instruction->source_type) ? PTX_S8 : PTX_U8);
  return sum;
}

// `raw` has the operands as their registers hold them.
INLINE uint64_t evaluate(const Instruction *instruction, const uint64_t raw[4]) {
  PtxType type = instruction->type;
  bool is_signed = ptx_is_signed(type);
  uint64_t a = extend_integer(raw[0], type);
  uint64_t b = extend_integer(raw[1], type);
  bool a_is_less = is_signed ? (int64_t)a < (int64_t)b : a < b;
  switch ((Math)instruction->operation) {
  case MATH_ADD: return a + b;
  case MATH_SUB: return a - b;
  case MATH_MUL: return product(instruction, a, b);
  case MATH_MAD: return product(instruction, a, b) + raw[2];
  case MATH_DIV: return divide(is_signed, false, a, b);
  case MATH_REM: return divide(is_signed, true, a, b);
  case MATH_MIN: return a_is_less ? a : b;
  case MATH_MAX: return a_is_less ? b : a;
  case MATH_ABS: return (int64_t)a < 0 ? -a : a;
  case MATH_NEG: return -a;
  case MATH_NOT: return ~a;
  case MATH_SHR: return extract_field(type, a, raw[1], 64);
  case MATH_POPC: return (uint64_t)__builtin_popcountll(a);
  case MATH_CLZ: return (uint64_t)(ptx_bits(type) - (a ? 64 - __builtin_clzll(a) : 0));
  case MATH_BREV: return reverse_bits(a, ptx_bits(type));
  case MATH_BFIND: return highest_bit(instruction, a);
  case MATH_BFE: return extract_field(type, a, raw[1] & 0xFF, raw[2] & 0xFF);
  case MATH_BFI: return insert_field(a, b, raw[2] & 0xFF, raw[3] & 0xFF);
  case MATH_PRMT: return permute_bytes(b << 32 | a, raw[2]);
  case MATH_LOP3: return look_up(raw[3], a, b, raw[2]);
  case MATH_SHF:
    return instruction->variant & FUNNEL_RIGHT ? (b << 32 | a) >> limit_count(instruction, raw[2])
                                               : (b << 32 | a) << limit_count(instruction, raw[2]) >> 32;
  case MATH_SZEXT: return extract_field(type, a, 0, limit_count(instruction, b));
  case MATH_BMSK: return low_ones(limit_count(instruction, b)) << limit_count(instruction, a);
  default: return dot_bytes(instruction, a, b) + raw[2];
  }
}

static void run_integer(Warp *warp, const Instruction *instruction, Mask mask) {
  uint64_t raw[4] = {0};
  uint64_t result = 0;
  ACTIVE (lane, mask) {
    // Arithmetic on a block's number is the same in every lane.
    uint64_t changed = lane == (unsigned)__builtin_ctz(mask);
    for (int i = 1; i < instruction->operand_count; i++) {
      uint64_t value = read_lane(warp, instruction->operands[i], lane);
      changed |= value ^ raw[i - 1];
      raw[i - 1] = value;
    }
    result = changed ? evaluate(instruction, raw) : result;
    if (instruction->flags & FLAG_SATURATE)
      result = (uint64_t)larger(INT32_MIN, smaller((int64_t)result, INT32_MAX));
    if (instruction->flags & FLAG_RELU)
      result = (uint64_t)larger((int64_t)result, 0);
    write_lane(warp, instruction->operands[0], lane, result);
  }
}

static void run_predicate_logic(Warp *warp, const Instruction *instruction, Mask mask) {
  Mask a = read_predicate(warp, instruction->operands[1]);
  Mask b = read_predicate(warp, instruction->operands[instruction->operand_count - 1]);
  Mask results[] = {a & b, a | b, a ^ b, ~a};
  write_predicate(warp, instruction->operands[0], results[instruction->operation - MATH_AND], mask);
}

// One letter for the result and each operand: t has the instruction's type, w is as wide as its product,
// and u has 32 bits.
static const char *signature(Math operation) {
  switch (operation) {
  case MATH_MUL: return "wtt";
  case MATH_MAD: return "wttw";
  case MATH_ABS:
  case MATH_NEG:
  case MATH_NOT:
  case MATH_BREV: return "tt";
  case MATH_POPC:
  case MATH_CLZ:
  case MATH_BFIND: return "ut";
  case MATH_SHL:
  case MATH_SHR: return "ttu";
  case MATH_BFE: return "ttuu";
  case MATH_BFI: return "tttuu";
  case MATH_PRMT:
  case MATH_SHF:
  case MATH_DP4A: return "uuuu";
  case MATH_LOP3: return "uuuuu";
  default: return "ttt";
  }
}

static void take_integer_modifiers(PtxParser *parser, Instruction *instruction) {
  Math operation = instruction->operation;
  if (operation == MATH_MUL || operation == MATH_MAD)
    instruction->variant = (uint8_t)ptx_require_one(parser, "lo hi wide");
  if (operation == MATH_SHF)
    instruction->variant = (uint8_t)(ptx_require_one(parser, "l r") * FUNNEL_RIGHT);
  if (operation == MATH_SHF || operation == MATH_SZEXT || operation == MATH_BMSK)
    instruction->variant |= (uint8_t)(ptx_require_one(parser, "wrap clamp") * FUNNEL_CLAMP);
  if (operation == MATH_BFIND)
    instruction->variant = ptx_take(parser, "shiftamt");
  if (operation == MATH_DP4A)
    instruction->source_type = ptx_take_type(parser);
  if (operation <= MATH_SUB && instruction->type == PTX_S32 && ptx_take(parser, "sat"))
    instruction->flags = FLAG_SATURATE;
  if ((operation == MATH_MIN || operation == MATH_MAX) && ptx_take(parser, "relu")) {
    ptx_need_target(parser, 90);
    instruction->flags = FLAG_RELU;
  }
}

// Hopper adds and compares two 16-bit integers in one register.
static void run_integer_pair(Warp *warp, const Instruction *instruction, Mask mask) {
  ACTIVE (lane, mask) {
    uint64_t result = 0;
    for (int shift = 0; shift < 32; shift += 16) {
      uint64_t raw[4] = {read_lane(warp, instruction->operands[1], lane) >> shift,
                         read_lane(warp, instruction->operands[2], lane) >> shift};
      uint64_t half = evaluate(instruction, raw);
      result |= ((instruction->flags & FLAG_RELU) && (int64_t)half < 0 ? 0 : half & 0xFFFF) << shift;
    }
    write_lane(warp, instruction->operands[0], lane, result);
  }
}

void decode_integer(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  Math operation = instruction->operation;
  bool may_pair = operation == MATH_ADD || operation == MATH_MIN || operation == MATH_MAX;
  int pair = may_pair ? ptx_choose(parser, "u16x2 s16x2") : -1;
  PtxType type = pair < 0 ? ptx_take_type(parser) : PTX_B32;
  bool is_logic = operation >= MATH_AND && operation <= MATH_NOT;
  if (ptx_is_float(type) || ptx_bits(type) == 8 || (type == PTX_PRED && !is_logic))
    ptx_refuse(parser, "unknown instruction: the type does not suit it");
  instruction->type = type;
  take_integer_modifiers(parser, instruction);
  bool widens = (operation == MATH_MUL || operation == MATH_MAD) && instruction->variant == PRODUCT_WIDE;
  if (widens && ptx_bits(type) == 64)
    ptx_refuse(parser, "unknown instruction: there is no wide product of 64 bits");
  const char *letters = signature(operation);
  for (const char *letter = letters; *letter; letter++) {
    PtxType its_type = *letter == 'u' ? PTX_U32 : (PtxType)(type + (*letter == 'w' && widens));
    (letter == letters ? ptx_writes : ptx_reads)(parser, its_type);
  }
  instruction->run = type == PTX_PRED ? run_predicate_logic : vector_handler(instruction);
  if (!instruction->run)
    instruction->run = run_integer;
  if (pair >= 0) {
    ptx_need_target(parser, 90);
    instruction->type = pair ? PTX_S16 : PTX_U16;
    instruction->run = run_integer_pair;
  }
}
