#include "frontend/tokens.h"

#include "frontend/parser.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

SourceToken *token_add(Scanner *scanner, int kind) {
  SourceToken token = {.kind = kind,
                       .offset = scanner->place.offset,
                       .length = scanner->place.length,
                       .starts_line = scanner->at_line_start};
  PUSH(scanner->context, scanner->tokens, token);
  scanner->at_line_start = false;
  return &LAST(scanner->tokens);
}

void token_add_word(Scanner *scanner, int kind, uint32_t skip_front, uint32_t skip_back) {
  const char *start = scanner->source->text + scanner->place.offset + skip_front;
  const char *word =
      words_intern_bytes(scanner->words, start, scanner->place.length - skip_front - skip_back);
  token_add(scanner, kind)->word = word;
}

void token_add_bracket(Scanner *scanner, int kind, int change) {
  scanner->open_brackets = (int)larger(scanner->open_brackets + change, 0);
  if (scanner->open_brackets > NESTING_LIMIT)
    fail(scanner->context, scanner->place, "brackets are nested more than %d deep", NESTING_LIMIT);
  token_add(scanner, kind);
}

void token_refuse(Scanner *scanner, int kind, const char *message, const char *note) {
  stop_if_flooded(scanner->context);
  report_error(scanner->context, scanner->place, "%s", message);
  if (note)
    report_note(scanner->context, (Place){0}, "%s", note);
  if (kind)
    token_add(scanner, kind);
}

// Hexadecimal numbers are bit patterns, and may use the sign bit.
void token_add_integer(Scanner *scanner, const char *digits, int base) {
  errno = 0;
  uint64_t value = strtoull(digits, NULL, base);
  if (errno || (base == 10 && value > INT64_MAX))
    token_refuse(scanner, TOKEN_INTEGER, "this integer does not fit in 64 bits",
                 base == 10 ? "add a point to make it a float" : NULL);
  else
    token_add(scanner, TOKEN_INTEGER)->integer = (int64_t)value;
}

void token_add_float(Scanner *scanner, const char *digits) {
  char *end = NULL;
  double value = parse_float(scanner->context, digits, &end);
  if (isinf(value))
    token_refuse(scanner, TOKEN_FLOAT, "this number is too large for any float", "infinity is written 'inf'");
  else
    token_add(scanner, TOKEN_FLOAT)->real = value;
}

void token_add_qualified_name(Scanner *scanner, const char *text) {
  const char *last = strrchr(text, '.') + 1;
  const char *note = format_string(scanner->context, "functions need no prefix: write '%s'", last);
  if (!strcmp(last, "T"))
    note = "a transpose is a swap of subscripts: 'X[j,i]'";
  else if (!strcmp(last, "shape") || !strcmp(last, "size"))
    note = "name the axis where the tensor is declared, as in 'X: f32[M, N]', and use that name";
  token_refuse(scanner, 0, format_string(scanner->context, "'%s' is not a name: names have no '.'", text),
               note);
  token_add_word(scanner, TOKEN_NAME, (uint32_t)(last - text), 0);
}

typedef struct {
  const char *character, *name, *plain;
  int kind;
} Lookalike;

static const Lookalike lookalikes[] = {
    {"\u2212", "a typeset minus sign", "-", '-'},
    {"\u2013", "a dash", "-", '-'},
    {"\u2014", "a dash", "-", '-'},
    {"\u00D7", "a multiplication sign", "*", '*'},
    {"\u00B7", "a middle dot", "*", '*'},
    {"\u22C5", "a dot operator", "*", '*'},
    {"\u2217", "a typeset asterisk", "*", '*'},
    {"\u00F7", "a division sign", "/", '/'},
    {"\u2264", "a typeset comparison", "<=", TOKEN_LESS_EQUAL},
    {"\u2265", "a typeset comparison", ">=", TOKEN_GREATER_EQUAL},
    {"\u2260", "a typeset comparison", "!=", TOKEN_NOT_EQUAL},
    {"\u2192", "a typeset arrow", "->", TOKEN_ARROW},
    {"\u2211", "a summation sign", "sum", TOKEN_REDUCER},
    {"\u03A3", "a Greek letter", "sum", TOKEN_REDUCER},
    {"\u221E", "an infinity sign", "inf", TOKEN_FLOAT},
    {"\u03C0", "a Greek letter", "pi", TOKEN_FLOAT},
    {"\u00B2", "a superscript", "** 2", 0},
    {"\uFF0C", "a full-width comma", ",", ','},
    {"\u00A0", "a no-break space", " ", 0},
    {"\u200B", "a zero-width space", " ", 0},
};

void token_refuse_character(Scanner *scanner, const char *text) {
  Context *context = scanner->context;
  for (const Lookalike *like = lookalikes; like < lookalikes + COUNT_OF(lookalikes); like++) {
    if (strcmp(text, like->character) != 0)
      continue;
    token_refuse(scanner, like->kind, format_string(context, "'%s' is %s", text, like->name),
                 format_string(context, "write the ASCII '%s'", like->plain));
    return;
  }
  unsigned char first = (unsigned char)text[0];
  if (first >= 0x80 && text[1])
    token_refuse(scanner, 0, format_string(context, "unexpected character '%s'", text),
                 "outside comments and import paths, source is ASCII");
  else if (first <= ' ' || first >= 0x7F)
    token_refuse(scanner, 0, format_string(context, "unexpected byte 0x%02X", first),
                 "source files are UTF-8 text");
  else
    token_refuse(scanner, 0, format_string(context, "unexpected character '%s'", text), NULL);
}

static bool token_ends_operand(int kind) {
  return kind == TOKEN_NAME || kind == TOKEN_INTEGER || kind == TOKEN_FLOAT || kind == TOKEN_TRUE ||
         kind == TOKEN_FALSE || kind == ')' || kind == ']';
}

static const char *skip_word(const char *text) {
  return text + strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
}

static bool may_follow_operand(const char *word, size_t length) {
  static const char *const keywords[] = {"and", "or", "if", "fn", "require", "op", "import", "export"};
  for (int i = 0; i < COUNT_OF(keywords); i++) {
    if (strlen(keywords[i]) == length && !strncmp(word, keywords[i], length))
      return true;
  }
  return false;
}

// After a divisor, a second word would have to begin the next statement.
bool token_starts_comment(const Scanner *scanner) {
  if (!scanner->tokens.count || !token_ends_operand(LAST(scanner->tokens).kind))
    return true;
  const char *first = scanner->source->text + scanner->place.offset + scanner->place.length;
  first += strspn(first, " \t");
  const char *second = skip_word(first);
  if (second == first || (*second != ' ' && *second != '\t'))
    return false;
  second += strspn(second, " \t");
  const char *next = skip_word(second);
  if (next == second || may_follow_operand(second, (size_t)(next - second)))
    return false;
  next += strspn(next, " \t\r\n");
  return !*next || !strchr("[=,:#", *next);
}
