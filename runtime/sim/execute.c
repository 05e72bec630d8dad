// The interpreter's loop: which warp runs next, and which of its lanes.
#include "runtime/sim/machine.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

// A warp that polls memory gives way after this many branches.
enum { BRANCHES_IN_A_TIME_SLICE = 1 << 16 };
// A failed try_wait need not mean that a warp is stuck, so only this many idle rounds are a deadlock.
enum { MOST_IDLE_ROUNDS = 64 };

static void append(Cluster *cluster, const char *format, ...) PRINTF_LIKE(2);
static void append(Cluster *cluster, const char *format, ...) {
  size_t used = strlen(cluster->report);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cluster->report + used, REPORT_BYTES - used, format, arguments);
  va_end(arguments);
}

static void append_line(Cluster *cluster, const Instruction *instruction) {
  char quoted[256];
  ptx_quote(cluster->module, instruction->line, quoted, sizeof quoted);
  append(cluster, " %s", quoted);
}

void machine_fault(Warp *warp, unsigned lane, const Instruction *other, const char *format, ...) {
  Cluster *cluster = warp->cluster;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cluster->report, REPORT_BYTES, format, arguments);
  va_end(arguments);
  append(cluster, "\n  in %s, block %u, warp %d", cluster->entry->name, warp->block->number, warp->number);
  if (lane < WARP_LANES)
    append(cluster, ", lane %u", lane);
  append(cluster, "\n  at");
  append_line(cluster, warp->current);
  if (other) {
    append(cluster, "\n  and");
    append_line(cluster, other);
  }
  stop(cluster->context);
}

static void add_path(Warp *warp, int at, Mask lanes) {
  if (!lanes)
    return;
  for (int i = 0; i < warp->path_count; i++) {
    if (warp->paths[i].at == at) {
      warp->paths[i].lanes |= lanes;
      return;
    }
  }
  warp->paths[warp->path_count++] = (Path){at, lanes};
}

static bool all_members_came(Warp *warp, const Instruction *instruction, Mask lanes, Mask active) {
  if (!instruction->members)
    return lanes == warp->live;
  Mask common = ALL_LANES;
  ALL (lane)
    common &= lanes_of(warp, instruction->members)->u32[lane];
  if (common == ALL_LANES)
    return lanes == warp->live;
  Mask members = 0;
  ACTIVE (lane, active) {
    Mask named = lanes_of(warp, instruction->members)->u32[lane];
    if (!(named >> lane & 1))
      machine_fault(warp, lane, NULL, "a lane is missing from its own member mask 0x%x", named);
    members |= named;
  }
  return !(members & warp->live & ~lanes);
}

static void branch_indirectly(Warp *warp, const Instruction *instruction, Mask active) {
  ACTIVE (lane, active) {
    int64_t at = (int64_t)instruction->target + 1 + lanes_of(warp, instruction->operands[0])->u32[lane];
    if (at >= warp->cluster->module->code.count)
      machine_fault(warp, lane, NULL, "a branch index is out of range");
    add_path(warp, (int)at, lane_bit((int)lane));
  }
}

static void exit_lanes(Warp *warp, Mask lanes) {
  warp->live &= ~lanes;
  warp->cluster->progress++;
  if (!warp->live) {
    warp->block->live_warps--;
    barriers_note_exit(warp);
  }
}

// Runs a path that has been taken off the warp's list until it parts, ends, must wait, or reaches the rank
// of another path; then puts it back. Returns false if it must wait.
static bool run_path(Warp *warp, Path path, int next_rank) {
  const Instruction *code = warp->cluster->module->code.items;
  const Instruction *instruction = code + path.at;
  int branches = 0;
  do {
    Mask active = instruction->guard ? path.lanes & read_predicate(warp, instruction->guard) : path.lanes;
    warp->cluster->executed++;
    if (!active) {
      instruction++;
      continue;
    }
    warp->current = instruction;
    if (warp->wgmmas_over != warp->wgmmas.started)
      wgmma_check_registers(warp, instruction);
    if (instruction->flow == FLOW_NEXT) {
      instruction->run(warp, instruction, active);
      instruction++;
      continue;
    }
    int at = (int)(instruction - code);
    if (instruction->flow <= FLOW_COLLECTIVE) {
      warp->pause = WARP_GOES_ON;
      if (instruction->flow == FLOW_COLLECTIVE && !all_members_came(warp, instruction, path.lanes, active))
        warp->pause = WARP_RETRIES;
      else
        instruction->run(warp, instruction, active);
      if (warp->pause != WARP_GOES_ON) {
        warp->cluster->executed -= warp->pause == WARP_RETRIES;
        int paths = warp->path_count;
        add_path(warp, at + (warp->pause == WARP_YIELDS), path.lanes);
        // Lanes that have joined others may be those that were missing. To wait would look like a deadlock.
        return warp->pause == WARP_RETRIES && warp->path_count == paths;
      }
      instruction++;
      continue;
    }
    if (instruction->run)
      instruction->run(warp, instruction, active);
    if (instruction->flow == FLOW_BRANCH && active == path.lanes && ++branches < BRANCHES_IN_A_TIME_SLICE) {
      instruction = code + instruction->target;
      continue;
    }
    add_path(warp, at + 1, path.lanes & ~active);
    if (instruction->flow == FLOW_BRANCH)
      add_path(warp, instruction->target, active);
    else if (instruction->flow == FLOW_INDIRECT)
      branch_indirectly(warp, instruction, active);
    else
      exit_lanes(warp, active);
    warp->cluster->progress += branches == BRANCHES_IN_A_TIME_SLICE;
    return branches < BRANCHES_IN_A_TIME_SLICE;
  } while (instruction->rank < next_rank);
  add_path(warp, (int)(instruction - code), path.lanes);
  return true;
}

