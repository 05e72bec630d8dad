#include "runtime/call.h"

#include "runtime/report.h"
#include "support/number.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define WRONG_ARGUMENT(call, ...) REFUSE((call)->error, TSL_ERROR_ARGUMENT, __VA_ARGS__)

tsl_status call_begin(Call *call, const Plan *plan, tsl_error *error) {
  size_t memories = (size_t)plan->parameters.count + (size_t)plan->buffers;
  size_t words = (size_t)plan->constants + 2 * (size_t)plan->inputs + (size_t)plan->results;
  size_t bytes = (size_t)plan->maps * sizeof(EncodedMap) + memories * sizeof(Footprint) +
                 (size_t)plan->arguments * (sizeof(void *) + sizeof(uint64_t)) + words * sizeof(int64_t);
  call->heap = NULL;
  if (bytes > sizeof call->room) {
    call->heap = aligned_alloc(_Alignof(EncodedMap), (size_t)round_up((int64_t)bytes, _Alignof(EncodedMap)));
    if (!call->heap)
      return REFUSE(error, TSL_ERROR_MEMORY, "out of memory");
  }
  call->plan = plan;
  call->error = error;
  call->maps = call->heap ? call->heap : (void *)call->room;
  call->footprints = (Footprint *)(call->maps + plan->maps);
  call->parameters = (void **)(call->footprints + memories);
  call->addresses = (uint64_t *)(call->parameters + plan->arguments);
  call->extents = (int64_t *)(call->addresses + plan->arguments);
  call->evaluator =
      (Evaluator){.values = call->extents + plan->inputs + plan->constants, .inputs = plan->inputs};
  memset(call->evaluator.values, 0, (size_t)plan->inputs * sizeof(int64_t));
  evaluator_start(&call->evaluator, &plan->code);
  return TSL_OK;
}

void call_end(Call *call) {
  free(call->heap);
}

static void describe_axes(const Call *call, const tsl_parameter *parameter) {
  for (int axis = 0; axis < parameter->rank; axis++)
    extend_failure(call->error, "%s%s", axis ? ", " : " (", parameter->axes[axis]);
  extend_failure(call->error, "%s", parameter->rank ? ")" : "");
}

static tsl_status check_tensor(const Call *call, const tsl_parameter *parameter, const tsl_tensor *tensor) {
  const char *name = parameter->name;
  if (tensor->type != parameter->type)
    return WRONG_ARGUMENT(call, "%s has type %s, but must have type %s", name,
                          (unsigned)tensor->type <= TSL_BOOL ? type_name((Type)tensor->type) : "unknown",
                          type_name((Type)parameter->type));
  if (tensor->rank != parameter->rank) {
    describe_failure(call->error, TSL_ERROR_ARGUMENT, "%s has rank %d, but must have rank %d", name,
                     tensor->rank, parameter->rank);
    describe_axes(call, parameter);
    return TSL_ERROR_ARGUMENT;
  }
  if (tensor->rank > 0 && !tensor->shape)
    return WRONG_ARGUMENT(call, "the shape of %s is NULL", name);
  for (int axis = 0; axis < tensor->rank; axis++)
    if ((uint64_t)tensor->shape[axis] > (uint64_t)EXTENT_LIMIT)
      return WRONG_ARGUMENT(call, "axis %d of %s has size %" PRId64 ", but a size must be from 0 to 2^40",
                            axis, name, tensor->shape[axis]);
  return TSL_OK;
}

static tsl_status check_argument(const Call *call, const tsl_parameter *parameter,
                                 const tsl_argument *argument) {
  if (parameter->role == TSL_SCALAR || (parameter->role == TSL_OUTPUT && argument->kind == TSL_ARGUMENT_NONE))
    return TSL_OK;
  if (argument->kind == TSL_ARGUMENT_NONE)
    return WRONG_ARGUMENT(call, "the input %s is missing", parameter->name);
  if (argument->kind != TSL_ARGUMENT_TENSOR)
    return WRONG_ARGUMENT(call, "%s must be a tensor, not a number", parameter->name);
  return check_tensor(call, parameter, &argument->tensor);
}

