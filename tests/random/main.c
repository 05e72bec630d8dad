// random_programs: compares compiled random programs with the reference evaluator. See docs/testing.md.
#include "tests/random/case.h"

#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const char usage[] = "usage: random_programs [OPTION...]\n"
                            "  --seed N       the first seed (default 1)\n"
                            "  --count N      how many cases to run (default 100)\n"
                            "  --seconds N    start no case after this long\n"
                            "  --device NAME  sim (default) or gpu\n"
                            "  --data KIND    tame, hostile, long (sums), or any (default)\n"
                            "  --sparse       mostly keys, ranges, implied bounds and gathered factors\n"
                            "  --work N       the most points in a loop nest (default 600000)\n"
                            "  --limit N      the most seconds for one case (default 120)\n"
                            "  --shrink N     try up to N smaller cases for each failure (default 0)\n"
                            "  --save DIR     write each failing case there, and print its tslc command\n";

typedef struct {
  int64_t seed, count, seconds, work, limit, shrink;
  const char *device, *save;
  Wishes wishes;
} Settings;

// Cases run in a child process, so that a crash or an endless loop ends only one of them.
typedef struct {
  Settings settings;
  pid_t child; // 0 for none
  int channel;
} Runner;

typedef struct {
  Tape tape;
  bool saves;
} Order;

typedef struct {
  Order order;
  Case *test;
  const Settings *settings;
} Making;

static volatile sig_atomic_t is_interrupted;

static void interrupt(int signal) {
  (void)signal;
  is_interrupted = true;
}

static void make_case(Context *context, void *argument) {
  Making *making = argument;
  memset(making->order.tape.used, 0, sizeof making->order.tape.used);
  making->test = case_create(context, &making->order.tape, making->settings->wishes, making->settings->work);
}

static void print_case(Context *context, void *argument) {
  const Making *making = argument;
  const Settings *settings = making->settings;
  printf("%s", making->test->text);
  if (settings->save) {
    mkdir(settings->save, 0777);
    const char *folder = format_string(context, "%s/%" PRIu64, settings->save, making->order.tape.seed);
    printf("%s\n", case_save(making->test, folder, settings->device));
  }
  fflush(stdout);
}

static bool receive(int channel, void *into, size_t bytes) {
  return recv(channel, into, bytes, MSG_WAITALL) == (ssize_t)bytes;
}

static void serve(const Settings *settings, int channel) {
  tsl_device *gpu = NULL;
  tsl_error error;
  if (strcmp(settings->device, "gpu") == 0 && tsl_device_open_gpu(0, &gpu, &error) != TSL_OK) {
    fprintf(stderr, "random_programs: %s\n", error.message);
    exit(2);
  }
  for (Making making = {.settings = settings}; receive(channel, &making.order, sizeof making.order);) {
    Finding finding = {VERDICT_CRASH, "the generator failed"};
    Context *context = context_create();
    alarm((unsigned)settings->limit);
    if (context_try(context, make_case, &making) == OUTCOME_OK) {
      if (gpu && tsl_device_get_info(gpu)->major != 9)
        making.test->arch = "sm_80";
      case_try(making.test, gpu, &finding);
      if (making.order.saves)
        context_try(context, print_case, &making);
    }
    context_destroy(context);
    alarm(0);
    send(channel, &finding, sizeof finding, MSG_NOSIGNAL);
  }
  tsl_device_close(gpu);
}

static void start_child(Runner *runner) {
  int ends[2];
  fflush(stdout);
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || (runner->child = fork()) < 0) {
    perror("random_programs");
    exit(2);
  }
  close(ends[runner->child ? 1 : 0]);
  runner->channel = ends[0];
  if (!runner->child) {
    serve(&runner->settings, ends[1]);
    exit(0);
  }
}

// Returns how it ended.
static int end_child(Runner *runner) {
  int status = 0;
  if (runner->child) {
    close(runner->channel);
    if (is_interrupted)
      kill(runner->child, SIGKILL);
    waitpid(runner->child, &status, 0);
  }
  runner->child = 0;
  return is_interrupted ? 0 : status;
}

