#include "passes/search/options.h"

#include "passes/search/lower.h"
#include "passes/search/pins.h"

#include <math.h>

// The bound is a guess, and may lie so far above the price.
#define BOUND_ERROR 1.1
// A smaller gain is none: it keeps a climb from wandering among equals.
#define LEAST_GAIN 0.998
#define TRIES_FOR_EACH 4
// A form whose first climb ends so far above the best option is given no second.
#define HOPELESS 1.2
// Further climbs seldom find a schedule that is so many times faster than the first.
#define PROMISING 2.5
// More launches cost the host time too, so they must gain this share of the kernel's time, within limits.
#define LAUNCH_SHARE 0.12
#define LEAST_LAUNCH_US 1.5
#define MOST_LAUNCH_US 4.0
// Another composition of forms is refined too, if it comes this close to the best.
#define CLOSE 1.1
// Where the price is so far above the bound, that was no guide. A kernel that takes long enough to be worth
// it is then searched further, even past worse schedules.
#define MISLED 1.25
#define WORTH_US 50

// What a new option must weigh less than, to be among the best.
static double weight_to_beat(const Options *options) {
  return options->best.count < options->count ? INFINITY : LAST(options->best)->weight;
}

// Options of just one weight differ in something that no pass heeds.
static void list_option(Options *options, Option *option) {
  int at = 0;
  while (at < options->best.count && options->best.items[at]->weight < option->weight)
    at++;
  if (at < options->best.count && options->best.items[at]->weight == option->weight)
    return;
  INSERT(options->setting->context, options->best, at, option);
  options->best.count = (int)smaller(options->best.count, options->count);
}

// Many compositions have the same helpers, so each distinct one is searched once.
static double helpers_us(Options *options, Nests nests) {
  double us = 0;
  EACH (nest, nests) {
    double *known = TABLE_RECORD(options->setting->context, &options->helpers, *nest, double);
    if (*known == 0)
      *known = cached_us(&options->distinct_helpers, options->setting, *nest, helper_us);
    us += *known;
  }
  return us;
}

static double operations_of(const Geometry *geometry) {
  double operations = 0;
  EACH (item, geometry->survey->items)
    if (geometry->dotted ? is_dot(geometry, item) : item->kind == ITEM_REDUCE)
      operations +=
          item_rounds(geometry, item) * used_points(geometry, item->axes) * (item->contraction ? 2 : 1);
  return geometry->tiles * operations;
}

static Lowered lower_kernel(Options *options, const Geometry *geometry, const Nest *nest,
                            const Features *begun) {
  Lowered lowered = lower_choice(geometry, nest, begun);
  // A cluster that nobody asked for is not what is wrong with a schedule.
  if (!options->misfit &&
      (geometry->with.blocks == 1 || !has_parameter(geometry->choice->open, PARAMETER_BLOCKS)))
    options->misfit = lowered.misfit;
  return lowered;
}

static void price_option(Options *options, Option *option, const Geometry *geometry, const Lowered *lowered) {
  const Setting *setting = options->setting;
  const Formed *formed = climber_formed(option->climber);
  const Features *features = &lowered->features;
  Price price = price_of(setting->target, features);
  double bytes = features->read_bytes + features->written_bytes + features->warm_bytes;
  option->main =
      (Scheduled){option->kernels.nest,
                  lowered->schedule,
                  {price.us, price.limit, operations_of(geometry), bytes, geometry->tiles, *features}};
  option->risk_us = risk_us(formed, geometry, price.us);
  double us = added_us(setting, option->kernels.nest, price.us + option->risk_us) +
              helpers_us(options, option->kernels.before);
  if (option->kernels.before.count || option->kernels.after.count)
    us += fmin(fmax(LAUNCH_SHARE * price.us, LEAST_LAUNCH_US), MOST_LAUNCH_US);
  if (us < weight_to_beat(options))
    us += helpers_us(options, option->kernels.after);
  option->weight = lowered->misfit ? INFINITY : us * (1 + formed->margin);
}

