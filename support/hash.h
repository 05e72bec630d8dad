// Hashing for tables and checksums. It does not resist an adversary.
#ifndef TESSEL_SUPPORT_HASH_H
#define TESSEL_SUPPORT_HASH_H

#include <stddef.h>
#include <stdint.h>

// Folds `value` into `hash`. The top bits of the result are mixed best. The expression printer orders
// operands by it, so another formula would change printed text.
static inline uint64_t hash_mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15U;
  return hash ^ hash >> 29;
}

// FNV-1a. The module format stores it as its checksum, so it can never change.
static inline uint64_t hash_bytes(const void *bytes, size_t size) {
  uint64_t hash = 0xCBF29CE484222325U;
  for (size_t k = 0; k < size; k++)
    hash = (hash ^ ((const unsigned char *)bytes)[k]) * 0x100000001B3U;
  return hash;
}

#endif
