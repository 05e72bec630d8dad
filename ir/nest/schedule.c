#include "ir/nest/schedule.h"

#include <stdlib.h>
#include <string.h>

// The parts of a kernel's line: the walks, the settings, and then each form that names tensors.
enum { SECTION_SETTINGS = WALK_WHOLE + 1, FIRST_FORM_SECTION };
static const char *const section_names[] = {"grid", "loop", "whole", "with"};

#define LARGEST_TILE (1 << 19)

const ParameterInfo *parameter_info(Parameter parameter) {
#define X(constant, type, field, word, low, high) {word, low, high},
  static const ParameterInfo table[] = {PARAMETERS(X)};
#undef X
  return &table[parameter];
}

int parameter_value(const Parameters *parameters, Parameter parameter) {
#define X(constant, type, field, word, low, high) (int)parameters->field,
  const int values[] = {PARAMETERS(X)};
#undef X
  return values[parameter];
}

void set_parameter(Parameters *parameters, Parameter parameter, int value) {
#define X(constant, type, field, word, low, high)                                                            \
  case PARAMETER_##constant: parameters->field = (type)value; break;
  switch (parameter) {
    PARAMETERS(X)
  default: break;
  }
#undef X
}

Parameters lowest_parameters(void) {
#define X(constant, type, field, word, low, high) .field = (low),
  return (Parameters){PARAMETERS(X)};
#undef X
}

const FormUse *form_use(FormUses uses, const char *name) {
  EACH (use, uses)
    if (strcmp(use->name, name) == 0)
      return use;
  return NULL;
}

const FormPin *form_pin(const Pins *pins, const char *name) {
  for (int i = pins ? pins->forms.count - 1 : -1; i >= 0; i--)
    if (strcmp(pins->forms.items[i].name, name) == 0)
      return &pins->forms.items[i];
  return NULL;
}

const Tiling *schedule_tiling(const Schedule *schedule, const Expr *index) {
  EACH (tiling, schedule->tilings)
    if (tiling->index == index)
      return tiling;
  return NULL;
}

void schedule_print(Text *text, int kernel, const Schedule *schedule) {
  text_print(text, "kernel %d", kernel);
  for (Walk walk = WALK_GRID; walk <= WALK_WHOLE; walk++) {
    bool named = false;
    EACH (tiling, schedule->tilings) {
      if (tiling->walk != walk)
        continue;
      if (!named)
        text_print(text, " %s", section_names[walk]);
      named = true;
      text_print(text, " %s=%d", tiling->index->symbol->name, tiling->size);
    }
  }
  EACH (use, schedule->forms)
    if (use->tensor)
      text_print(text, "%s%s %s=%d", use == form_use(schedule->forms, use->name) ? " " : "",
                 use == form_use(schedule->forms, use->name) ? use->name : "", use->tensor->name,
                 use->number);
  text_print(text, " with");
  if (schedule->sweep)
    text_print(text, " sweep=%s", schedule->sweep->symbol->name);
  for (Parameter parameter = 0; parameter < PARAMETER_COUNT; parameter++)
    text_print(text, " %s=%d", parameter_info(parameter)->name, parameter_value(&schedule->with, parameter));
  EACH (use, schedule->forms)
    if (use->index)
      text_print(text, " %s=%s", use->name, use->index->symbol->name);
    else if (!use->tensor)
      text_print(text, " %s=%d", use->name, use->number);
  text_print(text, "\n");
}

typedef struct {
  const char *text;
  Place place;
} Word;
typedef VECTOR(Word) Words;

static bool ends_line(char c) {
  return c == '\r' || c == '\n';
}

static bool is_blank(char c) {
  return c == ' ' || c == '\t' || ends_line(c);
}

// The words of the line at `*at`, which moves to the next line.
static Words read_line(Context *context, const Source *source, size_t *at) {
  Words words = {0};
  const char *text = source->text;
  bool in_comment = false;
  while (*at < source->length && !ends_line(text[*at])) {
    in_comment = in_comment || text[*at] == '#';
    size_t start = (*at)++;
    if (in_comment || is_blank(text[start]))
      continue;
    while (*at < source->length && !is_blank(text[*at]) && text[*at] != '#')
      (*at)++;
    PUSH(context, words,
         (Word){format_string(context, "%.*s", (int)(*at - start), text + start),
                {source, (uint32_t)start, (uint32_t)(*at - start)}});
  }
  (*at)++;
  return words;
}

