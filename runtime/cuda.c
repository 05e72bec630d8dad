#include "runtime/cuda.h"

#include "runtime/report.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A CUlaunchAttribute whose value is an int, and a CUlaunchConfig.
typedef struct {
  int id;
  _Alignas(8) int value[16];
} LaunchAttribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  void *stream;
  const LaunchAttribute *attributes;
  unsigned attribute_count;
} LaunchConfig;

// Each function's field, symbol and parameters. A symbol with a suffix is the one that cuda.h selects.
#define CUDA_FUNCTIONS(X)                                                                                    \
  X(initialize, "cuInit", unsigned)                                                                          \
  X(error_name, "cuGetErrorName", int, const char **)                                                        \
  X(error_string, "cuGetErrorString", int, const char **)                                                    \
  X(device, "cuDeviceGet", int *, int)                                                                       \
  X(device_name, "cuDeviceGetName", char *, int, int)                                                        \
  X(device_attribute, "cuDeviceGetAttribute", int *, int, int)                                               \
  X(primary_retain, "cuDevicePrimaryCtxRetain", DriverContext **, int)                                       \
  X(primary_release, "cuDevicePrimaryCtxRelease_v2", int)                                                    \
  X(current, "cuCtxGetCurrent", DriverContext **)                                                            \
  X(context_id, "cuCtxGetId", DriverContext *, unsigned long long *)                                         \
  X(context_device, "cuCtxGetDevice", int *)                                                                 \
  X(push, "cuCtxPushCurrent_v2", DriverContext *)                                                            \
  X(pop, "cuCtxPopCurrent_v2", DriverContext **)                                                             \
  X(synchronize, "cuCtxSynchronize", void)                                                                   \
  X(stream_context, "cuStreamGetCtx", void *, DriverContext **)                                              \
  X(stream_synchronize, "cuStreamSynchronize", void *)                                                       \
  X(pointer_attribute, "cuPointerGetAttribute", void *, int, DeviceAddress)                                  \
  X(exchange_capture_mode, "cuThreadExchangeStreamCaptureMode", int *)                                       \
  X(library_load, "cuLibraryLoadData", void **, const void *, int *, void **, unsigned, int *, void **,      \
    unsigned)                                                                                                \
  X(library_unload, "cuLibraryUnload", void *)                                                               \
  X(library_module, "cuLibraryGetModule", void **, void *)                                                   \
  X(module_function, "cuModuleGetFunction", DriverFunction **, void *, const char *)                         \
  X(function_attribute, "cuFuncSetAttribute", DriverFunction *, int, int)                                    \
  X(encode_tiled, "cuTensorMapEncodeTiled", EncodedMap *, int, uint32_t, void *, const uint64_t *,           \
    const uint64_t *, const uint32_t *, const uint32_t *, int, int, int, int)                                \
  X(launch, "cuLaunchKernel", DriverFunction *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,  \
    unsigned, void *, void **, void **)                                                                      \
  X(launch_with, "cuLaunchKernelEx", const LaunchConfig *, DriverFunction *, void **, void **)               \
  X(fill, "cuMemsetD8Async", DeviceAddress, unsigned char, size_t, void *)                                   \
  X(allocate, "cuMemAlloc_v2", DeviceAddress *, size_t)                                                      \
  X(release, "cuMemFree_v2", DeviceAddress)                                                                  \
  X(copy_to_device, "cuMemcpyHtoD_v2", DeviceAddress, const void *, size_t)                                  \
  X(copy_to_host, "cuMemcpyDtoH_v2", void *, DeviceAddress, size_t)                                          \
  X(event_create, "cuEventCreate", DriverEvent **, unsigned)                                                 \
  X(event_destroy, "cuEventDestroy_v2", DriverEvent *)                                                       \
  X(event_record, "cuEventRecord", DriverEvent *, void *)                                                    \
  X(event_synchronize, "cuEventSynchronize", DriverEvent *)                                                  \
  X(event_elapsed, "cuEventElapsedTime", float *, DriverEvent *, DriverEvent *)

