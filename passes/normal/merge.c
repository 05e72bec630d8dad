#include "passes/normal/merge.h"

#include "passes/normal/products.h"
#include "passes/normal/terms.h"

Cut cut_into(Context *context, Expr *index, Expr *part, Expr *inner) {
  return (Cut){index, part, inner,
               expr_add(context, expr_multiply(context, part, inner->symbol->extent), inner)};
}

Expr *condition_in_part(Context *context, Cut cut, Expr *condition) {
  return expr_and(context, expr_less(context, cut.position, cut.index->symbol->extent),
                  expr_replace(context, condition, cut.index, cut.position));
}

static Fold *fold_copy(Context *context, const Fold *fold) {
  Fold *copy = NEW(context, Fold);
  *copy = (Fold){fold->indices, fold->condition, .is_ordered = fold->is_ordered, .backward = fold->backward};
  PUSH_ALL(context, copy->states, fold->states);
  return copy;
}

Fold *fold_in_part(Context *context, const Fold *fold, Cut cut) {
  Fold *part = fold_copy(context, fold);
  part->indices = exprs_replace(context, fold->indices, cut.index, cut.inner);
  // Going forward, what lies beyond the end comes last and harms nothing.
  if (!fold->is_ordered || fold->backward)
    part->condition = condition_in_part(context, cut, fold->condition);
  EACH (state, part->states) {
    state->term = expr_replace(context, state->term, cut.index, cut.position);
    if (state->factor)
      state->factor = expr_replace(context, state->factor, cut.index, cut.position);
  }
  return part;
}

// Reads the pivots from `found`, which holds the first states. Pivots come first, and read no other state.
static Expr *about_pivots(Context *context, const Fold *fold, Expr *e, Exprs found) {
  Exprs running = {0};
  for (int k = 0; k < found.count; k++)
    PUSH(context, running, fold->states.items[k].running);
  return expr_substitute(context, e, running, found);
}

// What a part adds to the first state that `merged` lacks.
static Expr *repaired(Context *context, const Fold *fold, Exprs part, Exprs merged) {
  Expr *repair = fold->states.items[merged.count].repair;
  if (!repair)
    return part.items[merged.count];
  Exprs before = {0};
  EACH (state, fold->states)
    PUSH(context, before, state->before);
  return about_pivots(context, fold, expr_substitute(context, repair, before, part), merged);
}

static Expr *scan_by(Context *context, const Fold *fold, State state, Expr *index) {
  Expr *carry = expr_symbol(context, *state.before->symbol);
  Expr *before = state.factor ? expr_multiply(context, state.factor, carry) : carry;
  return expr_scan(context, reducer_combine(context, state.reducer, before, state.term), state.initial, carry,
                   index, fold->backward);
}

Exprs fold_values(Context *context, const Fold *fold, Expr *condition) {
  Exprs found = {0};
  EACH (state, fold->states) {
    Expr *value = fold->is_ordered ? scan_by(context, fold, state_only_where(context, *state, condition),
                                             fold->indices.items[0])
                                   : expr_reduce(context, state->reducer, fold->indices, condition,
                                                 about_pivots(context, fold, state->term, found));
    PUSH(context, found, value);
  }
  return found;
}

static Expr *reduce_parts(Context *context, const Fold *fold, Exprs part, Exprs merged, Domain parts) {
  return domain_reduce(context, parts, fold->states.items[merged.count].reducer,
                       repaired(context, fold, part, merged));
}

Exprs fold_merge_along(Context *context, const Fold *fold, Exprs part, Expr *index, Expr *condition) {
  Exprs merged = {0};
  while (merged.count < fold->states.count) {
    Expr *value = reduce_parts(context, fold, part, merged, (Domain){exprs_of(context, index), condition});
    PUSH(context, merged, value);
  }
  return merged;
}

Exprs fold_merge(Context *context, const Fold *fold, const Exprs *parts, int count) {
  Exprs merged = {0};
  EACH (state, fold->states) {
    Expr *value = repaired(context, fold, parts[0], merged);
    for (int k = 1; k < count; k++)
      value = reducer_combine(context, state->reducer, value, repaired(context, fold, parts[k], merged));
    PUSH(context, merged, value);
  }
  return merged;
}

