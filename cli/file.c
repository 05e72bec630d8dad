#include "cli/file.h"

#include "support/path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct PendingFile {
  const char *path;      // as the user wrote it
  const char *target;    // with links followed
  const char *temporary; // NULL once committed, and for what is written in place
  int descriptor;
  bool replaces;
};

bool ends_with(const char *text, const char *suffix) {
  size_t length = strlen(text), suffix_length = strlen(suffix);
  return length >= suffix_length && !strcmp(text + length - suffix_length, suffix);
}

static _Noreturn void fail_on(Context *context, const char *action, const char *path) {
  fail(context, (Place){0}, "cannot %s %s: %s", action, path, strerror(errno));
}

static void close_descriptor(void *resource) {
  int *descriptor = resource;
  if (*descriptor >= 0)
    close(*descriptor);
  *descriptor = -1;
}

static void unmap(void *resource) {
  Bytes *bytes = resource;
  munmap((void *)bytes->data, bytes->size);
}

Bytes map_file(Context *context, const char *path) {
  Bytes *bytes = NEW(context, Bytes);
  struct stat status;
  if (stat(path, &status) || !S_ISREG(status.st_mode))
    return read_file(context, path);
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  *bytes = (Bytes){mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0),
                   (size_t)status.st_size};
  close_descriptor(&descriptor);
  if (bytes->data == MAP_FAILED)
    return read_file(context, path);
  context_on_destroy(context, unmap, bytes);
  return *bytes;
}

Bytes read_file(Context *context, const char *path) {
  int *descriptor = NEW(context, int);
  *descriptor = open(path, O_RDONLY | O_CLOEXEC);
  context_on_destroy(context, close_descriptor, descriptor);
  struct stat status;
  if (*descriptor < 0 || fstat(*descriptor, &status))
    fail_on(context, "read", path);
  size_t size = 0, capacity = (size_t)status.st_size + 4096;
  unsigned char *data = allocate(context, capacity + 1);
  for (ssize_t count; (count = read(*descriptor, data + size, capacity - size)) != 0;) {
    if (count < 0 && errno != EINTR)
      fail_on(context, "read", path);
    size += count < 0 ? 0 : (size_t)count;
    if (size == capacity) {
      capacity *= 2;
      data = memcpy(allocate(context, capacity + 1), data, size);
    }
  }
  close_descriptor(descriptor);
  return (Bytes){data, size};
}

static void discard(void *resource) {
  PendingFile *file = resource;
  close_descriptor(&file->descriptor);
  if (file->temporary)
    unlink(file->temporary);
  file->temporary = NULL;
}

static bool is_same_inode(const struct stat *first, const struct stat *second) {
  return first->st_dev == second->st_dev && first->st_ino == second->st_ino;
}

bool is_same_file(const char *first, const char *second) {
  struct stat statuses[2];
  if (!stat(first, &statuses[0]) && !stat(second, &statuses[1]))
    return is_same_inode(&statuses[0], &statuses[1]);
  char targets[2][PATH_MAX];
  return !resolve_path(first, targets[0]) && !resolve_path(second, targets[1]) &&
         !strcmp(targets[0], targets[1]);
}

const char *file_target(Context *context, const char *path) {
  char target[PATH_MAX];
  errno = resolve_path(path, target);
  if (errno)
    fail_on(context, "write", path);
  return format_string(context, "%s", target);
}

// The descriptor that the path stands for, or -1. Under `>> log`, /dev/stdout leads to a file that must stay.
static int named_descriptor(const char *path) {
  if (!path || !strcmp(path, "-") || !strcmp(path, "/dev/stdout"))
    return STDOUT_FILENO;
  if (!strcmp(path, "/dev/stderr"))
    return STDERR_FILENO;
  static const char *const folders[] = {"/dev/fd/", "/proc/self/fd/"};
  for (int i = 0; i < COUNT_OF(folders); i++) {
    if (strncmp(path, folders[i], strlen(folders[i])) != 0)
      continue;
    char *end;
    long number = strtol(path + strlen(folders[i]), &end, 10);
    return *end || end == path + strlen(folders[i]) || number > INT_MAX ? -1 : (int)number;
  }
  return -1;
}

bool is_written_in_place(const char *path) {
  struct stat status;
  return named_descriptor(path) >= 0 || (!stat(path, &status) && !S_ISREG(status.st_mode));
}

// A file system that has no locks gives none.
void lock_folder(Context *context, const char *path) {
  int *descriptor = NEW(context, int);
  *descriptor = open(path, O_RDONLY | O_CLOEXEC);
  context_on_destroy(context, close_descriptor, descriptor);
  if (*descriptor >= 0)
    flock(*descriptor, LOCK_EX);
}

static void open_temporary(Context *context, PendingFile *file) {
  file->target = file_target(context, file->path);
  int folder_length = (int)(strrchr(file->target, '/') - file->target) + 1;
  for (int attempt = 0; file->descriptor < 0; attempt++) {
    const char *name =
        format_string(context, "%.*s.tslc-%d-%d", folder_length, file->target, (int)getpid(), attempt);
    file->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file->descriptor >= 0)
      file->temporary = name;
    else if (errno != EEXIST)
      return;
  }
}

static void take_over_permissions(Context *context, PendingFile *file) {
  struct stat old;
  file->replaces = file->descriptor >= 0 && !stat(file->target, &old);
  if (!file->replaces)
    return;
  errno = inherit_permissions(file->descriptor, file->target, &old);
  if (errno)
    fail_on(context, "write", file->path);
}

PendingFile *pending_open(Context *context, const char *path) {
  PendingFile *file = NEW(context, PendingFile);
  *file = (PendingFile){.path = path, .descriptor = -1};
  context_on_destroy(context, discard, file);
  if (named_descriptor(path) >= 0) {
    fflush(stdout);
    file->path = named_descriptor(path) == STDOUT_FILENO ? "standard output" : path;
    file->descriptor = dup(named_descriptor(path));
  } else if (is_written_in_place(path)) {
    file->descriptor = open(path, O_WRONLY | O_CLOEXEC);
  } else {
    open_temporary(context, file);
    take_over_permissions(context, file);
  }
  if (file->descriptor < 0)
    fail_on(context, "write", file->path);
  return file;
}

void pending_write(Context *context, PendingFile *file, const void *data, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t count = write(file->descriptor, (const char *)data + done, size - done);
    if (count < 0 && errno != EINTR)
      fail_on(context, "write", file->path);
    done += count < 0 ? 0 : (size_t)count;
  }
}

void pending_commit(Context *context, PendingFile *file) {
  // Or a crash of the machine could leave neither the old contents nor the new.
  if (file->replaces && fsync(file->descriptor) && errno != EINVAL)
    fail_on(context, "write", file->path);
  int descriptor = file->descriptor;
  file->descriptor = -1;
  if (close(descriptor) || (file->temporary && rename(file->temporary, file->target)))
    fail_on(context, "write", file->path);
  file->temporary = NULL;
}

void check_writable(Context *context, const char *path) {
  // A pipe's reader would take the closing for the end.
  struct stat status;
  if (path && (stat(path, &status) || !S_ISFIFO(status.st_mode)))
    discard(pending_open(context, path));
}

void write_file(Context *context, const char *path, const void *data, size_t size) {
  PendingFile *file = pending_open(context, path);
  pending_write(context, file, data, size);
  pending_commit(context, file);
}
