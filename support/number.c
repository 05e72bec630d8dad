#include "support/number.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define SIGNED_FLOAT(bits) KIND_FLOAT, bits, true
#define SIGNED(bits) KIND_INTEGER, bits, true
#define UNSIGNED(bits) KIND_INTEGER, bits, false

// clang-format off
static const TypeInfo types[TYPE_COUNT] = {
  //              name      kind and bits         dtype               npy   safetensors dot    fraction     saturates
  [TYPE_F64]    = {"f64",    SIGNED_FLOAT(64),     "float64",          "f8", "F64",     NULL,   52, TOP_IEEE,    false, 1e-12},
  [TYPE_F32]    = {"f32",    SIGNED_FLOAT(32),     "float32",          "f4", "F32",     "tf32", 23, TOP_IEEE,    false, 2e-5},
  [TYPE_F16]    = {"f16",    SIGNED_FLOAT(16),     "float16",          "f2", "F16",     "f16",  10, TOP_IEEE,    false, 1.5e-3},
  [TYPE_BF16]   = {"bf16",   SIGNED_FLOAT(16),     "bfloat16",         NULL, "BF16",    "bf16", 7,  TOP_IEEE,    false, 1e-2},
  [TYPE_F8E4M3] = {"f8e4m3", SIGNED_FLOAT(8),      "float8_e4m3fn",    NULL, "F8_E4M3", "e4m3", 3,  TOP_ONE_NAN, true,  5e-2},
  [TYPE_F8E5M2] = {"f8e5m2", SIGNED_FLOAT(8),      "float8_e5m2",      NULL, "F8_E5M2", "e5m2", 2,  TOP_IEEE,    true,  1e-1},
  [TYPE_F8E8M0] = {"f8e8m0", KIND_FLOAT, 8, false, "float8_e8m0fnu",   NULL, "F8_E8M0", NULL,   0,  TOP_ONE_NAN, true,  1e-2},
  [TYPE_F4E2M1] = {"f4e2m1", SIGNED_FLOAT(4),      "float4_e2m1fn_x2", NULL, "F4",      NULL,   1,  TOP_NUMBERS, true,  1e-2},
  [TYPE_I64]    = {"i64",    SIGNED(64),           "int64",            "i8", "I64",     .dot = NULL},
  [TYPE_I32]    = {"i32",    SIGNED(32),           "int32",            "i4", "I32",     .dot = NULL},
  [TYPE_I16]    = {"i16",    SIGNED(16),           "int16",            "i2", "I16",     .dot = NULL},
  [TYPE_I8]     = {"i8",     SIGNED(8),            "int8",             "i1", "I8",      .dot = "s8"},
  [TYPE_I4]     = {"i4",     SIGNED(4),            NULL,               NULL, NULL,      .dot = NULL},
  [TYPE_U32]    = {"u32",    UNSIGNED(32),         "uint32",           "u4", "U32",     .dot = NULL},
  [TYPE_U16]    = {"u16",    UNSIGNED(16),         "uint16",           "u2", "U16",     .dot = NULL},
  [TYPE_U8]     = {"u8",     UNSIGNED(8),          "uint8",            "u1", "U8",      .dot = "u8"},
  [TYPE_U4]     = {"u4",     UNSIGNED(4),          NULL,               NULL, NULL,      .dot = NULL},
  [TYPE_BOOL]   = {"bool",   KIND_BOOL, 8, false,  "bool",             "b1", "BOOL",    .dot = NULL},
};
// clang-format on

const TypeInfo *type_info(Type type) {
  return &types[type];
}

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

int type_whole_bytes(Type type) {
  return (types[type].bits + 7) / 8;
}

int type_per_byte(Type type) {
  return (int)larger(8 / types[type].bits, 1);
}

bool type_is_packed(Type type) {
  return type_per_byte(type) > 1;
}

Type type_of_whole_bytes(Type type) {
  if (!type_is_packed(type))
    return type;
  Type byte = 0;
  while (types[byte].bits != 8 || types[byte].is_signed != types[type].is_signed || !type_holds(byte, type))
    byte++;
  return byte;
}

int64_t type_lowest(Type integer_type) {
  return types[integer_type].is_signed ? -type_highest(integer_type) - 1 : 0;
}

int64_t type_highest(Type integer_type) {
  if (types[integer_type].kind == KIND_BOOL)
    return 1;
  return (int64_t)(((uint64_t)1 << (types[integer_type].bits - types[integer_type].is_signed)) - 1);
}

bool type_is_wide(Type type) {
  return types[type].kind == KIND_INTEGER && type_highest(type) > INT32_MAX;
}

// The code with all its bits set but the sign.
static uint64_t last_magnitude(const TypeInfo *type) {
  return ((uint64_t)1 << (type->bits - type->is_signed)) - 1;
}

static uint64_t largest_finite_code(const TypeInfo *type) {
  return last_magnitude(type) -
         (type->top == TOP_IEEE ? (uint64_t)1 << type->fraction_bits : type->top == TOP_ONE_NAN);
}

