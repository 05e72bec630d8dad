// Whole files in and out. Failures unwind with a message that names the file.
#ifndef TESSEL_CLI_FILE_H
#define TESSEL_CLI_FILE_H

#include "support/text.h"

typedef struct {
  const unsigned char *data;
  size_t size;
} Bytes;

// A zero byte follows the contents. Pipes work too.
Bytes read_file(Context *context, const char *path);
// The same without the zero byte, but only the parts that are touched are read.
Bytes map_file(Context *context, const char *path);

// A file that appears whole or not at all. Until it is committed it has a temporary name, which is removed
// with the context. So several files can be written first and committed together.
typedef struct PendingFile PendingFile;

PendingFile *pending_open(Context *context, const char *path);
void pending_write(Context *context, PendingFile *file, const void *data, size_t size);
void pending_commit(Context *context, PendingFile *file);
// Fails as pending_open would, and leaves nothing behind.
void check_writable(Context *context, const char *path);

// All three steps at once. A NULL path, or "-", means standard output.
void write_file(Context *context, const char *path, const void *data, size_t size);

// Standard output, by any name, or a device or a pipe: what is written to but never replaced.
bool is_written_in_place(const char *path);
// Whether two paths lead to one file, which need not exist yet.
bool is_same_file(const char *first, const char *second);
// The absolute path, with no links, that writing to `path` reaches.
const char *file_target(Context *context, const char *path);
// Waits for other processes that hold this lock, and keeps it as long as the context lives.
void lock_folder(Context *context, const char *path);

bool ends_with(const char *text, const char *suffix);

#endif
