// Tensors in host memory, laid out as a launch takes them.
#ifndef TESSEL_CLI_ARRAY_H
#define TESSEL_CLI_ARRAY_H

#include "support/number.h"
#include "support/text.h"
#include "tessel/tensor.h"

// Always dense. A position counts elements in the order of memory, skipping the half byte that pads a row of
// a 4-bit type.
typedef struct {
  Type type;
  tsl_shape shape;
  int64_t strides[TSL_MAX_RANK];
  int64_t count;
  size_t bytes;
  unsigned char *data;
} Array;

// The number of elements, or -1 if no memory could hold them.
int64_t shape_count(const tsl_shape *shape);
// Such as "[3, 4]".
const char *shape_string(Context *context, const tsl_shape *shape);
// The subscripts of a position, such as "[2, 0]".
const char *position_string(Context *context, const tsl_shape *shape, bool column_major, int64_t position);

// Zeroed. 4-bit types must be row-major. `name` is for the message if it is too large.
Array *array_create(Context *context, const char *name, Type type, const tsl_shape *shape, bool column_major);
Array *array_copy(Context *context, const char *name, const Array *array);
tsl_tensor array_tensor(const Array *array);

// The first two read any type, the third only integers and bools.
double array_real(const Array *array, int64_t position);
const char *array_value_string(Context *context, const Array *array, int64_t position);
int64_t array_integer(const Array *array, int64_t position);
// Stores the low bits of a float's encoding or of an integer.
uint64_t array_bits(const Array *array, int64_t position);
void array_set_bits(Array *array, int64_t position, uint64_t bits);

// Floats are standard normal, and integers of at most 8 bits cover their type. Wider ones usually serve as
// subscripts, so they lie from 0 up to `subscript_bound`.
void array_randomise(Context *context, Array *array, uint64_t seed, int64_t subscript_bound);

#endif
