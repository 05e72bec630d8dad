// What the runtime asks of a device, as a table of functions that follow the CUDA Driver API.
// cuda.c fills the table from libcuda, and sim/ from the simulator. Constants have CUDA's values.
//
// A provider embeds a Driver as the first member of its own state, and gets it back as `driver`.
// Every function may be called from several threads at once. Only context_find and context_is_on may be NULL.
#ifndef TESSEL_RUNTIME_DRIVER_H
#define TESSEL_RUNTIME_DRIVER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A CUresult.
typedef int DriverResult;
enum {
  DRIVER_SUCCESS = 0,
  DRIVER_INVALID_VALUE = 1,
  DRIVER_OUT_OF_MEMORY = 2,
  DRIVER_NOT_INITIALIZED = 3,
  DRIVER_STUB_LIBRARY = 34,
  DRIVER_NO_DEVICE = 100,
  DRIVER_INVALID_DEVICE = 101,
  DRIVER_INVALID_CONTEXT = 201,
  DRIVER_INVALID_PTX = 218,
  DRIVER_UNSUPPORTED_PTX_VERSION = 222,
  DRIVER_NOT_FOUND = 500,
  DRIVER_ILLEGAL_ADDRESS = 700,
  DRIVER_LAUNCH_FAILED = 719,
  DRIVER_NOT_SUPPORTED = 801,
};

typedef uint64_t DeviceAddress;
typedef struct DriverContext DriverContext;
typedef struct DriverModule DriverModule;
typedef struct DriverFunction DriverFunction;
typedef struct DriverEvent DriverEvent;

typedef struct {
  char name[128];
  int major, minor; // compute capability
  int processors;
  int shared_bytes; // the most that one block may opt in to
  int cache_bytes;  // of L2
} DeviceProperties;

// A kernel may use this much dynamic shared memory without function_allow_shared.
#define DEFAULT_SHARED_BYTES (48 * 1024)

// A CUtensorMap. What the bytes mean is up to the provider.
typedef struct {
  _Alignas(64) uint64_t opaque[16];
} EncodedMap;

// The arguments of cuTensorMapEncodeTiled, innermost axis first. Element strides are 1, there is no
// interleaving, and what is out of range reads as zeros.
typedef struct {
  DeviceAddress address; // a multiple of 16
  int rank;              // 1 to 5
  int element_bytes;     // 1, 2, 4 or 8
  int swizzle_bytes;     // 0, 32, 64 or 128
  uint64_t extents[5];   // 1 to 2^32
  uint64_t strides[5];   // in bytes: multiples of 16 below 2^40. strides[0] is unused.
  uint32_t box[5];       // 1 to 256
} MapDescription;

// The arguments of cuLaunchKernel. Grid and block lie along x. An entry declares its own cluster size.
typedef struct {
  DriverFunction *function;
  uint32_t blocks, threads, shared_bytes;
  void *stream;
  void **parameters; // one pointer to the value of each parameter of the entry
  bool starts_early; // CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
} KernelLaunch;

typedef struct Driver Driver;
struct Driver {
  // The runtime counts references here, and calls `destroy` after the last. A provider starts it at 1.
  atomic_int references;
  void (*destroy)(Driver *driver);
  // Describes the failure that this thread was just given, with all that is known: a compiler's log, a fault.
  void (*describe)(Driver *driver, DriverResult result, char *text, size_t capacity);

  // cuDevicePrimaryCtxRetain and cuDevicePrimaryCtxRelease.
  DriverResult (*context_retain)(Driver *driver, int ordinal, DriverContext **context);
  DriverResult (*context_release)(Driver *driver, int ordinal);
  // cuCtxGetCurrent, which gives NULL for none, and cuCtxGetId: no two contexts ever share an id.
  // A provider with one context may always call it current, and ignore pushes and pops.
  DriverResult (*context_current)(Driver *driver, DriverContext **context, uint64_t *id);
  DriverResult (*context_push)(Driver *driver, DriverContext *context);
  DriverResult (*context_pop)(Driver *driver);
  // For a thread with no current context: the stream's, else the address's, else the first device's.
  DriverResult (*context_find)(Driver *driver, void *stream, DeviceAddress address, DriverContext **context);

  // All that follow act on the current context.
  DriverResult (*context_is_on)(Driver *driver, int ordinal, bool *answer);
  DriverResult (*properties)(Driver *driver, DeviceProperties *properties);

  // `image` is PTX that ends in a zero byte, or a cubin. Loading is allowed during a stream capture.
  DriverResult (*module_load)(Driver *driver, const void *image, DriverModule **module);
  // Needs no current context, and is safe after the module's context is gone.
  DriverResult (*module_unload)(Driver *driver, DriverModule *module);
  DriverResult (*module_function)(Driver *driver, DriverModule *module, const char *name,
                                  DriverFunction **function);
  // cuFuncSetAttribute with CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES.
  DriverResult (*function_allow_shared)(Driver *driver, DriverFunction *function, int bytes);
  DriverResult (*encode_map)(Driver *driver, const MapDescription *description, EncodedMap *map);
  DriverResult (*launch)(Driver *driver, const KernelLaunch *launch);
  // cuMemsetD8Async.
  DriverResult (*fill)(Driver *driver, DeviceAddress address, uint8_t value, size_t bytes, void *stream);

  // A launch uses none of these. Allocations are aligned to 256 bytes, and `bytes` is never 0.
  DriverResult (*allocate)(Driver *driver, size_t bytes, DeviceAddress *address);
  DriverResult (*release)(Driver *driver, DeviceAddress address);
  DriverResult (*copy_to_device)(Driver *driver, DeviceAddress to, const void *from, size_t bytes);
  DriverResult (*copy_to_host)(Driver *driver, void *to, DeviceAddress from, size_t bytes);
  // cuCtxSynchronize.
  DriverResult (*synchronize)(Driver *driver);
  DriverResult (*event_create)(Driver *driver, DriverEvent **event);
  DriverResult (*event_destroy)(Driver *driver, DriverEvent *event);
  DriverResult (*event_record)(Driver *driver, DriverEvent *event, void *stream);
  // cuEventSynchronize on `end`, then cuEventElapsedTime.
  DriverResult (*event_elapsed)(Driver *driver, DriverEvent *start, DriverEvent *end, float *milliseconds);
};

// A new simulated device of the kind that `arch` ("sm_90a", "sm_80") names. Returns NULL when out of memory
// or for an unknown arch. Defined in sim/.
Driver *simulator_create(const char *arch);

#endif
