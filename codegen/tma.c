#include "codegen/tma.h"

// Far outside any tensor that a map describes, and still so after a box's size is added.
#define FARTHEST ((int64_t)3 << 29)

static Expr *access_of(const Statement *s) {
  return s->kind == STATEMENT_STORE ? s->store.destination : plain_read(s->assign.value);
}

static void add_dimension(Generator *generator, Mapping *mapping, Tensor *tensor, int axis, int box) {
  Context *context = generator->context;
  TensorMap *map = mapping->map;
  for (int i = 0; i < map->rank; i++)
    if (mapping->axes[i] == axis)
      return;
  // Half-byte elements travel as bytes.
  int together = type_per_byte(tensor->type), inner = map->rank == 0 ? together : 1;
  Expr *stride = placement_of(generator->kernel->memory, tensor)->strides.items[axis];
  stride = expr_multiply(context, stride, expr_integer(context, map->element_bytes));
  mapping->axes[map->rank] = axis;
  map->extents[map->rank] =
      expr_binary(context, OP_FLOOR_DIVIDE, tensor->shape.items[axis], expr_integer(context, inner));
  map->strides[map->rank] = expr_binary(context, OP_FLOOR_DIVIDE, stride, expr_integer(context, together));
  map->box[map->rank++] = box / inner;
}

static void add_margin(Context *context, Mapping *mapping) {
  TensorMap *map = mapping->map;
  int last = map->rank++, margin = 0;
  while (mapping->axes[margin] != mapping->cutoff.position)
    margin++;
  mapping->axes[last] = mapping->cutoff.position;
  map->extents[last] = expr_add(context, map->extents[margin], expr_integer(context, 1));
  map->strides[last] = map->strides[margin];
  map->box[last] = 1;
  map->extents[margin] = expr_integer(context, map->box[margin]);
  map->margin_axis = margin;
}

const Mapping *mapping_of(Generator *generator, const Statement *s) {
  Mapping *mapping = table_get(&generator->maps, s);
  if (mapping)
    return mapping;
  Expr *access = access_of(s);
  const Boxes *boxes = statement_boxes(s);
  mapping = NEW(generator->context, Mapping);
  mapping->map = NEW(generator->context, TensorMap);
  *mapping->map = (TensorMap){.element_bytes = type_whole_bytes(access->tensor->type),
                              .swizzle_bytes = boxes->layout->swizzle_bytes};
  for (int i = 0; i < boxes->rank; i++)
    for (int axis = 0; axis < access->count; axis++)
      if (expr_uses(access->operands[axis], boxes->layout->runs.items[i].axis))
        add_dimension(generator, mapping, access->tensor, axis, boxes->layout->runs.items[i].size);
  for (int axis = access->count - 1; axis >= 0; axis--)
    add_dimension(generator, mapping, access->tensor, axis, 1);
  if (s->kind == STATEMENT_ASSIGN)
    mapping->cutoff = cutoff_of(generator->context, generator->kernel, s->assign.value);
  if (mapping->cutoff.axis)
    add_margin(generator->context, mapping);
  mapping->argument = argument_for(
      generator, mapping, (Argument){ARGUMENT_TENSOR_MAP, .tensor = access->tensor, .map = mapping->map});
  table_set(generator->context, &generator->maps, s, mapping);
  return mapping;
}

void prefetch_maps(Generator *generator, Block statements) {
  EACH (s, statements)
    if (statement_boxes(*s))
      effect(generator, "prefetch.tensormap [$0];", (LLVMValueRef[]){mapping_of(generator, *s)->argument}, 1);
}

static Expr *coordinate_of(Context *context, const Statement *s, const Mapping *mapping, int number) {
  const Cutoff *cutoff = &mapping->cutoff;
  Expr *subscript = access_of(s)->operands[mapping->axes[number]];
  if (!cutoff->axis || mapping->axes[number] != cutoff->position)
    return subscript;
  return number == mapping->map->margin_axis
             ? expr_subtract(context, cutoff->axis->symbol->extent, cutoff->rows)
             : expr_add(context, subscript, cutoff->rows);
}

void box_coordinates(Frame *corner, const Statement *s, const Mapping *mapping, LLVMValueRef *coordinates) {
  Generator *generator = corner->generator;
  Context *context = generator->context;
  for (int i = 0; i < mapping->map->rank; i++) {
    Expr *subscript = coordinate_of(context, s, mapping, i);
    if (needs_64_bits(generator, subscript))
      subscript = expr_binary(context, OP_MIN,
                              expr_binary(context, OP_MAX, subscript, expr_integer(context, -FARTHEST)),
                              expr_integer(context, FARTHEST));
    Scalar value = scalar_resized(generator, *evaluate(corner, subscript), false);
    coordinates[i] = scalar_value(generator, i == 0 && type_is_packed(access_of(s)->tensor->type)
                                                 ? scalar_divide(generator, value, 2)
                                                 : value);
  }
}

void shift_corner(Frame *corner, const Expr *axis, Scalar distance) {
  Scalar *shift = NEW(corner->generator->context, Scalar), *earlier = table_get(&corner->shifts, axis);
  *shift = earlier ? scalar_add(corner->generator, *earlier, distance) : distance;
  table_set(corner->generator->context, &corner->shifts, axis, shift);
}

static int box_points(const Boxes *boxes) {
  int points = 1;
  for (int i = 0; i < boxes->rank; i++)
    points *= boxes->layout->runs.items[i].size;
  return points;
}

void load_boxes(Generator *generator, const Statement *s, LLVMValueRef barrier, int receivers) {
  const Mapping *mapping = mapping_of(generator, s);
  const Boxes *boxes = s->assign.boxes;
  int rank = mapping->map->rank, bytes = box_points(boxes) * type_bits(s->target->tensor.type) / 8;
  LLVMValueRef policy = cache_policy(generator, access_of(s)->tensor);
  const char *text =
      format_string(generator->context,
                    "cp.async.bulk.tensor.%dd.shared::cluster.global.mbarrier::complete_tx::bytes%s%s [$0], "
                    "[$1, %s], [$2]%s%s;",
                    rank, receivers > 1 ? ".multicast::cluster" : "", policy ? ".L2::cache_hint" : "",
                    operand_list(generator, 3, rank),
                    receivers > 1 ? format_string(generator->context, ", %d", (1 << receivers) - 1) : "",
                    policy ? format_string(generator->context, ", $%d", 3 + rank) : "");
  for (int box = 0; box < tile_bytes(s->target) / bytes; box++) {
    Layout none = {0};
    Frame corner = frame_for(generator, &none);
    for (int i = boxes->rank, rest = box; i < boxes->layout->runs.count;
         rest /= boxes->layout->runs.items[i++].size) {
      const Run *run = &boxes->layout->runs.items[i];
      int64_t distance = rest % run->size;
      for (const Run *inner = boxes->layout->runs.items; inner < run; inner++)
        distance *= inner->axis == run->axis ? inner->size : 1;
      shift_corner(&corner, run->axis, scalar_constant(distance));
    }
    Scalar address =
        scalar_add(generator, stage_address(generator, s->target), scalar_constant((int64_t)box * bytes));
    LLVMValueRef operands[4 + MAX_BOX_RANK] = {scalar_value(generator, address), mapping->argument, barrier};
    box_coordinates(&corner, s, mapping, operands + 3);
    operands[3 + rank] = policy;
    effect(generator, text, operands, 3 + rank + (policy != NULL));
  }
}
