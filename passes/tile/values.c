// Gives each node of the nest its tile-level form. Elementwise work stays an expression, to be evaluated in
// whatever layout its reader has; only reductions, scans and what loops would repeat get tiles.
#include "ir/expr/ops.h"
#include "passes/normal/terms.h"
#include "passes/tile/tiler.h"

Scope *home_of(Scope *scope, const Expr *e) {
  while (scope->outer && !expr_uses_any(e, scope->bound))
    scope = scope->outer;
  return scope;
}

Expr *simplified(Tiler *tiler, Expr *e) {
  return simplify(tiler->context, tiler->kernel->memory->facts, e);
}

Expr *assign_new(Tiler *tiler, Block *block, const char *name, Expr *value) {
  Tile *tile =
      tile_create(tiler->context, tiler->kernel, name, program_type(tiler->setting->program, value->kind),
                  free_axes(tiler->context, tiler->kernel, value));
  emit_assign(tiler, block, tile, value);
  return tile->read;
}

bool range_implies(Tiler *tiler, Expr *read, Expr *test) {
  Context *context = tiler->context;
  Expr *in_range = simplified(tiler, read_in_range(context, read->tensor, read->operands));
  test = simplified(tiler, test);
  if (expr_is_true(test) || exprs_find(expr_conjuncts(context, in_range), test) >= 0)
    return true;
  return proves(context, facts_with(context, tiler->kernel->memory->facts, in_range), test);
}

// A read gives zero out of range by itself, so a fallback of zero needs no test.
static Expr *without_range_tests(Tiler *tiler, Expr *select) {
  Context *context = tiler->context;
  Expr *read = select->op == OP_SELECT ? plain_read(select) : NULL;
  if (!read)
    return select;
  Expr *condition = expr_bool(context, true);
  Exprs tests = expr_conjuncts(context, read_in_range(context, read->tensor, read->operands));
  EACH (conjunct, expr_conjuncts(context, select->operands[0]))
    if (exprs_find(tests, *conjunct) < 0 && !range_implies(tiler, read, *conjunct))
      condition = expr_and(context, condition, *conjunct);
  return expr_select(context, condition, select->operands[1], select->operands[2]);
}

static Expr *lower_operands(Tiler *tiler, Scope *home, Expr *e) {
  Expr **operands = NEW_ARRAY(tiler->context, Expr *, e->count + 1);
  for (int i = 0; i < e->count; i++)
    operands[i] = lower(tiler, home, e->operands[i]);
  return e->count ? expr_rebuild(tiler->context, e, operands) : e;
}

// An approximation of the same value may have a tile already.
static Expr *lower_as_written(Tiler *tiler, Scope *home, Expr *e) {
  if (!op_info(e->operands[0]->op)->is_approximated)
    return lower_operands(tiler, home, e);
  return expr_unary(tiler->context, OP_AS_WRITTEN, lower_operands(tiler, home, e->operands[0]));
}

// Costly, and usually read by a sum and a dot, so it gets a tile. Under a running maximum it takes the masked
// term.
static Expr *lower_exponential(Tiler *tiler, Scope *home, Expr *e) {
  Expr **masked = table_get(&tiler->masked_terms, e->operands[1]);
  bool is_masked = masked && masked[0] == e->operands[0];
  Expr *operands[] = {is_masked ? masked[1] : lower(tiler, home, e->operands[0]), NULL, e->operands[2]};
  operands[1] = lower(tiler, home, e->operands[1]);
  double lift = table_get(&tiler->peaks, e->operands[0]) ? PEAK_LIFT : 1;
  Expr *weight = assign_new(tiler, home->block, "weight",
                            scaled(tiler->context, lift, expr_rebuild(tiler->context, e, operands)));
  if (is_masked)
    table_add(tiler->context, &tiler->zero_outside, tile_read_by(weight));
  return scaled(tiler->context, 1 / lift, weight);
}

Exprs axes_of_symbols(Tiler *tiler, Scope *scope, Exprs symbols) {
  Exprs axes = {0};
  EACH (symbol, symbols)
    axes = free_axes_with(tiler->context, tiler->kernel, lower(tiler, scope, *symbol), axes);
  return axes;
}

Expr *lower_in_place(Tiler *tiler, Scope *scope, Expr *e) {
  Scope *home = home_of(scope, e);
  Expr *value = table_get(&home->values, e);
  value = !value && tiler->carrier ? lower_held(tiler, home, e) : value;
  if (value)
    return value;
  switch (e->op) {
  case OP_REDUCE: value = emit_reduction(tiler, home, e); break;
  case OP_SCAN: value = lower_scan(tiler, home, e); break;
  case OP_AS_WRITTEN: value = lower_as_written(tiler, home, e); break;
  case OP_EXP_BELOW: value = lower_exponential(tiler, home, e); break;
  default:
    value = with_lift_in_smaller_factor(tiler, without_range_tests(tiler, lower_operands(tiler, home, e)));
  }
  table_set(tiler->context, &home->values, e, value);
  return value;
}

// Integers and bools stay expressions, so that conditions and subscripts can be analysed.
Expr *lower(Tiler *tiler, Scope *scope, Expr *e) {
  Scope *home = home_of(scope, e);
  Expr *value = lower_in_place(tiler, scope, e);
  if (home->block == scope->block || value->kind != KIND_FLOAT || !value->count || tile_read_by(value))
    return value;
  if (!table_get(&home->hoisted, value))
    table_set(tiler->context, &home->hoisted, value, assign_new(tiler, home->block, "fixed", value));
  return table_get(&home->hoisted, value);
}

static bool is_costly(const Expr *e) {
  return op_info((e->op == OP_AS_WRITTEN ? e->operands[0] : e)->op)->is_approximated;
}

typedef struct {
  Tiler *tiler;
  Scope *scope;
  Table readers; // of each node, the latest root under which it was found
  Exprs shared, reductions;
} Sharing;

static void find_shared(Sharing *sharing, Expr *e, Expr **root) {
  Context *context = sharing->tiler->context;
  Expr **earlier = table_get(&sharing->readers, e);
  if (earlier == root || e->op == OP_SCAN || home_of(sharing->scope, e) != sharing->scope)
    return;
  table_set(context, &sharing->readers, e, root);
  if (e->op == OP_REDUCE)
    exprs_add_once(context, &sharing->reductions, e);
  else if (earlier && is_costly(e))
    exprs_add_once(context, &sharing->shared, e);
  else
    for (int i = 0; i < e->count; i++)
      find_shared(sharing, e->operands[i], root);
}

// All the dots under them start first, so that those which they do not need run beside them.
void share_costly_values(Tiler *tiler, Scope *scope, Exprs roots) {
  Sharing sharing = {.tiler = tiler, .scope = scope};
  EACH (root, roots)
    find_shared(&sharing, *root, root);
  EACH (e, sharing.shared)
    lower_in_place(tiler, scope, *e);
  for (int i = 0; sharing.shared.count && i < sharing.reductions.count; i++)
    lower_in_place(tiler, scope, sharing.reductions.items[i]);
  EACH (e, sharing.shared) {
    Expr *value = ((*e)->op == OP_AS_WRITTEN ? lower_as_written : lower_operands)(tiler, scope, *e);
    table_set(tiler->context, &scope->values, *e, assign_new(tiler, scope->block, "common", value));
  }
}
