#include "compiler/variant.h"

#include "codegen/kernel.h"
#include "passes/algebra/terms.h"
#include "passes/passes.h"
#include "passes/tile/tile.h"

#include <math.h>

// The model's idea of what fits is close, so one of this many best schedules all but always does.
// Where none at all does, it has overlooked something, and is told of less shared memory than there is. What
// it overlooks are values that leave a dot's layout, so the last resorts are to have no dots, and then no
// clusters either, whose blocks cannot pass a value through shared memory.
static const struct {
  int options, shrinking;
  bool shuns_dots, shuns_clusters;
} attempts[] = {{12, 1, false, false},  {400, 1, false, false}, {12, 2, false, false}, {12, 4, false, false},
                {12, 16, false, false}, {400, 1, true, false},  {400, 1, true, true}};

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
  if (is_machine)
    verify_machine_ir(context, kernel);
}

// Returns NULL, and says why, if the schedule does not fit.
static Kernel *run_passes(const Builder *builder, const Nest *nest, const Schedule *schedule,
                          const Observer *observer, const char **reason) {
  Context *context = builder->context;
  const char *name = format_string(context, "%s_%d", builder->job->prefix, builder->result.kernels.count);
  double start = seconds_now();
  Kernel *kernel = tile_nest(&builder->job->setting, nest, schedule, name);
  finish_pass(context, observer, kernel, "tile", false, start);
  verify_tile_ir(context, kernel);
  for (int i = 0; i < kernel_pass_count; i++) {
    start = seconds_now();
    *reason = kernel_passes[i].run(context, kernel);
    if (*reason)
      return NULL;
    kernel->last_pass = kernel_passes[i].name;
    finish_pass(context, observer, kernel, kernel_passes[i].name, kernel_passes[i].gives_machine_ir, start);
  }
  return kernel;
}

