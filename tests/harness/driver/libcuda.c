// A stand-in for libcuda.so.1 that runs kernels on the simulator, so that generated libraries and the
// runtime's CUDA layer are tested whole with no GPU. It has one device, of the arch in $TEST_CUDA_ARCH
// and with the name in $TEST_CUDA_NAME.
//
// It keeps the driver's rules that a library could break: a call needs a current context, and during a
// capture allocating, copying and waiting fail, as does loading unless the thread has relaxed its capture
// mode. A forked child of a process that has started it cannot use it.
//
// $TEST_CUDA_INIT and $TEST_CUDA_RETAIN are what cuInit and cuDevicePrimaryCtxRetain return, and
// $TEST_CUDA_PTX is the newest PTX that it compiles, such as 80. Beside the primary context there is a green
// one, and one that claims another device; test_cuda_last_context tells in which the last kernel was
// launched.
#include "runtime/driver.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CAPTURE_UNSUPPORTED = 900, MODE_RELAXED = 2, MOST_PARAMETERS = 128, MOST_NESTING = 8 };

typedef struct {
  DriverModule *module;
  DriverFunction *function;
  char *ptx;
} Library;

// A captured launch, or a fill if it has no function.
typedef struct Node {
  struct Node *next;
  KernelLaunch launch;
  void *parameters[MOST_PARAMETERS];
  unsigned char values[MOST_PARAMETERS][sizeof(EncodedMap)];
  DeviceAddress address;
  uint8_t value;
  size_t bytes;
} Node;

typedef struct {
  Node *first, **end;
  int references;
} Graph;

static Driver *simulator;
static DeviceProperties properties;
static char primary, green, elsewhere, stream_handle;
static _Atomic(void *) last_context;
static atomic_int starter; // the process that called cuInit
static Graph *capture;
static _Thread_local void *contexts[MOST_NESTING];
static _Thread_local int depth, capture_mode;

#define NEED(condition, failure)                                                                             \
  do {                                                                                                       \
    if (!(condition))                                                                                        \
      return failure;                                                                                        \
  } while (0)
#define NEED_CONTEXT() NEED(contexts[depth], DRIVER_INVALID_CONTEXT)
#define NEED_IDLE_CONTEXT()                                                                                  \
  NEED(contexts[depth] && !capture, capture ? CAPTURE_UNSUPPORTED : DRIVER_INVALID_CONTEXT)

__attribute__((constructor)) static void start(void) {
  const char *arch = getenv("TEST_CUDA_ARCH");
  simulator = simulator_create(arch ? arch : "sm_90a");
  if (!simulator || simulator->properties(simulator, &properties) != DRIVER_SUCCESS)
    abort();
}

static int setting(const char *name, int fallback) {
  const char *text = getenv(name);
  return text ? (int)strtol(text, NULL, 10) : fallback;
}

void *test_cuda_context(int number) {
  return number == 0 ? &primary : number == 1 ? &green : &elsewhere;
}

void *test_cuda_last_context(void) {
  return last_context;
}

static bool is_context(const void *context) {
  return context == &primary || context == &green || context == &elsewhere;
}

int cuInit(unsigned flags) {
  NEED(!starter || starter == getpid(), DRIVER_NOT_INITIALIZED);
  starter = getpid();
  return flags ? DRIVER_INVALID_VALUE : setting("TEST_CUDA_INIT", DRIVER_SUCCESS);
}

int cuGetErrorName(int result, const char **text) {
  static _Thread_local char name[32];
  (void)snprintf(name, sizeof name, "CUDA_ERROR_%d", result);
  *text = name;
  return DRIVER_SUCCESS;
}

int cuGetErrorString(int result, const char **text) {
  static _Thread_local char meaning[900];
  simulator->describe(simulator, result, meaning, sizeof meaning);
  *text = meaning;
  return DRIVER_SUCCESS;
}

int cuDeviceGet(int *device, int ordinal) {
  *device = 0;
  return ordinal == 0 ? DRIVER_SUCCESS : DRIVER_INVALID_DEVICE;
}

