// Expressions as text that parse.h reads back. Beyond TSL it has:
//
//   float(x), integer(x)               widening
//   scan(c: f32 = 0.0, i, c + X[i])    a scan with carry c along i; `backward_scan` runs the other way
//   exp_below(x, top, scale)
//   ($1 := x) ... $1                   a large part that is used again
//
// The text does not depend on the order in which nodes were made, so it is the same after parsing.
#ifndef TESSEL_IR_EXPR_PRINT_H
#define TESSEL_IR_EXPR_PRINT_H

#include "ir/expr/expr.h"

// Start with `Printer printer = {.text = text};`.
typedef struct {
  Text *text;
  Table names; // of symbols; one that is absent goes by its own name
  VECTOR(const char *) taken;
} Printer;

// Gives a symbol a name that no other has had from this printer: its own, or that with a suffix, as in i'2.
const char *printer_name(Printer *printer, const Expr *symbol);
// Names every index and carry in these expressions, oldest first.
void printer_name_all(Printer *printer, Exprs roots);
void print_expr(Printer *printer, const Expr *e);
// `[a, b]`
void print_list(Printer *printer, Exprs list);
// `i < N, j < M`
void print_binders(Printer *printer, Exprs indices);
// In double quotes, with backslash escapes.
void print_quoted(Text *text, const char *string);

#endif
