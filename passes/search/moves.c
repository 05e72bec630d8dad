#include "passes/search/moves.h"

#include <math.h>

#define LARGEST_TILE (1 << 19)
#define MOST_PARTS 4096
#define LONGEST_RUN 32

Mover mover_for(const Setting *setting, const Survey *survey, const Choice *fixed) {
  Mover mover = {setting, survey, .fixed = fixed};
  EACH (item, survey->items) {
    mover.sides |= item->own[0] | item->own[1];
    mover.ranks |= item->ranks;
    mover.depths |= item->contraction ? item->depth : 0;
  }
  return mover;
}

static int power_of_two_above(double value) {
  int power = 1;
  while (power < value && power < LARGEST_TILE)
    power *= 2;
  return power;
}

// The smallest sensible tile that holds an axis. A short constant extent, or one of whole vectors, needs no
// padding.
static int whole_size(const Mover *mover, int axis) {
  double extent = mover->survey->extents[axis];
  bool is_exact = mover->survey->is_constant[axis] && extent <= LARGEST_TILE &&
                  ((extent < 16 && axis > 0 && !has_axis(mover->sides, axis)) ||
                   (fmod(extent, 16) == 0 && has_axis(mover->sides | mover->depths, axis)) ||
                   (mover->sides && has_axis(mover->ranks, axis)));
  return is_exact ? (int)extent : power_of_two_above(extent);
}

int resized(const Mover *mover, int axis, int size, bool grows) {
  int power = power_of_two_above(size), whole = whole_size(mover, axis);
  if (!grows)
    return size == 1 ? 1 : power / 2;
  power *= power == size ? 2 : 1;
  // The sides of a dot may have to be longer than their extents.
  bool pads = has_axis(mover->sides | mover->depths, axis) && power <= 64;
  return size < whole && power > whole ? whole : power <= whole || pads ? power : size;
}

void obey(const Mover *mover, Choice *choice) {
  const Choice *fixed = mover->fixed;
  for (int axis = 0; axis < mover->survey->count; axis++) {
    AxisSet bit = axis_bit(axis);
    if (has_axis(mover->survey->whole, axis))
      choice->sizes[axis] = whole_size(mover, axis);
    if (has_axis(mover->survey->single, axis) || axis == fixed->part)
      choice->sizes[axis] = 1;
    if (fixed->sizes[axis]) {
      choice->sizes[axis] = fixed->sizes[axis];
      choice->inside = (choice->inside & ~bit) | (fixed->inside & bit);
    }
  }
  for (Parameter parameter = 0; ~fixed->open && parameter < PARAMETER_COUNT; parameter++)
    if (!has_parameter(fixed->open, parameter))
      set_parameter(&choice->with, parameter, parameter_value(&fixed->with, parameter));
  choice->parts = fixed->parts ? fixed->parts : choice->parts;
}

static int stepped(int value, bool grows, int least, int most) {
  return (int)smaller(larger(grows ? 2 * value : value / 2, least), most);
}

static Choice with_warps(Choice choice, bool grows) {
  choice.with.warps = stepped(choice.with.warps, grows, 1, 32);
  return choice;
}

static Choice with_vector(Choice choice, bool grows) {
  choice.with.vector = stepped(choice.with.vector, grows, 1, 16);
  return choice;
}

static Choice with_parts(Choice choice, bool grows) {
  choice.parts = choice.part >= 0 ? stepped(choice.parts, grows, 2, MOST_PARTS) : choice.parts;
  return choice;
}

static void step_axis(Mover *mover, Choice origin, int axis, bool grows) {
  const Choice *from = &origin;
  Choice choice = origin;
  choice.sizes[axis] = resized(mover, axis, from->sizes[axis], grows);
  if (choice.sizes[axis] == from->sizes[axis])
    return;
  mover->visit(mover, choice);
  mover->visit(mover, with_warps(choice, grows));
  if (axis == 0 && !mover->sides)
    mover->visit(mover, with_vector(choice, grows));
  if (from->part >= 0)
    mover->visit(mover, with_parts(choice, grows));
  for (int other = 0; other < mover->survey->count && grows; other++)
    if (other != axis && from->sizes[other] > 1) {
      Choice traded = choice;
      traded.sizes[other] = resized(mover, other, from->sizes[other], false);
      mover->visit(mover, traded);
    }
}

