// Remembers the tensor maps that were encoded last. A program mostly launches on the same few tensors, and
// encoding is a good part of what a launch costs beyond the driver's own.
#ifndef TESSEL_RUNTIME_MAPS_H
#define TESSEL_RUNTIME_MAPS_H

#include "runtime/driver.h"

#define RECENT_MAP_BITS 6

typedef struct {
  atomic_bool is_busy; // a thread that finds it so encodes for itself, and never waits
  MapDescription description;
  unsigned char encoded[sizeof(EncodedMap)];
} RecentMap;

// Empty when zeroed. It serves one context of one driver.
typedef struct {
  RecentMap slots[1 << RECENT_MAP_BITS];
} RecentMaps;

// As the driver's encode_map. The description must have zeros beyond its rank.
DriverResult recall_or_encode_map(RecentMaps *recent, Driver *driver, const MapDescription *description,
                                  EncodedMap *map);

#endif
