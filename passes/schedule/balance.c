#include "passes/schedule/balance.h"

#include "passes/algebra/ready.h"
#include "passes/algebra/split.h"
#include "passes/algebra/terms.h"
#include "passes/schedule/span.h"
#include "passes/tile/contraction.h"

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
  Exprs reductions;
  Expr *index, *segment; // that is reduced; that only the ends depend on
  Span span;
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
  return within(context, expr_select(context, condition, first, balancer->index->symbol->extent),
                balancer->index, expr_select(context, condition, end, integer(balancer, 0)));
}

static Expr *start_of(const Balancer *balancer, Expr *stretch) {
  return expr_multiply(balancer->context, stretch, balancer->length);
}

// The one index that the ends use and nothing else of the reduction does, or NULL.
static Expr *segment_index(Expr *reduction, Span span) {
  Expr *found = NULL;
  EACH (index, reduction->free) {
    if (!expr_is_index(*index))
      return NULL;
    if (expr_uses(reduce_term(reduction), *index) || expr_uses(span.rest, *index))
      continue;
    if (!found || expr_uses(span.first, *index))
      found = *index;
  }
  return found && expr_uses(span.first, found) ? found : NULL;
}

// False if the reduction runs over segments that cannot be shared, or over others than those before it.
static bool note_reduction(Balancer *balancer, const Nest *nest, Expr *reduction) {
  Context *context = balancer->context;
  Exprs indices = reduce_indices(reduction);
  EACH (index, indices) {
    Span span = span_of(context, reduction, *index);
    if (!clamp_loaded_span(context, &span, *index))
      continue;
    Expr *segment = segment_index(reduction, span);
    bool is_like = !balancer->index || (balancer->index == *index && balancer->segment == segment &&
                                        balancer->span.first == span.first && balancer->span.end == span.end);
    if (!segment || !is_like || indices.count > 1 || reduction->free.count > MAX_RANK ||
        nodes_of_op(context, reduction, OP_SCAN).count || contraction_of(balancer->setting, nest, reduction))
      return false;
    balancer->index = *index;
    balancer->segment = segment;
    balancer->span = span;
    PUSH(context, balancer->reductions, reduction);
  }
  return true;
}

static Expr *of_segment(const Balancer *balancer, Expr *e, Expr *segment) {
  return expr_replace(balancer->context, e, balancer->segment, segment);
}

static Expr *search_step(const Balancer *balancer, Expr *position, Expr *from, int64_t step) {
  Context *context = balancer->context;
  Expr *found = from;
  for (int way = 1; way < SEARCH_WAYS; way++) {
    Expr *probe = expr_add(context, from, integer(balancer, way * step));
    Expr *has_started =
        expr_and(context, expr_less(context, probe, balancer->segment->symbol->extent),
                 at_most(context, of_segment(balancer, balancer->span.first, probe), position));
    found = expr_select(context, has_started, probe, found);
  }
  return found;
}

