// A module that lies in a program's own constant data, as in a library made by `tslc build`.
// It is decoded by the first call that needs it, from whichever thread.
#ifndef TESSEL_RUNTIME_EMBEDDED_H
#define TESSEL_RUNTIME_EMBEDDED_H

#include "tessel/runtime.h"

#include <stdatomic.h>

typedef struct {
  const void *bytes;
  size_t size;
  _Atomic(tsl_module *) module;
} EmbeddedModule;

// NULL gives TSL_ARGUMENT_NONE.
tsl_argument embedded_tensor(const tsl_tensor *tensor);
tsl_argument embedded_real(double value);
tsl_argument embedded_integer(int64_t value);

// As the public functions, on the current context. Each of `shapes` is for one output, and may be NULL.
tsl_status embedded_launch(EmbeddedModule *embedded, const tsl_argument *arguments, int count,
                           void *workspace, size_t workspace_bytes, tsl_stream stream, tsl_error *error);
tsl_status embedded_workspace(EmbeddedModule *embedded, const tsl_argument *arguments, int count,
                              size_t *bytes, tsl_error *error);
tsl_status embedded_shapes(EmbeddedModule *embedded, const tsl_argument *arguments, int count,
                           tsl_shape *const *shapes, tsl_error *error);
tsl_status embedded_preload(EmbeddedModule *modules, int count, tsl_error *error);
void embedded_unload(EmbeddedModule *modules, int count);

#endif
