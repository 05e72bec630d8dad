// Carries on from tile IR or machine IR that was read as text. Such text holds kernels but no launch plan, so
// it leads to PTX and not to a module. A fault is the user's error.
#ifndef TESSEL_COMPILER_KERNEL_TEXT_H
#define TESSEL_COMPILER_KERNEL_TEXT_H

#include "ir/tile/text.h"

// The pass must be the next one for this kernel.
void run_kernel_pass(Context *context, Kernel *kernel, const char *name);
// Runs all the passes that the kernels have yet to go through.
void run_remaining_passes(Context *context, Kernels kernels);

const char *kernels_text(Context *context, Kernels kernels);
// Both need kernels that have been through every pass.
const char *kernels_llvm(Context *context, Kernels kernels);
const char *kernels_ptx(Context *context, Kernels kernels);

#endif