int cuDeviceGetName(char *name, int capacity, int device) {
  const char *given = getenv("TEST_CUDA_NAME");
  (void)snprintf(name, (size_t)capacity, "%s", given ? given : properties.name);
  return device == 0 ? DRIVER_SUCCESS : DRIVER_INVALID_DEVICE;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  const int values[] = {[16] = properties.processors,
                        [38] = properties.cache_bytes,
                        [75] = properties.major,
                        [76] = properties.minor,
                        [97] = properties.shared_bytes};
  NEED(device == 0 && attribute >= 0 && attribute <= 97, DRIVER_INVALID_VALUE);
  *value = values[attribute];
  return DRIVER_SUCCESS;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
  *context = &primary;
  return device == 0 ? setting("TEST_CUDA_RETAIN", DRIVER_SUCCESS) : DRIVER_INVALID_DEVICE;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
  return device == 0 ? DRIVER_SUCCESS : DRIVER_INVALID_DEVICE;
}

int cuCtxGetCurrent(void **context) {
  NEED(!starter || starter == getpid(), DRIVER_NOT_INITIALIZED);
  *context = contexts[depth];
  return DRIVER_SUCCESS;
}

int cuCtxSetCurrent(void *context) {
  contexts[depth] = context;
  return DRIVER_SUCCESS;
}

int cuCtxGetId(const void *context, unsigned long long *id) {
  *id = (uintptr_t)context;
  return is_context(context) ? DRIVER_SUCCESS : DRIVER_INVALID_CONTEXT;
}

int cuCtxGetDevice(int *device) {
  NEED_CONTEXT();
  *device = contexts[depth] == &elsewhere;
  return DRIVER_SUCCESS;
}

int cuCtxPushCurrent_v2(void *context) {
  NEED(is_context(context) && depth + 1 < MOST_NESTING, DRIVER_INVALID_CONTEXT);
  contexts[++depth] = context;
  return DRIVER_SUCCESS;
}

int cuCtxPopCurrent_v2(void **context) {
  NEED(depth > 0, DRIVER_INVALID_CONTEXT);
  *context = contexts[depth--];
  return DRIVER_SUCCESS;
}

int cuCtxSynchronize(void) {
  NEED_IDLE_CONTEXT();
  return simulator->synchronize(simulator);
}

int cuStreamCreate(void **stream, unsigned flags) {
  NEED_CONTEXT();
  *stream = &stream_handle;
  return flags <= 1 ? DRIVER_SUCCESS : DRIVER_INVALID_VALUE;
}

int cuStreamGetCtx(const void *stream, void **context) {
  *context = stream == &stream_handle ? &primary : contexts[depth];
  return *context ? DRIVER_SUCCESS : DRIVER_INVALID_CONTEXT;
}

int cuStreamSynchronize(const void *stream) {
  return stream && stream != &stream_handle ? DRIVER_INVALID_VALUE : cuCtxSynchronize();
}

// As for memory from a pool, which has a device but no context.
int cuPointerGetAttribute(void *value, int attribute, DeviceAddress address) {
  NEED(address && (attribute == 1 || attribute == 9), DRIVER_INVALID_VALUE);
  memset(value, 0, attribute == 1 ? sizeof(void *) : sizeof(int));
  return DRIVER_SUCCESS;
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
  int previous = capture_mode;
  capture_mode = *mode;
  *mode = previous;
  return DRIVER_SUCCESS;
}

int cuLibraryLoadData(Library **library, const void *code, ...) {
  NEED(!capture || capture_mode == MODE_RELAXED, CAPTURE_UNSUPPORTED);
  const char *version = strstr(code, ".version ");
  NEED(!version || 10 * (version[9] - '0') + version[11] - '0' <= setting("TEST_CUDA_PTX", 99),
       DRIVER_UNSUPPORTED_PTX_VERSION);
  DriverModule *module;
  int result = simulator->module_load(simulator, code, &module);
  NEED(result == DRIVER_SUCCESS, result);
  *library = malloc(sizeof **library);
  NEED(*library, DRIVER_OUT_OF_MEMORY);
  **library = (Library){.module = module, .ptx = strdup(code)};
  return DRIVER_SUCCESS;
}

