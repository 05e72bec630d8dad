// What must hold of the sizes: settled now where it can be, and else left to the launch.
#include "frontend/lower.h"
#include "ir/expr/random.h"

static Expr *at_most(Context *context, Expr *a, Expr *b) {
  return expr_binary(context, OP_LESS_EQUAL, a, b);
}

static bool is_settled(OpFrame *frame, Expr *condition) {
  return table_get(&frame->required, condition) || proves(frame->context, frame->facts, condition);
}

static void add_requirement(OpFrame *frame, Expr *condition, Place place, const char *message) {
  table_set(frame->context, &frame->required, condition, condition);
  PUSH(frame->context, frame->program->requirements, (Requirement){condition, message, place});
}

void require_sizes(OpFrame *frame, Expr *condition, Place place, const char *message) {
  Context *context = frame->context;
  if (is_settled(frame, condition))
    return;
  if (proves(context, frame->facts, expr_unary(context, OP_NOT, condition))) {
    refuse_at(frame, place, "%s", message);
    return;
  }
  add_requirement(frame, condition, place, message);
  facts_assume(context, frame->facts, condition);
}

void require_equal(OpFrame *frame, Expr *a, Expr *b, Place place, const char *message) {
  if (a != b)
    require_sizes(frame, expr_binary(frame->context, OP_EQUAL, a, b), place, message);
}

typedef struct {
  OpFrame *frame;
  Place place;
  Table is_run_under; // from a node to the last condition under which it was walked
  Table has_data;     // from a node to itself if it reads a tensor or a scalar, else to the walk
} RequirementWalk;

static bool has_data(RequirementWalk *walk, Expr *e) {
  if (e->op == OP_READ || e->op == OP_REDUCE || is_draw(e) ||
      (e->op == OP_SYMBOL && e->symbol->role == SYMBOL_SCALAR))
    return true;
  void *known = table_get(&walk->has_data, e);
  if (known)
    return known == e;
  bool found = false;
  for (int i = 0; i < e->count && !found; i++)
    found = has_data(walk, e->operands[i]);
  table_set(walk->frame->context, &walk->has_data, e, found ? (void *)e : walk);
  return found;
}

// The lowest and highest values of a subscript, if it is linear in its indices with factors made of sizes.
static bool linear_ends(RequirementWalk *walk, Expr *subscript, Expr **low, Expr **high) {
  Context *context = walk->frame->context;
  if (has_data(walk, subscript))
    return false;
  Expr *zero = expr_integer(context, 0), *one = expr_integer(context, 1), *rest = subscript;
  *low = *high = zero;
  EACH (index, subscript->free) {
    Expr *without = expr_replace(context, rest, *index, zero);
    Expr *factor = expr_subtract(context, expr_replace(context, rest, *index, one), without);
    if (factor->free.count || expr_add(context, without, expr_multiply(context, factor, *index)) != rest)
      return false;
    Expr *reach = expr_multiply(context, factor, expr_subtract(context, (*index)->symbol->extent, one));
    bool rises = proves(context, walk->frame->facts, at_most(context, zero, factor));
    bool falls = proves(context, walk->frame->facts, at_most(context, factor, zero));
    if (!rises)
      *low = expr_add(context, *low, falls ? reach : expr_binary(context, OP_MIN, reach, zero));
    if (!falls)
      *high = expr_add(context, *high, rises ? reach : expr_binary(context, OP_MAX, reach, zero));
    rest = without;
  }
  *low = expr_add(context, *low, rest);
  *high = expr_add(context, *high, rest);
  return true;
}

static void refuse_read(OpFrame *frame, Place place, const char *text, const Expr *read, int axis,
                        Expr *reached) {
  Context *context = frame->context;
  if (refuse_at(frame, place, "'%s' is out of range: it reaches %s on axis %d of '%s', whose size is %s",
                text, expr_string(context, reached), axis, read->tensor->name,
                expr_string(context, read->tensor->shape.items[axis])))
    report_note(context, (Place){0}, "say what lies outside with 'else', as in '%s else 0'", text);
}

static void require_axis_in_range(RequirementWalk *walk, Expr *read, int axis, Expr *is_run) {
  OpFrame *frame = walk->frame;
  Context *context = frame->context;
  Expr *subscript = read->operands[axis], *size = read->tensor->shape.items[axis], *low = NULL, *high = NULL;
  if (expr_is_index(subscript) && same_extent(frame, subscript->symbol->extent, size))
    return;
  if (!linear_ends(walk, subscript, &low, &high))
    return;
  Expr *above = at_most(context, expr_integer(context, 0), low), *below = expr_less(context, high, size);
  Expr *condition =
      expr_binary(context, OP_OR, expr_unary(context, OP_NOT, is_run), expr_and(context, above, below));
  if (is_settled(frame, condition))
    return;
  Facts *running = facts_create(context, frame->facts);
  facts_assume(context, running, is_run);
  if (proves(context, running, above) && proves(context, running, below))
    return;
  Place place = read->place.source ? read->place : walk->place;
  const char *text = read->place.source ? place_text(context, place) : expr_string(context, read);
  if (proves(context, running, expr_unary(context, OP_NOT, above)))
    refuse_read(frame, place, text, read, axis, low);
  else if (proves(context, running, expr_unary(context, OP_NOT, below)))
    refuse_read(frame, place, text, read, axis, high);
  else
    add_requirement(
        frame, condition, place,
        format_string(context,
                      "'%s' is out of range: it runs from %s to %s on axis %d of '%s', whose size is %s",
                      text, expr_string(context, low), expr_string(context, high), axis, read->tensor->name,
                      expr_string(context, size)));
}

static Expr *and_not_empty(Context *context, Expr *is_run, Exprs indices) {
  EACH (index, indices) {
    Expr *not_empty = expr_less(context, expr_integer(context, 0), (*index)->symbol->extent);
    if (exprs_find(expr_conjuncts(context, is_run), not_empty) < 0)
      is_run = expr_and(context, is_run, not_empty);
  }
  return is_run;
}

// `is_run` says for which sizes `e` is evaluated at all.
static void walk_unconditional(RequirementWalk *walk, Expr *e, Expr *is_run) {
  Context *context = walk->frame->context;
  if (!e->count || expr_is_false(is_run) || table_get(&walk->is_run_under, e) == is_run)
    return;
  table_set(context, &walk->is_run_under, e, is_run);
  spend_step(walk->frame->lowering, walk->place);
  if (e->op == OP_REDUCE) {
    Expr *condition = reduce_condition(e);
    walk_unconditional(walk, expr_is_true(condition) ? reduce_term(e) : condition,
                       and_not_empty(context, is_run, reduce_indices(e)));
    return;
  }
  int unconditional = e->op == OP_SELECT || e->op == OP_AND || e->op == OP_OR ? 1 : e->count;
  for (int i = 0; i < unconditional; i++) {
    walk_unconditional(walk, e->operands[i], is_run);
    if (e->op == OP_READ)
      require_axis_in_range(walk, e, i, is_run);
  }
}

void require_reads_in_range(OpFrame *frame, const Definition *definition) {
  Context *context = frame->context;
  RequirementWalk walk = {.frame = frame, .place = definition->place};
  walk_unconditional(&walk, definition->value,
                     and_not_empty(context, expr_bool(context, true), definition->indices));
}
