#include "runtime/binding.h"

#include "runtime/report.h"
#include "support/number.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define WRONG_ARGUMENT(binding, ...) REFUSE((binding)->error, TSL_ERROR_ARGUMENT, __VA_ARGS__)

size_t binding_bytes(const Plan *plan) {
  size_t memories = (size_t)plan->parameters.count + (size_t)plan->buffers;
  size_t folded = plan->leading_axes ? (size_t)plan->parameters.count : 0;
  size_t words = (size_t)plan->constants + (folded ? 4 : 2) * (size_t)plan->inputs + (size_t)plan->results;
  return (size_t)plan->maps * sizeof(EncodedMap) + memories * sizeof(Footprint) +
         folded * sizeof(tsl_argument) + (size_t)plan->arguments * (sizeof(void *) + sizeof(uint64_t)) +
         words * sizeof(int64_t);
}

void binding_place(Binding *binding, const Plan *plan, void *memory, tsl_error *error) {
  int32_t memories = plan->parameters.count + plan->buffers,
          folded = plan->leading_axes ? plan->parameters.count : 0;
  binding->plan = plan;
  binding->error = error;
  binding->arguments = NULL;
  binding->maps = memory;
  binding->footprints = (Footprint *)(binding->maps + plan->maps);
  binding->parameters = (void **)(binding->footprints + memories);
  binding->addresses = (uint64_t *)(binding->parameters + plan->arguments);
  binding->folded = (tsl_argument *)(binding->addresses + plan->arguments);
  binding->folded_values = (int64_t *)(binding->folded + folded);
  binding->extents = binding->folded_values + (folded ? 2 * plan->inputs : 0);
  binding->axes = (CallAxes){.first = -1};
  binding->evaluator =
      (CodeEvaluator){.values = binding->extents + plan->inputs + plan->constants, .inputs = plan->inputs};
  memset(binding->evaluator.values, 0, (size_t)plan->inputs * sizeof(int64_t));
  evaluator_start(&binding->evaluator, &plan->code);
}

tsl_status binding_begin(Binding *binding, BindingRoom *room, const Plan *plan, tsl_error *error) {
  size_t bytes = binding_bytes(plan);
  room->heap = NULL;
  if (bytes > sizeof room->bytes) {
    room->heap = aligned_alloc(_Alignof(EncodedMap), (size_t)round_up((int64_t)bytes, _Alignof(EncodedMap)));
    if (!room->heap)
      return REFUSE(error, TSL_ERROR_MEMORY, "out of memory");
  }
  binding_place(binding, plan, room->heap ? room->heap : room->bytes, error);
  return TSL_OK;
}

void binding_end(BindingRoom *room) {
  free(room->heap);
}

// An axis as the caller counts it.
static int given_axis(const Binding *binding, const tsl_parameter *parameter, int axis) {
  bool is_shifted = parameter->leading_axes && binding->axes.first >= 0;
  return is_shifted ? (int)larger(axis + binding->axes.rank - parameter->leading_axes, 0) : axis;
}

static void describe_axes(const Binding *binding, const tsl_parameter *parameter) {
  for (int axis = 0; axis < parameter->rank; axis++)
    extend_failure(binding->error, "%s%s", axis ? ", " : " (", parameter->axes[axis]);
  extend_failure(binding->error, "%s", parameter->rank ? ")" : "");
}

