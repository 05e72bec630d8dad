#include "tests/ir/fixture.h"

#include <string.h>

void succeeds(void (*work)(Context *, void *), const void *argument) {
  Context *context = context_create();
  Outcome outcome = context_try(context, work, (void *)argument);
  ck_assert_msg(outcome == OUTCOME_OK, "%s", diagnostics_text(context, false));
  context_destroy(context);
}

void is_refused(void (*work)(Context *, void *), const void *argument, const char *words) {
  Context *context = context_create();
  Outcome outcome = context_try(context, work, (void *)argument);
  const char *said = diagnostics_text(context, false);
  ck_assert_msg(outcome == OUTCOME_USER_ERROR && strstr(said, words), "wanted `%s`, got `%s`", words, said);
  context_destroy(context);
}

const Source *source_of(Context *context, const char *text) {
  Source *source = NEW(context, Source);
  *source = (Source){"test.tir", text, strlen(text)};
  return source;
}

static void restart(Parser *scope, const char *text) {
  Parser fresh = parser_start(scope->context, source_of(scope->context, text));
  fresh.symbols = scope->symbols;
  fresh.tensors = scope->tensors;
  *scope = fresh;
}

Parser *scope_with(Context *context, const char *binders) {
  static const char *const sizes[] = {"N", "M", "H", "G", "C", "S"}, *const tensors[] = {"X", "B", "I", "L"};
  static const Type types[] = {TYPE_F32, TYPE_BF16, TYPE_I32, TYPE_I64};
  Parser *scope = NEW(context, Parser);
  scope->context = context;
  for (int i = 0; i < COUNT_OF(sizes); i++)
    parser_declare(scope, sizes[i], expr_symbol(context, (Symbol){.role = SYMBOL_SIZE, .name = sizes[i]}));
  parser_declare(scope, "stride", expr_symbol(context, (Symbol){.role = SYMBOL_STRIDE, .name = "stride"}));
  Expr *length = parser_symbol(scope, "N");
  for (int i = 0; i < COUNT_OF(tensors); i++)
    PUSH(context, scope->tensors,
         tensor_create(context, tensors[i], TENSOR_INPUT, types[i], (Exprs){&length, 1, 1}));
  restart(scope, binders);
  for (int i = 0; parser_more(scope, i, ""); i++)
    parse_binder(scope);
  return scope;
}

Expr *read_expr(Parser *scope, const char *text) {
  restart(scope, text);
  Expr *e = parse_expr(scope);
  ck_assert_int_eq(scope->token.kind, TOKEN_END);
  return e;
}
