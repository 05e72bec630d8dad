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
// More launches cost the host time too, so they must gain this share of the kernel's time, within limits.
#define LAUNCH_SHARE 0.12
#define LEAST_LAUNCH_US 1.0
#define MOST_LAUNCH_US 4.0
// Another composition of forms is refined too, if it comes this close to the best.
#define CLOSE 1.1
// Where the price is so far above the bound, that was no guide. A kernel that takes long enough to be worth
// it is then searched further, even past worse schedules.
#define MISLED 1.25
#define WORTH_US 50

double weight_to_beat(const Options *options) {
  return options->best.count < options->count ? INFINITY : LAST(options->best)->weight;
}

// Options of just one weight differ in something that no pass heeds.
static void list_option(Options *options, Option *option) {
  EACH (listed, options->best)
    if ((*listed)->weight == option->weight)
      return;
  PUSH(options->setting->context, options->best, option);
  Option **best = options->best.items;
  for (int at = options->best.count - 1; at > 0 && best[at - 1]->weight > option->weight; at--) {
    best[at] = best[at - 1];
    best[at - 1] = option;
  }
  options->best.count = (int)smaller(options->best.count, options->count);
}

// Found once for each `key`.
static double helpers_us(Options *options, const void *key, Nests nests) {
  double *us = nests.count ? table_get(&options->helpers, key) : &(double){0};
  if (!us) {
    table_set(options->setting->context, &options->helpers, key, us = NEW(options->setting->context, double));
    EACH (nest, nests)
      *us += helper_us(options->setting, *nest);
  }
  return *us;
}

static double before_us(Options *options, const Kernels *kernels) {
  double us = 0;
  EACH (nest, kernels->before)
    us += helpers_us(options, *nest, (Nests){nest, 1, 1});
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
  double us = price.us + risk_us(formed, geometry, price.us) - overlapped_launch_us(setting->target);
  us = typical_launches(setting, option->kernels.nest) * us + before_us(options, &option->kernels);
  if (option->kernels.before.count || option->kernels.after.count)
    us += fmin(fmax(LAUNCH_SHARE * price.us, LEAST_LAUNCH_US), MOST_LAUNCH_US);
  // Merges of about as many parts take about as long, whatever the tiles.
  if (us < weight_to_beat(options))
    us +=
        helpers_us(options, climber_key(option->climber, (int)log2(geometry->parts)), option->kernels.after);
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
  mark_lowered(climber, &option->choice);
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

static double least_weight(Options *options, const Formed *formed, double us) {
  const Setting *setting = options->setting;
  us = typical_launches(setting, formed->kernels.nest) * (us - overlapped_launch_us(setting->target));
  return (us / BOUND_ERROR + before_us(options, &formed->kernels)) * (1 + formed->margin);
}

static const Option *lighter(const Option *a, const Option *b) {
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
  double copied = 0, least = least_us(setting, formed->survey);
  EACH (nest, formed->kernels.before)
    copied += tensor_typical_bytes(setting, (*nest)->writes.items[0].tensor);
  return least + copied / setting->target->card.memory_bytes_per_us < weight_to_beat(options) &&
         least + before_us(options, &formed->kernels) < weight_to_beat(options);
}

static bool is_content(const Options *options, const Option *option) {
  return option && option->main.estimate.us < options->diligence.contentment * option->bound_us;
}

// The best of the first `wanted` candidates that fit.
static const Option *weigh_list(Options *options, Climber *climber, Candidates candidates, int wanted) {
  const Option *best = NULL;
  int unfit_clusters = 0;
  for (int i = 0; i < candidates.count && (wanted > 0 || options->best.count < options->count); i++) {
    if (is_content(options, best) ||
        least_weight(options, climber_formed(climber), candidates.items[i].us) >= weight_to_beat(options))
      break;
    // What keeps blocks from sharing one tile mostly keeps them from sharing any.
    bool is_shared = candidates.items[i].choice.with.blocks > 1;
    if (is_shared && unfit_clusters >= 2)
      continue;
    const Option *option = weigh_choice(options, climber, &candidates.items[i]);
    unfit_clusters += is_shared && !option;
    wanted -= option != NULL;
    best = lighter(best, option);
  }
  return best;
}

const Option *weigh_formed(Options *options, const Formed *formed) {
  // A form that was not asked for must not make a fault of pins that suit the nest as it is.
  if (options->best.count &&
      ((options->pins && !pins_suit(formed->survey, options->pins)) || !could_win(options, formed)))
    return NULL;
  int wanted = (int)larger(options->diligence.shortlist, options->count);
  Climber *climber =
      climber_for(options->setting, formed, pinned_choice(options->setting, formed, options->pins));
  double room_us = (weight_to_beat(options) - before_us(options, &formed->kernels)) /
                   typical_launches(options->setting, formed->kernels.nest);
  Candidates candidates = shortlist(climber, options->diligence.starts, TRIES_FOR_EACH * wanted,
                                    HOPELESS * room_us + overlapped_launch_us(options->setting->target));
  const Option *best = weigh_list(options, climber, candidates, wanted);
  // The shortlist often lies around one summit, so that one error of the bound spoils it all.
  if (!is_content(options, best))
    best = lighter(best, weigh_list(options, climber, landmarks(climber), options->diligence.landmarks));
  if (best || !candidates.count ||
      least_weight(options, formed, candidates.items[0].us) >= weight_to_beat(options))
    return best;
  return shrink_until_fit(options, climber, candidates.items[0]);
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
