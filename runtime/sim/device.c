// The simulator behind the driver table. Work is done by the time a call returns, one call at a time.
//
// TESSEL_SIM_ASYNC=latest makes asynchronous work land as late as it may; the default is `earliest`.
// TESSEL_SIM_CHECK=0 turns off the search for races, unwritten memory and results used too early.
// TESSEL_SIM_COUNT=1 prints how many instructions each launch executed, on standard error.
// All are read when a device is created.
#include "runtime/device.h"
#include "runtime/report.h"
#include "runtime/sim/machine.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// Few, so that small problems make persistent loops go round.
enum { PROCESSORS = 4 };
enum { MOST_THREADS = 1024, MOST_CLUSTER_BLOCKS = 8, KEPT_REPORTS = 8 };

typedef struct {
  pthread_t thread;
  DriverResult result; // DRIVER_SUCCESS if unused
  char text[REPORT_BYTES];
} Report;

typedef struct {
  Driver driver;
  pthread_mutex_t lock;
  DeviceProperties properties;
  SimulatorOptions options;
  bool prints_counts;
  DeviceMemory memory;
  Scratch scratch;
  Report reports[KEPT_REPORTS]; // the last failure of each of the threads that failed last
  unsigned next_report;
} Simulator;

static Simulator *enter(Driver *driver) {
  Simulator *simulator = (Simulator *)driver;
  pthread_mutex_lock(&simulator->lock);
  return simulator;
}

static DriverResult leave(Simulator *simulator, DriverResult result) {
  pthread_mutex_unlock(&simulator->lock);
  return result;
}

static Report *own_report(Simulator *simulator) {
  for (int i = 0; i < KEPT_REPORTS; i++) {
    if (simulator->reports[i].result && pthread_equal(simulator->reports[i].thread, pthread_self()))
      return &simulator->reports[i];
  }
  return NULL;
}

// Keeps a description for `describe`, and returns `result`. The lock must be held.
static DriverResult refuse(Simulator *simulator, DriverResult result, const char *format, ...) PRINTF_LIKE(3);
static DriverResult refuse(Simulator *simulator, DriverResult result, const char *format, ...) {
  Report *report = own_report(simulator);
  report = report ? report : &simulator->reports[simulator->next_report++ % KEPT_REPORTS];
  report->thread = pthread_self();
  report->result = result;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(report->text, sizeof report->text, format, arguments);
  va_end(arguments);
  return result;
}

static DriverResult conclude(Simulator *simulator, Outcome outcome, DriverResult failure, const char *text) {
  if (outcome == OUTCOME_OUT_OF_MEMORY)
    return refuse(simulator, DRIVER_OUT_OF_MEMORY, "the simulator is out of memory");
  return outcome == OUTCOME_OK ? DRIVER_SUCCESS : refuse(simulator, failure, "%s", text);
}

static void describe(Driver *driver, DriverResult result, char *text, size_t capacity) {
  Simulator *simulator = enter(driver);
  const Report *report = own_report(simulator);
  if (report && report->result == result)
    snprintf(text, capacity, "%s", report->text);
  else
    snprintf(text, capacity, "simulator error %d", result);
  leave(simulator, result);
}

static void destroy(Driver *driver) {
  Simulator *simulator = (Simulator *)driver;
  memory_destroy(&simulator->memory);
  free(simulator->scratch.bytes);
  pthread_mutex_destroy(&simulator->lock);
  free(simulator);
}

// ---- The one context

static DriverResult context_retain(Driver *driver, int ordinal, DriverContext **context) {
  *context = (DriverContext *)driver;
  return ordinal ? DRIVER_INVALID_DEVICE : DRIVER_SUCCESS;
}

static DriverResult context_release(Driver *driver, int ordinal) {
  (void)driver, (void)ordinal;
  return DRIVER_SUCCESS;
}

static DriverResult context_current(Driver *driver, DriverContext **context, uint64_t *id) {
  *context = (DriverContext *)driver;
  *id = (uintptr_t)driver;
  return DRIVER_SUCCESS;
}

static DriverResult context_push(Driver *driver, DriverContext *context) {
  (void)driver, (void)context;
  return DRIVER_SUCCESS;
}

