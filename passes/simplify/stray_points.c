// Whether a read strays anywhere in a range, found by looking at as few of its points as will do:
//
//   X[Start[b] + j] for j < Len[b]            at the two ends
//   K[Table[b, j // 16]] for j < Len[b]       at each c for which 16 * c < Len[b]
//   X[Column[z]]                              at each z
#include "passes/normal/canonical.h"
#include "passes/normal/domain.h"
#include "passes/simplify/editor.h"
#include "passes/simplify/strays.h"

static Facts *facts_under(const StrayMap *map, Exprs guards) {
  return facts_with(map->context, map->facts, expr_conjunction(map->context, guards));
}

Stray stray_under(const StrayMap *map, Expr *condition, Stray stray) {
  Context *context = map->context;
  Exprs conjuncts = exprs_joined(context, expr_conjuncts(context, condition), stray.guards);
  stray.guards = (Exprs){0};
  bool is_impossible = false;
  EACH (conjunct, conjuncts) {
    is_impossible |= proves(context, map->facts, expr_not(context, *conjunct));
    if (!proves(context, map->facts, *conjunct))
      exprs_add_once(context, &stray.guards, *conjunct);
  }
  if (is_impossible || proves(context, facts_under(map, stray.guards), expr_not(context, stray.test)))
    stray.test = expr_bool(context, false);
  return stray;
}

// The guards of a stray, sorted by what they say of one index.
typedef struct {
  Expr *index;
  Limits limits;
  Exprs others; // use it, but are no bounds
  Exprs rest;   // do not use it, and say that it has a value between its limits
} Sweep;

// As `k <= i` where that is what `k < i + 1` came from, so that equal tests stay equal.
static Expr *is_below(Context *context, Expr *low, Expr *high) {
  if (linear_form(context, high).constant != 1)
    return expr_less(context, low, high);
  return expr_at_most(context, low, expr_subtract(context, high, expr_integer(context, 1)));
}

static void add_room(Context *context, Sweep *sweep) {
  EACH (low, sweep->limits.lows)
    EACH (high, sweep->limits.highs)
      exprs_add_once(context, &sweep->rest, is_below(context, *low, *high));
}

// The guards keep their order, since one may keep the reads of the next in range.
static Sweep sweep_of(Context *context, const Stray *stray, Expr *index) {
  Sweep sweep = {.index = index, .limits = limits_of(context, index)};
  add_room(context, &sweep);
  EACH (guard, stray->guards) {
    if (!expr_uses(*guard, index))
      PUSH(context, sweep.rest, *guard);
    else if (limits_add(context, &sweep.limits, index, *guard))
      add_room(context, &sweep);
    else
      PUSH(context, sweep.others, *guard);
  }
  return sweep;
}

// Whether `e` only rises, or only falls, as the index does.
static bool is_monotone(const Expr *e, const Expr *index) {
  if (e == index)
    return true;
  bool keeps_order = e->op == OP_ADD || e->op == OP_MULTIPLY || e->op == OP_MIN || e->op == OP_MAX;
  if (!keeps_order && e->op != OP_FLOOR_DIVIDE)
    return false;
  int side = expr_uses(e->operands[1], index);
  return !expr_uses(e->operands[!side], index) && (keeps_order || !side) &&
         is_monotone(e->operands[side], index);
}

static Stray at_point(const StrayMap *map, Stray stray, const Sweep *sweep, Expr *point) {
  Context *context = map->context;
  point = simplify(context, facts_under(map, sweep->rest), point);
  stray.subscript = expr_replace(context, stray.subscript, sweep->index, point);
  stray.test =
      expr_not(context, inside_axis(context, stray.subscript, stray.tensor->shape.items[stray.axis]));
  stray.guards = sweep->rest;
  return stray;
}

