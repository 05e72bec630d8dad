// Takes scheduled nests through the kernel passes and LLVM: each distinct one once, on all threads.
#ifndef TESSEL_COMPILER_KERNELS_H
#define TESSEL_COMPILER_KERNELS_H

#include "compiler/pipeline.h"
#include "passes/search/search.h"

// What is left of a kernel when its IR is gone.
typedef struct {
  Launch *launch;
  Tensors overwritable; // see passes/launch/graph.h
  bool tensor_cores, tma, float_atomics;
} BuiltKernel;

typedef struct {
  Setting setting;
  const Scheduled *scheduled;
  const char *name; // unless an earlier order is for the same kernel, whose name it then has
  bool starts_early, serves_list;
  int entry;                // equal kernels share their code only if they agree in this too
  const Observer *observer; // or NULL; it sees each distinct kernel once, in order, on the calling thread
  BuiltKernel built;        // the result
} KernelOrder;
typedef VECTOR(KernelOrder *) KernelOrders;

// With `skip_code`, launches have neither PTX nor arguments.
void build_kernels(Context *context, KernelOrders orders, bool skip_code);

#endif
