/* The grammar of TSL. It only builds the tree; parse.c words its errors and finds where to go on after one. */
%require "3.8"
%define api.pure full
%define api.prefix {parser_yy}
%define api.token.prefix {TOKEN_}
%define api.value.type union
%define api.location.type {Place}
%define parse.error custom
%define parse.lac full
%locations
%param {SourceParser *parser}
%expect 0

%code requires {
#include "frontend/parse.h"
}

%code {
#include <string.h>

#define YYMAXDEPTH (2 * DEPTH_LIMIT)
/* The stacks grow in the context's memory, so an error may unwind through the parser. */
#define GROW(stack, used) (*(stack) = memcpy(allocate(parser->context, YYMAXDEPTH * sizeof(**(stack))), *(stack), (size_t)(used)))
#define yyoverflow(message, states, states_used, values, values_used, places, places_used, capacity)         \
  do {                                                                                                       \
    if (*(capacity) == YYMAXDEPTH)                                                                           \
      YYNOMEM;                                                                                               \
    GROW(states, states_used), GROW(values, values_used), GROW(places, places_used);                         \
    *(capacity) = YYMAXDEPTH;                                                                                \
  } while (0)
#define YYLLOC_DEFAULT(result, parts, count)                                                                 \
  ((result) = (count) ? place_span(YYRHSLOC(parts, 1), YYRHSLOC(parts, count)) : YYRHSLOC(parts, 0))

#define NODE(node_kind, where, ...) node_create(parser->context, (SyntaxNode){.kind = node_kind, .place = where, __VA_ARGS__})
#define UNARY(which, where, operand) NODE(NODE_UNARY, where, .operation = OPERATOR_##which, .left = operand)
#define BINARY(which, where, a, b) NODE(NODE_BINARY, where, .operation = OPERATOR_##which, .left = a, .right = b)
#define DECLARE(...) parser_declaration(parser, (Declaration){.kind = __VA_ARGS__})
#define STATE(...) parser_statement(parser, (OpStatement){.kind = __VA_ARGS__})
#define EMPTY(list) memset(&(list), 0, sizeof(list))
#define APPEND(list, ...) PUSH(parser->context, list, __VA_ARGS__)

static int yylex(PARSER_YYSTYPE *value, Place *place, SourceParser *parser);
static void yyerror(const Place *place, SourceParser *parser, const char *message);
}

%token END 0 "the end of the file"
%token <const char *> NAME "a name" STRING "a quoted path"
%token <int64_t> INTEGER "an integer"
%token <double> FLOAT "a float"
/* The keywords run from OP to EXTREME. */
%token OP "'op'" FN "'fn'" IMPORT "'import'" EXPORT "'export'" REQUIRE "'require'" IF "'if'" ELSE "'else'"
%token AND "'and'" OR "'or'" NOT "'not'" TRUE "'true'" FALSE "'false'"
%token <Reducer> REDUCER "a reducer" EXTREME "'max' or 'min'"
%token ARROW "'->'" POWER "'**'" FLOOR_DIVIDE "'//'" SHIFT_LEFT "'<<'" SHIFT_RIGHT "'>>'"
%token LESS_EQUAL "'<='" GREATER_EQUAL "'>='" EQUAL "'=='" NOT_EQUAL "'!='" ELLIPSIS "'...'" ADD_TO "'+='"
/* The scanner has already reported an INVALID; parse.c sends a RESUME after each error. */
%token INVALID RESUME

%type <Declaration *> declaration function
%type <OpStatement *> statement
%type <OpStatements> statements
%type <Identifier> name stored_type
%type <Identifiers> names some_names
%type <Assignment> setting choice
%type <Assignments> settings some_settings choices some_choices
%type <OpParameter> parameter output
%type <Parameters> parameters some_parameters outputs some_outputs
%type <bool> adds
%type <SyntaxNode *> value list expr comparison arithmetic primary fallback literal constant default binder condition argument integer rank
%type <SyntaxNodes> exprs some_exprs some_binders arguments some_arguments integers
%type <SyntaxNode *> leading subscript
%type <Identifier> ellipsis formal choice_name
%type <Identifiers> formals some_formals
%type <Operator> comparator
%type <Reducer> reducer

%left OR
%left AND
%precedence NOT
%left '|'
%left '^'
%left '&'
%left SHIFT_LEFT SHIFT_RIGHT
%left '+' '-'
/* A reduction takes the whole product to its right, and stops at a sum. */
%precedence REDUCTION
%left '*' '/' FLOOR_DIVIDE '%'
%precedence PREFIX
%right POWER

%%

file
  : %empty
  | file declaration  { parser_add_declaration(parser, $2); }
  | file ';'
  | file error RESUME { yyerrok; }
  ;

