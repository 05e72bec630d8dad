// Tokens of IR text, and the small pieces of syntax that are no expressions.
#include "ir/expr/parse.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// Returns 0 past the end.
static char peek(const Parser *parser, size_t ahead) {
  if (parser->at + ahead >= parser->source->length)
    return '\0';
  return parser->source->text[parser->at + ahead];
}

static bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

static bool is_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

// Returns whether a line ended.
static bool skip_space(Parser *parser) {
  bool new_line = parser->at == 0;
  for (bool in_comment = false; parser->at < parser->source->length; parser->at++) {
    char c = peek(parser, 0);
    bool ends_line = c == '\n' || c == '\r';
    new_line |= ends_line;
    in_comment = c == '#' || (in_comment && !ends_line);
    if (!in_comment && !ends_line && c != ' ' && c != '\t')
      break;
  }
  return new_line;
}

static void scan_name(Parser *parser) {
  for (char c = peek(parser, 0); is_letter(c) || is_digit(c) || c == '.' || c == '\'' || c == '@';
       c = peek(parser, 0))
    parser->at++;
}

static void scan_number(Parser *parser) {
  while (is_digit(peek(parser, 0)) || (peek(parser, 0) == '.' && peek(parser, 1) != '.'))
    parser->at++;
  size_t sign = peek(parser, 1) == '-' || peek(parser, 1) == '+';
  if (peek(parser, 0) != 'e' || !is_digit(peek(parser, 1 + sign)))
    return;
  for (parser->at += 1 + sign; is_digit(peek(parser, 0));)
    parser->at++;
}

static void scan_string(Parser *parser, Text *text, Place place) {
  for (parser->at++; peek(parser, 0) != '"'; parser->at++) {
    bool escaped = peek(parser, 0) == '\\';
    parser->at += escaped;
    char c = peek(parser, 0);
    if (!c || c == '\n')
      fail(parser->context, place, "this string does not end");
    text_append(text, escaped && c == 'n' ? "\n" : &c, 1);
  }
  parser->at++;
}

static void scan_sign(Parser *parser, Place place) {
  static const char *const pairs[] = {"**", "//", "<<", ">>", "<=", ">=", "==", "!=", ":=", "->", "+=", ".."};
  if (peek(parser, 0) <= ' ' || peek(parser, 0) > '~')
    fail(parser->context, place, "this character has no meaning in IR text");
  size_t length = 1;
  for (int i = 0; i < COUNT_OF(pairs); i++)
    length += peek(parser, 0) == pairs[i][0] && peek(parser, 1) == pairs[i][1];
  parser->at += length;
}

static Token scan_token(Parser *parser) {
  Token token = {.starts_line = skip_space(parser)};
  size_t start = parser->at;
  token.place = (Place){parser->source, (uint32_t)start, 1};
  Text text = {.context = parser->context};
  char first = peek(parser, 0);
  if (start >= parser->source->length) {
    token.kind = TOKEN_END;
  } else if (is_letter(first)) {
    token.kind = TOKEN_NAME;
    scan_name(parser);
  } else if (is_digit(first)) {
    token.kind = TOKEN_NUMBER;
    scan_number(parser);
  } else if (first == '"') {
    token.kind = TOKEN_STRING;
    scan_string(parser, &text, token.place);
  } else {
    token.kind = TOKEN_SIGN;
    scan_sign(parser, token.place);
  }
  if (token.kind != TOKEN_STRING)
    text_append(&text, parser->source->text + start, parser->at - start);
  token.text = text_string(&text);
  token.place.length = (uint32_t)(parser->at - start);
  return token;
}

Parser parser_start(Context *context, const Source *source) {
  Parser parser = {.context = context, .source = source};
  if (source->length >= 3 && !memcmp(source->text, "\xEF\xBB\xBF", 3))
    parser.at = 3;
  parser_take(&parser);
  return parser;
}

Token parser_take(Parser *parser) {
  Token token = parser->token;
  parser->token = scan_token(parser);
  return token;
}

bool parser_sees(const Parser *parser, const char *word) {
  return parser->token.kind != TOKEN_STRING && !strcmp(parser->token.text, word);
}

bool parser_on_line(const Parser *parser) {
  return !parser->token.starts_line && parser->token.kind != TOKEN_END;
}

bool parser_accept(Parser *parser, const char *word) {
  if (!parser_sees(parser, word))
    return false;
  parser_take(parser);
  return true;
}

