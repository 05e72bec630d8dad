// Shares long segments among blocks. A segment is a reduction's range whose ends are read from memory, so one
// may hold most of the work while the grid has a tile for every few. This file decides whether to cut them
// into strips (strips.h), and how long those are.
//
// No model can tell whether data will be skewed, and a long segment costs far more than looking for one. So
// the form is weighed against that risk.
#include "passes/forms/strips.h"

#include <math.h>

// With fewer points of the index than this, a segment that has them all delays a kernel little more than the
// launches that would share it. A wide row counts as several.
#define FEWEST_POINTS 32768
#define MOST_POINTS_OF_A_ROW 16

// A strip has so many points, over all the other indices of its terms, within these limits of its length.
#define STRIP_POINTS 4096
#define SHORTEST_STRIP 16
#define SHORTEST_NARROW_STRIP 128
#define LONGEST_STRIP 65536
// It is so many times as long as a typical segment, so that even data hands nothing over.
#define SEGMENTS_TO_A_STRIP 4
#define TERMS_TO_A_RANK 8 // of a selection
// Where no segment is long, each strip still costs a search and a load; one of wide rows has a block too.
#define MOST_STRIPS 131072
#define MOST_WIDE_STRIPS 16384
#define MOST_LISTS 4096   // of a selection's strips, which one block may have to merge
#define MOST_MERGED 1024  // totals, unless there is a second level
#define STRIPS_TO_A_FAN 8 // at that level, since few owners have many of them
#define BUSY_STRIPS 4     // for each multiprocessor, where typical segments are cut
#define WIDEST_MERGE 1024 // points of a state
#define NARROW_RUN 4      // single numbers, which a strip loads at once
#define SHORT_SEGMENT 16  // below which plain loads are staged too

// Dots are quick, so a strip of them must be long to pay for writing its totals and reading them again: by so
// many points for each that a side of the totals has.
#define DEPTH_TO_A_SIDE 16
#define DEEP_STRIP 2048 // is always enough
#define SEGMENTS_TO_A_STRIP_OF_DOTS 2
// With fewer points of the index than this for each range, the ranges more likely overlap, as in a mask.
#define SHORTEST_SEGMENT_OF_DOTS 4
// What the further kernels add to one with dots, and the most of its time that this may be.
#define LAUNCHES_US 8
#define MOST_LAUNCH_SHARE 0.15

// The share of all work that the longest segment is feared to hold, and the most times as long that this is
// taken to make a kernel.
#define SKEW (1.0 / 8)
#define MOST_SLOWING 2.0
// The segments of dots are fewer, and mostly made even on purpose. So one may hold more, but at this chance.
#define SKEW_OF_DOTS 0.5
#define CHANCE_OF_SKEW 0.05
// A tile steps on until the longest of its ranges ends, and the model knows only their mean. So it is a risk
// to have more than one segment in a tile, and each adds to it.
#define RAGGED_SLOWING 0.15
#define SLOWING_BY_SEGMENT 0.003
// Steps through staged terms are so cheap that a few segments risk nothing, and a few points for each thread.
// But warps wait for one another.
#define FEW_POINTS 8
#define SLOWING_BY_POINT 0.02
#define FEW_SEGMENTS 16
#define SLOWING_BY_STAGED_SEGMENT 0.01
#define SLOWING_BY_WARP 0.3

typedef struct {
  Kernels kernels; // has no nest if this way is not open
  double longest;  // the share of the index that one tile may still have to take
} Way;

typedef struct {
  Way plain, dotted; // for tiles without dots along the segments, and with them
  bool is_needed;    // so it is not weighed against its launches
} Ways;

static double typical_points(const Strips *strips) {
  return fmax((double)typical_length(strips->setting, strips->segments.index), 1);
}

static double mean_length(const Strips *strips) {
  return typical_points(strips) / fmax((double)typical_length(strips->setting, strips->segments.segment), 1);
}

// The typical points of the widest state, for one segment.
static double row_points(const Strips *strips) {
  double most = 1;
  EACH (fold, strips->segments.folds)
    EACH (state, (*fold)->states) {
      double row = 1;
      EACH (index, state->node->free)
        if (!expr_uses(strips->segments.span.first, *index))
          row *= fmax((double)typical_length(strips->setting, *index), 1);
      most = fmax(most, row);
    }
  return most;
}

