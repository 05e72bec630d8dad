#include "passes/forms/strips.h"

#include "ir/tile/tile.h"
#include "passes/forms/split.h"
#include "passes/normal/terms.h"

// Each step of the search loads all but one of so many starts at once.
#define SEARCH_WAYS 4

// What a kernel stores for each point of `strip`.
typedef struct {
  Expr *strip;
  Nest *nest;
  Table summaries; // from each fold to the reads of them, one for each state
} Totals;

typedef struct {
  Strips strips;
  Context *context;
  Span span;
  Expr *segment, *length;
  Expr *first, *end; // of the strips whose first points lie in a segment

  // Set by find_owners: reads of what it stores for each point of `strip`.
  Expr *strip, *owner; // -1 if there is none
  Expr *terms, *head;  // how many points it takes, and how many of those lie before its first
  Expr *strips_owned;  // by its owner, if it is the first of those; else 0. Only for a merge apart
  Expr *stand_in;      // see stand_in_of. Only where levels are joined

  Totals lower, upper;
} Cutter;

static Expr *in_range(Context *context, Expr *first, Expr *index, Expr *end) {
  return expr_and(context, expr_at_most(context, first, index), expr_less(context, index, end));
}

static Expr *zero_unless(Context *context, Expr *condition, Expr *value) {
  return expr_select(context, condition, value, expr_integer(context, 0));
}

static Expr *is_positive(Context *context, Expr *e) {
  return expr_less(context, expr_integer(context, 0), e);
}

static Expr *of_segment(const Cutter *cutter, Expr *e, Expr *segment) {
  return expr_replace(cutter->context, e, cutter->segment, segment);
}

static Expr *of_strip(const Cutter *cutter, Expr *e, Expr *strip) {
  return expr_replace(cutter->context, e, cutter->strip, strip);
}

static Expr *new_index(const Cutter *cutter, const char *name, Expr *extent) {
  Context *context = cutter->context;
  return expr_index(context, unused_name(context, nest_indices(context, cutter->strips.nest), name), extent);
}

static Cutter cutter_for(Strips strips) {
  Context *context = strips.setting->context;
  Cutter cutter = {strips, context, strips.segments.span, strips.segments.segment,
                   .length = expr_integer(context, strips.length)};
  cutter.first = expr_ceil_divide(context, cutter.span.first, cutter.length);
  cutter.end = expr_ceil_divide(context, cutter.span.end, cutter.length);
  cutter.strip = new_index(&cutter, "strip",
                           expr_ceil_divide(context, strips.segments.index->symbol->extent, cutter.length));
  return cutter;
}

// Writes a value of each strip, and returns the read of it.
static Expr *store_along(const Cutter *cutter, Nest *nest, const char *word, Expr *strip, Expr *value) {
  Context *context = cutter->context;
  Exprs indices = exprs_of(context, strip);
  exprs_add_all(context, &indices, value->free);
  return store_state(context, cutter->strips.setting->program, nest, cutter->strips.nest->writes.items, word,
                     indices, value);
}

// The last segment that starts by `position`, among several times as many as are typical. Even where the
// starts are in no order, the answer never falls as the position rises.
static Expr *search_starts(const Cutter *cutter, Expr *position) {
  Context *context = cutter->context;
  Expr *found = expr_integer(context, 0);
  int64_t step = 1;
  while (step < typical_length(cutter->strips.setting, cutter->segment))
    step *= SEARCH_WAYS;
  for (Expr *from = found; step > 0; step /= SEARCH_WAYS, from = found)
    for (int way = 1; way < SEARCH_WAYS; way++) {
      Expr *probe = expr_add(context, from, expr_integer(context, way * step));
      Expr *start = of_segment(cutter, cutter->strips.segments.start, probe);
      Expr *has_started = expr_and(context, expr_less(context, probe, cutter->segment->symbol->extent),
                                   expr_at_most(context, start, position));
      found = expr_select(context, has_started, probe, found);
    }
  return found;
}

static Expr *is_long(const Cutter *cutter) {
  Context *context = cutter->context;
  return expr_less(context, expr_add(context, cutter->span.first, cutter->length), cutter->span.end);
}

// The totals of one level that an owner merges.
typedef struct {
  const Totals *totals;
  Expr *first, *end; // its strips
  Expr *most;        // that those can be
} Level;
typedef VECTOR(Level) Levels;

