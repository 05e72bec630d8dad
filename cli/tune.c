// tslc tune: measures schedules in the cost model's order until the budget is spent, and writes the fastest.
#include "cli/claims.h"
#include "cli/device.h"
#include "cli/file.h"
#include "cli/json.h"
#include "cli/parallel.h"
#include "cli/trial.h"

#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum {
  DEFAULT_BUDGET_SECONDS = 30,
  DEFAULT_CANDIDATES = 64,
  MOST_CANDIDATES = 10000,
  // A candidate hangs once it has taken this long, and this many times as long as the first that ran.
  PATIENCE_SECONDS = 2,
  PATIENCE_FACTOR = 10,
};

typedef struct {
  Trials trials;   // `first` is the next candidate without a result
  int signals;     // readable after Ctrl-C; -1 while that ends the process
  double deadline; // of the budget
  int count, best; // `best` is -1 until one has been timed
  double best_microseconds, baseline_microseconds, patience;
  bool is_interrupted;
  Text log;
} Tuner;

typedef enum { WAIT_EVENT, WAIT_ENDED, WAIT_TIMEOUT, WAIT_INTERRUPTED } Wait;

static Wait wait_for_event(Tuner *tuner, Child child, double deadline, Event *event) {
  struct pollfd sources[] = {{.fd = tuner->signals, .events = POLLIN},
                             {.fd = child.events, .events = POLLIN}};
  while (seconds_now() < deadline) {
    if (poll(sources, COUNT_OF(sources), (int)ceil(1000 * fmax(0, fmin(deadline - seconds_now(), 60)))) <= 0)
      continue;
    if (sources[0].revents) {
      tuner->is_interrupted = true;
      return WAIT_INTERRUPTED;
    }
    if (read(child.events, event, sizeof *event) != sizeof *event)
      return WAIT_ENDED;
    event->text[strcspn(event->text, "\n")] = '\0';
    return WAIT_EVENT;
  }
  return WAIT_TIMEOUT;
}

static void log_result(Tuner *tuner, double microseconds, const char *fault) {
  Context *context = tuner->log.context;
  const tsl_candidate *candidate = tsl_ranking_candidate(tuner->trials.ranking, tuner->trials.first);
  json_object *line = json_create(context);
  json_object_object_add(line, "format", json_object_new_int(1));
  json_object_object_add(line, "rank", json_object_new_int(tuner->trials.first + 1));
  json_object_object_add(line, "predicted_us", json_object_new_double(candidate->predicted_microseconds));
  json_object_object_add(line, "measured_us", fault ? NULL : json_object_new_double(microseconds));
  json_object_object_add(line, "fault", fault ? json_object_new_string(fault) : NULL);
  json_object_object_add(line, "schedule", json_object_new_string(candidate->schedule));
  text_print(&tuner->log, "%s\n", json_string(context, line));
}

// Settles the next candidate.
static void record(Tuner *tuner, double microseconds, const char *fault) {
  Trials *trials = &tuner->trials;
  log_result(tuner, microseconds, fault);
  bool is_best = !fault && (tuner->best < 0 || microseconds < tuner->best_microseconds);
  fprintf(stderr, "[%d/%d] predicted %.1f us, ", trials->first + 1, tuner->count,
          tsl_ranking_candidate(trials->ranking, trials->first)->predicted_microseconds);
  if (fault)
    fprintf(stderr, "rejected: %s\n", fault);
  else
    fprintf(stderr, "measured %.1f us%s\n", microseconds, is_best ? " (best so far)" : "");
  if (!fault && trials->baseline < 0) {
    trials->baseline = trials->first;
    tuner->baseline_microseconds = microseconds;
  }
  if (is_best) {
    tuner->best = trials->first;
    tuner->best_microseconds = microseconds;
  }
  trials->first++;
}

typedef enum { PHASE_STARTING, PHASE_COMPILING, PHASE_RUNNING } Phase;

// The child is gone. A batch that dies while compiling is tried again singly, to find which one is to blame.
static void blame(Tuner *tuner, Phase phase, const char *reason) {
  if (phase == PHASE_STARTING)
    fail(tuner->log.context, NOWHERE, "%s", reason);
  if (phase == PHASE_COMPILING && tuner->trials.batch > 1)
    tuner->trials.batch = 1;
  else
    record(tuner, 0, reason);
}

static bool should_go_on(const Tuner *tuner) {
  return tuner->trials.first < tuner->count && !tuner->is_interrupted && seconds_now() < tuner->deadline;
}

static void follow_child(Tuner *tuner) {
  Child child = trials_start(tuner->trials);
  Phase phase = PHASE_STARTING;
  const char *reason = NULL;
  double launched = 0;
  Event event;
  while (!reason && should_go_on(tuner)) {
    Wait wait = wait_for_event(
        tuner, child, fmin(tuner->deadline, phase == PHASE_RUNNING ? launched + tuner->patience : INFINITY),
        &event);
    if (wait != WAIT_EVENT) {
      reason = !should_go_on(tuner) ? NULL
               : wait == WAIT_ENDED ? "the measuring process crashed"
                                    : "it did not finish";
    } else if (event.kind == EVENT_FAILED) {
      reason = event.text;
    } else if (event.kind == EVENT_RUNNING) {
      phase = PHASE_RUNNING;
      launched = seconds_now();
    } else {
      phase = PHASE_COMPILING;
      if (event.kind == EVENT_TIMED && tuner->best < 0)
        tuner->patience = fmax(PATIENCE_SECONDS, PATIENCE_FACTOR * (seconds_now() - launched));
      if (event.kind != EVENT_READY)
        record(tuner, event.microseconds, event.kind == EVENT_REJECTED ? event.text : NULL);
    }
  }
  trials_stop(child);
  if (reason)
    blame(tuner, phase, reason);
}

