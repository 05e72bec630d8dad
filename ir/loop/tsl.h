// Loop IR as TSL source that a person can read, and that lowers to the same values again.
#ifndef TESSEL_IR_LOOP_TSL_H
#define TESSEL_IR_LOOP_TSL_H

#include "ir/loop/program.h"

// Writes one op, with the program's name, parameters and sizes. Scans, scatters and exp_below, which only
// passes make, have no such form and are the user's error.
void program_print_tsl(Text *text, const Program *program);

#endif
