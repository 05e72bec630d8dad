#include "ir/request.h"

#include "ir/algebra.h"

#include <math.h>
#include <string.h>

// A size that nobody named is as large as this, if its tensors then stay under the limit.
enum { LARGEST_DEFAULT = 4096, SMALLEST_DEFAULT = 8 };
#define DEFAULT_ELEMENTS_LIMIT 0x1p28

bool request_disables(const Request *request, const char *name) {
  if (!request)
    return false;
  EACH (disabled, request->disabled) {
    if (!strcmp(*disabled, name))
      return true;
  }
  return false;
}

static bool is_open(const Request *request, int size) {
  return !request || !request->typical || request->typical[size] < 0;
}

static bool fits_in_memory(Context *context, const Program *program, const Typical *typical) {
  EACH (parameter, program->parameters) {
    double elements = 1;
    EACH (extent, (*parameter)->shape)
      elements *= fmax((double)typical_value(context, typical, *extent), 1);
    if (elements > DEFAULT_ELEMENTS_LIMIT)
      return false;
  }
  return true;
}

Typical typical_sizes(Context *context, const Program *program, const Request *request) {
  Typical typical = {0};
  for (int i = 0; i < program->sizes.count; i++) {
    PUSH(context, typical.symbols, program->sizes.items[i].symbol);
    PUSH(context, typical.values,
         expr_integer(context, is_open(request, i) ? LARGEST_DEFAULT : request->typical[i]));
  }
  for (int guess = LARGEST_DEFAULT / 2;
       guess >= SMALLEST_DEFAULT && !fits_in_memory(context, program, &typical); guess /= 2) {
    for (int i = 0; i < program->sizes.count; i++) {
      if (is_open(request, i))
        typical.values.items[i] = expr_integer(context, guess);
    }
  }
  return typical;
}

int64_t typical_value(Context *context, const Typical *typical, Expr *e) {
  Expr *value = expr_substitute(context, e, typical->symbols, typical->values);
  if (value->op != OP_CONSTANT || value->kind == KIND_FLOAT)
    bug(context, "%s is not an integer made of sizes", expr_string(context, e));
  return value->integer;
}
