// Reads and writes module files. One set of functions walks a plan in both directions, so the two cannot
// disagree. Reading only guards the bounds of the file; validate.c judges what was read.
#include "runtime/plan.h"
#include "runtime/report.h"
#include "support/hash.h"
#include "support/number.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct PlanBlock {
  struct PlanBlock *next;
  int64_t contents[];
};

typedef struct {
  const unsigned char *input; // NULL when writing
  unsigned char *output;      // NULL when reading or only measuring
  size_t position, size;
  uint64_t version;
  struct PlanBlock *memory;
  bool broken, exhausted;
} Serialiser;

static uint64_t read_number(const unsigned char *bytes, int width) {
  uint64_t value = 0;
  for (int k = 0; k < width; k++)
    value |= (uint64_t)bytes[k] << (8 * k);
  return value;
}

static void write_number(unsigned char *bytes, int width, uint64_t value) {
  for (int k = 0; k < width; k++)
    bytes[k] = (unsigned char)(value >> (8 * k));
}

static bool has_bytes(Serialiser *transfer, size_t count) {
  if (count > transfer->size - transfer->position)
    transfer->broken = true;
  return !transfer->broken;
}

// Returns what was read (0 once the file has proved broken), or `value` when writing.
static uint64_t transfer_number(Serialiser *transfer, int width, uint64_t value) {
  if (!has_bytes(transfer, (size_t)width))
    return 0;
  if (transfer->input)
    value = read_number(transfer->input + transfer->position, width);
  if (transfer->output)
    write_number(transfer->output + transfer->position, width, value);
  transfer->position += (size_t)width;
  return value;
}

// Writing stores nothing, since other threads may be reading the plan.
static void transfer_word(Serialiser *transfer, int32_t *word) {
  int32_t value = (int32_t)transfer_number(transfer, 4, (uint32_t)*word);
  if (transfer->input)
    *word = value;
}

static void transfer_long(Serialiser *transfer, int64_t *word) {
  int64_t value = (int64_t)transfer_number(transfer, 8, (uint64_t)*word);
  if (transfer->input)
    *word = value;
}

static void transfer_bounded(Serialiser *transfer, int32_t *word, int32_t most) {
  transfer_word(transfer, word);
  if (transfer->input && (*word < 0 || *word > most)) {
    transfer->broken = true;
    *word = 0;
  }
}

static void transfer_blob(Serialiser *transfer, Blob *blob, size_t alignment) {
  transfer_bounded(transfer, &blob->length, INT32_MAX);
  while (transfer->position % alignment != 0 && !transfer->broken)
    transfer_number(transfer, 1, 0);
  if (!has_bytes(transfer, (size_t)blob->length))
    return;
  if (transfer->input)
    blob->bytes = (const char *)transfer->input + transfer->position;
  if (transfer->output && blob->length > 0)
    memcpy(transfer->output + transfer->position, blob->bytes, (size_t)blob->length);
  transfer->position += (size_t)blob->length;
  if (transfer_number(transfer, 1, 0) != 0)
    transfer->broken = true;
}

static void transfer_string(Serialiser *transfer, const char **string) {
  Blob blob = {*string, transfer->input ? 0 : (int32_t)strlen(*string)};
  transfer_blob(transfer, &blob, 1);
  if (transfer->input)
    *string = blob.bytes;
}

// Every item takes at least 4 bytes of the file, which bounds what a hostile count can make us allocate.
static void *allocate_items(Serialiser *transfer, int32_t count, size_t item_size) {
  if (!has_bytes(transfer, (size_t)count * 4))
    return NULL;
  struct PlanBlock *block = calloc(1, sizeof *block + (size_t)count * item_size);
  if (!block) {
    transfer->broken = transfer->exhausted = true;
    return NULL;
  }
  block->next = transfer->memory;
  transfer->memory = block;
  return block->contents;
}

#define LIST_LIMIT (1 << 24)
#define TRANSFER_LIST(transfer, list, transfer_item)                                                         \
  do {                                                                                                       \
    transfer_bounded(transfer, &(list).count, LIST_LIMIT);                                                   \
    if ((transfer)->input)                                                                                   \
      (list).items = allocate_items(transfer, (list).count, sizeof *(list).items);                           \
    for (int32_t k = 0; (list).items && k < (list).count && !(transfer)->broken; k++)                        \
      transfer_item(transfer, &(list).items[k]);                                                             \
  } while (0)

static void transfer_instruction(Serialiser *transfer, CodeInstruction *instruction) {
  transfer_bounded(transfer, &instruction->opcode, CODE_COUNT - 1);
  for (int k = 0; k < 3; k++)
    transfer_word(transfer, &instruction->operands[k]);
}

