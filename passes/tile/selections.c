// Emits selections. Those of one fold that differ only in their result are found together, as one state: for
// each row, a list of orders and positions along the axis of the ranks.
#include "passes/tile/selections.h"

#include "passes/tile/tiler.h"

// A key spares two bits of a position's word.
#define MOST_SHORT_POSITIONS (1 << 30)
#define FEWEST_COUNTED 256
// Two results of 64 bits, and a share of the warps' counts.
#define WIDEST_COUNTED_BYTES 20

bool are_found_together(const Expr *a, const Expr *b) {
  return selection_index(a) == selection_index(b) && reduce_condition(a) == reduce_condition(b) &&
         selection_order(a) == selection_order(b) && selection_rank(a) == selection_rank(b);
}

Exprs selections_together(Context *context, Exprs nodes, Expr *selection) {
  Exprs together = exprs_of(context, selection);
  EACH (node, nodes)
    if (is_selection(*node) && are_found_together(*node, selection))
      exprs_add_once(context, &together, *node);
  return together;
}

static Range range_in(const Setting *setting, Expr *integer) {
  return range_of(setting->context, setting->memory->facts, integer);
}

static Type held_type(const Setting *setting, Expr *value) {
  if (value->kind == KIND_FLOAT)
    return setting->program->float_type;
  Range range = range_in(setting, value);
  return range.low >= INT32_MIN && range.high <= INT32_MAX ? TYPE_I32 : TYPE_I64;
}

Type counted_type(const Setting *setting, Expr *result) {
  Type type = held_type(setting, result);
  return type == TYPE_I64 && result->bounds.low >= 0 && result->bounds.high <= UINT32_MAX ? TYPE_U32 : type;
}

KeyBits key_bits_of(const Setting *setting, const Expr *selection) {
  Expr *order = selection_order(selection), *terms = selection_index(selection)->symbol->extent;
  return (KeyBits){type_bits(held_type(setting, order)),
                   range_in(setting, terms).high <= MOST_SHORT_POSITIONS ? 32 : 64,
                   order->kind == KIND_FLOAT};
}

int most_counted(const Target *target) {
  int terms = MOST_COUNTED;
  while (terms * WIDEST_COUNTED_BYTES > target->block_shared_bytes)
    terms /= 2;
  return terms;
}

int counted_bins(const Setting *setting, const Expr *selection) {
  Expr *order = selection_order(selection), *terms = selection_index(selection)->symbol->extent;
  if (order->kind != KIND_INTEGER || !expr_is_true(reduce_condition(selection)) || terms->op != OP_CONSTANT ||
      terms != selection_rank(selection)->symbol->extent || terms->integer < FEWEST_COUNTED ||
      terms->integer > most_counted(setting->target) ||
      terms->integer != padded_to_power((int)terms->integer))
    return 0;
  Range range = range_in(setting, order);
  return range.low >= 0 && range.high < MOST_BINS ? padded_to_power((int)range.high + 1) : 0;
}

static Tile *list_tile(Tiler *tiler, const char *name, Type type, Expr *selection, Scope *scope) {
  Context *context = tiler->context;
  Exprs ranks = axes_for(tiler, exprs_of(context, selection_rank(selection)));
  Exprs axes = axes_of_symbols(tiler, scope, selection->free);
  Tile *tile = tile_create(context, tiler->kernel, name, type, axes);
  Exprs order = exprs_joined(context, ranks, exprs_minus(context, axes, ranks));
  tile->shared = shared_layout(context, order, order.count ? axis_size(order.items[0]) : 0, 0, 0);
  return tile;
}