static tsl_status check_tensor(const Binding *binding, const tsl_parameter *parameter,
                               const tsl_tensor *tensor) {
  const char *name = parameter->name;
  if (tensor->type != parameter->type)
    return WRONG_ARGUMENT(binding, "%s has type %s, but must have type %s", name,
                          (unsigned)tensor->type < TYPE_COUNT ? type_name((Type)tensor->type) : "unknown",
                          type_name((Type)parameter->type));
  if (tensor->rank != parameter->rank) {
    describe_failure(binding->error, TSL_ERROR_ARGUMENT, "%s has rank %d, but must have rank %d", name,
                     tensor->rank, parameter->rank);
    describe_axes(binding, parameter);
    return TSL_ERROR_ARGUMENT;
  }
  if (tensor->rank > 0 && !tensor->shape)
    return WRONG_ARGUMENT(binding, "the shape of %s is NULL", name);
  for (int axis = 0; axis < tensor->rank; axis++)
    if ((uint64_t)tensor->shape[axis] > (uint64_t)EXTENT_LIMIT)
      return WRONG_ARGUMENT(binding, "axis %d of %s has size %" PRId64 ", but a size must be from 0 to 2^40",
                            given_axis(binding, parameter, axis), name, tensor->shape[axis]);
  return TSL_OK;
}

static tsl_status check_argument(const Binding *binding, const tsl_parameter *parameter,
                                 const tsl_argument *argument) {
  if (parameter->role == TSL_SCALAR || (parameter->role == TSL_OUTPUT && argument->kind == TSL_ARGUMENT_NONE))
    return TSL_OK;
  if (argument->kind == TSL_ARGUMENT_NONE)
    return WRONG_ARGUMENT(binding, "the input %s is missing", parameter->name);
  if (argument->kind != TSL_ARGUMENT_TENSOR)
    return WRONG_ARGUMENT(binding, "%s must be a tensor, not a number", parameter->name);
  return check_tensor(binding, parameter, &argument->tensor);
}

static tsl_status solve_size(Binding *binding, const PlanSize *size, int64_t *value) {
  const tsl_parameter *parameter = &binding->plan->parameters.items[size->facts.parameter].facts;
  const tsl_argument *argument = &binding->arguments[size->facts.parameter];
  int axis = size->facts.axis;
  if (argument->kind != TSL_ARGUMENT_TENSOR)
    return WRONG_ARGUMENT(binding, "no input gives the size %s; pass the output %s, or fix %s when compiling",
                          size->facts.name, parameter->name, size->facts.name);
  int64_t extent = argument->tensor.shape[axis], rest;
  bool solved = !__builtin_sub_overflow(extent, evaluator_value(&binding->evaluator, size->offset), &rest);
  int64_t scale = evaluator_value(&binding->evaluator, size->scale);
  *value = scale == 1 ? rest : floor_divide(rest, scale);
  if (!solved || (scale != 1 && floor_modulo(rest, scale) != 0))
    return WRONG_ARGUMENT(binding, "axis %d of %s has size %" PRId64 ", which is not %s for any whole %s",
                          given_axis(binding, parameter, axis), parameter->name, extent,
                          parameter->axes[axis], size->facts.name);
  if ((uint64_t)*value > (uint64_t)EXTENT_LIMIT)
    return WRONG_ARGUMENT(
        binding, "axis %d of %s has size %" PRId64 " and must be %s, which makes %s = %" PRId64 ", %s",
        given_axis(binding, parameter, axis), parameter->name, extent, parameter->axes[axis],
        size->facts.name, *value, *value < 0 ? "a negative size" : "more than 2^40");
  return TSL_OK;
}

static tsl_status refuse_extent(const Binding *binding, const PlanParameter *parameter, int axis,
                                int64_t given, int64_t wanted) {
  const Plan *plan = binding->plan;
  Slot slot = parameter->extents[axis];
  if (axis < parameter->facts.leading_axes && binding->axes.rank != plan->leading_axes)
    return WRONG_ARGUMENT(binding, "the leading axes of %s have %" PRId64 " points, but must have %" PRId64,
                          parameter->facts.name, given, wanted);
  describe_failure(binding->error, TSL_ERROR_ARGUMENT,
                   "axis %d of %s has size %" PRId64 ", but must be %s%s%" PRId64,
                   given_axis(binding, &parameter->facts, axis), parameter->facts.name, given,
                   slot < 0 ? "" : parameter->facts.axes[axis], slot < 0 ? "" : " = ", wanted);
  if (slot >= SLOT_FIRST_SIZE && slot < SLOT_FIRST_SIZE + plan->sizes.count) {
    const tsl_size *size = &plan->sizes.items[slot - SLOT_FIRST_SIZE].facts;
    const tsl_parameter *origin = &plan->parameters.items[size->parameter].facts;
    if (size->axis < origin->leading_axes && binding->axes.rank != plan->leading_axes)
      extend_failure(binding->error, " (from the leading axes of %s)", origin->name);
    else
      extend_failure(binding->error, " (from axis %d of %s)", given_axis(binding, origin, size->axis),
                     origin->name);
  }
  return TSL_ERROR_ARGUMENT;
}

