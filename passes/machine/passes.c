#include "passes/machine/machine.h"

const KernelPass kernel_passes[] = {
    {"units", choose_units, false},      // first, since dots leave no choice of layout
    {"stage", stage_reads, false},       // before layouts, since shared memory suits any of them
    {"layouts", assign_layouts, true},   // may add copies, which the copying warps can take
    {"updates", order_updates, true},    // only layouts tell which thread loads what
    {"advance", advance_loads, true},    // only layouts tell where warps must meet
    {"roles", split_roles, true},        // fixes the size of the rings
    {"prefetch", prefetch_copies, true}, // moves the copies that roles has left in place
    {"stores", plan_stores, true},       // takes what shared memory the rings leave
    {"barriers", place_barriers, true},  // after the last pass that adds shared tiles
    {"overlap", overlap_dots, true},     // changes only the computing warps' order
    {"waits", place_waits, true},        // follows from the final order
    {"turns", place_ping_pong, true},    // must see every wait
    {"defer", defer_store, true},        // after the passes that look for loops of only dots
    {"unroll", unroll_steps, true},      // last of those that change statements, which it repeats
    {"allocate", allocate_resources, true},
};
const int kernel_pass_count = COUNT_OF(kernel_passes);
