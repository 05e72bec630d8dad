// Carries out a plan: picks a build and a variant, lays out the workspace, and queues fills and kernels.
// All that can be checked is checked before the first of them is queued.
#include "runtime/binding.h"
#include "runtime/device.h"
#include "runtime/module.h"
#include "runtime/report.h"
#include "support/number.h"

#include <inttypes.h>
#include <math.h>

#define WORKSPACE_LIMIT ((int64_t)1 << 60)

typedef struct {
  tsl_module *module;
  tsl_device *device;
  tsl_stream stream;
  ContextScope scope;
  Residence *residence;
  const PlanBuild *build;
  const PlanVariant *variant;
  uint64_t workspace;   // its address
  size_t given, needed; // of its bytes
  bool follows_kernel;  // the last thing that it queued was one
  Binding binding;
} Execution;

// Not by initialiser, which would clear all the room in the binding.
static tsl_status begin_execution(Execution *run, const tsl_module *module, tsl_device *device,
                                  tsl_stream stream, tsl_error *error) {
  run->module = (tsl_module *)module; // what it caches is hidden from the caller, and locked
  run->device = device;
  run->stream = stream;
  run->workspace = 0;
  run->given = run->needed = 0;
  run->follows_kernel = false;
  return binding_begin(&run->binding, &module->plan, error);
}

static tsl_status end_execution(Execution *run, tsl_status status, tsl_error *error) {
  binding_end(&run->binding);
  return status == TSL_OK ? TSL_OK : attribute_failure(error, status, run->module->plan.name);
}

// Runs `work` in the right context. `address` is any of the call's memory, or 0.
static tsl_status with_context(Execution *run, DeviceAddress address, tsl_status (*work)(Execution *)) {
  tsl_error *error = run->binding.error;
  if (run->module->plan.builds.count == 0)
    return REFUSE(error, TSL_ERROR_UNSUPPORTED, "the module holds only a signature, and no code");
  if (run->device) {
    TRY(scope_enter(&run->scope, run->device, error));
  } else {
    Driver *driver;
    TRY(module_cuda_driver(run->module, &driver, error));
    TRY(scope_enter_current(&run->scope, driver, run->stream, address, error));
  }
  tsl_status status = module_residence(run->module, &run->scope, &run->residence, error);
  return scope_leave(&run->scope, status == TSL_OK ? work(run) : status, error);
}

static DeviceAddress any_address(const Binding *binding) {
  for (int32_t k = binding->plan->parameters.count - 1; k >= 0; k--) {
    DeviceAddress address = (uint64_t)binding->evaluator.values[binding->plan->parameters.items[k].address];
    if (address != 0 && binding->footprints[k].low != binding->footprints[k].high)
      return address;
  }
  return 0;
}

// The product of the factors by which each size misses its typical value: a distance on a logarithmic scale.
static double distance_from_typical(const PlanBuild *build, const int64_t *sizes) {
  double distance = 1;
  for (int32_t k = 0; k < build->typical.count; k++) {
    int64_t typical = build->typical.items[k];
    if (typical >= 0)
      distance *= ((double)larger(typical, sizes[k]) + 1) / ((double)smaller(typical, sizes[k]) + 1);
  }
  return distance;
}

static bool is_candidate(const Execution *run, const PlanBuild *build) {
  return build_rank(build, &run->residence->properties) == run->residence->rank;
}

static const PlanBuild *choose_build(const Execution *run) {
  const PlanBuild *builds = run->module->plan.builds.items, *best = NULL;
  double least = INFINITY;
  if (run->module->plan.builds.count == 1)
    return builds;
  EACH_ITEM (build, run->module->plan.builds) {
    if (!is_candidate(run, build))
      continue;
    double distance = distance_from_typical(build, run->binding.evaluator.values + SLOT_FIRST_SIZE);
    if (!best || distance < least) {
      best = build;
      least = distance;
    }
  }
  return best ? best : builds;
}

static bool guard_holds(CodeEvaluator *evaluator, const PlanVariant *variant) {
  EACH_ITEM (bound, variant->guard) {
    int64_t value = evaluator_value(evaluator, bound->value);
    if (value < bound->low || value > bound->high || (value & bound->mask) != 0)
      return false;
  }
  return true;
}

