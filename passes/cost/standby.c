#include "passes/cost/standby.h"

#include <math.h>

// It is taken to be idle so many times for each that it is busy.
#define IDLE_TO_BUSY 3
// Idle blocks hold the registers of busy ones, so a multiprocessor is taken to have room for so many warps.
#define IDLE_WARPS 48
// The last busy tiles end alone, which takes so many times their waits.
#define DRAIN 10
// The totals that one row merges are few on average, but some row is taken to have so many.
#define LONGEST_MERGE 192
#define STRIPS_TO_AN_OWNER 8
// Each point of a thread keeps its mask until its loads have come, and each row its range. Each doubling
// beyond so many slows it so.
#define FEW_POINTS 16
#define FEW_ROWS 2
#define SLOWING_BY_MASKS 0.2
// Rows of single numbers are loaded so many at once, and take much the same time under any tiles that fill
// the card. So only this share of the differences in their prices is believed.
#define NARROW_RUN 4
#define NARROW_TRUST 0.1
// The idle rows of a busy tile take the instructions of all their points.
#define SLOWING_BY_IDLE_ROWS 0.2

double idle_us(const Target *target, double tiles, int warps) {
  const Rates *rates = target->card.rates;
  double each = tiles / target->card.processors, waves = ceil(each * warps / IDLE_WARPS);
  return fmax(waves * (rates->memory_wait + rates->gather_wait), each * rates->block_dispatch) /
         target->card.cycles_per_us;
}

// The axes whose points may each be idle.
static AxisSet rows_of(const Survey *survey) {
  AxisSet rows = 0;
  const Expr *test = survey->nest->writes.items[0].condition;
  // The tests of data come before those that keep a narrow write to its first points.
  while (test->op == OP_AND && !expr_holds(test->operands[1], OP_READ))
    test = test->operands[0];
  EACH (index, test->free)
    rows |= axis_bit(exprs_find(survey->indices->all, *index));
  return rows;
}

// Whether the rows merge totals, of which they have one on average.
static bool merges(const Survey *survey, const Reach *range) {
  return range->share * survey->extents[range->axis] <= 1;
}

static double drain_us(const Geometry *geometry) {
  const Survey *survey = geometry->survey;
  const Card *card = &geometry->setting->target->card;
  double cycles = 0, bytes = sizeof(float) * tile_points(geometry, geometry->tiled & ~rows_of(survey));
  for (int site = 1; site < survey->sites.count; site++) {
    cycles += DRAIN * geometry->rounds[site] * card->rates->memory_wait;
    EACH (range, survey->sites.items[site].ranges)
      if (merges(survey, range))
        cycles += geometry->trips[range->axis] * fmin(LONGEST_MERGE / survey->extents[range->axis], 1) *
                  (card->rates->memory_wait + card->rates->cache_wait + bytes / card->cache_bytes_per_cycle);
  }
  return cycles / card->cycles_per_us;
}

// Of the time that its features say. A row that merges is busy only at an owner's first strip.
static double busy_share(const Geometry *geometry) {
  const Survey *survey = geometry->survey;
  EACH (site, survey->sites)
    EACH (range, site->ranges)
      if (merges(survey, range))
        return fmin(tile_points(geometry, rows_of(survey)) / STRIPS_TO_AN_OWNER, 1);
  return 1;
}

static double slowing(const Geometry *geometry, bool is_narrow) {
  AxisSet rows = rows_of(geometry->survey);
  double own = tile_points(geometry, geometry->tiled) / (geometry->with.warps * WARP_SIZE);
  double row = tile_points(geometry, geometry->tiled & ~rows);
  double run = fmin(geometry->with.vector, is_narrow ? fmin(row, NARROW_RUN) : row);
  double own_rows = own / fmax(run, row / WARP_SIZE);
  double doublings = log2(fmax(own / FEW_POINTS, 1)) + log2(fmax(own_rows / FEW_ROWS, 1));
  // Shorter runs take more loads, and longer ones spread each load over more lines.
  doublings += is_narrow ? fabs(log2((double)geometry->with.vector / NARROW_RUN)) : 0;
  return SLOWING_BY_MASKS * doublings + (!is_narrow && geometry->tiled & rows ? SLOWING_BY_IDLE_ROWS : 0);
}

// Dots hide their waits, but a few busy tiles take as long as one wave of them.
double standby_risk_us(const Geometry *geometry, double us) {
  double blocks = geometry->tiles * geometry->with.blocks;
  double risk = IDLE_TO_BUSY * idle_us(geometry->setting->target, blocks, geometry->with.warps);
  if (geometry->dotted)
    return risk + us * fmin(geometry->setting->target->card.processors / geometry->tiles, 1) / 2;
  bool is_narrow = !(geometry->survey->written & ~rows_of(geometry->survey));
  double share = (is_narrow ? NARROW_TRUST : 1) + slowing(geometry, is_narrow);
  return risk + drain_us(geometry) + us * (busy_share(geometry) * share - 1);
}
