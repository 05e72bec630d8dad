// Strings built in a context's arena. Formatting does not depend on the process's locale.
#ifndef TESSEL_SUPPORT_TEXT_H
#define TESSEL_SUPPORT_TEXT_H

#include "support/diagnostic.h"

#include <stdarg.h>

// Start with `Text text = {.context = context};`.
typedef struct {
  Context *context;
  char *bytes;
  size_t length, capacity;
} Text;

void text_print(Text *text, const char *format, ...) PRINTF_LIKE(2);
void text_print_list(Text *text, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));
void text_append(Text *text, const char *bytes, size_t length);
// Never NULL, and always ends with a zero byte.
const char *text_string(const Text *text);

const char *format_string(Context *context, const char *format, ...) PRINTF_LIKE(2);
// The shortest decimal that reads back as `value`, with a point or an exponent; or inf, -inf, nan.
const char *format_float(Context *context, double value);
// strtod in the C locale.
double parse_float(Context *context, const char *digits, char **end);

#endif
