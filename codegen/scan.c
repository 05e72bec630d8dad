// Scans along an axis that a blocked layout divides into, from the inside: a run in registers, lanes, warps,
// and further runs. Each run is summed up as one step; those steps are scanned across threads; and each
// thread then walks its runs from the value that comes before them.
//
// The product of a stretch of factors may leave the range of a float although no value of the scan does: it
// may meet a state that is 0, tiny or huge. So such products keep their exponents apart.
#include "codegen/generator.h"
#include "codegen/powers.h"

// The map x -> x * boost * boost * factor + term, or, with no factor, x -> reducer(x, term). Each may be
// NULL.
typedef struct {
  LLVMValueRef factor, term, boost;
} ScanMap;

// Steps while they are being joined: the factor is a mantissa, with this exponent. Integers have none.
typedef struct {
  ScanMap step;
  LLVMValueRef exponent;
} JoinedMaps;

typedef struct {
  Generator *generator;
  const Statement *s;
  Kind kind;
  int lines, runs, length; // of a thread: independent scans, runs in each, and points in a run
  int *registers;          // in the order of the scan
  Digit lanes, warps;
  ScanMap *steps;
} ThreadScan;

static LLVMValueRef apply(const ThreadScan *scanner, ScanMap step, LLVMValueRef x) {
  Generator *generator = scanner->generator;
  if (!step.factor)
    return combine_values(generator, scanner->s->scan.reducer, scanner->kind, x, step.term);
  for (int i = 0; i < 2; i++)
    x = combine_values(generator, REDUCE_PRODUCT, scanner->kind, x, step.boost);
  return multiply_add(generator, scanner->kind, step.factor, x, step.term);
}

static LLVMValueRef add_exponents(const ThreadScan *scanner, LLVMValueRef a, LLVMValueRef b) {
  return a && b ? numbered_binary(scanner->generator, LLVMAdd, a, b) : a ? a : b;
}

// Moves what it can from the factor into the exponent.
static JoinedMaps normalised(const ThreadScan *scanner, JoinedMaps stretch) {
  if (!stretch.step.factor || scanner->kind != KIND_FLOAT)
    return stretch;
  Apart apart = emit_apart(scanner->generator->emitter, stretch.step.factor);
  return (JoinedMaps){{apart.mantissa, stretch.step.term, NULL},
                      add_exponents(scanner, stretch.exponent, apart.exponent)};
}

static ScanMap as_step(const ThreadScan *scanner, JoinedMaps stretch) {
  if (!stretch.exponent)
    return stretch.step;
  EmittedThirds thirds =
      emit_thirds(scanner->generator->emitter, (Apart){stretch.step.factor, stretch.exponent});
  return (ScanMap){thirds.last, stretch.step.term, thirds.twice};
}

// `applied` is the second stretch as a step.
static JoinedMaps compose(const ThreadScan *scanner, JoinedMaps first, JoinedMaps second, ScanMap applied) {
  ScanMap step = {combine_values(scanner->generator, REDUCE_PRODUCT, scanner->kind, first.step.factor,
                                 second.step.factor),
                  first.step.term ? apply(scanner, applied, first.step.term) : NULL, NULL};
  return (JoinedMaps){step, add_exponents(scanner, first.exponent, second.exponent)};
}

// A thread's place along a digit, in the order of the scan.
static Scalar place_along(const ThreadScan *scanner, Scalar number, Digit digit) {
  Generator *generator = scanner->generator;
  Scalar place = scalar_digit(generator, number, digit.step, digit.size);
  return scanner->s->scan.backward
             ? scalar_add(generator, scalar_scaled(generator, place, -1), scalar_constant(digit.size - 1))
             : place;
}

static LLVMValueRef is_before(const ThreadScan *scanner, Scalar place, int other) {
  return scalar_is_negative(scanner->generator,
                            scalar_add(scanner->generator, place, scalar_constant(-other)));
}

