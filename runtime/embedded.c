#include "runtime/embedded.h"

#include "runtime/binding.h"
#include "runtime/module.h"
#include "runtime/report.h"

tsl_argument embedded_tensor(const tsl_tensor *tensor) {
  if (!tensor)
    return (tsl_argument){.kind = TSL_ARGUMENT_NONE};
  return (tsl_argument){.kind = TSL_ARGUMENT_TENSOR, .tensor = *tensor};
}

tsl_argument embedded_real(double value) {
  return (tsl_argument){.kind = TSL_ARGUMENT_REAL, .real = value};
}

tsl_argument embedded_integer(int64_t value) {
  return (tsl_argument){.kind = TSL_ARGUMENT_INTEGER, .integer = value};
}

// Threads that race here each decode a copy, and all but one throw theirs away.
static tsl_status open_embedded(EmbeddedModule *embedded, tsl_module **module, tsl_error *error) {
  *module = atomic_load(&embedded->module);
  if (*module)
    return TSL_OK;
  tsl_module *made = NULL;
  TRY(module_create(embedded->bytes, embedded->size, &made, error));
  if (atomic_compare_exchange_strong(&embedded->module, module, made))
    *module = made;
  else
    tsl_module_free(made);
  return TSL_OK;
}

tsl_status embedded_launch(EmbeddedModule *embedded, const tsl_argument *arguments, int count,
                           void *workspace, size_t workspace_bytes, tsl_stream stream, tsl_error *error) {
  tsl_module *module;
  TRY(open_embedded(embedded, &module, error));
  return tsl_module_launch(module, NULL, arguments, count, workspace, workspace_bytes, stream, error);
}

tsl_status embedded_workspace(EmbeddedModule *embedded, const tsl_argument *arguments, int count,
                              size_t *bytes, tsl_error *error) {
  tsl_module *module;
  TRY(open_embedded(embedded, &module, error));
  return tsl_module_workspace_size(module, NULL, arguments, count, bytes, error);
}

static tsl_status scatter_shapes(Binding *binding, const tsl_argument *arguments, int count,
                                 tsl_shape *const *shapes) {
  TRY(bind_shapes(binding, arguments, count, false));
  EACH_ITEM (parameter, binding->plan->parameters) {
    tsl_shape *shape = parameter->facts.role == TSL_OUTPUT ? *shapes++ : NULL;
    if (!shape)
      continue;
    TRY(binding_call_shape(binding, parameter, shape));
  }
  return TSL_OK;
}

tsl_status embedded_shapes(EmbeddedModule *embedded, const tsl_argument *arguments, int count,
                           tsl_shape *const *shapes, tsl_error *error) {
  tsl_module *module;
  TRY(open_embedded(embedded, &module, error));
  Binding binding;
  BindingRoom room;
  tsl_status status = binding_begin(&binding, &room, &module->plan, error);
  if (status == TSL_OK)
    status = scatter_shapes(&binding, arguments, count, shapes);
  binding_end(&room);
  return attribute_failure(error, status, module->plan.name);
}

tsl_status embedded_preload(EmbeddedModule *modules, int count, tsl_error *error) {
  for (int k = 0; k < count; k++) {
    tsl_module *module;
    TRY(open_embedded(&modules[k], &module, error));
    TRY(tsl_module_preload(module, NULL, error));
  }
  return TSL_OK;
}

void embedded_unload(EmbeddedModule *modules, int count) {
  for (int k = 0; k < count; k++)
    tsl_module_free(atomic_exchange(&modules[k].module, NULL));
}
