#include "tests/harness/harness.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Only a hang should reach this, even under sanitizers on a busy machine.
#define TIMEOUT_SECONDS 300

static RegisteredTest *first_test, **next_test = &first_test;

void register_test(RegisteredTest *entry) {
  *next_test = entry;
  next_test = &entry->next;
}

void report_skip(const char *test, const char *reason) {
  printf("skipped %s: %s\n", test, reason);
  fflush(stdout);
}

const char *source_folder(void) {
  return SOURCE_FOLDER;
}

const char *build_folder(void) {
  return BUILD_FOLDER;
}

static bool is_selected(const TTest *test, int count, char **words) {
  for (int i = 0; i < count; i++)
    if (strstr(test->name, words[i]) || strstr(test->file, words[i]))
      return true;
  return count == 0;
}

int main(int argc, char **argv) {
  if (chdir(SOURCE_FOLDER) != 0) {
    perror(SOURCE_FOLDER);
    return EXIT_FAILURE;
  }
  TCase *tests = tcase_create("all");
  tcase_set_timeout(tests, TIMEOUT_SECONDS);
  for (RegisteredTest *entry = first_test; entry; entry = entry->next)
    if (is_selected(entry->test, argc - 1, argv + 1))
      tcase_add_loop_test(tests, entry->test, 0, entry->count);
  Suite *suite = suite_create(argv[0]);
  suite_add_tcase(suite, tests);
  SRunner *runner = srunner_create(suite);
  srunner_run_all(runner, CK_ENV);
  bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
  srunner_free(runner);
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
