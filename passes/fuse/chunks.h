// Keeps only a chunk of a huge intermediate in memory at a time: the kernel that stores it and those that
// read it alternate, in a loop of launches along one of its axes. Needs and guarantees nests in launch order
// and in normal form.
#ifndef TESSEL_PASSES_FUSE_CHUNKS_H
#define TESSEL_PASSES_FUSE_CHUNKS_H

#include "ir/nest/nest.h"

// A tensor that passes from one nest of the loop to another within one step.
typedef struct {
  Tensor *tensor;
  int axis;
  bool shrinks; // to one chunk, since nothing reads it later
} Link;

typedef struct {
  Nests nests;
  VECTOR(Link) links;
  Expr **along;   // for each nest, its index along the chunks; NULL if it stays outside the loop
  bool *is_later; // for each nest, whether it is in the loop or waits for one that is
} ChunkLoop;

// The loop that shrinks `tensor` along `axis`, and with it those of `large` that it can; NULL if there is
// none.
ChunkLoop *find_chunk_loop(Context *context, Nests nests, Tensor *tensor, int axis, Tensors large);
// All the nests, with the loop among them. Its chunks are about equal, and at most `longest` long.
Nests build_chunk_loop(Context *context, const Program *program, const ChunkLoop *loop, int64_t longest);

const Link *link_of(const ChunkLoop *loop, const Tensor *tensor);
bool reads_link(Context *context, const ChunkLoop *loop, Expr *e);
// The reductions along the chunks, which carry their values from step to step. A nest with none works on each
// chunk alone.
Exprs carried_reductions(Context *context, const ChunkLoop *loop, const Nest *nest, const Expr *along);

#endif
