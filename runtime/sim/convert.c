// cvt, in all its forms.
#include "runtime/sim/formats.h"
#include "runtime/sim/machine.h"
#include "runtime/sim/parser.h"

enum { VARIANT_TO_WHOLE = 1 }; // .rni and its kin

LANEWISE(narrow_64, u, 32, (uint32_t)A(u64))
LANEWISE(widen_u32, u, 64, A(u32))
LANEWISE(widen_s32, s, 64, A(s32))
LANEWISE(keep_16, u, 32, A(u32) & 0xFFFF)
LANEWISE(f32_from_s32, f, 32, (float)A(s32))
LANEWISE(f32_from_bf16, f, 32, float_of_bf16(A(u32)))
LANEWISE(f32_from_f16, f, 32, float_of_f16(A(u32)))
LANEWISE(bf16_from_f32, u, 32, bf16_of_float(A(f32)))
LANEWISE(bf16_pair_from_f32, u, 32, bf16_of_float(A(f32)) << 16 | bf16_of_float(B(f32)))

static Handler *vector_handler(const Instruction *instruction, const Operand *operands) {
  static const struct {
    PtxType to, from;
    Handler *run;
  } handlers[] = {{PTX_U32, PTX_U64, narrow_64},      {PTX_U64, PTX_U32, widen_u32},
                  {PTX_S64, PTX_S32, widen_s32},      {PTX_U32, PTX_U16, keep_16},
                  {PTX_U16, PTX_U32, keep_16},        {PTX_F32, PTX_S32, f32_from_s32},
                  {PTX_F32, PTX_BF16, f32_from_bf16}, {PTX_F32, PTX_F16, f32_from_f16},
                  {PTX_BF16, PTX_F32, bf16_from_f32}, {PTX_BF16X2, PTX_F32, bf16_pair_from_f32}};
  if (instruction->flags || instruction->rounding != ROUND_NEAREST ||
      (operands[0] & OPERAND_WIDE) != (ptx_bits(instruction->type) == 64) ||
      (operands[1] & OPERAND_WIDE) != (ptx_bits(instruction->source_type) == 64))
    return NULL;
  for (int i = 0; i < COUNT_OF(handlers); i++) {
    if (handlers[i].to == instruction->type && handlers[i].from == instruction->source_type)
      return handlers[i].run;
  }
  return NULL;
}

static uint64_t highest_of(PtxType type) {
  return UINT64_MAX >> (64 - ptx_bits(type) + ptx_is_signed(type));
}

static uint64_t lowest_of(PtxType type) {
  return ptx_is_signed(type) ? ~highest_of(type) : 0;
}

static uint64_t integer_from_integer(const Instruction *instruction, uint64_t value) {
  PtxType to = instruction->type;
  if (!(instruction->flags & FLAG_SATURATE))
    return extend_integer(value, to);
  if (ptx_is_signed(instruction->source_type) && (int64_t)value < 0)
    return (int64_t)value < (int64_t)lowest_of(to) ? lowest_of(to) : value;
  return value > highest_of(to) ? highest_of(to) : value;
}

// NaN gives 0, except that the hardware sets the top bit when either side has 64 bits.
static uint64_t integer_from_float(const Instruction *instruction, double value) {
  PtxType to = instruction->type;
  if (isnan(value)) {
    bool is_wide = instruction->source_type == PTX_F64 || ptx_bits(to) == 64;
    return is_wide ? extend_integer(UINT64_C(1) << (ptx_bits(to) - 1), to) : 0;
  }
  if (value >= (double)highest_of(to))
    return highest_of(to);
  if (value <= (double)(int64_t)lowest_of(to))
    return lowest_of(to);
  return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
}

// Rounds a long integer so that rounding it again, to the instruction's type, does no harm.
static double double_from_integer(const Instruction *instruction, uint64_t value) {
  bool negative = ptx_is_signed(instruction->source_type) && (int64_t)value < 0;
  uint64_t magnitude = negative ? -value : value;
  double result = (double)magnitude;
  if (magnitude >> 53 && (instruction->type != PTX_F64 || instruction->rounding != ROUND_NEAREST)) {
    uint64_t unit = UINT64_C(1) << (11 - __builtin_clzll(magnitude));
    uint64_t kept = magnitude & ~(unit - 1);
    if (kept != magnitude && instruction->type != PTX_F64)
      kept |= unit;
    result = (double)kept;
    if (kept != magnitude && instruction->type == PTX_F64 &&
        instruction->rounding == (negative ? ROUND_DOWN : ROUND_UP))
      result += (double)unit;
  }
  return negative ? -result : result;
}