static void step_parameters(Mover *mover, const Choice *from, bool grows) {
  const Target *target = mover->setting->target;
  mover->visit(mover, with_warps(*from, grows));
  mover->visit(mover, with_vector(*from, grows));
  mover->visit(mover, with_parts(*from, grows));
  // A split already shares a loop among blocks, and more cheaply than a cluster.
  if (target->clusters && from->part < 0 && (from->with.blocks > 1 || (grows && from->with.warps >= 16))) {
    Choice shared = *from;
    shared.with.blocks = stepped(from->with.blocks, grows, 1, 8);
    mover->visit(mover, shared);
    mover->visit(mover, with_warps(shared, !grows));
  }
  Choice choice = *from;
  choice.with.resident = (int)smaller(larger(from->with.resident + (grows ? 1 : -1), 1), 4);
  if (mover->sides)
    mover->visit(mover, choice);
  choice = *from;
  choice.with.private_sums = grows ? small_scatter_elements(mover->setting, mover->survey) : 0;
  if (target->private_sums && mover->setting->memory->assumes_layout)
    mover->visit(mover, choice);
}

// An extent such as 96 fills a tile exactly, if another index makes room.
static void step_to_exact_fit(Mover *mover, const Choice *from, int axis) {
  double extent = mover->survey->extents[axis];
  if (extent > 256 || fmod(extent, 16) != 0 || from->sizes[axis] >= extent)
    return;
  EACH_AXIS (other, mover->sides & ~axis_bit(axis))
    for (int factor = 2; factor <= 4 && factor <= from->sizes[other]; factor *= 2) {
      Choice choice = *from;
      choice.sizes[axis] = (int)extent;
      choice.sizes[other] = power_of_two_above(from->sizes[other]) / factor;
      mover->visit(mover, choice);
    }
}

// A power of two that holds a reduced axis may be nearly half padding.
static void step_to_tight_fit(Mover *mover, const Choice *from, int axis) {
  double extent = mover->survey->extents[axis];
  int power = power_of_two_above(extent);
  for (int unit = power / 4; unit >= power / 16 && unit > 0 && from->sizes[axis] >= extent; unit /= 2) {
    Choice choice = *from;
    choice.sizes[axis] = (int)round_up((int64_t)ceil(extent), unit);
    for (; choice.with.vector > 0 && choice.sizes[axis] < power; choice.with.vector /= 2)
      mover->visit(mover, choice);
  }
}

// A thread holds a run of a windowed axis, which may have any length. Equal parts of the extent waste least.
static void step_to_equal_runs(Mover *mover, const Choice *from, int axis) {
  for (int parts = 1; parts <= 4; parts++) {
    Choice choice = *from;
    choice.sizes[axis] = (int)ceil(fmin(mover->survey->extents[axis] / parts, LONGEST_RUN + 1));
    if (choice.sizes[axis] > LONGEST_RUN || choice.sizes[axis] <= from->sizes[axis])
      continue;
    mover->visit(mover, choice);
    EACH_AXIS (other, mover->survey->written & ~axis_bit(axis) & ~axis_bit(0))
      for (Choice traded = choice; traded.sizes[other] > 1;) {
        traded.sizes[other] = resized(mover, (int)other, traded.sizes[other], false);
        mover->visit(mover, traded);
      }
  }
}

