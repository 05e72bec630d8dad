// What the passes over one variant share.
#ifndef TESSEL_IR_NEST_SETTING_H
#define TESSEL_IR_NEST_SETTING_H

#include "ir/nest/memory.h"
#include "target/target.h"

typedef struct {
  Context *context;
  const Program *program;
  const Target *target;
  const Typical *typical;
  Memory *memory;
  bool may_bound;         // a schedule may hold a dynamic extent whole, which adds to the guard
  bool has_steady_scores; // the nest in hand does; see fuse/steady.c
  bool is_helper;         // the kernel serves a form, and can have no kernels before or after it
} Setting;

#endif
