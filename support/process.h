// Runs other programs, with no shell, and gives them somewhere to work.
#ifndef TESSEL_SUPPORT_PROCESS_H
#define TESSEL_SUPPORT_PROCESS_H

#include "support/context.h"

// `words` ends with NULL, and its first is looked up on PATH. Unless the program succeeds, this fails with
// what it printed.
void run_program(Context *context, const char *const *words);
// A new, private folder. It and the files in it are removed with the context.
const char *scratch_folder(Context *context);

#endif
