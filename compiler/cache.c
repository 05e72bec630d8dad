// An entry is a file that holds its whole key, a zero byte, a checksum and the text of its warnings, a zero
// byte, and a module. Its name is only a hash of the key, so two keys that collide cost a miss and never a
// wrong answer. The module has a checksum of its own.
#include "compiler/cache.h"

#include "compiler/identity.h"
#include "runtime/file.h"
#include "runtime/report.h"
#include "support/hash.h"
#include "support/text.h"
#include "support/vector.h"
#include "tessel/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define ENTRY_SUFFIX ".tslcache"
#define HASH_DIGITS 16
#define DEFAULT_MEGABYTES 1024
// A partial file this old has lost its writer.
#define ABANDONED_SECONDS 3600

typedef struct {
  const char *path;
  uint64_t bytes;
  struct timespec used;
  bool partial;
} CacheFile;
typedef VECTOR(CacheFile) CacheFiles;

// One visit to the cache. Each function that takes it as `state` runs under with_cache.
typedef struct {
  const char *folder;
  const char *key;
  const tsl_module *stored;
  const char *warnings;
  CacheEntry found;
  tsl_cache_info *info;
  int failure; // an errno value
} CacheVisit;

// Returns false if the cache is off.
static bool find_folder(char *folder, size_t capacity) {
  const char *chosen = getenv("TESSEL_CACHE_DIR"), *standard = getenv("XDG_CACHE_HOME"),
             *home = getenv("HOME");
  int length = 0;
  if (chosen)
    length = snprintf(folder, capacity, "%s", chosen);
  else if (standard && standard[0] == '/')
    length = snprintf(folder, capacity, "%s/tessel", standard);
  else if (home && home[0])
    length = snprintf(folder, capacity, "%s/.cache/tessel", home);
  if (length > 0 && (size_t)length < capacity)
    return true;
  folder[0] = '\0';
  return false;
}

static uint64_t limit_bytes(void) {
  const char *text = getenv("TESSEL_CACHE_MB");
  char *end = NULL;
  uint64_t megabytes = text ? strtoull(text, &end, 10) : 0;
  return (text && end != text && !*end && megabytes <= UINT32_MAX ? megabytes : DEFAULT_MEGABYTES) << 20;
}

static void with_cache(void (*work)(Context *, void *), CacheVisit *visit) {
  char folder[sizeof visit->info->folder];
  if (!find_folder(folder, sizeof folder))
    return;
  visit->folder = folder;
  Context *context = context_create();
  if (!context || context_try(context, work, visit) != OUTCOME_OK)
    visit->failure = ENOMEM;
  if (context)
    context_destroy(context);
  visit->folder = NULL;
}

// Returns NULL if this build cannot be told from others.
static const char *whole_key(Context *context, const char *key) {
  char identity[IDENTITY_BYTES];
  return compiler_identity(identity) ? format_string(context, "tessel cache 1 %s\n%s", identity, key) : NULL;
}

static const char *entry_path(Context *context, const char *folder, const char *key) {
  uint64_t hash = hash_bytes(key, strlen(key));
  return format_string(context, "%s/%0*" PRIx64 ENTRY_SUFFIX, folder, HASH_DIGITS, hash);
}

static bool is_entry_name(const char *name, bool *partial) {
  size_t stem = HASH_DIGITS + strlen(ENTRY_SUFFIX);
  if (strspn(name, "0123456789abcdef") != HASH_DIGITS ||
      strncmp(name + HASH_DIGITS, ENTRY_SUFFIX, strlen(ENTRY_SUFFIX)) != 0)
    return false;
  *partial = name[stem] != '\0';
  return !*partial || strstr(name + stem, PARTIAL_SUFFIX) != NULL;
}

static void close_folder(void *folder) {
  closedir(folder);
}

static CacheFiles list_files(Context *context, CacheVisit *visit) {
  CacheFiles files = {0};
  DIR *folder = opendir(visit->folder);
  if (!folder) {
    visit->failure = errno == ENOENT ? 0 : errno;
    return files;
  }
  context_on_destroy(context, close_folder, folder);
  for (const struct dirent *item = readdir(folder); item; item = readdir(folder)) {
    struct stat facts;
    bool partial;
    if (is_entry_name(item->d_name, &partial) && fstatat(dirfd(folder), item->d_name, &facts, 0) == 0)
      PUSH(context, files,
           (CacheFile){format_string(context, "%s/%s", visit->folder, item->d_name), (uint64_t)facts.st_size,
                       facts.st_mtim, partial});
  }
  return files;
}