// Values of cuda.h's enumerations.
enum {
  ATTRIBUTE_PROCESSORS = 16,
  ATTRIBUTE_CACHE_BYTES = 38,
  ATTRIBUTE_MAJOR = 75,
  ATTRIBUTE_MINOR = 76,
  ATTRIBUTE_SHARED_BYTES = 97,
  POINTER_CONTEXT = 1,
  POINTER_DEVICE = 9,
  FUNCTION_DYNAMIC_SHARED_BYTES = 8,
  LAUNCH_PROGRAMMATIC_SERIALIZATION = 6,
  JIT_ERROR_LOG = 5,
  JIT_ERROR_LOG_BYTES = 6,
  CAPTURE_RELAXED = 2,
  PROMOTE_128_BYTES = 2,
};

#define DEVICE_LIMIT 64
#define LOG_BYTES 768

typedef struct {
  Driver table;
#define DECLARE_FUNCTION(field, symbol, ...) DriverResult (*field)(__VA_ARGS__);
  CUDA_FUNCTIONS(DECLARE_FUNCTION)
  pthread_mutex_t lock;                   // guards what follows
  DriverContext *primaries[DEVICE_LIMIT]; // retained by context_find
  DriverResult logged;                    // the last failure to load, and the compiler's log of it
  char log[LOG_BYTES];
} CudaDriver;

// A library, unlike a CUmodule, belongs to no context, so it can be unloaded after its context is destroyed.
// The driver may compile it lazily, so the options live as long as it does.
typedef struct {
  void *library;
  int options[2];
  void *values[2];
  char log[LOG_BYTES];
} CudaImage;

static CudaDriver *as_cuda(Driver *driver) {
  return (CudaDriver *)driver;
}

static void cuda_describe(Driver *driver, DriverResult result, char *text, size_t capacity) {
  CudaDriver *cuda = as_cuda(driver);
  const char *name = NULL, *meaning = NULL;
  if (cuda->error_name(result, &name) != DRIVER_SUCCESS ||
      cuda->error_string(result, &meaning) != DRIVER_SUCCESS) {
    (void)snprintf(text, capacity, "CUDA error %d", result);
    return;
  }
  if (result == DRIVER_NOT_INITIALIZED) {
    (void)snprintf(text, capacity,
                   "%s (%s): a forked process cannot use CUDA if its parent did; spawn it instead", meaning,
                   name);
    return;
  }
  pthread_mutex_lock(&cuda->lock);
  const char *details = cuda->logged == result ? cuda->log : "";
  (void)snprintf(text, capacity, "%s (%s)%s%s", meaning, name, *details ? ": " : "", details);
  cuda->logged = DRIVER_SUCCESS;
  pthread_mutex_unlock(&cuda->lock);
}

static DriverResult cuda_context_retain(Driver *driver, int ordinal, DriverContext **context) {
  int device;
  DriverResult result = as_cuda(driver)->device(&device, ordinal);
  return result ? result : as_cuda(driver)->primary_retain(context, device);
}

static DriverResult cuda_context_release(Driver *driver, int ordinal) {
  int device;
  DriverResult result = as_cuda(driver)->device(&device, ordinal);
  return result ? result : as_cuda(driver)->primary_release(device);
}

static DriverResult cuda_context_current(Driver *driver, DriverContext **context, uint64_t *id) {
  unsigned long long number = 0;
  DriverResult result = as_cuda(driver)->current(context);
  if (result == DRIVER_SUCCESS && *context)
    result = as_cuda(driver)->context_id(*context, &number);
  *id = number;
  return result;
}

static DriverResult cuda_context_push(Driver *driver, DriverContext *context) {
  return as_cuda(driver)->push(context);
}

static DriverResult cuda_context_pop(Driver *driver) {
  DriverContext *popped;
  return as_cuda(driver)->pop(&popped);
}

static DriverResult hold_primary(CudaDriver *cuda, int ordinal, DriverContext **context) {
  if (ordinal < 0 || ordinal >= DEVICE_LIMIT)
    return DRIVER_INVALID_DEVICE;
  DriverResult result = DRIVER_SUCCESS;
  pthread_mutex_lock(&cuda->lock);
  if (!cuda->primaries[ordinal])
    result = cuda_context_retain(&cuda->table, ordinal, &cuda->primaries[ordinal]);
  *context = cuda->primaries[ordinal];
  pthread_mutex_unlock(&cuda->lock);
  return result;
}

