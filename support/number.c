#include "support/number.h"

#include <math.h>
#include <string.h>

typedef struct {
  const char *name;
  Kind kind;
  int bits;
  bool is_signed;    // of an integer
  int fraction_bits; // of a float
  double saturation; // the largest value of a float type that saturates
} TypeFacts;

static const TypeFacts types[TYPE_COUNT] = {
    [TYPE_F64] = {"f64", KIND_FLOAT, 64, .fraction_bits = 52},
    [TYPE_F32] = {"f32", KIND_FLOAT, 32, .fraction_bits = 23},
    [TYPE_F16] = {"f16", KIND_FLOAT, 16, .fraction_bits = 10},
    [TYPE_BF16] = {"bf16", KIND_FLOAT, 16, .fraction_bits = 7},
    [TYPE_F8E4M3] = {"f8e4m3", KIND_FLOAT, 8, .fraction_bits = 3, .saturation = 448},
    [TYPE_F8E5M2] = {"f8e5m2", KIND_FLOAT, 8, .fraction_bits = 2, .saturation = 57344},
    [TYPE_I64] = {"i64", KIND_INTEGER, 64, .is_signed = true},
    [TYPE_I32] = {"i32", KIND_INTEGER, 32, .is_signed = true},
    [TYPE_I16] = {"i16", KIND_INTEGER, 16, .is_signed = true},
    [TYPE_I8] = {"i8", KIND_INTEGER, 8, .is_signed = true},
    [TYPE_U8] = {"u8", KIND_INTEGER, 8, .is_signed = false},
    [TYPE_I4] = {"i4", KIND_INTEGER, 4, .is_signed = true},
    [TYPE_U4] = {"u4", KIND_INTEGER, 4, .is_signed = false},
    [TYPE_BOOL] = {"bool", KIND_BOOL, 8, .is_signed = false},
};

const char *type_name(Type type) {
  return types[type].name;
}

Type type_named(const char *name) {
  int type = 0;
  while (type < TYPE_COUNT && strcmp(types[type].name, name) != 0)
    type++;
  return (Type)type;
}

Kind type_kind(Type type) {
  return types[type].kind;
}

int type_bits(Type type) {
  return types[type].bits;
}

int64_t type_lowest(Type integer_type) {
  return types[integer_type].is_signed ? -type_highest(integer_type) - 1 : 0;
}

int64_t type_highest(Type integer_type) {
  if (integer_type == TYPE_BOOL)
    return 1;
  return (int64_t)(((uint64_t)1 << (types[integer_type].bits - types[integer_type].is_signed)) - 1);
}

// The exponent field when all its bits are set.
static int top_exponent(const TypeFacts *type) {
  return (1 << (type->bits - 1 - type->fraction_bits)) - 1;
}

static uint64_t narrow_magnitude_bits(const TypeFacts *type, double magnitude) {
  uint64_t infinity = (uint64_t)top_exponent(type) << type->fraction_bits;
  if (isnan(magnitude))
    return infinity | (((uint64_t)1 << type->fraction_bits) - 1);
  if (type->saturation != 0)
    magnitude = fmin(magnitude, type->saturation);
  if (isinf(magnitude))
    return infinity;
  if (magnitude == 0)
    return 0;
  int least = 1 - top_exponent(type) / 2;
  int exponent = (int)larger(ilogb(magnitude), least);
  // The leading bit of the significand adds 1 to the exponent field, and a carry out of it adds 1 more.
  uint64_t significand = (uint64_t)nearbyint(ldexp(magnitude, type->fraction_bits - exponent));
  uint64_t bits = ((uint64_t)(exponent - least) << type->fraction_bits) + significand;
  return type->saturation == 0 && bits > infinity ? infinity : bits;
}

uint64_t float_to_bits(Type float_type, double value) {
  if (float_type == TYPE_F64) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
  }
  if (float_type == TYPE_F32) {
    float single = (float)value;
    uint32_t bits;
    memcpy(&bits, &single, sizeof bits);
    return bits;
  }
  const TypeFacts *type = &types[float_type];
  uint64_t sign = signbit(value) ? (uint64_t)1 << (type->bits - 1) : 0;
  return sign | narrow_magnitude_bits(type, fabs(value));
}

static double narrow_magnitude(Type float_type, uint64_t bits) {
  const TypeFacts *type = &types[float_type];
  uint64_t leading = (uint64_t)1 << type->fraction_bits, fraction = bits & (leading - 1);
  int field = (int)(bits >> type->fraction_bits) & top_exponent(type);
  if (field == top_exponent(type)) {
    // f8e4m3 has no infinity, and spends all but one of these patterns on numbers.
    if (float_type != TYPE_F8E4M3)
      return fraction ? NAN : INFINITY;
    if (fraction == leading - 1)
      return NAN;
  }
  int exponent = (field ? field : 1) - top_exponent(type) / 2 - type->fraction_bits;
  return ldexp((double)(field ? fraction | leading : fraction), exponent);
}

double float_from_bits(Type float_type, uint64_t bits) {
  if (float_type == TYPE_F64) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
  }
  if (float_type == TYPE_F32 || float_type == TYPE_BF16) {
    uint32_t word = (uint32_t)(float_type == TYPE_BF16 ? bits << 16 : bits);
    float value;
    memcpy(&value, &word, sizeof value);
    return value;
  }
  double magnitude = narrow_magnitude(float_type, bits);
  return (bits >> (types[float_type].bits - 1)) & 1 ? -magnitude : magnitude;
}

double round_to_type(Type float_type, double value) {
  return float_from_bits(float_type, float_to_bits(float_type, value));
}

int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0)
    return 0;
  if (b == -1)
    return (int64_t)(0 - (uint64_t)a);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

int64_t floor_modulo(int64_t a, int64_t b) {
  if (b == 0 || b == -1)
    return 0;
  int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
