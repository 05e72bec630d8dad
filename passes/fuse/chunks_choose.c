// Decides which stored values are kept a chunk at a time, along which axis, and in how many chunks.
#include "passes/fuse/planner.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// A value is worth cutting if it outweighs the arguments and this.
static const double LEAST_BYTES = 500e6;
// Chunks start at a quarter of the arguments, but a launch needs this much to be busy.
static const double LEAST_CHUNK_BYTES = 128e6;
// The share of its time that a loop may lose: a little, and one whole for so many bytes saved.
static const double FREE_LOSS = 0.02;
static const double BYTES_FOR_DOUBLE_TIME = 32e9;

typedef struct {
  Nests nests;
  ChunkChoice choice;
} Chunking;

static double cost_beyond(Planner *planner, Nests nests, Nests others) {
  double cost = 0;
  EACH (nest, nests)
    if (!CONTAINS(others, *nest))
      cost += planner->cost(*nest, planner->state);
  return cost;
}

static bool is_written_whole(Nests nests, const Piece *piece) {
  EACH (nest, nests)
    EACH (write, (*nest)->writes)
      if (write->tensor == piece->definition.tensor)
        return !piece_is_output(piece);
  return false;
}

// Those that are at least a quarter as large as `piece` shrink with it.
static Chunking cut_along(Planner *planner, Nests nests, const Piece *piece, int axis, int64_t longest) {
  Tensors large = {0};
  EACH (other, planner->graph->pieces)
    if ((*other)->bytes >= piece->bytes / 4 && is_written_whole(nests, *other))
      PUSH(planner->context, large, (*other)->definition.tensor);
  return (Chunking){loop_over_chunks(planner->graph, nests, piece->definition.tensor, axis, large, longest),
                    {piece_name(piece), piece->definition.indices.items[axis]->symbol->name, longest}};
}

// The most that fits `extent` / `parts`, with few significant bits so that tiles divide it.
static int64_t round_length(double extent, double parts) {
  int64_t length = (int64_t)fmax(extent / parts, 1), unit = 1;
  while (unit * 8 <= length)
    unit *= 2;
  return length / unit * unit;
}

// The cheapest axis for chunks of so many bytes, if one is cheap enough.
static Chunking best_cut(Planner *planner, Nests nests, const Piece *piece, double bytes) {
  Exprs shape = piece->definition.tensor->shape;
  Chunking best = {0};
  double least_loss = INFINITY;
  for (int axis = 0; axis < shape.count; axis++) {
    double extent = (double)count_length(planner->graph->counter, shape.items[axis]);
    if (extent < 2 || 2 * extent * bytes < piece->bytes)
      continue;
    Chunking cut = cut_along(planner, nests, piece, axis, round_length(extent, piece->bytes / bytes));
    if (!cut.nests.count)
      continue;
    double before = cost_beyond(planner, nests, cut.nests),
           loss = cost_beyond(planner, cut.nests, nests) - before;
    if (loss < least_loss && loss < before * (FREE_LOSS + piece->bytes / BYTES_FOR_DOUBLE_TIME)) {
      best = cut;
      least_loss = loss;
    }
  }
  return best;
}

static void adopt(Planner *planner, FusionPlan *plan, const Piece *piece, Chunking cut) {
  Context *context = planner->context;
  plan->nests = cut.nests;
  PUSH(context, plan->choices.chunks, cut.choice);
  const char *text = format_string(
      context, "`%s` is stored in chunks of at most %" PRId64 " along `%s`, and its kernels loop over them",
      cut.choice.value, cut.choice.longest, cut.choice.index);
  PUSH(context, plan->notes, (FusionNote){piece->definition.place, text});
}

static void cut_if_cheap(Planner *planner, FusionPlan *plan, const Piece *piece) {
  double least = fmax(planner->graph->layer_bytes / 4, LEAST_CHUNK_BYTES);
  Chunking cut = {0};
  for (int times = 1; !cut.nests.count && times * least < piece->bytes / 2; times *= 2)
    cut = best_cut(planner, plan->nests, piece, times * least);
  if (cut.nests.count)
    adopt(planner, plan, piece, cut);
}

static void cut_as_told(Planner *planner, FusionPlan *plan, ChunkChoice choice) {
  const Piece *piece = piece_named(planner, choice.value);
  if (!is_written_whole(plan->nests, piece))
    fail(planner->context, planner->choices.place,
         "`%s` cannot be cut into chunks: it is an output, is not stored, or is cut already", choice.value);
  int axis = piece->loop || piece_stands_alone(piece) ? -1 : piece->definition.indices.count - 1;
  while (axis >= 0 && strcmp(piece->definition.indices.items[axis]->symbol->name, choice.index) != 0)
    axis--;
  Chunking cut = axis < 0 ? (Chunking){0} : cut_along(planner, plan->nests, piece, axis, choice.longest);
  if (!cut.nests.count)
    fail(planner->context, planner->choices.place, "`%s` has no index `%s` along which its kernels can loop",
         choice.value, choice.index);
  adopt(planner, plan, piece, cut);
}

void cut_into_chunks(Planner *planner, FusionPlan *plan) {
  EACH (choice, planner->choices.chunks)
    cut_as_told(planner, plan, *choice);
  if (planner->choices.complete || request_disables(planner->request, "chunks"))
    return;
  EACH (piece, planner->graph->pieces)
    if ((*piece)->bytes > fmax(planner->graph->layer_bytes, LEAST_BYTES) && !piece_stands_alone(*piece) &&
        is_written_whole(plan->nests, *piece))
      cut_if_cheap(planner, plan, *piece);
}

bool overflows_memory(const Planner *planner, const FusionPlan *plan) {
  EACH (piece, planner->graph->pieces)
    if (piece_fills_memory(planner->graph, *piece) && is_written_whole(plan->nests, *piece))
      return true;
  return false;
}
