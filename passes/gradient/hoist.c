// Gives reductions definitions of their own, so that each is computed once and has one slope.
#include "passes/gradient/private.h"

Definition *gradient_define(Gradient *gradient, const char *name, Exprs indices, Expr *value, Place place) {
  Definition *definition =
      define_intermediate(gradient->context, gradient->program, name, indices, value, place);
  PUSH(gradient->context, gradient->program->definitions, definition);
  return definition;
}

Expr *gradient_hoist(Gradient *gradient, Expr *e, Exprs order, const char *name, Place place) {
  Context *context = gradient->context;
  if (!e->count || e->free.count > MAX_RANK)
    return e;
  Exprs axes = expr_free_in_order(context, e, order);
  Expr *key = canonical_key(context, &gradient->pool, axes, e);
  if (!table_get(&gradient->hoisted, key))
    table_set(context, &gradient->hoisted, key, gradient_define(gradient, name, axes, e, place)->tensor);
  return expr_read(context, table_get(&gradient->hoisted, key), axes.items);
}

typedef struct {
  Gradient *gradient;
  const Definition *definition;
  Definitions members; // of its recurrence, if any
  Exprs scope;
  int counts[REDUCE_ALL + 1]; // to number the names
  Table done[2];              // where evaluated always, and where under a condition
} ReductionHoisting;

static Expr *hoist_within(ReductionHoisting *hoisting, Expr *e, bool guarded);

static Expr *hoist_operands(ReductionHoisting *hoisting, Expr *e, bool guarded) {
  Context *context = hoisting->gradient->context;
  Exprs bound = expr_bound(e), operands = {0};
  PUSH_ALL(context, hoisting->scope, bound);
  for (int i = 0; i < e->count; i++)
    PUSH(context, operands,
         hoist_within(hoisting, e->operands[i], guarded || !expr_is_true(operand_guard(context, e, i))));
  hoisting->scope.count -= bound.count;
  return expr_rebuild(context, e, operands.items);
}

static Expr *hoist_within(ReductionHoisting *hoisting, Expr *e, bool guarded) {
  Gradient *gradient = hoisting->gradient;
  Context *context = gradient->context;
  const Definition *definition = hoisting->definition;
  Expr *result = e->count ? table_get(&hoisting->done[guarded], e) : e;
  if (result)
    return result;
  result = hoist_operands(hoisting, e, guarded);
  if (result->op == OP_REDUCE && result->kind == KIND_FLOAT &&
      (!guarded || gradient_is_safe(gradient, result)) &&
      !reads_members(context, result, hoisting->members)) {
    const char *name =
        format_string(context, "%s_%s", definition->tensor->name, reducer_name(result->reducer));
    int number = ++hoisting->counts[result->reducer];
    name = number > 1 ? format_string(context, "%s%d", name, number) : name;
    result = gradient_hoist(gradient, result, hoisting->scope, name,
                            e->place.source ? e->place : definition->place);
  }
  table_set(context, &hoisting->done[guarded], e, result);
  return result;
}

// The slope of any other reduction reads its exact value, which an intermediate must then hold.
static bool stays_whole(const Gradient *gradient, const Definition *definition) {
  const Expr *value = definition->value;
  bool needs_only_itself =
      value->op == OP_REDUCE && value->free.count == definition->indices.count &&
      (value->reducer == REDUCE_SUM || value->reducer == REDUCE_MEAN || value->reducer == REDUCE_PRODUCT);
  return needs_only_itself || stored_value_is_exact(gradient, definition);
}

static void hoist_reductions(Gradient *gradient, Definition *definition, Definitions members) {
  const Tensor *tensor = definition->tensor;
  Expr **value = &definition->value;
  if ((*value)->op == OP_CAST && (*value)->type == tensor->type &&
      (*value)->operands[0]->kind == KIND_FLOAT && (*value)->kind == KIND_FLOAT && tensor->declared &&
      !definition->step)
    *value = (*value)->operands[0];
  ReductionHoisting hoisting = {.gradient = gradient, .definition = definition, .members = members};
  PUSH_ALL(gradient->context, hoisting.scope, definition->indices);
  *value = (stays_whole(gradient, definition) ? hoist_operands : hoist_within)(&hoisting, *value, false);
}

void add_forward_group(Gradient *gradient, Definitions group) {
  Definitions *all = &gradient->program->definitions;
  int first = all->count;
  EACH (member, group)
    hoist_reductions(gradient, *member, (*member)->step ? group : (Definitions){0});
  for (int at = first; at < all->count; at++)
    note_sources(gradient, (Definitions){&all->items[at], 1, 1});
  note_sources(gradient, group);
  PUSH_ALL(gradient->context, *all, group);
  for (int at = first; at < all->count; at++)
    table_set(gradient->context, &gradient->definitions, all->items[at]->tensor, all->items[at]);
}
