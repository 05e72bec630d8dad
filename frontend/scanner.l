/* Turns a whole source into tokens. Its memory is the context's, so an error may unwind through it. */
%option reentrant prefix="scanner_yy" extra-type="Scanner *"
%option 8bit never-interactive nodefault noyywrap nounput noinput noyyalloc noyyrealloc noyyfree warn

%top{
#include "frontend/parser.h"
#include "frontend/tokens.h"
}

%{
#define YY_FATAL_ERROR(message) bug(yyget_extra(yyscanner)->context, "scanner: %s", message)
#define YY_USER_ACTION                                                                                       \
  yyextra->place.offset += yyextra->place.length;                                                            \
  yyextra->place.length = (uint32_t)yyleng;

#define ADD(kind) token_add(yyextra, kind)
#define REDUCER(kind, which) token_add(yyextra, kind)->reducer = (which)
#define REFUSE(kind, message, note)                                                                          \
  token_refuse(yyextra, kind, format_string(yyextra->context, "'%.40s' %s", yytext, message), note)
#define REFUSE_COMMENT(message) token_refuse(yyextra, 0, message, "comments start with '#'")
%}

%x REST_OF_LINE

NAME     [A-Za-z_][A-Za-z0-9_]*
EXPONENT [eE][-+]?[0-9]+
DECIMAL  ([0-9]+"."?[0-9]*|"."[0-9]+){EXPONENT}?
HIGH     [\xC2-\xF4][\x80-\xBF]{1,3}

%%

[ \t\f\v]+      ;
[\r\n]+         yyextra->at_line_start = true;
"#"[^\r\n]*     ;
"\xEF\xBB\xBF"  ;

"op"        ADD(TOKEN_OP);
"fn"        ADD(TOKEN_FN);
"import"    ADD(TOKEN_IMPORT);
"export"    ADD(TOKEN_EXPORT);
"require"   ADD(TOKEN_REQUIRE);
"if"        ADD(TOKEN_IF);
"else"      ADD(TOKEN_ELSE);
"and"       ADD(TOKEN_AND);
"or"        ADD(TOKEN_OR);
"not"       ADD(TOKEN_NOT);
"true"      ADD(TOKEN_TRUE);
"false"     ADD(TOKEN_FALSE);
"sum"       REDUCER(TOKEN_REDUCER, REDUCE_SUM);
"prod"      REDUCER(TOKEN_REDUCER, REDUCE_PRODUCT);
"mean"      REDUCER(TOKEN_REDUCER, REDUCE_MEAN);
"logsumexp" REDUCER(TOKEN_REDUCER, REDUCE_LOGSUMEXP);
"argmax"    REDUCER(TOKEN_REDUCER, REDUCE_ARGMAX);
"argmin"    REDUCER(TOKEN_REDUCER, REDUCE_ARGMIN);
"any"       REDUCER(TOKEN_REDUCER, REDUCE_ANY);
"all"       REDUCER(TOKEN_REDUCER, REDUCE_ALL);
"max"       REDUCER(TOKEN_EXTREME, REDUCE_MAX);
"min"       REDUCER(TOKEN_EXTREME, REDUCE_MIN);

{NAME}             token_add_word(yyextra, TOKEN_NAME, 0, 0);
\"[^"\r\n]*\"      token_add_word(yyextra, TOKEN_STRING, 1, 1);
[0-9]+             token_add_integer(yyextra, yytext, 10);
0[xX][0-9a-fA-F]+  token_add_integer(yyextra, yytext, 16);
{DECIMAL}          token_add_float(yyextra, yytext);

