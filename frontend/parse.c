#include "frontend/parse.h"

#include "frontend/parser.h"
#include "frontend/unit.h"

#include <string.h>

// How far the search for a fresh start reads into what may be a statement's left side.
enum { LONGEST_LEFT_SIDE = 200 };

Declaration *parser_declaration(SourceParser *parser, Declaration declaration) {
  int longest = (int)larger(larger(declaration.settings.count, declaration.names.count),
                            larger(declaration.inputs.count, declaration.outputs.count));
  if (longest > PARAMETER_LIMIT)
    fail(parser->context, declaration.name.place, "'%s' has more than %d parameters or settings",
         declaration.name.word, PARAMETER_LIMIT);
  Declaration *copy = NEW(parser->context, Declaration);
  *copy = declaration;
  return copy;
}

void parser_add_declaration(SourceParser *parser, Declaration *declaration) {
  declaration->first_ellipsis = parser->first_ellipsis;
  parser->first_ellipsis = (Place){0};
  PUSH(parser->context, parser->declarations, declaration);
}

Identifier parser_ellipsis(SourceParser *parser, Place place) {
  if (!parser->first_ellipsis.source)
    parser->first_ellipsis = place;
  return (Identifier){words_intern(parser->scanner.words, LEADING_AXES), place};
}

void parser_match_updates(SourceParser *parser, Parameters inputs, Parameters outputs) {
  Context *context = parser->context;
  EACH (output, outputs) {
    Identifier name = output->name;
    int position = output->is_updated ? parameters_find(inputs, name.word) : -1;
    if (position >= 0 && inputs.items[position].is_tensor) {
      inputs.items[position].is_updated = true;
      *output = inputs.items[position];
      output->name = name;
    } else if (position >= 0) {
      stop_if_flooded(context);
      report_error(context, name.place, "'%s' is a scalar passed by value, and cannot be updated", name.word);
      report_note(context, inputs.items[position].name.place, "make it a tensor of rank 0: '%s: %s[]'",
                  name.word, inputs.items[position].type.word);
    } else if (output->is_updated) {
      stop_if_flooded(context);
      report_error(context, name.place, "the output '%s' has no type, and is no input to update", name.word);
      report_note(context, (Place){0}, "a parameter has a type and a shape, as in 'X: f32[M, N]'");
    }
  }
}

OpStatement *parser_statement(SourceParser *parser, OpStatement statement) {
  EACH (subscript, statement.subscripts) {
    SyntaxNode *binder = as_binder(parser->context, *subscript);
    if (binder)
      PUSH(parser->context, statement.binders, binder);
  }
  statement.only_binds =
      statement.binders.count == statement.subscripts.count && !statement.condition && !statement.adds;
  OpStatement *copy = NEW(parser->context, OpStatement);
  *copy = statement;
  return copy;
}

// Both ends repeat for ever.
static const SourceToken *token_at(const SourceParser *parser, int position) {
  return &parser->scanner.tokens.items[larger(0, smaller(position, parser->scanner.tokens.count - 1))];
}

static int kind_at(const SourceParser *parser, int position) {
  return position < 0 ? ';' : token_at(parser, position)->kind;
}

static Place place_at(const SourceParser *parser, int position) {
  const SourceToken *token = token_at(parser, position);
  return (Place){parser->scanner.source, token->offset, token->length};
}

SourceToken parser_next_token(SourceParser *parser) {
  SourceToken token = *token_at(parser, parser->next);
  if (parser->resuming) {
    parser->resuming = false;
    token.kind = TOKEN_RESUME;
  } else if (parser->unclosed) {
    parser->unclosed = false;
    token.kind = '}';
  } else {
    parser->next++;
  }
  return token;
}

static int bracket_change(int kind) {
  return (kind == '(' || kind == '[') - (kind == ')' || kind == ']');
}

// Whether a name with, perhaps, binders, more names or a type comes next, and then '='.
static bool starts_definition(const SourceParser *parser, int position) {
  int depth = 0;
  for (int at = position + 1; at < position + LONGEST_LEFT_SIDE && depth >= 0; at++) {
    int kind = kind_at(parser, at), before = kind_at(parser, at - 1);
    bool continues =
        kind == '[' || kind == ',' || kind == ':' || (kind == TOKEN_NAME && (before == ',' || before == ':'));
    if (depth == 0 && !continues)
      return kind == '=' || kind == TOKEN_ADD_TO;
    depth += bracket_change(kind);
  }
  return false;
}

