#include "passes/forms/stretches.h"

#include "passes/forms/split.h"
#include "passes/normal/merge.h"
#include "passes/normal/terms.h"

// Each step of the search loads all but one of so many starts at once.
#define SEARCH_WAYS 4

static Expr *integer(const Balancer *balancer, int64_t value) {
  return expr_integer(balancer->context, value);
}

static Expr *at_most(Context *context, Expr *a, Expr *b) {
  return expr_binary(context, OP_LESS_EQUAL, a, b);
}

Expr *in_range(Context *context, Expr *first, Expr *index, Expr *end) {
  return expr_and(context, at_most(context, first, index), expr_less(context, index, end));
}

Expr *range_if(const Balancer *balancer, Expr *condition, Expr *first, Expr *end) {
  Context *context = balancer->context;
  return in_range(context, expr_select(context, condition, first, balancer->segments.index->symbol->extent),
                  balancer->segments.index, expr_select(context, condition, end, integer(balancer, 0)));
}

Expr *start_of(const Balancer *balancer, Expr *stretch) {
  return expr_multiply(balancer->context, stretch, balancer->length);
}

Expr *of_segment(const Balancer *balancer, Expr *e, Expr *segment) {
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

Exprs terms_where(const Balancer *balancer, const Fold *fold, Expr *range) {
  Context *context = balancer->context;
  return fold_part(context, fold,
                   expr_and(context, range, segment_filter(context, &balancer->segments, fold)));
}

void build_totals(Balancer *balancer, const Write *like, bool only_if_alone) {
  Context *context = balancer->context;
  Span span = balancer->segments.span;
  Folds folds = balancer->segments.folds;
  Expr *first = start_of(balancer, balancer->stretch), *end = expr_add(context, first, balancer->length),
       *found = search_starts(balancer, first);
  Expr *covers = expr_and(context, at_most(context, of_segment(balancer, span.first, found), first),
                          at_most(context, end, of_segment(balancer, span.end, found)));
  Expr *previous_end = of_segment(balancer, span.end, expr_subtract(context, found, integer(balancer, 1)));
  if (only_if_alone)
    covers = expr_and(context, covers, at_most(context, previous_end, first));
  balancer->totals = NEW(context, Nest);
  balancer->totals->sporadic = balancer->stretch;
  balancer->owner = store_total(balancer, like, expr_select(context, covers, found, integer(balancer, -1)));
  balancer->owner->tensor->type = TYPE_I32;
  Exprs *reads = balancer->states = NEW_ARRAY(context, Exprs, folds.count);
  for (int k = 0; k < folds.count; k++) {
    Exprs states = terms_where(balancer, folds.items[k], range_if(balancer, covers, first, end));
    EACH (state, states)
      PUSH(context, reads[k], store_total(balancer, like, of_segment(balancer, *state, found)));
  }
  share_indices(context, balancer->totals);
}

Expr *stretch_at(const Balancer *balancer, Expr *position) {
  return expr_binary(balancer->context, OP_FLOOR_DIVIDE, position, balancer->length);
}

Expr *owner_of(const Balancer *balancer, Expr *stretch) {
  return expr_replace(balancer->context, balancer->owner, balancer->stretch, stretch);
}

Expr *is_owned(const Balancer *balancer, Expr *position) {
  return at_most(balancer->context, integer(balancer, 0), owner_of(balancer, stretch_at(balancer, position)));
}
