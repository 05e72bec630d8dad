#include "ir/nest/memory.h"

#include "target/target.h"

// Sums of a few sizes under this bound, and strides in bytes under theirs, fit in 32 bits.
#define SMALL_SIZE ((int64_t)1 << 26)
#define SMALL_EXTENT ((int64_t)1 << 29)
#define SMALL_STRIDE_BYTES (((int64_t)1 << 31) - ((int64_t)1 << 25))
#define TENSOR_MAP_STRIDE_BYTES ((int64_t)1 << 39)

static bool is_stride_or_address(const Expr *e) {
  return e->op == OP_SYMBOL && (e->symbol->role == SYMBOL_STRIDE || e->symbol->role == SYMBOL_ADDRESS);
}

// Whether it speaks of one stride or address and of constants. Nothing else decides such a condition.
static bool is_about_layout(const Expr *e) {
  if (e->count != 2)
    return is_stride_or_address(e);
  return (e->operands[0]->op == OP_CONSTANT && is_about_layout(e->operands[1])) ||
         (e->operands[1]->op == OP_CONSTANT && is_about_layout(e->operands[0]));
}

// A proof goes through all the facts, of which each argument adds a few. So few proofs are tried.
void memory_assume(Memory *memory, Expr *condition) {
  Context *context = memory->context;
  if (table_get(&memory->settled, condition))
    return;
  table_set(context, &memory->settled, condition, condition);
  bool is_open = is_about_layout(condition);
  if (!is_open && proves(context, memory->facts, condition))
    return;
  Exprs conjuncts = expr_conjuncts(context, condition);
  EACH (conjunct, conjuncts)
    PUSH(context, memory->guard, *conjunct);
  // Such a variant never runs, but it is still built, and anything would follow from a falsehood.
  if (is_open || !proves(context, memory->facts, expr_unary(context, OP_NOT, condition)))
    facts_assume(context, memory->facts, condition);
}

static void file_truth(Memory *memory, const void *subject, int position) {
  Positions *positions = table_get(&memory->truths_about, subject);
  if (!positions) {
    positions = NEW(memory->context, Positions);
    table_set(memory->context, &memory->truths_about, subject, positions);
  }
  if (!positions->count || LAST(*positions) != position)
    PUSH(memory->context, *positions, position);
}

static void sort_truth(Memory *memory, Expr *truth, int position) {
  Exprs nodes = {0};
  expr_collect(memory->context, truth, &(Table){0}, &nodes);
  bool has_tensor = false;
  EACH (node, nodes)
    if ((*node)->op == OP_SYMBOL && (*node)->symbol->tensor) {
      file_truth(memory, (*node)->symbol->tensor, position);
      has_tensor = true;
    }
  EACH (node, nodes)
    if ((*node)->op == OP_SYMBOL && !has_tensor)
      file_truth(memory, *node, position);
}

Positions memory_truths_about(Memory *memory, const void *subject) {
  Exprs truths = facts_assumed(memory->facts);
  for (; memory->sorted_truths < truths.count; memory->sorted_truths++)
    sort_truth(memory, truths.items[memory->sorted_truths], memory->sorted_truths);
  const Positions *positions = table_get(&memory->truths_about, subject);
  return positions ? *positions : (Positions){0};
}

static void assume_within(Memory *memory, Expr *value, int64_t low, int64_t high) {
  Context *context = memory->context;
  memory_assume(memory, expr_binary(context, OP_LESS_EQUAL, expr_integer(context, low), value));
  memory_assume(memory, expr_binary(context, OP_LESS_EQUAL, value, expr_integer(context, high)));
}

static void assume_multiple(Memory *memory, Expr *value, int64_t factor) {
  Context *context = memory->context;
  if (factor < 2)
    return;
  Expr *rest = expr_binary(context, OP_MODULO, value, expr_integer(context, factor));
  memory_assume(memory, expr_binary(context, OP_EQUAL, rest, expr_integer(context, 0)));
}

// The largest power of two, up to a vector, that divides the bytes of so many elements.
static int alignment_of(Type type, int64_t elements) {
  int64_t bits = elements % 256 * type_bits(type);
  int bytes = VECTOR_BYTES;
  while (bytes > 1 && bits % (8 * (int64_t)bytes))
    bytes /= 2;
  return bytes;
}

