// tessel._launch: serves a warm call on PyTorch tensors without running any Python.
//
// A route, made by _torch_routes.py, describes calls that one module suits: their keywords, types, layouts
// and sizes. A call that no route takes, or that goes wrong in any way, is declined, and the package's
// general path repeats it and reports the fault. This uses Python's stable ABI, and links neither PyTorch nor
// Tessel.
#define Py_LIMITED_API 0x030B0000 // NOLINT(readability-identifier-naming)
#include <Python.h>

#include "tessel/compiler.h"

#include <dlpack/dlpack.h>
#include <string.h>

#define MOST_ARGUMENTS 24
#define MOST_BOUNDS 32

// As in _binding.py.
enum { SLOT_SETTING = -1, SLOT_OUT = -2 };

// The fields of Hooks, in _torch_arrays.py.
typedef struct {
  PyObject *tensor_class, *parameter_class, *allocate, *byte_type, *current_device, *current_stream,
      *records_gradients, *dispatch_modes, *is_tracing, *tangent_level, *mark_written, *is_deterministic,
      *exchange;
} Hooks;

// The start of a DLPackExchangeAPI of major version 1, which older DLPack headers lack.
typedef struct {
  uint32_t major, minor;
  void *previous, *allocate, *take_tensor, *give_tensor;
  int (*view_tensor)(void *object, DLTensor *view); // may be NULL; sets a Python error if it fails
} DlpackExchange;

typedef enum {
  DTYPE,
  SHAPE,
  STRIDE,
  DATA_PTR,
  GET_DEVICE,
  REQUIRES_GRAD,
  IS_NEG,
  STORAGE_OFFSET,
  ELEMENT_SIZE,
  NAME_COUNT
} Name;

typedef struct {
  PyObject *names[NAME_COUNT];
} ModuleState;

typedef struct {
  int parameter; // or SLOT_SETTING or SLOT_OUT
  PyObject *setting;
} Slot;

typedef struct {
  PyObject *dtype; // None for a scalar
  int type, is_packed, is_made_here, named_axes;
  tsl_layout layout;
} Parameter;

typedef struct {
  int parameter, axis;
  long long low, high;
} Bound;

typedef struct {
  PyObject *description; // owns every object below
  Hooks hooks;
  PyObject *keywords;
  __typeof__(tsl_module_leading_axes) *find_leading_axes;
  __typeof__(tsl_module_output_shapes) *output_shapes;
  __typeof__(tsl_module_workspace_size) *workspace_size;
  __typeof__(tsl_module_launch) *launch;
  __typeof__(tsl_tensor_layout) *layout_of;
  const DlpackExchange *exchange; // or NULL
  const tsl_module *module;
  tsl_device *device;
  int ordinal, uses_workspace, is_deterministic, leading_axes;
  int input_count, keyword_count, parameter_count, slot_count, bound_count, result_count;
  int results[MOST_ARGUMENTS];
  Slot slots[MOST_ARGUMENTS];
  Parameter parameters[MOST_ARGUMENTS];
  Bound bounds[MOST_BOUNDS];
} Route;

// What has been read of a tensor. It is kept while the routes are tried.
typedef struct {
  PyObject *object, *dtype; // borrowed; PyTorch's types live for ever
  long ordinal;
  void *data;
  int rank;
  int64_t shape[TSL_MAX_RANK], strides[TSL_MAX_RANK];
  bool is_packed;
} TensorReading;

typedef struct {
  PyObject *const *names;
  PyObject *objects[MOST_ARGUMENTS]; // borrowed; one for each parameter, or NULL
  TensorReading readings[MOST_ARGUMENTS];
  tsl_argument arguments[MOST_ARGUMENTS];
} PythonCall;

// Each of these takes over `result`, which may be NULL.

static long long take_integer(PyObject *result) {
  long long value = result ? PyLong_AsLongLong(result) : -1;
  Py_XDECREF(result);
  return value;
}

static bool take_false(PyObject *result) {
  Py_XDECREF(result);
  return result == Py_False;
}

