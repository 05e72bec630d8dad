// Float arithmetic. The common f32 and f64 forms have vector loops; the rest compute in double and round
// once more, which gives the same result. Approximate instructions are as exact as the C library.
#include "runtime/sim/formats.h"
#include "runtime/sim/machine.h"
#include "runtime/sim/parser.h"

#include <fenv.h>

enum { VARIANT_APPROXIMATE = 1 };

INLINE float flush(float value) {
  uint32_t bits = bits_of_float(value);
  return float_of_bits(bits & (0x80000000 | -(uint32_t)((bits & 0x7F800000) != 0)));
}

// The hardware gives one NaN, whatever came in. So a + b has the bits of b + a, and two lanes may both store
// it.
INLINE float one_nan(float value) {
  uint32_t bits = bits_of_float(value), is_nan = -(uint32_t)((bits & INT32_MAX) > 0x7F800000);
  return float_of_bits((bits & ~is_nan) | (is_nan & INT32_MAX));
}

// Orders floats as integers, with -0 below +0.
INLINE int32_t order_of(int32_t bits) {
  return bits ^ (bits >> 31 & INT32_MAX);
}

INLINE int32_t extreme(int32_t a, int32_t b, bool greatest, bool nan_wins) {
  int32_t a_is_nan = -(int32_t)((a & INT32_MAX) > 0x7F800000);
  int32_t b_is_nan = -(int32_t)((b & INT32_MAX) > 0x7F800000);
  int32_t a_is_best = -(int32_t)(greatest ? order_of(a) > order_of(b) : order_of(a) < order_of(b));
  int32_t takes_a = (a_is_best | b_is_nan) & ~a_is_nan;
  int32_t is_nan = nan_wins ? a_is_nan | b_is_nan : a_is_nan & b_is_nan;
  return (((a & takes_a) | (b & ~takes_a)) & ~is_nan) | (is_nan & INT32_MAX);
}

LANEWISE(add_f32, f, 32, one_nan(A(f32) + B(f32)))
LANEWISE(sub_f32, f, 32, A(f32) - B(f32))
LANEWISE(mul_f32, f, 32, one_nan(A(f32) * B(f32)))
LANEWISE(div_f32, f, 32, A(f32) / B(f32))
LANEWISE(fma_f32, f, 32, one_nan(fmaf(A(f32), B(f32), C(f32))))
LANEWISE(neg_f32, f, 32, -A(f32))
LANEWISE(abs_f32, f, 32, fabsf(A(f32)))
LANEWISE(min_f32, s, 32, extreme(A(s32), B(s32), false, false))
LANEWISE(max_f32, s, 32, extreme(A(s32), B(s32), true, false))
LANEWISE(min_nan_f32, s, 32, extreme(A(s32), B(s32), false, true))
LANEWISE(max_nan_f32, s, 32, extreme(A(s32), B(s32), true, true))
LANEWISE(add_flushed, f, 32, flush(flush(A(f32)) + flush(B(f32))))
LANEWISE(sub_flushed, f, 32, flush(flush(A(f32)) - flush(B(f32))))
LANEWISE(mul_flushed, f, 32, flush(flush(A(f32)) * flush(B(f32))))
LANEWISE(fma_flushed, f, 32, flush(fmaf(flush(A(f32)), flush(B(f32)), flush(C(f32)))))
LANEWISE(rcp_flushed, f, 32, flush(1 / flush(A(f32))))
LANEWISE(ex2_flushed, f, 32, A(f32) < -126 ? 0 : exp2f(A(f32)))
LANEWISE(add_f64, f, 64, A(f64) + B(f64))
LANEWISE(sub_f64, f, 64, A(f64) - B(f64))
LANEWISE(mul_f64, f, 64, A(f64) * B(f64))
LANEWISE(fma_f64, f, 64, fma(A(f64), B(f64), C(f64)))

static Handler *vector_handler(const Instruction *instruction) {
  static const struct {
    PtxType type;
    Math operation;
    unsigned flags;
    Handler *run;
  } handlers[] = {
      {PTX_F32, MATH_ADD, 0, add_f32},
      {PTX_F32, MATH_SUB, 0, sub_f32},
      {PTX_F32, MATH_MUL, 0, mul_f32},
      {PTX_F32, MATH_DIV, 0, div_f32},
      {PTX_F32, MATH_FMA, 0, fma_f32},
      {PTX_F32, MATH_NEG, 0, neg_f32},
      {PTX_F32, MATH_ABS, 0, abs_f32},
      {PTX_F32, MATH_MIN, 0, min_f32},
      {PTX_F32, MATH_MAX, 0, max_f32},
      {PTX_F32, MATH_MIN, FLAG_NAN, min_nan_f32},
      {PTX_F32, MATH_MAX, FLAG_NAN, max_nan_f32},
      {PTX_F32, MATH_ADD, FLAG_FLUSH, add_flushed},
      {PTX_F32, MATH_SUB, FLAG_FLUSH, sub_flushed},
      {PTX_F32, MATH_MUL, FLAG_FLUSH, mul_flushed},
      {PTX_F32, MATH_FMA, FLAG_FLUSH, fma_flushed},
      {PTX_F32, MATH_RCP, FLAG_FLUSH, rcp_flushed},
      {PTX_F32, MATH_EX2, FLAG_FLUSH, ex2_flushed},
      {PTX_F64, MATH_ADD, 0, add_f64},
      {PTX_F64, MATH_SUB, 0, sub_f64},
      {PTX_F64, MATH_MUL, 0, mul_f64},
      {PTX_F64, MATH_FMA, 0, fma_f64},
  };
  if (instruction->rounding != ROUND_NEAREST || (instruction->operation == MATH_DIV && instruction->variant))
    return NULL;
  for (int i = 0; i < COUNT_OF(handlers); i++) {
    if (handlers[i].type == instruction->type && handlers[i].operation == instruction->operation &&
        handlers[i].flags == instruction->flags)
      return handlers[i].run;
  }
  return NULL;
}

