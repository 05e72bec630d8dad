// Shares very long segments among blocks. A segment is a reduction's range whose ends are read from memory,
// so one may hold most of the work while the grid has a tile for every few.
//
// The reduced index is cut into stretches of a fixed length. A first kernel looks for the segment that covers
// each stretch whole, and reduces the stretch only if it finds one, so short segments cost it almost nothing.
// The nest then merges those totals in place of the stretches' terms. The search assumes that segments start
// in order. Where they do not, they are reduced term by term, which is still right.
//
// No model can tell whether data will be skewed, and a long segment costs far more than looking for one. So
// the form is weighed against that risk.
#include "passes/cost/price.h"
#include "passes/forms/forms.h"
#include "passes/forms/segments.h"
#include "passes/forms/split.h"
#include "passes/normal/fold.h"
#include "passes/normal/terms.h"

#include <math.h>

#define LEAST_POINTS 1024.0 // of a stretch, over all the other indices of its terms
#define SHORTEST_STRETCH 64
#define LONGEST_STRETCH 65536
#define FEWEST_STRETCHES 64
// The last kernel of a nest that is balanced apart is slow for each point, so typical segments should stay
// short of a stretch by this factor.
#define SEGMENTS_TO_A_STRETCH 4
// With fewer points of the index than this for each range, the ranges more likely overlap, as in a mask.
#define SHORTEST_SEGMENT_APART 4
#define WAVE_WARPS 64   // of a multiprocessor
#define WARP_POINTS 128 // of a row
// Each step of the search loads all but one of so many starts at once.
#define SEARCH_WAYS 4
// The share of all work that the longest segment is feared to hold, and the most times as long that this is
// taken to make a kernel.
#define SKEW (1.0 / 8)
#define MOST_SLOWING 2.0
// A tile steps on until the longest of its ranges ends, and the model knows only their mean. So it is a risk
// to have more than one segment in a tile, and each adds to it.
#define RAGGED_SLOWING 0.15
#define SLOWING_BY_SEGMENT 0.003
// Dots need two more launches to be balanced, and a briefer kernel would lose too much to those.
#define LEAST_SEARCHES_APART 10

typedef struct {
  const Setting *setting;
  Context *context;
  const Nest *nest; // as it is without offsets
  bool by_offsets;
  Segments segments;
  Expr *length, *stretch; // of each; the index that counts them

  // Set by build_totals.
  Nest *totals;
  Expr *owner;       // the read of the segment that covers a stretch, or of -1
  Table states;      // from each fold to the reads of its states in a stretch
  Expr *first, *end; // of the stretches that a segment covers whole
} Balancer;

typedef struct {
  Nest *totals, *nest; // both NULL if this way is not open
  Nest *owners;        // runs last, or is NULL
  int granule;         // if not 0, tiles of the reduced index must divide it
} Balancing;

typedef struct {
  Balancing within; // the nest merges the totals itself
  // A dot's sums and buffers leave no room for that. So the nest leaves out the segments that have totals,
  // and a last kernel writes their results.
  Balancing apart;
  bool is_asked;
} Balancings;

static Expr *in_range(Context *context, Expr *first, Expr *index, Expr *end) {
  return expr_and(context, expr_at_most(context, first, index), expr_less(context, index, end));
}

// A range of the reduced index where the condition holds, and else an empty one that widens no tile's.
static Expr *range_if(const Balancer *balancer, Expr *condition, Expr *first, Expr *end) {
  Context *context = balancer->context;
  return in_range(context, expr_select(context, condition, first, balancer->segments.index->symbol->extent),
                  balancer->segments.index, expr_select(context, condition, end, expr_integer(context, 0)));
}

static Expr *start_of(const Balancer *balancer, Expr *stretch) {
  return expr_multiply(balancer->context, stretch, balancer->length);
}

static Expr *stretch_at(const Balancer *balancer, Expr *position) {
  return expr_binary(balancer->context, OP_FLOOR_DIVIDE, position, balancer->length);
}

// What `e` is for that segment.
static Expr *of_segment(const Balancer *balancer, Expr *e, Expr *segment) {
  return expr_replace(balancer->context, e, balancer->segments.segment, segment);
}

