// A recurrence that reads only its own last step needs no memory: its value is carried along.
#include "ir/loop/recurrence.h"
#include "passes/normal/fold.h"
#include "passes/simplify/editor.h"
#include "passes/simplify/rewrites.h"

// slope * carry + offset. NULL stands for a part that is absent, which unlike 0 ignores what it multiplies.
typedef struct {
  Expr *slope, *offset;
} Affine;

typedef struct {
  Context *context;
  Expr *carry;
  Expr *is_first; // whether the step is the first
  Expr *initial;
  Table forms; // the Affine of each node that uses the carry, if it has one
} Recurrence;

// Reductions and scans are loops of their own, which a carry does not enter.
static bool carries_all(const Recurrence *recurrence, const Tensor *tensor, Expr *step) {
  EACH (node, expr_nodes(recurrence->context, step))
    if (expr_bound(*node).count && expr_uses(*node, recurrence->carry))
      return false;
  return !expr_reads(recurrence->context, step, tensor);
}

static bool implies(Context *context, Expr *premise, Expr *conclusion) {
  return proves(context, facts_with(context, NULL, premise), conclusion);
}

// Makes `carry else initial` the carry alone, for the first such initial value.
static Expr *take_initial(Context *context, Expr *e, void *state) {
  Recurrence *recurrence = state;
  if (e->op != OP_SELECT || (e->operands[1] != recurrence->carry && e->operands[2] != recurrence->carry))
    return e;
  int side = e->operands[1] == recurrence->carry ? 2 : 1;
  Expr *initial = e->operands[side], *chosen = operand_guard(context, e, side);
  if ((recurrence->initial && recurrence->initial != initial) || expr_uses(initial, recurrence->carry) ||
      expr_uses_any(initial, recurrence->is_first->free))
    return e;
  if (!implies(context, chosen, recurrence->is_first) || !implies(context, recurrence->is_first, chosen))
    return e;
  recurrence->initial = initial;
  return recurrence->carry;
}

static Affine scale_form(Context *context, Op op, Affine form, Expr *factor) {
  return (Affine){expr_binary(context, op, form.slope, factor),
                  form.offset ? expr_binary(context, op, form.offset, factor) : NULL};
}

// Whether a slope of 0 may stand for a side of a select that has no carry: only where the carry is finite.
static bool may_zero_carry(const Recurrence *recurrence, const Expr *select, int side) {
  Context *context = recurrence->context;
  return select->kind != KIND_FLOAT ||
         (recurrence->initial == expr_float(context, 0) &&
          implies(context, operand_guard(context, select, side), recurrence->is_first));
}

static Affine form_of(const Recurrence *recurrence, Expr *e) {
  const Affine *known = table_get(&recurrence->forms, e);
  return known ? *known : (Affine){NULL, e};
}

// From the forms of its operands. A slope of NULL means that `e` has none.
static Affine derive_form(const Recurrence *recurrence, Expr *e) {
  Context *context = recurrence->context;
  const Affine none = {0};
  if (e == recurrence->carry)
    return (Affine){expr_widen(context, e->kind, expr_bool(context, true)), NULL};
  Affine a = e->count > 1 ? form_of(recurrence, e->operands[e->count - 2]) : none;
  Affine b = form_of(recurrence, e->operands[e->count - 1]);
  switch (e->op) {
  case OP_ADD:
  case OP_SUBTRACT:
    return (Affine){sum_join(context, e->op, a.slope, b.slope), sum_join(context, e->op, a.offset, b.offset)};
  case OP_NEGATE:
    return (Affine){expr_negate(context, b.slope), sum_join(context, OP_SUBTRACT, NULL, b.offset)};
  case OP_MULTIPLY:
    return a.slope && b.slope ? none
                              : scale_form(context, e->op, a.slope ? a : b, a.slope ? b.offset : a.offset);
  case OP_DIVIDE: return b.slope ? none : scale_form(context, e->op, a, b.offset);
  case OP_SELECT:
    if (expr_uses(e->operands[0], recurrence->carry) ||
        ((!a.slope || !b.slope) && !may_zero_carry(recurrence, e, a.slope ? 2 : 1)))
      return none;
    return (Affine){sum_select(context, e->operands[0], a.slope, b.slope),
                    sum_select(context, e->operands[0], a.offset, b.offset)};
  default: return none;
  }
}

