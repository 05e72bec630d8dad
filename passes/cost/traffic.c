// What reaches memory: the cache serves the rest, if the tiles that share it run at about the same time.
#include "passes/cost/geometry.h"
#include "passes/machine/access.h"
#include "passes/machine/machine.h"

#include <math.h>

#define USABLE_CACHE 0.278 // of its size: each half keeps its own copy of what both halves read
#define OWN_CACHE 0.4      // of its size, for what the same multiprocessor reads again
#define BAND_CACHE 0.2     // of its size, for what a band of uneven tiles shares
#define WINDOWS_CACHE 0.4  // likewise, where tiles share only with those near them
#define SHORT_STREAM 5.0   // times the cache, up to which reads gain by leaving it first
#define CACHE_SLICES 80    // each adds to the lines that it holds
#define BANK_CONFLICTS 3.5 // the most lanes of a warp that meet in one bank, at random
#define SWAP_RETRIES 4     // shared memory adds floats by compare-and-swap
#define USUAL_WARPS 40.0   // that a multiprocessor holds where the assembler chooses

static AxisSet serial_axes(const Survey *survey) {
  return survey->carried | (survey->scanned & survey->single);
}

static bool is_made_by_each_step(const Geometry *geometry, const Item *item) {
  return item->tensor && item->axes & serial_axes(geometry->survey) && !item_loop(geometry, item);
}

// As machine/unroll.c will have it. Reads of one tensor are taken to pass their values on.
double steps_at_once(const Geometry *geometry, const Item *item) {
  const Survey *survey = geometry->survey;
  if (!is_made_by_each_step(geometry, item) || geometry->dotted || !geometry->setting->memory->assumes_layout)
    return 1;
  double registers = 0;
  EACH (read, survey->items) {
    bool is_new = read->kind == ITEM_READ && is_made_by_each_step(geometry, read);
    for (const Item *other = survey->items.items; is_new && other < read; other++)
      is_new = other->tensor != read->tensor || other->axes != read->axes;
    if (is_new)
      registers += fmax(tile_points(geometry, read->axes) / (geometry->with.warps * WARP_SIZE), 1);
  }
  return registers > 0 ? most_steps_in_a_trip(registers) : 1;
}

double run_points(const Geometry *geometry, const Item *item) {
  return item->inner < 0                                        ? 1
         : has_axis(serial_axes(geometry->survey), item->inner) ? steps_at_once(geometry, item)
                                                                : geometry->choice->sizes[item->inner];
}

// The bytes that lie together in an access. A tile of whole rows runs on into the next row.
static double run_bytes(const Geometry *geometry, const Item *item) {
  double element = type_bits(item->tensor->type) / 8.0;
  if (item->inner < 0 || has_axis(serial_axes(geometry->survey), item->inner))
    return element * run_points(geometry, item);
  bool runs_on =
      geometry->trips[item->inner] == 1 && !item->is_gather && has_axis(item->axes, item->inner + 1);
  return element * used_points(geometry, axis_bit(item->inner) | (runs_on ? axis_bit(item->inner + 1) : 0));
}

static double touched_bytes(const Geometry *geometry, const Item *item) {
  const int *sizes = geometry->choice->sizes;
  double points = used_points(geometry, item->axes & ~item->window);
  EACH_AXIS (axis, item->window & geometry->tiled)
    points *= 1 + (sizes[axis] - 1.0) / sizes[item->partners[axis]];
  EACH_AXIS (axis, item->coarse)
    points /= (double)smaller(sizes[axis], item->granule);
  return points * item->spread * type_bits(item->tensor->type) / 8 /
         (item->halo >= 0 ? sizes[item->halo] : 1);
}

double moved_bytes(const Geometry *geometry, const Item *item) {
  double bytes = touched_bytes(geometry, item) * fmax(1, SECTOR_BYTES / run_bytes(geometry, item));
  return fmin(bytes, item->tensor_bytes + SECTOR_BYTES);
}

// What a tile reads or writes of a tensor in all, counting each byte once.
static double distinct_bytes(const Geometry *geometry, const Item *item) {
  const Site *site = &geometry->survey->sites.items[item_loop(geometry, item)];
  AxisSet loops = site->enclosing | (item->uses & ~geometry->grid);
  double rounds = item_rounds(geometry, item);
  return touched_bytes(geometry, item) *
         fmax(rounds / trips_along(geometry, loops & (~item->axes | item->window)), rounds > 0);
}

// The grid axes along which tiles read the same bytes.
static AxisSet sharing_axes(const Geometry *geometry, const Item *item) {
  return geometry->grid & (~item->axes | geometry->survey->sites.items[item->site].enclosing);
}

