// A target is data: the limits, rates and instructions of one family of GPUs.
#ifndef TESSEL_TARGET_TARGET_H
#define TESSEL_TARGET_TARGET_H

#include "support/context.h"
#include "target/rates.h"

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
  // The peaks of a typical card, which no kernel exceeds.
  int processors;
  double cycles_per_us;
  double tensor_macs;           // of 16-bit operands, for a multiprocessor in a cycle
  double double_macs;           // likewise
  double cache_bytes_per_cycle; // for a multiprocessor
  double memory_bytes_per_us, cache_bytes;
  bool has_slow_mma; // only wgmma reaches the peak
  const Rates *rates;
} Target;

// The target of this name, or the default for NULL, less the capabilities among `disabled`. Fails for an
// unknown name.
Target target_named(Context *context, const char *name, const char *const *disabled, int disabled_count);

// NULL after the last; the first is the default.
const char *target_name(int number);

// The names that switch a capability off; NULL after the last.
const char *capability_name(int number);
bool target_has(const Target *target, int capability);

#endif
