// Elapsed time, for timing passes and keeping to budgets.
#ifndef TESSEL_SUPPORT_CLOCK_H
#define TESSEL_SUPPORT_CLOCK_H

#include <time.h>

// From any fixed start. It never goes back.
static inline double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif
