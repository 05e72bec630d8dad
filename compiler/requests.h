// Turns options into what the pipeline takes: requests, and an observer.
#ifndef TESSEL_COMPILER_REQUESTS_H
#define TESSEL_COMPILER_REQUESTS_H

#include "compiler/pipeline.h"
#include "compiler/source.h"

typedef VECTOR(Request) Requests;

// One for each arch and each combination of typical sizes; so at least one. A name that the program does not
// have is a user error.
Requests list_requests(const ChosenOp *op, const Program *program);

// What a pass left.
typedef struct {
  const char *pass, *kernel, *text; // `kernel` is NULL for a pass over the whole program
  Level level;
} Snapshot;
typedef VECTOR(Snapshot) Snapshots;

const char *snapshots_text(Context *context, Snapshots snapshots);

// A run of the pipeline that tells the options' handler of each pass.
typedef struct {
  Call *call;
  Observer observer;   // the caller may set its switches
  bool keeps_all_text; // else only that of `kept_pass`, if set
  const char *kept_pass;
  Snapshots snapshots;
} PipelineRun;

Compiled *run_pipeline(PipelineRun *run, Program *program, const Request *request);

#endif
