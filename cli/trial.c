#include "cli/trial.h"

#include "cli/compare.h"
#include "cli/device.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMING_SECONDS 0.03

typedef struct {
  Trials trials;
  int events;
  Stage *stage;
  Workload results; // of the baseline, the workload's own outputs hold them
} TrialRunner;

typedef struct {
  const TrialRunner *worker;
  int candidate;
  tsl_options *options;
  tsl_module *module;
  tsl_status status;
  tsl_error error;
  pthread_t thread;
  bool has_thread;
} Job;

static void send_event(const TrialRunner *worker, EventKind kind, int candidate, double microseconds,
                       const char *text) {
  Event event = {kind, candidate, microseconds, ""};
  snprintf(event.text, sizeof event.text, "%s", text);
  if (write(worker->events, &event, sizeof event) != sizeof event)
    _exit(EXIT_FAULT);
}

// Loading is part of the job because the driver's compiler takes as long as Tessel's.
static void *compile_job(void *argument) {
  Job *job = argument;
  job->status = tsl_compile(job->worker->trials.workload->source, job->options, &job->module, &job->error);
  if (job->status != TSL_OK)
    return NULL;
  const Stage *stage = job->worker->stage;
  job->status = tsl_module_preload(job->module, stage->device, &job->error);
  return NULL;
}

void trials_set_target(const Trials *trials, tsl_options *options) {
  if (trials->arch)
    tsl_options_add_arch(options, trials->arch);
  if (trials->card)
    tsl_options_set_card(options, trials->card);
}

static void start_job(const TrialRunner *worker, Job *job, int candidate) {
  const Trials *trials = &worker->trials;
  *job = (Job){
      .worker = worker, .candidate = candidate, .options = workload_options(trials->call, trials->workload)};
  trials_set_target(trials, job->options);
  tsl_options_set_schedule(job->options, "candidate",
                           tsl_ranking_candidate(trials->ranking, candidate)->schedule);
  tsl_options_set_cache(job->options, false);
  tsl_options_on_diagnostics(job->options, NULL, NULL, false);
  job->has_thread = !pthread_create(&job->thread, NULL, compile_job, job);
  if (!job->has_thread)
    compile_job(job);
}

static const char *find_fault(const TrialRunner *worker) {
  const Workload *baseline = worker->trials.workload;
  // Each of two right results may be off by the whole tolerance.
  double tolerance = 2 * workload_tolerance(worker->trials.call, baseline);
  Context *context = worker->trials.call->context;
  for (int i = 0; i < baseline->count; i++) {
    if (!workload_is_output(baseline, i))
      continue;
    Comparison comparison =
        compare_arrays(context, worker->results.arrays[i], baseline->arrays[i], tolerance);
    if (comparison.fault)
      return format_string(context, "%s is wrong: %s", workload_parameter(baseline, i)->name,
                           comparison.fault);
  }
  return NULL;
}

static void measure(TrialRunner *worker, const Job *job) {
  if (job->status != TSL_OK) {
    send_event(worker, EVENT_REJECTED, job->candidate, 0, job->error.message);
    return;
  }
  send_event(worker, EVENT_RUNNING, job->candidate, 0, "");
  bool is_baseline = worker->trials.baseline < 0;
  stage_run(worker->stage, job->module, is_baseline ? worker->trials.workload : &worker->results);
  if (is_baseline)
    worker->trials.baseline = job->candidate;
  const char *fault = is_baseline ? NULL : find_fault(worker);
  if (fault)
    send_event(worker, EVENT_REJECTED, job->candidate, 0, fault);
  else
    send_event(worker, EVENT_TIMED, job->candidate, stage_time(worker->stage, TIMING_SECONDS).median, "");
}

static void finish_job(Job *job) {
  if (job->has_thread)
    pthread_join(job->thread, NULL);
}

static void restore_baseline(TrialRunner *worker) {
  Job job;
  start_job(worker, &job, worker->trials.baseline);
  finish_job(&job);
  check(worker->trials.call, job.status, &job.error);
  stage_run(worker->stage, job.module, worker->trials.workload);
  tsl_module_free(job.module);
}

// Compiling and timing take turns, since loading a kernel can stall the ones being timed.
static void run_batches(TrialRunner *worker) {
  const Trials *trials = &worker->trials;
  Job *jobs = NEW_ARRAY(trials->call->context, Job, trials->batch);
  for (int next = trials->first; tsl_ranking_candidate(trials->ranking, next);) {
    int count = 0;
    for (; count < trials->batch && tsl_ranking_candidate(trials->ranking, next); count++)
      start_job(worker, &jobs[count], next++);
    for (int i = 0; i < count; i++)
      finish_job(&jobs[i]);
    for (int i = 0; i < count; i++) {
      measure(worker, &jobs[i]);
      tsl_module_free(jobs[i].module);
    }
  }
}

static void work(Context *context, void *argument) {
  TrialRunner *worker = argument;
  const Trials *trials = &worker->trials;
  tsl_device *device = open_device(trials->call, false);
  if (!trials->ranking) {
    const char *card = tsl_card_of(tsl_device_get_info(device));
    send_event(worker, EVENT_ARCH, -1, 0, device_arch(trials->call, device));
    send_event(worker, EVENT_CARD, -1, 0, card ? card : "");
    return;
  }
  worker->stage = stage_create(trials->call, device, trials->workload);
  worker->results = workload_with_new_outputs(context, trials->workload);
  if (trials->baseline >= 0)
    restore_baseline(worker);
  send_event(worker, EVENT_READY, -1, 0, "");
  run_batches(worker);
}

// It never returns, nor frees the context, whose pending files are the parent's.
static _Noreturn void run_child(TrialRunner worker) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Context *context = worker.trials.call->context;
  if (context_try(context, work, &worker) != OUTCOME_OK) {
    const char *message = diagnostics_text(context, false), *words = strstr(message, "error: ");
    send_event(&worker, EVENT_FAILED, -1, 0, words ? words + strlen("error: ") : "out of memory");
  }
  _exit(EXIT_SUCCESS);
}

Child trials_start(Trials trials) {
  int ends[2];
  pid_t process = pipe(ends) ? -1 : fork();
  if (process < 0)
    fail(trials.call->context, NOWHERE, "cannot start a process to measure in: %s", strerror(errno));
  close(ends[process ? 1 : 0]);
  if (!process)
    run_child((TrialRunner){.trials = trials, .events = ends[1]});
  return (Child){process, ends[0]};
}

void trials_stop(Child child) {
  kill(child.process, SIGKILL);
  waitpid(child.process, NULL, 0);
  close(child.events);
}