static tsl_status choose_variant(Execution *run) {
  CodeEvaluator *evaluator = &run->binding.evaluator;
  evaluator->values[SLOT_PROCESSORS] = run->residence->properties.processors;
  run->build = choose_build(run);
  EACH_ITEM (variant, run->build->variants) {
    if (variant->shared_bytes > run->residence->properties.shared_bytes)
      continue;
    evaluator_start(evaluator, &variant->code);
    run->variant = variant;
    if (guard_holds(evaluator, variant))
      return TSL_OK;
  }
  return REFUSE(run->binding.error, TSL_ERROR_UNSUPPORTED, "no variant accepts these arguments");
}

static tsl_status lay_out_workspace(Execution *run) {
  TRY(choose_variant(run));
  Binding *binding = &run->binding;
  Footprint *buffers = binding->footprints + binding->plan->parameters.count;
  int64_t end = 0;
  binding->evaluator.wrapped = false;
  for (int32_t k = 0; k < run->variant->buffers.count; k++) {
    int64_t bytes = evaluator_value(&binding->evaluator, run->variant->buffers.items[k]);
    int64_t start = (end + TSL_WORKSPACE_ALIGNMENT - 1) & -TSL_WORKSPACE_ALIGNMENT;
    if (binding->evaluator.wrapped || bytes < 0 || bytes > WORKSPACE_LIMIT - start)
      return REFUSE(binding->error, TSL_ERROR_UNSUPPORTED,
                    "these sizes need a workspace larger than any memory");
    end = start + bytes;
    buffers[k].low = run->workspace + (uint64_t)start;
    buffers[k].high = run->workspace + (uint64_t)end;
  }
  run->needed = (size_t)end;
  return TSL_OK;
}

static tsl_status check_workspace(const Execution *run) {
  const Binding *binding = &run->binding;
  if (run->needed == 0)
    return TSL_OK;
  if (run->workspace == 0 || run->given < run->needed)
    return REFUSE(binding->error, TSL_ERROR_WORKSPACE,
                  "the workspace has %zu bytes, but these arguments need %zu",
                  run->workspace ? run->given : 0, run->needed);
  if (run->workspace % TSL_WORKSPACE_ALIGNMENT != 0)
    return REFUSE(binding->error, TSL_ERROR_WORKSPACE,
                  "the workspace is at address 0x%" PRIx64 ", but must be aligned to %d bytes",
                  run->workspace, TSL_WORKSPACE_ALIGNMENT);
  int64_t length = (int64_t)run->needed, unit = 1;
  Footprint room = {.bits = 8, .rank = 1, .shape = &length, .strides = &unit};
  if (!footprint_measure(&room, run->workspace))
    return REFUSE(binding->error, TSL_ERROR_WORKSPACE, "the workspace is larger than any memory");
  for (int32_t k = 0; k < binding->plan->parameters.count; k++)
    if (footprints_overlap(&room, &binding->footprints[k]))
      return REFUSE(binding->error, TSL_ERROR_ARGUMENT, "the workspace overlaps %s",
                    binding->plan->parameters.items[k].facts.name);
  return TSL_OK;
}

static DeviceAddress memory_address(const Binding *binding, int32_t memory) {
  if (memory >= binding->plan->parameters.count)
    return binding->footprints[memory].low;
  return (DeviceAddress)binding->evaluator.values[binding->plan->parameters.items[memory].address];
}

static tsl_status encode_argument_map(const Execution *run, const PlanArgument *argument,
                                      EncodedMap *encoded) {
  const PlanMap *map = &argument->map;
  const int64_t *values = run->binding.evaluator.values;
  MapDescription description = {.address = memory_address(&run->binding, argument->source),
                                .rank = map->rank,
                                .element_bytes = map->element_bytes,
                                .swizzle_bytes = map->swizzle_bytes};
  for (int axis = 0; axis < map->rank; axis++) {
    description.extents[axis] = (uint64_t)values[map->extents[axis]];
    description.strides[axis] = axis ? (uint64_t)values[map->strides[axis]] : 0;
    description.box[axis] = (uint32_t)map->box[axis];
  }
  Driver *driver = run->scope.driver;
  return check_driver(driver, recall_or_encode_map(&run->residence->maps, driver, &description, encoded),
                      "encode a tensor map", run->binding.error);
}