static SelectStatement describe(Tiler *tiler, Scope *scope, Expr *selection, Masks masks) {
  Expr *index = selection_index(selection), *rank = selection_rank(selection);
  Exprs symbols = exprs_without(tiler->context, selection->free, rank);
  PUSH(tiler->context, symbols, index);
  return (SelectStatement){.axes = axes_of_symbols(tiler, scope, symbols),
                           .along = table_get(&tiler->axes, index),
                           .order = lower(tiler, scope, selection_order(selection)),
                           .position = lower(tiler, scope, index),
                           .condition = masks_joined(tiler, masks).test,
                           .wanted = expr_clamp(tiler->context, rank->symbol->extent,
                                                expr_integer(tiler->context, 1),
                                                expr_integer(tiler->context, tiling_of(tiler, rank)->size)),
                           .bits = key_bits_of(tiler->setting, selection)};
}

Statement *start_selection(Tiler *tiler, Scope *scope, Expr *selection, Masks masks, bool is_looped) {
  Context *context = tiler->context;
  SelectStatement select = describe(tiler, scope, selection, masks);
  Statement *sort = NEW(context, Statement);
  *sort = (Statement){STATEMENT_SORT, .select = select};
  if (!is_looped)
    return sort;
  int rows = selection_rows(sort);
  select.capacity = sieve_capacity(tiling_of(tiler, selection_rank(selection))->size, rows,
                                   tiler->kernel->schedule->with.warps, select.bits);
  Tile *candidates =
      scratch_create(context, tiler->kernel, sieve_bytes(select.capacity, rows, select.bits), 0);
  emit(tiler, scope->block, (Statement){STATEMENT_SIEVE, .target = candidates, .select = select});
  sort->select = select;
  sort->select.order = sort->select.position = sort->select.condition = NULL;
  sort->select.candidates = candidates;
  return sort;
}

static void set_value(Tiler *tiler, Scope *scope, Expr *selection, Expr *value) {
  table_set(tiler->context, &home_of(scope, selection)->values, selection, value);
}

static Expr *result_at(Tiler *tiler, Scope *outer, const Expr *selection, Expr *position) {
  Scope *scope = scope_inside(tiler, outer, outer->block);
  bind_symbol(tiler, scope, selection_index(selection), position);
  return lower(tiler, scope, selection_result(selection));
}

void end_selection(Tiler *tiler, Scope *scope, Expr *selection, Statement *sort) {
  Context *context = tiler->context;
  KeyBits bits = sort->select.bits;
  sort->target =
      list_tile(tiler, "orders", held_type(tiler->setting, selection_order(selection)), selection, scope);
  sort->second_target =
      list_tile(tiler, "positions", bits.position == 64 ? TYPE_I64 : TYPE_I32, selection, scope);
  emit(tiler, scope->block, *sort);
  Expr *position = sort->second_target->read;
  Expr *is_none = expr_less(context, position, expr_integer(context, 0));
  EACH (sibling, selections_together(tiler->context, tiler->indices->nodes, selection)) {
    Expr *none = reducer_identity(context, REDUCE_RANKED, (*sibling)->kind);
    Expr *value = selection_result(*sibling) == selection_order(*sibling)
                      ? sort->target->read
                      : result_at(tiler, scope, *sibling, position);
    set_value(tiler, scope, *sibling,
              value == sort->target->read && value->kind == KIND_FLOAT
                  ? value
                  : expr_select(context, is_none, none, value));
  }
}

void emit_counting_sort(Tiler *tiler, Scope *scope, Expr *selection) {
  Exprs siblings = selections_together(tiler->context, tiler->indices->nodes, selection);
  Statement s = {STATEMENT_COUNTING_SORT,
                 .counting_sort = {table_get(&tiler->axes, selection_index(selection)),
                                   lower(tiler, scope, selection_order(selection)),
                                   .bins = counted_bins(tiler->setting, selection)}};
  Tile **targets[] = {&s.target, &s.second_target};
  for (int k = 0; k < siblings.count && k < COUNT_OF(targets); k++) {
    Expr *result = selection_result(siblings.items[k]);
    s.counting_sort.results[k] = lower(tiler, scope, result);
    *targets[k] = list_tile(tiler, "sorted", counted_type(tiler->setting, result), selection, scope);
    set_value(tiler, scope, siblings.items[k], (*targets[k])->read);
  }
  emit(tiler, scope->block, s);
}
