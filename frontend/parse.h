// What the grammar's actions share: the flow of tokens, syntax errors, and recovery from them.
#ifndef TESSEL_FRONTEND_PARSE_H
#define TESSEL_FRONTEND_PARSE_H

#include "frontend/tokens.h"

typedef struct {
  Context *context;
  Scanner scanner;
  int next;      // the token to hand out
  bool in_body;  // between an op's braces
  bool resuming; // after an error: `next` has moved to a fresh start, which TOKEN_RESUME announces
  bool unclosed; // that fresh start lies outside the body, so a '}' is made up
  Declarations declarations;
  Place first_ellipsis; // of the declaration being read
} SourceParser;

SourceToken parser_next_token(SourceParser *parser);
// Reports the token last handed out, given the names of those that would have done, and skips ahead.
void parser_refuse_token(SourceParser *parser, const char *const *expected, int count);

Declaration *parser_declaration(SourceParser *parser, Declaration declaration);
void parser_add_declaration(SourceParser *parser, Declaration *declaration);
Identifier parser_ellipsis(SourceParser *parser, Place place);
// Gives each output that is a bare name the type and shape of that input.
void parser_match_updates(SourceParser *parser, Parameters inputs, Parameters outputs);
OpStatement *parser_statement(SourceParser *parser, OpStatement statement);

#endif
