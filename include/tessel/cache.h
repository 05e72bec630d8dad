// The disk cache that tsl_compile reads and writes. All of it is in libtessel.
//
// Its folder is $TESSEL_CACHE_DIR, else $XDG_CACHE_HOME/tessel, else ~/.cache/tessel; an empty
// TESSEL_CACHE_DIR turns it off. It keeps to $TESSEL_CACHE_MB megabytes, by default 1024.
#ifndef TESSEL_CACHE_H
#define TESSEL_CACHE_H

#include "tessel/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tsl_cache_info {
  char folder[4096]; // empty if the cache is off
  uint64_t entries, bytes, limit_bytes;
} tsl_cache_info;

TSL_API tsl_status tsl_cache_inspect(tsl_cache_info *info, tsl_error *error);
// Removes the entries, and nothing else in the folder. It is safe while others use the cache.
TSL_API tsl_status tsl_cache_clear(tsl_error *error);

#ifdef __cplusplus
}
#endif

#endif
