// cp.async.bulk: one lane copies a box of a tensor, or a plain run of bytes, to or from shared memory.
#include "runtime/sim/machine.h"
#include "runtime/sim/parser.h"
#include "support/number.h"

// The operands of every form, in this order. A store has no mbarrier or block mask, and a plain run has its
// size in place of coordinates.
enum { SHARED_ADDRESS, GLOBAL_ADDRESS, MBARRIER_ADDRESS, BLOCK_MASK, COORDINATES };

// The offsets of the first two addresses are in the instruction, and that of the third in its `target`.
static uint64_t address_operand(const Warp *warp, const Instruction *instruction, int which, unsigned lane) {
  int32_t offsets[] = {instruction->offset, instruction->second_offset, instruction->target};
  return read_lane(warp, instruction->operands[which], lane) + (uint64_t)(int64_t)offsets[which];
}

static uint32_t row_bytes(const Pending *pending) {
  const MapDescription *map = &pending->bulk.map;
  return map->rank ? map->box[0] * (uint32_t)map->element_bytes : pending->bulk.bytes;
}

// A swizzled row takes the whole width of the swizzle, even if the box is narrower.
static uint32_t row_pitch(const Pending *pending) {
  return (uint32_t)larger(row_bytes(pending), pending->bulk.map.swizzle_bytes);
}

static uint32_t chunk_offset(const Pending *pending, uint32_t row, uint32_t byte) {
  return swizzle_offset(pending->bulk.offset + row * row_pitch(pending) + byte,
                        (uint32_t)pending->bulk.map.swizzle_bytes);
}

// The bytes of a row that lie inside the tensor.
typedef struct {
  int64_t start, end;
  uint64_t address; // of `start`
} RowBytes;

static RowBytes span_of_row(const Pending *pending, uint32_t row) {
  const MapDescription *map = &pending->bulk.map;
  if (!map->rank)
    return (RowBytes){0, pending->bulk.bytes, map->address};
  int64_t corner = pending->bulk.corner[0];
  int64_t first = larger(corner, 0);
  int64_t last = smaller(corner + map->box[0], (int64_t)map->extents[0]);
  RowBytes span = {(first - corner) * map->element_bytes, (last - corner) * map->element_bytes,
                   map->address + (uint64_t)(first * map->element_bytes)};
  for (int axis = 1; axis < map->rank; row /= map->box[axis++]) {
    int64_t index = (int64_t)pending->bulk.corner[axis] + row % map->box[axis];
    if (index < 0 || index >= (int64_t)map->extents[axis])
      return (RowBytes){0};
    span.address += (uint64_t)index * map->strides[axis];
  }
  return span;
}

static void move_rows(const Pending *pending, Use use) {
  uint32_t width = row_bytes(pending);
  for (uint32_t row = 0; row * width < pending->bulk.bytes; row++) {
    RowBytes span = span_of_row(pending, row);
    // The hardware stores whole chunks, even where a row of the tensor ends inside one.
    if (use == USE_WRITE && span.start < span.end)
      span.end = round_up(span.end, CHUNK_BYTES);
    uint8_t *global = span.start < span.end ? machine_global(pending->warp, LANE_ANY, span.address,
                                                             (uint64_t)(span.end - span.start), use)
                                            : NULL;
    for (uint32_t byte = 0; byte < width; byte += CHUNK_BYTES) {
      uint8_t *chunk = pending->block->shared + chunk_offset(pending, row, byte);
      int64_t start = larger(span.start, byte);
      int64_t count = smaller(span.end, byte + CHUNK_BYTES) - start;
      if (use == USE_READ && count < CHUNK_BYTES)
        memset(chunk, 0, CHUNK_BYTES);
      if (count <= 0 || !global)
        continue;
      if (use == USE_READ)
        memcpy(chunk + (start - byte), global + (start - span.start), (size_t)count);
      else
        memcpy(global + (start - span.start), chunk + (start - byte), (size_t)count);
    }
  }
}

static void land_load(Pending *pending) {
  if (pending->mbarrier->phase != pending->phase && pending->warp->cluster->options.checks)
    machine_fault(pending->warp, LANE_ANY, NULL,
                  "an mbarrier's phase ended before this copy landed: it expected too few bytes");
  move_rows(pending, USE_READ);
  mbarrier_update(pending->warp, pending->mbarrier, 0, -(int64_t)pending->bulk.bytes);
}

static void land_store(Pending *pending) {
  const Instruction *current = pending->warp->current;
  pending->warp->current = pending->instruction;
  move_rows(pending, USE_WRITE);
  pending->warp->current = current;
}