// Sweeping along a scatter keeps to a slice of its target, which narrower tiles make small enough to cache.
static void step_sweep(Mover *mover, Choice from, int axis) {
  const Survey *survey = mover->survey;
  if (!has_axis(survey->written & ~survey->inside & ~from.inside, axis) || from.sweep == axis)
    return;
  from.sweep = axis;
  for (int shrinks = 0; shrinks < 4 && axis > 0; shrinks++) {
    mover->visit(mover, from);
    from.sizes[0] = resized(mover, 0, from.sizes[0], false);
    from.sizes[axis] = resized(mover, axis, from.sizes[axis], true);
  }
}

void visit_coarse_steps(Mover *mover, const Choice *from) {
  const Survey *survey = mover->survey;
  step_parameters(mover, from, true);
  step_parameters(mover, from, false);
  for (int axis = 0; axis < survey->count; axis++) {
    step_axis(mover, *from, axis, true);
    step_axis(mover, *from, axis, false);
    if (survey->scatter && survey->scatter->is_gather && mover->fixed->sweep < 0)
      step_sweep(mover, *from, axis);
    Choice choice = *from;
    choice.inside ^= axis_bit(axis) & survey->hoists;
    if (choice.inside != from->inside)
      mover->visit(mover, choice);
  }
}

// With as many parts as fill a whole number of waves.
static void step_to_full_waves(Mover *mover, Choice from, double tiles) {
  double others = tiles / from.parts;
  for (int waves = 1; waves <= 32; waves *= 2) {
    from.parts = (int)fmin(fmax(waves * mover->setting->target->card.processors / others, 2), MOST_PARTS);
    mover->visit(mover, from);
  }
}

// A side of a dot may be any multiple of 16, which can fit the extent or the registers better.
static void step_side(Mover *mover, const Choice *from, int axis) {
  Choice choice = *from;
  for (int size = 48; size <= 256 && from->sizes[axis] >= 32; size += 16) {
    choice.sizes[axis] = size;
    if (size < mover->survey->extents[axis] + 16 && 2 * size >= from->sizes[axis])
      mover->visit(mover, choice);
  }
}

// The same tile of a lone product, with its sides exchanged.
static void step_to_mirror(Mover *mover, Choice from) {
  int first = __builtin_ctzll(mover->sides), second = 63 - __builtin_clzll(mover->sides),
      size = from.sizes[first];
  from.sizes[first] = from.sizes[second];
  from.sizes[second] = size;
  from.with.swap = !from.with.swap;
  mover->visit(mover, from);
}

void visit_fine_steps(Mover *mover, const Choice *from, double tiles) {
  const Survey *survey = mover->survey;
  if (from->part >= 0 && !from->has_tile_parts)
    step_to_full_waves(mover, *from, tiles);
  if (__builtin_popcountll(mover->sides) == 2)
    step_to_mirror(mover, *from);
  for (int axis = 0; axis < survey->count; axis++)
    if (has_axis(mover->sides, axis)) {
      step_to_exact_fit(mover, from, axis);
      step_side(mover, from, axis);
    } else if (axis > 0 && has_axis(survey->windowed & survey->written, axis)) {
      step_to_equal_runs(mover, from, axis);
    } else if (!mover->sides && has_axis(survey->reduced, axis)) {
      step_to_tight_fit(mover, from, axis);
    }
}

static Choice blank(const Mover *mover, int warps) {
  Choice choice = *mover->fixed;
  for (int axis = 0; axis < mover->survey->count; axis++)
    choice.sizes[axis] = 1;
  choice.with = lowest_parameters();
  choice.with.warps = warps;
  choice.with.vector = 8;
  choice.parts = choice.part >= 0 ? 16 : 1;
  return choice;
}

// Grows the axes, in memory order, to so many points; with `pads`, the longest goes beyond its extent if need
// be.
static void fill(const Mover *mover, Choice *choice, AxisSet axes, int points, int most_each, bool pads) {
  int longest = -1;
  EACH_AXIS (axis, axes)
    points /= choice->sizes[axis];
  EACH_AXIS (axis, axes) {
    if ((int)axis == choice->part || choice->sizes[axis] > 1)
      continue;
    longest =
        longest < 0 || mover->survey->extents[axis] > mover->survey->extents[longest] ? (int)axis : longest;
    choice->sizes[axis] =
        (int)larger(smaller(smaller(points, most_each), power_of_two_above(mover->survey->extents[axis])), 1);
    points /= choice->sizes[axis];
  }
  if (pads && longest >= 0 && points > 1)
    choice->sizes[longest] *= points;
}