// An owner takes the totals of the first level as far as the next strip of the second.
static Levels levels_between(const Cutter *cutter, Expr *first, Expr *end) {
  Context *context = cutter->context;
  Levels levels = {0};
  PUSH(context, levels, (Level){&cutter->lower, first, end, cutter->strip->symbol->extent});
  if (!cutter->strips.fan)
    return levels;
  Expr *fan = expr_integer(context, cutter->strips.fan), *first_above = expr_ceil_divide(context, first, fan);
  levels.items[0].end = expr_binary(context, OP_MIN, end, expr_multiply(context, first_above, fan));
  levels.items[0].most = fan;
  PUSH(context, levels,
       (Level){&cutter->upper, first_above, expr_ceil_divide(context, end, fan),
               expr_ceil_divide(context, cutter->strip->symbol->extent, fan)});
  return levels;
}

// For a strip of a segment: 1 more than the strip of the second level that it stands in for, or else 0.
static Expr *stand_in_of(const Cutter *cutter) {
  Context *context = cutter->context;
  const Level *levels = levels_between(cutter, cutter->first, cutter->end).items;
  Expr *above = expr_add(context, levels[1].first, expr_subtract(context, cutter->strip, levels[0].end));
  return zero_unless(context, in_range(context, levels[1].first, above, levels[1].end),
                     expr_add(context, above, expr_integer(context, 1)));
}

// Stores a word for each strip, which is `value` for the segment that was found.
static Expr *store_column(const Cutter *cutter, Nest *nest, Expr *found, Expr *value) {
  Expr *read = store_along(cutter, nest, "owner", cutter->strip, of_segment(cutter, value, found));
  read->tensor->type = TYPE_I32;
  return read;
}

static Nest *find_owners(Cutter *cutter) {
  Context *context = cutter->context;
  Span span = cutter->span;
  Nest *nest = NEW(context, Nest);
  Expr *point = expr_multiply(context, cutter->strip, cutter->length), *found = search_starts(cutter, point);
  Expr *owns = expr_and(context, is_long(cutter), in_range(context, span.first, point, span.end));
  Expr *leads = expr_and(context, owns, expr_equal(context, cutter->first, cutter->strip));
  Expr *head = zero_unless(context, leads, expr_subtract(context, point, span.first));
  Expr *rest = expr_binary(context, OP_MIN, expr_subtract(context, span.end, point), cutter->length);
  cutter->owner = store_column(cutter, nest, found,
                               expr_select(context, owns, cutter->segment, expr_integer(context, -1)));
  cutter->terms =
      store_column(cutter, nest, found, zero_unless(context, owns, expr_add(context, head, rest)));
  cutter->head = store_column(cutter, nest, found, head);
  if (cutter->strips.merges_apart)
    cutter->strips_owned = store_column(
        cutter, nest, found, zero_unless(context, leads, expr_subtract(context, cutter->end, cutter->strip)));
  else if (cutter->strips.fan && cutter->strips.joins_levels)
    cutter->stand_in = store_column(cutter, nest, found, zero_unless(context, owns, stand_in_of(cutter)));
  return nest;
}

static Expr *is_owned(const Cutter *cutter, Expr *strip) {
  return is_positive(cutter->context, of_strip(cutter, cutter->terms, strip));
}

// The search never goes back, so the owner of the first strip and the last owns all between.
static Expr *hands_over(const Cutter *cutter) {
  Context *context = cutter->context;
  Expr *ends[] = {cutter->first, expr_subtract(context, cutter->end, expr_integer(context, 1))};
  Expr *test = is_long(cutter);
  for (int i = 0; i < COUNT_OF(ends); i++) {
    Expr *owner = of_strip(cutter, cutter->owner, guarded_subscript(context, is_long(cutter), ends[i]));
    test = expr_and(context, test, expr_equal(context, owner, cutter->segment));
  }
  return test;
}

static Totals new_totals(Context *context, Expr *strip) {
  Totals totals = {strip, .nest = NEW(context, Nest)};
  totals.nest->is_standby = true;
  return totals;
}

// Stores the summaries of a fold, and turns them into the reads of that.
static void store_summaries(const Cutter *cutter, Totals *totals, const char *word, const Fold *fold,
                            Summary *summaries) {
  Context *context = cutter->context;
  for (Summary *summary = summaries; summary < summaries + fold->states.count; summary++)
    for (Expr **item = summary->items; item < summary->items + SUMMARY_COUNT; item++) {
      Expr *known = NULL;
      EACH (write, totals->nest->writes)
        known = write->value == *item ? read_of_write(context, write) : known;
      *item = known || !*item ? known : store_along(cutter, totals->nest, word, totals->strip, *item);
    }
  table_set(context, &totals->summaries, fold, summaries);
}