static int count_states(const Strips *strips) {
  int count = 0;
  EACH (fold, strips->segments.folds)
    count += (*fold)->states.count;
  return count;
}

// The most ranks that a selection keeps; 0 if there is none.
static double typical_ranks(const Strips *strips) {
  double most = 0;
  EACH (fold, strips->segments.folds)
    EACH (state, (*fold)->states)
      EACH (rank, state->axes)
        most = fmax(most, fmax((double)typical_length(strips->setting, *rank), 1));
  return most;
}

static int64_t power_from(double least) {
  int64_t power = 1;
  while ((double)power < fmin(least, LONGEST_STRIP))
    power *= 2;
  return power;
}

static int64_t strip_length(const Strips *strips, bool has_dots) {
  double points = typical_points(strips), row = row_points(strips), ranks = typical_ranks(strips);
  double by_row = has_dots ? fmin(DEPTH_TO_A_SIDE * sqrt(row), DEEP_STRIP)
                           : fmin(fmax(STRIP_POINTS / row, SHORTEST_STRIP), SHORTEST_NARROW_STRIP);
  double by_data = strips->are_typical ? points / (BUSY_STRIPS * strips->setting->target->card.processors)
                   : has_dots          ? SEGMENTS_TO_A_STRIP_OF_DOTS * mean_length(strips)
                                       : SEGMENTS_TO_A_STRIP * mean_length(strips);
  double most = ranks > 0 ? MOST_LISTS : row < MOST_POINTS_OF_A_ROW ? MOST_STRIPS : MOST_WIDE_STRIPS;
  return power_from(fmax(fmax(by_row, by_data), fmax(TERMS_TO_A_RANK * ranks, points / most)));
}

static Way way_of(Strips strips, bool has_dots) {
  bool has_lists = typical_ranks(&strips) > 0, needs_merge_apart = has_dots || has_lists;
  strips.length = strip_length(&strips, has_dots);
  double count = typical_points(&strips) / (double)strips.length, row = row_points(&strips);
  strips.fan = !has_lists && count > MOST_MERGED ? power_from(sqrt(count / STRIPS_TO_A_FAN)) : 0;
  // A merge within takes the registers of the states again, which tells where a thread holds many of them.
  bool is_crowded = row >= WIDEST_MERGE || (row == 1 && count_states(&strips) > 1);
  strips.merges_apart = (needs_merge_apart || is_crowded) && can_merge_apart(&strips);
  strips.run = row == 1 && !has_dots ? NARROW_RUN : 1;
  strips.joins_levels = row == 1;
  if ((needs_merge_apart && !strips.merges_apart) ||
      (strips.are_typical && mean_length(&strips) < 2 * (double)strips.length))
    return (Way){0};
  return (Way){cut_into_strips(strips), 2 / count};
}

// It pays for terms that are single numbers, if the index alone gathers them. Plain loads gain too, unless a
// step does much besides, or the rows of a warp lie so far apart in shared memory that they meet in its
// banks.
static bool gains_by_staging(const Strips *strips) {
  Context *context = strips->setting->context;
  bool is_light =
      count_states(strips) == 1 && typical_ranks(strips) == 0 && mean_length(strips) < SHORT_SEGMENT;
  EACH (node, row_points(strips) == 1 ? nest_nodes(context, strips->nest) : (Exprs){0})
    if ((*node)->op == OP_READ && (*node)->free.count == 1 && expr_uses(*node, strips->segments.index) &&
        ((is_light && (*node)->kind == KIND_FLOAT) || nodes_of_op(context, *node, OP_READ).count > 1))
      return true;
  return false;
}

static const Nest *with_staged_terms(Context *context, const Nest *nest) {
  Nest *staged = NEW(context, Nest);
  *staged = *nest;
  staged->stages_terms = true;
  return staged;
}

