#include "compiler/variant.h"

#include "codegen/kernel.h"
#include "passes/machine/passes.h"
#include "passes/normal/terms.h"
#include "passes/search/cache.h"
#include "passes/tile/tile.h"

#include <math.h>

typedef struct {
  const VariantJob *job;
  Context *context;
  BuiltVariant result;
  Table buffers;
  int listed_nests; // so far, as a schedule counts them
} Builder;

bool wants_text(const Observer *observer, const char *pass, Level level) {
  return observer && observer->wants_text && observer->wants_text(observer->state, pass, level);
}

void observe(const Observer *observer, const char *pass, Level level, const char *kernel, const char *text,
             double start) {
  if (observer && observer->after_pass)
    observer->after_pass(observer->state, pass, level, kernel, text, seconds_now() - start);
}

static void finish_pass(Context *context, const Observer *observer, const Kernel *kernel, const char *pass,
                        bool is_machine, double start) {
  Level level = is_machine ? LEVEL_MACHINE : LEVEL_TILE;
  Text text = {.context = context};
  if (wants_text(observer, pass, level))
    kernel_print(&text, kernel);
  observe(observer, pass, level, kernel->name, text.length ? text_string(&text) : NULL, start);
  (is_machine ? verify_machine_ir : verify_tile_ir)(context, kernel);
}

static Kernel *run_passes(const Builder *builder, const Scheduled *scheduled) {
  Context *context = builder->context;
  const Observer *observer = builder->job->observer;
  const char *name = format_string(context, "%s_%d", builder->job->prefix, builder->result.kernels.count);
  double start = seconds_now();
  Kernel *kernel = tile_nest(&builder->job->setting, scheduled->nest, &scheduled->schedule, name);
  finish_pass(context, observer, kernel, "tile", false, start);
  for (int i = 0; i < kernel_pass_count; i++) {
    start = seconds_now();
    const char *misfit = kernel_passes[i].run(context, kernel);
    ENSURE(context, !misfit);
    kernel->last_pass = kernel_passes[i].name;
    finish_pass(context, observer, kernel, kernel_passes[i].name, kernel_passes[i].gives_machine_ir, start);
  }
  return kernel;
}

static void generate(const Builder *builder, const Kernel *kernel, Launch *launch) {
  const Observer *observer = builder->job->observer;
  double start = seconds_now();
  Emitter *emitter = generate_kernel(builder->context, kernel, launch);
  observe(observer, "generate", LEVEL_LLVM, kernel->name,
          wants_text(observer, "generate", LEVEL_LLVM) ? emitter_llvm_text(emitter) : NULL, start);
  start = seconds_now();
  launch->ptx = emitter_ptx(emitter);
  observe(observer, "llvm", LEVEL_LLVM, kernel->name, NULL, start);
}

static bool starts_early(const Builder *builder, const Nest *nest) {
  return builder->job->setting.target->early_launch && (builder->result.kernels.count || nest->step);
}

static void add_launch(Builder *builder, const Scheduled *scheduled) {
  Context *context = builder->context;
  const Nest *nest = scheduled->nest;
  const Kernel *kernel = run_passes(builder, scheduled);
  Launch *launch = describe_launch(context, kernel);
  launch->starts_early = starts_early(builder, nest);
  EACH (write, nest->writes)
    launch->invites_next |= kernel->target->early_launch && !tensor_is_result(write->tensor);
  EACH (write, nest->writes)
    if (!tensor_is_result(write->tensor) && !table_get(&builder->buffers, write->tensor)) {
      table_set(context, &builder->buffers, write->tensor, write->tensor);
      PUSH(context, builder->result.variant->workspace,
           (Buffer){write->tensor, intermediate_bytes(kernel->memory, write->tensor)});
    }
  if (launch->queue) {
    PUSH(context, builder->result.variant->workspace,
         (Buffer){launch->queue, intermediate_bytes(kernel->memory, launch->queue)});
    PUSH(context, launch->zeroed, launch->queue);
  }
  if (!builder->job->skip_code)
    generate(builder, kernel, launch);
  PUSH(context, builder->result.variant->launches, launch);
  PUSH(context, builder->result.kernels, (BuiltKernel){scheduled, kernel, launch});
}

