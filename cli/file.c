#include "cli/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct PendingFile {
  const char *path;      // as the user wrote it
  const char *target;    // with links followed
  const char *temporary; // NULL once committed, and for what is written in place
  int descriptor;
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
}

static const char *follow_links(Context *context, const char *path) {
  char *resolved = realpath(path, NULL);
  if (!resolved)
    return path;
  context_on_destroy(context, free, resolved);
  return resolved;
}

static void open_temporary(Context *context, PendingFile *file) {
  file->target = follow_links(context, file->path);
  const char *slash = strrchr(file->target, '/');
  int folder_length = slash ? (int)(slash - file->target) + 1 : 0;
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

PendingFile *pending_open(Context *context, const char *path) {
  PendingFile *file = NEW(context, PendingFile);
  *file = (PendingFile){.path = path, .descriptor = -1};
  context_on_destroy(context, discard, file);
  struct stat status;
  bool exists = path && !stat(path, &status);
  if (!path || !strcmp(path, "-")) {
    fflush(stdout);
    file->path = "standard output";
    file->descriptor = dup(STDOUT_FILENO);
  } else if (exists && !S_ISREG(status.st_mode)) {
    // A rename would replace /dev/null or a pipe, where the user means to write to it.
    file->descriptor = open(path, O_WRONLY | O_CLOEXEC);
  } else {
    open_temporary(context, file);
    if (exists && file->descriptor >= 0)
      fchmod(file->descriptor, status.st_mode & 0777);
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
  int descriptor = file->descriptor;
  file->descriptor = -1;
  if (close(descriptor) || (file->temporary && rename(file->temporary, file->target)))
    fail_on(context, "write", file->path);
  file->temporary = NULL;
}

void write_file(Context *context, const char *path, const void *data, size_t size) {
  PendingFile *file = pending_open(context, path);
  pending_write(context, file, data, size);
  pending_commit(context, file);
}
