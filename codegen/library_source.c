// The C file of a library: the runtime's own source made private, the modules as data, and thin functions.
#include "codegen/library.h"

#include "support/number.h"

#include <string.h>

#define WORD_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789"
#define LITERAL_WIDTH 104

// The headers and sources that cmake/Amalgam.cmake lists, one after another.
extern const char runtime_source[];

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

// Copies code of the runtime, and renames any word of it that one of the library's functions has taken.
static void write_private(Text *text, const Library *library, const char *code, size_t length) {
  for (const char *end = code + length; code < end;) {
    size_t word = (size_t)smaller((int64_t)strspn(code, WORD_LETTERS), end - code);
    if (word > 0 && identifiers_contain(library->functions, code, word))
      text_print(text, "tsl_private_");
    text_append(text, code, word ? word : 1);
    code += word ? word : 1;
  }
}

// The runtime is formatted so that only a function's declaration or definition starts in the first column
// with a type, and has a parenthesis on that line.
static bool declares_external_function(const char *line, size_t length) {
  return strspn(line, WORD_LETTERS) > 0 && line[0] != '_' && memchr(line, '(', length) &&
         !starts_with(line, "static ") && !starts_with(line, "typedef ");
}

// Everything becomes static, so that any number of libraries, and libtessel too, can share a program.
static void write_runtime(Text *text, const Library *library) {
  text_print(text,
             "#undef TSL_API\n#define TSL_API\n#pragma GCC diagnostic ignored \"-Wunused-function\"\n\n");
  for (const char *line = runtime_source; *line;) {
    size_t length = strcspn(line, "\n");
    length += line[length] == '\n';
    if (declares_external_function(line, length))
      text_print(text, "static ");
    if (!starts_with(line, "#include \""))
      write_private(text, library, line, length);
    line += length;
  }
}

// A string, because compilers read one far faster than an array of numbers, and PTX stays readable.
static void write_literal(Text *text, const unsigned char *bytes, size_t size) {
  size_t line = text->length;
  text_print(text, "  \"");
  for (size_t k = 0; k < size; k++) {
    unsigned char byte = bytes[k];
    bool before_digit = k + 1 < size && bytes[k + 1] >= '0' && bytes[k + 1] <= '9';
    if (byte == '\n' || byte == '\t')
      text_append(text, byte == '\n' ? "\\n" : "\\t", 2);
    else if (byte < ' ' || byte > '~' || byte == '"' || byte == '\\' || byte == '?')
      text_print(text, "\\%0*o", before_digit ? 3 : 1, byte);
    else
      text_append(text, (const char *)&bytes[k], 1);
    if (k + 1 < size && (byte == '\n' || text->length - line > LITERAL_WIDTH)) {
      text_append(text, "\"\n  \"", 5);
      line = text->length - 3;
    }
  }
  text_print(text, "\"");
}

static void write_modules(Text *text, const Library *library) {
  text_print(text, "\n#pragma GCC diagnostic ignored \"-Woverlength-strings\"\n");
  for (int k = 0; k < library->entries.count; k++) {
    const LibraryEntry *entry = &library->entries.items[k];
    text_print(text, "\n// The module of %s.\nstatic _Alignas(%d) const char tsl_bytes_%d[] =\n",
               entry->launch, FORMAT_ALIGNMENT, k);
    write_literal(text, entry->module->bytes, entry->module->size);
    text_print(text, ";\n");
  }
  text_print(text, "\nstatic EmbeddedModule tsl_modules[] = {\n");
  for (int k = 0; k < library->entries.count; k++)
    text_print(text, "  {.bytes = tsl_bytes_%d, .size = sizeof tsl_bytes_%d - 1},\n", k, k);
  text_print(text, "};\n");
}

static void write_arguments(Text *body, const LibraryEntry *entry, FunctionKind kind) {
  text_print(body, "  const tsl_argument arguments[] = {\n");
  for (int k = 0; k < entry->parameters.count; k++) {
    const tsl_parameter *facts = &entry->module->plan.parameters.items[k].facts;
    const char *scalar = type_kind((Type)facts->type) == KIND_FLOAT ? "real" : "integer";
    if (kind == FUNCTION_SHAPES && !shapes_take(entry, k))
      text_print(body, "    embedded_tensor(NULL),\n");
    else
      text_print(body, "    embedded_%s(%s),\n", facts->role == TSL_SCALAR ? scalar : "tensor",
                 entry->parameters.items[k]);
  }
  text_print(body, "  };\n");
}

static const char *function_body(Context *context, const LibraryEntry *entry, int index, FunctionKind kind) {
  static const char *const callees[] = {"launch", "shapes", "workspace"};
  static const char *const rests[] = {"workspace, workspace_bytes, stream", "shapes", "workspace_bytes"};
  Text body = {.context = context};
  write_arguments(&body, entry, kind);
  if (kind == FUNCTION_SHAPES) {
    text_print(&body, "  tsl_shape *const shapes[] = {");
    EACH (name, entry->shape_parameters)
      if (*name)
        text_print(&body, "%s, ", *name);
    text_print(&body, "NULL};\n");
  }
  text_print(&body, "  return embedded_%s(&tsl_modules[%d], arguments, %d, %s, error);\n", callees[kind],
             index, entry->parameters.count, rests[kind]);
  return text_string(&body);
}

// Here the parameters go by number, since the user's names could meet the runtime's functions and macros.
static LibraryEntry with_numbered_parameters(Context *context, LibraryEntry entry) {
  Identifiers parameters = {0}, shapes = {0};
  for (int k = 0; k < entry.parameters.count; k++) {
    PUSH(context, parameters, format_string(context, "argument%d", k));
    PUSH(context, shapes, entry.shape_parameters.items[k] ? format_string(context, "shape%d", k) : NULL);
  }
  entry.parameters = parameters;
  entry.shape_parameters = shapes;
  return entry;
}

static void write_body(Text *text, const Library *library, const char *body) {
  text_print(text, " {\n");
  write_private(text, library, body, strlen(body));
  text_print(text, "}\n");
}

static void write_functions(Text *text, const Library *library) {
  Context *context = library->context;
  int count = library->entries.count;
  for (int k = 0; k < count; k++) {
    LibraryEntry entry = with_numbered_parameters(context, library->entries.items[k]);
    for (FunctionKind kind = 0; kind < FUNCTION_KINDS; kind++) {
      text_print(text, "\n");
      write_prototype(text, &entry, kind);
      write_body(text, library, function_body(context, &entry, k, kind));
    }
  }
  text_print(text, "\ntsl_status %s(tsl_error *error)", library->preload);
  write_body(text, library,
             format_string(context, "  return embedded_preload(tsl_modules, %d, error);\n", count));
  text_print(text, "\nvoid %s(void)", library->unload);
  write_body(text, library, format_string(context, "  embedded_unload(tsl_modules, %d);\n", count));
}

const char *library_source(const Library *library) {
  Text text = {.context = library->context};
  text_print(
      &text,
      "// Generated by `tslc build`. Do not edit. %s.h is the interface.\n"
      "// This file holds Tessel's runtime (Apache-2.0), then each operator's module, then the functions.\n"
      "\n// The checks run on every call, so they are optimised in a debug build too.\n"
      "#if !defined(__OPTIMIZE__) && !defined(__clang__)\n"
      "#pragma GCC optimize(\"O2\", \"inline\")\n"
      "#endif\n\n"
      "#include \"%s.h\"\n\n",
      library->name, library->name);
  write_runtime(&text, library);
  write_modules(&text, library);
  write_functions(&text, library);
  return text_string(&text);
}