// NULL if it does not fit.
static Option *weigh_choice(Options *options, Climber *climber, const Candidate *candidate) {
  const Setting *setting = options->setting;
  const Formed *formed = climber_formed(climber);
  Option *option = NEW(setting->context, Option);
  *option =
      (Option){climber, candidate->choice, formed->kernels, .weight = INFINITY, .bound_us = candidate->us};
  const Kernels *kernels = &option->kernels;
  Geometry geometry;
  Features begun;
  claim_choice(climber, option->choice);
  ENSURE(setting->context, geometry_of(setting, formed->survey, &option->choice, &geometry, &begun));
  if (formed->realise)
    formed->realise(formed, &geometry, candidate->us, &option->kernels);
  for (int i = 0; i < kernels->before.count && setting->memory->assumes_layout; i++)
    memory_assume_modest(setting->memory, setting->typical, kernels->before.items[i]->writes.items[0].tensor);
  Lowered lowered = lower_kernel(options, &geometry, kernels->usual ? kernels->usual : kernels->nest, &begun);
  if (lowered.misfit)
    return NULL;
  price_option(options, option, &geometry, &lowered);
  // A nest that is ready for unusual data does the work of the usual one, but has its own registers and code.
  if (kernels->usual && option->weight < weight_to_beat(options)) {
    Lowered real = lower_kernel(options, &geometry, kernels->nest, &begun);
    lowered.features.live_registers = real.features.live_registers;
    lowered.features.code = real.features.code;
    real.features = lowered.features;
    price_option(options, option, &geometry, &real);
  }
  if (!isfinite(option->weight))
    return NULL;
  PUSH(setting->context, options->all, option);
  list_option(options, option);
  return option;
}

// How far the bound lies above the price of the best option, where it may well overrate others too.
static double overrating(const Options *options) {
  const Option *best = options->best.count ? options->best.items[0] : NULL;
  return best ? fmax(best->bound_us / (best->main.estimate.us + best->risk_us), 1) : 1;
}

static double least_weight(Options *options, const Formed *formed, double us) {
  us = added_us(options->setting, formed->kernels.nest, us) / BOUND_ERROR / overrating(options);
  return (us + helpers_us(options, formed->kernels.before)) * (1 + formed->margin);
}

const Option *lighter(const Option *a, const Option *b) {
  return !a || (b && b->weight < a->weight) ? b : a;
}

// Where the whole shortlist is too hopeful, its best gives up its largest tiles until it fits.
static const Option *shrink_until_fit(Options *options, Climber *climber, Candidate candidate) {
  const Option *option = NULL;
  while (!option && shrink_candidate(climber, &candidate))
    option = isfinite(candidate.us) ? weigh_choice(options, climber, &candidate) : NULL;
  return option;
}

// Copies alone take at least the time to read and write them, which spares a search for their schedules.
static bool could_win(Options *options, const Formed *formed) {
  const Setting *setting = options->setting;
  double copied = 0, least = computing_us(setting, formed->survey, true);
  EACH (nest, formed->kernels.before)
    copied += tensor_typical_bytes(setting, (*nest)->writes.items[0].tensor);
  return least + copied / setting->target->card.memory_bytes_per_us < weight_to_beat(options) &&
         least + helpers_us(options, formed->kernels.before) < weight_to_beat(options);
}

// Whether nothing that the bound puts at `us` is worth a look beside this option.
static bool is_content(const Options *options, const Option *option, double us) {
  return option && us >= option->bound_us &&
         option->main.estimate.us < options->diligence.contentment * option->bound_us;
}

// Weighs the first `wanted` new candidates that fit.
static void weigh_list(Options *options, Lead *lead, Candidates candidates, int wanted) {
  int unfit_clusters = 0;
  EACH (candidate, candidates) {
    if ((wanted <= 0 && options->best.count == options->count) ||
        is_content(options, lead->best, candidate->us) ||
        least_weight(options, climber_formed(lead->climber), candidate->us) >= weight_to_beat(options))
      break;
    // What keeps blocks from sharing one tile mostly keeps them from sharing any.
    bool is_shared = candidate->choice.with.blocks > 1;
    if ((is_shared && unfit_clusters >= 2) || !claim_choice(lead->climber, candidate->choice))
      continue;
    const Option *option = weigh_choice(options, lead->climber, candidate);
    unfit_clusters += is_shared && !option;
    wanted -= option != NULL;
    lead->best = lighter(lead->best, option);
  }
}