// Returns the count, or -1.
static int take_extents(PyObject *result, int64_t *extents) {
  Py_ssize_t count = result && PyTuple_Check(result) ? PyTuple_Size(result) : -1;
  if (count > TSL_MAX_RANK)
    count = -1;
  for (Py_ssize_t i = 0; i < count; i++)
    extents[i] = PyLong_AsLongLong(PyTuple_GetItem(result, i));
  Py_XDECREF(result);
  return (int)count;
}

static PyObject *ask(const PythonCall *call, PyObject *tensor, Name method) {
  return PyObject_CallMethodObjArgs(tensor, call->names[method], NULL);
}

static bool read_address(const PythonCall *call, PyObject *tensor, void **data) {
  PyObject *address = ask(call, tensor, DATA_PTR);
  *data = address ? PyLong_AsVoidPtr(address) : NULL;
  Py_XDECREF(address);
  return address != NULL;
}

static bool read_by_methods(const PythonCall *call, PyObject *tensor, TensorReading *reading) {
  if (!read_address(call, tensor, &reading->data))
    return false;
  reading->rank = take_extents(PyObject_GetAttr(tensor, call->names[SHAPE]), reading->shape);
  if (reading->rank < 0 || take_extents(ask(call, tensor, STRIDE), reading->strides) != reading->rank)
    return false;
  reading->ordinal = (long)take_integer(ask(call, tensor, GET_DEVICE));
  return !PyErr_Occurred();
}

// The same in one C call, which makes no Python objects.
static bool read_by_exchange(const DlpackExchange *exchange, PyObject *tensor, TensorReading *reading) {
  DLTensor view;
  if (exchange->view_tensor(tensor, &view) != 0 || view.ndim > TSL_MAX_RANK || (view.ndim && !view.strides))
    return false;
  reading->data = view.data ? (char *)view.data + view.byte_offset : NULL;
  reading->rank = view.ndim;
  for (int axis = 0; axis < view.ndim; axis++) {
    reading->shape[axis] = view.shape[axis];
    reading->strides[axis] = view.strides[axis];
  }
  reading->ordinal = view.device.device_type == kDLCUDA ? view.device.device_id : -1;
  return true;
}

// A tensor without memory, such as a ZeroTensor or one whose storage was freed, gives its bare offset as its
// address. Real addresses are mostly too high to be one, which saves asking; and the launch refuses NULL
// itself.
static bool lacks_memory(const PythonCall *call, PyObject *tensor, uintptr_t address) {
  return address != 0 && address >> 40 == 0 &&
         (long long)address ==
             take_integer(ask(call, tensor, STORAGE_OFFSET)) * take_integer(ask(call, tensor, ELEMENT_SIZE));
}

static bool read_tensor(const PythonCall *call, const Route *route, PyObject *tensor,
                        TensorReading *reading) {
  PyObject *class = (PyObject *)Py_TYPE(tensor);
  if (class != route->hooks.tensor_class && class != route->hooks.parameter_class)
    return false;
  if (!take_false(PyObject_GetAttr(tensor, call->names[REQUIRES_GRAD])) &&
      (PyErr_Occurred() || !take_false(PyObject_CallNoArgs(route->hooks.records_gradients))))
    return false;
  if (!take_false(ask(call, tensor, IS_NEG)) ||
      !(route->exchange ? read_by_exchange(route->exchange, tensor, reading)
                        : read_by_methods(call, tensor, reading)))
    return false;
  if (lacks_memory(call, tensor, (uintptr_t)reading->data) || PyErr_Occurred())
    return false;
  reading->dtype = PyObject_GetAttr(tensor, call->names[DTYPE]);
  Py_XDECREF(reading->dtype);
  reading->is_packed = false;
  reading->object = tensor;
  return reading->dtype != NULL;
}

// Counts a tensor of bytes in elements of 4 bits.
static bool unpack_nibbles(TensorReading *reading) {
  int last = reading->rank - 1;
  if (last < 0 || reading->strides[last] != 1)
    return false;
  for (int axis = 0; axis < last; axis++)
    reading->strides[axis] *= 2;
  reading->shape[last] *= 2;
  reading->is_packed = true;
  return true;
}

