#include "support/scratch.h"

#include "support/context_private.h"

#include <stdatomic.h>

static Context *create_child(Context *parent) {
  Context *child = context_create();
  if (!child)
    context_unwind(parent, OUTCOME_OUT_OF_MEMORY);
  child->should_stop = parent->should_stop;
  child->watcher = parent->watcher;
  child->steps = parent->steps;
  child->spread = parent->spread;
  return child;
}

typedef struct {
  Context *scratch;
  void (*work)(Context *, void *);
  void *argument;
} Errand;

// The work may unwind either context, so it runs under a handler of each.
static void run_errand(Context *parent, void *argument) {
  const Errand *errand = argument;
  Outcome outcome = context_try(errand->scratch, errand->work, errand->argument);
  if (outcome != OUTCOME_OK)
    context_unwind(parent, outcome);
}

void with_scratch(Context *parent, void (*work)(Context *scratch, void *argument), void *argument) {
  Errand errand = {create_child(parent), work, argument};
  Outcome outcome = context_try(parent, run_errand, &errand);
  // So that many short errands are polled as one long one would be.
  parent->steps = errand.scratch->steps;
  context_take_diagnostics(parent, errand.scratch);
  context_destroy(errand.scratch);
  if (outcome != OUTCOME_OK)
    context_unwind(parent, outcome);
}

typedef struct Tasks Tasks;

typedef struct {
  const Tasks *all;
  Context *context;
  Outcome outcome;
} Task;

struct Tasks {
  Task *items;
  int count;
  void (*run)(Context *, int, void *);
  void *state;
  atomic_int next;
  atomic_bool has_failed;
};

static void destroy_tasks(void *resource) {
  const Tasks *tasks = resource;
  for (int i = 0; i < tasks->count; i++)
    context_destroy(tasks->items[i].context);
}

static void run_task(Context *context, void *argument) {
  const Task *task = argument;
  task->all->run(context, (int)(task - task->all->items), task->all->state);
}

// Tasks are taken in order, so all before one that fails are finished too.
static void take_tasks(void *argument) {
  Tasks *tasks = argument;
  while (!tasks->has_failed) {
    int number = tasks->next++;
    if (number >= tasks->count)
      return;
    Task *task = &tasks->items[number];
    task->outcome = context_try(task->context, run_task, task);
    if (task->outcome != OUTCOME_OK)
      tasks->has_failed = true;
  }
}

void run_tasks(Context *parent, int count, void (*task)(Context *own, int number, void *state), void *state) {
  Tasks *tasks = NEW(parent, Tasks);
  *tasks = (Tasks){NEW_ARRAY(parent, Task, count), count, task, .state = state};
  context_on_destroy(parent, destroy_tasks, tasks);
  for (int i = 0; i < count; i++)
    tasks->items[i] = (Task){tasks, create_child(parent), OUTCOME_OK};
  if (parent->spread)
    parent->spread(take_tasks, tasks, count);
  else
    take_tasks(tasks);
  for (int i = 0; i < count; i++) {
    context_take_diagnostics(parent, tasks->items[i].context);
    if (tasks->items[i].outcome != OUTCOME_OK)
      context_unwind(parent, tasks->items[i].outcome);
  }
}

void context_spread_by(Context *context, Spreader spread) {
  context->spread = spread;
}