static _Noreturn void refuse(const VariantJob *job, const Pins *pins, const char *reason) {
  Context *context = job->setting.context;
  if (pins)
    fail(context, pins->place, "kernel %d cannot be scheduled as this line says: %s", pins->kernel, reason);
  if (job->pinned)
    fail(context, (Place){job->request->schedule, 0, 0}, "a kernel cannot be fused as this schedule says: %s",
         reason);
  bug(context, "no schedule fits a kernel of %s: %s", job->program->name, reason);
}

static Solutions build_nest(Builder *builder, const Nest *nest, const Pins *pins) {
  const VariantJob *job = builder->job;
  Memory *memory = job->setting.memory;
  double start = seconds_now();
  Solutions solutions = search_nest(&job->setting, nest, pins, (int)larger(job->options_wanted, 1));
  observe(job->observer, "schedule", LEVEL_NEST, NULL, NULL, start);
  if (!solutions.best.count)
    refuse(job, pins, solutions.misfit);
  EACH (scheduled, solutions.best.items[0].kernels)
    add_launch(builder, scheduled);
  Expr *before = memory->guard;
  Exprs needs = expr_conjuncts(builder->context, solutions.best.items[0].guard);
  EACH (need, needs)
    memory_assume(memory, *need);
  builder->result.is_bounded |= memory->guard != before;
  return solutions;
}

// Whether an output is taken to be one run of bytes, which a fill can clear.
static bool assume_dense(Memory *memory, Tensor *tensor) {
  Context *context = memory->context;
  const Placement *placement = placement_of(memory, tensor);
  if (!has_unit_stride(memory, tensor) || placement->inner_axis != tensor->shape.count - 1)
    return tensor->shape.count == 0;
  Expr *elements = expr_integer(context, 1);
  for (int axis = tensor->shape.count - 1; axis >= 0; axis--) {
    Expr *is_single = expr_less(context, tensor->shape.items[axis], expr_integer(context, 2));
    memory_assume(memory,
                  expr_binary(context, OP_OR, is_single,
                              expr_binary(context, OP_EQUAL, placement->strides.items[axis], elements)));
    elements = expr_multiply(context, elements, tensor->shape.items[axis]);
  }
  return true;
}

static void clear_by_kernel(Builder *builder, const Write *adding) {
  Context *context = builder->context;
  Write write = {.tensor = adding->tensor,
                 .condition = expr_bool(context, true),
                 .value = expr_zero(context, type_kind(adding->tensor->type)),
                 .place = adding->place};
  EACH (extent, write.tensor->shape)
    PUSH(context, write.indices,
         expr_index(context, format_string(context, "i%d", write.indices.count), *extent));
  write.subscripts = write.indices;
  Nest *nest = NEW(context, Nest);
  PUSH(context, nest->writes, write);
  build_nest(builder, nest, NULL);
}

static const Pins *pins_for(const VariantJob *job, int number) {
  const Pins *found = NULL;
  for (int i = 0; job->pinned && i < job->pinned->kernels.count; i++) {
    const Pins *pins = &job->pinned->kernels.items[i];
    if (pins->kernel == number && found)
      fail(job->setting.context, pins->place, "kernel %d has a line already", number);
    found = pins->kernel == number ? pins : found;
  }
  return found;
}

// A tile is loaded whole, so a recurrence that leaves out its later steps by a condition loads them too. They
// may then be multiplied by zero, which would not stop a stray NaN.
static bool loads_later_steps(Context *context, const Facts *facts, const Nest *nest, const Write *write) {
  Exprs reads = nest->step ? nodes_of_op(context, write->value, OP_READ) : (Exprs){0};
  EACH (read, reads)
    for (int axis = 0; (*read)->tensor == write->tensor && axis < write->subscripts.count; axis++) {
      Expr *written = write->subscripts.items[axis], *loaded = (*read)->operands[axis];
      if (expr_uses(written, nest->step) && !proves(context, facts, expr_less(context, loaded, written)) &&
          !proves(context, facts, expr_less(context, written, loaded)))
        return true;
    }
  return false;
}

