// Decides which stored values are kept a chunk at a time, along which axis, and in how many chunks.
#include "passes/fuse/chunks.h"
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
  double loss; // in microseconds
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

static bool is_worth_cutting(const Planner *planner, const Piece *piece) {
  return piece->bytes > fmax(planner->graph->layer_bytes, LEAST_BYTES);
}

// Those that are at least a quarter as large as `piece` shrink with it.
static ChunkLoop *loop_for(Planner *planner, Nests nests, const Piece *piece, int axis) {
  Tensors large = {0};
  EACH (other, planner->graph->pieces)
    if ((*other)->bytes >= piece->bytes / 4 && is_written_whole(nests, *other))
      PUSH(planner->context, large, (*other)->definition.tensor);
  return find_chunk_loop(planner->context, nests, piece->definition.tensor, axis, large);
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
  Context *context = planner->context;
  const Definition *definition = &piece->definition;
  Chunking best = {.loss = INFINITY};
  for (int axis = 0; axis < definition->tensor->shape.count; axis++) {
    double extent = typical_extent(planner->graph, definition->tensor->shape.items[axis]);
    ChunkLoop *loop = 2 * extent * bytes >= piece->bytes ? loop_for(planner, nests, piece, axis) : NULL;
    if (!loop || extent < 2)
      continue;
    Chunking cut = {.choice = {piece_name(piece), definition->indices.items[axis]->symbol->name,
                               round_length(extent, piece->bytes / bytes)}};
    cut.nests = build_chunk_loop(context, planner->graph->program, loop, cut.choice.longest);
    double before = cost_beyond(planner, nests, cut.nests);
    cut.loss = cost_beyond(planner, cut.nests, nests) - before;
    if (cut.loss < best.loss && cut.loss < before * (FREE_LOSS + piece->bytes / BYTES_FOR_DOUBLE_TIME))
      best = cut;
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
  for (int times = 1; times * least < piece->bytes / 2; times *= 2) {
    Chunking cut = best_cut(planner, plan->nests, piece, times * least);
    if (cut.nests.count) {
      adopt(planner, plan, piece, cut);
      return;
    }
  }
}

static void cut_as_told(Planner *planner, FusionPlan *plan, ChunkChoice choice, Place place) {
  Context *context = planner->context;
  const Piece *piece = piece_named(planner, choice.value, place);
  if (!is_written_whole(plan->nests, piece))
    fail(context, place, "`%s` cannot be cut into chunks: it is an output, is not stored, or is cut already",
         choice.value);
  int axis = piece->definition.tensor->shape.count - 1;
  while (axis >= 0 && (piece_stands_alone(piece) ||
                       strcmp(piece->definition.indices.items[axis]->symbol->name, choice.index) != 0))
    axis--;
  ChunkLoop *loop = axis < 0 ? NULL : loop_for(planner, plan->nests, piece, axis);
  if (!loop)
    fail(context, place, "`%s` has no index `%s` along which its kernels can loop", choice.value,
         choice.index);
  adopt(planner, plan, piece,
        (Chunking){build_chunk_loop(context, planner->graph->program, loop, choice.longest), choice, 0});
}

void cut_into_chunks(Planner *planner, const FusionChoices *choices, FusionPlan *plan) {
  EACH (choice, choices->chunks)
    cut_as_told(planner, plan, *choice, choices->place);
  if (choices->complete || request_disables(planner->request, "chunks"))
    return;
  EACH (piece, planner->graph->pieces)
    if (is_worth_cutting(planner, *piece) && !piece_stands_alone(*piece) &&
        is_written_whole(plan->nests, *piece))
      cut_if_cheap(planner, plan, *piece);
}

bool overflows_memory(const Planner *planner, const FusionPlan *plan) {
  EACH (piece, planner->graph->pieces)
    if (piece_fills_memory(planner->graph, *piece) && is_written_whole(plan->nests, *piece))
      return true;
  return false;
}
