// How the threads of a layout meet memory in one access. It is found by trying the subscripts, so windows,
// strides, quotients and gathers need no rules of their own.
#include "passes/cost/tally.h"

#include "passes/machine/access.h"

#include <math.h>

#define MOST_STRIDES 48

// One digit of a layout, in bytes of the tensor.
typedef struct {
  Holder holder;
  double size, bytes;
} Stride;

typedef struct {
  Flow *flow;
  Expr *access;
  double pitches[MAX_RANK]; // in bytes, if the tensor is dense
  Stride strides[MOST_STRIDES];
  int count; // the shortest first
} Probe;

static void find_pitches(Probe *probe, int inner) {
  const Tensor *tensor = probe->access->tensor;
  double pitch = type_bits(tensor->type) / 8.0;
  // An unknown layout is taken to be the usual one.
  inner = inner < 0 ? tensor->shape.count - 1 : inner;
  for (int turn = tensor->shape.count; turn >= 0; turn--) {
    int axis = turn == tensor->shape.count ? inner : turn;
    if (axis < 0 || turn == inner)
      continue;
    probe->pitches[axis] = pitch;
    pitch *= fmax((double)flow_value(probe->flow, tensor->shape.items[axis]), 1);
    if (tensor->role == TENSOR_INTERMEDIATE)
      pitch = ceil(pitch / VECTOR_BYTES) * VECTOR_BYTES;
  }
}

// With only the subscripts that use `symbol`, unless that is NULL.
static double address(Probe *probe, const Expr *symbol) {
  double bytes = 0;
  for (int axis = 0; axis < probe->access->count; axis++)
    if (!symbol || expr_uses(probe->access->operands[axis], symbol))
      bytes += probe->pitches[axis] *
               (double)flow_value(probe->flow, unguarded_subscript(probe->access->operands[axis]));
  return bytes;
}

static double distance(Probe *probe, Expr *symbol, int64_t steps) {
  int64_t value = flow_value(probe->flow, symbol);
  double from = address(probe, symbol);
  flow_set(probe->flow, symbol, value + steps);
  double to = address(probe, symbol);
  flow_set(probe->flow, symbol, value);
  return fabs(to - from);
}

static void add_stride(Probe *probe, Digit digit) {
  if (digit.size < 2 || !expr_uses(probe->access, digit.axis) || probe->count == MOST_STRIDES)
    return;
  Stride stride = {digit.holder, digit.size,
                   distance(probe, digit.axis, (int64_t)digit.stride * (digit.size - 1)) / (digit.size - 1)};
  int at = probe->count++;
  for (; at > 0 && probe->strides[at - 1].bytes > stride.bytes; at--)
    probe->strides[at] = probe->strides[at - 1];
  probe->strides[at] = stride;
}

// How many granules some holders touch, if each touches `run` bytes. Runs that nearly meet become one, and
// windows overlap.
static double granules(const Probe *probe, unsigned holders, double run, double granule, double slack) {
  double rows = 1, pitch = 0, outer = 1; // `rows` runs lie `pitch` apart, and there are `outer` such sets
  for (const Stride *stride = probe->strides; stride < probe->strides + probe->count; stride++) {
    if (!(holders >> stride->holder & 1))
      continue;
    if (stride->bytes <= fmax(run, granule)) {
      run += stride->bytes * (stride->size - 1);
    } else if (stride->bytes < pitch * rows) {
      rows += stride->bytes / pitch * (stride->size - 1);
    } else {
      outer *= rows;
      rows = stride->size;
      pitch = stride->bytes;
    }
  }
  return outer * rows * (ceil(run / granule - 1e-9) + slack);
}

static double aligned_to(double vector, double bytes, double element) {
  while (vector > element && fmod(bytes, vector) != 0)
    vector /= 2;
  return vector;
}

