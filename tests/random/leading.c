// Respells a case with leading axes in place of the size M, wherever that is a tensor's first axis. The
// reference still runs the case as it was drawn, so it checks the respelling too.
#include "tests/random/case.h"

#include <ctype.h>
#include <string.h>

static int word_length(const char *at) {
  int length = 0;
  while (isalnum((unsigned char)at[length]) || at[length] == '_')
    length++;
  return length;
}

// Whether a binder such as `i < M` starts here.
static bool binds_m(const char *at) {
  at += word_length(at);
  return !strncmp(at, " < M", 4) && (strchr(",]", at[4]) || !strncmp(at + 4, " if ", 4));
}

// Where its subscripts start on the left side of a statement, or NULL.
static const char *left_side(const Case *test, const Variable *variable) {
  const char *start = format_string(test->context, "\n  %s[", variable->name),
             *found = strstr(test->text, start);
  return found ? found + strlen(start) : NULL;
}

// A recurrence cannot step along several axes at once.
static bool has_recurrence(const Case *test) {
  EACH (variable, test->generator->variables) {
    const char *left = left_side(test, *variable),
               *read = format_string(test->context, "%s[", (*variable)->name);
    if (!left || (*variable)->is_input)
      continue;
    const char *again = strstr(left, read);
    if (strstr(test->text, read) + strlen(read) < left || (again && again < strchr(left, '\n')))
      return true;
  }
  return false;
}

static bool leads(const Case *test, const Variable *variable) {
  if (!variable || variable->window || variable->gives_extent || variable->has_one_more ||
      !variable->axes.count || test->generator->size_of[variable->axes.items[0]])
    return false;
  const char *left = left_side(test, variable);
  return variable->is_input ? !left : left && binds_m(left) && !has_recurrence(test);
}

static const Variable *variable_at(const Case *test, const char *at) {
  size_t length = (size_t)word_length(at);
  EACH (variable, test->generator->variables)
    if (strlen((*variable)->name) == length && !strncmp((*variable)->name, at, length))
      return *variable;
  return NULL;
}

static const char *subscript_end(const char *at) {
  for (int depth = 0; depth || !strchr(",]", *at); at++)
    depth += (strchr("([", *at) != NULL) - (strchr(")]", *at) != NULL);
  return at;
}

static void respell(const Case *test, Text *text, const char *at, const char *end) {
  while (at < end) {
    const Variable *variable = variable_at(test, at);
    const char *start = at;
    at += word_length(at);
    bool is_declared = *at == ':' && leads(test, variable);
    at += is_declared ? strcspn(at, "[") : 0;
    bool opens = at > start && at < end && *at == '[';
    at += opens || at == start;
    text_append(text, start, (size_t)(at - start));
    if (is_declared) {
      text_print(text, "...");
    } else if (opens && binds_m(at) && (!variable || leads(test, variable))) {
      text_print(text, "...%.*s", word_length(at), at);
      at += word_length(at) + strlen(" < M");
    } else if (opens && leads(test, variable)) {
      text_print(text, "...(");
      respell(test, text, at, subscript_end(at));
      text_print(text, ")");
      at = subscript_end(at);
    }
  }
}

const char *text_with_leading_axes(const Case *test) {
  Text text = {.context = test->context};
  if (!leads(test, test->generator->variables.items[0]))
    return NULL;
  respell(test, &text, test->text, test->text + strlen(test->text));
  return text_string(&text);
}

tsl_tensor with_two_leading_axes(Context *context, tsl_tensor tensor) {
  int64_t *shape = NEW_ARRAY(context, int64_t, tensor.rank + 1),
          *strides = NEW_ARRAY(context, int64_t, tensor.rank + 1);
  memcpy(shape + 1, tensor.shape, sizeof *shape * (size_t)tensor.rank);
  memcpy(strides + 1, tensor.strides, sizeof *strides * (size_t)tensor.rank);
  shape[0] = shape[1] % 3 == 0 ? 3 : shape[1] % 4 == 0 ? 2 : 1;
  shape[1] /= shape[0];
  strides[0] = shape[1] * strides[1];
  return (tsl_tensor){tensor.data, tensor.type, tensor.rank + 1, shape, strides};
}
