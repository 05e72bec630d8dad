// The state of a running kernel, and what handlers need to work on it. Clusters run one after another; the
// warps of a cluster run round robin, each running until it has to wait. A fault unwinds to the launch.
#ifndef TESSEL_RUNTIME_SIM_MACHINE_H
#define TESSEL_RUNTIME_SIM_MACHINE_H

#include "runtime/driver.h"
#include "runtime/sim/memory.h"
#include "runtime/sim/race.h"

#include <string.h>

// Marks the hot loops, which are built a second time for processors with AVX2 and FMA.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
#define VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define VECTORISED
#endif
#define INLINE static inline __attribute__((always_inline))

#define ALL(lane) for (int lane = 0; (lane) < WARP_LANES; (lane)++)
#define ACTIVE(lane, mask)                                                                                   \
  for (Mask lanes_left = (mask), lane; lanes_left && ((lane) = (Mask)__builtin_ctz(lanes_left), true);       \
       lanes_left &= lanes_left - 1)

// A register. One of 32 bits or fewer has only the first half, and the bits above its width mean nothing.
typedef union {
  uint32_t u32[WARP_LANES];
  int32_t s32[WARP_LANES];
  float f32[WARP_LANES];
  uint64_t u64[WARP_LANES];
  int64_t s64[WARP_LANES];
  double f64[WARP_LANES];
} Lanes;

enum { GROUP_HISTORY = 32, NAMED_BARRIERS = 16, MOST_MBARRIERS = 256, GROUP_WARPS = 4 };

// One kind of asynchronous operation of a warp. They are numbered from 1, and end in that order.
typedef struct {
  int agent;
  uint32_t started;
  uint32_t commit_count[WARP_LANES];
  uint32_t commits[WARP_LANES][GROUP_HISTORY]; // `started` at each of a lane's recent commits
} Queue;

// Lanes that are at the same instruction.
typedef struct {
  int at;
  Mask lanes;
} Path;

// What a wgmma in flight is doing with a register.
typedef struct {
  uint32_t operation;
  int32_t instruction : 31;
  bool only_read : 1;
} InFlight;

struct Warp {
  uint32_t *registers;
  Cluster *cluster;
  ThreadBlock *block;
  int number; // within its block
  Mask live;
  Path paths[WARP_LANES];
  int path_count;
  const Instruction *current;                             // set for reports
  enum { WARP_GOES_ON, WARP_RETRIES, WARP_YIELDS } pause; // set by a handler that waits
  bool arrived, released;                                 // at the barrier or wgmma that it waits at
  uint32_t reduced;                                       // the result of its last bar.red
  uint32_t cluster_phase;
  int register_limit;
  uint8_t *local;

  int agent;
  Clock *clock;
  uint32_t time, lanes_joined; // its lanes' accesses are ordered up to `lanes_joined`
  Queue copies, bulk_stores, wgmmas;
  bool wgmma_fenced;
  uint32_t wgmmas_over, bulk_stores_over;
  const Instruction *last_bulk_store;
  InFlight *in_flight; // for each slot of the register file
};

typedef struct {
  uint32_t arrived, expected; // warps; `expected` is 0 for all that are live
  uint32_t waiting;           // a bit for each warp
  uint32_t true_count, thread_count;
  Clock *clock;
} NamedBarrier;

typedef struct {
  uint32_t offset;
  int32_t expected, pending;
  int64_t bytes; // that are still to come
  uint32_t phase;
  uint32_t loaded_phase, observed_phase; // one past the last that had a bulk load, and was waited for
  const Instruction *last_load;
  int agent;
  Stamp initialised;
  Clock *gathering, *completed;
} Mbarrier;

struct ThreadBlock {
  uint32_t number, rank;
  uint8_t *shared; // indexed by the low bits of a shared address
  Shadow shadow;
  Warp *warps;
  int live_warps, spare_registers;
  NamedBarrier barriers[NAMED_BARRIERS];
  Mbarrier mbarriers[MOST_MBARRIERS];
  int mbarrier_count;
};

