#include "passes/machine/access.h"
#include "passes/machine/machine.h"

// Kept free for the scratch of reductions and for alignment.
#define SPARE_BYTES 1024
#define SMALL_BOX_BYTES 2048
// Boxes that must share so much wait little for each other.
#define ENOUGH_FOR_BOXES 32768

int room_for_stores(const Kernel *kernel) {
  return shared_budget(kernel->target, kernel->schedule->with.resident) - shared_bytes_used(kernel) -
         SPARE_BYTES;
}

static int stored_bits(const Statement *s) {
  return type_bits(s->store.destination->tensor->type);
}

static bool is_packed(const Statement *s) {
  return type_is_packed(s->store.destination->tensor->type);
}

// How many consecutive points of an axis, from 0, one warp holds.
static int warp_run(const Layout *layout, const Expr *axis) {
  int run = axis_size(axis);
  EACH (digit, layout->digits)
    if (digit->axis == axis && digit->holder == HOLDER_WARP && digit->stride < run)
      run = digit->stride;
  return run;
}

static bool holds_all_lanes(const Layout *layout, Run run) {
  EACH (digit, layout->digits)
    if (digit->axis == run.axis && digit->holder == HOLDER_LANE && run.size % (digit->stride * digit->size))
      return false;
  return run.size > 0;
}

// Small boxes fit in whatever room the rings leave.
static void shrink_box(const Statement *s, SharedLayout *box) {
  Boxes whole = {box, box->runs.count};
  for (Run *run = &LAST(box->runs); run > box->runs.items; run--)
    for (int factor = 2; factor <= run->size; factor++)
      while (box_points(whole) * stored_bits(s) / 8 > SMALL_BOX_BYTES && run->size % factor == 0 &&
             holds_all_lanes(s->layout, (Run){run->axis, run->size / factor}))
        run->size /= factor;
}

// The box that a warp holds by itself, cut to one swizzled row along the first axis. NULL if lanes reach
// outside.
static SharedLayout *warp_box(Context *context, const Statement *s, Exprs axes) {
  SharedLayout *box = NEW(context, SharedLayout);
  int bits = stored_bits(s);
  *box = (SharedLayout){.swizzle_bytes = swizzle_for(warp_run(s->layout, axes.items[0]) * bits / 8),
                        .swizzle_shift = HARDWARE_SWIZZLE_SHIFT};
  EACH (axis, axes) {
    int size = axis == axes.items ? box->swizzle_bytes * 8 / bits : warp_run(s->layout, *axis);
    if (!holds_all_lanes(s->layout, (Run){*axis, size}))
      return NULL;
    PUSH(context, box->runs, (Run){*axis, size});
  }
  shrink_box(s, box);
  return box;
}

// TMA writes whole vectors, even where a row ends inside one. Only an intermediate owns what follows its
// rows.
static bool may_write_whole_vectors(Kernel *kernel, Tensor *tensor) {
  return tensor->role == TENSOR_INTERMEDIATE || widest_vector(kernel->memory, tensor) == VECTOR_BYTES;
}

// TMA skips what lies beyond a tensor's end, but refuses to store a box that starts before it.
static bool may_start_below_zero(Context *context, const Kernel *kernel, const Expr *destination) {
  EACH (subscript, expr_operands(destination))
    if (destination->tensor->is_updated &&
        !proves(context, kernel->memory->facts, expr_at_most(context, expr_integer(context, 0), *subscript)))
      return true;
  return false;
}

// The consecutive bytes that one store instruction of a warp writes.
static int bytes_at_once(Kernel *kernel, const Statement *s, const Expr *axis) {
  int run = 1;
  EACH (digit, s->layout->digits) {
    if (digit->axis != axis || digit->stride != run)
      continue;
    if (digit->holder == HOLDER_REGISTER && run == 1)
      run = (int)smaller(digit->size, larger(access_vector(kernel, s->store.destination),
                                             digit->size / 2 * (digit->size > 2)));
    else if (digit->holder == HOLDER_LANE)
      run *= digit->size;
  }
  return run * stored_bits(s) / 8;
}

// Whether the halves of a byte lie in two threads, which would each need an atomic.
static bool parts_bytes(Kernel *kernel, const Statement *s, const Expr *axis) {
  EACH (digit, s->layout->digits)
    if (digit->axis == axis && digit->stride == 1 && digit->holder == HOLDER_REGISTER && digit->size % 2 == 0)
      return false;
  return is_packed(s) && axis_size(axis) % 2 == 0 && access_vector(kernel, s->store.destination) > 1 &&
         kernel->schedule->with.blocks == 1;
}

static bool gains_by_transposing(Context *context, Kernel *kernel, const Statement *s, const Expr *axis) {
  bool wastes_sectors = statement_axes(context, kernel, s).count > 1 &&
                        axis_size(axis) * stored_bits(s) >= 8 * SECTOR_BYTES &&
                        bytes_at_once(kernel, s, axis) < SECTOR_BYTES;
  return (wastes_sectors || parts_bytes(kernel, s, axis)) && !reads_tiles(context, s->store.destination) &&
         !reads_tiles(context, s->store.condition);
}

