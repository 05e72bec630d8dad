#include "passes/simplify/windows.h"

#include "ir/index/injective.h"
#include "ir/loop/updates.h"
#include "passes/simplify/editor.h"

// A window starts anywhere, so its accesses are not aligned. It must spare this many times its points.
enum { LEAST_SAVING = 4 };

typedef struct {
  Context *context;
  Program *program;
  const Facts *facts;
  const Typical *typical;
} Confiner;

// Holds every value of an index that can pass a condition. `start` is NULL if none is known.
typedef struct {
  Expr *start, *width;
} Window;

static Window window_of_equality(Context *context, const Expr *test, Expr *index) {
  int64_t sign = 0;
  Expr *rest = NULL;
  if (test->op != OP_EQUAL || test->operands[0]->kind != KIND_INTEGER ||
      !linear_in(context, expr_subtract(context, test->operands[0], test->operands[1]), index, &sign,
                 &rest) ||
      (sign != 1 && sign != -1))
    return (Window){0};
  return (Window){expr_multiply(context, expr_integer(context, -sign), rest), expr_integer(context, 1)};
}

// The `rest` of a test that is `sign * index + rest >= 0`, or NULL. A side that wraps must not hold the
// index.
static Expr *rest_of_bound(Context *context, Expr *test, Expr *index, int64_t sign) {
  int64_t coefficient = 0;
  Expr *rest = NULL;
  if (!bounds_index(context, test, index, &coefficient, &rest) || coefficient != sign)
    return NULL;
  EACH (side, expr_operands(test))
    if (expr_uses(*side, index) && !is_moderate(*side))
      return NULL;
  return rest;
}

// Given `index + below >= 0` and `above - index >= 0`.
static Window window_between(const Confiner *confiner, Expr *below, Expr *above, Expr *index) {
  Context *context = confiner->context;
  Expr *width = expr_add(context, expr_add(context, below, above), expr_integer(context, 1));
  if (width->free.count || !width->counts || width == index->symbol->extent ||
      typical_value(context, confiner->typical, width) >
          typical_value(context, confiner->typical, index->symbol->extent) / LEAST_SAVING)
    return (Window){0};
  return (Window){expr_negate(context, below), expr_binary(context, OP_MAX, width, expr_integer(context, 0))};
}

// Those of the tests, and last that of the index's own range, by which `i < 4` alone is a window.
static Exprs rests_of_bounds(Context *context, Exprs tests, Expr *index, int64_t sign) {
  Exprs rests = {0};
  EACH (test, tests) {
    Expr *rest = rest_of_bound(context, *test, index, sign);
    if (rest)
      PUSH(context, rests, rest);
  }
  PUSH(context, rests,
       sign > 0 ? expr_integer(context, 0)
                : expr_subtract(context, index->symbol->extent, expr_integer(context, 1)));
  return rests;
}

static Window find_window(const Confiner *confiner, Expr *condition, Expr *index) {
  Context *context = confiner->context;
  Exprs tests = expr_conjuncts(context, condition), uppers = rests_of_bounds(context, tests, index, -1);
  Window window = {0};
  for (int k = 0; k < tests.count && !window.start; k++)
    window = window_of_equality(context, tests.items[k], index);
  EACH (below, rests_of_bounds(context, tests, index, 1))
    for (int k = 0; k < uppers.count && !window.start; k++)
      window = window_between(confiner, *below, uppers.items[k], index);
  return window;
}

// An offset that `goes_last` leaves the order of the points that meet to the other indices.
static void move_into_window(const Confiner *confiner, Definition *patch, Expr *index, Window window,
                             bool goes_last) {
  Context *context = confiner->context;
  Expr *value = window.start;
  if (expr_is_integer(window.width, 1)) {
    patch->indices = exprs_without(context, patch->indices, index);
  } else {
    Expr *offset = expr_index(context, index->symbol->name, window.width);
    patch->indices = goes_last ? exprs_joined(context, exprs_without(context, patch->indices, index),
                                              exprs_of(context, offset))
                               : exprs_replace(context, patch->indices, index, offset);
    value = expr_add(context, value, offset);
  }
  patch->targets = exprs_joined(context, patch->targets, (Exprs){0});
  EACH (target, patch->targets)
    *target = expr_replace(context, *target, index, value);
  patch->value = expr_replace(context, patch->value, index, value);
  patch->condition = simplify(context, confiner->facts,
                              expr_and(context, inside_axis(context, value, index->symbol->extent),
                                       expr_replace(context, patch->condition, index, value)));
}

// Returns whether it has. The indices that decide which of several points wins stay as they are.
static bool confine_patch(const Confiner *confiner, Definition *patch) {
  Exprs indices = patch->indices, rivals = {0};
  if (patch->joining == JOIN_REPLACE)
    rivals = ambiguous_indices(confiner->context, confiner->facts, patch->targets, indices);
  EACH (index, exprs_minus(confiner->context, indices, rivals)) {
    Window window = find_window(confiner, patch->condition, *index);
    if (window.start)
      move_into_window(confiner, patch, *index, window, rivals.count > 0);
  }
  return !same_exprs(indices, patch->indices);
}

