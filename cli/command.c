#include "cli/command.h"

#include "cli/array.h"
#include "cli/claims.h"
#include "cli/file.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool wants_colour(void) {
  const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");
  return isatty(STDERR_FILENO) && !(refusal && *refusal) && terminal && strcmp(terminal, "dumb") != 0;
}

void usage_error(Invocation *call, const char *format, ...) {
  Text message = {.context = call->context};
  va_list arguments;
  va_start(arguments, format);
  text_print_list(&message, format, arguments);
  va_end(arguments);
  call->status = EXIT_USAGE;
  report_error(call->context, NOWHERE, "%s", text_string(&message));
  report_note(call->context, NOWHERE, "see `tslc %s%s--help`", call->command ? call->command : "",
              call->command ? " " : "");
  stop(call->context);
}

void check(Invocation *call, tsl_status status, const tsl_error *error) {
  if (status == TSL_OK) {
    call->has_diagnosed = false; // it only warned
    return;
  }
  call->status = status == TSL_ERROR_INTERNAL ? EXIT_BUG : EXIT_FAULT;
  if (!call->has_diagnosed)
    report_error(call->context, NOWHERE, "%s", error->message);
  stop(call->context);
}

const char *only_file(Invocation *call) {
  Words files = call->flags.files;
  if (!files.count)
    usage_error(call, "%s needs a file", call->command);
  if (files.count > 1)
    usage_error(call, "%s takes one file, but got %s and %s", call->command, files.items[0], files.items[1]);
  return files.items[0];
}

