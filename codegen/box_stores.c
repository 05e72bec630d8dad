#include "codegen/box_stores.h"

#include "codegen/tma.h"

#define MOST_LOADED_REGISTERS 64

// How one warp's share of a store is cut up.
typedef struct {
  const Statement *s;
  Type type;
  int registers, boxes;
  int together; // boxes in a portion
  int *firsts;  // of each box, its first register
} Parcel;

static int box_corner(const Statement *s, int r, const Run *run) {
  return layout_coordinate(s->layout, HOLDER_REGISTER, r, run->axis) / run->size * run->size;
}

static bool share_box(const Statement *s, int a, int b) {
  EACH (run, s->store.boxes->layout->runs)
    if (box_corner(s, a, run) != box_corner(s, b, run))
      return false;
  return true;
}

static Parcel parcel_of(Context *context, const Statement *s) {
  Parcel parcel = {s, s->store.destination->tensor->type, .registers = layout_registers(s->layout)};
  parcel.firsts = NEW_ARRAY(context, int, parcel.registers);
  for (int r = 0; r < parcel.registers; r++) {
    int box = 0;
    while (box < parcel.boxes && !share_box(s, parcel.firsts[box], r))
      box++;
    if (box == parcel.boxes)
      parcel.firsts[parcel.boxes++] = r;
  }
  parcel.together = parcel.boxes > s->store.box_buffers && s->store.box_buffers % 2 == 0
                        ? s->store.box_buffers / 2
                        : s->store.box_buffers;
  return parcel;
}

static Scalar buffer_of(Generator *generator, const Statement *s, int box) {
  int64_t bytes = tile_bytes(s->scratch) / generator->warps / s->store.box_buffers;
  Scalar own = scalar_add(generator, stage_address(generator, s->scratch),
                          scalar_scaled(generator, generator->warp, bytes * s->store.box_buffers));
  return scalar_add(generator, own, scalar_constant(box % s->store.box_buffers * bytes));
}

static void stage_box(Generator *generator, const Parcel *parcel, int box, const LLVMValueRef *values) {
  Context *context = generator->context;
  const Statement *s = parcel->s;
  Type type = parcel->type;
  Transfer transfer = {NEW_ARRAY(context, Access, parcel->registers), 0, type, .is_shared = true,
                       .widest = VECTOR_BYTES};
  LLVMValueRef *staged = NEW_ARRAY(context, LLVMValueRef, parcel->registers);
  Scalar buffer = buffer_of(generator, s, box);
  Exprs axes = {0};
  EACH (run, s->store.boxes->layout->runs)
    PUSH(context, axes, run->axis);
  for (int r = parcel->firsts[box]; r < parcel->registers; r++) {
    if (!share_box(s, parcel->firsts[box], r))
      continue;
    Scalar point[MAX_BOX_RANK];
    for (int i = 0; i < axes.count; i++)
      point[i] = scalar_add(generator, holder_coordinate(generator, s->layout, HOLDER_LANE, axes.items[i]),
                            scalar_constant(layout_coordinate(s->layout, HOLDER_REGISTER, r, axes.items[i]) %
                                            s->store.boxes->layout->runs.items[i].size));
    Scalar offset = swizzled(generator, s->store.boxes->layout, type,
                             shared_offset(generator, s->store.boxes->layout, type, axes, point));
    transfer.accesses[transfer.count] =
        (Access){scalar_add(generator, buffer, offset), LLVMConstAllOnes(generator->emitter->i1)};
    staged[transfer.count++] = values[r];
  }
  store_elements(generator, transfer, type_kind(type), staged);
}

static void send_box(Generator *generator, const Parcel *parcel, int box) {
  const Statement *s = parcel->s;
  const Mapping *mapping = mapping_of(generator, s);
  int rank = mapping->map->rank;
  Layout none = {0};
  Frame corner = frame_for(generator, &none);
  EACH (run, s->store.boxes->layout->runs)
    shift_corner(&corner, run->axis,
                 scalar_add(generator, holder_coordinate(generator, s->layout, HOLDER_WARP, run->axis),
                            scalar_constant(box_corner(s, parcel->firsts[box], run))));
  LLVMValueRef operands[3 + MAX_BOX_RANK] = {scalar_value(generator, buffer_of(generator, s, box)),
                                             mapping->argument, is_first_lane(generator)};
  box_coordinates(&corner, s, mapping, operands + 3);
  effect(generator,
         format_string(generator->context,
                       "@$2 cp.async.bulk.tensor.%dd.global.shared::cta.bulk_group [$1, %s], [$0];", rank,
                       operand_list(generator, 3, rank)),
         operands, 3 + rank);
}

// Until TMA has read the buffers that the next portion takes.
static void await_buffers(Generator *generator, const Parcel *parcel) {
  effect(generator,
         format_string(generator->context, "cp.async.bulk.wait_group.read %d; bar.warp.sync -1;",
                       parcel->s->store.box_buffers / parcel->together - 1),
         NULL, 0);
}

static void send_portion(Generator *generator, const Parcel *parcel, int portion) {
  effect(generator, "fence.proxy.async.shared::cta; bar.warp.sync -1;", NULL, 0);
  for (int box = portion * parcel->together; box < (portion + 1) * parcel->together; box++)
    send_box(generator, parcel, box);
  effect(generator, "cp.async.bulk.commit_group;", NULL, 0);
}

// Whether the statement loads so many whole tiles that they would not fit beside its result.
static bool loads_much(Generator *generator, const Statement *s) {
  Exprs reads = statement_reads(generator->context, s);
  int bits = 0;
  EACH (read, reads)
    if (*read != s->store.destination && !tile_read_by(*read))
      bits += layout_registers(layout_project(generator->context, s->layout, (*read)->free)) *
              type_bits((*read)->tensor->type);
  return bits > 32 * MOST_LOADED_REGISTERS;
}

static LLVMValueRef *stored_values(Generator *generator, const Parcel *parcel) {
  forget_values(generator);
  Frame frame = frame_for(generator, parcel->s->layout);
  return evaluate_as(&frame, parcel->s->store.value, parcel->type);
}

void store_boxes(Generator *generator, const Statement *s) {
  Parcel parcel = parcel_of(generator->context, s);
  LLVMValueRef *values = stored_values(generator, &parcel);
  for (int box = 0; box < parcel.boxes; box++) {
    if (box % parcel.together == 0)
      await_buffers(generator, &parcel);
    // The first copies of the values not yet staged die, so their loads happen only now.
    if (box > 0 && box == parcel.boxes / 2 && loads_much(generator, s))
      values = stored_values(generator, &parcel);
    stage_box(generator, &parcel, box, values);
    if ((box + 1) % parcel.together == 0)
      send_portion(generator, &parcel, box / parcel.together);
  }
}

int count_box_portions(Context *context, const Statement *s) {
  Parcel parcel = parcel_of(context, s);
  return parcel.boxes / parcel.together;
}

void store_box_portion(Generator *generator, const Statement *s, int portion, const LLVMValueRef *values) {
  Parcel parcel = parcel_of(generator->context, s);
  await_buffers(generator, &parcel);
  for (int box = portion * parcel.together; box < (portion + 1) * parcel.together; box++)
    stage_box(generator, &parcel, box, values);
  send_portion(generator, &parcel, portion);
}

void await_box_stores(Generator *generator, Block statements) {
  bool sends_boxes = false;
  EACH (s, statements)
    sends_boxes = sends_boxes || statement_boxes(*s);
  if (sends_boxes)
    effect(generator, "cp.async.bulk.wait_group.read 0;", NULL, 0);
}
