#include "cli/destinations.h"

#include "cli/claims.h"
#include "cli/location.h"
#include "cli/stored.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static Destination *destination_at(Invocation *call, Destinations *destinations, const char *path) {
  Context *context = call->context;
  EACH (destination, *destinations) {
    if (strcmp(destination->paths.items[0], path) != 0 && !is_same_file(destination->paths.items[0], path))
      continue;
    EACH (known, destination->paths)
      if (is_written_in_place(path) || !strcmp(file_target(context, *known), file_target(context, path)))
        return destination;
    PUSH(context, destination->paths, path);
    return destination;
  }
  claim_output(call, path, "an output");
  PUSH(context, *destinations, (Destination){0});
  PUSH(context, LAST(*destinations).paths, path);
  return &LAST(*destinations);
}

static bool is_taken(const Destination *destination, const char *tensor) {
  if (!tensor || !destination->tensors.count)
    return destination->arrays.count > 0 && !is_same_file(destination->paths.items[0], "/dev/null");
  EACH (name, destination->tensors)
    if (!strcmp(*name, tensor))
      return true;
  return false;
}

static Bytes old_contents(Context *context, const char *path) {
  return is_written_in_place(path) || access(path, F_OK) != 0 ? (Bytes){0} : map_file(context, path);
}

Destinations plan_destinations(Invocation *call, const Workload *workload) {
  Context *context = call->context;
  Destinations destinations = {0};
  EACH (pair, call->flags.outputs) {
    Array *array = workload->arrays[workload_find(call, workload, pair->name, true)];
    Location location = output_location(context, pair->value, pair->name);
    Destination *destination = destination_at(call, &destinations, location.path);
    if (is_taken(destination, location.tensor))
      usage_error(call, "--out names %s twice", pair->value);
    if (location.tensor && !destination->tensors.count)
      safetensors_check(context, location.path, old_contents(context, location.path));
    PUSH(context, destination->arrays, array);
    if (location.tensor)
      PUSH(context, destination->tensors, location.tensor);
  }
  return destinations;
}

static int compare_words(const void *left, const void *right) {
  return strcmp(*(const char *const *)left, *(const char *const *)right);
}

// Two commands that each add a tensor to one file must take turns, or one would drop the other's. The lock is
// on the folder, since the file is replaced; and all commands take their locks in one order.
static void wait_for_other_writers(Context *context, Destinations destinations) {
  Words folders = {0};
  EACH (destination, destinations) {
    if (!destination->tensors.count || is_written_in_place(destination->paths.items[0]))
      continue;
    const char *target = file_target(context, destination->paths.items[0]);
    PUSH(context, folders, format_string(context, "%.*s", (int)(strrchr(target, '/') + 1 - target), target));
  }
  if (folders.count > 1)
    qsort((void *)folders.items, (size_t)folders.count, sizeof *folders.items, compare_words);
  for (int i = 0; i < folders.count; i++)
    if (i == 0 || !is_same_file(folders.items[i - 1], folders.items[i]))
      lock_folder(context, folders.items[i]);
}

static PendingFile *write_destination(Context *context, const Destination *destination, const char *path) {
  PendingFile *file = pending_open(context, path);
  NamedArrays added = {destination->tensors.items, destination->arrays.items, destination->arrays.count};
  if (destination->tensors.count)
    safetensors_write(context, file, path, old_contents(context, path), added);
  else
    npy_write(context, file, destination->arrays.items[0]);
  return file;
}

void save_outputs(Context *context, Destinations destinations) {
  wait_for_other_writers(context, destinations);
  VECTOR(PendingFile *) files = {0};
  EACH (destination, destinations)
    EACH (path, destination->paths)
      PUSH(context, files, write_destination(context, destination, *path));
  EACH (file, files)
    pending_commit(context, *file);
}
