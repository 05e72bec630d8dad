// Makes outputs of the small reductions that an op's gradient reads, such as each row's mean. A logsumexp
// becomes two, its maximum and its logarithm (see logsumexp.h).
//
// A gradient reads its op's outputs instead of computing them again. So the gradient of the result skips the
// passes over the data that those reductions took, for memory that is small beside an argument's.
#include "ir/loop/updates.h"
#include "passes/gradient/gradient.h"
#include "passes/gradient/private.h"
#include "passes/normal/logsumexp.h"

// Whether `shape` is what is left of `whole` after taking away at least one axis.
static bool is_reduced_from(Context *context, Exprs shape, Exprs whole) {
  Exprs spare = exprs_joined(context, whole, (Exprs){0});
  EACH (extent, shape)
    if (!remove_factor(&spare, *extent))
      return false;
  return spare.count > 0;
}

// An axis of a fixed, short length, such as the groups of a norm, hardly adds to the size.
static bool is_small(Context *context, const Program *program, const Tensor *tensor) {
  enum { SHORT_AXIS = 64 };
  Exprs others = {0};
  int64_t fixed = 1;
  EACH (extent, tensor->shape) {
    if ((*extent)->op == OP_CONSTANT && (*extent)->integer <= SHORT_AXIS / larger(fixed, 1))
      fixed *= (*extent)->integer;
    else
      PUSH(context, others, *extent);
  }
  EACH (parameter, program->parameters) {
    if (is_reduced_from(context, others, (*parameter)->shape) &&
        tensor->shape.count < (*parameter)->shape.count)
      return true;
  }
  return false;
}

// Gives each reduction a definition, and lists those that could be saved.
static Tensors list_statistics(Context *context, Program *program) {
  expand_copies(context, program);
  Program written = *program;
  program->definitions = (Definitions){0};
  Gradient gradient = {.context = context, .program = program, .facts = program_facts(context, &written)};
  EACH (group, definition_groups(context, written.definitions))
    add_forward_group(&gradient, *group);
  part_logsumexps_for_saving(context, program);
  Tensors statistics = {0};
  EACH (definition, program->definitions) {
    Tensor *tensor = (*definition)->tensor;
    Expr *value = (*definition)->value;
    if (tensor->role == TENSOR_INTERMEDIATE && !tensor->declared && type_kind(tensor->type) == KIND_FLOAT &&
        (value->op == OP_REDUCE || without_finite_test(value) != value) && !(*definition)->step &&
        is_small(context, program, tensor))
      PUSH(context, statistics, tensor);
  }
  return statistics;
}

static void make_output(Context *context, Program *program, Tensor *tensor) {
  tensor->role = TENSOR_OUTPUT;
  tensor->declared = true;
  EACH (parameter, program->parameters)
    if ((*parameter)->leading_axes == 1 && tensor->shape.count &&
        tensor->shape.items[0] == (*parameter)->shape.items[0])
      tensor->leading_axes = 1;
  PUSH(context, program->parameters, tensor);
}

static Tensors float_parameters(Context *context, const Program *program, TensorRole role) {
  Tensors found = {0};
  EACH (parameter, program->parameters) {
    if ((*parameter)->role == role && type_kind((*parameter)->type) == KIND_FLOAT)
      PUSH(context, found, *parameter);
  }
  return found;
}

void save_statistics(Context *context, Program *program, Program *twin) {
  if (program->updates.count)
    return;
  Tensors inputs = float_parameters(context, twin, TENSOR_INPUT);
  Tensors outputs = float_parameters(context, twin, TENSOR_OUTPUT);
  Tensors statistics = list_statistics(context, program), offered = list_statistics(context, twin);
  ENSURE(context, statistics.count == offered.count);
  if (!offered.count || !inputs.count || !outputs.count)
    return;
  EACH (tensor, offered)
    make_output(context, twin, *tensor);
  Table read =
      definitions_reads(context, differentiate_program(context, twin, inputs, outputs)->definitions, 0);
  for (int i = 0; i < offered.count; i++)
    if (table_get(&read, offered.items[i]))
      make_output(context, program, statistics.items[i]);
}
