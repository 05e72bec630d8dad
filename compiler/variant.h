// One variant of a program: its fusion plan and schedules before its kernels are built, and its launches and
// workspace afterwards.
#ifndef TESSEL_COMPILER_VARIANT_H
#define TESSEL_COMPILER_VARIANT_H

#include "compiler/kernels.h"

typedef struct {
  Setting setting;
  Program *program;
  const Request *request;
  const ScheduleFile *pinned; // or NULL
  const Observer *observer;   // or NULL
  const FusionPlan *offered;  // another variant's, or NULL; taken if all its kernels fit
  double offered_us;          // and take no longer than this
  int options_wanted;         // for each nest, beyond what is needed
  const char *prefix;         // of the kernels' names
} VariantJob;

typedef struct {
  VariantJob job;
  FusionPlan fusion;
  double us;               // of all its kernels
  VECTOR(Solutions) nests; // for each of the fusion plan; the first is built
  KernelOrders kernels;    // one for each launch
  VECTOR(Tensors) fills;   // likewise
  Exprs bounds;            // what the schedules add to the guard, such as that an extent fits its one tile
  Variant *variant;        // once it is finished
} BuiltVariant;

BuiltVariant *plan_variant(const VariantJob *job);
// For when build_kernels has carried out its orders.
void finish_variant(BuiltVariant *built);

#endif
