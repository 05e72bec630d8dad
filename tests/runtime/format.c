// Module files: damage is refused with a message, and never does harm.
#include "tests/runtime/mock.h"

#include "runtime/plan.h"
#include "support/process.h"

#include <dlpack/dlpack.h>
#include <stdlib.h>

#define TEXT "op f(X: f32[M, 2 * N], a: f32 = 2) -> (Y: f32[M, N]) { require M > 1  Y[i,j] = a * X[i,2*j] }"

// Uses every part of the format.
static tsl_module *sample_module(void) {
  Sketch s = sketch_start(TEXT);
  sketch_build(&s, "sm_90a");
  sketch_variant(&s, expr_less(s.context, sketch_size(&s, 0), sketch_number(&s, 9)));
  Tensor *buffer = sketch_buffer(&s, sketch_size(&s, 1));
  Launch *launch = sketch_launch(&s, "k", sketch_size(&s, 0));
  PUSH(s.context, launch->zeroed, buffer);
  TensorMap map = {.rank = 1, .extents = {sketch_size(&s, 1)}, .box = {32}, .element_bytes = 4};
  sketch_argument(&s, (Argument){.kind = ARGUMENT_TENSOR_MAP, .tensor = buffer, .map = &map});
  sketch_argument(&s, (Argument){.kind = ARGUMENT_SCALAR, .tensor = s.program->parameters.items[1]});
  sketch_argument(&s, (Argument){.kind = ARGUMENT_POINTER, .tensor = s.program->parameters.items[2]});
  return sketch_finish(&s);
}

static unsigned char *sample_bytes(size_t *size) {
  tsl_module *module = sample_module();
  const void *bytes = tsl_module_bytes(module, size);
  unsigned char *copy = calloc(*size + 1, 1);
  ck_assert_ptr_nonnull(copy);
  memcpy(copy, bytes, *size);
  tsl_module_free(module);
  return copy;
}

static void expect_refusal(const void *bytes, size_t size, const char *words) {
  tsl_module *module;
  tsl_error error;
  ck_assert_int_eq(tsl_module_load(bytes, size, &module, &error), TSL_ERROR_MODULE);
  ck_assert_msg(strstr(error.message, words), "%s", error.message);
  ck_assert_ptr_null(module);
}

TEST(every_truncation_and_every_changed_byte_is_refused) {
  size_t size;
  unsigned char *bytes = sample_bytes(&size);
  for (size_t k = 0; k < size; k++) {
    expect_refusal(bytes, k, "cut short");
    bytes[k] ^= 0x10;
    expect_refusal(bytes, size,
                   k < 4    ? "not a Tessel module"
                   : k < 8  ? "newer format"
                   : k < 16 ? "the module is"
                            : "corrupt");
    bytes[k] ^= 0x10;
  }
  expect_refusal(bytes, size + 1, "corrupt");
  free(bytes);
}

TEST(a_forged_checksum_gets_no_further_than_a_refusal) {
  static const unsigned char values[] = {0, 1, 5, 0x7F, 0xFF};
  size_t size, bytes_needed;
  int loaded = 0;
  unsigned char *bytes = sample_bytes(&size);
  Mock mock;
  mock_start(&mock);
  tsl_device *device = mock_device(&mock, 0);
  for (size_t k = FORMAT_HEADER_BYTES * sizeof values; k < size * sizeof values; k++) {
    unsigned char *place = bytes + k / sizeof values, original = *place;
    *place = values[k % sizeof values];
    plan_seal(bytes, size);
    tsl_module *module;
    if (tsl_module_load(bytes, size, &module, NULL) == TSL_OK) {
      loaded++;
      tsl_module_workspace_size(module, device, ARGUMENTS(FLOATS(0, 2, 8), ABSENT, ABSENT), &bytes_needed,
                                NULL);
      tsl_module_free(module);
    }
    *place = original;
  }
  ck_assert(loaded > 0 && (size_t)loaded < size * 4);
  tsl_device_close(device);
  free(bytes);
}

// Written by the first release. It must load for ever.
TEST(format_1_still_runs) {
  Mock mock;
  mock_start(&mock);
  tsl_device *device = mock_device(&mock, 0);
  tsl_module *module;
  ck_assert_int_eq(tsl_module_load_file("tests/runtime/format_1.tslm", &module, NULL), TSL_OK);
  ck_assert_int_eq(tsl_module_launch(module, device,
                                     ARGUMENTS(FLOATS(4096, 2, 8), ABSENT, FLOATS(8192, 2, 4)), (void *)256,
                                     4, NULL, NULL),
                   TSL_OK);
  ck_assert_str_eq(mock.log, "fill 256+4 with 0\nk<<<2>>>(map 256, 4611686018427387904, 8192)\n");
  tsl_module_free(module);
  tsl_device_close(device);
}

TEST(a_module_survives_a_file) {
  Context *context = context_create();
  const char *path = format_string(context, "%s/é f.tslm", scratch_folder(context));
  tsl_module *module = sample_module(), *loaded;
  tsl_error error;
  ck_assert_int_eq(tsl_module_load_file(path, &loaded, &error), TSL_ERROR_FILE);
  ck_assert_ptr_nonnull(strstr(error.message, "é f.tslm: No such file"));
  ck_assert_int_eq(tsl_module_save_file(module, format_string(context, "%s/inside", path), &error),
                   TSL_ERROR_FILE);
  ck_assert_int_eq(tsl_module_save_file(module, path, &error), TSL_OK);
  ck_assert_int_eq(tsl_module_load_file(path, &loaded, &error), TSL_OK);
  size_t size, loaded_size;
  const void *bytes = tsl_module_bytes(module, &size), *loaded_bytes = tsl_module_bytes(loaded, &loaded_size);
  ck_assert(size == loaded_size && memcmp(bytes, loaded_bytes, size) == 0);
  tsl_module_free(module);
  tsl_module_free(loaded);
  context_destroy(context);
}

TEST(tensors_convert_from_dlpack) {
  int64_t shape[] = {2, 3}, strides[] = {1, 2};
  DLTensor source = {(void *)4096, {kDLCUDA, 0}, 2, {kDLBfloat, 16, 1}, shape, strides, 6};
  tsl_tensor tensor = TSL_FROM_DLPACK(&source);
  ck_assert(tensor.data == (void *)4102 && tensor.type == TSL_BF16 && tensor.rank == 2);
  ck_assert(tensor.shape == shape && tensor.strides == strides);
  source.device.device_type = kDLCPU;
  source.dtype.lanes = 2;
  tensor = TSL_FROM_DLPACK(&source);
  ck_assert(!tensor.data && tensor.type == TSL_UNKNOWN_TYPE);
  ck_assert_int_eq(tsl_type_from_dlpack(kDLFloat, 16, 1), TSL_F16);
  ck_assert_int_eq(tsl_type_from_dlpack(kDLInt, 32, 1), TSL_I32);
  ck_assert_int_eq(tsl_type_from_dlpack(kDLUInt, 8, 1), TSL_U8);
  ck_assert_int_eq(tsl_type_from_dlpack(kDLUInt, 32, 1), TSL_U32);
  ck_assert_int_eq(tsl_type_from_dlpack(kDLUInt, 64, 1), TSL_UNKNOWN_TYPE);
  for (tsl_type type = 0; tsl_type_bits(type); type++)
    ck_assert_int_ge(tsl_type_dlpack_code(type), 0);
}
