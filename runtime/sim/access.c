// Addresses, loads, stores and atomics, with their bounds and alignment checked.
#include "runtime/sim/formats.h"
#include "runtime/sim/machine.h"
#include "runtime/sim/parser.h"
#include "support/number.h"

#include <inttypes.h>

enum { MOST_ACCESS_BYTES = 16 };

// ---- Addresses

VECTORISED void machine_addresses(Warp *warp, Operand base, int32_t offset, uint64_t addresses[WARP_LANES]) {
  const Lanes *from = lanes_of(warp, base);
  uint64_t *restrict to = addresses;
  if (base & OPERAND_WIDE) {
    ALL (lane)
      to[lane] = from->u64[lane] + (uint64_t)(int64_t)offset;
  } else {
    ALL (lane)
      to[lane] = from->u32[lane] + (uint32_t)offset;
  }
}

void machine_check_alignment(Warp *warp, unsigned lane, uint64_t address, uint32_t alignment) {
  if (address & (alignment - 1))
    machine_fault(warp, lane, NULL, "misaligned access: the address 0x%" PRIx64 " is not a multiple of %u",
                  address, alignment);
}

static const char *use_name(Use use) {
  return use == USE_READ ? "read" : "write";
}

uint8_t *machine_global(Warp *warp, unsigned lane, uint64_t address, uint64_t bytes, Use use) {
  Allocation *allocation = memory_near(warp->cluster->memory, address);
  if (!allocation)
    machine_fault(warp, lane, NULL,
                  "out-of-bounds %s at 0x%" PRIx64 ", which is in no allocation of the simulator",
                  use_name(use), address);
  uint64_t offset = address - allocation->address;
  if (!allocation_holds(allocation, address, bytes))
    machine_fault(warp, lane, NULL,
                  "out-of-bounds %s of %" PRIu64 " bytes at byte %" PRId64 " of an allocation of %" PRIu64,
                  use_name(use), bytes, (int64_t)offset, allocation->size);
  if (allocation->all_written || !warp->cluster->options.checks)
    return allocation->bytes + offset;
  if (use == USE_WRITE)
    allocation_mark_written(allocation, offset, bytes);
  else if (!allocation_is_written(allocation, offset, bytes))
    machine_fault(warp, lane, NULL,
                  "read of unwritten global memory at byte %" PRIu64 " of an allocation of %" PRIu64, offset,
                  allocation->size);
  return allocation->bytes + offset;
}

ResolvedAddress machine_shared(Warp *warp, unsigned lane, Space space, uint64_t address, uint32_t bytes) {
  Cluster *cluster = warp->cluster;
  if (space == SPACE_GENERIC && (address & WINDOW_MASK) != WINDOW_SHARED)
    machine_fault(warp, lane, NULL, "out-of-bounds access: 0x%" PRIx64 " is not in shared memory", address);
  uint32_t rank = (uint32_t)address >> SHARED_RANK_SHIFT;
  uint32_t offset = (uint32_t)address & ((1U << SHARED_RANK_SHIFT) - 1);
  bool is_own = rank == warp->block->rank || (space == SPACE_SHARED && rank == 0);
  if ((!is_own && (space == SPACE_SHARED || rank >= (uint32_t)cluster->block_count)) ||
      offset < SHARED_START || (uint64_t)offset + bytes > cluster->shared_end)
    machine_fault(warp, lane, NULL,
                  "out-of-bounds access of %u bytes at byte %d of %u bytes of shared memory", bytes,
                  (int32_t)((uint32_t)address - (warp->block->rank << SHARED_RANK_SHIFT) - SHARED_START),
                  cluster->shared_end - SHARED_START);
  ThreadBlock *block = is_own ? warp->block : &cluster->blocks[rank];
  if (!block->live_warps)
    machine_fault(warp, lane, NULL, "access to the shared memory of block %u, which has ended",
                  block->number);
  return (ResolvedAddress){block->shared + offset, block, offset};
}

static ResolvedAddress locate_within(Warp *warp, unsigned lane, uint8_t *start, uint64_t size,
                                     uint64_t offset, uint32_t bytes, const char *what) {
  if (offset > size || bytes > size - offset)
    machine_fault(warp, lane, NULL,
                  "out-of-bounds access of %u bytes at byte %" PRId64 " of %" PRIu64 " bytes of %s", bytes,
                  (int64_t)offset, size, what);
  return (ResolvedAddress){.bytes = start + offset};
}

