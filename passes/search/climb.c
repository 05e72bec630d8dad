#include "passes/search/climb.h"

#include "support/hash.h"

#include <math.h>
#include <string.h>

#define LARGEST_TILE (1 << 19)
#define MOST_CLIMBS 24
#define MOST_PARTS 4096
#define LONGEST_RUN 32
#define REMEMBERED_BITS 11

// Climbs cross their own and each other's paths, so many choices come up again.
typedef struct {
  uint64_t fingerprint;
  double us;
} Tried;

typedef struct {
  const Setting *setting;
  const Survey *survey;
  const Choice *fixed;
  Candidate *best;
  int count, capacity;
  AxisSet sides, depths; // axes of contractions
  bool scatters;
  const Item *small_scatter;
  Tried tried[1 << REMEMBERED_BITS];
} Search;

Choice open_choice(void) {
  Choice choice = {.sweep = -1, .part = -1, .inner = -1};
  for (Knob knob = 0; knob < KNOB_COUNT; knob++)
    choice.knobs[knob] = -1;
  return choice;
}

static int power_of_two_above(double value) {
  int power = 1;
  while (power < value && power < LARGEST_TILE)
    power *= 2;
  return power;
}

// The smallest sensible tile that holds an axis. A short constant extent, or one of whole vectors, needs no
// padding.
static int whole_size(const Search *search, int axis) {
  double extent = search->survey->extents[axis];
  bool is_exact = search->survey->is_constant[axis] && extent <= LARGEST_TILE &&
                  ((extent < 16 && axis > 0 && !has_axis(search->sides, axis)) ||
                   (fmod(extent, 16) == 0 && has_axis(search->sides | search->depths, axis)));
  return is_exact ? (int)extent : power_of_two_above(extent);
}

static int resized(const Search *search, int axis, int size, bool grows) {
  int power = power_of_two_above(size), whole = whole_size(search, axis);
  if (!grows)
    return size == 1 ? 1 : power / 2;
  power *= power == size ? 2 : 1;
  // The sides of a dot may have to be longer than their extents.
  bool pads = has_axis(search->sides | search->depths, axis) && power <= 64;
  return size < whole && power > whole ? whole : power <= whole || pads ? power : size;
}

static void obey(const Search *search, Choice *choice) {
  const Choice *fixed = search->fixed;
  for (int axis = 0; axis < search->survey->count; axis++) {
    AxisSet bit = axis_bit(axis);
    if (has_axis(search->survey->whole, axis))
      choice->sizes[axis] = whole_size(search, axis);
    if (has_axis(search->survey->single, axis) || axis == fixed->part)
      choice->sizes[axis] = 1;
    if (fixed->sizes[axis]) {
      choice->sizes[axis] = fixed->sizes[axis];
      choice->inside = (choice->inside & ~bit) | (fixed->inside & bit);
    }
  }
  for (Knob knob = 0; knob < KNOB_COUNT; knob++)
    choice->knobs[knob] = fixed->knobs[knob] >= 0 ? fixed->knobs[knob] : choice->knobs[knob];
}

static bool same_choice(const Search *search, const Candidate *a, const Candidate *b) {
  return a->estimate.us == b->estimate.us &&
         memcmp(a->choice.sizes, b->choice.sizes, sizeof(int) * (size_t)search->survey->count) == 0;
}

static void keep(Search *search, const Candidate *candidate) {
  int at = search->count;
  for (; at > 0 && search->best[at - 1].estimate.us >= candidate->estimate.us; at--)
    if (same_choice(search, &search->best[at - 1], candidate))
      return;
  while (at < search->count && search->best[at].estimate.us == candidate->estimate.us)
    at++;
  if (at == search->capacity)
    return;
  search->count += search->count < search->capacity;
  memmove(search->best + at + 1, search->best + at, sizeof(Candidate) * (size_t)(search->count - 1 - at));
  search->best[at] = *candidate;
}

// Of all that varies within one search.
static uint64_t fingerprint_of(const Search *search, const Choice *choice) {
  uint64_t hash = hash_mix(hash_mix(hash_mix(1, choice->inside), choice->looped), (uint64_t)choice->sweep);
  for (int axis = 0; axis < search->survey->count; axis++)
    hash = hash_mix(hash, (uint64_t)choice->sizes[axis]);
  for (Knob knob = 0; knob < KNOB_COUNT; knob++)
    hash = hash_mix(hash, (uint64_t)choice->knobs[knob]);
  return hash;
}

