#include "target/target.h"

#include "support/diagnostic.h"

#include <string.h>

// The sm_80 limits are those of the smallest card that runs it (RTX 30).
static const Target targets[] = {
    {.name = "sm_90a",
     .sm = 90,
     .block_shared_bytes = 227 << 10,
     .processor_shared_bytes = 228 << 10,
     .wgmma = true,
     .fp8 = true,
     .tma = true,
     .register_handover = true,
     .clusters = true,
     .early_launch = true,
     .matrix_stores = true,
     .has_slow_mma = true},
    {.name = "sm_80", .sm = 80, .block_shared_bytes = 99 << 10, .processor_shared_bytes = 100 << 10},
};

static const struct {
  const char *name;
  size_t offset;
  bool everywhere;
} capabilities[] = {
    {"wgmma", offsetof(Target, wgmma), false},
    {"mma", offsetof(Target, mma), true},
    {"tma", offsetof(Target, tma), false},
    {"clusters", offsetof(Target, clusters), false},
    {"early-launch", offsetof(Target, early_launch), false},
    {"stmatrix", offsetof(Target, matrix_stores), false},
    {"cp-async", offsetof(Target, async_copy), true},
    {"vectors", offsetof(Target, vectors), true},
    {"warp-roles", offsetof(Target, warp_roles), true},
    {"pipelining", offsetof(Target, pipelining), true},
    {"overlap", offsetof(Target, overlap), true},
    {"mask-skipping", offsetof(Target, mask_skipping), true},
    {"persistence", offsetof(Target, persistence), true},
    {"splitting", offsetof(Target, splitting), true},
    {"repacking", offsetof(Target, repacking), true},
    {"eviction", offsetof(Target, eviction), true},
    {"private-sums", offsetof(Target, private_sums), true},
};

const char *target_name(int number) {
  return number < COUNT_OF(targets) ? targets[number].name : NULL;
}

const char *capability_name(int number) {
  return number < COUNT_OF(capabilities) ? capabilities[number].name : NULL;
}

bool target_has(const Target *target, int capability) {
  return *(const bool *)((const char *)target + capabilities[capability].offset);
}

static Target less_disabled(Target target, const char *const *disabled, int count) {
  for (int i = 0; i < COUNT_OF(capabilities); i++) {
    bool *flag = (bool *)((char *)&target + capabilities[i].offset);
    *flag = *flag || capabilities[i].everywhere;
    for (int k = 0; k < count; k++)
      *flag = *flag && strcmp(disabled[k], capabilities[i].name) != 0;
  }
  target.fp8 = target.fp8 && target.wgmma;
  return target;
}

Target target_named(Context *context, const char *name, const char *card, const char *const *disabled,
                    int disabled_count) {
  name = name ? name : targets[0].name;
  for (int i = 0; i < COUNT_OF(targets); i++)
    if (strcmp(targets[i].name, name) == 0) {
      Target target = less_disabled(targets[i], disabled, disabled_count);
      target.card = *card_for(name, card);
      return target;
    }
  fail(context, (Place){0}, "unknown architecture '%s'; use sm_90a, or sm_80 for any GPU since Ampere", name);
}
