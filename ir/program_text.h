// The lines that open the text of every IR level: the program's name, sizes, parameters and requirements.
#ifndef TESSEL_IR_PROGRAM_TEXT_H
#define TESSEL_IR_PROGRAM_TEXT_H

#include "ir/expr_parse.h"
#include "ir/expr_print.h"

// Returns a printer that knows the names of the sizes and scalars.
Printer program_print_interface(Text *text, const Program *program);
// Returns a program with no definitions, and leaves its names declared in the parser.
Program *program_parse_interface(Parser *parser);

#endif