// The value of the lane that lies this much further on; NULL stays NULL.
static LLVMValueRef from_lane(const ThreadScan *scanner, LLVMValueRef value, Scalar distance) {
  Generator *generator = scanner->generator;
  distance = scalar_scaled(generator, distance,
                           scanner->s->scan.backward ? -scanner->lanes.step : scanner->lanes.step);
  Scalar lane = scalar_modulo(generator, scalar_add(generator, generator->lane, distance), WARP_SIZE);
  return value ? shuffle(generator, "idx", value, scalar_value(generator, lane)) : NULL;
}

static ScanMap step_from_lane(const ThreadScan *scanner, ScanMap step, Scalar distance) {
  LLVMValueRef factor = from_lane(scanner, step.factor, distance),
               term = from_lane(scanner, step.term, distance);
  return (ScanMap){factor, term, from_lane(scanner, step.boost, distance)};
}

static void replace_unless(const ThreadScan *scanner, LLVMValueRef keeps, LLVMValueRef *value,
                           LLVMValueRef other) {
  if (*value)
    *value = numbered_select(scanner->generator, keeps, *value, other);
}

// Each mantissa is below 2, so the product of a warp's needs no normalising.
static JoinedMaps across_lanes(const ThreadScan *scanner, JoinedMaps own) {
  Scalar place = place_along(scanner, scanner->generator->lane, scanner->lanes);
  for (int distance = 1; distance < scanner->lanes.size; distance *= 2) {
    JoinedMaps earlier = {step_from_lane(scanner, own.step, scalar_constant(-distance)), NULL};
    earlier.exponent = from_lane(scanner, own.exponent, scalar_constant(-distance));
    JoinedMaps joined = compose(scanner, earlier, own, as_step(scanner, own));
    LLVMValueRef is_early = is_before(scanner, place, distance);
    replace_unless(scanner, is_early, &own.step.factor, joined.step.factor);
    replace_unless(scanner, is_early, &own.step.term, joined.step.term);
    replace_unless(scanner, is_early, &own.exponent, joined.exponent);
  }
  return own;
}

static JoinedMaps within_run(const ThreadScan *scanner, const int *registers) {
  // The mantissa of a subnormal number is small, but a normalised one times this many of them is normal.
  enum { SAFE_FACTORS = 4 };
  JoinedMaps total = normalised(scanner, (JoinedMaps){scanner->steps[registers[0]], NULL});
  for (int i = 1; i < scanner->length; i++) {
    ScanMap next = scanner->steps[registers[i]];
    total = compose(scanner, total, normalised(scanner, (JoinedMaps){next, NULL}), next);
    if (i % SAFE_FACTORS == 0 && i + 1 < scanner->length)
      total = normalised(scanner, total);
  }
  return normalised(scanner, total);
}

static ScanMap *run_totals(const ThreadScan *scanner) {
  int count = scanner->lines * scanner->runs;
  ScanMap *totals = NEW_ARRAY(scanner->generator->context, ScanMap, count);
  for (int run = 0; run < count; run++) {
    const int *registers = scanner->registers + (ptrdiff_t)run * scanner->length;
    totals[run] = as_step(scanner, across_lanes(scanner, within_run(scanner, registers)));
  }
  return totals;
}

// Those of each run's term, factor and boost that exist, side by side.
static Exchange publish_totals(const ThreadScan *scanner, const ScanMap *totals) {
  Generator *generator = scanner->generator;
  VECTOR(LLVMValueRef) values = {0};
  for (int run = 0; run < scanner->lines * scanner->runs; run++) {
    LLVMValueRef parts[] = {totals[run].term, totals[run].factor, totals[run].boost};
    for (int i = 0; i < COUNT_OF(parts); i++)
      if (parts[i])
        PUSH(generator->context, values, parts[i]);
  }
  LLVMValueRef is_early =
      is_before(scanner, place_along(scanner, generator->lane, scanner->lanes), scanner->lanes.size - 1);
  return exchange_values(generator, scanner->s, values.items, values.count,
                         LLVMBuildNot(generator->builder, is_early, ""));
}