static Summary summarise_list(const Merger *merger, const Fold *part, const State *state) {
  Context *context = merger->context;
  Cut cut = merger->cut;
  Expr *rank = state->axes.items[0];
  Expr *order = expr_replace(context, selection_order(state->node), cut.index, cut.position);
  Expr *inner = expr_selection(context, cut.inner, part->condition, cut.inner, order, rank);
  Expr *orders = expr_selection(context, cut.inner, part->condition, order, order, rank);
  Expr *positions = expr_add(context, inner, expr_subtract(context, cut.position, cut.inner));
  return (Summary){{[SUMMARY_VALUE] = orders, [SUMMARY_POSITIONS] = positions}};
}

static Expr *entry_index(Merger *merger, Expr *rank) {
  Context *context = merger->context;
  Expr *entry = table_get(&merger->entries, rank);
  if (entry)
    return entry;
  const char *name = format_string(context, "%s_entry", rank->symbol->name);
  entry = expr_index(context, unused_name(context, nest_indices(context, merger->nest), name),
                     expr_multiply(context, merger->cut.part->symbol->extent, rank->symbol->extent));
  table_set(context, &merger->entries, rank, entry);
  return entry;
}

static Expr *at_entry(const Merger *merger, Expr *list, Expr *rank, Expr *entry) {
  Context *context = merger->context;
  Expr *length = expr_binary(context, OP_MAX, rank->symbol->extent, expr_integer(context, 1));
  Expr *from[] = {merger->cut.part, rank}, *to[] = {expr_binary(context, OP_FLOOR_DIVIDE, entry, length),
                                                    expr_binary(context, OP_MODULO, entry, length)};
  return expr_substitute(context, list, (Exprs){from, 2, 2}, (Exprs){to, 2, 2});
}

// Laid end to end, the lists still have equals in their order.
static Expr *merge_lists(Merger *merger, const State *state, Summary summary) {
  Context *context = merger->context;
  Expr *rank = state->axes.items[0], *entry = entry_index(merger, rank), *zero = expr_integer(context, 0);
  Expr *orders = summary.items[SUMMARY_VALUE], *positions = summary.items[SUMMARY_POSITIONS];
  Expr *given = selection_order(state->node);
  if (given->kind == KIND_INTEGER && given->bounds.low >= INT32_MIN && given->bounds.high <= INT32_MAX)
    orders = expr_cast(context, TYPE_I32, orders);
  Expr *order = at_entry(merger, orders, rank, entry);
  Expr *is_filled = expr_at_most(context, zero, at_entry(merger, positions, rank, entry));
  if (merger->has_part)
    is_filled = expr_and(context, at_entry(merger, merger->has_part, rank, entry), is_filled);
  if (selection_result(state->node) == given)
    return expr_selection(context, entry, is_filled, order, order, rank);
  Expr *chosen = expr_selection(context, entry, is_filled, entry, order, rank);
  return expr_select(context, expr_less(context, chosen, zero), state->initial,
                     at_entry(merger, positions, rank, expr_binary(context, OP_MAX, chosen, zero)));
}

// Steps with factors do not commute, so no reduction can join their terms: a scan of the part does.
static Summary summarise_steps(const Merger *merger, const Fold *part, State state) {
  Context *context = merger->context;
  Domain all = {part->indices, expr_bool(context, true)};
  Summary summary = {0};
  state = state_only_where(context, state, part->condition);
  Reducer reducer = state.factor ? REDUCE_PRODUCT : state.reducer;
  Expr *term = state.factor ? state.factor : state.term;
  Expr **total = &summary.items[state.factor ? SUMMARY_FACTOR : SUMMARY_VALUE];
  if (reducer == REDUCE_PRODUCT && state.node->kind == KIND_FLOAT) {
    Thirds thirds = thirds_of(context, merger->program->float_type, wide_product(context, all, term));
    summary.items[SUMMARY_THIRD] = thirds.twice;
    *total = thirds.last;
  } else {
    *total = domain_reduce(context, all, reducer, term);
  }
  state.initial = reducer_identity(context, state.reducer, state.node->kind);
  if (state.factor)
    summary.items[SUMMARY_VALUE] = scan_by(context, part, state, merger->cut.inner);
  return summary;
}

