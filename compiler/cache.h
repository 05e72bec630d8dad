// The disk cache of compiled modules. It never fails a compilation: whatever goes wrong is a miss.
//
// The cache adds this library's build to the key, which must hold all else that affects the result. Entries
// are written atomically and checked when read, so any number of processes and threads may share the folder.
// Beyond its limit, the entries least recently used are dropped.
#ifndef TESSEL_COMPILER_CACHE_H
#define TESSEL_COMPILER_CACHE_H

#include "tessel/runtime.h"

// The caller frees both. They are NULL for a miss.
typedef struct {
  tsl_module *module;
  char *warnings;
} CacheEntry;

CacheEntry cache_get(const char *key);
void cache_put(const char *key, const tsl_module *module, const char *warnings);

#endif
