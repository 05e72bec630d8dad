#include "passes/schedule/scheduler.h"

#include "passes/algebra/fold.h"
#include "passes/algebra/split.h"
#include "passes/schedule/balance.h"
#include "passes/schedule/hoist.h"
#include "passes/schedule/offsets.h"
#include "passes/schedule/pins.h"
#include "passes/schedule/repack.h"
#include "passes/schedule/split_scans.h"

#include <math.h>
#include <string.h>

// A shorter loop is over before a second kernel could start.
#define SHORTEST_SPLIT 256
// A split is surveyed once, with this many parts, and the model varies their number.
#define SURVEYED_PARTS 2
// Workspace is spent only for a gain that is more than the model may be wrong by.
#define SPLIT_MARGIN 0.02
#define COPY_MARGIN 0.05
// Two passes over long segments cannot be shared among blocks, so they must lose to a kernel for each.
#define REREADING_PENALTY 3
// The parts of a scan begin at multiples of this, which keeps their vectors aligned.
#define SCAN_GRANULE 64

typedef struct {
  const Setting *setting;
  const Pins *pins;
  int count;
  Options options;
} Scheduler;

// One of the equivalent nests that are weighed.
typedef struct {
  const Nest *nest;
  Survey *survey;
  int centre, offsets, flatten, hoist; // the knobs that give it
  // Takes the place of `nest` unless that is split; it does the same work in the typical case.
  Balanced balanced;
  Repacks repacks;
  Expr *guard;
  Nests before;
  double other_us; // of the kernels that it needs beside its own
} Form;

double typical_launches(const Setting *setting, const Nest *nest) {
  return nest->step ? (double)larger(
                          typical_value(setting->context, setting->typical, nest->step->symbol->extent), 1)
                    : 1;
}

static int pinned_knob(const Scheduler *scheduler, Knob knob) {
  return scheduler->pins ? scheduler->pins->knobs[knob] : -1;
}

static bool is_split_pinned(const Scheduler *scheduler) {
  return scheduler->pins && (scheduler->pins->knobs[KNOB_PARTS] > 1 || scheduler->pins->split);
}

