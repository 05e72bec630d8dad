// What the commands of tslc share. A command unwinds through its context when it fails (`fail`, `check`,
// `usage_error`), and main turns that into the message and the exit status.
#ifndef TESSEL_CLI_COMMAND_H
#define TESSEL_CLI_COMMAND_H

#include "cli/pass_times.h"
#include "support/text.h"
#include "support/vector.h"
#include "tessel/compiler.h"

enum { EXIT_FAULT = 1, EXIT_USAGE = 2, EXIT_BUG = 70 };

// How flags name the leading axes.
#define ELLIPSIS "..."
#define NOWHERE ((Place){0})

typedef VECTOR(const char *) Words;

// NAME=VALUE
typedef struct {
  const char *name, *value;
} Pair;
typedef VECTOR(Pair) Pairs;

// The command line, parsed by the table in flags.c. A flag that is absent is NULL, false or empty.
typedef struct {
  Words files; // every word that is not a flag
  const char *op, *card, *precision, *schedule, *output, *leading_axes;
  Pairs defines, typical;
  Words archs, includes, disabled, dump_after;
  bool deterministic, time_passes, no_cache;

  Pairs inputs, outputs, sizes;
  const char *device, *seed;
  bool verify;

  const char *emit;
  bool json, html;
  Words passes;
  bool list;
  const char *budget, *log, *candidates;

  const char *name, *depfile;
  bool shared, is_static, cubin;
} Flags;

// A file that the command reads or writes: see claims.h.
typedef struct {
  const char *path, *role;
} Claim;

typedef struct {
  Context *context;
  const char *command;
  Flags flags;
  VECTOR(Claim) claims;
  int status;         // the exit status, where it is not the one that an unwinding implies
  bool has_diagnosed; // the library's diagnostics for the failed call are already on standard error
  PassTimes pass_times;
  const char *gpu_arch; // NULL until the GPU is asked, and empty if it has none to give
  const char *gpu_card; // NULL if none describes it
} Invocation;

void command_check(Invocation *call);
void command_run(Invocation *call);
void command_compile(Invocation *call);
void command_explain(Invocation *call);
void command_bench(Invocation *call);
void command_tune(Invocation *call);
void command_opt(Invocation *call);
void command_build(Invocation *call);
void command_cache(Invocation *call);

_Noreturn void usage_error(Invocation *call, const char *format, ...) PRINTF_LIKE(2);
// Unwinds with the error unless the status is TSL_OK.
void check(Invocation *call, tsl_status status, const tsl_error *error);

// What these return is freed with the context.
// New options with all of the common flags, and with no arch unless --arch names one.
tsl_options *options_from_flags(Invocation *call);
tsl_source *load_source(Invocation *call, const char *path, const tsl_options *options);
tsl_module *compile_module(Invocation *call, const tsl_source *source, const tsl_options *options);
tsl_module *compile_signature(Invocation *call, const tsl_source *source, const tsl_options *options);
const char *keep_text(Invocation *call, char *text);
const char *explain(Invocation *call, const tsl_source *source, const tsl_options *options,
                    const char *format);

// Adds the GPU's arch and card, if there is a GPU and no flag names either. It says so if the GPU cannot be
// used.
void default_to_gpu(Invocation *call, tsl_options *options);

// The file of a command that takes exactly one.
const char *only_file(Invocation *call);
// A usage error unless the value is NULL or among the choices, which end with NULL.
void require_choice(Invocation *call, const char *flag, const char *value, const char *const *choices);
// The value of a flag that must be a whole number of 0 or more.
int64_t parse_count(Invocation *call, const char *flag, const char *text);
// What -D or --size gives `...`: the extents of the leading axes, as in 2,3, or `none`.
tsl_shape parse_leading_shape(Invocation *call, const char *flag, const char *text);
// The last value given for a name, or NULL.
const char *pairs_find(Pairs pairs, const char *name);
// Whether messages on standard error should be coloured.
bool wants_colour(void);

#endif