// The last segment that starts by `position`, among several times as many as are typical. Even where the
// starts are in no order, the answer never falls as the position rises.
static Expr *search_starts(const Balancer *balancer, Expr *position) {
  Context *context = balancer->context;
  Expr *segment = balancer->segments.segment, *found = expr_integer(context, 0);
  int64_t step = 1;
  while (step < typical_length(balancer->setting, segment))
    step *= SEARCH_WAYS;
  for (Expr *from = found; step > 0; step /= SEARCH_WAYS, from = found)
    for (int way = 1; way < SEARCH_WAYS; way++) {
      Expr *probe = expr_add(context, from, expr_integer(context, way * step));
      Expr *has_started = expr_and(
          context, expr_less(context, probe, segment->symbol->extent),
          expr_at_most(context, of_segment(balancer, balancer->segments.span.first, probe), position));
      found = expr_select(context, has_started, probe, found);
    }
  return found;
}

// Writes a value of each stretch, and returns the read of it.
static Expr *store_total(Balancer *balancer, Expr *value) {
  Context *context = balancer->context;
  Exprs indices = exprs_of(context, balancer->stretch);
  exprs_add_all(context, &indices, value->free);
  return store_state(context, balancer->setting->program, balancer->totals, balancer->nest->writes.items,
                     "stretch", indices, value);
}

// Gives the writes the indices of the widest.
static void share_indices(Context *context, Nest *totals) {
  Exprs all = {0};
  EACH (write, totals->writes)
    all = write->indices.count >= all.count ? write->indices : all;
  EACH (write, totals->writes)
    if (exprs_within(write->indices, all))
      widen_write(context, write, all);
}

// The fold's states over that range in place of its own.
static Exprs terms_where(const Balancer *balancer, const Fold *fold, Expr *range) {
  Context *context = balancer->context;
  return fold_values(context, fold,
                     expr_and(context, range, segment_filter(context, &balancer->segments, fold)));
}

// The first kernel finds the owner of each stretch and reduces it. With `only_if_alone`, a stretch has no
// owner if the segment before reaches into it too.
static void build_totals(Balancer *balancer, bool only_if_alone) {
  Context *context = balancer->context;
  Span span = balancer->segments.span;
  Expr *first = start_of(balancer, balancer->stretch), *end = expr_add(context, first, balancer->length),
       *found = search_starts(balancer, first);
  Expr *covers = expr_and(context, expr_at_most(context, of_segment(balancer, span.first, found), first),
                          expr_at_most(context, end, of_segment(balancer, span.end, found)));
  Expr *previous_end =
      of_segment(balancer, span.end, expr_subtract(context, found, expr_integer(context, 1)));
  if (only_if_alone)
    covers = expr_and(context, covers, expr_at_most(context, previous_end, first));
  balancer->totals = NEW(context, Nest);
  balancer->totals->sporadic = balancer->stretch;
  balancer->owner = store_total(balancer, expr_select(context, covers, found, expr_integer(context, -1)));
  balancer->owner->tensor->type = TYPE_I32;
  EACH (fold, balancer->segments.folds) {
    Exprs *reads = TABLE_RECORD(context, &balancer->states, *fold, Exprs);
    EACH (state, terms_where(balancer, *fold, range_if(balancer, covers, first, end)))
      PUSH(context, *reads, store_total(balancer, of_segment(balancer, *state, found)));
  }
  share_indices(context, balancer->totals);
  balancer->first = expr_ceil_divide(context, span.first, balancer->length);
  balancer->end = stretch_at(balancer, span.end);
}

static Expr *owner_of(const Balancer *balancer, Expr *stretch) {
  return expr_replace(balancer->context, balancer->owner, balancer->stretch, stretch);
}

static Expr *is_owned(const Balancer *balancer, Expr *position) {
  return expr_at_most(balancer->context, expr_integer(balancer->context, 0),
                      owner_of(balancer, stretch_at(balancer, position)));
}

// The reduced index serves to count stretches too, so that a schedule needs no other.
static Exprs totals_where(const Balancer *balancer, const Fold *fold, Expr *condition) {
  Context *context = balancer->context;
  const Exprs *totals = table_get(&balancer->states, fold);
  Exprs reads = exprs_replace(context, *totals, balancer->stretch, balancer->segments.index);
  return fold_merge_along(context, fold, reads, balancer->segments.index, condition);
}

static Expr *is_owner(const Balancer *balancer, Expr *stretch) {
  return expr_equal(balancer->context, owner_of(balancer, stretch), balancer->segments.segment);
}

