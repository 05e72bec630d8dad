// Compiles TSL to modules, which tessel/runtime.h launches. All of it is in libtessel.
//
//   tsl_options *options = tsl_options_create();
//   tsl_options_set_op(options, "causal");
//   tsl_options_define(options, "D", "128");
//   tsl_source *source = NULL;
//   tsl_module *module = NULL;
//   tsl_error error;
//   if (tsl_source_load_file("attention.tsl", options, &source, &error) != TSL_OK ||
//       tsl_compile(source, options, &module, &error) != TSL_OK)
//     fputs(error.message, stderr);
//   tsl_source_free(source);
//   tsl_options_free(options);
//
// No function prints or exits. Handles do not depend on each other, and may be freed in any order. Several
// threads may use one handle at once wherever it is const. Strings passed in are copied. NULL options mean
// the defaults. Functions that free accept NULL. Later versions may append fields to structs that are
// returned by pointer.
//
// The compiler works on a thread of its own, so it needs little of the caller's stack, and another thread may
// fork meanwhile. Handlers are called on the caller's thread.
#ifndef TESSEL_COMPILER_H
#define TESSEL_COMPILER_H

#include "tessel/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

// Such as "0.1.0".
TSL_API const char *tsl_version(void);

// ---- Options. Setters do not fail: the call that uses the options reports a bad value or a lack of memory.

typedef struct tsl_options tsl_options;

// Returns NULL when out of memory.
TSL_API tsl_options *tsl_options_create(void);
TSL_API void tsl_options_free(tsl_options *options);

// A folder to search for imports. It counts when a source is loaded.
TSL_API void tsl_options_add_include(tsl_options *options, const char *folder);

// One `import` of a source, and what it stood for when the source was loaded.
typedef struct tsl_import {
  const char *importer, *name; // the path of the file that holds it, and what stands between its quotes
  const char *path, *text;
  size_t length;
} tsl_import;

// Settles an import, so that a source which is loaded with these options does not look for it on disk.
TSL_API void tsl_options_add_import(tsl_options *options, const tsl_import *settled);
// The op or export to compile. By default, the only one that the source itself defines.
TSL_API void tsl_options_set_op(tsl_options *options, const char *name);
// Fixes a setting or a size: ("T", "f16"), ("D", "128"). Here and for a typical value, "..." names the size
// of the leading axes, which is the count of their points.
TSL_API void tsl_options_define(tsl_options *options, const char *name, const char *value);
// As how many axes the module walks `...`. One, the default, serves every rank whose strides allow it; see
// tsl_module_leading_axes. With more, a size M for them is parted into M_0, M_1 and so on.
TSL_API void tsl_options_set_leading_axes(tsl_options *options, int count);
// "default", "exact" or "tf32".
TSL_API void tsl_options_set_precision(tsl_options *options, const char *precision);
// Makes a module for tsl_list_launch, each of whose kernels serves many items at once. It is scheduled for
// so many of the typical sizes to share the GPU, and runs any number. The default, 0, makes one for single
// calls.
TSL_API void tsl_options_set_lists(tsl_options *options, int items);
// Forbids adding floats with atomics.
TSL_API void tsl_options_set_deterministic(tsl_options *options, bool deterministic);
// "sm_90a", the default, or "sm_80". A module holds code for each one added.
TSL_API void tsl_options_add_arch(tsl_options *options, const char *arch);
// The card to schedule for: one of tsl_card_name, or NULL for each arch's first. It counts for its own arch,
// which it also makes the default. The code still runs on every card of that arch.
TSL_API void tsl_options_set_card(tsl_options *options, const char *card);
// The card that describes a device; NULL if none does.
TSL_API const char *tsl_card_of(const tsl_device_info *device);
// A value of a size to schedule for; all others still run. With several, a module holds a schedule for each
// combination, and a launch picks the nearest. Values given here replace an export's own for that size.
TSL_API void tsl_options_add_typical(tsl_options *options, const char *size, int64_t value);

