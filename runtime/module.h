// A loaded module: its plan, which never changes, and the kernels that it has loaded into each context so
// far.
#ifndef TESSEL_RUNTIME_MODULE_H
#define TESSEL_RUNTIME_MODULE_H

#include "runtime/maps.h"
#include "runtime/plan.h"
#include "runtime/scope.h"

typedef struct {
  DriverModule *image;
  _Atomic(DriverFunction *) function; // NULL until it is ready to launch
} LoadedKernel;

// What a module knows of one context.
typedef struct Residence {
  struct Residence *next;
  Driver *driver;
  uint64_t context_id;
  DeviceProperties properties;
  int32_t rank; // of the builds that suit the device best: see build_rank
  RecentMaps maps;
  LoadedKernel kernels[];
} Residence;

// Launches read the atomics without the lock, which only those who add to them take.
struct tsl_module {
  Plan plan;
  const void *bytes;
  size_t size;
  void *owned_bytes;
  atomic_int lock;        // 0, or the id of the process in which a thread holds it
  _Atomic(Driver *) cuda; // for launches that name no device
  _Atomic(Residence *) residences;
};

// The bytes must be aligned to FORMAT_ALIGNMENT, and outlive the module.
tsl_status module_create(const void *bytes, size_t size, tsl_module **module, tsl_error *error);
tsl_status module_cuda_driver(tsl_module *module, Driver **driver, tsl_error *error);
// These two need the scope's context to be current. The first fails if no build runs on its device.
tsl_status module_residence(tsl_module *module, const ContextScope *scope, Residence **residence,
                            tsl_error *error);
tsl_status module_load_kernel(tsl_module *module, Residence *residence, const PlanBuild *build,
                              int32_t kernel, tsl_error *error);
// 0 if the build cannot run on the device; otherwise the higher, the better it uses it.
int32_t build_rank(const PlanBuild *build, const DeviceProperties *properties);

#endif
