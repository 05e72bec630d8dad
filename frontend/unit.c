// Reads files, follows their imports, and settles which names each declaration can see.
#define _XOPEN_SOURCE 700
#include "frontend/unit.h"

#include "frontend/leading.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
  Context *context;
  Unit *unit;
  Table files; // by interned real path
  Sources importing;
} Loader;

static const int *position_of(const File *file, const char *name) {
  return table_get(&file->positions, name);
}

const Declaration *file_find(const Declaration *user, const char *name) {
  const int *position = position_of(user->file, name);
  return position && *position < user->position ? user->file->visible.items[*position] : NULL;
}

void file_offer(const Declaration *user, Declares kind, Nearest *nearest) {
  for (int i = 0; i < user->position; i++) {
    const Declaration *seen = user->file->visible.items[i];
    if (seen->kind == kind || (kind == DECLARE_OP && declares_op(seen)))
      nearest_offer(nearest, seen->name.word);
  }
}

bool file_note_defined_later(Context *context, const Declaration *user, const char *name) {
  if (user->kind != DECLARE_EXPORT && name == user->name.word) {
    report_note(context, (Place){0}, "'%s' cannot use itself: there is no recursion", name);
    return true;
  }
  const int *position = position_of(user->file, name);
  if (!position || *position < user->position)
    return false;
  report_note(context, user->file->visible.items[*position]->name.place,
              "'%s' is defined here, but a name must be defined before its use", name);
  return true;
}

bool file_resolve_base(Context *context, Declaration *declaration) {
  Identifier base = declaration->base;
  const Declaration *found = file_find(declaration, base.word);
  if (found && declares_op(found)) {
    declaration->base_op = found;
    return true;
  }
  stop_if_flooded(context);
  report_error(context, base.place,
               !found                         ? "unknown op '%s'"
               : found->kind == DECLARE_TABLE ? "'%s' is a table, not an op"
                                              : "'%s' is a function, not an op",
               base.word);
  Nearest nearest = {.wanted = base.word};
  file_offer(declaration, DECLARE_OP, &nearest);
  if (!file_note_defined_later(context, declaration, base.word))
    nearest_report(context, &nearest);
  return false;
}

// The names of nn.tsl give way to any other, so that its new ops break no program that imports it.
static bool gives_way(const File *file, const Declaration *declaration) {
  const char *path = declaration->file->source->path, *slash = strrchr(path, '/');
  return declaration->file != file && !strcmp(slash ? slash + 1 : path, "nn.tsl");
}

// `place` is where the name comes into this file.
static void make_visible(Context *context, File *file, Declaration *declaration, Place place) {
  const char *name = declaration->name.word;
  const int *earlier = position_of(file, name);
  if (earlier && gives_way(file, declaration))
    return;
  if (!earlier || gives_way(file, file->visible.items[*earlier])) {
    int *position = NEW(context, int);
    *position = file->visible.count;
    table_set(context, &file->positions, name, position);
    PUSH(context, file->visible, declaration);
  } else if (file->visible.items[*earlier] != declaration) {
    stop_if_flooded(context);
    report_error(context, place, "'%s' is defined twice", name);
    report_note(context, file->visible.items[*earlier]->name.place, "the first definition is here");
    if (declaration->file != file)
      report_note(context, declaration->name.place, "the second is here");
  }
}

static const Source *copy_source(Context *context, const char *path, const char *text, size_t length) {
  if (length > SOURCE_LIMIT)
    fail(context, (Place){0}, "%s is larger than %d MiB, the limit for a source file", path,
         SOURCE_LIMIT >> 20);
  char *copy = allocate(context, length + 1);
  if (length)
    memcpy(copy, text, length);
  Source *source = NEW(context, Source);
  *source = (Source){format_string(context, "%s", path), copy, length};
  return source;
}

static void close_stream(void *slot) {
  FILE **stream = slot;
  if (*stream)
    (void)fclose(*stream);
  *stream = NULL;
}

// Reads in pieces, since a pipe does not know its size.
static const Source *read_source(Context *context, const char *path, Place place) {
  FILE **stream = NEW(context, FILE *);
  context_on_destroy(context, close_stream, (void *)stream);
  *stream = fopen(path, "rb");
  if (!*stream)
    fail(context, place, "cannot read %s: %s", path, strerror(errno));
  Text text = {.context = context};
  char piece[BUFSIZ];
  for (size_t count = sizeof piece; count == sizeof piece && text.length <= SOURCE_LIMIT;) {
    count = fread(piece, 1, sizeof piece, *stream);
    if (ferror(*stream))
      fail(context, place, "cannot read %s: %s", path, strerror(errno));
    text_append(&text, piece, count);
  }
  close_stream((void *)stream);
  return copy_source(context, path, text_string(&text), text.length);
}