static DriverResult succeed(Driver *driver) {
  (void)driver;
  return DRIVER_SUCCESS;
}

static DriverResult properties(Driver *driver, DeviceProperties *result) {
  *result = ((Simulator *)driver)->properties;
  return DRIVER_SUCCESS;
}

// ---- Modules and launches

typedef struct {
  const char *text;
  PtxModule *module;
  char report[REPORT_BYTES];
} PtxLoading;

static void load(Context *context, void *argument) {
  PtxLoading *loading = argument;
  size_t bytes = strlen(loading->text) + 1;
  loading->module = NEW(context, PtxModule);
  loading->module->context = context;
  loading->module->text = memcpy(allocate(context, bytes), loading->text, bytes);
  ptx_parse(loading->module, loading->report);
}

static DriverResult module_load(Driver *driver, const void *image, DriverModule **module) {
  PtxLoading loading = {.text = image};
  if (loading.text[0] == 0x7F) {
    Simulator *simulator = enter(driver);
    return leave(simulator, refuse(simulator, DRIVER_NOT_SUPPORTED, "the simulator runs PTX, not a cubin"));
  }
  Context *context = context_create();
  Outcome outcome = context ? context_try(context, load, &loading) : OUTCOME_OUT_OF_MEMORY;
  Simulator *simulator = enter(driver);
  DriverResult result = conclude(simulator, outcome, DRIVER_INVALID_PTX, loading.report);
  if (!result && loading.module->target > 10 * simulator->properties.major)
    result = refuse(simulator, DRIVER_INVALID_PTX, "the PTX is for sm_%d, and the device is sm_%d0",
                    loading.module->target, simulator->properties.major);
  if (result)
    context_destroy(context);
  else
    *module = (DriverModule *)loading.module;
  return leave(simulator, result);
}

static DriverResult module_unload(Driver *driver, DriverModule *module) {
  (void)driver;
  context_destroy(((PtxModule *)module)->context);
  return DRIVER_SUCCESS;
}

static DriverResult module_function(Driver *driver, DriverModule *module, const char *name,
                                    DriverFunction **function) {
  EACH (entry, ((PtxModule *)module)->entries) {
    if (strcmp((*entry)->name, name) == 0) {
      *function = (DriverFunction *)*entry;
      return DRIVER_SUCCESS;
    }
  }
  Simulator *simulator = enter(driver);
  return leave(simulator, refuse(simulator, DRIVER_NOT_FOUND, "the PTX has no entry '%s'", name));
}

static DriverResult function_allow_shared(Driver *driver, DriverFunction *function, int bytes) {
  Simulator *simulator = enter(driver);
  PtxEntry *entry = (PtxEntry *)function;
  int room = simulator->properties.shared_bytes - (int)(entry->module->dynamic_start - SHARED_START);
  if (bytes < 0 || bytes > room)
    return leave(simulator, refuse(simulator, DRIVER_INVALID_VALUE,
                                   "%s asks for %d bytes of shared memory, and the limit is %d", entry->name,
                                   bytes, room));
  entry->allowed_shared = (uint32_t)bytes;
  return leave(simulator, DRIVER_SUCCESS);
}

static DriverResult encode_map(Driver *driver, const MapDescription *description, EncodedMap *map) {
  Simulator *simulator = enter(driver);
  if (simulator->properties.major < 9)
    return leave(simulator, refuse(simulator, DRIVER_NOT_SUPPORTED, "tensor maps need sm_90"));
  const char *objection = tensor_map_encode(description, map);
  return leave(simulator, objection
                              ? refuse(simulator, DRIVER_INVALID_VALUE, "invalid tensor map: %s", objection)
                              : DRIVER_SUCCESS);
}

static const char *launch_objection(const PtxEntry *entry, const KernelLaunch *launch) {
  if (launch->blocks < 1 || launch->blocks > INT32_MAX)
    return "the number of blocks is not from 1 to 2^31 - 1";
  if (launch->threads < 1 || launch->threads > MOST_THREADS)
    return "the number of threads is not from 1 to 1024";
  if ((entry->most_threads && launch->threads > entry->most_threads) ||
      (entry->exact_threads && launch->threads != entry->exact_threads))
    return "the number of threads is not what the entry declares";
  if (launch->shared_bytes > entry->allowed_shared)
    return "it asks for more shared memory than it was allowed";
  if (entry->cluster > MOST_CLUSTER_BLOCKS || (entry->cluster && launch->blocks % entry->cluster))
    return "a cluster has more than 8 blocks, or the grid is not made of whole clusters";
  return NULL;
}

