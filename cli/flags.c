#include "cli/flags.h"

#include "cli/file.h"

#include <stdio.h>
#include <string.h>

enum {
  CHECK = 1 << 0,
  RUN = 1 << 1,
  COMPILE = 1 << 2,
  EXPLAIN = 1 << 3,
  BENCH = 1 << 4,
  TUNE = 1 << 5,
  BUILD = 1 << 6,
  OPT = 1 << 7,
  CACHE = 1 << 8,
  LAUNCHING = RUN | BENCH | TUNE,
  COMPILING = LAUNCHING | COMPILE | EXPLAIN | BUILD | OPT,
};

typedef struct {
  const char *name;
  int bit;
  void (*run)(Invocation *);
  const char *operands, *help;
} Command;

static const Command commands[] = {
    {"check", CHECK, command_check, "FILE...", "parse and check every op"},
    {"run", RUN, command_run, "FILE", "run one op on a GPU, the simulator or the reference evaluator"},
    {"compile", COMPILE, command_compile, "FILE", "write a module, PTX, a schedule or IR"},
    {"explain", EXPLAIN, command_explain, "FILE", "say what was fused and why, and predict the time"},
    {"bench", BENCH, command_bench, "FILE", "time one op"},
    {"tune", TUNE, command_tune, "FILE", "measure the best-ranked schedules, and keep the fastest"},
    {"build", BUILD, command_build, "FILE... --name LIB -o DIR", "write a C library that needs no Tessel"},
    {"opt", OPT, command_opt, "FILE --pass NAME", "run passes on IR text"},
    {"cache", CACHE, command_cache, "[clear]", "show or clear the cache of compiled modules"},
};

// Each is named for the type of its field in Flags.
typedef enum { FORM_SWITCH, FORM_WORD, FORM_WORDS, FORM_PAIRS } Form;

typedef struct {
  const char *name, *value;
  Form form;
  size_t field;
  int commands;
  const char *help;
} Flag;

#define FIELD(name) offsetof(Flags, name)

static const Flag flags[] = {
    {"--in", "NAME=VALUE", FORM_PAIRS, FIELD(inputs), LAUNCHING,
     "an input: x.npy, model.safetensors:NAME or a scalar's value"},
    {"--out", "NAME=PATH", FORM_PAIRS, FIELD(outputs), RUN,
     "save an output as y.npy or y.safetensors[:NAME]"},
    {"--size", "NAME=VALUE", FORM_PAIRS, FIELD(sizes), LAUNCHING,
     "a size that no --in tells; other inputs are random"},
    {"--seed", "NUMBER", FORM_WORD, FIELD(seed), LAUNCHING, "of the random inputs (default 0)"},
    {"--device", "NAME", FORM_WORD, FIELD(device), LAUNCHING, "gpu, gpu:INDEX, sim or, for run, ref"},
    {"--verify", "", FORM_SWITCH, FIELD(verify), RUN, "compare the outputs with the reference evaluator's"},
    {"--emit", "FORM", FORM_WORD, FIELD(emit), COMPILE,
     "loop, tile, machine, llvm, ptx, schedule, tsl or module (default)"},
    {"--json", "", FORM_SWITCH, FIELD(json), EXPLAIN | BENCH, "write JSON"},
    {"--html", "", FORM_SWITCH, FIELD(html), EXPLAIN, "write one self-contained web page"},
    {"--budget", "SECONDS", FORM_WORD, FIELD(budget), TUNE, "stop after this long (default 30)"},
    {"--candidates", "COUNT", FORM_WORD, FIELD(candidates), TUNE,
     "try at most this many schedules (default 64)"},
    {"--log", "PATH", FORM_WORD, FIELD(log), TUNE, "write each candidate and its times as JSON lines"},
    {"--pass", "NAME", FORM_WORDS, FIELD(passes), OPT, "a pass to run; repeat it for several"},
    {"--list", "", FORM_SWITCH, FIELD(list), OPT, "list the passes, and what --disable accepts"},
    {"--name", "LIB", FORM_WORD, FIELD(name), BUILD, "the library's name, and the prefix of its functions"},
    {"--shared", "", FORM_SWITCH, FIELD(shared), BUILD, "also compile a shared library"},
    {"--static", "", FORM_SWITCH, FIELD(is_static), BUILD, "also compile a static library"},
    {"--cubin", "", FORM_SWITCH, FIELD(cubin), BUILD, "embed machine code beside the PTX (needs ptxas)"},
    {"--depfile", "PATH", FORM_WORD, FIELD(depfile), BUILD, "write a make rule that lists every source read"},
    {"-o", "PATH", FORM_WORD, FIELD(output), COMPILE | EXPLAIN | TUNE | BUILD | OPT,
     "where to write the result"},
    {"--op", "NAME", FORM_WORD, FIELD(op), COMPILING, "the op or export, where the file defines several"},
    {"-D", "NAME=VALUE", FORM_PAIRS, FIELD(defines), COMPILING, "fix a setting or a size"},
    {"--typical", "NAME=VALUE", FORM_PAIRS, FIELD(typical), COMPILING,
     "a size to schedule for; other values still run"},
    {"--leading-axes", "COUNT", FORM_WORD, FIELD(leading_axes), COMPILING,
     "as how many axes to walk ..., where strides need more than one"},
    {"--arch", "NAME", FORM_WORDS, FIELD(archs), COMPILING,
     "sm_90a or sm_80 (default: the GPU's, else sm_90a)"},
    {"--card", "NAME", FORM_WORD, FIELD(card), COMPILING, "h100, h200 or a100: the card to schedule for"},
    {"--precision", "NAME", FORM_WORD, FIELD(precision), COMPILING, "default, exact or tf32"},
    {"--deterministic", "", FORM_SWITCH, FIELD(deterministic), COMPILING, "never add floats with atomics"},
    {"--schedule", "FILE", FORM_WORD, FIELD(schedule), COMPILING, "a whole or partial schedule to follow"},
    {"-I", "DIR", FORM_WORDS, FIELD(includes), COMPILING | CHECK, "a folder to search for imports"},
    {"--disable", "NAME", FORM_WORDS, FIELD(disabled), COMPILING,
     "switch off an optimisation or a capability"},
    {"--dump-after", "PASS", FORM_WORDS, FIELD(dump_after), COMPILING & ~TUNE,
     "print the IR after a pass, or after all, on standard error"},
    {"--time-passes", "", FORM_SWITCH, FIELD(time_passes), COMPILING & ~TUNE,
     "print the time of each pass on standard error"},
    {"--no-cache", "", FORM_SWITCH, FIELD(no_cache), COMPILING, "neither read nor write the cache"},
};

