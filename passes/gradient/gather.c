// Turns the slopes of reads into the slope of their tensor: the sum over all points whose subscripts meet it.
#include "passes/gradient/private.h"

typedef struct {
  Gradient *gradient;
  Context *context;
  Slope slope;
  Exprs subscripts;
  Expr *meets; // says that the subscripts so far are the tensor's indices; it is tested first
} Meeting;

Exprs gather_indices(Gradient *gradient, const Tensor *tensor) {
  static const char *const letters[] = {"u", "v", "w", "z"};
  const Definition *definition = table_get(&gradient->definitions, tensor);
  const Arrivals *arrivals = TABLE_RECORD(gradient->context, &gradient->arrivals, tensor, Arrivals);
  Exprs indices = {0};
  for (int axis = 0; axis < tensor->shape.count; axis++) {
    const Expr *model = definition ? definition->indices.items[axis] : NULL;
    EACH (arrival, *arrivals)
      if (!model && expr_is_index(arrival->read->operands[axis]))
        model = arrival->read->operands[axis];
    const char *name = model ? model->symbol->name : letters[axis % COUNT_OF(letters)];
    PUSH(gradient->context, indices, expr_index(gradient->context, name, tensor->shape.items[axis]));
  }
  return indices;
}

// Stops summing over `index`, which takes the given value.
static void eliminate(Meeting *meeting, Expr *index, Expr *value) {
  Context *context = meeting->context;
  meeting->slope = (Slope){exprs_without(context, meeting->slope.indices, index),
                           expr_replace(context, meeting->slope.condition, index, value),
                           expr_replace(context, meeting->slope.value, index, value)};
  EACH (subscript, meeting->subscripts)
    *subscript = *subscript ? expr_replace(context, *subscript, index, value) : NULL;
}

static bool solve_shift(Meeting *meeting, Expr *subscript, Expr *index, Expr *target) {
  Context *context = meeting->context;
  int64_t coefficient = 0;
  Expr *rest = NULL;
  if (!linear_in(context, subscript, index, &coefficient, &rest) || (coefficient != 1 && coefficient != -1) ||
      !gradient_is_safe(meeting->gradient, rest))
    return false;
  Expr *value =
      expr_multiply(context, expr_subtract(context, target, rest), expr_integer(context, coefficient));
  meeting->meets = expr_and(context, meeting->meets, inside_axis(context, value, index->symbol->extent));
  eliminate(meeting, index, value);
  return true;
}

// index // group == target holds for index = target * group + member.
static bool solve_group(Meeting *meeting, Expr *subscript, Expr *index, Expr *target) {
  Context *context = meeting->context;
  Facts *facts = meeting->gradient->facts;
  if (subscript->op != OP_FLOOR_DIVIDE || subscript->operands[0] != index ||
      !subscript->operands[1]->counts || subscript->operands[1]->free.count)
    return false;
  Expr *group = subscript->operands[1], *extent = index->symbol->extent, *zero = expr_integer(context, 0);
  Expr *whole = simplify(context, facts, expr_multiply(context, target->symbol->extent, group));
  bool is_exact = proves(context, facts, expr_equal(context, whole, extent));
  if (!proves(context, facts, expr_binary(context, is_exact ? OP_LESS_EQUAL : OP_LESS, zero, group)))
    return false;
  Expr *member = expr_index(context, index->symbol->name, group);
  Expr *value = expr_add(context, expr_multiply(context, target, group), member);
  if (!is_exact)
    meeting->meets = expr_and(context, meeting->meets, expr_less(context, value, extent));
  meeting->slope.condition = expr_replace(context, meeting->slope.condition, subscript, target);
  meeting->slope.value = expr_replace(context, meeting->slope.value, subscript, target);
  eliminate(meeting, index, value);
  PUSH(context, meeting->slope.indices, member);
  return true;
}

// Lone indices go first: solving for them costs no condition.
static void solve_subscripts(Meeting *meeting, Exprs targets) {
  for (int round = 0; round < 2; round++) {
    for (int axis = 0; axis < targets.count; axis++) {
      Expr *subscript = meeting->subscripts.items[axis];
      Exprs summed =
          subscript ? exprs_common(meeting->context, subscript->free, meeting->slope.indices) : (Exprs){0};
      Expr *index = summed.count == 1 ? summed.items[0] : NULL;
      if (!index || (round == 0 && index != subscript) || expr_uses(meeting->meets, index))
        continue;
      if (solve_shift(meeting, subscript, index, targets.items[axis]) ||
          solve_group(meeting, subscript, index, targets.items[axis]))
        meeting->subscripts.items[axis] = NULL;
    }
  }
}

static Slope meet(Gradient *gradient, const Arrival *arrival, Exprs targets) {
  Context *context = gradient->context;
  Meeting meeting = {gradient, context, arrival->slope, {0}, expr_bool(context, true)};
  PUSH_ALL(context, meeting.subscripts, expr_operands(arrival->read));
  // A read that meets an element is in range, so the test of a fallback can go.
  if (targets.count && gradient_is_safe(gradient, meeting.slope.condition)) {
    Expr *implied = read_in_range(context, arrival->read->tensor, arrival->read->operands);
    meeting.slope.condition =
        expr_without_conjuncts(context, meeting.slope.condition, expr_conjuncts(context, implied));
  }
  solve_subscripts(&meeting, targets);
  Expr *condition = expr_and(context, meeting.meets, meeting.slope.condition);
  for (int axis = 0; axis < targets.count; axis++)
    if (meeting.subscripts.items[axis])
      condition = expr_and(context, condition,
                           expr_equal(context, meeting.subscripts.items[axis], targets.items[axis]));
  return (Slope){meeting.slope.indices, simplify(context, gradient->facts, condition), meeting.slope.value};
}

static bool same_points(const Arrival *a, const Arrival *b) {
  return a->read == b->read && a->slope.condition == b->slope.condition &&
         a->slope.indices.count == b->slope.indices.count && exprs_within(a->slope.indices, b->slope.indices);
}

Merged gather_slope(Gradient *gradient, const Tensor *tensor, Exprs indices) {
  Context *context = gradient->context;
  const Arrivals *arrivals = TABLE_RECORD(context, &gradient->arrivals, tensor, Arrivals);
  Slopes slopes = {0};
  for (int i = 0; i < arrivals->count; i++) {
    Arrival arrival = arrivals->items[i];
    while (i + 1 < arrivals->count && same_points(&arrival, &arrivals->items[i + 1]))
      arrival.slope.value = slope_plus(context, arrival.slope.value, arrivals->items[++i].slope.value);
    PUSH(context, slopes, meet(gradient, &arrival, indices));
  }
  return slopes_merged(gradient, slopes, false);
}
