// Fills in a caller's tsl_error. Each function accepts NULL for it, and returns the status that it recorded.
#ifndef TESSEL_RUNTIME_REPORT_H
#define TESSEL_RUNTIME_REPORT_H

#include "runtime/driver.h"
#include "tessel/tensor.h"

// Returns from the calling function if `call` fails.
#define TRY(call)                                                                                            \
  do {                                                                                                       \
    tsl_status tried_status = (call);                                                                        \
    if (tried_status != TSL_OK)                                                                              \
      return tried_status;                                                                                   \
  } while (0)

// A macro, so that compilers and analysers see that the result is the status given.
#define REFUSE(error, status, ...) (describe_failure(error, status, __VA_ARGS__), status)

void describe_failure(tsl_error *error, tsl_status status, const char *format, ...)
    __attribute__((cold, format(printf, 3, 4)));
// These add to the end and to the start of a message that is already there.
void extend_failure(tsl_error *error, const char *format, ...) __attribute__((cold, format(printf, 2, 3)));
tsl_status attribute_failure(tsl_error *error, tsl_status status, const char *subject);
// Success gives TSL_OK. `action` completes "cannot ...".
tsl_status check_driver(Driver *driver, DriverResult result, const char *action, tsl_error *error);

#endif
