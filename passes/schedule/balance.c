#include "passes/schedule/balance.h"

#include "passes/algebra/merge.h"
#include "passes/algebra/split.h"
#include "passes/algebra/terms.h"
#include "passes/schedule/offsets.h"
#include "passes/schedule/segments.h"

#include <math.h>

#define LEAST_POINTS 1024.0 // of a stretch, over all the other indices of its terms
#define SHORTEST_STRETCH 64
#define LONGEST_STRETCH 65536
#define FEWEST_STRETCHES 64
#define WAVE_WARPS 64   // of a multiprocessor
#define WARP_POINTS 128 // of a row
// Each step of the search loads all but one of so many starts at once.
#define SEARCH_WAYS 4

typedef struct {
  const Setting *setting;
  Context *context;
  Segments segments;
  Expr *length, *stretch; // of each; the index that counts them
  Expr *owner;            // the read of the segment that covers a stretch, or of -1
  Nest *totals;
} Balancer;

static Expr *integer(const Balancer *balancer, int64_t value) {
  return expr_integer(balancer->context, value);
}

static Expr *at_most(Context *context, Expr *a, Expr *b) {
  return expr_binary(context, OP_LESS_EQUAL, a, b);
}

static Expr *within(Context *context, Expr *first, Expr *index, Expr *end) {
  return expr_and(context, at_most(context, first, index), expr_less(context, index, end));
}

// A range where the condition holds, and else an empty one that widens no tile's.
static Expr *range_if(const Balancer *balancer, Expr *condition, Expr *first, Expr *end) {
  Context *context = balancer->context;
  return within(context, expr_select(context, condition, first, balancer->segments.index->symbol->extent),
                balancer->segments.index, expr_select(context, condition, end, integer(balancer, 0)));
}

static Expr *start_of(const Balancer *balancer, Expr *stretch) {
  return expr_multiply(balancer->context, stretch, balancer->length);
}

static Expr *of_segment(const Balancer *balancer, Expr *e, Expr *segment) {
  return expr_replace(balancer->context, e, balancer->segments.segment, segment);
}

