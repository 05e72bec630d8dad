// Searching and rewriting expressions. Each walk visits a shared node once.
#include "ir/expr/expr.h"

#include <stdlib.h>

enum { FEW_OPERANDS = 4 };

int exprs_find(Exprs list, const Expr *item) {
  for (int i = 0; i < list.count; i++) {
    if (list.items[i] == item)
      return i;
  }
  return -1;
}

void exprs_add_once(Context *context, Exprs *list, Expr *item) {
  if (exprs_find(*list, item) < 0)
    PUSH(context, *list, item);
}

void exprs_add_all(Context *context, Exprs *list, Exprs more) {
  EACH (item, more)
    exprs_add_once(context, list, *item);
}

Exprs exprs_of(Context *context, Expr *item) {
  Exprs list = {0};
  PUSH(context, list, item);
  return list;
}

Exprs exprs_without(Context *context, Exprs list, const Expr *item) {
  Exprs rest = {0};
  EACH (other, list)
    if (*other != item)
      PUSH(context, rest, *other);
  return rest;
}

Exprs exprs_joined(Context *context, Exprs a, Exprs b) {
  Exprs all = {0};
  for (int i = 0; i < a.count + b.count; i++)
    PUSH(context, all, i < a.count ? a.items[i] : b.items[i - a.count]);
  return all;
}

Exprs exprs_with_item(Context *context, Exprs list, int position, Expr *item) {
  Exprs copy = exprs_joined(context, list, (Exprs){0});
  copy.items[position] = item;
  return copy;
}

Exprs exprs_with_op(Context *context, Exprs list, Op op) {
  Exprs found = {0};
  EACH (item, list)
    if ((*item)->op == op)
      PUSH(context, found, *item);
  return found;
}

Exprs exprs_common(Context *context, Exprs a, Exprs b) {
  Exprs common = {0};
  EACH (item, a)
    if (exprs_find(b, *item) >= 0)
      PUSH(context, common, *item);
  return common;
}

Exprs exprs_minus(Context *context, Exprs a, Exprs b) {
  Exprs rest = {0};
  EACH (item, a)
    if (exprs_find(b, *item) < 0)
      PUSH(context, rest, *item);
  return rest;
}

static int compare_ids(const void *a, const void *b) {
  return (*(Expr *const *)a)->id - (*(Expr *const *)b)->id;
}

void exprs_sort(Exprs list) {
  if (list.count)
    qsort((void *)list.items, (size_t)list.count, sizeof(Expr *), compare_ids);
}

Exprs exprs_fresh(Context *context, Exprs symbols) {
  Exprs fresh = {0};
  EACH (symbol, symbols)
    PUSH(context, fresh, expr_symbol(context, *(*symbol)->symbol));
  return fresh;
}

bool expr_uses(const Expr *e, const Expr *symbol) {
  return exprs_find(e->free, symbol) >= 0;
}

bool have_common_index(Exprs a, Exprs b) {
  EACH (index, a)
    if (exprs_find(b, *index) >= 0)
      return true;
  return false;
}

bool expr_uses_any(const Expr *e, Exprs symbols) {
  return have_common_index(symbols, e->free);
}

bool expr_uses_carry(const Expr *e) {
  EACH (symbol, e->free)
    if (!expr_is_index(*symbol))
      return true;
  return false;
}

Exprs exprs_using(Context *context, Exprs list, Exprs symbols) {
  Exprs users = {0};
  EACH (item, list)
    if (expr_uses_any(*item, symbols))
      PUSH(context, users, *item);
  return users;
}

Exprs expr_free_in_order(Context *context, const Expr *e, Exprs order) {
  Exprs symbols = {0};
  exprs_add_all(context, &symbols, exprs_common(context, order, e->free));
  exprs_add_all(context, &symbols, e->free);
  return symbols;
}

void expr_collect(Context *context, Expr *root, Table *seen, Exprs *nodes) {
  if (table_get(seen, root))
    return;
  table_set(context, seen, root, root);
  for (int i = 0; i < root->count; i++)
    expr_collect(context, root->operands[i], seen, nodes);
  PUSH(context, *nodes, root);
}

