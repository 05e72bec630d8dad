#include "cli/workload.h"

#include "cli/claims.h"
#include "cli/location.h"
#include "cli/stored.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const tsl_parameter *workload_parameter(const Workload *workload, int index) {
  return tsl_module_parameter(workload->signature, index);
}

bool workload_is_output(const Workload *workload, int index) {
  tsl_role role = workload_parameter(workload, index)->role;
  return role == TSL_OUTPUT || role == TSL_UPDATED;
}

bool workload_is_input(const Workload *workload, int index) {
  return workload_parameter(workload, index)->role != TSL_OUTPUT;
}

int workload_find(Invocation *call, const Workload *workload, const char *name, bool is_output) {
  Text names = {.context = call->context};
  for (int i = 0; i < workload->count; i++) {
    if (!(is_output ? workload_is_output : workload_is_input)(workload, i))
      continue;
    if (!strcmp(workload_parameter(workload, i)->name, name))
      return i;
    text_print(&names, "%s%s", names.length ? ", " : "", workload_parameter(workload, i)->name);
  }
  const char *role = is_output ? "output" : "input";
  report_error(call->context, NOWHERE, "%s has no %s named %s", tsl_module_name(workload->signature), role,
               name);
  if (names.length)
    report_note(call->context, NOWHERE, "its %ss are %s", role, text_string(&names));
  stop(call->context);
}

static void set_array(Workload *workload, int index, Array *array) {
  workload->arrays[index] = array;
  workload->arguments[index] = (tsl_argument){.kind = TSL_ARGUMENT_TENSOR, .tensor = array_tensor(array)};
}

static tsl_argument parse_scalar(Context *context, const tsl_parameter *parameter, const char *text) {
  Kind kind = type_kind((Type)parameter->type);
  tsl_argument argument = {.kind = kind == KIND_FLOAT ? TSL_ARGUMENT_REAL : TSL_ARGUMENT_INTEGER};
  if (kind == KIND_BOOL && (!strcmp(text, "true") || !strcmp(text, "false"))) {
    argument.integer = text[0] == 't';
    return argument;
  }
  char *end;
  errno = 0;
  if (kind == KIND_FLOAT)
    argument.real = strtod(text, &end);
  else
    argument.integer = strtoll(text, &end, strpbrk(text, "xX") ? 16 : 10);
  bool overflows = kind == KIND_FLOAT ? isinf(round_to_type((Type)parameter->type, argument.real)) &&
                                            (errno || !isinf(argument.real))
                                      : errno != 0;
  if (*end || end == text || overflows)
    fail(context, NOWHERE, "%s is a scalar of type %s, and cannot be '%s'", parameter->name,
         tsl_type_name(parameter->type), text);
  return argument;
}

static Array *load_array(Invocation *call, const tsl_parameter *parameter, const char *text) {
  Context *context = call->context;
  Location location = input_location(context, text, parameter->name);
  // Only --out, by which a tensor takes another's place, may name an input.
  if (!call->flags.outputs.count)
    claim_input(call, location.path, "an input");
  Bytes file = map_file(context, location.path);
  Stored stored = location.tensor ? safetensors_parse(context, location.path, file, location.tensor)
                                  : npy_parse(context, location.path, file);
  int named = parameter->rank - parameter->leading_axes;
  if (parameter->leading_axes ? stored.shape.rank < named : stored.shape.rank != named) {
    Text axes = {.context = context};
    text_print(&axes, "%s", parameter->leading_axes ? ELLIPSIS : "");
    for (int axis = parameter->leading_axes; axis < parameter->rank; axis++)
      text_print(&axes, "%s%s", axis ? ", " : "", parameter->axes[axis]);
    fail(context, NOWHERE, "%s has rank %d%s, as [%s], but %s has rank %d, as %s", parameter->name, named,
         parameter->leading_axes ? " or more" : "", text_string(&axes), text, stored.shape.rank,
         shape_string(context, &stored.shape));
  }
  // Results are shown, compared and saved in the order of their memory.
  return stored_to_array(context, text, &stored, parameter->name, (Type)parameter->type,
                         parameter->role == TSL_UPDATED);
}

static void load_inputs(Invocation *call, Workload *workload) {
  EACH (pair, call->flags.inputs) {
    int index = workload_find(call, workload, pair->name, false);
    const tsl_parameter *parameter = workload_parameter(workload, index);
    if (workload->arguments[index].kind != TSL_ARGUMENT_NONE)
      usage_error(call, "--in gives %s twice", pair->name);
    if (parameter->role == TSL_SCALAR)
      workload->arguments[index] = parse_scalar(call->context, parameter, pair->value);
    else
      set_array(workload, index, load_array(call, parameter, pair->value));
  }
}

static tsl_shape parameter_shape(Invocation *call, const Workload *workload, int index) {
  const tsl_parameter *parameter = workload_parameter(workload, index);
  tsl_shape own = {0}, shape = workload->leading;
  tsl_error error;
  check(call, tsl_module_parameter_shape(workload->signature, index, workload->sizes, &own, &error), &error);
  if (!parameter->leading_axes || !workload->has_leading_shape)
    return own;
  if (shape.rank + own.rank - parameter->leading_axes > TSL_MAX_RANK)
    fail(call->context, NOWHERE, "with these leading axes, %s would have more than %d", parameter->name,
         TSL_MAX_RANK);
  for (int axis = parameter->leading_axes; axis < own.rank; axis++)
    shape.extents[shape.rank++] = own.extents[axis];
  return shape;
}