// A default stream has no context of its own, and neither has memory from a pool.
static DriverResult cuda_context_find(Driver *driver, void *stream, DeviceAddress address,
                                      DriverContext **context) {
  CudaDriver *cuda = as_cuda(driver);
  if (stream && cuda->stream_context(stream, context) == DRIVER_SUCCESS && *context)
    return DRIVER_SUCCESS;
  if (address && cuda->pointer_attribute((void *)context, POINTER_CONTEXT, address) == DRIVER_SUCCESS &&
      *context)
    return DRIVER_SUCCESS;
  int ordinal = 0;
  DriverResult result = address ? cuda->pointer_attribute(&ordinal, POINTER_DEVICE, address) : DRIVER_SUCCESS;
  return result ? result : hold_primary(cuda, ordinal, context);
}

static DriverResult cuda_context_is_on(Driver *driver, int ordinal, bool *answer) {
  int wanted, current;
  DriverResult result = as_cuda(driver)->device(&wanted, ordinal);
  if (result == DRIVER_SUCCESS)
    result = as_cuda(driver)->context_device(&current);
  *answer = result == DRIVER_SUCCESS && current == wanted;
  return result;
}

static DriverResult cuda_properties(Driver *driver, DeviceProperties *properties) {
  CudaDriver *cuda = as_cuda(driver);
  const struct {
    int attribute, *value;
  } wanted[] = {{ATTRIBUTE_MAJOR, &properties->major},
                {ATTRIBUTE_MINOR, &properties->minor},
                {ATTRIBUTE_PROCESSORS, &properties->processors},
                {ATTRIBUTE_SHARED_BYTES, &properties->shared_bytes},
                {ATTRIBUTE_CACHE_BYTES, &properties->cache_bytes}};
  int device;
  DriverResult result = cuda->context_device(&device);
  for (size_t k = 0; k < sizeof wanted / sizeof wanted[0] && result == DRIVER_SUCCESS; k++)
    result = cuda->device_attribute(wanted[k].value, wanted[k].attribute, device);
  return result ? result : cuda->device_name(properties->name, (int)sizeof properties->name, device);
}

// Ends a step of loading, which ran with the capture mode relaxed: loading is no part of the stream's work,
// so a graph that is being captured loses nothing by it.
static DriverResult finish_loading(CudaDriver *cuda, const CudaImage *image, DriverResult result, int mode) {
  DriverResult restored = cuda->exchange_capture_mode(&mode);
  if (result == DRIVER_SUCCESS)
    return restored;
  pthread_mutex_lock(&cuda->lock);
  cuda->logged = result;
  memcpy(cuda->log, image->log, sizeof cuda->log);
  pthread_mutex_unlock(&cuda->lock);
  return result;
}

static DriverResult cuda_module_load(Driver *driver, const void *code, DriverModule **module) {
  CudaDriver *cuda = as_cuda(driver);
  CudaImage *image = malloc(sizeof *image);
  if (!image)
    return DRIVER_OUT_OF_MEMORY;
  *image = (CudaImage){.options = {JIT_ERROR_LOG, JIT_ERROR_LOG_BYTES},
                       .values = {image->log, (void *)(uintptr_t)(LOG_BYTES - 1)}};
  int mode = CAPTURE_RELAXED;
  DriverResult result = cuda->exchange_capture_mode(&mode);
  if (result == DRIVER_SUCCESS) {
    result = cuda->library_load(&image->library, code, image->options, image->values, 2, NULL, NULL, 0);
    result = finish_loading(cuda, image, result, mode);
  }
  if (result == DRIVER_SUCCESS)
    *module = (DriverModule *)image;
  else
    free(image);
  return result;
}

static DriverResult cuda_module_unload(Driver *driver, DriverModule *module) {
  DriverResult result = as_cuda(driver)->library_unload(((CudaImage *)module)->library);
  free(module);
  return result;
}

