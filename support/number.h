// The storage types, and exact conversion to and from them.
#ifndef TESSEL_SUPPORT_NUMBER_H
#define TESSEL_SUPPORT_NUMBER_H

#include <stdbool.h>
#include <stdint.h>

// In the order of the public tsl_type.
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
  TYPE_COUNT
} Type;

// What a value is inside an expression. Where kinds meet, the later one wins.
typedef enum { KIND_BOOL, KIND_INTEGER, KIND_FLOAT } Kind;

const char *type_name(Type type);
// Returns TYPE_COUNT for an unknown name.
Type type_named(const char *name);
Kind type_kind(Type type);
// Bits in memory; a bool takes 8.
int type_bits(Type type);
int64_t type_lowest(Type integer_type);
int64_t type_highest(Type integer_type);

// Rounds to nearest even; the f8 types saturate.
double round_to_type(Type float_type, double value);
uint64_t float_to_bits(Type float_type, double value);
double float_from_bits(Type float_type, uint64_t bits);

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
