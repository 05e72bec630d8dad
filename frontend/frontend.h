// From TSL text to loop IR: load a file, look at what it defines, and lower one op or export.
//
// Everything lives in the context. Faults in the source or in the choices are reported as diagnostics, as
// many as one run can find, and then unwind; so a function that returns has succeeded.
#ifndef TESSEL_FRONTEND_FRONTEND_H
#define TESSEL_FRONTEND_FRONTEND_H

#include "ir/loop/program.h"

// The stated limits. Rank is limited by MAX_RANK.
#define SOURCE_LIMIT (4 << 20)    // bytes of one file
#define NESTING_LIMIT 256         // of expressions, functions, calls and imports
#define PARAMETER_LIMIT 1024      // settings, inputs or outputs of an op; parameters of a function
#define EXPANSION_LIMIT (1 << 20) // steps to expand one op's functions and calls, with equal ones shared

// A parsed file, with all that it imports.
typedef struct Unit Unit;
typedef VECTOR(const char *) Names;
typedef VECTOR(const Source *) Sources;

// Derives the gradient of `forward`, which it may use up. Its parameters must be: those of `forward`, with
// the outputs as inputs; then an input dO for each of `outputs`; then an output dX for each of `inputs`.
typedef Program *(*Differentiate)(Context *context, Program *forward, Tensors inputs, Tensors outputs);

// What `import "name"` in the file at the path `importer` stands for.
typedef struct {
  const char *importer, *name;
  const Source *source;
} Import;
typedef VECTOR(Import) Imports;

typedef struct {
  Names include_paths;         // searched in order, after the folder of the importing file
  Differentiate differentiate; // frontend/ may not know passes/; if NULL, lowering a gradient is an error
  Imports *imports; // or NULL. Those listed are not looked for on disk, and those found there are added
} LoadOptions;

// These read and parse. Names and kinds are checked by unit_check and unit_lower.
Unit *unit_load_file(Context *context, const char *path, LoadOptions options);
// `path` names the text in diagnostics, and its folder is searched for imports. The text is copied.
Unit *unit_load_text(Context *context, const char *path, const char *text, size_t length,
                     LoadOptions options);
// Every source that was read, the root first.
Sources unit_sources(const Unit *unit);

// A setting or size fixed as by -D: the value is a type, a number, inf, true or false.
typedef struct {
  const char *name, *value;
} FixedSetting;
typedef VECTOR(FixedSetting) FixedSettings;
// Wherever a size is named, this means that of the leading axes: the count of their points.
#define LEADING_AXES "..."
// As the name of a choice: how many axes the program has for `...`. By default, one.
#define LEADING_RANK "... rank"

typedef struct {
  const char *name;
  VECTOR(int64_t) values; // at least one
} TypicalChoice;

// An op, a gradient or an export.
typedef struct {
  const char *name;
  const char *op; // what an export exports; else the same as `name`
  bool is_export, is_imported;
  FixedSettings choices; // of an export, without its precision
  VECTOR(TypicalChoice) typical;
  bool has_precision;
  Precision precision;
  Place place;
} Entry;
typedef VECTOR(Entry) Entries;

// The ops in sight, imported ones too, and then the root's exports, in the order of their definitions.
Entries unit_entries(const Unit *unit);
// What a library of this file holds: its exports, or else each of its own ops.
Entries unit_exports(Context *context, const Unit *unit);
// Fails with the nearest names if there is none. With a NULL name: the only op or export that the file itself
// defines.
const Entry *unit_entry(Context *context, const Unit *unit, const char *name);

typedef struct {
  const char *name;
  bool is_type;
  const char *fallback; // as written: "bf16", "T", "-1"
} SignatureSetting;

typedef struct {
  const char *name;
  TensorRole role; // input, scalar or output
  bool is_updated;
  int result;           // its position among the outputs, the updated ones included; or -1
  const char *type;     // as written: a setting or a type
  bool type_is_setting; // whether it is the former
  Names shape;          // each axis as written
  bool leads;           // the first is `...`
  const char *fallback; // of a scalar, as written; or NULL
} SignatureParameter;

// An op as declared, before any choice is made, its export's included.
typedef struct {
  VECTOR(SignatureSetting) settings;
  VECTOR(SignatureParameter) parameters; // in the order of Program.parameters
  Names sizes;
  const char *leading_size; // which of them counts the points of the leading axes, or NULL
} Signature;

Signature unit_signature(Context *context, const Unit *unit, const Entry *entry);

// Checks every function, op and export of the root file, with default settings.
void unit_check(Context *context, const Unit *unit);
// The program is named for the entry, and has its export's precision. `choices` are added to an export's own,
// and may not contradict them; of two with one name the later wins.
Program *unit_lower(Context *context, const Unit *unit, const Entry *entry, FixedSettings choices);
// The same values, with built-in functions spelled so that they have the slopes that the language promises.
Program *unit_lower_for_gradient(Context *context, const Unit *unit, const Entry *entry,
                                 FixedSettings choices);

#endif
