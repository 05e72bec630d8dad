// A kernel's entry point: its parameters, and where a block stands in the grid.
//
// A kernel that serves a list is the same code. Only its arguments come from a row of a table, and its blocks
// count from the start of that row's (runtime/table.h).
#ifndef TESSEL_CODEGEN_ENTRY_H
#define TESSEL_CODEGEN_ENTRY_H

#include "codegen/generator.h"

// Which of its item's tiles a block starts with. Blocks that share a tile have one number.
LLVMValueRef own_block_number(Generator *generator);
// How many blocks its item has.
LLVMValueRef own_block_count(Generator *generator);
// The arguments are known only when the code is whole, so it then moves to a function that has them.
void declare_entry(Generator *generator);

#endif
