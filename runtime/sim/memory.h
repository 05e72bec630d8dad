// The simulated device's global memory. Its addresses mean nothing on the host, and allocations lie so far
// apart that a stray access never lands in a neighbour. It remembers which bytes have been written.
#ifndef TESSEL_RUNTIME_SIM_MEMORY_H
#define TESSEL_RUNTIME_SIM_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  uint8_t *bytes;   // NULL once released
  uint8_t *written; // a bit for each byte
  uint64_t address, size;
  bool all_written; // so that `written` need not be read or kept
} Allocation;

// A zeroed one is empty.
typedef struct {
  Allocation *allocations;
  size_t count, capacity;
} DeviceMemory;

enum { ALLOCATION_SHIFT = 40 };

// Returns 0 when out of memory.
uint64_t memory_allocate(DeviceMemory *memory, size_t bytes);
// Returns false for an address that memory_allocate did not give.
bool memory_release(DeviceMemory *memory, uint64_t address);
void memory_destroy(DeviceMemory *memory);

// The live allocation that an address lies in or near, or NULL.
static inline Allocation *memory_near(const DeviceMemory *memory, uint64_t address) {
  uint64_t index = (address >> ALLOCATION_SHIFT) - 1;
  return index < memory->count && memory->allocations[index].bytes ? &memory->allocations[index] : NULL;
}

static inline bool allocation_holds(const Allocation *allocation, uint64_t address, uint64_t bytes) {
  return allocation && bytes <= allocation->size && address - allocation->address <= allocation->size - bytes;
}

void allocation_mark_written(Allocation *allocation, uint64_t offset, uint64_t bytes);
bool allocation_is_written(const Allocation *allocation, uint64_t offset, uint64_t bytes);

#endif
