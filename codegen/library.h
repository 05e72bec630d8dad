// Writes an ahead-of-time library: a header with one function for each module, and one C file that holds the
// modules and a private copy of the runtime. The text depends on nothing but the name and the modules.
#ifndef TESSEL_CODEGEN_LIBRARY_H
#define TESSEL_CODEGEN_LIBRARY_H

#include "runtime/module.h"
#include "support/text.h"
#include "support/vector.h"

typedef VECTOR(const char *) Identifiers;

// The C names for one module. None is reserved or used twice.
typedef struct {
  const tsl_module *module;
  const char *launch, *shapes, *workspace;
  Identifiers parameters;
  Identifiers shape_parameters; // for each parameter: where an output's shape goes, else NULL
} LibraryEntry;

typedef struct {
  Context *context;
  const char *name;
  VECTOR(LibraryEntry) entries;
  const char *preload, *unload;
  Identifiers functions; // all that it exports
} Library;

// Fails if the name is no identifier, two modules share a name, or a function would take a name that C keeps.
Library library_create(Context *context, const char *name, const tsl_module *const *modules, int count);
const char *library_header(const Library *library);
const char *library_source(const Library *library);

// For the two writers.
typedef enum { FUNCTION_LAUNCH, FUNCTION_SHAPES, FUNCTION_WORKSPACE, FUNCTION_KINDS } FunctionKind;

bool identifiers_contain(Identifiers list, const char *name, size_t length);
// Whether the function of shapes takes this parameter: an input tensor, or an output that gives a size.
bool shapes_take(const LibraryEntry *entry, int parameter);
// From the return type to the closing parenthesis.
void write_prototype(Text *text, const LibraryEntry *entry, FunctionKind kind);

#endif
