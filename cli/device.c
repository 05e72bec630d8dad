#include "cli/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  RUBBISH = 0xFF, // a NaN in every float type
  FEWEST_LAUNCHES = 5,
  MOST_LAUNCHES = 1000,
  // Several times any L2 cache. Filling it also keeps the GPU busy while the timed launch is being queued.
  FLUSH_BYTES = 256 << 20,
};

static void close_device(void *device) {
  tsl_device_close(device);
}

static int gpu_ordinal(Invocation *call) {
  const char *name = call->flags.device;
  if (!name || !strcmp(name, "gpu"))
    return 0;
  if (strncmp(name, "gpu:", 4) != 0)
    usage_error(call, "--device takes gpu, gpu:INDEX%s, not '%s'",
                strcmp(call->command, "run") != 0 ? " or sim" : ", sim or ref", name);
  return (int)smaller(parse_count(call, "--device gpu:INDEX", name + 4), INT32_MAX);
}

void check_device_flag(Invocation *call) {
  if (call->flags.device && strcmp(call->flags.device, "sim") != 0)
    gpu_ordinal(call);
}

tsl_device *open_device(Invocation *call, bool may_simulate) {
  const Flags *flags = &call->flags;
  tsl_device *device = NULL;
  tsl_error error;
  bool simulates = flags->device && !strcmp(flags->device, "sim");
  if (!simulates) {
    tsl_status status = tsl_device_open_gpu(gpu_ordinal(call), &device, &error);
    simulates = status == TSL_ERROR_NO_DEVICE && may_simulate && !flags->device;
    if (simulates)
      fputs("tslc: no GPU was found, so this runs on the simulator\n", stderr);
    else
      check(call, status, &error);
  }
  if (simulates)
    check(call, tsl_device_open_simulator(flags->archs.count ? flags->archs.items[0] : NULL, &device, &error),
          &error);
  context_on_destroy(call->context, close_device, device);
  return device;
}

const char *device_arch(Invocation *call, const tsl_device *device) {
  const tsl_device_info *info = tsl_device_get_info(device);
  if (!info->arch)
    fail(call->context, NOWHERE, "%s has compute capability %d.%d; Tessel needs 8.0 or later", info->name,
         info->major, info->minor);
  return info->arch;
}

void default_to_device(Invocation *call, tsl_options *options, const tsl_device *device) {
  if (call->flags.card)
    return;
  if (!call->flags.archs.count)
    tsl_options_add_arch(options, device_arch(call, device));
  tsl_options_set_card(options, tsl_card_of(tsl_device_get_info(device)));
}

static void release_stage(void *resource) {
  Stage *stage = resource;
  for (int i = 0; i < stage->workload->count; i++)
    if (stage->arguments[i].kind == TSL_ARGUMENT_TENSOR)
      tsl_device_free(stage->device, stage->arguments[i].tensor.data, NULL);
  tsl_device_free(stage->device, stage->workspace, NULL);
  tsl_device_free(stage->device, stage->flush_buffer, NULL);
}

static void *allocate_on(const Stage *stage, size_t bytes) {
  void *memory = NULL;
  tsl_error error;
  check(stage->call, tsl_device_allocate(stage->device, bytes, &memory, &error), &error);
  return memory;
}

static void upload(const Stage *stage, int index, const Array *array) {
  tsl_error error;
  if (array->bytes)
    check(stage->call,
          tsl_device_write(stage->device, stage->arguments[index].tensor.data, array->data, array->bytes,
                           &error),
          &error);
}

// Every launch starts from the same values, on which its time and its subscripts may depend.
static void undo_updates(const Stage *stage) {
  for (int i = 0; i < stage->workload->count; i++)
    if (stage->originals[i])
      upload(stage, i, stage->originals[i]);
}

Stage *stage_create(Invocation *call, tsl_device *device, const Workload *workload) {
  // The stage is released after its maker's frame is gone.
  Workload *kept = NEW(call->context, Workload);
  *kept = *workload;
  Stage *stage = NEW(call->context, Stage);
  *stage = (Stage){.call = call, .device = device, .workload = kept};
  stage->arguments = NEW_ARRAY(call->context, tsl_argument, workload->count);
  stage->originals = NEW_ARRAY(call->context, Array *, workload->count);
  context_on_destroy(call->context, release_stage, stage);
  for (int i = 0; i < workload->count; i++) {
    const Array *array = workload->arrays[i];
    tsl_argument argument = workload->arguments[i];
    if (array)
      argument.tensor.data = allocate_on(stage, array->bytes);
    stage->arguments[i] = argument;
    if (array && workload_parameter(workload, i)->role == TSL_UPDATED)
      stage->originals[i] = array_copy(call->context, workload_parameter(workload, i)->name, array);
    else if (array && workload_is_input(workload, i))
      upload(stage, i, array);
  }
  return stage;
}

// Exactly as large as asked for, so that the simulator sees an access past its end.
static void renew_workspace(Stage *stage) {
  tsl_error error;
  void *old = stage->workspace;
  stage->workspace = NULL;
  check(stage->call, tsl_device_free(stage->device, old, &error), &error);
  check(stage->call,
        tsl_module_workspace_size(stage->module, stage->device, stage->arguments, stage->workload->count,
                                  &stage->workspace_bytes, &error),
        &error);
  stage->workspace = allocate_on(stage, stage->workspace_bytes);
}

static tsl_status launch(void *state, tsl_error *error) {
  const Stage *stage = state;
  return tsl_module_launch(stage->module, stage->device, stage->arguments, stage->workload->count,
                           stage->workspace, stage->workspace_bytes, NULL, error);
}

void stage_run(Stage *stage, const tsl_module *module, const Workload *results) {
  Invocation *call = stage->call;
  tsl_error error;
  stage->module = module;
  renew_workspace(stage);
  undo_updates(stage);
  for (int i = 0; i < results->count; i++)
    if (!workload_is_input(results, i) && results->arrays[i]->bytes)
      check(call,
            tsl_device_fill(stage->device, stage->arguments[i].tensor.data, RUBBISH,
                            results->arrays[i]->bytes, NULL, &error),
            &error);
  check(call, launch(stage, &error), &error);
  check(call, tsl_device_synchronize(stage->device, &error), &error);
  for (int i = 0; i < results->count; i++)
    if (workload_is_output(results, i) && results->arrays[i]->bytes)
      check(call,
            tsl_device_read(stage->device, results->arrays[i]->data, stage->arguments[i].tensor.data,
                            results->arrays[i]->bytes, &error),
            &error);
}

static int compare_times(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

Timing stage_time(Stage *stage, double seconds) {
  bool simulated = tsl_device_get_info(stage->device)->simulated;
  if (!simulated && !stage->flush_buffer)
    stage->flush_buffer = allocate_on(stage, FLUSH_BYTES);
  double times[MOST_LAUNCHES], deadline = seconds_now() + seconds;
  int count = 0, limit = simulated ? 1 : MOST_LAUNCHES;
  while (count < limit && (count < FEWEST_LAUNCHES || seconds_now() < deadline)) {
    tsl_error error;
    undo_updates(stage);
    if (!simulated)
      check(stage->call, tsl_device_fill(stage->device, stage->flush_buffer, 0, FLUSH_BYTES, NULL, &error),
            &error);
    check(stage->call, tsl_device_time(stage->device, NULL, launch, stage, &times[count++], &error), &error);
  }
  qsort(times, (size_t)count, sizeof times[0], compare_times);
  return (Timing){times[count / 2], times[0], count};
}
