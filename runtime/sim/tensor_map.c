// Tensor maps: the checks of cuTensorMapEncodeTiled, and the simulator's own encoding.
#include "runtime/sim/machine.h"

// Stands in the stride of the first axis, which is unused.
#define MAP_MARK UINT64_C(0x70616D726F736E65)

_Static_assert(sizeof(MapDescription) <= sizeof(EncodedMap), "a description fits in a map");

static const char *check_axes(const MapDescription *description) {
  uint64_t box_bytes = (uint64_t)description->element_bytes;
  for (int axis = 0; axis < description->rank; axis++) {
    if (description->extents[axis] < 1 || description->extents[axis] > UINT64_C(1) << 32)
      return "an extent is not from 1 to 2^32";
    if (axis && (description->strides[axis] % 16 || description->strides[axis] >> 40))
      return "a stride is not a multiple of 16 below 2^40";
    if (description->box[axis] < 1 || description->box[axis] > 256)
      return "a side of the box is not from 1 to 256";
    box_bytes *= description->box[axis];
  }
  return box_bytes > UINT64_C(228) * 1024 ? "the box is larger than shared memory" : NULL;
}

const char *tensor_map_encode(const MapDescription *description, EncodedMap *map) {
  int element = description->element_bytes;
  int swizzle = description->swizzle_bytes;
  if ((uintptr_t)map % 64)
    return "the map itself is not aligned to 64 bytes";
  if (description->rank < 1 || description->rank > 5)
    return "the rank is not from 1 to 5";
  if (element != 1 && element != 2 && element != 4 && element != 8)
    return "an element does not have 1, 2, 4 or 8 bytes";
  if (swizzle != 0 && swizzle != 32 && swizzle != 64 && swizzle != 128)
    return "the swizzle is not 0, 32, 64 or 128 bytes";
  if (description->address % 16)
    return "the address is not a multiple of 16";
  const char *objection = check_axes(description);
  if (objection)
    return objection;
  int row_bytes = (int)description->box[0] * element;
  if (row_bytes % 16)
    return "a row of the box is not a multiple of 16 bytes";
  if (swizzle && row_bytes > swizzle)
    return "a row of the box is wider than the swizzle";
  MapDescription marked = *description;
  marked.strides[0] = MAP_MARK;
  memcpy(map, &marked, sizeof marked);
  return NULL;
}

bool tensor_map_decode(const uint8_t *bytes, MapDescription *description) {
  EncodedMap map;
  memcpy(description, bytes, sizeof *description);
  return description->strides[0] == MAP_MARK && !tensor_map_encode(description, &map);
}