// Only where the condition holds, and with the indices of the widest.
static void finish_writes(Context *context, Nest *nest, Expr *condition) {
  Exprs all = {0};
  EACH (write, nest->writes)
    all = write->indices.count >= all.count ? write->indices : all;
  EACH (write, nest->writes) {
    write->condition = condition;
    if (exprs_within(write->indices, all))
      widen_write(context, write, all);
  }
}

// How many runs of that many points hold a strip's head.
static Expr *runs_of_head(const Cutter *cutter, Expr *run) {
  Context *context = cutter->context;
  return expr_ceil_divide(context,
                          expr_clamp(context, cutter->head, expr_integer(context, 0), cutter->length), run);
}

// It starts at a multiple of the run, so perhaps a few points before the head.
static Cut cut_for_owner(const Cutter *cutter) {
  Context *context = cutter->context;
  const Strips *strips = &cutter->strips;
  Expr *index = strips->segments.index, *run = expr_integer(context, strips->run);
  Expr *runs = expr_multiply(context, cutter->strip, expr_integer(context, strips->length / strips->run));
  runs = expr_binary(context, OP_MAX, expr_subtract(context, runs, runs_of_head(cutter, run)),
                     expr_integer(context, 0));
  Expr *inner = expr_index(context, index->symbol->name, expr_integer(context, 2 * strips->length));
  return (Cut){index, cutter->strip, inner, expr_add(context, expr_multiply(context, runs, run), inner)};
}

// Whether a point of that cut is the owner's. The test of the first few is no bound, lest the loop be taken
// for one over segments again.
static Expr *is_taken(const Cutter *cutter, Expr *inner) {
  Context *context = cutter->context;
  Expr *run = expr_integer(context, cutter->strips.run), *zero = expr_integer(context, 0);
  Expr *before =
      expr_binary(context, OP_MODULO,
                  expr_subtract(context, zero, expr_clamp(context, cutter->head, zero, cutter->length)), run);
  Expr *end = expr_add(context, expr_clamp(context, cutter->terms, zero, inner->symbol->extent), before);
  return expr_and(context, expr_less(context, inner, end),
                  expr_at_most(context, before, expr_binary(context, OP_MIN, inner, run)));
}

static Totals reduce_strips(const Cutter *cutter) {
  Context *context = cutter->context;
  const Strips *strips = &cutter->strips;
  Totals totals = new_totals(context, cutter->strip);
  Cut cut = cut_for_owner(cutter);
  Merger merger = {context, strips->setting->program, strips->nest, .cut = cut};
  EACH (fold, strips->segments.folds) {
    Fold *part = fold_in_part(context, *fold, cut);
    Expr *filter = segment_filter(context, &strips->segments, *fold);
    part->condition = expr_and(context, is_taken(cutter, cut.inner),
                               expr_replace(context, filter, cut.index, cut.position));
    Summary *summaries = fold_summaries(&merger, part);
    for (Summary *summary = summaries; summary < summaries + part->states.count; summary++)
      for (Expr **item = summary->items; item < summary->items + SUMMARY_COUNT; item++)
        *item = *item ? of_segment(cutter, *item, cutter->owner) : NULL;
    store_summaries(cutter, &totals, "strip", *fold, summaries);
  }
  finish_writes(context, totals.nest, is_owned(cutter, cutter->strip));
  totals.nest->is_busy = strips->are_typical;
  return totals;
}

// What the totals hold of a fold at the subscript `strip`. A tile is loaded whole, so the guard must keep it
// from strips that were not written.
static Summary *summaries_at(Context *context, const Totals *totals, const Fold *fold, Expr *guard,
                             Expr *strip) {
  const Summary *stored = table_get(&totals->summaries, fold);
  Summary *summaries = NEW_ARRAY(context, Summary, fold->states.count);
  strip = guarded_subscript(context, guard, strip);
  for (int k = 0; k < fold->states.count; k++)
    for (int i = 0; i < SUMMARY_COUNT; i++)
      summaries[k].items[i] =
          stored[k].items[i] ? expr_replace(context, stored[k].items[i], totals->strip, strip) : NULL;
  return summaries;
}

static Exprs values_at(Context *context, const Totals *totals, const Fold *fold, Expr *guard, Expr *strip) {
  const Summary *summaries = summaries_at(context, totals, fold, guard, strip);
  Exprs values = {0};
  for (int k = 0; k < fold->states.count; k++)
    PUSH(context, values, summaries[k].items[SUMMARY_VALUE]);
  return values;
}