// The tensor of which `e` is the element that the definition gives a value, or NULL.
static Tensor *kept_tensor(const Definition *definition, const Expr *e) {
  return e->op == OP_READ && e->tensor->type == definition->tensor->type &&
                 same_exprs(e->tensor->shape, definition->tensor->shape) &&
                 same_exprs(expr_operands(e), definition->indices)
             ? e->tensor
             : NULL;
}

// The patch that makes the same changes as `value` would in the definition; `old` is NULL if there is none.
static Definition as_patch(Context *context, const Definition *definition, Expr *value) {
  if (value->op != OP_SELECT)
    return (Definition){0};
  Expr *test = value->operands[0];
  for (int side = 1; side <= 2; side++) {
    Tensor *old = kept_tensor(definition, value->operands[3 - side]);
    if (old)
      return (Definition){definition->tensor,
                          definition->indices,
                          value->operands[side],
                          .targets = definition->indices,
                          .condition = side == 1 ? test : expr_not(context, test),
                          .joining = JOIN_REPLACE,
                          .old = old,
                          .place = definition->place};
  }
  // Such as the NaN of a stray, which comes only where the patch writes.
  Definition patch = as_patch(context, definition, value->operands[2]);
  if (!patch.old || !exprs_within(expr_conjuncts(context, patch.condition), expr_conjuncts(context, test)))
    return (Definition){0};
  patch.value = expr_select(context, test, value->operands[1], patch.value);
  return patch;
}

// The sum of which `e` is a multiple, or NULL.
static Expr *scaled_sum(Expr *e) {
  if (e->op == OP_REDUCE)
    return e->reducer == REDUCE_SUM ? e : NULL;
  if (e->op == OP_NEGATE)
    return scaled_sum(e->operands[0]);
  for (int side = 0; side < 2 && e->op == OP_MULTIPLY; side++)
    if (!expr_holds(e->operands[1 - side], OP_REDUCE) && !expr_holds(e->operands[1 - side], OP_SCAN))
      return scaled_sum(e->operands[side]);
  return NULL;
}

// Likewise for a definition that adds such a multiple to another tensor: each term becomes a point.
static Definition as_adding_patch(Context *context, const Definition *definition) {
  const Expr *value = definition->value;
  int sides = value->op == OP_ADD ? 2 : value->op == OP_SUBTRACT ? 1 : 0;
  for (int side = 0; side < sides; side++) {
    Tensor *old = kept_tensor(definition, value->operands[side]);
    Expr *change = value->operands[1 - side], *sum = scaled_sum(change);
    if (!old || !sum)
      continue;
    change = expr_replace(context, change, sum, reduce_term(sum));
    return (Definition){definition->tensor,
                        exprs_joined(context, reduce_indices(sum), definition->indices),
                        value->op == OP_ADD ? change : expr_negate(context, change),
                        .targets = definition->indices,
                        .condition = reduce_condition(sum),
                        .joining = JOIN_ADD,
                        .old = old,
                        .place = definition->place};
  }
  return (Definition){0};
}

static double typical_points(const Confiner *confiner, Exprs indices) {
  return typical_product(confiner->context, confiner->typical, index_extents(confiner->context, indices));
}

// The patch for a definition that keeps most elements of another tensor, or one whose `old` is NULL.
static Definition as_confined_patch(const Confiner *confiner, const Definition *definition) {
  Definition patch = as_patch(confiner->context, definition, definition->value);
  if (!patch.old)
    patch = as_adding_patch(confiner->context, definition);
  if (!patch.old || definition->step || definition->targets.count || !confine_patch(confiner, &patch))
    return (Definition){0};
  bool is_sparse =
      LEAST_SAVING * typical_points(confiner, patch.indices) <= typical_points(confiner, definition->indices);
  return patch.joining == JOIN_REPLACE || is_sparse ? patch : (Definition){0};
}

// Whether patches alone lead from an updated input to this tensor, so that it costs nothing to keep it.
static bool is_patched_input(const Confiner *confiner, const Tensor *tensor) {
  for (int at = confiner->program->definitions.count - 1; at >= 0 && tensor; at--) {
    const Definition *definition = confiner->program->definitions.items[at];
    if (definition->tensor == tensor)
      tensor = definition->old ? definition->old : as_confined_patch(confiner, definition).old;
  }
  return tensor && tensor->is_updated;
}

void confine_updates(Context *context, Program *program, const Facts *facts, const Typical *typical) {
  Confiner confiner = {context, program, facts, typical};
  Table tenants = find_tenants(context, program);
  // From the last, since a new patch makes a tenant of the version that it starts from.
  for (int at = program->definitions.count - 1; at >= 0; at--) {
    Definition *definition = program->definitions.items[at];
    if (!table_get(&tenants, definition->tensor))
      continue;
    if (definition->old) {
      confine_patch(&confiner, definition);
      continue;
    }
    Definition patch = as_confined_patch(&confiner, definition);
    if (is_patched_input(&confiner, patch.old)) {
      *definition = patch;
      tenants = find_tenants(context, program);
    }
  }
}
