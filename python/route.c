// Reads the description of a route, once.
#include "python/extension.h"

#include <string.h>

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
         read_pointer(entries, "tsl_list_workspace_size", (void *)&route->list_workspace_size) &&
         read_pointer(entries, "tsl_list_launch", (void *)&route->list_launch) &&
         read_pointer(entries, "tsl_tensor_layout", (void *)&route->layout_of);
}

static bool read_hooks(PyObject *record, Hooks *hooks) {
  return READ_FIELD(record, hooks, tensor_class, "O") && READ_FIELD(record, hooks, parameter_class, "O") &&
         READ_FIELD(record, hooks, allocate, "O") && READ_FIELD(record, hooks, byte_type, "O") &&
         READ_FIELD(record, hooks, current_device, "O") && READ_FIELD(record, hooks, current_stream, "O") &&
         READ_FIELD(record, hooks, records_gradients, "O") &&
         READ_FIELD(record, hooks, dispatch_modes, "O") && READ_FIELD(record, hooks, is_tracing, "O") &&
         READ_FIELD(record, hooks, tangent_level, "O") && READ_FIELD(record, hooks, mark_written, "O") &&
         READ_FIELD(record, hooks, mark_all_written, "O") &&
         READ_FIELD(record, hooks, is_deterministic, "O") && READ_FIELD(record, hooks, exchange, "O");
}

static bool read_slot(PyObject *record, Slot *slot) {
  return READ_FIELD(record, slot, parameter, "i") && READ_FIELD(record, slot, setting, "O");
}

static bool read_parameter(PyObject *record, Parameter *parameter) {
  return READ_FIELD(record, parameter, dtype, "O") && READ_FIELD(record, parameter, type, "i") &&
         READ_FIELD(record, parameter, is_packed, "p") && READ_FIELD(record, parameter, is_made_here, "p") &&
         READ_FIELD(record, parameter, named_axes, "i") && READ_FIELD(record, parameter, inner_axis, "i") &&
         READ_FIELD(record, parameter, least_alignment, "i") &&
         READ_FIELD(record, parameter, most_alignment, "i");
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
         READ_FIELD(record, route, leading_axes, "i") && READ_FIELD(record, route, list_items, "i") &&
         READ_FIELD(record, route, input_count, "i") &&
         read_tuple(record, "keywords", &route->keywords, &route->keyword_count) && read_lists(record, route);
}

static const DlpackExchange *exchange_in(PyObject *capsule) {
  static const char name[] = "dlpack_exchange_api";
  const DlpackExchange *exchange =
      PyCapsule_IsValid(capsule, name) ? PyCapsule_GetPointer(capsule, name) : NULL;
  return exchange && exchange->major == 1 && exchange->view_tensor ? exchange : NULL;
}

PyObject *make_route(PyObject *module, PyObject *description) {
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