static const char *identity_of(Loader *loader, const char *path) {
  char real[PATH_MAX];
  return words_intern(loader->unit->words, realpath(path, real) ? real : path);
}

static const char *find_import(Loader *loader, const Source *importer, Identifier path) {
  Context *context = loader->context;
  const char *slash = strrchr(importer->path, '/');
  int folder_length = slash && path.word[0] != '/' ? (int)(slash + 1 - importer->path) : 0;
  Names tried = {0};
  PUSH(context, tried, format_string(context, "%.*s%s", folder_length, importer->path, path.word));
  EACH (folder, loader->unit->options.include_paths) {
    if (path.word[0] != '/')
      PUSH(context, tried, format_string(context, "%s/%s", *folder, path.word));
  }
  struct stat status;
  EACH (candidate, tried) {
    if (stat(*candidate, &status) == 0 && S_ISREG(status.st_mode))
      return *candidate;
  }
  report_error(context, path.place, "cannot find the file \"%s\"", path.word);
  report_note(context, (Place){0}, "looked for %s; add a folder to search with -I",
              words_list(context, tried.items, tried.count, "and"));
  stop(context);
}

static _Noreturn void refuse_cycle(Loader *loader, const File *again, Place place) {
  Text cycle = {.context = loader->context};
  EACH (source, loader->importing) {
    if (cycle.length || *source == again->source)
      text_print(&cycle, "%s -> ", (*source)->path);
  }
  fail(loader->context, place, "imports form a cycle: %s%s", text_string(&cycle), again->source->path);
}

static File *load(Loader *loader, const Source *source, const char *identity);

static const Source *recall_import(const Imports *imports, const Source *importer, const char *name) {
  if (!imports)
    return NULL;
  EACH (known, *imports)
    if (!strcmp(known->importer, importer->path) && !strcmp(known->name, name))
      return known->source;
  return NULL;
}

static void import(Loader *loader, File *file, Identifier written) {
  Imports *imports = loader->unit->options.imports;
  const Source *known = recall_import(imports, file->source, written.word);
  const char *path = known ? known->path : find_import(loader, file->source, written);
  const char *identity = known ? words_intern(loader->unit->words, path) : identity_of(loader, path);
  const File *imported = table_get(&loader->files, identity);
  if (imported && imported->is_loading)
    refuse_cycle(loader, imported, written.place);
  if (loader->importing.count > NESTING_LIMIT)
    fail(loader->context, written.place, "imports are nested more than %d deep", NESTING_LIMIT);
  if (!imported)
    imported = load(loader, known ? known : read_source(loader->context, path, written.place), identity);
  if (imports && !known)
    PUSH(loader->context, *imports, (Import){file->source->path, written.word, imported->source});
  EACH (declaration, imported->visible)
    make_visible(loader->context, file, *declaration, written.place);
}

static File *load(Loader *loader, const Source *source, const char *identity) {
  Context *context = loader->context;
  File *file = NEW(context, File);
  *file = (File){.source = source, .is_loading = true};
  table_set(context, &loader->files, identity, file);
  PUSH(context, loader->unit->sources, source);
  PUSH(context, loader->importing, source);
  file->declarations = parse_source(context, loader->unit->words, source);
  EACH (item, file->declarations) {
    Declaration *declaration = *item;
    declaration->file = file;
    declaration->position = file->visible.count;
    if (declaration->kind == DECLARE_IMPORT)
      import(loader, file, declaration->name);
    else if (declaration->kind != DECLARE_EXPORT)
      make_visible(context, file, declaration, declaration->name.place);
  }
  EACH (declaration, file->declarations) {
    if ((*declaration)->kind == DECLARE_GRADIENT)
      gradient_declare(context, loader->unit->words, *declaration);
  }
  EACH (declaration, file->declarations)
    leading_declare(context, loader->unit->words, *declaration);
  loader->importing.count--;
  file->is_loading = false;
  return file;
}

static Unit *load_root(Context *context, const Source *source, LoadOptions options, bool is_on_disk) {
  int errors = error_count(context);
  Unit *unit = NEW(context, Unit);
  unit->options = options;
  unit->words = NEW(context, Words);
  unit->words->context = context;
  Loader loader = {.context = context, .unit = unit};
  unit->root = load(&loader, source, is_on_disk ? identity_of(&loader, source->path) : source->text);
  entries_declare(context, unit);
  if (error_count(context) > errors)
    stop(context);
  return unit;
}

Unit *unit_load_file(Context *context, const char *path, LoadOptions options) {
  return load_root(context, read_source(context, path, (Place){0}), options, true);
}

Unit *unit_load_text(Context *context, const char *path, const char *text, size_t length,
                     LoadOptions options) {
  return load_root(context, copy_source(context, path, text, length), options, false);
}

Sources unit_sources(const Unit *unit) {
  return unit->sources;
}
