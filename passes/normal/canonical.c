#include "passes/normal/canonical.h"

#include "passes/normal/terms.h"

#include <string.h>

static bool name_in_use(const IndexPool *pool, const char *name) {
  EACH (index, pool->indices)
    if (strcmp((*index)->symbol->name, name) == 0)
      return true;
  return pool->reserved && strcmp(pool->reserved->symbol->name, name) == 0;
}

Expr *pool_index(Context *context, IndexPool *pool, const char *name, Expr *extent, Exprs taken) {
  EACH (index, pool->indices)
    if ((*index)->symbol->extent == extent && exprs_find(taken, *index) < 0)
      return *index;
  const char *unique = name;
  for (int number = 2; name_in_use(pool, unique); number++)
    unique = format_string(context, "%s%d", name, number);
  PUSH(context, pool->indices, expr_index(context, unique, extent));
  return LAST(pool->indices);
}

typedef struct {
  Exprs from, to;
  Table known;
} CanonicalScope;

// What a reduction became when its free symbols stood for `images`.
typedef struct {
  Exprs images;
  Expr *result;
} Instance;
typedef VECTOR(Instance) Instances;

static Expr *rename_in(Renaming *renaming, CanonicalScope *scope, Expr *e);

static Expr *bind_canonical(Renaming *renaming, Expr *e, Exprs images) {
  Context *context = renaming->context;
  Exprs written = reduce_indices(e), bound = {0}, taken = {0};
  PUSH_ALL(context, taken, renaming->pool->unbound);
  EACH (image, images)
    PUSH_ALL(context, taken, (*image)->free);
  EACH (index, written) {
    Symbol *symbol = (*index)->symbol;
    PUSH(context, bound, pool_index(context, renaming->pool, symbol->name, symbol->extent, taken));
    PUSH(context, taken, LAST(bound));
  }
  CanonicalScope inner = {exprs_joined(context, e->free, written),
                          .to = exprs_joined(context, images, bound)};
  Expr *condition = rename_in(renaming, &inner, reduce_condition(e));
  return expr_reduce(context, e->reducer, bound, condition, rename_in(renaming, &inner, reduce_term(e)));
}

static Expr *rename_reduction(Renaming *renaming, CanonicalScope *scope, Expr *e) {
  Context *context = renaming->context;
  Exprs images = {0};
  EACH (symbol, e->free)
    PUSH(context, images, rename_in(renaming, scope, *symbol));
  Instances *instances = TABLE_RECORD(context, &renaming->reductions, e, Instances);
  EACH (known, *instances)
    if (same_exprs(known->images, images))
      return known->result;
  PUSH(context, *instances, (Instance){images, bind_canonical(renaming, e, images)});
  return LAST(*instances).result;
}

static Expr *rename_operands(Renaming *renaming, CanonicalScope *scope, Expr *e) {
  Expr **operands = NEW_ARRAY(renaming->context, Expr *, e->count + 1);
  for (int k = 0; k < e->count; k++)
    operands[k] = rename_in(renaming, scope, e->operands[k]);
  if (renaming->build)
    return renaming->build(e, operands, renaming->state);
  return expr_rebuild(renaming->context, e, operands);
}

static Expr *rename_in(Renaming *renaming, CanonicalScope *scope, Expr *e) {
  if (e->op == OP_CONSTANT || e->op == OP_SYMBOL) {
    int at = exprs_find(scope->from, e);
    return at < 0 ? e : scope->to.items[at];
  }
  Expr *result = table_get(&scope->known, e);
  if (result)
    return result;
  result = e->op == OP_REDUCE ? rename_reduction(renaming, scope, e) : rename_operands(renaming, scope, e);
  table_set(renaming->context, &scope->known, e, result);
  return result;
}

Expr *canonical_expr(Renaming *renaming, Expr *e, Exprs from, Exprs to) {
  return rename_in(renaming, &(CanonicalScope){from, .to = to}, e);
}

// Any reduction would do: it binds the axes, in their order.
Expr *canonical_key(Context *context, IndexPool *pool, Exprs axes, Expr *value) {
  Expr *closed = expr_reduce(context, REDUCE_MAX, axes, expr_bool(context, true), value);
  return canonical_expr(&(Renaming){context, .pool = pool}, closed, (Exprs){0}, (Exprs){0});
}
