// A card decides what is fast, and never what is legal: code that is scheduled for one runs on all of its
// arch.
#ifndef TESSEL_TARGET_CARD_H
#define TESSEL_TARGET_CARD_H

#include "target/rates.h"

typedef struct {
  const char *name, *arch;
  // Its peaks, which no kernel exceeds.
  int processors;
  double cycles_per_us;
  double tensor_macs;           // of 16-bit operands, for a multiprocessor in a cycle
  double double_macs;           // likewise
  double cache_bytes_per_cycle; // for a multiprocessor
  double memory_bytes_per_us, cache_bytes;
  const Rates *rates;
} Card;

// NULL after the last.
const Card *card_at(int number);
// The card of this name if it has this arch, and else the arch's first. `name` may be NULL.
const Card *card_for(const char *arch, const char *name);
// By the name that the driver gives, such as "NVIDIA H100 80GB HBM3". NULL for a card that is not described.
const Card *card_of_device(const char *device_name);

#endif
