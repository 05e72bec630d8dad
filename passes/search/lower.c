#include "passes/search/lower.h"

#include "passes/cost/count.h"
#include "passes/cost/price.h"
#include "passes/machine/machine.h"
#include "passes/search/pins.h"
#include "passes/tile/contraction.h"
#include "passes/tile/tile.h"

#include <math.h>

// The instructions that lazy rescaling must spare to pay for its branch.
#define LAZY_BREAK_EVEN 34
#define LONG_STREAM 12 // steps
// Registers that the assembler needs beyond the model's count, to keep a rotated loop from spilling.
#define SLACK_REGISTERS 8

typedef struct {
  Context *context;
  const Geometry *geometry;
  Kernel *kernel;
  Parameters *with;
  ParameterSet open;
  Features features; // as of the pass `roles`
} Trial;

static bool is_open(const Trial *trial, Parameter parameter) {
  return has_parameter(trial->open, parameter);
}

// The fewest stages that will do come first, then the staging of stores, then a second buffer for the next
// tile's first operands, and then more stages, but no more than a block has steps for.
static void derive_stages(Trial *trial) {
  Kernel *kernel = trial->kernel;
  double each = 0, outer = 0;
  EACH (tile, kernel->tiles)
    if ((*tile)->ring)
      *((*tile)->ring->stages > 1 ? &each : &outer) += tile_stage_bytes(*tile) + 2 * BARRIER_BYTES;
  if (each == 0) {
    trial->with->stages = 1;
    return;
  }
  double room = room_for_stores(kernel) + trial->with->stages * each,
         wanted = staging_wanted(trial->context, kernel) + (trial->with->persistent ? outer : 0);
  double stages = fmax(floor((room - wanted) / each), fmin(floor(room / each), kernel->target->tma ? 2 : 3));
  double useful = trial->with->persistent ? MOST_STAGES : fmin(ceil(trial->features.steps) + 1, MOST_STAGES);
  trial->with->stages = (int)fmax(fmin(stages, useful), 1);
  EACH (ring, kernel->rings)
    (*ring)->stages = (*ring)->stages > 1 ? trial->with->stages : 1;
}

static bool gains_by_laziness(const Geometry *geometry) {
  double spared = 0;
  EACH (item, geometry->survey->items)
    if (item->is_repaired && is_dot(geometry, item) &&
        !promoted_run(item->contraction, (int)tile_points(geometry, item->along), true)) {
      double rounds = item_rounds(geometry, item);
      spared += tile_points(geometry, item->axes & ~item->along) * rounds / (rounds + STEPS_TO_SETTLE);
    }
  return spared / (geometry->with.warps * WARP_SIZE) > LAZY_BREAK_EVEN;
}

typedef struct {
  double registers; // of computed operands and partial sums, which a rotated loop holds beside all else
  bool promotes, waits_within;
  bool draws; // a step starts with random tests
} DotHabits;

static DotHabits dot_habits(const Trial *trial) {
  DotHabits habits = {0};
  EACH (s, all_statements(trial->context, trial->kernel->body)) {
    habits.draws |= (*s)->target && (*s)->target->holds_bits;
    if (!is_wgmma(*s))
      continue;
    const DotShape *shape = &(*s)->dot.shape;
    const Tile *rows = tile_read_by((*s)->dot.operands[0]);
    int slices = dot_slices(shape, axes_size(shape->rows) * axes_size(shape->batch),
                            axes_size(shape->columns), (*s)->target->tensor.type);
    habits.registers +=
        rows->packed ? layout_registers(rows->layout) * type_bits(rows->tensor.type) / 32.0 : 0;
    habits.promotes |= shape->run > 0;
    habits.waits_within |= shape->run && (slices > 1 || shape->run < axis_size((*s)->dot.depth));
  }
  return habits;
}

static bool has_long_stream(const Geometry *geometry) {
  EACH (item, geometry->survey->items)
    if (is_dot(geometry, item) && trips_along(geometry, item->along) >= LONG_STREAM)
      return true;
  return false;
}

// Ping-pong keeps groups of warps out of step. That measures faster in three cases, and slower elsewhere:
// - each group awaits its one dot of a step, to promote the sums;
// - three groups stream dots through a long loop, in which they would drift apart until one starves;
// - two groups alternate dots with other work, and no uneven tile, lazy branch or promotion parts them
//   anyway, which those do too little where the work is mostly draws.
static bool gains_by_ping_pong(const Trial *trial) {
  const Parameters *with = trial->with;
  const Features *features = &trial->features;
  DotHabits habits = dot_habits(trial);
  if (features->wgmma_cycles == 0 || with->resident > 1 || with->stages < 2 || features->steps <= 1)
    return false;
  if (streams_dots(features))
    return habits.promotes ? !habits.waits_within
                           : with->warps > 2 * GROUP_WARPS && has_long_stream(trial->geometry);
  if (with->overlap && !habits.draws && (features->is_uneven > 0 || with->lazy || habits.promotes))
    return false;
  return with->warps == 2 * GROUP_WARPS && features->awaited_dots >= 0.99 * features->dots &&
         (features->between.specials > 0 || habits.registers > 0) && features->barriers < 1;
}

