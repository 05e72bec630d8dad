#include "compiler/options.h"

#include <stdio.h>
#include <string.h>

// One call of a setter. Each may run out of memory, so it runs under the options' own context.
typedef struct {
  tsl_options *options;
  void *field;
  const char *name, *text;
  int64_t value;
  tsl_layout layout;
  const tsl_import *import;
} SetterCall;

static void apply(void (*work)(Context *, void *), SetterCall change) {
  if (change.options->outcome == OUTCOME_OK)
    change.options->outcome = context_try(change.options->context, work, &change);
}

// NULL becomes an empty name, which the call that uses it refuses like any other unknown one.
static const char *copy(Context *context, const char *text) {
  return format_string(context, "%s", text ? text : "");
}

static void set_name(Context *context, void *argument) {
  SetterCall *change = argument;
  *(const char **)change->field = change->name ? copy(context, change->name) : NULL;
}

static void add_name(Context *context, void *argument) {
  SetterCall *change = argument;
  Names *names = change->field;
  EACH (name, *names)
    if (change->name && !strcmp(*name, change->name))
      return;
  PUSH(context, *names, copy(context, change->name));
}

static void add_choice(Context *context, void *argument) {
  SetterCall *change = argument;
  PUSH(context, change->options->choices,
       (FixedSetting){copy(context, change->name), copy(context, change->text)});
}

static void add_typical(Context *context, void *argument) {
  SetterCall *change = argument;
  PUSH(context, change->options->typical, (TypicalValue){copy(context, change->name), change->value});
}

static void add_layout(Context *context, void *argument) {
  SetterCall *change = argument;
  PUSH(context, change->options->layouts, (ParameterLayout){copy(context, change->name), change->layout});
}

Import import_copy(Context *context, Import import) {
  Text text = {.context = context};
  text_append(&text, import.source->text, import.source->length);
  Source *source = NEW(context, Source);
  *source = (Source){copy(context, import.source->path), text_string(&text), text.length};
  return (Import){copy(context, import.importer), copy(context, import.name), source};
}

static void add_import(Context *context, void *argument) {
  SetterCall *change = argument;
  const tsl_import *given = change->import;
  Source source = {given->path, given->text ? given->text : "", given->text ? given->length : 0};
  PUSH(context, change->options->imports,
       import_copy(context, (Import){given->importer, given->name, &source}));
}

static void set_schedule(Context *context, void *argument) {
  SetterCall *change = argument;
  change->options->schedule = (Source){0};
  if (change->text)
    change->options->schedule = (Source){copy(context, change->name ? change->name : "schedule"),
                                         copy(context, change->text), strlen(change->text)};
}

static void create(Context *context, void *argument) {
  tsl_options **options = argument;
  *options = NEW(context, tsl_options);
  (*options)->context = context;
}

tsl_options *tsl_options_create(void) {
  tsl_options *options = NULL;
  Context *context = context_create();
  if (context && context_try(context, create, &options) != OUTCOME_OK)
    context_destroy(context);
  return options;
}

void tsl_options_free(tsl_options *options) {
  if (options)
    context_destroy(options->context);
}

void tsl_options_add_include(tsl_options *options, const char *folder) {
  apply(add_name, (SetterCall){.options = options, .field = &options->includes, .name = folder});
}

void tsl_options_add_import(tsl_options *options, const tsl_import *settled) {
  apply(add_import, (SetterCall){.options = options, .import = settled});
}

void tsl_options_set_op(tsl_options *options, const char *name) {
  apply(set_name, (SetterCall){.options = options, .field = &options->op, .name = name});
}

void tsl_options_set_leading_axes(tsl_options *options, int count) {
  char text[16];
  (void)snprintf(text, sizeof text, "%d", count);
  tsl_options_define(options, LEADING_RANK, text);
}

void tsl_options_define(tsl_options *options, const char *name, const char *value) {
  apply(add_choice, (SetterCall){.options = options, .name = name, .text = value});
}

void tsl_options_set_precision(tsl_options *options, const char *precision) {
  apply(set_name, (SetterCall){.options = options, .field = &options->precision, .name = precision});
}

void tsl_options_set_lists(tsl_options *options, int items) {
  options->list_items = items > 0 ? items : 0;
}

void tsl_options_set_deterministic(tsl_options *options, bool deterministic) {
  options->deterministic = deterministic;
}

void tsl_options_add_arch(tsl_options *options, const char *arch) {
  apply(add_name, (SetterCall){.options = options, .field = &options->archs, .name = arch});
}

void tsl_options_set_card(tsl_options *options, const char *card) {
  apply(set_name, (SetterCall){.options = options, .field = &options->card, .name = card});
}

void tsl_options_add_typical(tsl_options *options, const char *size, int64_t value) {
  apply(add_typical, (SetterCall){.options = options, .name = size, .value = value});
}

void tsl_options_set_layout(tsl_options *options, const char *parameter, tsl_layout layout) {
  apply(add_layout, (SetterCall){.options = options, .name = parameter, .layout = layout});
}

void tsl_options_set_schedule(tsl_options *options, const char *path, const char *text) {
  apply(set_schedule, (SetterCall){.options = options, .name = path, .text = text});
}

void tsl_options_disable(tsl_options *options, const char *name) {
  apply(add_name, (SetterCall){.options = options, .field = &options->disabled, .name = name});
}

void tsl_options_set_cache(tsl_options *options, bool enabled) {
  options->skips_cache = !enabled;
}

void tsl_options_interrupt(tsl_options *options) {
  options->is_interrupted = true;
}

void tsl_options_on_diagnostics(tsl_options *options, tsl_diagnostics_handler handler, void *state,
                                bool colour) {
  options->on_diagnostics = handler;
  options->diagnostics_state = state;
  options->colour = colour;
}

void tsl_options_on_pass(tsl_options *options, tsl_pass_handler handler, void *state, bool with_ir) {
  options->on_pass = handler;
  options->pass_state = state;
  options->wants_ir = with_ir;
}
