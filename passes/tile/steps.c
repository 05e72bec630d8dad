// Emits the loop of a nest that carries a recurrence. Each held tensor has a tile for this step, and one for
// each earlier step that is read:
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

typedef struct {
  const Write *write;
  Exprs indices; // of the write, without the step
  Expr *initial; // what the earlier tiles hold before the first step, at those indices
  int lags;
  Tile **tiles, **copies; // for each lag from 0
} Held;

struct Carrier {
  VECTOR(Held) held;
  Table started; // the selects that choose between a read and its tensor's initial value
  Block *body;
};

static Held *held_by(const Tiler *tiler, const Expr *e) {
  for (int at = 0; e->op == OP_READ && e->tensor->is_held && at < tiler->carrier->held.count; at++)
    if (tiler->carrier->held.items[at].write->tensor == e->tensor)
      return &tiler->carrier->held.items[at];
  return NULL;
}

// After the loop, the last step lies one back.
static int lag_of(const Tiler *tiler, const Expr *read) {
  Expr *step = tiler->nest->carried, *subscript = read->operands[0];
  Expr *lag =
      expr_subtract(tiler->context, expr_uses(subscript, step) ? step : step->symbol->extent, subscript);
  ENSURE(tiler->context, lag->op == OP_CONSTANT && lag->integer >= 0);
  return (int)lag->integer;
}

static Exprs point_of(const Expr *read) {
  return (Exprs){read->operands + 1, read->count - 1, read->count - 1};
}

static Expr *has_begun(Context *context, const Expr *read) {
  return expr_at_most(context, expr_integer(context, 0), read->operands[0]);
}

static bool are_equivalent(const Tiler *tiler, Expr *a, Expr *b) {
  Context *context = tiler->context;
  const Facts *facts = tiler->kernel->memory->facts;
  return a == b || (proves(context, facts_with(context, facts, a), b) &&
                    proves(context, facts_with(context, facts, b), a));
}

// For `read else first`: that value at the indices of the write, if it could be the tiles' initial one.
static Expr *initial_in(const Tiler *tiler, const Held *held, Expr *select) {
  Context *context = tiler->context;
  Expr *read = select->operands[1], *first = select->operands[2];
  Exprs point = point_of(read), used = exprs_common(context, point, first->free), own = {0};
  if (first->kind != read->kind || used.count != first->free.count || !exprs_within(first->free, used) ||
      expr_holds(first, OP_REDUCE) || !are_equivalent(tiler, select->operands[0], has_begun(context, read)))
    return NULL;
  EACH (index, used) {
    PUSH(context, own, held->indices.items[exprs_find(point, *index)]);
    if (LAST(own)->symbol->extent != (*index)->symbol->extent)
      return NULL;
  }
  return expr_substitute(context, first, used, own);
}

static void study_reads(Tiler *tiler) {
  Context *context = tiler->context;
  EACH (node, tiler->indices->nodes) {
    Held *held = held_by(tiler, *node);
    if (held)
      held->lags = (int)larger(held->lags, lag_of(tiler, *node));
    held = (*node)->op == OP_SELECT ? held_by(tiler, (*node)->operands[1]) : NULL;
    Expr *initial = held ? initial_in(tiler, held, *node) : NULL;
    if (initial && (!held->initial || held->initial == initial)) {
      held->initial = initial;
      table_add(context, &tiler->carrier->started, *node);
    }
  }
}

static void create_tiles(Tiler *tiler, Scope *root, Held *held) {
  Context *context = tiler->context;
  const Tensor *tensor = held->write->tensor;
  Kind kind = type_kind(tensor->type);
  held->initial = held->initial ? held->initial : expr_zero(context, kind);
  held->tiles = NEW_ARRAY(context, Tile *, held->lags + 1);
  held->copies = NEW_ARRAY(context, Tile *, held->lags + 1);
  for (int lag = 0; lag <= held->lags; lag++) {
    held->tiles[lag] =
        tile_create(context, tiler->kernel, lag ? "earlier" : "state",
                    program_type(tiler->setting->program, kind), axes_for(tiler, held->indices));
    if (lag)
      emit_assign(tiler, root->block, held->tiles[lag], lower(tiler, root, held->initial));
  }
}