static Finding run_case(Runner *runner, Order order) {
  Finding finding = {0};
  if (!runner->child)
    start_child(runner);
  send(runner->channel, &order, sizeof order, MSG_NOSIGNAL);
  if (receive(runner->channel, &finding, sizeof finding)) {
    // A fault on a GPU spoils its context.
    if (finding.verdict == VERDICT_LAUNCH)
      end_child(runner);
    return finding;
  }
  int status = end_child(runner);
  if (WIFEXITED(status) && WEXITSTATUS(status) == 2)
    exit(2);
  finding.verdict = WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM ? VERDICT_TIME : VERDICT_CRASH;
  snprintf(finding.message, sizeof finding.message, "%s",
           WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "the process exited");
  return finding;
}

// Makes the case here, to learn which entries it reads, and prints it if asked.
static Tape read_through(const Runner *runner, Tape tape, bool prints) {
  Making making = {.order.tape = tape, .settings = &runner->settings};
  Context *context = context_create();
  if (context_try(context, make_case, &making) == OUTCOME_OK && prints)
    context_try(context, print_case, &making);
  context_destroy(context);
  return making.order.tape;
}

static bool same_failure(const Finding *a, const Finding *b) {
  const char *x = a->message;
  const char *y = b->message;
  for (int matched = 0; a->verdict != VERDICT_VALUES && matched < 40 && *x; matched++, x++, y++) {
    x += strspn(x, "0123456789");
    y += strspn(y, "0123456789");
    if (*x != *y || !*x)
      return *x == *y && a->verdict == b->verdict;
  }
  return a->verdict == b->verdict;
}

typedef struct {
  Runner *runner;
  Tape tape;
  Finding finding;
  int64_t attempts_left;
} Shrinking;

// Sets a run of entries to a value, and keeps that if the case still fails in the same way.
static bool try_lower(Shrinking *shrinking, int track, int first, int count, uint16_t value) {
  Tape tape = shrinking->tape;
  bool changes = false;
  for (int i = first; i < first + count && i < TRACK_LENGTH; i++) {
    changes |= i < tape.used[track] && tape.entries[track][i] > value;
    tape.entries[track][i] = value;
  }
  if (!changes || shrinking->attempts_left-- <= 0 || is_interrupted)
    return false;
  Finding finding = run_case(shrinking->runner, (Order){tape, false});
  if (!same_failure(&shrinking->finding, &finding))
    return false;
  shrinking->tape = read_through(shrinking->runner, tape, false);
  shrinking->finding = finding;
  return true;
}

static void shrink(Shrinking *shrinking) {
  for (int track = 0; track < TRACK_COUNT; track++)
    try_lower(shrinking, track, 0, TRACK_LENGTH, 0);
  for (bool smaller_found = true; smaller_found && shrinking->attempts_left > 0;) {
    smaller_found = false;
    for (int turn = 0; turn < TRACK_COUNT; turn++) {
      int track = (TRACK_PROGRAM + turn) % TRACK_COUNT;
      for (int i = 0; i < shrinking->tape.used[track]; i++) {
        uint16_t half = shrinking->tape.entries[track][i] / 2;
        smaller_found |= try_lower(shrinking, track, i, 1, 0) ||
                         (track == TRACK_SIZES && half && try_lower(shrinking, track, i, 1, half));
      }
    }
  }
}

static void report(Runner *runner, Tape tape, Finding finding) {
  static const char *const names[VERDICT_COUNT] = {
      [VERDICT_INVALID] = "refused",       [VERDICT_COMPILE] = "does not compile",
      [VERDICT_LAUNCH] = "launch failed",  [VERDICT_VALUES] = "wrong values",
      [VERDICT_SLOPES] = "wrong gradient", [VERDICT_CRASH] = "crashed",
      [VERDICT_TIME] = "too slow"};
  Shrinking shrinking = {runner, read_through(runner, tape, false), finding, runner->settings.shrink};
  if (finding.verdict != VERDICT_TIME)
    shrink(&shrinking);
  printf("\nseed %" PRIu64 ": %s: %s\n", tape.seed, names[finding.verdict], shrinking.finding.message);
  fflush(stdout);
  // The schedule and the inputs of a gradient are known only to a process that has run the case.
  if (runner->settings.save && finding.verdict < VERDICT_CRASH)
    run_case(runner, (Order){shrinking.tape, true});
  else
    read_through(runner, shrinking.tape, true);
}