static void print_overview(FILE *stream) {
  fputs("tslc compiles operators written in TSL to GPU kernels.\n\nusage: tslc COMMAND [FILE] [FLAG...]\n\n",
        stream);
  for (int i = 0; i < COUNT_OF(commands); i++)
    fprintf(stream, "  %-9s %s\n", commands[i].name, commands[i].help);
  fputs("\n`tslc COMMAND --help` lists a command's flags, and `tslc --version` prints the version.\n",
        stream);
}

static void print_help(Context *context, const Command *command) {
  printf("usage: tslc %s %s [FLAG...]\n  %s\n\n", command->name, command->operands, command->help);
  for (const Flag *flag = flags; flag < flags + COUNT_OF(flags); flag++)
    if (flag->commands & command->bit)
      printf("  %-22s %s\n", format_string(context, "%s %s", flag->name, flag->value), flag->help);
}

static bool asks_for_help(const char *word) {
  return !strcmp(word, "--help") || !strcmp(word, "-h");
}

static const Command *find_command(Invocation *call, const char *name) {
  for (int i = 0; i < COUNT_OF(commands); i++)
    if (!strcmp(commands[i].name, name))
      return &commands[i];
  if (ends_with(name, ".tsl"))
    usage_error(call, "a command must come first, as in `tslc check %s`", name);
  usage_error(call, "there is no command named %s", name);
}

// A value may be joined to its flag: `--op=name`, `-DT=f16`. Then `joined` points at it.
static const Flag *find_flag(Invocation *call, const Command *command, const char *word,
                             const char **joined) {
  for (const Flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
    size_t length = strlen(flag->name);
    bool is_short = length == 2;
    if (strncmp(word, flag->name, length) != 0 || (word[length] && !is_short && word[length] != '='))
      continue;
    if (!(flag->commands & command->bit))
      usage_error(call, "%s does not take %s", command->name, flag->name);
    *joined = word[length] ? word + length + !is_short : NULL;
    return flag;
  }
  usage_error(call, "there is no flag named %s", word);
}

static Pair parse_pair(Invocation *call, const Flag *flag, const char *value) {
  const char *equals = strchr(value, '=');
  if (!equals || equals == value || !equals[1])
    usage_error(call, "%s takes %s, not '%s'", flag->name, flag->value, value);
  return (Pair){format_string(call->context, "%.*s", (int)(equals - value), value), equals + 1};
}

static void store_flag(Invocation *call, const Flag *flag, const char *value) {
  void *field = (char *)&call->flags + flag->field;
  if (flag->form == FORM_SWITCH && value)
    usage_error(call, "%s takes no value", flag->name);
  if (flag->form != FORM_SWITCH && (!value || !*value))
    usage_error(call, "%s needs a value: %s %s", flag->name, flag->name, flag->value);
  switch (flag->form) {
  case FORM_SWITCH: *(bool *)field = true; break;
  case FORM_WORD: *(const char **)field = value; break;
  case FORM_WORDS: PUSH(call->context, *(Words *)field, value); break;
  case FORM_PAIRS: PUSH(call->context, *(Pairs *)field, parse_pair(call, flag, value)); break;
  }
}

// Returns false if help was asked for.
static bool parse_flags(Invocation *call, const Command *command, int count, char **words) {
  bool only_files = false;
  for (int i = 0; i < count; i++) {
    if (only_files || words[i][0] != '-') {
      PUSH(call->context, call->flags.files, words[i]);
    } else if (!strcmp(words[i], "--")) {
      only_files = true;
    } else if (asks_for_help(words[i])) {
      return false;
    } else {
      const char *value;
      const Flag *flag = find_flag(call, command, words[i], &value);
      if (!value && flag->form != FORM_SWITCH && i + 1 < count)
        value = words[++i];
      store_flag(call, flag, value);
    }
  }
  return true;
}

void run_command_line(Invocation *call, int count, char **words) {
  if (count == 0) {
    print_overview(stderr);
    call->status = EXIT_USAGE;
  } else if (!strcmp(words[0], "--version")) {
    printf("tslc %s\n", tsl_version());
  } else if (asks_for_help(words[0]) || !strcmp(words[0], "help")) {
    if (count > 1)
      print_help(call->context, find_command(call, words[1]));
    else
      print_overview(stdout);
  } else {
    const Command *command = find_command(call, words[0]);
    call->command = command->name;
    if (parse_flags(call, command, count - 1, words + 1))
      command->run(call);
    else
      print_help(call->context, command);
  }
}
