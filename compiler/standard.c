#include "compiler/standard.h"

#include "support/text.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

const char *standard_folder(Context *context) {
  // The prefix as seen from a build folder or a wheel, from lib/, and from lib/x86_64-linux-gnu/.
  static const char *const prefixes[] = {".", "..", "../.."};
  char library[PATH_MAX], folder[PATH_MAX];
  Dl_info object;
  if (!dladdr((const void *)prefixes, &object) || !realpath(object.dli_fname, library))
    return NULL;
  int length = (int)(strrchr(library, '/') - library);
  for (int k = 0; k < COUNT_OF(prefixes); k++)
    if (realpath(format_string(context, "%.*s/%s/share/tessel", length, library, prefixes[k]), folder))
      return format_string(context, "%s", folder);
  return NULL;
}
