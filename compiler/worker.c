#include "compiler/worker.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdlib.h>

// Four times the usual stack, which holds a program at the limits of the language. Only the pages that are
// touched cost memory.
enum { STACK_BYTES = 32 << 20 };
enum { MOST_THREADS = 256 };

struct Worker {
  void (*work)(Worker *, void *);
  void *argument;
  bool has_thread;
  sem_t asked, answered;
  void (*errand)(void *); // NULL when the work is done
  void *errand_argument;
};

// Workers share it, and a fork takes it alone. Once a fork waits, no worker gets it.
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static void close_gate(void) {
  pthread_rwlock_wrlock(&gate);
}

static void open_gate(void) {
  pthread_rwlock_unlock(&gate);
}

// The child has none of the threads that wait at the old one.
static void replace_gate(void) {
  gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

__attribute__((constructor)) static void watch_for_forks(void) {
  pthread_atfork(close_gate, open_gate, replace_gate);
}

static void wait_for(sem_t *turn) {
  while (sem_wait(turn) != 0 && errno == EINTR)
    continue;
}

static void *do_work(void *argument) {
  Worker *worker = argument;
  pthread_rwlock_rdlock(&gate);
  worker->work(worker, worker->argument);
  pthread_rwlock_unlock(&gate);
  worker->errand = NULL;
  sem_post(&worker->asked);
  return NULL;
}

static bool start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0)
    return false;
  bool started = pthread_attr_setstacksize(&attributes, STACK_BYTES) == 0 &&
                 pthread_create(thread, &attributes, run, argument) == 0;
  pthread_attr_destroy(&attributes);
  return started;
}

void worker_run(void (*work)(Worker *, void *), void *argument) {
  Worker worker = {.work = work, .argument = argument, .has_thread = true};
  sem_init(&worker.asked, 0, 0);
  sem_init(&worker.answered, 0, 0);
  // The worker uses the caller's frames, so the caller must outlive it.
  int cancel_state;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  pthread_t thread;
  if (start_thread(&thread, do_work, &worker)) {
    for (wait_for(&worker.asked); worker.errand; wait_for(&worker.asked)) {
      worker.errand(worker.errand_argument);
      sem_post(&worker.answered);
    }
    pthread_join(thread, NULL);
  } else {
    // A process that may have no more threads can still compile, on the stack that it has.
    worker.has_thread = false;
    do_work(&worker);
  }
  pthread_setcancelstate(cancel_state, NULL);
  sem_destroy(&worker.asked);
  sem_destroy(&worker.answered);
}

void worker_pause(void) {
  pthread_rwlock_unlock(&gate);
  pthread_rwlock_rdlock(&gate);
}

static int threads_wanted(void) {
  const char *text = getenv("TESSEL_THREADS");
  char *end = NULL;
  long count = text ? strtol(text, &end, 10) : 0;
  cpu_set_t processors;
  if (count < 1 || *end)
    count = sched_getaffinity(0, sizeof processors, &processors) == 0 ? CPU_COUNT(&processors) : 1;
  return count < MOST_THREADS ? (int)count : MOST_THREADS;
}

typedef struct {
  void (*work)(void *);
  void *argument;
} Share;

static void *do_share(void *argument) {
  const Share *share = argument;
  pthread_rwlock_rdlock(&gate);
  share->work(share->argument);
  pthread_rwlock_unlock(&gate);
  return NULL;
}

void worker_spread(void (*work)(void *), void *argument, int most) {
  Share share = {work, argument};
  pthread_t threads[MOST_THREADS];
  int wanted = threads_wanted(), started = 0;
  while (started + 1 < wanted && started + 1 < most && start_thread(&threads[started], do_share, &share))
    started++;
  work(argument);
  // The others may be paused for a fork, which would then wait for this thread as this one waits for them.
  pthread_rwlock_unlock(&gate);
  while (started > 0)
    pthread_join(threads[--started], NULL);
  pthread_rwlock_rdlock(&gate);
}

void worker_ask_caller(Worker *worker, void (*errand)(void *), void *argument) {
  pthread_rwlock_unlock(&gate);
  if (worker->has_thread) {
    worker->errand = errand;
    worker->errand_argument = argument;
    sem_post(&worker->asked);
    wait_for(&worker->answered);
  } else {
    errand(argument);
  }
  pthread_rwlock_rdlock(&gate);
}
