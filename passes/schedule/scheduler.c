#include "passes/schedule/scheduler.h"

#include "passes/algebra/fold.h"
#include "passes/algebra/split.h"

#include <math.h>
#include <string.h>

// A shorter loop is over before a second kernel could start.
#define SHORTEST_SPLIT 256
// A split is surveyed once, with this many parts, and the model varies their number.
#define SURVEYED_PARTS 2
// A split takes workspace, so it must gain more than the model may be wrong by.
#define SPLIT_MARGIN 0.04

typedef struct {
  const Setting *setting;
  const Pins *pins;
  int count;
  Options options;
} Scheduler;

static int axis_named(const Survey *survey, const char *name) {
  for (int axis = 0; axis < survey->count; axis++)
    if (strcmp(survey->indices->all.items[axis]->symbol->name, name) == 0)
      return axis;
  return -1;
}

static int pinned_axis(Context *context, const Survey *survey, const char *name, Place place) {
  int axis = axis_named(survey, name);
  if (axis >= 0)
    return axis;
  Text names = {.context = context};
  EACH (index, survey->indices->all)
    text_print(&names, "%s%s", names.length ? ", " : "", (*index)->symbol->name);
  fail(context, place, "this kernel has no index '%s'; it has %s", name,
       names.length ? text_string(&names) : "none");
}

static void pin_tiling(const Setting *setting, const Survey *survey, const TilingPin *pin, Choice *choice) {
  int axis = pinned_axis(setting->context, survey, pin->index, pin->place);
  if (pin->walk == WALK_GRID && has_axis(survey->inside, axis))
    fail(setting->context, pin->place,
         "'%s' cannot go to the grid: it is scanned, or not every output has it", pin->index);
  if (pin->walk == WALK_WHOLE && pin->size < survey->extents[axis] && survey->is_constant[axis])
    fail(setting->context, pin->place, "a tile of %d cannot hold '%s', whose extent is %.0f", pin->size,
         pin->index, survey->extents[axis]);
  choice->sizes[axis] = pin->size;
  choice->inside |= pin->walk == WALK_GRID ? 0 : axis_bit(axis) & survey->written;
  choice->looped |= pin->walk == WALK_WHOLE ? 0 : axis_bit(axis);
}

static Choice pinned_choice(const Scheduler *scheduler, const Survey *survey) {
  Choice choice = open_choice();
  const Pins *pins = scheduler->pins;
  if (!pins)
    return choice;
  memcpy(choice.knobs, pins->knobs, sizeof choice.knobs);
  EACH (pin, pins->tilings)
    pin_tiling(scheduler->setting, survey, pin, &choice);
  choice.sweep =
      pins->sweep ? pinned_axis(scheduler->setting->context, survey, pins->sweep, pins->place) : -1;
  if (choice.sweep >= 0 && !has_axis(survey->written & ~survey->inside & ~choice.inside, choice.sweep))
    fail(scheduler->setting->context, pins->place, "the sweep '%s' must be an index of the grid",
         pins->sweep);
  return choice;
}

