// Translates one kernel's machine IR, statement by statement, into an LLVM function and the launch that runs
// it.
#ifndef TESSEL_CODEGEN_KERNEL_H
#define TESSEL_CODEGEN_KERNEL_H

#include "codegen/llvm.h"
#include "ir/tile/tile.h"

// The launch has all but its code and its zeroed tensors.
Launch *describe_launch(Context *context, const Kernel *kernel);
// Fills in the launch's arguments. The result goes to emitter_ptx.
Emitter *generate_kernel(Context *context, const Kernel *kernel, Launch *launch);

#endif