// Runs the lowest path first, until all of them wait.
static void run_warp(Warp *warp) {
  const Instruction *code = warp->cluster->module->code.items;
  for (Mask waiting = 0;;) {
    int chosen = -1;
    int rank = INT_MAX;
    int next_rank = INT_MAX;
    for (int i = 0; i < warp->path_count; i++) {
      int its_rank = warp->paths[i].lanes & ~waiting ? code[warp->paths[i].at].rank : INT_MAX;
      if (its_rank < rank) {
        next_rank = rank;
        rank = its_rank;
        chosen = i;
      } else if (its_rank < next_rank) {
        next_rank = its_rank;
      }
    }
    if (chosen < 0)
      return;
    Path path = warp->paths[chosen];
    warp->paths[chosen] = warp->paths[--warp->path_count];
    waiting = run_path(warp, path, next_rank) ? waiting & ~path.lanes : waiting | path.lanes;
  }
}

static _Noreturn void report_deadlock(Cluster *cluster) {
  cluster->report[0] = 0;
  append(cluster, "deadlock in %s", cluster->entry->name);
  for (ThreadBlock *block = cluster->blocks; block < cluster->blocks + cluster->block_count; block++) {
    int last_line = 0;
    for (Warp *warp = block->warps; warp < block->warps + cluster->warps_per_block; warp++) {
      for (int i = 0; i < warp->path_count; i++) {
        const Instruction *instruction = &cluster->module->code.items[warp->paths[i].at];
        // After a failed try_wait the path is already past it.
        instruction -= instruction->flow != FLOW_COLLECTIVE && instruction > cluster->module->code.items;
        if (instruction->line == last_line)
          continue;
        last_line = instruction->line;
        append(cluster, "\n  block %u, warp %d, lanes 0x%x wait at", block->number, warp->number,
               warp->paths[i].lanes);
        append_line(cluster, instruction);
      }
    }
  }
  stop(cluster->context);
}

// Shared memory goes to another block when this one ends, so no copy may still be using it.
static void check_nothing_in_flight(ThreadBlock *block, int warp_count) {
  for (Warp *warp = block->warps; warp < block->warps + warp_count; warp++) {
    if (warp->bulk_stores_over != warp->bulk_stores.started)
      machine_fault(warp, LANE_ANY, warp->last_bulk_store,
                    "the block ends without waiting for a bulk store to read shared memory");
  }
  for (Mbarrier *mbarrier = block->mbarriers; mbarrier < block->mbarriers + block->mbarrier_count;
       mbarrier++) {
    if (mbarrier->loaded_phase > mbarrier->observed_phase)
      machine_fault(block->warps, LANE_ANY, mbarrier->last_load,
                    "the block ends without waiting for a bulk load into shared memory");
  }
}

// Returns whether any warp is still live.
static bool run_round(Cluster *cluster) {
  int count = cluster->block_count * cluster->warps_per_block;
  bool any_live = false;
  for (int n = 0; n < count; n++) {
    int i = cluster->options.latest ? count - 1 - n : n;
    Warp *warp = &cluster->blocks[i / cluster->warps_per_block].warps[i % cluster->warps_per_block];
    run_warp(warp);
    any_live |= warp->live != 0;
  }
  return any_live;
}

void machine_run(Cluster *cluster) {
  int idle_rounds = 0;
  for (uint64_t progress = cluster->progress; run_round(cluster); progress = cluster->progress) {
    if (cluster->progress != progress || pending_land_signal(cluster))
      idle_rounds = 0;
    else if (++idle_rounds == MOST_IDLE_ROUNDS)
      report_deadlock(cluster);
  }
  for (int i = 0; i < cluster->block_count; i++) {
    if (cluster->options.checks)
      check_nothing_in_flight(&cluster->blocks[i], cluster->warps_per_block);
    for (int j = 0; j < cluster->warps_per_block; j++)
      pending_land_through(cluster, &cluster->blocks[i].warps[j].bulk_stores, UINT32_MAX);
  }
}