// What the loaded parts of a subscript are known to be a multiple of.
static int64_t loaded_multiple(const Flow *flow, Expr *subscript) {
  Linear loaded = {0};
  EACH (term, linear_form(flow->context, subscript).terms)
    if (expr_holds(term->atom, OP_READ))
      PUSH(flow->context, loaded.terms, *term);
  Expr *part = linear_expr(flow->context, loaded);
  return loaded.terms.count ? known_multiple(flow->context, flow->kernel->memory->facts, part) : 1;
}

// A vector must be aligned for every thread and in every step.
static double widest_aligned(Probe *probe, int inner, double element) {
  const Kernel *kernel = probe->flow->kernel;
  double vector = kernel->target->vectors ? widest_vector(kernel->memory, probe->access->tensor) : element;
  for (int i = 0; i < probe->count; i++)
    if (probe->strides[i].holder != HOLDER_REGISTER)
      vector = aligned_to(vector, probe->strides[i].bytes, element);
  if (inner < 0)
    return element;
  probe->flow->saw_data = false;
  Expr *subscript = unguarded_subscript(probe->access->operands[inner]);
  flow_value(probe->flow, subscript);
  if (probe->flow->saw_data)
    vector = aligned_to(vector, (double)loaded_multiple(probe->flow, subscript) * element, element);
  EACH (symbol, subscript->free)
    if (exprs_find(kernel->axes, *symbol) < 0)
      vector = aligned_to(vector, distance(probe, *symbol, 1), element);
  return vector;
}

// The share of a tile that lies within the extents.
static double filled_share(const Flow *flow, const Expr *access) {
  double share = 1;
  EACH (axis, flow->kernel->axes) {
    int number = expr_uses(access, *axis) ? survey_axis(flow, *axis) : -1;
    share *= number < 0 ? 1 : used_points(flow->geometry, axis_bit(number)) / axis_size(*axis);
  }
  return share;
}

Pattern probe_access(Flow *flow, Expr *access, const Layout *layout, bool is_load) {
  enum { THREAD = 1 << HOLDER_REGISTER, WARP = 1 << HOLDER_LANE, ALL = (1 << HOLDER_COUNT) - 1 };
  Probe probe = {.flow = flow, .access = access};
  int inner = placement_of(flow->kernel->memory, access->tensor)->inner_axis;
  double element = type_bits(access->tensor->type) / 8.0;
  find_pitches(&probe, inner);
  flow->saw_data = false;
  Pattern found = {.first_byte = address(&probe, NULL)};
  found.is_gather = flow->saw_data;
  for (int i = 0; i < (layout ? layout->digits.count : flow->kernel->axes.count); i++) {
    Expr *axis = layout ? NULL : flow->kernel->axes.items[i];
    add_stride(&probe, layout ? layout->digits.items[i] : (Digit){HOLDER_WARP, 1, axis_size(axis), axis, 1});
  }
  double vector = widest_aligned(&probe, inner, element);
  found.elements = granules(&probe, THREAD, element, element, 0);
  vector = is_load ? vector : aligned_to(vector, found.first_byte, element);
  while (vector > element && granules(&probe, THREAD, element, vector, 0) * vector >
                                 found.elements * element * (is_load ? 1.9 : 1))
    vector /= 2;
  found.vector_bytes = vector;
  found.instructions = granules(&probe, THREAD, element, vector, 0);
  double slack = inner >= 0 && widest_vector(flow->kernel->memory, access->tensor) < VECTOR_BYTES ? 0.5 : 0;
  double filled = filled_share(flow, access),
         most = tensor_typical_bytes(flow->geometry->setting, access->tensor);
  found.lines = fmin(granules(&probe, WARP, vector, LINE_BYTES, 0), ceil(most / LINE_BYTES));
  found.sectors = granules(&probe, WARP, vector, SECTOR_BYTES, slack) * filled;
  found.tile_bytes =
      fmin(granules(&probe, ALL, element, SECTOR_BYTES, slack) * SECTOR_BYTES * filled, most + SECTOR_BYTES);
  return found;
}
