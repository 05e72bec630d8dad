// Lets the owner of a context look in on a long computation, to pause it or to end it.
#ifndef TESSEL_SUPPORT_POLL_H
#define TESSEL_SUPPORT_POLL_H

#include "support/context.h"

// `should_stop` is asked every so often. Once it says yes, the work unwinds as if memory had run out, which
// all code that allocates is ready for. NULL ends the asking.
void context_watch(Context *context, bool (*should_stop)(void *state), void *state);
// Counts one step of work, and may unwind. `allocate` calls it; so must a long loop that allocates nothing.
void context_poll(Context *context);

#endif