// Asynchronous work that has started and not landed.
typedef struct Pending Pending;
struct Pending {
  void (*land)(Pending *pending);
  Warp *warp;
  const Instruction *instruction;
  Queue *queue; // whose wait lands it; NULL if it signals an mbarrier
  uint32_t number;
  ThreadBlock *block;
  Mbarrier *mbarrier;
  uint32_t phase;
  union {
    struct {
      Mask lanes;
      uint8_t *to[WARP_LANES];
      const uint8_t *from[WARP_LANES];
      uint8_t bytes[WARP_LANES];
    } copy;
    struct {
      MapDescription map; // of rank 0 for a plain run of `bytes` bytes at its address
      int32_t corner[5];
      uint32_t offset, bytes;
    } bulk;
    int arrivals;
  };
};

typedef struct {
  bool checks; // for races, unwritten memory and results in flight
  bool latest; // asynchronous work lands as late as it may, and blocks and warps run in reverse order
} SimulatorOptions;

struct Cluster {
  Context *context;
  char *report;
  SimulatorOptions options;
  DeviceMemory *memory;
  PtxModule *module;
  const PtxEntry *entry;
  const KernelLaunch *launch;
  uint8_t *parameters;
  uint32_t shared_end;
  ThreadBlock *blocks;
  int block_count, warps_per_block;
  uint64_t progress; // counts all that could end a wait
  uint64_t executed; // instructions, each once for all the lanes of a warp that take it together
  VECTOR(Pending) pending;
  Agent *agents;
  int agent_count, agent_capacity;
  uint32_t barrier_arrived, barrier_phase; // of barrier.cluster, in warps
  Clock *barrier_gathering, *barrier_completed, *scratch_clock;
};

// Memory that launches reuse, because touching fresh pages costs more than a small kernel.
typedef struct {
  void *bytes;
  size_t size;
} Scratch;

// ---- launch.c and execute.c

// Runs a whole grid. The cluster comes with its fields up to `launch` set.
void machine_launch(Cluster *cluster, Scratch *scratch);
// Runs the blocks now in the cluster to their end.
void machine_run(Cluster *cluster);
Clock *machine_new_clock(Cluster *cluster);
// Reports the warp's current instruction, and `other` too if it is not NULL. The lane may be LANE_ANY.
_Noreturn void machine_fault(Warp *warp, unsigned lane, const Instruction *other, const char *format, ...)
    PRINTF_LIKE(4);

// ---- access.c

typedef struct {
  uint8_t *bytes;
  ThreadBlock *block; // if in shared memory
  uint32_t offset;
} ResolvedAddress;

typedef enum { USE_READ = 1, USE_WRITE = 2, USE_UPDATE = 3 } Use;

void machine_addresses(Warp *warp, Operand base, int32_t offset, uint64_t addresses[WARP_LANES]);
// These check the bounds. For global memory they also keep track of what is written.
uint8_t *machine_global(Warp *warp, unsigned lane, uint64_t address, uint64_t bytes, Use use);
ResolvedAddress machine_shared(Warp *warp, unsigned lane, Space space, uint64_t address, uint32_t bytes);
ResolvedAddress machine_locate(Warp *warp, unsigned lane, Space space, uint64_t address, uint32_t bytes,
                               Use use);
void machine_check_alignment(Warp *warp, unsigned lane, uint64_t address, uint32_t alignment);

// ---- barrier.c, mbarrier.c, pending.c, wgmma.c, tensor_map.c

void machine_check_whole_warp(Warp *warp, Mask mask);
void barriers_note_exit(Warp *warp);
Mbarrier *mbarrier_find(Warp *warp, unsigned lane, ResolvedAddress location);
void mbarrier_update(Warp *warp, Mbarrier *mbarrier, int64_t arrivals, int64_t bytes);

// Lands the work now, or keeps it for later, as the options say.
void pending_start(Pending *pending);
// Lands the work of `queue` up to a number.
void pending_land_through(Cluster *cluster, const Queue *queue, uint32_t number);
// Lands the oldest work that signals an mbarrier. Returns false if there is none.
bool pending_land_signal(Cluster *cluster);
void queue_commit(Queue *queue, Mask mask);
// Ends all but the `left` latest groups. Returns the number of the last operation that is over.
uint32_t queue_wait(Warp *warp, Queue *queue, Mask mask, unsigned left);

