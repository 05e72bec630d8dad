// Lists the equivalent forms of a nest, and weighs each.
#include "passes/search/scheduler.h"

#include "passes/forms/hoist.h"
#include "passes/forms/offsets.h"
#include "passes/forms/prescale.h"
#include "passes/forms/repack.h"
#include "passes/forms/split.h"
#include "passes/fuse/steady.h"
#include "passes/normal/fold.h"
#include "passes/search/options.h"

#include <math.h>
#include <string.h>

// A copy is made only for a gain that is more than the model may be wrong by.
#define COPY_MARGIN 0.05

// Searches again with the next smaller tile that lies within one stretch, if the best does not.
static void weigh_skipping_tiles(Scheduler *scheduler, const Form *form, Choice fixed,
                                 const Candidate *best) {
  int axis = dotted_segments(form->survey, best), size = form->balanced.apart.granule;
  if (!balancing_for(scheduler, form, best) || !straddles_stretches(form, best) || fixed.sizes[axis])
    return;
  while (size > best->choice.sizes[axis])
    size /= 2;
  fixed.sizes[axis] = size;
  add_options(scheduler, form, search_choices(scheduler->setting, form->survey, &fixed, scheduler->count),
              NULL, false);
}

static void weigh_form(Scheduler *scheduler, const Form *form) {
  Candidates candidates = {0};
  if (!form->survey)
    return;
  if (!is_split_pinned(scheduler)) {
    Choice fixed = fixed_choice(scheduler, form);
    form->survey->is_balanced = form->balanced.within.nest;
    candidates = search_choices(scheduler->setting, form->survey, &fixed, scheduler->count);
    add_options(scheduler, form, candidates, NULL, false);
    if (candidates.count)
      weigh_skipping_tiles(scheduler, form, fixed, &candidates.items[0]);
  }
  weigh_splits(scheduler, form, candidates);
}

static bool same_values(const Nest *a, const Nest *b) {
  for (int i = 0; i < a->writes.count; i++)
    if (a->writes.items[i].value != b->writes.items[i].value)
      return false;
  return true;
}

static bool has_sliding_range(const Survey *survey) {
  EACH (site, survey->sites)
    EACH (range, site->ranges)
      if (range->moving_bounds > 1)
        return true;
  return false;
}

static bool has_contraction(const Survey *survey) {
  EACH (item, survey->items)
    if (item->contraction)
      return true;
  return false;
}

// No model can tell whether data will be skewed, and a long segment costs far more than looking for one.
// `ranged` is the form's nest as it was before any offsets.
static Balanced balanced_form(const Scheduler *scheduler, const Form *form, const Nest *ranged) {
  const Setting *setting = scheduler->setting;
  int balance = pinned_knob(scheduler, KNOB_BALANCE);
  if (!balance || !form->survey || !(form->offsets || has_sliding_range(form->survey)) ||
      !setting->target->splitting || !setting->memory->assumes_layout)
    return (Balanced){0};
  if (form->centre)
    ranged = centre_nest(setting->context, ranged, nest_indices(setting->context, ranged));
  return balance_nest(setting, ranged, form->offsets, balance == 1, has_contraction(form->survey));
}

static void weigh_centrings(Scheduler *scheduler, Form form, const Nest *ranged) {
  const Setting *setting = scheduler->setting;
  int centre = pinned_knob(scheduler, KNOB_CENTRE);
  const Nest *centred = form.survey && centre != 0 && form.survey->sites.count > 2
                            ? centre_nest(setting->context, form.nest, form.survey->indices->reduced)
                            : form.nest;
  bool differs = !same_values(form.nest, centred);
  form.balanced = balanced_form(scheduler, &form, ranged);
  if (centre != 1 || !differs)
    weigh_form(scheduler, &form);
  if (!differs)
    return;
  form.nest = centred;
  form.survey = survey_nest(setting, centred);
  form.centre = 1;
  form.balanced = balanced_form(scheduler, &form, ranged);
  weigh_form(scheduler, &form);
}

// A loaded range is as long as before, but all the points of a tile now start it together.
static void inherit_lengths(Survey *offset, const Survey *original) {
  double length = 1;
  EACH (site, original->sites)
    EACH (range, site->ranges)
      if (range->is_loaded && range->moving_bounds > 1)
        length = fmax(length, range->share * original->extents[range->axis]);
  for (int i = 0; offset && i < offset->sites.count; i++)
    EACH (range, offset->sites.items[i].ranges)
      if (range->is_loaded) {
        offset->ragged |= range->moves;
        *range = (Reach){range->axis, fmin(length / offset->extents[range->axis], 1), 0, 1, true};
      }
}

static void weigh_offsets(Scheduler *scheduler, Form form) {
  int offsets = pinned_knob(scheduler, KNOB_OFFSETS);
  // The indices that pins name may not exist in the other form.
  const Nest *offset = form.survey && has_sliding_range(form.survey) && (!scheduler->pins || offsets == 1)
                           ? offset_nest(scheduler->setting->context, form.nest)
                           : NULL;
  const Nest *ranged = form.nest;
  if (offsets != 1 || !offset)
    weigh_centrings(scheduler, form, ranged);
  if (!offset)
    return;
  const Survey *original = form.survey;
  form.nest = offset;
  form.survey = survey_nest(scheduler->setting, offset);
  form.offsets = 1;
  inherit_lengths(form.survey, original);
  weigh_centrings(scheduler, form, ranged);
}

