// Warns of the source lines whose cliffs cost much time.
#ifndef TESSEL_COMPILER_WARNINGS_H
#define TESSEL_COMPILER_WARNINGS_H

#include "compiler/pipeline.h"

// Warnings are kept as text, so that the cache can hold them: on each line, the number of a definition of the
// program as it was lowered, a space and the words. Line numbers would not do, since an entry outlives edits
// that only move code.

// Adds those of one compilation of `lowered`.
void list_warnings(Text *warnings, const Program *lowered, const Request *request, const Compiled *compiled);
// Records the first for each source line as a diagnostic.
void report_warnings(Context *context, const Program *lowered, const char *warnings);

#endif
