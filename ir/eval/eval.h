// The reference evaluator: runs a program on the host, slowly and directly, with floats as doubles.
// It rounds only where the program says so: at casts, outputs and declared intermediates.
#ifndef TESSEL_IR_EVAL_EVAL_H
#define TESSEL_IR_EVAL_EVAL_H

#include "ir/expr/ops.h"
#include "ir/loop/program.h"

// A tensor in the caller's memory. A scalar is one of rank 0; with no data, it takes its default.
// `type` says how the elements are stored. It may differ from the parameter's type, to which values are
// converted: so doubles can be passed for a bf16 input, and taken from a bf16 output.
typedef struct {
  void *data;
  Type type;
  int rank;
  int64_t shape[MAX_RANK];
  int64_t strides[MAX_RANK]; // in elements; for i4 and u4, in nibbles, the low one first
} HostTensor;

// Dense, row-major and zeroed, in the context's memory.
HostTensor host_tensor_create(Context *context, Type type, int rank, const int64_t *shape);
int64_t host_tensor_count(const HostTensor *tensor);
// The offset of the element that is at `position` in row-major order.
int64_t host_tensor_offset(const HostTensor *tensor, int64_t position);
// The value has the kind of the tensor's type.
Value host_tensor_load(const HostTensor *tensor, int64_t offset);
// Converts a value of the given kind to the tensor's type.
void host_tensor_store(const HostTensor *tensor, int64_t offset, Kind kind, Value value);

// Finds the sizes from the shapes of `arguments`, one for each parameter, then checks all shapes and
// requirements; a mismatch is the user's error. A rank of -1 marks an argument whose shape is not known yet.
// `sizes` has one item for each of the program's sizes: -1 to have it found, or a value to be held to.
void solve_sizes(Context *context, const Program *program, const HostTensor *arguments, int64_t *sizes);
// The value of an integer or bool that is made of sizes.
int64_t evaluate_size(Context *context, const Program *program, const int64_t *sizes, Expr *e);
// A tensor of the shape and type that a parameter has at these sizes.
HostTensor host_tensor_for(Context *context, const Program *program, const int64_t *sizes,
                           const Tensor *parameter);

typedef struct {
  bool no_rounding;       // floats are never rounded, as finite differences need
  bool zero_out_of_range; // such a read gives 0, as in compiled code, and is no error
} EvalOptions;

// Fills the outputs among `arguments`, which has one item for each parameter. It checks shapes and
// requirements first. If it fails, it has written nothing.
void evaluate_program(Context *context, const Program *program, const HostTensor *arguments,
                      EvalOptions options);

#endif
