// Calls the library that `tslc build ops.tsl --name pinned` writes.
#include "pinned.h"

#include "examples/library/gpu.h"

static tsl_error error;

static void check(tsl_status status) {
  if (status != TSL_OK)
    give_up(error.message);
}

int main(void) {
  const float values[] = {1, 2, 3, 4};
  const int32_t ids[] = {1, 0, 1, 1};
  const int64_t four[] = {4}, two[] = {2};
  tsl_stream stream = gpu_start();
  tsl_tensor x = {gpu_copy_of(values, sizeof values), TSL_F32, 1, four, NULL};
  tsl_tensor id = {gpu_copy_of(ids, sizeof ids), TSL_I32, 1, four, NULL};
  tsl_tensor total = {gpu_allocate(sizeof(float)), TSL_F32, 0, NULL, NULL};
  tsl_tensor bins = {gpu_allocate(2 * sizeof(float)), TSL_F32, 1, two, NULL};

  tsl_shape total_shape, bins_shape;
  size_t bytes;
  check(pinned_preload(&error));
  check(pinned_count_shapes(&x, &id, &bins, &total_shape, &bins_shape, &error));
  check(pinned_count_workspace(&x, &id, 3, &total, &bins, &bytes, &error));
  check(pinned_count(&x, &id, 3, &total, &bins, gpu_allocate(bytes), bytes, stream, &error));
  gpu_wait(stream);
  float *sum = host_copy_of(total.data, sizeof(float)), *sums = host_copy_of(bins.data, 2 * sizeof(float));
  printf("rank %d: %g; rank %d: %g %g\n", total_shape.rank, *sum, bins_shape.rank, sums[0], sums[1]);
  printf("status %d\n", pinned_count(&x, &x, 3, &total, &bins, NULL, 0, stream, &error));
  free(sum);
  free(sums);
  pinned_unload();
  return 0;
}
