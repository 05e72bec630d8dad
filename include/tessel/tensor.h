// Tensors, statuses and streams: the types that libtessel and every library made by `tslc build` share.
// It needs no linking, and is valid C11 and C++11.
#ifndef TESSEL_TENSOR_H
#define TESSEL_TENSOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TSL_MAX_RANK 16
// A workspace must start at a multiple of this, as memory from cudaMalloc does.
#define TSL_WORKSPACE_ALIGNMENT 256

typedef enum tsl_type {
  TSL_F64,
  TSL_F32,
  TSL_F16,
  TSL_BF16,
  TSL_F8E4M3,
  TSL_F8E5M2,
  TSL_I64,
  TSL_I32,
  TSL_I16,
  TSL_I8,
  TSL_U8,
  TSL_I4, // two to a byte along the last axis, low half first
  TSL_U4,
  TSL_BOOL, // one byte, 0 or 1
  TSL_U16,
  TSL_U32,
  TSL_F4E2M1, // two to a byte too
  TSL_F8E8M0, // a power of two
  TSL_UNKNOWN_TYPE = 255
} tsl_type;

// A view of device memory. It owns nothing, and need live only until the call that takes it returns.
typedef struct tsl_tensor {
  void *data; // element [0, 0, ...], aligned to its type
  tsl_type type;
  int32_t rank;
  const int64_t *shape;
  // In elements (half bytes for 4-bit types); 0 and negative strides are fine. NULL means dense and
  // row-major, where each row of a 4-bit type starts on a byte.
  const int64_t *strides;
} tsl_tensor;

typedef struct tsl_shape {
  int32_t rank;
  int64_t extents[TSL_MAX_RANK];
} tsl_shape;

// A cudaStream_t or CUstream. NULL is the legacy default stream.
typedef struct CUstream_st *tsl_stream;

typedef enum tsl_status {
  TSL_OK,
  TSL_ERROR_ARGUMENT,    // a wrong type, shape or pointer, an overlap, or a `require` that fails
  TSL_ERROR_WORKSPACE,   // the workspace is too small or misaligned
  TSL_ERROR_MODULE,      // a module is cut short, corrupt, or from a newer format
  TSL_ERROR_NO_DEVICE,   // there is no driver or no such GPU; one that cannot be opened is not this
  TSL_ERROR_UNSUPPORTED, // the GPU or its driver cannot run the module, or the launch is too large
  TSL_ERROR_DRIVER,      // the driver refused, or a kernel failed
  TSL_ERROR_MEMORY,      // out of host or device memory
  TSL_ERROR_FILE,        // a file cannot be read or written
  TSL_ERROR_SOURCE,      // a program does not compile
  TSL_ERROR_INTERNAL,    // a bug in Tessel
  TSL_ERROR_INTERRUPTED  // by tsl_options_interrupt
} tsl_status;

// Calls that can fail take a pointer to one of these, or NULL, and write to it only when they do fail.
typedef struct tsl_error {
  tsl_status status;
  char message[1020];
} tsl_error;

// The type that the fields of a DLDataType name, or TSL_UNKNOWN_TYPE.
static inline tsl_type tsl_type_from_dlpack(int code, int bits, int lanes) {
  // DLDataTypeCode and bits, in the order of tsl_type. Numbers, because older DLPack headers lack some names.
  static const uint8_t known[][2] = {{2, 64}, {2, 32}, {2, 16}, {4, 16}, {10, 8}, {12, 8},
                                     {0, 64}, {0, 32}, {0, 16}, {0, 8},  {1, 8},  {0, 4},
                                     {1, 4},  {6, 8},  {1, 16}, {1, 32}, {17, 4}, {14, 8}};
  for (int type = TSL_F64; type < (int)(sizeof known / sizeof *known); type++)
    if (lanes == 1 && known[type][0] == code && known[type][1] == bits)
      return (tsl_type)type;
  return TSL_UNKNOWN_TYPE;
}

// The work of TSL_FROM_DLPACK.
static inline tsl_tensor tsl_tensor_from_dlpack_fields(void *data, uint64_t byte_offset, int device_type,
                                                       tsl_type type, int32_t rank, const int64_t *shape,
                                                       const int64_t *strides) {
  bool reachable = device_type == 2 || device_type == 3 || device_type == 13; // CUDA, pinned, managed
  tsl_tensor tensor = {NULL, type, rank, shape, strides};
  if (data && reachable)
    tensor.data = (char *)data + byte_offset;
  return tensor;
}

// The tsl_tensor for a `const DLTensor *` of any DLPack version; it borrows the shape and strides. A type
// that Tessel lacks becomes TSL_UNKNOWN_TYPE, and memory that a GPU cannot reach NULL: a launch refuses both
// by name.
#define TSL_FROM_DLPACK(source)                                                                              \
  tsl_tensor_from_dlpack_fields(                                                                             \
      (source)->data, (source)->byte_offset, (int)(source)->device.device_type,                              \
      tsl_type_from_dlpack((source)->dtype.code, (source)->dtype.bits, (source)->dtype.lanes),               \
      (source)->ndim, (source)->shape, (source)->strides)

#endif
