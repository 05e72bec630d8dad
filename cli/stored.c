#include "cli/stored.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static bool is_named(const char *own, const char *name) {
  return own && !strcmp(own, name);
}

bool type_of_npy(const char *name, Type *type) {
  for (*type = 0; *type < TYPE_COUNT; ++*type)
    if (is_named(type_info(*type)->npy, name))
      return true;
  return is_named("u8", name);
}

bool type_of_safetensors(const char *name, Type *type) {
  for (*type = 0; *type < TYPE_COUNT; ++*type)
    if (is_named(type_info(*type)->safetensors, name))
      return true;
  return is_named("U64", name);
}

static int element_bits(const Stored *stored) {
  return stored->type == STORED_U64 ? 64 : type_bits(stored->type);
}

void stored_check_length(Context *context, const char *path, const Stored *stored) {
  int64_t count = shape_count(&stored->shape);
  const char *shape = shape_string(context, &stored->shape);
  if (count < 0)
    fail(context, (Place){0}, "%s claims shape %s, which no tensor can have", path, shape);
  size_t needed = (size_t)ceil_divide(count * element_bits(stored), 8);
  if (needed != stored->contents.size)
    fail(context, (Place){0}, "%s is %s: shape %s needs %zu bytes of data, but it has %zu", path,
         needed > stored->contents.size ? "cut short" : "too long", shape, needed, stored->contents.size);
}

static bool holds_floats(const Stored *stored) {
  return stored->type != STORED_U64 && type_kind(stored->type) == KIND_FLOAT;
}

// A long double holds every value of every element type exactly.
static long double stored_value(const Stored *stored, int64_t position) {
  int64_t first_bit = position * element_bits(stored), count = ceil_divide(element_bits(stored), 8);
  const unsigned char *bytes = stored->contents.data + first_bit / 8;
  uint64_t bits = 0;
  for (int i = 0; i < count; i++)
    bits = bits << 8 | bytes[stored->big_endian ? i : count - 1 - i];
  if (stored->type == STORED_U64)
    return bits;
  if (holds_floats(stored))
    return float_from_bits(stored->type, bits >> first_bit % 8);
  return type_kind(stored->type) == KIND_BOOL ? bits != 0 : integer_from_bits(stored->type, bits);
}

// A type that saturates takes what rounding alone could explain: an eighth too much, or half a last place.
static bool is_beyond(Type type, long double value, double kept) {
  const TypeInfo *info = type_info(type);
  if (isnan(value))
    return !isnan(kept);
  if (!info->saturates || isinf(kept))
    return isinf(kept) && !isinf(value);
  return (value < 0 && !info->is_signed) ||
         fabsl(value) > type_largest(type) * (1 + fmax(0.125, ldexp(0.5, -info->fraction_bits)));
}

static bool encode(long double value, bool may_round, Type type, uint64_t *bits) {
  if (type_kind(type) == KIND_FLOAT) {
    *bits = float_to_bits(type, (double)value);
    double kept = float_from_bits(type, *bits);
    return may_round ? !is_beyond(type, value, kept) : kept == value;
  }
  int64_t lowest = type_lowest(type), highest = type_highest(type);
  if (!(value >= lowest && value <= highest))
    return false;
  *bits = (uint64_t)(int64_t)value;
  return (int64_t)value == value;
}

static int64_t column_major_position(const tsl_shape *shape, int64_t row_major_position) {
  int64_t position = 0;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    position = position * shape->extents[axis] + row_major_position % shape->extents[axis];
    row_major_position /= shape->extents[axis];
  }
  return position;
}

Array *stored_to_array(Context *context, const char *path, const Stored *stored, const char *name, Type type,
                       bool must_be_row_major) {
  bool must_transpose = stored->column_major && (must_be_row_major || type_is_packed(type));
  Array *array = array_create(context, name, type, &stored->shape, stored->column_major && !must_transpose);
  if (stored->type == type && !must_transpose && !stored->big_endian && type_kind(type) != KIND_BOOL &&
      !type_is_packed(type)) {
    memcpy(array->data, stored->contents.data, array->bytes);
    return array;
  }
  for (int64_t position = 0; position < array->count; position++) {
    int64_t from = must_transpose ? column_major_position(&stored->shape, position) : position;
    long double value = stored_value(stored, from);
    uint64_t bits;
    if (!encode(value, holds_floats(stored), type, &bits))
      fail(context, (Place){0}, "%s is %s, which cannot hold %.20Lg, the value at %s in %s", name,
           type_name(type), value, position_string(context, &stored->shape, stored->column_major, from),
           path);
    array_set_bits(array, position, bits);
  }
  return array;
}

static Stored stored_as(Context *context, const Array *array, Type type) {
  if (type != array->type) {
    Array *wide = array_create(context, "an output", type, &array->shape, false);
    for (int64_t position = 0; position < array->count; position++)
      array_set_bits(wide, position,
                     type_kind(type) == KIND_FLOAT ? float_to_bits(type, array_real(array, position))
                                                   : (uint64_t)array_integer(array, position));
    array = wide;
  }
  return (Stored){.type = type, .shape = array->shape, .contents = {array->data, array->bytes}};
}

// An array's rows start on bytes, and a file's need not.
static bool has_gaps(const Array *array, Type type) {
  return (array->shape.rank ? array->shape.extents[array->shape.rank - 1] : 1) % type_per_byte(type) != 0;
}

// NumPy computes in f32 what it has no type for.
Stored stored_for_npy(Context *context, const Array *array) {
  const TypeInfo *info = type_info(array->type);
  return stored_as(context, array,
                   info->npy                  ? array->type
                   : info->kind == KIND_FLOAT ? TYPE_F32
                                              : type_of_whole_bytes(array->type));
}

Stored stored_for_safetensors(Context *context, const Array *array) {
  bool suits = type_info(array->type)->safetensors && !has_gaps(array, array->type);
  return stored_as(context, array, suits ? array->type : type_of_whole_bytes(array->type));
}