static DriverResult cuda_module_function(Driver *driver, DriverModule *module, const char *name,
                                         DriverFunction **function) {
  CudaDriver *cuda = as_cuda(driver);
  const CudaImage *image = (CudaImage *)module;
  int mode = CAPTURE_RELAXED;
  DriverResult result = cuda->exchange_capture_mode(&mode);
  if (result != DRIVER_SUCCESS)
    return result;
  void *in_context;
  result = cuda->library_module(&in_context, image->library);
  if (result == DRIVER_SUCCESS)
    result = cuda->module_function(function, in_context, name);
  return finish_loading(cuda, image, result, mode);
}

static DriverResult cuda_function_allow_shared(Driver *driver, DriverFunction *function, int bytes) {
  return as_cuda(driver)->function_attribute(function, FUNCTION_DYNAMIC_SHARED_BYTES, bytes);
}

static DriverResult cuda_encode_map(Driver *driver, const MapDescription *description, EncodedMap *map) {
  static const uint32_t unit_steps[] = {1, 1, 1, 1, 1};
  // The unsigned CUtensorMapDataType of each width, and the CUtensorMapSwizzle for each 32 bytes.
  static const int data_types[] = {[1] = 0, [2] = 1, [4] = 2, [8] = 4}, swizzles[] = {0, 1, 2, [4] = 3};
  return as_cuda(driver)->encode_tiled(
      map, data_types[description->element_bytes], (uint32_t)description->rank,
      (void *)(uintptr_t)description->address, description->extents, description->strides + 1,
      description->box, unit_steps, 0, swizzles[description->swizzle_bytes / 32], PROMOTE_128_BYTES, 0);
}

static DriverResult cuda_launch(Driver *driver, const KernelLaunch *launch) {
  static const LaunchAttribute early = {LAUNCH_PROGRAMMATIC_SERIALIZATION, {1}};
  LaunchConfig config = {
      {launch->blocks, 1, 1}, {launch->threads, 1, 1}, launch->shared_bytes, launch->stream, &early, 1};
  if (launch->starts_early)
    return as_cuda(driver)->launch_with(&config, launch->function, launch->parameters, NULL);
  return as_cuda(driver)->launch(launch->function, launch->blocks, 1, 1, launch->threads, 1, 1,
                                 launch->shared_bytes, launch->stream, launch->parameters, NULL);
}

static DriverResult cuda_fill(Driver *driver, DeviceAddress address, uint8_t value, size_t bytes,
                              void *stream) {
  return as_cuda(driver)->fill(address, value, bytes, stream);
}

static DriverResult cuda_allocate(Driver *driver, size_t bytes, DeviceAddress *address) {
  return as_cuda(driver)->allocate(address, bytes);
}

static DriverResult cuda_release(Driver *driver, DeviceAddress address) {
  return as_cuda(driver)->release(address);
}

// From pageable memory, cuMemcpyHtoD may return once the data is staged, before it reaches the device.
static DriverResult cuda_copy_to_device(Driver *driver, DeviceAddress to, const void *from, size_t bytes) {
  DriverResult result = as_cuda(driver)->copy_to_device(to, from, bytes);
  return result ? result : as_cuda(driver)->stream_synchronize(NULL);
}

static DriverResult cuda_copy_to_host(Driver *driver, void *to, DeviceAddress from, size_t bytes) {
  return as_cuda(driver)->copy_to_host(to, from, bytes);
}

static DriverResult cuda_synchronize(Driver *driver) {
  return as_cuda(driver)->synchronize();
}

static DriverResult cuda_event_create(Driver *driver, DriverEvent **event) {
  return as_cuda(driver)->event_create(event, 0);
}

static DriverResult cuda_event_destroy(Driver *driver, DriverEvent *event) {
  return as_cuda(driver)->event_destroy(event);
}

static DriverResult cuda_event_record(Driver *driver, DriverEvent *event, void *stream) {
  return as_cuda(driver)->event_record(event, stream);
}

static DriverResult cuda_event_elapsed(Driver *driver, DriverEvent *start, DriverEvent *end,
                                       float *milliseconds) {
  DriverResult result = as_cuda(driver)->event_synchronize(end);
  return result ? result : as_cuda(driver)->event_elapsed(milliseconds, start, end);
}

