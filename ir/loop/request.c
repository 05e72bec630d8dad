#include "ir/loop/request.h"

#include "ir/index/algebra.h"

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

Target target_for(Context *context, const Request *request) {
  Target target =
      target_named(context, request->arch, request->card, request->disabled.items, request->disabled.count);
  // An item of a list is scheduled for its share of the card, which the others keep busy.
  Card *card = &target.card;
  int processors = (int)ceil_divide(card->processors, larger(request->list_items, 1));
  double share = (double)processors / card->processors;
  card->processors = processors;
  card->memory_bytes_per_us *= share;
  card->cache_bytes *= share;
  return target;
}

static bool is_open(const Request *request, int size) {
  return !request || !request->typical || request->typical[size] < 0;
}

static double elements_of(Context *context, const Typical *typical, const Tensor *tensor) {
  double elements = 1;
  EACH (extent, tensor->shape)
    elements *= fmax((double)typical_value(context, typical, *extent), 1);
  return elements;
}

static Typical with_guess(Context *context, const Program *program, const Request *request, int64_t guess) {
  Typical typical = {0};
  for (int i = 0; i < program->sizes.count; i++) {
    PUSH(context, typical.symbols, program->sizes.items[i].symbol);
    PUSH(context, typical.values, expr_integer(context, is_open(request, i) ? guess : request->typical[i]));
  }
  return typical;
}

// Whether some tensor is too large, and the smaller guess makes it less so.
static bool should_shrink(Context *context, const Program *program, const Typical *now, const Typical *next) {
  EACH (parameter, program->parameters) {
    double elements = elements_of(context, now, *parameter);
    if (elements > DEFAULT_ELEMENTS_LIMIT && elements_of(context, next, *parameter) < elements)
      return true;
  }
  return false;
}

// Failed requirements and empty axes.
static int count_faults(Context *context, const Program *program, const Typical *typical) {
  int faults = 0;
  EACH (requirement, program->requirements)
    faults += !typical_value(context, typical, requirement->condition);
  EACH (parameter, program->parameters) {
    EACH (extent, (*parameter)->shape)
      faults += typical_value(context, typical, *extent) <= 0;
  }
  return faults;
}

// Moves each open size to the nearest power of two that mends a fault, so that the sizes could really occur.
static void mend_guesses(Context *context, const Program *program, const Request *request, Typical *typical) {
  int faults = count_faults(context, program, typical);
  for (int i = 0; i < typical->values.count && faults; i++) {
    Expr **value = &typical->values.items[i];
    int64_t guess = (*value)->integer;
    for (int step = 2; step < 26 && faults && is_open(request, i); step++) {
      Expr *before = *value;
      *value = expr_integer(context, step % 2 ? guess << (step / 2) : larger(guess >> (step / 2), 1));
      int left = count_faults(context, program, typical);
      *value = left < faults ? *value : before;
      faults = (int)smaller(faults, left);
    }
  }
}

Typical typical_sizes(Context *context, const Program *program, const Request *request) {
  Typical typical = with_guess(context, program, request, LARGEST_DEFAULT);
  for (int64_t guess = LARGEST_DEFAULT / 2; guess >= SMALLEST_DEFAULT; guess /= 2) {
    Typical next = with_guess(context, program, request, guess);
    if (!should_shrink(context, program, &typical, &next))
      break;
    typical = next;
  }
  mend_guesses(context, program, request, &typical);
  return typical;
}

int64_t typical_value(Context *context, const Typical *typical, Expr *e) {
  Expr *value = expr_substitute(context, e, typical->symbols, typical->values);
  if (value->op != OP_CONSTANT || value->kind == KIND_FLOAT)
    bug(context, "%s is not an integer made of sizes", expr_string(context, e));
  return value->integer;
}

double typical_product(Context *context, const Typical *typical, Exprs extents) {
  double product = 1;
  EACH (extent, extents)
    product *= (double)larger(typical_value(context, typical, *extent), 1);
  return product;
}

double typical_bytes(Context *context, const Typical *typical, const Tensor *tensor) {
  double bytes = type_bits(tensor->type) / 8.0;
  EACH (extent, tensor->shape)
    bytes *= (double)larger(typical_value(context, typical, *extent), 0);
  return bytes;
}
