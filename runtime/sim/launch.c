// Sets up the blocks of a launch, a cluster at a time.
#include "runtime/sim/machine.h"
#include "support/number.h"

#include <stdlib.h>

enum { PROCESSOR_REGISTERS = 65536, LINE_BYTES = 64 };

// What no block may rely on: the first contents of its shared and local memory.
enum { POISON = 0xFF };

Clock *machine_new_clock(Cluster *cluster) {
  return NEW_ARRAY(cluster->context, Clock, cluster->agent_capacity);
}

static void *carve(char *base, size_t *used, size_t bytes) {
  size_t start = *used;
  *used += (size_t)round_up((int64_t)bytes, LINE_BYTES);
  return base ? base + start : NULL;
}

// Hands out the large arrays, none of which need start as zeros. With no base it only measures them.
static size_t lay_out(Cluster *cluster, char *base) {
  const PtxModule *module = cluster->module;
  size_t used = 0;
  uint32_t chunks = (uint32_t)ceil_divide(cluster->shared_end, CHUNK_BYTES);
  for (ThreadBlock *block = cluster->blocks; block < cluster->blocks + cluster->block_count; block++) {
    block->shared = carve(base, &used, (size_t)chunks * CHUNK_BYTES);
    block->shadow.chunk_count = chunks;
    block->shadow.promised = carve(base, &used, (size_t)chunks * CHUNK_BYTES);
    block->shadow.cell_bytes = carve(base, &used, chunks);
    block->shadow.cells = carve(base, &used, (size_t)chunks * CHUNK_BYTES * sizeof(Cell));
    for (Warp *warp = block->warps; warp < block->warps + cluster->warps_per_block; warp++) {
      warp->registers = carve(base, &used, module->register_words * sizeof(uint32_t) + sizeof(Lanes));
      warp->local = carve(base, &used, (size_t)module->local_bytes * WARP_LANES);
      warp->in_flight = carve(base, &used, module->register_words / WARP_LANES * sizeof(InFlight));
    }
  }
  return used;
}

static void reserve(Cluster *cluster, Scratch *scratch) {
  size_t size = lay_out(cluster, NULL);
  if (size > scratch->size) {
    free(scratch->bytes);
    scratch->bytes = aligned_alloc(LINE_BYTES, size);
    scratch->size = scratch->bytes ? size : 0;
    if (!scratch->bytes)
      allocate(cluster->context, SIZE_MAX); // unwinds as out of memory
  }
  lay_out(cluster, scratch->bytes);
}

static uint64_t constant_value(const Warp *warp, const Constant *constant, int lane) {
  const Cluster *cluster = warp->cluster;
  uint64_t shared = (uint64_t)warp->block->rank << SHARED_RANK_SHIFT;
  switch (constant->kind) {
  case CONSTANT_SHARED: return shared + constant->value;
  case CONSTANT_DYNAMIC: return shared + cluster->module->dynamic_start + constant->value;
  case CONSTANT_THREAD: return (uint64_t)warp->number * WARP_LANES + (uint64_t)lane;
  case CONSTANT_THREADS: return cluster->launch->threads;
  case CONSTANT_BLOCK: return warp->block->number;
  case CONSTANT_BLOCKS: return cluster->launch->blocks;
  case CONSTANT_LANE: return (uint64_t)lane;
  case CONSTANT_WARP: return (uint64_t)warp->number;
  case CONSTANT_LANES_BELOW: return lane_bit(lane) - 1;
  case CONSTANT_CLUSTER: return warp->block->number / (uint32_t)cluster->block_count;
  case CONSTANT_CLUSTERS: return cluster->launch->blocks / (uint32_t)cluster->block_count;
  case CONSTANT_RANK: return warp->block->rank;
  case CONSTANT_RANKS: return (uint64_t)cluster->block_count;
  default: return constant->value;
  }
}

static void load_constants(Warp *warp, bool is_first) {
  EACH (constant, warp->cluster->module->constants) {
    if (!is_first && constant->kind != CONSTANT_BLOCK && constant->kind != CONSTANT_CLUSTER)
      continue;
    ALL (lane)
      write_lane(warp, constant->place, (unsigned)lane, constant_value(warp, constant, lane));
  }
}

// What ptxas gives each thread of a kernel that uses setmaxnreg, or 0 if the entry does not say.
static int first_register_limit(const PtxEntry *entry) {
  int64_t threads = entry->exact_threads ? entry->exact_threads : entry->most_threads;
  if (entry->most_registers || !threads)
    return (int)entry->most_registers;
  threads = round_up(threads, (int64_t)GROUP_WARPS * WARP_LANES) * larger(entry->least_blocks, 1);
  return (int)smaller(PROCESSOR_REGISTERS / threads / 8 * 8, 256);
}

static void reset_queue(Queue *queue, int agent) {
  queue->agent = agent;
  queue->started = 0;
  memset(queue->commit_count, 0, sizeof queue->commit_count);
}

