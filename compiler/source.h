// A loaded source, and the way from it and the options to a program.
#ifndef TESSEL_COMPILER_SOURCE_H
#define TESSEL_COMPILER_SOURCE_H

#include "compiler/call.h"

struct tsl_source {
  Context *context;
  Source root;
  Names includes, files;
  Imports imports;
  VECTOR(tsl_import) described_imports;
  VECTOR(tsl_entry) entries;
};

// The op that the options choose, read into the call's context.
typedef struct {
  Call *call;
  Sources sources;  // every file read, the root first
  const Unit *unit; // NULL for IR text, and so is the entry
  const Entry *entry;
} ChosenOp;

ChosenOp choose_op(Call *call);
// Each call gives a new program, since the pipeline rewrites the one that it gets.
Program *lower_chosen_op(const ChosenOp *op);
// The same with so many axes for `...`, whatever the options say.
Program *lower_with_leading_axes(const ChosenOp *op, int count);

#endif