static Array *create_array(Invocation *call, const Workload *workload, int index) {
  const tsl_parameter *parameter = workload_parameter(workload, index);
  tsl_shape shape = parameter_shape(call, workload, index);
  return array_create(call->context, parameter->name, (Type)parameter->type, &shape, false);
}

// Random integers below this are in range wherever they serve as subscripts of an input.
static int64_t shortest_axis(Invocation *call, const Workload *workload) {
  int64_t shortest = INT32_MAX;
  for (int i = 0; i < workload->count; i++) {
    if (workload_parameter(workload, i)->role == TSL_SCALAR)
      continue;
    tsl_shape shape = parameter_shape(call, workload, i);
    for (int axis = 0; axis < shape.rank; axis++)
      shortest = smaller(shortest, shape.extents[axis]);
  }
  return shortest;
}

static tsl_argument scalar_from(const Array *array) {
  if (type_kind(array->type) == KIND_FLOAT)
    return (tsl_argument){.kind = TSL_ARGUMENT_REAL, .real = array_real(array, 0)};
  return (tsl_argument){.kind = TSL_ARGUMENT_INTEGER, .integer = array_integer(array, 0)};
}

static void create_the_rest(Invocation *call, Workload *workload) {
  uint64_t seed = call->flags.seed ? (uint64_t)parse_count(call, "--seed", call->flags.seed) : 0;
  int64_t subscript_bound = shortest_axis(call, workload);
  for (int i = 0; i < workload->count; i++) {
    const tsl_parameter *parameter = workload_parameter(workload, i);
    if (workload->arguments[i].kind != TSL_ARGUMENT_NONE || parameter->has_default)
      continue;
    Array *array = create_array(call, workload, i);
    if (parameter->role != TSL_OUTPUT)
      array_randomise(call->context, array, seed * (uint64_t)workload->count + (uint64_t)i, subscript_bound);
    if (parameter->role == TSL_SCALAR)
      workload->arguments[i] = scalar_from(array);
    else
      set_array(workload, i, array);
  }
}

// Under --typical the arguments only stand in for larger ones, so they say which axis is contiguous, but not
// how the larger ones are aligned.
tsl_options *workload_options(Invocation *call, const Workload *workload) {
  tsl_options *options = options_from_flags(call);
  for (int size = 0; size < tsl_module_size_count(workload->signature); size++) {
    const char *name = tsl_module_size(workload->signature, size)->name;
    const tsl_parameter *leading = first_leading_parameter(workload);
    bool is_leading = leading && !strcmp(name, leading->axes[0]);
    if (!pairs_find(call->flags.typical, name) && !(is_leading && pairs_find(call->flags.typical, ELLIPSIS)))
      tsl_options_add_typical(options, name, workload->sizes[size]);
  }
  for (int i = 0; i < workload->count; i++) {
    const Array *array = workload->arrays[i];
    if (!array || !array->shape.rank || array->strides[array->shape.rank - 1] == 1)
      continue;
    tsl_layout layout = tsl_tensor_layout(&workload->arguments[i].tensor);
    const tsl_parameter *parameter = workload_parameter(workload, i);
    // Such an array is column-major, so its first long axis is contiguous.
    if (parameter->leading_axes)
      layout.inner_axis = (int)larger(layout.inner_axis + parameter->rank - array->shape.rank, 0) *
                          (layout.inner_axis >= workload->leading.rank);
    if (call->flags.typical.count)
      layout = (tsl_layout){.inner_axis = 0, .alignment = 16};
    tsl_options_set_layout(options, workload_parameter(workload, i)->name, layout);
  }
  return options;
}

static void create_lists(Context *context, Workload *workload) {
  workload->arrays = NEW_ARRAY(context, Array *, workload->count);
  workload->arguments = NEW_ARRAY(context, tsl_argument, workload->count);
}

Workload workload_create(Invocation *call) {
  const char *path = only_file(call);
  Workload workload = {.options = options_from_flags(call)};
  workload.source = load_source(call, path, workload.options);
  workload.signature = compile_signature(call, workload.source, workload.options);
  workload.count = tsl_module_parameter_count(workload.signature);
  create_lists(call->context, &workload);
  load_inputs(call, &workload);
  find_leading_shape(call, &workload);
  workload.sizes = solve_given_sizes(call, &workload);
  create_the_rest(call, &workload);
  tsl_shape *shapes = NEW_ARRAY(call->context, tsl_shape, workload.count);
  tsl_error error;
  check(call,
        tsl_module_output_shapes(workload.signature, workload.arguments, workload.count, shapes, &error),
        &error);
  workload.options = workload_options(call, &workload);
  return workload;
}

Workload workload_with_new_outputs(Context *context, const Workload *workload) {
  Workload copy = *workload;
  create_lists(context, &copy);
  for (int i = 0; i < copy.count; i++) {
    Array *array = workload->arrays[i];
    copy.arrays[i] = array;
    copy.arguments[i] = workload->arguments[i];
    if (workload_is_output(workload, i))
      set_array(&copy, i, array_copy(context, workload_parameter(workload, i)->name, array));
  }
  return copy;
}