static LayoutHint dense_hint(Context *context, const Typical *typical, const Tensor *tensor) {
  int rank = tensor->shape.count;
  if (rank < 2)
    return (LayoutHint){rank - 1, VECTOR_BYTES};
  return (LayoutHint){rank - 1,
                      alignment_of(tensor->type, typical_value(context, typical, LAST(tensor->shape)))};
}

// An extent such as 128 * C must be small too, or no tensor map could describe it.
void memory_assume_modest(Memory *memory, const Typical *typical, const Tensor *tensor) {
  EACH (extent, tensor->shape)
    assume_within(memory, *extent, 1,
                  larger(SMALL_EXTENT, 2 * typical_value(memory->context, typical, *extent)));
}

static void assume_layout(Memory *memory, const Typical *typical, Tensor *tensor, Placement *placement,
                          int alignment) {
  Context *context = memory->context;
  int bits = type_bits(tensor->type), inner = placement->inner_axis;
  double bytes = bits / 8.0;
  memory_assume_modest(memory, typical, tensor);
  EACH (extent, tensor->shape)
    bytes *= (double)typical_value(context, typical, *extent);
  if (inner < 0)
    return;
  placement->alignment = alignment;
  Symbol address = {.role = SYMBOL_ADDRESS,
                    .name = format_string(context, "%s_address", tensor->name),
                    .type = TYPE_I64,
                    .tensor = tensor};
  assume_multiple(memory, expr_symbol(context, address), alignment);
  int64_t limit = bytes < (double)SMALL_STRIDE_BYTES / 2 ? SMALL_STRIDE_BYTES : TENSOR_MAP_STRIDE_BYTES;
  for (int axis = 0; axis < tensor->shape.count; axis++) {
    Expr **stride = &placement->strides.items[axis];
    if (axis == inner) {
      memory_assume(memory, expr_binary(context, OP_EQUAL, *stride, expr_integer(context, 1)));
      *stride = expr_integer(context, 1);
      continue;
    }
    // The runtime gives a last axis of one element the stride 1, which would spoil the alignment.
    if (axis == tensor->shape.count - 1 && typical_value(context, typical, LAST(tensor->shape)) == 1) {
      assume_within(memory, LAST(tensor->shape), 1, 1);
      *stride = expr_integer(context, 0);
      continue;
    }
    assume_within(memory, *stride, 0, limit / type_whole_bytes(tensor->type));
    assume_multiple(memory, *stride, alignment * 8 / bits);
  }
  // Rows that end on a vector's boundary need no scalar tail.
  Expr *row = tensor->shape.items[inner];
  int64_t length = typical_value(context, typical, row);
  if (length % 8 * bits % 8 == 0)
    assume_multiple(memory, row, smaller(alignment, alignment_of(tensor->type, length)) * 8 / bits);
}

static Placement *place_argument(Memory *memory, Tensor *tensor, int inner_axis) {
  Context *context = memory->context;
  Placement *placement = NEW(context, Placement);
  placement->inner_axis = inner_axis;
  for (int axis = 0; axis < tensor->shape.count; axis++) {
    Symbol stride = {.role = SYMBOL_STRIDE,
                     .name = format_string(context, "%s_stride%d", tensor->name, axis),
                     .type = TYPE_I64,
                     .tensor = tensor,
                     .axis = axis};
    PUSH(context, placement->strides, expr_symbol(context, stride));
  }
  table_set(context, &memory->placements, tensor, placement);
  return placement;
}

static bool is_typically_empty(Context *context, const Typical *typical, const Tensor *tensor) {
  EACH (extent, tensor->shape)
    if (typical_value(context, typical, *extent) <= 0)
      return true;
  return false;
}

// An axis that joins several others is as modest as theirs.
static void assume_joined_axes(Memory *memory, const Typical *typical, const Tensor *tensor) {
  EACH (extent, tensor->shape)
    if (range_of(memory->context, memory->facts, *extent).high > INT32_MAX / 2 &&
        2 * typical_value(memory->context, typical, *extent) <= SMALL_EXTENT)
      assume_within(memory, *extent, 0, SMALL_EXTENT);
}

