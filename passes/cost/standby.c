#include "passes/cost/standby.h"

#include <math.h>

// Being idle is the usual case. Beyond a small share of its time when busy, that counts so many times more.
#define SMALL_SHARE 0.1
#define IDLE_TO_BUSY 3
// Idle blocks hold the registers of busy ones, so a multiprocessor is taken to have room for so many warps.
#define IDLE_WARPS 32
// They start at a lower rate than the blocks of a plan's last kernel, by this factor.
#define SLOW_DISPATCH 2.5
// The last busy tiles end alone, which takes so many times their waits.
#define DRAIN 3
// The totals that one row merges are few on average, but some row is taken to have so many.
#define LONGEST_MERGE 192
#define STRIPS_TO_AN_OWNER 8
// Each point of a thread keeps its mask until its loads have come. Each doubling beyond so many slows it so.
#define FEW_POINTS 16
#define SLOWING_BY_MASKS 0.2
// The idle rows of a busy tile take the instructions of all their points.
#define SLOWING_BY_IDLE_ROWS 0.2

double idle_us(const Target *target, double tiles, int warps) {
  const Rates *rates = target->card.rates;
  double each = tiles / target->card.processors, waves = ceil(each * warps / IDLE_WARPS);
  return fmax(waves * (rates->memory_wait + rates->gather_wait),
              each * SLOW_DISPATCH * rates->block_dispatch) /
         target->card.cycles_per_us;
}

// The axes whose points may each be idle.
static AxisSet rows_of(const Survey *survey) {
  AxisSet rows = 0;
  EACH (index, survey->nest->writes.items[0].condition->free)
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

// Whether a tile has several rows, each of several results.
static bool has_wide_rows(const Geometry *geometry) {
  AxisSet rows = rows_of(geometry->survey);
  return geometry->tiled & rows && geometry->tiled & geometry->survey->written & ~rows;
}

// Dots hide their waits, but a few busy tiles take as long as one wave of them.
double standby_risk_us(const Geometry *geometry, double us) {
  double idle = idle_us(geometry->setting->target, geometry->tiles, geometry->with.warps);
  double risk = idle + IDLE_TO_BUSY * fmax(idle - SMALL_SHARE * us, 0);
  if (geometry->dotted)
    return risk + us * fmin(geometry->setting->target->card.processors / geometry->tiles, 1) / 2;
  double own = tile_points(geometry, geometry->tiled) / (geometry->with.warps * WARP_SIZE);
  double slowing =
      SLOWING_BY_MASKS * log2(fmax(own / FEW_POINTS, 1)) + SLOWING_BY_IDLE_ROWS * has_wide_rows(geometry);
  return risk + drain_us(geometry) + us * (busy_share(geometry) * (1 + slowing) - 1);
}
