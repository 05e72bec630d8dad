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
  parcel.together = s->store.by_lanes ? 1
                    : parcel.boxes > s->store.box_buffers && s->store.box_buffers % 2 == 0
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

// Where a register of the layout lies in the buffer of its box.
static Access place_in_box(Generator *generator, const Statement *s, const Layout *layout, int r,
                           Scalar buffer) {
  const SharedLayout *box = s->store.boxes->layout;
  Type type = s->store.destination->tensor->type;
  Scalar point[MAX_BOX_RANK];
  Exprs axes = {0};
  EACH (run, box->runs) {
    point[axes.count] =
        scalar_add(generator, holder_coordinate(generator, layout, HOLDER_LANE, run->axis),
                   scalar_constant(layout_coordinate(layout, HOLDER_REGISTER, r, run->axis) % run->size));
    PUSH(generator->context, axes, run->axis);
  }
  Scalar offset = swizzled(generator, box, type, shared_offset(generator, box, type, axes, point));
  return (Access){scalar_add(generator, buffer, offset), LLVMConstAllOnes(generator->emitter->i1)};
}

static Transfer box_transfer(Context *context, Type type, int registers) {
  return (Transfer){NEW_ARRAY(context, Access, registers), 0, type, .is_shared = true,
                    .widest = VECTOR_BYTES};
}

static void stage_box(Generator *generator, const Parcel *parcel, int box, const LLVMValueRef *values) {
  const Statement *s = parcel->s;
  Transfer transfer = box_transfer(generator->context, parcel->type, parcel->registers);
  LLVMValueRef *staged = NEW_ARRAY(generator->context, LLVMValueRef, parcel->registers);
  Scalar buffer = buffer_of(generator, s, box);
  for (int r = parcel->firsts[box]; r < parcel->registers; r++) {
    if (!share_box(s, parcel->firsts[box], r))
      continue;
    transfer.accesses[transfer.count] = place_in_box(generator, s, s->layout, r, buffer);
    staged[transfer.count++] = values[r];
  }
  store_elements(generator, transfer, type_kind(parcel->type), staged);
}

static Frame frame_of_box(Generator *generator, const Parcel *parcel, int box, const Layout *layout) {
  const Statement *s = parcel->s;
  Frame frame = frame_for(generator, layout);
  EACH (run, s->store.boxes->layout->runs)
    shift_corner(&frame, run->axis,
                 scalar_add(generator, holder_coordinate(generator, s->layout, HOLDER_WARP, run->axis),
                            scalar_constant(box_corner(s, parcel->firsts[box], run))));
  return frame;
}

// The layout in which one warp goes along the rows of a box, in vectors.
static const Layout *along_rows(Context *context, const Parcel *parcel) {
  Layout *layout = NEW(context, Layout);
  int steps[HOLDER_COUNT] = {1, 1, 1};
  EACH (run, parcel->s->store.boxes->layout->runs) {
    int vector = layout->digits.count ? 1 : VECTOR_BYTES * 8 / type_bits(parcel->type);
    int lanes = (int)common_divisor(run->size / vector, WARP_SIZE / steps[HOLDER_LANE]);
    const Digit digits[] = {{HOLDER_REGISTER, .size = vector, .stride = 1},
                            {HOLDER_LANE, .size = lanes, .stride = vector},
                            {HOLDER_REGISTER, .size = run->size / vector / lanes, .stride = vector * lanes}};
    for (const Digit *digit = digits; digit < digits + COUNT_OF(digits); digit++) {
      if (digit->size > 1)
        PUSH(context, layout->digits,
             (Digit){digit->holder, steps[digit->holder], digit->size, run->axis, digit->stride});
      steps[digit->holder] *= digit->size;
    }
  }
  return layout;
}

static void send_by_lanes(Generator *generator, const Parcel *parcel, int box) {
  Context *context = generator->context;
  const Statement *s = parcel->s;
  const Layout *layout = along_rows(context, parcel);
  Frame frame = frame_of_box(generator, parcel, box, layout);
  Transfer from = box_transfer(context, parcel->type, frame.count);
  for (; from.count < frame.count; from.count++)
    from.accesses[from.count] = place_in_box(generator, s, layout, from.count, buffer_of(generator, s, box));
  Scalar *loaded = NEW_ARRAY(context, Scalar, frame.count);
  load_elements(generator, from, loaded);
  LLVMValueRef *values = NEW_ARRAY(context, LLVMValueRef, frame.count);
  for (int r = 0; r < frame.count; r++)
    values[r] = scalar_value(generator, loaded[r]);
  store_elements(generator, global_transfer(&frame, s->store.destination, s->store.condition),
                 type_kind(parcel->type), values);
}

static void send_box(Generator *generator, const Parcel *parcel, int box) {
  const Statement *s = parcel->s;
  const Mapping *mapping = mapping_of(generator, s);
  int rank = mapping->map->rank;
  Layout none = {0};
  Frame corner = frame_of_box(generator, parcel, box, &none);
  LLVMValueRef operands[3 + MAX_BOX_RANK] = {scalar_value(generator, buffer_of(generator, s, box)),
                                             mapping->argument, is_first_lane(generator)};
  box_coordinates(&corner, s, mapping, operands + 3);
  effect(generator,
         format_string(generator->context,
                       "@$2 cp.async.bulk.tensor.%dd.global.shared::cta.bulk_group [$1, %s], [$0];", rank,
                       operand_list(generator, 3, rank)),
         operands, 3 + rank);
}

// Until the buffers that the next portion takes have been read.
static void await_buffers(Generator *generator, const Parcel *parcel) {
  if (parcel->s->store.by_lanes) {
    barrier_among_lanes(generator);
    return;
  }
  effect(generator,
         format_string(generator->context, "cp.async.bulk.wait_group.read %d; bar.warp.sync -1;",
                       parcel->s->store.box_buffers / parcel->together - 1),
         NULL, 0);
}

static void send_portion(Generator *generator, const Parcel *parcel, int portion) {
  if (parcel->s->store.by_lanes) {
    barrier_among_lanes(generator);
    for (int box = portion * parcel->together; box < (portion + 1) * parcel->together; box++)
      send_by_lanes(generator, parcel, box);
    return;
  }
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
