// Serves a call with lists. Each item takes a route of its own, and then all are launched together.
#include "python/extension.h"

#include <string.h>

enum { MOST_ROUTES = 32 };

// Shapes and strides are kept in blocks that never move, since arguments point into them.
typedef struct Block {
  struct Block *earlier;
  int used;
  int64_t values[2048];
} Block;

typedef struct {
  PythonCall call;                  // of the item in hand
  const Route *routes[MOST_ROUTES]; // those for the call's keywords and settings; the last one taken first
  int route_count;
  PyObject *given[MOST_ARGUMENTS]; // borrowed; one for each parameter, or NULL
  PyObject *lists[MOST_ARGUMENTS]; // for a list, a tuple that no other thread can change; for an output that
                                   // is made here, the list of results; else NULL
  Py_ssize_t count;                // of items
  tsl_item *items;
  tsl_argument *arguments;
  Block *block;
  bool uses_workspace;
} ListCall;

// The outputs to make are the same for all, since they go by what the caller left out.
static bool find_routes(ListCall *list, PyObject *routes, PyObject *inputs, PyObject *keywords) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(routes) && list->route_count < MOST_ROUTES; i++) {
    const Route *route = PyCapsule_GetPointer(PyTuple_GetItem(routes, i), NULL);
    if (!route || !place_objects(&list->call, route, inputs, keywords) || !may_bypass_torch(route))
      continue;
    list->routes[list->route_count++] = route;
    memcpy((void *)list->given, (void *)list->call.objects, sizeof list->given);
  }
  if (!list->route_count || PyErr_Occurred())
    return false;
  PyObject *records = PyObject_CallNoArgs(list->routes[0]->hooks.records_gradients);
  list->call.ignores_gradients = records == Py_False;
  Py_XDECREF(records);
  return records != NULL;
}

static bool is_absent(PyObject *object) {
  return !object || object == Py_None;
}

static bool take_lists(ListCall *list) {
  const Route *route = list->routes[0];
  list->count = -1;
  for (int i = 0; i < route->parameter_count; i++) {
    PyObject *object = list->given[i];
    if (!object || !(PyList_Check(object) || PyTuple_Check(object)))
      continue;
    list->lists[i] = PySequence_Tuple(object);
    if (!list->lists[i] || (list->count >= 0 && PyTuple_Size(list->lists[i]) != list->count))
      return false;
    list->count = PyTuple_Size(list->lists[i]);
  }
  if (list->count <= 0 || list->count > INT32_MAX)
    return false;
  for (const int *i = route->results; i < route->results + route->result_count; i++) {
    if (is_absent(list->given[*i]))
      list->lists[*i] = PyList_New(0);
    if (!list->lists[*i])
      return false;
  }
  return true;
}

// An item of `out` that is None is left to Python.
static const Route *match_item(ListCall *list, Py_ssize_t item) {
  for (int i = 0; i < list->routes[0]->parameter_count; i++) {
    bool is_listed = list->lists[i] && !is_absent(list->given[i]);
    list->call.objects[i] = is_listed ? PyTuple_GetItem(list->lists[i], item) : list->given[i];
    if (is_listed && list->call.objects[i] == Py_None)
      return NULL;
  }
  for (int i = 0; i < list->route_count && !PyErr_Occurred(); i++) {
    const Route *route = list->routes[i];
    if (list->count < route->list_items || !match_arguments(&list->call, route))
      continue;
    list->routes[i] = list->routes[0];
    return list->routes[0] = route;
  }
  return NULL;
}

static bool make_outputs(ListCall *list, const Route *route, tsl_shape *shapes) {
  PythonCall *call = &list->call;
  if (route->parameter_count > route->input_count &&
      route->output_shapes(route->module, call->arguments, route->parameter_count, shapes, NULL) != TSL_OK)
    return false;
  for (int i = route->input_count; i < route->parameter_count; i++) {
    if (!route->parameters[i].is_made_here)
      continue;
    PyObject *output = make_output(call, route, i, &shapes[i - route->input_count]);
    bool is_kept = output && PyList_Append(list->lists[i], output) == 0;
    Py_XDECREF(output);
    if (!is_kept)
      return false;
  }
  return true;
}