// A nest whose terms are staged keeps its ranges, and the tiler takes the offsets. So it must have the
// indices that the schedule names.
static void take_offsets(const Strips *strips, const Survey *survey, Kernels *kernels, bool may_stage) {
  Context *context = strips->setting->context;
  if (!kernels->nest)
    return;
  if (may_stage && gains_by_staging(strips) && nest_indices(context, kernels->nest).count == survey->count &&
      axis_named(survey, strips->segments.index->symbol->name) >= 0) {
    kernels->nest = with_staged_terms(context, kernels->nest);
    kernels->usual = with_staged_terms(context, strips->nest);
  } else {
    kernels->nest = offset_nest(context, kernels->nest);
  }
}

static Ways *ways_for(Strips strips, const Formed *from, bool is_needed) {
  bool has_dots = false;
  EACH (item, from->survey->items)
    has_dots |= item->contraction != NULL;
  Ways *ways = NEW(strips.setting->context, Ways);
  *ways = (Ways){way_of(strips, false), .is_needed = is_needed};
  if (has_dots && (is_needed || mean_length(&strips) >= SHORTEST_SEGMENT_OF_DOTS))
    ways->dotted = way_of(strips, true);
  if (form_use(from->kernels.uses, "offsets")) {
    take_offsets(&strips, from->survey, &ways->plain.kernels, !has_dots);
    take_offsets(&strips, from->survey, &ways->dotted.kernels, false);
  }
  return ways;
}

static bool has_dotted_segments(const Geometry *geometry) {
  EACH (site, geometry->survey->sites)
    EACH (range, site->ranges)
      if (range->is_loaded && has_axis(geometry->dotted, range->axis))
        return true;
  return false;
}

// Those whose points have ranges of their own.
static AxisSet axes_of_segments(const Geometry *geometry) {
  AxisSet axes = geometry->survey->ragged;
  EACH (site, geometry->survey->sites)
    EACH (range, site->ranges)
      axes |= range->is_loaded ? range->moves : 0;
  return geometry->choice->part < 0 ? axes : axes & ~axis_bit(geometry->choice->part);
}

// The share of its time that a kernel with dots risks, if no tile takes more than `longest` of the index. A
// segment is shared only among the tiles of the other indices.
static double risk_of_dots(const Geometry *geometry, double longest) {
  double count = trips_along(geometry, axes_of_segments(geometry));
  double share = fmin(SKEW_OF_DOTS, longest);
  double slowing = share * geometry->setting->target->card.processors * count / geometry->tiles;
  return fmin(CHANCE_OF_SKEW * slowing, MOST_SLOWING);
}

// The way that suits the tiles, or NULL if it is not open or not worth its launches.
static const Way *way_for(const Ways *ways, const Geometry *geometry, double us) {
  const Way *way = has_dotted_segments(geometry) ? &ways->dotted : &ways->plain;
  if (!way->kernels.nest || way == &ways->plain || ways->is_needed)
    return way->kernels.nest ? way : NULL;
  double gain = risk_of_dots(geometry, 1) - risk_of_dots(geometry, way->longest);
  return us * fmin(gain, MOST_LAUNCH_SHARE) >= LAUNCHES_US ? way : NULL;
}

// Each part of a split holds the terms of about one tile of segments, although the model gives all of them a
// share. Returns the share of its time by which the tiles that are left idle slow a kernel.
static double risk_of_idle_parts(const Geometry *geometry) {
  double count = trips_along(geometry, axes_of_segments(geometry) & geometry->grid);
  double busy = geometry->tiles / fmin(count, geometry->parts);
  return fmax(fmin(geometry->tiles, geometry->setting->target->card.processors) / busy - 1, 0);
}

// Only the parts of a split share a long segment.
static double risk_unbalanced_us(const Formed *formed, const Geometry *geometry, double us) {
  (void)formed;
  double processors = geometry->setting->target->card.processors;
  if (has_dotted_segments(geometry))
    return us * risk_of_idle_parts(geometry);
  return geometry->parts >= processors ? 0 : us * fmin(SKEW * processors / geometry->parts, MOST_SLOWING);
}

// Nothing shares a segment inside another loop, so the planner had better store its result.
static double risk_nested_us(const Formed *formed, const Geometry *geometry, double us) {
  (void)formed;
  return has_dotted_segments(geometry) ? 0 : us * MOST_SLOWING;
}