static double pick_extreme(const Instruction *instruction, double a, double b) {
  if (isnan(a) || isnan(b))
    return (instruction->flags & FLAG_NAN) ? NAN : fmax(a, b);
  bool a_is_less = a < b || (a == b && signbit(a));
  return a_is_less == (instruction->operation == MATH_MIN) ? a : b;
}

// Not inlined, so that it stays between the changes of rounding mode.
__attribute__((noinline)) static double evaluate(const Instruction *instruction, const volatile double *in) {
  double a = in[0];
  double b = in[1];
  switch ((Math)instruction->operation) {
  case MATH_ADD: return a + b;
  case MATH_SUB: return a - b;
  case MATH_MUL: return a * b;
  case MATH_FMA:
    return instruction->type == PTX_F32 ? fmaf((float)a, (float)b, (float)in[2]) : fma(a, b, in[2]);
  // div.approx multiplies by a reciprocal, which underflows for a huge divisor.
  case MATH_DIV:
    return instruction->variant == VARIANT_APPROXIMATE && fabs(b) > 0x1p126 ? a * (1 / b * 0) : a / b;
  case MATH_MIN:
  case MATH_MAX: return pick_extreme(instruction, a, b);
  case MATH_ABS: return fabs(a);
  case MATH_NEG: return -a;
  case MATH_COPYSIGN: return copysign(b, a);
  case MATH_RCP: return 1 / a;
  case MATH_SQRT: return sqrt(a);
  case MATH_RSQRT: return 1 / sqrt(a);
  case MATH_EX2: return exp2(a);
  case MATH_LG2: return log2(a);
  case MATH_SIN: return sin(a);
  case MATH_COS: return cos(a);
  default: return tanh(a);
  }
}

static uint64_t compute_element(Warp *warp, const Instruction *instruction, unsigned lane, int shift) {
  static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  PtxType type = ptx_element(instruction->type);
  bool flushes = instruction->flags & FLAG_FLUSH;
  double in[3] = {0};
  for (int i = 1; i < instruction->operand_count; i++) {
    double value = format_decode(type, read_lane(warp, instruction->operands[i], lane) >> shift);
    in[i - 1] = flushes ? format_flush(type, value) : value;
  }
  if (instruction->rounding != ROUND_NEAREST)
    fesetround(modes[instruction->rounding]);
  double result = evaluate(instruction, in);
  if (instruction->rounding != ROUND_NEAREST)
    fesetround(FE_TONEAREST);
  return format_finish(type, flushes ? format_flush(type, result) : result, instruction->rounding,
                       instruction->flags);
}

static void run_floating(Warp *warp, const Instruction *instruction, Mask mask) {
  ACTIVE (lane, mask) {
    uint64_t result = compute_element(warp, instruction, lane, 0);
    if (ptx_is_pair(instruction->type))
      result |= compute_element(warp, instruction, lane, 16) << 16;
    write_lane(warp, instruction->operands[0], lane, result);
  }
}

static void take_float_modifiers(PtxParser *parser, Instruction *instruction) {
  Math operation = instruction->operation;
  int rounding = ptx_choose(parser, "rn rz rm rp");
  instruction->rounding = (uint8_t)(rounding < 0 ? ROUND_NEAREST : rounding);
  if (operation >= MATH_RSQRT)
    ptx_require(parser, "approx");
  else if (rounding < 0 && (operation == MATH_DIV || operation >= MATH_RCP))
    instruction->variant = ptx_require_one(parser, "full approx") ? VARIANT_APPROXIMATE : 0;
  instruction->flags |= ptx_take(parser, "ftz") ? FLAG_FLUSH : 0;
  instruction->flags |= ptx_take(parser, "sat") ? FLAG_SATURATE : 0;
  if (operation == MATH_FMA && ptx_take(parser, "relu"))
    instruction->flags |= FLAG_RELU;
  if ((operation == MATH_MIN || operation == MATH_MAX) && instruction->type != PTX_F64 &&
      ptx_take(parser, "NaN"))
    instruction->flags |= FLAG_NAN;
}

void decode_floating(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  PtxType type = instruction->type = ptx_take_type(parser);
  if (instruction->operation == MATH_MAD)
    instruction->operation = MATH_FMA;
  Math operation = instruction->operation;
  if (type != PTX_F32 && type != PTX_F64 && ptx_element(type) != PTX_F16 && ptx_element(type) != PTX_BF16)
    ptx_refuse(parser, "unknown instruction: the type does not suit it");
  if (ptx_element(type) == PTX_BF16 && (operation <= MATH_MUL || operation >= MATH_EX2))
    ptx_need_target(parser, 90);
  take_float_modifiers(parser, instruction);
  bool is_unary = operation == MATH_ABS || operation == MATH_NEG || operation >= MATH_RCP;
  ptx_writes(parser, type);
  for (int i = 0; i < 2 - is_unary + (operation == MATH_FMA); i++)
    ptx_reads(parser, type);
  instruction->run = vector_handler(instruction);
  if (!instruction->run)
    instruction->run = run_floating;
}
