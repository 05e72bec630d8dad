// Exchanges among the blocks that share a tile. A cluster's own barrier would wait for all stores to memory
// and empty the first-level cache, so each warp instead sends its values to every block, where an mbarrier
// counts the bytes. No block then reads the memory of one that may have ended.
//
// A scratch has two halves, each with its barrier, which successive rounds take alternately. No warp can be
// two rounds ahead of another, since each round needs the values of all.
#ifndef TESSEL_CODEGEN_CLUSTER_H
#define TESSEL_CODEGEN_CLUSTER_H

#include "codegen/generator.h"

// Every warp calls these first and last.
void start_cluster(Generator *generator, Block statements);
void end_cluster(Generator *generator);
// Returns once all warps' values have arrived, with the address in this round's half of `slot`.
Scalar publish_in_cluster(const Exchange *exchange, Scalar slot, const LLVMValueRef *bits, int count,
                          LLVMValueRef is_writer);

#endif