declaration
  : IMPORT STRING { $$ = DECLARE(DECLARE_IMPORT, .name = {$2, @2}); }
  | function
  | name stored_type '=' list { $$ = DECLARE(DECLARE_TABLE, .name = $name, .type = $stored_type, .value = $list); }
  | OP name settings '(' parameters[inputs] ')' ARROW '(' outputs ')' open_body statements '}' {
      parser->in_body = false;
      parser_match_updates(parser, $inputs, $outputs);
      $$ = DECLARE(DECLARE_OP, .name = $name, .settings = $settings, .inputs = $inputs, .outputs = $outputs,
                   .body = $statements);
    }
  | OP name[own] '=' grad name[base] '(' names[inputs] ')' ARROW '(' names[outputs] ')' {
      $$ = DECLARE(DECLARE_GRADIENT, .name = $own, .base = $base, .names = $inputs, .results = $outputs);
    }
  | EXPORT name[own] '=' name[base] '(' choices ')' {
      $$ = DECLARE(DECLARE_EXPORT, .name = $own, .base = $base, .settings = $choices);
    }
  ;

open_body: '{' { parser->in_body = true; } ;

grad
  : NAME {
      if (strcmp($1, "grad") != 0) {
        report_error(parser->context, @1, "expected 'grad', found '%s'", $1);
        report_note(parser->context, (Place){0}, "a gradient is written 'op g = grad f(X) -> (Y)'");
      }
    }
  ;

function
  : FN name '(' formals ')' '=' expr { $$ = DECLARE(DECLARE_FUNCTION, .name = $name, .names = $formals, .value = $expr); }
  ;

formal
  : name
  | ellipsis
  | ellipsis NAME { $$ = (Identifier){words_intern(parser->scanner.words, format_string(parser->context, "...%s", $2)), @$}; }
  ;

statements
  : %empty                  { EMPTY($$); }
  | statements statement    { $$ = $1; APPEND($$, $2); }
  | statements ';'
  | statements error RESUME { $$ = $1; yyerrok; }
  ;

statement
  : some_names comma stored_type adds value {
      $$ = STATE(STATEMENT_DEFINE, .names = $some_names, .type = $stored_type, .adds = $adds, .value = $value);
    }
  | name '[' exprs condition ']' stored_type adds expr {
      $$ = STATE(STATEMENT_DEFINE, .subscripts = $exprs, .condition = $condition, .type = $stored_type,
                 .adds = $adds, .value = $expr);
      APPEND($$->names, $name);
    }
  | function     { $$ = STATE(STATEMENT_FUNCTION, .function = $1); }
  | REQUIRE expr { $$ = STATE(STATEMENT_REQUIRE, .value = $2); }
  ;

value: expr | list ;
list: '[' exprs ']' { $$ = NODE(NODE_LIST, @$, .items = $2); } ;
name: NAME { $$ = (Identifier){$1, @1}; } ;
stored_type: %empty { EMPTY($$); } | ':' name { $$ = $2; } ;
adds: '=' { $$ = false; } | ADD_TO { $$ = true; } ;
output: parameter | name { $$ = (OpParameter){.name = $1, .is_updated = true}; } ;
setting: name '=' constant { $$ = (Assignment){.name = $1, .value = $3}; } ;
default: %empty { $$ = NULL; } | '=' constant { $$ = $2; } ;
integer: INTEGER { $$ = NODE(NODE_INTEGER, @$, .integer = $1); } ;

parameter
  : name ':' name default { $$ = (OpParameter){.name = $1, .type = $3, .fallback = $4}; }
  | name ':' name '[' exprs ']' default {
      $$ = (OpParameter){.name = $1, .type = $3, .is_tensor = true, .shape = $5, .fallback = $7};
    }
  ;

choice
  : choice_name '=' constant               { $$ = (Assignment){.name = $1, .value = $3}; }
  | choice_name '~' integer                { $$ = (Assignment){.name = $1}; APPEND($$.typical, $3); }
  | choice_name '~' '[' integers comma ']' { $$ = (Assignment){.name = $1, .typical = $4}; }
  ;

choice_name: name | ellipsis ;

constant
  : literal
  | '-' literal { $$ = UNARY(NEGATE, @$, $2); }
  ;

literal
  : integer
  | FLOAT { $$ = NODE(NODE_FLOAT, @$, .real = $1); }
  | TRUE  { $$ = NODE(NODE_BOOL, @$, .integer = 1); }
  | FALSE { $$ = NODE(NODE_BOOL, @$, .integer = 0); }
  | NAME  { $$ = NODE(NODE_NAME, @$, .name = $1); }
  ;

