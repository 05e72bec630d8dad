#include "runtime/sim/memory.h"

#include <stdlib.h>
#include <string.h>

// Small allocations start as NaN in every float type, so that an output left unwritten shows.
enum { POISON = 0xFF, MOST_POISONED_BYTES = 1 << 28, MOST_ALLOCATIONS = (1 << 20) - 1 };

static Allocation *unused_allocation(DeviceMemory *memory) {
  for (size_t i = 0; i < memory->count; i++) {
    if (!memory->allocations[i].bytes)
      return &memory->allocations[i];
  }
  if (memory->count == MOST_ALLOCATIONS)
    return NULL;
  if (memory->count == memory->capacity) {
    size_t capacity = 2 * memory->capacity + 16;
    Allocation *grown = realloc(memory->allocations, capacity * sizeof(Allocation));
    if (!grown)
      return NULL;
    memory->allocations = grown;
    memory->capacity = capacity;
  }
  memory->allocations[memory->count] = (Allocation){0};
  return &memory->allocations[memory->count++];
}

uint64_t memory_allocate(DeviceMemory *memory, size_t bytes) {
  const uint64_t middle = UINT64_C(1) << (ALLOCATION_SHIFT - 1);
  Allocation *allocation = bytes < middle / 2 ? unused_allocation(memory) : NULL;
  uint8_t *storage = allocation ? calloc(1, bytes + bytes / 8 + 1) : NULL;
  if (!storage)
    return 0;
  if (bytes <= MOST_POISONED_BYTES)
    memset(storage, POISON, bytes);
  // Aligned to the 256 bytes that are promised, and no more.
  uint64_t address = ((uint64_t)(allocation - memory->allocations + 1) << ALLOCATION_SHIFT) + middle + 256;
  *allocation = (Allocation){.bytes = storage, .written = storage + bytes, .address = address, .size = bytes};
  return address;
}

bool memory_release(DeviceMemory *memory, uint64_t address) {
  Allocation *allocation = memory_near(memory, address);
  if (!allocation || allocation->address != address)
    return false;
  free(allocation->bytes);
  *allocation = (Allocation){0};
  return true;
}

void memory_destroy(DeviceMemory *memory) {
  for (size_t i = 0; i < memory->count; i++)
    free(memory->allocations[i].bytes);
  free(memory->allocations);
}

// The bits for as much of a run as one byte of the map covers.
static unsigned leading_bits(uint64_t offset, uint64_t end) {
  uint64_t count = end - offset < 8 ? end - offset : 8;
  return (((1U << count) - 1) << offset % 8) & 0xFF;
}

void allocation_mark_written(Allocation *allocation, uint64_t offset, uint64_t bytes) {
  allocation->all_written |= bytes == allocation->size;
  for (uint64_t end = offset + bytes; offset < end && !allocation->all_written; offset = (offset | 7) + 1)
    allocation->written[offset / 8] |= (uint8_t)leading_bits(offset, end);
}

bool allocation_is_written(const Allocation *allocation, uint64_t offset, uint64_t bytes) {
  for (uint64_t end = offset + bytes; offset < end && !allocation->all_written; offset = (offset | 7) + 1) {
    if (leading_bits(offset, end) & ~allocation->written[offset / 8])
      return false;
  }
  return true;
}
