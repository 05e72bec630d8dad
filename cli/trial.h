// Measures candidate schedules in a child process, so that the tuner outlives one that faults or hangs.
// The caller must not have opened a GPU: the CUDA driver does not survive a fork.
#ifndef TESSEL_CLI_TRIAL_H
#define TESSEL_CLI_TRIAL_H

#include "cli/workload.h"

#include <sys/types.h>

typedef enum {
  EVENT_ARCH,     // `text` is the device's arch
  EVENT_CARD,     // and then its card, or empty
  EVENT_READY,    // the device holds the inputs
  EVENT_RUNNING,  // `candidate` is about to launch
  EVENT_TIMED,    // it was right, and took `microseconds`
  EVENT_REJECTED, // it did not compile or was wrong, as `text` says
  EVENT_FAILED,   // the child ends, for the reason in `text`
} EventKind;

// Small enough to cross a pipe in one piece.
typedef struct {
  EventKind kind;
  int candidate;
  double microseconds;
  char text[1020];
} Event;

typedef struct {
  Invocation *call;
  const Workload *workload;
  const tsl_ranking *ranking; // NULL to ask only for the arch and the card
  const char *arch, *card;    // the device's; NULL where flags settle them
  int first;                  // the candidate to begin with
  int baseline;               // the one whose outputs count as right; -1 for the first that runs
  int batch;                  // how many to compile at once
} Trials;

void trials_set_target(const Trials *trials, tsl_options *options);

typedef struct {
  pid_t process;
  int events; // to read from; it ends when the child does
} Child;

Child trials_start(Trials trials);
// Ends the child if it still runs.
void trials_stop(Child child);

#endif
