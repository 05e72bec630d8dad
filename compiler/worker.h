// Runs the compiler on a thread of its own, while the caller's thread waits.
//
// The compiler recurses as deep as a program nests, which the caller's stack may not hold. And LLVM and the
// dynamic loader have process-wide locks, which a child would inherit locked; so a fork waits until every
// worker is at a pause, where it holds none.
#ifndef TESSEL_COMPILER_WORKER_H
#define TESSEL_COMPILER_WORKER_H

typedef struct Worker Worker;

void worker_run(void (*work)(Worker *, void *), void *argument);

// The rest is for `work`, outside LLVM. A pause lets a waiting fork go ahead.
void worker_pause(void);
// A Spreader (support/scratch.h) over as many threads as $TESSEL_THREADS says, or else as the process has
// processors. Each is a worker too, but may not ask the caller.
void worker_spread(void (*work)(void *), void *argument, int most);
// Pauses while the caller's thread runs `errand`: a handler may rely on its thread, and may take any time.
void worker_ask_caller(Worker *worker, void (*errand)(void *), void *argument);

#endif