static int newest_first(const void *left, const void *right) {
  struct timespec a = ((const CacheFile *)left)->used, b = ((const CacheFile *)right)->used;
  if (a.tv_sec != b.tv_sec)
    return a.tv_sec < b.tv_sec ? 1 : -1;
  return (a.tv_nsec < b.tv_nsec) - (a.tv_nsec > b.tv_nsec);
}

static void trim(Context *context, CacheVisit *visit) {
  CacheFiles files = list_files(context, visit);
  if (files.count > 0)
    qsort(files.items, (size_t)files.count, sizeof *files.items, newest_first);
  uint64_t total = 0, limit = limit_bytes();
  EACH (file, files) {
    total += file->partial ? 0 : file->bytes;
    if (file->partial ? time(NULL) - file->used.tv_sec > ABANDONED_SECONDS : total > limit)
      unlink(file->path);
  }
}

// What follows the key.
static CacheEntry parse_entry(const char *bytes, size_t size) {
  size_t length = strnlen(bytes, size);
  if (length < HASH_DIGITS || length >= size)
    return (CacheEntry){0};
  char checksum[HASH_DIGITS + 1];
  snprintf(checksum, sizeof checksum, "%016" PRIx64, hash_bytes(bytes + HASH_DIGITS, length - HASH_DIGITS));
  CacheEntry entry = {.warnings = memcmp(checksum, bytes, HASH_DIGITS) ? NULL : strdup(bytes + HASH_DIGITS)};
  if (entry.warnings && tsl_module_load(bytes + length + 1, size - length - 1, &entry.module, NULL) == TSL_OK)
    return entry;
  free(entry.warnings);
  return (CacheEntry){0};
}

static void get_entry(Context *context, void *state) {
  CacheVisit *visit = state;
  const char *key = whole_key(context, visit->key);
  if (!key)
    return;
  const char *path = entry_path(context, visit->folder, key);
  char *bytes;
  size_t size, key_size = strlen(key) + 1;
  if (read_whole_file(path, &bytes, &size) != 0)
    return;
  if (size > key_size && memcmp(bytes, key, key_size) == 0)
    visit->found = parse_entry(bytes + key_size, size - key_size);
  if (visit->found.module)
    utimensat(AT_FDCWD, path, NULL, 0);
  free(bytes);
}

static void put_entry(Context *context, void *state) {
  CacheVisit *visit = state;
  const char *key = whole_key(context, visit->key);
  if (!key || make_folders(visit->folder) != 0)
    return;
  size_t size;
  const char *bytes = tsl_module_bytes(visit->stored, &size);
  Text entry = {.context = context};
  text_append(&entry, key, strlen(key) + 1);
  text_print(&entry, "%016" PRIx64, hash_bytes(visit->warnings, strlen(visit->warnings)));
  text_append(&entry, visit->warnings, strlen(visit->warnings) + 1);
  text_append(&entry, bytes, size);
  (void)replace_file(entry_path(context, visit->folder, key), entry.bytes, entry.length);
  trim(context, visit);
}

static void inspect_entries(Context *context, void *state) {
  CacheVisit *visit = state;
  CacheFiles files = list_files(context, visit);
  EACH (file, files) {
    visit->info->entries += !file->partial;
    visit->info->bytes += file->bytes;
  }
}

static void remove_entries(Context *context, void *state) {
  CacheVisit *visit = state;
  CacheFiles files = list_files(context, visit);
  EACH (file, files)
    if (unlink(file->path) != 0 && errno != ENOENT)
      visit->failure = errno;
}

CacheEntry cache_get(const char *key) {
  CacheVisit visit = {.key = key};
  with_cache(get_entry, &visit);
  return visit.found;
}

void cache_put(const char *key, const tsl_module *module, const char *warnings) {
  CacheVisit visit = {.key = key, .stored = module, .warnings = warnings};
  with_cache(put_entry, &visit);
}

static tsl_status report_visit(const CacheVisit *visit, const char *action, tsl_error *error) {
  if (!visit->failure)
    return TSL_OK;
  char folder[sizeof visit->info->folder], cause[128];
  find_folder(folder, sizeof folder);
  return REFUSE(error, TSL_ERROR_FILE, "cannot %s the cache in %s: %s", action, folder,
                strerror_r(visit->failure, cause, sizeof cause));
}

tsl_status tsl_cache_inspect(tsl_cache_info *info, tsl_error *error) {
  *info = (tsl_cache_info){.limit_bytes = limit_bytes()};
  find_folder(info->folder, sizeof info->folder);
  CacheVisit visit = {.info = info};
  with_cache(inspect_entries, &visit);
  return report_visit(&visit, "read", error);
}

tsl_status tsl_cache_clear(tsl_error *error) {
  CacheVisit visit = {0};
  with_cache(remove_entries, &visit);
  return report_visit(&visit, "clear", error);
}
