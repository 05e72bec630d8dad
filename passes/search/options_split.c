// Weighs dividing a reduction or a scan among blocks.
#include "passes/forms/split.h"
#include "passes/forms/split_scans.h"
#include "passes/search/options.h"

#include <math.h>

// A shorter loop is over before a second kernel could start.
#define SHORTEST_SPLIT 256
// A split is surveyed once, with this many parts, and the model varies their number.
#define SURVEYED_PARTS 2
// Workspace is spent only for a gain that is more than the model may be wrong by.
#define SPLIT_MARGIN 0.02
// The parts of a scan begin at multiples of this, which keeps their vectors aligned.
#define SCAN_GRANULE 64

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

// Parts that also write along the index compute what they write and what they reduce once, if each is one
// tile or has one loop for both. A schedule chooses the loop by naming it, or by giving a number of parts
// alone.
static bool allows_tile_parts(const Survey *partial, const Choice *fixed) {
  return has_axis(partial->written & ~fixed->looped, fixed->inner) &&
         (fixed->knobs[KNOB_PARTS] < 0 || fixed->sizes[fixed->inner] > 0);
}

// A split spares the search for long segments, but shares one among only as many blocks as it has parts. Dots
// keep theirs: their tiles hold so many segments that they are split only where each block has as much to do.
static bool loses_balance(const Scheduler *scheduler, const Form *form, const Candidate *candidate) {
  return form->balanced.within.nest && !is_split_pinned(scheduler) &&
         dotted_segments(form->survey, candidate) < 0 &&
         candidate->choice.knobs[KNOB_PARTS] < scheduler->setting->target->processors;
}

// The form has the survey of its parts.
static void weigh_parts(Scheduler *scheduler, Form form, Expr *index, const Choice *fixed) {
  const Setting *setting = scheduler->setting;
  Candidates candidates = search_choices(setting, form.survey, fixed, scheduler->count);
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

static void weigh_split(Scheduler *scheduler, Form form, Expr *index, bool must_share) {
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
  if (fixed.inner < 0)
    return;
  inherit_shares(form.survey, fixed.inner, whole, axis_named(whole, index->symbol->name));
  fixed.part = exprs_find(form.survey->indices->all, partial->writes.items[0].indices.items[0]);
  bool may_tile = allows_tile_parts(form.survey, &fixed), shares_loop = form.survey->shared_loops.count > 0;
  bool is_held_whole = may_tile && fixed.sizes[fixed.inner];
  // A loop that the writes cannot ride in is a last resort.
  if (!is_held_whole && (shares_loop || !(may_tile || must_share)))
    weigh_parts(scheduler, form, index, &fixed);
  fixed.has_tile_parts = true;
  if (may_tile)
    weigh_parts(scheduler, form, index, &fixed);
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

// An index that one write lists and another reduces cannot go to the grid unless it is split. So its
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

void weigh_splits(Scheduler *scheduler, const Form *form, Candidates unsplit) {
  Expr *index = index_to_split(scheduler, form->survey, unsplit);
  if (index && exprs_find(form->survey->indices->scanned, index) >= 0)
    weigh_split_scan(scheduler, form, index, unsplit);
  else if (index)
    weigh_split(scheduler, *form, index, false);
  weigh_shared_splits(scheduler, form, index);
}
