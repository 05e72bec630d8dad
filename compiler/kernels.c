#include "compiler/kernels.h"

#include "codegen/kernel.h"
#include "ir/nest/distinct.h"
#include "passes/launch/graph.h"
#include "passes/machine/machine.h"
#include "passes/tile/tile.h"
#include "support/clock.h"

// To invite the next kernel doubles what an idle block costs, so more blocks than this lose by it.
#define MOST_IDLE_INVITERS 3000

typedef struct {
  KernelOrders orders;
  bool skip_code;
} KernelBatch;

// A pass that has ended, of which the observer has yet to be told.
typedef struct {
  const char *pass, *text;
  Level level;
  double seconds;
} EndedPass;

typedef struct {
  BuiltKernel built;
  VECTOR(EndedPass) events;
} LoweredKernel;

typedef struct {
  Context *context;
  const Observer *observer;
  LoweredKernel *product;
  double start; // of the pass in hand
} KernelLowering;

static void record(KernelLowering *lowering, const char *pass, Level level, const char *text) {
  double now = seconds_now();
  PUSH(lowering->context, lowering->product->events, (EndedPass){pass, text, level, now - lowering->start});
  lowering->start = now;
}

static void finish_pass(KernelLowering *lowering, const Kernel *kernel, const char *pass, Level level) {
  Text text = {.context = lowering->context};
  if (wants_text(lowering->observer, pass, level))
    kernel_print(&text, kernel);
  record(lowering, pass, level, text.length ? text_string(&text) : NULL);
  (level == LEVEL_MACHINE ? verify_machine_ir : verify_tile_ir)(lowering->context, kernel);
  lowering->start = seconds_now();
}

static Kernel *run_passes(KernelLowering *lowering, const Closed *opened, const char *name) {
  Context *context = lowering->context;
  Kernel *kernel = tile_nest(&opened->setting, opened->nest, opened->schedule, name);
  finish_pass(lowering, kernel, "tile", LEVEL_TILE);
  for (const KernelPass *pass = kernel_passes; pass < kernel_passes + kernel_pass_count; pass++) {
    const char *misfit = pass->run(context, kernel);
    if (misfit)
      bug(context, "%s does not fit the schedule that was found for it: %s", name, misfit);
    kernel->last_pass = pass->name;
    finish_pass(lowering, kernel, pass->name, pass->gives_machine_ir ? LEVEL_MACHINE : LEVEL_TILE);
  }
  return kernel;
}

static void generate(KernelLowering *lowering, const Kernel *kernel, Launch *launch) {
  Emitter *emitter = generate_kernel(lowering->context, kernel, launch);
  record(lowering, "generate", LEVEL_LLVM,
         wants_text(lowering->observer, "generate", LEVEL_LLVM) ? emitter_llvm_text(emitter) : NULL);
  launch->ptx = emitter_ptx(emitter);
  record(lowering, "llvm", LEVEL_LLVM, NULL);
}

static void note_instructions(Context *context, const Kernel *kernel, BuiltKernel *built) {
  Block statements = all_statements(context, kernel->body);
  EACH (s, statements) {
    built->tensor_cores |= (*s)->kind == STATEMENT_DOT && (*s)->dot.shape.unit != UNIT_FMA;
    built->float_atomics |= (*s)->kind == STATEMENT_STORE && (*s)->store.adds &&
                            type_kind((*s)->store.destination->tensor->type) == KIND_FLOAT;
  }
  EACH (ring, kernel->rings)
    built->tma |= (*ring)->uses_tma;
}