static double try_choice(Search *search, Choice *choice) {
  obey(search, choice);
  uint64_t fingerprint = fingerprint_of(search, choice);
  Tried *tried = &search->tried[fingerprint >> (64 - REMEMBERED_BITS)];
  if (tried->fingerprint == fingerprint)
    return tried->us;
  Candidate candidate = {.choice = *choice};
  candidate.estimate = estimate(search->setting, search->survey, &candidate.choice);
  if (isfinite(candidate.estimate.us))
    keep(search, &candidate);
  *tried = (Tried){fingerprint, candidate.estimate.us};
  return tried->us;
}

typedef struct {
  Search *search;
  Choice best;
  double us;
} Climb;

static void step_to(Climb *climb, Choice choice) {
  double us = try_choice(climb->search, &choice);
  if (us < climb->us * 0.9999) {
    climb->best = choice;
    climb->us = us;
  }
}

static Choice with_knob(Choice choice, Knob knob, int value, int least, int most) {
  choice.knobs[knob] = (int)smaller(larger(value, least), most);
  return choice;
}

// With as many parts as fill a whole number of waves.
static void step_parts(Climb *climb, Choice from) {
  const Search *search = climb->search;
  Choice one = with_knob(from, KNOB_PARTS, 1, 1, 1);
  double blocks = estimate(search->setting, search->survey, &one).blocks;
  for (int waves = 1; waves <= 32 && blocks > 0; waves *= 2)
    step_to(climb, with_knob(from, KNOB_PARTS, (int)(waves * search->setting->target->processors / blocks), 2,
                             MOST_PARTS));
}

static void step_axis(Climb *climb, const Choice *from, int axis, bool grows) {
  const Search *search = climb->search;
  Choice choice = *from;
  choice.sizes[axis] = resized(search, axis, from->sizes[axis], grows);
  if (choice.sizes[axis] == from->sizes[axis])
    return;
  int warps = from->knobs[KNOB_WARPS], parts = from->knobs[KNOB_PARTS], vector = from->knobs[KNOB_VECTOR];
  step_to(climb, choice);
  step_to(climb, with_knob(choice, KNOB_WARPS, grows ? 2 * warps : warps / 2, 1, 32));
  if (axis == 0)
    step_to(climb, with_knob(choice, KNOB_VECTOR, grows ? 2 * vector : vector / 2, 1, 16));
  if (from->part >= 0)
    step_to(climb, with_knob(choice, KNOB_PARTS, grows ? 2 * parts : parts / 2, 2, MOST_PARTS));
  for (int other = 0; other < search->survey->count && grows; other++)
    if (other != axis && from->sizes[other] > 1) {
      Choice traded = choice;
      traded.sizes[other] = resized(search, other, from->sizes[other], false);
      step_to(climb, traded);
    }
}

static void step_knobs(Climb *climb, const Choice *from) {
  const int *knobs = from->knobs;
  for (int grows = 0; grows < 2; grows++) {
    step_to(climb,
            with_knob(*from, KNOB_WARPS, grows ? 2 * knobs[KNOB_WARPS] : knobs[KNOB_WARPS] / 2, 1, 32));
    step_to(climb,
            with_knob(*from, KNOB_VECTOR, grows ? 2 * knobs[KNOB_VECTOR] : knobs[KNOB_VECTOR] / 2, 1, 16));
    // A split already shares a loop among blocks, and more cheaply than a cluster.
    if (from->part < 0 && (knobs[KNOB_BLOCKS] > 1 || (grows && knobs[KNOB_WARPS] >= 16))) {
      Choice shared =
          with_knob(*from, KNOB_BLOCKS, grows ? 2 * knobs[KNOB_BLOCKS] : knobs[KNOB_BLOCKS] / 2, 1, 8);
      step_to(climb, shared);
      step_to(climb,
              with_knob(shared, KNOB_WARPS, grows ? knobs[KNOB_WARPS] / 2 : 2 * knobs[KNOB_WARPS], 1, 32));
    }
    if (from->part >= 0)
      step_to(climb, with_knob(*from, KNOB_PARTS, grows ? 2 * knobs[KNOB_PARTS] : knobs[KNOB_PARTS] / 2, 2,
                               MOST_PARTS));
  }
  if (from->part >= 0)
    step_parts(climb, *from);
  if (climb->search->small_scatter)
    step_to(climb, with_knob(*from, KNOB_PRIVATE,
                             knobs[KNOB_PRIVATE] ? 0 : private_elements(climb->search->small_scatter), 0,
                             knob_info(KNOB_PRIVATE)->high));
  if (!climb->search->sides)
    return;
  step_to(climb, with_knob(*from, KNOB_RESIDENT, knobs[KNOB_RESIDENT] == 2 ? 1 : 2, 1, 2));
  if (knobs[KNOB_RESIDENT] > 1)
    step_to(climb, with_knob(*from, KNOB_RESIDENT, knobs[KNOB_RESIDENT] + 1, 1, 4));
  step_to(climb, with_knob(*from, KNOB_MULTICAST, knobs[KNOB_MULTICAST] == 2 ? 1 : 2, 1, 2));
}