static bool match_tensor(PythonCall *call, const Route *route, int i) {
  const Parameter *parameter = &route->parameters[i];
  TensorReading *reading = &call->readings[i];
  if (reading->object != call->objects[i] || (reading->is_packed && !parameter->is_packed)) {
    reading->object = NULL;
    if (!read_tensor(call, route, call->objects[i], reading))
      return false;
  }
  if (reading->dtype != parameter->dtype || reading->ordinal != route->ordinal)
    return false;
  if (parameter->is_packed && !reading->is_packed && !unpack_nibbles(reading))
    return false;
  tsl_tensor tensor = {reading->data, (tsl_type)parameter->type, reading->rank, reading->shape,
                       reading->strides};
  call->arguments[i] = (tsl_argument){.kind = TSL_ARGUMENT_TENSOR, .tensor = tensor};
  tsl_layout layout = route->layout_of(&tensor);
  return layout.inner_axis == parameter->layout.inner_axis && layout.alignment == parameter->layout.alignment;
}

static bool match_argument(PythonCall *call, const Route *route, int i) {
  PyObject *object = call->objects[i];
  const Parameter *parameter = &route->parameters[i];
  call->arguments[i].kind = TSL_ARGUMENT_NONE;
  if (!object || object == Py_None)
    return parameter->is_made_here || parameter->dtype == Py_None;
  if (parameter->dtype != Py_None)
    return !parameter->is_made_here && match_tensor(call, route, i);
  if (PyFloat_Check(object))
    call->arguments[i] = (tsl_argument){.kind = TSL_ARGUMENT_REAL, .real = PyFloat_AsDouble(object)};
  else if (PyLong_Check(object))
    call->arguments[i] = (tsl_argument){.kind = TSL_ARGUMENT_INTEGER, .integer = PyLong_AsLongLong(object)};
  return call->arguments[i].kind != TSL_ARGUMENT_NONE && !PyErr_Occurred();
}

static bool equal(PyObject *a, PyObject *b) {
  return a == b || (Py_TYPE(a) == Py_TYPE(b) && PyObject_RichCompareBool(a, b, Py_EQ) == 1);
}

static bool place_outputs(PythonCall *call, const Route *route, PyObject *out) {
  int count = route->parameter_count - route->input_count;
  if (!PyTuple_Check(out)) {
    call->objects[route->input_count] = out;
    return count == 1 || out == Py_None;
  }
  if (PyTuple_Size(out) != count)
    return false;
  for (int i = 0; i < count; i++)
    call->objects[route->input_count + i] = PyTuple_GetItem(out, i);
  return true;
}

static bool place_objects(PythonCall *call, const Route *route, PyObject *inputs, PyObject *keywords) {
  Py_ssize_t positional = PyTuple_Size(inputs), named = PyDict_Size(keywords), position = 0;
  if (named != route->keyword_count || positional + named != route->slot_count)
    return false;
  for (int i = 0; i < route->parameter_count; i++)
    call->objects[i] = NULL;
  for (int i = 0; i < route->slot_count; i++) {
    PyObject *name = NULL, *object = i < positional ? PyTuple_GetItem(inputs, i) : NULL;
    if (!object && (!PyDict_Next(keywords, &position, &name, &object) ||
                    !equal(name, PyTuple_GetItem(route->keywords, i - positional))))
      return false;
    if (route->slots[i].parameter >= 0)
      call->objects[route->slots[i].parameter] = object;
    else if (route->slots[i].parameter == SLOT_OUT ? !place_outputs(call, route, object)
                                                   : !equal(object, route->slots[i].setting))
      return false;
  }
  return true;
}

// As the module counts axes; -1 if the tensor lacks it.
static int64_t bounded_extent(const PythonCall *call, const Route *route, const Bound *bound,
                              const tsl_shape *walked) {
  const TensorReading *reading = &call->readings[bound->parameter];
  int named = route->parameters[bound->parameter].named_axes, axis = bound->axis;
  if (named >= 0 && axis < walked->rank)
    return walked->extents[axis];
  if (named >= 0)
    axis += reading->rank - named - walked->rank;
  return axis < reading->rank ? reading->shape[axis] : -1;
}

