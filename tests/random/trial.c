// Runs a case on the reference and on a device.
#include "tests/random/case.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Stands between the elements of a strided tensor, and in outputs: NaN in every float type.
enum { POISON = 0xFF };

typedef struct {
  Case *test;
  Finding *finding;
  tsl_device *device;
  tsl_error error;
} Trial;

static _Noreturn void conclude(Trial *trial, Verdict verdict, const char *format, ...) PRINTF_LIKE(3);
static _Noreturn void conclude(Trial *trial, Verdict verdict, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(trial->finding->message, sizeof trial->finding->message, format, arguments);
  va_end(arguments);
  trial->finding->verdict = verdict;
  stop(trial->test->context);
}

static void expect(Trial *trial, Verdict otherwise, tsl_status status) {
  if (status != TSL_OK)
    conclude(trial, otherwise, "%s", trial->error.message);
}

// ---- Handles that end with the case's context

static void free_options(void *options) {
  tsl_options_free(options);
}
static void free_source(void *source) {
  tsl_source_free(source);
}
static void free_module(void *module) {
  tsl_module_free(module);
}
static void close_device(void *device) {
  tsl_device_close(device);
}

typedef struct {
  tsl_device *device;
  void *memory;
} Owned;

static void free_memory(void *owned) {
  tsl_device_free(((Owned *)owned)->device, ((Owned *)owned)->memory, NULL);
}

static tsl_options *options_for(Trial *trial, const char *op) {
  tsl_options *options = case_options(trial->test, op);
  context_on_destroy(trial->test->context, free_options, options);
  return options;
}

static tsl_source *source_of(Trial *trial, const char *text) {
  tsl_source *source = NULL;
  expect(trial, VERDICT_INVALID,
         tsl_source_load_text("case.tsl", text, strlen(text), NULL, &source, &trial->error));
  context_on_destroy(trial->test->context, free_source, source);
  return source;
}

static char *device_memory(Trial *trial, size_t bytes) {
  Owned *owned = NEW(trial->test->context, Owned);
  owned->device = trial->device;
  expect(trial, VERDICT_LAUNCH, tsl_device_allocate(trial->device, bytes, &owned->memory, &trial->error));
  context_on_destroy(trial->test->context, free_memory, owned);
  return owned->memory;
}

// ---- The reference

static tsl_argument host_argument(const Argument *argument) {
  if (argument->role != TSL_SCALAR)
    return (tsl_argument){.kind = TSL_ARGUMENT_TENSOR, .tensor = array_tensor(argument->array)};
  if (type_kind(argument->array->type) == KIND_FLOAT)
    return (tsl_argument){.kind = TSL_ARGUMENT_REAL, .real = array_real(argument->array, 0)};
  return (tsl_argument){.kind = TSL_ARGUMENT_INTEGER, .integer = array_integer(argument->array, 0)};
}

static void evaluate(Trial *trial, const tsl_source *source, const char *op, Arguments arguments) {
  tsl_argument *passed = NEW_ARRAY(trial->test->context, tsl_argument, arguments.count);
  for (int i = 0; i < arguments.count; i++)
    passed[i] = host_argument(&arguments.items[i]);
  tsl_status status = tsl_evaluate(source, options_for(trial, op), passed, arguments.count, &trial->error);
  bool has_empty_axis = false;
  for (int size = 0; size < AXES; size++)
    has_empty_axis |= trial->test->generator->size_is_used[size] && !trial->test->sizes[size];
  expect(trial, status == TSL_ERROR_ARGUMENT && has_empty_axis ? VERDICT_SKIPPED : VERDICT_INVALID, status);
}

static Array *blank_like(Context *context, const Argument *argument) {
  return array_create(context, argument->name, argument->array->type, &argument->array->shape, false);
}

static Arguments with_new_outputs(Context *context, Arguments arguments) {
  Arguments copy = {0};
  EACH (argument, arguments) {
    PUSH(context, copy, *argument);
    LAST(copy).array = argument->role == TSL_OUTPUT ? blank_like(context, argument) : argument->array;
  }
  return copy;
}

// ---- Finite differences

