// Finding a program's sizes from the shapes of its arguments, and checking what it asks of them.
#include "ir/eval/eval.h"
#include "ir/index/algebra.h"

#include <inttypes.h>

typedef struct {
  Context *context;
  const Program *program;
  const HostTensor *arguments;
  int64_t *sizes;
  const char **origins; // where each size came from, in words
} SizeSolver;

static Expr *with_sizes(Context *context, const Program *program, const int64_t *sizes, Expr *e) {
  Exprs symbols = {0}, values = {0};
  for (int i = 0; i < program->sizes.count; i++) {
    if (sizes[i] < 0)
      continue;
    PUSH(context, symbols, program->sizes.items[i].symbol);
    PUSH(context, values, expr_integer(context, sizes[i]));
  }
  return expr_substitute(context, e, symbols, values);
}

int64_t evaluate_size(Context *context, const Program *program, const int64_t *sizes, Expr *e) {
  Expr *value = with_sizes(context, program, sizes, e);
  if (value->op != OP_CONSTANT || value->kind == KIND_FLOAT)
    bug(context, "%s is not an integer made of sizes", expr_string(context, e));
  return value->integer;
}

HostTensor host_tensor_for(Context *context, const Program *program, const int64_t *sizes,
                           const Tensor *parameter) {
  int64_t shape[MAX_RANK];
  for (int axis = 0; axis < parameter->shape.count; axis++)
    shape[axis] = evaluate_size(context, program, sizes, parameter->shape.items[axis]);
  return host_tensor_create(context, parameter->type, parameter->shape.count, shape);
}

static void check_ranks(const SizeSolver *solver) {
  for (int i = 0; i < solver->program->parameters.count; i++) {
    const Tensor *parameter = solver->program->parameters.items[i];
    int rank = solver->arguments[i].rank;
    if (rank >= 0 && rank != parameter->shape.count)
      fail(solver->context, (Place){0}, "`%s` has %d %s, but %s needs %d", parameter->name, rank,
           rank == 1 ? "axis" : "axes", solver->program->name, parameter->shape.count);
  }
}

// Finds the size if it is the one unknown of this axis, and the axis is linear in it.
static bool solve_from_axis(SizeSolver *solver, int size, int parameter, int axis) {
  Context *context = solver->context;
  const Tensor *tensor = solver->program->parameters.items[parameter];
  Expr *written = tensor->shape.items[axis], *symbol = solver->program->sizes.items[size].symbol;
  Linear form = linear_form(context, with_sizes(context, solver->program, solver->sizes, written));
  if (form.terms.count != 1 || form.terms.items[0].atom != symbol)
    return false;
  int64_t extent = solver->arguments[parameter].shape[axis], scale = form.terms.items[0].coefficient, rest;
  bool overflows = __builtin_sub_overflow(extent, form.constant, &rest);
  if (overflows || floor_modulo(rest, scale) != 0 || floor_divide(rest, scale) < 0)
    fail(context, (Place){0}, "axis %d of `%s` has size %" PRId64 ", which is not %s for any size %s", axis,
         tensor->name, extent, expr_string(context, written), symbol->symbol->name);
  solver->sizes[size] = floor_divide(rest, scale);
  solver->origins[size] = format_string(context, "from axis %d of `%s`", axis, tensor->name);
  return true;
}

static bool solve_size(SizeSolver *solver, int size, bool from_any_axis) {
  const Size *source = &solver->program->sizes.items[size];
  for (int i = 0; i < solver->program->parameters.count; i++) {
    for (int axis = 0; axis < solver->arguments[i].rank; axis++) {
      bool is_source = solver->program->parameters.items[i] == source->tensor && axis == source->axis;
      if ((is_source || from_any_axis) && solve_from_axis(solver, size, i, axis))
        return true;
    }
  }
  return false;
}

static void solve_all(SizeSolver *solver) {
  int count = solver->program->sizes.count;
  for (int size = 0; size < count; size++) {
    if (solver->sizes[size] < 0)
      solve_size(solver, size, false);
  }
  for (int size = 0; size < count; size++) {
    if (solver->sizes[size] < 0 && solve_size(solver, size, true))
      size = -1;
  }
  for (int size = 0; size < count; size++) {
    const char *name = solver->program->sizes.items[size].symbol->symbol->name;
    if (solver->sizes[size] < 0)
      fail(solver->context, (Place){0}, "no argument tells the size %s", name);
    if (solver->sizes[size] > SIZE_LIMIT)
      fail(solver->context, (Place){0}, "the size %s is %" PRId64 ", above the limit of 2^40", name,
           solver->sizes[size]);
  }
}

// Ends an error by saying what the sizes in `e` are.
static _Noreturn void stop_with_sizes(const SizeSolver *solver, Expr *e) {
  Table seen = {0};
  Exprs nodes = {0};
  expr_collect(solver->context, e, &seen, &nodes);
  for (int i = 0; i < solver->program->sizes.count; i++) {
    const Expr *symbol = solver->program->sizes.items[i].symbol;
    if (table_get(&seen, symbol))
      report_note(solver->context, (Place){0}, "%s = %" PRId64 ", %s", symbol->symbol->name, solver->sizes[i],
                  solver->origins[i] ? solver->origins[i] : "as given");
  }
  stop(solver->context);
}

static void check_axis(const SizeSolver *solver, int parameter, int axis) {
  Context *context = solver->context;
  const Tensor *tensor = solver->program->parameters.items[parameter];
  const HostTensor *argument = &solver->arguments[parameter];
  Expr *written = tensor->shape.items[axis];
  int64_t wanted = evaluate_size(context, solver->program, solver->sizes, written);
  if (wanted >= 0 && (argument->rank < 0 || argument->shape[axis] == wanted))
    return;
  const char *formula =
      written->op == OP_CONSTANT ? "" : format_string(context, "%s = ", expr_string(context, written));
  if (wanted < 0)
    report_error(context, (Place){0}, "axis %d of `%s` would have the negative size %s%" PRId64, axis,
                 tensor->name, formula, wanted);
  else
    report_error(context, (Place){0}, "axis %d of `%s` has size %" PRId64 ", but must be %s%" PRId64, axis,
                 tensor->name, argument->shape[axis], formula, wanted);
  stop_with_sizes(solver, written);
}

static void check_shapes(const SizeSolver *solver, bool outputs) {
  for (int i = 0; i < solver->program->parameters.count; i++) {
    const Tensor *tensor = solver->program->parameters.items[i];
    for (int axis = 0; axis < tensor->shape.count && (tensor->role == TENSOR_OUTPUT) == outputs; axis++)
      check_axis(solver, i, axis);
  }
}

static void check_requirement(const SizeSolver *solver, const Requirement *requirement) {
  Context *context = solver->context;
  if (evaluate_size(context, solver->program, solver->sizes, requirement->condition))
    return;
  if (requirement->message && *requirement->message)
    report_error(context, requirement->place, "%s", requirement->message);
  else
    report_error(context, requirement->place, "the sizes must satisfy %s",
                 expr_string(context, requirement->condition));
  stop_with_sizes(solver, requirement->condition);
}

void solve_sizes(Context *context, const Program *program, const HostTensor *arguments, int64_t *sizes) {
  SizeSolver solver = {context, program, arguments, NULL,
                       NEW_ARRAY(context, const char *, program->sizes.count)};
  solver.sizes = sizes;
  check_ranks(&solver);
  solve_all(&solver);
  check_shapes(&solver, false);
  EACH (requirement, program->requirements)
    check_requirement(&solver, requirement);
  check_shapes(&solver, true);
}
