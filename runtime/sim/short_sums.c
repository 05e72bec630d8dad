// How Hopper's wgmma sums f8 products. The 32 products and the accumulator are aligned to the largest of
// their exponents, and each is cut toward zero 13 bits below it. The exponent of a product is the sum of its
// factors', before any normalising. The exact total of what is left is cut to 14 significant bits in turn.
#include "runtime/sim/formats.h"
#include "runtime/sim/matrix.h"

enum { KEPT_BITS = 13, FRACTION_BITS = 23 };

// The power of two that a value's exponent stands for; `least` for a subnormal, and 0 for 0.
static inline float binade(float value, float least) {
  float power = float_of_bits(bits_of_float(value) & 0x7F800000);
  return value == 0 || power > least ? power : least;
}

static float least_normal(PtxType type) {
  return type == PTX_E4M3 ? 0x1p-6F : 0x1p-14F;
}

typedef struct {
  float values[DEPTH_BYTES][TILE_COLUMNS], binades[DEPTH_BYTES][TILE_COLUMNS];
} Columns;

static inline float cut_to_kept_bits(float sum) {
  return float_of_bits(bits_of_float(sum) & ~0U << (FRACTION_BITS - KEPT_BITS));
}

static inline void add_row(const float *row, float least, const Columns *right, float *sums) {
  float tops[TILE_COLUMNS], plain[TILE_COLUMNS], scales[TILE_COLUMNS];
  int32_t totals[TILE_COLUMNS];
  for (int j = 0; j < TILE_COLUMNS; j++) {
    tops[j] = binade(sums[j], 0);
    plain[j] = sums[j];
  }
  for (int k = 0; k < DEPTH_BYTES; k++)
    for (int j = 0; j < TILE_COLUMNS; j++) {
      float power = binade(row[k], least) * right->binades[k][j];
      tops[j] = power > tops[j] ? power : tops[j];
      plain[j] += row[k] * right->values[k][j];
    }
  for (int j = 0; j < TILE_COLUMNS; j++) {
    scales[j] = (1 << KEPT_BITS) / tops[j];
    scales[j] = isfinite(plain[j]) && isfinite(scales[j]) ? scales[j] : 0;
    totals[j] = scales[j] != 0 ? (int32_t)(sums[j] * scales[j]) : 0;
  }
  for (int k = 0; k < DEPTH_BYTES; k++)
    for (int j = 0; j < TILE_COLUMNS; j++)
      totals[j] += (int32_t)(scales[j] != 0 ? row[k] * right->values[k][j] * scales[j] : 0);
  for (int j = 0; j < TILE_COLUMNS; j++)
    sums[j] = scales[j] != 0 ? cut_to_kept_bits((float)totals[j] / scales[j]) : plain[j];
}

VECTORISED void matrix_accumulate_short(Warp *warp, const Instruction *instruction,
                                        float left[WARP_ROWS][DEPTH_BYTES], const float *right, int pitch,
                                        const Operand *sums, bool accumulates) {
  Columns columns;
  for (int k = 0; k < DEPTH_BYTES; k++)
    for (int j = 0; j < TILE_COLUMNS; j++) {
      columns.values[k][j] = right[k * pitch + j];
      columns.binades[k][j] = binade(columns.values[k][j], least_normal(instruction->variant));
    }
  Lanes results[4];
  for (int row = 0; row < WARP_ROWS; row++) {
    float line[TILE_COLUMNS];
    int first_lane = row % 8 * 4, first_register = row / 8 * 2;
    for (int j = 0; j < TILE_COLUMNS; j++)
      line[j] = accumulates ? lanes_of(warp, sums[first_register + j % 2])->f32[first_lane + j / 2] : 0;
    add_row(left[row], least_normal(instruction->source_type), &columns, line);
    for (int j = 0; j < TILE_COLUMNS; j++)
      results[first_register + j % 2].f32[first_lane + j / 2] = line[j];
  }
  for (int i = 0; i < 4; i++)
    write_lanes_32(warp, sums[i], &results[i], ALL_LANES);
}
