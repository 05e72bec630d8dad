#include "codegen/plan.h"

#include "codegen/plan_code.h"

#include <string.h>

_Static_assert(MAX_RANK == TSL_MAX_RANK && MAX_BOX_RANK == MAP_RANK_LIMIT, "the runtime's limits differ");
// NOLINTNEXTLINE(misc-redundant-expression)
_Static_assert(SIZE_LIMIT == EXTENT_LIMIT, "the runtime must refuse the sizes that the compiler rules out");

#define MAKE_LIST(context, list, length)                                                                     \
  ((list).count = (length), (list).items = allocate(context, sizeof *(list).items * (size_t)(list).count))

typedef struct {
  Context *context;
  const Program *program;
  VECTOR(PlanKernel) kernels;
  const Variant *variant; // in hand
  Table buffers;          // of its intermediates
} PlanWriter;

static void set_default(tsl_parameter *facts, const Expr *fallback) {
  facts->has_default = true;
  if (fallback->kind == KIND_FLOAT) {
    facts->default_real = fallback->real;
  } else {
    facts->default_integer = fallback->integer;
    facts->default_real = (double)fallback->integer;
  }
}

static void write_parameter(CodeWriter *code, const Tensor *tensor, PlanParameter *parameter) {
  const char **axes = NEW_ARRAY(code->context, const char *, tensor->shape.count);
  for (int axis = 0; axis < tensor->shape.count; axis++) {
    axes[axis] = expr_string(code->context, tensor->shape.items[axis]);
    parameter->extents[axis] = code_slot(code, tensor->shape.items[axis]);
  }
  tsl_role role = tensor->role == TENSOR_OUTPUT ? TSL_OUTPUT : tensor->is_updated ? TSL_UPDATED : TSL_INPUT;
  parameter->facts = (tsl_parameter){.name = tensor->name,
                                     .role = tensor->role == TENSOR_SCALAR ? TSL_SCALAR : role,
                                     .type = (tsl_type)tensor->type,
                                     .rank = tensor->shape.count,
                                     .axes = axes,
                                     .leading_axes = tensor->leading_axes};
  if (tensor->fallback) {
    ENSURE(code->context, tensor->fallback->op == OP_CONSTANT);
    set_default(&parameter->facts, tensor->fallback);
  }
}

static void write_requirement(CodeWriter *code, const Requirement *source, PlanRequirement *requirement) {
  const Program *program = code->program;
  requirement->condition = code_slot(code, source->condition);
  requirement->message = source->message ? source->message
                                         : format_string(code->context, "it requires %s",
                                                         expr_string(code->context, source->condition));
  Table seen = {0};
  Exprs nodes = {0};
  expr_collect(code->context, source->condition, &seen, &nodes);
  requirement->sizes.items = NEW_ARRAY(code->context, int32_t, program->sizes.count);
  for (int k = 0; k < program->sizes.count; k++)
    if (exprs_find(nodes, program->sizes.items[k].symbol) >= 0)
      requirement->sizes.items[requirement->sizes.count++] = k;
}

static void write_signature(Context *context, const Program *program, Plan *plan) {
  CodeWriter code = code_writer(context, program);
  // Offsets come first and in order, so that no instruction runs before the sizes that it reads are solved.
  MAKE_LIST(context, plan->sizes, program->sizes.count);
  for (int k = 0; k < program->sizes.count; k++) {
    const Size *size = &program->sizes.items[k];
    plan->sizes.items[k] = (PlanSize){
        .facts = {size->symbol->symbol->name, parameter_position(program, size->tensor), size->axis},
        .scale = code_slot(&code, size_divisor(context, size)),
        .offset = size->offset ? code_slot(&code, size->offset) : code_constant(&code, 0)};
  }
  MAKE_LIST(context, plan->parameters, program->parameters.count);
  for (int k = 0; k < program->parameters.count; k++)
    write_parameter(&code, program->parameters.items[k], &plan->parameters.items[k]);
  MAKE_LIST(context, plan->requirements, program->requirements.count);
  for (int k = 0; k < program->requirements.count; k++)
    write_requirement(&code, &program->requirements.items[k], &plan->requirements.items[k]);
  plan->name = program->name;
  plan->code = code_finish(&code);
}

