// Emits ordered folds. A state has a tile that is given its initial value before the loop. With a merge, a
// step may take a whole tile of points, by a scan. Without one it takes a single point, and a held tensor has
// a further tile for each earlier step that is read:
//
//   assign h_1 = initial
//   loop t {
//     assign h_0 = tanh(X[t, d] + h_1[d])
//     store H[t, d] = h_0[d]
//     assign h_1 = h_0[d]
//   }
//
// A read at other points than the tile's own, as in sum[k] U[d, k] * h[t - 1, k], is a lookup in a copy.
#include "passes/normal/terms.h"
#include "passes/tile/tiler.h"

// Of a held tensor, for each lag from 0.
typedef struct {
  Tile **tiles, **copies;
} Held;

struct Carrier {
  const Fold *fold;
  Held *held;  // for each state
  Block *body; // takes the copies
};

static Tile *state_tile(Tiler *tiler, const State *state, const char *name, Exprs axes) {
  return tile_create(tiler->context, tiler->kernel, name,
                     program_type(tiler->setting->program, state->node->kind), axes);
}

static Tile *started_tile(Tiler *tiler, Scope *outside, const State *state, const char *name, Exprs axes) {
  Tile *tile = state_tile(tiler, state, name, axes);
  emit_assign(tiler, outside->block, tile, lower(tiler, outside, state->initial));
  return tile;
}

static Expr *take_point(Tiler *tiler, Scope *home, const State *state, Tile *carry) {
  Scope *scope = scope_inside(tiler, home, home->block);
  bind_symbol(tiler, scope, state->before, carry->read);
  emit_assign(tiler, home->block, carry, lower(tiler, scope, state->node->operands[0]));
  return carry->read;
}

static Expr *take_tile(Tiler *tiler, Scope *home, const Fold *fold, State state, Tile *carry) {
  Context *context = tiler->context;
  Expr *index = fold->indices.items[0], *axis = table_get(&tiler->axes, index);
  ENSURE(context, state.merge == MERGE_IN_ORDER);
  // Going forward, what lies beyond the end comes last and harms nothing.
  Expr *counts = fold->backward ? within_extent(tiler, home, index) : expr_bool(context, true);
  state.term = lower(tiler, home, state.term);
  state.factor = state.factor ? lower(tiler, home, state.factor) : NULL;
  state = state_only_where(context, state, counts);
  ScanStatement scan = {.term = state.term,
                        .factor = state.factor,
                        .axis = axis,
                        .carry = carry,
                        .reducer = state.reducer,
                        .backward = fold->backward};
  Tile *scanned = tile_create(context, tiler->kernel, "scanned", carry->tensor.type,
                              free_axes_with(context, tiler->kernel, axis, carry->axes));
  emit(tiler, home->block, (Statement){STATEMENT_SCAN, .target = scanned, .scan = scan});
  return scanned->read;
}

Expr *lower_scan(Tiler *tiler, Scope *home, Expr *scan) {
  Context *context = tiler->context;
  Expr *index = scan->operands[3];
  const Fold *fold = fold_of_scans(context, exprs_of(context, scan), index);
  const State *state = fold->states.items;
  Scope *outside = is_whole(tiler, index) ? home : home->outer;
  ENSURE(context, outside && (outside == home || exprs_find(home->bound, index) >= 0));
  Type type =
      sum_fits_a_word(tiler, fold, state) ? TYPE_I32 : program_type(tiler->setting->program, scan->kind);
  Tile *carry = tile_create(context, tiler->kernel, "carry", type,
                            axes_of_symbols(tiler, home, exprs_without(context, scan->free, index)));
  emit_assign(tiler, outside->block, carry, lower(tiler, outside, state->initial));
  return table_get(&tiler->axes, index) ? take_tile(tiler, home, fold, *state, carry)
                                        : take_point(tiler, home, state, carry);
}

static Held *held_for(const Tiler *tiler, const State *state) {
  return &tiler->carrier->held[state - tiler->carrier->fold->states.items];
}

static void create_tiles(Tiler *tiler, Scope *root, const State *state) {
  Held *held = held_for(tiler, state);
  Exprs axes = axes_for(tiler, state->axes);
  held->tiles = NEW_ARRAY(tiler->context, Tile *, state->lags + 1);
  held->copies = NEW_ARRAY(tiler->context, Tile *, state->lags + 1);
  held->tiles[0] = state_tile(tiler, state, "state", axes);
  for (int lag = 1; lag <= state->lags; lag++)
    held->tiles[lag] = started_tile(tiler, root, state, "earlier", axes);
}

// A copy loses nothing in the tensor's own type, unless it may hold an initial value.
static Tile *copy_for_lookups(Tiler *tiler, const State *state, int lag) {
  Held *held = held_for(tiler, state);
  if (held->copies[lag])
    return held->copies[lag];
  const Tile *tile = held->tiles[lag];
  Type type = state->node->tensor->type;
  if (type_is_packed(type) || !is_zero(state->initial))
    type = tile->tensor.type;
  held->copies[lag] = tile_create(tiler->context, tiler->kernel, "looked_up", type, tile->axes);
  emit_assign(tiler, tiler->carrier->body, held->copies[lag], tile->read);
  return held->copies[lag];
}

