// Any bytes, read as a .npy file and as a safetensors file, give an array or an error, and never a crash.
#include "cli/stored.h"

#include <stdlib.h>

static void convert(Context *context, const Stored *stored, Bytes file) {
  int choice = file.data[file.size - 1];
  stored_to_array(context, "input", stored, "X", (Type)(choice % TYPE_COUNT), choice / TYPE_COUNT % 2);
}

static void read_npy(Context *context, void *argument) {
  Bytes *file = argument;
  Stored stored = npy_parse(context, "input", *file);
  convert(context, &stored, *file);
}

static void read_safetensors(Context *context, void *argument) {
  Bytes *file = argument;
  Stored stored = safetensors_parse(context, "input", *file, "X");
  convert(context, &stored, *file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Context *context = context_create();
  Bytes file = {data, size};
  if (context_try(context, read_npy, &file) > OUTCOME_USER_ERROR ||
      context_try(context, read_safetensors, &file) > OUTCOME_USER_ERROR)
    abort();
  context_destroy(context);
  return 0;
}
