// Loads modules, and puts what loads through every query and a launch. Each input is tried as it is,
// and again with a fresh header, since the checksum would otherwise turn nearly all of them away.
#include "runtime/module.h"
#include "runtime/device.h"

#include <stdlib.h>
#include <string.h>

#define MOST_PARAMETERS 16
#define MOST_LAUNCHES 64

// A driver that accepts everything, and reads what a real one would.
typedef struct {
  Driver table;
  int launches;
} Sink;

static void describe(Driver *driver, DriverResult result, char *text, size_t capacity) {
  (void)driver, (void)result;
  memset(text, 0, capacity);
}

static DriverResult context_current(Driver *driver, DriverContext **context, uint64_t *id) {
  *context = (DriverContext *)driver;
  *id = 1;
  return DRIVER_SUCCESS;
}

static DriverResult properties(Driver *driver, DeviceProperties *result) {
  (void)driver;
  *result = (DeviceProperties){"sink", 9, 0, 132, 227 << 10, 50 << 20};
  return DRIVER_SUCCESS;
}

static DriverResult module_load(Driver *driver, const void *image, DriverModule **module) {
  (void)driver;
  *module = (DriverModule *)strdup(image);
  return DRIVER_SUCCESS;
}

static DriverResult module_unload(Driver *driver, DriverModule *module) {
  (void)driver;
  free(module);
  return DRIVER_SUCCESS;
}

static DriverResult module_function(Driver *driver, DriverModule *module, const char *name,
                                    DriverFunction **function) {
  (void)driver;
  *function = (DriverFunction *)module;
  return strlen(name) ? DRIVER_SUCCESS : DRIVER_NOT_FOUND;
}

static DriverResult function_allow_shared(Driver *driver, DriverFunction *function, int bytes) {
  (void)driver, (void)function, (void)bytes;
  return DRIVER_SUCCESS;
}

static DriverResult encode_map(Driver *driver, const MapDescription *description, EncodedMap *map) {
  (void)driver;
  *map = (EncodedMap){{description->address}};
  return DRIVER_SUCCESS;
}

static DriverResult launch(Driver *driver, const KernelLaunch *request) {
  return request->function && ++((Sink *)driver)->launches < MOST_LAUNCHES ? DRIVER_SUCCESS
                                                                           : DRIVER_LAUNCH_FAILED;
}

static DriverResult fill(Driver *driver, DeviceAddress address, uint8_t value, size_t bytes, void *stream) {
  (void)driver, (void)address, (void)value, (void)bytes, (void)stream;
  return DRIVER_SUCCESS;
}

// A plan may rightly ask for any number of steps, which would pass for a hang.
static bool has_steps(const Plan *plan) {
  EACH_ITEM (build, plan->builds)
    EACH_ITEM (variant, build->variants)
      EACH_ITEM (item, variant->launches)
        if (item->steps >= 0 || variant->code.constants.items[-1 - item->steps] > MOST_LAUNCHES)
          return true;
  return false;
}

static void exercise(const tsl_module *module, tsl_device *device) {
  int count = tsl_module_parameter_count(module);
  if (count > MOST_PARAMETERS || tsl_module_size_count(module) > MOST_PARAMETERS)
    return;
  int64_t sizes[MOST_PARAMETERS];
  for (int k = 0; k < MOST_PARAMETERS; k++)
    sizes[k] = 8;
  tsl_shape shapes[MOST_PARAMETERS] = {0}, outputs[MOST_PARAMETERS];
  tsl_argument arguments[MOST_PARAMETERS] = {0};
  tsl_error error;
  for (int k = 0; k < count; k++) {
    const tsl_parameter *parameter = tsl_module_parameter(module, k);
    tsl_module_parameter_shape(module, k, sizes, &shapes[k], &error);
    tsl_tensor tensor = {(void *)((uintptr_t)(k + 1) << 32), parameter->type, parameter->rank,
                         shapes[k].extents, NULL};
    if (parameter->role != TSL_SCALAR)
      arguments[k] = (tsl_argument){TSL_ARGUMENT_TENSOR, .tensor = tensor};
  }
  size_t bytes;
  tsl_module_output_shapes(module, arguments, count, outputs, &error);
  tsl_module_workspace_size(module, device, arguments, count, &bytes, &error);
  tsl_module_preload(module, device, &error);
  if (!has_steps(&module->plan))
    tsl_module_launch(module, device, arguments, count, (void *)((uintptr_t)1 << 40), bytes, NULL, &error);
}

static void try_module(const uint8_t *data, size_t size) {
  tsl_module *module;
  tsl_error error;
  if (tsl_module_load(data, size, &module, &error) != TSL_OK)
    return;
  Sink sink = {.table = {.references = 1,
                         .describe = describe,
                         .context_current = context_current,
                         .properties = properties,
                         .module_load = module_load,
                         .module_unload = module_unload,
                         .module_function = module_function,
                         .function_allow_shared = function_allow_shared,
                         .encode_map = encode_map,
                         .launch = launch,
                         .fill = fill}};
  tsl_device device = {.driver = &sink.table, .context = (DriverContext *)&sink};
  exercise(module, &device);
  tsl_module_free(module);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  try_module(data, size);
  uint8_t *sealed = size >= FORMAT_HEADER_BYTES ? malloc(size) : NULL;
  if (sealed) {
    memcpy(sealed, data, size);
    plan_seal(sealed, size);
    try_module(sealed, size);
  }
  free(sealed);
  return 0;
}