static void weigh_hoisting(Scheduler *scheduler, Form form) {
  const Setting *setting = scheduler->setting;
  int hoist = pinned_knob(scheduler, KNOB_HOIST);
  const Nest *hoisted =
      form.survey && (!scheduler->pins || hoist == 1) ? hoist_nest(setting, form.nest) : NULL;
  if (hoist != 1 || !hoisted)
    weigh_offsets(scheduler, form);
  if (!hoisted)
    return;
  form.nest = hoisted;
  form.survey = survey_nest(setting, hoisted);
  form.hoist = 1;
  weigh_offsets(scheduler, form);
}

// A form that reads copies, whose nests are in `before`. `least_us` is what its own kernel takes at best.
static void weigh_copies(Scheduler *scheduler, Form form, double least_us) {
  const Setting *setting = scheduler->setting;
  double best_us = scheduler->options.count ? scheduler->options.items[0].us : INFINITY, copied = 0;
  EACH (nest, form.before)
    copied += 2 * tensor_typical_bytes(setting, (*nest)->writes.items[0].tensor);
  if ((1 + COPY_MARGIN) * (least_us + copied / setting->target->memory_bytes_per_us) > best_us)
    return;
  EACH (nest, form.before)
    form.other_us += helper_us(setting, *nest);
  form.other_us += COPY_MARGIN * (least_us + form.other_us);
  if (least_us + form.other_us >= best_us)
    return;
  form.survey = survey_nest(setting, form.nest);
  weigh_hoisting(scheduler, form);
}

static void weigh_repacks(Scheduler *scheduler, Form form, Repacks repacks, double least_us) {
  Context *context = scheduler->setting->context;
  EACH (repack, repacks) {
    PUSH(context, form.before, NULL);
    form.nest = repack_nest(context, form.nest, *repack, &LAST(form.before));
  }
  form.repacks = repacks;
  weigh_copies(scheduler, form, least_us);
}

static bool weigh_flattening(Scheduler *scheduler, Form form, double least_us) {
  const Nest *prescaled = prescale_nest(scheduler->setting, form.nest, &form.before);
  form.nest = prescaled ? prescaled : flatten_nest(scheduler->setting, form.survey, &form.before);
  form.flatten = 1;
  if (form.nest)
    weigh_copies(scheduler, form, least_us);
  return form.nest;
}

// A kernel whose schedule is written gets only the copies that it asks for.
static void follow_pins(Scheduler *scheduler, Form form) {
  const Pins *pins = scheduler->pins;
  Context *context = scheduler->setting->context;
  if (pins->knobs[KNOB_FLATTEN] == 1) {
    if (pins->repacks.count || !weigh_flattening(scheduler, form, 0))
      fail(context, pins->place,
           "to be flattened, a kernel needs no 'repack', and a product of two tensors that is summed with no "
           "condition, over several indices or in another type; or else an operand that is scaled for f16");
  } else if (pins->repacks.count) {
    weigh_repacks(scheduler, form, pinned_repacks(context, form.survey, pins), 0);
  } else {
    weigh_hoisting(scheduler, form);
  }
}

Options schedule_nest(const Setting *setting, const Nest *nest, const Pins *pins, int count) {
  Setting own = *setting;
  own.has_steady_scores = has_steady_scores(setting->context, nest);
  setting = &own;
  Scheduler scheduler = {setting, pins, count, {0}};
  Form form = {.nest = nest, .survey = survey_nest(setting, nest)};
  if (form.survey)
    (pins ? follow_pins : weigh_hoisting)(&scheduler, form);
  if (pins || !scheduler.options.count || !setting->memory->assumes_layout || !setting->target->repacking)
    return scheduler.options;
  double least_us = LAUNCH_US + scheduler.options.items[0].estimate.floor_us;
  weigh_flattening(&scheduler, form, least_us);
  RepackChoices choices = repack_choices(setting, form.survey);
  EACH (repacks, choices)
    weigh_repacks(&scheduler, form, *repacks, least_us);
  return scheduler.options;
}

static const Nest *split_as_scheduled(const Setting *setting, Option *option, const Nest **merge) {
  Context *context = setting->context;
  Schedule *schedule = &option->schedule;
  int multiple = 1, parts = schedule->knobs[KNOB_PARTS];
  EACH (tiling, schedule->tilings)
    if (strcmp(tiling->index->symbol->name, schedule->split->symbol->name) == 0) {
      multiple = tiling->size;
      parts = tiling->walk == WALK_WHOLE ? PART_PER_TILE : parts;
    }
  Nest *partial = NULL, *final = NULL;
  ENSURE(context, split_nest(context, setting->program, option->nest, schedule->split, parts, multiple,
                             &partial, &final));
  adopt_indices(setting, schedule, partial);
  *merge = final;
  return partial;
}

const Nest *realise_option(const Setting *setting, Option *option, const Nest **merge) {
  *merge = NULL;
  const Nest *nest = option->merges ? split_as_scheduled(setting, option, merge) : option->nest;
  option->guard = contractions_guard(setting, nest);
  return nest;
}