static bool match_sizes(const PythonCall *call, const Route *route) {
  tsl_shape walked;
  walked.rank = 0;
  if (route->leading_axes && (route->find_leading_axes(route->module, call->arguments, route->parameter_count,
                                                       &walked, NULL) != TSL_OK ||
                              walked.rank != route->leading_axes))
    return false;
  for (const Bound *bound = route->bounds; bound < route->bounds + route->bound_count; bound++) {
    int64_t extent = bounded_extent(call, route, bound, &walked);
    if (extent < 0 || extent < bound->low || extent > bound->high)
      return false;
  }
  return true;
}

static bool match_route(PythonCall *call, const Route *route, PyObject *inputs, PyObject *keywords) {
  if (!place_objects(call, route, inputs, keywords))
    return false;
  for (int i = 0; i < route->parameter_count; i++)
    if (!match_argument(call, route, i))
      return false;
  return match_sizes(call, route);
}

static PyObject *tuple_of(const int64_t *values, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) {
    PyObject *item = PyLong_FromLongLong(values[i]);
    if (!item || PyTuple_SetItem(tuple, i, item) < 0)
      Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject *allocate_dense(const PythonCall *call, const Route *route, const tsl_shape *shape,
                                PyObject *dtype, void **data) {
  int64_t strides[TSL_MAX_RANK];
  uint64_t step = 1;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    strides[axis] = (int64_t)step;
    step *= shape->extents[axis] ? (uint64_t)shape->extents[axis] : 1;
  }
  PyObject *extents = tuple_of(shape->extents, shape->rank);
  PyObject *steps = extents ? tuple_of(strides, shape->rank) : NULL;
  PyObject *tensor =
      steps ? PyObject_CallFunctionObjArgs(route->hooks.allocate, extents, steps, dtype, NULL) : NULL;
  Py_XDECREF(extents);
  Py_XDECREF(steps);
  if (tensor && !read_address(call, tensor, data))
    Py_CLEAR(tensor);
  return tensor;
}

// Spare half bytes must be cleared, so odd rows are left to Python.
static PyObject *allocate_packed(const PythonCall *call, const Route *route, const tsl_shape *shape,
                                 PyObject *dtype, void **data) {
  tsl_shape bytes = *shape;
  if (bytes.rank == 0 || bytes.extents[bytes.rank - 1] % 2)
    return NULL;
  bytes.extents[bytes.rank - 1] /= 2;
  return allocate_dense(call, route, &bytes, dtype, data);
}

// Returns a tuple of the outputs, the updated inputs among them, or NULL. The arguments then point into
// `shapes`.
static PyObject *gather_outputs(PythonCall *call, const Route *route, const tsl_shape *shapes) {
  PyObject *outputs = PyTuple_New(route->result_count);
  for (int place = 0; outputs && place < route->result_count; place++) {
    int i = route->results[place], k = i - route->input_count;
    const Parameter *parameter = &route->parameters[i];
    PyObject *output = NULL;
    if (parameter->is_made_here) {
      tsl_tensor tensor = {NULL, (tsl_type)parameter->type, shapes[k].rank, shapes[k].extents, NULL};
      output = (parameter->is_packed ? allocate_packed : allocate_dense)(call, route, &shapes[k],
                                                                         parameter->dtype, &tensor.data);
      call->arguments[i] = (tsl_argument){.kind = TSL_ARGUMENT_TENSOR, .tensor = tensor};
    } else {
      output = Py_NewRef(call->objects[i]);
    }
    if (!output || PyTuple_SetItem(outputs, place, output) < 0)
      Py_CLEAR(outputs);
  }
  return outputs;
}