static void bound_extents(Builder *builder, const Option *option) {
  Context *context = builder->context;
  Memory *memory = builder->job->setting.memory;
  Expr *before = memory->guard;
  if (option->guard)
    memory_assume(memory, option->guard);
  EACH (tiling, option->schedule.tilings)
    if (tiling->walk == WALK_WHOLE)
      memory_assume(memory, expr_binary(context, OP_LESS_EQUAL, tiling->index->symbol->extent,
                                        expr_integer(context, tiling->size)));
  builder->result.is_bounded = builder->result.is_bounded || memory->guard != before;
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

static void add_launch(Builder *builder, const Nest *nest, const Kernel *kernel, const Option *option) {
  Context *context = builder->context;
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
  PUSH(context, builder->result.kernels, (BuiltKernel){nest, kernel, launch, *option});
}

static BuiltNest build_nest(Builder *builder, const Nest *nest, const Pins *pins, bool may_split);

static bool build_option(Builder *builder, Option *option, const char **reason) {
  const VariantJob *job = builder->job;
  Option *kept = NEW(builder->context, Option);
  const Nest *merge = NULL, *nest = realise_option(&job->setting, option, &merge);
  *kept = *option;
  for (int i = 0; i < option->before.count && job->setting.memory->assumes_layout; i++)
    memory_assume_modest(job->setting.memory, job->setting.typical,
                         option->before.items[i]->writes.items[0].tensor);
  const Kernel *kernel = run_passes(builder, nest, &kept->schedule, NULL, reason);
  if (!kernel)
    return false;
  EACH (before, option->before)
    build_nest(builder, *before, NULL, false);
  // An observer should see only the schedule that fits, and kernels are numbered in their order.
  if ((job->observer && job->observer->after_pass) || option->before.count)
    kernel = run_passes(builder, nest, &kept->schedule, job->observer, reason);
  ENSURE(builder->context, kernel);
  bound_extents(builder, kept);
  add_launch(builder, nest, kernel, kept);
  if (merge || option->after)
    build_nest(builder, merge ? merge : option->after, NULL, false);
  return true;
}

// The model's idea of what fits is not exact, and a tuner should be offered nothing that does not.
static Options options_that_fit(const Builder *builder, Options options) {
  Options fitting = {0};
  for (int i = 0; i < options.count && builder->job->options_wanted > 1; i++) {
    Option option = options.items[i];
    const char *reason = NULL;
    const Nest *merge = NULL, *nest = realise_option(&builder->job->setting, &option, &merge);
    if (run_passes(builder, nest, &option.schedule, NULL, &reason))
      PUSH(builder->context, fitting, option);
  }
  return fitting;
}

// A kernel that starts while another runs is placed on the few multiprocessors that one leaves idle. If it is
// small enough to fit there, it is best scheduled for just those.
static void crowd_if_small(const Setting *setting, Target *target, const Nest *nest) {
  Options options = schedule_nest(setting, nest, NULL, 1);
  if (options.count && options.items[0].us < LAUNCH_US + SMALL_KERNEL_US)
    target->processors = IDLE_PROCESSORS;
}

static BuiltNest build_nest(Builder *builder, const Nest *nest, const Pins *pins, bool may_split) {
  const VariantJob *job = builder->job;
  Target target = *job->setting.target;
  Setting setting = job->setting;
  target.splitting = target.splitting && may_split;
  target.repacking = target.repacking && may_split;
  setting.target = &target;
  if (!may_split && starts_early(builder, nest))
    crowd_if_small(&setting, &target, nest);
  const char *reason =
      "its tiles need more registers or shared memory than there are, or a scan cannot be tiled so";
  for (int i = 0; i < COUNT_OF(attempts); i++) {
    double start = seconds_now();
    target.block_shared_bytes = job->setting.target->block_shared_bytes / attempts[i].shrinking;
    target.clusters = target.clusters && !attempts[i].shuns_clusters;
    setting.shuns_dots = attempts[i].shuns_dots;
    Options options =
        schedule_nest(&setting, nest, pins, (int)larger(attempts[i].options, job->options_wanted));
    observe(job->observer, "schedule", LEVEL_NEST, NULL, NULL, start);
    EACH (option, options)
      if (build_option(builder, option, &reason))
        return (BuiltNest){*option, may_split ? options_that_fit(builder, options) : (Options){0}};
  }
  if (pins)
    fail(builder->context, pins->place, "kernel %d cannot be scheduled as this line says: %s", pins->kernel,
         reason);
  if (job->pinned)
    fail(builder->context, (Place){job->request->schedule, 0, 0},
         "a kernel cannot be fused as this schedule says: %s", reason);
  bug(builder->context, "no schedule fits a kernel of %s: %s", job->program->name, reason);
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
  build_nest(builder, nest, NULL, false);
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
  PUSH(context, builder->result.nests, build_nest(builder, nest, pins, true));
  EACH (tensor, zeroed)
    PUSH(context, builder->result.kernels.items[first].launch->zeroed, *tensor);
}

// A check calls the driver, and ptxas lets no wgmma run beside another in a kernel that holds a call.
static double slowing_by_checks(const Target *target, const Nest *nest, const Option *option) {
  static const double SERIAL_DOTS = 1.5; // an estimate
  EACH (write, nest->writes)
    if (write->tensor->complaint && target->wgmma && option->estimate.dotted && !option->merges)
      return SERIAL_DOTS;
  return 1;
}

static NestCost nest_cost(Context *context, Nest *nest, void *state) {
  (void)context;
  NestCost cost = {.us = INFINITY};
  Setting setting = ((const VariantJob *)state)->setting;
  setting.labour = &cost.labour;
  Options options = schedule_nest(&setting, nest, NULL, 1);
  if (options.count)
    cost.us = options.items[0].us * slowing_by_checks(setting.target, nest, options.items) -
              overlapped_launch_us(setting.target);
  return cost;
}

static FusionPlan fuse(const VariantJob *job) {
  Context *context = job->setting.context;
  double start = seconds_now();
  FusionChoices forced = job->pinned ? fusion_choices_read(context, job->pinned) : (FusionChoices){0};
  FusionPlan plan =
      plan_fusion(context, job->program, job->request, job->pinned ? &forced : NULL, nest_cost, (void *)job);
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
  EACH (nest, nests)
    if (!isfinite(nest_cost(job->setting.context, *nest, (void *)job).us))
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
