#include "passes/search/climb.h"

#include "passes/cost/bound.h"
#include "passes/cost/price.h"
#include "passes/machine/machine.h"
#include "passes/search/moves.h"
#include "support/hash.h"

#include <math.h>

#define MOST_STEPS 24
#define MOST_SHRINKS 6
#define MOST_FINE_GAIN 2 // times, by sizes between the powers of two
// More than dots can cost a kernel that is small enough to be faster without them.
#define UNSTEADY_US 50
// A tile that holds a dynamic extent tightly sends slightly larger sizes to a slower variant.
#define TIGHT_MARGIN 0.03

// Climbs cross their own and each other's paths, so many choices come up again.
typedef struct {
  double us, tiles;
  bool is_left, is_lowered; // a climb has stepped on from it; the passes have seen it
  unsigned listing;         // the latest list that it was offered to
} Visit;

// The starts with dots, or those without.
typedef struct {
  void (*visit)(Mover *mover);
  Candidates all; // the best first
  int climbs;
} Starts;

struct Climber {
  Mover mover; // first, so that it leads back here
  Formed formed;
  Choice fixed;
  Table visits;
  Starts with_dots, plain, *filling;
  Candidates list;      // the best first
  Candidates landmarks; // where climbs began and ended
  int capacity;
  unsigned listing;
  Candidate best; // of the climb in hand
};

static bool has_unsteady_scores(const Geometry *geometry) {
  int split = geometry->choice->inner;
  EACH (item, geometry->survey->items)
    if (geometry->setting->has_steady_scores && item->contraction && !item->contraction->is_chained &&
        (!is_dot(geometry, item) || (split >= 0 && has_axis(item->along, split))))
      return true;
  return false;
}

static bool fits_tightly(const Geometry *geometry) {
  EACH_AXIS (axis, geometry->dotted ? 0 : geometry->whole)
    if (!geometry->survey->is_constant[axis] &&
        geometry->choice->sizes[axis] & (geometry->choice->sizes[axis] - 1))
      return true;
  return false;
}

double risk_us(const Formed *formed, const Geometry *geometry, double us) {
  return (formed->risk_us ? formed->risk_us(formed, geometry, us) : 0) +
         (fits_tightly(geometry) ? TIGHT_MARGIN * us : 0) + (has_unsteady_scores(geometry) ? UNSTEADY_US : 0);
}

double computing_us(const Setting *setting, const Survey *survey, bool has_dots) {
  const Target *target = setting->target;
  double cycles = 0;
  EACH (item, survey->items) {
    double points = item->contraction && !item->has_twin ? 1 : 0;
    EACH_AXIS (axis, points > 0 ? item->axes : 0)
      points *= survey->extents[axis];
    for (int site = item->site; site > 0; site = survey->sites.items[site].parent)
      EACH (range, survey->sites.items[site].ranges)
        points *= range->share;
    bool is_narrow = points > 0 && has_dots && item->contraction->suits_tensor_cores;
    cycles += points / (is_narrow ? target->card.tensor_macs * 2 : SCHEDULERS * WARP_SIZE);
  }
  return cycles / target->card.processors / target->card.cycles_per_us;
}

// The table takes it for an address, which is never 0.
static const void *fingerprint_of(const Climber *climber, const Choice *choice) {
  const Parameters *with = &choice->with;
  const int64_t rest[] = {
      (int64_t)choice->inside, choice->sweep, choice->parts, with->warps,     with->vector,
      with->resident,          with->swap,    with->blocks,  with->multicast, with->private_sums};
  uint64_t hash = 1;
  for (int i = 0; i < COUNT_OF(rest); i++)
    hash = hash_mix(hash, (uint64_t)rest[i]);
  for (int axis = 0; axis < climber->formed.survey->count; axis++)
    hash = hash_mix(hash, (uint64_t)choice->sizes[axis]);
  return (const void *)(uintptr_t)(hash | 1);
}