static const Array *array_named(Arguments arguments, const char *prefix, const char *name) {
  EACH (argument, arguments) {
    if (strncmp(argument->name, prefix, strlen(prefix)) == 0 &&
        strcmp(argument->name + strlen(prefix), name) == 0)
      return argument->array;
  }
  return NULL;
}

// The outputs times their gradients, with the inputs moved along `directions`.
static double loss_at(Trial *trial, const tsl_source *source, Array *const *directions, double step) {
  Case *test = trial->test;
  Arguments moved = with_new_outputs(test->context, test->forward);
  for (int i = 0; i < moved.count; i++) {
    if (!directions[i])
      continue;
    Array *array = moved.items[i].array = blank_like(test->context, &moved.items[i]);
    for (int64_t at = 0; at < array->count; at++)
      array_set_bits(array, at,
                     float_to_bits(TYPE_F64, array_real(test->forward.items[i].array, at) +
                                                 step * array_real(directions[i], at)));
  }
  evaluate(trial, source, "f", moved);
  double loss = 0;
  EACH (output, moved) {
    const Array *weights =
        output->role == TSL_OUTPUT ? array_named(test->arguments, "d", output->name) : NULL;
    for (int64_t at = 0; weights && at < weights->count; at++)
      loss += array_real(weights, at) * array_real(output->array, at);
  }
  return loss;
}

// A step may cross a corner or a jump, so one direction that agrees is enough.
static void check_slopes(Trial *trial, const tsl_source *source) {
  Case *test = trial->test;
  double derived = 0;
  double measured = 0;
  for (int attempt = 0; attempt < 4; attempt++) {
    Array **directions = NEW_ARRAY(test->context, Array *, test->forward.count);
    double squares = 0;
    derived = 0;
    for (int i = 0; i < test->forward.count; i++) {
      const Argument *input = &test->forward.items[i];
      const Array *slope = input->role == TSL_INPUT ? array_named(test->arguments, "d", input->name) : NULL;
      if (!slope)
        continue;
      directions[i] = blank_like(test->context, input);
      array_randomise(test->context, directions[i], (uint64_t)attempt * 100 + (uint64_t)i + 77, 1);
      for (int64_t at = 0; at < slope->count; at++) {
        derived += array_real(slope, at) * array_real(directions[i], at);
        squares += array_real(slope, at) * array_real(slope, at);
      }
    }
    double step = attempt < 2 ? 1e-6 : 1e-8;
    measured =
        (loss_at(trial, source, directions, step) - loss_at(trial, source, directions, -step)) / (2 * step);
    if (fabs(derived - measured) <= 1e-4 * (sqrt(squares) + 1) || !isfinite(measured))
      return;
  }
  conclude(trial, VERDICT_SLOPES, "the reference gradient's slope is %g, but finite differences give %g",
           derived, measured);
}

// ---- The device

static size_t bytes_of(const Argument *argument, int64_t elements) {
  return (size_t)ceil_divide(elements * type_bits(argument->array->type), 8);
}

static size_t image_bytes(const Argument *argument) {
  return argument->placement.is_dense ? argument->array->bytes
                                      : bytes_of(argument, argument->placement.length);
}

// The image as one row, in which an element's position is its offset.
static Array image_row(const Argument *argument, char *image) {
  return (Array){.type = argument->array->type, .shape = {1, {2}}, .data = (unsigned char *)image};
}

static tsl_tensor placed_tensor(const Argument *argument, char *memory) {
  tsl_tensor tensor = array_tensor(argument->array);
  tensor.data = argument->placement.start ? memory + bytes_of(argument, argument->placement.start) : memory;
  tensor.strides = argument->placement.strides;
  return tensor;
}

static char *upload(Trial *trial, const Argument *argument) {
  size_t bytes = image_bytes(argument);
  char *image = memset(allocate(trial->test->context, bytes), POISON, bytes);
  Array row = image_row(argument, image);
  if (argument->before && argument->placement.is_dense)
    memcpy(image, argument->before->data, bytes);
  for (int64_t at = 0; argument->before && !argument->placement.is_dense && at < argument->array->count; at++)
    array_set_bits(&row, placed_offset(argument, at), array_bits(argument->before, at));
  char *memory = device_memory(trial, bytes);
  expect(trial, VERDICT_LAUNCH, tsl_device_write(trial->device, memory, image, bytes, &trial->error));
  return memory;
}

