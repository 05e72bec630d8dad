// The table of storage types, and exact conversion to and from them.
#ifndef TESSEL_SUPPORT_NUMBER_H
#define TESSEL_SUPPORT_NUMBER_H

#include <stdbool.h>
#include <stdint.h>

// In the order of the public tsl_type, which files keep: add only at the end.
typedef enum {
  TYPE_F64,
  TYPE_F32,
  TYPE_F16,
  TYPE_BF16,
  TYPE_F8E4M3,
  TYPE_F8E5M2,
  TYPE_I64,
  TYPE_I32,
  TYPE_I16,
  TYPE_I8,
  TYPE_U8,
  TYPE_I4,
  TYPE_U4,
  TYPE_BOOL,
  TYPE_U16,
  TYPE_U32,
  TYPE_F4E2M1,
  TYPE_F8E8M0,
  TYPE_COUNT
} Type;

// What a value is inside an expression. Where kinds meet, the later one wins.
typedef enum { KIND_BOOL, KIND_INTEGER, KIND_FLOAT } Kind;

// What the codes of a float mean whose exponent has all its bits set.
typedef enum {
  TOP_IEEE,    // infinity and NaNs
  TOP_ONE_NAN, // numbers, but for the last
  TOP_NUMBERS,
} TopCodes;

// A row of the table of types. All else that is known of a type is worked out from it.
typedef struct {
  const char *name;
  Kind kind;
  int bits; // in memory; a bool takes 8
  bool is_signed;
  // Its names in array libraries, .npy files and safetensors files, and to the tensor cores; NULL for none.
  const char *dtype, *npy, *safetensors, *dot;
  // Of a float. One with no fraction is a power of two, and has no zero.
  int fraction_bits;
  TopCodes top;
  bool saturates;
  double tolerance; // the relative error that a check allows an op which takes or gives it
} TypeInfo;

const TypeInfo *type_info(Type type);
const char *type_name(Type type);
// Returns TYPE_COUNT for an unknown name.
Type type_named(const char *name);
Kind type_kind(Type type);
int type_bits(Type type);
// Addresses count bytes, or elements where several share a byte: so many make an element, and so many a byte.
int type_whole_bytes(Type type);
int type_per_byte(Type type);
bool type_is_packed(Type type);
// The type itself, or for a packed one the first of a byte that holds its values.
Type type_of_whole_bytes(Type type);
int64_t type_lowest(Type integer_type);
int64_t type_highest(Type integer_type);
// Whether it has integers that an i32 has not.
bool type_is_wide(Type type);
int type_exponent_bias(Type float_type);
// The least positive value, of which every other is a multiple, and the largest finite one.
double type_smallest(Type float_type);
double type_largest(Type float_type);
bool type_has_nan(Type type);
bool type_has_zero(Type type);
// Whether a cast to it moves a value by so much that it counts as a step, as `round` does.
bool type_is_coarse(Type type);
// Whether every value of `other` is one of `type`, which has the same kind.
bool type_holds(Type type, Type other);

// Rounds to nearest even, and saturates if the type does. One that has no NaN makes that 0.
double round_to_type(Type float_type, double value);
// Rounds likewise, but whatever float_from_bits gave for the type gets its bits back: a NaN or an infinity
// too.
uint64_t float_to_bits(Type float_type, double value);
// Both read only the type's low bits.
double float_from_bits(Type float_type, uint64_t bits);
int64_t integer_from_bits(Type type, uint64_t bits);

// As in Python, except that dividing by 0 gives 0 and the one overflow wraps.
int64_t floor_divide(int64_t a, int64_t b);
int64_t floor_modulo(int64_t a, int64_t b);

static inline int64_t ceil_divide(int64_t a, int64_t b) {
  return -floor_divide(-a, b);
}
static inline int64_t round_up(int64_t a, int64_t multiple) {
  return ceil_divide(a, multiple) * multiple;
}
static inline int64_t common_divisor(int64_t a, int64_t b) {
  uint64_t x = a < 0 ? 0 - (uint64_t)a : (uint64_t)a, y = b < 0 ? 0 - (uint64_t)b : (uint64_t)b;
  while (y) {
    uint64_t rest = x % y;
    x = y;
    y = rest;
  }
  return (int64_t)(x > INT64_MAX ? x / 2 : x);
}
static inline int64_t smaller(int64_t a, int64_t b) {
  return a < b ? a : b;
}
static inline int64_t larger(int64_t a, int64_t b) {
  return a > b ? a : b;
}

#endif
