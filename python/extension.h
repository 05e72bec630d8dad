// tessel._launch: serves a warm call on PyTorch tensors without running any Python.
//
// A route, made by _torch_routes.py, describes calls that one module suits: their keywords, types, layouts
// and sizes. A call that no route takes, or that goes wrong in any way, is declined, and the package's
// general path repeats it and reports the fault. This uses Python's stable ABI, and links neither PyTorch nor
// Tessel.
#ifndef TESSEL_PYTHON_EXTENSION_H
#define TESSEL_PYTHON_EXTENSION_H

#define Py_LIMITED_API 0x030B0000 // NOLINT(readability-identifier-naming)
#include <Python.h>

#include "tessel/compiler.h"

#include <dlpack/dlpack.h>

#define MOST_ARGUMENTS 24
#define MOST_BOUNDS 32

// As in _binding.py.
enum { SLOT_SETTING = -1, SLOT_OUT = -2 };

// The fields of Hooks, in _torch_arrays.py.
typedef struct {
  PyObject *tensor_class, *parameter_class, *allocate, *byte_type, *current_device, *current_stream,
      *records_gradients, *dispatch_modes, *is_tracing, *tangent_level, *mark_written, *mark_all_written,
      *is_deterministic, *exchange;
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
  int inner_axis, least_alignment, most_alignment;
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
  __typeof__(tsl_list_workspace_size) *list_workspace_size;
  __typeof__(tsl_list_launch) *list_launch;
  __typeof__(tsl_tensor_layout) *layout_of;
  const DlpackExchange *exchange; // or NULL
  const tsl_module *module;
  tsl_device *device;
  int ordinal, uses_workspace, is_deterministic, leading_axes, list_items;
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
  bool ignores_gradients;            // it is known that none are recorded
  PyObject *objects[MOST_ARGUMENTS]; // borrowed; one for each parameter, or NULL
  TensorReading readings[MOST_ARGUMENTS];
  tsl_argument arguments[MOST_ARGUMENTS];
} PythonCall;

// What a launch needs from PyTorch.
typedef struct {
  tsl_stream stream;
  void *workspace;
  PyObject *owner; // of the workspace, or NULL
} Resources;

// route.c

// Takes a Route of _torch_routes.py. Returns None for an op with too many parameters or sizes.
PyObject *make_route(PyObject *module, PyObject *description);

// match.c

void start_call(PythonCall *call, PyObject *module);
// Finds the object for each parameter. Fails if the call has other keywords or settings than the route.
bool place_objects(PythonCall *call, const Route *route, PyObject *inputs, PyObject *keywords);
// Then reads them into the call's arguments, and tells whether the route's module suits those.
bool match_arguments(PythonCall *call, const Route *route);
// Whether nothing in PyTorch's state needs to see the call.
bool may_bypass_torch(const Route *route);
bool read_address(const PythonCall *call, PyObject *tensor, void **data);

// outputs.c

// Returns a new tensor for the parameter, or NULL. Its argument then points into `shape`.
PyObject *make_output(PythonCall *call, const Route *route, int parameter, const tsl_shape *shape);
bool acquire_resources(const PythonCall *call, const Route *route, size_t workspace_bytes,
                       Resources *resources);
// The work is queued by now, so a failure here must not make the general path update anything a second time.
void report_written(PyObject *hook, PyObject *written);

// launch_list.c

// As try_launch, for a call with lists.
PyObject *launch_list(PyObject *module, PyObject *routes, PyObject *inputs, PyObject *keywords);

#endif
