// What it takes to replace a file and keep all but its contents.
#ifndef TESSEL_SUPPORT_PATH_H
#define TESSEL_SUPPORT_PATH_H

#include <limits.h>
#include <sys/stat.h>

// The absolute path, with no links, of the file that writing to `path` would reach. The file need not exist.
// Returns 0 or an errno value.
int resolve_path(const char *path, char resolved[PATH_MAX]);
// Readies a new file to take the place of the one at `path`, whose status is `old`. Returns 0 or an errno
// value: a file that is protected from writing is not to be replaced either.
int inherit_permissions(int descriptor, const char *path, const struct stat *old);

#endif