static tsl_status solve_size(Call *call, const PlanSize *size, int64_t *value) {
  const tsl_parameter *parameter = &call->plan->parameters.items[size->facts.parameter].facts;
  const tsl_argument *argument = &call->arguments[size->facts.parameter];
  int axis = size->facts.axis;
  if (argument->kind != TSL_ARGUMENT_TENSOR)
    return WRONG_ARGUMENT(call, "no input gives the size %s; pass the output %s, or fix %s when compiling",
                          size->facts.name, parameter->name, size->facts.name);
  int64_t extent = argument->tensor.shape[axis], rest;
  bool solved = !__builtin_sub_overflow(extent, evaluator_value(&call->evaluator, size->offset), &rest);
  *value = size->scale == 1 ? rest : floor_divide(rest, size->scale);
  if (!solved || (size->scale != 1 && floor_modulo(rest, size->scale) != 0))
    return WRONG_ARGUMENT(call, "axis %d of %s has size %" PRId64 ", which is not %s for any whole %s", axis,
                          parameter->name, extent, parameter->axes[axis], size->facts.name);
  if ((uint64_t)*value > (uint64_t)EXTENT_LIMIT)
    return WRONG_ARGUMENT(
        call, "axis %d of %s has size %" PRId64 " and must be %s, which makes %s = %" PRId64 ", %s", axis,
        parameter->name, extent, parameter->axes[axis], size->facts.name, *value,
        *value < 0 ? "a negative size" : "more than 2^40");
  return TSL_OK;
}

static tsl_status refuse_extent(const Call *call, const PlanParameter *parameter, int axis, int64_t given,
                                int64_t wanted) {
  const Plan *plan = call->plan;
  Slot slot = parameter->extents[axis];
  describe_failure(call->error, TSL_ERROR_ARGUMENT,
                   "axis %d of %s has size %" PRId64 ", but must be %s%s%" PRId64, axis,
                   parameter->facts.name, given, slot < 0 ? "" : parameter->facts.axes[axis],
                   slot < 0 ? "" : " = ", wanted);
  if (slot >= SLOT_FIRST_SIZE && slot < SLOT_FIRST_SIZE + plan->sizes.count) {
    const tsl_size *size = &plan->sizes.items[slot - SLOT_FIRST_SIZE].facts;
    extend_failure(call->error, " (from axis %d of %s)", size->axis,
                   plan->parameters.items[size->parameter].facts.name);
  }
  return TSL_ERROR_ARGUMENT;
}

tsl_status call_evaluate_shape(Call *call, const PlanParameter *parameter, int64_t *extents) {
  for (int axis = 0; axis < parameter->facts.rank; axis++) {
    extents[axis] = evaluator_value(&call->evaluator, parameter->extents[axis]);
    if ((uint64_t)extents[axis] > (uint64_t)EXTENT_LIMIT)
      return WRONG_ARGUMENT(call, "axis %d of %s would have size %s = %" PRId64 ", which is %s", axis,
                            parameter->facts.name, parameter->facts.axes[axis], extents[axis],
                            extents[axis] < 0 ? "negative" : "more than 2^40");
  }
  return TSL_OK;
}

static tsl_status check_shapes(Call *call, tsl_role role) {
  for (int32_t k = 0; k < call->plan->parameters.count; k++) {
    const PlanParameter *parameter = &call->plan->parameters.items[k];
    const tsl_argument *argument = &call->arguments[k];
    if (parameter->facts.role != role)
      continue;
    int64_t *extents = call->extents + parameter->address + 1;
    TRY(call_evaluate_shape(call, parameter, extents));
    for (int axis = 0; argument->kind == TSL_ARGUMENT_TENSOR && axis < parameter->facts.rank; axis++)
      if (argument->tensor.shape[axis] != extents[axis])
        return refuse_extent(call, parameter, axis, argument->tensor.shape[axis], extents[axis]);
  }
  return TSL_OK;
}

