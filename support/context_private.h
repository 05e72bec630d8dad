// The inside of a context, for the files of support/ alone.
#ifndef TESSEL_SUPPORT_CONTEXT_PRIVATE_H
#define TESSEL_SUPPORT_CONTEXT_PRIVATE_H

#include "support/scratch.h"

struct Context {
  struct ArenaBlock *blocks;
  char *unused; // the rest of the block that small allocations come from
  size_t unused_bytes, total_bytes;
  struct Handler *handler;
  struct Cleanup *cleanups;
  struct Message *first_message, *last_message;
  int errors;
  void *expressions;
  bool (*should_stop)(void *state);
  void *watcher;
  unsigned steps;
  Spreader spread; // or NULL
};

// Leaves the innermost context_try with this outcome.
_Noreturn void context_unwind(Context *context, Outcome outcome);
// Keeps all that `other` has allocated for as long as `context` lives.
void context_take_memory(Context *context, Context *other);
// Moves the diagnostics of `other`, with its memory, to the end of those of `context`. It cannot fail.
void context_take_diagnostics(Context *context, Context *other);

#endif