// The time that a new option must beat to be listed.
static double time_to_beat(const Scheduler *scheduler) {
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

// The schedule was found for another nest, whose indices have the same names.
static void adopt_indices(const Setting *setting, Schedule *schedule, const Nest *nest) {
  Exprs indices = nest_indices(setting->context, nest);
  EACH (tiling, schedule->tilings)
    EACH (index, indices)
      if (strcmp(tiling->index->symbol->name, (*index)->symbol->name) == 0) {
        schedule->sweep = schedule->sweep == tiling->index ? *index : schedule->sweep;
        tiling->index = *index;
      }
}

static void balance_option(const Setting *setting, Option *option, Balanced balanced) {
  Nests before = {0};
  EACH (nest, option->before)
    PUSH(setting->context, before, *nest);
  PUSH(setting->context, before, balanced.totals);
  option->before = before;
  option->nest = balanced.nest;
  option->us += SEARCH_US;
  option->schedule.knobs[KNOB_BALANCE] = 1;
  adopt_indices(setting, &option->schedule, balanced.nest);
}

// A dot's accumulators and buffers fill a block, which leaves no room for the loops that balancing adds.
static bool can_balance(const Survey *survey, const Candidate *candidate) {
  EACH (site, survey->sites)
    EACH (range, site->ranges)
      if (range->is_loaded && has_axis(candidate->estimate.dotted, range->axis))
        return false;
  return true;
}

static void add_options(Scheduler *scheduler, const Form *form, Candidates candidates, Expr *split,
                        bool merges) {
  const Setting *setting = scheduler->setting;
  double launches = typical_launches(setting, form->nest);
  EACH (candidate, candidates) {
    Option option = {schedule_of(setting->context, form->survey, candidate),
                     form->nest,
                     form->before,
                     merges,
                     candidate->estimate,
                     launches * candidate->estimate.us + form->other_us,
                     form->guard};
    option.schedule.split = split;
    option.schedule.repacks = form->repacks;
    if (form->balanced.nest && !split && can_balance(form->survey, candidate))
      balance_option(setting, &option, form->balanced);
    if (form->balanced.rereads && can_balance(form->survey, candidate))
      option.us *= REREADING_PENALTY;
    add_option(scheduler, option);
  }
}

static Choice fixed_choice(const Scheduler *scheduler, const Form *form) {
  Choice fixed = pinned_choice(scheduler->setting, form->survey, scheduler->pins);
  fixed.knobs[KNOB_CENTRE] = form->centre;
  fixed.knobs[KNOB_OFFSETS] = form->offsets;
  fixed.knobs[KNOB_FLATTEN] = form->flatten;
  fixed.knobs[KNOB_HOIST] = form->hoist;
  fixed.knobs[KNOB_BALANCE] = 0;
  return fixed;
}

// What a kernel that only serves another adds to its time. Their launches overlap.
static double helper_us(const Setting *setting, const Nest *nest) {
  Target unsplit = *setting->target;
  Setting plain = *setting;
  unsplit.splitting = unsplit.repacking = false;
  plain.target = &unsplit;
  Options options = schedule_nest(&plain, nest, NULL, 1);
  return options.count ? options.items[0].us - overlapped_launch_us(setting->target) : INFINITY;
}

// The parts together skip just what the whole loop does, which samples of a few of them would not show.
static void inherit_shares(Survey *partial, int inner, const Survey *whole, int axis) {
  double share = 1;
  EACH (site, whole->sites)
    EACH (range, site->ranges)
      share = site->parent == 0 && range->axis == axis ? range->share : share;
  EACH (site, partial->sites)
    EACH (range, site->ranges)
      range->share = range->axis == inner ? share : range->share;
}

static double merging_us(const Setting *setting, const Nest *nest, Expr *index, int parts) {
  Nest *partial = NULL, *merge = NULL;
  ENSURE(setting->context,
         split_nest(setting->context, setting->program, nest, index, parts, 1, &partial, &merge));
  return helper_us(setting, merge);
}

// Parts that also write along the index hold one tile each, so that what they write and what they reduce is
// computed once. A schedule may ask for a loop instead, or for a number of parts alone.
static bool wants_tile_parts(const Survey *partial, const Choice *fixed) {
  return fixed->inner >= 0 && has_axis(partial->written & ~fixed->looped, fixed->inner) &&
         (fixed->knobs[KNOB_PARTS] < 0 || fixed->sizes[fixed->inner] > 0);
}

// A split spares the search for long segments, but shares one among only as many blocks as it has parts.
static bool loses_balance(const Scheduler *scheduler, const Form *form, const Candidate *candidate) {
  return form->balanced.nest && !is_split_pinned(scheduler) && can_balance(form->survey, candidate) &&
         candidate->choice.knobs[KNOB_PARTS] < scheduler->setting->target->processors;
}

static void weigh_split(Scheduler *scheduler, Form form, Expr *index, bool needs_tile_parts) {
  const Setting *setting = scheduler->setting;
  const Survey *whole = form.survey;
  Nest *partial = NULL, *merge = NULL;
  if (!split_nest(setting->context, setting->program, form.nest, index, SURVEYED_PARTS, 1, &partial,
                  &merge) ||
      !(form.survey = survey_nest(setting, partial)))
    return;
  // A split that was not asked for must not make a fault of pins that suit the nest as it is.
  if (scheduler->pins && scheduler->options.count && !pins_suit(form.survey, scheduler->pins))
    return;
  Choice fixed = fixed_choice(scheduler, &form);
  fixed.inner = axis_named(form.survey, index->symbol->name);
  inherit_shares(form.survey, fixed.inner, whole, axis_named(whole, index->symbol->name));
  fixed.part = exprs_find(form.survey->indices->all, partial->writes.items[0].indices.items[0]);
  fixed.has_tile_parts = wants_tile_parts(form.survey, &fixed);
  if (fixed.inner < 0 || (needs_tile_parts && !fixed.has_tile_parts))
    return;
  Candidates candidates = search_choices(setting, form.survey, &fixed, scheduler->count);
  double *merge_us = NEW_ARRAY(setting->context, double, candidates.count + 1), copies_us = form.other_us;
  for (int i = 0; i < candidates.count; i++) {
    double us = typical_launches(setting, form.nest) * candidates.items[i].estimate.us;
    if (us + copies_us >= time_to_beat(scheduler))
      return;
    int parts = candidates.items[i].choice.knobs[KNOB_PARTS], like = 0;
    while (candidates.items[like].choice.knobs[KNOB_PARTS] != parts)
      like++;
    merge_us[i] = like < i ? merge_us[like] : merging_us(setting, form.nest, index, parts);
    form.other_us = copies_us + merge_us[i] + SPLIT_MARGIN * us;
    if (isfinite(form.other_us) && !loses_balance(scheduler, &form, &candidates.items[i]))
      add_options(scheduler, &form, (Candidates){&candidates.items[i], 1, 1}, index, true);
  }
}

static void weigh_scan_parts(Scheduler *scheduler, Form form, Expr *index, int parts) {
  const Setting *setting = scheduler->setting;
  Nests nests = split_scans(setting->context, setting->program, form.nest, index, parts, SCAN_GRANULE);
  if (!nests.count || !(form.survey = survey_nest(setting, LAST(nests))))
    return;
  form.nest = nests.items[--nests.count];
  Nests before = {0};
  EACH (nest, form.before)
    PUSH(setting->context, before, *nest);
  EACH (nest, nests) {
    PUSH(setting->context, before, *nest);
    form.other_us += helper_us(setting, *nest);
  }
  form.before = before;
  Choice fixed = fixed_choice(scheduler, &form);
  fixed.knobs[KNOB_PARTS] = parts;
  if (form.other_us < time_to_beat(scheduler))
    add_options(scheduler, &form, search_choices(setting, form.survey, &fixed, scheduler->count), index,
                false);
}

// Splitting a scan reads its data twice, so it can pay only while most of the GPU is idle.
static void weigh_split_scan(Scheduler *scheduler, const Form *form, Expr *index, Candidates unsplit) {
  int parts = pinned_knob(scheduler, KNOB_PARTS), processors = scheduler->setting->target->processors;
  double blocks = unsplit.count ? unsplit.items[0].estimate.blocks : 1;
  double most = form->survey->extents[exprs_find(form->survey->indices->all, index)] / SCAN_GRANULE;
  if (parts < 2 && blocks > processors)
    return;
  weigh_scan_parts(scheduler, *form, index,
                   parts > 1 ? parts : (int)fmax(fmin(8 * processors / blocks, most), 2));
}

static AxisSet outer_loops(const Survey *survey) {
  AxisSet loops = 0;
  EACH (site, survey->sites)
    loops |= site->parent == 0 ? site->binds : 0;
  return loops;
}

// The longest loop that lies in no other, if the blocks without a split leave the GPU short of work.
static Expr *index_to_split(const Scheduler *scheduler, const Survey *survey, Candidates unsplit) {
  const Pins *pins = scheduler->pins;
  const Target *target = scheduler->setting->target;
  if (pins && pins->split)
    return survey->indices->all
        .items[pinned_axis(scheduler->setting->context, survey, pins->split, pins->place)];
  bool is_wanted = pinned_knob(scheduler, KNOB_PARTS) > 1;
  if (!is_wanted && (!target->splitting || pinned_knob(scheduler, KNOB_PARTS) == 1 ||
                     (unsplit.count && (unsplit.items[0].estimate.blocks >
                                            (survey->uneven >= 0 ? 2 : 16) * target->processors ||
                                        unsplit.items[0].estimate.us < 1.5 * LAUNCH_US))))
    return NULL;
  AxisSet loops = survey->scanned | outer_loops(survey);
  int longest = -1;
  EACH_AXIS (axis, loops)
    longest = longest < 0 || survey->extents[axis] > survey->extents[longest] ? (int)axis : longest;
  double points = longest < 0 ? 0 : survey->extents[longest];
  EACH (site, survey->sites)
    EACH_AXIS (axis, longest >= 0 && has_axis(site->binds, longest) ? site->binds & ~axis_bit(longest) : 0)
      points *= survey->extents[axis];
  return longest >= 0 && (is_wanted || points >= SHORTEST_SPLIT) ? survey->indices->all.items[longest] : NULL;
}

// An index that one write lists and another reduces takes two loops, unless it is held whole or split. So its
// split may pay however many blocks there are.
static void weigh_shared_splits(Scheduler *scheduler, const Form *form, const Expr *weighed) {
  const Survey *survey = form->survey;
  bool is_settled = pinned_knob(scheduler, KNOB_PARTS) >= 0 || (scheduler->pins && scheduler->pins->split);
  if (is_settled || !scheduler->setting->target->splitting || form->nest->writes.count < 2)
    return;
  EACH_AXIS (axis, outer_loops(survey) & survey->written & ~survey->scanned)
    if (survey->indices->all.items[axis] != weighed && survey->extents[axis] >= SHORTEST_SPLIT)
      weigh_split(scheduler, *form, survey->indices->all.items[axis], true);
}

static void weigh_form(Scheduler *scheduler, const Form *form) {
  Candidates candidates = {0};
  if (!form->survey)
    return;
  if (!is_split_pinned(scheduler)) {
    Choice fixed = fixed_choice(scheduler, form);
    form->survey->is_balanced = form->balanced.nest;
    candidates = search_choices(scheduler->setting, form->survey, &fixed, scheduler->count);
    add_options(scheduler, form, candidates, NULL, false);
  }
  Expr *index = index_to_split(scheduler, form->survey, candidates);
  if (index && exprs_find(form->survey->indices->scanned, index) >= 0)
    weigh_split_scan(scheduler, form, index, candidates);
  else if (index)
    weigh_split(scheduler, *form, index, false);
  weigh_shared_splits(scheduler, form, index);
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
  Balanced balanced = balance_nest(setting, ranged, form->offsets);
  return balanced.is_long || balance == 1 ? balanced : (Balanced){0};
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
      if (range->is_loaded)
        *range = (Reach){range->axis, fmin(length / offset->extents[range->axis], 1), 0, 1, true};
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
  Expr *guard = NULL;
  const Nest *hoisted =
      form.survey && (!scheduler->pins || hoist == 1) ? hoist_nest(setting, form.nest, &guard) : NULL;
  if (hoist != 1 || !hoisted)
    weigh_offsets(scheduler, form);
  if (!hoisted)
    return;
  form.nest = hoisted;
  form.survey = survey_nest(setting, hoisted);
  form.hoist = 1;
  form.guard = guard;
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
  form.nest = flatten_nest(scheduler->setting, form.survey, &form.before);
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
           "condition, over several indices or in another type");
  } else if (pins->repacks.count) {
    weigh_repacks(scheduler, form, pinned_repacks(context, form.survey, pins), 0);
  } else {
    weigh_hoisting(scheduler, form);
  }
}

Options schedule_nest(const Setting *setting, const Nest *nest, const Pins *pins, int count) {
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

const Nest *realise_option(const Setting *setting, Option *option, const Nest **merge) {
  Context *context = setting->context;
  Schedule *schedule = &option->schedule;
  *merge = NULL;
  if (!option->merges)
    return option->nest;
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
