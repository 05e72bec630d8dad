// tslc cache [show|clear]
#include "tessel/cache.h"
#include "cli/command.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static double megabytes(uint64_t bytes) {
  return (double)bytes / (1 << 20);
}

void command_cache(Invocation *call) {
  Words words = call->flags.files;
  const char *action = words.count > 0 ? words.items[0] : "show";
  if (words.count > 1 || (strcmp(action, "show") != 0 && strcmp(action, "clear") != 0))
    usage_error(call, "cache takes 'show' or 'clear', not '%s'", LAST(words));
  tsl_cache_info info;
  tsl_error error;
  check(call, tsl_cache_inspect(&info, &error), &error);
  if (!info.folder[0]) {
    printf("the cache is off; set TESSEL_CACHE_DIR to a folder to use it\n");
  } else if (strcmp(action, "clear") == 0) {
    check(call, tsl_cache_clear(&error), &error);
    printf("removed %" PRIu64 " %s (%.1f MB) from %s\n", info.entries,
           info.entries == 1 ? "entry" : "entries", megabytes(info.bytes), info.folder);
  } else {
    printf("folder:  %s\nentries: %" PRIu64 "\nsize:    %.1f MB of at most %.0f MB\n", info.folder,
           info.entries, megabytes(info.bytes), megabytes(info.limit_bytes));
  }
}
