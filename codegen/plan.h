// Turns a program's signature and its builds into the bytes of a module, for tsl_module_load.
//
// Sizes and parameters are matched by name, so each build may come from its own lowering of the program.
// With no builds, the module answers for shapes and requirements but cannot launch. Kernels with the same
// code are stored once. The same input gives the same bytes, and they have passed the loader's checks.
#ifndef TESSEL_CODEGEN_PLAN_H
#define TESSEL_CODEGEN_PLAN_H

#include "ir/tile/launch.h"

// The bytes live in the context.
const void *encode_module(Context *context, const Program *program, Build *const *builds, int build_count,
                          size_t *size);

#endif