static bool queue_work(const PythonCall *call, const Route *route) {
  size_t bytes = 0;
  if (route->uses_workspace && route->workspace_size(route->module, route->device, call->arguments,
                                                     route->parameter_count, &bytes, NULL))
    return false;
  PyObject *handle = PyObject_CallFunction(route->hooks.current_stream, "i", route->ordinal);
  tsl_stream stream = handle ? PyLong_AsVoidPtr(handle) : NULL;
  Py_XDECREF(handle);
  if (PyErr_Occurred())
    return false;
  void *memory = NULL;
  PyObject *workspace = NULL;
  if (bytes) {
    workspace =
        allocate_dense(call, route, &(tsl_shape){1, {(int64_t)bytes}}, route->hooks.byte_type, &memory);
    if (!workspace)
      return false;
  }
  PyThreadState *thread = PyEval_SaveThread(); // a full queue makes the driver wait
  tsl_status status = route->launch(route->module, route->device, call->arguments, route->parameter_count,
                                    memory, bytes, stream, NULL);
  PyEval_RestoreThread(thread);
  Py_XDECREF(workspace);
  return status == TSL_OK;
}

// The work is queued by now, so a failure here must not make the general path update anything a second time.
static void mark_written(const PythonCall *call, const Route *route) {
  for (const int *i = route->results; i < route->results + route->result_count; i++) {
    if (route->parameters[*i].is_made_here)
      continue;
    PyObject *marked = PyObject_CallFunctionObjArgs(route->hooks.mark_written, call->objects[*i], NULL);
    if (!marked)
      PyErr_WriteUnraisable(route->hooks.mark_written);
    Py_XDECREF(marked);
  }
}

static PyObject *follow_route(PythonCall *call, const Route *route) {
  tsl_shape shapes[MOST_ARGUMENTS];
  if (take_integer(PyObject_CallNoArgs(route->hooks.current_device)) != route->ordinal ||
      take_integer(PyObject_CallNoArgs(route->hooks.dispatch_modes)) != 0 ||
      take_integer(PyObject_CallNoArgs(route->hooks.tangent_level)) != -1 ||
      take_integer(PyObject_CallNoArgs(route->hooks.is_deterministic)) != route->is_deterministic ||
      !take_false(PyObject_CallNoArgs(route->hooks.is_tracing)) ||
      route->output_shapes(route->module, call->arguments, route->parameter_count, shapes, NULL) != TSL_OK)
    return NULL;
  PyObject *outputs = gather_outputs(call, route, shapes);
  if (!outputs)
    return NULL;
  PyObject *result = NULL;
  if (queue_work(call, route)) {
    mark_written(call, route);
    result = Py_NewRef(PyTuple_Size(outputs) == 1 ? PyTuple_GetItem(outputs, 0) : outputs);
  }
  Py_DECREF(outputs);
  return result;
}

// try_launch(routes: list, inputs: tuple, keywords: dict)
static PyObject *try_launch(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
  if (count != 3 || !PyList_Check(arguments[0]) || !PyTuple_Check(arguments[1]) ||
      !PyDict_Check(arguments[2]))
    return PyErr_Format(PyExc_TypeError, "try_launch takes a list, a tuple and a dict");
  PythonCall call;
  call.names = ((ModuleState *)PyModule_GetState(module))->names;
  for (int i = 0; i < MOST_ARGUMENTS; i++)
    call.readings[i].object = NULL;
  PyObject *result = NULL;
  for (Py_ssize_t i = 0; !result && !PyErr_Occurred() && i < PyList_Size(arguments[0]); i++) {
    PyObject *capsule = Py_NewRef(PyList_GetItem(arguments[0], i)); // another thread may change the list
    const Route *route = PyCapsule_GetPointer(capsule, NULL);
    if (route && match_route(&call, route, arguments[1], arguments[2]))
      result = follow_route(&call, route);
    Py_DECREF(capsule);
  }
  if (result || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)))
    return result;
  PyErr_Clear();
  Py_RETURN_NONE;
}

static void free_route(PyObject *capsule) {
  Route *route = PyCapsule_GetPointer(capsule, NULL);
  Py_XDECREF(route->description);
  PyMem_Free(route);
}