void require_choice(Invocation *call, const char *flag, const char *value, const char *const *choices) {
  if (!value)
    return;
  Text list = {.context = call->context};
  for (int i = 0; choices[i]; i++) {
    if (!strcmp(choices[i], value))
      return;
    text_print(&list, "%s%s", !i ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
  }
  usage_error(call, "%s takes %s, not '%s'", flag, text_string(&list), value);
}

int64_t parse_count(Invocation *call, const char *flag, const char *text) {
  char *end;
  errno = 0;
  int64_t count = strtoll(text, &end, 10);
  if (!isdigit((unsigned char)text[0]) || *end || errno)
    usage_error(call, "%s needs a whole number of 0 or more, not '%s'", flag, text);
  return count;
}

tsl_shape parse_leading_shape(Invocation *call, const char *flag, const char *text) {
  tsl_shape shape = {0};
  for (const char *at = text; strcmp(text, "none") != 0; at++) {
    int length = (int)strcspn(at, ",");
    if (shape.rank == TSL_MAX_RANK)
      usage_error(call, "%s gives more than %d leading axes", flag, TSL_MAX_RANK);
    shape.extents[shape.rank++] = parse_count(call, flag, format_string(call->context, "%.*s", length, at));
    at += length;
    if (!*at)
      break;
  }
  if (shape_count(&shape) < 0)
    usage_error(call, "%s gives leading axes with more points than any memory holds", flag);
  return shape;
}

const char *pairs_find(Pairs pairs, const char *name) {
  for (int i = pairs.count - 1; i >= 0; i--)
    if (!strcmp(pairs.items[i].name, name))
      return pairs.items[i].value;
  return NULL;
}

static void print_diagnostics(void *state, const char *text) {
  Invocation *call = state;
  call->has_diagnosed = true;
  fputs(text, stderr);
}

static void print_pass(void *state, const char *pass, double seconds, const char *ir) {
  Invocation *call = state;
  const Flags *flags = &call->flags;
  if (flags->time_passes)
    note_pass_time(&call->pass_times, pass, seconds);
  EACH (name, flags->dump_after) {
    if (ir && (!strcmp(*name, pass) || !strcmp(*name, "all"))) {
      fprintf(stderr, "# after %s\n%s\n", pass, ir);
      return;
    }
  }
}

static void require_listed(Invocation *call, const char *flag, Words values, const char *(*listed)(int),
                           const char *extra) {
  if (!values.count)
    return;
  Words choices = {0};
  for (int i = 0; listed(i); i++)
    PUSH(call->context, choices, listed(i));
  PUSH(call->context, choices, extra);
  PUSH(call->context, choices, NULL);
  EACH (value, values)
    require_choice(call, flag, *value, choices.items);
}

static void check_choices(Invocation *call) {
  const Flags *flags = &call->flags;
  require_choice(call, "--precision", flags->precision, (const char *[]){"default", "exact", "tf32", NULL});
  require_listed(call, "--arch", flags->archs, tsl_arch_name, NULL);
  require_listed(call, "--card", (Words){(const char **)&flags->card, flags->card != NULL, 1}, tsl_card_name,
                 NULL);
  require_listed(call, "--disable", flags->disabled, tsl_switch_name, NULL);
  require_listed(call, "--pass", flags->passes, tsl_pass_name, NULL);
  require_listed(call, "--dump-after", flags->dump_after, tsl_pass_name, "all");
}

// A size may have several typical values: M=1,4096.
static void add_typical(Invocation *call, tsl_options *options, Pair pair) {
  for (const char *at = pair.value;; at++) {
    int length = (int)strcspn(at, ",");
    tsl_options_add_typical(options, pair.name,
                            parse_count(call, "--typical", format_string(call->context, "%.*s", length, at)));
    at += length;
    if (!*at)
      return;
  }
}

static void set_schedule(Invocation *call, tsl_options *options, const char *path) {
  Bytes text = read_file(call->context, path);
  if (memchr(text.data, 0, text.size))
    fail(call->context, NOWHERE, "%s holds zero bytes, as UTF-16 does; save it as UTF-8", path);
  claim_input(call, path, "the schedule");
  tsl_options_set_schedule(options, path, (const char *)text.data);
}

// Of the leading axes, only the count of their points is fixed.
static void add_define(Invocation *call, tsl_options *options, Pair pair) {
  if (!strcmp(pair.name, ELLIPSIS)) {
    tsl_shape shape = parse_leading_shape(call, "-D", pair.value);
    pair.value = format_string(call->context, "%" PRId64, shape_count(&shape));
  }
  tsl_options_define(options, pair.name, pair.value);
}

static void free_options(void *options) {
  tsl_options_free(options);
}

tsl_options *options_from_flags(Invocation *call) {
  Flags *flags = &call->flags;
  check_choices(call);
  tsl_options *options = tsl_options_create();
  if (!options)
    fail(call->context, NOWHERE, "out of memory");
  context_on_destroy(call->context, free_options, options);
  tsl_options_set_op(options, flags->op);
  tsl_options_set_card(options, flags->card);
  tsl_options_set_precision(options, flags->precision);
  tsl_options_set_deterministic(options, flags->deterministic);
  tsl_options_set_cache(options, !flags->no_cache);
  EACH (folder, flags->includes)
    tsl_options_add_include(options, *folder);
  EACH (pair, flags->defines)
    add_define(call, options, *pair);
  if (flags->leading_axes)
    tsl_options_set_leading_axes(
        options, (int)smaller(parse_count(call, "--leading-axes", flags->leading_axes), INT32_MAX));
  EACH (pair, flags->typical)
    add_typical(call, options, *pair);
  EACH (arch, flags->archs)
    tsl_options_add_arch(options, *arch);
  EACH (name, flags->disabled)
    tsl_options_disable(options, *name);
  if (flags->schedule)
    set_schedule(call, options, flags->schedule);
  tsl_options_on_diagnostics(options, print_diagnostics, call, wants_colour());
  if (flags->time_passes || flags->dump_after.count)
    tsl_options_on_pass(options, print_pass, call, flags->dump_after.count > 0);
  return options;
}

// Leaves an empty arch if there is no GPU to use.
static void ask_gpu(Invocation *call) {
  tsl_device *device = NULL;
  tsl_error error;
  call->gpu_arch = "";
  if (tsl_device_open_gpu(0, &device, &error) == TSL_ERROR_NO_DEVICE)
    return;
  const tsl_device_info *info = device ? tsl_device_get_info(device) : NULL;
  if (info && info->arch) {
    call->gpu_arch = format_string(call->context, "%s", info->arch);
    call->gpu_card = tsl_card_of(info);
  } else {
    fprintf(stderr, "tslc: compiling for %s, as the GPU cannot be used: %s\n", tsl_arch_name(0),
            device ? "Tessel needs compute capability 8.0 or later" : error.message);
  }
  tsl_device_close(device);
}

void default_to_gpu(Invocation *call, tsl_options *options) {
  if (call->flags.archs.count || call->flags.card)
    return;
  if (!call->gpu_arch)
    ask_gpu(call);
  if (*call->gpu_arch)
    tsl_options_add_arch(options, call->gpu_arch);
  tsl_options_set_card(options, call->gpu_card);
}

static void free_source(void *source) {
  tsl_source_free(source);
}

tsl_source *load_source(Invocation *call, const char *path, const tsl_options *options) {
  tsl_source *source = NULL;
  tsl_error error;
  check(call, tsl_source_load_file(path, options, &source, &error), &error);
  context_on_destroy(call->context, free_source, source);
  for (int i = 0; tsl_source_file(source, i); i++)
    claim_input(call, tsl_source_file(source, i), i ? "an imported source" : "the source");
  return source;
}

static void free_module(void *module) {
  tsl_module_free(module);
}

tsl_module *compile_module(Invocation *call, const tsl_source *source, const tsl_options *options) {
  tsl_module *module = NULL;
  tsl_error error;
  check(call, tsl_compile(source, options, &module, &error), &error);
  context_on_destroy(call->context, free_module, module);
  return module;
}

tsl_module *compile_signature(Invocation *call, const tsl_source *source, const tsl_options *options) {
  tsl_module *module = NULL;
  tsl_error error;
  check(call, tsl_compile_signature(source, options, &module, &error), &error);
  context_on_destroy(call->context, free_module, module);
  return module;
}

static void free_text(void *text) {
  tsl_text_free(text);
}

const char *keep_text(Invocation *call, char *text) {
  context_on_destroy(call->context, free_text, text);
  return text;
}

const char *explain(Invocation *call, const tsl_source *source, const tsl_options *options,
                    const char *format) {
  char *text = NULL;
  tsl_error error;
  check(call, tsl_explain(source, options, format, &text, &error), &error);
  return keep_text(call, text);
}