typedef struct {
  Cluster cluster;
  Scratch *scratch;
} Running;

static void run(Context *context, void *argument) {
  Running *running = argument;
  running->cluster.context = context;
  machine_launch(&running->cluster, running->scratch);
}

static DriverResult launch(Driver *driver, const KernelLaunch *request) {
  Simulator *simulator = enter(driver);
  const PtxEntry *entry = (const PtxEntry *)request->function;
  const char *objection = launch_objection(entry, request);
  if (objection)
    return leave(simulator,
                 refuse(simulator, DRIVER_INVALID_VALUE, "cannot launch %s: %s", entry->name, objection));
  char report[REPORT_BYTES] = "";
  Running running = {{.report = report,
                      .options = simulator->options,
                      .memory = &simulator->memory,
                      .module = entry->module,
                      .entry = entry,
                      .launch = request},
                     &simulator->scratch};
  Context *context = context_create();
  Outcome outcome = context ? context_try(context, run, &running) : OUTCOME_OUT_OF_MEMORY;
  context_destroy(context);
  if (simulator->prints_counts)
    fprintf(stderr, "%s executed %llu instructions\n", entry->name,
            (unsigned long long)running.cluster.executed);
  return leave(simulator, conclude(simulator, outcome, DRIVER_LAUNCH_FAILED, report));
}

// ---- Memory

static DriverResult allocate_memory(Driver *driver, size_t bytes, DeviceAddress *address) {
  Simulator *simulator = enter(driver);
  *address = memory_allocate(&simulator->memory, bytes);
  return leave(simulator, conclude(simulator, *address ? OUTCOME_OK : OUTCOME_OUT_OF_MEMORY, 0, ""));
}

static DriverResult release_memory(Driver *driver, DeviceAddress address) {
  Simulator *simulator = enter(driver);
  return leave(simulator,
               memory_release(&simulator->memory, address)
                   ? DRIVER_SUCCESS
                   : refuse(simulator, DRIVER_INVALID_VALUE, "the address is not that of an allocation"));
}

// Returns NULL, and keeps a report, unless the whole range lies in one allocation.
static uint8_t *host_bytes(Simulator *simulator, DeviceAddress address, size_t bytes, Use use) {
  Allocation *allocation = memory_near(&simulator->memory, address);
  if (!allocation_holds(allocation, address, bytes)) {
    refuse(simulator, DRIVER_INVALID_VALUE,
           "%zu bytes at 0x%llx are not inside an allocation of the simulator", bytes,
           (unsigned long long)address);
    return NULL;
  }
  if (use == USE_WRITE)
    allocation_mark_written(allocation, address - allocation->address, bytes);
  return allocation->bytes + (address - allocation->address);
}

static DriverResult fill(Driver *driver, DeviceAddress address, uint8_t value, size_t bytes, void *stream) {
  (void)stream;
  Simulator *simulator = enter(driver);
  uint8_t *to = bytes ? host_bytes(simulator, address, bytes, USE_WRITE) : NULL;
  if (to)
    memset(to, value, bytes);
  return leave(simulator, to || !bytes ? DRIVER_SUCCESS : DRIVER_INVALID_VALUE);
}

static DriverResult copy_to_device(Driver *driver, DeviceAddress address, const void *from, size_t bytes) {
  Simulator *simulator = enter(driver);
  uint8_t *to = bytes ? host_bytes(simulator, address, bytes, USE_WRITE) : NULL;
  if (to)
    memcpy(to, from, bytes);
  return leave(simulator, to || !bytes ? DRIVER_SUCCESS : DRIVER_INVALID_VALUE);
}

static DriverResult copy_to_host(Driver *driver, void *to, DeviceAddress address, size_t bytes) {
  Simulator *simulator = enter(driver);
  const uint8_t *from = bytes ? host_bytes(simulator, address, bytes, USE_READ) : NULL;
  if (from)
    memcpy(to, from, bytes);
  return leave(simulator, from || !bytes ? DRIVER_SUCCESS : DRIVER_INVALID_VALUE);
}