int cuLibraryUnload(Library *library) {
  int result = simulator->module_unload(simulator, library->module);
  free(library->ptx);
  free(library);
  return result;
}

// Each library holds one kernel, so it serves as its own module and function.
int cuLibraryGetModule(Library **module, Library *library) {
  NEED_CONTEXT();
  *module = library;
  return DRIVER_SUCCESS;
}

int cuModuleGetFunction(Library **function, Library *module, const char *name) {
  *function = module;
  return simulator->module_function(simulator, module->module, name, &module->function);
}

int cuFuncSetAttribute(Library *function, int attribute, int value) {
  NEED(attribute == 8, DRIVER_INVALID_VALUE);
  return simulator->function_allow_shared(simulator, function->function, value);
}

int cuTensorMapEncodeTiled(EncodedMap *map, int type, uint32_t rank, void *address, const uint64_t *extents,
                           const uint64_t *strides, const uint32_t *box, const uint32_t *steps,
                           int interleave, int swizzle, int promotion, int fill) {
  static const int element_bytes[] = {1, 2, 4, 4, 8};
  NEED((uintptr_t)map % 64 == 0 && type <= 4 && rank <= 5 && !interleave && swizzle <= 3 && promotion <= 3 &&
           !fill,
       DRIVER_INVALID_VALUE);
  MapDescription description = {.address = (uintptr_t)address,
                                .rank = (int)rank,
                                .element_bytes = element_bytes[type],
                                .swizzle_bytes = swizzle ? 16 << swizzle : 0};
  for (uint32_t axis = 0; axis < rank; axis++) {
    NEED(steps[axis] == 1, DRIVER_INVALID_VALUE);
    description.extents[axis] = extents[axis];
    description.strides[axis] = axis ? strides[axis - 1] : 0;
    description.box[axis] = box[axis];
  }
  return simulator->encode_map(simulator, &description, map);
}

static Node *add_node(void) {
  Node *node = calloc(1, sizeof *node);
  if (!node)
    abort();
  *capture->end = node;
  capture->end = &node->next;
  return node;
}

// A graph keeps its own copy of the parameters. Each is a tensor map or has 8 bytes.
static void copy_parameters(Node *node, const char *ptx, void *const *parameters) {
  const char *at = strstr(ptx, ".entry"), *end = strchr(at, ')');
  for (int k = 0; (at = strstr(at + 1, ".param ")) != NULL && at < end; k++) {
    if (k == MOST_PARAMETERS)
      abort();
    memcpy(node->values[k], parameters[k], at[strcspn(at, "[,)")] == '[' ? sizeof(EncodedMap) : 8);
    node->parameters[k] = node->values[k];
  }
  node->launch.parameters = node->parameters;
}

int cuLaunchKernel(Library *function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                   unsigned threads_y, unsigned threads_z, unsigned shared_bytes, const void *stream,
                   void **parameters, void **extra) {
  NEED_CONTEXT();
  NEED(blocks_y * blocks_z * threads_y * threads_z == 1 && !extra, DRIVER_INVALID_VALUE);
  last_context = contexts[depth];
  KernelLaunch launch = {function->function, blocks, threads, shared_bytes, NULL, parameters, false};
  if (!capture)
    return simulator->launch(simulator, &launch);
  NEED(stream == &stream_handle, CAPTURE_UNSUPPORTED);
  Node *node = add_node();
  node->launch = launch;
  copy_parameters(node, function->ptx, parameters);
  return DRIVER_SUCCESS;
}

// A CUlaunchConfig.
typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  const void *stream;
  const int *attributes;
  unsigned attribute_count;
} LaunchConfig;

int cuLaunchKernelEx(const LaunchConfig *config, Library *function, void **parameters, void **extra) {
  enum { PROGRAMMATIC_SERIALIZATION = 6 };
  NEED(config->attribute_count == 1 && config->attributes[0] == PROGRAMMATIC_SERIALIZATION &&
           config->attributes[2] == 1,
       DRIVER_INVALID_VALUE);
  // A kernel that starts early and does not wait would read what is not yet written.
  NEED(strstr(function->ptx, "griddepcontrol.wait"), DRIVER_LAUNCH_FAILED);
  return cuLaunchKernel(function, config->grid[0], config->grid[1], config->grid[2], config->block[0],
                        config->block[1], config->block[2], config->shared_bytes, config->stream, parameters,
                        extra);
}

