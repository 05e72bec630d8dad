#include "tests/runtime/sim/rig.h"

#include "runtime/device.h"

#include <stdlib.h>

static const char *arch_of(Kernel kernel) {
  return kernel.arch ? kernel.arch : "sm_90a";
}

static const char *wrap(Context *context, Kernel kernel, int *first_line) {
  Text text = {.context = context};
  text_print(&text,
             ".version 8.4\n.target %s\n.address_size 64\n.extern .shared .align 1024 .b8 tile[];\n%s\n"
             ".visible .entry kernel(.param .u64 in, .param .u64 out, .param .align 64 .b8 map[128]) %s {\n"
             ".reg .pred %%p<8>; .reg .b16 %%h<8>; .reg .b32 %%r<200>, %%t, %%b, %%s;\n"
             ".reg .b64 %%d<16>, %%in, %%out, %%mine, %%map;\n"
             "mov.u32 %%t, %%tid.x; mov.u32 %%b, %%ctaid.x; mov.u32 %%s, tile;\n"
             "ld.param.u64 %%in, [in]; ld.param.u64 %%out, [out]; mad.wide.u32 %%mine, %%t, 8, %%out;\n"
             "mov.b64 %%map, map; cvta.param.u64 %%map, %%map;\n",
             arch_of(kernel), kernel.functions ? kernel.functions : "",
             kernel.attributes ? kernel.attributes : "");
  *first_line = 1;
  for (size_t i = 0; i < text.length; i++)
    *first_line += text.bytes[i] == '\n';
  text_print(&text, "%s\nret;\n}\n", kernel.body);
  return text_string(&text);
}

static DriverResult launch(Driver *driver, DriverModule *module, Kernel kernel, bool simulated, Run *run) {
  DeviceAddress in = 0;
  DeviceAddress out = 0;
  EncodedMap map = {0};
  KernelLaunch request = {.blocks = kernel.blocks ? kernel.blocks : 1,
                          .threads = kernel.threads ? kernel.threads : 32,
                          .shared_bytes = RIG_SHARED_BYTES,
                          .parameters = (void *[]){&in, &out, &map}};
  ck_assert_int_eq(driver->allocate(driver, kernel.input_bytes ? kernel.input_bytes : 1, &in), 0);
  ck_assert_int_eq(driver->allocate(driver, RIG_BYTES, &out), 0);
  ck_assert_int_eq(driver->copy_to_device(driver, in, kernel.input, kernel.input_bytes), 0);
  if (!simulated) // to match the simulator's unwritten memory
    ck_assert_int_eq(driver->fill(driver, out, 0xFF, RIG_BYTES, NULL), 0);
  ck_assert_int_eq(driver->module_function(driver, module, "kernel", &request.function), 0);
  ck_assert_int_eq(driver->function_allow_shared(driver, request.function, RIG_SHARED_BYTES), 0);
  kernel.map.address += kernel.map_output ? out : in;
  DriverResult result = kernel.map.rank ? driver->encode_map(driver, &kernel.map, &map) : DRIVER_SUCCESS;
  result = result ? result : driver->launch(driver, &request);
  return result ? result : driver->copy_to_host(driver, run->u8, out, RIG_BYTES);
}

static Run *run_on(Context *context, Driver *driver, Kernel kernel, bool simulated) {
  DriverModule *module = NULL;
  Run *run = NEW(context, Run);
  run->result = driver->module_load(driver, wrap(context, kernel, &run->first_line), &module);
  if (!run->result)
    run->result = launch(driver, module, kernel, simulated, run);
  if (run->result)
    driver->describe(driver, run->result, run->report, sizeof run->report);
  if (module)
    driver->module_unload(driver, module);
  return run;
}

Run *rig_try(Context *context, Kernel kernel) {
  setenv("TESSEL_SIM_ASYNC", kernel.latest ? "latest" : "earliest", 1);
  setenv("TESSEL_SIM_CHECK", "1", 1);
  Driver *driver = simulator_create(arch_of(kernel));
  Run *run = run_on(context, driver, kernel, true);
  driver->destroy(driver);
  return run;
}

static void compare_with_gpu(Context *context, Kernel kernel, const Run *simulated) {
  // Opening a GPU takes far longer than a test, so it stays open.
  static tsl_device *gpu;
  if (!gpu && tsl_device_open_gpu(0, &gpu, NULL) != TSL_OK)
    return;
  if (gpu->properties.major == 9) {
    gpu->driver->context_push(gpu->driver, gpu->context);
    const Run *real = run_on(context, gpu->driver, kernel, false);
    gpu->driver->context_pop(gpu->driver);
    ck_assert_msg(real->result == DRIVER_SUCCESS, "on the GPU: %s", real->report);
    int at = 0;
    while (at < RIG_BYTES / 4 && real->u32[at] == simulated->u32[at])
      at++;
    ck_assert_msg(at == RIG_BYTES / 4, "word %d is 0x%x on the GPU and 0x%x on the simulator", at,
                  real->u32[at], simulated->u32[at]);
  }
}

Run *rig_run(Context *context, Kernel kernel) {
  Run *run = rig_try(context, kernel);
  ck_assert_msg(run->result == DRIVER_SUCCESS, "%s", run->report);
  compare_with_gpu(context, kernel, run);
  return run;
}
