#include "runtime/sim/machine.h"

int race_new_agent(Cluster *cluster, AgentKind kind, int owner) {
  cluster->agents[cluster->agent_count] = (Agent){kind, owner};
  return cluster->agent_count++;
}

void clock_join(const Cluster *cluster, Clock *into, const Clock *from) {
  for (int i = 0, count = cluster->agent_count; i < count; i++) {
    into[i].over = into[i].over > from[i].over ? into[i].over : from[i].over;
    into[i].fenced = into[i].fenced > from[i].fenced ? into[i].fenced : from[i].fenced;
  }
}

void race_signal(Warp *warp, Clock *into) {
  warp->clock[warp->agent].over = warp->time++;
  clock_join(warp->cluster, into, warp->clock);
}

void race_observe(Warp *warp, const Clock *from) {
  clock_join(warp->cluster, warp->clock, from);
  race_join_lanes(warp);
}

void race_join_lanes(Warp *warp) {
  warp->lanes_joined = warp->clock[warp->agent].over = warp->time++;
}

void race_fence_proxy(Warp *warp) {
  warp->clock[warp->agent].over = warp->time++;
  for (int i = 0; i < warp->cluster->agent_count; i++)
    warp->clock[i].fenced = warp->clock[i].over;
}

void shadow_reset(Shadow *shadow) {
  memset(shadow->cell_bytes, CHUNK_BYTES, shadow->chunk_count);
  memset(shadow->cells, 0, shadow->chunk_count * sizeof(Cell));
}

SharedAccess race_access_by(Warp *warp, const Instruction *instruction, int agent, uint32_t time) {
  SharedAccess access = {.warp = warp, .instruction = instruction, .clock = warp->clock};
  AgentKind kind = warp->cluster->agents[agent].kind;
  access.stamp.agent = (unsigned)agent;
  access.stamp.time = time;
  access.stamp.lane = LANE_ANY;
  access.stamp.instruction = (unsigned)(instruction - warp->cluster->module->code.items);
  access.asynchronous_proxy = kind != AGENT_WARP && kind != AGENT_COPY;
  access.reader = (kind == AGENT_WGMMA ? warp->number / GROUP_WARPS : warp->number) % CELL_READERS;
  return access;
}

SharedAccess race_access(Warp *warp, const Instruction *instruction) {
  return race_access_by(warp, instruction, warp->agent, warp->time);
}

INLINE bool is_over(const SharedAccess *access, Stamp stamp) {
  const Warp *warp = access->warp;
  if (stamp.agent != warp->agent)
    return stamp.time <= access->clock[stamp.agent].over;
  return stamp.time <= warp->lanes_joined || stamp.lane == access->stamp.lane || stamp.lane >= LANE_ANY ||
         access->stamp.lane >= LANE_ANY;
}

static const Instruction *instruction_of(const SharedAccess *access, Stamp stamp) {
  return &access->warp->cluster->module->code.items[stamp.instruction];
}

static _Noreturn void report_conflict(const SharedAccess *access, Stamp other, uint32_t offset,
                                      const char *ours, const char *theirs) {
  static const char *const names[] = {"warp", "a cp.async of warp", "a bulk store of warp",
                                      "a bulk load on an mbarrier set up by warp", "a wgmma of warp"};
  Agent agent = access->warp->cluster->agents[other.agent];
  const char *fault = agent.kind == AGENT_WARP ? "shared-memory race"
                                               : "shared memory used before the wait for asynchronous work";
  machine_fault(access->warp, access->stamp.lane, instruction_of(access, other),
                "%s: nothing orders this %s of byte %u after the %s by %s %d%s", fault, ours,
                offset - SHARED_START, theirs, names[agent.kind], agent.owner,
                other.agent == access->warp->agent ? ", in another lane" : "");
}

static void check_last_write(SharedAccess *access, Stamp write, uint32_t offset) {
  Warp *warp = access->warp;
  if (!write.bits)
    machine_fault(warp, access->stamp.lane, NULL, "read of unwritten shared memory at byte %u",
                  offset - SHARED_START);
  if (write.lane == LANE_ANY_WARP)
    return;
  if (!is_over(access, write))
    report_conflict(access, write, offset, "read", "write");
  if (access->asynchronous_proxy && warp->cluster->agents[write.agent].kind != AGENT_BULK_LOAD &&
      write.time > access->clock[write.agent].fenced)
    machine_fault(warp, access->stamp.lane, instruction_of(access, write),
                  "shared-memory race: no fence.proxy.async stands between the write of byte %u and this "
                  "asynchronous read",
                  offset - SHARED_START);
  if (write.agent != warp->agent || write.time <= warp->lanes_joined)
    access->cleared = write;
}

