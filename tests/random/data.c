// The values of a case's inputs. All are finite, and legal for the program.
#include "tests/random/case.h"

#include <math.h>

typedef enum {
  SPREAD_NORMAL,
  SPREAD_POSITIVE,
  SPREAD_EQUAL,
  SPREAD_TINY,
  SPREAD_HUGE,
  SPREAD_OUTLIERS,
  SPREAD_LARGE_MEAN,
  SPREAD_ZEROS,
  SPREAD_WIDE,
  SPREAD_COUNT
} Spread;

// Sizes that a type holds with room to spare. A product of a few of them still fits an f32.
typedef struct {
  double tiny, huge, outlier;
  double mean;    // beside which a spread of 1 keeps about half its bits
  double lowest;  // of a mask
  int most_steps; // binary orders between a factor and 1
} Extremes;

static const Extremes extremes[TYPE_COUNT] = {
    [TYPE_F64] = {1e-9, 1e6, 1e8, 1e7, -0x1.fffffep127, 100},
    [TYPE_F32] = {1e-9, 1e6, 1e8, 3000, -0x1.fffffep127, 100},
    [TYPE_BF16] = {1e-9, 1e6, 1e8, 20, -0x1.fep127, 100},
    [TYPE_F16] = {1e-4, 300, 30000, 50, -65504, 13},
    [TYPE_F8E4M3] = {0.02, 50, 400, 4, -448, 6},
    [TYPE_F8E5M2] = {1e-4, 300, 30000, 4, -57344, 13},
    [TYPE_F4E2M1] = {0.5, 3, 6, 2, -6, 1},
};

// From 0 up to 1.
static double next_fraction(uint64_t *state) {
  return (double)(next_random(state) >> 11) * 0x1p-53;
}

static void set_real(Array *array, int64_t position, double value) {
  array_set_bits(array, position, float_to_bits(array->type, value));
}

static double spread_value(Spread spread, const Extremes *sizes, double normal, double fraction) {
  switch (spread) {
  case SPREAD_POSITIVE: return fraction;
  case SPREAD_EQUAL: return 0.7;
  case SPREAD_TINY: return normal * sizes->tiny;
  case SPREAD_HUGE: return normal * sizes->huge;
  case SPREAD_OUTLIERS:
    return fraction < 0.02 ? copysign(sizes->outlier * (1 - 25 * fraction), normal) : normal;
  case SPREAD_LARGE_MEAN: return normal + sizes->mean;
  case SPREAD_ZEROS: return fraction < 0.7 ? 0 : normal;
  case SPREAD_WIDE: return normal * sizes->tiny * pow(sizes->huge / sizes->tiny, fraction);
  default: return normal;
  }
}

static Spread choose_spread(Tape *tape, Temper temper) {
  if (temper == TEMPER_LONG)
    return one_in(tape, 2) ? SPREAD_EQUAL : SPREAD_POSITIVE;
  return temper == TEMPER_TAME || !choose(tape, 4) ? SPREAD_NORMAL : (Spread)choose(tape, SPREAD_COUNT);
}

// Changes what array_randomise left. Bytes of one sign lie at the far end of their type.
static void spread_out(Array *array, Spread spread, uint64_t state) {
  bool is_byte = array->type == TYPE_I8 || array->type == TYPE_U8;
  for (int64_t at = 0; at < array->count; at++) {
    if (type_kind(array->type) == KIND_FLOAT)
      set_real(array, at,
               spread_value(spread, &extremes[array->type], array_real(array, at), next_fraction(&state)));
    else if (is_byte && (spread == SPREAD_EQUAL || spread == SPREAD_POSITIVE))
      array_set_bits(array, at, (array->type == TYPE_U8 ? 254 : 128) + next_random(&state) % 2);
  }
}

// Some rows are masked whole.
static void fill_mask(Array *array, uint64_t state) {
  int64_t width = array->shape.extents[array->shape.rank - 1];
  for (int64_t at = 0; at < array->count; at++) {
    bool is_masked = at / width % 5 == 1 || next_random(&state) % 3 == 0;
    set_real(array, at, is_masked ? extremes[array->type].lowest : 0);
  }
}

typedef enum { PATH_ALTERNATING, PATH_SWEEPING, PATH_GROWING_AFTER_ZERO, PATH_COUNT } Path;

// The running product of one line swings between about 2^-100 and 2^100, or becomes 0.
static void fill_line(Array *array, int64_t first, int axis, uint64_t *state) {
  enum { WIDEST = 100 };
  Path path = (Path)(next_random(state) % PATH_COUNT);
  int stride = 1 + (int)(next_random(state) % (uint64_t)extremes[array->type].most_steps);
  int64_t zero = path == PATH_GROWING_AFTER_ZERO ? (int64_t)(next_random(state) % 2) : -1;
  double height = 0;
  for (int64_t step = 0; step < array->shape.extents[axis]; step++) {
    bool turns = path == PATH_ALTERNATING ? height * stride > 0 : fabs(height + stride) > WIDEST;
    stride = turns && zero < 0 ? -stride : stride;
    double factor = step == zero ? 0 : ldexp(0.75 + 0.5 * next_fraction(state), stride);
    set_real(array, first + step * array->strides[axis], next_random(state) % 8 ? factor : -factor);
    height += log2(factor);
  }
}

