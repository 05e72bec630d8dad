// Boxes moved by the tensor memory accelerator, and the tensor maps that describe them.
#ifndef TESSEL_CODEGEN_TMA_H
#define TESSEL_CODEGEN_TMA_H

#include "codegen/generator.h"
#include "ir/tile/cutoff.h"

typedef struct {
  TensorMap *map;
  int axes[MAX_BOX_RANK]; // of the tensor, in the map's order
  Cutoff cutoff;          // its axis comes again as the map's last
  LLVMValueRef argument;
} Mapping;

// Of a statement with boxes.
const Mapping *mapping_of(Generator *generator, const Statement *s);
void prefetch_maps(Generator *generator, Block statements);
void shift_corner(Frame *corner, const Expr *axis, Scalar distance);
// The coordinates of the box whose corner lies at the frame's shifts.
void box_coordinates(Frame *corner, const Statement *s, const Mapping *mapping, LLVMValueRef *coordinates);
void load_boxes(Generator *generator, const Statement *s, LLVMValueRef barrier, int receivers);

#endif
