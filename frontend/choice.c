// The settings and sizes that -D and exports fix.
#include "frontend/leading.h"
#include "frontend/lower.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static Expr *parse_number(Context *context, const char *text) {
  const char *digits = text + (text[0] == '-');
  bool is_negative = digits != text,
       is_hexadecimal = digits[0] == '0' && (digits[1] == 'x' || digits[1] == 'X');
  if (!strcmp(digits, "inf") || !strcmp(digits, "nan"))
    return expr_float(context, digits[0] == 'n' ? NAN : is_negative ? -INFINITY : INFINITY);
  if (!digits[0] || !strchr("0123456789.", digits[0]))
    return NULL;
  char *end = NULL;
  errno = 0;
  uint64_t whole = strtoull(digits, &end, is_hexadecimal ? 16 : 10);
  if (!*end && (errno || (!is_hexadecimal && whole > (uint64_t)INT64_MAX + is_negative)))
    return NULL;
  if (!*end)
    return expr_integer(context, (int64_t)(is_negative ? 0 - whole : whole));
  double real = parse_float(context, text, &end);
  return *end || is_hexadecimal || isinf(real) ? NULL : expr_float(context, real);
}

static Expr *parse_constant(Context *context, const char *text) {
  if (!strcmp(text, "true") || !strcmp(text, "false"))
    return expr_bool(context, text[0] == 't');
  return parse_number(context, text);
}

void note_choices(Context *context, const char *wanted, Names known) {
  Nearest nearest = {.wanted = wanted};
  EACH (name, known)
    nearest_offer(&nearest, *name);
  if (!nearest_report(context, &nearest) && known.count)
    report_note(context, (Place){0}, "it has %s", words_list(context, known.items, known.count, "and"));
}

static void refuse_name(Context *context, const Declaration *op, Identifier name, Identifiers sizes) {
  Names known = {0};
  EACH (setting, op->settings)
    PUSH(context, known, setting->name.word);
  EACH (size, sizes)
    PUSH(context, known, size->word);
  report_error(context, name.place, "'%s' has no setting or size named '%s'", op->name.word, name.word);
  if (parameters_find(op->inputs, name.word) >= 0)
    report_note(context, (Place){0}, "'%s' is an input, which is passed at launch", name.word);
  else
    note_choices(context, name.word, known);
}

static void choose_setting(Context *context, NameBinding *binding, bool is_type, const char *text) {
  Identifier name = binding->name;
  binding->storage = (DeclaredType){type_named(text), true};
  binding->value.expr = is_type ? NULL : parse_constant(context, text);
  if (!is_type && !binding->value.expr)
    report_error(context, name.place, "the setting '%s' takes a number, true or false, not '%s'", name.word,
                 text);
  if (!is_type || binding->storage.type != TYPE_COUNT)
    return;
  report_error(context, name.place, "the setting '%s' takes a type, and '%s' is none", name.word, text);
  Text types = {.context = context};
  for (Type type = 0; type < TYPE_COUNT; type++)
    text_print(&types, " %s", type_name(type));
  report_note(context, (Place){0}, "the types are%s", text_string(&types));
}

static void choose(Context *context, const Declaration *op, Identifiers sizes, NameBinding *binding,
                   const char *text) {
  Identifier name = binding->name;
  for (int i = 0; i < op->settings.count; i++) {
    if (op->settings.items[i].name.word == name.word) {
      choose_setting(context, binding, setting_is_type(op, i), text);
      return;
    }
  }
  EACH (size, sizes) {
    if (size->word != name.word)
      continue;
    Expr *value = binding->value.expr = parse_number(context, text);
    if (!value || value->kind != KIND_INTEGER || value->integer < 0 || value->integer > SIZE_LIMIT)
      report_error(context, name.place, "the size '%s' takes an integer from 0 to 2^40, not '%s'", name.word,
                   text);
    return;
  }
  refuse_name(context, op, name, sizes);
}

// Where the entry's export makes that choice; nowhere for an op.
static Place place_in_export(const Unit *unit, const Entry *entry, const char *name) {
  for (int i = unit->entries.count - 1; i >= 0 && unit->entries.items[i].is_export && entry->is_export; i--) {
    if (unit->entries.items[i].name != entry->name)
      continue;
    EACH (choice, unit->entry_declarations.items[i]->settings) {
      if (choice->name.word == name)
        return choice->name.place;
    }
  }
  return (Place){0};
}

static int leading_rank(Context *context, FixedSettings choices) {
  long rank = 1;
  EACH (choice, choices)
    rank = strcmp(choice->name, LEADING_RANK) != 0 ? rank : strtol(choice->value, NULL, 10);
  if (rank < 1 || rank > MAX_RANK)
    fail(context, (Place){0}, "a module walks from 1 to %d leading axes, not %ld", MAX_RANK, rank);
  return (int)rank;
}

const Declaration *lower_choices(Context *context, const Unit *unit, const Entry *entry,
                                 FixedSettings choices, NameBindings *given) {
  const Declaration *op = spell_out(context, entry_op(unit, entry), leading_rank(context, choices));
  Identifiers sizes = op_sizes(context, op, NULL);
  int errors = error_count(context), own = entry->choices.count;
  for (int i = 0; i < own + choices.count; i++) {
    stop_if_flooded(context);
    FixedSetting choice = i < own ? entry->choices.items[i] : choices.items[i - own];
    if (!strcmp(choice.name, LEADING_RANK))
      continue;
    NameBinding *binding = NEW(context, NameBinding);
    binding->name.word = words_intern(unit->words, leading_alias(op, choice.name));
    if (i < own)
      binding->name.place = place_in_export(unit, entry, binding->name.word);
    choose(context, op, sizes, binding, choice.value);
    const NameBinding *earlier = find_given(*given, binding->name.word);
    if (!earlier || !earlier->name.place.source)
      PUSH(context, *given, binding);
    else if (earlier->value.expr != binding->value.expr || earlier->storage.type != binding->storage.type)
      report_error(context, earlier->name.place, "'%s' fixes '%s' here, so it cannot be %s", entry->name,
                   choice.name, choice.value);
  }
  return error_count(context) == errors ? op : NULL;
}
