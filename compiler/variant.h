// Builds one variant of a program: fuses it, schedules each nest, and takes each kernel through the passes.
#ifndef TESSEL_COMPILER_VARIANT_H
#define TESSEL_COMPILER_VARIANT_H

#include "compiler/pipeline.h"
#include "passes/search/search.h"
#include "support/clock.h"

typedef struct {
  Setting setting;
  Program *program;
  const Request *request;
  const ScheduleFile *pinned; // or NULL
  const Observer *observer;   // or NULL
  const FusionPlan *offered;  // another variant's, to be taken if all its kernels fit; or NULL
  bool skip_code;
  int options_wanted; // for each nest, beyond what is needed
  const char *prefix; // of the kernels' names
} VariantJob;

typedef struct {
  const Scheduled *scheduled;
  const Kernel *kernel;
  Launch *launch;
} BuiltKernel;

typedef struct {
  Variant *variant;
  FusionPlan fusion;
  VECTOR(Solutions) nests; // for each of the fusion plan; the first was built
  VECTOR(BuiltKernel) kernels;
  bool is_bounded; // the guard limits an extent that is held whole
} BuiltVariant;

BuiltVariant build_variant(const VariantJob *job);

// Tells an observer, which may be NULL, that a pass which began at `start` has ended.
bool wants_text(const Observer *observer, const char *pass, Level level);
void observe(const Observer *observer, const char *pass, Level level, const char *kernel, const char *text,
             double start);

#endif