// Whether the test picks one value of an index, which may lie outside its extent.
static bool may_miss(Context *context, const Facts *facts, const Write *write, Expr *test) {
  bool is_doubtful = false;
  for (int side = 0; test->op == OP_EQUAL && side < 2; side++) {
    Expr *index = test->operands[side], *position = test->operands[1 - side];
    if (exprs_find(write->indices, index) >= 0)
      is_doubtful |= !proves(context, facts, expr_less(context, expr_integer(context, -1), position)) ||
                     !proves(context, facts, expr_less(context, position, index->symbol->extent));
  }
  return is_doubtful;
}

// Data or sizes may leave some points unwritten. Their readers mask them, but only after loading them.
static bool leaves_gaps(Context *context, const Facts *facts, const Write *write) {
  return !tensor_is_result(write->tensor) && (nodes_of_op(context, write->condition, OP_READ).count ||
                                              may_miss(context, facts, write, write->condition));
}

static void build_planned_nest(Builder *builder, const Nest *nest) {
  Context *context = builder->context;
  Tensors zeroed = {0};
  Memory *memory = builder->job->setting.memory;
  EACH (write, nest->writes) {
    if (!write->adds && !leaves_gaps(context, memory->facts, write) &&
        !loads_later_steps(context, memory->facts, nest, write))
      continue;
    if (write->tensor->role == TENSOR_INTERMEDIATE || assume_dense(memory, write->tensor))
      PUSH(context, zeroed, write->tensor);
    else
      clear_by_kernel(builder, write);
  }
  int first = builder->result.kernels.count;
  const Pins *pins = nest->is_unlisted ? NULL : pins_for(builder->job, builder->listed_nests++);
  PUSH(context, builder->result.nests, build_nest(builder, nest, pins));
  EACH (tensor, zeroed)
    PUSH(context, builder->result.kernels.items[first].launch->zeroed, *tensor);
}

typedef struct {
  const Setting *setting;
  Table known;
} Costs;

static NestCost nest_cost(Context *context, Nest *nest, void *state) {
  (void)context;
  NestCost cost = {.us = INFINITY};
  Costs *costs = state;
  Setting setting = *costs->setting;
  setting.labour = &cost.labour;
  cost.us = cached_nest_us(&costs->known, &setting, nest);
  return cost;
}

static FusionPlan fuse(const VariantJob *job) {
  Context *context = job->setting.context;
  double start = seconds_now();
  FusionChoices forced = job->pinned ? fusion_choices_read(context, job->pinned) : (FusionChoices){0};
  FusionPlan plan = plan_fusion(context, job->program, job->request, job->pinned ? &forced : NULL, nest_cost,
                                &(Costs){.setting = &job->setting});
  Text text = {.context = context};
  EACH (nest, plan.nests) {
    nest_verify(context, *nest);
    if (wants_text(job->observer, "fuse", LEVEL_NEST))
      nest_print(&text, *nest);
  }
  observe(job->observer, "fuse", LEVEL_NEST, NULL, text.length ? text_string(&text) : NULL, start);
  for (int i = 0; job->pinned && i < job->pinned->kernels.count; i++)
    if (job->pinned->kernels.items[i].kernel >= plan.nests.count)
      fail(context, job->pinned->kernels.items[i].place, "there is no kernel %d; the last is %d",
           job->pinned->kernels.items[i].kernel, plan.nests.count - 1);
  return plan;
}

static bool all_fit(const VariantJob *job, Nests nests) {
  Table known = {0};
  EACH (nest, nests)
    if (!isfinite(cached_nest_us(&known, &job->setting, *nest)))
      return false;
  return true;
}

BuiltVariant build_variant(const VariantJob *job) {
  Builder builder = {.job = job, .context = job->setting.context};
  builder.result.variant = NEW(builder.context, Variant);
  builder.result.fusion = job->offered && all_fit(job, job->offered->nests) ? *job->offered : fuse(job);
  EACH (nest, builder.result.fusion.nests)
    build_planned_nest(&builder, *nest);
  builder.result.variant->guard = job->setting.memory->guard;
  return builder.result;
}
