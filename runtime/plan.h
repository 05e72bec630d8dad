// The module format (.tslm): an op's signature, its kernels, and the plan that launches them, all as data.
//
// A file is a 24-byte header ("TSLM", a u32 version, the file's u64 size, and a u64 FNV-1a checksum of all
// that follows the header), then a Plan field by field in the order of format.c. Numbers are little-endian.
// A later version may add to the format, but must go on reading every earlier one.
//
// The inputs of every Code are, in order: the processor count, a launch's step, each size, and for each
// parameter its address (for a scalar, its value) and its strides.
#ifndef TESSEL_RUNTIME_PLAN_H
#define TESSEL_RUNTIME_PLAN_H

#include "runtime/code.h"
#include "runtime/table.h"
#include "tessel/runtime.h"

#define FORMAT_VERSION 2
#define FORMAT_HEADER_BYTES 24
// Machine code is aligned to this within a file, and so must the file be in memory.
#define FORMAT_ALIGNMENT 16
#define EXTENT_LIMIT ((int64_t)1 << 40)
#define MAP_RANK_LIMIT 5

enum { SLOT_PROCESSORS, SLOT_STEP, SLOT_FIRST_SIZE };

typedef struct {
  tsl_parameter facts;
  Slot extents[TSL_MAX_RANK];
  Slot address; // derived; the strides follow it
} PlanParameter;

// size = (extent of the axis - offset) / scale
typedef struct {
  tsl_size facts;
  Slot scale, offset;
} PlanSize;

typedef struct {
  Slot condition;
  const char *message;
  LIST(int32_t) sizes; // those that the condition reads
} PlanRequirement;

typedef struct {
  const char *bytes; // followed by a zero byte
  int32_t length;
} Blob;

typedef struct {
  const char *name;
  Blob ptx, cubin; // the cubin may be empty
  int32_t threads, shared_bytes;
  int32_t starts_early; // 1: it waits for the kernel before it by itself, so their launches may overlap
  int32_t rows;         // if not 0, it serves a list, and takes its arguments from a table of so many rows
} PlanKernel;

typedef struct {
  int32_t rank, element_bytes, swizzle_bytes;
  int32_t margin_axis; // if not 0, it starts before its memory by the whole length of this axis
  Slot extents[MAP_RANK_LIMIT], strides[MAP_RANK_LIMIT];
  int32_t box[MAP_RANK_LIMIT];
} PlanMap;

typedef enum { PASS_VALUE, PASS_ADDRESS, PASS_MAP } Passing;

// Memory is numbered: first the parameters, then the variant's buffers.
typedef struct {
  int32_t passing;
  int32_t source; // a slot for PASS_VALUE, else the number of some memory
  PlanMap map;
} PlanArgument;

typedef struct {
  int32_t kernel;
  Slot steps;      // how many times it runs; consecutive launches with one slot here form one loop
  Slot first, end; // the results to compute again at each step
  Slot blocks;
  LIST(int32_t) zeroed; // memory to clear first
  LIST(PlanArgument) arguments;
  TableShape table; // derived
} PlanLaunch;

// Holds if low <= value <= high, and the value has no bit of `mask`. A guard is mostly the ranges and
// alignment of strides, and this checks each in a fraction of the time that code would take.
typedef struct {
  Slot value;
  int64_t low, high, mask;
} PlanBound;

typedef struct {
  Code code;
  LIST(PlanBound) guard; // all must hold
  LIST(Slot) buffers;    // the bytes of each
  LIST(PlanLaunch) launches;
  int32_t shared_bytes; // derived: the most that a launch needs
} PlanVariant;

typedef struct {
  const char *arch;
  LIST(int64_t) typical; // one for each size; negative where there is none
  LIST(PlanVariant) variants;
  int32_t capability; // derived: 90 for "sm_90a"
  bool exact;         // derived: whether it runs on that capability alone
} PlanBuild;

typedef struct {
  const char *name;
  Code code; // what sizes, parameters and requirements name slots of
  LIST(PlanParameter) parameters;
  LIST(PlanSize) sizes;
  LIST(PlanRequirement) requirements;
  LIST(PlanKernel) kernels;
  LIST(PlanBuild) builds;
  // Derived: the count of input slots, and the most that any one code, variant or launch has of the rest.
  int32_t inputs, constants, results, buffers, arguments, maps;
  bool serves_lists;        // derived: some kernel takes a table
  int32_t leading_axes;     // derived: as many as each parameter that has any
  struct PlanBlock *memory; // what plan_decode allocated
} Plan;

// Returns the size of the file, and writes it unless `bytes` is NULL. Derived fields are not read.
size_t plan_encode(const Plan *plan, void *bytes);
// Writes the header for what follows it.
void plan_seal(void *bytes, size_t size);
// The plan points into `bytes`. After success no number in it can lead the runtime out of bounds on the host.
// Release it whether or not this succeeds.
tsl_status plan_decode(const void *bytes, size_t size, Plan *plan, tsl_error *error);
void plan_release(Plan *plan);
// Fills in the derived fields. Returns what is wrong with the plan, or NULL.
const char *plan_validate(Plan *plan);

#endif
