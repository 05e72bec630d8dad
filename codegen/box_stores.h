// Stores in boxes. Each warp stages its own in shared memory, and sends them a portion at a time. TMA takes
// all its buffers, or where they are fewer than its boxes half of them. The lanes take one.
#ifndef TESSEL_CODEGEN_BOX_STORES_H
#define TESSEL_CODEGEN_BOX_STORES_H

#include "codegen/generator.h"

void store_boxes(Generator *generator, const Statement *s);
int count_box_portions(Context *context, const Statement *s);
// `values` has one for each register of the statement's layout.
void store_box_portion(Generator *generator, const Statement *s, int portion, const LLVMValueRef *values);
// Shared memory must outlive the stores that read it.
void await_box_stores(Generator *generator, Block statements);

#endif
