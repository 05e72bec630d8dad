#include "compiler/requests.h"

#include "target/target.h"

#include <inttypes.h>
#include <string.h>

// Each is compiled, so the product of several lists must stay small.
enum { MOST_COMBINATIONS = 64 };

typedef VECTOR(int64_t) Integers;

const char *tsl_arch_name(int index) {
  return index < 0 ? NULL : target_name(index);
}

const char *tsl_card_name(int index) {
  return card_at(index) ? card_at(index)->name : NULL;
}

const char *tsl_card_of(const tsl_device_info *device) {
  const Card *card = card_of_device(device->name);
  return card ? card->name : NULL;
}

const char *tsl_pass_name(int index) {
  return index < 0 ? NULL : pass_name(index);
}

const char *tsl_switch_name(int index) {
  return index < 0 ? NULL : switch_name(index);
}

static const char *size_name(const Program *program, int size) {
  return program->sizes.items[size].symbol->symbol->name;
}

// The parameter whose first axes stand for `...`, or NULL.
static const Tensor *first_leading(const Program *program) {
  EACH (parameter, program->parameters)
    if ((*parameter)->leading_axes)
      return *parameter;
  return NULL;
}

// A size that is fixed may still be named, so that one list of typical sizes serves with and without -D.
static void check_typical(const ChosenOp *op, const Program *program, TypicalValue typical) {
  Context *context = op->call->context;
  if (typical.value < 0 || typical.value > SIZE_LIMIT)
    fail(context, (Place){0}, "the typical value of %s must be from 0 to %" PRId64 ", not %" PRId64,
         typical.size, SIZE_LIMIT, typical.value);
  if (!strcmp(typical.size, LEADING_AXES) && first_leading(program))
    return;
  Text names = {.context = context};
  for (int size = 0; size < program->sizes.count; size++) {
    if (!strcmp(size_name(program, size), typical.size))
      return;
    text_print(&names, "%s%s", size ? ", " : "", size_name(program, size));
  }
  Names declared = op->unit ? unit_signature(context, op->unit, op->entry).sizes : (Names){0};
  EACH (name, declared)
    if (!strcmp(*name, typical.size))
      return;
  report_error(context, (Place){0}, "%s has no size named %s to take a typical value", program->name,
               typical.size);
  if (names.length)
    report_note(context, (Place){0}, "its open sizes are %s", text_string(&names));
  stop(context);
}

static void add_once(Context *context, Integers *values, int64_t value) {
  EACH (known, *values)
    if (*known == value)
      return;
  PUSH(context, *values, value);
}

static Integers values_named(const ChosenOp *op, const char *size, const char *alias) {
  Context *context = op->call->context;
  Integers values = {0};
  EACH (typical, op->call->options->typical)
    if (!strcmp(typical->size, size) || !strcmp(typical->size, alias))
      add_once(context, &values, typical->value);
  if (!values.count && op->entry) {
    EACH (choice, op->entry->typical)
      for (int i = 0; i < choice->values.count && !strcmp(choice->name, size); i++)
        add_once(context, &values, choice->values.items[i]);
  }
  return values;
}

// Just -1 if there are none. Several leading axes with no values of their own take that of their product on
// the last, and 1 on the others.
static Integers typical_values(const ChosenOp *op, const Program *program, int size) {
  Context *context = op->call->context;
  const char *name = size_name(program, size);
  const Tensor *leading = first_leading(program);
  int axis = leading ? exprs_find(leading->shape, program->sizes.items[size].symbol) : -1;
  Integers values = values_named(op, name, name);
  if (axis >= 0 && axis < leading->leading_axes && (!values.count || leading->leading_axes == 1)) {
    const char *whole = op->unit ? unit_signature(context, op->unit, op->entry).leading_size : NULL;
    if (axis < leading->leading_axes - 1)
      PUSH(context, values, 1);
    else
      values = values_named(op, whole ? whole : name, LEADING_AXES);
  }
  if (!values.count)
    PUSH(context, values, -1);
  return values;
}

static int find_tensor(Context *context, const Program *program, const char *name) {
  for (int i = 0; i < program->parameters.count; i++)
    if (!strcmp(program->parameters.items[i]->name, name) &&
        program->parameters.items[i]->role != TENSOR_SCALAR)
      return i;
  fail(context, (Place){0}, "%s has no tensor named %s to take a layout", program->name, name);
}

static LayoutHint dense_layout(Context *context, const Typical *typical, const Tensor *tensor) {
  int rank = tensor->shape.count;
  int64_t shape[MAX_RANK];
  for (int axis = 0; axis < rank; axis++)
    shape[axis] = typical_value(context, typical, tensor->shape.items[axis]);
  tsl_layout layout =
      tsl_tensor_layout(&(tsl_tensor){.type = (tsl_type)tensor->type, .rank = rank, .shape = shape});
  return (LayoutHint){layout.inner_axis, layout.alignment};
}

