#include "runtime/device.h"

#include "runtime/cuda.h"
#include "runtime/report.h"
#include "runtime/scope.h"

#include <stdlib.h>

// Returns from the calling function with the outcome of one driver call, made in the device's context.
#define RETURN_IN_CONTEXT(device, action, error, function, ...)                                              \
  do {                                                                                                       \
    ContextScope scope;                                                                                      \
    TRY(enter_device(&scope, device, error));                                                                \
    DriverResult result = scope.driver->function(__VA_ARGS__);                                               \
    return scope_leave(&scope, check_driver(scope.driver, result, action, error), error);                    \
  } while (0)

static tsl_status enter_device(ContextScope *scope, const tsl_device *device, tsl_error *error) {
  if (!device)
    return REFUSE(error, TSL_ERROR_ARGUMENT, "the device is NULL");
  return scope_enter(scope, device, error);
}

static const char *best_arch(const DeviceProperties *properties) {
  if (properties->major == 9 && properties->minor == 0)
    return "sm_90a";
  return properties->major >= 8 ? "sm_80" : NULL;
}

static tsl_status read_properties(tsl_device *device, tsl_error *error) {
  RETURN_IN_CONTEXT(device, "query the device", error, properties, device->driver, &device->properties);
}

static tsl_status start_device(tsl_device *device, bool simulated, tsl_error *error) {
  Driver *driver = device->driver;
  DriverContext *context = NULL;
  TRY(check_driver(driver, driver->context_retain(driver, device->ordinal, &context), "open the GPU", error));
  device->context = context;
  TRY(read_properties(device, error));
  const DeviceProperties *known = &device->properties;
  device->info = (tsl_device_info){.name = known->name,
                                   .arch = best_arch(known),
                                   .simulated = simulated,
                                   .major = known->major,
                                   .minor = known->minor,
                                   .processors = known->processors,
                                   .shared_bytes = known->shared_bytes,
                                   .cache_bytes = known->cache_bytes};
  return TSL_OK;
}

tsl_status device_open(Driver *driver, int ordinal, bool simulated, tsl_device **device, tsl_error *error) {
  *device = calloc(1, sizeof **device);
  if (!*device) {
    driver_release(driver);
    return REFUSE(error, TSL_ERROR_MEMORY, "out of memory");
  }
  **device = (tsl_device){.driver = driver, .ordinal = ordinal};
  tsl_status status = start_device(*device, simulated, error);
  if (status != TSL_OK) {
    tsl_device_close(*device);
    *device = NULL;
  }
  return status;
}

tsl_status tsl_device_open_gpu(int ordinal, tsl_device **device, tsl_error *error) {
  Driver *driver;
  *device = NULL;
  TRY(cuda_driver_open(&driver, error));
  return device_open(driver, ordinal, false, device, error);
}

tsl_status tsl_device_open_gpu_in_context(int ordinal, tsl_device **device, tsl_error *error) {
  TRY(tsl_device_open_gpu(ordinal, device, error));
  (*device)->follows_thread = true;
  return TSL_OK;
}

void tsl_device_close(tsl_device *device) {
  if (!device)
    return;
  if (device->context)
    (void)device->driver->context_release(device->driver, device->ordinal);
  driver_release(device->driver);
  free(device);
}

const tsl_device_info *tsl_device_get_info(const tsl_device *device) {
  return &device->info;
}

static tsl_status allocate_address(tsl_device *device, size_t bytes, DeviceAddress *address,
                                   tsl_error *error) {
  RETURN_IN_CONTEXT(device, "allocate device memory", error, allocate, device->driver, bytes, address);
}

tsl_status tsl_device_allocate(tsl_device *device, size_t bytes, void **memory, tsl_error *error) {
  DeviceAddress address = 0;
  tsl_status status = bytes ? allocate_address(device, bytes, &address, error) : TSL_OK;
  if (status == TSL_ERROR_MEMORY)
    extend_failure(error, "; %zu bytes were asked for", bytes);
  *memory = status == TSL_OK ? (void *)(uintptr_t)address : NULL;
  return status;
}

tsl_status tsl_device_free(tsl_device *device, void *memory, tsl_error *error) {
  if (!memory)
    return TSL_OK;
  RETURN_IN_CONTEXT(device, "free device memory", error, release, device->driver, (uintptr_t)memory);
}

tsl_status tsl_device_write(tsl_device *device, void *to, const void *from, size_t bytes, tsl_error *error) {
  if (bytes == 0)
    return TSL_OK;
  RETURN_IN_CONTEXT(device, "copy to the device", error, copy_to_device, device->driver, (uintptr_t)to, from,
                    bytes);
}

tsl_status tsl_device_read(tsl_device *device, void *to, const void *from, size_t bytes, tsl_error *error) {
  if (bytes == 0)
    return TSL_OK;
  RETURN_IN_CONTEXT(device, "copy from the device", error, copy_to_host, device->driver, to, (uintptr_t)from,
                    bytes);
}

tsl_status tsl_device_fill(tsl_device *device, void *memory, uint8_t value, size_t bytes, tsl_stream stream,
                           tsl_error *error) {
  if (bytes == 0)
    return TSL_OK;
  RETURN_IN_CONTEXT(device, "fill device memory", error, fill, device->driver, (uintptr_t)memory, value,
                    bytes, stream);
}

tsl_status tsl_device_synchronize(tsl_device *device, tsl_error *error) {
  RETURN_IN_CONTEXT(device, "finish the device's work", error, synchronize, device->driver);
}

typedef struct {
  Driver *driver;
  tsl_stream stream;
  DriverEvent *start, *end;
} Stopwatch;

static tsl_status time_work(Stopwatch *watch, tsl_work work, void *state, double *microseconds,
                            tsl_error *error) {
  Driver *driver = watch->driver;
  const char *action = "time the device's work";
  float milliseconds;
  TRY(check_driver(driver, driver->event_create(driver, &watch->start), action, error));
  TRY(check_driver(driver, driver->event_create(driver, &watch->end), action, error));
  TRY(check_driver(driver, driver->event_record(driver, watch->start, watch->stream), action, error));
  TRY(work(state, error));
  TRY(check_driver(driver, driver->event_record(driver, watch->end, watch->stream), action, error));
  TRY(check_driver(driver, driver->event_elapsed(driver, watch->start, watch->end, &milliseconds), action,
                   error));
  *microseconds = 1000.0 * milliseconds;
  return TSL_OK;
}

static tsl_status destroy_event(Driver *driver, DriverEvent *event, tsl_status status, tsl_error *error) {
  DriverResult result = event ? driver->event_destroy(driver, event) : DRIVER_SUCCESS;
  return status != TSL_OK ? status : check_driver(driver, result, "destroy an event", error);
}

tsl_status tsl_device_time(tsl_device *device, tsl_stream stream, tsl_work work, void *state,
                           double *microseconds, tsl_error *error) {
  ContextScope scope;
  TRY(enter_device(&scope, device, error));
  Stopwatch watch = {.driver = scope.driver, .stream = stream};
  tsl_status status = time_work(&watch, work, state, microseconds, error);
  status = destroy_event(scope.driver, watch.start, status, error);
  return scope_leave(&scope, destroy_event(scope.driver, watch.end, status, error), error);
}
