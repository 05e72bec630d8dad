// Boxes moved by the tensor memory accelerator, and the tensor maps that describe them.
#include "codegen/generator.h"

// Far outside any tensor that a map describes, and still so after a box's size is added.
#define FARTHEST ((int64_t)3 << 29)

#define MOST_LOADED_REGISTERS 64

typedef struct {
  TensorMap *map;
  int axes[MAX_BOX_RANK]; // of the tensor, in the map's order
  LLVMValueRef argument;
} Mapping;

static Expr *access_of(const Statement *s) {
  return s->kind == STATEMENT_STORE ? s->other : s->value;
}

static void add_dimension(Generator *generator, Mapping *mapping, Tensor *tensor, int axis, int box) {
  Context *context = generator->context;
  TensorMap *map = mapping->map;
  for (int i = 0; i < map->rank; i++)
    if (mapping->axes[i] == axis)
      return;
  // Half-byte elements travel as bytes.
  int together = type_bits(tensor->type) < 8 ? 2 : 1, inner = map->rank == 0 ? together : 1;
  Expr *stride = placement_of(generator->kernel->memory, tensor)->strides.items[axis];
  stride = expr_multiply(context, stride, expr_integer(context, map->element_bytes));
  mapping->axes[map->rank] = axis;
  map->extents[map->rank] =
      expr_binary(context, OP_FLOOR_DIVIDE, tensor->shape.items[axis], expr_integer(context, inner));
  map->strides[map->rank] = expr_binary(context, OP_FLOOR_DIVIDE, stride, expr_integer(context, together));
  map->box[map->rank++] = box / inner;
}

static const Mapping *mapping_of(Generator *generator, const Statement *s) {
  Mapping *mapping = table_get(&generator->maps, s);
  if (mapping)
    return mapping;
  Expr *access = access_of(s);
  mapping = NEW(generator->context, Mapping);
  mapping->map = NEW(generator->context, TensorMap);
  *mapping->map = (TensorMap){.element_bytes = (int)larger(type_bits(access->tensor->type) / 8, 1),
                              .swizzle_bytes = s->boxes->swizzle_bytes};
  for (int i = 0; i < s->box_rank; i++)
    for (int axis = 0; axis < access->count; axis++)
      if (expr_uses(access->operands[axis], s->boxes->runs.items[i].axis))
        add_dimension(generator, mapping, access->tensor, axis, s->boxes->runs.items[i].size);
  for (int axis = access->count - 1; axis >= 0; axis--)
    add_dimension(generator, mapping, access->tensor, axis, 1);
  mapping->argument = argument_for(
      generator, mapping, (Argument){ARGUMENT_TENSOR_MAP, .tensor = access->tensor, .map = mapping->map});
  table_set(generator->context, &generator->maps, s, mapping);
  return mapping;
}

void prefetch_maps(Generator *generator, Block statements) {
  EACH (s, statements)
    if ((*s)->boxes)
      effect(generator, "prefetch.tensormap [$0];", (LLVMValueRef[]){mapping_of(generator, *s)->argument}, 1);
}

// The coordinates of the box whose corner lies at the frame's shifts.
static void box_coordinates(Frame *corner, const Statement *s, const Mapping *mapping,
                            LLVMValueRef *coordinates) {
  Generator *generator = corner->generator;
  Context *context = generator->context;
  for (int i = 0; i < mapping->map->rank; i++) {
    Expr *subscript = access_of(s)->operands[mapping->axes[i]];
    if (needs_64_bits(generator, subscript))
      subscript = expr_binary(context, OP_MIN,
                              expr_binary(context, OP_MAX, subscript, expr_integer(context, -FARTHEST)),
                              expr_integer(context, FARTHEST));
    Scalar value = scalar_resized(generator, *evaluate(corner, subscript), false);
    coordinates[i] = scalar_value(generator, i == 0 && type_bits(access_of(s)->tensor->type) < 8
                                                 ? scalar_divide(generator, value, 2)
                                                 : value);
  }
}