// The warps must hold a row's ranks, and then each has a row of its own, or all share one.
static void visit_starts_of_selection(Mover *mover, const Item *item) {
  enum { RANKS_OF_A_WARP = 256 };
  int ranks = whole_size(mover, __builtin_ctzll(item->ranks)),
      warps = (int)smaller(larger(ranks / (item->bins ? TERMS_OF_A_WARP : RANKS_OF_A_WARP), 8), 32);
  for (int rows = 1; rows <= warps; rows *= warps) {
    Choice choice = blank(mover, warps);
    choice.with.vector = 4;
    fill(mover, &choice, item->along,
         (mover->setting->memory->assumes_layout ? TERMS_OF_A_WARP : WARP_SIZE) * warps / rows, LARGEST_TILE,
         false);
    fill(mover, &choice, item->axes & ~item->along, rows, LARGEST_TILE, false);
    mover->visit(mover, choice);
  }
  // A network is cheapest where each thread holds many terms of a row.
  int along = __builtin_ctzll(item->along);
  Choice choice = blank(mover, 4);
  choice.sizes[along] = whole_size(mover, along);
  choice.with.vector = MOST_SORTED;
  fill(mover, &choice, item->axes & ~item->along,
       (int)larger(4 * WARP_SIZE * MOST_SORTED / choice.sizes[along], 1), LARGEST_TILE, false);
  mover->visit(mover, choice);
}

void visit_plain_starts(Mover *mover) {
  const Survey *survey = mover->survey;
  AxisSet all = survey->written | survey->reduced;
  Choice choice = blank(mover, 4);
  mover->visit(mover, choice);
  fill(mover, &choice, all, 2048, LARGEST_TILE, false);
  choice.inside = survey->hoists & survey->reduced;
  mover->visit(mover, choice);
  choice = blank(mover, 4);
  fill(mover, &choice, survey->written & ~survey->scanned, 4096, 64, false);
  mover->visit(mover, choice);
  // A scan is cheapest where each thread has some of its steps to itself.
  if (survey->scanned) {
    choice = blank(mover, 2);
    choice.with.vector = 2;
    fill(mover, &choice, survey->scanned, 16, 16, false);
    fill(mover, &choice, all & ~survey->scanned & ~survey->written, 16, 16, false);
    fill(mover, &choice, survey->written & ~survey->scanned, 64, 64, false);
    mover->visit(mover, choice);
  }
  // Each tile of a scatter may keep to one window, which it sums up first.
  if (survey->scatter_rows && mover->setting->target->private_sums &&
      small_scatter_elements(mover->setting, survey) == survey->scatter_window) {
    choice = blank(mover, 8);
    choice.with.private_sums = (int)survey->scatter_window;
    fill(mover, &choice, all & ~survey->scatter_rows, 4096, LARGEST_TILE, false);
    mover->visit(mover, choice);
  }
  // Tagged sums need large tiles. Where no vector of atomics serves a narrow row, its lanes should lie side
  // by side and share a sector.
  int row = survey->scatter ? survey->scatter->inner : -1;
  if (survey->scatter && (row < 0 || survey->extents[row] <= WARP_SIZE)) {
    choice = blank(mover, row < 0 ? 16 : 8);
    choice.with.vector = row < 0 ? choice.with.vector : 1;
    fill(mover, &choice, survey->written, row < 0 ? 2048 : 1024, LARGEST_TILE, false);
    mover->visit(mover, choice);
  }
  if (!survey->reduced)
    return;
  EACH (item, survey->items)
    if (item->kind == ITEM_SELECT)
      visit_starts_of_selection(mover, item);
  choice = blank(mover, 4);
  choice.inside = survey->hoists & survey->reduced;
  double points = 1;
  EACH_AXIS (axis, survey->reduced)
    points *= choice.sizes[axis] = whole_size(mover, (int)axis);
  int warps = (int)larger(power_of_two_above(points / 1024), 4);
  choice.with.blocks =
      mover->setting->target->clusters && choice.part < 0 ? (int)smaller(larger(warps / 16, 1), 8) : 1;
  choice.with.warps = (int)smaller(warps / choice.with.blocks, 32);
  fill(mover, &choice, all, 4096, 256, false);
  if (points <= LARGEST_TILE)
    mover->visit(mover, choice);
}

