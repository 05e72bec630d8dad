// Compiles an op from text with libtessel, and runs it on the GPU, or else on the simulator.
//
//   cc just_in_time.c -o just_in_time $(pkg-config --cflags --libs tessel)
#include <tessel/compiler.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char text[] = "op dot(X: f32[N], Y: f32[N]) -> (Z: f32) { Z = sum[i] X[i] * Y[i] }";

static void check(tsl_status status, const tsl_error *error) {
  if (status == TSL_OK)
    return;
  (void)fprintf(stderr, "%s\n", error->message);
  exit(1);
}

static tsl_module *compile_for(const tsl_device *device) {
  tsl_error error;
  tsl_source *source;
  tsl_module *module;
  tsl_options *options = tsl_options_create();
  tsl_options_add_arch(options, tsl_device_get_info(device)->arch);
  tsl_options_set_card(options, tsl_card_of(tsl_device_get_info(device)));
  tsl_options_add_typical(options, "N", 1000);
  check(tsl_source_load_text("dot.tsl", text, strlen(text), options, &source, &error), &error);
  check(tsl_compile(source, options, &module, &error), &error);
  tsl_source_free(source);
  tsl_options_free(options);
  return module;
}

int main(void) {
  tsl_error error;
  tsl_device *device;
  tsl_status status = tsl_device_open_gpu(0, &device, &error);
  if (status == TSL_ERROR_NO_DEVICE) // any other failure is of a GPU that is there
    status = tsl_device_open_simulator(NULL, &device, &error);
  check(status, &error);
  tsl_module *module = compile_for(device);

  const float values[] = {1, 2, 3, 4};
  const int64_t shape[] = {4};
  void *x, *z, *workspace;
  check(tsl_device_allocate(device, sizeof values, &x, &error), &error);
  check(tsl_device_allocate(device, sizeof(float), &z, &error), &error);
  check(tsl_device_write(device, x, values, sizeof values, &error), &error);
  const tsl_argument arguments[] = {{TSL_ARGUMENT_TENSOR, .tensor = {x, TSL_F32, 1, shape, NULL}},
                                    {TSL_ARGUMENT_TENSOR, .tensor = {x, TSL_F32, 1, shape, NULL}},
                                    {TSL_ARGUMENT_TENSOR, .tensor = {z, TSL_F32, 0, NULL, NULL}}};
  size_t bytes;
  float result;
  check(tsl_module_workspace_size(module, device, arguments, 3, &bytes, &error), &error);
  check(tsl_device_allocate(device, bytes, &workspace, &error), &error);
  check(tsl_module_launch(module, device, arguments, 3, workspace, bytes, NULL, &error), &error);
  check(tsl_device_read(device, &result, z, sizeof result, &error), &error);
  printf("%g on %s\n", result, tsl_device_get_info(device)->name);

  check(tsl_device_free(device, workspace, &error), &error);
  check(tsl_device_free(device, z, &error), &error);
  check(tsl_device_free(device, x, &error), &error);
  tsl_module_free(module);
  tsl_device_close(device);
  return result == 30 ? 0 : 1;
}