// Beyond TEMPER_ANY if there is none.
static Temper temper_named(const char *name) {
  static const char *const names[] = {"tame", "hostile", "long", "any"};
  int found = 0;
  while (found < COUNT_OF(names) && strcmp(names[found], name) != 0)
    found++;
  return (Temper)found;
}

static bool read_settings(int count, char **words, Settings *settings) {
  static const struct option options[] = {{"seed", required_argument, NULL, 0},
                                          {"count", required_argument, NULL, 1},
                                          {"seconds", required_argument, NULL, 2},
                                          {"work", required_argument, NULL, 3},
                                          {"limit", required_argument, NULL, 4},
                                          {"shrink", required_argument, NULL, 5},
                                          {"device", required_argument, NULL, 'd'},
                                          {"save", required_argument, NULL, 's'},
                                          {"data", required_argument, NULL, 't'},
                                          {"sparse", no_argument, NULL, 'p'},
                                          {0}};
  int64_t *numbers[] = {&settings->seed, &settings->count, &settings->seconds,
                        &settings->work, &settings->limit, &settings->shrink};
  for (int found; (found = getopt_long(count, words, "", options, NULL)) >= 0;) {
    char *end = NULL;
    if (found == 'd' || found == 's')
      *(found == 'd' ? &settings->device : &settings->save) = optarg;
    else if (found == 't')
      settings->wishes.temper = temper_named(optarg);
    else if (found == 'p')
      settings->wishes.only_sparse = true;
    else if (found >= COUNT_OF(numbers) || (*numbers[found] = strtoll(optarg, &end, 10)) < 0 || *end ||
             !isdigit(*optarg))
      return false;
  }
  return optind == count && settings->work > 0 && settings->wishes.temper <= TEMPER_ANY &&
         (!strcmp(settings->device, "sim") || !strcmp(settings->device, "gpu"));
}

int main(int count, char **words) {
  Runner runner = {.settings = {.seed = 1,
                                .count = 100,
                                .seconds = INT32_MAX,
                                .work = 600000,
                                .limit = 120,
                                .device = "sim",
                                .wishes.temper = TEMPER_ANY}};
  const Settings *settings = &runner.settings;
  if (!read_settings(count, words, &runner.settings)) {
    fputs(usage, stderr);
    return 2;
  }
  int64_t tally[VERDICT_COUNT] = {0};
  int64_t done = 0;
  time_t start = time(NULL);
  // A run that is cut short drops the case in hand, and still gives its tally.
  sigaction(SIGINT, &(struct sigaction){.sa_handler = interrupt}, NULL);
  sigaction(SIGTERM, &(struct sigaction){.sa_handler = interrupt}, NULL);
  for (; !is_interrupted && done < settings->count && time(NULL) - start < settings->seconds; done++) {
    Tape tape = tape_from_seed((uint64_t)(settings->seed + done));
    Finding finding = run_case(&runner, (Order){tape, false});
    if (is_interrupted)
      break;
    tally[finding.verdict]++;
    if (finding.verdict > VERDICT_SKIPPED)
      report(&runner, tape, finding);
  }
  int status = end_child(&runner);
  int64_t failed = done - tally[VERDICT_PASSED] - tally[VERDICT_SKIPPED];
  printf("%" PRId64 " cases from seed %" PRId64 " on %s: %" PRId64 " passed, %" PRId64 " skipped, %" PRId64
         " failed, in %ld s\n",
         done, settings->seed, settings->device, tally[VERDICT_PASSED], tally[VERDICT_SKIPPED], failed,
         (long)(time(NULL) - start));
  return failed || status ? 1 : 0;
}
