// The boundary of the public API. Each call gets a context of its own, so handles stay unchanged and may be
// shared between threads; whatever unwinds becomes a status and a message here.
#ifndef TESSEL_COMPILER_CALL_H
#define TESSEL_COMPILER_CALL_H

#include "compiler/options.h"
#include "compiler/worker.h"

typedef struct {
  Context *context;
  const tsl_source *source;
  const tsl_options *options; // never NULL
  tsl_status fault;           // what a user error means at this point; at first TSL_ERROR_SOURCE
  bool keeps_context;         // set by work that returns a handle, which then owns the context
  Worker *worker;
} Call;

tsl_status call_run(const tsl_source *source, const tsl_options *options, void (*work)(Call *, void *),
                    void *argument, tsl_error *error);

// Tells the options' handler, if there is one, of a pass that has ended.
void call_report_pass(const Call *call, const char *pass, double seconds, const char *ir);
// Tells it of the diagnostics so far, if there are any. It does not unwind.
void call_report_warnings(const Call *call);
// Unwinds with the message of a runtime call unless its status is TSL_OK.
void call_check(Call *call, tsl_status status, const tsl_error *error);
// Unwinds for a caller's mistake, unless `value` is set.
void call_require(Call *call, const void *value, const char *name);
// The position of `name` in a list that ends with NULL. Unwinds with the list if it is absent.
int call_choose(Call *call, const char *what, const char *name, const char *(*listed)(int));
// A copy for the caller, who frees it with tsl_text_free.
char *call_return_text(Call *call, const char *text);

#endif
