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
} Binding;

// Memory for what a binding points to, on the stack unless the plan is too large.
typedef struct {
  void *heap;
  _Alignas(EncodedMap) unsigned char bytes[8192];
} BindingRoom;

static inline bool is_written(const PlanParameter *parameter) {
  return parameter->facts.role == TSL_OUTPUT || parameter->facts.role == TSL_UPDATED;
}

// End it whether or not this succeeds.
tsl_status binding_begin(Binding *binding, BindingRoom *room, const Plan *plan, tsl_error *error);
void binding_end(BindingRoom *room);
// Or begin it in the caller's memory: so many bytes, aligned as a tensor map is.
size_t binding_bytes(const Plan *plan);
void binding_place(Binding *binding, const Plan *plan, void *memory, tsl_error *error);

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
