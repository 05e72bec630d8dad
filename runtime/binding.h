// One call's arguments, checked against a plan's signature and laid out as the inputs of its code.
#ifndef TESSEL_RUNTIME_BINDING_H
#define TESSEL_RUNTIME_BINDING_H

#include "runtime/driver.h"
#include "runtime/leading.h"
#include "runtime/overlap.h"
#include "runtime/plan.h"

typedef struct {
  const Plan *plan;
  const tsl_argument *arguments; // with the plan's ranks
  CallAxes axes;
  tsl_argument *folded;   // room for the arguments, if their leading axes must be joined,
  int64_t *folded_values; // and for their shapes and strides
  tsl_error *error;
  CodeEvaluator evaluator;
  int64_t *extents;      // at the slot of each stride, that axis's extent
  Footprint *footprints; // of each parameter, then of each buffer
  // Room for one kernel's parameters.
  EncodedMap *maps;
  void **parameters;
  uint64_t *addresses;
  // All of the above lies in `room`, unless the plan is too large for it.
  void *heap;
  _Alignas(EncodedMap) unsigned char room[8192];
} Binding;

// End it whether or not this succeeds.
tsl_status binding_begin(Binding *binding, const Plan *plan, tsl_error *error);
void binding_end(Binding *binding);

// Checks types and ranks, solves the sizes, and checks shapes and requirements. Outputs may be absent.
// `reads_strides` must be set if bind_memory follows.
tsl_status bind_shapes(Binding *binding, const tsl_argument *arguments, int count, bool reads_strides);
// Then writes the shape that a parameter has in this call, with the call's own leading axes.
tsl_status binding_call_shape(Binding *binding, const PlanParameter *parameter, tsl_shape *shape);
// Then takes the scalars, addresses and strides. Only a launch insists on pointers, and on every scalar.
tsl_status bind_memory(Binding *binding, bool launching);
// Then refuses an output that shares memory with itself or with any other argument.
tsl_status binding_check_overlap(const Binding *binding);
bool binding_has_work(const Binding *binding);
// Given the sizes' slots, writes one parameter's extents, which must be from 0 to EXTENT_LIMIT.
tsl_status binding_evaluate_shape(Binding *binding, const PlanParameter *parameter, int64_t *extents);

#endif
