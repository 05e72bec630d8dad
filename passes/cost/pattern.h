// How the threads of a layout meet memory in one access. It is found by trying the subscripts, so windows,
// strides, quotients and gathers need no rules of their own.
#ifndef TESSEL_PASSES_COST_PATTERN_H
#define TESSEL_PASSES_COST_PATTERN_H

#include "passes/cost/flow.h"

typedef struct {
  double elements;     // distinct ones, of a thread
  double instructions; // of a thread
  double vector_bytes; // that one of those moves
  double lines;        // of the cache, that one instruction of a warp touches
  double sectors;      // likewise
  double tile_bytes;   // that the tile touches within the tensor, in whole sectors
  double first_byte;   // of the first element
  bool is_gather;
} Pattern;

// `layout` is NULL for TMA. A load may take whole vectors of which it needs only part.
Pattern probe_access(Flow *flow, Expr *access, const Layout *layout, bool is_load);

#endif
