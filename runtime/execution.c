#include "runtime/execution.h"

#include "runtime/device.h"
#include "runtime/report.h"
#include "support/number.h"

#include <inttypes.h>
#include <math.h>

static tsl_status require_code(const Execution *run) {
  if (run->module->plan.builds.count == 0)
    return REFUSE(run->binding.error, TSL_ERROR_UNSUPPORTED,
                  "the module holds only a signature, and no code");
  return TSL_OK;
}

static DeviceAddress any_address(const Binding *binding) {
  for (int32_t k = binding->plan->parameters.count - 1; k >= 0; k--) {
    DeviceAddress address = (uint64_t)binding->evaluator.values[binding->plan->parameters.items[k].address];
    if (address != 0 && binding->footprints[k].low != binding->footprints[k].high)
      return address;
  }
  return 0;
}

tsl_status destination_enter(Destination *to, const Execution *run) {
  tsl_error *error = run->binding.error;
  TRY(require_code(run));
  if (to->device)
    return scope_enter(&to->scope, to->device, error);
  Driver *driver;
  TRY(module_cuda_driver(run->module, &driver, error));
  return scope_enter_current(&to->scope, driver, to->stream,
                             run->binding.arguments ? any_address(&run->binding) : 0, error);
}

tsl_status destination_clear(Destination *to, DeviceAddress low, DeviceAddress high, tsl_error *error) {
  if (low == high)
    return TSL_OK;
  Driver *driver = to->scope.driver;
  to->follows_kernel = false;
  return check_driver(driver, driver->fill(driver, low, 0, high - low, to->stream), "clear memory", error);
}

tsl_status execution_settle(Execution *run, const Destination *to) {
  TRY(require_code(run));
  return module_residence(run->module, &to->scope, &run->residence, run->binding.error);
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

bool execution_may_use(const Execution *run, const PlanBuild *build) {
  return build_rank(build, &run->residence->properties) == run->residence->rank;
}

static const PlanBuild *choose_build(const Execution *run) {
  const PlanBuild *builds = run->module->plan.builds.items, *best = NULL;
  double least = INFINITY;
  if (run->module->plan.builds.count == 1)
    return builds;
  EACH_ITEM (build, run->module->plan.builds) {
    if (!execution_may_use(run, build))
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

tsl_status execution_lay_out(Execution *run) {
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

tsl_status execution_check_workspace(const Execution *run) {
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

static tsl_status encode_argument_map(const Execution *run, Driver *driver, const PlanArgument *argument,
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
  description.address -= description.extents[map->margin_axis] * description.strides[map->margin_axis];
  return check_driver(driver, recall_or_encode_map(&run->residence->maps, driver, &description, encoded),
                      "encode a tensor map", run->binding.error);
}

tsl_status execution_gather(Execution *run, Driver *driver, const PlanLaunch *launch) {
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
      TRY(encode_argument_map(run, driver, argument, map));
      binding->parameters[k] = map++;
    }
  }
  return TSL_OK;
}

static tsl_status check_blocks(const Execution *run, const PlanLaunch *launch, int64_t blocks) {
  if (blocks <= INT32_MAX)
    return TSL_OK;
  return REFUSE(run->binding.error, TSL_ERROR_UNSUPPORTED,
                "these sizes need %" PRId64
                " blocks of the kernel %s, but a launch can have at most 2147483647",
                blocks, run->module->plan.kernels.items[launch->kernel].name);
}

tsl_status execution_prepare(Execution *run) {
  CodeEvaluator *evaluator = &run->binding.evaluator;
  evaluator_value(evaluator, evaluator->inputs + run->variant->code.instructions.count - 1);
  EACH_ITEM (launch, run->variant->launches) {
    TRY(check_blocks(run, launch, evaluator->values[launch->blocks]));
    TRY(module_load_kernel(run->module, run->residence, run->build, launch->kernel, run->binding.error));
  }
  return TSL_OK;
}

tsl_status execution_queue(const Execution *run, Destination *to, const PlanLaunch *launch, int64_t blocks,
                           void **parameters) {
  const PlanKernel *kernel = &run->module->plan.kernels.items[launch->kernel];
  TRY(check_blocks(run, launch, blocks));
  KernelLaunch request = {.function = atomic_load(&run->residence->kernels[launch->kernel].function),
                          .blocks = (uint32_t)blocks,
                          .threads = (uint32_t)kernel->threads,
                          .shared_bytes = (uint32_t)kernel->shared_bytes,
                          .stream = to->stream,
                          .parameters = parameters,
                          .starts_early = kernel->starts_early && to->follows_kernel};
  to->follows_kernel = true;
  Driver *driver = to->scope.driver;
  DriverResult result = driver->launch(driver, &request);
  if (result == DRIVER_SUCCESS)
    return TSL_OK;
  return attribute_failure(run->binding.error,
                           check_driver(driver, result, "launch the kernel", run->binding.error),
                           kernel->name);
}

const PlanLaunch *loop_end(const PlanVariant *variant, const PlanLaunch *first) {
  const PlanLaunch *end = first;
  while (end < variant->launches.items + variant->launches.count && end->steps == first->steps)
    end++;
  return end;
}
