#include "passes/cost/tally.h"
#include "tests/harness/harness.h"

#include <ctype.h>

// A letter is a value: `a` takes 1 register, `b` 2, `c` 4. It is read in lower case and written in upper
// case. A semicolon ends a statement, a digit ends one that has so many registers of its own, and brackets
// enclose a loop.
static const struct {
  const char *code;
  double most;
} cases[] = {
    {"A;B;ab;", 3},       {"A;aB;bC;c;", 4}, // each takes the place of the one before
    {"A;C;a;", 1},                           // what is never read takes no room
    {"C;c;B;b;C;c;", 4},                     // nor does a value between its last reader and its next writer
    {"C;B;b;c;", 6},                         // but it does until that reader
    {"A;8a;", 9},                            // a statement has registers of its own
    {"C;c;B;b;", 4},                         // without a loop,
    {"C;[c;B;b;]", 6},                       // and with one, whose next step reads it again
    {"[C;c;B;b;]", 4},                       // unless each step writes it first
    {"C;[[c;]B;b;]", 6},                     // the step of an outer loop too
    {"C;[c;]B;A;ab;", 4},                    // it is free after the loop
    {"A;[aA;C;c;]a;", 5},                    // a running sum
};

TEST_EACH(values_take_registers_until_their_last_reader, COUNT_OF(cases)) {
  static const char values[3];
  Liveness liveness = {.context = context_create()};
  int starts[2] = {0}, depth = 0;
  for (const char *c = cases[_i].code; *c; c++) {
    int value = tolower(*c) - 'a';
    if (*c == '[')
      starts[depth++] = liveness.registers.count;
    else if (*c == ']')
      loop_ended(&liveness, starts[--depth]);
    else if (isalpha(*c))
      (islower(*c) ? value_read : value_written)(&liveness, &values[value], 1 << value);
    else
      statement_ended(&liveness, isdigit(*c) ? *c - '0' : 0);
  }
  ck_assert_double_eq(most_live(&liveness), cases[_i].most);
  context_destroy(liveness.context);
}
