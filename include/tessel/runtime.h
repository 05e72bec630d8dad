// Loads compiled modules and launches them. All of it is in both libtessel and libtessel_rt.
//
// No function prints or exits. Each may be called from several threads at once, on the same handles too,
// except that a handle must not be in use while it is freed. Functions that free accept NULL.
#ifndef TESSEL_RUNTIME_H
#define TESSEL_RUNTIME_H

#include "tessel/tensor.h"

#ifndef TSL_API
#define TSL_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

// One compiled op: its kernels and the plan that launches them, for one or more kinds of GPU.
typedef struct tsl_module tsl_module;
// A GPU or a simulator.
typedef struct tsl_device tsl_device;

// As TSL spells it, such as "bf16".
TSL_API const char *tsl_type_name(tsl_type type);
// Bits in memory; a bool takes 8.
TSL_API int tsl_type_bits(tsl_type type);
// As NumPy and PyTorch spell it, such as "bfloat16"; NULL if they have no such type.
TSL_API const char *tsl_type_dtype(tsl_type type);
// Its DLDataTypeCode, or -1.
TSL_API int tsl_type_dlpack_code(tsl_type type);

// ---- Modules

// The bytes are checked and copied. The caller frees the module. Neither function needs a GPU.
TSL_API tsl_status tsl_module_load(const void *bytes, size_t size, tsl_module **module, tsl_error *error);
TSL_API tsl_status tsl_module_load_file(const char *path, tsl_module **module, tsl_error *error);
// Replaces the file at once or not at all. A symbolic link is followed, and permissions are kept.
TSL_API tsl_status tsl_module_save_file(const tsl_module *module, const char *path, tsl_error *error);
// The contents of a .tslm file, owned by the module.
TSL_API const void *tsl_module_bytes(const tsl_module *module, size_t *size);
// Its launches must have finished, and no CUDA graph that holds them may run again.
TSL_API void tsl_module_free(tsl_module *module);

// ---- Signatures. What these return is owned by the module; later versions may append fields to the structs.

typedef enum tsl_role {
  TSL_INPUT,
  TSL_SCALAR,
  TSL_OUTPUT,
  TSL_UPDATED // an input that the op also writes. It stands among the inputs, and is not among the outputs
} tsl_role;

typedef struct tsl_parameter {
  const char *name;
  tsl_role role;
  tsl_type type;
  int32_t rank;
  const char *const *axes; // each extent as TSL text, such as "2 * D"
  bool has_default;        // of a scalar; both fields below then hold it
  double default_real;
  int64_t default_integer;
  // How many of its first axes stand for `...`; as a rule 0 or 1. An argument has any number in their place.
  int32_t leading_axes;
} tsl_parameter;

typedef struct tsl_size {
  const char *name;
  int32_t parameter, axis; // where it is read from: an output only if no input tells
} tsl_size;

TSL_API const char *tsl_module_name(const tsl_module *module);
// Inputs and scalars as declared, then outputs. An index out of range gives NULL.
TSL_API int tsl_module_parameter_count(const tsl_module *module);
TSL_API const tsl_parameter *tsl_module_parameter(const tsl_module *module, int index);
// The sizes that are known only at launch.
TSL_API int tsl_module_size_count(const tsl_module *module);
TSL_API const tsl_size *tsl_module_size(const tsl_module *module, int index);
// The shape of a parameter, given one value for each size.
TSL_API tsl_status tsl_module_parameter_shape(const tsl_module *module, int index, const int64_t *sizes,
                                              tsl_shape *shape, tsl_error *error);
// False if no launch ever needs a workspace.
TSL_API bool tsl_module_uses_workspace(const tsl_module *module);

// ---- Launching. Each call takes one argument for each parameter, in order.

typedef enum tsl_argument_kind {
  TSL_ARGUMENT_NONE, // a scalar that takes its default, or in a query an output not yet made
  TSL_ARGUMENT_TENSOR,
  TSL_ARGUMENT_REAL,   // for a float scalar
  TSL_ARGUMENT_INTEGER // for any scalar; a bool is 0 or 1
} tsl_argument_kind;

typedef struct tsl_argument {
  tsl_argument_kind kind;
  union {
    tsl_tensor tensor;
    double real;
    int64_t integer;
  };
} tsl_argument;

// Checks that the tensors given agree in their leading axes, and writes the extents of the fewest axes as
// which their strides let those be walked: [6] for dense [2, 3]. A launch needs a module that has at least so
// many. The rank is 0 if no tensor with leading axes is given. Any argument may be TSL_ARGUMENT_NONE.
TSL_API tsl_status tsl_module_leading_axes(const tsl_module *module, const tsl_argument *arguments, int count,
                                           tsl_shape *walked, tsl_error *error);

// Checks the arguments' types and shapes, and writes one shape for each output. It needs no GPU, and reads no
// pointer; nor any stride, unless the module has several leading axes. An output may be TSL_ARGUMENT_NONE
// unless a size is read from it.
TSL_API tsl_status tsl_module_output_shapes(const tsl_module *module, const tsl_argument *arguments,
                                            int count, tsl_shape *shapes, tsl_error *error);