// An extent such as 96 fills a tile exactly, if another index makes room.
static void step_to_exact_fit(Climb *climb, const Choice *from, int axis) {
  const Search *search = climb->search;
  double extent = search->survey->extents[axis];
  if (extent > 256 || fmod(extent, 16) != 0 || from->sizes[axis] >= extent)
    return;
  EACH_AXIS (other, search->sides & ~axis_bit(axis))
    for (int factor = 2; factor <= 4 && factor <= from->sizes[other]; factor *= 2) {
      Choice choice = *from;
      choice.sizes[axis] = (int)extent;
      choice.sizes[other] = power_of_two_above(from->sizes[other]) / factor;
      step_to(climb, choice);
    }
}

// A power of two that holds a reduced axis may be nearly half padding.
static void step_to_tight_fit(Climb *climb, const Choice *from, int axis) {
  double extent = climb->search->survey->extents[axis];
  int power = power_of_two_above(extent);
  for (int unit = power / 4; unit >= power / 16 && unit > 0 && from->sizes[axis] >= extent; unit /= 2) {
    Choice choice = *from;
    choice.sizes[axis] = (int)round_up((int64_t)ceil(extent), unit);
    for (int vector = choice.knobs[KNOB_VECTOR]; vector > 0 && choice.sizes[axis] < power; vector /= 2)
      step_to(climb, with_knob(choice, KNOB_VECTOR, vector, 1, 16));
  }
}

// A thread holds a run of a windowed axis, which may have any length. Equal parts of the extent waste least.
static void step_to_equal_runs(Climb *climb, const Choice *from, int axis) {
  const Search *search = climb->search;
  for (int parts = 1; parts <= 4; parts++) {
    Choice choice = *from;
    choice.sizes[axis] = (int)ceil(fmin(search->survey->extents[axis] / parts, LONGEST_RUN + 1));
    if (choice.sizes[axis] > LONGEST_RUN || choice.sizes[axis] <= from->sizes[axis])
      continue;
    step_to(climb, choice);
    EACH_AXIS (other, search->survey->written & ~axis_bit(axis) & ~axis_bit(0))
      for (Choice traded = choice; traded.sizes[other] > 1;) {
        traded.sizes[other] = resized(search, (int)other, traded.sizes[other], false);
        step_to(climb, traded);
      }
  }
}

// Sweeping along a scatter keeps to a slice of its target, which narrower tiles make small enough to cache.
static void step_sweep(Climb *climb, Choice from, int axis) {
  const Survey *survey = climb->search->survey;
  if (!has_axis(survey->written & ~survey->inside & ~from.inside, axis) || from.sweep == axis)
    return;
  from.sweep = axis;
  for (int shrinks = 0; shrinks < 4 && axis > 0; shrinks++) {
    step_to(climb, from);
    from.sizes[0] = resized(climb->search, 0, from.sizes[0], false);
    from.sizes[axis] = resized(climb->search, axis, from.sizes[axis], true);
  }
}