static Array *download(Trial *trial, const Argument *argument, const char *memory) {
  size_t bytes = image_bytes(argument);
  char *image = allocate(trial->test->context, bytes);
  Array *array = blank_like(trial->test->context, argument), row = image_row(argument, image);
  expect(trial, VERDICT_LAUNCH, tsl_device_read(trial->device, image, memory, bytes, &trial->error));
  for (int64_t at = 0; at < array->count; at++) {
    int64_t offset = placed_offset(argument, at);
    array_set_bits(array, at, array_bits(&row, offset));
    array_set_bits(&row, offset, POISON * 0x0101010101010101U);
  }
  for (size_t i = 0; i < bytes; i++) {
    if ((uint8_t)image[i] != POISON)
      conclude(trial, VERDICT_VALUES, "memory between the elements of %s was written", argument->name);
  }
  return array;
}

static void pick_schedule(Trial *trial, const tsl_source *source, tsl_options *options) {
  Case *test = trial->test;
  tsl_ranking *ranking = NULL;
  expect(trial, VERDICT_COMPILE,
         tsl_rank_schedules(source, options, test->schedule_rank + 1, &ranking, &trial->error));
  for (int i = 0; tsl_ranking_candidate(ranking, i); i++)
    test->schedule = format_string(test->context, "%s", tsl_ranking_candidate(ranking, i)->schedule);
  tsl_ranking_free(ranking);
  tsl_options_set_schedule(options, "schedule", test->schedule);
}

// A kernel that cannot obey the pin is left to the scheduler.
static void pin_schedule(Trial *trial, const tsl_source *source, tsl_options *options) {
  Case *test = trial->test;
  const char *line = strcmp(test->pin, "repack") == 0
                         ? format_string(test->context, "repack %s=0", test->arguments.items[0].name)
                         : format_string(test->context, "with %s", test->pin);
  test->schedule = format_string(test->context, "tessel-schedule 1\nkernel 0 %s\n", line);
  tsl_options_set_schedule(options, "schedule", test->schedule);
  tsl_ranking *ranking = NULL;
  tsl_status status = tsl_rank_schedules(source, options, 1, &ranking, &trial->error);
  tsl_ranking_free(ranking);
  if (status != TSL_ERROR_SOURCE) {
    expect(trial, VERDICT_COMPILE, status);
    return;
  }
  test->schedule = NULL;
  tsl_options_set_schedule(options, NULL, NULL);
}

static tsl_module *compile(Trial *trial, const tsl_source *source, const tsl_argument *passed) {
  Case *test = trial->test;
  tsl_options *options = options_for(trial, test->op);
  tsl_options_set_lists(options, test->is_listed);
  if (test->leading_axes > 1)
    tsl_options_set_leading_axes(options, test->leading_axes);
  for (int i = 0; test->hints_layouts && test->leading_axes < 2 && i < test->arguments.count; i++) {
    if (passed[i].kind == TSL_ARGUMENT_TENSOR)
      tsl_options_set_layout(options, test->arguments.items[i].name, tsl_tensor_layout(&passed[i].tensor));
  }
  if (test->pin)
    pin_schedule(trial, source, options);
  if (test->schedule_rank >= 0)
    pick_schedule(trial, source, options);
  tsl_module *module = NULL;
  expect(trial, VERDICT_COMPILE, tsl_compile(source, options, &module, &trial->error));
  context_on_destroy(test->context, free_module, module);
  return module;
}

static tsl_argument *upload_arguments(Trial *trial, char **memories) {
  Case *test = trial->test;
  tsl_argument *passed = NEW_ARRAY(test->context, tsl_argument, test->arguments.count);
  for (int i = 0; i < test->arguments.count; i++) {
    passed[i] = host_argument(&test->arguments.items[i]);
    if (passed[i].kind != TSL_ARGUMENT_TENSOR)
      continue;
    memories[i] = upload(trial, &test->arguments.items[i]);
    passed[i].tensor = placed_tensor(&test->arguments.items[i], memories[i]);
  }
  return passed;
}

