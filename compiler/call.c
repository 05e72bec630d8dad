#include "compiler/call.h"

#include "support/poll.h"
#include "support/scratch.h"

#include <stdlib.h>
#include <string.h>

#define PLACELESS_PREFIX "tslc: error: "

typedef struct {
  Call call;
  void (*work)(Call *, void *);
  void *argument;
  tsl_error *error;
  tsl_status status;
} Attempt;

// What a handler is to be told.
typedef struct {
  const tsl_options *options;
  const char *pass, *text;
  double seconds;
} News;

static void tell_diagnostics(void *argument) {
  const News *news = argument;
  news->options->on_diagnostics(news->options->diagnostics_state, news->text);
}

static void tell_pass(void *argument) {
  const News *news = argument;
  news->options->on_pass(news->options->pass_state, news->pass, news->seconds, news->text);
}

void call_report_pass(const Call *call, const char *pass, double seconds, const char *ir) {
  if (call->options->on_pass)
    worker_ask_caller(call->worker, tell_pass,
                      &(News){call->options, pass, call->options->wants_ir ? ir : NULL, seconds});
}

void call_report_warnings(const Call *call) {
  const tsl_options *options = call->options;
  const char *text = options->on_diagnostics ? diagnostics_text(call->context, options->colour) : "";
  if (*text)
    worker_ask_caller(call->worker, tell_diagnostics, &(News){options, .text = text});
}

static bool should_stop(void *call) {
  worker_pause();
  return ((const Call *)call)->options->is_interrupted;
}

static void attempt_work(Context *context, void *argument) {
  Attempt *attempt = argument;
  if (attempt->call.options->outcome != OUTCOME_OK) {
    attempt->call.fault = TSL_ERROR_MEMORY;
    fail(context, (Place){0}, "out of memory while setting an option");
  }
  if (attempt->call.options->is_interrupted)
    stop(context);
  context_watch(context, should_stop, &attempt->call);
  context_spread_by(context, worker_spread);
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
  bool is_interrupted = status == TSL_ERROR_INTERRUPTED;
  bool has_diagnostics = !is_interrupted && call->context && error_count(call->context);
  const char *cause = is_interrupted ? PLACELESS_PREFIX "interrupted\n" : PLACELESS_PREFIX "out of memory\n";
  const tsl_options *options = call->options;
  if (options->on_diagnostics)
    worker_ask_caller(
        call->worker, tell_diagnostics,
        &(News){options, .text = has_diagnostics ? diagnostics_text(call->context, options->colour) : cause});
  if (!error)
    return status;
  const char *text = has_diagnostics ? diagnostics_text(call->context, false) : cause;
  if (!strncmp(text, PLACELESS_PREFIX, strlen(PLACELESS_PREFIX)))
    text += strlen(PLACELESS_PREFIX);
  *error = (tsl_error){.status = status};
  memcpy(error->message, text, fitting_length(text, sizeof error->message - 1));
  return status;
}

static tsl_status status_of(const Call *call, Outcome outcome) {
  if (call->options->is_interrupted)
    return TSL_ERROR_INTERRUPTED;
  return outcome == OUTCOME_USER_ERROR ? call->fault
         : outcome == OUTCOME_BUG      ? TSL_ERROR_INTERNAL
                                       : TSL_ERROR_MEMORY;
}

static void run_attempt(Worker *worker, void *argument) {
  Attempt *attempt = argument;
  Call *call = &attempt->call;
  call->worker = worker;
  call->context = context_create();
  Outcome outcome = OUTCOME_OUT_OF_MEMORY;
  if (call->context) {
    outcome = context_try(call->context, attempt_work, attempt);
    context_watch(call->context, NULL, NULL);
  }
  if (outcome != OUTCOME_OK)
    attempt->status = report(call, status_of(call, outcome), attempt->error);
  if (outcome != OUTCOME_OK || !call->keeps_context)
    context_destroy(call->context);
}

tsl_status call_run(const tsl_source *source, const tsl_options *options, void (*work)(Call *, void *),
                    void *argument, tsl_error *error) {
  static const tsl_options defaults = {0};
  Call call = {.source = source, .options = options ? options : &defaults, .fault = TSL_ERROR_SOURCE};
  Attempt attempt = {call, work, argument, error, TSL_OK};
  worker_run(run_attempt, &attempt);
  return attempt.status;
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