// Descriptions are named tuples, so each owns its fields, and these functions borrow them.

// `format` is one unit of PyArg_Parse's.
static bool read_field(PyObject *record, const char *name, const char *format, void *destination) {
  PyObject *value = PyObject_GetAttrString(record, name);
  bool is_read = value && PyArg_Parse(value, format, destination);
  Py_XDECREF(value);
  return is_read;
}

// For a field that has the same name in Python and in C.
#define READ_FIELD(record, into, name, format) read_field(record, #name, format, &(into)->name)

static bool read_pointer(PyObject *record, const char *name, void *destination) {
  PyObject *number = NULL;
  void *pointer = read_field(record, name, "O", (void *)&number) ? PyLong_AsVoidPtr(number) : NULL;
  memcpy(destination, (const void *)&pointer, sizeof pointer);
  return !PyErr_Occurred();
}

static bool read_tuple(PyObject *record, const char *name, PyObject **tuple, int *count) {
  *count = read_field(record, name, "O", (void *)tuple) ? (int)PyTuple_Size(*tuple) : -1;
  return *count >= 0;
}

static bool read_entries(PyObject *entries, Route *route) {
  return read_pointer(entries, "tsl_module_leading_axes", (void *)&route->find_leading_axes) &&
         read_pointer(entries, "tsl_module_output_shapes", (void *)&route->output_shapes) &&
         read_pointer(entries, "tsl_module_workspace_size", (void *)&route->workspace_size) &&
         read_pointer(entries, "tsl_module_launch", (void *)&route->launch) &&
         read_pointer(entries, "tsl_tensor_layout", (void *)&route->layout_of);
}

static bool read_hooks(PyObject *record, Hooks *hooks) {
  return READ_FIELD(record, hooks, tensor_class, "O") && READ_FIELD(record, hooks, parameter_class, "O") &&
         READ_FIELD(record, hooks, allocate, "O") && READ_FIELD(record, hooks, byte_type, "O") &&
         READ_FIELD(record, hooks, current_device, "O") && READ_FIELD(record, hooks, current_stream, "O") &&
         READ_FIELD(record, hooks, records_gradients, "O") &&
         READ_FIELD(record, hooks, dispatch_modes, "O") && READ_FIELD(record, hooks, is_tracing, "O") &&
         READ_FIELD(record, hooks, tangent_level, "O") && READ_FIELD(record, hooks, mark_written, "O") &&
         READ_FIELD(record, hooks, is_deterministic, "O") && READ_FIELD(record, hooks, exchange, "O");
}

static bool read_slot(PyObject *record, Slot *slot) {
  return READ_FIELD(record, slot, parameter, "i") && READ_FIELD(record, slot, setting, "O");
}

static bool read_parameter(PyObject *record, Parameter *parameter) {
  return READ_FIELD(record, parameter, dtype, "O") && READ_FIELD(record, parameter, type, "i") &&
         READ_FIELD(record, parameter, is_packed, "p") && READ_FIELD(record, parameter, is_made_here, "p") &&
         READ_FIELD(record, parameter, named_axes, "i") &&
         READ_FIELD(record, &parameter->layout, inner_axis, "i") &&
         READ_FIELD(record, &parameter->layout, alignment, "i");
}

static bool read_bound(PyObject *record, Bound *bound) {
  return READ_FIELD(record, bound, parameter, "i") && READ_FIELD(record, bound, axis, "i") &&
         READ_FIELD(record, bound, low, "L") && READ_FIELD(record, bound, high, "L");
}

