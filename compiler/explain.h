// The three forms of `tslc explain`, all written from one gathered explanation.
#ifndef TESSEL_COMPILER_EXPLAIN_H
#define TESSEL_COMPILER_EXPLAIN_H

#include "compiler/cliffs.h"
#include "compiler/requests.h"
#include "target/target.h"

typedef VECTOR(Place) Places;

typedef struct {
  const KernelReport *report;
  KernelFloor floor;
  Tensors reads, writes;
  Places lines; // one place on each source line that went into it, in the order of the source
} KernelSummary;

typedef struct {
  Context *context;
  const Source *source;
  const Program *program;
  const Compiled *compiled;
  Target target;
  Typical typical;
  Floors floors;
  VECTOR(KernelSummary) kernels;
  Snapshots snapshots; // the IR after each pass; only for HTML
} Explanation;

const char *explanation_text(const Explanation *explanation);
const char *explanation_json(const Explanation *explanation);
const char *explanation_html(const Explanation *explanation);

// Such as "1.5 GFLOP", with a decimal prefix.
const char *amount_string(Context *context, double amount, const char *unit);
// Its line, how far above its floor it is, and why.
const char *cliff_string(Context *context, const Cliff *cliff);
// Its line, its condition and its points.
const char *whole_box_string(Context *context, const WholeBox *box);
// Such as "B=4 N=4096".
const char *typical_string(const Explanation *explanation);

#endif
