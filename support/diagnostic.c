#include "support/diagnostic.h"

#include "support/context_private.h"
#include "support/text.h"

#include <string.h>

// A longer line is shown only around the place.
enum { SHOWN_BEFORE = 100, SHOWN_AFTER = 100 };

typedef enum { SEVERITY_ERROR, SEVERITY_NOTE, SEVERITY_BUG, SEVERITY_WARNING } Severity;

typedef struct Message {
  struct Message *next;
  Severity severity;
  const char *location; // "path:line:column", or NULL
  const char *words;
  const char *line, *margin; // the source line, and the white space that leads to the caret
  int line_number, width;
} Message;

static bool is_line_break(char byte) {
  return byte == '\n' || byte == '\r';
}

static bool continues_character(char byte) {
  return ((unsigned char)byte & 0xC0) == 0x80;
}

static size_t clamped_offset(Place place) {
  return place.offset < place.source->length ? place.offset : place.source->length;
}

int place_line(Place place) {
  if (!place.source)
    return 0;
  const char *text = place.source->text;
  int line = 1;
  for (size_t at = 0, end = clamped_offset(place); at < end; at++) {
    bool before_line_feed = at + 1 < place.source->length && text[at + 1] == '\n';
    line += text[at] == '\n' || (text[at] == '\r' && !before_line_feed);
  }
  return line;
}

static size_t line_start(const Source *source, size_t offset) {
  size_t start = offset;
  while (start > 0 && !is_line_break(source->text[start - 1]))
    start--;
  bool after_byte_order_mark = start == 0 && offset >= 3 && !memcmp(source->text, "\xEF\xBB\xBF", 3);
  return after_byte_order_mark ? 3 : start;
}

static int count_characters(const char *text, size_t start, size_t end) {
  int count = 0;
  for (size_t at = start; at < end; at++)
    count += !continues_character(text[at]);
  return count;
}

// Control characters are left out, so that a source cannot steer the terminal.
static void append_visible(Text *out, const char *text, size_t start, size_t end) {
  for (size_t at = start; at < end; at++) {
    bool is_control = ((unsigned char)text[at] < ' ' && text[at] != '\t') || text[at] == 0x7F;
    text_append(out, is_control ? "?" : &text[at], 1);
  }
}

static void quote_line(Context *context, Message *message, Place place, size_t start) {
  const char *text = place.source->text;
  size_t offset = clamped_offset(place), end = offset;
  Text line = {.context = context}, margin = {.context = context};
  if (offset - start > SHOWN_BEFORE) {
    start = offset - SHOWN_BEFORE;
    while (start < offset && continues_character(text[start]))
      start++;
    text_print(&line, "...");
    text_print(&margin, "   ");
  }
  while (end < place.source->length && !is_line_break(text[end]) &&
         (end - offset < SHOWN_AFTER || continues_character(text[end])))
    end++;
  append_visible(&line, text, start, end);
  if (end < place.source->length && !is_line_break(text[end]))
    text_print(&line, "...");
  for (size_t at = start; at < offset; at++) {
    if (!continues_character(text[at]))
      text_append(&margin, text[at] == '\t' ? "\t" : " ", 1);
  }
  message->line = text_string(&line);
  message->margin = text_string(&margin);
  message->width = count_characters(text, offset, offset + place.length < end ? offset + place.length : end);
}

static void record(Context *context, Severity severity, Place place, const char *format, va_list arguments) {
  Text words = {.context = context};
  text_print_list(&words, format, arguments);
  Message *message = NEW(context, Message);
  *message = (Message){.severity = severity, .words = text_string(&words)};
  if (place.source) {
    size_t start = line_start(place.source, clamped_offset(place));
    int column = 1 + count_characters(place.source->text, start, clamped_offset(place));
    message->line_number = place_line(place);
    message->location = format_string(context, "%s:%d:%d", place.source->path, message->line_number, column);
    quote_line(context, message, place, start);
  }
  *(context->last_message ? &context->last_message->next : &context->first_message) = message;
  context->last_message = message;
  context->errors += severity == SEVERITY_ERROR || severity == SEVERITY_BUG;
}

void report_error(Context *context, Place place, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  record(context, SEVERITY_ERROR, place, format, arguments);
  va_end(arguments);
}

void report_note(Context *context, Place place, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  record(context, SEVERITY_NOTE, place, format, arguments);
  va_end(arguments);
}

void context_take_diagnostics(Context *context, Context *other) {
  if (!other->first_message)
    return;
  context_take_memory(context, other);
  *(context->last_message ? &context->last_message->next : &context->first_message) = other->first_message;
  context->last_message = other->last_message;
  context->errors += other->errors;
  other->first_message = other->last_message = NULL;
}

void report_warning(Context *context, Place place, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  record(context, SEVERITY_WARNING, place, format, arguments);
  va_end(arguments);
}

int error_count(const Context *context) {
  return context->errors;
}

static void print_message(Text *text, const Message *message, bool colour) {
  static const char *const labels[] = {"error", "note", "internal error", "warning"};
  static const char *const tints[] = {"\033[1;31m", "\033[1;36m", "\033[1;31m", "\033[1;35m"};
  bool is_note = message->severity == SEVERITY_NOTE;
  const char *bold = colour ? "\033[1m" : "", *plain = colour ? "\033[0m" : "";
  const char *tint = colour ? tints[message->severity] : "";
  if (message->location || !is_note)
    text_print(text, "%s%s:%s ", bold, message->location ? message->location : "tslc", plain);
  text_print(text, "%s%s:%s %s\n", tint, labels[message->severity], plain, message->words);
  if (!message->location)
    return;
  text_print(text, "%5d | %s\n      | %s%s^", message->line_number, message->line, message->margin, tint);
  for (int i = 1; i < message->width; i++)
    text_append(text, "~", 1);
  text_print(text, "%s\n", plain);
}

typedef struct {
  Text text;
  bool colour;
} Rendering;

static void render(Context *context, void *argument) {
  Rendering *rendering = argument;
  for (const Message *message = context->first_message; message; message = message->next)
    print_message(&rendering->text, message, rendering->colour);
}

const char *diagnostics_text(Context *context, bool colour) {
  // Callers ask after their context_try has ended, perhaps for lack of memory.
  Rendering rendering = {.text = {.context = context}, .colour = colour};
  if (context_try(context, render, &rendering) != OUTCOME_OK)
    return "tslc: error: out of memory\n";
  return text_string(&rendering.text);
}

void stop(Context *context) {
  context_unwind(context, OUTCOME_USER_ERROR);
}

void fail(Context *context, Place place, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  record(context, SEVERITY_ERROR, place, format, arguments);
  va_end(arguments);
  stop(context);
}

void bug(Context *context, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  record(context, SEVERITY_BUG, (Place){0}, format, arguments);
  va_end(arguments);
  context_unwind(context, OUTCOME_BUG);
}