// Only what a store puts inside the tensor need have been written.
static void check_shared(const Pending *pending, SharedAccess *access, Use use) {
  uint32_t width = row_bytes(pending);
  for (uint32_t row = 0; row * width < pending->bulk.bytes; row++) {
    RowBytes span = use == USE_READ ? span_of_row(pending, row) : (RowBytes){.end = width};
    for (uint32_t byte = 0; byte < span.end; byte += CHUNK_BYTES) {
      uint32_t offset = chunk_offset(pending, row, byte);
      if (use == USE_WRITE) {
        race_write(access, pending->block, offset, CHUNK_BYTES, NULL);
      } else if (byte + CHUNK_BYTES <= span.end) {
        race_read(access, pending->block, offset, CHUNK_BYTES);
      } else {
        for (uint32_t i = 0; byte + i < span.end; i++)
          race_read(access, pending->block, offset + i, 1);
      }
    }
  }
}

static void describe_box(Warp *warp, const Instruction *instruction, unsigned lane, Pending *pending) {
  MapDescription *map = &pending->bulk.map;
  uint64_t address = address_operand(warp, instruction, GLOBAL_ADDRESS, lane);
  machine_check_alignment(warp, lane, address, _Alignof(EncodedMap));
  if ((address & WINDOW_MASK) == WINDOW_LOCAL)
    machine_fault(warp, lane, NULL, "a tensor map is in local memory: its parameter must be a grid constant");
  ResolvedAddress location = machine_locate(warp, lane, SPACE_GENERIC, address, sizeof(EncodedMap), USE_READ);
  if (!tensor_map_decode(location.bytes, map) || map->rank != instruction->count)
    machine_fault(warp, lane, NULL, "the operand is not a tensor map of rank %d", instruction->count);
  pending->bulk.bytes = (uint32_t)map->element_bytes;
  for (int axis = 0; axis < map->rank; axis++) {
    pending->bulk.corner[axis] = (int32_t)read_lane(warp, instruction->operands[COORDINATES + axis], lane);
    pending->bulk.bytes *= map->box[axis];
  }
  if ((int64_t)pending->bulk.corner[0] * map->element_bytes % CHUNK_BYTES)
    machine_fault(warp, lane, NULL,
                  "misaligned access: a box starts at element %d, which is not a multiple of 16 bytes",
                  pending->bulk.corner[0]);
}

static Pending describe(Warp *warp, const Instruction *instruction, unsigned lane) {
  Pending pending = {.warp = warp, .instruction = instruction};
  if (instruction->count) {
    describe_box(warp, instruction, lane, &pending);
  } else {
    pending.bulk.map = (MapDescription){.address = address_operand(warp, instruction, GLOBAL_ADDRESS, lane)};
    pending.bulk.bytes = (uint32_t)read_lane(warp, instruction->operands[COORDINATES], lane);
    machine_check_alignment(warp, lane, pending.bulk.map.address, CHUNK_BYTES);
    if (!pending.bulk.bytes || pending.bulk.bytes % CHUNK_BYTES)
      machine_fault(warp, lane, NULL, "a bulk copy moves a positive multiple of 16 bytes, not %u",
                    pending.bulk.bytes);
  }
  uint64_t address = address_operand(warp, instruction, SHARED_ADDRESS, lane);
  machine_check_alignment(warp, lane, address, instruction->count ? 128 : CHUNK_BYTES);
  uint32_t span = pending.bulk.bytes / row_bytes(&pending) * row_pitch(&pending);
  ResolvedAddress location = machine_shared(warp, lane, instruction->space, address, span);
  pending.block = location.block;
  pending.bulk.offset = location.offset;
  return pending;
}

// `mbarrier_offset` is in the block that receives the data.
static void start_load(Pending *pending, unsigned lane, uint32_t mbarrier_offset) {
  Warp *warp = pending->warp;
  uint64_t address = pending->block->rank << SHARED_RANK_SHIFT | mbarrier_offset;
  Mbarrier *mbarrier =
      mbarrier_find(warp, lane, machine_shared(warp, lane, SPACE_CLUSTER, address, sizeof(uint64_t)));
  pending->land = land_load;
  pending->mbarrier = mbarrier;
  pending->phase = mbarrier->phase;
  mbarrier->loaded_phase = mbarrier->phase + 1;
  mbarrier->last_load = pending->instruction;
  if (warp->cluster->options.checks) {
    SharedAccess access = race_access_by(warp, pending->instruction, mbarrier->agent, mbarrier->phase + 1);
    check_shared(pending, &access, USE_WRITE);
  }
  pending_start(pending);
}

