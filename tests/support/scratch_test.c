#include "support/poll.h"
#include "support/scratch.h"
#include "support/text.h"
#include "tests/harness/harness.h"

#include <pthread.h>

enum { THREADS = 4, TASKS = 40 };

typedef struct {
  void (*work)(void *);
  void *argument;
} Share;

static void *do_share(void *argument) {
  const Share *share = argument;
  share->work(share->argument);
  return NULL;
}

static void spread(void (*work)(void *), void *argument, int most) {
  (void)most;
  Share share = {work, argument};
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    ck_assert_int_eq(pthread_create(&threads[i], NULL, do_share, &share), 0);
  for (int i = 0; i < THREADS; i++)
    pthread_join(threads[i], NULL);
}

// The earlier a task, the longer it takes to fail.
static void fail_from_seven(Context *own, int number, void *state) {
  (void)state;
  for (int i = 0; number >= 7 && i < 200000 / (number - 6); i++)
    allocate(own, 1);
  if (number >= 7)
    fail(own, (Place){0}, "task %d", number);
}

static void run_failing_tasks(Context *scratch, void *argument) {
  run_tasks(scratch, TASKS, fail_from_seven, argument);
}

static void nest_failing_tasks(Context *context, void *argument) {
  with_scratch(context, run_failing_tasks, argument);
}

TEST_EACH(the_first_failure_outlives_its_context, 2) {
  Context *context = context_create();
  context_spread_by(context, _i ? spread : NULL);
  ck_assert_int_eq(context_try(context, nest_failing_tasks, NULL), OUTCOME_USER_ERROR);
  ck_assert_int_eq(error_count(context), 1);
  ck_assert_str_eq(diagnostics_text(context, false), "tslc: error: task 7\n");
  context_destroy(context);
}

static void note_release(void *is_released) {
  *(bool *)is_released = true;
}

typedef struct {
  Context *parent;
  bool is_released;
} Exhaustion;

static void exhaust_parent(Context *scratch, void *argument) {
  Exhaustion *exhaustion = argument;
  context_on_destroy(scratch, note_release, &exhaustion->is_released);
  allocate(exhaustion->parent, SIZE_MAX);
}

static void nest_exhaustion(Context *context, void *argument) {
  with_scratch(context, exhaust_parent, argument);
}

TEST(a_scratch_context_is_freed_when_its_parent_unwinds) {
  Exhaustion exhaustion = {context_create(), false};
  ck_assert_int_eq(context_try(exhaustion.parent, nest_exhaustion, &exhaustion), OUTCOME_OUT_OF_MEMORY);
  ck_assert(exhaustion.is_released);
  context_destroy(exhaustion.parent);
}

static bool always(void *state) {
  (void)state;
  return true;
}

static void never_end(Context *own, int number, void *state) {
  (void)number, (void)state;
  for (;;)
    context_poll(own);
}

static void run_endless_tasks(Context *context, void *argument) {
  run_tasks(context, TASKS, never_end, argument);
}

TEST(tasks_are_interrupted_with_their_parent) {
  Context *context = context_create();
  context_spread_by(context, spread);
  context_watch(context, always, NULL);
  ck_assert_int_eq(context_try(context, run_endless_tasks, NULL), OUTCOME_OUT_OF_MEMORY);
  context_destroy(context);
}