static Candidates climb(Options *options, const Lead *lead, int starts) {
  const Kernels *kernels = &climber_formed(lead->climber)->kernels;
  double room_us = (weight_to_beat(options) - helpers_us(options, kernels->before)) /
                   typical_launches(options->setting, kernels->nest);
  return shortlist(lead->climber, starts,
                   HOPELESS * overrating(options) * room_us + overlapped_launch_us(options->setting->target));
}

static void pursue(Options *options, Lead *lead) {
  const Diligence *diligence = &options->diligence;
  Candidates candidates = climb(options, lead, diligence->starts);
  weigh_list(options, lead, candidates, (int)larger(diligence->shortlist, options->count - 1));
  // The shortlist often lies around one summit, so that one error of the bound spoils it all.
  weigh_list(options, lead, landmarks(lead->climber), diligence->landmarks);
  if (!lead->best && candidates.count &&
      least_weight(options, climber_formed(lead->climber), candidates.items[0].us) < weight_to_beat(options))
    lead->best = shrink_until_fit(options, lead->climber, candidates.items[0]);
}

static double promise(const Lead *lead) {
  return lead->best ? lead->best->weight : INFINITY;
}

const Option *weigh_formed(Options *options, const Formed *formed) {
  const Setting *setting = options->setting;
  // A form that was not asked for must not make a fault of pins that suit the nest as it is.
  if (options->best.count &&
      ((options->pins && !pins_suit(formed->survey, options->pins)) || !could_win(options, formed)))
    return NULL;
  int tries = TRIES_FOR_EACH * (int)larger(options->diligence.shortlist + 1, options->count);
  Lead lead = {climber_for(setting, formed, pinned_choice(setting, formed, options->pins), tries), NULL};
  weigh_list(options, &lead, climb(options, &lead, 1), 1);
  int at = 0;
  while (at < options->leads.count && promise(&options->leads.items[at]) <= promise(&lead))
    at++;
  if (options->best.count)
    INSERT(setting->context, options->leads, at, lead);
  else
    pursue(options, &lead);
  return lead.best;
}

// Takes the first neighbour that is lighter, trying those first that the bound likes best. Returns the budget
// that is left.
static int refine(Options *options, Option *from, int budget) {
  while (from && budget > 0) {
    Climber *climber = from->climber;
    Candidates near = neighbours(climber, &from->choice);
    Option *next = NULL;
    from->is_refined = true;
    for (int i = 0; i < near.count && !next && budget > 0; i++, budget--) {
      if (least_weight(options, climber_formed(climber), near.items[i].us) >=
          fmax(from->weight, weight_to_beat(options)))
        break;
      Option *option = weigh_choice(options, climber, &near.items[i]);
      next = option && option->weight < LEAST_GAIN * from->weight ? option : NULL;
    }
    from = next;
  }
  return budget;
}

static Option *lightest_unrefined(const Options *options, const Climber *other_than) {
  Option *found = NULL;
  EACH (option, options->all)
    if (!(*option)->is_refined && (*option)->climber != other_than &&
        (!found || (*option)->weight < found->weight))
      found = *option;
  return found;
}

static bool is_misled(const Option *best) {
  return best->main.estimate.us > fmax(MISLED * best->bound_us, WORTH_US);
}

void refine_options(Options *options) {
  EACH (lead, options->leads)
    if (!lead->best || lead->best->weight < PROMISING * weight_to_beat(options))
      pursue(options, lead);
  int budget = options->diligence.refinements;
  if (!options->best.count || !budget)
    return;
  Option *first = options->best.items[0], *next = lightest_unrefined(options, first->climber);
  refine(options, first, budget);
  if (next && next->weight < CLOSE * first->weight)
    refine(options, next, budget / 2);
  budget = options->diligence.further * options->count;
  while (budget > 0 && (options->best.count < options->count || is_misled(options->best.items[0])) &&
         (next = lightest_unrefined(options, NULL)))
    budget = refine(options, next, budget) - 1;
}
