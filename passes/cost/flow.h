// Runs the control flow of a kernel for a few of its tiles, at the typical sizes, to learn how often each
// body runs. Where data decides, the geometry's expectation stands in.
#ifndef TESSEL_PASSES_COST_FLOW_H
#define TESSEL_PASSES_COST_FLOW_H

#include "ir/tile/tile.h"
#include "passes/cost/geometry.h"

typedef struct {
  Context *context;
  const Geometry *geometry;
  const Kernel *kernel;
  Table values;  // of symbols
  Table counts;  // of loops and tests
  bool saw_data; // in the values that were asked for since this was cleared
  int steps_left;
  double edges;    // in a loop over windows, the share of its steps that need masks; else 0
  Table from_data; // the bound indices whose values rest on data
} Flow;

Flow flow_of(Context *context, const Geometry *geometry, const Kernel *kernel);
// How often the body of a loop or a test runs, on average, each time that it is reached.
double body_runs(const Flow *flow, const Statement *s);

// A symbol that was never set is 0. What is read from memory differs widely from element to element.
void flow_set(Flow *flow, Expr *symbol, int64_t value);
int64_t flow_value(Flow *flow, Expr *e);
// The survey's axis for an axis of the kernel or a counter of its tiles; -1 if there is none.
int survey_axis(const Flow *flow, const Expr *symbol);

#endif
