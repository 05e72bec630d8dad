// Additions onto few places. Memory takes them in turn, so each block may sum up in shared memory first.
#include "passes/cost/model.h"
#include "passes/machine/access.h"
#include "passes/machine/machine.h"

#include <math.h>

#define LINE_BYTES 128
#define MOST_PRIVATE 32768
// Enough to hide the latency of memory, and few enough to leave each thread 64 registers.
#define PRIVATE_WARPS 32

static double sum_bytes(const Item *item) {
  return type_kind(item->tensor->type) == KIND_FLOAT ? type_bits(item->tensor->type) / 8.0 : 4;
}

static double elements_of(const Item *item) {
  return item->tensor_bytes * 8 / type_bits(item->tensor->type);
}

const Item *small_scatter(const Target *target, const Survey *survey) {
  const Item *item = survey->scatter;
  bool fits = item && elements_of(item) <= MOST_PRIVATE &&
              elements_of(item) * sum_bytes(item) <= private_room(target, 1);
  return fits ? item : NULL;
}

int private_elements(const Item *scatter) {
  return (int)fmax(elements_of(scatter), 1);
}

static int copies_for(const Model *model, const Item *item) {
  const int *knobs = model->choice->knobs;
  return private_copies((int)(knobs[KNOB_PRIVATE] * sum_bytes(item)),
                        private_room(model->target, knobs[KNOB_RESIDENT]));
}

// Blocks take tile after tile, so that they clear and flush their sums only once.
void plan_private_sums(Model *model, const Item *item) {
  int *knobs = model->choice->knobs;
  if (knobs[KNOB_PERSISTENT] < 0)
    knobs[KNOB_PERSISTENT] = model->target->persistence ? PERSISTENT_IN_TURN : PERSISTENT_NOT;
  if (knobs[KNOB_RESIDENT] > 0)
    return;
  knobs[KNOB_RESIDENT] = (int)larger(PRIVATE_WARPS / knobs[KNOB_WARPS], 1);
  while (knobs[KNOB_RESIDENT] > 1 &&
         knobs[KNOB_PRIVATE] * sum_bytes(item) > private_room(model->target, knobs[KNOB_RESIDENT]))
    knobs[KNOB_RESIDENT]--;
}

double private_wavefronts(const Model *model, const Item *item) {
  return SHARED_ADDITION * (copies_for(model, item) < WARP_SIZE ? BANK_CONFLICTS : 1) *
         (type_kind(item->tensor->type) == KIND_FLOAT ? SWAPPING_ADDITION : 1);
}

double contention_us(const Model *model, const Item *item) {
  const int *knobs = model->choice->knobs;
  double blocks = model->blocks, bytes = item_rounds(model, item) * moved_bytes(model, item);
  if (knobs[KNOB_PRIVATE]) {
    blocks = knobs[KNOB_PERSISTENT] ? fmin(blocks, model->target->processors * knobs[KNOB_RESIDENT]) : blocks;
    bytes = fmax(item->tensor_bytes, SECTOR_BYTES);
  }
  double slices = fmin(fmax(ceil(item->tensor_bytes / LINE_BYTES), 1), CACHE_SLICES);
  return blocks * bytes / SECTOR_BYTES / slices / model->target->cycles_per_us;
}
