// Devices, and the context in which a call runs.
#ifndef TESSEL_RUNTIME_DEVICE_H
#define TESSEL_RUNTIME_DEVICE_H

#include "runtime/driver.h"
#include "tessel/runtime.h"

struct tsl_device {
  Driver *driver;
  DriverContext *context;
  int ordinal;
  bool follows_thread; // prefers the current context, if that is on this GPU
  DeviceProperties properties;
  tsl_device_info info;
};

// Takes over the caller's reference to `driver`, even if it fails.
tsl_status device_open(Driver *driver, int ordinal, bool simulated, tsl_device **device, tsl_error *error);

#endif
