// The constants of the cost model. Each says what some piece of the hardware takes. They were fitted
// together, to the times of thousands of schedules on an H100, so each also makes up for
// what the model leaves out near it.
#ifndef TESSEL_PASSES_COST_RATES_H
#define TESSEL_PASSES_COST_RATES_H

// Launches, in microseconds.
#define LAUNCH_US 5.01
#define EARLY_LAUNCH_SAVING_US 4.14 // for a kernel that starts while the one before it ends
#define QUEUE_US 0.956              // to clear the counter of a queue
#define SEARCH_US 6.0               // for a kernel that looks for long segments, and finds none
#define SMALL_KERNEL_US 1.5         // beyond its launch
#define IDLE_PROCESSORS 8           // that a kernel of one wave tends to leave
#define CLUSTER_US 0.898

// Memory.
#define USABLE_CACHE 0.278      // each half of the cache keeps its own copy of what both halves read
#define MEMORY_EFFICIENCY 1.1   // on long runs, of the target's rate
#define BYTES_LOST_PER_RUN 31.1 // each costs the time of so many more
#define BYTES_LOST_PER_WRITTEN_RUN 10.1
#define EVICTED_SHARE 0.114  // of the cache, which earlier work left dirty
#define SHORT_STREAM 4.0     // times the cache, up to which reads gain by leaving it first
#define SCATTERED_MISS 1.62  // times its bytes, for an atomic addition that misses the cache
#define PARTIAL_WRITE 0.0896 // extra for rows that are not aligned to whole vectors

// Additions onto few places. These are estimates from the hardware's design, and were not fitted.
#define PRIVATE_US 1.0      // to clear private sums and to add them up
#define CACHE_SLICES 80     // each adds one sector in a cycle, to the lines that it holds
#define BANK_CONFLICTS 3.5  // the most lanes of a warp that meet in one bank, at random
#define SHARED_ADDITION 4   // wavefronts, for a warp's integers in shared memory
#define SWAPPING_ADDITION 4 // times that for floats, which shared memory adds by compare-and-swap

// Kernels with dots, in cycles unless the name says otherwise.
#define DOT_CLOCK 1.2             // of the target's clock, before the power limit lowers it
#define POWER_OF_DOTS 0.0871      // the slowing when the tensor cores are always busy
#define POWER_OF_SHARED 0.0356    // and when shared memory is
#define POWER_OF_CACHE 0.0381     // and when the cache is
#define POWER_OF_MEMORY 0.0633    // and when memory is
#define DOT_CACHE_RATE 2.22       // of the target's
#define COPY_LATENCY 2230.0       // from a request until its stage is full
#define HELD_BY_STREAM 1.54       // stages that dots which run back to back keep from the copies
#define HELD_BY_STEP 0.577        // and other steps
#define BLOCK_START 1910.0        // to start a block and fill its pipeline
#define TILE_START 1150.0         // to drain one tile's dots and start the next's
#define FIRST_OPERAND_WAIT 1560.0 // where the next tile's first operand has no buffer to arrive in
#define HANDOVER 228.0            // for a dot whose result is awaited
#define DOT_BARRIER 352.0         // to pass values among warps
#define DOT_ISSUE 9.8             // that the tensor cores idle for each dot
#define MMA_STEP 80.0             // the same before Hopper, where a dot waits for its first fragments
#define NARROW_DOT 3.21           // columns' time that a wgmma takes beyond its own
#define ODD_DOT 0.0146            // slowing, where its columns are not a power of two
#define CHAIN_INSTRUCTIONS 0.452  // for each element of an operand that is computed
#define TRADE_INSTRUCTIONS 0.761  // more, for each byte of one that lanes must trade
#define STAGED_READ 0.618         // instructions for each element that is read from a stage
#define STEP_INSTRUCTIONS 23.1
#define PROMOTION_WAIT 220.0         // from the end of a run of a dot until its group can start the next
#define PROMOTED_SUM 2.0             // more, for each sum that a thread adds to its total
#define SCALED_ROW_INSTRUCTIONS 12.0 // to turn the largest value of a row into its scale
#define MULTICAST_STEP 41.0          // to keep two blocks in step
#define ISSUE_INTERVAL 1.35          // between two instructions of a scheduler
#define LONE_WARP_INTERVAL 0.794     // more, where it has one warp to choose from
#define MMA_SLOWNESS 1.92            // of mma.sync on a card that has wgmma
#define FMA_OVERHEAD 1.28
#define FMA_READ 0.251           // for each operand that a thread reads, of 32 bits or more
#define FMA_NARROW_READ 2.0      // or fewer
#define SHARED_CONTENTION 0.256  // of dots and shared memory, when they are equally busy
#define SPECIAL_CONTENTION 0.271 // of special functions and other instructions
// The share of the lesser of dots and elementwise work that the greater does not hide.
#define EXPOSED_ALONE 0.949
#define EXPOSED_IN_PAIRS 0.476
#define EXPOSED_IN_THREES 0.246
#define EXPOSED_BY_OVERLAP 0.401 // times that, in a rotated loop
#define EXPOSED_BY_TURNS 0.71    // or where the groups take turns
#define EXPOSED_PROMOTING 0.1    // of the time that a group spends on it
#define EXPOSED_ENDS 0.849       // of a tile's start and end, where another block is resident
#define DOT_SHARPNESS 7.43
#define DOT_MEMORY_SHARPNESS 2.79
#define FULL_MEMORY_SHARE 0.458 // of the multiprocessors can keep memory busy
#define UNEVEN_TAIL 0.233       // of a tile
#define UNEVEN_IN_TURN 0.228    // slowing, where uneven tiles are dealt out in a fixed order
#define MASK_INSTRUCTIONS 7.42
#define LOOKUP_INSTRUCTIONS 3.0 // for an element of a table that the first-level cache holds
#define BOX_COPY 152.0
#define BOX_ROW 0.639
#define SCATTERED_ROW 0.48  // more, for a short row of a box with several outer axes
#define NARROW_ROW 0.125    // lost for each row of half a cache line
#define NARROWEST_ROW 0.396 // or less
#define ASYNC_COPY 34.9     // for each vector of a copying thread
#define NARROW_COPY 0.965   // more, for each time that it goes into a whole vector
#define COPY_THROUGH_THREAD 16.3
#define COPIED_ELEMENT 25.9
#define COPY_ROUND_TRIP 724.0
#define COPY_ISSUE_SHARE 0.373 // of those cycles, taken from the computing warps
#define LOOSE_LOAD 227.0       // for a read that is not copied ahead
#define LOOSE_BYTE 0.0183
#define BOXED_STORE_BYTE 0.00554
#define BOXED_STORE_ROW 0.956
#define CRAMPED_STORE_BYTE 0.0425 // with little room to stage boxes in
#define STORE_BYTE 0.0378
#define SPLIT_SECTOR 2.0         // for each run of a store that starts anywhere in a sector
#define EXPOSED_BY_DEFERRING 0.6 // of all those, where the result leaves during the next tile
#define NARROW_STORE 0.02        // for each store of less than a whole vector
#define TURNED_POINT 0.0726      // that passes through shared memory on its way
#define SCATTERED_POINT 1.12     // that should, but has no room
#define DOT_BASE_REGISTERS 30.0
#define SPILLED_SUMS 4.0      // times as long, where partial sums find no registers; an estimate
#define PARTIAL_REGISTERS 0.9 // for each partial sum, which lives for only part of a step