// TMA takes no mask and no gathered rows. The lanes can, and their boxes still need less room than a whole
// tile.
static bool is_sent_by_lanes(const Statement *s) {
  return expr_holds(s->store.condition, OP_READ);
}

// How each warp could do the store in boxes of its own; or NULL.
static Boxes *boxes_for(Context *context, Kernel *kernel, const Statement *s, Expr *axis) {
  if (!kernel->copy_warps || s->store.adds || is_packed(s) ||
      layout_threads(s->layout) != kernel->schedule->with.warps * WARP_SIZE)
    return NULL;
  SharedLayout *box = warp_box(context, s, axes_led_by(context, statement_axes(context, kernel, s), axis));
  if (box && is_sent_by_lanes(s) && gains_by_transposing(context, kernel, s, axis)) {
    Boxes *boxes = NEW(context, Boxes);
    *boxes = (Boxes){box, box->runs.count};
    return box->runs.count <= MAX_BOX_RANK ? boxes : NULL;
  }
  if (!box || !expr_is_true(s->store.condition) ||
      !may_write_whole_vectors(kernel, s->store.destination->tensor) ||
      may_start_below_zero(context, kernel, s->store.destination))
    return NULL;
  Boxes *planned = plan_boxes(context, kernel, s->store.destination, box);
  return planned && planned->rank == planned->layout->runs.count ? planned : NULL;
}

// Of the tile in shared memory, where each element has whole bytes.
static int stored_bytes(Context *context, const Kernel *kernel, const Statement *s) {
  return axes_size(statement_axes(context, kernel, s)) * type_whole_bytes(s->store.destination->tensor->type);
}

// Each warp stages its own boxes, so the warps need not wait for one another.
static bool store_in_boxes(Context *context, Kernel *kernel, Statement *s, Expr *axis) {
  int warps = kernel->schedule->with.warps;
  Boxes *planned = boxes_for(context, kernel, s, axis);
  if (!planned)
    return false;
  int swizzle = planned->layout->swizzle_bytes, points = box_points(*planned);
  int bytes = (int)round_up(points * stored_bits(s) / 8, 8 * (int64_t)swizzle);
  int boxes = axes_size(statement_axes(context, kernel, s)) / warps / points,
      buffers = is_sent_by_lanes(s) ? 1 : boxes;
  while (buffers > 0 && (boxes % buffers || buffers * warps * bytes > room_for_stores(kernel)))
    buffers--;
  if (!buffers)
    return false;
  s->store.boxes = planned;
  s->store.by_lanes = is_sent_by_lanes(s);
  s->store.box_buffers = buffers;
  s->scratch = scratch_create(context, kernel, buffers * warps * bytes, swizzle);
  return true;
}

static void store_through_shared(Context *context, Kernel *kernel, Statement *s, Expr *axis) {
  if (!gains_by_transposing(context, kernel, s, axis) ||
      stored_bytes(context, kernel, s) > room_for_stores(kernel))
    return;
  Exprs axes = statement_axes(context, kernel, s);
  const Digit *first = s->layout->digits.items;
  Type type = s->store.destination->tensor->type;
  Tile *tile = transposed_tile(context, kernel, axes, axis, is_packed(s) ? TYPE_U8 : type,
                               first->axis != axis && first->holder == HOLDER_REGISTER ? first->size : 1);
  insert_beside(
      context, &kernel->body, s, false,
      (Statement){STATEMENT_ASSIGN, .place = s->place, .target = tile, .layout = s->layout,
                  .assign.value = is_packed(s) ? expr_bits(context, type, s->store.value) : s->store.value});
  s->store.value = is_packed(s) ? expr_from_bits(context, type, tile->read) : tile->read;
  s->layout = coalesced_layout(context, kernel, s->store.destination, axes, kernel->schedule->with.warps);
}

// The axis along which a store of several, or of half bytes, is contiguous; NULL for any other statement.
static Expr *axis_to_stage(Context *context, Kernel *kernel, const Statement *s) {
  bool has_rows = s->kind == STATEMENT_STORE && !s->store.destination->tensor->complaint &&
                  statement_axes(context, kernel, s).count > !is_packed(s);
  return has_rows ? contiguous_axis(kernel, s->store.destination) : NULL;
}

int staging_wanted(Context *context, Kernel *kernel) {
  int boxed = 0, transposed = 0;
  EACH (s, all_statements(context, kernel->body)) {
    Expr *axis = axis_to_stage(context, kernel, *s);
    if (axis && boxes_for(context, kernel, *s, axis))
      boxed += is_sent_by_lanes(*s) ? kernel->schedule->with.warps * SMALL_BOX_BYTES
                                    : stored_bytes(context, kernel, *s);
    else if (axis && gains_by_transposing(context, kernel, *s, axis))
      transposed += stored_bytes(context, kernel, *s);
  }
  return (int)smaller(boxed, ENOUGH_FOR_BOXES) + transposed;
}

const char *plan_stores(Context *context, Kernel *kernel) {
  EACH (s, all_statements(context, kernel->body)) {
    Expr *axis = axis_to_stage(context, kernel, *s);
    if (axis && !store_in_boxes(context, kernel, *s, axis))
      store_through_shared(context, kernel, *s, axis);
  }
  return keep_private_sums(context, kernel);
}
