// The constants of the cost model. Each says what some piece of the hardware takes. They were fitted
// together, by least squares, to the times of thousands of schedules on an H100, so each also makes up for
// what the model leaves out near it.
#ifndef TESSEL_PASSES_SCHEDULE_RATES_H
#define TESSEL_PASSES_SCHEDULE_RATES_H

// Launches, in microseconds.
#define LAUNCH_US 5.22
#define EARLY_LAUNCH_SAVING_US 4.2 // for a kernel that starts while the one before it ends
#define QUEUE_US 0.994             // to clear the counter of a queue
#define CLUSTER_US 1.66

// Memory.
#define USABLE_CACHE 0.337      // each half of the cache keeps its own copy of what both halves read
#define MEMORY_EFFICIENCY 1.05  // on long runs, of the target's rate
#define BYTES_LOST_PER_RUN 14.9 // each costs the time of so many more
#define BYTES_LOST_PER_WRITTEN_RUN 6.23
#define EVICTED_SHARE 0.119 // of the cache, which earlier work left dirty
#define SCATTERED_MISS 1.41 // times its bytes, for an atomic addition that misses the cache
#define PARTIAL_WRITE 0.114 // extra for rows that are not aligned to whole vectors

// Kernels with dots, in cycles unless the name says otherwise.
#define DOT_CLOCK 1.17            // of the target's clock, before the power limit lowers it
#define POWER_OF_DOTS 0.072       // the slowing when the tensor cores are always busy
#define POWER_OF_SHARED 0.031     // and when shared memory is
#define POWER_OF_CACHE 0.0364     // and when the cache is
#define POWER_OF_MEMORY 0.05      // and when memory is
#define DOT_CACHE_RATE 2.72       // of the target's
#define COPY_LATENCY 2020.0       // from a request until its stage is full
#define HELD_BY_STREAM 1.57       // stages that dots which run back to back keep from the copies
#define HELD_BY_STEP 0.6          // and other steps
#define BLOCK_START 1260.0        // to start a block and fill its pipeline
#define TILE_START 896.0          // to drain one tile's dots and start the next's
#define FIRST_OPERAND_WAIT 1490.0 // where the next tile's first operand has no buffer to arrive in
#define HANDOVER 242.0            // for a dot whose result is awaited
#define DOT_BARRIER 575.0         // to pass values among warps
#define DOT_ISSUE 9.12            // that the tensor cores idle for each dot
#define NARROW_DOT 3.12           // columns' time that a wgmma takes beyond its own
#define ODD_DOT 0.012             // slowing, where its columns are not a power of two
#define CHAIN_INSTRUCTIONS 0.395  // for each element of an operand that is computed
#define TRADE_INSTRUCTIONS 0.75   // more, for each byte of one that lanes must trade
#define STAGED_READ 0.611         // instructions for each element that is read from a stage
#define STEP_INSTRUCTIONS 17.5
#define MULTICAST_STEP 29.3     // to keep two blocks in step
#define ISSUE_INTERVAL 1.36     // between two instructions of a scheduler
#define LONE_WARP_INTERVAL 0.59 // more, where it has one warp to choose from
#define MMA_SLOWNESS 2.51       // of mma.sync on a card that has wgmma
#define FMA_OVERHEAD 1.21
#define FMA_READ 0.269           // for each operand that a thread reads, of 32 bits or more
#define FMA_NARROW_READ 1.8      // or fewer
#define SHARED_CONTENTION 0.186  // of dots and shared memory, when they are equally busy
#define SPECIAL_CONTENTION 0.311 // of special functions and other instructions
// The share of the lesser of dots and elementwise work that the greater does not hide.
#define EXPOSED_ALONE 1.0
#define EXPOSED_IN_PAIRS 0.476
#define EXPOSED_IN_THREES 0.309
#define EXPOSED_BY_OVERLAP 0.483 // times that, in a rotated loop
#define EXPOSED_ENDS 0.901       // of a tile's start and end, where another block is resident
#define DOT_SHARPNESS 3.58
#define DOT_MEMORY_SHARPNESS 2.72
#define FULL_MEMORY_SHARE 0.408 // of the multiprocessors can keep memory busy
#define UNEVEN_TAIL 0.212       // of a tile
#define UNEVEN_IN_TURN 0.178    // slowing, where uneven tiles are dealt out in a fixed order
#define MASK_INSTRUCTIONS 5.86
#define BOX_COPY 62.3
#define BOX_ROW 0.906
#define SCATTERED_ROW 0.555 // more, for a short row of a box with several outer axes
#define NARROW_ROW 0.156    // lost for each row of half a cache line
#define NARROWEST_ROW 0.486 // or less
#define ASYNC_COPY 35.4     // for each vector of a copying thread
#define NARROW_COPY 1.03    // more, for each time that it goes into a whole vector
#define COPY_THROUGH_THREAD 24.8
#define COPIED_ELEMENT 5.75
#define COPY_ROUND_TRIP 610.0
#define COPY_ISSUE_SHARE 0.409 // of those cycles, taken from the computing warps
#define LOOSE_LOAD 306.0       // for a read that is not copied ahead
#define LOOSE_BYTE 0.0282
#define BOXED_STORE_BYTE 0.00637
#define BOXED_STORE_ROW 1.21
#define CRAMPED_STORE_BYTE 0.0704 // with little room to stage boxes in
#define STORE_BYTE 0.048
#define NARROW_STORE 0.0454  // for each store of less than a whole vector
#define TURNED_POINT 0.0719  // that passes through shared memory on its way
#define SCATTERED_POINT 1.18 // that should, but has no room
#define DOT_BASE_REGISTERS 30.0

