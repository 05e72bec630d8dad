// Lookups in constant tables, by the methods of ir/tile/lookups.h.
#ifndef TESSEL_CODEGEN_LOOKUPS_H
#define TESSEL_CODEGEN_LOOKUPS_H

#include "codegen/generator.h"

// All threads of a block call it, when the kernel starts.
void prepare_tables(Generator *generator);
void evaluate_lookup(Frame *frame, int count, Expr *lookup, Scalar *results);

#endif