Exprs expr_nodes(Context *context, Expr *root) {
  Exprs nodes = {0};
  expr_collect(context, root, &(Table){0}, &nodes);
  return nodes;
}

void expr_collect_op(Context *context, Expr *root, Op op, Table *seen, Exprs *nodes) {
  if (!expr_holds(root, op) || !table_add(context, seen, root))
    return;
  for (int i = 0; i < root->count; i++)
    expr_collect_op(context, root->operands[i], op, seen, nodes);
  if (root->op == op)
    PUSH(context, *nodes, root);
}

Exprs nodes_of_op(Context *context, Expr *root, Op op) {
  Exprs nodes = {0};
  expr_collect_op(context, root, op, &(Table){0}, &nodes);
  return nodes;
}

Exprs reduced_indices(Context *context, Exprs nodes) {
  Exprs indices = {0};
  EACH (reduction, exprs_with_op(context, nodes, OP_REDUCE))
    exprs_add_all(context, &indices, reduce_indices(*reduction));
  return indices;
}

bool expr_reads(Context *context, Expr *e, const Tensor *tensor) {
  EACH (node, nodes_of_op(context, e, OP_READ))
    if ((*node)->tensor == tensor)
      return true;
  return false;
}

void add_tensors_read(Context *context, Table *tensors, Exprs nodes) {
  EACH (node, nodes)
    if ((*node)->op == OP_READ)
      table_add(context, tensors, (*node)->tensor);
}

static void add_conjuncts(Context *context, Expr *condition, Table *seen, Exprs *conjuncts) {
  if (expr_is_true(condition) || table_get(seen, condition))
    return;
  if (condition->op != OP_AND) {
    exprs_add_once(context, conjuncts, condition);
    return;
  }
  // Only a tree of some depth can repeat enough of itself to matter.
  if (condition->depth > 12)
    table_set(context, seen, condition, condition);
  add_conjuncts(context, condition->operands[0], seen, conjuncts);
  add_conjuncts(context, condition->operands[1], seen, conjuncts);
}

Exprs expr_conjuncts(Context *context, Expr *condition) {
  Exprs conjuncts = {0};
  Table seen = {0};
  add_conjuncts(context, condition, &seen, &conjuncts);
  return conjuncts;
}

Expr *expr_conjunction(Context *context, Exprs conjuncts) {
  Expr *all = expr_bool(context, true);
  EACH (conjunct, conjuncts)
    all = expr_and(context, all, *conjunct);
  return all;
}

Expr *expr_without_conjuncts(Context *context, Expr *condition, Exprs dropped) {
  return expr_conjunction(context, exprs_minus(context, expr_conjuncts(context, condition), dropped));
}

Expr *operand_guard(Context *context, const Expr *e, int position) {
  if (position == 1 && (e->op == OP_SELECT || e->op == OP_AND))
    return e->operands[0];
  if (position > 0 && (e->op == OP_SELECT || e->op == OP_OR))
    return expr_not(context, e->operands[0]);
  return position == 0 && e->op == OP_REDUCE ? reduce_condition(e) : expr_bool(context, true);
}

typedef struct {
  Context *context;
  Exprs from, to;
  Table done;
} Substitution;

static Expr *substitute(Substitution *substitution, Expr *e);

// A node is younger than its parts, and has their free symbols unless it binds them.
static bool may_hold(const Expr *e, const Expr *part) {
  if (e->id < part->id)
    return false;
  EACH (symbol, part->free) {
    if (!expr_uses(e, *symbol))
      return false;
  }
  return true;
}

static bool may_change(const Substitution *substitution, const Expr *e) {
  EACH (from, substitution->from) {
    if (may_hold(e, *from))
      return true;
  }
  return false;
}

