// Launches and times a workload on a GPU or the simulator. Devices and their memory go with the context.
#ifndef TESSEL_CLI_DEVICE_H
#define TESSEL_CLI_DEVICE_H

#include "cli/workload.h"
#include "support/clock.h"

// The one that --device names. By default the GPU; else, if `may_simulate`, the simulator, which it says.
tsl_device *open_device(Invocation *call, bool may_simulate);
// A usage error unless --device is absent or names a GPU or the simulator.
void check_device_flag(Invocation *call);
// Fails if Tessel has no target for it.
const char *device_arch(Invocation *call, const tsl_device *device);
// Adds the device's card and its arch, unless flags settle them.
void default_to_device(Invocation *call, tsl_options *options, const tsl_device *device);

// A workload's arguments in device memory.
typedef struct {
  Invocation *call;
  tsl_device *device;
  const Workload *workload;
  Array **originals; // of each updated input; else NULL
  tsl_argument *arguments;
  const tsl_module *module; // the one that last ran
  void *workspace;
  size_t workspace_bytes;
  void *flush_buffer;
} Stage;

Stage *stage_create(Invocation *call, tsl_device *device, const Workload *workload);
// Runs the module once, over outputs filled with rubbish, and copies the outputs to those of `results`.
void stage_run(Stage *stage, const tsl_module *module, const Workload *results);

typedef struct {
  double median, least; // in microseconds
  int launches;
} Timing;

// Times the module that last ran, for about `seconds`, with the L2 cache flushed before each launch.
Timing stage_time(Stage *stage, double seconds);

#endif