static int read_number(Context *context, const char *text, Place place, int low, int high) {
  char *end = NULL;
  long value = strtol(text, &end, 10);
  if (end == text || *end || value < low || value > high)
    fail(context, place, "expected a whole number from %d to %d, not '%s'", low, high, text);
  return (int)value;
}

int pinned_number(Context *context, const FormPin *pin, int low, int high) {
  return read_number(context, pin->value, pin->place, low, high);
}

static void read_setting(Context *context, Pins *pins, const char *name, const char *value, Place place) {
  for (Parameter parameter = 0; parameter < PARAMETER_COUNT; parameter++) {
    const ParameterInfo *info = parameter_info(parameter);
    if (strcmp(name, info->name) == 0) {
      set_parameter(&pins->with, parameter, read_number(context, value, place, info->low, info->high));
      pins->given |= 1U << parameter;
      return;
    }
  }
  if (strcmp(name, "sweep") == 0)
    pins->sweep = value;
  else
    PUSH(context, pins->forms, (FormPin){name, value, NULL, place});
}

static int read_section(Context *context, const Word *word, FormNames form_name) {
  for (int section = 0; section < COUNT_OF(section_names); section++)
    if (strcmp(word->text, section_names[section]) == 0)
      return section;
  Text forms = {.context = context};
  for (int i = 0; form_name(i); i++) {
    if (strcmp(word->text, form_name(i)) == 0)
      return FIRST_FORM_SECTION + i;
    text_print(&forms, " %s,", form_name(i));
  }
  fail(context, word->place, "expected grid, loop, whole,%s with or NAME=VALUE, not '%s'",
       text_string(&forms), word->text);
}

static Pins read_kernel(Context *context, Words words, FormNames form_name) {
  if (words.count < 2)
    fail(context, words.items[0].place, "expected the kernel's number after 'kernel'");
  Pins pins = {.kernel = read_number(context, words.items[1].text, words.items[1].place, 0, 1 << 20),
               .place = words.items[0].place};
  int section = SECTION_SETTINGS;
  for (const Word *word = words.items + 2; word < words.items + words.count; word++) {
    const char *equals = strchr(word->text, '=');
    if (!equals) {
      section = read_section(context, word, form_name);
      continue;
    }
    const char *name = format_string(context, "%.*s", (int)(equals - word->text), word->text);
    if (section == SECTION_SETTINGS)
      read_setting(context, &pins, name, equals + 1, word->place);
    else if (section >= FIRST_FORM_SECTION)
      PUSH(context, pins.forms,
           (FormPin){form_name(section - FIRST_FORM_SECTION), equals + 1, name, word->place});
    else
      PUSH(context, pins.tilings,
           (TilingPin){name, read_number(context, equals + 1, word->place, 1, LARGEST_TILE), (Walk)section,
                       word->place});
  }
  return pins;
}

static int read_header(Context *context, const Source *source, Words words) {
  if (words.count != 2 || strcmp(words.items[0].text, "tessel-schedule") != 0)
    fail(context, words.count ? words.items[0].place : (Place){source, 0, 0},
         "a schedule file starts with the line 'tessel-schedule %d'", SCHEDULE_VERSION);
  int version = read_number(context, words.items[1].text, words.items[1].place, 1, 1 << 20);
  if (version > SCHEDULE_VERSION)
    fail(context, words.items[1].place,
         "this schedule has format %d, and this Tessel reads up to %d; upgrade it", version,
         SCHEDULE_VERSION);
  return version;
}

ScheduleFile schedule_parse(Context *context, const Source *source, FormNames form_name) {
  ScheduleFile file = {0};
  size_t at = source->length >= 3 && memcmp(source->text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
  if (source->length && (unsigned char)source->text[0] >= 0xFE)
    fail(context, (Place){0}, "%s is UTF-16 or UTF-32; save it as UTF-8", source->path);
  Words words = {0};
  while (at < source->length && !words.count)
    words = read_line(context, source, &at);
  file.version = read_header(context, source, words);
  while (at < source->length) {
    words = read_line(context, source, &at);
    if (!words.count)
      continue;
    if (strcmp(words.items[0].text, "kernel") == 0) {
      PUSH(context, file.kernels, read_kernel(context, words, form_name));
      continue;
    }
    PlanLine line = {.place = words.items[0].place};
    EACH (word, words)
      PUSH(context, line.words, word->text);
    PUSH(context, file.plan, line);
  }
  return file;
}
