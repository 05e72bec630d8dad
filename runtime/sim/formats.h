// The float formats of PTX with all its rounding modes. This shares no code with support/number.h, which
// the reference evaluator uses, so that each is a check on the other.
#ifndef TESSEL_RUNTIME_SIM_FORMATS_H
#define TESSEL_RUNTIME_SIM_FORMATS_H

#include "runtime/sim/ptx.h"

#include <math.h>
#include <string.h>

static inline uint32_t bits_of_float(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}
static inline float float_of_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}
static inline uint64_t bits_of_double(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}
static inline double double_of_bits(uint64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// These two read only the low 16 bits, and have no branches, so that loops over them vectorise.
static inline float float_of_bf16(uint32_t bits) {
  return float_of_bits(bits << 16);
}
static inline float float_of_f16(uint32_t bits) {
  uint32_t magnitude = bits & 0x7FFF;
  uint32_t is_special = -(uint32_t)(magnitude >= 0x7C00);
  uint32_t is_small = -(uint32_t)(magnitude < 0x400);
  uint32_t normal = ((magnitude << 13) + (112U << 23)) | (is_special & 0x7F800000);
  uint32_t small = bits_of_float((float)(int32_t)magnitude * 0x1p-24F);
  return float_of_bits((small & is_small) | (normal & ~is_small) | (bits & 0x8000) << 16);
}

static inline uint32_t bf16_of_float(float value) {
  uint32_t bits = bits_of_float(value);
  return (bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// The low bits of `value`, extended as `type` says.
static inline uint64_t extend_integer(uint64_t value, PtxType type) {
  int unused = 64 - ptx_bits(type);
  return ptx_is_signed(type) ? (uint64_t)((int64_t)(value << unused) >> unused) : value << unused >> unused;
}

// `type` is no pair. Bits above its width are ignored.
double format_decode(PtxType type, uint64_t bits);
// With `finite`, what is too large, infinity included, becomes the largest number.
uint64_t format_encode(PtxType type, double value, Rounding rounding, bool finite);
// A subnormal number of `type` becomes a zero of its sign.
double format_flush(PtxType type, double value);
// Applies FLAG_SATURATE, FLAG_RELU and FLAG_FINITE, and rounds.
uint64_t format_finish(PtxType type, double value, Rounding rounding, unsigned flags);

#endif