static void check_last_read(const SharedAccess *access, Stamp read, uint32_t offset) {
  if (!is_over(access, read))
    report_conflict(access, read, offset, "write", "read");
  if (access->asynchronous_proxy && access->warp->cluster->agents[read.agent].kind == AGENT_WARP &&
      read.time > access->clock[read.agent].fenced)
    machine_fault(access->warp, access->stamp.lane, instruction_of(access, read),
                  "shared-memory race: no fence.proxy.async stands between the read of byte %u and this "
                  "asynchronous write",
                  offset - SHARED_START);
}

INLINE Cell *cell_at(const Shadow *shadow, uint32_t offset) {
  return &shadow->cells[offset % CHUNK_BYTES * shadow->chunk_count + offset / CHUNK_BYTES];
}

static void split_chunk(Shadow *shadow, uint32_t offset, uint32_t bytes) {
  uint32_t start = offset - offset % CHUNK_BYTES;
  uint32_t old = shadow->cell_bytes[offset / CHUNK_BYTES];
  for (uint32_t at = start; at < start + CHUNK_BYTES; at += bytes)
    *cell_at(shadow, at) = *cell_at(shadow, at & ~(old - 1));
  shadow->cell_bytes[offset / CHUNK_BYTES] = (uint8_t)bytes;
}

// Returns the size of the cells that the access falls into.
INLINE uint32_t fit_cells(Shadow *shadow, uint32_t offset, uint32_t bytes) {
  if (shadow->cell_bytes[offset / CHUNK_BYTES] > bytes)
    split_chunk(shadow, offset, bytes);
  return shadow->cell_bytes[offset / CHUNK_BYTES];
}

void race_read(SharedAccess *access, ThreadBlock *block, uint32_t offset, uint32_t bytes) {
  uint32_t width = fit_cells(&block->shadow, offset, bytes);
  for (uint32_t at = offset; at < offset + bytes; at += width) {
    Cell *cell = cell_at(&block->shadow, at);
    if (cell->write.bits != access->cleared.bits || !cell->write.bits)
      check_last_write(access, cell->write, at);
    cell->reads[access->reader] = access->stamp;
  }
}

// Stores of one value by the replicas of a layout do not race: a reader gets it whichever comes last.
static void overwrite(SharedAccess *access, Cell *cell, uint32_t offset, bool same_value) {
  Stamp last = cell->write;
  bool is_atomic = access->stamp.lane == LANE_ATOMIC;
  if (is_atomic && !last.bits)
    check_last_write(access, last, offset);
  bool is_past = is_over(access, last);
  bool is_replica =
      !is_past && same_value && access->warp->cluster->agents[last.agent].kind != AGENT_BULK_LOAD;
  if (is_replica || (same_value && last.lane >= LANE_ANY && last.agent == access->stamp.agent &&
                     last.time == access->stamp.time)) {
    cell->write = access->stamp;
    cell->write.lane =
        last.agent == access->stamp.agent && last.lane != LANE_ANY_WARP ? LANE_ANY : LANE_ANY_WARP;
    return;
  }
  if (!is_past && !(is_atomic && last.lane == LANE_ATOMIC))
    report_conflict(access, last, offset, "write", "write");
  for (int i = 0; i < CELL_READERS; i++)
    if (cell->reads[i].bits)
      check_last_read(access, cell->reads[i], offset);
  *cell = (Cell){.write = access->stamp};
}

INLINE bool same_bytes(const uint8_t *a, const uint8_t *b, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) {
    if (a[i] != b[i])
      return false;
  }
  return true;
}

void race_write(SharedAccess *access, ThreadBlock *block, uint32_t offset, uint32_t bytes,
                const void *value) {
  Shadow *shadow = &block->shadow;
  uint32_t width = fit_cells(shadow, offset, bytes);
  bool all_alike = true;
  for (uint32_t at = offset; at < offset + bytes; at += width) {
    Cell *cell = cell_at(shadow, at);
    bool same_value = value && cell->write.bits &&
                      same_bytes(shadow->promised + at, (const uint8_t *)value + (at - offset), width);
    overwrite(access, cell, at, same_value);
    all_alike &= cell->write.bits == access->stamp.bits;
  }
  if (value)
    memcpy(shadow->promised + offset, value, bytes);
  if (bytes == CHUNK_BYTES && all_alike)
    shadow->cell_bytes[offset / CHUNK_BYTES] = CHUNK_BYTES;
}

void race_check_mbarrier(Warp *warp, ThreadBlock *block, uint32_t offset, Stamp written) {
  SharedAccess access = race_access(warp, warp->current);
  uint32_t width = fit_cells(&block->shadow, offset, sizeof(uint64_t));
  for (uint32_t at = offset; at < offset + sizeof(uint64_t); at += width) {
    Stamp last = cell_at(&block->shadow, at)->write;
    if (last.bits != written.bits)
      machine_fault(warp, LANE_ANY, instruction_of(&access, last), "the mbarrier at byte %u was overwritten",
                    offset - SHARED_START);
  }
  if (!is_over(&access, written))
    report_conflict(&access, written, offset, "use", "mbarrier.init");
}
