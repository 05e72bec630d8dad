// The table of passes over a kernel. Those over the whole program are in simplify/rewrites.h.
#ifndef TESSEL_PASSES_MACHINE_PASSES_H
#define TESSEL_PASSES_MACHINE_PASSES_H

#include "ir/tile/tile.h"

typedef struct {
  const char *name;
  // Returns NULL, or why the schedule does not fit.
  const char *(*run)(Context *context, Kernel *kernel);
  bool gives_machine_ir; // from here on the machine verifier applies
} KernelPass;

extern const KernelPass kernel_passes[];
extern const int kernel_pass_count;

#endif