static double round_to_whole(double value, Rounding rounding) {
  switch (rounding) {
  case ROUND_ZERO: return trunc(value);
  case ROUND_DOWN: return floor(value);
  case ROUND_UP: return ceil(value);
  default: return rint(value);
  }
}

static uint64_t convert_element(const Instruction *instruction, uint64_t bits) {
  PtxType to = ptx_element(instruction->type);
  PtxType from = ptx_element(instruction->source_type);
  if (!ptx_is_float(from) && !ptx_is_float(to))
    return integer_from_integer(instruction, extend_integer(bits, from));
  double value = ptx_is_float(from) ? format_decode(from, bits)
                                    : double_from_integer(instruction, extend_integer(bits, from));
  if ((instruction->flags & FLAG_FLUSH) && (from == PTX_F32 || to == PTX_F32))
    value = format_flush(PTX_F32, value);
  if (instruction->variant == VARIANT_TO_WHOLE)
    value = round_to_whole(value, instruction->rounding);
  return ptx_is_float(to) ? format_finish(to, value, instruction->rounding, instruction->flags)
                          : integer_from_float(instruction, value);
}

static void run_convert(Warp *warp, const Instruction *instruction, Mask mask) {
  const Operand *operands = instruction->operands;
  ACTIVE (lane, mask) {
    uint64_t low = read_lane(warp, operands[instruction->operand_count - 1], lane);
    uint64_t result = convert_element(instruction, low);
    if (ptx_is_pair(instruction->type)) {
      uint64_t high = instruction->operand_count == 3 ? read_lane(warp, operands[1], lane)
                                                      : low >> ptx_bits(instruction->source_type) / 2;
      result |= convert_element(instruction, high) << ptx_bits(instruction->type) / 2;
    }
    write_lane(warp, operands[0], lane, result);
  }
}

static bool is_eight_bit_float(PtxType type) {
  return ptx_element(type) == PTX_E4M3 || ptx_element(type) == PTX_E5M2;
}

static void check_conversion(PtxParser *parser, const Instruction *instruction, bool has_rounding) {
  PtxType to = instruction->type;
  PtxType from = instruction->source_type;
  bool with_bf16 = to == PTX_BF16 || from == PTX_BF16;
  if (is_eight_bit_float(to) || is_eight_bit_float(from))
    ptx_need_target(parser, 89);
  if ((with_bf16 && to != PTX_F32 && from != PTX_F32) ||
      (to == PTX_TF32 && instruction->rounding != ROUND_AWAY))
    ptx_need_target(parser, 90);
  if (is_eight_bit_float(to) && !(instruction->flags & FLAG_FINITE))
    ptx_refuse(parser, "a conversion to 8-bit floats needs .satfinite");
  if (!has_rounding && ptx_is_float(to) != ptx_is_float(from))
    ptx_refuse(parser, "this conversion needs a rounding modifier");
  if (to == PTX_PRED || from == PTX_PRED || (ptx_is_pair(from) && !ptx_is_pair(to)))
    ptx_refuse(parser, "unknown instruction: the types do not suit it");
}

void decode_convert(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  PtxType to = instruction->type = ptx_take_type(parser);
  PtxType from = instruction->source_type = ptx_take_type(parser);
  int rounding = ptx_choose(parser, "rni rzi rmi rpi");
  instruction->variant = rounding >= 0 ? VARIANT_TO_WHOLE : 0;
  if (rounding < 0 && ptx_is_float(to))
    rounding = ptx_choose(parser, "rn rz rm rp rna");
  instruction->rounding = (uint8_t)(rounding < 0 ? ROUND_NEAREST : rounding);
  instruction->flags |= ptx_take(parser, "ftz") ? FLAG_FLUSH : 0;
  instruction->flags |= ptx_take(parser, "sat") ? FLAG_SATURATE : 0;
  instruction->flags |= ptx_take(parser, "satfinite") ? FLAG_FINITE : 0;
  instruction->flags |= ptx_take(parser, "relu") ? FLAG_RELU : 0;
  check_conversion(parser, instruction, rounding >= 0);
  ptx_writes_vector(parser, to, 1, true);
  for (int i = 0; i < 1 + (ptx_is_pair(to) && !ptx_is_pair(from)); i++)
    ptx_reads_vector(parser, from, 1, true);
  instruction->run = vector_handler(instruction, parser->operands);
  if (!instruction->run)
    instruction->run = run_convert;
}