tsl_status binding_evaluate_shape(Binding *binding, const PlanParameter *parameter, int64_t *extents) {
  for (int axis = 0; axis < parameter->facts.rank; axis++) {
    extents[axis] = evaluator_value(&binding->evaluator, parameter->extents[axis]);
    if ((uint64_t)extents[axis] > (uint64_t)EXTENT_LIMIT)
      return WRONG_ARGUMENT(binding, "axis %d of %s would have size %s = %" PRId64 ", which is %s", axis,
                            parameter->facts.name, parameter->facts.axes[axis], extents[axis],
                            extents[axis] < 0 ? "negative" : "more than 2^40");
  }
  return TSL_OK;
}

tsl_status binding_call_shape(Binding *binding, const PlanParameter *parameter, tsl_shape *shape) {
  const tsl_parameter *facts = &parameter->facts;
  const CallAxes *axes = &binding->axes;
  shape->rank = facts->rank;
  TRY(binding_evaluate_shape(binding, parameter, shape->extents));
  if (!facts->leading_axes || axes->first < 0)
    return TSL_OK;
  int named = facts->rank - facts->leading_axes;
  if (axes->rank + named > TSL_MAX_RANK)
    return WRONG_ARGUMENT(binding, "%s would have rank %d, but the limit is %d", facts->name,
                          axes->rank + named, TSL_MAX_RANK);
  shape->rank = axes->rank + named;
  memmove(shape->extents + axes->rank, shape->extents + facts->leading_axes, (size_t)named * sizeof(int64_t));
  for (int axis = 0; axis < axes->rank; axis++)
    shape->extents[axis] = axes->shape[axis];
  return TSL_OK;
}

static tsl_status check_shapes(Binding *binding, tsl_role role) {
  for (int32_t k = 0; k < binding->plan->parameters.count; k++) {
    const PlanParameter *parameter = &binding->plan->parameters.items[k];
    const tsl_argument *argument = &binding->arguments[k];
    if (parameter->facts.role != role)
      continue;
    int64_t *extents = binding->extents + parameter->address + 1;
    TRY(binding_evaluate_shape(binding, parameter, extents));
    for (int axis = 0; argument->kind == TSL_ARGUMENT_TENSOR && axis < parameter->facts.rank; axis++)
      if (argument->tensor.shape[axis] != extents[axis])
        return refuse_extent(binding, parameter, axis, argument->tensor.shape[axis], extents[axis]);
  }
  return TSL_OK;
}

static tsl_status refuse_requirement(const Binding *binding, const PlanRequirement *requirement) {
  describe_failure(binding->error, TSL_ERROR_ARGUMENT, "%s", requirement->message);
  EACH_ITEM (size, requirement->sizes)
    extend_failure(binding->error, "%s%s = %" PRId64, size == requirement->sizes.items ? "; here " : ", ",
                   binding->plan->sizes.items[*size].facts.name,
                   binding->evaluator.values[SLOT_FIRST_SIZE + *size]);
  return TSL_ERROR_ARGUMENT;
}

