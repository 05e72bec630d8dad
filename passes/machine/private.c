#include "passes/machine/machine.h"

// Kept free for the scratch of reductions and for alignment.
#define SPARE_BYTES 2048
// Each block clears its copies and adds them up, which should stay a small part of its work.
#define MOST_COPIED_BYTES 32768
// A tag may stand for a vector of sums.
#define FEWEST_TAGGED 8

int private_room(const Target *target, int resident) {
  return shared_budget(target, resident) - SPARE_BYTES;
}

int private_copies(int bytes, int room) {
  int copies = 1;
  while (copies < WARP_SIZE && (int64_t)2 * copies * bytes <= smaller(room, MOST_COPIED_BYTES))
    copies *= 2;
  return copies;
}

static double magnitude(Context *context, const Kernel *kernel, Expr *integer) {
  Range range = range_of(context, kernel->memory->facts, integer);
  return -(double)range.low > (double)range.high ? -(double)range.low : (double)range.high;
}

// Shared memory adds only 32-bit integers in one step. They will do if all that the kernel adds fits in one.
static bool sums_fit_32_bits(Context *context, const Kernel *kernel, const Statement *s, double rounds) {
  if (type_kind(s->store.destination->tensor->type) == KIND_FLOAT || s->store.value->kind == KIND_FLOAT ||
      s->store.keeps_largest)
    return false;
  double most = s->store.value->kind == KIND_BOOL ? 1 : magnitude(context, kernel, s->store.value);
  return most * rounds * (double)axes_size(statement_axes(context, kernel, s)) <= INT32_MAX;
}

// A block that takes one tile needs sums only for the elements that this can meet.
static int fixed_subscripts(const Kernel *kernel, const Statement *s) {
  const Expr *destination = s->store.destination;
  int fixed = 0;
  while (!kernel->schedule->with.persistent && fixed + 1 < destination->count &&
         !expr_uses_any(destination->operands[fixed], kernel->axes) &&
         !expr_holds(destination->operands[fixed], OP_READ))
    fixed++;
  return fixed;
}

static void give_tagged_sums(Context *context, Kernel *kernel, Statement *s, int room) {
  int each = private_sum_bytes(s) + TAG_BYTES;
  int most = (int)larger(smaller(kernel->schedule->with.private_sums, room / each), FEWEST_TAGGED);
  s->store.private_sums = 1 << (31 - __builtin_clz((unsigned)most));
  s->scratch = scratch_create(context, kernel, s->store.private_sums * each, 0);
}

// What does not fit is added to memory as it comes.
static void give_private_sums(Context *context, Kernel *kernel, Statement *s, double rounds) {
  const Parameters *with = &kernel->schedule->with;
  int room = private_room(kernel->target, with->resident) - shared_bytes_used(kernel);
  if (room < FEWEST_TAGGED * VECTOR_BYTES)
    return;
  s->store.fixed_subscripts = s->store.has_tags ? 0 : fixed_subscripts(kernel, s);
  s->store.has_short_sums = sums_fit_32_bits(context, kernel, s, s->store.fixed_subscripts ? 1 : rounds);
  if (s->store.has_tags) {
    give_tagged_sums(context, kernel, s, room);
    return;
  }
  s->store.private_sums = (int)smaller(with->private_sums, room / private_sum_bytes(s));
  int bytes = s->store.private_sums * private_sum_bytes(s);
  // A window's copies are cleared and added up for each tile, so there are far fewer of them than of its
  // points. It needs none to count, since the hardware joins the lanes that add 1 to one word.
  if (s->store.fixed_subscripts)
    room = expr_is_integer(s->store.value, 1)
               ? 0
               : (int)smaller(room, axes_size(statement_axes(context, kernel, s)));
  s->scratch = scratch_create(context, kernel, bytes * private_copies(bytes, room), 0);
}

static bool wants_private_sums(const Kernel *kernel) {
  return kernel->schedule->with.private_sums && kernel->target->private_sums;
}

// `rounds` is the most often that the block can run.
static void plan_block(Context *context, Kernel *kernel, Block block, double rounds) {
  EACH (statement, block) {
    Statement *s = *statement;
    Expr *end = s->kind == STATEMENT_TILES ? s->tiles.count : s->kind == STATEMENT_LOOP ? s->loop.end : NULL;
    plan_block(context, kernel, s->body, end ? rounds * magnitude(context, kernel, end) : rounds);
    if (s->kind != STATEMENT_STORE || !s->store.adds)
      continue;
    const Tensor *tensor = s->store.destination->tensor;
    s->store.saturates = tensor->type == TYPE_I32 && tensor->role == TENSOR_OUTPUT &&
                         !sums_fit_32_bits(context, kernel, s, rounds);
    if (wants_private_sums(kernel))
      give_private_sums(context, kernel, s, rounds);
  }
}

const char *keep_private_sums(Context *context, Kernel *kernel) {
  if (wants_private_sums(kernel) && block_holds(kernel->body, STATEMENT_DOT))
    return "a kernel with dots cannot keep private sums";
  EACH (s, all_statements(context, kernel->body))
    if ((*s)->kind == STATEMENT_STORE && (*s)->store.adds) {
      plan_block(context, kernel, kernel->body, 1);
      break;
    }
  return NULL;
}
