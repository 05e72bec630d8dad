// Makes a context current for the length of a call, and leaves the thread as it was found.
#ifndef TESSEL_RUNTIME_SCOPE_H
#define TESSEL_RUNTIME_SCOPE_H

#include "runtime/driver.h"
#include "tessel/runtime.h"

typedef struct {
  Driver *driver;
  uint64_t id; // of the context
  bool pushed;
} ContextScope;

tsl_status scope_enter(ContextScope *scope, const tsl_device *device, tsl_error *error);
// Enters the thread's current context. A thread that has not used CUDA yet has none, and gets the context
// that the stream or else the address belongs to.
tsl_status scope_enter_current(ContextScope *scope, Driver *driver, void *stream, DeviceAddress address,
                               tsl_error *error);
// Only after entering succeeded. Returns `status` if that is a failure, else how leaving went.
tsl_status scope_leave(ContextScope *scope, tsl_status status, tsl_error *error);

Driver *driver_retain(Driver *driver);
void driver_release(Driver *driver);

#endif
