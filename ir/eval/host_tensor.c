// Elements of tensors in the caller's memory, which need not be aligned.
#include "ir/eval/eval.h"

#include <string.h>

HostTensor host_tensor_create(Context *context, Type type, int rank, const int64_t *shape) {
  ENSURE(context, rank >= 0 && rank <= MAX_RANK);
  HostTensor tensor = {.type = type, .rank = rank};
  int64_t count = 1;
  for (int axis = rank; axis-- > 0;) {
    tensor.shape[axis] = shape[axis];
    tensor.strides[axis] = count;
    if (shape[axis] < 0 || __builtin_mul_overflow(count, shape[axis], &count) || count > INT64_MAX / 128)
      fail(context, (Place){0}, "a tensor of these sizes cannot be held in memory");
  }
  tensor.data = allocate(context, (size_t)ceil_divide(count * type_bits(type), 8));
  return tensor;
}

int64_t host_tensor_count(const HostTensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (__builtin_mul_overflow(count, tensor->shape[axis], &count))
      count = INT64_MAX;
  }
  return count;
}

int64_t host_tensor_offset(const HostTensor *tensor, int64_t position) {
  int64_t offset = 0;
  for (int axis = tensor->rank; axis-- > 0;) {
    offset += position % tensor->shape[axis] * tensor->strides[axis];
    position /= tensor->shape[axis];
  }
  return offset;
}

static uint8_t *byte_of(const HostTensor *tensor, int64_t offset) {
  return (uint8_t *)tensor->data +
         floor_divide(offset, type_per_byte(tensor->type)) * type_whole_bytes(tensor->type);
}

// Of the element's lowest bit, in its first byte.
static int shift_of(const HostTensor *tensor, int64_t offset) {
  return (int)floor_modulo(offset, type_per_byte(tensor->type)) * type_bits(tensor->type);
}

// Hosts with CUDA are little-endian.
static uint64_t bytes_at(const HostTensor *tensor, int64_t offset) {
  uint64_t bits = 0;
  memcpy(&bits, byte_of(tensor, offset), (size_t)type_whole_bytes(tensor->type));
  return bits;
}

Value host_tensor_load(const HostTensor *tensor, int64_t offset) {
  return value_from_bits(tensor->type, bytes_at(tensor, offset) >> shift_of(tensor, offset));
}

void host_tensor_store(const HostTensor *tensor, int64_t offset, Kind kind, Value value) {
  if (kind != KIND_FLOAT || type_kind(tensor->type) != KIND_FLOAT)
    value = value_convert(tensor->type, kind, value);
  uint64_t bits = type_kind(tensor->type) == KIND_FLOAT ? float_to_bits(tensor->type, value.real)
                                                        : (uint64_t)value.integer;
  if (type_is_packed(tensor->type)) {
    uint64_t own = (((uint64_t)1 << type_bits(tensor->type)) - 1) << shift_of(tensor, offset);
    bits = (bytes_at(tensor, offset) & ~own) | (bits << shift_of(tensor, offset) & own);
  }
  memcpy(byte_of(tensor, offset), &bits, (size_t)type_whole_bytes(tensor->type));
}
