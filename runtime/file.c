#include "runtime/file.h"

#include "support/path.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

// Larger than any module, and stops a read of an endless device.
#define FILE_LIMIT ((size_t)1 << 31)

static int read_all(int descriptor, char **bytes, size_t *size) {
  size_t capacity = 0;
  for (;;) {
    if (*size + 1 >= capacity) {
      if (capacity >= FILE_LIMIT)
        return EFBIG;
      capacity = capacity ? 2 * capacity : 1 << 16;
      char *grown = realloc(*bytes, capacity);
      if (!grown)
        return ENOMEM;
      *bytes = grown;
    }
    ssize_t count = read(descriptor, *bytes + *size, capacity - 1 - *size);
    if (count < 0 && errno != EINTR)
      return errno;
    if (count == 0) {
      (*bytes)[*size] = '\0';
      return 0;
    }
    *size += count > 0 ? (size_t)count : 0;
  }
}

int read_whole_file(const char *path, char **bytes, size_t *size) {
  *bytes = NULL;
  *size = 0;
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0)
    return errno;
  int failure = read_all(descriptor, bytes, size);
  close(descriptor);
  if (failure) {
    free(*bytes);
    *bytes = NULL;
  }
  return failure;
}

static int write_and_close(int descriptor, const char *bytes, size_t size) {
  int failure = 0;
  for (size_t done = 0; done < size && !failure;) {
    ssize_t count = write(descriptor, bytes + done, size - done);
    if (count >= 0)
      done += (size_t)count;
    else if (errno != EINTR)
      failure = errno;
  }
  return close(descriptor) != 0 && !failure ? errno : failure;
}

// Not mkstemp, whose files ignore the umask and so cannot be read by others who share the folder.
static int create_partial(const char *path, char partial[PATH_MAX]) {
  for (int attempt = 0;; attempt++) {
    if (snprintf(partial, PATH_MAX, "%s.%d-%d" PARTIAL_SUFFIX, path, (int)getpid(), attempt) >= PATH_MAX) {
      errno = ENAMETOOLONG;
      return -1;
    }
    int descriptor = open(partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor >= 0 || errno != EEXIST)
      return descriptor;
  }
}

static int write_and_rename(const char *path, const void *bytes, size_t size, bool inherits) {
  // Renaming would replace a device or a pipe, where the caller means to write to it.
  struct stat facts;
  bool exists = stat(path, &facts) == 0, special = exists && !S_ISREG(facts.st_mode);
  char partial[PATH_MAX];
  int descriptor = special ? open(path, O_WRONLY | O_CLOEXEC) : create_partial(path, partial);
  if (descriptor < 0)
    return errno;
  if (special)
    return write_and_close(descriptor, bytes, size);
  int failure = exists && inherits ? inherit_permissions(descriptor, path, &facts) : 0;
  if (failure)
    close(descriptor);
  else
    failure = write_and_close(descriptor, bytes, size);
  if (!failure && rename(partial, path) != 0)
    failure = errno;
  if (failure)
    unlink(partial);
  return failure;
}

int replace_file(const char *path, const void *bytes, size_t size) {
  return write_and_rename(path, bytes, size, false);
}

int replace_contents(const char *path, const void *bytes, size_t size) {
  char target[PATH_MAX];
  // A link to a pipe, such as /dev/stdout, leads to no path.
  bool has_target = resolve_path(path, target) == 0 && (access(path, F_OK) != 0 || access(target, F_OK) == 0);
  return write_and_rename(has_target ? target : path, bytes, size, true);
}

int make_folders(const char *path) {
  char prefix[PATH_MAX];
  if (snprintf(prefix, sizeof prefix, "%s/", path) >= (int)sizeof prefix)
    return ENAMETOOLONG;
  for (char *end = prefix + 1; *end; end++) {
    if (*end != '/')
      continue;
    struct stat facts;
    *end = '\0';
    if (stat(prefix, &facts) != 0 && mkdir(prefix, 0777) != 0 && errno != EEXIST)
      return errno;
    *end = '/';
  }
  return 0;
}