static const LayoutHint *layout_hints(const Call *call, const Program *program, const Request *request) {
  Context *context = call->context;
  if (!call->options->layouts.count)
    return NULL;
  Typical typical = typical_sizes(context, program, request);
  LayoutHint *hints = NEW_ARRAY(context, LayoutHint, program->parameters.count);
  for (int i = 0; i < program->parameters.count; i++)
    hints[i] = dense_layout(context, &typical, program->parameters.items[i]);
  EACH (given, call->options->layouts) {
    int index = find_tensor(context, program, given->parameter),
        rank = program->parameters.items[index]->shape.count;
    LayoutHint hint = {given->layout.inner_axis, given->layout.alignment};
    if (hint.inner_axis < -1 || hint.inner_axis >= rank)
      fail(context, (Place){0}, "%s has rank %d, so its inner axis cannot be %d", given->parameter, rank,
           hint.inner_axis);
    if (hint.alignment < 1 || VECTOR_BYTES % hint.alignment)
      fail(context, (Place){0}, "the alignment of %s must be 1, 2, 4, 8 or 16, not %d", given->parameter,
           hint.alignment);
    hints[index] = hint;
  }
  return hints;
}

static Request request_for(Call *call, const Program *program, const Integers *values, const char *arch,
                           int combination) {
  int64_t *typical = NEW_ARRAY(call->context, int64_t, program->sizes.count);
  for (int size = 0; size < program->sizes.count; size++) {
    typical[size] = values[size].items[combination % values[size].count];
    combination /= values[size].count;
  }
  const tsl_options *options = call->options;
  Request request = {.arch = arch,
                     .card = card_for(arch, options->card)->name,
                     .typical = typical,
                     .list_items = options->list_items,
                     .schedule = options->schedule.text ? &options->schedule : NULL};
  EACH (name, options->disabled)
    PUSH(call->context, request.disabled,
         tsl_switch_name(call_choose(call, "optimisation or capability", *name, tsl_switch_name)));
  request.layouts = layout_hints(call, program, &request);
  return request;
}

Requests list_requests(const ChosenOp *op, const Program *program) {
  Call *call = op->call;
  EACH (typical, call->options->typical)
    check_typical(op, program, *typical);
  Integers *values = NEW_ARRAY(call->context, Integers, program->sizes.count);
  int64_t combinations = 1;
  for (int size = 0; size < program->sizes.count; size++) {
    values[size] = typical_values(op, program, size);
    combinations *= values[size].count;
    if (combinations > MOST_COMBINATIONS)
      fail(call->context, (Place){0}, "the typical sizes of %s make more than %d combinations; name fewer",
           program->name, MOST_COMBINATIONS);
  }
  Names archs = call->options->archs;
  const char *card = call->options->card;
  const char *usual = card_at(card ? call_choose(call, "card", card, tsl_card_name) : 0)->arch;
  Requests requests = {0};
  for (int i = 0; i < larger(archs.count, 1); i++) {
    const char *arch =
        archs.count ? tsl_arch_name(call_choose(call, "arch", archs.items[i], tsl_arch_name)) : usual;
    for (int combination = 0; combination < combinations; combination++)
      PUSH(call->context, requests, request_for(call, program, values, arch, combination));
  }
  return requests;
}

const char *snapshots_text(Context *context, Snapshots snapshots) {
  Text text = {.context = context};
  EACH (snapshot, snapshots)
    text_print(&text, "%s%s", text.length ? "\n" : "", snapshot->text);
  return text_string(&text);
}

static bool is_kept(const PipelineRun *run, const char *pass) {
  return run->keeps_all_text || (run->kept_pass && !strcmp(run->kept_pass, pass));
}

static bool is_text_wanted(void *state, const char *pass, Level level) {
  (void)level;
  const PipelineRun *run = state;
  return is_kept(run, pass) || (run->call->options->on_pass && run->call->options->wants_ir);
}

static void after_pass(void *state, const char *pass, Level level, const char *kernel, const char *text,
                       double seconds) {
  PipelineRun *run = state;
  if (text && is_kept(run, pass))
    PUSH(run->call->context, run->snapshots, (Snapshot){pass, kernel, text, level});
  call_report_pass(run->call, pass, seconds, text);
}

Compiled *run_pipeline(PipelineRun *run, Program *program, const Request *request) {
  run->observer.wants_text = is_text_wanted;
  run->observer.after_pass = after_pass;
  run->observer.state = run;
  return compile_program(run->call->context, program, request, &run->observer);
}