// The product of a part's float factors may leave the range, so it is applied in thirds.
static void count_phases(Merger *merger, const Fold *fold, const Summary *summaries) {
  Context *context = merger->context;
  const Symbol *part = merger->cut.part->symbol;
  merger->phases = 1;
  for (int k = 0; k < fold->states.count; k++)
    merger->phases = summaries[k].items[SUMMARY_THIRD] ? 3 : merger->phases;
  merger->phase = expr_index(context, part->name,
                             expr_multiply(context, part->extent, expr_integer(context, merger->phases)));
}

// Which of a part's phases is taken last.
static Expr *last_phase(const Merger *merger, const Fold *fold) {
  return expr_integer(merger->context, fold->backward ? 0 : merger->phases - 1);
}

// One of two values of a part, for each of its phases.
static Expr *by_phase(const Merger *merger, const Fold *fold, Expr *last, Expr *earlier) {
  Context *context = merger->context;
  Expr *phases = expr_integer(context, merger->phases);
  Expr *which = expr_binary(context, OP_MODULO, merger->phase, phases);
  return expr_replace(
      context, expr_select(context, expr_equal(context, which, last_phase(merger, fold)), last, earlier),
      merger->cut.part, expr_binary(context, OP_FLOOR_DIVIDE, merger->phase, phases));
}

// The phases of a part together do what all its steps do.
static Expr *merge_steps(const Merger *merger, const Fold *fold, State state, Summary summary) {
  Context *context = merger->context;
  Expr *third = summary.items[SUMMARY_THIRD],
       *nothing = reducer_identity(context, state.reducer, state.node->kind);
  if (state.factor)
    state.factor = by_phase(merger, fold, summary.items[SUMMARY_FACTOR],
                            third ? third : reducer_identity(context, REDUCE_PRODUCT, state.node->kind));
  state.term = by_phase(merger, fold, summary.items[SUMMARY_VALUE], third && !state.factor ? third : nothing);
  return scan_by(context, fold, state, merger->phase);
}

Summary *fold_summaries(const Merger *merger, const Fold *part) {
  Context *context = merger->context;
  Summary *summaries = NEW_ARRAY(context, Summary, part->states.count);
  Exprs values = fold_values(context, part, part->condition);
  for (int k = 0; k < part->states.count; k++) {
    const State *state = &part->states.items[k];
    summaries[k] = state->merge == MERGE_LISTS      ? summarise_list(merger, part, state)
                   : state->merge == MERGE_IN_ORDER ? summarise_steps(merger, part, *state)
                                                    : (Summary){{[SUMMARY_VALUE] = values.items[k]}};
  }
  return summaries;
}

Exprs fold_merge_summaries(Merger *merger, const Fold *fold, const Summary *summaries) {
  Context *context = merger->context;
  Domain parts = {exprs_of(context, merger->cut.part),
                  merger->has_part ? merger->has_part : expr_bool(context, true)};
  Exprs values = {0}, merged = {0};
  ENSURE(context, fold_has_merge(fold));
  if (fold->is_ordered)
    count_phases(merger, fold, summaries);
  for (int k = 0; k < fold->states.count; k++)
    PUSH(context, values, summaries[k].items[SUMMARY_VALUE]);
  for (int k = 0; k < fold->states.count; k++) {
    const State *state = &fold->states.items[k];
    Expr *value = state->merge == MERGE_LISTS      ? merge_lists(merger, state, summaries[k])
                  : state->merge == MERGE_IN_ORDER ? merge_steps(merger, fold, *state, summaries[k])
                                                   : reduce_parts(context, fold, values, merged, parts);
    PUSH(context, merged, value);
  }
  return merged;
}

Fold *fold_continued(const Merger *merger, const Fold *part, Exprs ends) {
  Context *context = merger->context;
  Expr *number = merger->cut.part;
  Expr *before = expr_add(context, number, expr_integer(context, part->backward ? 1 : -1));
  Expr *has_before = part->backward ? expr_less(context, before, number->symbol->extent)
                                    : expr_less(context, expr_integer(context, 0), number);
  Expr *end = expr_add(context, expr_multiply(context, before, expr_integer(context, merger->phases)),
                       last_phase(merger, part));
  Fold *continued = fold_copy(context, part);
  for (int k = 0; k < ends.count; k++) {
    State *state = &continued->states.items[k];
    state->initial = expr_select(context, has_before,
                                 expr_replace(context, ends.items[k], merger->phase, end), state->initial);
  }
  return continued;
}