// A copy loses nothing in the tensor's own type, unless it may hold an initial value.
static Tile *copy_for_lookups(Tiler *tiler, Held *held, int lag) {
  if (held->copies[lag])
    return held->copies[lag];
  const Tile *tile = held->tiles[lag];
  Type type = held->write->tensor->type;
  if (type_is_packed(type) || !is_zero(held->initial))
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
static Expr *read_tiles(Tiler *tiler, Scope *scope, Held *held, Expr *read) {
  Context *context = tiler->context;
  Exprs point = point_of(read);
  const Tile *tile = held->tiles[lag_of(tiler, read)];
  Expr *places[MAX_RANK], *inside = expr_bool(context, true);
  for (int k = 0; k < point.count; k++) {
    Expr *index = held->indices.items[k], *axis = table_get(&tiler->axes, index);
    inside = expr_and(context, inside, inside_axis(context, point.items[k], index->symbol->extent));
    if (axis)
      places[exprs_find(tile->axes, axis)] = place_in_tile(tiler, scope, index, point.items[k]);
  }
  Expr *value = tile->read;
  if (!same_exprs((Exprs){places, tile->axes.count, tile->axes.count}, tile->axes))
    value = expr_read(context, &copy_for_lookups(tiler, held, lag_of(tiler, read))->tensor, places);
  return expr_select(context, lower(tiler, scope, inside), value, expr_zero(context, read->kind));
}

Expr *lower_held(Tiler *tiler, Scope *scope, Expr *e) {
  Context *context = tiler->context;
  if (table_get(&tiler->carrier->started, e))
    return read_tiles(tiler, scope, held_by(tiler, e->operands[1]), e->operands[1]);
  Held *held = held_by(tiler, e);
  if (!held)
    return NULL;
  Expr *value = read_tiles(tiler, scope, held, e);
  return is_zero(held->initial) ? value
                                : expr_select(context, lower(tiler, scope, has_begun(context, e)), value,
                                              expr_zero(context, e->kind));
}

static void emit_held(Tiler *tiler, Scope *scope, const Held *held) {
  Context *context = tiler->context;
  const Write *write = held->write;
  const Tile *tile = held->tiles[0];
  tiler->place = write->place;
  emit_folds(tiler, scope, exprs_of(context, write->value), (Exprs){0});
  Expr *value = lower_in_place(tiler, scope, write->value);
  value = write->tensor->type == tile->tensor.type && value->kind <= type_kind(tile->tensor.type)
              ? expr_widen(context, type_kind(tile->tensor.type), value)
              : expr_cast(context, write->tensor->type, value);
  emit_assign(tiler, scope->block, held->tiles[0], value);
}

static void emit_step(Tiler *tiler, Scope *scope, Exprs looped) {
  const Held *next = tiler->carrier->held.items;
  EACH (write, tiler->nest->writes) {
    const Write *only = write;
    if (write->tensor->is_held)
      emit_held(tiler, scope, next++);
    else if (CONTAINS(write->indices, tiler->nest->carried))
      emit_writes(tiler, scope, (Writes){&only, 1, 1}, looped);
  }
  EACH (held, tiler->carrier->held)
    for (int lag = held->lags; lag > 0; lag--)
      emit_assign(tiler, scope->block, held->tiles[lag], held->tiles[lag - 1]->read);
}

void emit_carried(Tiler *tiler, Scope *root, Exprs looped) {
  Context *context = tiler->context;
  Expr *step = tiler->nest->carried, *counter = tile_counter(tiler, step);
  Statement loop = {STATEMENT_LOOP,
                    .loop = {counter, expr_integer(context, 0), counter->symbol->extent, .is_serial = true}};
  Writes last = {0};
  tiler->carrier = NEW(context, struct Carrier);
  tiler->carrier->body = &loop.body;
  EACH (write, tiler->nest->writes)
    if (write->tensor->is_held)
      PUSH(context, tiler->carrier->held,
           (Held){write, .indices = exprs_without(context, write->indices, step)});
    else if (!CONTAINS(write->indices, step))
      PUSH(context, last, write);
  study_reads(tiler);
  EACH (write, tiler->nest->writes)
    if (CONTAINS(write->indices, step))
      emit_folds(tiler, root, write_roots(context, write), looped);
  EACH (held, tiler->carrier->held)
    create_tiles(tiler, root, held);
  Scope *scope = scope_inside(tiler, root, &loop.body);
  bind_tile(tiler, scope, step, counter);
  looped = exprs_without(context, looped, step);
  emit_step(tiler, scope, looped);
  emit(tiler, root->block, loop);
  emit_writes(tiler, root, last, looped);
}
