#include "passes/search/search.h"

#include "passes/cost/price.h"
#include "passes/cost/standby.h"
#include "passes/fuse/fusion.h"
#include "passes/search/options.h"
#include "passes/search/pins.h"

#include <math.h>

// A kernel that starts while another runs is placed on the few multiprocessors that one leaves idle. If it
// takes no longer than this beyond its launch, it is best scheduled for just those.
#define SMALL_KERNEL_US 1.5
#define IDLE_PROCESSORS 8

static const Diligence HASTY = {.starts = 1};
static const Diligence BRIEF = {.starts = 3, .shortlist = 2, .landmarks = 1, .contentment = 1.1};
static const Diligence THOROUGH = {
    .starts = 5, .shortlist = 8, .landmarks = 16, .refinements = 24, .further = 48};

double typical_launches(const Setting *setting, const Nest *nest) {
  return nest->step ? (double)larger(
                          typical_value(setting->context, setting->typical, nest->step->symbol->extent), 1)
                    : 1;
}

double added_us(const Setting *setting, const Nest *nest, double us) {
  return typical_launches(setting, nest) * (us - overlapped_launch_us(setting->target));
}

// Weighs `from` as it is and in each composition of the forms from `form` on. Returns the best option of
// those.
static const Option *compose(Options *options, const Formed *from, const Form *form) {
  if (form == forms + form_count)
    return weigh_formed(options, from);
  Context *context = options->setting->context;
  Wish wish = pinned_wish(context, options->pins, form);
  bool replaces = wish == WISH_FOR || (wish == WISH_NONE && form->policy == FORM_IF_POSSIBLE);
  const Option *best = replaces ? NULL : compose(options, from, form + 1);
  FormRequest request = {options->setting, options->pins, wish == WISH_FOR,
                         best ? best->main.estimate.us : INFINITY, best ? best->main.estimate.blocks : 0};
  FormedList ways = {0};
  // A form would have to keep the order of the writes in a step.
  if (wish != WISH_AGAINST && !from->kernels.nest->carried)
    form->apply(&request, from, &ways);
  if (replaces && !ways.count && !form->needs)
    return compose(options, from, form + 1);
  if (replaces && !ways.count && !options->misfit)
    options->misfit = form->needs;
  EACH (way, ways) {
    if (form->most == 1 && form->policy != FORM_IF_POSSIBLE)
      way->kernels.uses = uses_with(context, way->kernels.uses, (FormUse){form->name, .number = 1});
    best = lighter(best, compose(options, way, form + 1));
  }
  return best;
}

static double risk_standby_us(const Formed *formed, const Geometry *geometry, double us) {
  (void)formed;
  return standby_risk_us(geometry, us);
}

static Options weigh_nest(const Setting *setting, const Nest *nest, const Pins *pins, int count,
                          Diligence diligence) {
  Context *context = setting->context;
  Setting *own = NEW(context, Setting);
  *own = *setting;
  own->has_steady_scores = has_steady_scores(context, nest);
  Options options = {.setting = own, .pins = pins, .diligence = diligence, .count = count};
  Formed plain = {.fixed = {.sweep = -1, .part = -1, .inner = -1},
                  .risk_us = nest->is_standby ? risk_standby_us : NULL};
  FormedList list = {0};
  if (pins)
    check_form_pins(context, pins);
  if (add_formed(own, &list, &plain, nest))
    compose(&options, list.items, forms);
  refine_options(&options);
  return options;
}

static bool is_idle(const Nest *nest) {
  return nest->is_standby && !nest->is_busy;
}

