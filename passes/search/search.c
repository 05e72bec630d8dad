#include "passes/search/search.h"

#include "passes/machine/passes.h"
#include "passes/tile/tile.h"

#include <math.h>

static const struct {
  int options, shrinking;
  bool shuns_dots, shuns_clusters;
} attempts[] = {{12, 1, false, false},  {400, 1, false, false}, {12, 2, false, false}, {12, 4, false, false},
                {12, 16, false, false}, {400, 1, true, false},  {400, 1, true, true}};

static const char *misfit_of(const Setting *setting, const Nest *nest, const Schedule *schedule) {
  Kernel *kernel = tile_nest(setting, nest, schedule, "trial");
  const char *reason = NULL;
  for (int i = 0; i < kernel_pass_count && !reason; i++)
    reason = kernel_passes[i].run(setting->context, kernel);
  return reason;
}

static void add_helper(const Setting *setting, const Nest *nest, Solution *solution) {
  Target target = *setting->target;
  Setting own = *setting;
  own.target = &target;
  target.splitting = target.repacking = false;
  if (target.early_launch && (solution->kernels.count || nest->step)) {
    Options options = schedule_nest(&own, nest, NULL, 1);
    if (options.count && options.items[0].us < LAUNCH_US + SMALL_KERNEL_US)
      target.processors = IDLE_PROCESSORS;
  }
  Solutions found = search_nest(&own, nest, NULL, 1);
  ENSURE(setting->context, found.best.count);
  EACH (kernel, found.best.items[0].kernels)
    PUSH(setting->context, solution->kernels, *kernel);
  solution->guard = expr_and(setting->context, solution->guard, found.best.items[0].guard);
}

static const char *add_solution(const Setting *setting, Option option, Solutions *solutions) {
  Context *context = setting->context;
  const Nest *merge = NULL, *nest = realise_option(setting, &option, &merge);
  for (int i = 0; i < option.before.count && setting->memory->assumes_layout; i++)
    memory_assume_modest(setting->memory, setting->typical, option.before.items[i]->writes.items[0].tensor);
  const char *reason = misfit_of(setting, nest, &option.schedule);
  if (reason)
    return reason;
  Solution solution = {.us = option.us, .guard = option.guard ? option.guard : expr_bool(context, true)};
  EACH (before, option.before)
    add_helper(setting, *before, &solution);
  solution.main = solution.kernels.count;
  PUSH(context, solution.kernels, (Scheduled){nest, option.schedule, option.estimate});
  EACH (tiling, option.schedule.tilings)
    if (tiling->walk == WALK_WHOLE)
      solution.guard = expr_and(context, solution.guard,
                                expr_binary(context, OP_LESS_EQUAL, tiling->index->symbol->extent,
                                            expr_integer(context, tiling->size)));
  if (merge || option.after)
    add_helper(setting, merge ? merge : option.after, &solution);
  PUSH(context, solutions->best, solution);
  return NULL;
}

Solutions search_nest(const Setting *setting, const Nest *nest, const Pins *pins, int count) {
  Target target = *setting->target;
  Setting own = *setting;
  own.target = &target;
  Solutions solutions = {
      .misfit =
          "its tiles need more registers or shared memory than there are, or a scan cannot be tiled so"};
  for (int i = 0; i < COUNT_OF(attempts) && !solutions.best.count; i++) {
    target.block_shared_bytes = setting->target->block_shared_bytes / attempts[i].shrinking;
    target.clusters = target.clusters && !attempts[i].shuns_clusters;
    own.shuns_dots = attempts[i].shuns_dots;
    Options options = schedule_nest(&own, nest, pins, (int)larger(attempts[i].options, count));
    for (int k = 0; k < options.count && solutions.best.count < count; k++) {
      const char *reason = add_solution(setting, options.items[k], &solutions);
      solutions.misfit = reason ? reason : solutions.misfit;
    }
  }
  return solutions;
}

// A check calls the driver, and ptxas lets no wgmma run beside another in a kernel that holds a call.
static double slowing_by_checks(const Target *target, const Nest *nest, const Option *option) {
  static const double SERIAL_DOTS = 1.5; // an estimate
  EACH (write, nest->writes)
    if (write->tensor->complaint && target->wgmma && option->estimate.dotted && !option->merges)
      return SERIAL_DOTS;
  return 1;
}

double nest_us(const Setting *setting, const Nest *nest) {
  Options options = schedule_nest(setting, nest, NULL, 1);
  return options.count ? options.items[0].us * slowing_by_checks(setting->target, nest, options.items) -
                             overlapped_launch_us(setting->target)
                       : INFINITY;
}
