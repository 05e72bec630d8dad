#include "compiler/source.h"

#include "compiler/standard.h"
#include "ir/tile/text.h"
#include "passes/gradient/gradient.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static Unit *load_with_imports(Context *context, const tsl_source *source, Imports *imports) {
  LoadOptions options = {
      .include_paths = source->includes, .differentiate = differentiate_program, .imports = imports};
  return unit_load_text(context, source->root.path, source->root.text, source->root.length, options);
}

// It reads no file, and adds no import: all were settled when the source was loaded.
static Unit *load_unit(Context *context, const tsl_source *source) {
  return load_with_imports(context, source, (Imports *)&source->imports);
}

// IR text opens with `tessel LEVEL VERSION`, which no TSL file can.
static bool opens_as_ir(const char *at) {
  for (at += strspn(at, " \t\r\n"); *at == '#'; at += strspn(at, " \t\r\n"))
    at += strcspn(at, "\r\n");
  return !strncmp(at, "tessel", strlen("tessel")) && strspn(at + strlen("tessel"), " \t");
}

static bool is_ir(const tsl_source *source) {
  return opens_as_ir(source->root.text);
}

static void skip_mark_before_ir(Source *root) {
  static const char mark[] = "\xEF\xBB\xBF";
  if (!strncmp(root->text, mark, strlen(mark)) && opens_as_ir(root->text + strlen(mark)))
    *root = (Source){root->path, root->text + strlen(mark), root->length - strlen(mark)};
}

static const char *precision_name(int index) {
  static const char *const names[] = {
      [PRECISION_DEFAULT] = "default", [PRECISION_EXACT] = "exact", [PRECISION_TF32] = "tf32"};
  return index < COUNT_OF(names) ? names[index] : NULL;
}

static const tsl_declared_parameter *describe_parameter(Context *context,
                                                        const SignatureParameter *parameter) {
  tsl_declared_parameter *declared = NEW(context, tsl_declared_parameter);
  *declared = (tsl_declared_parameter){
      .name = parameter->name,
      .role = parameter->is_updated              ? TSL_UPDATED
              : parameter->role == TENSOR_INPUT  ? TSL_INPUT
              : parameter->role == TENSOR_SCALAR ? TSL_SCALAR
                                                 : TSL_OUTPUT,
      .type = parameter->type,
      .type_is_setting = parameter->type_is_setting,
      .rank = parameter->shape.count,
      .axes = parameter->shape.items,
      .fallback = parameter->fallback,
      .has_leading_axes = parameter->leads,
      .result = parameter->result,
  };
  return declared;
}

static void describe_signature(Context *context, tsl_entry *entry, Signature signature) {
  VECTOR(const tsl_declared_setting *) settings = {0};
  EACH (setting, signature.settings) {
    tsl_declared_setting *declared = NEW(context, tsl_declared_setting);
    *declared = (tsl_declared_setting){setting->name, setting->is_type, setting->fallback};
    PUSH(context, settings, declared);
  }
  VECTOR(const tsl_declared_parameter *) parameters = {0};
  EACH (parameter, signature.parameters)
    PUSH(context, parameters, describe_parameter(context, parameter));
  entry->settings = settings.items;
  entry->setting_count = settings.count;
  entry->parameters = parameters.items;
  entry->parameter_count = parameters.count;
  entry->sizes = signature.sizes.items;
  entry->size_count = signature.sizes.count;
  entry->leading_size = signature.leading_size;
}

static bool is_among(const Entry *entry, Entries entries) {
  EACH (other, entries)
    if (other->is_export == entry->is_export && !strcmp(other->name, entry->name))
      return true;
  return false;
}

static tsl_entry describe_entry(Context *context, const Unit *unit, const Entry *entry, Entries exports) {
  VECTOR(const tsl_fixed_choice *) choices = {0};
  EACH (choice, entry->choices) {
    tsl_fixed_choice *fixed = NEW(context, tsl_fixed_choice);
    *fixed = (tsl_fixed_choice){choice->name, choice->value};
    PUSH(context, choices, fixed);
  }
  tsl_entry described = {.name = entry->name,
                         .op = entry->op,
                         .is_export = entry->is_export,
                         .is_imported = entry->is_imported,
                         .in_library = is_among(entry, exports),
                         .choices = choices.items,
                         .choice_count = choices.count,
                         .precision = entry->has_precision ? precision_name(entry->precision) : NULL};
  describe_signature(context, &described, unit_signature(context, unit, entry));
  return described;
}

static void describe_unit(Context *context, tsl_source *source) {
  const Unit *unit = load_with_imports(context, source, &source->imports);
  EACH (import, source->imports) {
    const Source *file = import->source;
    PUSH(context, source->described_imports,
         (tsl_import){import->importer, import->name, file->path, file->text, file->length});
  }
  Sources files = unit_sources(unit);
  EACH (file, files)
    PUSH(context, source->files, (*file)->path);
  Entries entries = unit_entries(unit), exports = unit_exports(context, unit);
  EACH (entry, entries)
    PUSH(context, source->entries, describe_entry(context, unit, entry, exports));
}

typedef struct {
  Source text;
  tsl_source **result;
} Loading;

