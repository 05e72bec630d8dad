// Reads a call's tensors, and matches them against a route.
#include "python/extension.h"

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

bool read_address(const PythonCall *call, PyObject *tensor, void **data) {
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
  if (!call->ignores_gradients && !take_false(PyObject_GetAttr(tensor, call->names[REQUIRES_GRAD])) &&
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

static bool match_layout(const Route *route, const Parameter *parameter, const tsl_tensor *tensor) {
  tsl_layout layout = route->layout_of(tensor);
  return layout.inner_axis == parameter->inner_axis && parameter->least_alignment <= layout.alignment &&
         layout.alignment <= parameter->most_alignment;
}

// The layout that counts is that of the axes which are walked. This follows View.folded in _arrays.py.
static bool match_folded_layout(const Route *route, const Parameter *parameter, tsl_tensor tensor,
                                const tsl_shape *given) {
  int64_t strides[TSL_MAX_RANK];
  int leading = tensor.rank - parameter->named_axes, axis = leading - 1;
  if (leading == 1 && tensor.shape[0] > 1)
    return match_layout(route, parameter, &tensor);
  tsl_shape walked = *given;
  if (walked.rank + parameter->named_axes > TSL_MAX_RANK)
    return false;
  for (int into = walked.rank - 1; into >= 0; into--) {
    while (axis >= 0 && tensor.shape[axis] == 1)
      axis--;
    strides[into] = axis >= 0 ? tensor.strides[axis] : !parameter->named_axes;
    for (int64_t points = 1; axis >= 0 && points < walked.extents[into];)
      points *= tensor.shape[axis--];
  }
  for (axis = leading; axis < tensor.rank; axis++) {
    strides[walked.rank] = tensor.strides[axis];
    walked.extents[walked.rank++] = tensor.shape[axis];
  }
  return match_layout(route, parameter,
                      &(tsl_tensor){tensor.data, tensor.type, walked.rank, walked.extents, strides});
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
  return parameter->named_axes >= 0 || match_layout(route, parameter, &tensor);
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

bool place_objects(PythonCall *call, const Route *route, PyObject *inputs, PyObject *keywords) {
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
  for (int i = 0; route->leading_axes && i < route->parameter_count; i++)
    if (route->parameters[i].named_axes >= 0 && call->arguments[i].kind == TSL_ARGUMENT_TENSOR &&
        !match_folded_layout(route, &route->parameters[i], call->arguments[i].tensor, &walked))
      return false;
  for (const Bound *bound = route->bounds; bound < route->bounds + route->bound_count; bound++) {
    int64_t extent = bounded_extent(call, route, bound, &walked);
    if (extent < 0 || extent < bound->low || extent > bound->high)
      return false;
  }
  return true;
}

bool match_arguments(PythonCall *call, const Route *route) {
  for (int i = 0; i < route->parameter_count; i++)
    if (!match_argument(call, route, i))
      return false;
  return match_sizes(call, route);
}

bool may_bypass_torch(const Route *route) {
  return take_integer(PyObject_CallNoArgs(route->hooks.current_device)) == route->ordinal &&
         take_integer(PyObject_CallNoArgs(route->hooks.dispatch_modes)) == 0 &&
         take_integer(PyObject_CallNoArgs(route->hooks.tangent_level)) == -1 &&
         take_integer(PyObject_CallNoArgs(route->hooks.is_deterministic)) == route->is_deterministic &&
         take_false(PyObject_CallNoArgs(route->hooks.is_tracing));
}

void start_call(PythonCall *call, PyObject *module) {
  call->names = ((ModuleState *)PyModule_GetState(module))->names;
  call->ignores_gradients = false;
  for (int i = 0; i < MOST_ARGUMENTS; i++)
    call->readings[i].object = NULL;
}
