// Checks every index in a plan once, so that a launch need check none.
#include "runtime/plan.h"

#include <stdlib.h>
#include <string.h>

static void raise_to(int32_t *most, int32_t count) {
  if (count > *most)
    *most = count;
}

static bool is_between(int64_t value, int64_t low, int64_t high) {
  return low <= value && value <= high;
}

static bool is_slot(const Plan *plan, const Code *code, Slot slot) {
  return is_between(slot, -code->constants.count, plan->inputs + code->instructions.count - 1);
}

static bool validate_code(Plan *plan, const Code *code) {
  raise_to(&plan->constants, code->constants.count);
  raise_to(&plan->results, code->instructions.count);
  for (int32_t k = 0; k < code->instructions.count; k++)
    for (int operand = 0; operand < 3; operand++)
      if (!is_between(code->instructions.items[k].operands[operand], -code->constants.count,
                      plan->inputs + k - 1))
        return false;
  return true;
}

static bool validate_parameter(const Plan *plan, const PlanParameter *parameter) {
  for (int axis = 0; axis < parameter->facts.rank; axis++)
    if (!is_slot(plan, &plan->code, parameter->extents[axis]))
      return false;
  if (parameter->facts.leading_axes &&
      (parameter->facts.leading_axes != plan->leading_axes || plan->leading_axes > parameter->facts.rank))
    return false;
  return parameter->facts.role != TSL_SCALAR || parameter->facts.rank == 0;
}

static bool validate_size(const Plan *plan, const PlanSize *size) {
  return is_between(size->facts.parameter, 0, plan->parameters.count - 1) &&
         is_between(size->facts.axis, 0, plan->parameters.items[size->facts.parameter].facts.rank - 1) &&
         is_slot(plan, &plan->code, size->scale) && is_slot(plan, &plan->code, size->offset);
}

static bool validate_requirement(const Plan *plan, const PlanRequirement *requirement) {
  EACH_ITEM (size, requirement->sizes)
    if (!is_between(*size, 0, plan->sizes.count - 1))
      return false;
  return is_slot(plan, &plan->code, requirement->condition);
}

static const char *validate_signature(Plan *plan) {
  plan->inputs = SLOT_FIRST_SIZE + plan->sizes.count;
  EACH_ITEM (parameter, plan->parameters) {
    parameter->address = plan->inputs;
    plan->inputs += 1 + parameter->facts.rank;
    raise_to(&plan->leading_axes, parameter->facts.leading_axes);
  }
  if (!validate_code(plan, &plan->code))
    return "expression";
  EACH_ITEM (parameter, plan->parameters)
    if (!validate_parameter(plan, parameter))
      return "parameter";
  EACH_ITEM (size, plan->sizes)
    if (!validate_size(plan, size))
      return "size";
  EACH_ITEM (requirement, plan->requirements)
    if (!validate_requirement(plan, requirement))
      return "requirement";
  return NULL;
}

// The limits of cuTensorMapEncodeTiled that do not depend on the arguments.
static bool validate_map(const Plan *plan, const Code *code, const PlanMap *map) {
  for (int axis = 0; axis < map->rank; axis++)
    if (!is_between(map->box[axis], 1, 256) || !is_slot(plan, code, map->extents[axis]) ||
        !is_slot(plan, code, map->strides[axis]))
      return false;
  int32_t element = map->element_bytes, swizzle = map->swizzle_bytes;
  if (map->rank < 1 || !is_between(map->margin_axis, 0, map->rank - 1) ||
      (element != 1 && element != 2 && element != 4 && element != 8))
    return false;
  int32_t row = map->box[0] * element;
  return row % 16 == 0 &&
         (swizzle == 0 || ((swizzle == 32 || swizzle == 64 || swizzle == 128) && row <= swizzle));
}