static bool is_outside_bodies(const SourceParser *parser, int position) {
  int kind = kind_at(parser, position), after = kind_at(parser, position + 1);
  return kind == TOKEN_END || (kind == TOKEN_IMPORT && after == TOKEN_STRING) ||
         ((kind == TOKEN_OP || kind == TOKEN_EXPORT) && after == TOKEN_NAME);
}

static bool starts_function(const SourceParser *parser, int position) {
  return kind_at(parser, position) == TOKEN_FN && kind_at(parser, position + 1) == TOKEN_NAME;
}

static bool starts_statement(const SourceParser *parser, int position) {
  int kind = kind_at(parser, position);
  if (kind == ';' || kind == '}' || starts_function(parser, position))
    return true;
  return token_at(parser, position)->starts_line &&
         (kind == TOKEN_REQUIRE || (kind == TOKEN_NAME && starts_definition(parser, position)));
}

// The parser takes whatever token this stops at, so every error makes progress.
static void skip_to_fresh_start(SourceParser *parser, int position) {
  for (int braces = 0; !is_outside_bodies(parser, position); position++) {
    if (braces <= 0 && (parser->in_body ? starts_statement : starts_function)(parser, position))
      break;
    braces += (kind_at(parser, position) == '{') - (kind_at(parser, position) == '}');
  }
  parser->next = position;
  parser->resuming = true;
  parser->unclosed = parser->in_body && is_outside_bodies(parser, position);
}

// Returns -1 if every bracket since the last brace is closed.
static int innermost_open_bracket(const SourceParser *parser, int position) {
  int depth = 0;
  for (int at = position - 1; at >= 0 && kind_at(parser, at) != '{' && kind_at(parser, at) != '}'; at--) {
    depth += bracket_change(kind_at(parser, at));
    if (depth > 0)
      return at;
  }
  return -1;
}

static bool is_reducer(int kind) {
  return kind == TOKEN_REDUCER || kind == TOKEN_EXTREME;
}

// The kind of the token at `position`; or if that closes a parenthesis, of the token before it.
static int kind_before_rank(const SourceParser *parser, int position) {
  bool closes = kind_at(parser, position) == ')';
  return kind_at(parser, closes ? innermost_open_bracket(parser, position) - 1 : position);
}

static bool is_keyword(int kind) {
  return kind >= TOKEN_OP && kind <= TOKEN_EXTREME;
}

static bool is_word(const SourceParser *parser, int position, const char *word) {
  return kind_at(parser, position) == TOKEN_NAME && !strcmp(token_at(parser, position)->word, word);
}

static bool is_expected(const char *const *expected, int count, const char *name) {
  for (int i = 0; i < count; i++) {
    if (!strcmp(expected[i], name))
      return true;
  }
  return false;
}

#define OUTSIDE_OPS                                                                                          \
  "a file holds 'op', 'fn', 'import', 'export' and tables such as 'Code = [1, 2]'; other definitions go "    \
  "inside an op"

// Whether a line that starts with a name, and so should define a table, has gone wrong before its list.
static bool follows_outer_name(const SourceParser *parser, int position) {
  int at = position - 1 - (kind_at(parser, position - 1) == '=');
  return kind_at(parser, at) == TOKEN_NAME && (at == 0 || token_at(parser, at)->starts_line) &&
         innermost_open_bracket(parser, position) < 0;
}

static const char *advice_on_declarations(const SourceParser *parser, int position) {
  int kind = kind_at(parser, position), before = kind_at(parser, position - 1);
  if (follows_outer_name(parser, position))
    return OUTSIDE_OPS;
  if (before == TOKEN_IMPORT)
    return "an import names a file: 'import \"norms.tsl\"'";
  if (kind == '{' && before == ')')
    return "an op lists its outputs, 'op f(X: f32[N]) -> (Y: f32[N]) { ... }', and a function is one "
           "expression, 'fn f(x) = x * x'";
  if (before == TOKEN_ARROW)
    return "outputs are named, in parentheses: '-> (Y: f32[N])'";
  if (before == TOKEN_NAME && (kind == ',' || kind == ')' || kind == '['))
    return "a parameter has a type and a shape, as in 'X: f32[M, N]'";
  if (before == TOKEN_NAME && kind == '>')
    return "a setting has a default, as in '<T = bf16>'";
  if (kind == TOKEN_NAME && token_at(parser, position)->starts_line &&
      innermost_open_bracket(parser, position) < 0)
    return OUTSIDE_OPS;
  return NULL;
}