// The bytes of a tile that its neighbours along an axis read too.
static double shared_along(const Geometry *geometry, int axis) {
  double bytes = 0;
  EACH (item, geometry->survey->items)
    if (item->kind == ITEM_READ && has_axis(sharing_axes(geometry, item), axis))
      bytes += distinct_bytes(geometry, item);
  return bytes;
}

static double concurrent_tiles(const Geometry *geometry) {
  const Parameters *with = &geometry->with;
  double resident = geometry->dotted || with->persistent
                        ? with->resident
                        : fmax(floor(USUAL_WARPS / with->warps), 1) / with->blocks;
  return fmin(geometry->setting->target->card.processors * resident, geometry->tiles);
}

static int power_of_two_near(double value, double most) {
  int power = 1;
  while (1.4 * power < value && power < most && power < 4096)
    power *= 2;
  return power;
}

// Blocks pair up along the axis on which they share the most, among those where their steps are the same.
static bool pair_blocks(Geometry *geometry) {
  AxisSet even = geometry->grid & ~geometry->survey->guarded;
  EACH (site, geometry->survey->sites) {
    even &= site->is_irregular ? 0 : ~site->tested;
    EACH (range, site->ranges)
      even &= range->is_loaded ? 0 : ~range->moves;
  }
  int best = geometry->sweep;
  EACH_AXIS (axis, geometry->sweep < 0 ? even : 0)
    if (geometry->trips[axis] > 1 &&
        (best < 0 || shared_along(geometry, (int)axis) > shared_along(geometry, best)))
      best = (int)axis;
  geometry->sweep = best;
  if (best >= 0)
    geometry->tiles *= 2 * ceil(geometry->trips[best] / 2) / geometry->trips[best];
  return best >= 0;
}

// The longest tiles of a short last band would start when all else is nearly done, so the others share it
// out.
static int uneven_band(const Geometry *geometry, double wanted) {
  double trips = geometry->trips[geometry->sweep], neighbours = geometry->tiles / trips;
  int band = power_of_two_near(wanted, neighbours);
  double rest = fmod(neighbours, band);
  bool is_short = rest > 0 && neighbours > band && rest * trips < 2 * concurrent_tiles(geometry);
  return is_short ? (int)ceil(neighbours / floor(neighbours / band)) : band;
}

// Only the tiles of one group share its operand, and they need no band if a wave holds them all anyway.
static double longest_band(const Geometry *geometry, int axis) {
  double tiles = geometry->survey->tiles_of_group;
  if (!has_axis(geometry->survey->group_tiles, axis))
    return geometry->trips[axis];
  return geometry->trips[geometry->sweep] * tiles <= concurrent_tiles(geometry) / 2 ? 1 : tiles;
}

// The grid axis along which windows move, or -1.
static int window_axis(const Geometry *geometry) {
  EACH (site, geometry->survey->sites)
    EACH (range, site->ranges)
      EACH_AXIS (axis, range->is_window ? range->moves & geometry->grid & geometry->tiled : 0)
        return (int)axis;
  return -1;
}

// Uneven tiles go longest first within as many neighbours as the cache holds. Even ones go in bands whose
// shape makes a wave of blocks read the least.
bool order_tiles(Geometry *geometry) {
  if (geometry->with.multicast > 1 && !pair_blocks(geometry))
    return false;
  int windows = window_axis(geometry), uneven = windows < 0 ? geometry->survey->uneven : windows, next = -1,
      *sweep = &geometry->sweep;
  AxisSet many = 0;
  EACH_AXIS (axis, geometry->grid)
    many |= geometry->trips[axis] > 1 ? axis_bit((int)axis) : 0;
  if (*sweep < 0 && uneven >= 0 && has_axis(many, uneven))
    *sweep = uneven;
  EACH_AXIS (axis, many)
    if (*sweep < 0)
      *sweep = (int)axis;
    else if (next < 0 && (int)axis != *sweep)
      next = (int)axis;
  if (next < 0 || !has_parameter(geometry->choice->open, PARAMETER_GROUP))
    return true;
  double along = shared_along(geometry, *sweep), cache = geometry->setting->target->card.cache_bytes;
  if (*sweep == uneven)
    geometry->with.group =
        uneven_band(geometry, (windows < 0 ? BAND_CACHE : WINDOWS_CACHE) * cache / (along + 1));
  else if (along > 0)
    geometry->with.group =
        power_of_two_near(sqrt(concurrent_tiles(geometry) * shared_along(geometry, next) / along),
                          longest_band(geometry, next));
  return true;
}

