// The leading axes of a workload.
#include "cli/workload.h"

#include <stdio.h>
#include <string.h>

const tsl_parameter *first_leading_parameter(const Workload *workload) {
  for (int i = 0; i < workload->count; i++)
    if (workload_parameter(workload, i)->leading_axes)
      return workload_parameter(workload, i);
  return NULL;
}

static void take_from_inputs(Invocation *call, Workload *workload) {
  tsl_error error;
  check(call,
        tsl_module_leading_axes(workload->signature, workload->arguments, workload->count, &workload->walked,
                                &error),
        &error);
  for (int i = 0; i < workload->count; i++) {
    const tsl_parameter *parameter = workload_parameter(workload, i);
    if (!parameter->leading_axes || !workload->arrays[i])
      continue;
    workload->has_leading_shape = true;
    workload->leading = workload->arrays[i]->shape;
    workload->leading.rank -= parameter->rank - parameter->leading_axes;
  }
}

static void take_from_flag(Invocation *call, Workload *workload, const char *flag, const char *text) {
  if (!text)
    return;
  tsl_shape shape = parse_leading_shape(call, flag, text);
  if (!workload->has_leading_shape) {
    workload->has_leading_shape = true;
    workload->leading = shape;
    workload->walked = (tsl_shape){1, {shape_count(&shape)}};
  } else if (shape_count(&shape) != shape_count(&workload->leading)) {
    fail(call->context, NOWHERE, "%s makes the leading axes %s, but they are already %s", flag,
         shape_string(call->context, &shape), shape_string(call->context, &workload->leading));
  }
}

// A size that the op names is asked for like any other.
static bool is_left_unsaid(const Invocation *call, const Workload *workload) {
  const char *size = first_leading_parameter(workload)->axes[0];
  return !strcmp(size, "Leading") && !pairs_find(call->flags.sizes, size) &&
         !pairs_find(call->flags.typical, size);
}

// As a launch does: axes that the strides do not call for come first, with one point each.
static void pad_walked(Workload *workload, int rank) {
  tsl_shape needed = workload->walked;
  workload->walked = workload->leading;
  for (int axis = 0; axis < rank && workload->leading.rank != rank; axis++)
    workload->walked.extents[axis] =
        axis < rank - needed.rank ? 1 : needed.extents[axis - rank + needed.rank];
  workload->walked.rank = rank;
}

void find_leading_shape(Invocation *call, Workload *workload) {
  Flags *flags = &call->flags;
  if (!first_leading_parameter(workload)) {
    if (pairs_find(flags->sizes, ELLIPSIS))
      fail(call->context, NOWHERE, "%s has no leading axes", tsl_module_name(workload->signature));
    return;
  }
  take_from_inputs(call, workload);
  take_from_flag(call, workload, "--size", pairs_find(flags->sizes, ELLIPSIS));
  take_from_flag(call, workload, "-D", pairs_find(flags->defines, ELLIPSIS));
  const char *typical = pairs_find(flags->typical, ELLIPSIS);
  if (!workload->has_leading_shape && typical && !strchr(typical, ','))
    take_from_flag(call, workload, "--typical", typical);
  if (!workload->has_leading_shape && is_left_unsaid(call, workload)) {
    fputs("tslc: nothing gives the leading axes, so there are none; give them as in --size ...=8,64\n",
          stderr);
    take_from_flag(call, workload, "--size", "none");
  }
  if (!flags->leading_axes && workload->walked.rank > 1) {
    flags->leading_axes = format_string(call->context, "%d", workload->walked.rank);
    workload->signature = compile_signature(call, workload->source, options_from_flags(call));
  }
  pad_walked(workload, first_leading_parameter(workload)->leading_axes);
}