static int32_t kernel_number(PlanWriter *writer, const Launch *launch) {
  ENSURE(writer->context, launch->name && launch->ptx);
  EACH (kernel, writer->kernels)
    if (kernel->threads == launch->threads && kernel->shared_bytes == launch->shared_bytes &&
        strcmp(kernel->name, launch->name) == 0 && strcmp(kernel->ptx.bytes, launch->ptx) == 0)
      return (int32_t)(kernel - writer->kernels.items);
  PUSH(writer->context, writer->kernels,
       (PlanKernel){.name = launch->name,
                    .ptx = {launch->ptx, (int32_t)strlen(launch->ptx)},
                    .threads = launch->threads,
                    .starts_early = launch->starts_early,
                    .rows = launch->rows,
                    .shared_bytes = launch->shared_bytes});
  return writer->kernels.count - 1;
}

static int32_t memory_number(const PlanWriter *writer, const CodeWriter *code, const Tensor *tensor) {
  const Buffer *buffer = table_get(&writer->buffers, tensor);
  if (buffer)
    return code->program->parameters.count + (int32_t)(buffer - writer->variant->workspace.items);
  int position = parameter_position(code->program, tensor);
  if (position < 0)
    bug(code->context, "a launch uses %s, which is neither a parameter nor in the workspace", tensor->name);
  return position;
}

static PlanMap write_map(CodeWriter *code, const TensorMap *source) {
  ENSURE(code->context, source->rank <= MAP_RANK_LIMIT);
  PlanMap map = {.rank = source->rank,
                 .element_bytes = source->element_bytes,
                 .swizzle_bytes = source->swizzle_bytes,
                 .margin_axis = source->margin_axis};
  for (int axis = 0; axis < map.rank; axis++) {
    map.extents[axis] = code_slot(code, source->extents[axis]);
    map.strides[axis] = axis > 0 ? code_slot(code, source->strides[axis]) : 0;
    map.box[axis] = source->box[axis];
  }
  return map;
}

static PlanArgument write_argument(const PlanWriter *writer, CodeWriter *code, const Argument *argument) {
  switch (argument->kind) {
  case ARGUMENT_INTEGER:
    return (PlanArgument){.passing = PASS_VALUE, .source = code_slot(code, argument->value)};
  case ARGUMENT_SCALAR:
    return (PlanArgument){.passing = PASS_VALUE, .source = parameter_slot(code, argument->tensor)};
  case ARGUMENT_POINTER:
    return (PlanArgument){.passing = PASS_ADDRESS, .source = memory_number(writer, code, argument->tensor)};
  default:
    return (PlanArgument){PASS_MAP, memory_number(writer, code, argument->tensor),
                          write_map(code, argument->map)};
  }
}

static void write_launch(PlanWriter *writer, CodeWriter *code, const Launch *source, PlanLaunch *launch) {
  if (!source->step)
    launch->steps = code_constant(code, 1);
  else
    launch->steps =
        source->step == code->step ? launch[-1].steps : code_own_slot(code, source->step->symbol->extent);
  code_set_step(code, source->step);
  launch->kernel = kernel_number(writer, source);
  launch->first = code_end(code);
  launch->blocks = code_slot(code, source->blocks);
  MAKE_LIST(writer->context, launch->arguments, source->arguments.count);
  for (int k = 0; k < source->arguments.count; k++)
    launch->arguments.items[k] = write_argument(writer, code, &source->arguments.items[k]);
  launch->end = code_end(code);
  MAKE_LIST(writer->context, launch->zeroed, source->zeroed.count);
  for (int k = 0; k < source->zeroed.count; k++)
    launch->zeroed.items[k] = memory_number(writer, code, source->zeroed.items[k]);
}

static bool is_integer_constant(const Expr *e) {
  return e->op == OP_CONSTANT && e->kind == KIND_INTEGER;
}

static PlanBound equality_bound(CodeWriter *code, Expr *e, int64_t value) {
  bool is_remainder = e->op == OP_MODULO && is_integer_constant(e->operands[1]);
  int64_t divisor = is_remainder ? e->operands[1]->integer : 0;
  if (value == 0 && divisor > 0 && (divisor & (divisor - 1)) == 0)
    return (PlanBound){code_slot(code, e->operands[0]), INT64_MIN, INT64_MAX, divisor - 1};
  return (PlanBound){code_slot(code, e), value, value, 0};
}

