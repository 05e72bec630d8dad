// Finds, for each size, the axis that gives its value at launch.
#include "frontend/lower.h"

typedef struct {
  Tensor *tensor;
  int axis;
  Exprs unknowns;
} UnsolvedAxis;

typedef struct {
  OpFrame *frame;
  Table unsolved;
  VECTOR(UnsolvedAxis) axes;
} ShapeSolver;

static void list_axes(ShapeSolver *solver, Tensor *tensor) {
  Context *context = solver->frame->context;
  for (int i = 0; i < tensor->shape.count; i++) {
    UnsolvedAxis axis = {.tensor = tensor, .axis = i};
    Table seen = {0};
    Exprs nodes = {0};
    expr_collect(context, tensor->shape.items[i], &seen, &nodes);
    EACH (node, nodes) {
      if (table_get(&solver->unsolved, *node))
        PUSH(context, axis.unknowns, *node);
    }
    PUSH(context, solver->axes, axis);
  }
}

// NULL unless there is exactly one.
static Expr *only_unknown(const ShapeSolver *solver, const UnsolvedAxis *axis) {
  Expr *found = NULL;
  EACH (symbol, axis->unknowns) {
    if (!table_get(&solver->unsolved, *symbol))
      continue;
    if (found)
      return NULL;
    found = *symbol;
  }
  return found;
}

static bool mentions(Context *context, Expr *e, Expr *symbol) {
  return expr_replace(context, e, symbol, expr_integer(context, 0)) != e;
}

typedef enum { WANT_LONE, WANT_CONSTANT_FACTOR, WANT_ANY_FACTOR } Want;

static bool solve_axis(ShapeSolver *solver, const UnsolvedAxis *axis, Want want) {
  Context *context = solver->frame->context;
  Expr *symbol = only_unknown(solver, axis), *extent = axis->tensor->shape.items[axis->axis];
  if (!symbol || (want == WANT_LONE && symbol != extent))
    return false;
  spend_step(solver->frame->lowering, axis->tensor->place);
  Expr *offset = expr_replace(context, extent, symbol, expr_integer(context, 0));
  Expr *factor =
      expr_subtract(context, expr_replace(context, extent, symbol, expr_integer(context, 1)), offset);
  if (mentions(context, factor, symbol) ||
      expr_add(context, offset, expr_multiply(context, factor, symbol)) != extent)
    return false;
  Size size = {.symbol = symbol, .tensor = axis->tensor, .axis = axis->axis, .scale = 1, .offset = offset};
  if (factor->op == OP_CONSTANT && factor->integer)
    size.scale = factor->integer;
  else if (want == WANT_ANY_FACTOR && factor->op != OP_CONSTANT)
    size.factor = factor;
  else
    return false;
  PUSH(context, solver->frame->program->sizes, size);
  table_set(context, &solver->unsolved, symbol, NULL);
  return true;
}

// Simpler axes go first, and each solved size may make other axes simple.
static void solve_axes(ShapeSolver *solver) {
  for (Want want = WANT_LONE; want <= WANT_ANY_FACTOR;) {
    bool progress = false;
    EACH (axis, solver->axes)
      progress |= solve_axis(solver, axis, want);
    want = !progress || want == WANT_LONE ? want + 1 : WANT_CONSTANT_FACTOR;
  }
}

static void refuse_size(OpFrame *frame, const Symbol *size) {
  if (refuse_at(frame, size->place, "nothing gives the size '%s' its value", size->name))
    report_note(frame->context, (Place){0},
                "a size stands alone as an axis, or is the one unknown of a linear one such as '2 * %s + 1'; "
                "or else it is fixed, with -D %s=... or by name in a call",
                size->name, size->name);
}

void find_size_axes(OpFrame *frame, Exprs symbols) {
  ShapeSolver solver = {.frame = frame};
  EACH (symbol, symbols)
    table_set(frame->context, &solver.unsolved, *symbol, *symbol);
  for (int outputs = 0; outputs < 2; outputs++) {
    EACH (parameter, frame->program->parameters) {
      if (((*parameter)->role == TENSOR_OUTPUT) == outputs)
        list_axes(&solver, *parameter);
    }
    solve_axes(&solver);
  }
  if (frame->lowering->is_checking && !frame->lowering->calls.count)
    return;
  EACH (symbol, symbols) {
    if (table_get(&solver.unsolved, *symbol))
      refuse_size(frame, (*symbol)->symbol);
  }
}
