// The constants of the cost model. Each says what some piece of the hardware takes. They were fitted
// together, by least squares, to the times of thousands of schedules on an H100, so each also makes up for
// what the model leaves out near it.
#ifndef TESSEL_PASSES_SCHEDULE_RATES_H
#define TESSEL_PASSES_SCHEDULE_RATES_H

// Launches, in microseconds.
#define LAUNCH_US 5.36
#define EARLY_LAUNCH_SAVING_US 4.16 // for a kernel that starts while the one before it ends
#define QUEUE_US 1.2               // to clear the counter of a queue
#define CLUSTER_US 0.846

// Memory.
#define USABLE_CACHE 0.26      // each half of the cache keeps its own copy of what both halves read
#define MEMORY_EFFICIENCY 1.05  // on long runs, of the target's rate
#define BYTES_LOST_PER_RUN 11.4 // each costs the time of so many more
#define EVICTED_SHARE 0.173      // of the cache, which earlier work left dirty
#define SCATTERED_MISS 2.16     // times its bytes, for an atomic addition that misses the cache
#define PARTIAL_WRITE 0.0933    // extra for rows that are not aligned to whole vectors

// Kernels with dots, in cycles unless the name says otherwise.
#define DOT_CLOCK 1.16            // of the target's clock, before the power limit lowers it
#define POWER_OF_DOTS 0.0584      // the slowing when the tensor cores are always busy
#define POWER_OF_SHARED 0.0262    // and when shared memory is
#define POWER_OF_CACHE 0.0366     // and when the cache is
#define DOT_CACHE_RATE 2.97       // of the target's
#define COPY_LATENCY 1510.0       // from a request until its stage is full
#define HELD_BY_STREAM 1.64       // stages that dots which run back to back keep from the copies
#define HELD_BY_STEP 0.627        // and other steps
#define BLOCK_START 1060.0        // to start a block and fill its pipeline
#define TILE_START 305.0          // to drain one tile's dots and start the next's
#define FIRST_OPERAND_WAIT 1070.0 // where the next tile's first operand has no buffer to arrive in
#define HANDOVER 173.0            // for a dot whose result is awaited
#define DOT_BARRIER 543.0         // to pass values among warps
#define DOT_ISSUE 8.46            // that the tensor cores idle for each dot
#define NARROW_DOT 3.69           // columns' time that a wgmma takes beyond its own
#define ODD_DOT 0.0194              // slowing, where its columns are not a power of two
#define CHAIN_INSTRUCTIONS 0.398    // for each element of an operand that is computed
#define TRADE_INSTRUCTIONS 0.882    // more, for each byte of one that lanes must trade
#define STAGED_READ 0.849           // instructions for each element that is read from a stage
#define STEP_INSTRUCTIONS 11.2
#define MULTICAST_STEP 24.2      // to keep two blocks in step
#define ISSUE_INTERVAL 1.36      // between two instructions of a scheduler
#define LONE_WARP_INTERVAL 0.593 // more, where it has one warp to choose from
#define MMA_SLOWNESS 1.96        // of mma.sync on a card that has wgmma
#define FMA_OVERHEAD 1.25
#define FMA_READ 0.216         // for each operand that a thread reads, of 32 bits or more
#define FMA_NARROW_READ 1.43   // or fewer
#define SHARED_CONTENTION 0.127 // of dots and shared memory, when they are equally busy
#define SPECIAL_CONTENTION 0.408 // of special functions and other instructions
// The share of the lesser of dots and elementwise work that the greater does not hide.
#define EXPOSED_ALONE 1.0
#define EXPOSED_IN_PAIRS 0.412
#define EXPOSED_IN_THREES 0.394
#define EXPOSED_BY_OVERLAP 0.596 // times that, in a rotated loop
#define EXPOSED_ENDS 0.954       // of a tile's start and end, where another block is resident
#define DOT_SHARPNESS 2.73
#define DOT_MEMORY_SHARPNESS 2.32
#define FULL_MEMORY_SHARE 0.651 // of the multiprocessors can keep memory busy
#define UNEVEN_TAIL 0.217       // of a tile
#define UNEVEN_IN_TURN 0.258    // slowing, where uneven tiles are dealt out in a fixed order
#define MASK_INSTRUCTIONS 3.99
#define BOX_COPY 98.6
#define BOX_ROW 1.14
#define ASYNC_COPY 28.3   // for each vector of a copying thread
#define NARROW_COPY 0.864 // more, for each time that it goes into a whole vector
#define COPY_THROUGH_THREAD 24.2
#define COPIED_ELEMENT 7.26
#define COPY_ROUND_TRIP 465.0
#define COPY_ISSUE_SHARE 0.567 // of those cycles, taken from the computing warps
#define LOOSE_LOAD 275.0       // for a read that is not copied ahead
#define LOOSE_BYTE 0.0197
#define BOXED_STORE_BYTE 0.00591
#define BOXED_STORE_ROW 1.57
#define CRAMPED_STORE_BYTE 0.0733 // with little room to stage boxes in
#define STORE_BYTE 0.09
#define NARROW_STORE 0.0486  // for each store of less than a whole vector
#define TURNED_POINT 0.0255  // that passes through shared memory on its way
#define SCATTERED_POINT 1.15 // that should, but has no room
#define DOT_BASE_REGISTERS 30.0

// Kernels without dots.
#define PLAIN_LATENCY 1170.0 // from a request to memory until its data arrives, with the memory busy
#define CACHED_LATENCY 0.228 // of that
#define GATHER_LATENCY 1.88
#define PLAIN_CACHE_RATE 1.16
#define PLAIN_ISSUE_INTERVAL 0.632
#define WARP_ISSUE_INTERVAL 1.39 // between two instructions of one warp
#define WAVEFRONT 0.599          // of loads and stores
#define BLOCK_INSTRUCTIONS 47.2  // to find a block's tile and its addresses
#define ROUND_INSTRUCTIONS 9.08
#define ACCESS_INSTRUCTIONS 5.02
#define UNPACK_INSTRUCTIONS 0.675
#define TURN_INSTRUCTIONS 1.83
#define SHUFFLE_INSTRUCTIONS 6.32
#define EXCHANGE_INSTRUCTIONS 1.17
#define SHUFFLE_LATENCY 23.5
#define PLAIN_BARRIER 71.9
#define CLUSTER_BARRIER 2840.0
#define CLUSTER_START 1780.0
#define BLOCK_DISPATCH 120.0 // at least, between two blocks of one multiprocessor
#define PLAIN_BASE_REGISTERS 12.4
#define LOADED_REGISTERS 0.751 // of those in flight, the share that the assembler finds room for
#define ADDRESS_REGISTERS 0.42  // for each element that is loaded alone
#define WORKING_REGISTERS 0.391
#define BOUND_INSTRUCTIONS 1.78 // for each point and each end of its range that moves
#define FEW_WARPS_INTERVAL 0.538 // between instructions, over the warps that a scheduler can choose from
#define KEPT_REGISTERS 0.644
#define PLAIN_SHARPNESS 3.29
#define LAST_WAVE 0.136        // of a wave, as it drains unevenly
#define LONE_BLOCK 0.0125      // slowing, where no other block fills its waits
#define CODE_SLOWING 0.0000408 // for each instruction, which must be fetched
#define CODE_US 0.000207

#endif
