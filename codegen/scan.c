// Scans along an axis that a blocked layout divides into, from the inside: a run in registers, lanes, warps,
// and further runs. Each run is summed up as one step; those steps are scanned across threads; and each
// thread then walks its runs from the value that comes before them.
#include "codegen/generator.h"

// The map x -> factor * x + term, or, with no factor, x -> reducer(x, term).
typedef struct {
  LLVMValueRef factor, term;
} Step;

typedef struct {
  Generator *generator;
  const Statement *s;
  Kind kind;
  int lines, runs, length; // of a thread: independent scans, runs in each, and points in a run
  int *registers;          // in the order of the scan
  Digit lanes, warps;
  Step *steps;
} Scanner;

static LLVMValueRef apply(const Scanner *scanner, Step step, LLVMValueRef x) {
  return step.factor ? multiply_add(scanner->generator, scanner->kind, step.factor, x, step.term)
                     : combine_values(scanner->generator, scanner->s->reducer, scanner->kind, x, step.term);
}

static Step compose(const Scanner *scanner, Step first, Step second) {
  return (Step){
      combine_values(scanner->generator, REDUCE_PRODUCT, scanner->kind, first.factor, second.factor),
      apply(scanner, second, first.term)};
}

// A thread's place along a digit, in the order of the scan.
static Scalar place_along(const Scanner *scanner, Scalar number, Digit digit) {
  Generator *generator = scanner->generator;
  Scalar place = scalar_digit(generator, number, digit.step, digit.size);
  return scanner->s->backward
             ? scalar_add(generator, scalar_scaled(generator, place, -1), scalar_constant(digit.size - 1))
             : place;
}

static LLVMValueRef is_before(const Scanner *scanner, Scalar place, int other) {
  return scalar_is_negative(scanner->generator,
                            scalar_add(scanner->generator, place, scalar_constant(-other)));
}

static Step from_lane(const Scanner *scanner, Step step, Scalar distance) {
  Generator *generator = scanner->generator;
  distance =
      scalar_scaled(generator, distance, scanner->s->backward ? -scanner->lanes.step : scanner->lanes.step);
  LLVMValueRef lane = scalar_value(
      generator, scalar_modulo(generator, scalar_add(generator, generator->lane, distance), WARP_SIZE));
  LLVMValueRef factor = step.factor ? shuffle(generator, "idx", step.factor, lane) : NULL;
  return (Step){factor, shuffle(generator, "idx", step.term, lane)};
}

static Step across_lanes(const Scanner *scanner, Step step) {
  Generator *generator = scanner->generator;
  Scalar place = place_along(scanner, generator->lane, scanner->lanes);
  for (int distance = 1; distance < scanner->lanes.size; distance *= 2) {
    Step joined = compose(scanner, from_lane(scanner, step, scalar_constant(-distance)), step);
    LLVMValueRef is_early = is_before(scanner, place, distance);
    step.factor = step.factor ? numbered_select(generator, is_early, step.factor, joined.factor) : NULL;
    step.term = numbered_select(generator, is_early, step.term, joined.term);
  }
  return step;
}

static Step *run_totals(const Scanner *scanner) {
  int count = scanner->lines * scanner->runs;
  Step *totals = NEW_ARRAY(scanner->generator->context, Step, count);
  for (int run = 0; run < count; run++) {
    const int *registers = scanner->registers + (ptrdiff_t)run * scanner->length;
    totals[run] = scanner->steps[registers[0]];
    for (int i = 1; i < scanner->length; i++)
      totals[run] = compose(scanner, totals[run], scanner->steps[registers[i]]);
    totals[run] = across_lanes(scanner, totals[run]);
  }
  return totals;
}

static Exchange publish_totals(const Scanner *scanner, const Step *totals) {
  Generator *generator = scanner->generator;
  int count = scanner->lines * scanner->runs, parts = scanner->s->other ? 2 : 1;
  LLVMValueRef *values = NEW_ARRAY(generator->context, LLVMValueRef, 2 * count);
  for (int i = 0; i < count; i++) {
    values[i] = totals[i].term;
    values[count + i] = totals[i].factor;
  }
  LLVMValueRef is_early =
      is_before(scanner, place_along(scanner, generator->lane, scanner->lanes), scanner->lanes.size - 1);
  return exchange_values(generator, scanner->s, values, parts * count,
                         LLVMBuildNot(generator->builder, is_early, ""));
}

