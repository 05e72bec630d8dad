// tslc build: compiles every export of some files into one C library.
#include "cli/claims.h"
#include "cli/file.h"
#include "support/number.h"
#include "support/process.h"
#include "tessel/library.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
  const tsl_source *source;
  const tsl_entry *entry;
} Export;
typedef VECTOR(Export) Exports;

typedef VECTOR(const tsl_module *) Modules;

static void check_usage(Invocation *call) {
  const Flags *flags = &call->flags;
  if (flags->files.count == 0)
    usage_error(call, "build needs at least one file");
  if (!flags->name)
    usage_error(call, "build needs --name, which names the library and starts each function's name");
  if (!flags->output || !flags->output[0])
    usage_error(call, "build needs -o, the folder to write to");
}

static void add_export(Invocation *call, Exports *exports, Export added) {
  EACH (other, *exports)
    if (strcmp(other->entry->name, added.entry->name) == 0)
      fail(call->context, NOWHERE, "both %s and %s export '%s'; a library has one function for each name",
           tsl_source_file(other->source, 0), tsl_source_file(added.source, 0), added.entry->name);
  PUSH(call->context, *exports, added);
}

static Exports find_exports(Invocation *call, Words *files_read) {
  const tsl_options *options = options_from_flags(call);
  const char *only = call->flags.op;
  Exports exports = {0};
  EACH (path, call->flags.files) {
    const tsl_source *source = load_source(call, *path, options);
    const tsl_entry *entry;
    for (int k = 0; (entry = tsl_source_entry(source, k)) != NULL; k++)
      if (only ? strcmp(entry->name, only) == 0 : entry->in_library)
        add_export(call, &exports, (Export){source, entry});
    for (int k = 0; tsl_source_file(source, k); k++)
      PUSH(call->context, *files_read, tsl_source_file(source, k));
  }
  if (exports.count == 0 && only)
    fail(call->context, NOWHERE, "none of the files has an op or export named '%s'", only);
  if (exports.count == 0)
    fail(call->context, NOWHERE,
         "there is nothing to build: none of the files has an op or export of its own");
  return exports;
}

// Whether the entry has such a setting or size, and its export leaves it open.
static bool is_open(const tsl_entry *entry, const char *name) {
  for (int k = 0; k < entry->choice_count; k++)
    if (strcmp(entry->choices[k]->name, name) == 0)
      return false;
  for (int k = 0; k < entry->setting_count; k++)
    if (strcmp(entry->settings[k]->name, name) == 0)
      return true;
  for (int k = 0; k < entry->size_count; k++)
    if (strcmp(entry->sizes[k], name) == 0)
      return true;
  return false;
}

// -D and --typical go to each export that can take them, and must reach at least one.
static Pairs pairs_for(Context *context, Pairs pairs, const tsl_entry *entry) {
  Pairs taken = {0};
  EACH (pair, pairs)
    if (is_open(entry, pair->name))
      PUSH(context, taken, *pair);
  return taken;
}

static void check_pairs_reach(Context *context, const char *flag, Pairs pairs, Exports exports) {
  EACH (pair, pairs) {
    bool reached = false;
    EACH (export, exports)
      reached |= is_open(export->entry, pair->name);
    if (!reached)
      fail(context, NOWHERE, "%s %s=%s has no effect: no export leaves a setting or size named %s open", flag,
           pair->name, pair->value, pair->name);
  }
}

static void free_module(void *module) {
  tsl_module_free(module);
}

static void free_text(void *text) {
  tsl_text_free(text);
}

static const tsl_module *compile_export(Invocation *call, Export export) {
  Flags all = call->flags;
  call->flags.op = export.entry->name;
  call->flags.defines = pairs_for(call->context, all.defines, export.entry);
  call->flags.typical = pairs_for(call->context, all.typical, export.entry);
  tsl_options *options = options_from_flags(call);
  call->flags = all;
  default_to_gpu(call, options);
  tsl_module *module = compile_module(call, export.source, options);
  if (!all.cubin)
    return module;
  tsl_module *assembled;
  tsl_error error;
  check(call, tsl_module_assemble(module, NULL, &assembled, &error), &error);
  context_on_destroy(call->context, free_module, assembled);
  return assembled;
}

static void make_output_folder(Context *context, const char *path) {
  for (size_t end = 1; end <= strlen(path); end++) {
    if (path[end] != '/' && path[end] != '\0')
      continue;
    const char *prefix = format_string(context, "%.*s", (int)end, path);
    if (access(prefix, F_OK) != 0 && mkdir(prefix, 0777) != 0 && errno != EEXIST)
      fail(context, NOWHERE, "cannot make the folder %s: %s", prefix, strerror(errno));
  }
}

// Runs the command in an environment variable, which may have several words, as in CC="ccache gcc".
static void run_tool(Context *context, const char *variable, const char *fallback, const char *const *rest) {
  const char *command = getenv(variable);
  Words words = {0};
  for (const char *at = command ? command : ""; *(at += strspn(at, " \t")); at += strcspn(at, " \t"))
    PUSH(context, words, format_string(context, "%.*s", (int)strcspn(at, " \t"), at));
  if (words.count == 0)
    PUSH(context, words, fallback);
  do
    PUSH(context, words, *rest);
  while (*rest++);
  run_program(context, words.items);
}

