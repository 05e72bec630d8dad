// Any bytes as source: they are refused with a message, or else every op lowers to valid loop IR.
#include "ir/loop/tsl.h"
#include "frontend/frontend.h"
#include "passes/gradient/gradient.h"

#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void lower_all(Context *context, void *argument) {
  const Source *source = argument;
  LoadOptions options = {.differentiate = differentiate_program};
  const Unit *unit = unit_load_text(context, source->path, source->text, source->length, options);
  unit_check(context, unit);
  Entries entries = unit_exports(context, unit);
  EACH (entry, entries) {
    unit_signature(context, unit, entry);
    const Program *program = unit_lower(context, unit, entry, (FixedSettings){0});
    program_verify(context, program);
    Text text = {.context = context};
    program_print_tsl(&text, program);
  }
}

// A path with no slash can only be looked for beside the source, where there is nothing.
static bool imports_from_elsewhere(const uint8_t *data, size_t size) {
  bool after_quote = false;
  for (size_t i = 0; i < size; i++) {
    if (after_quote && data[i] == '/')
      return true;
    after_quote = data[i] == '"' || (after_quote && data[i] != '\n');
  }
  return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (imports_from_elsewhere(data, size))
    return 0;
  Context *context = context_create();
  Source source = {"no such folder/fuzz.tsl", (const char *)data, size};
  Outcome outcome = context_try(context, lower_all, &source);
  const char *diagnostics = diagnostics_text(context, false);
  if (outcome == OUTCOME_BUG || (outcome == OUTCOME_OK) != (error_count(context) == 0)) {
    (void)fputs(diagnostics, stderr);
    abort();
  }
  context_destroy(context);
  return 0;
}
