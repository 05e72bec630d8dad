// The public functions that load, save and describe a module. None of them needs a device.
#include "runtime/binding.h"
#include "runtime/file.h"
#include "runtime/module.h"
#include "runtime/report.h"
#include "support/number.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Static_assert((int)TSL_BOOL == (int)TYPE_BOOL && TSL_F8E8M0 + 1 == TYPE_COUNT, "tsl_type must mirror Type");
_Static_assert(_Alignof(max_align_t) >= FORMAT_ALIGNMENT, "malloc must align a module's bytes");

const char *tsl_type_name(tsl_type type) {
  return (unsigned)type < TYPE_COUNT ? type_name((Type)type) : "unknown";
}

int tsl_type_bits(tsl_type type) {
  return (unsigned)type < TYPE_COUNT ? type_bits((Type)type) : 0;
}

const char *tsl_type_dtype(tsl_type type) {
  return (unsigned)type < TYPE_COUNT ? type_info((Type)type)->dtype : NULL;
}

int tsl_type_dlpack_code(tsl_type type) {
  for (int code = 0; code <= UINT8_MAX && type != TSL_UNKNOWN_TYPE; code++)
    if (tsl_type_from_dlpack(code, tsl_type_bits(type), 1) == type)
      return code;
  return -1;
}

static tsl_status adopt_bytes(void *bytes, size_t size, tsl_module **module, tsl_error *error) {
  tsl_status status = module_create(bytes, size, module, error);
  if (status == TSL_OK)
    (*module)->owned_bytes = bytes;
  else
    free(bytes);
  return status;
}

tsl_status tsl_module_load(const void *bytes, size_t size, tsl_module **module, tsl_error *error) {
  *module = NULL;
  void *copy = malloc(size ? size : 1);
  if (!copy)
    return REFUSE(error, TSL_ERROR_MEMORY, "out of memory");
  if (bytes)
    memcpy(copy, bytes, size);
  return adopt_bytes(copy, bytes ? size : 0, module, error);
}

static tsl_status refuse_file(const char *action, const char *path, int failure, tsl_error *error) {
  char cause[128];
  return REFUSE(error, TSL_ERROR_FILE, "cannot %s %s: %s", action, path,
                strerror_r(failure, cause, sizeof cause));
}

tsl_status tsl_module_load_file(const char *path, tsl_module **module, tsl_error *error) {
  char *bytes;
  size_t size;
  *module = NULL;
  int failure = read_whole_file(path, &bytes, &size);
  if (failure)
    return refuse_file("read", path, failure, error);
  return attribute_failure(error, adopt_bytes(bytes, size, module, error), path);
}

tsl_status tsl_module_save_file(const tsl_module *module, const char *path, tsl_error *error) {
  int failure = replace_contents(path, module->bytes, module->size);
  return failure ? refuse_file("write", path, failure, error) : TSL_OK;
}

const void *tsl_module_bytes(const tsl_module *module, size_t *size) {
  *size = module->size;
  return module->bytes;
}

const char *tsl_module_name(const tsl_module *module) {
  return module->plan.name;
}

int tsl_module_parameter_count(const tsl_module *module) {
  return module->plan.parameters.count;
}

const tsl_parameter *tsl_module_parameter(const tsl_module *module, int index) {
  return index >= 0 && index < module->plan.parameters.count ? &module->plan.parameters.items[index].facts
                                                             : NULL;
}

int tsl_module_size_count(const tsl_module *module) {
  return module->plan.sizes.count;
}

const tsl_size *tsl_module_size(const tsl_module *module, int index) {
  return index >= 0 && index < module->plan.sizes.count ? &module->plan.sizes.items[index].facts : NULL;
}

bool tsl_module_uses_workspace(const tsl_module *module) {
  return module->plan.buffers > 0;
}

static tsl_status shape_from_sizes(Binding *binding, int index, const int64_t *sizes, tsl_shape *shape) {
  const Plan *plan = binding->plan;
  if (index < 0 || index >= plan->parameters.count)
    return REFUSE(binding->error, TSL_ERROR_ARGUMENT, "there is no parameter %d", index);
  for (int32_t k = 0; k < plan->sizes.count; k++) {
    if ((uint64_t)sizes[k] > (uint64_t)EXTENT_LIMIT)
      return REFUSE(binding->error, TSL_ERROR_ARGUMENT,
                    "%s is %" PRId64 ", but a size must be from 0 to 2^40", plan->sizes.items[k].facts.name,
                    sizes[k]);
    binding->evaluator.values[SLOT_FIRST_SIZE + k] = sizes[k];
  }
  shape->rank = plan->parameters.items[index].facts.rank;
  return binding_evaluate_shape(binding, &plan->parameters.items[index], shape->extents);
}

tsl_status tsl_module_parameter_shape(const tsl_module *module, int index, const int64_t *sizes,
                                      tsl_shape *shape, tsl_error *error) {
  Binding binding;
  BindingRoom room;
  tsl_status status = binding_begin(&binding, &room, &module->plan, error);
  if (status == TSL_OK)
    status = shape_from_sizes(&binding, index, sizes, shape);
  binding_end(&room);
  return attribute_failure(error, status, module->plan.name);
}

tsl_status tsl_module_leading_axes(const tsl_module *module, const tsl_argument *arguments, int count,
                                   tsl_shape *walked, tsl_error *error) {
  if (!module || !arguments || !walked || count != module->plan.parameters.count)
    return REFUSE(error, TSL_ERROR_ARGUMENT,
                  "expected a module, an argument for each parameter, and a shape to fill");
  CallAxes axes;
  tsl_status status = call_axes_find(&axes, module->plan.parameters.items, arguments, count, true, error);
  if (status != TSL_OK)
    return attribute_failure(error, status, module->plan.name);
  walked->rank = axes.first < 0 ? 0 : call_axes_fewest(&axes);
  call_axes_join(&axes, walked->rank, NULL, walked->extents, NULL);
  return TSL_OK;
}
