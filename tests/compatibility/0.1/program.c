// Runs the stored modules on the simulator through libtessel, and then the same ops compiled afresh.
#include <tessel/compiler.h>

#include <stdio.h>
#include <stdlib.h>

// What a program that is not rebuilt relies on.
_Static_assert(sizeof(tsl_tensor) == 32 && offsetof(tsl_tensor, shape) == 16, "tsl_tensor");
_Static_assert(sizeof(tsl_argument) == 40 && sizeof(tsl_shape) == 136 && sizeof(tsl_error) == 1024, "sizes");
_Static_assert(TSL_BF16 == 3 && TSL_I32 == 7 && TSL_BOOL == 13, "tsl_type");
_Static_assert(TSL_ERROR_MODULE == 3 && TSL_ERROR_INTERNAL == 10, "tsl_status");
_Static_assert(TSL_ARGUMENT_INTEGER == 3 && TSL_OUTPUT == 2, "kinds and roles");

enum { SIDE = 24, COUNT = SIDE * SIDE, BF16_ONE = 0x3F80 };

static tsl_error error;
static tsl_device *device;
static void *memories[16];
static int memory_count;

static void check(tsl_status status) {
  if (status == TSL_OK)
    return;
  (void)fprintf(stderr, "%s\n", error.message);
  exit(1);
}

static void *allocate(size_t bytes) {
  check(tsl_device_allocate(device, bytes, &memories[memory_count], &error));
  return memories[memory_count++];
}

static tsl_argument tensor(const void *values, size_t bytes, tsl_type type, int rank, const int64_t *shape) {
  void *memory = allocate(bytes);
  if (values)
    check(tsl_device_write(device, memory, values, bytes, &error));
  return (tsl_argument){TSL_ARGUMENT_TENSOR, .tensor = {memory, type, rank, shape, NULL}};
}

// Prints the first element of each output, and frees the module and the tensors.
static void run(tsl_module *module, const tsl_argument *arguments) {
  int count = tsl_module_parameter_count(module);
  size_t bytes;
  check(tsl_module_workspace_size(module, device, arguments, count, &bytes, &error));
  check(tsl_module_launch(module, device, arguments, count, allocate(bytes), bytes, NULL, &error));
  for (int k = 0; k < count; k++) {
    const tsl_parameter *parameter = tsl_module_parameter(module, k);
    float first;
    if (parameter->role != TSL_OUTPUT)
      continue;
    check(tsl_device_read(device, &first, arguments[k].tensor.data, sizeof first, &error));
    printf("%s %s %g\n", tsl_module_name(module), parameter->name, first);
  }
  while (memory_count > 0)
    check(tsl_device_free(device, memories[--memory_count], &error));
  tsl_module_free(module);
}

static void run_product(tsl_module *module) {
  static const int64_t shape[] = {SIDE, SIDE};
  uint16_t ones[COUNT];
  for (int k = 0; k < COUNT; k++)
    ones[k] = BF16_ONE;
  tsl_argument a = tensor(ones, sizeof ones, TSL_BF16, 2, shape);
  run(module, (tsl_argument[]){a, a, tensor(NULL, COUNT * sizeof(float), TSL_F32, 2, shape)});
}

static void run_tally(tsl_module *module) {
  static const int64_t four[] = {4}, two[] = {2};
  const float values[] = {1, 2, 3, 4};
  const int32_t ids[] = {0, 1, 0, 0};
  run(module, (tsl_argument[]){tensor(values, sizeof values, TSL_F32, 1, four),
                               tensor(ids, sizeof ids, TSL_I32, 1, four),
                               {.kind = TSL_ARGUMENT_NONE},
                               tensor(NULL, sizeof(float), TSL_F32, 0, NULL),
                               tensor(NULL, 2 * sizeof(float), TSL_F32, 1, two)});
}

static tsl_module *stored(const char *path) {
  tsl_module *module;
  check(tsl_module_load_file(path, &module, &error));
  return module;
}

static tsl_module *compiled(const char *op) {
  tsl_source *source;
  tsl_module *module;
  tsl_options *options = tsl_options_create();
  tsl_options_set_op(options, op);
  tsl_options_add_arch(options, "sm_80");
  tsl_options_add_typical(options, "N", 100);
  tsl_options_set_cache(options, false);
  check(tsl_source_load_file("ops.tsl", options, &source, &error));
  check(tsl_compile(source, options, &module, &error));
  tsl_source_free(source);
  tsl_options_free(options);
  return module;
}

int main(void) {
  check(tsl_device_open_simulator("sm_90a", &device, &error));
  run_product(stored("product.tslm"));
  run_tally(stored("tally.tslm"));
  run_product(compiled("product"));
  run_tally(compiled("tally"));
  tsl_device_close(device);
  return 0;
}
