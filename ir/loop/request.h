// What a compilation is asked for, beyond the program.
#ifndef TESSEL_IR_LOOP_REQUEST_H
#define TESSEL_IR_LOOP_REQUEST_H

#include "ir/loop/program.h"
#include "target/target.h"

// How an argument is expected to lie in memory. It steers the fast variant; other layouts still run.
typedef struct {
  int inner_axis; // the axis of stride 1, or -1 for none
  int alignment;  // in bytes, of the address and of every other stride; a power of two up to 16
} LayoutHint;

typedef struct {
  const char *arch, *card; // either may be NULL, for the default
  // One for each of the program's sizes; -1 where the user named none.
  const int64_t *typical;
  // One for each parameter, or NULL: dense and row-major at the typical sizes.
  const LayoutHint *layouts;
  VECTOR(const char *) disabled; // names of optimisations and capabilities
  const Source *schedule;        // a whole or partial schedule, or NULL
  bool has_format_1_plan;        // whose only scatters are sums, in full width and never deterministic
  int list_items; // if not 0, launches serve lists, in which so many typical items share the GPU
} Request;

bool request_disables(const Request *request, const char *name);
// The target that the request names, less what it disables. Fails for an unknown name.
Target target_for(Context *context, const Request *request);

// Sizes as numbers, for estimates.
typedef struct {
  Exprs symbols, values;
} Typical;

// Fills in sizes that the request leaves open with a large, aligned default.
Typical typical_sizes(Context *context, const Program *program, const Request *request);
// The value of an expression of sizes.
int64_t typical_value(Context *context, const Typical *typical, Expr *e);
// How many points the extents span. One that is empty counts as 1.
double typical_product(Context *context, const Typical *typical, Exprs extents);
double typical_bytes(Context *context, const Typical *typical, const Tensor *tensor);

#endif
