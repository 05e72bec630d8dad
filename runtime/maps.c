#include "runtime/maps.h"

#include "support/hash.h"

#include <string.h>

static RecentMap *slot_for_map(RecentMaps *recent, const MapDescription *description) {
  uint64_t key = description->address + description->box[0] + ((uint64_t)description->box[1] << 9);
  return &recent->slots[hash_mix(0, key) >> (64 - RECENT_MAP_BITS)];
}

static bool is_same_map(const MapDescription *a, const MapDescription *b) {
  return a->address == b->address && a->rank == b->rank && a->element_bytes == b->element_bytes &&
         a->swizzle_bytes == b->swizzle_bytes && memcmp(a->extents, b->extents, sizeof a->extents) == 0 &&
         memcmp(a->strides, b->strides, sizeof a->strides) == 0 && memcmp(a->box, b->box, sizeof a->box) == 0;
}

DriverResult recall_or_encode_map(RecentMaps *recent, Driver *driver, const MapDescription *description,
                                  EncodedMap *map) {
  RecentMap *slot = slot_for_map(recent, description);
  if (atomic_exchange_explicit(&slot->is_busy, true, memory_order_acquire))
    return driver->encode_map(driver, description, map);
  DriverResult result = DRIVER_SUCCESS;
  if (is_same_map(&slot->description, description)) {
    memcpy(map, slot->encoded, sizeof *map);
  } else {
    result = driver->encode_map(driver, description, map);
    slot->description = result == DRIVER_SUCCESS ? *description : (MapDescription){0};
    memcpy(slot->encoded, map, sizeof *map);
  }
  atomic_store_explicit(&slot->is_busy, false, memory_order_release);
  return result;
}
