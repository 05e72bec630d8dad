// Turns the features of a kernel into time, at the rates of a target. One formula serves every kernel.
//
// A multiprocessor works through its tiles. A tile has a steady part, in which dots, the elementwise work
// between them and the copies that run ahead overlap as a pipeline; a kernel without dots has none. The rest
// of the tile takes the longer of what it asks of each unit, and its waits, which resident blocks share.
// Memory serves all multiprocessors at once.
#ifndef TESSEL_PASSES_COST_PRICE_H
#define TESSEL_PASSES_COST_PRICE_H

#include "passes/cost/features.h"
#include "target/target.h"

#define SCHEDULERS 4 // instructions that a multiprocessor issues in a cycle, each for one warp

typedef struct {
  double us;         // of one launch by itself; INFINITY if there can be none
  const char *limit; // what takes most of that, in words
} Price;

Price price_of(const Target *target, const Features *features);
// What a kernel saves by being launched while the one before it runs.
double overlapped_launch_us(const Target *target);
// The registers that a thread could take beside those that it needs; negative if it spills.
double spare_registers(const Target *target, const Features *features);
// Whether its dots run back to back, from step to step.
bool streams_dots(const Features *features);

#endif
