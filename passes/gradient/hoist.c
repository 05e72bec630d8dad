// Gives reductions definitions of their own, so that each is computed once and has one slope.
#include "passes/gradient/private.h"

Definition *gradient_define(Gradient *gradient, Tensor *tensor, Exprs indices, Expr *value, Place place) {
  Definition *definition = NEW(gradient->context, Definition);
  *definition = (Definition){.tensor = tensor, .indices = indices, .value = value, .place = place};
  PUSH(gradient->context, gradient->program->definitions, definition);
  return definition;
}

Tensor *gradient_tensor(Gradient *gradient, const char *name, Kind kind, Exprs indices) {
  Exprs shape = {0};
  EACH (index, indices)
    PUSH(gradient->context, shape, (*index)->symbol->extent);
  Type type = kind == KIND_FLOAT     ? gradient->program->float_type
              : kind == KIND_INTEGER ? TYPE_I64
                                     : TYPE_BOOL;
  return tensor_create(gradient->context, name, TENSOR_INTERMEDIATE, type, shape);
}

static Expr *canonical_index(Gradient *gradient, Expr *extent, int position) {
  Context *context = gradient->context;
  Exprs *list = table_get(&gradient->canonical, extent);
  if (!list) {
    list = NEW(context, Exprs);
    table_set(context, &gradient->canonical, extent, list);
  }
  while (list->count <= position)
    PUSH(context, *list, expr_index(context, "_", extent));
  return list->items[position];
}

static Expr *canonical_form(Gradient *gradient, Expr *e, Exprs axes) {
  Context *context = gradient->context;
  Exprs from = {0}, to = {0}, bound = expr_bound(e), operands = {0};
  for (int i = 0; i < axes.count + bound.count; i++) {
    PUSH(context, from, i < axes.count ? axes.items[i] : bound.items[i - axes.count]);
    PUSH(context, to, canonical_index(gradient, LAST(from)->symbol->extent, i));
  }
  for (int i = 0; i < e->count; i++)
    PUSH(context, operands, expr_substitute(context, e->operands[i], from, to));
  return expr_rebuild(context, e, operands.items);
}

Expr *gradient_hoist(Gradient *gradient, Expr *e, Exprs order, const char *name, Place place) {
  Context *context = gradient->context;
  if (!e->count || e->free.count > MAX_RANK)
    return e;
  Exprs axes = {0};
  EACH (index, order) {
    if (expr_uses(e, *index))
      exprs_add_once(context, &axes, *index);
  }
  EACH (index, e->free)
    exprs_add_once(context, &axes, *index);
  Expr *key = canonical_form(gradient, e, axes);
  Tensor *tensor = table_get(&gradient->hoisted, key);
  if (!tensor) {
    tensor = gradient_tensor(gradient, name, e->kind, axes);
    tensor->place = place;
    gradient_define(gradient, tensor, axes, e, place);
    table_set(context, &gradient->hoisted, key, tensor);
  }
  return expr_read(context, tensor, axes.items);
}

typedef struct {
  Gradient *gradient;
  const Definition *definition;
  Exprs scope;
  int counts[REDUCE_ALL + 1]; // to number the names
  Table done[2];              // where evaluated always, and where under a condition
} ReductionHoisting;

static bool reads_tensor(Context *context, Expr *e, const Tensor *tensor) {
  Table seen = {0};
  Exprs nodes = {0};
  expr_collect(context, e, &seen, &nodes);
  EACH (node, nodes) {
    if ((*node)->op == OP_READ && (*node)->tensor == tensor)
      return true;
  }
  return false;
}

static bool is_guarded(const Expr *e, int operand) {
  if (e->op == OP_REDUCE)
    return operand == 0 && !expr_is_true(reduce_condition(e));
  return operand > 0 && (e->op == OP_SELECT || e->op == OP_AND || e->op == OP_OR);
}

static Expr *hoist_within(ReductionHoisting *hoisting, Expr *e, bool guarded);

static Expr *hoist_operands(ReductionHoisting *hoisting, Expr *e, bool guarded) {
  Context *context = hoisting->gradient->context;
  Exprs bound = expr_bound(e), operands = {0};
  EACH (index, bound)
    PUSH(context, hoisting->scope, *index);
  for (int i = 0; i < e->count; i++)
    PUSH(context, operands, hoist_within(hoisting, e->operands[i], guarded || is_guarded(e, i)));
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
      !(definition->step && reads_tensor(context, result, definition->tensor))) {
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

static void hoist_reductions(Gradient *gradient, Definition *definition) {
  ReductionHoisting hoisting = {.gradient = gradient, .definition = definition};
  EACH (index, definition->indices)
    PUSH(gradient->context, hoisting.scope, *index);
  const Tensor *tensor = definition->tensor;
  Expr **value = &definition->value;
  if ((*value)->op == OP_CAST && (*value)->type == tensor->type &&
      (*value)->operands[0]->kind == KIND_FLOAT && (*value)->kind == KIND_FLOAT && tensor->declared &&
      !definition->step)
    *value = (*value)->operands[0];
  *value = (stays_whole(gradient, definition) ? hoist_operands : hoist_within)(&hoisting, *value, false);
}

void add_forward_definition(Gradient *gradient, Definition *definition) {
  Program *program = gradient->program;
  int first = program->definitions.count;
  hoist_reductions(gradient, definition);
  PUSH(gradient->context, program->definitions, definition);
  for (int at = first; at < program->definitions.count; at++) {
    Definition *added = program->definitions.items[at];
    table_set(gradient->context, &gradient->definitions, added->tensor, added);
    note_sources(gradient, added);
  }
}
