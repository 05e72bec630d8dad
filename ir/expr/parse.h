// The scanner and the expression parser that all IR text shares; print.h gives the syntax.
// `#` starts a comment. A line break ends an expression that could end there. The first fault is reported,
// with its place.
#ifndef TESSEL_IR_EXPR_PARSE_H
#define TESSEL_IR_EXPR_PARSE_H

#include "ir/loop/program.h"

typedef enum { TOKEN_END, TOKEN_NAME, TOKEN_NUMBER, TOKEN_STRING, TOKEN_SIGN } TokenKind;

typedef struct {
  TokenKind kind;
  const char *text; // without quotes and escapes
  Place place;
  bool starts_line;
} Token;

typedef struct {
  const char *name;
  Expr *e;
} NamedExpr;

typedef struct {
  Context *context;
  const Source *source;
  size_t at;
  Token token;               // the next one
  VECTOR(NamedExpr) symbols; // the last of a name counts
  Tensors tensors;
  Exprs labelled;
  Tensor *being_defined; // a read of it marks it as recurrent
  int depth;
} Parser;

Parser parser_start(Context *context, const Source *source);
Token parser_take(Parser *parser);
// Whether the next token is this name or sign; `accept` also takes it, and `expect` insists.
bool parser_sees(const Parser *parser, const char *word);
bool parser_accept(Parser *parser, const char *word);
void parser_expect(Parser *parser, const char *word);
// Whether the line has another token.
bool parser_on_line(const Parser *parser);
// Reports that `wanted` should have come next.
_Noreturn void parser_fail(const Parser *parser, const char *wanted);
// For `for (int i = 0; parser_more(parser, i, "]"); i++)`: takes the comma before an item, or the list's end.
bool parser_more(Parser *parser, int position, const char *end);

const char *parse_name(Parser *parser);
// A name that no symbol has yet.
Token parse_new_name(Parser *parser);
const char *parse_string(Parser *parser);
int64_t parse_integer(Parser *parser, int64_t least, int64_t most);
Type parse_type(Parser *parser);
// Returns the position of the next token among `words`.
int parse_choice(Parser *parser, const char *const *words, int count, const char *wanted);
// `tessel LEVEL VERSION`. Returns the version found, which is at most `version`.
int parse_version(Parser *parser, const char *level, int version);

void parser_declare(Parser *parser, const char *name, Expr *e);
Tensor *parser_declare_tensor(Parser *parser, Token name, TensorRole role, Type type, Exprs shape);
// A name that already stands for an index of that extent is the same index; a new name is declared.
Expr *parser_index(Parser *parser, Token name, Expr *extent);
// These return NULL for an unknown name.
Expr *parser_symbol(const Parser *parser, const char *name);
Tensor *parser_tensor(const Parser *parser, const char *name);

Expr *parse_expr(Parser *parser);
Expr *parse_expr_of(Parser *parser, Kind kind);
// `[a, b]`, of integers.
Exprs parse_integer_list(Parser *parser);
// `i < N`
Expr *parse_binder(Parser *parser);

#endif
