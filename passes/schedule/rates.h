// The constants of the cost model. Each says what some piece of the hardware takes. They were fitted
// together, by least squares, to the times of thousands of schedules on an H100, so each also makes up for
// what the model leaves out near it.
#ifndef TESSEL_PASSES_SCHEDULE_RATES_H
#define TESSEL_PASSES_SCHEDULE_RATES_H

// Launches, in microseconds.
#define LAUNCH_US 4.0
#define EARLY_LAUNCH_SAVING_US 2.8 // for a kernel that starts while the one before it ends
#define QUEUE_US 1.5               // to clear the counter of a queue
#define CLUSTER_US 0.5

// Memory.
#define USABLE_CACHE 0.45       // each half of the cache keeps its own copy of what both halves read
#define MEMORY_EFFICIENCY 1.02  // on long runs, of the target's rate
#define BYTES_LOST_PER_RUN 12.0 // each costs the time of so many more
#define EVICTED_SHARE 0.2       // of the cache, which earlier work left dirty
#define SCATTERED_MISS 1.5      // times its bytes, for an atomic addition that misses the cache
#define PARTIAL_WRITE 0.1       // extra for rows that are not aligned to whole vectors

// Kernels with dots, in cycles unless the name says otherwise.
#define DOT_CLOCK 1.1             // of the target's clock, before the power limit lowers it
#define POWER_OF_DOTS 0.08        // the slowing when the tensor cores are always busy
#define POWER_OF_SHARED 0.03      // and when shared memory is
#define POWER_OF_CACHE 0.05       // and when the cache is
#define DOT_CACHE_RATE 1.0        // of the target's
#define COPY_LATENCY 1300.0       // from a request until its stage is full
#define HELD_BY_STREAM 1.5        // stages that dots which run back to back keep from the copies
#define HELD_BY_STEP 0.8          // and other steps
#define BLOCK_START 2200.0        // to start a block and fill its pipeline
#define TILE_START 500.0          // to drain one tile's dots and start the next's
#define FIRST_OPERAND_WAIT 1300.0 // where the next tile's first operand has no buffer to arrive in
#define HANDOVER 110.0            // for a dot whose result is awaited
#define DOT_BARRIER 250.0         // to pass values among warps
#define DOT_ISSUE 10.0            // that the tensor cores idle for each dot
#define NARROW_DOT 4.0            // columns' time that a wgmma takes beyond its own
#define STEP_INSTRUCTIONS 12.0
#define MULTICAST_STEP 20.0    // to keep two blocks in step
#define ISSUE_INTERVAL 1.25    // between two instructions of a scheduler
#define LONE_WARP_INTERVAL 0.5 // more, where it has one warp to choose from
#define MMA_SLOWNESS 1.6       // of mma.sync on a card that has wgmma
#define FMA_OVERHEAD 1.08
#define FMA_READ 0.3           // for each operand that a thread reads, of 32 bits or more
#define FMA_NARROW_READ 1.3    // or fewer
#define SHARED_CONTENTION 0.25 // of dots and shared memory, when they are equally busy
#define SPECIAL_CONTENTION 0.3 // of special functions and other instructions
// The share of the lesser of dots and elementwise work that the greater does not hide.
#define EXPOSED_ALONE 0.95
#define EXPOSED_IN_PAIRS 0.4
#define EXPOSED_IN_THREES 0.28
#define EXPOSED_BY_OVERLAP 0.8 // times that, in a rotated loop
#define EXPOSED_ENDS 0.3       // of a tile's start and end, where another block is resident
#define DOT_SHARPNESS 10.0
#define DOT_MEMORY_SHARPNESS 6.0
#define FULL_MEMORY_SHARE 0.75 // of the multiprocessors can keep memory busy
#define UNEVEN_TAIL 0.3        // of a tile
#define UNEVEN_IN_TURN 0.15    // slowing, where uneven tiles are dealt out in a fixed order
#define MASK_INSTRUCTIONS 4.0
#define BOX_COPY 40.0
#define BOX_ROW 1.5
#define ASYNC_COPY 16.0 // for each vector of a copying thread
#define NARROW_COPY 1.0 // more, for each time that it goes into a whole vector
#define COPY_THROUGH_THREAD 16.0
#define COPIED_ELEMENT 6.0
#define COPY_ROUND_TRIP 400.0
#define COPY_ISSUE_SHARE 0.5 // of those cycles, taken from the computing warps
#define LOOSE_LOAD 650.0     // for a read that is not copied ahead
#define LOOSE_BYTE 0.025
#define BOXED_STORE_BYTE 0.008
#define BOXED_STORE_ROW 0.5
#define CRAMPED_STORE_BYTE 0.03 // with little room to stage boxes in
#define STORE_BYTE 0.03
#define NARROW_STORE 0.05   // for each store of less than a whole vector
#define TURNED_POINT 0.016  // that passes through shared memory on its way
#define SCATTERED_POINT 0.5 // that should, but has no room
#define SPILL_SLOWING 0.02  // for each register that is missing
#define DOT_BASE_REGISTERS 30.0
#define TURNING_REGISTERS 8.0

// Kernels without dots.
#define PLAIN_LATENCY 1300.0 // from a request to memory until its data arrives, with the memory busy
#define CACHED_LATENCY 0.3   // of that
#define PREFETCHED_LATENCY 0.7
#define GATHER_LATENCY 0.5
#define PLAIN_CACHE_RATE 1.0
#define PLAIN_ISSUE_INTERVAL 1.15
#define WARP_ISSUE_INTERVAL 2.0 // between two instructions of one warp
#define WAVEFRONT 1.0           // of loads and stores
#define BLOCK_INSTRUCTIONS 50.0 // to find a block's tile and its addresses
#define ROUND_INSTRUCTIONS 10.0
#define ACCESS_INSTRUCTIONS 4.0
#define UNPACK_INSTRUCTIONS 0.75
#define TURN_INSTRUCTIONS 2.0
#define PREFETCH_INSTRUCTIONS 2.0
#define SHUFFLE_INSTRUCTIONS 3.0
#define EXCHANGE_INSTRUCTIONS 2.0
#define SHUFFLE_LATENCY 30.0
#define PLAIN_BARRIER 120.0
#define CLUSTER_BARRIER 800.0
#define CLUSTER_START 1000.0
#define BLOCK_DISPATCH 20.0 // at least, between two blocks of one multiprocessor
#define PLAIN_BASE_REGISTERS 22.0
#define LOADED_REGISTERS 1.0 // of those in flight, the share that the assembler finds room for
#define KEPT_REGISTERS 1.0
#define PLAIN_SHARPNESS 5.0
#define LAST_WAVE 0.15       // of a wave, as it drains unevenly
#define LONE_BLOCK 0.02      // slowing, where no other block fills its waits
#define CODE_SLOWING 0.00004 // for each instruction, which must be fetched
#define CODE_US 0.0002

#endif