static void step_once(Climb *climb) {
  const Search *search = climb->search;
  Choice from = climb->best;
  step_knobs(climb, &from);
  for (int axis = 0; axis < search->survey->count; axis++) {
    step_axis(climb, &from, axis, true);
    step_axis(climb, &from, axis, false);
    if (search->scatters && search->fixed->sweep < 0)
      step_sweep(climb, from, axis);
    Choice choice = from;
    choice.inside ^= axis_bit(axis) & search->survey->hoists;
    if (choice.inside != from.inside)
      step_to(climb, choice);
    if (has_axis(search->sides, axis))
      step_to_exact_fit(climb, &from, axis);
    else if (axis > 0 && has_axis(search->survey->windowed & search->survey->written, axis))
      step_to_equal_runs(climb, &from, axis);
    else if (!search->sides && has_axis(search->survey->reduced, axis))
      step_to_tight_fit(climb, &from, axis);
    // A side of a dot may be any multiple of 16, which can fit the extent or the registers better.
    for (int size = 48; size <= 256 && has_axis(search->sides, axis) && from.sizes[axis] >= 32; size += 16) {
      choice = from;
      choice.sizes[axis] = size;
      step_to(climb, choice);
    }
  }
}

// A start that does not fit gives up its largest tiles until it does.
static void climb_from(Search *search, Choice start) {
  Climb climb = {search, start, try_choice(search, &start)};
  for (int shrinks = 0; shrinks < 6 && isinf(climb.us); shrinks++) {
    int largest = 0;
    for (int axis = 0; axis < search->survey->count; axis++) {
      Choice choice = start;
      choice.sizes[axis] = resized(search, axis, start.sizes[axis], false);
      step_to(&climb, choice);
      largest = start.sizes[axis] > start.sizes[largest] ? axis : largest;
    }
    start.sizes[largest] = resized(search, largest, start.sizes[largest], false);
  }
  for (int climbs = 0; climbs < MOST_CLIMBS && isfinite(climb.us); climbs++) {
    double before = climb.us;
    step_once(&climb);
    if (climb.us == before)
      break;
  }
}

static Choice blank(const Search *search, int warps) {
  Choice choice = *search->fixed;
  for (int axis = 0; axis < search->survey->count; axis++)
    choice.sizes[axis] = 1;
  choice.knobs[KNOB_WARPS] = warps;
  choice.knobs[KNOB_VECTOR] = 8;
  choice.knobs[KNOB_SWAP] = choice.knobs[KNOB_PRIVATE] = 0;
  choice.knobs[KNOB_BLOCKS] = choice.knobs[KNOB_MULTICAST] = 1;
  choice.knobs[KNOB_PARTS] = choice.part >= 0 ? 16 : 1;
  return choice;
}

// Grows the axes, in memory order, to so many points; with `pads`, the longest goes beyond its extent if need
// be.
static void fill(const Search *search, Choice *choice, AxisSet axes, int points, int most_each, bool pads) {
  int longest = -1;
  EACH_AXIS (axis, axes)
    points /= choice->sizes[axis];
  EACH_AXIS (axis, axes) {
    if ((int)axis == choice->part || choice->sizes[axis] > 1)
      continue;
    longest =
        longest < 0 || search->survey->extents[axis] > search->survey->extents[longest] ? (int)axis : longest;
    choice->sizes[axis] = (int)larger(
        smaller(smaller(points, most_each), power_of_two_above(search->survey->extents[axis])), 1);
    points /= choice->sizes[axis];
  }
  if (pads && longest >= 0 && points > 1)
    choice->sizes[longest] *= points;
}

static void climb_without_dots(Search *search) {
  const Survey *survey = search->survey;
  AxisSet all = survey->written | survey->reduced;
  Choice choice = blank(search, 4);
  climb_from(search, choice);
  fill(search, &choice, all, 2048, LARGEST_TILE, false);
  choice.inside = survey->hoists & survey->reduced;
  climb_from(search, choice);
  choice = blank(search, 4);
  fill(search, &choice, survey->written & ~survey->scanned, 4096, 64, false);
  climb_from(search, choice);
  if (!survey->reduced)
    return;
  choice = blank(search, 4);
  choice.inside = survey->hoists & survey->reduced;
  double points = 1;
  EACH_AXIS (axis, survey->reduced)
    points *= choice.sizes[axis] = whole_size(search, (int)axis);
  int warps = (int)larger(power_of_two_above(points / 1024), 4);
  choice.knobs[KNOB_BLOCKS] =
      search->setting->target->clusters && choice.part < 0 ? (int)smaller(larger(warps / 16, 1), 8) : 1;
  choice.knobs[KNOB_WARPS] = (int)smaller(warps / choice.knobs[KNOB_BLOCKS], 32);
  fill(search, &choice, all, 4096, 256, false);
  if (points <= LARGEST_TILE)
    climb_from(search, choice);
}