static tsl_item item_of(Trial *trial, const tsl_module *module, tsl_argument *passed) {
  for (int i = 0; i < trial->test->arguments.count; i++)
    if (tsl_module_parameter(module, i)->leading_axes)
      passed[i].tensor = with_two_leading_axes(trial->test->context, passed[i].tensor);
  return (tsl_item){module, passed, trial->test->arguments.count};
}

static char *workspace_of(Trial *trial, size_t bytes) {
  char *workspace = device_memory(trial, bytes);
  if (!tsl_device_get_info(trial->device)->simulated)
    expect(trial, VERDICT_LAUNCH,
           tsl_device_fill(trial->device, workspace, POISON, bytes, NULL, &trial->error));
  return workspace;
}

static void launch_alone(Trial *trial, tsl_item item) {
  size_t bytes = 0;
  expect(trial, VERDICT_LAUNCH,
         tsl_module_workspace_size(item.module, trial->device, item.arguments, item.count, &bytes,
                                   &trial->error));
  expect(trial, VERDICT_LAUNCH,
         tsl_module_launch(item.module, trial->device, item.arguments, item.count, workspace_of(trial, bytes),
                           bytes, NULL, &trial->error));
}

// The first item is a copy in memory of its own.
static void launch_second(Trial *trial, tsl_item item) {
  tsl_argument *copies = upload_arguments(trial, NEW_ARRAY(trial->test->context, char *, item.count));
  tsl_item items[] = {item_of(trial, item.module, copies), item};
  size_t bytes = 0;
  expect(trial, VERDICT_LAUNCH, tsl_list_workspace_size(items, 2, trial->device, &bytes, &trial->error));
  expect(trial, VERDICT_LAUNCH,
         tsl_list_launch(items, 2, trial->device, workspace_of(trial, bytes), bytes, NULL, &trial->error));
}

// Returns the outputs, at the places of their arguments.
static Array **run_on_device(Trial *trial, const tsl_source *source) {
  Case *test = trial->test;
  int count = test->arguments.count;
  const char *respelled = test->leading_axes ? text_with_leading_axes(test) : NULL;
  char **memories = NEW_ARRAY(test->context, char *, count);
  tsl_argument *passed = upload_arguments(trial, memories);
  tsl_module *module = compile(trial, respelled ? source_of(trial, respelled) : source, passed);
  (test->is_listed ? launch_second : launch_alone)(trial, item_of(trial, module, passed));
  expect(trial, VERDICT_LAUNCH, tsl_device_synchronize(trial->device, &trial->error));
  Array **outputs = NEW_ARRAY(test->context, Array *, count);
  for (int i = 0; i < count; i++)
    outputs[i] = test->arguments.items[i].role == TSL_OUTPUT || test->arguments.items[i].role == TSL_UPDATED
                     ? download(trial, &test->arguments.items[i], memories[i])
                     : NULL;
  return outputs;
}

static void run_trial(Context *context, void *argument) {
  Trial *trial = argument;
  Case *test = trial->test;
  tsl_source *source = source_of(trial, test->text);
  evaluate(trial, source, "f", test->forward);
  if (test->generator->has_gradient)
    evaluate(trial, source, "g", test->arguments);
  if (test->generator->has_gradient && test->generator->type == TYPE_F64 &&
      test->generator->temper == TEMPER_TAME)
    check_slopes(trial, source);
  if (!trial->device) {
    setenv("TESSEL_SIM_ASYNC", test->latest ? "latest" : "earliest", 1);
    expect(trial, VERDICT_LAUNCH, tsl_device_open_simulator(test->arch, &trial->device, &trial->error));
    context_on_destroy(context, close_device, trial->device);
  }
  const char *complaint = judge_outputs(test, run_on_device(trial, source));
  if (complaint)
    conclude(trial, VERDICT_VALUES, "%s", complaint);
}

void case_try(Case *test, tsl_device *gpu, Finding *finding) {
  Trial trial = {.test = test, .finding = finding, .device = gpu};
  *finding = (Finding){.verdict = VERDICT_PASSED};
  if (context_try(test->context, run_trial, &trial) != OUTCOME_OK && finding->verdict == VERDICT_PASSED)
    *finding = (Finding){VERDICT_CRASH, "the tester itself failed"};
}