// How a tensor lies in memory.
typedef struct tsl_layout {
  int32_t inner_axis; // the axis of stride 1, or -1 for none
  int32_t alignment;  // in bytes, of the address and of every other stride: 1, 2, 4, 8 or 16
} tsl_layout;

// Reads no memory through `tensor->data`; NULL counts as aligned.
TSL_API tsl_layout tsl_tensor_layout(const tsl_tensor *tensor);
// The layout to make fast for one parameter; all others still run. By default, dense and row-major.
TSL_API void tsl_options_set_layout(tsl_options *options, const char *parameter, tsl_layout layout);

// The text of a whole or partial schedule; `path` names it in diagnostics. NULL text removes it.
TSL_API void tsl_options_set_schedule(tsl_options *options, const char *path, const char *text);
// Switches off an optimisation or a capability; tsl_switch_name lists them.
TSL_API void tsl_options_disable(tsl_options *options, const char *name);
// Whether tsl_compile reads and writes the disk cache. By default it does.
TSL_API void tsl_options_set_cache(tsl_options *options, bool enabled);

// Makes each call that uses these options, now or later, end soon with TSL_ERROR_INTERRUPTED. Another thread
// or a signal handler may call it while they are in use.
TSL_API void tsl_options_interrupt(tsl_options *options);

// Receives all of a failed call's diagnostics, of which a tsl_error holds only the first that fit. It
// also receives the warnings of a tsl_compile that succeeds, all at once, so only the status tells of
// failure.
typedef void (*tsl_diagnostics_handler)(void *state, const char *text);
TSL_API void tsl_options_on_diagnostics(tsl_options *options, tsl_diagnostics_handler handler, void *state,
                                        bool colour);
// Hears of each pass as it ends. `ir` is what the pass left if `with_ir` is set and the pass worked on the
// typical variant, else NULL. The cache is not read while this handler is set.
typedef void (*tsl_pass_handler)(void *state, const char *pass, double seconds, const char *ir);
TSL_API void tsl_options_on_pass(tsl_options *options, tsl_pass_handler handler, void *state, bool with_ir);

// ---- Sources. What their queries return is owned by the source; an index out of range gives NULL.

// A parsed .tsl file, or IR text as tsl_emit writes it.
typedef struct tsl_source tsl_source;

// The caller frees the source. Its imports are read now, once: it keeps its meaning when they change.
TSL_API tsl_status tsl_source_load_file(const char *path, const tsl_options *options, tsl_source **source,
                                        tsl_error *error);
// `path` names the text in diagnostics, and its folder is searched for imports.
TSL_API tsl_status tsl_source_load_text(const char *path, const char *text, size_t length,
                                        const tsl_options *options, tsl_source **source, tsl_error *error);
TSL_API void tsl_source_free(tsl_source *source);
// Checks every function, op and export, with their default settings.
TSL_API tsl_status tsl_source_check(const tsl_source *source, const tsl_options *options, tsl_error *error);

// The path of each file that was read, the source's own first.
TSL_API const char *tsl_source_file(const tsl_source *source, int index);
// With these and its text, the same source can be loaded again anywhere: see tsl_options_add_import.
TSL_API const tsl_import *tsl_source_import(const tsl_source *source, int index);

typedef struct tsl_declared_setting {
  const char *name;
  bool is_type;
  const char *fallback; // its default as written: "bf16", "T", "-1"
} tsl_declared_setting;

typedef struct tsl_declared_parameter {
  const char *name;
  tsl_role role;
  const char *type; // as written: a type or a setting
  bool type_is_setting;
  int32_t rank;
  const char *const *axes; // as written
  const char *fallback;    // a scalar's default as written, or NULL
  bool has_leading_axes;   // whether the first of `axes` is `...`
  int32_t result;          // where it stands after the arrow, if it is an output or is updated; else -1
} tsl_declared_parameter;

typedef struct tsl_fixed_choice {
  const char *name, *value;
} tsl_fixed_choice;

