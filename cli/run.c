// tslc run: one launch, with its outputs saved, shown or checked against the reference evaluator.
#include "cli/compare.h"
#include "cli/device.h"
#include "cli/stored.h"

#include <stdio.h>
#include <string.h>

enum { VALUES_SHOWN = 8 };

// One file of --out, with the outputs that go into it.
typedef struct {
  const char *path;
  Words tensors; // their names in a safetensors file; none for a .npy file
  VECTOR(Array *) arrays;
  PendingFile *file;
} Destination;
typedef VECTOR(Destination) Destinations;

static Destination *destination_at(Context *context, Destinations *destinations, const char *path) {
  EACH (destination, *destinations)
    if (!strcmp(destination->path, path))
      return destination;
  PUSH(context, *destinations, (Destination){.path = path});
  return &LAST(*destinations);
}

static bool is_taken(const Destination *destination, const char *tensor) {
  if (!tensor)
    return destination->arrays.count > 0 && strcmp(destination->path, "/dev/null") != 0;
  EACH (name, destination->tensors)
    if (!strcmp(*name, tensor))
      return true;
  return false;
}

static Destinations plan_destinations(Invocation *call, const Workload *workload) {
  Destinations destinations = {0};
  EACH (pair, call->flags.outputs) {
    Array *array = workload->arrays[workload_find(call, workload, pair->name, true)];
    Location location = parse_location(call->context, pair->value, pair->name);
    Destination *destination = destination_at(call->context, &destinations, location.path);
    if (is_taken(destination, location.tensor))
      usage_error(call, "--out names %s twice", pair->value);
    PUSH(call->context, destination->arrays, array);
    if (location.tensor)
      PUSH(call->context, destination->tensors, location.tensor);
  }
  return destinations;
}

// No file is replaced until all are written.
static void save_outputs(Context *context, Destinations destinations) {
  EACH (destination, destinations) {
    destination->file = pending_open(context, destination->path);
    if (destination->tensors.count)
      safetensors_write(context, destination->file, destination->tensors.items, destination->arrays.items,
                        destination->arrays.count);
    else
      npy_write(context, destination->file, destination->arrays.items[0]);
  }
  EACH (destination, destinations)
    pending_commit(context, destination->file);
}

static void show_output(Context *context, const char *name, const Array *array) {
  printf("%s: %s%s =", name, type_name(array->type),
         array->shape.rank ? shape_string(context, &array->shape) : "");
  for (int64_t position = 0; position < smaller(array->count, VALUES_SHOWN); position++)
    printf(" %s", array_value_string(context, array, position));
  puts(array->count > VALUES_SHOWN ? " ..." : array->count ? "" : " (empty)");
}

static void evaluate(Invocation *call, const Workload *workload) {
  tsl_error error;
  check(call, tsl_evaluate(workload->source, workload->options, workload->arguments, workload->count, &error),
        &error);
}

static void verify(Invocation *call, const Workload *workload) {
  Workload reference = workload_with_new_outputs(call->context, workload);
  evaluate(call, &reference);
  double tolerance = workload_tolerance(call, workload);
  for (int i = 0; i < workload->count; i++) {
    if (!workload_is_output(workload, i))
      continue;
    const char *name = workload_parameter(workload, i)->name;
    Comparison comparison =
        compare_arrays(call->context, workload->arrays[i], reference.arrays[i], tolerance);
    if (comparison.fault)
      report_error(call->context, NOWHERE,
                   "%s differs from the reference: %s (relative error %.2g, %.2g allowed)", name,
                   comparison.fault, comparison.relative_error, tolerance);
    else
      fprintf(stderr, "%s matches the reference (relative error %.2g, %.2g allowed)\n", name,
              comparison.relative_error, tolerance);
  }
  if (error_count(call->context))
    stop(call->context);
}

static void launch(Invocation *call, const Workload *workload) {
  tsl_device *device = open_device(call, true);
  default_to_device_arch(call, workload->options, device);
  tsl_module *module = compile_module(call, workload->source, workload->options);
  stage_run(stage_create(call, device, workload), module, workload);
}

void command_run(Invocation *call) {
  Workload workload = workload_create(call);
  Destinations destinations = plan_destinations(call, &workload);
  if (call->flags.device && !strcmp(call->flags.device, "ref"))
    evaluate(call, &workload);
  else
    launch(call, &workload);
  if (call->flags.verify)
    verify(call, &workload);
  save_outputs(call->context, destinations);
  for (int i = 0; i < workload.count && !destinations.count; i++)
    if (workload_is_output(&workload, i))
      show_output(call->context, workload_parameter(&workload, i)->name, workload.arrays[i]);
}