Memory *memory_create(Context *context, const Program *program, const Request *request,
                      const Typical *typical, bool assume) {
  Memory *memory = NEW(context, Memory);
  *memory = (Memory){context, facts_create(context, NULL), .assumes_layout = assume};
  EACH (requirement, program->requirements)
    facts_assume(context, memory->facts, requirement->condition);
  if (assume)
    EACH (size, program->sizes)
      assume_within(memory, size->symbol, 0,
                    larger(SMALL_SIZE, 2 * typical_value(context, typical, size->symbol)));
  for (int i = 0; i < program->parameters.count; i++) {
    Tensor *tensor = program->parameters.items[i];
    if (tensor->role == TENSOR_SCALAR)
      continue;
    LayoutHint hint = request->layouts ? request->layouts[i] : dense_hint(context, typical, tensor);
    Placement *placement = place_argument(memory, tensor, tensor->shape.count ? hint.inner_axis : -1);
    if (assume && !is_typically_empty(context, typical, tensor))
      assume_layout(memory, typical, tensor, placement, hint.alignment);
  }
  EACH (definition, assume ? program->definitions : (Definitions){0})
    assume_joined_axes(memory, typical, (*definition)->tensor);
  return memory;
}

static Placement *place_intermediate(Memory *memory, Tensor *tensor) {
  Context *context = memory->context;
  int rank = tensor->shape.count;
  Placement *placement = NEW(context, Placement);
  *placement = (Placement){{NEW_ARRAY(context, Expr *, rank + 1), rank, rank}, rank - 1, VECTOR_BYTES};
  Expr *stride = expr_integer(context, 1);
  Expr *vector = expr_integer(context, VECTOR_BYTES * 8 / type_bits(tensor->type));
  for (int axis = rank - 1; axis >= 0; axis--) {
    Expr *extent = tensor->shape.items[axis];
    placement->strides.items[axis] = stride;
    if (axis == rank - 1)
      extent = expr_multiply(context, expr_ceil_divide(context, extent, vector), vector);
    stride = expr_multiply(context, stride, extent);
  }
  // One past the last stride is the number of elements.
  placement->strides.items[rank] = stride;
  table_set(context, &memory->placements, tensor, placement);
  return placement;
}

const Placement *placement_of(Memory *memory, Tensor *tensor) {
  const Placement *known = table_get(&memory->placements, tensor);
  return known ? known : place_intermediate(memory, tensor);
}

Expr *intermediate_bytes(Memory *memory, Tensor *tensor) {
  Expr *elements = placement_of(memory, tensor)->strides.items[tensor->shape.count];
  Context *context = memory->context;
  return expr_ceil_divide(
      context, expr_multiply(context, elements, expr_integer(context, type_whole_bytes(tensor->type))),
      expr_integer(context, type_per_byte(tensor->type)));
}

bool has_unit_stride(Memory *memory, Tensor *tensor) {
  const Placement *placement = placement_of(memory, tensor);
  return placement->inner_axis >= 0 && expr_is_integer(placement->strides.items[placement->inner_axis], 1);
}

int widest_vector(Memory *memory, Tensor *tensor) {
  int element = type_whole_bytes(tensor->type);
  if (!has_unit_stride(memory, tensor))
    return element;
  const Placement *placement = placement_of(memory, tensor);
  int64_t row = known_multiple(memory->context, memory->facts, tensor->shape.items[placement->inner_axis]);
  return (int)larger(element, smaller(placement->alignment, alignment_of(tensor->type, row)));
}

bool memory_assume_dense(Memory *memory, Tensor *tensor) {
  Context *context = memory->context;
  const Placement *placement = placement_of(memory, tensor);
  if (!has_unit_stride(memory, tensor) || placement->inner_axis != tensor->shape.count - 1)
    return tensor->shape.count == 0;
  Expr *elements = expr_integer(context, 1);
  for (int axis = tensor->shape.count - 1; axis >= 0; axis--) {
    Expr *is_single = expr_less(context, tensor->shape.items[axis], expr_integer(context, 2));
    memory_assume(memory,
                  expr_binary(context, OP_OR, is_single,
                              expr_binary(context, OP_EQUAL, placement->strides.items[axis], elements)));
    elements = expr_multiply(context, elements, tensor->shape.items[axis]);
  }
  return true;
}