ResolvedAddress machine_locate(Warp *warp, unsigned lane, Space space, uint64_t address, uint32_t bytes,
                               Use use) {
  Cluster *cluster = warp->cluster;
  PtxModule *module = cluster->module;
  uint64_t window = address & WINDOW_MASK;
  if (space >= SPACE_SHARED || (space == SPACE_GENERIC && window == WINDOW_SHARED))
    return machine_shared(warp, lane, space, address, bytes);
  if (space == SPACE_LOCAL || (window == WINDOW_LOCAL && space != SPACE_GLOBAL))
    return locate_within(warp, lane, warp->local + (size_t)lane * module->local_bytes, module->local_bytes,
                         address - window, bytes, "local memory");
  if (window == WINDOW_PARAMETER && space != SPACE_GLOBAL && use == USE_READ)
    return locate_within(warp, lane, cluster->parameters, cluster->entry->parameter_bytes, address - window,
                         bytes, "parameters");
  if (window == WINDOW_DATA)
    return locate_within(warp, lane, module->data.items, (uint64_t)module->data.count, address - window,
                         bytes, "module variables");
  return (ResolvedAddress){.bytes = machine_global(warp, lane, address, bytes, use)};
}

// The usual cases without a call: this block's shared memory, or the allocation of the lane before.
INLINE ResolvedAddress locate_quickly(Warp *warp, unsigned lane, Space space, uint64_t address,
                                      uint32_t bytes, Use use) {
  if (address & (bytes - 1))
    machine_check_alignment(warp, lane, address, bytes);
  if (space == SPACE_SHARED) {
    uint32_t offset = (uint32_t)address - (warp->block->rank << SHARED_RANK_SHIFT);
    if (offset >= SHARED_START && offset <= warp->cluster->shared_end - bytes)
      return (ResolvedAddress){warp->block->shared + offset, warp->block, offset};
  } else if (space <= SPACE_GLOBAL) {
    const Allocation *allocation = memory_near(warp->cluster->memory, address);
    if (allocation_holds(allocation, address, bytes) && allocation->all_written)
      return (ResolvedAddress){.bytes = allocation->bytes + (address - allocation->address)};
  }
  return machine_locate(warp, lane, space, address, bytes, use);
}

// ---- Loads and stores. `size` is that of one element, and constant in each copy of these.

// If all lanes lie in one allocation that is wholly written, returns what turns an address into a pointer.
// Otherwise 0: then each lane needs its own checks.
VECTORISED static uintptr_t common_displacement(const Warp *warp, const uint64_t *addresses, Mask mask,
                                                uint32_t bytes) {
  const Allocation *allocation = memory_near(warp->cluster->memory, addresses[__builtin_ctz(mask)]);
  if (!allocation || !allocation->all_written || allocation->size < bytes)
    return 0;
  uint64_t start = allocation->address;
  uint64_t last = allocation->size - bytes;
  uint64_t faults = 0; // the top bit for out of bounds, the low bits for misaligned
  ALL (lane) {
    uint64_t offset = addresses[lane] - start;
    faults |= (offset | ((last - offset) & UINT64_C(1) << 63)) & -(uint64_t)((mask & lane_bit(lane)) != 0);
  }
  return faults >> 63 || faults & (bytes - 1) ? 0 : (uintptr_t)allocation->bytes - start;
}

static void locate_sources(Warp *warp, const Instruction *instruction, Mask mask, uint32_t bytes,
                           const uint8_t *sources[WARP_LANES]) {
  uint64_t addresses[WARP_LANES];
  machine_addresses(warp, instruction->operands[instruction->count], instruction->offset, addresses);
  uintptr_t displacement =
      instruction->space <= SPACE_GLOBAL ? common_displacement(warp, addresses, mask, bytes) : 0;
  if (displacement) {
    ALL (lane)
      sources[lane] = (const uint8_t *)(displacement + addresses[lane]);
    return;
  }
  SharedAccess access;
  access.warp = NULL;
  ResolvedAddress location = {0};
  uint64_t last_address = 0;
  ACTIVE (lane, mask) {
    // Lanes that read one address need one check, unless each has its own memory there.
    if (!location.bytes || addresses[lane] != last_address || (last_address & WINDOW_MASK) == WINDOW_LOCAL ||
        instruction->space == SPACE_LOCAL) {
      last_address = addresses[lane];
      location = locate_quickly(warp, lane, instruction->space, last_address, bytes, USE_READ);
      if (location.block && warp->cluster->options.checks) {
        if (!access.warp)
          access = race_access(warp, instruction);
        access.stamp.lane = lane;
        race_read(&access, location.block, location.offset, bytes);
      }
    }
    sources[lane] = location.bytes;
  }
}