static tsl_status bind_leading_axes(Binding *binding, bool reads_strides) {
  const Plan *plan = binding->plan;
  const PlanParameter *parameters = plan->parameters.items;
  CallAxes *axes = &binding->axes;
  TRY(call_axes_find(axes, parameters, binding->arguments, plan->parameters.count,
                     reads_strides || plan->leading_axes > 1, binding->error));
  if (axes->first < 0 || axes->rank == plan->leading_axes)
    return TSL_OK;
  TRY(call_axes_check(axes, parameters, plan->leading_axes, binding->error));
  for (int32_t k = 0; k < plan->parameters.count; k++) {
    tsl_argument *folded = &binding->folded[k];
    *folded = binding->arguments[k];
    if (!parameters[k].facts.leading_axes || folded->kind != TSL_ARGUMENT_TENSOR)
      continue;
    int64_t *shape = binding->folded_values + parameters[k].address;
    folded->tensor.strides = reads_strides ? folded->tensor.strides : NULL;
    folded->tensor = call_axes_fold(axes, &parameters[k].facts, folded->tensor, shape, shape + plan->inputs);
  }
  binding->arguments = binding->folded;
  return TSL_OK;
}

tsl_status bind_shapes(Binding *binding, const tsl_argument *arguments, int count, bool reads_strides) {
  const Plan *plan = binding->plan;
  if (count != plan->parameters.count || !arguments)
    return WRONG_ARGUMENT(binding, "expected %d arguments, outputs included, but got %d",
                          plan->parameters.count, arguments ? count : 0);
  binding->arguments = arguments;
  if (plan->leading_axes)
    TRY(bind_leading_axes(binding, reads_strides));
  for (int k = 0; k < count; k++)
    TRY(check_argument(binding, &plan->parameters.items[k].facts, &binding->arguments[k]));
  for (int32_t k = 0; k < plan->sizes.count; k++)
    TRY(solve_size(binding, &plan->sizes.items[k], &binding->evaluator.values[SLOT_FIRST_SIZE + k]));
  // A broken requirement explains more than the odd output shape that follows from it.
  TRY(check_shapes(binding, TSL_INPUT));
  TRY(check_shapes(binding, TSL_UPDATED));
  EACH_ITEM (requirement, plan->requirements)
    if (!evaluator_value(&binding->evaluator, requirement->condition))
      return refuse_requirement(binding, requirement);
  return check_shapes(binding, TSL_OUTPUT);
}

static tsl_status bind_scalar(const Binding *binding, const tsl_parameter *parameter,
                              const tsl_argument *argument, int64_t *value) {
  Type type = (Type)parameter->type;
  bool absent = argument->kind == TSL_ARGUMENT_NONE;
  if (!absent && argument->kind != TSL_ARGUMENT_REAL && argument->kind != TSL_ARGUMENT_INTEGER)
    return WRONG_ARGUMENT(binding, "%s must be a number, not a tensor", parameter->name);
  if (type_kind(type) == KIND_FLOAT) {
    double real = parameter->default_real;
    if (!absent)
      real = argument->kind == TSL_ARGUMENT_REAL ? argument->real : (double)argument->integer;
    *value = (int64_t)float_to_bits(TYPE_F64, round_to_type(type, real));
    return TSL_OK;
  }
  if (argument->kind == TSL_ARGUMENT_REAL)
    return WRONG_ARGUMENT(binding, "%s has type %s, so it must be an integer, not a float", parameter->name,
                          type_name(type));
  *value = absent ? parameter->default_integer : argument->integer;
  if (*value < type_lowest(type) || *value > type_highest(type))
    return WRONG_ARGUMENT(binding, "%s is %" PRId64 ", which its type %s cannot hold", parameter->name,
                          *value, type_name(type));
  return TSL_OK;
}

