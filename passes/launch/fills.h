// Finds the tensors that must hold zeros before a nest runs.
#ifndef TESSEL_PASSES_LAUNCH_FILLS_H
#define TESSEL_PASSES_LAUNCH_FILLS_H

#include "ir/nest/memory.h"
#include "ir/nest/nest.h"

// Returns those that the driver can fill, and may assume for that that an output is dense. For each of the
// others it adds to `clearing` a nest that must run first.
Tensors plan_fills(Memory *memory, const Nest *nest, Nests *clearing);

#endif
