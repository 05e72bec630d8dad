// One call on its way to the device: the steps that a single launch and a list's items share.
#ifndef TESSEL_RUNTIME_EXECUTION_H
#define TESSEL_RUNTIME_EXECUTION_H

#include "runtime/binding.h"
#include "runtime/module.h"

#define WORKSPACE_LIMIT ((int64_t)1 << 60)

typedef struct {
  tsl_module *module;
  Residence *residence;
  const PlanBuild *build;
  const PlanVariant *variant;
  uint64_t workspace;   // its address
  size_t given, needed; // of its bytes
  Binding binding;
} Execution;

// Where work is queued.
typedef struct {
  tsl_device *device; // NULL for the thread's current context
  tsl_stream stream;
  ContextScope scope;
  bool follows_kernel; // the last thing queued was one
} Destination;

// Makes the right context current for a call that is bound. Leave its scope if this succeeds.
tsl_status destination_enter(Destination *to, const Execution *run);
tsl_status destination_clear(Destination *to, DeviceAddress low, DeviceAddress high, tsl_error *error);

// Finds what the module knows of the destination's context, which the rest of these need.
tsl_status execution_settle(Execution *run, const Destination *to);
bool execution_may_use(const Execution *run, const PlanBuild *build);
// Chooses the variant, places its buffers from `workspace` on, and sets `needed`.
tsl_status execution_lay_out(Execution *run);
tsl_status execution_check_workspace(const Execution *run);
// Works out all that the launches need, and loads their kernels. After it only the driver can fail.
tsl_status execution_prepare(Execution *run);
// Points the binding's `parameters` at the values of a launch's arguments.
tsl_status execution_gather(Execution *run, Driver *driver, const PlanLaunch *launch);
tsl_status execution_queue(const Execution *run, Destination *to, const PlanLaunch *launch, int64_t blocks,
                           void **parameters);
// Consecutive launches with the same steps form a loop. Returns the end of the one that starts at `first`.
const PlanLaunch *loop_end(const PlanVariant *variant, const PlanLaunch *first);

#endif
