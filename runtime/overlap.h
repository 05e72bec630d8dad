// Whether strided views share memory. Views that only interleave, such as two column ranges of one matrix,
// do not. The answer is exact, but for strides so irregular that the search gives up and says "yes".
#ifndef TESSEL_RUNTIME_OVERLAP_H
#define TESSEL_RUNTIME_OVERLAP_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  uint64_t low, high; // the bytes that it spans, `high` excluded; equal if it has no elements
  int bits;           // of an element
  int rank;
  const int64_t *shape, *strides;
} Footprint;

// Sets `low` and `high` for a view whose first element is at `address`. Fails if no memory is that large.
bool footprint_measure(Footprint *footprint, uint64_t address);
bool footprints_overlap(const Footprint *a, const Footprint *b);
// Whether two elements of one view have the same address.
bool footprint_repeats(const Footprint *footprint);

#endif