static void transfer_code(Serialiser *transfer, Code *code) {
  TRANSFER_LIST(transfer, code->constants, transfer_long);
  TRANSFER_LIST(transfer, code->instructions, transfer_instruction);
}

static void transfer_facts(Serialiser *transfer, tsl_parameter *facts) {
  int32_t role = (int32_t)facts->role, type = (int32_t)facts->type, has_default = facts->has_default;
  int64_t default_bits;
  memcpy(&default_bits, &facts->default_real, sizeof default_bits);
  transfer_string(transfer, &facts->name);
  transfer_bounded(transfer, &role, TSL_UPDATED);
  transfer_bounded(transfer, &type, TYPE_COUNT - 1);
  transfer_bounded(transfer, &facts->rank, TSL_MAX_RANK);
  transfer_bounded(transfer, &has_default, 1);
  transfer_long(transfer, &default_bits);
  transfer_long(transfer, &facts->default_integer);
  if (!transfer->input)
    return;
  facts->role = (tsl_role)role;
  facts->type = (tsl_type)type;
  facts->has_default = has_default;
  memcpy(&facts->default_real, &default_bits, sizeof default_bits);
  facts->axes = (const char **)allocate_items(transfer, facts->rank, sizeof *facts->axes);
}

static void transfer_parameter(Serialiser *transfer, PlanParameter *parameter) {
  transfer_facts(transfer, &parameter->facts);
  if (transfer->version >= 2)
    transfer_bounded(transfer, &parameter->facts.leading_axes, TSL_MAX_RANK);
  for (int axis = 0; axis < parameter->facts.rank && !transfer->broken; axis++) {
    transfer_string(transfer, (const char **)&parameter->facts.axes[axis]);
    transfer_word(transfer, &parameter->extents[axis]);
  }
}

static void transfer_size(Serialiser *transfer, PlanSize *size) {
  transfer_string(transfer, &size->facts.name);
  transfer_word(transfer, &size->facts.parameter);
  transfer_word(transfer, &size->facts.axis);
  transfer_word(transfer, &size->scale);
  transfer_word(transfer, &size->offset);
}

static void transfer_requirement(Serialiser *transfer, PlanRequirement *requirement) {
  transfer_word(transfer, &requirement->condition);
  transfer_string(transfer, &requirement->message);
  TRANSFER_LIST(transfer, requirement->sizes, transfer_word);
}

static void transfer_kernel(Serialiser *transfer, PlanKernel *kernel) {
  transfer_string(transfer, &kernel->name);
  transfer_word(transfer, &kernel->threads);
  transfer_word(transfer, &kernel->shared_bytes);
  transfer_word(transfer, &kernel->starts_early);
  if (transfer->version >= 2)
    transfer_bounded(transfer, &kernel->rows, TABLE_MOST_ROWS);
  transfer_blob(transfer, &kernel->ptx, 1);
  transfer_blob(transfer, &kernel->cubin, FORMAT_ALIGNMENT);
}

static void transfer_map(Serialiser *transfer, PlanMap *map) {
  transfer_bounded(transfer, &map->rank, MAP_RANK_LIMIT);
  transfer_word(transfer, &map->element_bytes);
  transfer_word(transfer, &map->swizzle_bytes);
  if (transfer->version >= 2)
    transfer_word(transfer, &map->margin_axis);
  for (int axis = 0; axis < map->rank; axis++) {
    transfer_word(transfer, &map->extents[axis]);
    transfer_word(transfer, &map->strides[axis]);
    transfer_word(transfer, &map->box[axis]);
  }
}

static void transfer_argument(Serialiser *transfer, PlanArgument *argument) {
  transfer_bounded(transfer, &argument->passing, PASS_MAP);
  transfer_word(transfer, &argument->source);
  if (argument->passing == PASS_MAP)
    transfer_map(transfer, &argument->map);
}

static void transfer_launch(Serialiser *transfer, PlanLaunch *launch) {
  transfer_word(transfer, &launch->kernel);
  transfer_word(transfer, &launch->steps);
  transfer_word(transfer, &launch->first);
  transfer_word(transfer, &launch->end);
  transfer_word(transfer, &launch->blocks);
  TRANSFER_LIST(transfer, launch->zeroed, transfer_word);
  TRANSFER_LIST(transfer, launch->arguments, transfer_argument);
}

