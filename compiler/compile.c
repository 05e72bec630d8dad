// From a source to a module, by way of the cache.
#include "codegen/plan.h"
#include "compiler/cache.h"
#include "compiler/requests.h"
#include "compiler/warnings.h"

#include <inttypes.h>
#include <stdlib.h>

static tsl_module *make_module(Call *call, const Program *program, Build *const *builds, int count) {
  size_t size;
  const void *bytes = encode_module(call->context, program, builds, count, &size);
  tsl_module *module = NULL;
  tsl_error error;
  call_check(call, tsl_module_load(bytes, size, &module, &error), &error);
  return module;
}

static void print_request(Text *key, const Program *program, const Request *request) {
  text_print(key, "arch %s %s\ntypical", request->arch, request->card);
  for (int size = 0; size < program->sizes.count; size++)
    text_print(key, " %" PRId64, request->typical[size]);
  text_print(key, "\nlayouts");
  for (int i = 0; request->layouts && i < program->parameters.count; i++)
    text_print(key, " %d/%d", request->layouts[i].inner_axis, request->layouts[i].alignment);
  text_print(key, "\nlists %d\ndisabled", request->list_items);
  EACH (name, request->disabled)
    text_print(key, " %s", *name);
  if (request->schedule)
    text_print(key, "\nschedule %zu\n%s", request->schedule->length, request->schedule->text);
  text_print(key, "\n");
}

// The printed program holds all that the pipeline and the module see of the source, its imports and the
// settings. So editing a comment, or another op in the file, does not spoil an entry.
static const char *cache_key(Context *context, const Program *program, Requests requests) {
  Text key = {.context = context};
  program_print(&key, program);
  EACH (request, requests)
    print_request(&key, program, request);
  return text_string(&key);
}

static void release_entry(void *argument) {
  CacheEntry *entry = argument;
  tsl_module_free(entry->module);
  free(entry->warnings);
}

// Returns the warnings.
static const char *compile_anew(const ChosenOp *op, const Program *program, Requests requests,
                                tsl_module **module) {
  Call *call = op->call;
  Text warnings = {.context = call->context};
  VECTOR(Build *) builds = {0};
  EACH (request, requests) {
    const Compiled *compiled = run_pipeline(&(PipelineRun){.call = call}, lower_chosen_op(op), request);
    PUSH(call->context, builds, compiled->build);
    list_warnings(&warnings, program, request, compiled);
  }
  *module = make_module(call, program, builds.items, builds.count);
  return text_string(&warnings);
}

static void compile(Call *call, void *argument) {
  tsl_module **module = argument;
  call_require(call, module, "module");
  ChosenOp op = choose_op(call);
  const Program *program = lower_chosen_op(&op);
  Requests requests = list_requests(&op, program);
  const char *key = call->options->skips_cache ? NULL : cache_key(call->context, program, requests);
  CacheEntry *held = NEW(call->context, CacheEntry); // until nothing can unwind
  context_on_destroy(call->context, release_entry, held);
  if (key && !call->options->on_pass)
    *held = cache_get(key);
  bool is_new = !held->module;
  const char *warnings = is_new ? compile_anew(&op, program, requests, &held->module) : held->warnings;
  if (key && is_new)
    cache_put(key, held->module, warnings);
  report_warnings(call->context, program, warnings);
  call_report_warnings(call);
  *module = held->module;
  held->module = NULL;
}

tsl_status tsl_compile(const tsl_source *source, const tsl_options *options, tsl_module **module,
                       tsl_error *error) {
  return call_run(source, options, compile, module, error);
}

static void compile_signature(Call *call, void *argument) {
  tsl_module **module = argument;
  call_require(call, module, "module");
  ChosenOp op = choose_op(call);
  *module = make_module(call, lower_chosen_op(&op), NULL, 0);
}

tsl_status tsl_compile_signature(const tsl_source *source, const tsl_options *options, tsl_module **module,
                                 tsl_error *error) {
  return call_run(source, options, compile_signature, module, error);
}