static void shift_corner(Frame *corner, const Expr *axis, Scalar distance) {
  Scalar *shift = NEW(corner->generator->context, Scalar), *earlier = table_get(&corner->shifts, axis);
  *shift = earlier ? scalar_add(corner->generator, *earlier, distance) : distance;
  table_set(corner->generator->context, &corner->shifts, axis, shift);
}

static int box_points(const Statement *s) {
  int points = 1;
  for (int i = 0; i < s->box_rank; i++)
    points *= s->boxes->runs.items[i].size;
  return points;
}

void load_boxes(Generator *generator, const Statement *s, LLVMValueRef barrier, int receivers) {
  const Mapping *mapping = mapping_of(generator, s);
  int rank = mapping->map->rank, bytes = box_points(s) * type_bits(s->target->tensor.type) / 8;
  const char *text =
      format_string(generator->context,
                    "cp.async.bulk.tensor.%dd.shared::cluster.global.mbarrier::complete_tx::bytes%s [$0], "
                    "[$1, %s], [$2]%s;",
                    rank, receivers > 1 ? ".multicast::cluster" : "", operand_list(generator, 3, rank),
                    receivers > 1 ? format_string(generator->context, ", %d", (1 << receivers) - 1) : "");
  for (int box = 0; box < tile_bytes(s->target) / bytes; box++) {
    Layout none = {0};
    Frame corner = frame_for(generator, &none);
    for (int i = s->box_rank, rest = box; i < s->boxes->runs.count; rest /= s->boxes->runs.items[i++].size) {
      const Run *run = &s->boxes->runs.items[i];
      int64_t distance = rest % run->size;
      for (const Run *inner = s->boxes->runs.items; inner < run; inner++)
        distance *= inner->axis == run->axis ? inner->size : 1;
      shift_corner(&corner, run->axis, scalar_constant(distance));
    }
    Scalar address =
        scalar_add(generator, stage_address(generator, s->target), scalar_constant((int64_t)box * bytes));
    LLVMValueRef operands[3 + MAX_BOX_RANK] = {scalar_value(generator, address), mapping->argument, barrier};
    box_coordinates(&corner, s, mapping, operands + 3);
    effect(generator, text, operands, 3 + rank);
  }
}

static int box_corner(const Statement *s, int r, const Run *run) {
  return layout_coordinate(s->layout, HOLDER_REGISTER, r, run->axis) / run->size * run->size;
}

static bool share_box(const Statement *s, int a, int b) {
  EACH (run, s->boxes->runs)
    if (box_corner(s, a, run) != box_corner(s, b, run))
      return false;
  return true;
}

// Writes the registers that lie in the same box as register `first`, and marks them as taken.
static void stage_box(Generator *generator, const Statement *s, int first, LLVMValueRef *values,
                      Scalar buffer) {
  Context *context = generator->context;
  Type type = s->other->tensor->type;
  int count = layout_registers(s->layout);
  Transfer transfer = {NEW_ARRAY(context, Access, count), 0, type, .is_shared = true, .widest = VECTOR_BYTES};
  LLVMValueRef *staged = NEW_ARRAY(context, LLVMValueRef, count);
  Exprs axes = {0};
  EACH (run, s->boxes->runs)
    PUSH(context, axes, run->axis);
  for (int r = first; r < count; r++) {
    if (!share_box(s, first, r))
      continue;
    Scalar point[MAX_BOX_RANK];
    for (int i = 0; i < axes.count; i++)
      point[i] = scalar_add(generator, holder_coordinate(generator, s->layout, HOLDER_LANE, axes.items[i]),
                            scalar_constant(layout_coordinate(s->layout, HOLDER_REGISTER, r, axes.items[i]) %
                                            s->boxes->runs.items[i].size));
    Scalar offset =
        swizzled(generator, s->boxes, type, shared_offset(generator, s->boxes, type, axes, point));
    transfer.accesses[transfer.count] =
        (Access){scalar_add(generator, buffer, offset), LLVMConstAllOnes(generator->emitter->i1)};
    staged[transfer.count++] = values[r];
    values[r] = NULL;
  }
  store_elements(generator, transfer, type_kind(type), staged);
}

