// The text of a whole random program: its tables, and its ops around the statements.
#include "tests/random/generator.h"

#include <string.h>

static bool is_input(const Variable *variable) {
  return variable->is_input;
}
static bool is_output(const Variable *variable) {
  return variable->is_output;
}
static bool is_defined_output(const Variable *variable) {
  return variable->is_output && !variable->is_copy;
}
static bool is_updated(const Variable *variable) {
  return variable->is_updated;
}
static bool is_differentiated_input(const Variable *variable) {
  return variable->is_input && is_differentiated(variable);
}
static bool is_differentiated_output(const Variable *variable) {
  return variable->is_output && is_differentiated(variable);
}

static const char *listed(const Generator *generator, bool (*belongs)(const Variable *), bool with_types) {
  Text list = {.context = generator->context}, *text = &list;
  const char *separator = "";
  EACH (item, generator->variables) {
    const Variable *variable = *item;
    if (!belongs(variable))
      continue;
    text_print(text, "%s%s", separator, variable->name);
    separator = ", ";
    if (!with_types)
      continue;
    text_print(text, ": %s%s", type_name(variable->type), variable->is_scalar ? "" : "[");
    if (variable->window)
      text_print(text, "%d%s", variable->window, variable->axes.count ? ", " : "");
    for (int i = 0; i < variable->axes.count; i++)
      text_print(text, "%s%c", i ? ", " : "", SIZE_NAMES[generator->size_of[variable->axes.items[i]]]);
    text_print(text, "%s%s", variable->has_one_more ? " + 1" : "", variable->is_scalar ? "" : "]");
  }
  return text_string(text);
}

// One for each way to look up.
static void print_tables(Text *text, const char *body) {
  enum { MANY = 100 };
  if (strstr(body, "Steps["))
    text_print(text, "Steps = [3, -1, 0, 5000000000]\n");
  if (strstr(body, "Few["))
    text_print(text, "Few = [-1, -0.3, 0, 0.5, 1.25]\n");
  for (int i = 0; i < MANY && strstr(body, "Many["); i++)
    text_print(text, "%s%d / 50%s", i ? ", " : "Many = [", i * 37 % MANY - 50, i + 1 < MANY ? "" : "]\n");
}

const char *program_text(const Generator *generator) {
  Text text = {.context = generator->context};
  const char *body = text_string(&generator->body);
  if (strstr(body, "finite("))
    text_print(&text, "fn finite(x) = where(isnan(x), 0, x)\n");
  print_tables(&text, body);
  const char *inputs = listed(generator, is_input, true),
             *outputs = listed(generator, is_defined_output, true);
  const char *updated = listed(generator, is_updated, false);
  bool copies = *updated && generator->has_gradient;
  text_print(&text, "op %s(%s) -> (%s%s%s) {\n%s}\n", copies ? "updating" : "f", inputs, outputs,
             *outputs && *updated ? ", " : "", updated, body);
  if (copies)
    text_print(&text, "op f(%s) -> (%s) { %s = updating(%s) }\n", inputs, listed(generator, is_output, true),
               listed(generator, is_output, false), listed(generator, is_input, false));
  if (generator->has_gradient)
    text_print(&text, "op g = grad f(%s) -> (%s)\n", listed(generator, is_differentiated_input, false),
               listed(generator, is_differentiated_output, false));
  return text_string(&text);
}