INLINE void load(Warp *warp, const Instruction *instruction, Mask mask, uint32_t size) {
  const uint8_t *sources[WARP_LANES];
  locate_sources(warp, instruction, mask, size * instruction->count, sources);
  int unused_bits = ptx_is_signed(instruction->type) ? 64 - 8 * (int)size : 0;
  for (int i = 0; i < instruction->count; i++) {
    Operand operand = instruction->operands[i];
    Lanes *to = lanes_of(warp, operand);
    if (size == 4 && mask == ALL_LANES && !(operand & OPERAND_WIDE)) {
      ALL (lane)
        memcpy(&to->u32[lane], sources[lane] + (size_t)i * size, sizeof(uint32_t));
      continue;
    }
    ACTIVE (lane, mask) {
      uint64_t value = 0;
      memcpy(&value, sources[lane] + (size_t)i * size, size);
      value = (uint64_t)((int64_t)(value << unused_bits) >> unused_bits);
      if (operand & OPERAND_WIDE)
        to->u64[lane] = value;
      else
        to->u32[lane] = (uint32_t)value;
    }
  }
}

// A scalar parameter by its name: every thread of a kernel starts with a run of these.
VECTORISED static void load_parameter(Warp *warp, const Instruction *instruction, Mask mask) {
  uint32_t bytes = (uint32_t)ptx_bits(instruction->type) / 8;
  uint64_t address = read_lane(warp, instruction->operands[1], 0) + (uint64_t)(int64_t)instruction->offset;
  const uint8_t *source = locate_quickly(warp, LANE_ANY, SPACE_PARAMETER, address, bytes, USE_READ).bytes;
  uint64_t value = 0;
  memcpy(&value, source, bytes);
  value = extend_integer(value, instruction->type);
  Lanes result;
  if (instruction->operands[0] & OPERAND_WIDE) {
    ALL (lane)
      result.u64[lane] = value;
    write_lanes_64(warp, instruction->operands[0], &result, mask);
  } else {
    ALL (lane)
      result.u32[lane] = (uint32_t)value;
    write_lanes_32(warp, instruction->operands[0], &result, mask);
  }
}

INLINE void store(Warp *warp, const Instruction *instruction, Mask mask, uint32_t size) {
  const Operand *operands = instruction->operands;
  uint32_t bytes = size * instruction->count;
  uint64_t addresses[WARP_LANES];
  machine_addresses(warp, operands[0], instruction->offset, addresses);
  SharedAccess access = race_access(warp, instruction);
  ACTIVE (lane, mask) {
    ResolvedAddress location =
        locate_quickly(warp, lane, instruction->space, addresses[lane], bytes, USE_WRITE);
    for (int i = 0; i < instruction->count; i++) {
      uint64_t value = read_lane(warp, operands[1 + i], lane);
      memcpy(location.bytes + (size_t)i * size, &value, size);
    }
    if (location.block && warp->cluster->options.checks) {
      access.stamp.lane = lane;
      race_write(&access, location.block, location.offset, bytes, location.bytes);
    }
  }
}

#define SIZED(name, size)                                                                                    \
  static void name##_##size(Warp *warp, const Instruction *instruction, Mask mask) {                         \
    name(warp, instruction, mask, size);                                                                     \
  }
SIZED(load, 1)
SIZED(load, 2)
SIZED(load, 4)
SIZED(load, 8)
SIZED(store, 1)
SIZED(store, 2)
SIZED(store, 4)
SIZED(store, 8)

// Returns whether a cache policy follows the other operands.
static bool take_access_modifiers(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  instruction->type = ptx_take_type(parser);
  instruction->space = ptx_take_space(parser);
  instruction->count = (uint16_t)(1 << (ptx_choose(parser, "v2 v4 v8") + 1));
  if (instruction->type == PTX_PRED ||
      ptx_bits(instruction->type) * instruction->count > 8 * MOST_ACCESS_BYTES)
    ptx_refuse(parser, "unknown instruction: an access moves 1 to %d bytes", MOST_ACCESS_BYTES);
  if (!parser->modifier_count)
    return false;
  ptx_take_ordering(parser);
  ptx_choose(parser, "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate");
  return ptx_take(parser, "L2::cache_hint");
}

