// Runs chosen passes, for `tslc opt`.
#include "compiler/kernel_text.h"
#include "compiler/requests.h"
#include "passes/simplify/rewrites.h"

#include <string.h>

typedef struct {
  const char *const *names;
  int count;
  char **text;
} Selection;

static const ProgramPass *find_program_pass(const char *name) {
  for (int i = 0; i < program_pass_count; i++)
    if (!strcmp(program_passes[i].name, name))
      return &program_passes[i];
  return NULL;
}

// A pass below loop IR needs the decisions of all passes before it, so the pipeline runs up to it.
static const char *text_after(Call *call, Program *program, const Request *request, const char *pass) {
  PipelineRun run = {.call = call, .kept_pass = pass, .observer = {.typical_only = true}};
  run_pipeline(&run, program, request);
  return snapshots_text(call->context, run.snapshots);
}

static const char *run_on_kernels(Call *call, const Source *source, const Selection *selection) {
  Kernels kernels = kernels_parse(call->context, source);
  EACH (kernel, kernels)
    for (int i = 0; i < selection->count; i++)
      run_kernel_pass(call->context, *kernel,
                      tsl_pass_name(call_choose(call, "pass", selection->names[i], tsl_pass_name)));
  return kernels_text(call->context, kernels);
}

static const char *run_selection(Call *call, const Selection *selection) {
  Context *context = call->context;
  ChosenOp op = choose_op(call);
  if (!op.unit && is_kernel_text(context, op.sources.items[0]))
    return run_on_kernels(call, op.sources.items[0], selection);
  Program *program = lower_chosen_op(&op);
  const Request *request = list_requests(&op, program).items;
  for (int i = 0; i < selection->count; i++) {
    const char *name = tsl_pass_name(call_choose(call, "pass", selection->names[i], tsl_pass_name));
    const ProgramPass *pass = find_program_pass(name);
    if (!pass && i + 1 < selection->count)
      fail(context, (Place){0},
           "the pass %s runs together with all passes before it, so it must be named last", name);
    if (!pass)
      return text_after(call, program, request, name);
    pass->run(context, program, request);
    program_verify(context, program);
  }
  Text text = {.context = context};
  program_print(&text, program);
  return text_string(&text);
}

static void run_passes(Call *call, void *argument) {
  const Selection *selection = argument;
  call_require(call, selection->text, "text");
  if (selection->count > 0)
    call_require(call, selection->names, "passes");
  *selection->text = call_return_text(call, run_selection(call, selection));
}

tsl_status tsl_run_passes(const tsl_source *source, const tsl_options *options, const char *const *passes,
                          int count, char **text, tsl_error *error) {
  return call_run(source, options, run_passes, &(Selection){passes, count, text}, error);
}