static Expr *as_affine(Recurrence *recurrence, Expr *step) {
  Context *context = recurrence->context;
  Affine form = {0};
  EACH (node, exprs_using(context, expr_nodes(context, step), exprs_of(context, recurrence->carry))) {
    form = derive_form(recurrence, *node);
    if (!form.slope)
      break;
    *TABLE_RECORD(context, &recurrence->forms, *node, Affine) = form;
  }
  return form.slope
             ? sum_join(context, OP_ADD, expr_multiply(context, form.slope, recurrence->carry), form.offset)
             : step;
}

static Definition *as_scan(Context *context, const Program *program, Definition *definition) {
  Kind kind = type_kind(definition->tensor->type);
  Expr *index = definition->step;
  Expr *first = definition->backward ? expr_subtract(context, index->symbol->extent, expr_integer(context, 1))
                                     : expr_integer(context, 0);
  Recurrence recurrence = {context, new_carry(context, program, kind),
                           .is_first = expr_equal(context, index, first)};
  // The one read of its own tensor that it may have.
  Expr *before = expr_add(context, index, expr_integer(context, definition->backward ? 1 : -1));
  Expr *read = expr_replace(context, definition_read(context, definition), index, before);
  Expr *step = expr_replace(context, definition->value, read, recurrence.carry);
  if (step->kind > kind || !carries_all(&recurrence, definition->tensor, step))
    return definition;
  // Along a constant extent of 1 the test for the first step is a constant, which tells nothing of the index.
  if (expr_uses(recurrence.is_first, index))
    step = expr_rewrite(context, step, take_initial, &recurrence);
  if (!recurrence.initial)
    recurrence.initial = expr_zero(context, kind);
  if (kind != KIND_BOOL)
    step = as_affine(&recurrence, step);
  Expr *scan = expr_scan(context, step, recurrence.initial, recurrence.carry, index, definition->backward);
  return definition_create(context, definition->tensor, definition->indices, scan, definition->place);
}

// The one member whose values are needed outside the recurrence, or -1.
static int only_result(Context *context, const Program *program, Definitions members) {
  bool *is_needed = NEW_ARRAY(context, bool, members.count);
  int found = -1, count = 0;
  EACH (reader, program->definitions)
    EACH (node, CONTAINS(members, *reader) ? (Exprs){0} : definition_nodes(context, *reader))
      if (member_read(members, *node) >= 0)
        is_needed[member_read(members, *node)] = true;
  for (int at = 0; at < members.count; at++)
    if (is_needed[at] || members.items[at]->tensor->role != TENSOR_INTERMEDIATE) {
      found = at;
      count++;
    }
  return count == 1 ? found : -1;
}

static Expr *inline_member(Context *context, Expr *e, void *state) {
  const Definitions *inlined = state;
  int at = member_read(*inlined, e);
  if (at < 0)
    return e;
  const Definition *member = inlined->items[at];
  Expr *value = expr_substitute(context, member->value, member->indices, expr_operands(e));
  Expr *is_inside = simplify(context, NULL, read_in_range(context, e->tensor, e->operands));
  return expr_select(context, is_inside, expr_widen(context, e->kind, value), expr_zero(context, e->kind));
}

static bool is_elementwise(const Definition *member) {
  return !expr_holds(member->value, OP_REDUCE) && !expr_holds(member->value, OP_SCAN) &&
         member->value->kind <= type_kind(member->tensor->type);
}

// Members that only name parts of another's step go into it, if that leaves a scan with a merge.
static void scan_through_names(Context *context, const Program *program, Definitions members) {
  Definitions others = {0}, inlined = {0};
  EACH (member, members)
    if (!is_elementwise(*member))
      return;
  int result = only_result(context, program, members);
  if (result < 0)
    return;
  for (int at = 0; at < members.count; at++)
    if (at != result)
      PUSH(context, others, members.items[at]);
  EACH (group, find_cycles(context, others)) {
    if (is_cycle(context, *group))
      return;
    Definition *member = NEW(context, Definition);
    *member = *group->items[0];
    member->value = expr_rewrite(context, member->value, inline_member, &inlined);
    PUSH(context, inlined, member);
  }
  Definition whole = *members.items[result];
  whole.value = expr_rewrite(context, whole.value, inline_member, &inlined);
  Definition *scan = as_scan(context, program, &whole);
  if (scan->value->op == OP_SCAN && state_of_scan(context, scan->value).merge != MERGE_NONE)
    members.items[result] = scan;
}

void scan_recurrences(Context *context, Program *program, const Request *request) {
  (void)request;
  regroup_recurrences(context, program);
  EACH (group, definition_groups(context, program->definitions))
    if (group->count == 1 && group->items[0]->step)
      group->items[0] = as_scan(context, program, group->items[0]);
    else if (group->count > 1)
      scan_through_names(context, program, *group);
  regroup_recurrences(context, program);
}