expr
  : expr OR expr  { $$ = BINARY(OR, @$, $1, $3); }
  | expr AND expr { $$ = BINARY(AND, @$, $1, $3); }
  | NOT expr      { $$ = UNARY(NOT, @$, $2); }
  | comparison
  | arithmetic
  ;

comparison
  : arithmetic comparator arithmetic { $$ = NODE(NODE_BINARY, @$, .operation = $2, .left = $1, .right = $3); }
  | comparison comparator arithmetic { $$ = NODE(NODE_CHAIN, @$, .operation = $2, .left = $1, .right = $3); }
  ;

comparator
  : '<'           { $$ = OPERATOR_LESS; }
  | LESS_EQUAL    { $$ = OPERATOR_LESS_EQUAL; }
  | '>'           { $$ = OPERATOR_GREATER; }
  | GREATER_EQUAL { $$ = OPERATOR_GREATER_EQUAL; }
  | EQUAL         { $$ = OPERATOR_EQUAL; }
  | NOT_EQUAL     { $$ = OPERATOR_NOT_EQUAL; }
  ;

arithmetic
  : arithmetic '|' arithmetic          { $$ = BINARY(BIT_OR, @$, $1, $3); }
  | arithmetic '^' arithmetic          { $$ = BINARY(BIT_XOR, @$, $1, $3); }
  | arithmetic '&' arithmetic          { $$ = BINARY(BIT_AND, @$, $1, $3); }
  | arithmetic SHIFT_LEFT arithmetic   { $$ = BINARY(SHIFT_LEFT, @$, $1, $3); }
  | arithmetic SHIFT_RIGHT arithmetic  { $$ = BINARY(SHIFT_RIGHT, @$, $1, $3); }
  | arithmetic '+' arithmetic          { $$ = BINARY(ADD, @$, $1, $3); }
  | arithmetic '-' arithmetic          { $$ = BINARY(SUBTRACT, @$, $1, $3); }
  | arithmetic '*' arithmetic          { $$ = BINARY(MULTIPLY, @$, $1, $3); }
  | arithmetic '/' arithmetic          { $$ = BINARY(DIVIDE, @$, $1, $3); }
  | arithmetic FLOOR_DIVIDE arithmetic { $$ = BINARY(FLOOR_DIVIDE, @$, $1, $3); }
  | arithmetic '%' arithmetic          { $$ = BINARY(MODULO, @$, $1, $3); }
  | arithmetic POWER arithmetic        { $$ = BINARY(POWER, @$, $1, $3); }
  | '-' arithmetic %prec PREFIX        { $$ = UNARY(NEGATE, @$, $2); }
  | '~' arithmetic %prec PREFIX        { $$ = UNARY(BIT_NOT, @$, $2); }
  | reducer '[' some_binders comma condition ']' arithmetic[term] %prec REDUCTION {
      $$ = NODE(NODE_REDUCE, @$, .reducer = $reducer, .items = $some_binders, .right = $condition, .left = $term);
    }
  | REDUCER[which] rank '[' some_binders comma condition ']' arithmetic[term] %prec REDUCTION {
      $$ = NODE(NODE_REDUCE, @$, .reducer = $which, .rank = $rank, .items = $some_binders, .right = $condition, .left = $term);
    }
  | EXTREME[which] rank '[' some_binders comma condition ']' arithmetic[term] %prec REDUCTION {
      $$ = NODE(NODE_REDUCE, @$, .reducer = $which, .rank = $rank, .items = $some_binders, .right = $condition, .left = $term);
    }
  | primary
  ;

primary
  : literal
  | '(' expr ')'                     { $$ = NODE(NODE_GROUP, @$, .left = $2); }
  | NAME '[' exprs ']'               { $$ = NODE(NODE_READ, @$, .name = $1, .items = $3); }
  | NAME '[' exprs ']' ELSE fallback { $$ = NODE(NODE_READ, @$, .name = $1, .items = $3, .right = $6); }
  | NAME '(' arguments ')'           { $$ = NODE(NODE_CALL, @$, .name = $1, .items = $3); }
  | EXTREME rank {
      $$ = NODE(NODE_CALL, @$, .name = words_intern(parser->scanner.words, $1 == REDUCE_MAX ? "max" : "min"), .items = $2->items);
    }
  ;

fallback: primary | '-' primary { $$ = UNARY(NEGATE, @$, $2); } ;
reducer: REDUCER | EXTREME ;
/* Only a '[' after it tells the rank of `max(r)[v]` from the arguments of `max(a, b)`. */
rank: '(' arguments ')' { $$ = NODE(NODE_GROUP, @$, .items = $2); } ;
condition: %empty { $$ = NULL; } | IF expr { $$ = $2; } ;
subscript: expr | leading ;
argument: subscript | NAME '=' expr { $$ = NODE(NODE_ARGUMENT, @$, .name = $1, .left = $3); } ;

