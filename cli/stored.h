// Tensors as files hold them, and conversion to and from the types of an op.
#ifndef TESSEL_CLI_STORED_H
#define TESSEL_CLI_STORED_H

#include "cli/array.h"
#include "cli/file.h"

// Files may also hold unsigned integers of 64 bits, which TSL lacks.
#define STORED_U64 TYPE_COUNT

// These return false for an unknown name.
bool type_of_npy(const char *name, Type *type);
bool type_of_safetensors(const char *name, Type *type);

typedef struct {
  Type type;
  bool big_endian, column_major;
  tsl_shape shape;
  Bytes contents; // of any alignment, and with no gap between rows of a 4-bit type
} Stored;

// Fails unless the contents are exactly as long as the shape says.
void stored_check_length(Context *context, const char *path, const Stored *stored);
// Floats are rounded. An integer that `type` cannot hold exactly is an error, and so is a finite float that
// would become infinite or saturate. The order of memory is kept, unless the array must be row-major, as
// those of 4-bit types must too.
Array *stored_to_array(Context *context, const char *path, const Stored *stored, const char *name, Type type,
                       bool must_be_row_major);
// A row-major array, in its own type if the format has that, and else in one that holds all its values.
Stored stored_for_npy(Context *context, const Array *array);
Stored stored_for_safetensors(Context *context, const Array *array);

bool is_npy(Bytes file);
// Reads .npy versions 1 to 3. The result points into `file`.
Stored npy_parse(Context *context, const char *path, Bytes file);
void npy_write(Context *context, PendingFile *file, const Array *array);

// The result points into `file`.
Stored safetensors_parse(Context *context, const char *path, Bytes file, const char *name);

typedef struct {
  const char *const *names;
  Array *const *arrays;
  int count;
} NamedArrays;

// Writes the metadata and the tensors of `old`, which may be empty, with these added or put in their place.
void safetensors_write(Context *context, PendingFile *file, const char *path, Bytes old, NamedArrays added);
// Fails unless all of `old` could be kept so.
void safetensors_check(Context *context, const char *path, Bytes old);

#endif
