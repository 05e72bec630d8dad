// What a launch gets from PyTorch, and tells it: outputs, workspace, the stream, and what has changed.
#include "python/extension.h"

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

PyObject *make_output(PythonCall *call, const Route *route, int parameter, const tsl_shape *shape) {
  const Parameter *facts = &route->parameters[parameter];
  tsl_tensor tensor = {NULL, (tsl_type)facts->type, shape->rank, shape->extents, NULL};
  PyObject *output =
      (facts->is_packed ? allocate_packed : allocate_dense)(call, route, shape, facts->dtype, &tensor.data);
  call->arguments[parameter] = (tsl_argument){.kind = TSL_ARGUMENT_TENSOR, .tensor = tensor};
  return output;
}

bool acquire_resources(const PythonCall *call, const Route *route, size_t workspace_bytes,
                       Resources *resources) {
  PyObject *handle = PyObject_CallFunction(route->hooks.current_stream, "i", route->ordinal);
  *resources = (Resources){.stream = handle ? PyLong_AsVoidPtr(handle) : NULL};
  Py_XDECREF(handle);
  if (PyErr_Occurred())
    return false;
  if (workspace_bytes)
    resources->owner = allocate_dense(call, route, &(tsl_shape){1, {(int64_t)workspace_bytes}},
                                      route->hooks.byte_type, &resources->workspace);
  return !workspace_bytes || resources->owner;
}

void report_written(PyObject *hook, PyObject *written) {
  PyObject *marked = PyObject_CallFunctionObjArgs(hook, written, NULL);
  if (!marked)
    PyErr_WriteUnraisable(hook);
  Py_XDECREF(marked);
}
