// Whole files. Each function returns 0 or an errno value.
#ifndef TESSEL_RUNTIME_FILE_H
#define TESSEL_RUNTIME_FILE_H

#include <stddef.h>

// The name of a file that is still being written ends with this.
#define PARTIAL_SUFFIX ".partial"

// The caller frees `bytes`, which malloc gave. A zero byte follows them, uncounted.
int read_whole_file(const char *path, char **bytes, size_t *size);
// Writes beside `path` and renames, so a reader sees the old contents or the new, whatever happens.
int replace_file(const char *path, const void *bytes, size_t size);
// The same for a user's file: it follows symbolic links, and keeps and obeys permissions.
int replace_contents(const char *path, const void *bytes, size_t size);
// Creates a folder and its parents, where they are missing.
int make_folders(const char *path);

#endif
