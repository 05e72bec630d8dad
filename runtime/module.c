#include "runtime/module.h"

#include "runtime/cuda.h"
#include "runtime/report.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Not a mutex, which a forked child could inherit from a thread that it does not have.
static void lock_module(tsl_module *module) {
  for (int process = (int)getpid(); atomic_exchange(&module->lock, process) == process;)
    poll(NULL, 0, 1);
}

tsl_status module_create(const void *bytes, size_t size, tsl_module **module, tsl_error *error) {
  tsl_module *made = calloc(1, sizeof *made);
  if (!made)
    return REFUSE(error, TSL_ERROR_MEMORY, "out of memory");
  made->bytes = bytes;
  made->size = size;
  tsl_status status = plan_decode(bytes, size, &made->plan, error);
  if (status == TSL_OK)
    *module = made;
  else
    tsl_module_free(made);
  return status;
}

void tsl_module_free(tsl_module *module) {
  if (!module)
    return;
  Residence *next;
  for (Residence *residence = atomic_load(&module->residences); residence; residence = next) {
    next = residence->next;
    // Unloading fails only once the driver is shutting down, when there is nothing left to free.
    for (int32_t k = 0; k < module->plan.kernels.count; k++)
      if (residence->kernels[k].image)
        (void)residence->driver->module_unload(residence->driver, residence->kernels[k].image);
    driver_release(residence->driver);
    free(residence);
  }
  driver_release(atomic_load(&module->cuda));
  plan_release(&module->plan);
  free(module->owned_bytes);
  free(module);
}

tsl_status module_cuda_driver(tsl_module *module, Driver **driver, tsl_error *error) {
  *driver = atomic_load(&module->cuda);
  if (*driver)
    return TSL_OK;
  Driver *opened;
  TRY(cuda_driver_open(&opened, error));
  if (atomic_compare_exchange_strong(&module->cuda, driver, opened))
    *driver = opened;
  else
    driver_release(opened);
  return TSL_OK;
}

static int32_t capability_of(const DeviceProperties *properties) {
  return 10 * properties->major + properties->minor;
}

static bool arch_suits(const PlanBuild *build, const DeviceProperties *properties) {
  return build->exact ? build->capability == capability_of(properties)
                      : build->capability <= capability_of(properties);
}

// What the variant with no guard needs. Others that need more are passed over.
static int32_t least_shared_bytes(const PlanBuild *build) {
  return build->variants.items[build->variants.count - 1].shared_bytes;
}

int32_t build_rank(const PlanBuild *build, const DeviceProperties *properties) {
  if (!arch_suits(build, properties) || least_shared_bytes(build) > properties->shared_bytes)
    return 0;
  return 2 * build->capability + build->exact;
}

static tsl_status refuse_device(const Plan *plan, const DeviceProperties *properties, tsl_error *error) {
  describe_failure(error, TSL_ERROR_UNSUPPORTED, "none of its code runs on the %s (compute capability %d.%d)",
                   properties->name, properties->major, properties->minor);
  EACH_ITEM (build, plan->builds) {
    if (build > plan->builds.items && build[-1].capability == build->capability)
      continue;
    extend_failure(error, "%s%s", build == plan->builds.items ? ": it was built for " : " and ", build->arch);
    if (arch_suits(build, properties))
      extend_failure(error, " (with %d bytes of shared memory, where this GPU has %d)",
                     least_shared_bytes(build), properties->shared_bytes);
  }
  extend_failure(error, "%s",
                 properties->major < 8 ? "; Tessel needs compute capability 8.0 or later"
                                       : "; add an --arch for this GPU when compiling");
  return TSL_ERROR_UNSUPPORTED;
}

static Residence *find_residence(tsl_module *module, const ContextScope *scope) {
  Residence *residence = atomic_load(&module->residences);
  while (residence && (residence->context_id != scope->id || residence->driver != scope->driver))
    residence = residence->next;
  return residence;
}