static void shape_dot(const Mover *mover, Choice *choice, const Item *item, int rows, int columns) {
  const Survey *survey = mover->survey;
  int swap = choice->with.swap && !item->contraction->is_chained, depth = -1;
  EACH_AXIS (axis, item->depth)
    depth =
        depth < 0 || fmin(survey->extents[axis], 64) > fmin(survey->extents[depth], 64) ? (int)axis : depth;
  if (depth >= 0 && choice->sizes[depth] == 1) {
    int bits = type_bits(item->contraction->types[0]), whole = whole_size(mover, depth);
    bool is_short = whole <= 256 && (survey->is_constant[depth] || mover->setting->may_bound) &&
                    survey->sites.items[item->site].parent > 0;
    choice->sizes[depth] = (int)larger(
        is_short ? whole : smaller(1024 / bits, power_of_two_above(survey->extents[depth])), 256 / bits);
  }
  // A chained dot should keep all its columns, or the dots before it would be done again for each tile of
  // them.
  EACH_AXIS (axis, item->contraction->is_chained ? item->own[1] : 0)
    if (choice->sizes[axis] == 1 && whole_size(mover, (int)axis) <= 256)
      choice->sizes[axis] = (int)larger(whole_size(mover, (int)axis), 8);
  // Of several axes, one that the rows divide wastes none of them.
  EACH_AXIS (axis, columns > rows ? item->own[swap] : 0)
    if (fmod(survey->extents[axis], rows) == 0) {
      fill(mover, choice, axis_bit((int)axis), rows, LARGEST_TILE, false);
      break;
    }
  fill(mover, choice, item->own[swap], rows, LARGEST_TILE, true);
  fill(mover, choice, item->own[!swap], item->contraction->is_chained ? 8 : columns, LARGEST_TILE, false);
  fill(mover, choice, item->own[!swap], 8, LARGEST_TILE, true);
  EACH_AXIS (axis, item->own[!swap])
    if (survey->extents[axis] < 8 && choice->sizes[axis] > 1 && __builtin_popcountll(item->own[!swap]) == 1)
      choice->sizes[axis] = 8;
}

void visit_starts_with_dots(Mover *mover) {
  static const struct {
    int warps, rows, columns, batch;
  } shapes[] = {{8, 128, 256, 1}, {8, 128, 128, 1}, {4, 64, 64, 1}, {12, 192, 128, 1}, {8, 128, 16, 16}};
  bool is_chained = false, is_batched = false;
  EACH (item, mover->survey->items) {
    is_chained = is_chained || (item->contraction && item->contraction->is_chained);
    is_batched = is_batched || (item->contraction && has_axis(item->batch, 0));
  }
  for (int i = 0; i < COUNT_OF(shapes) - !is_batched; i++)
    for (int swap = 0; swap < 2 - is_chained; swap++) {
      Choice choice = blank(mover, shapes[i].warps);
      choice.with.swap = swap;
      choice.sizes[0] = shapes[i].batch;
      obey(mover, &choice);
      EACH (item, mover->survey->items)
        if (item->contraction)
          shape_dot(mover, &choice, item, shapes[i].rows, shapes[i].columns);
      mover->visit(mover, choice);
    }
}
