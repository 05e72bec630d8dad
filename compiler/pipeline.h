// The pipeline runner: from a lowered program to the PTX and launches of one target.
// It rewrites the program, fuses and schedules each variant, builds the distinct kernels of them all, and
// gives each variant its buffers. A fault in the request or its schedule is a user error.
#ifndef TESSEL_COMPILER_PIPELINE_H
#define TESSEL_COMPILER_PIPELINE_H

#include "ir/tile/tile.h"
#include "passes/cost/features.h"
#include "passes/fuse/fusion.h"

typedef enum { LEVEL_LOOP, LEVEL_NEST, LEVEL_TILE, LEVEL_MACHINE, LEVEL_LLVM } Level;

// Sees the typical variant after each pass, and each of its distinct kernels once. Either function may be
// NULL.
typedef struct {
  // Printing costs time, so the text is made only where this returns true. Any thread may ask it.
  bool (*wants_text)(void *state, const char *pass, Level level);
  // `kernel` is NULL for passes over the whole program, and `text` where it was not wanted. The last tile IR
  // is after "tile", the last machine IR after "allocate", and the LLVM IR after "generate".
  void (*after_pass)(void *state, const char *pass, Level level, const char *kernel, const char *text,
                     double seconds);
  void *state;
  bool typical_only; // leave out the other variants, as a tuner's trial may
  bool skip_code;    // stop before LLVM, as explain may: launches have no PTX
  int alternatives;  // how many other schedules to list
} Observer;

// These two take NULL for no observer.
bool wants_text(const Observer *observer, const char *pass, Level level);
void observe(const Observer *observer, const char *pass, Level level, const char *kernel, const char *text,
             double seconds);

// One launch of the typical variant. Launches of equal kernels have one name.
typedef struct {
  const char *name;
  const Nest *nest;
  const char *schedule; // its line of the schedule text
  FormUses forms;
  bool tensor_cores, tma, float_atomics;
  const char *why_no_tensor_cores; // for a kernel with a contraction that they do not run; else NULL
  int threads, shared_bytes;
  int64_t blocks;
  double operations, bytes, predicted_us;
  double launches;          // at the typical sizes
  const Features *features; // of one launch
  const char *limit;        // what bounds the predicted time, in words
} KernelReport;

typedef struct {
  const char *schedule;
  double predicted_us;
} Alternative;

typedef struct {
  Build *build;
  const char *schedule; // a whole schedule file for the typical variant
  FusionPlan fusion;
  VECTOR(KernelReport) kernels;
  VECTOR(Alternative) alternatives; // best first; the first is the one chosen
  int64_t workspace_bytes;
  double operations, bytes, predicted_us; // the kernels' operations, and the arguments' bytes
} Compiled;

// The passes in order, and every name that a request may disable; NULL after the last.
const char *pass_name(int number);
const char *switch_name(int number);

// `observer` may be NULL. The program is rewritten in place, so lower it anew for each call.
Compiled *compile_program(Context *context, Program *program, const Request *request,
                          const Observer *observer);

#endif