// The last segment that starts by `position`, among several times as many as are typical. Even where the
// starts are in no order, the answer never falls as the position rises.
static Expr *search_starts(const Balancer *balancer, Expr *position) {
  int64_t count =
              typical_value(balancer->context, balancer->setting->typical, balancer->segment->symbol->extent),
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

// Only an index of every write can go to the grid, so the owners are written at the first point of the rest.
static void share_indices(Context *context, Write *owners, const Write *totals) {
  Exprs own = owners->indices;
  owners->indices = totals->indices;
  EACH (index, totals->indices)
    if (exprs_find(own, *index) < 0)
      owners->condition =
          expr_and(context, owners->condition, expr_less(context, *index, expr_integer(context, 1)));
}

// Returns the read of each reduction's totals.
static Exprs build_totals(Balancer *balancer, const Write *like) {
  Context *context = balancer->context;
  Expr *first = start_of(balancer, balancer->stretch), *end = expr_add(context, first, balancer->length),
       *found = search_starts(balancer, first);
  Expr *covers = expr_and(context, at_most(context, of_segment(balancer, balancer->span.first, found), first),
                          at_most(context, end, of_segment(balancer, balancer->span.end, found)));
  balancer->totals = NEW(context, Nest);
  balancer->totals->is_mostly_idle = true;
  balancer->owner = store_total(balancer, like, expr_select(context, covers, found, integer(balancer, -1)));
  balancer->owner->tensor->type = TYPE_I32;
  Expr *range = range_if(balancer, covers, first, end);
  Exprs reads = {0};
  EACH (reduction, balancer->reductions) {
    Expr *condition = expr_and(context, range, span_of(context, *reduction, balancer->index).rest);
    PUSH(context, reads,
         store_total(balancer, like,
                     expr_reduce(context, (*reduction)->reducer, reduce_indices(*reduction), condition,
                                 reduce_term(*reduction))));
  }
  share_indices(context, &balancer->totals->writes.items[0], &LAST(balancer->totals->writes));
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

// One segment's reduction, and the stretches that it covers whole.
typedef struct {
  const Balancer *balancer;
  Expr *reduction, *totals;
  Expr *first, *end;
} Segment;

static Expr *terms_where(Segment segment, Expr *condition) {
  Context *context = segment.balancer->context;
  Expr *reduction = segment.reduction, *rest = span_of(context, reduction, segment.balancer->index).rest;
  return expr_reduce(context, reduction->reducer, reduce_indices(reduction),
                     expr_and(context, condition, rest), reduce_term(reduction));
}

// The reduced index serves to count stretches too, so that a schedule needs no other.
static Expr *totals_where(Segment segment, Expr *condition) {
  const Balancer *balancer = segment.balancer;
  return expr_reduce(balancer->context, segment.reduction->reducer, reduce_indices(segment.reduction),
                     condition,
                     expr_replace(balancer->context, segment.totals, balancer->stretch, balancer->index));
}

static Expr *joined(Segment segment, Expr *a, Expr *b, Expr *c) {
  Context *context = segment.balancer->context;
  Reducer reducer = segment.reduction->reducer;
  return reducer_combine(context, reducer, reducer_combine(context, reducer, a, b), c);
}

static Expr *cuts_owned_stretch(const Balancer *balancer, Expr *position) {
  Expr *edge = start_of(balancer, stretch_at(balancer, position));
  return expr_and(balancer->context, expr_less(balancer->context, edge, position),
                  is_owned(balancer, position));
}

// One loop serves all the segments of a tile, so it can skip a stretch only by a test that they share:
// whether it has an owner. Totals make up for that, and a last loop for the ends that overlap an owner.
static Expr *balanced_in_common(Segment segment) {
  const Balancer *balancer = segment.balancer;
  Context *context = balancer->context;
  Span span = balancer->span;
  Expr *index = balancer->index,
       *is_free = expr_less(context, owner_of(balancer, stretch_at(balancer, index)), integer(balancer, 0));
  Expr *overlaps = expr_binary(context, OP_OR, cuts_owned_stretch(balancer, span.first),
                               cuts_owned_stretch(balancer, span.end));
  Expr *is_end =
      expr_unary(context, OP_NOT, within(context, segment.first, stretch_at(balancer, index), segment.end));
  Expr *is_left = expr_and(context, is_owned(balancer, index), is_end);
  Expr *unowned = expr_reduce(context, segment.reduction->reducer, reduce_indices(segment.reduction),
                              expr_and(context, reduce_condition(segment.reduction), is_free),
                              reduce_term(segment.reduction));
  return joined(
      segment, unowned, totals_where(segment, within(context, segment.first, index, segment.end)),
      terms_where(segment, expr_and(context, range_if(balancer, overlaps, span.first, span.end), is_left)));
}

static Expr *is_owner(const Balancer *balancer, Expr *stretch) {
  return expr_binary(balancer->context, OP_EQUAL, owner_of(balancer, stretch), balancer->segment);
}

// Each segment walks its own head and tail. The search never goes back, so the owner of the first stretch and
// the last owns all between.
static Expr *balanced_by_offsets(Segment segment) {
  const Balancer *balancer = segment.balancer;
  Context *context = balancer->context;
  Span span = balancer->span;
  Expr *owns = expr_and(context, is_owner(balancer, segment.first),
                        is_owner(balancer, expr_subtract(context, segment.end, integer(balancer, 1))));
  owns = expr_and(context, expr_less(context, segment.first, segment.end), owns);
  Expr *head = expr_select(context, owns, start_of(balancer, segment.first), span.end);
  return joined(segment, terms_where(segment, within(context, span.first, balancer->index, head)),
                totals_where(segment, range_if(balancer, owns, segment.first, segment.end)),
                terms_where(segment, range_if(balancer, owns, start_of(balancer, segment.end), span.end)));
}

// Few enough that looking at all takes one wave of warps, since a block still walks up to two for a segment.
static int64_t stretch_length(const Balancer *balancer) {
  const Setting *setting = balancer->setting;
  double row = 1, length = 1;
  EACH (index, LAST(balancer->reductions)->free)
    if (!expr_uses(balancer->span.first, *index))
      row *= (double)larger(typical_value(setting->context, setting->typical, (*index)->symbol->extent), 1);
  double points = (double)typical_value(setting->context, setting->typical, balancer->index->symbol->extent);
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

Balanced balance_nest(const Setting *setting, const Nest *nest, bool by_offsets) {
  Context *context = setting->context;
  Balancer balancer = {.setting = setting, .context = context};
  Exprs nodes = nest_nodes(context, nest), outer = nest_outer_reductions(context, nest);
  EACH (node, nodes)
    if ((*node)->op == OP_REDUCE && !note_reduction(&balancer, nest, *node))
      return (Balanced){0};
  if (!balancer.index || nest->step || !exprs_within(balancer.reductions, outer))
    return (Balanced){0};
  Expr *extent = balancer.index->symbol->extent;
  balancer.length = integer(&balancer, stretch_length(&balancer));
  balancer.stretch = expr_index(context, unused_name(context, nest_indices(context, nest), "stretch"),
                                expr_ceil_divide(context, extent, balancer.length));
  Exprs totals = build_totals(&balancer, &nest->writes.items[0]);
  Replacements replacements = {.from = balancer.reductions};
  for (int i = 0; i < totals.count; i++) {
    Segment segment = {&balancer, balancer.reductions.items[i], totals.items[i],
                       expr_ceil_divide(context, balancer.span.first, balancer.length),
                       stretch_at(&balancer, balancer.span.end)};
    PUSH(context, replacements.to, (by_offsets ? balanced_by_offsets : balanced_in_common)(segment));
  }
  return (Balanced){balancer.totals, nest_map(context, nest, replace_all, &replacements),
                    typical_value(context, setting->typical, balancer.stretch->symbol->extent) >=
                        FEWEST_STRETCHES};
}