static void start_warp(Warp *warp, bool is_first) {
  Cluster *cluster = warp->cluster;
  uint32_t threads = cluster->launch->threads - (uint32_t)warp->number * WARP_LANES;
  warp->live = threads >= WARP_LANES ? ALL_LANES : (1U << threads) - 1;
  warp->paths[0] = (Path){cluster->entry->start, warp->live};
  warp->path_count = 1;
  warp->cluster_phase = warp->lanes_joined = warp->wgmmas_over = warp->bulk_stores_over = 0;
  warp->time = 1;
  warp->wgmma_fenced = false;
  warp->register_limit = first_register_limit(cluster->entry);
  if (is_first || warp->wgmmas.started)
    memset(warp->in_flight, 0, cluster->module->register_words / WARP_LANES * sizeof(InFlight));
  memset(warp->local, POISON, (size_t)cluster->module->local_bytes * WARP_LANES);
  warp->agent = race_new_agent(cluster, AGENT_WARP, warp->number);
  reset_queue(&warp->copies, race_new_agent(cluster, AGENT_COPY, warp->number));
  reset_queue(&warp->bulk_stores, race_new_agent(cluster, AGENT_BULK_STORE, warp->number));
  reset_queue(&warp->wgmmas, warp->number % GROUP_WARPS ? warp[-1].wgmmas.agent
                                                        : race_new_agent(cluster, AGENT_WGMMA, warp->number));
  load_constants(warp, is_first);
}

static void clear_clocks(Cluster *cluster) {
  size_t bytes = (size_t)cluster->agent_count * sizeof(Clock);
  memset(cluster->barrier_gathering, 0, bytes);
  memset(cluster->barrier_completed, 0, bytes);
  for (ThreadBlock *block = cluster->blocks; block < cluster->blocks + cluster->block_count; block++) {
    for (int i = 0; i < cluster->warps_per_block; i++)
      memset(block->warps[i].clock, 0, bytes);
    for (int i = 0; i < NAMED_BARRIERS; i++) {
      Clock *clock = block->barriers[i].clock;
      block->barriers[i] = (NamedBarrier){.clock = clock ? memset(clock, 0, bytes) : NULL};
    }
    for (int i = 0; i < block->mbarrier_count; i++) {
      memset(block->mbarriers[i].gathering, 0, bytes);
      memset(block->mbarriers[i].completed, 0, bytes);
    }
  }
}

static void start_cluster(Cluster *cluster, uint32_t first_block, bool is_first) {
  clear_clocks(cluster);
  cluster->agent_count = 1; // so that no stamp is 0
  cluster->barrier_arrived = cluster->barrier_phase = 0;
  cluster->pending.count = 0;
  for (ThreadBlock *block = cluster->blocks; block < cluster->blocks + cluster->block_count; block++) {
    block->number = first_block + block->rank;
    block->live_warps = cluster->warps_per_block;
    block->spare_registers = block->mbarrier_count = 0;
    memset(block->shared, POISON, cluster->shared_end);
    if (cluster->options.checks)
      shadow_reset(&block->shadow);
    for (int i = 0; i < cluster->warps_per_block; i++)
      start_warp(&block->warps[i], is_first);
  }
}

static void create_blocks(Cluster *cluster) {
  cluster->block_count = (int)larger(cluster->entry->cluster, 1);
  cluster->warps_per_block = (int)ceil_divide(cluster->launch->threads, WARP_LANES);
  cluster->agent_capacity = 1 + cluster->block_count * (4 * cluster->warps_per_block + MOST_MBARRIERS);
  cluster->agents = NEW_ARRAY(cluster->context, Agent, cluster->agent_capacity);
  cluster->barrier_gathering = machine_new_clock(cluster);
  cluster->barrier_completed = machine_new_clock(cluster);
  cluster->scratch_clock = machine_new_clock(cluster);
  cluster->blocks = NEW_ARRAY(cluster->context, ThreadBlock, cluster->block_count);
  for (int rank = 0; rank < cluster->block_count; rank++) {
    ThreadBlock *block = &cluster->blocks[rank];
    block->rank = (uint32_t)rank;
    block->warps = NEW_ARRAY(cluster->context, Warp, cluster->warps_per_block);
    for (int i = 0; i < cluster->warps_per_block; i++) {
      block->warps[i].cluster = cluster;
      block->warps[i].block = block;
      block->warps[i].number = i;
      block->warps[i].clock = machine_new_clock(cluster);
    }
  }
}

void machine_launch(Cluster *cluster, Scratch *scratch) {
  const PtxEntry *entry = cluster->entry;
  cluster->parameters = allocate(cluster->context, entry->parameter_bytes);
  for (int i = 0; i < entry->parameters.count; i++) {
    Extent extent = entry->parameters.items[i];
    memcpy(cluster->parameters + extent.offset, cluster->launch->parameters[i], extent.bytes);
  }
  cluster->shared_end = cluster->module->dynamic_start + cluster->launch->shared_bytes;
  create_blocks(cluster);
  reserve(cluster, scratch);
  uint32_t step = (uint32_t)cluster->block_count;
  for (uint32_t done = 0; done < cluster->launch->blocks; done += step) {
    start_cluster(cluster, cluster->options.latest ? cluster->launch->blocks - step - done : done, done == 0);
    machine_run(cluster);
  }
}
