#include "tessel/library.h"

#include "codegen/library.h"
#include "compiler/call.h"

#include <stdlib.h>

typedef struct {
  const char *name;
  const tsl_module *const *modules;
  int count;
  char **header, **source;
} Generation;

static void generate(Call *call, void *argument) {
  Generation *job = argument;
  call_require(call, job->name, "name");
  call_require(call, job->header, "header");
  call_require(call, job->source, "source");
  for (int k = 0; k < job->count; k++)
    call_require(call, job->modules ? job->modules[k] : NULL, "modules");
  call->fault = TSL_ERROR_ARGUMENT;
  Library library = library_create(call->context, job->name, job->modules, job->count);
  *job->header = call_return_text(call, library_header(&library));
  *job->source = call_return_text(call, library_source(&library));
}

tsl_status tsl_library_generate(const char *name, const tsl_module *const *modules, int count, char **header,
                                char **source, tsl_error *error) {
  if (header && source)
    *header = *source = NULL;
  Generation job = {name, modules, count, header, source};
  tsl_status status = call_run(NULL, NULL, generate, &job, error);
  if (status != TSL_OK && header && source) {
    free(*header);
    *header = NULL;
  }
  return status;
}
