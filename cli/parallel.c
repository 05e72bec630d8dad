#include "cli/parallel.h"

#include "support/context.h"
#include "support/number.h"

#include <pthread.h>
#include <sched.h>

// A shorter one is done before a thread would have started.
#define SHORTEST_SLICE (1 << 18)

typedef struct {
  void (*work)(void *, Slice);
  void *state;
  Slice slice;
  pthread_t thread;
  bool has_thread;
} SliceTask;

int usable_processors(void) {
  cpu_set_t processors;
  return sched_getaffinity(0, sizeof processors, &processors)
             ? 1
             : (int)smaller(CPU_COUNT(&processors), MOST_SLICES);
}

static void *run_task(void *argument) {
  const SliceTask *task = argument;
  task->work(task->state, task->slice);
  return NULL;
}

int for_each_slice(int64_t first, int64_t end, void (*work)(void *, Slice), void *state) {
  int64_t length = larger(ceil_divide(end - first, MOST_SLICES), SHORTEST_SLICE);
  SliceTask tasks[MOST_SLICES];
  int count = 0;
  for (; first < end; first += length, count++) {
    SliceTask *task = &tasks[count];
    *task = (SliceTask){work, state, .slice = {count, first, smaller(first + length, end)}};
    task->has_thread = task->slice.end < end && !pthread_create(&task->thread, NULL, run_task, task);
    if (!task->has_thread)
      run_task(task);
  }
  for (int i = 0; i < count; i++)
    if (tasks[i].has_thread)
      pthread_join(tasks[i].thread, NULL);
  return count;
}