// The `index // size` through which alone the test and the other guards see the index, or NULL.
static Expr *block_number(const StrayMap *map, const Stray *stray, const Sweep *sweep) {
  Context *context = map->context;
  Expr *all = expr_and(context, expr_conjunction(context, sweep->others), stray->test), *index = sweep->index;
  EACH (quotient, nodes_of_op(context, all, OP_FLOOR_DIVIDE)) {
    Expr *size = (*quotient)->operands[1];
    if ((*quotient)->operands[0] == index && size->counts && !size->free.count && size->bounds.low >= 0 &&
        proves(context, map->facts, expr_less(context, expr_binary(context, OP_MODULO, index, size), size)) &&
        !expr_uses(expr_replace(context, all, *quotient, expr_symbol(context, *index->symbol)), index))
      return *quotient;
  }
  return NULL;
}

// The same stray over `block`, which stands for `number`.
static Stray by_blocks(Context *context, Stray stray, const Sweep *sweep, Expr *number, Expr *block) {
  Expr *size = number->operands[1], *start = expr_multiply(context, block, size);
  stray.guards = (Exprs){0};
  PUSH_ALL(context, stray.guards, sweep->rest);
  for (int i = 1; i < sweep->limits.lows.count; i++)
    PUSH(context, stray.guards,
         expr_less(context, sweep->limits.lows.items[i], expr_add(context, start, size)));
  for (int i = 1; i < sweep->limits.highs.count; i++)
    PUSH(context, stray.guards, expr_less(context, start, sweep->limits.highs.items[i]));
  PUSH_ALL(context, stray.guards, exprs_replace(context, sweep->others, number, block));
  stray.test = expr_replace(context, stray.test, number, block);
  stray.subscript = stray.subscript ? expr_replace(context, stray.subscript, number, block) : NULL;
  return stray;
}

// Only a sum can become a scatter.
static Expr *holds_somewhere(Context *context, Exprs indices, Exprs guards, Expr *test) {
  bool has_equality = exprs_with_op(context, guards, OP_EQUAL).count > 0;
  Expr *found = expr_reduce(context, has_equality ? REDUCE_SUM : REDUCE_ANY, indices,
                            expr_conjunction(context, guards), test);
  return has_equality ? expr_less(context, expr_integer(context, 0), found) : found;
}

// A reduction over the indices that there is no way around.
static Stray visiting(Context *context, Stray stray, Exprs indices) {
  Exprs inside = {0}, outside = {0};
  EACH (guard, stray.guards) {
    bool is_inside = expr_uses_any(*guard, indices) || (inside.count && expr_holds(*guard, OP_READ));
    exprs_add_once(context, is_inside ? &inside : &outside, *guard);
  }
  if (expr_uses_any(stray.test, indices)) {
    stray.test = holds_somewhere(context, indices, inside, stray.test);
    stray.subscript = NULL;
  } else {
    PUSH(context, outside, holds_somewhere(context, indices, inside, expr_bool(context, true)));
  }
  stray.guards = outside;
  return stray;
}

// any[j if j <= i] any[k if k <= j] x[k] is any[k if k <= i] x[k], so layer upon layer needs one test. If the
// test is such a reduction, opens it and adds its indices to `indices`.
static void open_test(Context *context, Stray *stray, Expr *index, Exprs *indices) {
  Expr *test = stray->test;
  if (!is_reduction(test, REDUCE_ANY) || !expr_uses(test, index) || expr_uses(reduce_term(test), index))
    return;
  Exprs bound = reduce_indices(test), fresh = exprs_fresh(context, bound);
  Stray opened = *stray;
  opened.guards =
      expr_conjuncts(context, expr_and(context, expr_conjunction(context, stray->guards),
                                       expr_substitute(context, reduce_condition(test), bound, fresh)));
  opened.test = expr_substitute(context, reduce_term(test), bound, fresh);
  if (sweep_of(context, &opened, index).others.count)
    return;
  *stray = opened;
  *indices = exprs_joined(context, fresh, *indices);
}