// A comparison with a constant needs no code. Any other condition is computed, and must be 1.
static PlanBound bound_of(CodeWriter *code, Expr *condition) {
  Op op = condition->op;
  if (op == OP_LESS || op == OP_LESS_EQUAL || op == OP_EQUAL) {
    Expr *left = condition->operands[0], *right = condition->operands[1];
    if (is_integer_constant(left) && left->integer < INT64_MAX)
      return op == OP_EQUAL
                 ? equality_bound(code, right, left->integer)
                 : (PlanBound){code_slot(code, right), left->integer + (op == OP_LESS), INT64_MAX, 0};
    if (is_integer_constant(right) && right->integer > INT64_MIN)
      return op == OP_EQUAL
                 ? equality_bound(code, left, right->integer)
                 : (PlanBound){code_slot(code, left), INT64_MIN, right->integer - (op == OP_LESS), 0};
  }
  return (PlanBound){code_slot(code, condition), 1, 1, 0};
}

// One bound for each value that the guard speaks of.
static void write_guard(CodeWriter *code, Exprs conditions, PlanVariant *variant) {
  variant->guard.items = NEW_ARRAY(code->context, PlanBound, conditions.count);
  EACH (condition, conditions) {
    PlanBound bound = bound_of(code, *condition), *known = variant->guard.items;
    while (known < variant->guard.items + variant->guard.count && known->value != bound.value)
      known++;
    if (known < variant->guard.items + variant->guard.count)
      *known = (PlanBound){bound.value, larger(known->low, bound.low), smaller(known->high, bound.high),
                           known->mask | bound.mask};
    else
      variant->guard.items[variant->guard.count++] = bound;
  }
}

// In the order of need: a guard that fails, or a query of the workspace, runs only the start of the code.
static void write_variant(PlanWriter *writer, const Variant *source, PlanVariant *variant) {
  CodeWriter code = code_writer(writer->context, writer->program);
  write_guard(&code, source->guard, variant);
  writer->variant = source;
  writer->buffers = (Table){0};
  EACH (buffer, source->workspace)
    EACH (tenant, buffer->tenants)
      table_set(writer->context, &writer->buffers, *tenant, buffer);
  MAKE_LIST(writer->context, variant->buffers, source->workspace.count);
  for (int k = 0; k < source->workspace.count; k++)
    variant->buffers.items[k] = code_slot(&code, source->workspace.items[k].bytes);
  MAKE_LIST(writer->context, variant->launches, source->launches.count);
  for (int k = 0; k < source->launches.count; k++)
    write_launch(writer, &code, source->launches.items[k], &variant->launches.items[k]);
  variant->code = code_finish(&code);
}

static void write_build(PlanWriter *writer, const Build *source, PlanBuild *build) {
  build->arch = source->arch;
  MAKE_LIST(writer->context, build->typical, writer->program->sizes.count);
  for (int k = 0; k < build->typical.count; k++)
    build->typical.items[k] = source->typical ? source->typical[k] : -1;
  MAKE_LIST(writer->context, build->variants, source->variants.count);
  for (int k = 0; k < source->variants.count; k++)
    write_variant(writer, source->variants.items[k], &build->variants.items[k]);
}

const void *encode_module(Context *context, const Program *program, Build *const *builds, int build_count,
                          size_t *size) {
  PlanWriter writer = {.context = context, .program = program};
  Plan plan = {0};
  write_signature(context, build_count && builds[0]->rewritten ? builds[0]->rewritten : program, &plan);
  MAKE_LIST(context, plan.builds, build_count);
  for (int k = 0; k < build_count; k++)
    write_build(&writer, builds[k], &plan.builds.items[k]);
  plan.kernels.items = writer.kernels.items;
  plan.kernels.count = writer.kernels.count;
  const char *fault = plan_validate(&plan);
  if (fault)
    bug(context, "the launch plan of %s has an invalid %s", program->name, fault);
  *size = plan_encode(&plan, NULL);
  void *bytes = allocate(context, *size);
  plan_encode(&plan, bytes);
  return bytes;
}
