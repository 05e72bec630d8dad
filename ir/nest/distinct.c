// A result makes two journeys. Its thread copies it out of the context that it was found in, so that all else
// there can be freed at once. When all threads are done, it is copied for each nest in the order of the list,
// so that the ids of expressions do not depend on which thread finished first.
#include "ir/nest/distinct.h"

#include "support/scratch.h"

typedef struct {
  const Finder *finder;
  const Closed *first;
  int position;
  // In the task's own context.
  const Closed *kept;
  void *found;
  Exprs assumed;
  const void *earlier;
} Distinct;

static void find_in(Context *scratch, void *argument) {
  Distinct *distinct = argument;
  const Finder *finder = distinct->finder;
  const Closed *opened = closed_open(scratch, distinct->first);
  const void *found = finder->find(opened, distinct->position, finder->state);
  Translation translation = translation_between(opened, distinct->kept);
  distinct->found = finder->translate(&translation, found, NULL);
  distinct->assumed = translate_exprs(&translation, opened->setting.memory->guard);
}

static void find_one(Context *own, int number, void *state) {
  Distinct *distinct = ((Distinct **)state)[number];
  distinct->kept = closed_open(own, distinct->first);
  with_scratch(own, find_in, distinct);
}

static void *bring_back(Distinct *distinct, const Closed *nest) {
  Translation translation = translation_between(distinct->kept, nest);
  void *image = distinct->finder->translate(&translation, distinct->found, distinct->earlier);
  distinct->earlier = image;
  Exprs assumed = translate_exprs(&translation, distinct->assumed);
  EACH (condition, assumed)
    memory_assume(nest->setting.memory, *condition);
  return image;
}

typedef struct {
  Finder finder;
  int count;
  void **results;
} NestList;

static void find_all(Context *scratch, void *argument) {
  const NestList *list = argument;
  Table known = {0};
  VECTOR(Distinct *) distinct = {0};
  const Closed **nests = NEW_ARRAY(scratch, const Closed *, list->count);
  Distinct **kinds = NEW_ARRAY(scratch, Distinct *, list->count);
  for (int i = 0; i < list->count; i++) {
    nests[i] = list->finder.close(scratch, i, list->finder.state);
    void **slot = key_slot(scratch, &known, nests[i]);
    if (!*slot) {
      PUSH(scratch, distinct, NEW(scratch, Distinct));
      *LAST(distinct) = (Distinct){&list->finder, nests[i], .position = i};
      *slot = LAST(distinct);
    }
    kinds[i] = *slot;
  }
  run_tasks(scratch, distinct.count, find_one, distinct.items);
  for (int i = 0; i < list->count; i++)
    list->results[i] = bring_back(kinds[i], nests[i]);
}

void **find_once_for_each(Context *context, int count, Finder finder) {
  NestList list = {finder, count, NEW_ARRAY(context, void *, count)};
  with_scratch(context, find_all, &list);
  return list.results;
}