// The search never goes back, so the owner of the first stretch and the last owns all between.
static Expr *owns_its_stretches(const Balancer *balancer) {
  Context *context = balancer->context;
  Expr *owns = expr_and(context, is_owner(balancer, balancer->first),
                        is_owner(balancer, expr_subtract(context, balancer->end, expr_integer(context, 1))));
  return expr_and(context, expr_less(context, balancer->first, balancer->end), owns);
}

static Expr *cuts_owned_stretch(const Balancer *balancer, Expr *position) {
  Expr *edge = start_of(balancer, stretch_at(balancer, position));
  return expr_and(balancer->context, expr_less(balancer->context, edge, position),
                  is_owned(balancer, position));
}

static Expr *cuts_at_an_end(const Balancer *balancer) {
  Span span = balancer->segments.span;
  return expr_or(balancer->context, cuts_owned_stretch(balancer, span.first),
                 cuts_owned_stretch(balancer, span.end));
}

// One loop serves all the segments of a tile, so it can skip a stretch only by a test that they share:
// whether it has an owner. Totals make up for that, and a last loop for the ends that overlap an owner. Where
// terms depend on the segment, totals serve their owner alone, and the last loop does more for the others.
static Exprs balanced_in_common(const Balancer *balancer, const Fold *fold) {
  Context *context = balancer->context;
  Span span = balancer->segments.span;
  Expr *index = balancer->segments.index, *stretch = stretch_at(balancer, index), *end = balancer->end;
  Expr *is_free = expr_not(context, is_owned(balancer, index)), *overlaps = cuts_at_an_end(balancer);
  if (balancer->segments.have_own_terms) {
    end = expr_select(context, owns_its_stretches(balancer), end, balancer->first);
    overlaps = expr_or(context, overlaps, expr_less(context, end, balancer->end));
  }
  Expr *is_left = expr_and(context, is_owned(balancer, index),
                           expr_not(context, in_range(context, balancer->first, stretch, end)));
  Exprs unowned = fold_values(context, fold, expr_and(context, fold->condition, is_free));
  Exprs left = terms_where(balancer, fold,
                           expr_and(context, range_if(balancer, overlaps, span.first, span.end), is_left));
  Exprs parts[] = {unowned, totals_where(balancer, fold, in_range(context, balancer->first, index, end)),
                   left};
  return fold_merge(context, fold, parts, COUNT_OF(parts));
}

// Merges the totals and the tail of a segment for which `owns` holds with the terms in the range `head`.
static Exprs around_totals(const Balancer *balancer, const Fold *fold, Expr *owns, Expr *head) {
  Exprs tail =
      terms_where(balancer, fold,
                  range_if(balancer, owns, start_of(balancer, balancer->end), balancer->segments.span.end));
  Exprs middle = totals_where(balancer, fold, range_if(balancer, owns, balancer->first, balancer->end));
  Exprs parts[] = {terms_where(balancer, fold, head), middle, tail};
  return fold_merge(balancer->context, fold, parts, COUNT_OF(parts));
}

// Each segment walks its own head and tail.
static Exprs balanced_by_offsets(const Balancer *balancer, const Fold *fold) {
  Context *context = balancer->context;
  Span span = balancer->segments.span;
  Expr *owns = owns_its_stretches(balancer),
       *head_end = expr_select(context, owns, start_of(balancer, balancer->first), span.end);
  return around_totals(balancer, fold, owns,
                       in_range(context, span.first, balancer->segments.index, head_end));
}

// Owners count as empty, for a last kernel to mend. The further test lets in every point of the range. But a
// loop that several segments share can skip an owner's stretches by it, unless one of them reaches in there.
static Exprs short_alone(const Balancer *balancer, const Fold *fold) {
  Context *context = balancer->context;
  Span span = balancer->segments.span;
  Expr *is_short = expr_not(context, owns_its_stretches(balancer));
  Expr *range = range_if(balancer, is_short, span.first, span.end);
  if (balancer->by_offsets)
    return terms_where(balancer, fold, range);
  Expr *index = balancer->segments.index, *is_long = expr_less(context, balancer->first, balancer->end);
  Expr *intrudes = expr_and(context, is_short, expr_or(context, is_long, cuts_at_an_end(balancer)));
  Expr *reach = expr_select(context, intrudes, span.end, expr_integer(context, 0));
  Expr *is_needed =
      expr_or(context, expr_not(context, is_owned(balancer, index)), expr_less(context, index, reach));
  return terms_where(balancer, fold, expr_and(context, range, is_needed));
}