static tsl_status gather_parameters(Execution *run, const PlanLaunch *launch) {
  Binding *binding = &run->binding;
  EncodedMap *map = binding->maps;
  for (int32_t k = 0; k < launch->arguments.count; k++) {
    const PlanArgument *argument = &launch->arguments.items[k];
    if (argument->passing == PASS_VALUE) {
      binding->parameters[k] = &binding->evaluator.values[argument->source];
    } else if (argument->passing == PASS_ADDRESS) {
      binding->addresses[k] = memory_address(binding, argument->source);
      binding->parameters[k] = &binding->addresses[k];
    } else {
      TRY(encode_argument_map(run, argument, map));
      binding->parameters[k] = map++;
    }
  }
  return TSL_OK;
}

static tsl_status check_blocks(const Execution *run, const PlanLaunch *launch) {
  int64_t blocks = run->binding.evaluator.values[launch->blocks];
  if (blocks <= INT32_MAX)
    return TSL_OK;
  return REFUSE(run->binding.error, TSL_ERROR_UNSUPPORTED,
                "these sizes need %" PRId64
                " blocks of the kernel %s, but a launch can have at most 2147483647",
                blocks, run->module->plan.kernels.items[launch->kernel].name);
}

static tsl_status queue_kernel(Execution *run, const PlanLaunch *launch) {
  int64_t blocks = run->binding.evaluator.values[launch->blocks];
  if (blocks <= 0)
    return TSL_OK;
  const PlanKernel *kernel = &run->module->plan.kernels.items[launch->kernel];
  TRY(check_blocks(run, launch));
  TRY(gather_parameters(run, launch));
  KernelLaunch request = {.function = atomic_load(&run->residence->kernels[launch->kernel].function),
                          .blocks = (uint32_t)blocks,
                          .threads = (uint32_t)kernel->threads,
                          .shared_bytes = (uint32_t)kernel->shared_bytes,
                          .stream = run->stream,
                          .parameters = run->binding.parameters,
                          .starts_early = kernel->starts_early && run->follows_kernel};
  run->follows_kernel = true;
  Driver *driver = run->scope.driver;
  DriverResult result = driver->launch(driver, &request);
  if (result == DRIVER_SUCCESS)
    return TSL_OK;
  return attribute_failure(run->binding.error,
                           check_driver(driver, result, "launch the kernel", run->binding.error),
                           kernel->name);
}

static tsl_status queue_fills(Execution *run, const PlanLaunch *launch) {
  Driver *driver = run->scope.driver;
  EACH_ITEM (memory, launch->zeroed) {
    const Footprint *view = &run->binding.footprints[*memory];
    if (view->low == view->high)
      continue;
    TRY(check_driver(driver, driver->fill(driver, view->low, 0, view->high - view->low, run->stream),
                     "clear memory", run->binding.error));
    run->follows_kernel = false;
  }
  return TSL_OK;
}

// The launches from `first` up to `end` form one loop. Each has its fills once, even if there are no steps.
static tsl_status queue_loop(Execution *run, const PlanLaunch *first, const PlanLaunch *end) {
  CodeEvaluator *evaluator = &run->binding.evaluator;
  int64_t steps = evaluator->values[first->steps];
  for (const PlanLaunch *launch = first; launch < end; launch++) {
    TRY(queue_fills(run, launch));
    if (steps > 0)
      TRY(queue_kernel(run, launch));
  }
  for (int64_t step = 1; step < steps; step++) {
    evaluator->values[SLOT_STEP] = step;
    for (const PlanLaunch *launch = first; launch < end; launch++) {
      evaluator_run(evaluator, launch->first, launch->end);
      TRY(queue_kernel(run, launch));
    }
  }
  evaluator->values[SLOT_STEP] = 0;
  return TSL_OK;
}

static tsl_status queue_variant(Execution *run) {
  TRY(lay_out_workspace(run));
  TRY(check_workspace(run));
  CodeEvaluator *evaluator = &run->binding.evaluator;
  evaluator_value(evaluator, evaluator->inputs + run->variant->code.instructions.count - 1);
  EACH_ITEM (launch, run->variant->launches) {
    TRY(check_blocks(run, launch));
    TRY(module_load_kernel(run->module, run->residence, run->build, launch->kernel, run->binding.error));
  }
  const PlanLaunch *launches = run->variant->launches.items;
  for (int32_t first = 0, end = 0; first < run->variant->launches.count; first = end) {
    while (end < run->variant->launches.count && launches[end].steps == launches[first].steps)
      end++;
    TRY(queue_loop(run, launches + first, launches + end));
  }
  return TSL_OK;
}