// The fold's states over the totals from `first` on that the merger lets in.
static Exprs merge_totals(Merger *merger, const Totals *totals, const Fold *fold, Expr *first) {
  Context *context = merger->context;
  Expr *strip = expr_add(context, first, merger->cut.part);
  return fold_merge_summaries(merger, fold, summaries_at(context, totals, fold, merger->has_part, strip));
}

static Merger merger_along(const Cutter *cutter, Expr *part) {
  return (Merger){cutter->context, cutter->strips.setting->program, cutter->strips.nest, .cut.part = part};
}

static Summary *summaries_of(Context *context, Exprs values) {
  Summary *summaries = NEW_ARRAY(context, Summary, values.count);
  for (int k = 0; k < values.count; k++)
    summaries[k].items[SUMMARY_VALUE] = values.items[k];
  return summaries;
}

// A strip of the second level has the owner of its first total, and takes those that have the same.
static Totals reduce_totals(const Cutter *cutter, const Totals *lower) {
  Context *context = cutter->context;
  Expr *fan = expr_integer(context, cutter->strips.fan), *count = cutter->strip->symbol->extent;
  Totals totals = new_totals(context, new_index(cutter, "strip", expr_ceil_divide(context, count, fan)));
  Merger merger = merger_along(cutter, new_index(cutter, "total", fan));
  Expr *first = expr_multiply(context, totals.strip, fan), *strip = expr_add(context, first, merger.cut.part);
  merger.has_part = expr_and(
      context, is_owned(cutter, strip),
      expr_equal(context, of_strip(cutter, cutter->owner, strip), of_strip(cutter, cutter->owner, first)));
  EACH (fold, cutter->strips.segments.folds)
    store_summaries(cutter, &totals, "strips", *fold,
                    summaries_of(context, merge_totals(&merger, lower, *fold, first)));
  finish_writes(context, totals.nest, is_owned(cutter, first));
  return totals;
}

// A range of the index where the condition holds, and else an empty one that widens no tile's.
static Expr *range_if(Context *context, Expr *condition, Expr *first, Expr *index, Expr *end) {
  return in_range(context, expr_select(context, condition, first, index->symbol->extent), index,
                  zero_unless(context, condition, end));
}

static Exprs state_nodes(const Cutter *cutter) {
  Exprs nodes = {0};
  EACH (fold, cutter->strips.segments.folds)
    PUSH_ALL(cutter->context, nodes, fold_nodes(cutter->context, *fold));
  return nodes;
}

// The fold's states, where an owner is empty.
static Exprs without_owners(const Cutter *cutter, const Fold *fold) {
  Context *context = cutter->context;
  const Segments *segments = &cutter->strips.segments;
  Expr *range = range_if(context, expr_not(context, hands_over(cutter)), cutter->span.first, segments->index,
                         cutter->span.end);
  return fold_values(context, fold, expr_and(context, range, segment_filter(context, segments, fold)));
}

// An owner's states over the totals from `first` up to `end`, which are read at the reduced index. That
// serves to count strips too, so that a schedule needs no other.
static Exprs totals_between(const Cutter *cutter, const Fold *fold, Exprs totals, Expr *first, Expr *end) {
  Expr *index = cutter->strips.segments.index;
  return fold_merge_along(cutter->context, fold, totals, index,
                          range_if(cutter->context, hands_over(cutter), first, index, end));
}

// The totals of the second level stand in for as many of an owner's strips as follow those of the first.
static Exprs both_levels_at_once(const Cutter *cutter, const Fold *fold, Levels levels) {
  Context *context = cutter->context;
  Expr *index = cutter->strips.segments.index, *above = of_strip(cutter, cutter->stand_in, index);
  Expr *stands_in = is_positive(context, above),
       *count = expr_subtract(context, LAST(levels).end, LAST(levels).first);
  Exprs totals = values_at(context, &cutter->lower, fold, is_owned(cutter, index), index);
  Exprs upper = values_at(context, &cutter->upper, fold, stands_in,
                          expr_subtract(context, above, expr_integer(context, 1)));
  for (int k = 0; k < totals.count; k++)
    totals.items[k] = expr_select(context, stands_in, upper.items[k], totals.items[k]);
  return totals_between(cutter, fold, totals, cutter->first, expr_add(context, levels.items[0].end, count));
}

