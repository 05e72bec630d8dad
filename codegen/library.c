// Chooses a library's C names, and spells its prototypes.
#include "codegen/library.h"

#include "support/number.h"

#include <fnmatch.h>
#include <string.h>

#define LINE_LIMIT 110

extern const char reserved_names[];

static Identifiers reserved_patterns(Context *context) {
  Identifiers patterns = {0};
  for (const char *at = reserved_names; *at; at += strspn(at, " \n")) {
    size_t length = strcspn(at, *at == '#' ? "\n" : " \n");
    if (*at != '#')
      PUSH(context, patterns, format_string(context, "%.*s", (int)length, at));
    at += length;
  }
  return patterns;
}

static bool is_reserved(Identifiers patterns, const char *name) {
  EACH (pattern, patterns)
    if (fnmatch(*pattern, name, 0) == 0)
      return true;
  return name[0] == '_';
}

static bool is_identifier(const char *name) {
  const char *allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
  return name[0] && !(name[0] >= '0' && name[0] <= '9') && name[strspn(name, allowed)] == '\0';
}

bool identifiers_contain(Identifiers list, const char *name, size_t length) {
  EACH (item, list)
    if (strncmp(*item, name, length) == 0 && (*item)[length] == '\0')
      return true;
  return false;
}

// Adds underscores until the name is not among `taken`, and then takes it.
static const char *claim(Context *context, Identifiers *taken, const char *name) {
  while (identifiers_contain(*taken, name, strlen(name)))
    name = format_string(context, "%s_", name);
  PUSH(context, *taken, name);
  return name;
}

static void name_parameters(Context *context, Identifiers reserved, LibraryEntry *entry) {
  static const char *const fixed[] = {"workspace", "stream", "error"};
  Identifiers taken = {0};
  for (int k = 0; k < COUNT_OF(fixed); k++)
    PUSH(context, taken, fixed[k]);
  EACH_ITEM (parameter, entry->module->plan.parameters) {
    const char *name = is_identifier(parameter->facts.name) ? parameter->facts.name : "argument";
    if (is_reserved(reserved, name))
      name = format_string(context, "the_%s", name);
    PUSH(context, entry->parameters, claim(context, &taken, name));
  }
  for (int k = 0; k < entry->parameters.count; k++) {
    const char *name = format_string(context, "%s_shape", entry->parameters.items[k]);
    if (is_reserved(reserved, name))
      name = format_string(context, "the_%s", name);
    bool is_output = entry->module->plan.parameters.items[k].facts.role == TSL_OUTPUT;
    PUSH(context, entry->shape_parameters, is_output ? claim(context, &taken, name) : NULL);
  }
}

static const char *claim_function(Library *library, const char *prefix, const char *word) {
  return claim(library->context, &library->functions, format_string(library->context, "%s_%s", prefix, word));
}

static void add_entry(Library *library, const tsl_module *module) {
  Context *context = library->context;
  const char *name = module->plan.name;
  if (!is_identifier(name))
    fail(context, (Place){0}, "the op '%s' has a name that C cannot use", name);
  if (module->plan.builds.count == 0)
    fail(context, (Place){0}, "the module of '%s' holds only a signature, and no code", name);
  EACH (entry, library->entries)
    if (strcmp(entry->module->plan.name, name) == 0)
      fail(context, (Place){0}, "two exports are named '%s'; a library has one function for each name", name);
  PUSH(context, library->entries,
       (LibraryEntry){.module = module, .launch = claim_function(library, library->name, name)});
}

Library library_create(Context *context, const char *name, const tsl_module *const *modules, int count) {
  if (!is_identifier(name) || name[0] == '_')
    fail(context, (Place){0},
         "'%s' cannot name a library: start with a letter, and use only letters, digits and '_'", name);
  if (count < 1)
    fail(context, (Place){0}, "the library '%s' would be empty: there is no op or export to put in it", name);
  Library library = {.context = context, .name = name};
  Identifiers reserved = reserved_patterns(context);
  // Exports first: they keep their names, and a companion that would clash with one gives way.
  for (int k = 0; k < count; k++)
    add_entry(&library, modules[k]);
  EACH (entry, library.entries) {
    entry->shapes = claim_function(&library, entry->launch, "shapes");
    entry->workspace = claim_function(&library, entry->launch, "workspace");
    name_parameters(context, reserved, entry);
  }
  library.preload = claim_function(&library, name, "preload");
  library.unload = claim_function(&library, name, "unload");
  EACH (function, library.functions)
    if (is_reserved(reserved, *function))
      fail(context, (Place){0},
           "the function %s would take a name that C, CUDA or Tessel reserves; give the library another name",
           *function);
  return library;
}

bool shapes_take(const LibraryEntry *entry, int parameter) {
  EACH_ITEM (size, entry->module->plan.sizes)
    if (size->facts.parameter == parameter)
      return true;
  tsl_role role = entry->module->plan.parameters.items[parameter].facts.role;
  return role == TSL_INPUT || role == TSL_UPDATED;
}

// Ends with the space or star before a name.
static const char *c_type_of(const tsl_parameter *parameter) {
  if (parameter->role != TSL_SCALAR)
    return "const tsl_tensor *";
  // Narrower integers are widened, so that the call refuses a value that does not fit and C does not cut it.
  Type type = (Type)parameter->type;
  switch (type_kind(type)) {
  case KIND_FLOAT: return type_holds(TYPE_F32, type) ? "float " : "double ";
  case KIND_INTEGER: return type_is_wide(type) ? "int64_t " : "int32_t ";
  default: return "bool ";
  }
}

static Identifiers declarations_of(Context *context, const LibraryEntry *entry, FunctionKind kind) {
  Identifiers list = {0};
  for (int k = 0; k < entry->parameters.count; k++)
    if (kind != FUNCTION_SHAPES || shapes_take(entry, k))
      PUSH(context, list,
           format_string(context, "%s%s", c_type_of(&entry->module->plan.parameters.items[k].facts),
                         entry->parameters.items[k]));
  EACH (name, entry->shape_parameters)
    if (kind == FUNCTION_SHAPES && *name)
      PUSH(context, list, format_string(context, "tsl_shape *%s", *name));
  if (kind == FUNCTION_WORKSPACE)
    PUSH(context, list, "size_t *workspace_bytes");
  if (kind == FUNCTION_LAUNCH) {
    PUSH(context, list, "void *workspace, size_t workspace_bytes");
    PUSH(context, list, "tsl_stream stream");
  }
  PUSH(context, list, "tsl_error *error");
  return list;
}

void write_prototype(Text *text, const LibraryEntry *entry, FunctionKind kind) {
  const char *names[] = {entry->launch, entry->shapes, entry->workspace};
  size_t line = text->length;
  text_print(text, "tsl_status %s(", names[kind]);
  int indent = (int)(text->length - line);
  Identifiers list = declarations_of(text->context, entry, kind);
  for (int k = 0; k < list.count; k++) {
    if (k > 0 && text->length - line + strlen(list.items[k]) + 4 > LINE_LIMIT) {
      line = text->length + 2;
      text_print(text, ",\n%*s", indent, "");
    } else if (k > 0) {
      text_print(text, ", ");
    }
    text_print(text, "%s", list.items[k]);
  }
  text_print(text, ")");
}
