// Spreads a pass over a large array among the processors.
#ifndef TESSEL_CLI_PARALLEL_H
#define TESSEL_CLI_PARALLEL_H

#include <stdint.h>

#define MOST_SLICES 16

// The processors that this process may use, up to MOST_SLICES.
int usable_processors(void);

typedef struct {
  int number;
  int64_t first, end;
} Slice;

// Cuts the positions from `first` up to `end` into slices, the same on every machine, and returns how many.
// `work` runs on several at once, so it must not allocate or fail.
int for_each_slice(int64_t first, int64_t end, void (*work)(void *state, Slice slice), void *state);

#endif
