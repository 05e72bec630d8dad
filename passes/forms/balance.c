#include "passes/forms/balance.h"

#include "passes/forms/offsets.h"
#include "passes/forms/stretches.h"
#include "passes/normal/merge.h"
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
  Exprs reads = {0};
  EACH (total, segment.totals)
    PUSH(context, reads, expr_replace(context, *total, balancer->stretch, balancer->segments.index));
  return fold_merge_along(context, segment.fold, reads, balancer->segments.index, condition);
}

static Expr *is_owner(const Balancer *balancer, Expr *stretch) {
  return expr_binary(balancer->context, OP_EQUAL, owner_of(balancer, stretch), balancer->segments.segment);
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
  return expr_binary(balancer->context, OP_OR, cuts_owned_stretch(balancer, span.first),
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
    overlaps = expr_binary(context, OP_OR, overlaps, expr_less(context, end, segment.end));
  }
  Expr *is_left = expr_and(context, is_owned(balancer, index),
                           expr_unary(context, OP_NOT, in_range(context, segment.first, stretch, end)));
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
  Expr *is_short = expr_unary(segment.balancer->context, OP_NOT, owns_its_stretches(segment));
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
  Expr *intrudes = expr_and(context, expr_unary(context, OP_NOT, owns_its_stretches(segment)),
                            expr_binary(context, OP_OR, is_long, cuts_at_an_end(balancer)));
  Expr *reach = expr_select(context, intrudes, balancer->segments.span.end, expr_integer(context, 0));
  Expr *is_needed = expr_binary(context, OP_OR, is_in_free_stretch(balancer),
                                expr_less(context, balancer->segments.index, reach));
  return terms_where(balancer, segment.fold, expr_and(context, range_unless_owner(segment), is_needed));
}

// The last kernel has a row for each stretch, and the first of an owner's does its work.
static Expr *leads_here(Segment segment) {
  Context *context = segment.balancer->context;
  return expr_and(context, owns_its_stretches(segment),
                  expr_binary(context, OP_EQUAL, segment.first, segment.balancer->stretch));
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

typedef struct {
  Exprs from, to;
} Replacements;

static Expr *replace_all(Context *context, Expr *e, void *state) {
  const Replacements *replacements = state;
  return expr_substitute(context, e, replacements->from, replacements->to);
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
  Replacements replacements = {0};
  for (int i = 0; i < balancer->segments.folds.count; i++) {
    Segment segment = segment_of(balancer, i);
    Exprs values = states_of(segment);
    for (int k = 0; k < values.count; k++) {
      PUSH(context, replacements.from, segment.fold->states.items[k].reduction);
      PUSH(context, replacements.to, values.items[k]);
    }
  }
  return nest_map(context, nest, replace_all, &replacements);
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
    Exprs indices = {0};
    EACH (index, write->indices)
      PUSH(context, indices, *index == segment ? balancer->stretch : *index);
    write->indices = indices;
    write->condition = leads_here(segment_of(balancer, 0));
  }
  owners->sporadic = balancer->stretch;
  return nest_map(context, owners, replace_all, &(Replacements){{&segment, 1, 1}, {&owner, 1, 1}});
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