// Gets rid of the last of `indices`, or else adds it to `visited`.
static void sweep_last(const StrayMap *map, Exprs indices, Exprs visited, Stray stray, Strays *found) {
  Context *context = map->context;
  if (!indices.count && visited.count)
    stray = visiting(context, stray, visited);
  stray = stray_under(map, expr_bool(context, true), stray);
  if (expr_is_false(stray.test))
    return;
  if (!indices.count) {
    PUSH(context, *found, stray);
    return;
  }
  Expr *index = indices.items[--indices.count];
  open_test(context, &stray, index, &indices);
  Sweep sweep = sweep_of(context, &stray, index);
  if (!sweep.others.count && !expr_uses(stray.test, index)) {
    stray.guards = sweep.rest;
    sweep_last(map, indices, visited, stray, found);
  } else if (!sweep.others.count && stray.subscript && is_monotone(stray.subscript, index)) {
    Expr *last = expr_subtract(context, limits_end(context, sweep.limits), expr_integer(context, 1));
    sweep_last(map, indices, visited, at_point(map, stray, &sweep, limits_first(context, sweep.limits)),
               found);
    sweep_last(map, indices, visited, at_point(map, stray, &sweep, last), found);
  } else {
    Expr *number = block_number(map, &stray, &sweep);
    if (number) {
      Expr *blocks = expr_ceil_divide(context, index->symbol->extent, number->operands[1]);
      index = expr_index(context, "block", simplify(context, facts_under(map, sweep.rest), blocks));
      stray = by_blocks(context, stray, &sweep, number, index);
    }
    stray.is_dear |= !number;
    sweep_last(map, indices, exprs_joined(context, exprs_of(context, index), visited), stray, found);
  }
}

void stray_somewhere(const StrayMap *map, Exprs indices, Stray stray, Strays *found) {
  sweep_last(map, indices, (Exprs){0}, stray, found);
}

static Exprs canonical_conjuncts(Renaming *renaming, const Stray *stray) {
  Exprs conjuncts = exprs_joined(renaming->context, exprs_of(renaming->context, stray->test), stray->guards);
  EACH (conjunct, conjuncts)
    *conjunct = canonical_expr(renaming, *conjunct, (Exprs){0}, (Exprs){0});
  return conjuncts;
}

// Several reads often share a subscript, and then one that asks for less makes the others needless.
Strays strays_beyond(Context *context, Strays strays, Strays seen) {
  if (strays.count + seen.count < 2)
    return strays;
  IndexPool pool = {0};
  Renaming renaming = {.context = context, .pool = &pool};
  int count = seen.count + strays.count;
  Exprs *forms = NEW_ARRAY(context, Exprs, count + 1);
  for (int i = 0; i < count; i++)
    forms[i] =
        canonical_conjuncts(&renaming, i < seen.count ? &seen.items[i] : &strays.items[i - seen.count]);
  Strays needed = {0};
  for (int i = seen.count; i < count; i++) {
    bool is_needless = false;
    for (int k = 0; k < count; k++)
      is_needless |= exprs_within(forms[k], forms[i]) && (k < i || !exprs_within(forms[i], forms[k]));
    if (!is_needless)
      PUSH(context, needed, strays.items[i - seen.count]);
  }
  return needed;
}

Expr *stray_condition(Context *context, const Stray *stray) {
  return expr_and(context, expr_conjunction(context, stray->guards), stray->test);
}

Expr *strays_condition(Context *context, Strays strays) {
  Expr *any = expr_bool(context, false);
  EACH (stray, strays_beyond(context, strays, (Strays){0}))
    any = expr_or(context, any, stray_condition(context, stray));
  return any;
}

static bool is_made_of_sizes(Context *context, Expr *e) {
  EACH (node, expr_nodes(context, e))
    if ((*node)->op == OP_READ || (*node)->op == OP_LOOKUP || (*node)->op == OP_CAST ||
        (*node)->kind == KIND_FLOAT || ((*node)->op == OP_SYMBOL && (*node)->symbol->role != SYMBOL_SIZE))
      return false;
  return true;
}

Strays require_no_strays(const StrayMap *map, const Definition *definition, Strays strays) {
  Context *context = map->context;
  Strays others = {0};
  EACH (stray, strays) {
    Strays anywhere = {0};
    stray_somewhere(map, definition->indices, *stray, &anywhere);
    Expr *condition = strays_condition(context, anywhere);
    if (is_made_of_sizes(context, condition))
      require_once(context, map->program,
                   (Requirement){expr_not(context, condition), stray_message(context, stray->tensor),
                                 definition->place});
    else
      PUSH(context, others, *stray);
  }
  return others;
}