static tsl_status add_residence(tsl_module *module, const ContextScope *scope, Residence **added,
                                tsl_error *error) {
  Driver *driver = scope->driver;
  DeviceProperties properties;
  TRY(check_driver(driver, driver->properties(driver, &properties), "query the device", error));
  int32_t rank = 0;
  EACH_ITEM (build, module->plan.builds)
    if (build_rank(build, &properties) > rank)
      rank = build_rank(build, &properties);
  if (rank == 0)
    return refuse_device(&module->plan, &properties, error);
  Residence *residence =
      calloc(1, sizeof *residence + (size_t)module->plan.kernels.count * sizeof(LoadedKernel));
  if (!residence)
    return REFUSE(error, TSL_ERROR_MEMORY, "out of memory");
  residence->next = atomic_load(&module->residences);
  residence->driver = driver_retain(driver);
  residence->context_id = scope->id;
  residence->properties = properties;
  residence->rank = rank;
  atomic_store(&module->residences, residence);
  *added = residence;
  return TSL_OK;
}

tsl_status module_residence(tsl_module *module, const ContextScope *scope, Residence **residence,
                            tsl_error *error) {
  *residence = find_residence(module, scope);
  if (*residence)
    return TSL_OK;
  lock_module(module);
  *residence = find_residence(module, scope);
  tsl_status status = *residence ? TSL_OK : add_residence(module, scope, residence, error);
  atomic_store(&module->lock, 0);
  return status;
}

// A driver compiles PTX up to the version that came with it, and the kernel says which it needs.
static tsl_status check_loading(Driver *driver, DriverResult result, const PlanKernel *kernel,
                                tsl_error *error) {
  static const struct {
    const char *ptx, *driver;
  } needs[] = {{"8.1", "530 (CUDA 12.1)"},
               {"8.2", "535 (CUDA 12.2)"},
               {"8.3", "545 (CUDA 12.3)"},
               {"8.4", "550 (CUDA 12.4)"}};
  const char *directive =
      result == DRIVER_UNSUPPORTED_PTX_VERSION ? strstr(kernel->ptx.bytes, ".version ") : NULL;
  for (size_t k = 0; directive && k < sizeof needs / sizeof needs[0]; k++)
    if (!strncmp(directive + strlen(".version "), needs[k].ptx, strlen(needs[k].ptx)))
      return REFUSE(error, TSL_ERROR_UNSUPPORTED,
                    "the NVIDIA driver is too old: this kernel is PTX %s, which needs version %s or later",
                    needs[k].ptx, needs[k].driver);
  return check_driver(driver, result, "load the kernel", error);
}

static tsl_status load_image(Driver *driver, const PlanKernel *kernel, Blob code, LoadedKernel *loaded,
                             tsl_error *error) {
  DriverModule *image;
  DriverFunction *function;
  TRY(check_loading(driver, driver->module_load(driver, code.bytes, &image), kernel, error));
  DriverResult result = driver->module_function(driver, image, kernel->name, &function);
  if (result == DRIVER_SUCCESS && kernel->shared_bytes > 0)
    result = driver->function_allow_shared(driver, function, kernel->shared_bytes);
  tsl_status status = check_loading(driver, result, kernel, error);
  if (status != TSL_OK) {
    (void)driver->module_unload(driver, image);
    return status;
  }
  loaded->image = image;
  atomic_store(&loaded->function, function);
  return TSL_OK;
}

tsl_status module_load_kernel(tsl_module *module, Residence *residence, const PlanBuild *build,
                              int32_t kernel, tsl_error *error) {
  LoadedKernel *loaded = &residence->kernels[kernel];
  if (atomic_load(&loaded->function))
    return TSL_OK;
  const PlanKernel *code = &module->plan.kernels.items[kernel];
  tsl_status status = TSL_OK;
  lock_module(module);
  // Machine code runs only within its major version, and a driver may refuse it; the PTX serves in both
  // cases.
  if (!atomic_load(&loaded->function) && code->cubin.length > 0 &&
      build->capability / 10 == residence->properties.major)
    (void)load_image(residence->driver, code, code->cubin, loaded, NULL);
  if (!atomic_load(&loaded->function))
    status = load_image(residence->driver, code, code->ptx, loaded, error);
  atomic_store(&module->lock, 0);
  return attribute_failure(error, status, code->name);
}