static void *build_opened(const Closed *opened, int position, const void *state) {
  const KernelBatch *batch = state;
  const KernelOrder *order = batch->orders.items[position];
  Context *context = opened->setting.context;
  KernelLowering lowering = {context, order->observer, NEW(context, LoweredKernel), seconds_now()};
  const Kernel *kernel = run_passes(&lowering, opened, order->name);
  Launch *launch = describe_launch(context, kernel);
  launch->starts_early = order->starts_early;
  launch->serves_list = order->serves_list;
  EACH (write, opened->nest->writes)
    launch->invites_next |= kernel->target->early_launch &&
                            (!tensor_is_result(write->tensor) || kernel->step) && !write->tensor->is_held;
  if (opened->nest->is_standby && !kernel->schedule->with.persistent)
    launch->invites_next &=
        typical_value(context, opened->setting.typical, launch->blocks) <= MOST_IDLE_INVITERS;
  if (launch->queue)
    PUSH(context, launch->zeroed, launch->queue);
  BuiltKernel *built = &lowering.product->built;
  built->launch = launch;
  built->overwritable = overwritable_reads(context, opened->nest, kernel, launch);
  note_instructions(context, kernel, built);
  if (!batch->skip_code)
    generate(&lowering, kernel, launch);
  return lowering.product;
}

static TensorMap *translate_map(Translation *translation, const TensorMap *map) {
  TensorMap *image = NEW(translation->context, TensorMap);
  *image = *map;
  for (int axis = 0; axis < map->rank; axis++) {
    image->extents[axis] = translate_expr(translation, map->extents[axis]);
    image->strides[axis] = translate_expr(translation, map->strides[axis]);
  }
  return image;
}

static Launch *translate_launch(Translation *translation, const Launch *launch, const Launch *earlier) {
  Launch *image = NEW(translation->context, Launch);
  *image = *launch;
  image->name = earlier ? earlier->name : translate_text(translation, launch->name);
  image->ptx = earlier ? earlier->ptx : translate_text(translation, launch->ptx);
  image->blocks = translate_expr(translation, launch->blocks);
  image->step = translate_expr(translation, launch->step);
  image->queue = translate_tensor(translation, launch->queue);
  image->zeroed = translate_tensors(translation, launch->zeroed);
  image->arguments = (__typeof__(image->arguments)){0};
  EACH (argument, launch->arguments) {
    Argument copy = {.kind = argument->kind, .tensor = translate_tensor(translation, argument->tensor)};
    copy.value = translate_expr(translation, argument->value);
    copy.map = argument->map ? translate_map(translation, argument->map) : NULL;
    PUSH(translation->context, image->arguments, copy);
  }
  return image;
}

static void *translate_product(Translation *translation, const void *found, const void *earlier) {
  const LoweredKernel *product = found, *before = earlier;
  LoweredKernel *image = NEW(translation->context, LoweredKernel);
  image->built = product->built;
  image->built.launch =
      translate_launch(translation, product->built.launch, before ? before->built.launch : NULL);
  image->built.overwritable = translate_tensors(translation, product->built.overwritable);
  for (int i = 0; i < product->events.count && !before; i++) {
    PUSH(translation->context, image->events, product->events.items[i]);
    LAST(image->events).text = translate_text(translation, LAST(image->events).text);
  }
  return image;
}

static Closed *close_order(Context *scratch, int position, const void *state) {
  const KernelOrder *order = ((const KernelBatch *)state)->orders.items[position];
  Closed *closed = nest_close(scratch, &order->setting, order->scheduled->nest, &order->scheduled->schedule);
  key_add(scratch, closed, order->starts_early);
  key_add(scratch, closed, order->entry);
  return closed;
}

void build_kernels(Context *context, KernelOrders orders, bool skip_code) {
  Finder finder = {close_order, build_opened, translate_product, &(KernelBatch){orders, skip_code}};
  void **products = find_once_for_each(context, orders.count, finder);
  for (int i = 0; i < orders.count; i++) {
    KernelOrder *order = orders.items[i];
    const LoweredKernel *product = products[i];
    order->built = product->built;
    EACH (event, product->events)
      observe(order->observer, event->pass, event->level, order->name, event->text, event->seconds);
  }
}
