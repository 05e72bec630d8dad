// Finds the most registers that hold values at once, in one walk over structured code from start to end.
#ifndef TESSEL_PASSES_COST_LIVENESS_H
#define TESSEL_PASSES_COST_LIVENESS_H

#include "support/table.h"
#include "support/vector.h"

// Only `context` needs to be set. A value is any pointer.
typedef struct {
  Context *context;
  VECTOR(double) registers; // that are in use after each statement so far
  Table lives;
  VECTOR(struct Life *) all;
} Liveness;

// Each statement says what it reads, then what it writes, and then ends.
void value_read(Liveness *liveness, const void *value, double registers);
void value_written(Liveness *liveness, const void *value, double registers);
// `own` registers hold something until the next statement only.
void statement_ended(Liveness *liveness, double own);
// `start` is the count of `registers` when the loop's body began.
void loop_ended(Liveness *liveness, int start);
double most_live(const Liveness *liveness);

#endif
