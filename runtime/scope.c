#include "runtime/scope.h"

#include "runtime/device.h"
#include "runtime/report.h"

static tsl_status find_current(ContextScope *scope, DriverContext **current, tsl_error *error) {
  DriverResult result = scope->driver->context_current(scope->driver, current, &scope->id);
  return check_driver(scope->driver, result, "find the current context", error);
}

static tsl_status push_context(ContextScope *scope, DriverContext *context, tsl_error *error) {
  Driver *driver = scope->driver;
  TRY(check_driver(driver, driver->context_push(driver, context), "make the context current", error));
  scope->pushed = true;
  tsl_status status = find_current(scope, &context, error);
  return status == TSL_OK ? TSL_OK : scope_leave(scope, status, error);
}

tsl_status scope_enter(ContextScope *scope, const tsl_device *device, tsl_error *error) {
  Driver *driver = device->driver;
  DriverContext *current = NULL;
  *scope = (ContextScope){.driver = driver};
  TRY(find_current(scope, &current, error));
  bool suits = current == device->context;
  if (!suits && current && device->follows_thread)
    TRY(check_driver(driver, driver->context_is_on(driver, device->ordinal, &suits), "find the current GPU",
                     error));
  return suits ? TSL_OK : push_context(scope, device->context, error);
}

tsl_status scope_enter_current(ContextScope *scope, Driver *driver, void *stream, DeviceAddress address,
                               tsl_error *error) {
  DriverContext *context = NULL;
  *scope = (ContextScope){.driver = driver};
  TRY(find_current(scope, &context, error));
  if (context)
    return TSL_OK;
  if (!driver->context_find)
    return REFUSE(error, TSL_ERROR_NO_DEVICE, "this thread has no current CUDA context");
  TRY(check_driver(driver, driver->context_find(driver, stream, address, &context), "find a context", error));
  return push_context(scope, context, error);
}

tsl_status scope_leave(ContextScope *scope, tsl_status status, tsl_error *error) {
  if (!scope->pushed)
    return status;
  DriverResult result = scope->driver->context_pop(scope->driver);
  return status != TSL_OK ? status
                          : check_driver(scope->driver, result, "restore the current context", error);
}

Driver *driver_retain(Driver *driver) {
  atomic_fetch_add(&driver->references, 1);
  return driver;
}

void driver_release(Driver *driver) {
  if (driver && atomic_fetch_sub(&driver->references, 1) == 1)
    driver->destroy(driver);
}