// Its launch overlaps with that of the kernel which it serves, so it has no helpers of its own.
static const Option *weigh_helper(const Setting *setting, const Nest *nest, bool follows,
                                  Diligence diligence) {
  Target *target = NEW(setting->context, Target);
  Setting own = *setting;
  *target = *setting->target;
  own.target = target;
  own.is_helper = true;
  target->splitting = target->repacking = false;
  Options options = weigh_nest(&own, nest, NULL, 1, diligence);
  if (options.best.count && !nest->is_standby && follows && target->early_launch &&
      options.best.items[0]->main.estimate.us < target->card.rates->launch_us + SMALL_KERNEL_US) {
    target->card.processors = IDLE_PROCESSORS;
    options = weigh_nest(&own, nest, NULL, 1, diligence);
  }
  Option *option = options.best.count ? options.best.items[0] : NULL;
  if (option && is_idle(nest)) {
    double blocks = option->main.estimate.blocks;
    option->main.estimate = (Estimate){.us = overlapped_launch_us(target) +
                                             idle_us(target, blocks, option->main.schedule.with.warps),
                                       .limit = "its search for work",
                                       .blocks = blocks};
  }
  return option;
}

double helper_us(const Setting *setting, const Nest *nest) {
  if (is_idle(nest))
    return setting->target->card.rates->overlapped_launch_us;
  const Option *option = weigh_helper(setting, nest, false, HASTY);
  return option ? added_us(setting, nest, option->main.estimate.us) : INFINITY;
}

// The forms in the order of their table, with those that were declined, so that the text replays exactly.
static FormUses listed_uses(Context *context, FormUses uses) {
  for (const Form *form = forms; form < forms + form_count; form++)
    if (form->declined.name && !form->is_rare && !form_use(uses, form->declined.name))
      uses = uses_with(context, uses, form->declined);
  return uses;
}

static void add_kernel(const Setting *setting, const Option *option, Solution *solution) {
  Context *context = setting->context;
  Scheduled kernel = option->main;
  kernel.schedule.forms = listed_uses(context, option->kernels.uses);
  PUSH(context, solution->kernels, kernel);
  solution->us += added_us(setting, kernel.nest, kernel.estimate.us);
  Expr *needs = contractions_guard(setting, kernel.nest);
  solution->guard = needs ? expr_and(context, solution->guard, needs) : solution->guard;
  EACH (tiling, kernel.schedule.tilings)
    if (tiling->walk == WALK_WHOLE)
      solution->guard =
          expr_and(context, solution->guard,
                   expr_at_most(context, tiling->index->symbol->extent, expr_integer(context, tiling->size)));
}

static bool add_helpers(const Setting *setting, Nests nests, Diligence diligence, Solution *solution) {
  EACH (nest, nests) {
    const Option *option = weigh_helper(setting, *nest, solution->kernels.count || (*nest)->step, diligence);
    if (!option)
      return false;
    add_kernel(setting, option, solution);
  }
  return true;
}

Solutions search_nest(const Setting *setting, const Nest *nest, const Pins *pins, int count) {
  // The variant that assumes nothing seldom runs.
  Diligence diligence = setting->memory->assumes_layout ? THOROUGH : HASTY;
  Options options = weigh_nest(setting, nest, pins, count, diligence);
  Solutions solutions = {.misfit = options.misfit};
  if (!solutions.misfit)
    solutions.misfit =
        "its tiles need more registers or shared memory than there are, or a scan cannot be tiled so";
  EACH (option, options.best) {
    Expr *guard = (*option)->kernels.guard;
    Solution solution = {.guard = guard ? guard : expr_bool(setting->context, true)};
    if (!add_helpers(setting, (*option)->kernels.before, diligence, &solution))
      continue;
    solution.main = solution.kernels.count;
    add_kernel(setting, *option, &solution);
    if (add_helpers(setting, (*option)->kernels.after, diligence, &solution))
      PUSH(setting->context, solutions.best, solution);
  }
  return solutions;
}

double nest_us(const Setting *setting, const Nest *nest) {
  Options options = weigh_nest(setting, nest, NULL, 1, BRIEF);
  return options.best.count ? options.best.items[0]->weight : INFINITY;
}
