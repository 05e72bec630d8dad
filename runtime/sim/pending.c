// Asynchronous work between its start and its landing, and the groups that it is waited for in.
#include "runtime/sim/machine.h"
#include "runtime/sim/parser.h"

void pending_start(Pending *pending) {
  Cluster *cluster = pending->warp->cluster;
  if (cluster->options.latest)
    PUSH(cluster->context, cluster->pending, *pending);
  else
    pending->land(pending);
}

// Landing one piece of work may land others, so it leaves the list first.
static void land(Cluster *cluster, int index) {
  Pending pending = cluster->pending.items[index];
  cluster->pending.count--;
  memmove(&cluster->pending.items[index], &cluster->pending.items[index + 1],
          (size_t)(cluster->pending.count - index) * sizeof(Pending));
  const Instruction *current = pending.warp->current;
  pending.warp->current = pending.instruction;
  pending.land(&pending);
  pending.warp->current = current;
}

void pending_land_through(Cluster *cluster, const Queue *queue, uint32_t number) {
  int kept = 0;
  EACH (pending, cluster->pending) {
    if (pending->queue == queue && pending->number <= number)
      pending->land(pending);
    else if (&cluster->pending.items[kept++] != pending)
      cluster->pending.items[kept - 1] = *pending;
  }
  cluster->pending.count = kept;
}

bool pending_land_signal(Cluster *cluster) {
  for (int i = 0; i < cluster->pending.count; i++) {
    if (!cluster->pending.items[i].queue) {
      land(cluster, i);
      return true;
    }
  }
  return false;
}

void queue_commit(Queue *queue, Mask mask) {
  ACTIVE (lane, mask)
    queue->commits[lane][queue->commit_count[lane]++ % GROUP_HISTORY] = queue->started;
}

uint32_t queue_wait(Warp *warp, Queue *queue, Mask mask, unsigned left) {
  uint32_t over = 0;
  ACTIVE (lane, mask) {
    uint32_t count = queue->commit_count[lane];
    uint32_t number = count > left ? queue->commits[lane][(count - left - 1) % GROUP_HISTORY] : 0;
    over = number > over ? number : over;
  }
  pending_land_through(warp->cluster, queue, over);
  Clock *clock = &warp->clock[queue->agent];
  clock->over = over > clock->over ? over : clock->over;
  return over;
}

void decode_group_count(PtxParser *parser) {
  int64_t left = ptx_next_integer(parser);
  if (left < 0 || left >= GROUP_HISTORY)
    ptx_refuse(parser, "the simulator can leave 0 to %d groups in flight", GROUP_HISTORY - 1);
  parser->instruction.count = (uint16_t)left;
}