static bool keep_axes(ListCall *list, tsl_tensor *tensor) {
  int room = sizeof list->block->values / sizeof(int64_t);
  if (!list->block || list->block->used + 2 * tensor->rank > room) {
    Block *block = PyMem_Malloc(sizeof(Block));
    if (!block)
      return false;
    block->earlier = list->block;
    block->used = 0;
    list->block = block;
  }
  int64_t *shape = list->block->values + list->block->used, *strides = shape + tensor->rank;
  list->block->used += 2 * tensor->rank;
  for (int axis = 0; axis < tensor->rank; axis++) {
    shape[axis] = tensor->shape[axis];
    strides[axis] = tensor->strides ? tensor->strides[axis] : 0;
  }
  tensor->shape = shape;
  tensor->strides = tensor->strides ? strides : NULL;
  return true;
}

static bool add_item(ListCall *list, Py_ssize_t item) {
  tsl_shape shapes[MOST_ARGUMENTS];
  const Route *route = match_item(list, item);
  if (!route || !make_outputs(list, route, shapes))
    return false;
  tsl_argument *arguments = list->arguments + item * route->parameter_count;
  list->items[item] = (tsl_item){route->module, arguments, route->parameter_count};
  list->uses_workspace |= route->uses_workspace;
  for (int i = 0; i < route->parameter_count; i++) {
    arguments[i] = list->call.arguments[i];
    if (arguments[i].kind == TSL_ARGUMENT_TENSOR && !keep_axes(list, &arguments[i].tensor))
      return false;
  }
  return true;
}

static bool add_items(ListCall *list) {
  size_t count = (size_t)list->count;
  list->items = PyMem_Malloc(count * sizeof(tsl_item));
  list->arguments = PyMem_Malloc(count * (size_t)list->routes[0]->parameter_count * sizeof(tsl_argument));
  bool is_sound = list->items && list->arguments;
  for (Py_ssize_t item = 0; is_sound && item < list->count; item++)
    is_sound = add_item(list, item);
  return is_sound;
}

// An updated input comes back as the very list that was given.
static PyObject *gather_results(const ListCall *list) {
  const Route *route = list->routes[0];
  PyObject *results = PyTuple_New(route->result_count);
  for (int place = 0; results && place < route->result_count; place++) {
    int i = route->results[place];
    PyObject *result = i < route->input_count ? Py_NewRef(list->given[i]) : PySequence_List(list->lists[i]);
    if (!result || PyTuple_SetItem(results, place, result) < 0)
      Py_CLEAR(results);
  }
  return results;
}

static bool queue_items(const ListCall *list) {
  const Route *route = list->routes[0];
  size_t bytes = 0;
  Resources resources;
  if ((list->uses_workspace &&
       route->list_workspace_size(list->items, (int)list->count, route->device, &bytes, NULL) != TSL_OK) ||
      !acquire_resources(&list->call, route, bytes, &resources))
    return false;
  PyThreadState *thread = PyEval_SaveThread();
  tsl_status status = route->list_launch(list->items, (int)list->count, route->device, resources.workspace,
                                         bytes, resources.stream, NULL);
  PyEval_RestoreThread(thread);
  Py_XDECREF(resources.owner);
  return status == TSL_OK;
}

static PyObject *launch_items(ListCall *list) {
  PyObject *results = take_lists(list) && add_items(list) ? gather_results(list) : NULL, *result = NULL;
  if (results && queue_items(list)) {
    const Route *route = list->routes[0];
    for (const int *i = route->results; i < route->results + route->result_count; i++)
      if (!route->parameters[*i].is_made_here)
        report_written(route->hooks.mark_all_written, list->lists[*i]);
    result = Py_NewRef(route->result_count == 1 ? PyTuple_GetItem(results, 0) : results);
  }
  Py_XDECREF(results);
  return result;
}

static void release_list(ListCall *list) {
  for (int i = 0; i < MOST_ARGUMENTS; i++)
    Py_XDECREF(list->lists[i]);
  PyMem_Free(list->items);
  PyMem_Free(list->arguments);
  for (Block *block = list->block, *earlier; block; block = earlier) {
    earlier = block->earlier;
    PyMem_Free(block);
  }
}

PyObject *launch_list(PyObject *module, PyObject *routes, PyObject *inputs, PyObject *keywords) {
  ListCall list = {.route_count = 0};
  start_call(&list.call, module);
  PyObject *held = PySequence_Tuple(routes); // another thread may change the list
  PyObject *result = held && find_routes(&list, held, inputs, keywords) ? launch_items(&list) : NULL;
  release_list(&list);
  Py_XDECREF(held);
  return result;
}
