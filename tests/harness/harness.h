// Declares Check tests with no central list. All C files under tests/AREA/ join one executable:
//
//   TEST(sums_are_ordered) { ck_assert_int_eq(1 + 1, 2); }
//   TEST_EACH(each_case_parses, COUNT_OF(cases)) { ck_assert(parses(cases[_i])); }
//
// Each test runs in a process of its own, in the repository's root. `build/tests/test_ir WORD` runs only the
// tests whose name or file holds WORD; CK_FORK=no keeps them in one process, for a debugger.
#ifndef TESSEL_TESTS_HARNESS_H
#define TESSEL_TESTS_HARNESS_H

#include <check.h>

// Check has an old macro with the name of a function of support/diagnostic.h.
#undef fail

typedef struct RegisteredTest {
  const TTest *test;
  int count;
  struct RegisteredTest *next;
} RegisteredTest;

void register_test(RegisteredTest *entry);

// Runs the body once for each `_i` below `count`.
#define TEST_EACH(name, count)                                                                               \
  static void name##_body(int _i);                                                                           \
  __attribute__((constructor)) static void name##_register(void) {                                           \
    static const TTest test = {#name, name##_body, __FILE__, __LINE__};                                      \
    static RegisteredTest entry;                                                                             \
    entry = (RegisteredTest){&test, (int)(count), NULL};                                                     \
    register_test(&entry);                                                                                   \
  }                                                                                                          \
  static void name##_body(int _i __attribute__((unused)))

#define TEST(name) TEST_EACH(name, 1)

// Ends the test as passed, and prints why it could not run.
#define SKIP(reason)                                                                                         \
  do {                                                                                                       \
    report_skip(__func__, reason);                                                                           \
    return;                                                                                                  \
  } while (0)
void report_skip(const char *test, const char *reason);

// Absolute paths of the checkout and of the build.
const char *source_folder(void);
const char *build_folder(void);

#endif
