#include "cli/stored.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const Element elements[] = {
    {"f8", "F64", TYPE_F64, 8},   {"f4", "F32", TYPE_F32, 4},        {"f2", "F16", TYPE_F16, 2},
    {NULL, "BF16", TYPE_BF16, 2}, {NULL, "F8_E4M3", TYPE_F8E4M3, 1}, {NULL, "F8_E5M2", TYPE_F8E5M2, 1},
    {"i8", "I64", TYPE_I64, 8},   {"i4", "I32", TYPE_I32, 4},        {"i2", "I16", TYPE_I16, 2},
    {"i1", "I8", TYPE_I8, 1},     {"u1", "U8", TYPE_U8, 1},          {"b1", "BOOL", TYPE_BOOL, 1},
    {"u8", "U64", TYPE_COUNT, 8}, {"u4", "U32", TYPE_COUNT, 4},      {"u2", "U16", TYPE_COUNT, 2},
};

const Element *element_of_npy(const char *name) {
  for (int i = 0; i < COUNT_OF(elements); i++)
    if (elements[i].npy && !strcmp(elements[i].npy, name))
      return &elements[i];
  return NULL;
}

const Element *element_of_safetensors(const char *name) {
  for (int i = 0; i < COUNT_OF(elements); i++)
    if (!strcmp(elements[i].safetensors, name))
      return &elements[i];
  return NULL;
}

void stored_check_length(Context *context, const char *path, const Stored *stored) {
  int64_t count = shape_count(&stored->shape);
  const char *shape = shape_string(context, &stored->shape);
  if (count < 0)
    fail(context, (Place){0}, "%s claims shape %s, which no tensor can have", path, shape);
  size_t needed = (size_t)count * (size_t)stored->element->bytes;
  if (needed != stored->contents.size)
    fail(context, (Place){0}, "%s is %s: shape %s needs %zu bytes of data, but it has %zu", path,
         needed > stored->contents.size ? "cut short" : "too long", shape, needed, stored->contents.size);
}

static bool holds_floats(const Element *element) {
  return element->type != TYPE_COUNT && type_kind(element->type) == KIND_FLOAT;
}

// A long double holds every value of every element type exactly.
static long double stored_value(const Stored *stored, int64_t position) {
  const Element *element = stored->element;
  const unsigned char *bytes = stored->contents.data + position * element->bytes;
  uint64_t bits = 0;
  for (int i = 0; i < element->bytes; i++)
    bits = bits << 8 | bytes[stored->big_endian ? i : element->bytes - 1 - i];
  if (holds_floats(element))
    return float_from_bits(element->type, bits);
  if (element->type == TYPE_BOOL)
    return bits != 0;
  if (element->type == TYPE_COUNT || element->type == TYPE_U8)
    return bits;
  int unused = 64 - 8 * element->bytes;
  return (int64_t)(bits << unused) >> unused;
}

static bool encode(long double value, bool may_round, Type type, uint64_t *bits) {
  if (type_kind(type) == KIND_FLOAT) {
    *bits = float_to_bits(type, (double)value);
    double kept = float_from_bits(type, *bits);
    // The f8 types saturate. Rounding alone takes at most an eighth off a value, even in those.
    bool overflows = isinf(kept) ? !isinf(value) : fabs(kept) > 1 && fabsl(value) > 1.125 * fabs(kept);
    return may_round ? !overflows : kept == value;
  }
  int64_t lowest = type == TYPE_BOOL ? 0 : type_lowest(type),
          highest = type == TYPE_BOOL ? 1 : type_highest(type);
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

Array *stored_to_array(Context *context, const char *path, const Stored *stored, const char *name,
                       Type type) {
  bool must_transpose = stored->column_major && type_bits(type) == 4;
  Array *array = array_create(context, name, type, &stored->shape, stored->column_major && !must_transpose);
  if (stored->element->type == type && !stored->big_endian && type != TYPE_BOOL) {
    memcpy(array->data, stored->contents.data, array->bytes);
    return array;
  }
  for (int64_t position = 0; position < array->count; position++) {
    int64_t from = must_transpose ? column_major_position(&stored->shape, position) : position;
    long double value = stored_value(stored, from);
    uint64_t bits;
    if (!encode(value, holds_floats(stored->element), type, &bits))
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
  const Element *element = elements;
  while (element->type != type)
    element++;
  return (Stored){.element = element, .shape = array->shape, .contents = {array->data, array->bytes}};
}

static Type whole_bytes(Type type) {
  return type == TYPE_I4 ? TYPE_I8 : type == TYPE_U4 ? TYPE_U8 : type;
}

Stored stored_for_npy(Context *context, const Array *array) {
  bool is_narrow = array->type == TYPE_BF16 || array->type == TYPE_F8E4M3 || array->type == TYPE_F8E5M2;
  return stored_as(context, array, is_narrow ? TYPE_F32 : whole_bytes(array->type));
}

Stored stored_for_safetensors(Context *context, const Array *array) {
  return stored_as(context, array, whole_bytes(array->type));
}