static tsl_status refuse_requirement(const Call *call, const PlanRequirement *requirement) {
  describe_failure(call->error, TSL_ERROR_ARGUMENT, "%s", requirement->message);
  EACH_ITEM (size, requirement->sizes)
    extend_failure(call->error, "%s%s = %" PRId64, size == requirement->sizes.items ? "; here " : ", ",
                   call->plan->sizes.items[*size].facts.name,
                   call->evaluator.values[SLOT_FIRST_SIZE + *size]);
  return TSL_ERROR_ARGUMENT;
}

tsl_status call_bind_shapes(Call *call, const tsl_argument *arguments, int count) {
  const Plan *plan = call->plan;
  if (count != plan->parameters.count || !arguments)
    return WRONG_ARGUMENT(call, "expected %d arguments, outputs included, but got %d", plan->parameters.count,
                          arguments ? count : 0);
  call->arguments = arguments;
  for (int k = 0; k < count; k++)
    TRY(check_argument(call, &plan->parameters.items[k].facts, &arguments[k]));
  for (int32_t k = 0; k < plan->sizes.count; k++)
    TRY(solve_size(call, &plan->sizes.items[k], &call->evaluator.values[SLOT_FIRST_SIZE + k]));
  // A broken requirement explains more than the odd output shape that follows from it.
  TRY(check_shapes(call, TSL_INPUT));
  EACH_ITEM (requirement, plan->requirements)
    if (!evaluator_value(&call->evaluator, requirement->condition))
      return refuse_requirement(call, requirement);
  return check_shapes(call, TSL_OUTPUT);
}

static tsl_status bind_scalar(const Call *call, const tsl_parameter *parameter, const tsl_argument *argument,
                              int64_t *value) {
  Type type = (Type)parameter->type;
  bool absent = argument->kind == TSL_ARGUMENT_NONE;
  if (!absent && argument->kind != TSL_ARGUMENT_REAL && argument->kind != TSL_ARGUMENT_INTEGER)
    return WRONG_ARGUMENT(call, "%s must be a number, not a tensor", parameter->name);
  if (type_kind(type) == KIND_FLOAT) {
    double real = parameter->default_real;
    if (!absent)
      real = argument->kind == TSL_ARGUMENT_REAL ? argument->real : (double)argument->integer;
    *value = (int64_t)float_to_bits(TYPE_F64, round_to_type(type, real));
    return TSL_OK;
  }
  if (argument->kind == TSL_ARGUMENT_REAL)
    return WRONG_ARGUMENT(call, "%s has type %s, so it must be an integer, not a float", parameter->name,
                          type_name(type));
  *value = absent ? parameter->default_integer : argument->integer;
  if (*value < type_lowest(type) || *value > type_highest(type))
    return WRONG_ARGUMENT(call, "%s is %" PRId64 ", which its type %s cannot hold", parameter->name, *value,
                          type_name(type));
  return TSL_OK;
}

static void set_dense_strides(const Footprint *view, int64_t *strides) {
  int64_t stride = 1;
  for (int axis = view->rank - 1; axis >= 0; axis--) {
    strides[axis] = stride;
    if (__builtin_mul_overflow(stride, larger(view->shape[axis], 1), &stride))
      stride = INT64_MAX - 1; // footprint_measure refuses it, if it matters
    stride += view->bits == 4 ? stride % 2 : 0;
  }
}

// The stride of an axis with one element means nothing, and frameworks leave anything there. Give it the
// value that guards hope for: 1 if it may be the contiguous axis, else 0.
static void settle_idle_strides(const Footprint *view, int64_t *strides) {
  bool has_contiguous = false;
  for (int axis = 0; axis < view->rank; axis++)
    has_contiguous |= view->shape[axis] > 1 && strides[axis] == 1;
  for (int axis = 0; axis < view->rank; axis++)
    if (view->shape[axis] <= 1)
      strides[axis] = axis == view->rank - 1 || (!has_contiguous && strides[axis] == 1);
}