// The last kernel has a row for each stretch, and the first of an owner's does its work.
static Expr *leads_here(const Balancer *balancer) {
  Context *context = balancer->context;
  return expr_and(context, owns_its_stretches(balancer),
                  expr_equal(context, balancer->first, balancer->stretch));
}

static Exprs long_alone(const Balancer *balancer, const Fold *fold) {
  Expr *leads = leads_here(balancer), *head_end = start_of(balancer, balancer->first);
  return around_totals(balancer, fold, leads,
                       range_if(balancer, leads, balancer->segments.span.first, head_end));
}

// The typical points of the widest state, for one segment.
static double row_points(const Balancer *balancer) {
  double most = 1;
  EACH (fold, balancer->segments.folds)
    EACH (state, (*fold)->states) {
      double row = 1;
      EACH (index, state->node->free)
        if (!expr_uses(balancer->segments.span.first, *index))
          row *= fmax((double)typical_length(balancer->setting, *index), 1);
      most = fmax(most, row);
    }
  return most;
}

// Into few enough that looking at all takes one wave of warps, since a block still walks up to two for a
// segment. False if they are typically too few to be worth a search.
static bool cut_stretches(Balancer *balancer, double least_length) {
  Context *context = balancer->context;
  double row = row_points(balancer),
         points = (double)typical_length(balancer->setting, balancer->segments.index), length = 1;
  points *= fmax(row / WARP_POINTS, 1) / (WAVE_WARPS * balancer->setting->target->card.processors);
  least_length = fmax(least_length, LEAST_POINTS / fmin(row, LEAST_POINTS / SHORTEST_STRETCH));
  while (length < fmin(fmax(points, least_length), LONGEST_STRETCH))
    length *= 2;
  balancer->length = expr_integer(context, (int64_t)length);
  balancer->stretch =
      expr_index(context, unused_name(context, nest_indices(context, balancer->nest), "stretch"),
                 expr_ceil_divide(context, balancer->segments.index->symbol->extent, balancer->length));
  return typical_length(balancer->setting, balancer->stretch) >= FEWEST_STRETCHES;
}

// The nest with other values for the states of its segments.
static Nest *with_states(const Balancer *balancer, Exprs (*states_of)(const Balancer *, const Fold *)) {
  Context *context = balancer->context;
  Exprs reductions = {0}, values = {0};
  EACH (fold, balancer->segments.folds) {
    PUSH_ALL(context, reductions, fold_nodes(context, *fold));
    PUSH_ALL(context, values, states_of(balancer, *fold));
  }
  return nest_substitute(context, balancer->nest, reductions, values);
}

static Balancing balanced_within(Balancer balancer) {
  build_totals(&balancer, false);
  Nest *nest = balancer.by_offsets
                   ? offset_nest(balancer.context, with_states(&balancer, balanced_by_offsets))
                   : with_states(&balancer, balanced_in_common);
  return (Balancing){balancer.totals, .nest = nest};
}

// A wrong result can be written over only if nothing has built on it.
static bool can_be_mended(const Balancer *balancer) {
  EACH (write, balancer->nest->writes)
    if (write->adds || write->tensor->complaint || write->tensor->is_updated ||
        !CONTAINS(write->indices, balancer->segments.segment) || expr_holds(write->value, OP_SCAN) ||
        !expr_is_true(write->condition))
      return false;
  return true;
}

// Does the writes of the owners again, with a row for each stretch.
static Nest *owners_nest(const Balancer *balancer) {
  Context *context = balancer->context;
  Expr *segment = balancer->segments.segment;
  Expr *owner = expr_binary(context, OP_MAX, balancer->owner, expr_integer(context, 0));
  Nest *owners = with_states(balancer, long_alone);
  EACH (write, owners->writes) {
    write->indices = exprs_replace(context, write->indices, segment, balancer->stretch);
    write->condition = leads_here(balancer);
  }
  owners->sporadic = balancer->stretch;
  return nest_substitute(context, owners, exprs_of(context, segment), exprs_of(context, owner));
}

static Balancing balanced_apart(Balancer balancer, bool is_asked) {
  double length = (double)typical_length(balancer.setting, balancer.segments.index);
  EACH (index, balancer.segments.span.first->free)
    length /= fmax((double)typical_length(balancer.setting, *index), 1);
  bool pays = cut_stretches(&balancer, SEGMENTS_TO_A_STRETCH * length) && length >= SHORTEST_SEGMENT_APART;
  if (!(pays || is_asked) || !can_be_mended(&balancer))
    return (Balancing){0};
  build_totals(&balancer, true);
  Nest *nest = with_states(&balancer, short_alone);
  return (Balancing){balancer.totals, balancer.by_offsets ? offset_nest(balancer.context, nest) : nest,
                     owners_nest(&balancer), balancer.by_offsets ? 0 : (int)balancer.length->integer};
}

