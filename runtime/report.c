#include "runtime/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void describe_failure(tsl_error *error, tsl_status status, const char *format, ...) {
  if (!error)
    return;
  va_list values;
  va_start(values, format);
  error->status = status;
  (void)vsnprintf(error->message, sizeof error->message, format, values);
  va_end(values);
}

void extend_failure(tsl_error *error, const char *format, ...) {
  if (!error)
    return;
  size_t length = strlen(error->message);
  va_list values;
  va_start(values, format);
  (void)vsnprintf(error->message + length, sizeof error->message - length, format, values);
  va_end(values);
}

tsl_status attribute_failure(tsl_error *error, tsl_status status, const char *subject) {
  if (status != TSL_OK && error) {
    char cause[sizeof error->message];
    memcpy(cause, error->message, strlen(error->message) + 1);
    describe_failure(error, status, "%.200s: %s", subject, cause);
  }
  return status;
}

tsl_status check_driver(Driver *driver, DriverResult result, const char *action, tsl_error *error) {
  if (result == DRIVER_SUCCESS)
    return TSL_OK;
  char cause[sizeof error->message] = "";
  driver->describe(driver, result, cause, sizeof cause);
  tsl_status status = TSL_ERROR_DRIVER;
  if (result == DRIVER_OUT_OF_MEMORY)
    status = TSL_ERROR_MEMORY;
  else if (result == DRIVER_NO_DEVICE || result == DRIVER_INVALID_DEVICE)
    status = TSL_ERROR_NO_DEVICE;
  return REFUSE(error, status, "cannot %s: %s", action, cause);
}
