// The extension's entry points, and the launch of a single call.
#include "python/extension.h"

// Returns a tuple of the outputs, the updated inputs among them, or NULL. The arguments then point into
// `shapes`.
static PyObject *gather_outputs(PythonCall *call, const Route *route, const tsl_shape *shapes) {
  PyObject *outputs = PyTuple_New(route->result_count);
  for (int place = 0; outputs && place < route->result_count; place++) {
    int i = route->results[place], k = i - route->input_count;
    PyObject *output = route->parameters[i].is_made_here ? make_output(call, route, i, &shapes[k])
                                                         : Py_NewRef(call->objects[i]);
    if (!output || PyTuple_SetItem(outputs, place, output) < 0)
      Py_CLEAR(outputs);
  }
  return outputs;
}

static bool queue_work(const PythonCall *call, const Route *route) {
  size_t bytes = 0;
  Resources resources;
  if ((route->uses_workspace && route->workspace_size(route->module, route->device, call->arguments,
                                                      route->parameter_count, &bytes, NULL) != TSL_OK) ||
      !acquire_resources(call, route, bytes, &resources))
    return false;
  PyThreadState *thread = PyEval_SaveThread(); // a full queue makes the driver wait
  tsl_status status = route->launch(route->module, route->device, call->arguments, route->parameter_count,
                                    resources.workspace, bytes, resources.stream, NULL);
  PyEval_RestoreThread(thread);
  Py_XDECREF(resources.owner);
  return status == TSL_OK;
}

static PyObject *follow_route(PythonCall *call, const Route *route) {
  tsl_shape shapes[MOST_ARGUMENTS];
  if (!may_bypass_torch(route) ||
      route->output_shapes(route->module, call->arguments, route->parameter_count, shapes, NULL) != TSL_OK)
    return NULL;
  PyObject *outputs = gather_outputs(call, route, shapes);
  if (!outputs)
    return NULL;
  PyObject *result = NULL;
  if (queue_work(call, route)) {
    for (const int *i = route->results; i < route->results + route->result_count; i++)
      if (!route->parameters[*i].is_made_here)
        report_written(route->hooks.mark_written, call->objects[*i]);
    result = Py_NewRef(PyTuple_Size(outputs) == 1 ? PyTuple_GetItem(outputs, 0) : outputs);
  }
  Py_DECREF(outputs);
  return result;
}

static PyObject *launch_single(PyObject *module, PyObject *routes, PyObject *inputs, PyObject *keywords) {
  PythonCall call;
  start_call(&call, module);
  PyObject *result = NULL;
  for (Py_ssize_t i = 0; !result && !PyErr_Occurred() && i < PyList_Size(routes); i++) {
    PyObject *capsule = Py_NewRef(PyList_GetItem(routes, i)); // another thread may change the list
    const Route *route = PyCapsule_GetPointer(capsule, NULL);
    if (route && place_objects(&call, route, inputs, keywords) && match_arguments(&call, route))
      result = follow_route(&call, route);
    Py_DECREF(capsule);
  }
  return result;
}

// The arguments are the routes, the call's inputs and its keywords. None declines the call.
static PyObject *try_with(__typeof__(launch_single) *launch, PyObject *module, PyObject *const *arguments,
                          Py_ssize_t count) {
  if (count != 3 || !PyList_Check(arguments[0]) || !PyTuple_Check(arguments[1]) ||
      !PyDict_Check(arguments[2]))
    return PyErr_Format(PyExc_TypeError, "try_launch takes a list, a tuple and a dict");
  PyObject *result = launch(module, arguments[0], arguments[1], arguments[2]);
  if (result || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)))
    return result;
  PyErr_Clear();
  Py_RETURN_NONE;
}

static PyObject *try_launch(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
  return try_with(launch_single, module, arguments, count);
}

static PyObject *try_launch_list(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
  return try_with(launch_list, module, arguments, count);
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
      {"try_launch_list", (PyCFunction)(void (*)(void))try_launch_list, METH_FASTCALL, NULL},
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
