// A pass of one's own, as a filter of loop IR: it finds a / (1 + exp(x)) and writes a * sigmoid(-x).
// docs/research.md walks through it.
#include "ir/loop/request.h"

#include <stdio.h>
#include <stdlib.h>

// Returns x if `e` is 1 + exp(x), else NULL.
static Expr *exponent_beside_one(Context *context, Expr *e) {
  for (int side = 0; e->op == OP_ADD && side < 2; side++) {
    // Equal expressions are one node, so comparing pointers compares values.
    if (e->operands[side] == expr_float(context, 1) && e->operands[1 - side]->op == OP_EXP)
      return e->operands[1 - side]->operands[0];
  }
  return NULL;
}

static Expr *rewrite_quotient(Context *context, Expr *e, void *state) {
  (void)state;
  Expr *exponent = e->op == OP_DIVIDE ? exponent_beside_one(context, e->operands[1]) : NULL;
  if (!exponent)
    return e;
  return expr_multiply(context, e->operands[0],
                       expr_unary(context, OP_SIGMOID, expr_unary(context, OP_NEGATE, exponent)));
}

static void find_sigmoids(Context *context, Program *program, const Request *request) {
  (void)request;
  EACH (definition, program->definitions)
    (*definition)->value = expr_rewrite(context, (*definition)->value, rewrite_quotient, NULL);
}

static void filter(Context *context, void *argument) {
  (void)argument;
  Text input = {.context = context}, output = {.context = context};
  char block[4096];
  for (size_t count; (count = fread(block, 1, sizeof block, stdin)) > 0;)
    text_append(&input, block, count);
  Program *program = program_parse(context, &(Source){"standard input", text_string(&input), input.length});
  find_sigmoids(context, program, NULL);
  program_verify(context, program);
  program_print(&output, program);
  fputs(text_string(&output), stdout);
}

int main(void) {
  Context *context = context_create();
  if (!context)
    return EXIT_FAILURE;
  Outcome outcome = context_try(context, filter, NULL);
  fputs(diagnostics_text(context, false), stderr);
  context_destroy(context);
  return outcome == OUTCOME_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
