#include "support/path.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_LINKS = 40 };

// Resolves all but the last name.
static int resolve_folder(const char *path, char resolved[PATH_MAX]) {
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
  char folder[PATH_MAX];
  if (snprintf(folder, sizeof folder, "%.*s.", (int)(name - path), path) >= PATH_MAX)
    return ENAMETOOLONG;
  if (!realpath(folder, resolved))
    return errno;
  size_t length = resolved[1] ? strlen(resolved) : 0, room = PATH_MAX - length;
  return (size_t)snprintf(resolved + length, room, "/%s", name) < room ? 0 : ENAMETOOLONG;
}

// Not realpath alone, which fails on a link to a file that is yet to be made.
int resolve_path(const char *path, char resolved[PATH_MAX]) {
  char link[PATH_MAX], next[2 * PATH_MAX];
  for (int step = 0; step < MOST_LINKS; step++, path = next) {
    int failure = resolve_folder(path, resolved);
    ssize_t length = failure ? -1 : readlink(resolved, link, sizeof link);
    if (length < 0)
      return failure;
    int kept = link[0] == '/' ? 0 : (int)(strrchr(resolved, '/') + 1 - resolved);
    (void)snprintf(next, sizeof next, "%.*s%.*s", kept, resolved, (int)length, link);
  }
  return ELOOP;
}

int inherit_permissions(int descriptor, const char *path, const struct stat *old) {
  if (access(path, W_OK) != 0)
    return errno;
  if (!(old->st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)))
    return EACCES;
  // Only the superuser may give a file away, and some file systems keep no owners or modes.
  if (fchown(descriptor, old->st_uid, old->st_gid) != 0)
    (void)!fchown(descriptor, (uid_t)-1, old->st_gid);
  (void)fchmod(descriptor, old->st_mode & 0777);
  return 0;
}