typedef struct {
  const Geometry *geometry;
  double covered[MOST_AXES]; // tiles along each grid axis, by the blocks that run together
  double cache;              // usable bytes
  double misses;             // share of the bytes that a tile reads again, and the cache has lost
} Wave;

static double wave_sharing(const Wave *wave, const Item *item) {
  double sharing = 1;
  const Survey *survey = wave->geometry->survey;
  EACH_AXIS (axis, sharing_axes(wave->geometry, item))
    sharing *= has_axis(survey->group_tiles, axis) && item->axes & survey->groups
                   ? fmin(wave->covered[axis], survey->tiles_of_group)
                   : wave->covered[axis];
  return sharing;
}

static void cover_wave(const Geometry *geometry, Wave *wave) {
  int sweep = geometry->sweep;
  double concurrent = concurrent_tiles(geometry), others = concurrent, in_use = 1;
  wave->geometry = geometry;
  wave->cache = USABLE_CACHE * geometry->setting->target->card.cache_bytes;
  if (sweep >= 0) {
    wave->covered[sweep] = fmax(fmin(geometry->trips[sweep], concurrent / geometry->with.group), 1);
    others /= wave->covered[sweep];
  }
  EACH_AXIS (axis, geometry->grid)
    if ((int)axis != sweep) {
      wave->covered[axis] = fmax(fmin(geometry->trips[axis], others), 1);
      others /= wave->covered[axis];
    }
  EACH (item, geometry->survey->items)
    if (item->kind == ITEM_READ && !item->has_twin)
      in_use +=
          fmin(concurrent * distinct_bytes(geometry, item) / wave_sharing(wave, item), item->tensor_bytes);
  double kept = fmin(OWN_CACHE * geometry->setting->target->card.cache_bytes / in_use, 1);
  wave->misses = 1 - kept * kept;
}

static double bytes_past_cache(const Wave *wave, const Item *item) {
  const Geometry *geometry = wave->geometry;
  double once = distinct_bytes(geometry, item),
         all = touched_bytes(geometry, item) * item_rounds(geometry, item);
  return geometry->tiles * (item->has_twin ? wave->misses * all : once + wave->misses * fmax(all - once, 0)) /
         wave_sharing(wave, item);
}

// Whether data divide one of the item's axes into segments, which are taken to cover it.
static bool is_segmented(const Geometry *geometry, const Item *item) {
  for (int site = item->site; site > 0; site = geometry->survey->sites.items[site].parent)
    EACH (range, geometry->survey->sites.items[site].ranges)
      if (range->is_segment && has_axis(item->axes, range->axis))
        return !item->is_gather && !item->has_twin;
  return false;
}

static bool is_warm(const Wave *wave, const Item *item, double bytes) {
  return wave->geometry->survey->nest->step
             ? bytes < OWN_CACHE * wave->geometry->setting->target->card.cache_bytes
             : item->tensor->role == TENSOR_INTERMEDIATE && item->tensor_bytes < wave->cache;
}

static bool has_several_readers(const Wave *wave, const Item *item) {
  const Geometry *geometry = wave->geometry;
  bool is_multicast = geometry->with.multicast > 1 && !has_axis(item->axes, geometry->sweep);
  return wave_sharing(wave, item) >= (is_multicast ? 4 : 2);
}

static double empty_rows(const Geometry *geometry, const Item *item) {
  if (item->inner < 0 || item->is_gather || item->window || item->coarse)
    return 0;
  AxisSet across = item->axes & ~axis_bit(item->inner);
  double row_bytes = tile_points(geometry, axis_bit(item->inner)) * type_bits(item->tensor->type) / 8;
  return item_rounds(geometry, item) * (tile_points(geometry, across) - used_points(geometry, across)) *
         ceil(row_bytes / LINE_BYTES);
}

static void count_read(const Wave *wave, const Item *item, Features *features) {
  const Geometry *geometry = wave->geometry;
  double bytes = bytes_past_cache(wave, item), run = run_bytes(geometry, item);
  bool stays = item->tensor_bytes < wave->cache / 2, feeds_dots = geometry->dotted && item->operand_of >= 0;
  features->empty_rows += feeds_dots && !item->has_twin ? empty_rows(geometry, item) : 0;
  if (stays || (item->window && !item->is_gather))
    bytes = fmin(bytes, item->tensor_bytes);
  // Tiles that gather the same block are often neighbours, but only the data could tell.
  if (item->is_gather && !(item->gathered & geometry->tiled) && bytes > item->tensor_bytes)
    bytes = sqrt(bytes * item->tensor_bytes);
  if (item->is_gather && bytes > item->tensor_bytes)
    bytes -= (bytes - item->tensor_bytes) * fmin(wave->cache / item->tensor_bytes, 1);
  if (is_segmented(geometry, item))
    bytes = fmax(bytes, item->tensor_bytes);
  if (is_warm(wave, item, bytes)) {
    features->warm_bytes += bytes;
    return;
  }
  features->read_bytes += stays ? bytes : bytes * fmax(1, SECTOR_BYTES / run);
  features->crossing_bytes += feeds_dots && !stays && has_several_readers(wave, item) ? bytes : 0;
  features->read_runs += stays ? 0 : bytes / fmax(run, SECTOR_BYTES);
}