// Where the subscript lies in the tile of `index`. One that lies outside is in no use, and becomes 0.
static Expr *place_in_tile(Tiler *tiler, Scope *scope, Expr *index, Expr *subscript) {
  Context *context = tiler->context;
  Expr *axis = table_get(&tiler->axes, index);
  if (subscript == index)
    return axis;
  Expr *place = lower(tiler, scope, subscript);
  return expr_select(context, simplified(tiler, inside_axis(context, place, axis->symbol->extent)), place,
                     expr_integer(context, 0));
}

// The read, at a step that has begun or for which the tiles hold their initial value.
static Expr *read_tiles(Tiler *tiler, Scope *scope, const State *state, Expr *read) {
  Context *context = tiler->context;
  Exprs point = point_of(read);
  int lag = lag_of(context, tiler->carrier->fold, read);
  const Tile *tile = held_for(tiler, state)->tiles[lag];
  Expr *places[MAX_RANK], *inside = expr_bool(context, true);
  for (int k = 0; k < point.count; k++) {
    Expr *index = state->axes.items[k], *axis = table_get(&tiler->axes, index);
    inside = expr_and(context, inside, inside_axis(context, point.items[k], index->symbol->extent));
    if (axis)
      places[exprs_find(tile->axes, axis)] = place_in_tile(tiler, scope, index, point.items[k]);
  }
  Expr *value = tile->read;
  if (!same_exprs((Exprs){places, tile->axes.count, tile->axes.count}, tile->axes))
    value = expr_read(context, &copy_for_lookups(tiler, state, lag)->tensor, places);
  return expr_select(context, lower(tiler, scope, inside), value, expr_zero(context, read->kind));
}

Expr *lower_held(Tiler *tiler, Scope *scope, Expr *e) {
  Context *context = tiler->context;
  const State *state = state_read_by(tiler->carrier->fold, e->op == OP_SELECT ? e->operands[1] : e);
  if (state && e->op == OP_SELECT)
    return CONTAINS(state->fallbacks, e) ? read_tiles(tiler, scope, state, e->operands[1]) : NULL;
  if (!state)
    return NULL;
  Expr *value = read_tiles(tiler, scope, state, e);
  return is_zero(state->initial) ? value
                                 : expr_select(context, lower(tiler, scope, has_begun(context, e)), value,
                                               expr_zero(context, e->kind));
}

static void take_step(Tiler *tiler, Scope *scope, const State *state) {
  Context *context = tiler->context;
  Tile *tile = held_for(tiler, state)->tiles[0];
  Type type = state->node->tensor->type;
  emit_folds(tiler, scope, exprs_of(context, state->term), (Exprs){0});
  Expr *value = lower_in_place(tiler, scope, state->term);
  value = type == tile->tensor.type && value->kind <= type_kind(type)
              ? expr_widen(context, type_kind(type), value)
              : expr_cast(context, type, value);
  emit_assign(tiler, scope->block, tile, value);
}

static void emit_step(Tiler *tiler, Scope *scope, Exprs looped) {
  const Fold *fold = tiler->carrier->fold;
  const State *next = fold->states.items;
  EACH (write, tiler->nest->writes) {
    const Write *only = write;
    tiler->place = write->place;
    if (write->tensor->is_held)
      take_step(tiler, scope, next++);
    else if (exprs_within(fold->indices, write->indices))
      emit_writes(tiler, scope, (Writes){&only, 1, 1}, looped);
  }
  EACH (state, fold->states) {
    Tile **tiles = held_for(tiler, state)->tiles;
    for (int lag = state->lags; lag > 0; lag--)
      emit_assign(tiler, scope->block, tiles[lag], tiles[lag - 1]->read);
  }
}

void emit_carried(Tiler *tiler, Scope *root, Exprs looped) {
  Context *context = tiler->context;
  const Fold *fold = tiler->indices->recurrence;
  Expr *step = fold->indices.items[0], *counter = tile_counter(tiler, step);
  Statement loop = {STATEMENT_LOOP,
                    .loop = {counter, expr_integer(context, 0), counter->symbol->extent, .is_serial = true}};
  Writes last = {0};
  tiler->carrier = NEW(context, struct Carrier);
  *tiler->carrier = (struct Carrier){fold, NEW_ARRAY(context, Held, fold->states.count), &loop.body};
  EACH (write, tiler->nest->writes)
    if (CONTAINS(write->indices, step))
      emit_folds(tiler, root, write_roots(context, write), looped);
    else
      PUSH(context, last, write);
  EACH (state, fold->states)
    create_tiles(tiler, root, state);
  Scope *scope = scope_inside(tiler, root, &loop.body);
  bind_tile(tiler, scope, step, counter);
  looped = exprs_without(context, looped, step);
  emit_step(tiler, scope, looped);
  emit(tiler, root->block, loop);
  tiler->carrier->body = root->block;
  EACH (state, fold->states)
    held_for(tiler, state)->copies = NEW_ARRAY(context, Tile *, state->lags + 1);
  emit_writes(tiler, root, last, looped);
}