int cuMemsetD8Async(DeviceAddress address, unsigned char value, size_t bytes, const void *stream) {
  NEED_CONTEXT();
  if (!capture)
    return simulator->fill(simulator, address, value, bytes, NULL);
  NEED(stream == &stream_handle, CAPTURE_UNSUPPORTED);
  Node *node = add_node();
  node->address = address;
  node->value = value;
  node->bytes = bytes;
  return DRIVER_SUCCESS;
}

int cuMemAlloc_v2(DeviceAddress *address, size_t bytes) {
  NEED_IDLE_CONTEXT();
  return simulator->allocate(simulator, bytes, address);
}

int cuMemFree_v2(DeviceAddress address) {
  NEED_IDLE_CONTEXT();
  return simulator->release(simulator, address);
}

int cuMemcpyHtoD_v2(DeviceAddress to, const void *from, size_t bytes) {
  NEED_IDLE_CONTEXT();
  return simulator->copy_to_device(simulator, to, from, bytes);
}

int cuMemcpyDtoH_v2(void *to, DeviceAddress from, size_t bytes) {
  NEED_IDLE_CONTEXT();
  return simulator->copy_to_host(simulator, to, from, bytes);
}

int cuEventCreate(DriverEvent **event, unsigned flags) {
  return flags ? DRIVER_INVALID_VALUE : simulator->event_create(simulator, event);
}

int cuEventDestroy_v2(DriverEvent *event) {
  return simulator->event_destroy(simulator, event);
}

int cuEventRecord(DriverEvent *event, void *stream) {
  return simulator->event_record(simulator, event, stream);
}

int cuEventSynchronize(const DriverEvent *event) {
  return event ? cuCtxSynchronize() : DRIVER_INVALID_VALUE;
}

int cuEventElapsedTime(float *milliseconds, DriverEvent *start, DriverEvent *end) {
  return simulator->event_elapsed(simulator, start, end, milliseconds);
}

int cuStreamBeginCapture_v2(const void *stream, int mode) {
  NEED_IDLE_CONTEXT();
  NEED(stream == &stream_handle && mode == 0, DRIVER_INVALID_VALUE);
  capture = malloc(sizeof *capture);
  NEED(capture, DRIVER_OUT_OF_MEMORY);
  *capture = (Graph){.end = &capture->first, .references = 1};
  return DRIVER_SUCCESS;
}

int cuStreamEndCapture(const void *stream, Graph **graph) {
  NEED(stream == &stream_handle && capture && capture_mode == 0, DRIVER_INVALID_VALUE);
  *graph = capture;
  capture = NULL;
  return DRIVER_SUCCESS;
}

int cuGraphInstantiateWithFlags(Graph **executable, Graph *graph, unsigned long long flags) {
  graph->references++;
  *executable = graph;
  return flags ? DRIVER_INVALID_VALUE : DRIVER_SUCCESS;
}

int cuGraphLaunch(const Graph *graph, const void *stream) {
  int result = stream == &stream_handle ? DRIVER_SUCCESS : DRIVER_INVALID_VALUE;
  for (const Node *node = graph->first; node && result == DRIVER_SUCCESS; node = node->next)
    result = node->launch.function
                 ? simulator->launch(simulator, &node->launch)
                 : simulator->fill(simulator, node->address, node->value, node->bytes, NULL);
  return result;
}

int cuGraphDestroy(Graph *graph) {
  if (--graph->references > 0)
    return DRIVER_SUCCESS;
  for (Node *node = graph->first, *next; node; node = next) {
    next = node->next;
    free(node);
  }
  free(graph);
  return DRIVER_SUCCESS;
}

int cuGraphExecDestroy(Graph *executable) {
  return cuGraphDestroy(executable);
}
