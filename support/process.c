#include "support/process.h"

#include "support/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define OUTPUT_LIMIT 4000

static _Noreturn void fail_with_errno(Context *context, const char *action, const char *subject,
                                      int failure) {
  char cause[128];
  fail(context, (Place){0}, "cannot %s %s: %s", action, subject, strerror_r(failure, cause, sizeof cause));
}

static int spawn_into(const char *const *words, int output, pid_t *child) {
  posix_spawn_file_actions_t actions;
  int failure = posix_spawn_file_actions_init(&actions);
  if (failure)
    return failure;
  failure = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  if (!failure)
    failure = posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  if (!failure)
    failure = posix_spawnp(child, words[0], &actions, NULL, (char *const *)words, environ);
  posix_spawn_file_actions_destroy(&actions);
  return failure;
}

// Keeps the start, and reads the rest only so that the program is not blocked. Returns the length kept.
static int drain(int descriptor, char *kept) {
  size_t length = 0;
  char rest[4096];
  for (;;) {
    bool full = length == OUTPUT_LIMIT;
    ssize_t count = read(descriptor, full ? rest : kept + length, full ? sizeof rest : OUTPUT_LIMIT - length);
    if (count == 0 || (count < 0 && errno != EINTR))
      break;
    length += !full && count > 0 ? (size_t)count : 0;
  }
  return (int)length - (length > 0 && kept[length - 1] == '\n');
}

void run_program(Context *context, const char *const *words) {
  int ends[2], status = 0;
  if (pipe2(ends, O_CLOEXEC) != 0)
    fail_with_errno(context, "run", words[0], errno);
  pid_t child = 0;
  char output[OUTPUT_LIMIT];
  int failure = spawn_into(words, ends[1], &child);
  close(ends[1]);
  int length = drain(ends[0], output);
  close(ends[0]);
  while (!failure && waitpid(child, &status, 0) < 0)
    failure = errno == EINTR ? 0 : errno;
  if (failure)
    fail_with_errno(context, "run", words[0], failure);
  if (!WIFEXITED(status) || WEXITSTATUS(status) != 0)
    fail(context, (Place){0}, "%s failed%s%.*s", words[0], length ? ":\n" : "", length, output);
}

static void remove_scratch(void *path) {
  DIR *folder = opendir(path);
  if (folder) {
    for (const struct dirent *item = readdir(folder); item; item = readdir(folder))
      unlinkat(dirfd(folder), item->d_name, 0);
    closedir(folder);
  }
  rmdir(path);
}

const char *scratch_folder(Context *context) {
  const char *parent = getenv("TMPDIR");
  if (!parent || !parent[0])
    parent = "/tmp";
  char *path = (char *)format_string(context, "%s/tessel-XXXXXX", parent);
  if (!mkdtemp(path))
    fail_with_errno(context, "make a temporary folder in", parent, errno);
  context_on_destroy(context, remove_scratch, path);
  return path;
}
