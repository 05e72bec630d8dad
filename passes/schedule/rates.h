// The constants of the cost model. Each says what some piece of the hardware takes. They were fitted
// together, by least squares, to the times of thousands of schedules on an H100, so each also makes up for
// what the model leaves out near it.
#ifndef TESSEL_PASSES_SCHEDULE_RATES_H
#define TESSEL_PASSES_SCHEDULE_RATES_H

// Launches, in microseconds.
#define LAUNCH_US 5.4
#define EARLY_LAUNCH_SAVING_US 4.01 // for a kernel that starts while the one before it ends
#define QUEUE_US 1.16               // to clear the counter of a queue
#define CLUSTER_US 0.657

// Memory.
#define USABLE_CACHE 0.265      // each half of the cache keeps its own copy of what both halves read
#define MEMORY_EFFICIENCY 1.05  // on long runs, of the target's rate
#define BYTES_LOST_PER_RUN 10.6 // each costs the time of so many more
#define EVICTED_SHARE 0.26      // of the cache, which earlier work left dirty
#define SCATTERED_MISS 2.2      // times its bytes, for an atomic addition that misses the cache
#define PARTIAL_WRITE 0.0773    // extra for rows that are not aligned to whole vectors

// Kernels with dots, in cycles unless the name says otherwise.
#define DOT_CLOCK 1.15            // of the target's clock, before the power limit lowers it
#define POWER_OF_DOTS 0.0585      // the slowing when the tensor cores are always busy
#define POWER_OF_SHARED 0.0264    // and when shared memory is
#define POWER_OF_CACHE 0.0376     // and when the cache is
#define DOT_CACHE_RATE 2.9        // of the target's
#define COPY_LATENCY 1500.0       // from a request until its stage is full
#define HELD_BY_STREAM 1.65       // stages that dots which run back to back keep from the copies
#define HELD_BY_STEP 0.633        // and other steps
#define BLOCK_START 1130.0        // to start a block and fill its pipeline
#define TILE_START 301.0          // to drain one tile's dots and start the next's
#define FIRST_OPERAND_WAIT 1780.0 // where the next tile's first operand has no buffer to arrive in
#define HANDOVER 150.0            // for a dot whose result is awaited
#define DOT_BARRIER 638.0         // to pass values among warps
#define DOT_ISSUE 9.05            // that the tensor cores idle for each dot
#define NARROW_DOT 3.73           // columns' time that a wgmma takes beyond its own
#define STEP_INSTRUCTIONS 11.3
#define MULTICAST_STEP 31.0      // to keep two blocks in step
#define ISSUE_INTERVAL 1.34      // between two instructions of a scheduler
#define LONE_WARP_INTERVAL 0.686 // more, where it has one warp to choose from
#define MMA_SLOWNESS 2.68        // of mma.sync on a card that has wgmma
#define FMA_OVERHEAD 1.21
#define FMA_READ 0.22            // for each operand that a thread reads, of 32 bits or more
#define FMA_NARROW_READ 1.34     // or fewer
#define SHARED_CONTENTION 0.141  // of dots and shared memory, when they are equally busy
#define SPECIAL_CONTENTION 0.417 // of special functions and other instructions
// The share of the lesser of dots and elementwise work that the greater does not hide.
#define EXPOSED_ALONE 0.989
#define EXPOSED_IN_PAIRS 0.392
#define EXPOSED_IN_THREES 0.396
#define EXPOSED_BY_OVERLAP 0.591 // times that, in a rotated loop
#define EXPOSED_ENDS 0.905       // of a tile's start and end, where another block is resident
#define DOT_SHARPNESS 2.78
#define DOT_MEMORY_SHARPNESS 2.57
#define FULL_MEMORY_SHARE 0.651 // of the multiprocessors can keep memory busy
#define UNEVEN_TAIL 0.206       // of a tile
#define UNEVEN_IN_TURN 0.347    // slowing, where uneven tiles are dealt out in a fixed order
#define MASK_INSTRUCTIONS 3.69
#define BOX_COPY 81.6
#define BOX_ROW 1.28
#define ASYNC_COPY 23.8   // for each vector of a copying thread
#define NARROW_COPY 0.999 // more, for each time that it goes into a whole vector
#define COPY_THROUGH_THREAD 24.1
#define COPIED_ELEMENT 5.3
#define COPY_ROUND_TRIP 419.0
#define COPY_ISSUE_SHARE 0.498 // of those cycles, taken from the computing warps
#define LOOSE_LOAD 268.0       // for a read that is not copied ahead
#define LOOSE_BYTE 0.0195
#define BOXED_STORE_BYTE 0.00597
#define BOXED_STORE_ROW 1.78
#define CRAMPED_STORE_BYTE 0.0508 // with little room to stage boxes in
#define STORE_BYTE 0.0859
#define NARROW_STORE 0.046   // for each store of less than a whole vector
#define TURNED_POINT 0.0311  // that passes through shared memory on its way
#define SCATTERED_POINT 1.06 // that should, but has no room
#define DOT_BASE_REGISTERS 30.0

// Kernels without dots.
#define PLAIN_LATENCY 1130.0 // from a request to memory until its data arrives, with the memory busy
#define CACHED_LATENCY 0.251 // of that
#define GATHER_LATENCY 1.49
#define PLAIN_CACHE_RATE 1.16
#define PLAIN_ISSUE_INTERVAL 0.746
#define WARP_ISSUE_INTERVAL 1.25 // between two instructions of one warp
#define WAVEFRONT 0.705          // of loads and stores
#define BLOCK_INSTRUCTIONS 53.9  // to find a block's tile and its addresses
#define ROUND_INSTRUCTIONS 10.0
#define ACCESS_INSTRUCTIONS 7.42
#define UNPACK_INSTRUCTIONS 0.587
#define TURN_INSTRUCTIONS 1.92
#define SHUFFLE_INSTRUCTIONS 5.15
#define EXCHANGE_INSTRUCTIONS 1.13
#define SHUFFLE_LATENCY 26.4
#define PLAIN_BARRIER 71.2
#define CLUSTER_BARRIER 2690.0
#define CLUSTER_START 1220.0
#define BLOCK_DISPATCH 20.4 // at least, between two blocks of one multiprocessor
#define PLAIN_BASE_REGISTERS 16.8
#define LOADED_REGISTERS 0.812 // of those in flight, the share that the assembler finds room for
#define KEPT_REGISTERS 0.895
#define PLAIN_SHARPNESS 2.97
#define LAST_WAVE 0.0678       // of a wave, as it drains unevenly
#define LONE_BLOCK 0.0271      // slowing, where no other block fills its waits
#define CODE_SLOWING 0.0000651 // for each instruction, which must be fetched
#define CODE_US 0.000228

#endif
