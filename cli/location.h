// Where a tensor is stored, as --in and --out spell it.
#ifndef TESSEL_CLI_LOCATION_H
#define TESSEL_CLI_LOCATION_H

#include "support/text.h"

// "model.safetensors:NAME" in its parts. `tensor` is NULL for a .npy file.
typedef struct {
  const char *path, *tensor;
} Location;

// `fallback` is the tensor's name where none is given. Both fail on a format that Tessel lacks, and name it.
Location input_location(Context *context, const char *text, const char *fallback);
Location output_location(Context *context, const char *text, const char *fallback);

#endif
