// Finds an op's sizes when only some of its inputs are given. The runtime checks the result afterwards.
#include "cli/workload.h"

#include <inttypes.h>
#include <string.h>

// Stands in for an unknown size: large enough that no axis such as N - 2 is negative.
enum { PROBE = 1 << 20, UNKNOWN = -1 };

typedef struct {
  Invocation *call;
  const Workload *workload;
  int count;
  int64_t *sizes;
} WorkloadSolver;

static const tsl_size *size_at(const WorkloadSolver *solver, int size) {
  return tsl_module_size(solver->workload->signature, size);
}

// The extent of an axis where `size` has that value, and each other unknown size is `others`.
static int64_t probe_extent(const WorkloadSolver *solver, int parameter, int axis, int size, int64_t value,
                            int64_t others) {
  int64_t *trial = NEW_ARRAY(solver->call->context, int64_t, solver->count);
  for (int i = 0; i < solver->count; i++)
    trial[i] = i == size ? value : solver->sizes[i] == UNKNOWN ? others : solver->sizes[i];
  tsl_shape shape;
  tsl_status status = tsl_module_parameter_shape(solver->workload->signature, parameter, trial, &shape, NULL);
  return status == TSL_OK ? shape.extents[axis] : UNKNOWN;
}

// Succeeds if the axis is of a given input, and linear in this size with no other unknown.
static bool solve_from_axis(WorkloadSolver *solver, int size, int parameter, int axis) {
  const Array *array = solver->workload->arrays[parameter];
  const tsl_parameter *facts = workload_parameter(solver->workload, parameter);
  bool is_leading = axis < facts->leading_axes;
  if (is_leading ? !solver->workload->has_leading_shape : !array)
    return false;
  int64_t extent = is_leading ? solver->workload->walked.extents[axis]
                              : array->shape.extents[axis + array->shape.rank - facts->rank];
  if (!strcmp(facts->axes[axis], size_at(solver, size)->name)) {
    solver->sizes[size] = extent;
    return true;
  }
  int64_t base = probe_extent(solver, parameter, axis, size, PROBE, PROBE / 2);
  int64_t slope = probe_extent(solver, parameter, axis, size, PROBE + 1, PROBE / 2) - base;
  if (base == UNKNOWN || slope == 0 || probe_extent(solver, parameter, axis, size, PROBE, PROBE / 4) != base)
    return false;
  solver->sizes[size] = larger(0, PROBE + floor_divide(extent - base, slope));
  return true;
}

static bool solve_from_inputs(WorkloadSolver *solver, int size) {
  if (solve_from_axis(solver, size, size_at(solver, size)->parameter, size_at(solver, size)->axis))
    return true;
  for (int parameter = 0; parameter < solver->workload->count; parameter++)
    for (int axis = 0; axis < workload_parameter(solver->workload, parameter)->rank; axis++)
      if (solve_from_axis(solver, size, parameter, axis))
        return true;
  return false;
}

static void solve_all_from_inputs(WorkloadSolver *solver) {
  for (bool changed = true; changed;) {
    changed = false;
    for (int size = 0; size < solver->count; size++)
      changed |= solver->sizes[size] == UNKNOWN && solve_from_inputs(solver, size);
  }
}

static _Noreturn void refuse_name(const WorkloadSolver *solver, const char *name) {
  Context *context = solver->call->context;
  Text names = {.context = context};
  for (int size = 0; size < solver->count; size++)
    text_print(&names, "%s%s", size ? ", " : "", size_at(solver, size)->name);
  report_error(context, NOWHERE, "%s has no open size named %s", tsl_module_name(solver->workload->signature),
               name);
  if (solver->count)
    report_note(context, NOWHERE, "its open sizes are %s", text_string(&names));
  stop(context);
}

static void take_size_flag(WorkloadSolver *solver, Pair pair) {
  Invocation *call = solver->call;
  int64_t value = parse_count(call, "--size", pair.value);
  const char *fixed = pairs_find(call->flags.defines, pair.name);
  if (fixed && strcmp(fixed, pair.value) != 0)
    fail(call->context, NOWHERE, "--size makes %s %s, but -D fixes it at %s", pair.name, pair.value, fixed);
  if (fixed)
    return;
  int size = 0;
  while (size < solver->count && strcmp(size_at(solver, size)->name, pair.name) != 0)
    size++;
  if (size == solver->count)
    refuse_name(solver, pair.name);
  if (solver->sizes[size] != UNKNOWN && solver->sizes[size] != value)
    fail(call->context, NOWHERE, "--size makes %s %s, but it is already %" PRId64, pair.name, pair.value,
         solver->sizes[size]);
  solver->sizes[size] = value;
  solve_all_from_inputs(solver);
}

static void fall_back_on_typical(WorkloadSolver *solver) {
  Context *context = solver->call->context;
  Text names = {.context = context}, flags = {.context = context};
  for (int size = 0; size < solver->count; size++) {
    const char *name = size_at(solver, size)->name, *typical = pairs_find(solver->call->flags.typical, name);
    if (solver->sizes[size] != UNKNOWN)
      continue;
    if (typical && !strchr(typical, ',')) {
      solver->sizes[size] = parse_count(solver->call, "--typical", typical);
      solve_all_from_inputs(solver);
    } else {
      text_print(&names, "%s%s", names.length ? ", " : "", name);
      text_print(&flags, " --size %s=64", name);
    }
  }
  if (!names.length)
    return;
  report_error(context, NOWHERE, "nothing gives a value to %s", text_string(&names));
  report_note(context, NOWHERE, "pass the inputs with --in, or run on random ones, as with%s",
              text_string(&flags));
  stop(context);
}

int64_t *solve_given_sizes(Invocation *call, const Workload *workload) {
  WorkloadSolver solver = {call, workload, tsl_module_size_count(workload->signature), NULL};
  solver.sizes = NEW_ARRAY(call->context, int64_t, solver.count);
  for (int size = 0; size < solver.count; size++)
    solver.sizes[size] = UNKNOWN;
  solve_all_from_inputs(&solver);
  EACH (pair, call->flags.sizes)
    if (strcmp(pair->name, ELLIPSIS) != 0)
      take_size_flag(&solver, *pair);
  fall_back_on_typical(&solver);
  return solver.sizes;
}
