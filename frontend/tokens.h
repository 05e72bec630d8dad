// The tokens of one source. The scanner makes them all before parsing starts, so that the parser's error
// messages and its recovery may look in both directions.
#ifndef TESSEL_FRONTEND_TOKENS_H
#define TESSEL_FRONTEND_TOKENS_H

#include "frontend/syntax.h"

typedef struct {
  int kind; // as the parser numbers them
  uint32_t offset, length;
  bool starts_line;
  union {
    int64_t integer;
    double real;
    const char *word;
    Reducer reducer;
  };
} SourceToken;

typedef struct {
  Context *context;
  Words *words;
  const Source *source;
  VECTOR(SourceToken) tokens; // the last is the end of the file
  Place place;                // of the text just matched
  bool at_line_start;
  int open_brackets;
} Scanner;

// Fills in `tokens`. What other languages would write is reported, and replaced by what was meant.
void scan_source(Scanner *scanner);

// The scanner's actions, each for the text just matched.
SourceToken *token_add(Scanner *scanner, int kind);
void token_add_word(Scanner *scanner, int kind, uint32_t skip_front, uint32_t skip_back);
void token_add_bracket(Scanner *scanner, int kind, int change);
void token_add_integer(Scanner *scanner, const char *digits, int base);
void token_add_float(Scanner *scanner, const char *digits);
void token_add_qualified_name(Scanner *scanner, const char *text);
// `kind` stands in for the text, unless it is 0.
void token_refuse(Scanner *scanner, int kind, const char *message, const char *note);
void token_refuse_character(Scanner *scanner, const char *text);
// Whether the `//` just matched cannot be a division.
bool token_starts_comment(const Scanner *scanner);

#endif