static Exprs with_totals(const Cutter *cutter, const Fold *fold) {
  Context *context = cutter->context;
  Expr *index = cutter->strips.segments.index;
  Levels levels = levels_between(cutter, cutter->first, cutter->end);
  VECTOR(Exprs) parts = {0};
  PUSH(context, parts, without_owners(cutter, fold));
  if (cutter->stand_in)
    PUSH(context, parts, both_levels_at_once(cutter, fold, levels));
  for (int i = 0; i < levels.count && !cutter->stand_in; i++) {
    const Level *level = &levels.items[i];
    Expr *is_written =
        is_owned(cutter, expr_multiply(context, index, expr_integer(context, i ? cutter->strips.fan : 1)));
    Exprs totals = values_at(context, level->totals, fold, is_written, index);
    PUSH(context, parts, totals_between(cutter, fold, totals, level->first, level->end));
  }
  return fold_merge(context, fold, parts.items, parts.count);
}

// A wrong result can be written over only if nothing has built on it.
bool can_merge_apart(const Strips *strips) {
  EACH (write, strips->nest->writes)
    if (write->adds || write->tensor->complaint || write->tensor->is_updated ||
        !CONTAINS(write->indices, strips->segments.segment) || expr_holds(write->value, OP_SCAN) ||
        !expr_is_true(write->condition))
      return false;
  return true;
}

// What hands_over is for the strip's owner, if the strip is its first.
static Expr *leads_here(const Cutter *cutter) {
  Context *context = cutter->context;
  Expr *end = expr_add(context, cutter->strip, cutter->strips_owned);
  Expr *last_owner = of_strip(cutter, cutter->owner, expr_subtract(context, end, expr_integer(context, 1)));
  return expr_and(context, is_positive(context, cutter->strips_owned),
                  expr_equal(context, last_owner, cutter->owner));
}

// The states of all the folds, for the owner whose first strip this is.
static Exprs merged_at_first_strip(const Cutter *cutter) {
  Context *context = cutter->context;
  Levels levels =
      levels_between(cutter, cutter->strip, expr_add(context, cutter->strip, cutter->strips_owned));
  Merger mergers[2];
  for (int i = 0; i < levels.count; i++) {
    const Level *level = &levels.items[i];
    Expr *part = new_index(cutter, i ? "total_above" : "total", level->most);
    mergers[i] = merger_along(cutter, part);
    mergers[i].has_part = range_if(context, leads_here(cutter), expr_integer(context, 0), part,
                                   expr_subtract(context, level->end, level->first));
  }
  Exprs values = {0};
  EACH (fold, cutter->strips.segments.folds) {
    Exprs parts[2];
    for (int i = 0; i < levels.count; i++)
      parts[i] = merge_totals(&mergers[i], levels.items[i].totals, *fold, levels.items[i].first);
    PUSH_ALL(context, values, levels.count > 1 ? fold_merge(context, *fold, parts, levels.count) : parts[0]);
  }
  return values;
}

// Does the writes of the owners again, each at its first strip.
static Nest *mending_nest(const Cutter *cutter) {
  Context *context = cutter->context;
  Nest *nest =
      nest_substitute(context, cutter->strips.nest, state_nodes(cutter), merged_at_first_strip(cutter));
  EACH (write, nest->writes) {
    write->indices = exprs_replace(context, write->indices, cutter->segment, cutter->strip);
    write->condition = leads_here(cutter);
  }
  nest->is_standby = true;
  Expr *owner = expr_binary(context, OP_MAX, cutter->owner, expr_integer(context, 0));
  return nest_substitute(context, nest, exprs_of(context, cutter->segment), exprs_of(context, owner));
}

Kernels cut_into_strips(Strips strips) {
  Cutter cutter = cutter_for(strips);
  Context *context = cutter.context;
  Kernels kernels = {0};
  Nest *owners = find_owners(&cutter);
  PUSH(context, kernels.before, owners);
  cutter.lower = reduce_strips(&cutter);
  PUSH(context, kernels.before, cutter.lower.nest);
  if (strips.fan) {
    cutter.upper = reduce_totals(&cutter, &cutter.lower);
    PUSH(context, kernels.before, cutter.upper.nest);
  }
  if (strips.merges_apart)
    PUSH(context, kernels.after, mending_nest(&cutter));
  Exprs values = {0};
  EACH (fold, strips.segments.folds)
    PUSH_ALL(context, values, (strips.merges_apart ? without_owners : with_totals)(&cutter, *fold));
  Nest *nest = nest_substitute(context, strips.nest, state_nodes(&cutter), values);
  nest->has_gaps = true;
  kernels.nest = nest;
  return kernels;
}
