// The files that --out names, and saving a workload's outputs to them.
#ifndef TESSEL_CLI_DESTINATIONS_H
#define TESSEL_CLI_DESTINATIONS_H

#include "cli/workload.h"

// One file, with the outputs that go into it.
typedef struct {
  Words paths;   // several for the hard links of one file
  Words tensors; // their names in a safetensors file; none for a .npy file
  VECTOR(Array *) arrays;
} Destination;
typedef VECTOR(Destination) Destinations;

// Fails now, before the work, on whatever would be lost by saving.
Destinations plan_destinations(Invocation *call, const Workload *workload);
// No file is replaced until all are written.
void save_outputs(Context *context, Destinations destinations);

#endif
