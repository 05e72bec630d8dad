// What single operations add to the features, whether they are found in a nest or in machine IR.
#ifndef TESSEL_PASSES_COST_WORK_H
#define TESSEL_PASSES_COST_WORK_H

#include "passes/cost/features.h"
#include "passes/machine/machine.h"

#define SHARED_BYTES_PER_CYCLE 128.0
#define EVALUATION_WORK 36.0 // of the generator behind `random`, as float instructions

// Of one operation, for one value.
Work work_of(const Expr *e, Type float_type);
// Of `random` or `normal`, where one evaluation serves so many points. work_of hopes for the most.
Work draw_work(const Expr *draw, bool is_tested, Type float_type, double points);
void add_work(Work *sum, const Work *more, double times);
double work_instructions(const Work *work);

// A dot as the units take it.
typedef struct {
  DotSize size;
  const DotShape *shape;
  int batch;
  Type sum_type;
  bool holds_rows;  // in registers
  bool is_computed; // an operand is, in each step
  bool is_awaited;  // before the next step
} DotWork;

// For a dot that a tile runs so often. Returns the registers of a thread that its partial sums take.
double count_dot(const Target *target, DotWork dot, double runs, Features *features);

#endif