static void shape_dot(const Search *search, Choice *choice, const Item *item, int rows, int columns) {
  const Survey *survey = search->survey;
  int swap = choice->knobs[KNOB_SWAP] && !item->contraction->is_chained, depth = -1;
  EACH_AXIS (axis, item->depth)
    depth =
        depth < 0 || fmin(survey->extents[axis], 64) > fmin(survey->extents[depth], 64) ? (int)axis : depth;
  if (depth >= 0 && choice->sizes[depth] == 1) {
    int bits = type_bits(item->contraction->types[0]), whole = whole_size(search, depth);
    bool is_short = whole <= 256 && (survey->is_constant[depth] || search->setting->may_bound) &&
                    survey->sites.items[item->site].parent > 0;
    choice->sizes[depth] = (int)larger(
        is_short ? whole : smaller(1024 / bits, power_of_two_above(survey->extents[depth])), 256 / bits);
  }
  // A chained dot should keep all its columns, or the dots before it would be done again for each tile of
  // them.
  EACH_AXIS (axis, item->contraction->is_chained ? item->own[1] : 0)
    if (choice->sizes[axis] == 1 && whole_size(search, (int)axis) <= 256)
      choice->sizes[axis] = (int)larger(whole_size(search, (int)axis), 8);
  fill(search, choice, item->own[swap], rows, LARGEST_TILE, true);
  fill(search, choice, item->own[!swap], item->contraction->is_chained ? 8 : columns, LARGEST_TILE, false);
  fill(search, choice, item->own[!swap], 8, LARGEST_TILE, true);
  EACH_AXIS (axis, item->own[!swap])
    if (survey->extents[axis] < 8 && choice->sizes[axis] > 1 && __builtin_popcountll(item->own[!swap]) == 1)
      choice->sizes[axis] = 8;
}

static void climb_with_dots(Search *search) {
  static const struct {
    int warps, rows, columns, batch;
  } shapes[] = {{8, 128, 256, 1}, {8, 128, 128, 1}, {4, 64, 64, 1}, {12, 192, 128, 1}, {8, 128, 16, 16}};
  bool is_chained = false, is_batched = false;
  EACH (item, search->survey->items) {
    is_chained = is_chained || (item->contraction && item->contraction->is_chained);
    is_batched = is_batched || (item->contraction && has_axis(item->batch, 0));
  }
  for (int i = 0; i < COUNT_OF(shapes) - !is_batched; i++)
    for (int swap = 0; swap < 2 - is_chained; swap++) {
      Choice choice = blank(search, shapes[i].warps);
      choice.knobs[KNOB_SWAP] = swap;
      choice.sizes[0] = shapes[i].batch;
      obey(search, &choice);
      EACH (item, search->survey->items)
        if (item->contraction)
          shape_dot(search, &choice, item, shapes[i].rows, shapes[i].columns);
      climb_from(search, choice);
    }
}

Candidates search_choices(const Setting *setting, const Survey *survey, const Choice *fixed, int count) {
  Search search = {.setting = setting,
                   .survey = survey,
                   .fixed = fixed,
                   .best = NEW_ARRAY(setting->context, Candidate, count),
                   .capacity = count};
  if (setting->target->private_sums && setting->memory->assumes_layout)
    search.small_scatter = small_scatter(setting->target, survey);
  EACH (item, survey->items) {
    search.sides |= item->own[0] | item->own[1];
    search.depths |= item->contraction ? item->depth : 0;
    search.scatters = search.scatters || (item->kind == ITEM_WRITE && item->is_gather);
  }
  if (search.sides)
    climb_with_dots(&search);
  climb_without_dots(&search);
  return (Candidates){search.best, search.count, count};
}