// The axis of segments that dots run along, or -1.
static int dotted_segments(const Geometry *geometry) {
  EACH (site, geometry->survey->sites)
    EACH (range, site->ranges)
      if (range->is_loaded && has_axis(geometry->dotted, range->axis))
        return range->axis;
  return -1;
}

// The way that suits the tiles, or NULL if it is not open or not worth its launches.
static const Balancing *balancing_for(const Balancings *ways, const Geometry *geometry, double us) {
  if (dotted_segments(geometry) < 0)
    return ways->within.nest ? &ways->within : NULL;
  bool is_worth = ways->is_asked || us >= LEAST_SEARCHES_APART * SEARCH_US;
  return is_worth && ways->apart.nest ? &ways->apart : NULL;
}

// Whether its dots take tiles that may lie in two stretches, and so can skip none.
static bool straddles(const Balancing *balancing, const Geometry *geometry) {
  int axis = dotted_segments(geometry);
  return axis >= 0 && balancing->granule % geometry->choice->sizes[axis] != 0;
}

// Only the parts of a split share a long segment. Tiles with dots hold so many segments that they are split
// only where each block has as much to do.
static double risk_unbalanced_us(const Formed *formed, const Geometry *geometry, double us) {
  (void)formed;
  double processors = geometry->setting->target->card.processors;
  bool is_shared = dotted_segments(geometry) >= 0 || geometry->parts >= processors;
  return is_shared ? 0 : us * fmin(SKEW * processors / geometry->parts, MOST_SLOWING);
}

static double risk_balanced_us(const Formed *formed, const Geometry *geometry, double us) {
  const Balancing *balancing = balancing_for(formed->state, geometry, us);
  double segments = tile_points(geometry, geometry->survey->ragged),
         risk = segments > 1 ? us * (RAGGED_SLOWING + SLOWING_BY_SEGMENT * segments) : 0;
  return balancing && straddles(balancing, geometry) ? us * MOST_SLOWING : geometry->dotted ? 0 : risk;
}

static void balance_to_suit(const Formed *formed, const Geometry *geometry, double us, Kernels *kernels) {
  Context *context = geometry->setting->context;
  const Balancing *balancing = balancing_for(formed->state, geometry, us);
  if (!balancing || straddles(balancing, geometry))
    return;
  Nest *totals = balancing->totals, *owners = balancing->owners;
  kernels->usual = kernels->nest;
  kernels->nest = balancing->nest;
  kernels->before = nests_joined(context, kernels->before, (Nests){&totals, 1, 1});
  kernels->after = nests_joined(context, kernels->after, (Nests){&owners, owners != NULL, 1});
  kernels->uses = uses_with(context, kernels->uses, (FormUse){"balance", .number = 1});
}

// Unless it is asked for, segments count only where there is typically enough data for one to hold up the
// rest.
void balance_form(const FormRequest *request, const Formed *from, FormedList *list) {
  const Setting *setting = request->setting;
  Balancer balancer = {setting, setting->context, from->ranged,
                       .by_offsets = form_use(from->kernels.uses, "offsets")};
  if (!(balancer.by_offsets || has_sliding_range(from->survey)) || !setting->target->splitting ||
      !setting->memory->assumes_layout || form_use(from->kernels.uses, "split"))
    return;
  balancer.segments = find_segments(setting->context, from->ranged);
  if (!balancer.segments.folds.count || !(cut_stretches(&balancer, 1) || request->is_asked))
    return;
  PUSH(setting->context, *list, *from);
  LAST(*list).risk_us = risk_unbalanced_us;
  if (from->fixed.part >= 0 || balancer.segments.rereads)
    return;
  bool has_dots = false;
  EACH (item, from->survey->items)
    has_dots |= item->contraction != NULL;
  Balancings *ways = NEW(setting->context, Balancings);
  *ways = (Balancings){balanced_within(balancer), .is_asked = request->is_asked};
  if (has_dots)
    ways->apart = balanced_apart(balancer, request->is_asked);
  LAST(*list).risk_us = risk_balanced_us;
  LAST(*list).realise = balance_to_suit;
  LAST(*list).state = ways;
}