// The name before the square brackets that close at `position`; else -1.
static int name_of_read(const SourceParser *parser, int position) {
  int name = kind_at(parser, position) == ']' ? innermost_open_bracket(parser, position) - 1 : -1;
  return name >= 0 && kind_at(parser, name) == TOKEN_NAME ? name : -1;
}

// In `median[v] X[v]`, the first half is a read, so the second is taken for the left side of a new statement.
static bool follows_unknown_reducer(const SourceParser *parser, int position) {
  int term = kind_at(parser, position) == '(' ? position : name_of_read(parser, position - 1);
  return term > 0 && !token_at(parser, term)->starts_line && name_of_read(parser, term - 1) >= 0;
}

static const char *advice_on_expressions(const SourceParser *parser, int position) {
  int kind = kind_at(parser, position), before = kind_at(parser, position - 1);
  int bracket = innermost_open_bracket(parser, position);
  bool in_square = bracket >= 0 && kind_at(parser, bracket) == '[';
  bool in_binders = in_square && is_reducer(kind_before_rank(parser, bracket - 1));
  if (is_reducer(before))
    return "a reduction names its indices: 'sum[k] X[i,k]'";
  if (kind == TOKEN_ELLIPSIS || before == TOKEN_ELLIPSIS)
    return "'...' stands alone and first in brackets, for leading axes: 'Y[..., j] = X[..., j]'";
  if (kind == TOKEN_IF && !in_binders)
    return "choose a value with 'where(condition, a, b)'; 'if' belongs in a reduction's brackets";
  if (kind == TOKEN_ELSE)
    return "'else' comes straight after a read: 'X[i - 1] else 0'";
  if (kind == '[' && (before == '[' || before == ',' || before == '='))
    return "a table has rank 1 and no indices, and is all of its definition: 'Code = [1, 2, 3]'";
  if (kind == '[' && before == ']')
    return "subscripts share one pair of brackets: 'X[i,j]'";
  if (kind == ':' && in_square)
    return "there are no slices; give each axis an index, with an extent if needed: 'k < N'";
  if (kind == '=' && in_binders && !token_at(parser, position - 1)->starts_line)
    return "equality is '=='; an index starts at 0, and its extent is written 'k < N'";
  if (in_binders && kind != ']' && before == TOKEN_NAME && !token_at(parser, position)->starts_line)
    return "an index takes an extent, 'k < N', and a condition comes after 'if': 'sum[k if k <= i]'";
  if (is_word(parser, position - 1, "return"))
    return "there is no 'return': defining an output gives it its value";
  if (is_word(parser, position - 1, "for") || is_word(parser, position - 1, "while"))
    return "there are no loops: 'Y[i] = ...' defines Y for every i";
  if (is_word(parser, position - 1, "let") || is_word(parser, position - 1, "var"))
    return "a definition needs no keyword: 'x = ...'";
  if (kind == '(' && before == TOKEN_NAME && parser->in_body && bracket < 0)
    return "a call names its results, also the inputs that it updates: 'Cache = append(Cache, New)'";
  if (follows_unknown_reducer(parser, position))
    return "the reducers are sum, prod, mean, max, min, logsumexp, argmax, argmin, any and all; a median or "
           "a sort takes a rank, 'min(r)[v] X[v]', and a product needs '*'";
  return NULL;
}

static void note_slashes_on_line(const SourceParser *parser, int position) {
  for (int at = position - 1; at >= 0; at--) {
    if (kind_at(parser, at) == TOKEN_FLOOR_DIVIDE)
      report_note(parser->context, place_at(parser, at), "'//' divides; comments start with '#'");
    if (kind_at(parser, at) == TOKEN_FLOOR_DIVIDE || token_at(parser, at)->starts_line)
      return;
  }
}

static void add_notes(const SourceParser *parser, int position) {
  const char *advice = parser->in_body ? NULL : advice_on_declarations(parser, position);
  advice = advice ? advice : advice_on_expressions(parser, position);
  int bracket = innermost_open_bracket(parser, position);
  if (advice)
    report_note(parser->context, (Place){0}, "%s", advice);
  else if (bracket >= 0)
    report_note(parser->context, place_at(parser, bracket), "this '%c' is still open",
                kind_at(parser, bracket));
  else if (kind_at(parser, position) == '=')
    report_note(parser->context, (Place){0}, "equality is '=='; a definition is written 'Y[i,j] = ...'");
  else
    note_slashes_on_line(parser, position);
}