// Kernels without dots.
#define PLAIN_LATENCY 963.0  // from a request to memory until its data arrives, with the memory busy
#define CACHED_LATENCY 0.312 // of that
#define GATHER_LATENCY 1.55
#define PLAIN_CACHE_RATE 1.1
#define PLAIN_ISSUE_INTERVAL 0.758
#define WARP_ISSUE_INTERVAL 1.0 // between two instructions of one warp
#define WAVEFRONT 0.471         // of loads and stores
#define BLOCK_INSTRUCTIONS 31.2 // to find a block's tile and its addresses
#define ROUND_INSTRUCTIONS 12.7
#define ACCESS_INSTRUCTIONS 3.2
#define UNPACK_INSTRUCTIONS 2.38
#define TURN_INSTRUCTIONS 1.98
#define SHUFFLE_INSTRUCTIONS 7.04
#define EXCHANGE_INSTRUCTIONS 1.16
#define SHUFFLE_LATENCY 22.3
#define PLAIN_BARRIER 54.2
#define CLUSTER_BARRIER 2680.0
#define CLUSTER_START 868.0
#define BLOCK_DISPATCH 130.0 // at least, between two blocks of one multiprocessor
#define CLUSTER_DISPATCH 545.0
#define SPILL_PRESSURE 0.706 // the share of the registers from which the assembler begins to spill
#define SPILL_SLOWING 0.666
#define PRESSING_LOADS 0.219 // of the registers that loads in flight could take
#define PLAIN_BASE_REGISTERS 15.1
#define LOADED_REGISTERS 0.751  // of those in flight, the share that the assembler finds room for
#define ADDRESS_REGISTERS 0.529 // for each element that is loaded alone
#define WORKING_REGISTERS 0.361
#define BOUND_INSTRUCTIONS 1.76  // for each point and each end of its range that moves
#define FEW_WARPS_INTERVAL 0.353 // between instructions, over the warps that a scheduler can choose from
#define KEPT_REGISTERS 0.626
#define PLAIN_SHARPNESS 3.33
#define LAST_WAVE 0.21         // of a wave, as it drains unevenly
#define LONE_BLOCK 0.0165      // slowing, where no other block fills its waits
#define CODE_SLOWING 0.0000536 // for each instruction, which must be fetched
#define CODE_US 0.000201

#endif
