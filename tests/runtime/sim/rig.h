// Runs PTX on a fresh simulator, straight through the driver table.
#ifndef TESSEL_TESTS_SIM_RIG_H
#define TESSEL_TESTS_SIM_RIG_H

#include "runtime/driver.h"
#include "support/text.h"
#include "tests/harness/harness.h"

#include <stdbool.h>
#include <string.h>

enum { RIG_BYTES = 1 << 17, RIG_SHARED_BYTES = 1 << 16 };

// The body becomes that of an entry which declares %p0..7, %h0..7, %r0..199 and %d0..15, and begins with
//   %t, %b   its thread and block
//   %s       the address of its shared memory, a multiple of 1024
//   %in      the address of `input`, and %out that of `output`, which starts unwritten
//   %mine    %out + 8 * %t
//   %map     the address of the tensor map, if there is one
typedef struct {
  const char *body, *functions, *attributes;
  const char *arch;         // sm_90a if NULL
  uint32_t threads, blocks; // 32 and 1 if 0
  bool latest;
  MapDescription map; // unless its rank is 0; over the input, or with `map_output` the output
  bool map_output;
  const void *input;
  size_t input_bytes;
} Kernel;

typedef struct {
  DriverResult result;
  char report[2048];
  int first_line; // of the body
  union {
    uint8_t u8[RIG_BYTES];
    uint16_t u16[RIG_BYTES / 2];
    uint32_t u32[RIG_BYTES / 4];
    int32_t s32[RIG_BYTES / 4];
    uint64_t u64[RIG_BYTES / 8];
    float f32[RIG_BYTES / 4];
  };
} Run;

// The run lives as long as the context.
Run *rig_try(Context *context, Kernel kernel);
// Fails the test unless the kernel runs with no report. Where there is a Hopper GPU, it must give the same
// output: that is the check on the simulator's own reading of the manual.
Run *rig_run(Context *context, Kernel kernel);

#endif
