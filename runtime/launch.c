// Carries out a plan for one call: picks a build and a variant, lays out the workspace, and queues fills and
// kernels. All that can be checked is checked before the first of them is queued.
#include "runtime/execution.h"
#include "runtime/report.h"

typedef struct {
  Execution run;
  Destination to;
  BindingRoom room;
} SingleCall;

// Not by initialiser, which would clear all the room.
static tsl_status begin_call(SingleCall *call, const tsl_module *module, tsl_device *device,
                             tsl_stream stream, tsl_error *error) {
  call->run.module = (tsl_module *)module; // what it caches is hidden from the caller, and locked
  call->run.workspace = 0;
  call->run.given = call->run.needed = 0;
  call->to = (Destination){.device = device, .stream = stream};
  return binding_begin(&call->run.binding, &call->room, &module->plan, error);
}

static tsl_status end_call(SingleCall *call, tsl_status status, tsl_error *error) {
  binding_end(&call->room);
  return status == TSL_OK ? TSL_OK : attribute_failure(error, status, call->run.module->plan.name);
}

static tsl_status with_context(SingleCall *call, tsl_status (*work)(SingleCall *)) {
  TRY(destination_enter(&call->to, &call->run));
  tsl_status status = execution_settle(&call->run, &call->to);
  return scope_leave(&call->to.scope, status == TSL_OK ? work(call) : status, call->run.binding.error);
}

static tsl_status queue_kernel(SingleCall *call, const PlanLaunch *launch) {
  Execution *run = &call->run;
  int64_t blocks = run->binding.evaluator.values[launch->blocks];
  if (blocks <= 0)
    return TSL_OK;
  TRY(execution_gather(run, call->to.scope.driver, launch));
  return execution_queue(run, &call->to, launch, blocks, run->binding.parameters);
}

static tsl_status queue_fills(SingleCall *call, const PlanLaunch *launch) {
  const Binding *binding = &call->run.binding;
  EACH_ITEM (memory, launch->zeroed)
    TRY(destination_clear(&call->to, binding->footprints[*memory].low, binding->footprints[*memory].high,
                          binding->error));
  return TSL_OK;
}

// The launches from `first` up to `end` form one loop. Each has its fills once, even if there are no steps.
static tsl_status queue_loop(SingleCall *call, const PlanLaunch *first, const PlanLaunch *end) {
  CodeEvaluator *evaluator = &call->run.binding.evaluator;
  int64_t steps = evaluator->values[first->steps];
  for (const PlanLaunch *launch = first; launch < end; launch++) {
    TRY(queue_fills(call, launch));
    if (steps > 0)
      TRY(queue_kernel(call, launch));
  }
  for (int64_t step = 1; step < steps; step++) {
    evaluator->values[SLOT_STEP] = step;
    for (const PlanLaunch *launch = first; launch < end; launch++) {
      evaluator_run(evaluator, launch->first, launch->end);
      TRY(queue_kernel(call, launch));
    }
  }
  evaluator->values[SLOT_STEP] = 0;
  return TSL_OK;
}

static tsl_status queue_variant(SingleCall *call) {
  TRY(execution_lay_out(&call->run));
  TRY(execution_check_workspace(&call->run));
  TRY(execution_prepare(&call->run));
  const PlanVariant *variant = call->run.variant;
  const PlanLaunch *first = variant->launches.items;
  for (; first < variant->launches.items + variant->launches.count; first = loop_end(variant, first))
    TRY(queue_loop(call, first, loop_end(variant, first)));
  return TSL_OK;
}

static tsl_status check_and_launch(SingleCall *call, const tsl_argument *arguments, int count) {
  Binding *binding = &call->run.binding;
  if (binding->plan->serves_lists)
    return REFUSE(binding->error, TSL_ERROR_ARGUMENT,
                  "it was compiled for lists; launch it with tsl_list_launch");
  TRY(bind_shapes(binding, arguments, count, true));
  TRY(bind_memory(binding, true));
  TRY(binding_check_overlap(binding));
  return binding_has_work(binding) ? with_context(call, queue_variant) : TSL_OK;
}

tsl_status tsl_module_launch(const tsl_module *module, tsl_device *device, const tsl_argument *arguments,
                             int count, void *workspace, size_t workspace_bytes, tsl_stream stream,
                             tsl_error *error) {
  if (!module)
    return REFUSE(error, TSL_ERROR_ARGUMENT, "the module is NULL");
  SingleCall call;
  tsl_status status = begin_call(&call, module, device, stream, error);
  call.run.workspace = (uintptr_t)workspace;
  call.run.given = workspace_bytes;
  return end_call(&call, status == TSL_OK ? check_and_launch(&call, arguments, count) : status, error);
}

static tsl_status lay_out_call(SingleCall *call) {
  return execution_lay_out(&call->run);
}

static tsl_status measure_workspace(SingleCall *call, const tsl_argument *arguments, int count) {
  Binding *binding = &call->run.binding;
  TRY(bind_shapes(binding, arguments, count, true));
  TRY(bind_memory(binding, false));
  return binding->plan->buffers == 0 || !binding_has_work(binding) ? TSL_OK
                                                                   : with_context(call, lay_out_call);
}

tsl_status tsl_module_workspace_size(const tsl_module *module, tsl_device *device,
                                     const tsl_argument *arguments, int count, size_t *bytes,
                                     tsl_error *error) {
  if (!module || !bytes)
    return REFUSE(error, TSL_ERROR_ARGUMENT, "the %s is NULL", module ? "place for the size" : "module");
  SingleCall call;
  tsl_status status = begin_call(&call, module, device, NULL, error);
  if (status == TSL_OK)
    status = measure_workspace(&call, arguments, count);
  *bytes = call.run.needed;
  return end_call(&call, status, error);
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
  SingleCall call;
  tsl_status status = begin_call(&call, module, NULL, NULL, error);
  if (status == TSL_OK)
    status = write_output_shapes(&call.run.binding, arguments, count, shapes);
  return end_call(&call, status, error);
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

static tsl_status load_candidates(SingleCall *call) {
  Execution *run = &call->run;
  EACH_ITEM (build, run->module->plan.builds)
    if (execution_may_use(run, build))
      TRY(load_build(run, build));
  return TSL_OK;
}

tsl_status tsl_module_preload(const tsl_module *module, tsl_device *device, tsl_error *error) {
  if (!module)
    return REFUSE(error, TSL_ERROR_ARGUMENT, "the module is NULL");
  SingleCall call;
  tsl_status status = begin_call(&call, module, device, NULL, error);
  return end_call(&call, status == TSL_OK ? with_context(&call, load_candidates) : status, error);
}