// Returns `bound`, or a new symbol if it would capture a replacement or if a size in its extent is replaced.
static Expr *rebind(Substitution *outer, const Substitution *inner, Expr *bound) {
  bool captures = false, replaces_size = false;
  for (int i = 0; i < inner->from.count; i++) {
    const Expr *from = inner->from.items[i];
    captures |= expr_uses(inner->to.items[i], bound);
    replaces_size |= from->op == OP_SYMBOL && from->symbol->role == SYMBOL_SIZE;
  }
  Symbol symbol = *bound->symbol;
  if (replaces_size && symbol.extent)
    symbol.extent = substitute(outer, symbol.extent);
  return captures || symbol.extent != bound->symbol->extent ? expr_symbol(outer->context, symbol) : bound;
}

// The substitution that holds under the binder `e`: `outer` itself, where nothing differs.
static Substitution *enter_binder(Substitution *outer, const Expr *e) {
  Context *context = outer->context;
  Substitution *inner = NEW(context, Substitution);
  inner->context = context;
  Exprs bound = expr_bound(e);
  bool differs = false;
  for (int i = 0; i < outer->from.count; i++) {
    Expr *from = outer->from.items[i], *to = outer->to.items[i];
    differs |= expr_uses_any(from, bound) || expr_uses_any(to, bound);
    if (may_hold(e, from)) {
      PUSH(context, inner->from, from);
      PUSH(context, inner->to, to);
    }
  }
  EACH (symbol, bound) {
    Expr *renamed = rebind(outer, inner, *symbol);
    if (renamed == *symbol)
      continue;
    differs = true;
    PUSH(context, inner->from, *symbol);
    PUSH(context, inner->to, renamed);
  }
  return differs ? inner : outer;
}

static Expr *substitute(Substitution *substitution, Expr *e) {
  int position = exprs_find(substitution->from, e);
  if (position >= 0)
    return substitution->to.items[position];
  if (!e->count || !may_change(substitution, e))
    return e;
  Expr *result = table_get(&substitution->done, e);
  if (result)
    return result;
  Context *context = substitution->context;
  Substitution *inner = expr_bound(e).count ? enter_binder(substitution, e) : substitution;
  Expr *few[FEW_OPERANDS];
  Expr **operands = e->count <= FEW_OPERANDS ? few : NEW_ARRAY(context, Expr *, e->count);
  for (int i = 0; i < e->count; i++)
    operands[i] = substitute(inner, e->operands[i]);
  result = expr_rebuild(context, e, operands);
  table_set(context, &substitution->done, e, result);
  return result;
}

Expr *expr_substitute(Context *context, Expr *e, Exprs from, Exprs to) {
  ENSURE(context, from.count == to.count);
  Substitution substitution = {.context = context, .from = from, .to = to};
  return substitute(&substitution, e);
}

Expr *expr_replace(Context *context, Expr *e, Expr *from, Expr *to) {
  return from == to ? e : expr_substitute(context, e, (Exprs){&from, 1, 1}, (Exprs){&to, 1, 1});
}

Exprs exprs_replace(Context *context, Exprs list, Expr *from, Expr *to) {
  Exprs replaced = {0};
  EACH (item, list)
    PUSH(context, replaced, expr_replace(context, *item, from, to));
  return replaced;
}

Expr *expr_map_operands(Context *context, Expr *e, ExprMap *map, void *state) {
  Expr *few[FEW_OPERANDS];
  Expr **operands = e->count <= FEW_OPERANDS ? few : NEW_ARRAY(context, Expr *, e->count);
  for (int i = 0; i < e->count; i++)
    operands[i] = map(context, e->operands[i], state);
  return expr_rebuild(context, e, operands);
}

Expr *expr_rewrite_with(Context *context, Expr *e, void *state) {
  Rewriting *rewriting = state;
  Expr *result = table_get(&rewriting->done, e);
  if (result)
    return result;
  Expr *rebuilt = expr_map_operands(context, e, expr_rewrite_with, state);
  rewriting->original = e;
  result = rewriting->rewrite(context, rebuilt, rewriting->state);
  table_set(context, &rewriting->done, e, result);
  return result;
}

Expr *expr_rewrite(Context *context, Expr *e, ExprMap *rewrite, void *state) {
  return expr_rewrite_with(context, e, &(Rewriting){.rewrite = rewrite, .state = state});
}