ellipsis: ELLIPSIS { $$ = parser_ellipsis(parser, @1); } ;

leading
  : ellipsis              { $$ = NODE(NODE_LEADING, @$, .left = NULL); }
  | ellipsis NAME         { $$ = NODE(NODE_LEADING, @$, .left = NODE(NODE_NAME, @2, .name = $2)); }
  | ellipsis integer      { $$ = NODE(NODE_LEADING, @$, .left = $2); }
  | ellipsis '(' expr ')' { $$ = NODE(NODE_LEADING, @$, .left = NODE(NODE_GROUP, @$, .left = $3)); }
  ;

binder
  : leading
  | NAME                { $$ = NODE(NODE_BINDER, @1, .name = $1); }
  | NAME '<' arithmetic { $$ = NODE(NODE_BINDER, @1, .name = $1, .left = $3); }
  ;

/* Lists. Each may end with a comma. */
comma: %empty | ',' ;
names:      %empty { EMPTY($$); } | some_names comma ;
formals:    %empty { EMPTY($$); } | some_formals comma ;
exprs:      %empty { EMPTY($$); } | some_exprs comma ;
outputs:    %empty { EMPTY($$); } | some_outputs comma ;
arguments:  %empty { EMPTY($$); } | some_arguments comma ;
parameters: %empty { EMPTY($$); } | some_parameters comma ;
choices:    %empty { EMPTY($$); } | some_choices comma ;
settings:   %empty { EMPTY($$); } | '<' some_settings comma '>' { $$ = $2; } ;

some_names:      name      { EMPTY($$); APPEND($$, $1); } | some_names ',' name           { $$ = $1; APPEND($$, $3); } ;
some_formals:    formal    { EMPTY($$); APPEND($$, $1); } | some_formals ',' formal       { $$ = $1; APPEND($$, $3); } ;
some_exprs:      subscript { EMPTY($$); APPEND($$, $1); } | some_exprs ',' subscript      { $$ = $1; APPEND($$, $3); } ;
some_binders:    binder    { EMPTY($$); APPEND($$, $1); } | some_binders ',' binder       { $$ = $1; APPEND($$, $3); } ;
some_arguments:  argument  { EMPTY($$); APPEND($$, $1); } | some_arguments ',' argument   { $$ = $1; APPEND($$, $3); } ;
some_parameters: parameter { EMPTY($$); APPEND($$, $1); } | some_parameters ',' parameter { $$ = $1; APPEND($$, $3); } ;
some_outputs:    output    { EMPTY($$); APPEND($$, $1); } | some_outputs ',' output       { $$ = $1; APPEND($$, $3); } ;
some_choices:    choice    { EMPTY($$); APPEND($$, $1); } | some_choices ',' choice       { $$ = $1; APPEND($$, $3); } ;
some_settings:   setting   { EMPTY($$); APPEND($$, $1); } | some_settings ',' setting     { $$ = $1; APPEND($$, $3); } ;
integers:        integer   { EMPTY($$); APPEND($$, $1); } | integers ',' integer          { $$ = $1; APPEND($$, $3); } ;

%%

static int yylex(PARSER_YYSTYPE *value, Place *place, SourceParser *parser) {
  SourceToken token = parser_next_token(parser);
  *place = (Place){parser->scanner.source, token.offset, token.length};
  switch (token.kind) {
  case TOKEN_NAME: value->TOKEN_NAME = token.word; break;
  case TOKEN_STRING: value->TOKEN_STRING = token.word; break;
  case TOKEN_INTEGER: value->TOKEN_INTEGER = token.integer; break;
  case TOKEN_FLOAT: value->TOKEN_FLOAT = token.real; break;
  case TOKEN_REDUCER: value->TOKEN_REDUCER = token.reducer; break;
  case TOKEN_EXTREME: value->TOKEN_EXTREME = token.reducer; break;
  default: break;
  }
  return token.kind;
}

static int yyreport_syntax_error(const yypcontext_t *state, SourceParser *parser) {
  yysymbol_kind_t kinds[YYNTOKENS];
  const char *names[YYNTOKENS];
  int count = yypcontext_expected_tokens(state, kinds, YYNTOKENS);
  for (int i = 0; i < count; i++)
    names[i] = yysymbol_name(kinds[i]);
  parser_refuse_token(parser, names, count);
  return 0;
}

/* With custom messages, bison calls this only when its stack is full. */
static void yyerror(const Place *place, SourceParser *parser, const char *message) {
  fail(parser->context, *place, "this expression is more than %d operations deep", DEPTH_LIMIT);
}
