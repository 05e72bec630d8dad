// tslc bench: the measured time of one op, beside its floor and the cost model's prediction.
#include "cli/device.h"
#include "cli/json.h"

#include <stdio.h>
#include <string.h>

#define TIMING_SECONDS 0.3

static void add_number(json_object *object, const char *name, double value) {
  json_object_object_add(object, name, json_object_new_double(value));
}

static void print_json(Context *context, const char *op, const char *device, Timing timing,
                       json_object *model) {
  json_object *result = json_create(context);
  json_object_object_add(result, "format", json_object_new_int(1));
  json_object_object_add(result, "op", json_object_new_string(op));
  json_object_object_add(result, "device", json_object_new_string(device));
  json_object_object_add(result, "launches", json_object_new_int(timing.launches));
  add_number(result, "median_us", timing.median);
  add_number(result, "least_us", timing.least);
  const char *const copied[] = {"flops", "bytes", "floor_us", "predicted_us"};
  for (int i = 0; i < COUNT_OF(copied); i++)
    add_number(result, copied[i], json_number(model, copied[i]));
  puts(json_string(context, result));
}

static void print_text(const char *op, const char *device, Timing timing, json_object *model) {
  printf("%s on %s\n", op, device);
  printf("  time       %.1f us (median of %d, least %.1f)\n", timing.median, timing.launches, timing.least);
  printf("  predicted  %.1f us\n", json_number(model, "predicted_us"));
  if (timing.median <= 0)
    return;
  double floor = json_number(model, "floor_us");
  printf("  floor      %.1f us, so it runs at %.0f%% of the speed of light\n", floor,
         100 * floor / timing.median);
  printf("  rate       %.1f TFLOP/s, %.0f GB/s\n", json_number(model, "flops") / timing.median / 1e6,
         json_number(model, "bytes") / timing.median / 1e3);
}

void command_bench(Invocation *call) {
  Workload workload = workload_create(call);
  tsl_device *device = open_device(call, false);
  default_to_device(call, workload.options, device);
  const tsl_device_info *info = tsl_device_get_info(device);
  if (info->simulated)
    fputs("tslc: times on the simulator say nothing about a GPU\n", stderr);
  tsl_module *module = compile_module(call, workload.source, workload.options);
  tsl_options_on_pass(workload.options, NULL, NULL, false);
  const char *explanation = explain(call, workload.source, workload.options, "json");
  json_object *model = json_parse(call->context, explanation, strlen(explanation));
  Stage *stage = stage_create(call, device, &workload);
  stage_run(stage, module, &workload);
  Timing timing = stage_time(stage, TIMING_SECONDS);
  if (call->flags.json)
    print_json(call->context, tsl_module_name(module), info->name, timing, model);
  else
    print_text(tsl_module_name(module), info->name, timing, model);
}