// ---- Events, which time the simulator and say nothing about a GPU

static DriverResult event_create(Driver *driver, DriverEvent **event) {
  (void)driver;
  *event = calloc(1, sizeof(struct timespec));
  return *event ? DRIVER_SUCCESS : DRIVER_OUT_OF_MEMORY;
}

static DriverResult event_destroy(Driver *driver, DriverEvent *event) {
  (void)driver;
  free(event);
  return DRIVER_SUCCESS;
}

static DriverResult event_record(Driver *driver, DriverEvent *event, void *stream) {
  (void)driver, (void)stream;
  return clock_gettime(CLOCK_MONOTONIC, (struct timespec *)event) ? DRIVER_INVALID_VALUE : DRIVER_SUCCESS;
}

static DriverResult event_elapsed(Driver *driver, DriverEvent *start, DriverEvent *end, float *milliseconds) {
  (void)driver;
  const struct timespec *from = (const struct timespec *)start;
  const struct timespec *to = (const struct timespec *)end;
  *milliseconds =
      (float)((double)(to->tv_sec - from->tv_sec) * 1e3 + (double)(to->tv_nsec - from->tv_nsec) / 1e6);
  return DRIVER_SUCCESS;
}

static bool setting_is(const char *name, const char *value) {
  const char *setting = getenv(name);
  return setting && strcmp(setting, value) == 0;
}

static bool is_known(const char *arch) {
  return strcmp(arch, "sm_90a") == 0 || strcmp(arch, "sm_80") == 0;
}

Driver *simulator_create(const char *arch) {
  bool is_hopper = strcmp(arch, "sm_90a") == 0;
  Simulator *simulator = is_known(arch) ? calloc(1, sizeof(Simulator)) : NULL;
  if (!simulator || pthread_mutex_init(&simulator->lock, NULL)) {
    free(simulator);
    return NULL;
  }
  // For sm_80 it has the shared memory of an RTX card, the least among the GPUs that run such code.
  simulator->properties = (DeviceProperties){.major = is_hopper ? 9 : 8,
                                             .processors = PROCESSORS,
                                             .shared_bytes = (is_hopper ? 227 : 99) * 1024,
                                             .cache_bytes = 4 << 20};
  snprintf(simulator->properties.name, sizeof simulator->properties.name, "Tessel simulator (%s)", arch);
  simulator->options = (SimulatorOptions){.checks = !setting_is("TESSEL_SIM_CHECK", "0"),
                                          .latest = setting_is("TESSEL_SIM_ASYNC", "latest")};
  simulator->prints_counts = setting_is("TESSEL_SIM_COUNT", "1");
  simulator->driver = (Driver){.references = 1,
                               .destroy = destroy,
                               .describe = describe,
                               .context_retain = context_retain,
                               .context_release = context_release,
                               .context_current = context_current,
                               .context_push = context_push,
                               .context_pop = succeed,
                               .properties = properties,
                               .module_load = module_load,
                               .module_unload = module_unload,
                               .module_function = module_function,
                               .function_allow_shared = function_allow_shared,
                               .encode_map = encode_map,
                               .launch = launch,
                               .fill = fill,
                               .allocate = allocate_memory,
                               .release = release_memory,
                               .copy_to_device = copy_to_device,
                               .copy_to_host = copy_to_host,
                               .synchronize = succeed,
                               .event_create = event_create,
                               .event_destroy = event_destroy,
                               .event_record = event_record,
                               .event_elapsed = event_elapsed};
  return &simulator->driver;
}

tsl_status tsl_device_open_simulator(const char *arch, tsl_device **device, tsl_error *error) {
  arch = arch ? arch : "sm_90a";
  *device = NULL;
  if (!is_known(arch))
    return REFUSE(error, TSL_ERROR_ARGUMENT, "the simulator knows sm_90a and sm_80, but not '%s'", arch);
  Driver *driver = simulator_create(arch);
  return driver ? device_open(driver, 0, true, device, error)
                : REFUSE(error, TSL_ERROR_MEMORY, "out of memory");
}