static void fill_factors(const Variable *variable, Array *array, uint64_t state) {
  int axis = 0;
  while (variable->axes.items[axis] != variable->bound)
    axis++;
  for (int64_t at = 0; at < array->count; at++) {
    if (at / array->strides[axis] % array->shape.extents[axis] == 0)
      fill_line(array, at, axis, &state);
  }
}

static void fill_positions(const Case *test, const Variable *variable, Array *array, uint64_t state) {
  int64_t bound = test->sizes[test->generator->size_of[variable->bound]];
  for (int64_t i = 0; i < array->count; i++) {
    int64_t random = (int64_t)(next_random(&state) >> 1);
    int64_t value = variable->data == DATA_INSIDE ? random % larger(bound, 1) : random % (bound + 4) - 2;
    array_set_bits(array, i,
                   (uint64_t)(variable->data == DATA_RISING ? i * bound / array->count + random % 2 : value));
  }
}

// Either end of the array's type, or a value whose low word alone looks harmless.
static int64_t far_position(const Array *array, uint64_t *state) {
  static const int64_t far[] = {INT32_MIN, INT32_MAX, -1, INT64_MIN, INT64_MAX, (int64_t)1 << 32};
  return far[next_random(state) % (array->type == TYPE_I64 ? COUNT_OF(far) : 3)];
}

static void fill_keys(Tape *tape, Array *array, int64_t bound, uint64_t state) {
  enum { EVEN, SKEWED, SORTED, EQUAL, ORDERS };
  int order = choose(tape, ORDERS);
  bool is_bad = one_in(tape, 2);
  for (int64_t at = 0; at < array->count; at++) {
    double fraction = next_fraction(&state),
           share[ORDERS] = {fraction, pow(fraction, 6), (double)at / (double)array->count, 0.5};
    int64_t key = (int64_t)(share[order] * (double)bound);
    if (is_bad && next_random(&state) % 8 == 0)
      key = next_random(&state) % 2 ? bound + key : far_position(array, &state);
    array_set_bits(array, at, (uint64_t)key);
  }
}

static void fill_offsets(Tape *tape, Array *array, int64_t bound, uint64_t state) {
  enum { WHOLE, SKEWED, INNER, BEYOND, FALLING, FAR, SHUFFLED, KINDS };
  int kind = choose(tape, KINDS);
  int64_t length = array->shape.extents[array->shape.rank - 1];
  for (int64_t at = 0; at < array->count; at++) {
    int64_t step = at % length;
    double share = step + 1 == length ? 1
                   : step             ? ((double)step + next_fraction(&state)) / (double)length
                                      : 0;
    bool is_odd = next_random(&state) % (uint64_t)(length / 2 + 1) == 0;
    if (kind == SHUFFLED || (kind == FALLING && is_odd))
      share = next_fraction(&state);
    share = kind == SKEWED   ? pow(share, 12)
            : kind == INNER  ? 0.2 + 0.5 * share
            : kind == BEYOND ? 1.5 * share - 0.2
                             : share;
    array_set_bits(
        array, at,
        (uint64_t)(kind == FAR && is_odd ? far_position(array, &state) : (int64_t)(share * (double)bound)));
  }
}

// Some ranges leave gaps, and others may overlap or run backward.
static void fill_lengths(Tape *tape, Array *array, int64_t bound, uint64_t state) {
  int64_t length = larger(array->shape.extents[array->shape.rank - 1], 1);
  int64_t most = one_in(tape, 2) ? 3 * bound / length + 2 : bound / length / 2 + 2;
  for (int64_t at = 0; at < array->count; at++)
    array_set_bits(array, at, next_random(&state) % (uint64_t)(most + 1) - 1);
}

void fill_input(const Case *test, Tape *tape, const Variable *variable, Array *array, uint64_t seed) {
  tape->track = TRACK_VALUES;
  if (variable->data == DATA_MASK) {
    fill_mask(array, seed);
  } else if (variable->data == DATA_FACTORS) {
    fill_factors(variable, array, seed);
  } else if (variable->data == DATA_GAIN) {
    array_randomise(test->context, array, seed, 1);
    spread_out(array, one_in(tape, 2) ? SPREAD_HUGE : SPREAD_TINY, seed);
  } else if (variable->data >= DATA_KEYS) {
    int64_t bound = test->sizes[test->generator->size_of[variable->bound]];
    (variable->data == DATA_KEYS      ? fill_keys
     : variable->data == DATA_OFFSETS ? fill_offsets
                                      : fill_lengths)(tape, array, bound, seed);
  } else if (variable->data != DATA_ANY) {
    fill_positions(test, variable, array, seed);
  } else {
    array_randomise(test->context, array, seed, 70);
    spread_out(array, choose_spread(tape, test->generator->temper), seed);
  }
}
