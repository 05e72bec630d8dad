// What the price of a kernel depends on: counts, which hold no rate of any card. They are read off its
// machine IR (count.h), or guessed hopefully from its nest (bound.h).
#ifndef TESSEL_PASSES_COST_FEATURES_H
#define TESSEL_PASSES_COST_FEATURES_H

// What one warp does for one tile.
#define WORK_FEATURES(X)                                                                                     \
  X(arithmetic)      /* instructions on 32 bits */                                                           \
  X(wide_arithmetic) /* operations on 64-bit floats, or on integers that come from data */                   \
  X(long_functions)  /* calls of functions such as erf, each inlined with its slow path */                   \
  X(specials)        /* instructions of the special-function units, such as exp2 */                          \
  X(conversions)     /* elements that are widened after a load, or converted */                              \
  X(roundings)       /* pairs of elements that are rounded and packed */                                     \
  X(global_accesses) /* instructions */                                                                      \
  X(shared_accesses) /* instructions */                                                                      \
  X(shuffles)        /* instructions */                                                                      \
  X(branches)        /* steps of loops, and tests */                                                         \
  X(wavefronts)      /* passes through the first-level cache or shared memory, of 128 bytes at most */       \
  X(cache_bytes)     /* bytes that all the warps move to or from the cache, in whole sectors */

#define KERNEL_FEATURES(X)                                                                                   \
  /* Of the launch. */                                                                                       \
  X(processors)     /* multiprocessors that it can expect to get */                                          \
  X(tiles)          /* tiles */                                                                              \
  X(longest_tile)   /* times the mean time of a tile */                                                      \
  X(is_uneven)      /* 1 if tiles differ in their work */                                                    \
  X(persistence)    /* a Persistence */                                                                      \
  X(odd_sides)      /* sides of its dots that are no power of two, nor whole rows for all warps */           \
  X(spanned_axes)   /* axes of the grid along which a tile has several points */                             \
  X(read_bytes)     /* bytes from memory */                                                                  \
  X(crossing_bytes) /* those among them that several blocks fetch for their dots */                          \
  X(written_bytes)  /* bytes to memory */                                                                    \
  X(warm_bytes)     /* bytes that pass from launch to launch, few enough for the cache */                    \
  X(read_runs)      /* runs of bytes that lie together, among those read */                                  \
  X(written_runs)   /* runs, among those written */                                                          \
  X(ragged_bytes)   /* bytes written in rows that are not aligned to vectors */                              \
  X(missed_bytes)   /* bytes of atomic additions that miss the cache */                                      \
  X(atomic_sectors) /* sectors that the busiest slice of the cache adds to */                                \
  /* Of a block. */                                                                                          \
  X(warps)        /* warps that compute */                                                                   \
  X(blocks)       /* blocks that share each tile */                                                          \
  X(resident)     /* blocks on a multiprocessor, if that is fixed; else 0 */                                 \
  X(shared_bytes) /* bytes of shared memory */                                                               \
  X(code)         /* instructions, each counted once */                                                      \
  X(long_code)    /* long functions among them */                                                            \
  /* Of a thread. */                                                                                         \
  X(register_limit) /* registers that it may have */                                                         \
  X(own_points)     /* points of the grid that it has to itself */                                           \
  X(live_registers) /* registers: the most that hold values from one statement to the next */                \
  X(working_values) /* values: the most that one statement computes */                                       \
  X(loading_words)  /* registers that the loads between two waits would fill */                              \
  /* Of one tile, as is all that follows. First its waits. */                                                \
  X(memory_waits)      /* waits for loads from memory */                                                     \
  X(cache_waits)       /* waits for loads that the cache serves */                                           \
  X(gather_waits)      /* waits for loads whose addresses were loaded */                                     \
  X(loose_waits)       /* waits for loads between dots, which were not copied ahead */                       \
  X(barriers)          /* meetings of a block's warps */                                                     \
  X(cluster_barriers)  /* meetings of a cluster's blocks */                                                  \
  X(exchange_waits)    /* waits of a selection, one after another, for a shuffle or for shared memory */     \
  X(private_additions) /* atomic additions of a warp in shared memory, with their conflicts and retries */   \
  /* Its dots. */                                                                                            \
  X(dots)            /* dots */                                                                              \
  X(awaited_dots)    /* dots whose result is needed before the next can start */                             \
  X(wgmma_cycles)    /* cycles of the tensor cores at their peak */                                          \
  X(column_cycles)   /* cycles more, if each wgmma had one more column */                                    \
  X(mma_cycles)      /* cycles of the tensor cores at their peak */                                          \
  X(fma_cycles)      /* cycles of the ordinary units at their peak */                                        \
  X(fma_reads)       /* cycles of those, times the operand words that each multiplication reads */           \
  X(fma_conversions) /* likewise, for narrower elements */                                                   \
  X(operand_cycles)  /* cycles in which shared memory serves dots and copies */                              \
  X(promotions)      /* waits of a group of warps to promote a run, in a stream of dots */                   \
  X(promoted_sums)   /* sums that a thread adds in those */                                                  \
  X(overlapped)      /* share of the work between dots that is issued while one runs */                      \
  X(ping_pong)       /* 1 if groups of warps alternate at the tensor cores */                                \
  /* Its copies that run ahead. */                                                                           \
  X(steps)              /* fills of the busiest ring */                                                      \
  X(stages)             /* stages of that ring */                                                            \
  X(lone_stages)        /* 1 if some ring has a single stage */                                              \
  X(copied_bytes)       /* bytes that the block itself fetches, in whole sectors */                          \
  X(multicast)          /* 1 if two blocks share their copies */                                             \
  X(box_rows)           /* rows that TMA copies */                                                           \
  X(narrow_rows)        /* halves of cache lines that those rows lack */                                     \
  X(empty_rows)         /* rows of its dots' operands that lie past the end of an index */                   \
  X(async_vectors)      /* vectors that a copying thread moves by cp.async */                                \
  X(copied_vectors)     /* vectors that it moves through its registers */                                    \
  X(scattered_elements) /* elements that it stores one by one, across the rows of shared memory */           \
  X(copied_lines)       /* cache lines that a copying warp touches */                                        \
  X(round_trips)        /* waits of a copying thread for its loads */                                        \
  /* Its stores. */                                                                                          \
  X(boxed_bytes)  /* bytes that TMA stores */                                                                \
  X(boxed_rows)   /* rows of those */                                                                        \
  X(box_waits)    /* waits of a warp for a buffer to store from */                                           \
  X(stored_bytes) /* bytes that threads store, in whole sectors */                                           \
  X(deferred)     /* 1 if its result leaves during the next tile */

#define DECLARE_FEATURE(name) double name;

typedef struct {
  WORK_FEATURES(DECLARE_FEATURE)
} Work;

typedef struct {
  KERNEL_FEATURES(DECLARE_FEATURE)
  Work between; // in the loops that have dots
  Work outside; // all else
} Features;

// For reports. The name is NULL after the last.
const char *feature_name(int number);
double feature_value(const Features *features, int number);

#endif
