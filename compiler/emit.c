// The text of each stage of a compilation.
#include "codegen/llvm.h"
#include "compiler/kernel_text.h"
#include "compiler/requests.h"
#include "ir/loop/tsl.h"
#include "ir/loop/updates.h"
#include "passes/gradient/gradient.h"

#include <string.h>

typedef enum {
  FORM_LOOP,
  FORM_TILE,
  FORM_MACHINE,
  FORM_LLVM,
  FORM_PTX,
  FORM_SCHEDULE,
  FORM_TSL,
  FORM_TRAINING,
  FORM_COUNT
} EmittedForm;

static const struct {
  const char *name;
  const char *last_pass; // of an IR
} forms[FORM_COUNT] = {{"loop", NULL}, {"tile", "tile"},   {"machine", "allocate"}, {"llvm", "generate"},
                       {"ptx", NULL},  {"schedule", NULL}, {"tsl", NULL},           {"training", NULL}};

static const char *form_name(int index) {
  return index < FORM_COUNT ? forms[index].name : NULL;
}

static const char *program_text(Context *context, Program *program, EmittedForm form) {
  Text text = {.context = context};
  if (form == FORM_TSL) {
    expand_copies(context, program);
    copy_replaced_versions(context, program);
  }
  (form == FORM_TSL ? program_print_tsl : program_print)(&text, program);
  return text_string(&text);
}

static bool has_name(Names names, const char *wanted) {
  EACH (name, names)
    if (!strcmp(*name, wanted))
      return true;
  return false;
}

static const char *ptx_text(Context *context, const Build *build) {
  Names names = {0}, modules = {0};
  EACH (variant, build->variants) {
    EACH (launch, (*variant)->launches) {
      if (!(*launch)->ptx || has_name(names, (*launch)->name))
        continue;
      PUSH(context, names, (*launch)->name);
      PUSH(context, modules, (*launch)->ptx);
    }
  }
  return modules.count ? join_ptx(context, modules.items, modules.count) : "";
}

static const char *training_text(const ChosenOp *op) {
  Context *context = op->call->context;
  if (!op->unit)
    fail(context, (Place){0}, "the form for training is made from TSL source, not from IR");
  Program *program = unit_lower_for_gradient(context, op->unit, op->entry, op->call->options->choices);
  Program *twin = unit_lower_for_gradient(context, op->unit, op->entry, op->call->options->choices);
  save_statistics(context, program, twin);
  return program_text(context, program, FORM_TSL);
}

static const char *resumed_text(Context *context, const Source *source, EmittedForm form) {
  Kernels kernels = kernels_parse(context, source);
  run_remaining_passes(context, kernels);
  return form == FORM_MACHINE ? kernels_text(context, kernels)
         : form == FORM_LLVM  ? kernels_llvm(context, kernels)
                              : kernels_ptx(context, kernels);
}

static const char *emitted_text(Call *call, EmittedForm form) {
  ChosenOp op = choose_op(call);
  if (form == FORM_TRAINING)
    return training_text(&op);
  bool follows_tiles = form == FORM_MACHINE || form == FORM_LLVM || form == FORM_PTX;
  if (follows_tiles && !op.unit && is_kernel_text(call->context, op.sources.items[0]))
    return resumed_text(call->context, op.sources.items[0], form);
  Program *program = lower_chosen_op(&op);
  if (form == FORM_LOOP || form == FORM_TSL)
    return program_text(call->context, program, form);
  PipelineRun run = {.call = call, .kept_pass = forms[form].last_pass};
  run.observer =
      (Observer){.typical_only = form != FORM_PTX, .skip_code = form != FORM_PTX && form != FORM_LLVM};
  const Compiled *compiled = run_pipeline(&run, program, list_requests(&op, program).items);
  if (form == FORM_PTX)
    return ptx_text(call->context, compiled->build);
  return form == FORM_SCHEDULE ? compiled->schedule : snapshots_text(call->context, run.snapshots);
}

typedef struct {
  const char *form;
  char **text;
} Emission;

static void emit(Call *call, void *argument) {
  const Emission *emission = argument;
  call_require(call, emission->text, "text");
  EmittedForm form = (EmittedForm)call_choose(call, "form", emission->form, form_name);
  *emission->text = call_return_text(call, emitted_text(call, form));
}

tsl_status tsl_emit(const tsl_source *source, const tsl_options *options, const char *form, char **text,
                    tsl_error *error) {
  return call_run(source, options, emit, &(Emission){form, text}, error);
}