static const char *await_answer(Tuner *tuner, Child child, EventKind kind) {
  Context *context = tuner->trials.call->context;
  Event event;
  Wait wait = wait_for_event(tuner, child, INFINITY, &event);
  if (wait == WAIT_EVENT && event.kind == kind)
    return *event.text ? format_string(context, "%s", event.text) : NULL;
  trials_stop(child);
  fail(context, NOWHERE, "%s", wait == WAIT_EVENT ? event.text : "stopped before the device was open");
}

static void settle_target(Tuner *tuner) {
  Invocation *call = tuner->trials.call;
  if (call->flags.archs.count > 1)
    usage_error(call, "a schedule is for one arch, so tune takes --arch once");
  if (call->flags.card)
    return;
  Child child = trials_start(tuner->trials);
  const char *arch = await_answer(tuner, child, EVENT_ARCH);
  tuner->trials.arch = call->flags.archs.count ? NULL : arch;
  tuner->trials.card = await_answer(tuner, child, EVENT_CARD);
  trials_stop(child);
}

static void free_ranking(void *ranking) {
  tsl_ranking_free(ranking);
}

static void rank(Tuner *tuner, int limit) {
  Invocation *call = tuner->trials.call;
  const Workload *workload = tuner->trials.workload;
  settle_target(tuner);
  trials_set_target(&tuner->trials, workload->options);
  tsl_ranking *ranking = NULL;
  tsl_error error;
  check(call, tsl_rank_schedules(workload->source, workload->options, limit, &ranking, &error), &error);
  context_on_destroy(call->context, free_ranking, ranking);
  tuner->trials.ranking = ranking;
  while (tsl_ranking_candidate(ranking, tuner->count))
    tuner->count++;
}

static double parse_budget(Invocation *call) {
  if (!call->flags.budget)
    return DEFAULT_BUDGET_SECONDS;
  char *end;
  double seconds = strtod(call->flags.budget, &end);
  if (*end || !(seconds > 0))
    usage_error(call, "--budget needs a number of seconds above 0, not '%s'", call->flags.budget);
  return seconds;
}

static int parse_limit(Invocation *call) {
  int64_t limit =
      call->flags.candidates ? parse_count(call, "--candidates", call->flags.candidates) : DEFAULT_CANDIDATES;
  if (limit < 1 || limit > MOST_CANDIDATES)
    usage_error(call, "--candidates needs a number from 1 to %d", MOST_CANDIDATES);
  return (int)limit;
}

// The signals stay blocked from here on, in children too, so that the result is always written whole.
static int catch_interrupts(void) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  sigprocmask(SIG_BLOCK, &signals, NULL);
  return signalfd(-1, &signals, SFD_CLOEXEC);
}

static void write_text(Context *context, const char *path, const char *text) {
  write_file(context, path, text, strlen(text));
}

// Early, so that a bad path does not cost the whole budget.
static void check_outputs(Invocation *call) {
  claim_output(call, call->flags.output, "the best schedule");
  claim_output(call, call->flags.log, "the log");
  check_writable(call->context, call->flags.output);
  check_writable(call->context, call->flags.log);
}

void command_tune(Invocation *call) {
  Context *context = call->context;
  double start = seconds_now(), budget = parse_budget(call);
  int limit = parse_limit(call);
  check_device_flag(call);
  Workload workload = workload_create(call);
  Tuner tuner = {
      .trials = {.call = call, .workload = &workload, .baseline = -1, .batch = usable_processors()},
      .signals = -1,
      .deadline = start + budget,
      .best = -1,
      .patience = fmax(PATIENCE_SECONDS, budget / 2),
      .log = {.context = context}};
  check_outputs(call);
  rank(&tuner, limit);
  tuner.signals = catch_interrupts(); // until now there was nothing to keep
  while (should_go_on(&tuner))
    follow_child(&tuner);
  if (call->flags.log)
    write_text(context, call->flags.log, text_string(&tuner.log));
  if (tuner.best < 0)
    fail(context, NOWHERE, "no schedule was timed%s",
         tuner.is_interrupted               ? " before the interruption"
         : tuner.trials.first < tuner.count ? "; raise --budget"
                                            : "");
  write_text(context, call->flags.output, tsl_ranking_candidate(tuner.trials.ranking, tuner.best)->schedule);
  fprintf(stderr, "kept schedule %d of the %d tried: %.1f us, against %.1f us untuned\n", tuner.best + 1,
          tuner.trials.first, tuner.best_microseconds, tuner.baseline_microseconds);
}