void parser_fail(const Parser *parser, const char *wanted) {
  if (parser->token.kind == TOKEN_END)
    fail(parser->context, parser->token.place, "expected %s, but the file ends", wanted);
  fail(parser->context, parser->token.place, "expected %s, found `%s`", wanted, parser->token.text);
}

void parser_expect(Parser *parser, const char *word) {
  if (!parser_accept(parser, word))
    parser_fail(parser, format_string(parser->context, "`%s`", word));
}

bool parser_more(Parser *parser, int position, const char *end) {
  if (parser_accept(parser, end))
    return false;
  if (position > 0 && !parser_accept(parser, ","))
    parser_fail(parser, format_string(parser->context, "`,` or `%s`", end));
  return true;
}

const char *parse_name(Parser *parser) {
  if (parser->token.kind != TOKEN_NAME)
    parser_fail(parser, "a name");
  return parser_take(parser).text;
}

Token parse_new_name(Parser *parser) {
  Token name = parser->token;
  if (parser_symbol(parser, parse_name(parser)))
    fail(parser->context, name.place, "`%s` is declared twice", name.text);
  return name;
}

const char *parse_string(Parser *parser) {
  if (parser->token.kind != TOKEN_STRING)
    parser_fail(parser, "a string");
  return parser_take(parser).text;
}

int64_t parse_integer(Parser *parser, int64_t least, int64_t most) {
  int64_t sign = parser_accept(parser, "-") ? -1 : 1;
  char *end;
  errno = 0;
  int64_t value = strtoll(parser->token.text, &end, 10);
  if (parser->token.kind != TOKEN_NUMBER || *end || errno || sign * value < least || sign * value > most)
    parser_fail(parser,
                format_string(parser->context, "an integer from %" PRId64 " to %" PRId64, least, most));
  parser_take(parser);
  return sign * value;
}

Type parse_type(Parser *parser) {
  if (parser->token.kind != TOKEN_NAME || type_named(parser->token.text) == TYPE_COUNT)
    parser_fail(parser, "a type");
  return type_named(parser_take(parser).text);
}

int parse_choice(Parser *parser, const char *const *words, int count, const char *wanted) {
  for (int i = 0; i < count; i++) {
    if (words[i] && parser_accept(parser, words[i]))
      return i;
  }
  parser_fail(parser, wanted);
}

int parse_version(Parser *parser, const char *level, int version) {
  if (!parser_accept(parser, "tessel") || !parser_accept(parser, level))
    parser_fail(parser, format_string(parser->context, "the line `tessel %s %d`", level, version));
  Place place = parser->token.place;
  int64_t found = parse_integer(parser, 1, INT32_MAX);
  if (found > version)
    fail(parser->context, place, "this is version %" PRId64 " of %s IR; this Tessel reads up to version %d",
         found, level, version);
  return (int)found;
}

void parser_declare(Parser *parser, const char *name, Expr *e) {
  PUSH(parser->context, parser->symbols, (NamedExpr){name, e});
}

Expr *parser_symbol(const Parser *parser, const char *name) {
  for (int i = parser->symbols.count; i-- > 0;) {
    if (!strcmp(parser->symbols.items[i].name, name))
      return parser->symbols.items[i].e;
  }
  return NULL;
}

Tensor *parser_tensor(const Parser *parser, const char *name) {
  for (int i = parser->tensors.count; i-- > 0;) {
    if (!strcmp(parser->tensors.items[i]->name, name))
      return parser->tensors.items[i];
  }
  return NULL;
}

Tensor *parser_declare_tensor(Parser *parser, Token name, TensorRole role, Type type, Exprs shape) {
  if (parser_tensor(parser, name.text))
    fail(parser->context, name.place, "`%s` is declared twice", name.text);
  if (shape.count > MAX_RANK)
    fail(parser->context, name.place, "`%s` has more than %d axes", name.text, MAX_RANK);
  Tensor *tensor = tensor_create(parser->context, name.text, role, type, shape);
  tensor->place = name.place;
  PUSH(parser->context, parser->tensors, tensor);
  return tensor;
}

Expr *parser_index(Parser *parser, Token name, Expr *extent) {
  Expr *index = parser_symbol(parser, name.text);
  if (index && (!expr_is_index(index) || index->symbol->extent != extent))
    fail(parser->context, name.place, "`%s` already stands for something else", name.text);
  if (!index) {
    index = expr_index(parser->context, name.text, extent);
    parser_declare(parser, name.text, index);
  }
  return index;
}
