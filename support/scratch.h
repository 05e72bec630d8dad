// Work in short-lived contexts, on one thread or on many. They are watched as their parent is, and a failure
// in one is passed on to the parent, with its diagnostics.
#ifndef TESSEL_SUPPORT_SCRATCH_H
#define TESSEL_SUPPORT_SCRATCH_H

#include "support/context.h"

// Runs `work` in a new context, and then frees that. Whatever must last it allocates in the parent.
void with_scratch(Context *parent, void (*work)(Context *scratch, void *argument), void *argument);

// Runs `task` for each number below `count`, perhaps several at once, each in a context of its own that lives
// as long as the parent. Tasks may read what other contexts hold, but change none of it. Of those that fail,
// the one with the lowest number is passed on, so no outcome depends on the threads.
void run_tasks(Context *parent, int count, void (*task)(Context *own, int number, void *state), void *state);

// Calls `work` on this thread and on up to `most - 1` others at once, and returns when all calls have.
typedef void (*Spreader)(void (*work)(void *), void *argument, int most);
// Without one, tasks run one after another.
void context_spread_by(Context *context, Spreader spread);

#endif
