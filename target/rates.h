// What the parts of a card take, for the cost model (passes/cost/price.c). They are fitted together by
// bench/calibrate, so each also makes up for what the model leaves out near it.
#ifndef TESSEL_TARGET_RATES_H
#define TESSEL_TARGET_RATES_H

typedef struct {
  // Launches.
  double launch_us;            // us from a launch until an empty kernel has ended
  double overlapped_launch_us; // us of that, for a kernel that starts while the one before it ends
  double queue_us;             // us to clear the counter of a queue
  double cluster_us;           // us more to launch clusters
  double private_us;           // us to clear private sums and to add them up
  double first_stage;          // share of the time to fill a ring's first stage, for which nothing else runs
  double code_us;              // us to fetch an instruction for the first time
  double shared_us;            // us for each byte of a block's shared memory

  // Memory and the cache.
  double read_byte;     // times what a byte takes at the memory's peak
  double written_byte;  // likewise
  double warm_byte;     // likewise, where the cache may keep it from one launch to the next
  double read_run;      // bytes' time that is lost for each run of bytes
  double written_run;   // likewise
  double ragged_byte;   // more, for a written byte whose row is not aligned to vectors
  double missed_byte;   // for an atomic addition's byte that misses the cache
  double dirty_cache;   // share of the cache that earlier work left to be written back
  double crossing_byte; // cycles, at the least, for a byte from memory that both halves of the cache want
  double cache_byte;    // times what a byte takes at the cache's rate, for threads
  double copied_byte;   // likewise, for copies that run ahead
  double atomic_sector; // cycles of one slice of the cache

  // Elementwise work.
  double wide_instruction;    // instructions for an operation on 64 bits, or on integers from memory
  double long_function;       // instructions
  double special_instruction; // instructions around each use of a special-function unit
  double conversion;          // instructions to widen or to round an element
  double global_access;       // instructions, with its address and its bounds
  double shared_access;       // instructions
  double shuffle;             // instructions, with the operation that follows it
  double branch;              // instructions for a step of a loop, or a test
  double tile_instructions;   // instructions to find a tile and its addresses
  double issue;               // cycles of a scheduler for an instruction
  double issue_beside_dots;   // times that, in a loop with dots
  double lone_warp_issue;     // cycles more, over the warps that the scheduler can choose from
  double warp_issue;          // cycles between two instructions of one warp
  double rounding;            // uses of those units to round a pair
  double wavefront;           // cycles of the first-level cache or shared memory
  double shared_addition;     // wavefronts for a warp's atomic addition in shared memory

  // Waits.
  double memory_wait;         // cycles from a request to memory until its data arrives
  double cache_wait;          // cycles, if the cache has it
  double gather_wait;         // cycles more, if its address had to be loaded first
  double lone_transfer;       // share of the time for a block's bytes that adds to its waits
  double loose_wait;          // cycles that the tensor cores idle for a load between dots
  double barrier;             // cycles
  double barrier_beside_dots; // cycles more, where the tensor cores drain meanwhile
  double exchange_wait;       // cycles
  double cluster_barrier;     // cycles
  double cluster_start;       // cycles
  double block_dispatch;      // cycles at least between two blocks of one multiprocessor

  // Dots.
  double dot_issue;         // cycles that the tensor cores idle for each dot
  double narrow_dot;        // columns' time that a wgmma takes beyond its own
  double mma_slowing;       // of mma.sync, on a card that has wgmma
  double fma_slowing;       // of a dot without tensor cores
  double lone_warp_fma;     // more, over the warps that a scheduler can choose from
  double fma_read;          // cycles' share for each word of an operand that it reads
  double fma_conversion;    // likewise, for each narrower element
  double shared_contention; // of dots and shared memory, when they are equally busy
  double operand_slowing;   // of shared memory as it serves dots
  double group_handover;    // cycles for a dot whose result is awaited, for each group of warps
  double promotion_wait;    // cycles from the end of a run of a dot until its group can start the next
  double promoted_sum;      // cycles more, for each sum that a thread adds to its total
  double multicast_step;    // cycles for each promotion, which keeps another block waiting too
  double exposed_alone;     // share of the lesser of dots and elementwise work that the greater does not hide
  double exposed_in_pairs;  // with two groups of warps
  double exposed_in_threes; // with more
  double exposed_by_overlap; // times that, for work that is issued while a dot runs
  double exposed_promoting;  // share of the time that a group spends on it
  double exposed_ends;       // share of a tile's start and end that another block's dots fail to fill
  double ends_by_ping_pong;  // share of the work outside loops that other groups' dots fail to fill
  double ends_by_deferring;  // likewise, where threads store a result during the next tile
  double power_of_dots;      // cycles that the power limit allows, for a cycle of the tensor cores
  double power_of_shared;    // of shared memory
  double power_of_cache;     // of the cache
  double power_of_memory;    // of memory
  double power_of_issue;     // of issue between dots
  double burst_us;           // a kernel this long is charged half of its power

  // Copies that run ahead, and stores beside dots.
  double copy_latency;       // cycles from a request until its stage is full
  double lone_stage_wait;    // cycles for each step, where a ring has one stage
  double held_by_stream;     // stages that dots which run back to back keep from the copies
  double held_by_step;       // and other steps
  double block_start;        // cycles to start a block and fill its pipeline
  double tile_start;         // cycles to drain one tile's dots and start the next's
  double first_operand_wait; // cycles, where the next tile's first operand has no buffer to arrive in
  double box_row;            // cycles
  double narrow_row;         // cycles more of the whole tile, for each half of a cache line that a row lacks
  double empty_row;          // cycles in which TMA fills a row that lies outside its tensor
  double async_copy;         // cycles for each vector of a copying thread
  double copied_vector;      // cycles for one that passes through its registers
  double scattered_element;  // cycles
  double copied_line;        // cycles for each cache line that a copying warp touches
  double copy_round_trip;    // cycles
  double copy_issue;         // share of those cycles that is taken from the computing warps
  double boxed_byte;         // cycles for a byte that TMA stores
  double boxed_row;          // cycles
  double box_wait;           // cycles, where a warp must wait for its buffer
  double stored_byte;        // cycles that the tensor cores idle for a byte that threads store

  // Registers.
  double base_registers;          // registers of a thread for addresses and counters
  double long_function_registers; // registers
  double working_registers;       // registers for each value that a statement computes at once
  double loading_registers;       // share of the loads in flight that the assembler finds room for
  double pressing_loads;          // share of them that it makes room for by spilling
  double pressing_values;         // likewise, of the values of one statement, where there are no dots
  double pressing_between;        // and where they lie between dots
  double spill;                   // slowing for each register that is lacking

  // The whole launch.
  double last_wave;          // share of a wave, as it drains unevenly
  double last_wave_steps;    // the power of its waits by which that is less, for a tile of many steps
  double lone_tail;          // share of a tile with dots that is lost for each block that the last wave lacks
  double uneven_tail;        // share of a tile
  double uneven_round_robin; // slowing, where uneven tiles are dealt out in a fixed order
  double code_slowing;       // for each instruction of the kernel, which must be fetched again and again
  double odd_side;           // slowing for each, in a kernel with dots
  double odd_warps;          // likewise, for each group of warps beyond two, or for a part of one
  double multicast_slowing;  // likewise, where blocks share their copies
  double uneven_oddness;     // times those three, where tiles differ in their work
  double uneven_span;        // slowing for each further axis that such a tile spans
  double resident_slowing;   // where even tiles with dots share a multiprocessor
  double large_share;        // where a thread without dots has many points
  double large_block;        // for each 16 warps of a block without dots
  double sharpness;          // of the norm by which demands on separate units combine
  double between_sharpness;  // likewise, between dots
  double memory_sharpness;   // likewise, for memory and the multiprocessors
  double streaming_sharpness; // likewise, where copies run ahead
  double pipeline_sharpness;  // likewise, for the stages of a pipeline
  double power_sharpness;     // likewise, for the power limit
} Rates;

extern const Rates hopper_rates;

#endif