// Kernels without dots.
#define PLAIN_LATENCY 1240.0 // from a request to memory until its data arrives, with the memory busy
#define CACHED_LATENCY 0.358 // of that
#define GATHER_LATENCY 1.37
#define PLAIN_CACHE_RATE 1.27
#define PIECEMEAL_WRITE 2.5 // of its bytes, for each further store that a sector takes
#define PLAIN_ISSUE_INTERVAL 0.54
#define WARP_ISSUE_INTERVAL 1.06 // between two instructions of one warp
#define WAVEFRONT 0.46           // of loads and stores
#define BLOCK_INSTRUCTIONS 36.4  // to find a block's tile and its addresses
#define ROUND_INSTRUCTIONS 11.7
#define ACCESS_INSTRUCTIONS 4.44
#define WINDOW_INSTRUCTIONS 4.0 // more, for the address and the bounds of a shifted one
#define UNPACK_INSTRUCTIONS 1.77
#define TURN_INSTRUCTIONS 1.97
#define SHUFFLE_INSTRUCTIONS 7.95
#define EXCHANGE_INSTRUCTIONS 1.22
#define SHUFFLE_LATENCY 24.9
#define PLAIN_BARRIER 57.2
#define CLUSTER_BARRIER 1800.0
#define CLUSTER_START 1240.0
#define BLOCK_DISPATCH 118.0 // at least, between two blocks of one multiprocessor
#define CLUSTER_DISPATCH 526.0
#define SPILL_PRESSURE 0.618 // the share of the registers from which the assembler begins to spill
#define SPILL_SLOWING 0.821
#define PRESSING_LOADS 0.158 // of the registers that loads in flight could take
#define PLAIN_BASE_REGISTERS 13.0
#define LOADED_REGISTERS 0.758 // of those in flight, the share that the assembler finds room for
#define SMALL_TENSOR 1e6       // bytes
#define LATE_LOADS 0.2         // of a small tensor's, the share that is in flight at once
#define ADDRESS_REGISTERS 0.59 // for each element that is loaded alone
#define WORKING_REGISTERS 0.297
#define BOUND_INSTRUCTIONS 1.49  // for each point and each end of its range that moves
#define FEW_WARPS_INTERVAL 0.378 // between instructions, over the warps that a scheduler can choose from
#define KEPT_REGISTERS 0.63
#define BALANCED_REGISTERS 3.0 // for each segment that a thread holds
#define RAGGED_SLOWING 0.006   // for each further segment of a tile
#define SCAN_REGISTERS 16.0
#define PLAIN_SHARPNESS 2.74
#define LAST_WAVE 0.152        // of a wave, as it drains unevenly
#define LONE_BLOCK 0.0243      // slowing, where no other block fills its waits
#define CODE_SLOWING 0.0000654 // for each instruction, which must be fetched
#define CALL_SLOWING 0.00397   // for each long function
#define CALL_REGISTERS 43.0
#define CODE_US 0.000285

#endif
