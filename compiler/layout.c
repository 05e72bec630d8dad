// Reads the layout hint off a real tensor.
#include "tessel/compiler.h"

enum { WIDEST_ALIGNMENT = 16 };

static int inner_axis(const tsl_tensor *tensor) {
  if (!tensor->strides)
    return tensor->rank - 1;
  // The stride of an axis with one element is arbitrary, so a longer axis of stride 1 comes first.
  for (int axis = tensor->rank - 1; axis >= 0; axis--)
    if (tensor->strides[axis] == 1 && tensor->shape[axis] > 1)
      return axis;
  for (int axis = tensor->rank - 1; axis >= 0; axis--)
    if (tensor->strides[axis] == 1)
      return axis;
  return -1;
}

tsl_layout tsl_tensor_layout(const tsl_tensor *tensor) {
  int inner = inner_axis(tensor);
  uint64_t bits = (uint64_t)tsl_type_bits(tensor->type);
  uint64_t offsets = (uintptr_t)tensor->data | WIDEST_ALIGNMENT, dense_bytes = 0;
  for (int axis = tensor->rank - 1; axis >= 0; axis--) {
    uint64_t extent = (uint64_t)tensor->shape[axis];
    if (axis != inner && extent > 1)
      offsets |= tensor->strides ? (uint64_t)tensor->strides[axis] * bits / 8 : dense_bytes;
    dense_bytes = axis == tensor->rank - 1 ? (extent * bits + 7) / 8 : dense_bytes * extent;
  }
  return (tsl_layout){inner, (int32_t)(offsets & -offsets)};
}