static void run_load(Warp *warp, const Instruction *instruction, Mask mask) {
  ACTIVE (lane, mask) {
    Pending pending = describe(warp, instruction, lane);
    ResolvedAddress mbarrier =
        machine_shared(warp, lane, instruction->space,
                       address_operand(warp, instruction, MBARRIER_ADDRESS, lane), sizeof(uint64_t));
    Mask blocks = 1U << pending.block->rank;
    if (instruction->operands[BLOCK_MASK])
      blocks = (uint16_t)read_lane(warp, instruction->operands[BLOCK_MASK], lane);
    else if (mbarrier.block != pending.block)
      machine_fault(warp, lane, NULL, "a bulk load's mbarrier is not in the block that gets the data");
    if (blocks >> warp->cluster->block_count)
      machine_fault(warp, lane, NULL, "the multicast mask 0x%x names a block outside the cluster", blocks);
    for (; blocks; blocks &= blocks - 1) {
      pending.block = &warp->cluster->blocks[__builtin_ctz(blocks)];
      start_load(&pending, lane, mbarrier.offset);
    }
  }
}

static void run_store(Warp *warp, const Instruction *instruction, Mask mask) {
  ACTIVE (lane, mask) {
    Pending pending = describe(warp, instruction, lane);
    for (int axis = 0; axis < instruction->count; axis++) {
      if (pending.bulk.corner[axis] < 0)
        machine_fault(warp, lane, NULL, "out-of-bounds write: a stored box cannot start below 0");
    }
    pending.land = land_store;
    pending.queue = &warp->bulk_stores;
    pending.number = ++warp->bulk_stores.started;
    warp->last_bulk_store = instruction;
    if (warp->cluster->options.checks) {
      SharedAccess access = race_access_by(warp, instruction, warp->bulk_stores.agent, pending.number);
      check_shared(&pending, &access, USE_READ);
    }
    pending_start(&pending);
  }
}

static void run_commit(Warp *warp, const Instruction *instruction, Mask mask) {
  (void)instruction;
  queue_commit(&warp->bulk_stores, mask);
}

static void run_wait(Warp *warp, const Instruction *instruction, Mask mask) {
  uint32_t over = queue_wait(warp, &warp->bulk_stores, mask, instruction->count);
  warp->bulk_stores_over = (uint32_t)larger(warp->bulk_stores_over, over);
}

static void add_transfer_operands(PtxParser *parser, bool loads, bool multicasts) {
  Instruction *instruction = &parser->instruction;
  const WrittenOperand *first = ptx_next_list(parser, '[');
  const WrittenOperand *second = ptx_next_list(parser, '[');
  const WrittenOperand *global = loads ? second : first;
  const WrittenOperand *size = instruction->count ? NULL : ptx_next(parser);
  if (global->count != 1 + instruction->count)
    ptx_refuse(parser, "the global operand must have %d coordinates", instruction->count);
  instruction->offset = ptx_add_address(parser, loads ? first : second);
  instruction->second_offset = ptx_add_address(parser, global);
  if (loads)
    instruction->target = ptx_reads_address(parser);
  else
    ptx_add(parser, OPERAND_NONE);
  if (multicasts)
    ptx_reads(parser, PTX_B16);
  else
    ptx_add(parser, OPERAND_NONE);
  if (size)
    ptx_add_read(parser, size, PTX_U32, false);
  for (int axis = 0; axis < instruction->count; axis++)
    ptx_add_read(parser, &global->items[1 + axis], PTX_S32, false);
}

static void decode_transfer(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  bool loads = ptx_require_one(parser, "bulk_group mbarrier::complete_tx::bytes");
  ptx_require(parser, "global");
  instruction->space = ptx_require_one(parser, loads ? "shared::cta shared::cluster" : "shared::cta")
                           ? SPACE_CLUSTER
                           : SPACE_SHARED;
  if (loads && instruction->space == SPACE_SHARED && parser->module->version < 86)
    ptx_refuse(parser, "a bulk load into .shared::cta needs PTX 8.6");
  add_transfer_operands(parser, loads, loads && ptx_take(parser, "multicast::cluster"));
  instruction->run = loads ? run_load : run_store;
}

void decode_bulk_copy(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  ptx_need_target(parser, 90);
  if (ptx_take(parser, "commit_group")) {
    instruction->run = run_commit;
    return;
  }
  if (ptx_take(parser, "wait_group")) {
    ptx_take(parser, "read");
    decode_group_count(parser);
    instruction->run = run_wait;
    return;
  }
  if (ptx_take(parser, "tensor")) {
    instruction->count = (uint16_t)(ptx_require_one(parser, "1d 2d 3d 4d 5d") + 1);
    ptx_take(parser, "tile");
  }
  if (ptx_take(parser, "prefetch")) {
    ptx_require(parser, "L2");
    ptx_require(parser, "global");
    ptx_next_list(parser, '[');
    if (!instruction->count)
      ptx_reads(parser, PTX_U32);
    instruction->run = run_nothing;
  } else {
    decode_transfer(parser);
  }
  if (ptx_take(parser, "L2::cache_hint"))
    ptx_reads(parser, PTX_B64);
}
