// Errors, warnings and notes for the user, gathered in the context as finished text.
#ifndef TESSEL_SUPPORT_DIAGNOSTIC_H
#define TESSEL_SUPPORT_DIAGNOSTIC_H

#include "support/context.h"

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

typedef struct {
  const char *path, *text;
  size_t length;
} Source;

// A run of bytes in a source. A zeroed place is nowhere.
typedef struct {
  const Source *source;
  uint32_t offset, length;
} Place;

int place_line(Place place);

// These record a message and return, so that one run can report several.
void report_error(Context *context, Place place, const char *format, ...) PRINTF_LIKE(3);
void report_note(Context *context, Place place, const char *format, ...) PRINTF_LIKE(3);
void report_warning(Context *context, Place place, const char *format, ...) PRINTF_LIKE(3);
int error_count(const Context *context);
const char *diagnostics_text(Context *context, bool colour);

// These unwind: `stop` after errors already reported, `fail` with one more, `bug` for a broken invariant.
_Noreturn void stop(Context *context);
_Noreturn void fail(Context *context, Place place, const char *format, ...) PRINTF_LIKE(3);
_Noreturn void bug(Context *context, const char *format, ...) PRINTF_LIKE(2);
#define ENSURE(context, condition)                                                                           \
  ((condition) ? (void)0 : bug(context, "%s: expected %s", __func__, #condition))

#endif
