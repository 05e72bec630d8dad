// Loaded files, and the names that each can see.
#ifndef TESSEL_FRONTEND_UNIT_H
#define TESSEL_FRONTEND_UNIT_H

#include "frontend/syntax.h"

typedef struct File {
  const Source *source;
  Declarations declarations; // its own, as written
  Declarations visible; // functions, tables and ops, imported ones too, in the order they come into sight
  Table positions;      // from a name to its int position in `visible`
  bool is_loading;
} File;

struct Unit {
  LoadOptions options;
  Words *words;
  const File *root;
  Sources sources;
  Entries entries;
  Declarations entry_declarations; // one for each entry
};

// The function, table or op of that name which `user` can see, or NULL.
const Declaration *file_find(const Declaration *user, const char *name);
// Offers the names of the functions, the tables or the ops that `user` can see.
void file_offer(const Declaration *user, Declares kind, Nearest *nearest);
// If the name comes into sight only after `user`, says so in a note.
bool file_note_defined_later(Context *context, const Declaration *user, const char *name);
// Finds the op that a gradient or an export names; reports and returns false if there is none.
bool file_resolve_base(Context *context, Declaration *declaration);

// Gives a gradient its settings and parameters, or reports why not.
void gradient_declare(Context *context, Words *words, Declaration *gradient);
// Lists the unit's entries, and reports faults in its exports.
void entries_declare(Context *context, Unit *unit);
// The op or gradient behind an entry.
const Declaration *entry_op(const Unit *unit, const Entry *entry);

// Returns -1 if absent.
// The name of an updated input's last version, which no parameter, setting or size of the op has.
const char *updated_name(Context *context, Words *words, const Declaration *op, const char *input);
int parameters_find(Parameters parameters, const char *name);
// The names that an op's shapes use as sizes, in order of first use. Names that its body defines are not
// sizes; `uses_body`, if not NULL, gets a non-NULL value for each output's name whose shape has one.
Identifiers op_sizes(Context *context, const Declaration *op, Table *uses_body);
bool setting_is_type(const Declaration *op, int position);

#endif