// Returns the value before this thread's part of a run, and moves `carry` past all threads' parts.
static LLVMValueRef value_before(const Scanner *scanner, const Exchange *exchange, int run, Step total,
                                 LLVMValueRef *carry) {
  Generator *generator = scanner->generator;
  Scalar lane = place_along(scanner, generator->lane, scanner->lanes),
         warp = place_along(scanner, generator->warp, scanner->warps);
  LLVMValueRef before = *carry;
  if (!exchange) {
    Scalar to_last =
        scalar_add(generator, scalar_scaled(generator, lane, -1), scalar_constant(scanner->lanes.size - 1));
    *carry = apply(scanner, from_lane(scanner, total, to_last), *carry);
  }
  for (int place = 0; exchange && place < scanner->warps.size; place++) {
    Scalar way = scalar_constant(scanner->s->backward ? scanner->warps.size - 1 - place : place);
    LLVMValueRef factor =
        total.factor ? exchanged_value(exchange, way, scanner->lines * scanner->runs + run) : NULL;
    before = numbered_select(generator, is_before(scanner, warp, place), before, *carry);
    *carry = apply(scanner, (Step){factor, exchanged_value(exchange, way, run)}, *carry);
  }
  return numbered_select(generator, is_before(scanner, lane, 1), before,
                         apply(scanner, from_lane(scanner, total, scalar_constant(-1)), before));
}

static Scanner scanner_for(Generator *generator, const Statement *s) {
  const Layout *layout = s->layout;
  Scanner scanner = {generator, s, type_kind(s->target->tensor.type), layout_registers(s->carry->layout),
                     1,         1, .lanes = {.step = 1, .size = 1},   .warps = {.step = 1, .size = 1}};
  int span = 1;
  EACH (digit, layout->digits) {
    if (digit->axis != s->index)
      continue;
    if (digit->holder == HOLDER_REGISTER)
      *(span > 1 ? &scanner.runs : &scanner.length) *= digit->size;
    else
      *(digit->holder == HOLDER_LANE ? &scanner.lanes : &scanner.warps) = *digit;
    span *= digit->holder == HOLDER_REGISTER ? 1 : digit->size;
  }
  int count = layout_registers(layout), each = scanner.runs * scanner.length;
  scanner.registers = NEW_ARRAY(generator->context, int, count);
  for (int r = 0; r < count; r++) {
    int coordinate = layout_coordinate(layout, HOLDER_REGISTER, r, s->index);
    int place = coordinate / (span * scanner.length) * scanner.length + coordinate % scanner.length;
    scanner.registers[layout_matching_register(layout, r, s->carry->layout) * each +
                      (s->backward ? each - 1 - place : place)] = r;
  }
  return scanner;
}

void generate_scan(Generator *generator, const Statement *s) {
  Scanner scanner = scanner_for(generator, s);
  Frame frame = frame_for(generator, s->layout);
  Type type = s->target->tensor.type;
  LLVMValueRef *values = evaluate_as(&frame, s->value, type),
               *factors = s->other ? evaluate_as(&frame, s->other, type) : NULL;
  scanner.steps = NEW_ARRAY(generator->context, Step, frame.count);
  for (int r = 0; r < frame.count; r++)
    scanner.steps[r] = (Step){factors ? factors[r] : NULL, values[r]};
  LLVMValueRef *carries = tile_values(generator, s->carry, &scanner.lines);
  const Step *totals = scanner.lanes.size * scanner.warps.size > 1 ? run_totals(&scanner) : NULL;
  Exchange exchange = totals && s->scratch ? publish_totals(&scanner, totals) : (Exchange){0};
  for (int run = 0; run < scanner.lines * scanner.runs; run++) {
    LLVMValueRef *carry = &carries[run / scanner.runs];
    LLVMValueRef value =
        totals ? value_before(&scanner, s->scratch ? &exchange : NULL, run, totals[run], carry) : *carry;
    for (int i = 0; i < scanner.length; i++) {
      int r = scanner.registers[run * scanner.length + i];
      values[r] = value = apply(&scanner, scanner.steps[r], value);
    }
    *carry = totals ? *carry : value;
  }
  set_tile(generator, s->carry, carries);
  set_tile(generator, s->target, values);
}
