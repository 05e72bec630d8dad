// Finds the index along which a definition that reads itself can be computed.
#include "frontend/lower.h"

// For each conjunct, in the steps that EXPANSION_LIMIT counts.
enum { STEPS_PER_PROOF = 8 };

typedef struct {
  OpFrame *frame;
  const Definition *definition;
  Table reads_itself; // from a node to itself if it does, else to the search
  Table walked_under; // from a node to the last condition under which it was walked
  bool may_rise[MAX_RANK], may_fall[MAX_RANK];
  bool uses_conditions;
  Place culprit; // the read that left no order
} SelfReadSearch;

static bool reads_itself(SelfReadSearch *search, Expr *e) {
  if (e->op == OP_READ && e->tensor == search->definition->tensor)
    return true;
  void *known = table_get(&search->reads_itself, e);
  if (known)
    return known == e;
  bool found = false;
  for (int i = 0; i < e->count && !found; i++)
    found = reads_itself(search, e->operands[i]);
  table_set(search->frame->context, &search->reads_itself, e, found ? (void *)e : search);
  return found;
}

static void narrow_orders(SelfReadSearch *search, Expr *read, Expr *condition) {
  Context *context = search->frame->context;
  search->frame->lowering->steps += STEPS_PER_PROOF * condition->depth;
  Facts *facts = facts_create(context, search->frame->facts);
  facts_assume(context, facts, condition);
  facts_assume(context, facts, read_in_range(context, read->tensor, read->operands));
  bool any_left = false;
  for (int axis = 0; axis < read->count; axis++) {
    Expr *index = search->definition->indices.items[axis], *subscript = read->operands[axis];
    bool *rises = &search->may_rise[axis], *falls = &search->may_fall[axis];
    *rises = *rises && proves(context, facts, expr_less(context, subscript, index));
    *falls = *falls && proves(context, facts, expr_less(context, index, subscript));
    any_left |= *rises || *falls;
  }
  if (!any_left && !search->culprit.source)
    search->culprit = read->place.source ? read->place : search->definition->place;
}

// What is known to hold when operand `position` of `e` is evaluated.
static Expr *guard_of(Context *context, Expr *e, int position) {
  if (e->op == OP_REDUCE && position == 0)
    return reduce_condition(e);
  if (position == 1 && (e->op == OP_SELECT || e->op == OP_AND))
    return e->operands[0];
  if (position > 0 && (e->op == OP_SELECT || e->op == OP_OR))
    return expr_unary(context, OP_NOT, e->operands[0]);
  return expr_bool(context, true);
}

static void walk(SelfReadSearch *search, Expr *e, Expr *condition) {
  Context *context = search->frame->context;
  if (!reads_itself(search, e) || table_get(&search->walked_under, e) == condition)
    return;
  table_set(context, &search->walked_under, e, condition);
  spend_step(search->frame->lowering, search->definition->place);
  if (e->op == OP_READ && e->tensor == search->definition->tensor)
    narrow_orders(search, e, condition);
  for (int i = 0; i < e->count; i++) {
    // A test of floats says nothing about indices, and would only make shared nodes be walked again.
    Expr *guard = guard_of(context, e, i), *test = guard->op == OP_NOT ? guard->operands[0] : guard;
    bool is_about_floats = test->count && test->operands[0]->kind == KIND_FLOAT;
    walk(search, e->operands[i],
         is_about_floats || !search->uses_conditions ? condition : expr_and(context, condition, guard));
  }
}

static bool find_order(SelfReadSearch *search, Definition *definition) {
  for (int axis = 0; axis < definition->indices.count; axis++)
    search->may_rise[axis] = search->may_fall[axis] = true;
  walk(search, definition->value, expr_bool(search->frame->context, true));
  for (int axis = 0; axis < definition->indices.count; axis++) {
    if (search->may_rise[axis] || search->may_fall[axis]) {
      definition->step = definition->indices.items[axis];
      definition->backward = !search->may_rise[axis];
      return true;
    }
  }
  return false;
}

// Following conditions walks a shared node once for each path to it, so it is tried second.
void order_recurrence(OpFrame *frame, Definition *definition) {
  SelfReadSearch search = {.frame = frame, .definition = definition};
  if (!reads_itself(&search, definition->value) || find_order(&search, definition))
    return;
  search = (SelfReadSearch){.frame = frame, .definition = definition, .uses_conditions = true};
  if (find_order(&search, definition))
    return;
  const char *name = definition->tensor->name;
  refuse_value(frame, search.culprit, format_string(frame->context, "'%s' depends on itself", name),
               format_string(frame->context,
                             "along one index, every read of '%s' in its own definition must be earlier, as "
                             "'t - 1' is, or else every one later; a changed value needs a new name",
                             name));
}