// Some parameters are for kernels with dots, and some for those without. The others are tried only if pinned.
static bool is_worth_a_look(const Geometry *geometry) {
  const Parameters *with = &geometry->choice->with;
  ParameterSet open = geometry->choice->open;
  if (!geometry->dotted)
    return with->resident == 1 || !has_parameter(open, PARAMETER_RESIDENT);
  return (with->blocks == 1 || !has_parameter(open, PARAMETER_BLOCKS)) &&
         (with->vector == 8 || !has_parameter(open, PARAMETER_VECTOR)) &&
         (!with->private_sums || !has_parameter(open, PARAMETER_PRIVATE)) &&
         (warps_fit(with->warps + copying_warps(geometry->setting->target, with), with->resident) ||
          !has_parameter(open, PARAMETER_WARPS));
}

static Visit *visit_of(Climber *climber, Choice *choice) {
  const Setting *setting = climber->mover.setting;
  obey(&climber->mover, choice);
  const void *key = fingerprint_of(climber, choice);
  Visit *visit = table_get(&climber->visits, key);
  if (visit)
    return visit;
  table_set(setting->context, &climber->visits, key, visit = NEW(setting->context, Visit));
  Geometry geometry;
  Features features;
  visit->us = INFINITY;
  if (!geometry_of(setting, climber->formed.survey, choice, &geometry, &features) ||
      !is_worth_a_look(&geometry) || !guess_features(&geometry, &features))
    return visit;
  double us = price_of(setting->target, &features).us;
  *visit = (Visit){us + risk_us(&climber->formed, &geometry, us), geometry.tiles, false, false, 0};
  return visit;
}

static void insert_in_order(Context *context, Candidates *list, const Choice *choice, double us) {
  int at = list->count;
  while (at > 0 && list->items[at - 1].us > us)
    at--;
  INSERT(context, *list, at, (Candidate){*choice, us});
}

static void offer(Climber *climber, const Choice *choice, Visit *visit) {
  Candidates *list = &climber->list;
  bool is_full = list->count == climber->capacity;
  if (visit->us >= (is_full ? LAST(*list).us : INFINITY) || visit->is_lowered ||
      visit->listing == climber->listing)
    return;
  visit->listing = climber->listing;
  list->count -= is_full;
  insert_in_order(climber->mover.setting->context, list, choice, visit->us);
}

static void step_to(Mover *mover, Choice choice) {
  Climber *climber = (Climber *)mover;
  Visit *visit = visit_of(climber, &choice);
  offer(climber, &choice, visit);
  if (visit->us < climber->best.us * 0.9999)
    climber->best = (Candidate){choice, visit->us};
}

static bool shrink_largest(const Climber *climber, Choice *choice) {
  const Survey *survey = climber->formed.survey;
  int largest = -1;
  for (int axis = 0; axis < survey->count; axis++)
    if (!climber->fixed.sizes[axis] && !has_axis(survey->whole, axis) &&
        choice->sizes[axis] > (largest < 0 ? 1 : choice->sizes[largest]))
      largest = axis;
  if (largest >= 0)
    choice->sizes[largest] = resized(&climber->mover, largest, choice->sizes[largest], false);
  return largest >= 0;
}

// A start that is too large gives up its largest tiles until it is not.
static void add_start(Mover *mover, Choice start) {
  Climber *climber = (Climber *)mover;
  climber->best.us = INFINITY;
  step_to(mover, start);
  for (int shrinks = 0; shrinks < MOST_SHRINKS && isinf(climber->best.us); shrinks++) {
    for (int axis = 0; axis < mover->survey->count; axis++) {
      Choice choice = start;
      choice.sizes[axis] = resized(mover, axis, start.sizes[axis], false);
      step_to(mover, choice);
    }
    shrink_largest(climber, &start);
  }
  if (isfinite(climber->best.us))
    insert_in_order(mover->setting->context, &climber->filling->all, &climber->best.choice, climber->best.us);
}