// An op, a gradient or an export as it is declared, before any setting is chosen.
typedef struct tsl_entry {
  const char *name;
  const char *op; // what an export exports; else the same as `name`
  bool is_export, is_imported;
  bool in_library; // whether a library built from this source holds it
  int32_t setting_count, parameter_count, size_count, choice_count;
  const tsl_declared_setting *const *settings;
  const tsl_declared_parameter *const *parameters; // inputs and scalars as declared, then outputs
  const char *const *sizes;
  const tsl_fixed_choice *const *choices; // the settings and sizes that an export fixes
  const char *precision;                  // the one that an export fixes, or NULL
  const char *leading_size;               // which of `sizes` counts the points of the leading axes, or NULL
} tsl_entry;

// The ops in sight, imported ones too, and the source's exports, in the order of their definitions.
TSL_API const tsl_entry *tsl_source_entry(const tsl_source *source, int index);

// ---- Compiling. None of it needs a GPU.

// The caller frees the module.
TSL_API tsl_status tsl_compile(const tsl_source *source, const tsl_options *options, tsl_module **module,
                               tsl_error *error);
// Quickly makes a module with no code, which answers for parameters, sizes and shapes but cannot launch.
TSL_API tsl_status tsl_compile_signature(const tsl_source *source, const tsl_options *options,
                                         tsl_module **module, tsl_error *error);

// Sets a flag for each of the op's `count` parameters: whether it is a tensor input whose elements an output
// depends on. Of any other input only the type and shape count, so all its strides may be 0.
TSL_API tsl_status tsl_find_inputs_read(const tsl_source *source, const tsl_options *options, bool *is_read,
                                        int count, tsl_error *error);

// Runs the reference evaluator, in f64 on the CPU. The arguments are as for a launch, but in host memory.
TSL_API tsl_status tsl_evaluate(const tsl_source *source, const tsl_options *options,
                                const tsl_argument *arguments, int count, tsl_error *error);

// ---- Looking inside. These describe the first arch and the first typical value of each size.

// Frees what the functions below return in `text`.
TSL_API void tsl_text_free(char *text);

// `form` is "loop", "tile", "machine", "llvm", "ptx", "schedule", or "tsl" for the op as source with calls
// inlined and gradients derived. "training" is the same with further outputs: the small reductions that the
// op's gradient would otherwise compute again.
TSL_API tsl_status tsl_emit(const tsl_source *source, const tsl_options *options, const char *form,
                            char **text, tsl_error *error);
// What was fused and why, tiles, resources and predicted time. `format` is "text", "json" or "html".
TSL_API tsl_status tsl_explain(const tsl_source *source, const tsl_options *options, const char *format,
                               char **text, tsl_error *error);
// Runs the named passes in the order given, and returns the IR that they leave. A pass below loop IR must
// come last, and runs together with all passes before it.
TSL_API tsl_status tsl_run_passes(const tsl_source *source, const tsl_options *options,
                                  const char *const *passes, int count, char **text, tsl_error *error);

// The targets, the cards, the passes in order, and what tsl_options_disable accepts. An index out of range
// gives NULL.
TSL_API const char *tsl_arch_name(int index);
TSL_API const char *tsl_card_name(int index);
TSL_API const char *tsl_pass_name(int index);
TSL_API const char *tsl_switch_name(int index);

// Legal schedules, the best by the cost model first.
typedef struct tsl_ranking tsl_ranking;

typedef struct tsl_candidate {
  const char *schedule; // for tsl_options_set_schedule
  double predicted_microseconds;
} tsl_candidate;

// Lists at most `limit`, all of which agree with the schedule in the options. The caller frees the ranking.
TSL_API tsl_status tsl_rank_schedules(const tsl_source *source, const tsl_options *options, int limit,
                                      tsl_ranking **ranking, tsl_error *error);
// Owned by the ranking. An index out of range gives NULL.
TSL_API const tsl_candidate *tsl_ranking_candidate(const tsl_ranking *ranking, int index);
TSL_API void tsl_ranking_free(tsl_ranking *ranking);

#ifdef __cplusplus
}
#endif

#endif
