// Stores by TMA. Each warp stages its own boxes in shared memory, and sends them a piece at a time: all its
// buffers, or where they are fewer than its boxes half of them.
#ifndef TESSEL_CODEGEN_BOX_STORES_H
#define TESSEL_CODEGEN_BOX_STORES_H

#include "codegen/generator.h"

void store_boxes(Generator *generator, const Statement *s);
int count_box_pieces(Context *context, const Statement *s);
// `values` has one for each register of the statement's layout.
void store_box_piece(Generator *generator, const Statement *s, int piece, const LLVMValueRef *values);
// Shared memory must outlive the stores that read it.
void await_box_stores(Generator *generator, Block statements);

#endif