// False without an error if they are too long.
static bool read_lists(PyObject *record, Route *route) {
  PyObject *slots = NULL, *parameters = NULL, *bounds = NULL, *results = NULL;
  bool is_read = read_tuple(record, "results", &results, &route->result_count) &&
                 read_tuple(record, "slots", &slots, &route->slot_count) &&
                 read_tuple(record, "parameters", &parameters, &route->parameter_count) &&
                 read_tuple(record, "bounds", &bounds, &route->bound_count) &&
                 route->slot_count <= MOST_ARGUMENTS && route->parameter_count <= MOST_ARGUMENTS &&
                 route->bound_count <= MOST_BOUNDS;
  for (int i = 0; is_read && i < route->slot_count; i++)
    is_read = read_slot(PyTuple_GetItem(slots, i), &route->slots[i]);
  for (int i = 0; is_read && i < route->parameter_count; i++)
    is_read = read_parameter(PyTuple_GetItem(parameters, i), &route->parameters[i]);
  for (int i = 0; is_read && i < route->result_count; i++)
    is_read = PyArg_Parse(PyTuple_GetItem(results, i), "i", &route->results[i]);
  for (int i = 0; is_read && i < route->bound_count; i++)
    is_read = read_bound(PyTuple_GetItem(bounds, i), &route->bounds[i]);
  return is_read;
}

static bool read_route(PyObject *record, Route *route) {
  PyObject *entries = NULL, *hooks = NULL;
  return read_field(record, "entries", "O", (void *)&entries) && read_entries(entries, route) &&
         read_field(record, "hooks", "O", (void *)&hooks) && read_hooks(hooks, &route->hooks) &&
         read_pointer(record, "module", (void *)&route->module) &&
         read_pointer(record, "device", (void *)&route->device) && READ_FIELD(record, route, ordinal, "i") &&
         READ_FIELD(record, route, uses_workspace, "p") && READ_FIELD(record, route, is_deterministic, "p") &&
         READ_FIELD(record, route, leading_axes, "i") && READ_FIELD(record, route, input_count, "i") &&
         read_tuple(record, "keywords", &route->keywords, &route->keyword_count) && read_lists(record, route);
}

static const DlpackExchange *exchange_in(PyObject *capsule) {
  static const char name[] = "dlpack_exchange_api";
  const DlpackExchange *exchange =
      PyCapsule_IsValid(capsule, name) ? PyCapsule_GetPointer(capsule, name) : NULL;
  return exchange && exchange->major == 1 && exchange->view_tensor ? exchange : NULL;
}

// Takes a Route of _torch_routes.py. Returns None for an op with too many parameters or sizes.
static PyObject *make_route(PyObject *module, PyObject *description) {
  (void)module;
  Route route = {.description = description};
  if (!read_route(description, &route))
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
  route.exchange = exchange_in(route.hooks.exchange);
  Route *kept = PyMem_Malloc(sizeof route);
  if (!kept)
    return PyErr_NoMemory();
  *kept = route;
  PyObject *capsule = PyCapsule_New(kept, NULL, free_route);
  if (capsule)
    Py_INCREF(description);
  else
    PyMem_Free(kept);
  return capsule;
}

static int intern_names(PyObject *module) {
  static const char *const NAMES[] = {"dtype",    "shape",          "stride",
                                      "data_ptr", "get_device",     "requires_grad",
                                      "is_neg",   "storage_offset", "element_size"};
  ModuleState *state = PyModule_GetState(module);
  for (int i = 0; i < NAME_COUNT; i++) {
    state->names[i] = PyUnicode_InternFromString(NAMES[i]);
    if (!state->names[i])
      return -1;
  }
  return 0;
}

static void release_names(void *module) {
  ModuleState *state = PyModule_GetState(module);
  for (int i = 0; state && i < NAME_COUNT; i++)
    Py_CLEAR(state->names[i]);
}

PyMODINIT_FUNC PyInit__launch(void) { // NOLINT(readability-identifier-naming,bugprone-reserved-identifier)
  static PyMethodDef methods[] = {
      {"try_launch", (PyCFunction)(void (*)(void))try_launch, METH_FASTCALL, NULL},
      {"make_route", make_route, METH_O, NULL},
      {0},
  };
  static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)intern_names}, {0}};
  static PyModuleDef definition = {
      PyModuleDef_HEAD_INIT, .m_name = "tessel._launch", .m_size = sizeof(ModuleState),
      .m_methods = methods,  .m_slots = slots,           .m_free = release_names,
  };
  return PyModuleDef_Init(&definition);
}