static void transfer_bound(Serialiser *transfer, PlanBound *bound) {
  transfer_word(transfer, &bound->value);
  transfer_long(transfer, &bound->low);
  transfer_long(transfer, &bound->high);
  transfer_long(transfer, &bound->mask);
}

static void transfer_variant(Serialiser *transfer, PlanVariant *variant) {
  transfer_code(transfer, &variant->code);
  TRANSFER_LIST(transfer, variant->guard, transfer_bound);
  TRANSFER_LIST(transfer, variant->buffers, transfer_word);
  TRANSFER_LIST(transfer, variant->launches, transfer_launch);
}

static void transfer_build(Serialiser *transfer, PlanBuild *build) {
  transfer_string(transfer, &build->arch);
  TRANSFER_LIST(transfer, build->typical, transfer_long);
  TRANSFER_LIST(transfer, build->variants, transfer_variant);
}

static void transfer_plan(Serialiser *transfer, Plan *plan) {
  transfer_string(transfer, &plan->name);
  transfer_code(transfer, &plan->code);
  TRANSFER_LIST(transfer, plan->parameters, transfer_parameter);
  TRANSFER_LIST(transfer, plan->sizes, transfer_size);
  TRANSFER_LIST(transfer, plan->requirements, transfer_requirement);
  TRANSFER_LIST(transfer, plan->builds, transfer_build);
  TRANSFER_LIST(transfer, plan->kernels, transfer_kernel);
}

static const char format_magic[4] = {'T', 'S', 'L', 'M'};

static uint64_t body_checksum(const unsigned char *bytes, size_t size) {
  return hash_bytes(bytes + FORMAT_HEADER_BYTES, size - FORMAT_HEADER_BYTES);
}

void plan_seal(void *bytes, size_t size) {
  unsigned char *header = bytes;
  memcpy(header, format_magic, sizeof format_magic);
  write_number(header + 4, 4, FORMAT_VERSION);
  write_number(header + 8, 8, size);
  write_number(header + 16, 8, body_checksum(header, size));
}

size_t plan_encode(const Plan *plan, void *bytes) {
  Serialiser transfer = {
      .output = bytes, .position = FORMAT_HEADER_BYTES, .size = SIZE_MAX, .version = FORMAT_VERSION};
  transfer_plan(&transfer, (Plan *)plan);
  if (bytes)
    plan_seal(bytes, transfer.position);
  return transfer.position;
}

static tsl_status check_header(const unsigned char *bytes, size_t size, tsl_error *error) {
  if (size >= sizeof format_magic && memcmp(bytes, format_magic, sizeof format_magic) != 0)
    return REFUSE(error, TSL_ERROR_MODULE, "this is not a Tessel module");
  if (size < FORMAT_HEADER_BYTES)
    return REFUSE(error, TSL_ERROR_MODULE, "the module is cut short: it has only %zu bytes", size);
  uint64_t version = read_number(bytes + 4, 4), whole = read_number(bytes + 8, 8);
  if (version > FORMAT_VERSION)
    return REFUSE(error, TSL_ERROR_MODULE,
                  "the module has the newer format %" PRIu64 ", and this runtime reads up to format %d; "
                  "update Tessel, or compile the module again",
                  version, FORMAT_VERSION);
  if (size < whole)
    return REFUSE(error, TSL_ERROR_MODULE, "the module is cut short: it has %zu of its %" PRIu64 " bytes",
                  size, whole);
  if (version == 0 || size > whole || read_number(bytes + 16, 8) != body_checksum(bytes, size))
    return REFUSE(error, TSL_ERROR_MODULE, "the module is corrupt: its contents do not match its header");
  return TSL_OK;
}

tsl_status plan_decode(const void *bytes, size_t size, Plan *plan, tsl_error *error) {
  memset(plan, 0, sizeof *plan);
  TRY(check_header(bytes, size, error));
  Serialiser transfer = {.input = bytes,
                         .position = FORMAT_HEADER_BYTES,
                         .size = size,
                         .version = read_number((const unsigned char *)bytes + 4, 4)};
  transfer_plan(&transfer, plan);
  plan->memory = transfer.memory;
  if (transfer.exhausted)
    return REFUSE(error, TSL_ERROR_MEMORY, "out of memory");
  const char *fault = transfer.broken || transfer.position != size ? "layout" : plan_validate(plan);
  return fault ? REFUSE(error, TSL_ERROR_MODULE, "the module is corrupt: it has an invalid %s", fault)
               : TSL_OK;
}

void plan_release(Plan *plan) {
  while (plan->memory) {
    struct PlanBlock *block = plan->memory;
    plan->memory = block->next;
    free(block);
  }
}
