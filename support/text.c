#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier): asks for uselocale
#endif

#include "support/text.h"

#include "support/context_private.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Makes this thread use the C locale, and returns the one it had.
static locale_t enter_plain_locale(Context *context) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!plain)
    context_unwind(context, OUTCOME_OUT_OF_MEMORY);
  return uselocale(plain);
}

static void leave_plain_locale(locale_t before) {
  freelocale(uselocale(before));
}

static void reserve(Text *text, size_t more) {
  if (text->length + more < text->capacity)
    return;
  size_t capacity = 2 * text->capacity + more + 1;
  char *bytes = allocate(text->context, capacity);
  if (text->length)
    memcpy(bytes, text->bytes, text->length);
  text->bytes = bytes;
  text->capacity = capacity;
}

void text_append(Text *text, const char *bytes, size_t length) {
  reserve(text, length);
  if (length)
    memcpy(text->bytes + text->length, bytes, length);
  text->length += length;
  text->bytes[text->length] = 0;
}

static size_t format_into(Context *context, char *bytes, size_t room, const char *format, va_list arguments) {
  va_list copy;
  va_copy(copy, arguments);
  locale_t before = enter_plain_locale(context);
  int length = vsnprintf(bytes, room, format, copy);
  leave_plain_locale(before);
  va_end(copy);
  return length < 0 ? 0 : (size_t)length;
}

void text_print_list(Text *text, const char *format, va_list arguments) {
  char brief[256];
  size_t length = format_into(text->context, brief, sizeof brief, format, arguments);
  if (length < sizeof brief) {
    text_append(text, brief, length);
    return;
  }
  reserve(text, length);
  text->length += format_into(text->context, text->bytes + text->length, length + 1, format, arguments);
}

void text_print(Text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  text_print_list(text, format, arguments);
  va_end(arguments);
}

const char *text_string(const Text *text) {
  return text->bytes ? text->bytes : "";
}

const char *format_string(Context *context, const char *format, ...) {
  Text text = {.context = context};
  va_list arguments;
  va_start(arguments, format);
  text_print_list(&text, format, arguments);
  va_end(arguments);
  return text_string(&text);
}

double parse_float(Context *context, const char *digits, char **end) {
  locale_t before = enter_plain_locale(context);
  double value = strtod(digits, end);
  leave_plain_locale(before);
  return value;
}

const char *format_float(Context *context, double value) {
  if (isnan(value))
    return "nan";
  if (isinf(value))
    return value < 0 ? "-inf" : "inf";
  const char *digits = "";
  for (int precision = 15; precision <= 17; precision++) {
    digits = format_string(context, "%.*g", precision, value);
    if (parse_float(context, digits, NULL) == value)
      break;
  }
  return strpbrk(digits, ".e") ? digits : format_string(context, "%s.0", digits);
}