static bool is_memory(const Plan *plan, const PlanVariant *variant, int32_t memory) {
  if (is_between(memory, 0, plan->parameters.count - 1))
    return plan->parameters.items[memory].facts.role != TSL_SCALAR;
  return is_between(memory, 0, plan->parameters.count + variant->buffers.count - 1);
}

static const char *validate_arguments(Plan *plan, const PlanVariant *variant, PlanLaunch *launch) {
  int32_t maps = 0;
  EACH_ITEM (argument, launch->arguments) {
    if (argument->passing == PASS_VALUE ? !is_slot(plan, &variant->code, argument->source)
                                        : !is_memory(plan, variant, argument->source))
      return "kernel argument";
    if (argument->passing == PASS_MAP && !validate_map(plan, &variant->code, &argument->map))
      return "tensor map";
    maps += argument->passing == PASS_MAP;
  }
  raise_to(&plan->arguments, launch->arguments.count);
  raise_to(&plan->maps, maps);
  launch->table =
      (TableShape){plan->kernels.items[launch->kernel].rows, launch->arguments.count - maps, maps};
  plan->serves_lists |= launch->table.rows > 0;
  return table_bytes(launch->table) > TABLE_MOST_BYTES ? "table" : NULL;
}

static const char *validate_launch(Plan *plan, PlanVariant *variant, PlanLaunch *launch) {
  const Code *code = &variant->code;
  if (!is_between(launch->kernel, 0, plan->kernels.count - 1) || !is_slot(plan, code, launch->steps) ||
      !is_slot(plan, code, launch->blocks) || !is_between(launch->first, plan->inputs, launch->end) ||
      launch->end > plan->inputs + code->instructions.count)
    return "launch";
  EACH_ITEM (memory, launch->zeroed)
    if (!is_memory(plan, variant, *memory) ||
        (*memory < plan->parameters.count && plan->parameters.items[*memory].facts.role != TSL_OUTPUT))
      return "fill";
  raise_to(&variant->shared_bytes, plan->kernels.items[launch->kernel].shared_bytes);
  return validate_arguments(plan, variant, launch);
}

static const char *validate_variant(Plan *plan, PlanVariant *variant) {
  if (!validate_code(plan, &variant->code))
    return "expression";
  EACH_ITEM (bound, variant->guard)
    if (!is_slot(plan, &variant->code, bound->value))
      return "guard";
  raise_to(&plan->buffers, variant->buffers.count);
  EACH_ITEM (bytes, variant->buffers)
    if (!is_slot(plan, &variant->code, *bytes))
      return "buffer";
  const char *fault = NULL;
  for (int32_t k = 0; k < variant->launches.count && !fault; k++)
    fault = validate_launch(plan, variant, &variant->launches.items[k]);
  return fault;
}

// An arch is "sm_", a compute capability, and an "a" if it uses what later GPUs lack.
static bool parse_arch(PlanBuild *build) {
  if (strncmp(build->arch, "sm_", 3) != 0)
    return false;
  char *suffix;
  long capability = strtol(build->arch + 3, &suffix, 10);
  build->capability = (int32_t)capability;
  build->exact = strcmp(suffix, "a") == 0;
  return is_between(capability, 10, 9999) && (build->exact || !*suffix);
}

static const char *validate_build(Plan *plan, PlanBuild *build) {
  if (!parse_arch(build) || build->typical.count != plan->sizes.count || build->variants.count == 0)
    return "target";
  const char *fault = NULL;
  for (int32_t k = 0; k < build->variants.count && !fault; k++)
    fault = validate_variant(plan, &build->variants.items[k]);
  return fault;
}

const char *plan_validate(Plan *plan) {
  EACH_ITEM (kernel, plan->kernels)
    if (!is_between(kernel->threads, 1, 1024) || kernel->shared_bytes < 0)
      return "kernel";
  const char *fault = validate_signature(plan);
  for (int32_t k = 0; k < plan->builds.count && !fault; k++)
    fault = validate_build(plan, &plan->builds.items[k]);
  return fault;
}