// Another warp's total of a run, which has the same parts as our own.
static ScanMap published_total(const Exchange *exchange, Scalar way, int run, ScanMap total) {
  LLVMValueRef *parts[] = {&total.term, &total.factor, &total.boost};
  int number = run * (!!total.term + !!total.factor + !!total.boost);
  for (int i = 0; i < COUNT_OF(parts); i++)
    if (*parts[i])
      *parts[i] = exchanged_value(exchange, way, number++);
  return total;
}

// Returns the value before this thread's part of a run, and moves `carry` past all threads' parts.
static LLVMValueRef value_before(const ThreadScan *scanner, const Exchange *exchange, int run, ScanMap total,
                                 LLVMValueRef *carry) {
  Generator *generator = scanner->generator;
  Scalar lane = place_along(scanner, generator->lane, scanner->lanes),
         warp = place_along(scanner, generator->warp, scanner->warps);
  LLVMValueRef before = *carry;
  if (!exchange) {
    Scalar to_last =
        scalar_add(generator, scalar_scaled(generator, lane, -1), scalar_constant(scanner->lanes.size - 1));
    *carry = apply(scanner, step_from_lane(scanner, total, to_last), *carry);
  }
  for (int place = 0; exchange && place < scanner->warps.size; place++) {
    Scalar way = scalar_constant(scanner->s->scan.backward ? scanner->warps.size - 1 - place : place);
    before = numbered_select(generator, is_before(scanner, warp, place), before, *carry);
    *carry = apply(scanner, published_total(exchange, way, run, total), *carry);
  }
  return numbered_select(generator, is_before(scanner, lane, 1), before,
                         apply(scanner, step_from_lane(scanner, total, scalar_constant(-1)), before));
}

static ThreadScan scanner_for(Generator *generator, const Statement *s) {
  const Layout *layout = s->layout;
  ThreadScan scanner = {
      generator, s, type_kind(s->target->tensor.type), layout_registers(s->scan.carry->layout),
      1,         1, .lanes = {.step = 1, .size = 1},   .warps = {.step = 1, .size = 1}};
  int span = 1;
  EACH (digit, layout->digits) {
    if (digit->axis != s->scan.axis)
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
    int coordinate = layout_coordinate(layout, HOLDER_REGISTER, r, s->scan.axis);
    int place = coordinate / (span * scanner.length) * scanner.length + coordinate % scanner.length;
    scanner.registers[layout_matching_register(layout, r, s->scan.carry->layout) * each +
                      (s->scan.backward ? each - 1 - place : place)] = r;
  }
  return scanner;
}

void generate_scan(Generator *generator, const Statement *s) {
  ThreadScan scanner = scanner_for(generator, s);
  Frame frame = frame_for(generator, s->layout);
  Type type = s->target->tensor.type;
  LLVMValueRef *values = evaluate_as(&frame, s->scan.term, type),
               *factors = s->scan.factor ? evaluate_as(&frame, s->scan.factor, type) : NULL;
  scanner.steps = NEW_ARRAY(generator->context, ScanMap, frame.count);
  for (int r = 0; r < frame.count; r++)
    scanner.steps[r] = s->scan.reducer == REDUCE_PRODUCT
                           ? (ScanMap){.factor = values[r]}
                           : (ScanMap){factors ? factors[r] : NULL, values[r], NULL};
  LLVMValueRef *carries = tile_values(generator, s->scan.carry, &scanner.lines);
  const ScanMap *totals = scanner.lanes.size * scanner.warps.size > 1 ? run_totals(&scanner) : NULL;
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
  set_tile(generator, s->scan.carry, carries);
  set_tile(generator, s->target, values);
}