static Expr *search_step(const Balancer *balancer, Expr *position, Expr *from, int64_t step) {
  Context *context = balancer->context;
  Expr *found = from;
  for (int way = 1; way < SEARCH_WAYS; way++) {
    Expr *probe = expr_add(context, from, integer(balancer, way * step));
    Expr *has_started =
        expr_and(context, expr_less(context, probe, balancer->segments.segment->symbol->extent),
                 at_most(context, of_segment(balancer, balancer->segments.span.first, probe), position));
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
  Expr *found = integer(balancer, 0);
  while (step < count)
    step *= SEARCH_WAYS;
  for (; step > 0; step /= SEARCH_WAYS)
    found = search_step(balancer, position, found, step);
  return found;
}

// Writes a value of each stretch, and returns the read of it.
static Expr *store_total(Balancer *balancer, const Write *like, Expr *value) {
  Context *context = balancer->context;
  Exprs indices = {0};
  PUSH(context, indices, balancer->stretch);
  EACH (index, value->free)
    exprs_add_once(context, &indices, *index);
  const char *name =
      format_string(context, "%s.stretch%d", like->tensor->name, balancer->totals->writes.count);
  Write write = state_write(context, balancer->setting->program, name, indices, value);
  write.place = like->place;
  PUSH(context, balancer->totals->writes, write);
  return expr_read(context, write.tensor, write.subscripts.items);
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

static Exprs terms_where(const Balancer *balancer, const Fold *fold, Expr *range) {
  Context *context = balancer->context;
  return fold_part(context, fold,
                   expr_and(context, range, segment_filter(context, &balancer->segments, fold)));
}

// Returns, for each fold, the reads of its states in a stretch.
static Exprs *build_totals(Balancer *balancer, const Write *like) {
  Context *context = balancer->context;
  Span span = balancer->segments.span;
  Folds folds = balancer->segments.folds;
  Expr *first = start_of(balancer, balancer->stretch), *end = expr_add(context, first, balancer->length),
       *found = search_starts(balancer, first);
  Expr *covers = expr_and(context, at_most(context, of_segment(balancer, span.first, found), first),
                          at_most(context, end, of_segment(balancer, span.end, found)));
  balancer->totals = NEW(context, Nest);
  balancer->totals->is_mostly_idle = true;
  balancer->owner = store_total(balancer, like, expr_select(context, covers, found, integer(balancer, -1)));
  balancer->owner->tensor->type = TYPE_I32;
  Exprs *reads = NEW_ARRAY(context, Exprs, folds.count);
  for (int k = 0; k < folds.count; k++) {
    Exprs states = terms_where(balancer, folds.items[k], range_if(balancer, covers, first, end));
    EACH (state, states)
      PUSH(context, reads[k], store_total(balancer, like, of_segment(balancer, *state, found)));
  }
  share_indices(context, balancer->totals);
  return reads;
}

static Expr *stretch_at(const Balancer *balancer, Expr *position) {
  return expr_binary(balancer->context, OP_FLOOR_DIVIDE, position, balancer->length);
}

static Expr *owner_of(const Balancer *balancer, Expr *stretch) {
  return expr_replace(balancer->context, balancer->owner, balancer->stretch, stretch);
}

static Expr *is_owned(const Balancer *balancer, Expr *position) {
  return at_most(balancer->context, integer(balancer, 0), owner_of(balancer, stretch_at(balancer, position)));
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
                        is_owner(balancer, expr_subtract(context, segment.end, integer(balancer, 1))));
  return expr_and(context, expr_less(context, segment.first, segment.end), owns);
}

static Expr *cuts_owned_stretch(const Balancer *balancer, Expr *position) {
  Expr *edge = start_of(balancer, stretch_at(balancer, position));
  return expr_and(balancer->context, expr_less(balancer->context, edge, position),
                  is_owned(balancer, position));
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
  Expr *is_free = expr_less(context, owner_of(balancer, stretch), integer(balancer, 0));
  Expr *overlaps = expr_binary(context, OP_OR, cuts_owned_stretch(balancer, span.first),
                               cuts_owned_stretch(balancer, span.end));
  if (terms_use(context, segments, segments->segment)) {
    end = expr_select(context, owns_its_stretches(segment), end, segment.first);
    overlaps = expr_binary(context, OP_OR, overlaps, expr_less(context, end, segment.end));
  }
  Expr *is_left = expr_and(context, is_owned(balancer, index),
                           expr_unary(context, OP_NOT, within(context, segment.first, stretch, end)));
  Exprs unowned = fold_part(context, segment.fold, expr_and(context, segment.fold->condition, is_free));
  Exprs left = terms_where(balancer, segment.fold,
                           expr_and(context, range_if(balancer, overlaps, span.first, span.end), is_left));
  Exprs parts[] = {unowned, totals_where(segment, within(context, segment.first, index, end)), left};
  return fold_merge(context, segment.fold, parts, COUNT_OF(parts));
}

// Each segment walks its own head and tail.
static Exprs balanced_by_offsets(Segment segment) {
  const Balancer *balancer = segment.balancer;
  Context *context = balancer->context;
  Span span = balancer->segments.span;
  Expr *owns = owns_its_stretches(segment),
       *head_end = expr_select(context, owns, start_of(balancer, segment.first), span.end);
  Exprs tail = terms_where(balancer, segment.fold,
                           range_if(balancer, owns, start_of(balancer, segment.end), span.end));
  Exprs middle = totals_where(segment, range_if(balancer, owns, segment.first, segment.end));
  Exprs head =
      terms_where(balancer, segment.fold, within(context, span.first, balancer->segments.index, head_end));
  Exprs parts[] = {head, middle, tail};
  return fold_merge(context, segment.fold, parts, COUNT_OF(parts));
}

// The typical points of the widest state, for one segment.
static double row_points(const Balancer *balancer) {
  const Setting *setting = balancer->setting;
  double most = 1;
  EACH (fold, balancer->segments.folds)
    EACH (state, (*fold)->states) {
      double row = 1;
      EACH (index, state->reduction->free)
        if (!expr_uses(balancer->segments.span.first, *index))
          row *=
              (double)larger(typical_value(setting->context, setting->typical, (*index)->symbol->extent), 1);
      most = fmax(most, row);
    }
  return most;
}

// Few enough that looking at all takes one wave of warps, since a block still walks up to two for a segment.
static int64_t stretch_length(const Balancer *balancer) {
  const Setting *setting = balancer->setting;
  double row = row_points(balancer), length = 1;
  double points =
      (double)typical_value(setting->context, setting->typical, balancer->segments.index->symbol->extent);
  points *= fmax(row / WARP_POINTS, 1) / (WAVE_WARPS * setting->target->processors);
  while (length <
         fmin(fmax(points, LEAST_POINTS / fmin(row, LEAST_POINTS / SHORTEST_STRETCH)), LONGEST_STRETCH))
    length *= 2;
  return (int64_t)length;
}

typedef struct {
  Exprs from, to;
} Replacements;

static Expr *replace_all(Context *context, Expr *e, void *state) {
  const Replacements *replacements = state;
  return expr_substitute(context, e, replacements->from, replacements->to);
}

static Nest *with_totals(const Balancer *balancer, const Nest *nest, const Exprs *totals, bool by_offsets) {
  Context *context = balancer->context;
  Span span = balancer->segments.span;
  Replacements replacements = {0};
  for (int i = 0; i < balancer->segments.folds.count; i++) {
    Segment segment = {balancer, balancer->segments.folds.items[i], totals[i],
                       expr_ceil_divide(context, span.first, balancer->length),
                       stretch_at(balancer, span.end)};
    Exprs values = (by_offsets ? balanced_by_offsets : balanced_in_common)(segment);
    for (int k = 0; k < values.count; k++) {
      PUSH(context, replacements.from, segment.fold->states.items[k].reduction);
      PUSH(context, replacements.to, values.items[k]);
    }
  }
  Nest *balanced = nest_map(context, nest, replace_all, &replacements);
  return by_offsets ? offset_nest(context, balanced) : balanced;
}

Balanced balance_nest(const Setting *setting, const Nest *nest, bool by_offsets, bool is_wanted) {
  Context *context = setting->context;
  Balancer balancer = {.setting = setting, .context = context, .segments = find_segments(context, nest)};
  if (!balancer.segments.folds.count)
    return (Balanced){0};
  Expr *extent = balancer.segments.index->symbol->extent;
  balancer.length = integer(&balancer, stretch_length(&balancer));
  balancer.stretch = expr_index(context, unused_name(context, nest_indices(context, nest), "stretch"),
                                expr_ceil_divide(context, extent, balancer.length));
  if (!is_wanted &&
      typical_value(context, setting->typical, balancer.stretch->symbol->extent) < FEWEST_STRETCHES)
    return (Balanced){0};
  if (balancer.segments.rereads)
    return (Balanced){.rereads = true};
  const Exprs *totals = build_totals(&balancer, &nest->writes.items[0]);
  return (Balanced){.totals = balancer.totals, .nest = with_totals(&balancer, nest, totals, by_offsets)};
}
