// What the planner knows of the pieces before it plans: their sizes, and who reads them.
#include "passes/fuse/pieces.h"

#include <math.h>

enum { ARGUMENTS_OF_A_LAYER = 8 };

void weigh_arguments(PieceGraph *graph) {
  EACH (parameter, graph->program->parameters) {
    double bytes = typical_bytes(graph->context, &graph->counter->typical, *parameter);
    graph->argument_bytes += bytes;
    graph->layer_bytes = fmax(graph->layer_bytes, ARGUMENTS_OF_A_LAYER * bytes);
  }
  graph->layer_bytes = fmin(graph->layer_bytes, graph->argument_bytes);
}

double typical_points(const PieceGraph *graph, const Tensor *tensor) {
  double points = 1;
  EACH (extent, tensor->shape)
    points *= (double)larger(count_length(graph->counter, *extent), 1);
  return points;
}

bool piece_is_huge(const PieceGraph *graph, const Piece *piece) {
  return piece->bytes > 2 * graph->layer_bytes && piece->bytes > 32e6;
}

bool piece_fills_memory(const PieceGraph *graph, const Piece *piece) {
  return piece_is_huge(graph, piece) && piece->bytes >= 16e9;
}

// Learns, from one piece, about those that it reads.
static void study_reads(PieceGraph *graph, Piece *piece) {
  Exprs nodes = definition_nodes(graph->context, &piece->definition);
  EACH (node, nodes)
    piece->reduces |= (*node)->op == OP_REDUCE || (*node)->op == OP_SCAN;
  for (int at = nodes.count - 1; at >= 0; at--) {
    Piece *read = piece_read(graph, nodes.items[at]);
    if (!read || read == piece)
      continue;
    read->readings++;
    read->is_repeated |= piece->reduces || nodes.items[at]->free.count < piece->definition.indices.count;
    if (read->number < piece->number && !CONTAINS(piece->reads, read))
      PUSH(graph->context, piece->reads, read);
  }
}

static bool is_needed(const Piece *piece) {
  return piece->readings || piece_is_output(piece) || (piece->loop && !piece->is_follower);
}

void keep_needed_pieces(PieceGraph *graph) {
  Pieces all = graph->pieces;
  for (int at = all.count - 1; at >= 0; at--)
    if (is_needed(all.items[at]))
      study_reads(graph, all.items[at]);
  graph->pieces = (Pieces){0};
  EACH (piece, all)
    if (is_needed(*piece))
      PUSH(graph->context, graph->pieces, *piece);
}
