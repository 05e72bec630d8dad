// Hashing for tables in memory. It does not resist an adversary.
#ifndef TESSEL_SUPPORT_HASH_H
#define TESSEL_SUPPORT_HASH_H

#include <stdint.h>

// Folds `value` into `hash`. The top bits of the result are mixed best. The expression printer orders
// operands by it, so another formula would change printed text.
static inline uint64_t hash_mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15U;
  return hash ^ hash >> 29;
}

#endif
