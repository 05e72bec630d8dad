#include "tests/runtime/mock.h"

#include "codegen/plan.h"
#include "frontend/frontend.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

// The "PTX" of a sketched kernel has a letter for each argument: 'm' for a tensor map, else 'v'.
struct DriverFunction {
  uint64_t context;
  int shared_bytes;
  char name[32], kinds[MOCK_PARAMETERS + 1];
};

static _Thread_local DriverContext *stack[8];
static _Thread_local int depth;

#define RECORD(mock, ...)                                                                                    \
  (void)snprintf((mock)->log + strlen((mock)->log), sizeof(mock)->log - strlen((mock)->log), __VA_ARGS__)

// Starts a driver function: counts the call, and fails it if its turn has come.
#define ENTER(driver)                                                                                        \
  Mock *mock = (Mock *)(driver);                                                                             \
  if (__atomic_add_fetch(&mock->calls, 1, __ATOMIC_RELAXED) == mock->failing_call)                           \
  return DRIVER_LAUNCH_FAILED

DriverContext *mock_current(void) {
  return stack[depth];
}

static void destroy(Driver *driver) {
  ck_abort_msg("the last reference to %p was released, but the test holds one", (void *)driver);
}

static void describe(Driver *driver, DriverResult result, char *text, size_t capacity) {
  (void)driver;
  (void)snprintf(text, capacity, "mock failure %d", result);
}

static DriverResult context_retain(Driver *driver, int ordinal, DriverContext **context) {
  ENTER(driver);
  if (ordinal >= MOCK_CONTEXTS)
    return DRIVER_INVALID_DEVICE;
  *context = &mock->contexts[ordinal];
  return DRIVER_SUCCESS;
}

static DriverResult context_release(Driver *driver, int ordinal) {
  (void)driver;
  return ordinal < MOCK_CONTEXTS ? DRIVER_SUCCESS : DRIVER_INVALID_DEVICE;
}

static DriverResult context_current(Driver *driver, DriverContext **context, uint64_t *id) {
  ENTER(driver);
  *context = mock_current();
  *id = *context ? (*context)->id : 0;
  return DRIVER_SUCCESS;
}

static DriverResult context_push(Driver *driver, DriverContext *context) {
  ENTER(driver);
  stack[++depth] = context;
  return DRIVER_SUCCESS;
}

static DriverResult context_pop(Driver *driver) {
  depth--;
  ENTER(driver);
  return DRIVER_SUCCESS;
}

static DriverResult properties(Driver *driver, DeviceProperties *result) {
  ENTER(driver);
  *result = mock_current()->properties;
  return DRIVER_SUCCESS;
}

static DriverResult module_load(Driver *driver, const void *image, DriverModule **module) {
  ENTER(driver);
  bool is_cubin = *(const char *)image == 0x7F;
  if (is_cubin && (mock->refuses_cubins || (uintptr_t)image % 8 != 0))
    return DRIVER_INVALID_VALUE;
  DriverFunction *function = calloc(1, sizeof *function);
  if (!function)
    return DRIVER_OUT_OF_MEMORY;
  *function = (DriverFunction){.context = mock_current()->id, .shared_bytes = DEFAULT_SHARED_BYTES};
  (void)snprintf(function->kinds, sizeof function->kinds, "%s", is_cubin ? "" : (const char *)image);
  *module = (DriverModule *)function;
  pthread_mutex_lock(&mock->lock);
  mock->loads++;
  mock->live_modules++;
  mock->cubin_loads += is_cubin;
  pthread_mutex_unlock(&mock->lock);
  return DRIVER_SUCCESS;
}

static DriverResult module_unload(Driver *driver, DriverModule *module) {
  ((Mock *)driver)->live_modules--;
  free(module);
  return DRIVER_SUCCESS;
}

static DriverResult module_function(Driver *driver, DriverModule *module, const char *name,
                                    DriverFunction **function) {
  ENTER(driver);
  *function = (DriverFunction *)module;
  (void)snprintf((*function)->name, sizeof(*function)->name, "%s", name);
  return DRIVER_SUCCESS;
}

