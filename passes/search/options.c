#include "passes/search/options.h"

#include <math.h>
#include <string.h>

// Long segments that one block must walk lose to any form that shares them: to a kernel for each of two
// passes, or to tiles that can skip them.
#define UNBALANCED_PENALTY 3
// A briefer kernel would lose too much to two more launches.
#define LEAST_US_APART (10 * SEARCH_US)

double typical_launches(const Setting *setting, const Nest *nest) {
  return nest->step ? (double)larger(
                          typical_value(setting->context, setting->typical, nest->step->symbol->extent), 1)
                    : 1;
}

int pinned_knob(const Scheduler *scheduler, Knob knob) {
  return scheduler->pins ? scheduler->pins->knobs[knob] : -1;
}

bool is_split_pinned(const Scheduler *scheduler) {
  return scheduler->pins && (scheduler->pins->knobs[KNOB_PARTS] > 1 || scheduler->pins->split);
}

double time_to_beat(const Scheduler *scheduler) {
  return scheduler->options.count < scheduler->count ? INFINITY : LAST(scheduler->options).us;
}

static void add_option(Scheduler *scheduler, Option option) {
  Options *options = &scheduler->options;
  PUSH(scheduler->setting->context, *options, option);
  for (int at = options->count - 1; at > 0 && options->items[at - 1].us > option.us; at--) {
    options->items[at] = options->items[at - 1];
    options->items[at - 1] = option;
  }
  options->count = (int)smaller(options->count, scheduler->count);
}

void adopt_indices(const Setting *setting, Schedule *schedule, const Nest *nest) {
  Exprs indices = nest_indices(setting->context, nest);
  EACH (tiling, schedule->tilings)
    EACH (index, indices)
      if (strcmp(tiling->index->symbol->name, (*index)->symbol->name) == 0) {
        schedule->sweep = schedule->sweep == tiling->index ? *index : schedule->sweep;
        tiling->index = *index;
      }
}

static void balance_option(const Setting *setting, Option *option, const Balancing *balancing) {
  Nests before = {0};
  EACH (nest, option->before)
    PUSH(setting->context, before, *nest);
  PUSH(setting->context, before, balancing->totals);
  option->before = before;
  option->nest = balancing->nest;
  option->after = balancing->owners;
  option->us += SEARCH_US * (balancing->owners ? 2 : 1);
  option->schedule.knobs[KNOB_BALANCE] = 1;
  adopt_indices(setting, &option->schedule, balancing->nest);
}

int dotted_segments(const Survey *survey, const Candidate *candidate) {
  EACH (site, survey->sites)
    EACH (range, site->ranges)
      if (range->is_loaded && has_axis(candidate->estimate.dotted, range->axis))
        return range->axis;
  return -1;
}

const Balancing *balancing_for(const Scheduler *scheduler, const Form *form, const Candidate *candidate) {
  if (dotted_segments(form->survey, candidate) < 0)
    return form->balanced.within.nest ? &form->balanced.within : NULL;
  bool is_worth = pinned_knob(scheduler, KNOB_BALANCE) == 1 || candidate->estimate.us >= LEAST_US_APART;
  return is_worth && form->balanced.apart.nest ? &form->balanced.apart : NULL;
}

bool straddles_stretches(const Form *form, const Candidate *candidate) {
  int axis = dotted_segments(form->survey, candidate);
  return axis >= 0 && form->balanced.apart.granule % candidate->choice.sizes[axis] != 0;
}

void add_options(Scheduler *scheduler, const Form *form, Candidates candidates, Expr *split, bool merges) {
  const Setting *setting = scheduler->setting;
  double launches = typical_launches(setting, form->nest);
  EACH (candidate, candidates) {
    Option option = {schedule_of(setting->context, form->survey, candidate),
                     form->nest,
                     form->before,
                     NULL,
                     merges,
                     candidate->estimate,
                     launches * candidate->estimate.us + form->other_us,
                     NULL};
    option.schedule.split = split;
    option.schedule.repacks = form->repacks;
    const Balancing *balancing = split ? NULL : balancing_for(scheduler, form, candidate);
    bool straddles = balancing && straddles_stretches(form, candidate);
    if (balancing && !straddles)
      balance_option(setting, &option, balancing);
    if (straddles || (form->balanced.rereads && dotted_segments(form->survey, candidate) < 0))
      option.us *= UNBALANCED_PENALTY;
    add_option(scheduler, option);
  }
}

Choice fixed_choice(const Scheduler *scheduler, const Form *form) {
  Choice fixed = pinned_choice(scheduler->setting, form->survey, scheduler->pins);
  fixed.knobs[KNOB_CENTRE] = form->centre;
  fixed.knobs[KNOB_OFFSETS] = form->offsets;
  fixed.knobs[KNOB_FLATTEN] = form->flatten;
  fixed.knobs[KNOB_HOIST] = form->hoist;
  fixed.knobs[KNOB_BALANCE] = 0;
  return fixed;
}

double helper_us(const Setting *setting, const Nest *nest) {
  Target unsplit = *setting->target;
  Setting plain = *setting;
  unsplit.splitting = unsplit.repacking = false;
  plain.target = &unsplit;
  Options options = schedule_nest(&plain, nest, NULL, 1);
  return options.count ? options.items[0].us - overlapped_launch_us(setting->target) : INFINITY;
}
