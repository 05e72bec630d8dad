// The passes from tile IR to machine IR, in the order in which they run. Each returns NULL, or else why the
// schedule does not fit, which leaves the kernel unusable.
#ifndef TESSEL_PASSES_MACHINE_MACHINE_H
#define TESSEL_PASSES_MACHINE_MACHINE_H

#include "ir/tile/tile.h"

typedef struct {
  const char *name;
  const char *(*run)(Context *context, Kernel *kernel);
  bool gives_machine_ir; // from here on the machine verifier applies
} KernelPass;

// The table of these passes. Those over the whole program are in simplify/rewrites.h.
extern const KernelPass kernel_passes[];
extern const int kernel_pass_count;

// Gives each dot a unit, its accumulator a layout, and its operands a place.
const char *choose_units(Context *context, Kernel *kernel);
// Moves the other reads of loops with dots into shared memory, so that they too are copied ahead.
const char *stage_reads(Context *context, Kernel *kernel);
// Gives every other tile and statement a layout, and converts through shared memory where they disagree.
const char *assign_layouts(Context *context, Kernel *kernel);
// Has the kernel load what it reads of an updated input before it stores over that.
const char *order_updates(Context *context, Kernel *kernel);
// Issues the loads that follow an exchange among warps before it, so that memory is waited for once.
const char *advance_loads(Context *context, Kernel *kernel);
// Hands the copies into shared memory to warps of their own, through rings of buffers.
const char *split_roles(Context *context, Kernel *kernel);
// Where the schedule wants no such warps, makes each step of a loop copy for a later one.
const char *prefetch_copies(Context *context, Kernel *kernel);
// Sends stores through shared memory, and on by TMA, where their layout would waste bandwidth.
const char *plan_stores(Context *context, Kernel *kernel);
// Its last step: gives stores that add room to sum up in shared memory, if the schedule asks for it.
const char *keep_private_sums(Context *context, Kernel *kernel);
// Surrounds the computing warps' own writes to shared memory with barriers.
const char *place_barriers(Context *context, Kernel *kernel);
// Rotates loops so that one step's last dots run beside the next step's elementwise work.
const char *overlap_dots(Context *context, Kernel *kernel);
// Waits for each asynchronous dot as late as its readers allow.
const char *place_waits(Context *context, Kernel *kernel);
// Ping-pong: keeps groups of warps out of step, so that they do not all want the same unit at once.
const char *place_ping_pong(Context *context, Kernel *kernel);
// Keeps a result in registers until the next tile's dots are running, and sends it beside them.
const char *defer_store(Context *context, Kernel *kernel);
// Takes several steps of a recurrence in each trip of its loop, and loads for them a trip ahead.
const char *unroll_steps(Context *context, Kernel *kernel);
// Where the loads of one step fill so many registers of each thread.
int most_steps_in_a_trip(double registers);
// Lays out shared memory and shares the registers between the roles.
const char *allocate_resources(Context *context, Kernel *kernel);

#define WGMMA_ROWS 64
#define MOST_STAGES 8 // that are worth having

typedef struct {
  int rows, columns, depth; // of the tile
  int bits;                 // of an operand's element
  bool suits_tensor_cores, is_integer;
  bool prefers_rows; // an operand comes from registers, so a warp should hold whole rows
} DotSize;

// Sets the best unit for a dot of this size, and how the warps divide it.
void fit_unit(const Target *target, int warps, DotSize size, DotShape *shape);

// The warps that a kernel with copies has beside those that compute.
int copying_warps(const Target *target, const Parameters *with);
bool warps_fit(int warps, int resident);
// What a block may use if `resident` are to share a multiprocessor.
int shared_budget(const Target *target, int resident);
// What private sums may take of that, and how many copies of them spare the lanes of a warp from colliding.
int private_room(const Target *target, int resident);
int private_copies(int bytes, int room);
// The registers of a computing thread, with or without copying warps beside it.
int register_budget(const Target *target, int warps, int resident, bool has_copier);
bool instruction_fits(const Target *target, int warps, int resident, const DotShape *shape, int columns);
// What the kernel's tiles and rings take so far.
int shared_bytes_used(const Kernel *kernel);
// The shared memory that this leaves for stores, and what they would take of it.
int room_for_stores(const Kernel *kernel);
int staging_wanted(Context *context, Kernel *kernel);
// The registers that a computing thread of the kernel gets. Needs its roles.
int computing_registers(Context *context, const Kernel *kernel);

#endif
