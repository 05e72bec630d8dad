#include "runtime/leading.h"

#include "runtime/report.h"
#include "support/number.h"

#include <inttypes.h>
#include <string.h>

static void describe_extents(tsl_error *error, const int64_t *extents, int count) {
  extend_failure(error, "[");
  for (int axis = 0; axis < count; axis++)
    extend_failure(error, "%s%" PRId64, axis ? ", " : "", extents[axis]);
  extend_failure(error, "]");
}

static tsl_status check_leading_rank(const tsl_parameter *parameter, const tsl_tensor *tensor,
                                     tsl_error *error) {
  int named = parameter->rank - parameter->leading_axes;
  if (tensor->rank < named || tensor->rank > TSL_MAX_RANK) {
    describe_failure(error, TSL_ERROR_ARGUMENT, "%s has rank %d, but must have rank %d to %d (...",
                     parameter->name, tensor->rank, named, TSL_MAX_RANK);
    for (int axis = parameter->leading_axes; parameter->axes && axis < parameter->rank; axis++)
      extend_failure(error, ", %s", parameter->axes[axis]);
    extend_failure(error, ")");
    return TSL_ERROR_ARGUMENT;
  }
  if (tensor->rank > 0 && !tensor->shape)
    return REFUSE(error, TSL_ERROR_ARGUMENT, "the shape of %s is NULL", parameter->name);
  return TSL_OK;
}

static tsl_status check_leading_points(const CallAxes *axes, const char *name, tsl_error *error) {
  int64_t points = 1;
  for (int axis = 0; axis < axes->rank; axis++) {
    if (axes->shape[axis] >= 0 && !__builtin_mul_overflow(points, larger(axes->shape[axis], 1), &points) &&
        points <= EXTENT_LIMIT)
      continue;
    describe_failure(error, TSL_ERROR_ARGUMENT, "the leading axes of %s are ", name);
    describe_extents(error, axes->shape, axes->rank);
    extend_failure(error, ", but must have from 0 to 2^40 points");
    return TSL_ERROR_ARGUMENT;
  }
  return TSL_OK;
}

static tsl_status check_agreement(const CallAxes *axes, const char *first, const char *name,
                                  const int64_t *shape, int rank, tsl_error *error) {
  bool agrees = rank == axes->rank;
  for (int axis = 0; axis < rank && agrees; axis++)
    agrees = shape[axis] == axes->shape[axis];
  if (agrees)
    return TSL_OK;
  describe_failure(error, TSL_ERROR_ARGUMENT, "the leading axes of %s are ", name);
  describe_extents(error, shape, rank);
  extend_failure(error, ", but must be those of %s, ", first);
  describe_extents(error, axes->shape, axes->rank);
  return TSL_ERROR_ARGUMENT;
}

// A dense tensor starts each row of 4-bit elements at a whole byte.
static uint32_t dense_breaks(const tsl_tensor *tensor, Type type, int rank) {
  bool has_gaps = rank > 1 && rank == tensor->rank && tensor->shape[rank - 1] % type_per_byte(type) != 0;
  return has_gaps ? 1U << (rank - 1) : 0;
}

// The strides of axes with one element, and of tensors with none, mean nothing.
static uint32_t find_breaks(const tsl_tensor *tensor, Type type, int rank) {
  for (int axis = 0; axis < tensor->rank; axis++)
    if (tensor->shape[axis] == 0)
      return 0;
  if (!tensor->strides)
    return dense_breaks(tensor, type, rank);
  uint32_t breaks = 0;
  for (int axis = 0, outer = -1; axis < rank; axis++) {
    int64_t span;
    if (tensor->shape[axis] == 1)
      continue;
    if (outer >= 0 && (__builtin_mul_overflow(tensor->strides[axis], tensor->shape[axis], &span) ||
                       span != tensor->strides[outer]))
      breaks |= 1U << axis;
    outer = axis;
  }
  return breaks;
}

tsl_status call_axes_find(CallAxes *axes, const PlanParameter *parameters, const tsl_argument *arguments,
                          int count, bool reads_strides, tsl_error *error) {
  *axes = (CallAxes){.first = -1};
  for (int k = 0; k < count; k++) {
    const tsl_parameter *parameter = &parameters[k].facts;
    const tsl_tensor *tensor = &arguments[k].tensor;
    if (!parameter->leading_axes || arguments[k].kind != TSL_ARGUMENT_TENSOR)
      continue;
    TRY(check_leading_rank(parameter, tensor, error));
    int rank = tensor->rank - (parameter->rank - parameter->leading_axes);
    if (axes->first < 0) {
      *axes = (CallAxes){.first = k, .rank = rank, .shape = tensor->shape};
      TRY(check_leading_points(axes, parameter->name, error));
    }
    TRY(check_agreement(axes, parameters[axes->first].facts.name, parameter->name, tensor->shape, rank,
                        error));
    uint32_t breaks = reads_strides && rank > 1 ? find_breaks(tensor, (Type)parameter->type, rank) : 0;
    axes->breaker = breaks & ~axes->breaks ? k : axes->breaker;
    axes->breaks |= breaks;
  }
  return TSL_OK;
}

int call_axes_fewest(const CallAxes *axes) {
  return 1 + __builtin_popcount(axes->breaks);
}

tsl_status call_axes_check(const CallAxes *axes, const PlanParameter *parameters, int walked,
                           tsl_error *error) {
  if (call_axes_fewest(axes) <= walked)
    return TSL_OK;
  describe_failure(error, TSL_ERROR_ARGUMENT, "the leading axes of %s, ",
                   parameters[axes->breaker].facts.name);
  describe_extents(error, axes->shape, axes->rank);
  if (walked == 1)
    extend_failure(error, ", have strides that cannot be walked as one axis");
  else
    extend_failure(error, ", have strides that cannot be walked as %d axes", walked);
  extend_failure(error, "; pass a contiguous copy, or compile with --leading-axes %d",
                 call_axes_fewest(axes));
  return TSL_ERROR_ARGUMENT;
}

void call_axes_join(const CallAxes *axes, int walked, const int64_t *given, int64_t *extents,
                    int64_t *strides) {
  for (int axis = 0; axis < walked; axis++) {
    extents[axis] = 1;
    if (given)
      strides[axis] = 0;
  }
  // A call with just as many axes as the module keeps them, so that sizes fixed for each still apply.
  uint32_t breaks = axes->rank == walked ? ~1U : axes->breaks;
  for (int axis = axes->rank - 1, into = walked - 1; axis >= 0; axis--) {
    if (given && extents[into] == 1)
      strides[into] = given[axis];
    extents[into] *= axes->shape[axis];
    into -= (int)(breaks >> axis & 1);
  }
}

tsl_tensor call_axes_fold(const CallAxes *axes, const tsl_parameter *parameter, tsl_tensor tensor,
                          int64_t *shape, int64_t *strides) {
  int walked = parameter->leading_axes;
  call_axes_join(axes, walked, tensor.strides, shape, strides);
  for (int axis = walked; axis < parameter->rank; axis++) {
    shape[axis] = tensor.shape[axis - walked + axes->rank];
    if (tensor.strides)
      strides[axis] = tensor.strides[axis - walked + axes->rank];
  }
  return (tsl_tensor){tensor.data, tensor.type, parameter->rank, shape, tensor.strides ? strides : NULL};
}