static Schedule schedule_of(Context *context, const Survey *survey, const Candidate *candidate) {
  const Choice *choice = &candidate->choice;
  Schedule schedule = {0};
  memcpy(schedule.knobs, choice->knobs, sizeof schedule.knobs);
  for (int axis = survey->count - 1; axis >= 0; axis--) {
    bool is_grid = has_axis(survey->written & ~survey->inside & ~choice->inside, axis);
    Walk walk = has_axis(candidate->estimate.whole, axis) ? WALK_WHOLE : is_grid ? WALK_GRID : WALK_LOOP;
    PUSH(context, schedule.tilings, (Tiling){survey->indices->all.items[axis], choice->sizes[axis], walk});
    schedule.sweep =
        axis == choice->sweep && walk == WALK_GRID ? LAST(schedule.tilings).index : schedule.sweep;
  }
  return schedule;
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

double typical_launches(const Setting *setting, const Nest *nest) {
  return nest->step ? (double)larger(
                          typical_value(setting->context, setting->typical, nest->step->symbol->extent), 1)
                    : 1;
}

static void add_options(Scheduler *scheduler, const Nest *nest, const Survey *survey, Candidates candidates,
                        Expr *split, double merge_us) {
  const Setting *setting = scheduler->setting;
  double launches = typical_launches(setting, nest);
  EACH (candidate, candidates) {
    Option option = {schedule_of(setting->context, survey, candidate), nest, candidate->estimate,
                     launches * (candidate->estimate.us + merge_us)};
    option.schedule.split = split;
    add_option(scheduler, option);
  }
}

// The parts together skip just what the whole loop does, which samples of a few of them would not show.
static void inherit_shares(Survey *partial, int inner, const Survey *whole, int axis) {
  EACH (site, partial->sites)
    EACH (original, whole->sites)
      if (inner >= 0 && site->bounded == inner && original->parent == 0 && has_axis(original->binds, axis))
        site->share = original->bounded == axis ? original->share : 1;
}

static void weigh_split(Scheduler *scheduler, const Nest *nest, const Survey *whole, Expr *index,
                        int centres) {
  const Setting *setting = scheduler->setting;
  Nest *partial = NULL, *merge = NULL;
  if (!split_nest(setting->context, setting->program, nest, index, SURVEYED_PARTS, 1, &partial, &merge))
    return;
  Survey *survey = survey_nest(setting, partial);
  if (!survey)
    return;
  Choice fixed = pinned_choice(scheduler, survey);
  fixed.knobs[KNOB_CENTRE] = centres;
  fixed.inner = axis_named(survey, index->symbol->name);
  inherit_shares(survey, fixed.inner, whole, axis_named(whole, index->symbol->name));
  fixed.part = exprs_find(survey->indices->all, partial->writes.items[0].indices.items[0]);
  Candidates candidates =
      fixed.inner < 0 ? (Candidates){0} : search_choices(setting, survey, &fixed, scheduler->count);
  if (!candidates.count || (scheduler->options.count == scheduler->count &&
                            typical_launches(setting, nest) * (candidates.items[0].estimate.us + LAUNCH_US) >
                                LAST(scheduler->options).us))
    return;
  split_nest(setting->context, setting->program, nest, index, candidates.items[0].choice.knobs[KNOB_PARTS], 1,
             &partial, &merge);
  Target unsplit = *setting->target;
  Setting plain = *setting;
  unsplit.splitting = false;
  plain.target = &unsplit;
  Options merges = schedule_nest(&plain, merge, NULL, 1);
  if (merges.count)
    add_options(scheduler, nest, survey, candidates, index,
                merges.items[0].us / typical_launches(setting, nest) +
                    SPLIT_MARGIN * candidates.items[0].estimate.us);
}

// The longest loop that lies in no other, if the blocks without a split leave the GPU short of work.
static Expr *index_to_split(const Scheduler *scheduler, const Survey *survey, Candidates unsplit) {
  const Pins *pins = scheduler->pins;
  const Target *target = scheduler->setting->target;
  if (pins && pins->split)
    return survey->indices->all
        .items[pinned_axis(scheduler->setting->context, survey, pins->split, pins->place)];
  bool is_wanted = pins && pins->knobs[KNOB_PARTS] > 1;
  if (!is_wanted && (!target->splitting || (pins && pins->knobs[KNOB_PARTS] == 1) ||
                     (unsplit.count && (unsplit.items[0].estimate.blocks >
                                            (survey->uneven >= 0 ? 2 : 16) * target->processors ||
                                        unsplit.items[0].estimate.us < 3 * LAUNCH_US))))
    return NULL;
  int longest = -1;
  EACH (site, survey->sites)
    EACH_AXIS(axis, site->parent == 0 ? site->binds : 0)
  longest = longest < 0 || survey->extents[axis] > survey->extents[longest] ? (int)axis : longest;
  return longest >= 0 && (is_wanted || survey->extents[longest] >= SHORTEST_SPLIT)
             ? survey->indices->all.items[longest]
             : NULL;
}

static void weigh_form(Scheduler *scheduler, const Nest *nest, const Survey *survey, int centres) {
  const Pins *pins = scheduler->pins;
  Candidates candidates = {0};
  if (!survey)
    return;
  if (!pins || (pins->knobs[KNOB_PARTS] <= 1 && !pins->split)) {
    Choice fixed = pinned_choice(scheduler, survey);
    fixed.knobs[KNOB_CENTRE] = centres;
    candidates = search_choices(scheduler->setting, survey, &fixed, scheduler->count);
    add_options(scheduler, nest, survey, candidates, NULL, 0);
  }
  Expr *index = index_to_split(scheduler, survey, candidates);
  if (index)
    weigh_split(scheduler, nest, survey, index, centres);
}

static bool same_values(const Nest *a, const Nest *b) {
  for (int i = 0; i < a->writes.count; i++)
    if (a->writes.items[i].value != b->writes.items[i].value)
      return false;
  return true;
}

Options schedule_nest(const Setting *setting, const Nest *nest, const Pins *pins, int count) {
  Scheduler scheduler = {setting, pins, count, {0}};
  const Survey *survey = survey_nest(setting, nest);
  int centres = pins ? pins->knobs[KNOB_CENTRE] : -1;
  const Nest *centred = survey && centres != 0 && survey->sites.count > 2
                            ? centre_nest(setting->context, nest, survey->indices->reduced)
                            : nest;
  bool differs = !same_values(nest, centred);
  if (centres != 1 || !differs)
    weigh_form(&scheduler, nest, survey, 0);
  if (differs)
    weigh_form(&scheduler, centred, survey_nest(setting, centred), 1);
  return scheduler.options;
}

const Nest *realise_option(const Setting *setting, Option *option, const Nest **merge) {
  Context *context = setting->context;
  Schedule *schedule = &option->schedule;
  *merge = NULL;
  if (!schedule->split)
    return option->nest;
  int multiple = 1;
  EACH (tiling, schedule->tilings)
    multiple =
        strcmp(tiling->index->symbol->name, schedule->split->symbol->name) == 0 ? tiling->size : multiple;
  Nest *partial = NULL, *final = NULL;
  ENSURE(context, split_nest(context, setting->program, option->nest, schedule->split,
                             schedule->knobs[KNOB_PARTS], multiple, &partial, &final));
  // The split was surveyed with other indices of the same names.
  Exprs indices = indices_of(setting, partial)->all;
  EACH (tiling, schedule->tilings)
    EACH (index, indices)
      if (strcmp(tiling->index->symbol->name, (*index)->symbol->name) == 0) {
        schedule->sweep = schedule->sweep == tiling->index ? *index : schedule->sweep;
        tiling->index = *index;
      }
  *merge = final;
  return partial;
}
