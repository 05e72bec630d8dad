// The members of a recurrence are taken from the last to the first, like any definitions. But slopes go on
// arriving at one that is read before it is defined, so its slope is named first and gathered at the end.
#include "passes/gradient/private.h"

static bool is_read_ahead(Context *context, Definitions members, int at) {
  for (int reader = 0; reader <= at; reader++)
    if (expr_reads(context, members.items[reader]->value, members.items[at]->tensor))
      return true;
  return false;
}

static void step_against(Definition *slope, const Definition *forward) {
  slope->tensor->recurrent = true;
  slope->step = slope->indices.items[step_axis(forward)];
  slope->backward = !forward->backward;
}

// Where slopes from after the recurrence arrive at each member.
static Exprs direct_reaches(Gradient *gradient, Definitions members) {
  Context *context = gradient->context;
  Exprs reaches = {0};
  EACH (member, members) {
    Exprs indices = gather_indices(gradient, (*member)->tensor);
    Slope direct = slope_within_reach(context, gather_slope(gradient, (*member)->tensor, indices));
    PUSH(context, reaches, expr_substitute(context, direct.condition, indices, (*member)->indices));
  }
  return reaches;
}

static Definition *name_slope(Gradient *gradient, const Definition *forward, Expr *reach) {
  Context *context = gradient->context;
  Definition *slope =
      gradient_define(gradient, slope_name(gradient, forward->tensor),
                      gather_indices(gradient, forward->tensor), expr_float(context, 0), forward->place);
  step_against(slope, forward);
  const Arrivals *arrivals = TABLE_RECORD(context, &gradient->arrivals, forward->tensor, Arrivals);
  int from_others = arrivals->count;
  Expr *carried = expr_read(context, slope->tensor, forward->indices.items);
  pass_backward(gradient, forward, (Slope){.condition = reach, .value = carried});
  for (int i = from_others; i < arrivals->count; i++)
    arrivals->items[i].slope = with_reach_in_factor(context, arrivals->items[i].slope, reach, carried);
  return slope;
}

void reverse_recurrence(Gradient *gradient, Definitions members) {
  Context *context = gradient->context;
  Exprs reaches = reach_of_steps(gradient, members, direct_reaches(gradient, members));
  Definition **named = NEW_ARRAY(context, Definition *, members.count);
  for (int at = members.count - 1; at >= 0 && !expr_is_false(reaches.items[at]); at--) {
    const Definition *forward = members.items[at];
    if (!table_get(&gradient->active, forward->tensor))
      continue;
    if (is_read_ahead(context, members, at)) {
      named[at] = name_slope(gradient, forward, reaches.items[at]);
      continue;
    }
    Definition *slope = reverse_definition(gradient, forward);
    if (slope)
      step_against(slope, forward);
  }
  for (int at = 0; at < members.count; at++)
    if (named[at])
      named[at]->value =
          slope_or_zero(context, gather_slope(gradient, members.items[at]->tensor, named[at]->indices).slope);
}