// Each step goes on from the best so far, even within one round of them. A climb ends where another has been.
static void climb_from(Climber *climber, Candidate start, double hopeless_us) {
  climber->best = start;
  climber->mover.visit = step_to;
  for (int steps = 0; steps < MOST_STEPS; steps++) {
    double before = climber->best.us;
    Visit *visit = visit_of(climber, &climber->best.choice);
    if (visit->is_left)
      break;
    visit->is_left = true;
    visit_coarse_steps(&climber->mover, &climber->best.choice);
    if (climber->best.us == before && before < MOST_FINE_GAIN * hopeless_us)
      visit_fine_steps(&climber->mover, &climber->best.choice, visit->tiles);
  }
}

static void climb_from_best(Climber *climber, Starts *starts, int count, double hopeless_us) {
  Context *context = climber->mover.setting->context;
  climber->filling = starts;
  climber->mover.visit = add_start;
  if (!starts->climbs)
    starts->visit(&climber->mover);
  while (starts->climbs < smaller(count, starts->all.count) &&
         (!starts->climbs || climber->list.items[0].us <= hopeless_us)) {
    Candidate start = starts->all.items[starts->climbs++];
    climb_from(climber, start, hopeless_us);
    PUSH(context, climber->landmarks, climber->best);
    PUSH(context, climber->landmarks, start);
  }
}

static void begin_list(Climber *climber, int capacity) {
  climber->list = (Candidates){0};
  climber->capacity = capacity;
  climber->listing++;
}

Climber *climber_for(const Setting *setting, const Formed *formed, Choice fixed, int count) {
  Climber *climber = NEW(setting->context, Climber);
  *climber = (Climber){.formed = *formed,
                       .fixed = fixed,
                       .with_dots.visit = visit_starts_with_dots,
                       .plain.visit = visit_plain_starts};
  climber->mover = mover_for(setting, formed->survey, &climber->fixed);
  begin_list(climber, count);
  return climber;
}

const Formed *climber_formed(const Climber *climber) {
  return &climber->formed;
}

Candidates shortlist(Climber *climber, int starts, double hopeless_us) {
  const Mover *mover = &climber->mover;
  if (mover->sides)
    climb_from_best(climber, &climber->with_dots, starts, hopeless_us);
  double best_us = climber->list.count ? climber->list.items[0].us : INFINITY;
  if (fmin(best_us, hopeless_us) > computing_us(mover->setting, mover->survey, false))
    climb_from_best(climber, &climber->plain, starts, hopeless_us);
  return climber->list;
}

Candidates landmarks(Climber *climber) {
  begin_list(climber, INT32_MAX);
  EACH (landmark, climber->landmarks)
    offer(climber, &landmark->choice, visit_of(climber, &landmark->choice));
  return climber->list;
}

Candidates neighbours(Climber *climber, const Choice *from) {
  Choice centre = *from;
  begin_list(climber, INT32_MAX);
  climber->mover.visit = step_to;
  visit_coarse_steps(&climber->mover, from);
  visit_fine_steps(&climber->mover, from, visit_of(climber, &centre)->tiles);
  // A multicast gains little, and often does not fit, for reasons that the bound does not see.
  const Setting *setting = climber->mover.setting;
  centre.with.multicast = from->with.multicast > 1 ? 1 : 2;
  if (climber->mover.sides && setting->target->clusters && setting->target->tma &&
      setting->memory->assumes_layout)
    step_to(&climber->mover, centre);
  return climber->list;
}

bool claim_choice(Climber *climber, Choice choice) {
  Visit *visit = visit_of(climber, &choice);
  bool is_new = !visit->is_lowered;
  visit->is_lowered = true;
  return is_new;
}

bool shrink_candidate(Climber *climber, Candidate *candidate) {
  Choice *choice = &candidate->choice;
  const void *before = fingerprint_of(climber, choice);
  choice->with.multicast = choice->with.blocks = choice->with.resident = 1;
  obey(&climber->mover, choice);
  if (fingerprint_of(climber, choice) == before && !shrink_largest(climber, choice))
    return false;
  candidate->us = visit_of(climber, choice)->us;
  return true;
}