static int size_index(PtxType type) {
  return __builtin_ctz((unsigned)ptx_bits(type) / 8);
}

void decode_load(PtxParser *parser) {
  static Handler *const handlers[] = {load_1, load_2, load_4, load_8};
  Instruction *instruction = &parser->instruction;
  ptx_take(parser, "nc");
  bool has_policy = take_access_modifiers(parser);
  ptx_choose(parser, "ca cg cs lu cv");
  ptx_choose(parser, "L2::64B L2::128B L2::256B");
  ptx_writes_vector(parser, instruction->type, instruction->count, true);
  instruction->offset = ptx_reads_address(parser);
  if (has_policy)
    ptx_reads(parser, PTX_B64);
  const WrittenOperand *base = parser->terms[1].items;
  bool is_parameter = base->kind == TERM_VARIABLE && base->variable->space == SPACE_PARAMETER;
  instruction->run =
      is_parameter && instruction->count == 1 ? load_parameter : handlers[size_index(instruction->type)];
}

// It lands at once, but is ordered only for those that wait at its mbarrier.
static void run_signalling_store(Warp *warp, const Instruction *instruction, Mask mask) {
  uint32_t bytes = (uint32_t)ptx_bits(instruction->type) / 8;
  uint64_t addresses[WARP_LANES], barriers[WARP_LANES];
  (bytes == 8 ? store_8 : store_4)(warp, instruction, mask);
  machine_addresses(warp, instruction->operands[0], instruction->offset, addresses);
  machine_addresses(warp, instruction->operands[2], instruction->second_offset, barriers);
  ACTIVE (lane, mask) {
    ResolvedAddress barrier =
        machine_shared(warp, lane, instruction->space, barriers[lane], sizeof(uint64_t));
    if (barrier.block != machine_shared(warp, lane, instruction->space, addresses[lane], bytes).block)
      machine_fault(warp, lane, NULL,
                    "an asynchronous store's mbarrier is not in the block that gets the data");
    Mbarrier *mbarrier = mbarrier_find(warp, lane, barrier);
    race_signal(warp, mbarrier->gathering);
    mbarrier_update(warp, mbarrier, 0, -(int64_t)bytes);
  }
}

static void decode_signalling_store(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  ptx_need_target(parser, 90);
  ptx_take(parser, "weak");
  ptx_require(parser, "shared::cluster");
  ptx_require(parser, "mbarrier::complete_tx::bytes");
  instruction->type = ptx_require_one(parser, "b32 b64") ? PTX_B64 : PTX_B32;
  instruction->space = SPACE_CLUSTER;
  instruction->count = 1;
  instruction->offset = ptx_reads_address(parser);
  ptx_reads(parser, instruction->type);
  instruction->second_offset = ptx_reads_address(parser);
  instruction->run = run_signalling_store;
}

void decode_store(PtxParser *parser) {
  static Handler *const handlers[] = {store_1, store_2, store_4, store_8};
  Instruction *instruction = &parser->instruction;
  if (ptx_take(parser, "async")) {
    decode_signalling_store(parser);
    return;
  }
  bool has_policy = take_access_modifiers(parser);
  ptx_choose(parser, "wb cg cs wt");
  instruction->offset = ptx_reads_address(parser);
  ptx_reads_vector(parser, instruction->type, instruction->count, true);
  if (has_policy)
    ptx_reads(parser, PTX_B64);
  instruction->run = handlers[size_index(instruction->type)];
}

// ---- Atomics

typedef enum {
  ATOMIC_ADD,
  ATOMIC_MIN,
  ATOMIC_MAX,
  ATOMIC_AND,
  ATOMIC_OR,
  ATOMIC_XOR,
  ATOMIC_EXCHANGE,
  ATOMIC_SWAP_IF_EQUAL,
  ATOMIC_INCREMENT,
  ATOMIC_DECREMENT
} Atomic;

static uint64_t combine_floats(Atomic operation, PtxType type, uint64_t old, uint64_t given) {
  if (ptx_is_pair(type))
    return combine_floats(operation, ptx_element(type), old, given) |
           combine_floats(operation, ptx_element(type), old >> 16, given >> 16) << 16;
  double a = format_decode(type, old);
  double b = format_decode(type, given);
  double results[] = {a + b, fmin(a, b), fmax(a, b)};
  return format_encode(type, results[operation], ROUND_NEAREST, false);
}

