// The ops and exports that a user can ask for by name.
#include "frontend/leading.h"

#include <string.h>

static const char *constant_text(Context *context, const SyntaxNode *value) {
  if (value->kind == NODE_UNARY)
    return format_string(context, "-%s", place_text(context, value->left->place));
  return place_text(context, value->place);
}

static void choose_precision(Context *context, Entry *entry, const Assignment *choice) {
  static const char *const names[] = {
      [PRECISION_DEFAULT] = "default", [PRECISION_EXACT] = "exact", [PRECISION_TF32] = "tf32"};
  const char *written = constant_text(context, choice->value);
  for (int i = 0; i < COUNT_OF(names); i++) {
    if (!strcmp(written, names[i])) {
      entry->has_precision = true;
      entry->precision = (Precision)i;
      return;
    }
  }
  report_error(context, choice->value->place, "unknown precision '%s'; choose %s", written,
               words_list(context, names, COUNT_OF(names), "or"));
}

static void choose_typical(Context *context, Entry *entry, const Assignment *choice, Identifiers sizes) {
  Names names = {0};
  bool is_size = false;
  EACH (size, sizes) {
    PUSH(context, names, size->word);
    is_size |= size->word == choice->name.word;
  }
  if (!is_size) {
    report_error(context, choice->name.place, "'%s' is not a size of '%s', so it has no typical value",
                 choice->name.word, entry->op);
    if (names.count)
      report_note(context, (Place){0}, "its sizes are %s",
                  words_list(context, names.items, names.count, "and"));
  }
  TypicalChoice typical = {.name = choice->name.word};
  EACH (value, choice->typical) {
    if ((*value)->integer < 0 || (*value)->integer > SIZE_LIMIT)
      fail(context, (*value)->place, "a size is at most 2^40");
    PUSH(context, typical.values, (*value)->integer);
  }
  PUSH(context, entry->typical, typical);
}

static Entry describe_export(Context *context, const Declaration *export) {
  Entry entry = {
      .name = export->name.word, .op = export->base.word, .is_export = true, .place = export->name.place};
  Identifiers sizes = op_sizes(context, export->base_op, NULL);
  Table chosen = {0};
  EACH (choice, export->settings) {
    stop_if_flooded(context);
    choice->name.word = leading_alias(export->base_op, choice->name.word);
    if (table_get(&chosen, choice->name.word))
      report_error(context, choice->name.place, "'%s' is chosen twice", choice->name.word);
    else if (!choice->value)
      choose_typical(context, &entry, choice, sizes);
    else if (!strcmp(choice->name.word, "precision"))
      choose_precision(context, &entry, choice);
    else
      PUSH(context, entry.choices, (FixedSetting){choice->name.word, constant_text(context, choice->value)});
    table_set(context, &chosen, choice->name.word, choice);
  }
  return entry;
}

static void add_export(Context *context, Unit *unit, Declaration *export, Table *exported) {
  const Declaration *earlier = table_get(exported, export->name.word);
  table_set(context, exported, export->name.word, export);
  if (earlier) {
    stop_if_flooded(context);
    report_error(context, export->name.place, "'%s' is exported twice", export->name.word);
    report_note(context, earlier->name.place, "the first export is here");
  }
  if (!file_resolve_base(context, export))
    return;
  for (const Declaration *op = export->base_op; op->kind == DECLARE_GRADIENT; op = op->base_op) {
    if (!op->base_op)
      return;
  }
  PUSH(context, unit->entries, describe_export(context, export));
  PUSH(context, unit->entry_declarations, export);
}

void entries_declare(Context *context, Unit *unit) {
  EACH (item, unit->root->visible) {
    Declaration *op = *item;
    if (!declares_op(op))
      continue;
    PUSH(context, unit->entries,
         (Entry){.name = op->name.word,
                 .op = op->name.word,
                 .is_imported = op->file != unit->root,
                 .place = op->name.place});
    PUSH(context, unit->entry_declarations, op);
  }
  Table exported = {0};
  EACH (declaration, unit->root->declarations) {
    if ((*declaration)->kind == DECLARE_EXPORT)
      add_export(context, unit, *declaration, &exported);
  }
}

const Declaration *entry_op(const Unit *unit, const Entry *entry) {
  const int *position = table_get(&unit->root->positions, entry->op);
  return unit->root->visible.items[*position];
}

Entries unit_entries(const Unit *unit) {
  return unit->entries;
}

Entries unit_exports(Context *context, const Unit *unit) {
  bool has_exports = unit->entries.count && LAST(unit->entries).is_export;
  Entries exports = {0};
  EACH (entry, unit->entries) {
    if (entry->is_export == has_exports && !entry->is_imported)
      PUSH(context, exports, *entry);
  }
  return exports;
}

static const Entry *only_entry(Context *context, const Unit *unit) {
  const Entry *found = NULL;
  Names names = {0};
  EACH (entry, unit->entries) {
    if (entry->is_imported)
      continue;
    found = entry;
    PUSH(context, names, entry->name);
  }
  const char *path = unit->root->source->path;
  if (!found)
    fail(context, (Place){0}, "%s defines no op", path);
  if (names.count > 1)
    fail(context, (Place){0}, "%s defines several ops; choose %s with --op", path,
         words_list(context, names.items, names.count, "or"));
  return found;
}

// An export may take the name of its op, and then hides it.
const Entry *unit_entry(Context *context, const Unit *unit, const char *name) {
  if (!name)
    return only_entry(context, unit);
  for (int i = unit->entries.count - 1; i >= 0; i--) {
    if (!strcmp(unit->entries.items[i].name, name))
      return &unit->entries.items[i];
  }
  Nearest nearest = {.wanted = name};
  Names names = {0};
  EACH (entry, unit->entries) {
    nearest_offer(&nearest, entry->name);
    PUSH(context, names, entry->name);
  }
  report_error(context, (Place){0}, "%s has no op or export named '%s'", unit->root->source->path, name);
  if (!nearest_report(context, &nearest) && names.count)
    report_note(context, (Place){0}, "it has %s", words_list(context, names.items, names.count, "and"));
  stop(context);
}