static tsl_status check_and_launch(Execution *run, const tsl_argument *arguments, int count) {
  TRY(bind_shapes(&run->binding, arguments, count, true));
  TRY(bind_memory(&run->binding, true));
  TRY(binding_check_overlap(&run->binding));
  return binding_has_work(&run->binding) ? with_context(run, any_address(&run->binding), queue_variant)
                                         : TSL_OK;
}

tsl_status tsl_module_launch(const tsl_module *module, tsl_device *device, const tsl_argument *arguments,
                             int count, void *workspace, size_t workspace_bytes, tsl_stream stream,
                             tsl_error *error) {
  if (!module)
    return REFUSE(error, TSL_ERROR_ARGUMENT, "the module is NULL");
  Execution run;
  tsl_status status = begin_execution(&run, module, device, stream, error);
  run.workspace = (uintptr_t)workspace;
  run.given = workspace_bytes;
  return end_execution(&run, status == TSL_OK ? check_and_launch(&run, arguments, count) : status, error);
}

static tsl_status measure_workspace(Execution *run, const tsl_argument *arguments, int count) {
  TRY(bind_shapes(&run->binding, arguments, count, true));
  TRY(bind_memory(&run->binding, false));
  if (run->module->plan.buffers == 0 || !binding_has_work(&run->binding))
    return TSL_OK;
  return with_context(run, any_address(&run->binding), lay_out_workspace);
}

tsl_status tsl_module_workspace_size(const tsl_module *module, tsl_device *device,
                                     const tsl_argument *arguments, int count, size_t *bytes,
                                     tsl_error *error) {
  if (!module || !bytes)
    return REFUSE(error, TSL_ERROR_ARGUMENT, "the %s is NULL", module ? "place for the size" : "module");
  Execution run;
  tsl_status status = begin_execution(&run, module, device, NULL, error);
  if (status == TSL_OK)
    status = measure_workspace(&run, arguments, count);
  *bytes = run.needed;
  return end_execution(&run, status, error);
}

static tsl_status write_output_shapes(Binding *binding, const tsl_argument *arguments, int count,
                                      tsl_shape *shapes) {
  TRY(bind_shapes(binding, arguments, count, false));
  EACH_ITEM (parameter, binding->plan->parameters) {
    if (parameter->facts.role != TSL_OUTPUT)
      continue;
    TRY(binding_call_shape(binding, parameter, shapes++));
  }
  return TSL_OK;
}

tsl_status tsl_module_output_shapes(const tsl_module *module, const tsl_argument *arguments, int count,
                                    tsl_shape *shapes, tsl_error *error) {
  if (!module || !shapes)
    return REFUSE(error, TSL_ERROR_ARGUMENT, "the %s is NULL", module ? "place for the shapes" : "module");
  Execution run;
  tsl_status status = begin_execution(&run, module, NULL, NULL, error);
  if (status == TSL_OK)
    status = write_output_shapes(&run.binding, arguments, count, shapes);
  return end_execution(&run, status, error);
}

static tsl_status load_build(Execution *run, const PlanBuild *build) {
  EACH_ITEM (variant, build->variants) {
    if (variant->shared_bytes > run->residence->properties.shared_bytes)
      continue;
    EACH_ITEM (launch, variant->launches)
      TRY(module_load_kernel(run->module, run->residence, build, launch->kernel, run->binding.error));
  }
  return TSL_OK;
}

static tsl_status load_candidates(Execution *run) {
  EACH_ITEM (build, run->module->plan.builds)
    if (is_candidate(run, build))
      TRY(load_build(run, build));
  return TSL_OK;
}

tsl_status tsl_module_preload(const tsl_module *module, tsl_device *device, tsl_error *error) {
  if (!module)
    return REFUSE(error, TSL_ERROR_ARGUMENT, "the module is NULL");
  Execution run;
  tsl_status status = begin_execution(&run, module, device, NULL, error);
  return end_execution(&run, status == TSL_OK ? with_context(&run, 0, load_candidates) : status, error);
}