static uint64_t combine(const Instruction *instruction, uint64_t old, uint64_t given, uint64_t second) {
  PtxType type = instruction->type;
  if (ptx_is_float(type))
    return combine_floats(instruction->variant, type, old, given);
  old = extend_integer(old, type);
  given = extend_integer(given, type);
  bool old_is_less = ptx_is_signed(type) ? (int64_t)old < (int64_t)given : old < given;
  switch ((Atomic)instruction->variant) {
  case ATOMIC_ADD: return old + given;
  case ATOMIC_MIN: return old_is_less ? old : given;
  case ATOMIC_MAX: return old_is_less ? given : old;
  case ATOMIC_AND: return old & given;
  case ATOMIC_OR: return old | given;
  case ATOMIC_XOR: return old ^ given;
  case ATOMIC_EXCHANGE: return given;
  case ATOMIC_SWAP_IF_EQUAL: return old == given ? second : old;
  case ATOMIC_INCREMENT: return old_is_less ? old + 1 : 0;
  default: return old == 0 || old > given ? given : old - 1;
  }
}

// A swap may replace part of a word and keep the rest as it finds it: unwritten, or in the padding that a
// real allocation has up to a whole word.
static ResolvedAddress locate_swap(Warp *warp, unsigned lane, uint64_t address, uint32_t *bytes) {
  const Allocation *allocation = memory_near(warp->cluster->memory, address);
  machine_check_alignment(warp, lane, address, *bytes);
  if (*bytes == 4 && allocation_holds(allocation, address, 1))
    *bytes = (uint32_t)smaller(4, (int64_t)(allocation->address + allocation->size - address));
  return (ResolvedAddress){.bytes = machine_global(warp, lane, address, *bytes, USE_WRITE)};
}

static void run_atomic(Warp *warp, const Instruction *instruction, Mask mask) {
  const Operand *inputs = instruction->operands + instruction->written_count;
  uint32_t size = (uint32_t)ptx_bits(instruction->type) / 8;
  uint32_t bytes = size * instruction->count;
  uint64_t addresses[WARP_LANES];
  machine_addresses(warp, inputs[0], instruction->offset, addresses);
  SharedAccess access = race_access(warp, instruction);
  access.stamp.lane = LANE_ATOMIC;
  ACTIVE (lane, mask) {
    uint32_t held = size;
    ResolvedAddress location =
        instruction->variant == ATOMIC_SWAP_IF_EQUAL && instruction->space == SPACE_GLOBAL
            ? locate_swap(warp, lane, addresses[lane], &held)
            : locate_quickly(warp, lane, instruction->space, addresses[lane], bytes, USE_UPDATE);
    if (location.block && warp->cluster->options.checks)
      race_write(&access, location.block, location.offset, bytes, NULL);
    uint64_t second = instruction->variant == ATOMIC_SWAP_IF_EQUAL ? read_lane(warp, inputs[2], lane) : 0;
    for (int i = 0; i < instruction->count; i++) {
      uint64_t old = 0;
      memcpy(&old, location.bytes + (size_t)i * size, held);
      uint64_t result = combine(instruction, old, read_lane(warp, inputs[1 + i], lane), second);
      memcpy(location.bytes + (size_t)i * size, &result, held);
      if (instruction->written_count)
        write_lane(warp, instruction->operands[i], lane, old);
    }
  }
}

void decode_atomic(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  bool has_policy = take_access_modifiers(parser);
  PtxType type = instruction->type;
  instruction->variant = (uint8_t)ptx_require_one(
      parser, ptx_is_float(type) ? "add min max" : "add min max and or xor exch cas inc dec");
  if (ptx_element(type) == PTX_F16 || ptx_element(type) == PTX_BF16)
    ptx_require(parser, "noftz");
  else if (ptx_is_float(type) && instruction->variant != ATOMIC_ADD)
    ptx_refuse(parser, "unknown instruction: the only atomic on this type is add");
  if (instruction->count > 1 || ptx_element(type) == PTX_BF16)
    ptx_need_target(parser, 90);
  if (instruction->count > 1 && parser->module->version < 81)
    ptx_refuse(parser, "an atomic on a vector needs PTX 8.1");
  if (instruction->operation)
    ptx_writes_vector(parser, type, instruction->count, false);
  instruction->offset = ptx_reads_address(parser);
  ptx_reads_vector(parser, type, instruction->count, false);
  if (instruction->variant == ATOMIC_SWAP_IF_EQUAL)
    ptx_reads(parser, type);
  if (has_policy)
    ptx_reads(parser, PTX_B64);
  instruction->run = run_atomic;
}
