// What the public options hold. Values are kept as given; call.h checks them against a program.
#ifndef TESSEL_COMPILER_OPTIONS_H
#define TESSEL_COMPILER_OPTIONS_H

#include "frontend/frontend.h"
#include "tessel/compiler.h"

typedef struct {
  const char *size;
  int64_t value;
} TypicalValue;

typedef struct {
  const char *parameter;
  tsl_layout layout;
} ParameterLayout;

// Zeroed options are the defaults.
struct tsl_options {
  Context *context;
  Outcome outcome; // of the first setter that failed
  Names includes, archs, disabled;
  Imports imports;
  const char *op, *precision, *card;
  FixedSettings choices;
  VECTOR(TypicalValue) typical;
  VECTOR(ParameterLayout) layouts;
  Source schedule; // with no text if there is none
  bool deterministic, skips_cache;
  int list_items;
  _Atomic bool is_interrupted;

  tsl_diagnostics_handler on_diagnostics;
  void *diagnostics_state;
  bool colour;
  tsl_pass_handler on_pass;
  void *pass_state;
  bool wants_ir;
};

// A copy that owns its strings.
Import import_copy(Context *context, Import import);

#endif
