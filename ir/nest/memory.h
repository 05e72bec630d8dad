// What one variant assumes about sizes and about how tensors lie in memory, and the guard that checks it.
#ifndef TESSEL_IR_NEST_MEMORY_H
#define TESSEL_IR_NEST_MEMORY_H

#include "ir/index/algebra.h"
#include "ir/loop/request.h"

typedef struct {
  Exprs strides;  // in elements
  int inner_axis; // the axis expected to vary fastest, whether or not its stride is known; -1 for none
  int alignment;  // known, in bytes, of the address and every stride but the inner one; 0 if none
} Placement;

typedef struct {
  Context *context;
  Facts *facts;
  Exprs guard; // all must hold
  Table placements;
  bool assumes_layout;
  Table settled;      // the conditions that have been assumed, or found to follow
  Table truths_about; // what memory_truths_about answers, for the first `sorted_truths` of the facts
  int sorted_truths;
} Memory;

typedef VECTOR(int) Positions;

// With `assume`, the arguments are taken to lie as the request hints, none is empty, and sizes are small
// enough for 32-bit arithmetic. Without, nothing is assumed, and the guard is true.
Memory *memory_create(Context *context, const Program *program, const Request *request,
                      const Typical *typical, bool assume);
void memory_assume(Memory *memory, Expr *condition);
// That no extent is 0, or too large for 32-bit arithmetic unless it typically is.
void memory_assume_modest(Memory *memory, const Typical *typical, const Tensor *tensor);
// That an argument is one run of bytes, if its layout is taken to be row-major; else it returns false.
bool memory_assume_dense(Memory *memory, Tensor *tensor);
// Where facts_assumed lists what bears on a subject: on a tensor, the truths that speak of its strides or its
// address; on the symbol of a size, those that speak of it and of nothing but sizes.
Positions memory_truths_about(Memory *memory, const void *subject);

// Intermediates are row-major, with rows padded to whole vectors.
const Placement *placement_of(Memory *memory, Tensor *tensor);
Expr *intermediate_bytes(Memory *memory, Tensor *tensor);
// Whether the inner axis is known to have stride 1.
bool has_unit_stride(Memory *memory, Tensor *tensor);
// The bytes of the widest aligned vector that lies wholly inside or outside the tensor.
int widest_vector(Memory *memory, Tensor *tensor);

#endif
