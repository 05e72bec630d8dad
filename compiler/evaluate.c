// The reference evaluator behind the arguments of a launch.
#include "compiler/source.h"
#include "ir/eval/eval.h"
#include "runtime/leading.h"
#include "runtime/overlap.h"

#include <inttypes.h>

typedef struct {
  const tsl_argument *items;
  int count;
} Arguments;

static HostTensor host_scalar(Context *context, const Tensor *parameter, const tsl_argument *argument) {
  Kind kind = type_kind(parameter->type);
  if (argument->kind == TSL_ARGUMENT_NONE && parameter->fallback)
    return (HostTensor){.type = parameter->type};
  if (argument->kind == TSL_ARGUMENT_REAL && kind == KIND_FLOAT)
    return (HostTensor){.data = (void *)&argument->real, .type = TYPE_F64};
  if (argument->kind != TSL_ARGUMENT_INTEGER)
    fail(context, (Place){0}, "%s needs a scalar of type %s", parameter->name, type_name(parameter->type));
  if (kind != KIND_FLOAT &&
      (argument->integer < type_lowest(parameter->type) || argument->integer > type_highest(parameter->type)))
    fail(context, (Place){0}, "%s is %s, which cannot hold %" PRId64, parameter->name,
         type_name(parameter->type), argument->integer);
  return (HostTensor){.data = (void *)&argument->integer, .type = TYPE_I64};
}

static void check_tensor(Context *context, const Tensor *parameter, const tsl_argument *argument) {
  const tsl_tensor *tensor = &argument->tensor;
  if (argument->kind != TSL_ARGUMENT_TENSOR)
    fail(context, (Place){0}, "%s needs a tensor", parameter->name);
  if (tensor->type != (tsl_type)parameter->type)
    fail(context, (Place){0}, "%s must be %s, not %s", parameter->name, type_name(parameter->type),
         tsl_type_name(tensor->type));
  if (tensor->rank != parameter->shape.count)
    fail(context, (Place){0}, "%s must have rank %d, not %d", parameter->name, parameter->shape.count,
         tensor->rank);
  if (tensor->rank && !tensor->shape)
    fail(context, (Place){0}, "%s has no shape", parameter->name);
  bool is_empty = false;
  for (int axis = 0; axis < tensor->rank; axis++)
    is_empty |= tensor->shape[axis] <= 0;
  if (!tensor->data && !is_empty)
    fail(context, (Place){0}, "%s has no data", parameter->name);
}

static HostTensor host_tensor(Context *context, const Tensor *parameter, const tsl_argument *argument) {
  check_tensor(context, parameter, argument);
  const tsl_tensor *tensor = &argument->tensor;
  HostTensor host = {.data = tensor->data, .type = parameter->type, .rank = tensor->rank};
  uint64_t dense = 1;
  for (int axis = tensor->rank - 1; axis >= 0; axis--) {
    host.shape[axis] = tensor->shape[axis];
    host.strides[axis] = tensor->strides ? tensor->strides[axis] : (int64_t)dense;
    dense *= (uint64_t)tensor->shape[axis];
    dense = round_up(dense, type_per_byte(host.type));
  }
  return host;
}

static void check_overlap(Context *context, Tensors parameters, const HostTensor *tensors) {
  Footprint *views = NEW_ARRAY(context, Footprint, parameters.count);
  for (int k = 0; k < parameters.count; k++) {
    const Tensor *parameter = parameters.items[k];
    views[k] =
        (Footprint){0, 0, type_bits(parameter->type), tensors[k].rank, tensors[k].shape, tensors[k].strides};
    if (parameter->role != TENSOR_SCALAR && !footprint_measure(&views[k], (uintptr_t)tensors[k].data))
      fail(context, (Place){0}, "the shape and strides of %s span more than any memory", parameter->name);
  }
  for (int k = parameters.count - 1; k >= 0; k--) {
    const Tensor *parameter = parameters.items[k];
    for (int other = 0;
         (parameter->role == TENSOR_OUTPUT || parameter->is_updated) && other < parameters.count; other++)
      if (other == k ? footprint_repeats(&views[k]) : footprints_overlap(&views[k], &views[other]))
        fail(context, (Place){0}, "the %s %s overlaps %s; give it memory of its own",
             parameter->is_updated ? "updated input" : "output", parameter->name,
             other == k ? "itself" : parameters.items[other]->name);
  }
}

static PlanParameter *describe_parameters(Context *context, const Program *program) {
  PlanParameter *described = NEW_ARRAY(context, PlanParameter, program->parameters.count);
  for (int i = 0; i < program->parameters.count; i++) {
    const Tensor *tensor = program->parameters.items[i];
    described[i].facts = (tsl_parameter){.name = tensor->name,
                                         .type = (tsl_type)tensor->type,
                                         .rank = tensor->shape.count,
                                         .leading_axes = tensor->leading_axes};
  }
  return described;
}

// Gives the arguments the ranks of the program, which is lowered again if their strides need more leading
// axes.
static const tsl_argument *fold_leading_axes(const ChosenOp *op, const Program **program, Arguments given) {
  Call *call = op->call;
  Context *context = call->context;
  PlanParameter *parameters = describe_parameters(context, *program);
  CallAxes axes;
  tsl_error error;
  call_check(call, call_axes_find(&axes, parameters, given.items, given.count, true, &error), &error);
  if (axes.first < 0)
    return given.items;
  if (op->unit && call_axes_fewest(&axes) > parameters[axes.first].facts.leading_axes) {
    *program = lower_with_leading_axes(op, call_axes_fewest(&axes));
    parameters = describe_parameters(context, *program);
  }
  call_check(call, call_axes_check(&axes, parameters, parameters[axes.first].facts.leading_axes, &error),
             &error);
  tsl_argument *folded = NEW_ARRAY(context, tsl_argument, given.count);
  for (int i = 0; i < given.count; i++) {
    folded[i] = given.items[i];
    if (parameters[i].facts.leading_axes && folded[i].kind == TSL_ARGUMENT_TENSOR)
      folded[i].tensor =
          call_axes_fold(&axes, &parameters[i].facts, folded[i].tensor, NEW_ARRAY(context, int64_t, MAX_RANK),
                         NEW_ARRAY(context, int64_t, MAX_RANK));
  }
  return folded;
}

static void evaluate(Call *call, void *argument) {
  const Arguments *arguments = argument;
  Context *context = call->context;
  call_require(call, arguments->items, "arguments");
  ChosenOp op = choose_op(call);
  const Program *program = lower_chosen_op(&op);
  call->fault = TSL_ERROR_ARGUMENT;
  if (arguments->count != program->parameters.count)
    fail(context, (Place){0}, "%s takes %d arguments, not %d", program->name, program->parameters.count,
         arguments->count);
  const tsl_argument *folded = fold_leading_axes(&op, &program, *arguments);
  HostTensor *tensors = NEW_ARRAY(context, HostTensor, arguments->count);
  for (int i = 0; i < arguments->count; i++) {
    const Tensor *parameter = program->parameters.items[i];
    tensors[i] =
        (parameter->role == TENSOR_SCALAR ? host_scalar : host_tensor)(context, parameter, &folded[i]);
  }
  check_overlap(context, program->parameters, tensors);
  evaluate_program(context, program, tensors, (EvalOptions){0});
}

tsl_status tsl_evaluate(const tsl_source *source, const tsl_options *options, const tsl_argument *arguments,
                        int count, tsl_error *error) {
  return call_run(source, options, evaluate, &(Arguments){arguments, count}, error);
}
