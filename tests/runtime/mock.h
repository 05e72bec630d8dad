// A driver that runs nothing and records everything, and modules whose plans are written by hand.
#ifndef TESSEL_TESTS_RUNTIME_MOCK_H
#define TESSEL_TESTS_RUNTIME_MOCK_H

#include "ir/tile/launch.h"
#include "runtime/device.h"
#include "runtime/table.h"
#include "tests/harness/harness.h"

#include <pthread.h>
#include <string.h>

enum { MOCK_CONTEXTS = 2, MOCK_PARAMETERS = 8, MOCK_ROWS = 2 };

struct DriverContext {
  uint64_t id;
  DeviceProperties properties;
};

typedef struct {
  Driver table;
  DriverContext contexts[MOCK_CONTEXTS];
  pthread_mutex_t lock;
  int calls, failing_call; // the call with that number fails, counting from 1
  int loads, live_modules, launches, cubin_loads, encodings;
  bool refuses_cubins;
  // One line for each fill and launch: "fill 4096+16", "name<<<blocks>>>(1, 2)".
  char log[4096];
  MapDescription map; // the last one encoded
  void *stream;       // of the last launch
} Mock;

// Context 0 is an H100, and context 1 an RTX card.
void mock_start(Mock *mock);
tsl_device *mock_device(Mock *mock, int ordinal);
DriverContext *mock_current(void);

typedef struct {
  Context *context;
  Program *program;
  VECTOR(Build *) builds;
} Sketch;

// Lowers the one op in `text`. The functions below add to the last build, variant and launch.
Sketch sketch_start(const char *text);
Build *sketch_build(Sketch *sketch, const char *arch);
Variant *sketch_variant(Sketch *sketch, Expr *guard);
Launch *sketch_launch(Sketch *sketch, const char *name, Expr *blocks);
void sketch_argument(Sketch *sketch, Argument argument);
// Makes the launch serve lists, with this as its only argument.
void sketch_table(Sketch *sketch, Argument argument);
Tensor *sketch_buffer(Sketch *sketch, Expr *bytes);
Expr *sketch_size(const Sketch *sketch, int index);
Expr *sketch_number(const Sketch *sketch, int64_t value);
Expr *sketch_symbol(const Sketch *sketch, SymbolRole role, int parameter, int axis);
// Also frees the sketch.
tsl_module *sketch_finish(Sketch *sketch);
// One kernel "k" of one block with no arguments, for sm_80.
tsl_module *plain_module(const char *text);

#define LONGS(...) ((const int64_t[]){__VA_ARGS__})
#define STRIDED(address, type, strides, ...)                                                                 \
  ((tsl_argument){TSL_ARGUMENT_TENSOR,                                                                       \
                  .tensor = {(void *)(uintptr_t)(address), type, sizeof(LONGS(__VA_ARGS__)) / 8,             \
                             LONGS(__VA_ARGS__), strides}})
#define FLOATS(address, ...) STRIDED(address, TSL_F32, NULL, __VA_ARGS__)
#define ABSENT ((tsl_argument){.kind = TSL_ARGUMENT_NONE})
#define ARGUMENTS(...)                                                                                       \
  (const tsl_argument[]){__VA_ARGS__}, sizeof((const tsl_argument[]){__VA_ARGS__}) / sizeof(tsl_argument)

#endif