static void send_box(Generator *generator, const Statement *s, int first, Scalar buffer) {
  const Mapping *mapping = mapping_of(generator, s);
  int rank = mapping->map->rank;
  Layout none = {0};
  Frame corner = frame_for(generator, &none);
  EACH (run, s->boxes->runs)
    shift_corner(&corner, run->axis,
                 scalar_add(generator, holder_coordinate(generator, s->layout, HOLDER_WARP, run->axis),
                            scalar_constant(box_corner(s, first, run))));
  LLVMValueRef operands[3 + MAX_BOX_RANK] = {scalar_value(generator, buffer), mapping->argument,
                                             is_first_lane(generator)};
  box_coordinates(&corner, s, mapping, operands + 3);
  effect(generator,
         format_string(generator->context,
                       "@$2 cp.async.bulk.tensor.%dd.global.shared::cta.bulk_group [$1, %s], [$0];", rank,
                       operand_list(generator, 3, rank)),
         operands, 3 + rank);
}

// Whether the statement loads so many whole tiles that they would not fit beside its result.
static bool loads_much(Generator *generator, const Statement *s) {
  Exprs reads = statement_reads(generator->context, s);
  int bits = 0;
  EACH (read, reads)
    if (*read != s->other && !tile_read_by(*read))
      bits += layout_registers(layout_project(generator->context, s->layout, (*read)->free)) *
              type_bits((*read)->tensor->type);
  return bits > 32 * MOST_LOADED_REGISTERS;
}

// Works out anew the values not yet staged. The first copies die, so their loads happen only now.
static void evaluate_rest(Generator *generator, const Statement *s, LLVMValueRef *values) {
  forget_values(generator);
  Frame frame = frame_for(generator, s->layout);
  LLVMValueRef *fresh = evaluate_as(&frame, s->value, s->other->tensor->type);
  for (int r = 0; r < frame.count; r++)
    values[r] = values[r] ? fresh[r] : NULL;
}

// A warp fills all its buffers, or where they are fewer than its boxes half of them, and sends those
// together.
void store_boxes(Generator *generator, const Statement *s) {
  Frame frame = frame_for(generator, s->layout);
  LLVMValueRef *values = evaluate_as(&frame, s->value, s->other->tensor->type);
  int bytes = tile_bytes(s->scratch) / generator->warps / s->count,
      boxes = frame.count * WARP_SIZE / box_points(s);
  int rounds = boxes > s->count && s->count % 2 == 0 ? 2 : 1, together = s->count / rounds;
  Scalar own = scalar_add(generator, stage_address(generator, s->scratch),
                          scalar_scaled(generator, generator->warp, (int64_t)bytes * s->count));
  int *firsts = NEW_ARRAY(generator->context, int, boxes);
  for (int box = 0, r = 0; box < boxes; box++) {
    if (box % together == 0)
      effect(generator,
             format_string(generator->context, "cp.async.bulk.wait_group.read %d; bar.warp.sync -1;",
                           rounds - 1),
             NULL, 0);
    if (box > 0 && box == boxes / 2 && loads_much(generator, s))
      evaluate_rest(generator, s, values);
    while (!values[r])
      r++;
    firsts[box] = r;
    stage_box(generator, s, r, values,
              scalar_add(generator, own, scalar_constant((int64_t)(box % s->count) * bytes)));
    if ((box + 1) % together)
      continue;
    effect(generator, "fence.proxy.async.shared::cta; bar.warp.sync -1;", NULL, 0);
    for (int sent = box + 1 - together; sent <= box; sent++)
      send_box(generator, s, firsts[sent],
               scalar_add(generator, own, scalar_constant((int64_t)(sent % s->count) * bytes)));
    effect(generator, "cp.async.bulk.commit_group;", NULL, 0);
  }
}