static double risk_balanced_us(const Formed *formed, const Geometry *geometry, double us) {
  const Way *way = way_for(formed->state, geometry, us);
  double segments = tile_points(geometry, axes_of_segments(geometry));
  // Ranges that share the steps of their dots may well overlap, and then have no skew to fear.
  if (has_dotted_segments(geometry))
    return segments > 1 && !geometry->survey->ragged ? 0
                                                     : us * risk_of_dots(geometry, way ? way->longest : 1);
  if (!way)
    return risk_unbalanced_us(formed, geometry, us);
  if (segments == 1 || geometry->dotted)
    return 0;
  if (!way->kernels.nest->stages_terms)
    return us * (RAGGED_SLOWING + SLOWING_BY_SEGMENT * segments);
  double own = tile_points(geometry, geometry->tiled) / (geometry->with.warps * WARP_SIZE);
  return us * (SLOWING_BY_POINT * fmax(own - FEW_POINTS, 0) + SLOWING_BY_WARP * (geometry->with.warps - 1) +
               SLOWING_BY_STAGED_SEGMENT * fmax(segments - FEW_SEGMENTS, 0));
}

// The nest is priced without its long segments, so it cannot do without the strips.
static double risk_typical_us(const Formed *formed, const Geometry *geometry, double us) {
  return way_for(formed->state, geometry, us) ? 0 : INFINITY;
}

static void balance_to_suit(const Formed *formed, const Geometry *geometry, double us, Kernels *kernels) {
  Context *context = geometry->setting->context;
  const Way *way = way_for(formed->state, geometry, us);
  if (!way)
    return;
  kernels->usual = way->kernels.usual ? way->kernels.usual : kernels->nest;
  kernels->nest = way->kernels.nest;
  kernels->before = nests_joined(context, kernels->before, way->kernels.before);
  kernels->after = nests_joined(context, kernels->after, way->kernels.after);
  kernels->uses = uses_with(context, kernels->uses, (FormUse){"balance", .number = 1});
}

// Segments that are too few to keep the card busy all go to strips, and leave the nest the odd short one.
static void add_typical_strips(Strips strips, const Formed *from, FormedList *list) {
  strips.are_typical = true;
  const Ways *ways = ways_for(strips, from, true);
  if (!ways->plain.kernels.nest && !ways->dotted.kernels.nest)
    return;
  Formed *formed = add_formed(strips.setting, list, from, from->kernels.nest);
  if (form_use(from->kernels.uses, "offsets"))
    inherit_lengths(formed->survey, survey_nest(strips.setting, from->ranged));
  limit_lengths(formed->survey, SHORTEST_NARROW_STRIP);
  formed->risk_us = risk_typical_us;
  formed->realise = balance_to_suit;
  formed->state = ways;
}

// Unless it is asked for, segments count only where there is typically enough data for one to hold up the
// rest. The variant that assumes nothing is balanced too, since a count of entries may be any number.
void balance_form(const FormRequest *request, const Formed *from, FormedList *list) {
  const Setting *setting = request->setting;
  if (!(form_use(from->kernels.uses, "offsets") || has_sliding_range(from->survey)) ||
      !setting->target->splitting || form_use(from->kernels.uses, "split"))
    return;
  Strips strips = {setting, from->ranged, .segments = find_segments(setting->context, from->ranged)};
  if (!strips.segments.index ||
      (!request->is_asked &&
       typical_points(&strips) * fmin(row_points(&strips), MOST_POINTS_OF_A_ROW) < FEWEST_POINTS))
    return;
  PUSH(setting->context, *list, *from);
  LAST(*list).risk_us = strips.segments.folds.count ? risk_unbalanced_us : risk_nested_us;
  if (from->fixed.part >= 0 || strips.segments.rereads || !strips.segments.folds.count)
    return;
  LAST(*list).risk_us = risk_balanced_us;
  LAST(*list).realise = balance_to_suit;
  LAST(*list).state = ways_for(strips, from, request->is_asked);
  add_typical_strips(strips, from, list);
}
