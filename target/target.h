// A target is data: the limits and instructions of one family of GPUs, and the card of it to schedule for.
#ifndef TESSEL_TARGET_TARGET_H
#define TESSEL_TARGET_TARGET_H

#include "support/context.h"
#include "target/card.h"

#define WARP_SIZE 32
#define GROUP_WARPS 4   // warps that issue one wgmma together
#define VECTOR_BYTES 16 // the widest access of one thread

typedef struct {
  const char *name;
  int sm;
  int block_shared_bytes, processor_shared_bytes;
  // Capabilities and optimisations; a request can switch each off by name.
  bool wgmma, mma, fp8, tma, async_copy, vectors, register_handover, clusters, early_launch, matrix_stores;
  bool warp_roles, pipelining, overlap, mask_skipping, persistence, splitting, repacking, eviction,
      private_sums;
  bool has_slow_mma; // only wgmma reaches the peak
  Card card;
} Target;

// The target of this name, or the default for NULL, with card_for its name and `card`, less the capabilities
// among `disabled`. Fails for an unknown name.
Target target_named(Context *context, const char *name, const char *card, const char *const *disabled,
                    int disabled_count);

// NULL after the last; the first is the default.
const char *target_name(int number);

// The names that switch a capability off; NULL after the last.
const char *capability_name(int number);
bool target_has(const Target *target, int capability);

#endif