// The files of a library are all made before any takes its place, so a failure leaves the old ones whole.
typedef struct {
  Invocation *call;
  Context *context;
  const Flags *flags;
  VECTOR(PendingFile *) files;
} Delivery;

static void deliver(Delivery *delivery, const char *path, const void *data, size_t size) {
  claim_output(delivery->call, path, path == delivery->flags->depfile ? "the make rule" : "the library");
  PendingFile *file = pending_open(delivery->context, path);
  pending_write(delivery->context, file, data, size);
  PUSH(delivery->context, delivery->files, file);
}

static const char *library_path(const Delivery *delivery, const char *folder, const char *prefix,
                                const char *suffix) {
  return format_string(delivery->context, "%s/%s%s%s", folder, prefix, delivery->flags->name, suffix);
}

// The user names only the library, and may well have a C file of their own with that name.
static void deliver_code(Delivery *delivery, const char *suffix, const char *text) {
  static const char mark[] = "by `tslc build`";
  enum { MARK_WITHIN_BYTES = 1024 };
  const char *path = library_path(delivery, delivery->flags->output, "", suffix);
  Bytes old =
      is_written_in_place(path) || access(path, F_OK) != 0 ? (Bytes){0} : map_file(delivery->context, path);
  if (old.size &&
      !memmem(old.data, (size_t)smaller((int64_t)old.size, MARK_WITHIN_BYTES), mark, strlen(mark)))
    fail(delivery->context, NOWHERE,
         "%s was not written by `tslc build`; remove it, or choose another --name or -o", path);
  deliver(delivery, path, text, strlen(text));
}

static void deliver_binary(Delivery *delivery, const char *scratch, const char *suffix) {
  Bytes bytes = read_file(delivery->context, library_path(delivery, scratch, "lib", suffix));
  deliver(delivery, library_path(delivery, delivery->flags->output, "lib", suffix), bytes.data, bytes.size);
}

static void deliver_binaries(Delivery *delivery, const char *header, const char *source) {
  Context *context = delivery->context;
  const char *scratch = scratch_folder(context);
  const char *code = library_path(delivery, scratch, "", ".c"),
             *object = library_path(delivery, scratch, "", ".o");
  write_file(context, library_path(delivery, scratch, "", ".h"), header, strlen(header));
  write_file(context, code, source, strlen(source));
  run_tool(context, "CC", "cc", (const char *[]){"-std=c11", "-O2", "-fPIC", "-c", code, "-o", object, NULL});
  if (delivery->flags->shared) {
    const char *soname = format_string(context, "-Wl,-soname,lib%s.so", delivery->flags->name);
    run_tool(context, "CC", "cc",
             (const char *[]){"-shared", soname, object, "-o", library_path(delivery, scratch, "lib", ".so"),
                              "-ldl", "-lpthread", "-lm", NULL});
    deliver_binary(delivery, scratch, ".so");
  }
  if (delivery->flags->is_static) {
    run_tool(context, "AR", "ar",
             (const char *[]){"rcsD", library_path(delivery, scratch, "lib", ".a"), object, NULL});
    deliver_binary(delivery, scratch, ".a");
  }
}

static void write_make_path(Text *text, const char *path) {
  for (const char *c = path; *c; c++)
    text_print(text, "%s%c", *c == ' ' || *c == '#' ? "\\" : *c == '$' ? "$" : "", *c);
}

static void deliver_rule(Delivery *delivery, Words files_read) {
  Text rule = {.context = delivery->context};
  write_make_path(&rule, library_path(delivery, delivery->flags->output, "", ".c"));
  text_print(&rule, ":");
  if (delivery->flags->schedule)
    PUSH(delivery->context, files_read, delivery->flags->schedule);
  EACH (path, files_read) {
    text_print(&rule, " \\\n  ");
    write_make_path(&rule, *path);
  }
  text_print(&rule, "\n");
  deliver(delivery, delivery->flags->depfile, rule.bytes, rule.length);
}

static void write_library(Invocation *call, Modules modules, Words files_read) {
  Delivery delivery = {.call = call, .context = call->context, .flags = &call->flags};
  const Flags *flags = &call->flags;
  char *header, *source;
  tsl_error error;
  check(call, tsl_library_generate(flags->name, modules.items, modules.count, &header, &source, &error),
        &error);
  context_on_destroy(call->context, free_text, header);
  context_on_destroy(call->context, free_text, source);
  make_output_folder(call->context, flags->output);
  deliver_code(&delivery, ".h", header);
  deliver_code(&delivery, ".c", source);
  if (flags->shared || flags->is_static)
    deliver_binaries(&delivery, header, source);
  if (flags->depfile)
    deliver_rule(&delivery, files_read);
  EACH (file, delivery.files)
    pending_commit(call->context, *file);
}

void command_build(Invocation *call) {
  check_usage(call);
  Words files_read = {0};
  Exports exports = find_exports(call, &files_read);
  check_pairs_reach(call->context, "-D", call->flags.defines, exports);
  check_pairs_reach(call->context, "--typical", call->flags.typical, exports);
  Modules modules = {0};
  EACH (export, exports)
    PUSH(call->context, modules, compile_export(call, *export));
  write_library(call, modules, files_read);
}