// Faults if the instruction touches a register that a wgmma in flight owns.
void wgmma_check_registers(Warp *warp, const Instruction *instruction);

// Returns what the real driver would object to, or NULL.
const char *tensor_map_encode(const MapDescription *description, EncodedMap *map);
bool tensor_map_decode(const uint8_t *bytes, MapDescription *description);

// Where a swizzle of 32, 64 or 128 bytes, or none, puts a byte of shared memory.
static inline uint32_t swizzle_offset(uint32_t offset, uint32_t swizzle_bytes) {
  return swizzle_bytes ? offset ^ (offset >> 3 & (swizzle_bytes - CHUNK_BYTES)) : offset;
}

// ---- Registers

INLINE Lanes *lanes_of(const Warp *warp, Operand operand) {
  return (Lanes *)(warp->registers + (operand & ~(Operand)(WARP_LANES - 1)));
}

INLINE Mask read_predicate(const Warp *warp, Operand operand) {
  Mask bits = lanes_of(warp, operand)->u32[0];
  return operand & OPERAND_NEGATED ? ~bits : bits;
}

INLINE void write_predicate(Warp *warp, Operand operand, Mask bits, Mask mask) {
  Lanes *to = lanes_of(warp, operand);
  to->u32[0] = (to->u32[0] & ~mask) | (bits & mask);
}

// A table, because a shift that differs by lane does not vectorise everywhere.
INLINE Mask lane_bit(int lane) {
#define FOUR_BITS(first) 1U << (first), 2U << (first), 4U << (first), 8U << (first)
  static const Mask bits[WARP_LANES] = {FOUR_BITS(0),  FOUR_BITS(4),  FOUR_BITS(8),  FOUR_BITS(12),
                                        FOUR_BITS(16), FOUR_BITS(20), FOUR_BITS(24), FOUR_BITS(28)};
  return bits[lane];
}

INLINE uint64_t read_lane(const Warp *warp, Operand operand, unsigned lane) {
  return operand & OPERAND_WIDE ? lanes_of(warp, operand)->u64[lane] : lanes_of(warp, operand)->u32[lane];
}

INLINE void write_lane(Warp *warp, Operand operand, unsigned lane, uint64_t value) {
  if (operand & OPERAND_WIDE)
    lanes_of(warp, operand)->u64[lane] = value;
  else
    lanes_of(warp, operand)->u32[lane] = (uint32_t)value;
}

INLINE void write_lanes_32(Warp *warp, Operand operand, const Lanes *from, Mask mask) {
  Lanes *to = lanes_of(warp, operand);
  if (mask == ALL_LANES) {
    ALL (lane)
      to->u32[lane] = from->u32[lane];
    return;
  }
  ALL (lane)
    to->u32[lane] ^= (to->u32[lane] ^ from->u32[lane]) & -(uint32_t)((mask & lane_bit(lane)) != 0);
}

INLINE void write_lanes_64(Warp *warp, Operand operand, const Lanes *from, Mask mask) {
  Lanes *to = lanes_of(warp, operand);
  if (mask == ALL_LANES) {
    ALL (lane)
      to->u64[lane] = from->u64[lane];
    return;
  }
  ALL (lane)
    to->u64[lane] ^= (to->u64[lane] ^ from->u64[lane]) & -(uint64_t)((mask & lane_bit(lane)) != 0);
}

// Defines a handler that sets its first operand to `expression`, in which A, B and C stand for a lane of the
// next operands. It computes all lanes and keeps the active ones, so the expression must be safe on any bits.
#define A(field) (lanes_of(warp, operands[1])->field[lane])
#define B(field) (lanes_of(warp, operands[2])->field[lane])
#define C(field) (lanes_of(warp, operands[3])->field[lane])
#define LANEWISE(name, kind, width, expression)                                                              \
  VECTORISED static void name(Warp *warp, const Instruction *instruction, Mask mask) {                       \
    const Operand *operands = instruction->operands;                                                         \
    Lanes result;                                                                                            \
    ALL (lane)                                                                                               \
      result.kind##width[lane] = (expression);                                                               \
    write_lanes_##width(warp, operands[0], &result, mask);                                                   \
  }

#endif
