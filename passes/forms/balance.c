#include "passes/forms/balance.h"

#include "passes/forms/offsets.h"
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

typedef struct {
  const Setting *setting;
  Context *context;
  Segments segments;
  Expr *length, *stretch; // of each; the index that counts them

  // Set by build_totals.
  Nest *totals;
  Expr *owner;   // the read of the segment that covers a stretch, or of -1
  Exprs *states; // for each fold, the reads of its states in a stretch
} Balancer;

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

// What `e` is for that segment.
static Expr *of_segment(const Balancer *balancer, Expr *e, Expr *segment) {
  return expr_replace(balancer->context, e, balancer->segments.segment, segment);
}

static Expr *search_step(const Balancer *balancer, Expr *position, Expr *from, int64_t step) {
  Context *context = balancer->context;
  Expr *found = from;
  for (int way = 1; way < SEARCH_WAYS; way++) {
    Expr *probe = expr_add(context, from, expr_integer(context, way * step));
    Expr *has_started =
        expr_and(context, expr_less(context, probe, balancer->segments.segment->symbol->extent),
                 expr_at_most(context, of_segment(balancer, balancer->segments.span.first, probe), position));
    found = expr_select(context, has_started, probe, found);
  }
  return found;
}

// The last segment that starts by `position`, among several times as many as are typical. Even where the
// starts are in no order, the answer never falls as the position rises.
static Expr *search_starts(const Balancer *balancer, Expr *position) {
  int64_t count = typical_value(balancer->context, balancer->setting->typical,
                                balancer->segments.segment->symbol->extent),
          step = 1;
  Expr *found = expr_integer(balancer->context, 0);
  while (step < count)
    step *= SEARCH_WAYS;
  for (; step > 0; step /= SEARCH_WAYS)
    found = search_step(balancer, position, found, step);
  return found;
}

// Writes a value of each stretch, and returns the read of it.
static Expr *store_total(Balancer *balancer, const Write *like, Expr *value) {
  Context *context = balancer->context;
  Exprs indices = exprs_of(context, balancer->stretch);
  exprs_add_all(context, &indices, value->free);
  return store_state(context, balancer->setting->program, balancer->totals, like, "stretch", indices, value);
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
  return fold_part(context, fold,
                   expr_and(context, range, segment_filter(context, &balancer->segments, fold)));
}

// The first kernel finds the owner of each stretch and reduces it. Its tensors are named after `like`. With
// `only_if_alone`, a stretch has no owner if the segment before reaches into it too.
static void build_totals(Balancer *balancer, const Write *like, bool only_if_alone) {
  Context *context = balancer->context;
  Span span = balancer->segments.span;
  Folds folds = balancer->segments.folds;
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
  balancer->owner =
      store_total(balancer, like, expr_select(context, covers, found, expr_integer(context, -1)));
  balancer->owner->tensor->type = TYPE_I32;
  Exprs *reads = balancer->states = NEW_ARRAY(context, Exprs, folds.count);
  for (int k = 0; k < folds.count; k++) {
    Exprs states = terms_where(balancer, folds.items[k], range_if(balancer, covers, first, end));
    EACH (state, states)
      PUSH(context, reads[k], store_total(balancer, like, of_segment(balancer, *state, found)));
  }
  share_indices(context, balancer->totals);
}

static Expr *stretch_at(const Balancer *balancer, Expr *position) {
  return expr_binary(balancer->context, OP_FLOOR_DIVIDE, position, balancer->length);
}

static Expr *owner_of(const Balancer *balancer, Expr *stretch) {
  return expr_replace(balancer->context, balancer->owner, balancer->stretch, stretch);
}

static Expr *is_owned(const Balancer *balancer, Expr *position) {
  return expr_at_most(balancer->context, expr_integer(balancer->context, 0),
                      owner_of(balancer, stretch_at(balancer, position)));
}

