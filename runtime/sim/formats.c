#include "runtime/sim/formats.h"

typedef struct {
  int exponent_bits, fraction_bits;
  int padding_bits; // below the fraction
} FloatFormat;

static FloatFormat format_of(PtxType type) {
  switch (type) {
  case PTX_TF32: return (FloatFormat){8, 10, 13};
  case PTX_F16: return (FloatFormat){5, 10, 0};
  case PTX_BF16: return (FloatFormat){8, 7, 0};
  case PTX_E4M3: return (FloatFormat){4, 3, 0};
  case PTX_E5M2: return (FloatFormat){5, 2, 0};
  default: return (FloatFormat){8, 23, 0};
  }
}

static double decode_e4m3(uint32_t bits) {
  uint32_t magnitude = bits & 0x7F;
  double value = magnitude == 0x7F ? NAN : float_of_f16(magnitude << 7) * 256;
  return bits & 0x80 ? -value : value;
}

double format_decode(PtxType type, uint64_t bits) {
  uint32_t low = (uint32_t)bits;
  switch (type) {
  case PTX_F64: return double_of_bits(bits);
  case PTX_TF32: return float_of_bits(low & ~0x1FFFU);
  case PTX_F16: return float_of_f16(low);
  case PTX_BF16: return float_of_bf16(low);
  case PTX_E4M3: return decode_e4m3(low);
  case PTX_E5M2: return float_of_f16(low << 8);
  default: return float_of_bits(low);
  }
}

static bool rounds_outward(Rounding rounding, bool negative) {
  return rounding == (negative ? ROUND_DOWN : ROUND_UP);
}

// The bits of a finite magnitude, as if the exponent had no upper limit.
static uint64_t round_magnitude(FloatFormat format, double value, Rounding rounding) {
  uint64_t bits = bits_of_double(fabs(value));
  int exponent = (int)(bits >> 52) - 1023 + (1 << (format.exponent_bits - 1)) - 1;
  uint64_t significand = (bits & ((UINT64_C(1) << 52) - 1)) | (uint64_t)(bits != 0) << 52;
  int dropped = 52 - format.fraction_bits + (exponent < 1 ? 1 - exponent : 0);
  dropped = dropped > 60 ? 60 : dropped;
  uint64_t kept = significand >> dropped;
  uint64_t rest = significand - (kept << dropped);
  uint64_t half = UINT64_C(1) << (dropped - 1);
  if (rounding == ROUND_NEAREST)
    kept += rest + (kept & 1) > half;
  else if (rounding == ROUND_AWAY)
    kept += rest >= half;
  else
    kept += rest && rounds_outward(rounding, value < 0);
  return kept + (exponent < 1 ? 0 : (uint64_t)(exponent - 1) << format.fraction_bits);
}

uint64_t format_encode(PtxType type, double value, Rounding rounding, bool finite) {
  if (type == PTX_F64)
    return bits_of_double(value);
  FloatFormat format = format_of(type);
  uint64_t sign = UINT64_C(1) << (format.exponent_bits + format.fraction_bits);
  if (isnan(value))
    return (sign - 1) << format.padding_bits | ((UINT64_C(1) << format.padding_bits) - 1);
  // E4M3 has no infinity, and spends only its last code on NaN.
  uint64_t beyond = type == PTX_E4M3 ? sign - 1 : sign - (UINT64_C(1) << format.fraction_bits);
  uint64_t magnitude = isinf(value) ? beyond : round_magnitude(format, value, rounding);
  if (magnitude >= beyond) {
    bool overflows = isinf(value) || rounding == ROUND_NEAREST || rounding == ROUND_AWAY ||
                     rounds_outward(rounding, value < 0);
    magnitude = overflows && !finite ? beyond : beyond - 1;
  }
  return (magnitude | (signbit(value) ? sign : 0)) << format.padding_bits;
}

double format_flush(PtxType type, double value) {
  double least = 0x1p-126;
  if (type == PTX_F64 || type == PTX_F16)
    least = type == PTX_F64 ? 0x1p-1022 : 0x1p-14;
  return fabs(value) < least ? copysign(0, value) : value;
}

uint64_t format_finish(PtxType type, double value, Rounding rounding, unsigned flags) {
  if (flags & FLAG_SATURATE)
    value = value > 0 ? fmin(value, 1) : 0;
  if ((flags & FLAG_RELU) && value <= 0)
    value = 0;
  return format_encode(type, value, rounding, flags & FLAG_FINITE);
}