static void count_write(const Wave *wave, const Item *item, Features *features) {
  const Geometry *geometry = wave->geometry;
  double bytes = bytes_past_cache(wave, item), run = run_bytes(geometry, item);
  // A sector that is written in part must be read first.
  double sectors = fmax(1, SECTOR_BYTES / run);
  if (item->is_gather && item->tensor->is_updated && item != geometry->survey->scatter) {
    features->missed_bytes += sectors > 1 ? bytes * sectors : 0;
  } else if (item->is_gather) {
    // Additions land anywhere in the part of the tensor that a wave's tiles cover.
    double span = item->tensor_bytes;
    EACH_AXIS (axis, item->axes & ~item->gathered & geometry->grid)
      span *= wave->covered[axis] / geometry->trips[axis];
    features->missed_bytes += fmax(1 - wave->cache / span, 0) * bytes * sectors;
    double filled = item->tensor->is_updated ? 0 : item->tensor_bytes;
    bytes = filled + 2 * fmin(bytes * sectors, item->tensor_bytes);
    sectors = 1;
  }
  *(is_warm(wave, item, bytes) ? &features->warm_bytes : &features->written_bytes) += bytes * sectors;
  features->written_runs += bytes / fmax(run, SECTOR_BYTES);
  features->ragged_bytes += item->vector_bytes < VECTOR_BYTES ? bytes : 0;
}

// Reads that leave the cache first spare what is in it, such as lines that would have to be written back. But
// large writes push those out anyway, and over a long stream such reads are a little slower. A scatter always
// has its target to keep.
void count_traffic(Geometry *geometry, Features *features) {
  const Target *target = geometry->setting->target;
  Wave wave;
  cover_wave(geometry, &wave);
  bool scatters = false;
  double written = 0;
  EACH (item, geometry->survey->items) {
    if (item->kind == ITEM_READ && item->halo < 0 && !item->is_repeat)
      count_read(&wave, item, features);
    if (item->kind == ITEM_WRITE)
      count_write(&wave, item, features);
    written += item->kind == ITEM_WRITE ? item->tensor_bytes : 0;
    scatters |= item->kind == ITEM_WRITE && item->is_gather;
  }
  bool is_short = written < wave.cache &&
                  features->read_bytes + features->written_bytes < SHORT_STREAM * target->card.cache_bytes;
  if (has_parameter(geometry->choice->open, PARAMETER_EVICT))
    geometry->with.evict = target->eviction && (scatters || is_short);
}

void count_additions(const Geometry *geometry, const Tensor *tensor, double sectors, double instructions,
                     Features *features) {
  const Parameters *with = &geometry->with;
  const Target *target = geometry->setting->target;
  double bytes = geometry->survey->scatter->tensor_bytes, adders = geometry->tiles;
  if (tags_private_sums(geometry) && target->private_sums) {
    features->private_additions += instructions * BANK_CONFLICTS;
  } else if (with->private_sums && target->private_sums) {
    bool is_float = type_kind(tensor->type) == KIND_FLOAT;
    int copies = private_copies(4 * with->private_sums, private_room(target, with->resident));
    features->private_additions +=
        instructions * (copies < WARP_SIZE ? BANK_CONFLICTS : 1) * (is_float ? SWAP_RETRIES : 1);
    adders = with->persistent ? fmin(adders, target->card.processors * with->resident) : adders;
    sectors = ceil(bytes / SECTOR_BYTES);
  }
  if (sums_up_windows(geometry) && target->private_sums) {
    double rounds = ceil((double)with->private_sums / with->warps / WARP_SIZE);
    sectors = ceil(with->private_sums * type_bits(tensor->type) / 8.0 / SECTOR_BYTES);
    features->outside.global_accesses += rounds;
    features->outside.branches += 2 * rounds;
    features->barriers += 2;
  }
  const double risk = 2; // for a scatter that a hot place would slow tenfold
  sectors *= geometry->risks_hot_places ? risk : !tensor->is_safeguard; // that seldom gets a term
  features->atomic_sectors += adders * sectors / fmin(fmax(ceil(bytes / LINE_BYTES), 1), CACHE_SLICES);
}
