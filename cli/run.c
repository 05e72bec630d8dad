// tslc run: one launch, with its outputs saved, shown or checked against the reference evaluator.
#include "cli/compare.h"
#include "cli/destinations.h"
#include "cli/device.h"

#include <stdio.h>
#include <string.h>

enum { VALUES_SHOWN = 8 };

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

// `reference` has the inputs as they were before the launch.
static void verify(Invocation *call, const Workload *workload, Workload reference) {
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
  default_to_device(call, workload->options, device);
  tsl_module *module = compile_module(call, workload->source, workload->options);
  stage_run(stage_create(call, device, workload), module, workload);
}

// Beside inputs that are given, a random one may well have been forgotten.
static void mention_random_inputs(Invocation *call, const Workload *workload) {
  for (int i = 0; i < workload->count && call->flags.inputs.count; i++) {
    const tsl_parameter *parameter = workload_parameter(workload, i);
    if (parameter->role != TSL_OUTPUT && !parameter->has_default &&
        !pairs_find(call->flags.inputs, parameter->name))
      fprintf(stderr, "tslc: no --in gives %s, so it is random\n", parameter->name);
  }
}

void command_run(Invocation *call) {
  Workload workload = workload_create(call);
  Destinations destinations = plan_destinations(call, &workload);
  mention_random_inputs(call, &workload);
  Workload reference = call->flags.verify ? workload_with_new_outputs(call->context, &workload) : workload;
  if (call->flags.device && !strcmp(call->flags.device, "ref"))
    evaluate(call, &workload);
  else
    launch(call, &workload);
  if (call->flags.verify)
    verify(call, &workload, reference);
  save_outputs(call->context, destinations);
  for (int i = 0; i < workload.count && !destinations.count; i++)
    if (workload_is_output(&workload, i))
      show_output(call->context, workload_parameter(&workload, i)->name, workload.arrays[i]);
}
