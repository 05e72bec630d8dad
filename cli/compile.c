// The commands that need no device: check, compile, explain and opt.
#include "cli/claims.h"
#include "cli/file.h"

#include <stdio.h>
#include <string.h>

static void write_text(Invocation *call, const char *text) {
  write_file(call->context, call->flags.output, text, strlen(text));
}

void command_check(Invocation *call) {
  if (!call->flags.files.count)
    usage_error(call, "check needs a file");
  tsl_options *options = options_from_flags(call);
  // The diagnostics are printed as they come, so that one bad file does not hide the next.
  EACH (path, call->flags.files) {
    tsl_source *source = NULL;
    tsl_status status = tsl_source_load_file(*path, options, &source, NULL);
    if (status == TSL_OK)
      status = tsl_source_check(source, options, NULL);
    tsl_source_free(source);
    if (status != TSL_OK && call->status != EXIT_BUG)
      call->status = status == TSL_ERROR_INTERNAL ? EXIT_BUG : EXIT_FAULT;
  }
}

static void write_module(Invocation *call, const tsl_source *source, const tsl_options *options) {
  tsl_module *module = compile_module(call, source, options);
  size_t size;
  const void *bytes = tsl_module_bytes(module, &size);
  write_file(call->context, call->flags.output, bytes, size);
}

void command_compile(Invocation *call) {
  const char *path = only_file(call), *form = call->flags.emit ? call->flags.emit : "module";
  require_choice(call, "--emit", form,
                 (const char *[]){"loop", "tile", "machine", "llvm", "ptx", "schedule", "tsl", "training",
                                  "module", NULL});
  bool is_module = !strcmp(form, "module");
  if (is_module && !call->flags.output)
    usage_error(call, "a module is not text; name its file with -o PATH.tslm, or choose a form with --emit");
  tsl_options *options = options_from_flags(call);
  tsl_source *source = load_source(call, path, options);
  claim_output(call, call->flags.output, "the result");
  default_to_gpu(call, options);
  if (is_module) {
    write_module(call, source, options);
    return;
  }
  char *text = NULL;
  tsl_error error;
  check(call, tsl_emit(source, options, form, &text, &error), &error);
  write_text(call, keep_text(call, text));
}

void command_explain(Invocation *call) {
  const char *path = only_file(call);
  if (call->flags.json && call->flags.html)
    usage_error(call, "choose one of --json and --html");
  tsl_options *options = options_from_flags(call);
  tsl_source *source = load_source(call, path, options);
  claim_output(call, call->flags.output, "the result");
  default_to_gpu(call, options);
  write_text(call, explain(call, source, options,
                           call->flags.json   ? "json"
                           : call->flags.html ? "html"
                                              : "text"));
}

static void print_list(const char *title, const char *(*listed)(int)) {
  puts(title);
  for (int i = 0; listed(i); i++)
    printf("  %s\n", listed(i));
}

void command_opt(Invocation *call) {
  if (call->flags.list) {
    print_list("passes, in order:", tsl_pass_name);
    print_list("--disable accepts:", tsl_switch_name);
    return;
  }
  const char *path = only_file(call);
  tsl_options *options = options_from_flags(call);
  tsl_source *source = load_source(call, path, options);
  claim_output(call, call->flags.output, "the result");
  char *text = NULL;
  tsl_error error;
  check(call,
        tsl_run_passes(source, options, call->flags.passes.items, call->flags.passes.count, &text, &error),
        &error);
  write_text(call, keep_text(call, text));
}
