// Just enough CUDA for the examples, so that they build with no toolkit. A real program would use cudaMalloc,
// cudaStreamCreate and the rest, and pass the same pointers and streams. Include a library's header first.
#ifndef EXAMPLE_GPU_H
#define EXAMPLE_GPU_H

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint16_t bf16;

static inline _Noreturn void give_up(const char *message) {
  (void)fprintf(stderr, "%s\n", message);
  exit(1);
}

typedef void (*AnyFunction)(void);

static inline AnyFunction driver_function(const char *name) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *address = driver ? dlsym(driver, name) : NULL;
  if (!address)
    give_up(dlerror());
  AnyFunction function;
  memcpy((void *)&function, (const void *)&address, sizeof function);
  return function;
}

static inline void check_cuda(const char *name, int result) {
  if (result == 0)
    return;
  (void)fprintf(stderr, "%s failed with CUDA error %d\n", name, result);
  exit(1);
}

// CUDA(cuName, (parameter types), arguments...) calls the driver, and exits if that fails.
#define CUDA(name, types, ...) check_cuda(#name, ((int(*) types)driver_function(#name))(__VA_ARGS__))

// Makes the first GPU current, and returns a new stream that does not wait for the default one.
static inline struct CUstream_st *gpu_start(void) {
  void *context;
  struct CUstream_st *stream;
  CUDA(cuInit, (unsigned), 0);
  CUDA(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
  CUDA(cuCtxSetCurrent, (void *), context);
  CUDA(cuStreamCreate, (struct CUstream_st **, unsigned), &stream, 1);
  return stream;
}

static inline void gpu_wait(void *stream) {
  CUDA(cuStreamSynchronize, (void *), stream);
}

static inline void *gpu_allocate(size_t bytes) {
  void *memory = NULL;
  if (bytes > 0)
    CUDA(cuMemAlloc_v2, (void **, size_t), &memory, bytes);
  return memory;
}

static inline void gpu_free(void *memory) {
  if (memory)
    CUDA(cuMemFree_v2, (void *), memory);
}

static inline void *gpu_copy_of(const void *host, size_t bytes) {
  void *memory = gpu_allocate(bytes);
  CUDA(cuMemcpyHtoD_v2, (void *, const void *, size_t), memory, host, bytes);
  gpu_wait(NULL);
  return memory;
}

static inline void *host_allocate(size_t bytes) {
  void *memory = calloc(bytes ? bytes : 1, 1);
  if (!memory)
    give_up("out of memory");
  return memory;
}

static inline void *host_copy_of(void *memory, size_t bytes) {
  void *host = host_allocate(bytes);
  CUDA(cuMemcpyDtoH_v2, (void *, void *, size_t), host, memory, bytes);
  return host;
}

static inline float from_bf16(bf16 value) {
  uint32_t bits = (uint32_t)value << 16;
  float result;
  memcpy(&result, &bits, sizeof result);
  return result;
}

static inline bf16 to_bf16(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (bf16)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

// Uniform from -scale to scale.
static inline bf16 *random_bf16(size_t count, float scale, uint64_t *seed) {
  bf16 *values = host_allocate(count * sizeof *values);
  for (size_t k = 0; k < count; k++) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    values[k] = to_bf16(scale * ((float)(*seed >> 40) / (1 << 23) - 1));
  }
  return values;
}

#endif