static void load_text(Call *call, void *argument) {
  Loading *loading = argument;
  Context *context = call->context;
  call_require(call, loading->text.path, "path");
  call_require(call, loading->text.text, "text");
  call_require(call, loading->result, "source");
  Text copy = {.context = context};
  text_append(&copy, loading->text.text, loading->text.length);
  tsl_source *source = NEW(context, tsl_source);
  source->context = context;
  source->root = (Source){format_string(context, "%s", loading->text.path), text_string(&copy), copy.length};
  EACH (folder, call->options->includes)
    PUSH(context, source->includes, format_string(context, "%s", *folder));
  EACH (import, call->options->imports) {
    if (import->source->length > SOURCE_LIMIT)
      fail(context, (Place){0}, "%s is over the limit of %d MiB", import->source->path, SOURCE_LIMIT >> 20);
    PUSH(context, source->imports, import_copy(context, *import));
  }
  const char *standard = standard_folder(context);
  if (standard)
    PUSH(context, source->includes, standard);
  skip_mark_before_ir(&source->root);
  if (!is_ir(source))
    describe_unit(context, source);
  else if (copy.length > SOURCE_LIMIT)
    fail(context, (Place){0}, "%s is over the limit of %d MiB", source->root.path, SOURCE_LIMIT >> 20);
  else
    PUSH(context, source->files, source->root.path);
  call->keeps_context = true;
  *loading->result = source;
}

static void load_file(Call *call, void *argument) {
  Loading *loading = argument;
  call_require(call, loading->text.path, "path");
  // One byte over the limit is enough for the frontend to refuse the file.
  char *text = allocate(call->context, SOURCE_LIMIT + 1);
  FILE *file = fopen(loading->text.path, "rbe");
  loading->text.text = text;
  loading->text.length = file ? fread(text, 1, SOURCE_LIMIT + 1, file) : 0;
  int cause = !file || ferror(file) ? errno : 0;
  if (file)
    fclose(file);
  if (cause) {
    call->fault = TSL_ERROR_FILE;
    fail(call->context, (Place){0}, "cannot read %s: %s", loading->text.path, strerror(cause));
  }
  load_text(call, loading);
}

tsl_status tsl_source_load_file(const char *path, const tsl_options *options, tsl_source **source,
                                tsl_error *error) {
  return call_run(NULL, options, load_file, &(Loading){{.path = path}, source}, error);
}

tsl_status tsl_source_load_text(const char *path, const char *text, size_t length, const tsl_options *options,
                                tsl_source **source, tsl_error *error) {
  return call_run(NULL, options, load_text, &(Loading){{path, text, length}, source}, error);
}

void tsl_source_free(tsl_source *source) {
  if (source)
    context_destroy(source->context);
}

const char *tsl_source_file(const tsl_source *source, int index) {
  return index >= 0 && index < source->files.count ? source->files.items[index] : NULL;
}

const tsl_import *tsl_source_import(const tsl_source *source, int index) {
  return index >= 0 && index < source->described_imports.count ? &source->described_imports.items[index]
                                                               : NULL;
}

const tsl_entry *tsl_source_entry(const tsl_source *source, int index) {
  return index >= 0 && index < source->entries.count ? &source->entries.items[index] : NULL;
}

static void check_source(Call *call, void *argument) {
  (void)argument;
  call_require(call, call->source, "source");
  if (is_ir(call->source) && is_kernel_text(call->context, &call->source->root))
    kernels_parse(call->context, &call->source->root);
  else if (is_ir(call->source))
    program_parse(call->context, &call->source->root);
  else
    unit_check(call->context, load_unit(call->context, call->source));
}

tsl_status tsl_source_check(const tsl_source *source, const tsl_options *options, tsl_error *error) {
  return call_run(source, options, check_source, NULL, error);
}

ChosenOp choose_op(Call *call) {
  call_require(call, call->source, "source");
  if (is_ir(call->source)) {
    ChosenOp op = {.call = call};
    PUSH(call->context, op.sources, &call->source->root);
    return op;
  }
  const Unit *unit = load_unit(call->context, call->source);
  return (ChosenOp){call, unit_sources(unit), unit, unit_entry(call->context, unit, call->options->op)};
}

static Program *parse_ir(Call *call) {
  const Source *text = &call->source->root;
  const tsl_options *options = call->options;
  if (is_kernel_text(call->context, text))
    fail(call->context, (Place){0},
         "%s holds kernels but no launch plan; use --emit machine, llvm or ptx, or compile from loop IR",
         text->path);
  Program *program = program_parse(call->context, text);
  if (options->op && strcmp(options->op, program->name) != 0)
    fail(call->context, (Place){0}, "%s holds %s, not %s", text->path, program->name, options->op);
  EACH (choice, options->choices)
    if (strcmp(choice->name, LEADING_RANK) != 0)
      fail(call->context, (Place){0}, "%s is IR, in which %s can no longer be fixed", text->path,
           choice->name);
  return program;
}

static Program *lower_with(const ChosenOp *op, FixedSettings choices) {
  Call *call = op->call;
  const tsl_options *options = call->options;
  Entry entry = op->entry ? *op->entry : (Entry){0};
  if (options->precision) {
    Precision precision = (Precision)call_choose(call, "precision", options->precision, precision_name);
    if (entry.has_precision && precision != entry.precision)
      fail(call->context, entry.place, "%s fixes its precision as %s, so it cannot be %s", entry.name,
           precision_name(entry.precision), options->precision);
    entry.precision = precision;
  }
  // A gradient is derived while it is lowered, and what it may reuse depends on the precision.
  Program *program = op->unit ? unit_lower(call->context, op->unit, &entry, choices) : parse_ir(call);
  if (options->precision)
    program->precision = entry.precision;
  program->deterministic |= options->deterministic;
  return program;
}

Program *lower_chosen_op(const ChosenOp *op) {
  return lower_with(op, op->call->options->choices);
}

Program *lower_with_leading_axes(const ChosenOp *op, int count) {
  Context *context = op->call->context;
  FixedSettings choices = {0};
  EACH (choice, op->call->options->choices)
    PUSH(context, choices, *choice);
  PUSH(context, choices, (FixedSetting){LEADING_RANK, format_string(context, "%d", count)});
  return lower_with(op, choices);
}
