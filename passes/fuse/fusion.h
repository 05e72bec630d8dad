// Decides which values go through memory and which share a kernel; all else is computed where it is read.
// Needs a program after the program-level rewrites. Guarantees nests in normal form (see normal/normal.h).
#ifndef TESSEL_PASSES_FUSE_FUSION_H
#define TESSEL_PASSES_FUSE_FUSION_H

#include "ir/nest/nest.h"
#include "ir/nest/schedule.h"
#include "passes/fuse/pieces.h"

// A stored value of which only `longest` steps along an index are in memory at a time.
typedef struct {
  const char *value, *index;
  int64_t longest;
} ChunkChoice;

// The values that are computed step by step with one recurrence.
typedef struct {
  ValueNames values;
  bool is_carried; // one kernel takes all steps
} LoopChoice;

// The fusion part of a schedule. A value is named for its tensor; a reduction or an operand inside the
// definition of `y` is `y.1`, `y.2`, and so on.
typedef struct {
  // Each lists the values that one kernel stores. Values that none lists are left to the planner.
  VECTOR(ValueNames) kernels;
  ValueNames inlined; // never stored
  VECTOR(ChunkChoice) chunks;
  VECTOR(LoopChoice) loops;
  ValueNames buffers; // that a `chunk` or a `repack` speaks of
  bool complete;      // store nothing else, unless it must be
  Place place;        // of the schedule text, for errors
} FusionChoices;

// The lines `store NAME...` (one kernel), `inline NAME...`, `chunk NAME INDEX LENGTH`, `loop NAME...`,
// `carry NAME...` and `complete` of a schedule file.
FusionChoices fusion_choices_read(Context *context, const ScheduleFile *file);
void fusion_choices_print(Text *text, const FusionChoices *choices);

typedef struct {
  Place place;
  const char *text;
} FusionNote;

typedef struct {
  Nests nests; // in launch order. The intermediate tensors that they write need workspace.
  const PieceGraph *graph;
  VECTOR(Pieces) stored; // by each kernel of the choices
  FusionChoices choices;
  VECTOR(FusionNote) notes;
} FusionPlan;

// The microseconds that a nest takes, or INFINITY if no schedule fits.
typedef double (*CostFunction)(Nest *nest, void *state);

// `forced` may be NULL; a choice in it that cannot be followed is a user error. The program is not changed.
FusionPlan plan_fusion(Context *context, Program *program, const Request *request,
                       const FusionChoices *forced, CostFunction cost, void *state);

// Whether the nest stores a maximum of sums, shifts sums by one that it loads, or stores steady sums
// (steady.c).
bool has_steady_scores(Context *context, const Nest *nest);

#endif