"->"  ADD(TOKEN_ARROW);
"..." ADD(TOKEN_ELLIPSIS);
"**"  ADD(TOKEN_POWER);
"<<"  ADD(TOKEN_SHIFT_LEFT);
">>"  ADD(TOKEN_SHIFT_RIGHT);
"<="  ADD(TOKEN_LESS_EQUAL);
">="  ADD(TOKEN_GREATER_EQUAL);
"=="  ADD(TOKEN_EQUAL);
"!="  ADD(TOKEN_NOT_EQUAL);
"+="  ADD(TOKEN_ADD_TO);
[(\[] token_add_bracket(yyextra, yytext[0], 1);
[)\]] token_add_bracket(yyextra, yytext[0], -1);
[-+*/%&|^~<>={},:;]  ADD(yytext[0]);

"//" {
  if (token_starts_comment(yyextra)) {
    REFUSE_COMMENT("'//' divides; it does not start a comment");
    BEGIN(REST_OF_LINE);
  } else {
    ADD(TOKEN_FLOOR_DIVIDE);
  }
}
<REST_OF_LINE>[^\r\n]+  BEGIN(INITIAL);
<REST_OF_LINE>[\r\n]    BEGIN(INITIAL); yyextra->at_line_start = true;

  /* What other languages would write. */
"/*"([^*]|"*"+[^*/])*"*"*"/"?  REFUSE_COMMENT("'/*' does not start a comment");
{DECIMAL}{NAME} {
  REFUSE(TOKEN_INTEGER, "is not a number: a letter follows its digits",
         "numbers take no suffix or separator, and a product needs its '*', as in '2 * N'");
}
{NAME}("."{NAME})+  token_add_qualified_name(yyextra, yytext);
"-=" {
  REFUSE('=', "is not an operator: a name is defined once",
         "to add up terms, write a sum: 'Y[i] = sum[k] A[i,k]'; an update subtracts with '+= -x'");
}
"*="|"/=" {
  REFUSE('=', "is not an operator: a name is defined once",
         "give the new value a new name, or write a product: 'Y[i] = prod[k] A[i,k]'; an update scales with "
         "'X[i] = X[i] * s'");
}
":="                REFUSE('=', "is not an operator", "write '='");
"&&"                REFUSE(TOKEN_AND, "is not an operator", "write 'and'");
"||"                REFUSE(TOKEN_OR, "is not an operator", "write 'or'");
"!"                 REFUSE(TOKEN_NOT, "is not an operator", "write 'not'");
"?"                 REFUSE(TOKEN_INVALID, "is not an operator", "write 'where(condition, a, b)'");
"@"                 REFUSE('*', "is not an operator", "write the sum: 'C[i,j] = sum[k] A[i,k] * B[k,j]'");
".."                REFUSE(TOKEN_INVALID, "has no meaning here", "an extent is written 'k < N', and leading axes '...'");
"\\"                REFUSE(0, "is not needed", "a statement may simply go on in the next line");
"'"[^'\r\n]*"'"     token_refuse(yyextra, TOKEN_STRING, "a path takes double quotes", NULL);
\"[^"\r\n]*         token_refuse(yyextra, TOKEN_STRING, "this string has no closing '\"'", NULL);
{HIGH}|.            token_refuse_character(yyextra, yytext);

%%

void *yyalloc(yy_size_t bytes, yyscan_t yyscanner) {
  return allocate(yyget_extra(yyscanner)->context, bytes);
}

// Only input that arrives in pieces, or from several buffers, makes flex grow anything.
void *yyrealloc(void *memory, yy_size_t bytes, yyscan_t yyscanner) {
  YY_FATAL_ERROR("a buffer has to grow");
}

void yyfree(void *memory, yyscan_t yyscanner) {
}

void scan_source(Scanner *scanner) {
  yyscan_t state = NULL;
  scanner->place = (Place){.source = scanner->source};
  scanner->at_line_start = true;
  yylex_init_extra(scanner, &state);
  yy_scan_bytes(scanner->source->text, (int)scanner->source->length, state);
  yylex(state);
  // The end of the file is reported where the last token ends, not on a line of its own.
  const SourceToken *last = scanner->tokens.count ? &LAST(scanner->tokens) : NULL;
  scanner->place = (Place){scanner->source, last ? last->offset + last->length : 0, 0};
  token_add(scanner, TOKEN_END);
}
