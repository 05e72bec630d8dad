// What --time-passes prints: a line for each run of a pass as it ends, and the totals last.
#ifndef TESSEL_CLI_PASS_TIMES_H
#define TESSEL_CLI_PASS_TIMES_H

typedef struct {
  char name[32];
  int runs;
  double seconds;
} PassTotal;

// A zeroed one is empty. Its size is fixed, since the library's handlers may not unwind for want of memory.
typedef struct {
  PassTotal items[128];
  int count;
} PassTimes;

void note_pass_time(PassTimes *times, const char *pass, double seconds);
// The dearest first. Prints nothing if no pass has run.
void print_pass_totals(PassTimes *times);

#endif