// The workspace that a launch with these arguments needs. That depends on their strides and alignment: a NULL
// pointer counts as aligned to 256 bytes, and an output that is TSL_ARGUMENT_NONE as aligned and dense.
TSL_API tsl_status tsl_module_workspace_size(const tsl_module *module, tsl_device *device,
                                             const tsl_argument *arguments, int count, size_t *bytes,
                                             tsl_error *error);

// Checks the arguments and queues the work on `stream`. A NULL `device` means the calling thread's current
// CUDA context. It never allocates device memory or synchronises, so it can be captured in a CUDA graph. The
// first launch of a kernel in a context loads it. The workspace may hold anything, and is in use until the
// work ends. After TSL_ERROR_ARGUMENT or TSL_ERROR_WORKSPACE nothing has been queued.
TSL_API tsl_status tsl_module_launch(const tsl_module *module, tsl_device *device,
                                     const tsl_argument *arguments, int count, void *workspace,
                                     size_t workspace_bytes, tsl_stream stream, tsl_error *error);

// One of the calls that a list makes together.
typedef struct tsl_item {
  const tsl_module *module;
  const tsl_argument *arguments;
  int count;
} tsl_item;

// As the two above, for many calls in no particular order. Items of a module that was compiled with
// tsl_options_set_lists share their launches, whatever their sizes. All are checked before anything is
// queued, and none may write memory that another uses.
TSL_API tsl_status tsl_list_workspace_size(const tsl_item *items, int count, tsl_device *device,
                                           size_t *bytes, tsl_error *error);
TSL_API tsl_status tsl_list_launch(const tsl_item *items, int count, tsl_device *device, void *workspace,
                                   size_t workspace_bytes, tsl_stream stream, tsl_error *error);

// Only checks the arguments, which needs no GPU, and no code in the modules.
TSL_API tsl_status tsl_list_check(const tsl_item *items, int count, tsl_error *error);

// Loads now every kernel that a launch on this device could need.
TSL_API tsl_status tsl_module_preload(const tsl_module *module, tsl_device *device, tsl_error *error);

// ---- Devices, for programs that have no other way to reach one. None may be used across a fork.

typedef struct tsl_device_info {
  const char *name;
  const char *arch; // the best target for it, such as "sm_90a"; NULL if Tessel has none
  bool simulated;
  int32_t major, minor; // compute capability
  int32_t processors;
  int32_t shared_bytes; // the most for one block
  int32_t cache_bytes;  // of L2
} tsl_device_info;

// Uses the GPU's primary context, as the CUDA runtime does, and leaves every thread's current context as it
// was. Only TSL_ERROR_NO_DEVICE means that the GPU is absent; any other failure, that it cannot be used.
TSL_API tsl_status tsl_device_open_gpu(int ordinal, tsl_device **device, tsl_error *error);
// The same, but each call uses its thread's current context if that is on this GPU, as a green context may
// be. So its work stays in order with what another library queues on the default stream.
TSL_API tsl_status tsl_device_open_gpu_in_context(int ordinal, tsl_device **device, tsl_error *error);
// A device that interprets PTX on the CPU; `arch` is a target's name, or NULL for "sm_90a".
// libtessel_rt has none, and returns TSL_ERROR_UNSUPPORTED.
TSL_API tsl_status tsl_device_open_simulator(const char *arch, tsl_device **device, tsl_error *error);
// Free its memory first. Modules that ran on it may be freed before or after.
TSL_API void tsl_device_close(tsl_device *device);
// Owned by the device.
TSL_API const tsl_device_info *tsl_device_get_info(const tsl_device *device);

// Aligned to 256 bytes. No bytes give NULL.
TSL_API tsl_status tsl_device_allocate(tsl_device *device, size_t bytes, void **memory, tsl_error *error);
TSL_API tsl_status tsl_device_free(tsl_device *device, void *memory, tsl_error *error);
// Copies are ordered with work on the default stream, and are complete when they return.
TSL_API tsl_status tsl_device_write(tsl_device *device, void *to, const void *from, size_t bytes,
                                    tsl_error *error);
TSL_API tsl_status tsl_device_read(tsl_device *device, void *to, const void *from, size_t bytes,
                                   tsl_error *error);
TSL_API tsl_status tsl_device_fill(tsl_device *device, void *memory, uint8_t value, size_t bytes,
                                   tsl_stream stream, tsl_error *error);
// Waits for all queued work, and reports a kernel that failed.
TSL_API tsl_status tsl_device_synchronize(tsl_device *device, tsl_error *error);

// Calls `work`, and waits to measure the device's time for what it queued on `stream`.
typedef tsl_status (*tsl_work)(void *state, tsl_error *error);
TSL_API tsl_status tsl_device_time(tsl_device *device, tsl_stream stream, tsl_work work, void *state,
                                   double *microseconds, tsl_error *error);

#ifdef __cplusplus
}
#endif

#endif