static tsl_status bind_tensor(Call *call, int index, bool launching) {
  const PlanParameter *parameter = &call->plan->parameters.items[index];
  const char *name = parameter->facts.name;
  const tsl_tensor *tensor =
      call->arguments[index].kind == TSL_ARGUMENT_TENSOR ? &call->arguments[index].tensor : NULL;
  if (launching && !tensor)
    return WRONG_ARGUMENT(call, "the output %s is missing", name);
  int64_t *values = call->evaluator.values + parameter->address;
  Footprint *view = &call->footprints[index];
  *view = (Footprint){.bits = type_bits((Type)parameter->facts.type),
                      .rank = parameter->facts.rank,
                      .shape = call->extents + parameter->address + 1,
                      .strides = values + 1};
  uint64_t address = tensor ? (uintptr_t)tensor->data : 0;
  values[0] = (int64_t)address;
  if (tensor && tensor->strides)
    for (int axis = 0; axis < view->rank; axis++)
      values[1 + axis] = tensor->strides[axis];
  else
    set_dense_strides(view, values + 1);
  settle_idle_strides(view, values + 1);
  if (!footprint_measure(view, address))
    return WRONG_ARGUMENT(call, "the shape and strides of %s span more than any memory", name);
  if (view->low == view->high)
    return TSL_OK;
  if (launching && address == 0)
    return WRONG_ARGUMENT(call, "%s has no device memory: its pointer is NULL", name);
  if (view->bits > 8 && (address & (uint64_t)(view->bits / 8 - 1)) != 0)
    return WRONG_ARGUMENT(call, "%s is at address 0x%" PRIx64 ", but %s elements must be aligned to %d bytes",
                          name, address, type_name((Type)parameter->facts.type), view->bits / 8);
  return TSL_OK;
}

tsl_status call_bind_memory(Call *call, bool launching) {
  for (int32_t k = 0; k < call->plan->parameters.count; k++) {
    const PlanParameter *parameter = &call->plan->parameters.items[k];
    if (parameter->facts.role != TSL_SCALAR) {
      TRY(bind_tensor(call, k, launching));
      continue;
    }
    if (launching && call->arguments[k].kind == TSL_ARGUMENT_NONE && !parameter->facts.has_default)
      return WRONG_ARGUMENT(call, "the scalar %s is missing, and has no default", parameter->facts.name);
    call->footprints[k] = (Footprint){.bits = 8};
    TRY(bind_scalar(call, &parameter->facts, &call->arguments[k],
                    &call->evaluator.values[parameter->address]));
  }
  return TSL_OK;
}

tsl_status call_check_overlap(const Call *call) {
  const PlanParameter *parameters = call->plan->parameters.items;
  for (int32_t k = 0; k < call->plan->parameters.count; k++) {
    if (parameters[k].facts.role != TSL_OUTPUT)
      continue;
    if (footprint_repeats(&call->footprints[k]))
      return WRONG_ARGUMENT(call, "the output %s overlaps itself: its strides give two elements one address",
                            parameters[k].facts.name);
    for (int32_t other = 0; other < k; other++)
      if (footprints_overlap(&call->footprints[k], &call->footprints[other]))
        return WRONG_ARGUMENT(call, "the output %s overlaps %s; give it memory of its own",
                              parameters[k].facts.name, parameters[other].facts.name);
  }
  return TSL_OK;
}

bool call_has_work(const Call *call) {
  for (int32_t k = 0; k < call->plan->parameters.count; k++)
    if (call->plan->parameters.items[k].facts.role == TSL_OUTPUT &&
        call->footprints[k].low != call->footprints[k].high)
      return true;
  return false;
}