static DriverResult function_allow_shared(Driver *driver, DriverFunction *function, int bytes) {
  ENTER(driver);
  function->shared_bytes = bytes;
  return bytes <= mock_current()->properties.shared_bytes ? DRIVER_SUCCESS : DRIVER_INVALID_VALUE;
}

static DriverResult encode_map(Driver *driver, const MapDescription *description, EncodedMap *map) {
  ENTER(driver);
  mock->map = *description;
  mock->encodings++;
  map->opaque[0] = description->address;
  return (uintptr_t)map % 64 == 0 ? DRIVER_SUCCESS : DRIVER_INVALID_VALUE;
}

// The one argument of each row that is in use, and the block at which it starts.
static void record_table(Mock *mock, const KernelLaunch *request) {
  const char *table = request->parameters[0];
  const uint32_t *starts = (const uint32_t *)table;
  const int64_t *words = (const int64_t *)(table + table_row_offset((TableShape){MOCK_ROWS, 1, 0}, 0));
  for (int row = 0; starts[row] < request->blocks; row++)
    RECORD(mock, "%s%" PRId64 " from %u", row ? ", " : "", words[row], starts[row]);
}

static DriverResult launch(Driver *driver, const KernelLaunch *request) {
  ENTER(driver);
  const DriverFunction *function = request->function;
  if (function->context != mock_current()->id || (int)request->shared_bytes > function->shared_bytes)
    return DRIVER_INVALID_VALUE;
  pthread_mutex_lock(&mock->lock);
  mock->launches++;
  mock->stream = request->stream;
  RECORD(mock, "%s<<<%u>>>(", function->name, request->blocks);
  if (function->kinds[0] == 't')
    record_table(mock, request);
  for (int k = 0; function->kinds[k] && function->kinds[0] != 't'; k++)
    RECORD(mock, "%s%s%" PRId64, k ? ", " : "", function->kinds[k] == 'm' ? "map " : "",
           *(int64_t *)request->parameters[k]);
  RECORD(mock, ")\n");
  pthread_mutex_unlock(&mock->lock);
  return DRIVER_SUCCESS;
}

static DriverResult fill(Driver *driver, DeviceAddress address, uint8_t value, size_t bytes, void *stream) {
  ENTER(driver);
  mock->stream = stream;
  RECORD(mock, "fill %" PRIu64 "+%zu with %d\n", address, bytes, value);
  return DRIVER_SUCCESS;
}

// Allocating, copying and waiting are left NULL: a launch that tried one would crash the test.
void mock_start(Mock *mock) {
  *mock = (Mock){
      .table = {.references = 1,
                .destroy = destroy,
                .describe = describe,
                .context_retain = context_retain,
                .context_release = context_release,
                .context_current = context_current,
                .context_push = context_push,
                .context_pop = context_pop,
                .properties = properties,
                .module_load = module_load,
                .module_unload = module_unload,
                .module_function = module_function,
                .function_allow_shared = function_allow_shared,
                .encode_map = encode_map,
                .launch = launch,
                .fill = fill},
      .contexts = {{1, {"H100", 9, 0, 132, 227 << 10, 50 << 20}}, {2, {"RTX", 8, 6, 82, 99 << 10, 6 << 20}}},
      .lock = PTHREAD_MUTEX_INITIALIZER};
}

tsl_device *mock_device(Mock *mock, int ordinal) {
  tsl_device *device;
  atomic_fetch_add(&mock->table.references, 1);
  ck_assert_int_eq(device_open(&mock->table, ordinal, false, &device, NULL), TSL_OK);
  return device;
}

typedef struct {
  const char *text;
  Program *program;
} Lowering;

static void lower(Context *context, void *argument) {
  Lowering *job = argument;
  Unit *unit = unit_load_text(context, "test.tsl", job->text, strlen(job->text), (LoadOptions){0});
  job->program = unit_lower(context, unit, unit_entry(context, unit, NULL), (FixedSettings){0});
}

