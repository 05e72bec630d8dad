// The checker of shared memory, which finds races whatever order the simulator happens to run things in.
//
// Everything that touches shared memory is an agent with a time of its own: a warp, whose time moves on
// whenever it signals; its cp.async copies, its bulk stores and a warpgroup's wgmmas, which count their
// operations; and the bulk loads of one mbarrier, whose time is the phase. An access leaves a stamp of its
// agent and time. A clock says up to what time each agent's accesses are known to be over. Barriers carry
// clocks from those that arrive to those that wait, and waiting for asynchronous work advances its agent in
// the waiter's clock. Two accesses race if one writes, and the later one's clock does not cover the stamp.
//
// So after warp 0 stores at time 1 and meets warp 1 at a barrier, warp 1's clock has 1 for warp 0 and it may
// load. A store at time 2, after the barrier, is not covered until they meet again.
//
// It errs towards silence: a cell keeps three readers, and a lane signals and waits for its whole warp.
#ifndef TESSEL_RUNTIME_SIM_RACE_H
#define TESSEL_RUNTIME_SIM_RACE_H

#include "runtime/sim/ptx.h"

typedef struct ThreadBlock ThreadBlock;
typedef struct Cluster Cluster;

typedef enum { AGENT_WARP, AGENT_COPY, AGENT_BULK_STORE, AGENT_BULK_LOAD, AGENT_WGMMA } AgentKind;

typedef struct {
  AgentKind kind;
  int owner; // the number of its warp, or of the first warp of its group
} Agent;

// A clock is an array of these, one for each agent.
typedef struct {
  uint32_t over;
  uint32_t fenced; // up to here, its accesses have also passed a fence.proxy.async
} Clock;

// In place of a lane: several lanes of the warp, or several warps, stored the same value; an atomic.
enum { LANE_ANY = WARP_LANES, LANE_ANY_WARP, LANE_ATOMIC };

typedef union {
  struct {
    uint64_t lane : 6, agent : 13, instruction : 19, time : 26;
  };
  uint64_t bits; // 0 for none
} Stamp;

enum { CELL_READERS = 3, CHUNK_BYTES = 16 };

typedef struct {
  Stamp write, reads[CELL_READERS];
} Cell;

// Each chunk is tracked in the largest cells that its accesses allow.
typedef struct {
  Cell *cells; // for byte b of chunk c, at b * chunk_count + c
  uint8_t *cell_bytes;
  uint8_t *promised; // what shared memory will hold once all cp.async copies land
  uint32_t chunk_count;
} Shadow;

// One instruction's dealings with shared memory.
typedef struct {
  Warp *warp;
  const Instruction *instruction;
  const Clock *clock;
  Stamp stamp;
  Stamp cleared; // the last write found to be safely in the past
  bool asynchronous_proxy;
  int reader; // which of a cell's readers it replaces
} SharedAccess;

int race_new_agent(Cluster *cluster, AgentKind kind, int owner);
void clock_join(const Cluster *cluster, Clock *into, const Clock *from);
// Adds what the warp has done so far to `into`.
void race_signal(Warp *warp, Clock *into);
void race_observe(Warp *warp, const Clock *from);
// Orders the accesses of a warp's lanes with each other.
void race_join_lanes(Warp *warp);
void race_fence_proxy(Warp *warp);

void shadow_reset(Shadow *shadow);
// An access by the warp's own lanes.
SharedAccess race_access(Warp *warp, const Instruction *instruction);
// An access that the warp starts and `agent` carries out.
SharedAccess race_access_by(Warp *warp, const Instruction *instruction, int agent, uint32_t time);
// `bytes` is a power of two up to a chunk, and `offset` a multiple of it. Set the stamp's lane first.
void race_read(SharedAccess *access, ThreadBlock *block, uint32_t offset, uint32_t bytes);
// `value` is what will be stored, or NULL if that is not known.
void race_write(SharedAccess *access, ThreadBlock *block, uint32_t offset, uint32_t bytes, const void *value);
// Checks that the write stamped `written` is still the last at `offset`, and is in the warp's past.
void race_check_mbarrier(Warp *warp, ThreadBlock *block, uint32_t offset, Stamp written);

#endif