// A result waits in registers if TMA is to store it, else in the shared memory where it is transposed.
static bool gains_by_deferring(const Trial *trial) {
  const Kernel *kernel = trial->kernel;
  double registers = 0;
  EACH (s, all_statements(trial->context, kernel->body))
    if ((*s)->kind == STATEMENT_STORE && (*s)->store.boxes)
      registers += layout_registers((*s)->layout) * type_bits((*s)->store.destination->tensor->type) / 32.0;
  return trial->with->persistent && streams_dots(&trial->features) && trial->features.promotions == 0 &&
         registers + SLACK_REGISTERS <= spare_registers(kernel->target, &trial->features);
}

static void derive_for(Trial *trial, const KernelPass *pass) {
  const Kernel *kernel = trial->kernel;
  Parameters *with = trial->with;
  // The variant that assumes nothing should be quick to compile.
  bool is_tuned = kernel->memory->assumes_layout;
  if (pass->run == assign_layouts && is_open(trial, PARAMETER_LAZY))
    with->lazy = gains_by_laziness(trial->geometry);
  if (pass->run == prefetch_copies) {
    count_features(trial->context, trial->geometry, kernel, &trial->features);
    if (is_open(trial, PARAMETER_STAGES))
      derive_stages(trial);
  }
  if (pass->run == overlap_dots && is_open(trial, PARAMETER_OVERLAP))
    with->overlap = is_tuned && dot_habits(trial).registers + SLACK_REGISTERS <=
                                    spare_registers(kernel->target, &trial->features);
  if (pass->run == place_ping_pong && is_open(trial, PARAMETER_TURNS))
    with->turns = gains_by_ping_pong(trial);
  if (pass->run == defer_store && is_open(trial, PARAMETER_DEFER))
    with->defer = is_tuned && gains_by_deferring(trial);
}

// A pass that adds no statement has found nothing to do.
static const char *run_pass(Trial *trial, const KernelPass *pass) {
  Parameters *with = trial->with;
  bool *asked = pass->run == overlap_dots      ? &with->overlap
                : pass->run == place_ping_pong ? &with->turns
                : pass->run == defer_store     ? &with->defer
                                               : NULL;
  int before = asked && *asked ? all_statements(trial->context, trial->kernel->body).count : -1;
  const char *misfit = pass->run(trial->context, trial->kernel);
  if (before >= 0)
    *asked = all_statements(trial->context, trial->kernel->body).count != before;
  return misfit;
}

static Lowered lower_with(const Geometry *geometry, const Nest *nest, const Features *begun, bool prefetch) {
  Context *context = geometry->setting->context;
  Lowered result = {schedule_of(geometry, nest), *begun, NULL};
  Trial trial = {context, geometry, NULL, &result.schedule.with, geometry->choice->open, *begun};
  trial.with->prefetch = prefetch;
  trial.kernel = tile_nest(geometry->setting, nest, &result.schedule, "trial");
  bool has_dots = block_holds(trial.kernel->body, STATEMENT_DOT);
  // The rings that are to have more stages are those that get two.
  if (has_dots && is_open(&trial, PARAMETER_STAGES))
    trial.with->stages = 2;
  for (int i = 0; i < kernel_pass_count && !result.misfit; i++) {
    if (has_dots)
      derive_for(&trial, &kernel_passes[i]);
    result.misfit = run_pass(&trial, &kernel_passes[i]);
  }
  if (!result.misfit)
    count_features(context, geometry, trial.kernel, &result.features);
  return result;
}

// Where copying warps cannot hand their registers over, a tile that needs those does without such warps.
Lowered lower_choice(const Geometry *geometry, const Nest *nest, const Features *begun) {
  const Target *target = geometry->setting->target;
  Lowered first = lower_with(geometry, nest, begun, geometry->with.prefetch);
  if (first.misfit || !has_parameter(geometry->choice->open, PARAMETER_PREFETCH) ||
      target->register_handover || first.features.stages < 2 || first.features.round_trips > 0 ||
      spare_registers(target, &first.features) >= SLACK_REGISTERS)
    return first;
  Lowered second = lower_with(geometry, nest, begun, true);
  return second.misfit ? first : second;
}
