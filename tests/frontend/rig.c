#include "tests/frontend/rig.h"

#include "ir/loop/tsl.h"
#include "passes/gradient/gradient.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static Context *current;

static void destroy_current(void) {
  context_destroy(current);
}

Context *test_context(void) {
  if (current)
    context_destroy(current);
  else
    ck_assert(!atexit(destroy_current));
  current = context_create();
  return current;
}

static FixedSettings parse_choices(Context *context, const char *text) {
  FixedSettings choices = {0};
  for (text += strspn(text, " "); *text; text += strspn(text, " ")) {
    int name = (int)strcspn(text, "="), whole = (int)strcspn(text, " ");
    PUSH(context, choices,
         (FixedSetting){format_string(context, "%.*s", name, text),
                        format_string(context, "%.*s", whole - name - 1, text + name + 1)});
    text += whole;
  }
  return choices;
}

typedef struct {
  const char *source, *op, *choices;
  bool checks;
  Unit *unit;
  Program *program;
} Job;

static void run_job(Context *context, void *argument) {
  Job *job = argument;
  LoadOptions options = {.differentiate = differentiate_program};
  PUSH(context, options.include_paths, format_string(context, "%s/examples", source_folder()));
  job->unit = unit_load_text(context, "test.tsl", job->source, strlen(job->source), options);
  if (job->checks)
    unit_check(context, job->unit);
  if (!job->op)
    return;
  job->program = unit_lower(context, job->unit, unit_entry(context, job->unit, job->op),
                            parse_choices(context, job->choices));
  program_verify(context, job->program);
}

static Job finished(Context *context, Job job) {
  Outcome outcome = context_try(context, run_job, &job);
  ck_assert_msg(outcome == OUTCOME_OK, "%.1500s\n%.1500s", job.source, diagnostics_text(context, false));
  return job;
}

Unit *load_source(Context *context, const char *source) {
  return finished(context, (Job){.source = source, .checks = true}).unit;
}

Program *lower_source(Context *context, const char *source, const char *op, const char *choices) {
  return finished(context, (Job){.source = source, .op = op, .choices = choices}).program;
}

const char *refusal_of(Context *context, const char *source, const char *op, const char *choices) {
  Job job = {.source = source, .op = op, .choices = choices, .checks = !op};
  Outcome outcome = context_try(context, run_job, &job);
  const char *text = diagnostics_text(context, false);
  ck_assert_msg(outcome == OUTCOME_USER_ERROR, "not refused: %.1500s\n%.1500s", source, text);
  return text;
}

void expect_words(const char *text, const char *words) {
  ck_assert_msg(strstr(text, words), "expected \"%s\" in:\n%.3000s", words, text);
}

double element(const HostTensor *tensor, int64_t position) {
  Value value = host_tensor_load(tensor, position);
  return type_kind(tensor->type) == KIND_FLOAT ? value.real : (double)value.integer;
}

void set_element(const HostTensor *tensor, int64_t position, double value) {
  host_tensor_store(tensor, position, KIND_FLOAT, (Value){.real = value});
}

HostTensor *argument_named(Run run, const char *name) {
  for (int i = 0; i < run.program->parameters.count; i++) {
    if (!strcmp(run.program->parameters.items[i]->name, name))
      return &run.arguments[i];
  }
  return NULL;
}

static void fill(const HostTensor *tensor, const Tensor *parameter) {
  uint64_t state = 1;
  for (const char *letter = parameter->name; *letter; letter++)
    state = state * 131 + (unsigned char)*letter;
  for (int64_t i = 0; i < host_tensor_count(tensor); i++) {
    state = (state ^ (state >> 29)) * 6364136223846793005U + 1442695040888963407U;
    double uniform = (double)(state >> 11) / 0x1p53, sign = (state >> 10) & 1 ? -1 : 1;
    Kind kind = type_kind(parameter->type);
    set_element(tensor, i,
                kind == KIND_FLOAT ? sign * (0.25 + uniform) : floor(uniform * (kind == KIND_BOOL ? 2 : 3)));
  }
}

static int64_t *size_values(Context *context, const Program *program, const char *text) {
  FixedSettings choices = parse_choices(context, text);
  int64_t *values = NEW_ARRAY(context, int64_t, program->sizes.count + 1);
  for (int i = 0; i < program->sizes.count; i++) {
    values[i] = 3;
    EACH (choice, choices) {
      if (!strcmp(choice->name, program->sizes.items[i].symbol->symbol->name))
        values[i] = strtoll(choice->value, NULL, 10);
    }
  }
  return values;
}

Run prepare_run(Context *context, const Program *program, const char *sizes, const Run *earlier) {
  Run run = {program, NEW_ARRAY(context, HostTensor, program->parameters.count)};
  const int64_t *values = size_values(context, program, sizes);
  for (int i = 0; i < program->parameters.count; i++) {
    const Tensor *parameter = program->parameters.items[i];
    const HostTensor *shared =
        earlier && parameter->role != TENSOR_OUTPUT ? argument_named(*earlier, parameter->name) : NULL;
    HostTensor like = host_tensor_for(context, program, values, parameter);
    Type type = type_kind(parameter->type) == KIND_FLOAT ? TYPE_F64 : TYPE_I64;
    run.arguments[i] = shared ? *shared : host_tensor_create(context, type, like.rank, like.shape);
    if (shared || parameter->role == TENSOR_OUTPUT)
      continue;
    fill(&run.arguments[i], parameter);
    if (parameter->fallback)
      host_tensor_store(&run.arguments[i], 0, parameter->fallback->kind, constant_value(parameter->fallback));
  }
  return run;
}

static void evaluate(Context *context, void *argument) {
  const Run *run = argument;
  evaluate_program(context, run->program, run->arguments, (EvalOptions){0});
}

static const char *printed(Context *context, const Program *program) {
  Text text = {.context = context};
  program_print_tsl(&text, program);
  return text_string(&text);
}

void evaluate_run(Context *context, Run run) {
  if (context_try(context, evaluate, &run) != OUTCOME_OK)
    ck_abort_msg("%.1000s\n%.2500s", diagnostics_text(context, false), printed(context, run.program));
}

void expect_same_after_printing(Context *context, Run run, const char *sizes) {
  const char *source = printed(context, run.program);
  Run again = prepare_run(context, lower_source(context, source, run.program->name, ""), sizes, &run);
  evaluate_run(context, again);
  ck_assert_int_eq(again.program->parameters.count, run.program->parameters.count);
  double tolerance = run.program->float_type == TYPE_F64 ? 1e-11 : 1e-2;
  for (int i = 0; i < run.program->parameters.count; i++) {
    ck_assert_int_eq(again.program->parameters.items[i]->type, run.program->parameters.items[i]->type);
    for (int64_t at = 0; at < host_tensor_count(&run.arguments[i]); at++) {
      double want = element(&run.arguments[i], at), got = element(&again.arguments[i], at);
      if (got != want && !(isnan(got) && isnan(want)) && !(fabs(got - want) <= tolerance * (1 + fabs(want))))
        ck_abort_msg("%s is %g, not %g, from:\n%.3000s", run.program->parameters.items[i]->name, got, want,
                     source);
    }
  }
}