int type_exponent_bias(Type float_type) {
  return (int)(last_magnitude(&types[float_type]) >> types[float_type].fraction_bits) / 2;
}

bool type_has_zero(Type type) {
  return types[type].kind != KIND_FLOAT || types[type].fraction_bits > 0;
}

double type_smallest(Type float_type) {
  return float_from_bits(float_type, type_has_zero(float_type));
}

double type_largest(Type float_type) {
  return float_from_bits(float_type, largest_finite_code(&types[float_type]));
}

bool type_has_nan(Type type) {
  return types[type].kind == KIND_FLOAT && types[type].top != TOP_NUMBERS;
}

bool type_is_coarse(Type type) {
  return types[type].fraction_bits <= 1;
}

bool type_holds(Type type, Type other) {
  const TypeInfo *wide = &types[type], *narrow = &types[other];
  if (wide->kind != narrow->kind)
    return false;
  if (wide->kind != KIND_FLOAT)
    return type_lowest(type) <= type_lowest(other) && type_highest(type) >= type_highest(other);
  return wide->fraction_bits >= narrow->fraction_bits && type_smallest(type) <= type_smallest(other) &&
         type_largest(type) >= type_largest(other);
}

static uint64_t bits_of_double(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static double double_of_bits(uint64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// A NaN of a narrower type keeps its bits in the low word of a double, below this high word.
static uint64_t nan_label(Type float_type) {
  return 0x7ff80000U + (uint64_t)float_type;
}

static uint64_t narrow_magnitude_bits(Type float_type, double magnitude) {
  const TypeInfo *type = &types[float_type];
  uint64_t largest = largest_finite_code(type), beyond = largest + !type->saturates;
  if (isinf(magnitude))
    return largest + (type->top == TOP_IEEE);
  if (magnitude == 0)
    return 0;
  int least = type_has_zero(float_type) - type_exponent_bias(float_type);
  int exponent = (int)larger(ilogb(magnitude), least);
  // The leading bit of the significand adds 1 to the exponent field, and a carry out of it adds 1 more.
  int64_t significand = (int64_t)nearbyint(ldexp(magnitude, type->fraction_bits - exponent));
  int64_t bits =
      ((int64_t)(exponent - least) << type->fraction_bits) + significand - !type_has_zero(float_type);
  return (uint64_t)smaller(larger(bits, 0), (int64_t)beyond);
}

uint64_t float_to_bits(Type float_type, double value) {
  const TypeInfo *type = &types[float_type];
  if (float_type == TYPE_F64)
    return bits_of_double(value);
  if (isnan(value) && bits_of_double(value) >> 32 == nan_label(float_type))
    return bits_of_double(value) & (UINT64_MAX >> (64 - type->bits));
  if (float_type == TYPE_F32) {
    float single = (float)value;
    uint32_t bits;
    memcpy(&bits, &single, sizeof bits);
    return bits;
  }
  if (isnan(value))
    return type_has_nan(float_type) ? last_magnitude(type) : 0;
  if (!type->is_signed)
    return narrow_magnitude_bits(float_type, fmax(value, 0));
  return (signbit(value) ? last_magnitude(type) + 1 : 0) | narrow_magnitude_bits(float_type, fabs(value));
}

static double narrow_magnitude(Type float_type, uint64_t code) {
  const TypeInfo *type = &types[float_type];
  uint64_t largest = largest_finite_code(type), leading = (uint64_t)1 << type->fraction_bits;
  if (code > largest)
    return type->top == TOP_IEEE && code == largest + 1 ? INFINITY : NAN;
  int field = (int)(code >> type->fraction_bits);
  bool is_subnormal = !field && type_has_zero(float_type);
  return ldexp((double)((code & (leading - 1)) | (is_subnormal ? 0 : leading)),
               field + is_subnormal - type_exponent_bias(float_type) - type->fraction_bits);
}

static double narrow_value(Type float_type, uint64_t bits) {
  if (float_type == TYPE_F32 || float_type == TYPE_BF16) { // the most common, by a shorter way
    uint32_t word = (uint32_t)(float_type == TYPE_BF16 ? bits << 16 : bits);
    float value;
    memcpy(&value, &word, sizeof value);
    return value;
  }
  uint64_t code = bits & last_magnitude(&types[float_type]);
  return code == bits ? narrow_magnitude(float_type, code) : -narrow_magnitude(float_type, code);
}

double float_from_bits(Type float_type, uint64_t bits) {
  if (float_type == TYPE_F64)
    return double_of_bits(bits);
  bits &= UINT64_MAX >> (64 - types[float_type].bits);
  double value = narrow_value(float_type, bits);
  return isnan(value) ? double_of_bits(nan_label(float_type) << 32 | bits) : value;
}

int64_t integer_from_bits(Type type, uint64_t bits) {
  int unused = 64 - types[type].bits;
  return types[type].is_signed ? (int64_t)(bits << unused) >> unused : (int64_t)(bits << unused >> unused);
}

double round_to_type(Type float_type, double value) {
  if (isinf(value) && types[float_type].saturates)
    value = copysign(DBL_MAX, value);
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
