// The launch graph of a variant: its launches in the order of the stream, and the values that pass between
// them. It gives each value a buffer of the workspace, which values whose lifetimes do not meet share.
//
// A launch that starts early still waits for the whole of the one before it before it touches memory. So the
// order of the stream puts each write to a buffer after every read of the value that lay there before.
#ifndef TESSEL_PASSES_LAUNCH_GRAPH_H
#define TESSEL_PASSES_LAUNCH_GRAPH_H

#include "ir/nest/memory.h"
#include "ir/nest/nest.h"
#include "ir/tile/tile.h"

typedef struct {
  const Nest *nest;
  const Launch *launch; // with its fills and its queue
  Tensors overwritable; // by the nest's one write, if nothing reads them later
} LaunchNode;
typedef VECTOR(LaunchNode) LaunchGraph;

// Sets the variant's workspace. The buffers suit the typical sizes, and are right at all.
void assign_buffers(Memory *memory, const Typical *typical, LaunchGraph graph, bool reuses, Variant *variant);

// The intermediates whose memory the kernel's result could take: it loads each element in one thread, and for
// nothing but the result's element at the same address, whose store must therefore come later.
Tensors overwritable_reads(Context *context, const Nest *nest, const Kernel *kernel, const Launch *launch);

// For one nest, or a loop of launches. Returns the tensors that must hold zeros before it runs and that the
// driver can fill, and may assume for that that an output is dense. For each of the others it adds to
// `clearing` a nest that must run first.
Tensors plan_fills(Memory *memory, Nests nests, Nests *clearing);

#endif