static const char *describe_expected(const SourceParser *parser, const char *const *expected, int count) {
  if (is_expected(expected, count, "'~'") && is_expected(expected, count, "'('"))
    return "an expression";
  if (is_expected(expected, count, "'require'"))
    return "a statement or '}'";
  if (is_expected(expected, count, "'import'"))
    return "'op', 'fn', 'import' or 'export'";
  bool after_operand = is_expected(expected, count, "'*'");
  Names names = {0};
  for (int i = 0; i < count; i++) {
    if (!strcmp(expected[i], "'...'") || !strcmp(expected[i], "'+='"))
      continue;
    if (!after_operand || (expected[i][2] == '\'' && strchr(")],=", expected[i][1])))
      PUSH(parser->context, names, expected[i]);
  }
  if (after_operand)
    PUSH(parser->context, names, "an operator");
  Text text = {.context = parser->context};
  for (int i = 0; i < names.count; i++)
    text_print(&text, "%s%s", i == 0 ? "" : i == names.count - 1 ? " or " : ", ", names.items[i]);
  return text_string(&text);
}

// A keyword where a name belongs; or one that, after an operand, starts the next definition.
static bool is_keyword_as_name(const SourceParser *parser, int position, bool name_expected) {
  int after = kind_at(parser, position + 1);
  if (!is_keyword(kind_at(parser, position)) || !name_expected)
    return false;
  return after == ':' || after == ',' || after == ']' || after == ')' ||
         starts_definition(parser, position) || kind_at(parser, position - 1) == TOKEN_OP ||
         kind_at(parser, position - 1) == TOKEN_FN;
}

void parser_refuse_token(SourceParser *parser, const char *const *expected, int count) {
  Context *context = parser->context;
  int position = parser->next - 1;
  // `sum(X)` was meant as a call, not as a rank.
  if (kind_at(parser, position - 1) == ')' && kind_before_rank(parser, position - 1) == TOKEN_REDUCER)
    position = innermost_open_bracket(parser, position - 1);
  int kind = kind_at(parser, position);
  Place place = place_at(parser, position);
  const char *text = place_text(context, place);
  stop_if_flooded(context);
  if (is_keyword_as_name(parser, position, is_expected(expected, count, "a name"))) {
    report_error(context, place, "'%s' is a keyword, and cannot be a name", text);
    report_note(context, (Place){0}, "choose another, such as '%s_'", text);
  } else if (kind != TOKEN_INVALID) {
    const char *found = kind == TOKEN_END ? "the end of the file" : format_string(context, "'%s'", text);
    // What is missing is missing from the line before.
    if (token_at(parser, position)->starts_line && position > 0 && kind == '}') {
      Place before = place_at(parser, position - 1);
      place = (Place){before.source, before.offset + before.length, 0};
    }
    report_error(context, place, "expected %s, found %s", describe_expected(parser, expected, count), found);
    add_notes(parser, position);
  }
  skip_to_fresh_start(parser, position);
}

static void check_encoding(Context *context, const Source *source) {
  const char *text = source->text, *zero = memchr(text, 0, source->length);
  bool has_mark = source->length >= 2 && (!memcmp(text, "\xFF\xFE", 2) || !memcmp(text, "\xFE\xFF", 2));
  bool alternates =
      source->length >= 4 && !text[0] != !text[1] && !text[0] == !text[2] && !text[1] == !text[3];
  if (has_mark || alternates)
    fail(context, (Place){0}, "%s is UTF-16; save it as UTF-8", source->path);
  if (zero)
    fail(context, (Place){0}, "%s is not text: it has a zero byte at offset %td", source->path, zero - text);
}

Declarations parse_source(Context *context, Words *words, const Source *source) {
  check_encoding(context, source);
  int errors = error_count(context);
  SourceParser parser = {.context = context,
                         .scanner = {.context = context, .words = words, .source = source}};
  scan_source(&parser.scanner);
  if (parser_yyparse(&parser) != 0 || error_count(context) > errors)
    stop(context);
  return parser.declarations;
}