// One segment's fold, and the stretches that it covers whole.
typedef struct {
  const Balancer *balancer;
  const Fold *fold;
  Exprs totals;
  Expr *first, *end;
} Segment;

// The reduced index serves to count stretches too, so that a schedule needs no other.
static Exprs totals_where(Segment segment, Expr *condition) {
  const Balancer *balancer = segment.balancer;
  Context *context = balancer->context;
  Exprs reads = exprs_replace(context, segment.totals, balancer->stretch, balancer->segments.index);
  return fold_merge_along(context, segment.fold, reads, balancer->segments.index, condition);
}

static Expr *is_owner(const Balancer *balancer, Expr *stretch) {
  return expr_equal(balancer->context, owner_of(balancer, stretch), balancer->segments.segment);
}

// The search never goes back, so the owner of the first stretch and the last owns all between.
static Expr *owns_its_stretches(Segment segment) {
  const Balancer *balancer = segment.balancer;
  Context *context = balancer->context;
  Expr *owns = expr_and(context, is_owner(balancer, segment.first),
                        is_owner(balancer, expr_subtract(context, segment.end, expr_integer(context, 1))));
  return expr_and(context, expr_less(context, segment.first, segment.end), owns);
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

static Expr *is_in_free_stretch(const Balancer *balancer) {
  return expr_less(balancer->context, owner_of(balancer, stretch_at(balancer, balancer->segments.index)),
                   expr_integer(balancer->context, 0));
}

// One loop serves all the segments of a tile, so it can skip a stretch only by a test that they share:
// whether it has an owner. Totals make up for that, and a last loop for the ends that overlap an owner. Where
// terms depend on the segment, totals serve their owner alone, and the last loop does more for the others.
static Exprs balanced_in_common(Segment segment) {
  const Balancer *balancer = segment.balancer;
  const Segments *segments = &balancer->segments;
  Context *context = balancer->context;
  Span span = segments->span;
  Expr *index = segments->index, *stretch = stretch_at(balancer, index), *end = segment.end;
  Expr *is_free = is_in_free_stretch(balancer), *overlaps = cuts_at_an_end(balancer);
  if (terms_use(context, segments, segments->segment)) {
    end = expr_select(context, owns_its_stretches(segment), end, segment.first);
    overlaps = expr_or(context, overlaps, expr_less(context, end, segment.end));
  }
  Expr *is_left = expr_and(context, is_owned(balancer, index),
                           expr_not(context, in_range(context, segment.first, stretch, end)));
  Exprs unowned = fold_part(context, segment.fold, expr_and(context, segment.fold->condition, is_free));
  Exprs left = terms_where(balancer, segment.fold,
                           expr_and(context, range_if(balancer, overlaps, span.first, span.end), is_left));
  Exprs parts[] = {unowned, totals_where(segment, in_range(context, segment.first, index, end)), left};
  return fold_merge(context, segment.fold, parts, COUNT_OF(parts));
}

// Merges the totals and the tail of a segment for which `owns` holds with the terms in the range `head`.
static Exprs around_totals(Segment segment, Expr *owns, Expr *head) {
  const Balancer *balancer = segment.balancer;
  Exprs tail =
      terms_where(balancer, segment.fold,
                  range_if(balancer, owns, start_of(balancer, segment.end), balancer->segments.span.end));
  Exprs middle = totals_where(segment, range_if(balancer, owns, segment.first, segment.end));
  Exprs parts[] = {terms_where(balancer, segment.fold, head), middle, tail};
  return fold_merge(balancer->context, segment.fold, parts, COUNT_OF(parts));
}

// Each segment walks its own head and tail.
static Exprs balanced_by_offsets(Segment segment) {
  const Balancer *balancer = segment.balancer;
  Context *context = balancer->context;
  Span span = balancer->segments.span;
  Expr *owns = owns_its_stretches(segment),
       *head_end = expr_select(context, owns, start_of(balancer, segment.first), span.end);
  return around_totals(segment, owns, in_range(context, span.first, balancer->segments.index, head_end));
}

static Expr *range_unless_owner(Segment segment) {
  Span span = segment.balancer->segments.span;
  Expr *is_short = expr_not(segment.balancer->context, owns_its_stretches(segment));
  return range_if(segment.balancer, is_short, span.first, span.end);
}

// Owners count as empty, for a last kernel to mend.
static Exprs short_by_offsets(Segment segment) {
  return terms_where(segment.balancer, segment.fold, range_unless_owner(segment));
}

// The further test lets in every point of the range. But a loop that several segments share can skip an
// owner's stretches by it, unless one of them reaches in there.
static Exprs short_in_common(Segment segment) {
  const Balancer *balancer = segment.balancer;
  Context *context = balancer->context;
  Expr *is_long = expr_less(context, segment.first, segment.end);
  Expr *intrudes = expr_and(context, expr_not(context, owns_its_stretches(segment)),
                            expr_or(context, is_long, cuts_at_an_end(balancer)));
  Expr *reach = expr_select(context, intrudes, balancer->segments.span.end, expr_integer(context, 0));
  Expr *is_needed =
      expr_or(context, is_in_free_stretch(balancer), expr_less(context, balancer->segments.index, reach));
  return terms_where(balancer, segment.fold, expr_and(context, range_unless_owner(segment), is_needed));
}

// The last kernel has a row for each stretch, and the first of an owner's does its work.
static Expr *leads_here(Segment segment) {
  Context *context = segment.balancer->context;
  return expr_and(context, owns_its_stretches(segment),
                  expr_equal(context, segment.first, segment.balancer->stretch));
}

static Exprs long_alone(Segment segment) {
  const Balancer *balancer = segment.balancer;
  Expr *leads = leads_here(segment);
  return around_totals(
      segment, leads,
      range_if(balancer, leads, balancer->segments.span.first, start_of(balancer, segment.first)));
}

static double typical_extent(const Balancer *balancer, const Expr *index) {
  return (double)typical_value(balancer->context, balancer->setting->typical, index->symbol->extent);
}

// The typical points of the widest state, for one segment.
static double row_points(const Balancer *balancer) {
  double most = 1;
  EACH (fold, balancer->segments.folds)
    EACH (state, (*fold)->states) {
      double row = 1;
      EACH (index, state->reduction->free)
        if (!expr_uses(balancer->segments.span.first, *index))
          row *= fmax(typical_extent(balancer, *index), 1);
      most = fmax(most, row);
    }
  return most;
}

// Few enough that looking at all takes one wave of warps, since a block still walks up to two for a segment.
static int64_t stretch_length(const Balancer *balancer, double least) {
  double row = row_points(balancer), points = typical_extent(balancer, balancer->segments.index), length = 1;
  points *= fmax(row / WARP_POINTS, 1) / (WAVE_WARPS * balancer->setting->target->processors);
  least = fmax(least, LEAST_POINTS / fmin(row, LEAST_POINTS / SHORTEST_STRETCH));
  while (length < fmin(fmax(points, least), LONGEST_STRETCH))
    length *= 2;
  return (int64_t)length;
}

// False if they are typically too few to be worth a search.
static bool cut_stretches(Balancer *balancer, const Nest *nest, double least_length) {
  Context *context = balancer->context;
  balancer->length = expr_integer(context, stretch_length(balancer, least_length));
  balancer->stretch =
      expr_index(context, unused_name(context, nest_indices(context, nest), "stretch"),
                 expr_ceil_divide(context, balancer->segments.index->symbol->extent, balancer->length));
  return typical_extent(balancer, balancer->stretch) >= FEWEST_STRETCHES;
}

static Segment segment_of(const Balancer *balancer, int fold) {
  Span span = balancer->segments.span;
  return (Segment){balancer, balancer->segments.folds.items[fold], balancer->states[fold],
                   expr_ceil_divide(balancer->context, span.first, balancer->length),
                   stretch_at(balancer, span.end)};
}

// The nest with other values for the states of its segments.
static Nest *with_states(const Balancer *balancer, const Nest *nest, Exprs (*states_of)(Segment)) {
  Context *context = balancer->context;
  Exprs reductions = {0}, values = {0};
  for (int i = 0; i < balancer->segments.folds.count; i++) {
    Segment segment = segment_of(balancer, i);
    EACH (state, segment.fold->states)
      PUSH(context, reductions, state->reduction);
    PUSH_ALL(context, values, states_of(segment));
  }
  return nest_substitute(context, nest, reductions, values);
}

static Balancing balanced_within(Balancer balancer, const Nest *nest, bool by_offsets) {
  build_totals(&balancer, &nest->writes.items[0], false);
  Nest *balanced = with_states(&balancer, nest, by_offsets ? balanced_by_offsets : balanced_in_common);
  return (Balancing){.totals = balancer.totals,
                     .nest = by_offsets ? offset_nest(balancer.context, balanced) : balanced};
}

// A wrong result can be written over only if nothing has built on it.
static bool can_be_mended(const Balancer *balancer, const Nest *nest) {
  EACH (write, nest->writes)
    if (write->adds || write->tensor->complaint ||
        exprs_find(write->indices, balancer->segments.segment) < 0 ||
        nodes_of_op(balancer->context, write->value, OP_SCAN).count || !expr_is_true(write->condition))
      return false;
  return true;
}

// Does the writes of the owners again, with a row for each stretch.
static Nest *owners_nest(const Balancer *balancer, const Nest *nest) {
  Context *context = balancer->context;
  Expr *segment = balancer->segments.segment;
  Expr *owner = expr_binary(context, OP_MAX, balancer->owner, expr_integer(context, 0));
  Nest *owners = with_states(balancer, nest, long_alone);
  EACH (write, owners->writes) {
    write->indices = exprs_replace(context, write->indices, segment, balancer->stretch);
    write->condition = leads_here(segment_of(balancer, 0));
  }
  owners->sporadic = balancer->stretch;
  return nest_substitute(context, owners, exprs_of(context, segment), exprs_of(context, owner));
}

static Balancing balanced_apart(Balancer balancer, const Nest *nest, bool by_offsets, bool is_wanted) {
  double length = typical_extent(&balancer, balancer.segments.index);
  EACH (index, balancer.segments.span.first->free)
    length /= fmax(typical_extent(&balancer, *index), 1);
  bool pays =
      cut_stretches(&balancer, nest, SEGMENTS_TO_A_STRETCH * length) && length >= SHORTEST_SEGMENT_APART;
  if (!(pays || is_wanted) || !can_be_mended(&balancer, nest))
    return (Balancing){0};
  build_totals(&balancer, &nest->writes.items[0], true);
  Nest *short_ones = with_states(&balancer, nest, by_offsets ? short_by_offsets : short_in_common);
  return (Balancing){balancer.totals, by_offsets ? offset_nest(balancer.context, short_ones) : short_ones,
                     owners_nest(&balancer, nest), by_offsets ? 0 : (int)balancer.length->integer};
}

Balanced balance_nest(const Setting *setting, const Nest *nest, bool by_offsets, bool is_wanted,
                      bool has_dots) {
  Context *context = setting->context;
  Balancer balancer = {.setting = setting, .context = context, .segments = find_segments(context, nest)};
  if (!balancer.segments.folds.count || !(cut_stretches(&balancer, nest, 1) || is_wanted))
    return (Balanced){0};
  if (balancer.segments.rereads)
    return (Balanced){.rereads = true};
  Balanced balanced = {.within = balanced_within(balancer, nest, by_offsets)};
  if (has_dots)
    balanced.apart = balanced_apart(balancer, nest, by_offsets, is_wanted);
  return balanced;
}