static void set_dense_strides(const Footprint *view, int per_byte, int64_t *strides) {
  int64_t stride = 1;
  for (int axis = view->rank - 1; axis >= 0; axis--) {
    strides[axis] = stride;
    if (__builtin_mul_overflow(stride, larger(view->shape[axis], 1), &stride))
      stride = INT64_MAX - 1; // footprint_measure refuses it, if it matters
    stride = round_up(stride, per_byte);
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

static tsl_status bind_tensor(Binding *binding, int index, bool launching) {
  const PlanParameter *parameter = &binding->plan->parameters.items[index];
  const char *name = parameter->facts.name;
  const tsl_tensor *tensor =
      binding->arguments[index].kind == TSL_ARGUMENT_TENSOR ? &binding->arguments[index].tensor : NULL;
  if (launching && !tensor)
    return WRONG_ARGUMENT(binding, "the output %s is missing", name);
  int64_t *values = binding->evaluator.values + parameter->address;
  Footprint *view = &binding->footprints[index];
  *view = (Footprint){.bits = type_bits((Type)parameter->facts.type),
                      .rank = parameter->facts.rank,
                      .shape = binding->extents + parameter->address + 1,
                      .strides = values + 1};
  uint64_t address = tensor ? (uintptr_t)tensor->data : 0;
  values[0] = (int64_t)address;
  if (tensor && tensor->strides)
    for (int axis = 0; axis < view->rank; axis++)
      values[1 + axis] = tensor->strides[axis];
  else
    set_dense_strides(view, type_per_byte((Type)parameter->facts.type), values + 1);
  settle_idle_strides(view, values + 1);
  if (!footprint_measure(view, address))
    return WRONG_ARGUMENT(binding, "the shape and strides of %s span more than any memory", name);
  if (view->low == view->high)
    return TSL_OK;
  if (launching && address == 0)
    return WRONG_ARGUMENT(binding, "%s has no device memory: its pointer is NULL", name);
  if (view->bits > 8 && (address & (uint64_t)(view->bits / 8 - 1)) != 0)
    return WRONG_ARGUMENT(binding,
                          "%s is at address 0x%" PRIx64 ", but %s elements must be aligned to %d bytes", name,
                          address, type_name((Type)parameter->facts.type), view->bits / 8);
  return TSL_OK;
}

tsl_status bind_memory(Binding *binding, bool launching) {
  for (int32_t k = 0; k < binding->plan->parameters.count; k++) {
    const PlanParameter *parameter = &binding->plan->parameters.items[k];
    if (parameter->facts.role != TSL_SCALAR) {
      TRY(bind_tensor(binding, k, launching));
      continue;
    }
    if (launching && binding->arguments[k].kind == TSL_ARGUMENT_NONE && !parameter->facts.has_default)
      return WRONG_ARGUMENT(binding, "the scalar %s is missing, and has no default", parameter->facts.name);
    binding->footprints[k] = (Footprint){.bits = 8};
    TRY(bind_scalar(binding, &parameter->facts, &binding->arguments[k],
                    &binding->evaluator.values[parameter->address]));
  }
  return TSL_OK;
}

tsl_status binding_check_overlap(const Binding *binding) {
  const PlanParameter *parameters = binding->plan->parameters.items;
  for (int32_t k = 0; k < binding->plan->parameters.count; k++) {
    if (!is_written(&parameters[k]))
      continue;
    bool is_updated = parameters[k].facts.role == TSL_UPDATED;
    const char *what = is_updated ? "updated input" : "output";
    if (footprint_repeats(&binding->footprints[k]))
      return WRONG_ARGUMENT(binding, "the %s %s overlaps itself: its strides give two elements one address",
                            what, parameters[k].facts.name);
    for (int32_t other = 0; other < (is_updated ? binding->plan->parameters.count : k); other++)
      if (other != k && footprints_overlap(&binding->footprints[k], &binding->footprints[other]))
        return WRONG_ARGUMENT(binding, "the %s %s overlaps %s; give it memory of its own", what,
                              parameters[k].facts.name, parameters[other].facts.name);
  }
  return TSL_OK;
}

bool binding_has_work(const Binding *binding) {
  for (int32_t k = 0; k < binding->plan->parameters.count; k++)
    if (is_written(&binding->plan->parameters.items[k]) &&
        binding->footprints[k].low != binding->footprints[k].high)
      return true;
  return false;
}
