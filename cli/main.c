// tslc: runs one command, and turns how it ended into a message and an exit status.
#include "cli/flags.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

typedef struct {
  Invocation call;
  int count;
  char **words;
} Process;

static void run(Context *context, void *argument) {
  Process *process = argument;
  run_command_line(&process->call, process->count, process->words);
  if (fflush(stdout))
    fail(context, NOWHERE, "cannot write standard output: %s", strerror(errno));
}

static int report(const Invocation *call, Outcome outcome) {
  fputs(diagnostics_text(call->context, wants_colour()), stderr);
  if (outcome == OUTCOME_OUT_OF_MEMORY)
    fputs("tslc: error: out of memory\n", stderr);
  if (outcome == OUTCOME_BUG || call->status == EXIT_BUG) {
    fputs("note: this is a bug in Tessel; please report it with the source and the command line\n", stderr);
    return EXIT_BUG;
  }
  return call->status || outcome == OUTCOME_OK ? call->status : EXIT_FAULT;
}

int main(int argc, char **argv) {
  // A file that grows past the user's limit is then an ordinary failure, which removes what was written.
  signal(SIGXFSZ, SIG_IGN);
  Process process = {.call = {.context = context_create()}, .count = argc - 1, .words = argv + 1};
  if (!process.call.context) {
    fputs("tslc: error: out of memory\n", stderr);
    return EXIT_FAULT;
  }
  Outcome outcome = context_try(process.call.context, run, &process);
  print_pass_totals(&process.call.pass_times);
  int status = report(&process.call, outcome);
  context_destroy(process.call.context);
  return status;
}
