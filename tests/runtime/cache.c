// The disk cache, under crowds, kills, damage and disks that refuse.
#include "tests/runtime/mock.h"

#include "compiler/cache.h"
#include "runtime/file.h"
#include "support/process.h"
#include "tessel/cache.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static Context *context;
static const char *folder;
static tsl_module *module;

static void start(void) {
  context = context_create();
  folder = scratch_folder(context);
  setenv("TESSEL_CACHE_DIR", folder, 1);
  unsetenv("TESSEL_CACHE_MB");
  module = plain_module("op stored(X: f32[N]) -> (Y: f32[N]) { Y[i] = X[i] }");
}

static void finish(void) {
  tsl_module_free(module);
  context_destroy(context);
}

static bool hits(const char *key) {
  CacheEntry found = cache_get(key);
  bool right = found.module && strcmp(tsl_module_name(found.module), "stored") == 0;
  ck_assert(!right || strcmp(found.warnings, "0 slow\n") == 0);
  tsl_module_free(found.module);
  free(found.warnings);
  return right;
}

// How many files match, and the first of them.
static size_t find(const char *pattern, const char **first) {
  glob_t found = {0};
  glob(format_string(context, "%s/%s", folder, pattern), 0, NULL, &found);
  size_t count = found.gl_pathc;
  if (first && count > 0)
    *first = format_string(context, "%s", found.gl_pathv[0]);
  globfree(&found);
  return count;
}

static void make_old(const char *pattern) {
  const char *path = "";
  ck_assert_uint_eq(find(pattern, &path), 1);
  ck_assert_int_eq(utimensat(AT_FDCWD, path, (struct timespec[]){{1, 0}, {1, 0}}, 0), 0);
}

TEST(the_cache_keeps_counts_and_clears) {
  start();
  ck_assert(!hits("a"));
  cache_put("a", module, "0 slow\n");
  cache_put("b", module, "0 slow\n");
  ck_assert(hits("a") && hits("b") && !hits("c"));
  ck_assert_int_eq(replace_file(format_string(context, "%s/notes.txt", folder), "mine", 4), 0);
  tsl_cache_info info;
  ck_assert_int_eq(tsl_cache_inspect(&info, NULL), TSL_OK);
  ck_assert(info.entries == 2 && info.bytes > 0 && strcmp(info.folder, folder) == 0);
  ck_assert_int_eq(tsl_cache_clear(NULL), TSL_OK);
  ck_assert(!hits("a") && find("*", NULL) == 1);
  setenv("TESSEL_CACHE_DIR", "", 1);
  cache_put("a", module, "0 slow\n");
  ck_assert(!hits("a"));
  finish();
}

TEST(a_damaged_entry_is_a_miss_and_is_replaced) {
  start();
  cache_put("a", module, "0 slow\n");
  const char *path = "";
  char *bytes;
  size_t size;
  find("*", &path);
  ck_assert_int_eq(read_whole_file(path, &bytes, &size), 0);
  for (size_t k = 0; k < size; k += 7) {
    replace_file(path, bytes, k);
    ck_assert(!hits("a"));
    bytes[k] ^= 1;
    replace_file(path, bytes, size);
    ck_assert(!hits("a"));
    bytes[k] ^= 1;
  }
  cache_put("a", module, "0 slow\n");
  ck_assert(hits("a"));
  free(bytes);
  finish();
}

TEST(sixteen_processes_share_one_entry) {
  start();
  for (int k = 0; k < 16; k++) {
    if (fork() != 0)
      continue;
    bool always = true;
    for (int round = 0; round < 30; round++) {
      cache_put("a", module, "0 slow\n");
      always &= hits("a");
    }
    _exit(!always);
  }
  for (int k = 0, status; k < 16; k++)
    ck_assert(wait(&status) > 0 && status == 0);
  ck_assert_uint_eq(find("*", NULL), 1);
  finish();
}

// A limit on file size kills the writer in mid-write or, with the signal ignored, fails as a full disk does.
static int put_with_no_room(void (*on_signal)(int)) {
  if (fork() == 0) {
    (void)signal(SIGXFSZ, on_signal);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100});
    cache_put("a", module, "0 slow\n");
    _exit(0);
  }
  int status;
  wait(&status);
  return status;
}

TEST(a_full_disk_or_a_kill_loses_nothing) {
  start();
  cache_put("a", module, "0 slow\n");
  ck_assert_int_eq(put_with_no_room(SIG_IGN), 0);
  ck_assert(hits("a") && find("*", NULL) == 1);
  ck_assert_int_eq(WTERMSIG(put_with_no_room(SIG_DFL)), SIGXFSZ);
  ck_assert(hits("a"));
  make_old("*.partial");
  cache_put("b", module, "0 slow\n");
  ck_assert_uint_eq(find("*.partial", NULL), 0);
  finish();
}

TEST(a_read_only_cache_still_serves) {
  start();
  cache_put("a", module, "0 slow\n");
  chmod(folder, 0555);
  if (fork() == 0) {
    // Permissions do not hold for root.
    if (geteuid() == 0 && setuid(65534) != 0)
      _exit(2);
    cache_put("b", module, "0 slow\n");
    _exit(!hits("a") || hits("b") || tsl_cache_clear(NULL) != TSL_ERROR_FILE);
  }
  int status;
  wait(&status);
  chmod(folder, 0700);
  finish();
  if (WEXITSTATUS(status) == 2)
    SKIP("root cannot become another user here");
  ck_assert_int_eq(status, 0);
}

TEST(the_entry_least_recently_used_goes_first) {
  start();
  setenv("TESSEL_CACHE_MB", "1", 1);
  const char *keys[3];
  for (int k = 0; k < 3; k++)
    keys[k] = format_string(context, "%400000d", k);
  cache_put(keys[0], module, "0 slow\n");
  make_old("*");
  cache_put(keys[1], module, "0 slow\n");
  cache_put(keys[2], module, "0 slow\n");
  ck_assert(!hits(keys[0]) && hits(keys[1]) && hits(keys[2]));
  finish();
}