static void cuda_destroy(Driver *driver) {
  for (int ordinal = 0; ordinal < DEVICE_LIMIT; ordinal++)
    if (as_cuda(driver)->primaries[ordinal])
      (void)cuda_context_release(driver, ordinal);
  pthread_mutex_destroy(&as_cuda(driver)->lock);
  free(driver);
}

static const Driver cuda_table = {
    .references = 1,
    .destroy = cuda_destroy,
    .describe = cuda_describe,
    .context_retain = cuda_context_retain,
    .context_release = cuda_context_release,
    .context_current = cuda_context_current,
    .context_push = cuda_context_push,
    .context_pop = cuda_context_pop,
    .context_find = cuda_context_find,
    .context_is_on = cuda_context_is_on,
    .properties = cuda_properties,
    .module_load = cuda_module_load,
    .module_unload = cuda_module_unload,
    .module_function = cuda_module_function,
    .function_allow_shared = cuda_function_allow_shared,
    .encode_map = cuda_encode_map,
    .launch = cuda_launch,
    .fill = cuda_fill,
    .allocate = cuda_allocate,
    .release = cuda_release,
    .copy_to_device = cuda_copy_to_device,
    .copy_to_host = cuda_copy_to_host,
    .synchronize = cuda_synchronize,
    .event_create = cuda_event_create,
    .event_destroy = cuda_event_destroy,
    .event_record = cuda_event_record,
    .event_elapsed = cuda_event_elapsed,
};

// Returns the name of one that is missing, or NULL.
static const char *locate_functions(CudaDriver *cuda, void *library) {
#define LOCATE_FUNCTION(field, symbol, ...) {symbol, offsetof(CudaDriver, field)},
  static const struct {
    const char *symbol;
    size_t offset;
  } functions[] = {CUDA_FUNCTIONS(LOCATE_FUNCTION)};
  const char *missing = NULL;
  for (size_t k = 0; k < sizeof functions / sizeof functions[0]; k++) {
    void *address = dlsym(library, functions[k].symbol);
    missing = address ? missing : functions[k].symbol;
    memcpy((char *)cuda + functions[k].offset, (const void *)&address, sizeof address);
  }
  return missing;
}

static tsl_status start_cuda(CudaDriver *cuda, tsl_error *error) {
  // Never closed: once initialised, the driver has threads of its own.
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library && access("/dev/nvidiactl", F_OK) == 0)
    return REFUSE(error, TSL_ERROR_DRIVER, "there is an NVIDIA GPU, but its driver cannot be loaded (%s)",
                  dlerror());
  if (!library)
    return REFUSE(error, TSL_ERROR_NO_DEVICE, "no NVIDIA driver was found (%s)", dlerror());
  const char *missing = locate_functions(cuda, library);
  DriverResult result = cuda->initialize ? cuda->initialize(0) : DRIVER_SUCCESS;
  if (result == DRIVER_NO_DEVICE || result == DRIVER_STUB_LIBRARY)
    return REFUSE(error, TSL_ERROR_NO_DEVICE, "%s",
                  result == DRIVER_NO_DEVICE ? "the NVIDIA driver finds no GPU"
                                             : "no NVIDIA driver was found, only the toolkit's stub of it");
  if (missing)
    return REFUSE(error, TSL_ERROR_UNSUPPORTED,
                  "the NVIDIA driver is too old: it lacks %s. Version 550 (CUDA 12.4) or later runs all of "
                  "Tessel's kernels",
                  missing);
  return check_driver(&cuda->table, result, "start the NVIDIA driver", error);
}

tsl_status cuda_driver_open(Driver **driver, tsl_error *error) {
  CudaDriver *cuda = calloc(1, sizeof *cuda);
  if (!cuda || pthread_mutex_init(&cuda->lock, NULL) != 0) {
    free(cuda);
    return REFUSE(error, TSL_ERROR_MEMORY, "out of memory");
  }
  memcpy(&cuda->table, &cuda_table, sizeof cuda_table);
  tsl_status status = start_cuda(cuda, error);
  if (status == TSL_OK)
    *driver = &cuda->table;
  else
    cuda_destroy(&cuda->table);
  return status;
}
