#include "compiler/call.h"

#include <stdlib.h>
#include <string.h>

#define PLACELESS_PREFIX "tslc: error: "

typedef struct {
  Call call;
  void (*work)(Call *, void *);
  void *argument;
} Attempt;

static void attempt_work(Context *context, void *argument) {
  Attempt *attempt = argument;
  if (attempt->call.options->outcome != OUTCOME_OK) {
    attempt->call.fault = TSL_ERROR_MEMORY;
    fail(context, (Place){0}, "out of memory while setting an option");
  }
  attempt->work(&attempt->call, attempt->argument);
}

// Keeps whole lines where it can, and never half a character.
static size_t fitting_length(const char *text, size_t room) {
  size_t length = strlen(text);
  if (length > room) {
    const char *line_end = memrchr(text, '\n', room);
    length = line_end ? (size_t)(line_end - text) : room;
    while (length && ((unsigned char)text[length] & 0xC0) == 0x80)
      length--;
  }
  return length - (length && text[length - 1] == '\n');
}

static tsl_status report(const Call *call, tsl_status status, tsl_error *error) {
  bool has_diagnostics = call->context && error_count(call->context);
  const char *no_memory = PLACELESS_PREFIX "out of memory\n";
  const tsl_options *options = call->options;
  if (options->on_diagnostics)
    options->on_diagnostics(options->diagnostics_state,
                            has_diagnostics ? diagnostics_text(call->context, options->colour) : no_memory);
  if (!error)
    return status;
  const char *text = has_diagnostics ? diagnostics_text(call->context, false) : no_memory;
  if (!strncmp(text, PLACELESS_PREFIX, strlen(PLACELESS_PREFIX)))
    text += strlen(PLACELESS_PREFIX);
  *error = (tsl_error){.status = status};
  memcpy(error->message, text, fitting_length(text, sizeof error->message - 1));
  return status;
}

tsl_status call_run(const tsl_source *source, const tsl_options *options, void (*work)(Call *, void *),
                    void *argument, tsl_error *error) {
  static const tsl_options defaults = {0};
  Attempt attempt = {
      {context_create(), source, options ? options : &defaults, TSL_ERROR_SOURCE, false}, work, argument};
  Call *call = &attempt.call;
  Outcome outcome =
      call->context ? context_try(call->context, attempt_work, &attempt) : OUTCOME_OUT_OF_MEMORY;
  tsl_status status = TSL_OK;
  if (outcome != OUTCOME_OK)
    status = report(call,
                    outcome == OUTCOME_USER_ERROR ? call->fault
                    : outcome == OUTCOME_BUG      ? TSL_ERROR_INTERNAL
                                                  : TSL_ERROR_MEMORY,
                    error);
  if (status != TSL_OK || !call->keeps_context)
    context_destroy(call->context);
  return status;
}

void call_check(Call *call, tsl_status status, const tsl_error *error) {
  if (status == TSL_OK)
    return;
  call->fault = status;
  fail(call->context, (Place){0}, "%s", error->message);
}

void call_require(Call *call, const void *value, const char *name) {
  if (value)
    return;
  call->fault = TSL_ERROR_ARGUMENT;
  fail(call->context, (Place){0}, "`%s` must not be NULL", name);
}

int call_choose(Call *call, const char *what, const char *name, const char *(*listed)(int)) {
  call_require(call, name, what);
  Text list = {.context = call->context};
  for (int i = 0; listed(i); i++) {
    if (!strcmp(listed(i), name))
      return i;
    text_print(&list, "%s%s", !i ? "" : listed(i + 1) ? ", " : " or ", listed(i));
  }
  call->fault = TSL_ERROR_ARGUMENT;
  fail(call->context, (Place){0}, "there is no %s named '%s'; choose %s", what, name, text_string(&list));
}

char *call_return_text(Call *call, const char *text) {
  char *copy = strdup(text);
  if (copy)
    return copy;
  call->fault = TSL_ERROR_MEMORY;
  fail(call->context, (Place){0}, "out of memory");
}

void tsl_text_free(char *text) {
  free(text);
}

const char *tsl_version(void) {
  return TESSEL_VERSION;
}