Sketch sketch_start(const char *text) {
  Context *context = context_create();
  Lowering job = {text, NULL};
  if (context_try(context, lower, &job) != OUTCOME_OK)
    ck_abort_msg("%s", diagnostics_text(context, false));
  return (Sketch){.context = context, .program = job.program};
}

Build *sketch_build(Sketch *sketch, const char *arch) {
  Build *build = NEW(sketch->context, Build);
  build->arch = arch;
  build->typical = NEW_ARRAY(sketch->context, int64_t, sketch->program->sizes.count);
  for (int k = 0; k < sketch->program->sizes.count; k++)
    build->typical[k] = -1;
  PUSH(sketch->context, sketch->builds, build);
  return build;
}

Variant *sketch_variant(Sketch *sketch, Expr *guard) {
  Variant *variant = NEW(sketch->context, Variant);
  variant->guard = guard ? expr_conjuncts(sketch->context, guard) : (Exprs){0};
  PUSH(sketch->context, LAST(sketch->builds)->variants, variant);
  return variant;
}

Launch *sketch_launch(Sketch *sketch, const char *name, Expr *blocks) {
  Launch *made = NEW(sketch->context, Launch);
  *made = (Launch){.name = name,
                   .ptx = "",
                   .threads = 128,
                   .cluster = 1,
                   .blocks = blocks ? blocks : sketch_number(sketch, 1)};
  PUSH(sketch->context, LAST(LAST(sketch->builds)->variants)->launches, made);
  return made;
}

void sketch_argument(Sketch *sketch, Argument argument) {
  Launch *last = LAST(LAST(LAST(sketch->builds)->variants)->launches);
  PUSH(sketch->context, last->arguments, argument);
  last->ptx =
      format_string(sketch->context, "%s%c", last->ptx, argument.kind == ARGUMENT_TENSOR_MAP ? 'm' : 'v');
}

void sketch_table(Sketch *sketch, Argument argument) {
  sketch_argument(sketch, argument);
  Launch *last = LAST(LAST(LAST(sketch->builds)->variants)->launches);
  last->ptx = "t";
  last->rows = MOCK_ROWS;
}

Tensor *sketch_buffer(Sketch *sketch, Expr *bytes) {
  Tensor *tensor = tensor_create(sketch->context, "buffer", TENSOR_INTERMEDIATE, TYPE_F32, (Exprs){0});
  Buffer buffer = {.bytes = bytes};
  PUSH(sketch->context, buffer.tenants, tensor);
  PUSH(sketch->context, LAST(LAST(sketch->builds)->variants)->workspace, buffer);
  return tensor;
}

Expr *sketch_size(const Sketch *sketch, int index) {
  return sketch->program->sizes.items[index].symbol;
}

Expr *sketch_number(const Sketch *sketch, int64_t value) {
  return expr_integer(sketch->context, value);
}

Expr *sketch_symbol(const Sketch *sketch, SymbolRole role, int parameter, int axis) {
  return expr_symbol(sketch->context, (Symbol){.role = role,
                                               .name = "symbol",
                                               .type = TYPE_I64,
                                               .tensor = sketch->program->parameters.items[parameter],
                                               .axis = axis});
}

tsl_module *sketch_finish(Sketch *sketch) {
  size_t size;
  const void *bytes =
      encode_module(sketch->context, sketch->program, sketch->builds.items, sketch->builds.count, &size);
  tsl_module *module;
  tsl_error error;
  ck_assert_msg(tsl_module_load(bytes, size, &module, &error) == TSL_OK, "%s", error.message);
  context_destroy(sketch->context);
  return module;
}

tsl_module *plain_module(const char *text) {
  Sketch sketch = sketch_start(text);
  sketch_build(&sketch, "sm_80");
  sketch_variant(&sketch, NULL);
  sketch_launch(&sketch, "k", NULL);
  return sketch_finish(&sketch);
}
