#include "cli/array.h"

#include "cli/parallel.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define MOST_ELEMENTS ((int64_t)1 << 48)

// Random floats are drawn from a pool of this many, because making one is far slower than copying it.
enum { POOL_SIZE = 1 << 16 };

int64_t shape_count(const tsl_shape *shape) {
  // Zero extents are left out of the product, so that an empty tensor's strides cannot overflow either.
  int64_t product = 1;
  bool is_empty = false;
  for (int axis = 0; axis < shape->rank; axis++) {
    int64_t extent = shape->extents[axis];
    if (extent < 0 || extent > MOST_ELEMENTS / product)
      return -1;
    product *= larger(extent, 1);
    is_empty |= extent == 0;
  }
  return is_empty ? 0 : product;
}

const char *shape_string(Context *context, const tsl_shape *shape) {
  Text text = {.context = context};
  for (int axis = 0; axis < shape->rank; axis++)
    text_print(&text, "%s%" PRId64, axis ? ", " : "", shape->extents[axis]);
  return format_string(context, "[%s]", text_string(&text));
}

const char *position_string(Context *context, const tsl_shape *shape, bool column_major, int64_t position) {
  tsl_shape subscripts = {.rank = shape->rank};
  for (int step = 0; step < shape->rank; step++) {
    int axis = column_major ? step : shape->rank - 1 - step;
    subscripts.extents[axis] = position % shape->extents[axis];
    position /= shape->extents[axis];
  }
  return shape_string(context, &subscripts);
}

Array *array_create(Context *context, const char *name, Type type, const tsl_shape *shape,
                    bool column_major) {
  Array *array = NEW(context, Array);
  *array = (Array){.type = type, .shape = *shape, .count = shape_count(shape)};
  if (array->count < 0)
    fail(context, (Place){0}, "%s would have shape %s, which is too large", name,
         shape_string(context, shape));
  int64_t span = 1;
  for (int step = 0; step < shape->rank; step++) {
    int axis = column_major ? step : shape->rank - 1 - step;
    array->strides[axis] = span;
    span *= larger(shape->extents[axis], 1);
    span = round_up(span, type_per_byte(type));
  }
  array->bytes = array->count ? (size_t)ceil_divide(span * type_bits(type), 8) : 0;
  array->data = allocate(context, array->bytes);
  return array;
}

Array *array_copy(Context *context, const char *name, const Array *array) {
  Array *copy = array_create(context, name, array->type, &array->shape, false);
  memcpy(copy->strides, array->strides, sizeof copy->strides);
  if (array->bytes)
    memcpy(copy->data, array->data, array->bytes);
  return copy;
}

tsl_tensor array_tensor(const Array *array) {
  return (tsl_tensor){array->data, (tsl_type)array->type, array->shape.rank, array->shape.extents,
                      array->strides};
}

static int64_t half_byte_offset(const Array *array, int64_t position) {
  int64_t width = array->shape.rank ? array->shape.extents[array->shape.rank - 1] : 1;
  return position + position / width * (width % 2);
}

uint64_t array_bits(const Array *array, int64_t position) {
  switch (type_bits(array->type)) {
  case 64: return ((const uint64_t *)array->data)[position];
  case 32: return ((const uint32_t *)array->data)[position];
  case 16: return ((const uint16_t *)array->data)[position];
  case 8: return array->data[position];
  default: {
    int64_t offset = half_byte_offset(array, position);
    return array->data[offset / 2] >> (offset % 2 * 4) & 15;
  }
  }
}

void array_set_bits(Array *array, int64_t position, uint64_t bits) {
  switch (type_bits(array->type)) {
  case 64: ((uint64_t *)array->data)[position] = bits; break;
  case 32: ((uint32_t *)array->data)[position] = (uint32_t)bits; break;
  case 16: ((uint16_t *)array->data)[position] = (uint16_t)bits; break;
  case 8: array->data[position] = (uint8_t)bits; break;
  default: {
    int64_t offset = half_byte_offset(array, position);
    unsigned char *byte = &array->data[offset / 2];
    *byte = offset % 2 ? (*byte & 15) | (bits & 15) << 4 : (*byte & 240) | (bits & 15);
  }
  }
}

int64_t array_integer(const Array *array, int64_t position) {
  return integer_from_bits(array->type, array_bits(array, position));
}

double array_real(const Array *array, int64_t position) {
  if (type_kind(array->type) == KIND_FLOAT)
    return float_from_bits(array->type, array_bits(array, position));
  return (double)array_integer(array, position);
}

const char *array_value_string(Context *context, const Array *array, int64_t position) {
  switch (type_kind(array->type)) {
  case KIND_BOOL: return array_integer(array, position) ? "true" : "false";
  case KIND_INTEGER: return format_string(context, "%" PRId64, array_integer(array, position));
  default: return format_string(context, "%g", array_real(array, position));
  }
}

// SplitMix64, whose state only counts, so that a thread can start anywhere in the sequence.
#define RANDOM_STEP 0x9E3779B97F4A7C15U
static uint64_t next_random(uint64_t *state) {
  uint64_t bits = *state += RANDOM_STEP;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

static double next_normal(uint64_t *state) {
  double radius = (double)((next_random(state) >> 11) + 1) * 0x1p-53;
  double turn = (double)(next_random(state) >> 11) * 0x1p-53;
  return sqrt(-2 * log(radius)) * cos(2 * M_PI * turn);
}

typedef struct {
  Array *array;
  uint64_t *pool, state;
} Drawing;

static void draw_from_pool(void *argument, Slice slice) {
  const Drawing *drawing = argument;
  uint64_t state = drawing->state + (uint64_t)(slice.first - POOL_SIZE) * RANDOM_STEP;
  for (int64_t position = slice.first; position < slice.end; position++)
    array_set_bits(drawing->array, position, drawing->pool[next_random(&state) % POOL_SIZE]);
}

static void randomise_floats(Context *context, Array *array, uint64_t state) {
  Drawing drawing = {array, NEW_ARRAY(context, uint64_t, POOL_SIZE), state};
  for (int64_t position = 0; position < smaller(array->count, POOL_SIZE); position++) {
    double normal = next_normal(&drawing.state);
    drawing.pool[position] =
        float_to_bits(array->type, type_info(array->type)->is_signed ? normal : fabs(normal));
    array_set_bits(array, position, drawing.pool[position]);
  }
  for_each_slice(POOL_SIZE, array->count, draw_from_pool, &drawing);
}

void array_randomise(Context *context, Array *array, uint64_t seed, int64_t subscript_bound) {
  uint64_t state = next_random(&seed);
  if (type_kind(array->type) == KIND_FLOAT) {
    randomise_floats(context, array, state);
    return;
  }
  int64_t bound = array->type == TYPE_BOOL ? 2 : 256;
  if (type_bits(array->type) > 8)
    bound = larger(1, smaller(subscript_bound, type_highest(array->type)));
  for (int64_t position = 0; position < array->count; position++)
    array_set_bits(array, position, next_random(&state) % (uint64_t)bound);
}
