// Stands in for sim/device.c in libtessel_rt, which leaves the simulator out.
#include "runtime/report.h"
#include "tessel/runtime.h"

__attribute__((weak)) tsl_status tsl_device_open_simulator(const char *arch, tsl_device **device,
                                                           tsl_error *error) {
  (void)arch;
  *device = NULL;
  return REFUSE(error, TSL_ERROR_UNSUPPORTED, "libtessel_rt has no simulator; link libtessel to use it");
}
