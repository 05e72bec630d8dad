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
  int bits = type_bits(tensor->type);
  return (uint8_t *)tensor->data + (bits == 4 ? floor_divide(offset, 2) : offset * (bits / 8));
}

Value host_tensor_load(const HostTensor *tensor, int64_t offset) {
  int width = type_bits(tensor->type);
  uint64_t bits = 0;
  if (width == 4)
    bits = (*byte_of(tensor, offset) >> (4 * floor_modulo(offset, 2))) & 0xF;
  else
    memcpy(&bits, byte_of(tensor, offset), (size_t)width / 8); // hosts with CUDA are little-endian
  if (type_kind(tensor->type) == KIND_FLOAT)
    return (Value){.real = float_from_bits(tensor->type, bits)};
  if (tensor->type == TYPE_BOOL)
    return (Value){.integer = bits != 0};
  uint64_t sign = type_lowest(tensor->type) < 0 ? (uint64_t)1 << (width - 1) : 0;
  return (Value){.integer = (int64_t)((bits ^ sign) - sign)};
}

void host_tensor_store(const HostTensor *tensor, int64_t offset, Kind kind, Value value) {
  value = value_convert(tensor->type, kind, value);
  uint64_t bits = type_kind(tensor->type) == KIND_FLOAT ? float_to_bits(tensor->type, value.real)
                                                        : (uint64_t)value.integer;
  uint8_t *byte = byte_of(tensor, offset);
  if (type_bits(tensor->type) == 4) {
    int shift = 4 * (int)floor_modulo(offset, 2);
    *byte = (uint8_t)((*byte & ~(0xFU << shift)) | ((bits & 0xF) << shift));
  } else {
    memcpy(byte, &bits, (size_t)type_bits(tensor->type) / 8);
  }
}
