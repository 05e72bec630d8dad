// Tokens, numbers and names of PTX.
#include "runtime/sim/formats.h"
#include "runtime/sim/parser.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void ptx_quote(const PtxModule *module, int line, char *text, size_t capacity) {
  const char *start = module->text;
  for (int skipped = 1; skipped < line && strchr(start, '\n'); skipped++)
    start = strchr(start, '\n') + 1;
  start += strspn(start, " \t");
  const int shown = 140;
  int length = (int)strcspn(start, "\r\n");
  snprintf(text, capacity, "PTX line %d: %.*s%s", line, length < shown ? length : shown, start,
           length > shown ? "..." : "");
}

void ptx_refuse(PtxParser *parser, const char *format, ...) {
  char cause[512];
  char place[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  ptx_quote(parser->module, parser->report_line, place, sizeof place);
  snprintf(parser->report, REPORT_BYTES, "%s\n  at %s", cause, place);
  stop(parser->context);
}

static bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

static bool is_word_character(char c) {
  return is_digit(c) || ((c | 32) >= 'a' && (c | 32) <= 'z') || c == '_' || c == '$' || c == '%' || c == '.';
}

static const char *skip_space(PtxParser *parser, const char *at) {
  for (;;) {
    if (at[0] == '/' && at[1] == '/') {
      at += strcspn(at, "\n");
    } else if (at[0] == '/' && at[1] == '*') {
      for (at += 2; *at && !(at[0] == '*' && at[1] == '/'); at++)
        parser->line += *at == '\n';
      at += *at ? 2 : 0;
    } else if (*at == ' ' || *at == '\t' || *at == '\r' || *at == '\n') {
      parser->line += *at++ == '\n';
    } else {
      return at;
    }
  }
}

PtxWord ptx_advance(PtxParser *parser) {
  PtxWord taken = parser->token;
  const char *start = skip_space(parser, parser->cursor);
  const char *end = start;
  while (is_word_character(*end) || (end[0] == ':' && end[1] == ':'))
    end += *end == ':' ? 2 : 1;
  if (*start == '"') {
    end = start + 1 + strcspn(start + 1, "\"\n");
    end += *end == '"';
  } else if (end == start && *start) {
    end++;
  }
  parser->token = (PtxWord){start, (int)(end - start)};
  parser->cursor = end;
  return taken;
}

bool ptx_accept(PtxParser *parser, const char *token) {
  if (!word_is(parser->token, token))
    return false;
  ptx_advance(parser);
  return true;
}

void ptx_expect(PtxParser *parser, const char *token) {
  if (!ptx_accept(parser, token))
    ptx_refuse(parser, "expected '%s' but found '%.*s'", token, parser->token.length, parser->token.start);
}

// Read by hand, because strtod follows the process's locale.
static const char *read_decimal(const char *at, double *value) {
  double scale = 1;
  for (bool fraction = false; is_digit(*at) || (*at == '.' && !fraction); at++) {
    if (*at == '.') {
      fraction = true;
      continue;
    }
    *value = *value * 10 + (*at - '0');
    scale *= fraction ? 10 : 1;
  }
  *value /= scale;
  return at;
}

WrittenOperand ptx_number(PtxParser *parser) {
  bool negative = ptx_accept(parser, "-");
  PtxWord word = ptx_advance(parser);
  if (!is_digit(word.start[0]))
    ptx_refuse(parser, "expected a number but found '%.*s'", word.length, word.start);
  WrittenOperand term = {.kind = TERM_REAL, .bits = 64};
  char *end = NULL;
  int prefix = word.start[0] == '0' && word.length > 2 ? word.start[1] | 32 : 0;
  if (prefix == 'f' || prefix == 'd') {
    term.bits = prefix == 'f' ? 32 : 64;
    term.value = strtoull(word.start + 2, &end, 16);
  } else if (memchr(word.start, '.', (size_t)word.length)) {
    double value = 0;
    end = (char *)read_decimal(word.start, &value);
    term.value = bits_of_double(value);
  } else {
    term.kind = TERM_INTEGER;
    term.value = strtoull(word.start, &end, 0);
    end += *end == 'U';
  }
  if (end != word.start + word.length)
    ptx_refuse(parser, "malformed number '%.*s'", word.length, word.start);
  if (negative)
    term.value = term.kind == TERM_INTEGER ? -term.value : term.value ^ (UINT64_C(1) << (term.bits - 1));
  return term;
}

uint64_t ptx_number_bits(PtxParser *parser, const WrittenOperand *number, PtxType type) {
  if (type == PTX_PRED)
    return number->value ? ALL_LANES : 0;
  if (number->kind == TERM_INTEGER) {
    if (type == PTX_F32 || type == PTX_F64)
      ptx_refuse(parser, "an integer stands where a float is needed");
    return number->value;
  }
  if (number->bits == ptx_bits(type))
    return number->value;
  if (type != PTX_F32 && type != PTX_F64)
    ptx_refuse(parser, "a float does not suit this instruction's type");
  double value = format_decode(number->bits == 32 ? PTX_F32 : PTX_F64, number->value);
  return format_encode(type, value, ROUND_NEAREST, false);
}

PtxType ptx_type_named(PtxWord word) {
  static const char *const names[PTX_TYPE_COUNT] = {
      "",     "pred", "b8",   "b16",   "b32",    "b64",    "u8",    "u16",  "u32",
      "u64",  "s8",   "s16",  "s32",   "s64",    "f64",    "f32",   "tf32", "f16",
      "bf16", "e4m3", "e5m2", "f16x2", "bf16x2", "e4m3x2", "e5m2x2"};
  for (int type = PTX_PRED; type < PTX_TYPE_COUNT && word.length; type++) {
    if (word.start[0] == names[type][0] && word_is(word, names[type]))
      return (PtxType)type;
  }
  return PTX_NONE;
}

static PtxName **bucket_of(PtxParser *parser, PtxWord word, int scope) {
  uint32_t hash = 2166136261U + (uint32_t)scope;
  for (int i = 0; i < word.length; i++)
    hash = (hash ^ (uint8_t)word.start[i]) * 16777619U;
  return &parser->buckets[(hash ^ hash >> 16) % NAME_BUCKETS];
}

static PtxName *find_in(PtxParser *parser, PtxWord word, int scope) {
  for (PtxName *name = *bucket_of(parser, word, scope); name; name = name->next) {
    if (name->scope == scope && name->word.length == word.length &&
        memcmp(name->word.start, word.start, (size_t)word.length) == 0)
      return name;
  }
  return NULL;
}

static PtxName *add_name(PtxParser *parser, PtxWord word, int scope, NameKind kind) {
  PtxName **bucket = bucket_of(parser, word, scope);
  PtxName *name = NEW(parser->context, PtxName);
  *name = (PtxName){.next = *bucket, .word = word, .scope = scope, .kind = kind, .target = -1};
  *bucket = name;
  return name;
}

PtxName *ptx_declare(PtxParser *parser, PtxWord word, NameKind kind) {
  if (!is_word_character(word.start[0]))
    ptx_refuse(parser, "expected a name but found '%.*s'", word.length, word.start);
  if (find_in(parser, word, parser->scope))
    ptx_refuse(parser, "'%.*s' is declared twice", word.length, word.start);
  return add_name(parser, word, parser->scope, kind);
}

PtxName *ptx_find(PtxParser *parser, PtxWord word, int scope) {
  for (; scope >= 0; scope = parser->outer_scopes.items[scope]) {
    PtxName *name = find_in(parser, word, scope);
    if (name)
      return name;
  }
  return NULL;
}

Operand ptx_new_register(PtxParser *parser, int bits) {
  Operand place = parser->module->register_words;
  parser->module->register_words += bits == 64 ? 2 * WARP_LANES : WARP_LANES;
  return bits == 64 ? place | OPERAND_WIDE : place;
}

// Equal constants share a place. They are kept as names in a scope that no text can reach.
Operand ptx_constant(PtxParser *parser, ConstantKind kind, uint64_t value, int bits) {
  const int scope = -1;
  uint64_t key[2] = {bits == 64 ? value : (uint32_t)value, (uint64_t)kind << 1 | (bits == 64)};
  PtxName *name = find_in(parser, (PtxWord){(const char *)key, sizeof key}, scope);
  if (!name) {
    char *kept = memcpy(allocate(parser->context, sizeof key), key, sizeof key);
    name = add_name(parser, (PtxWord){kept, sizeof key}, scope, NAME_CONSTANT);
    name->place = ptx_new_register(parser, bits);
    PUSH(parser->context, parser->module->constants, (Constant){name->place, kind, key[0]});
  }
  return name->place;
}
