#include "ir/tile/bundles.h"

#include "ir/expr/random.h"
#include "ir/tile/tile.h"

// The axis along which only the last argument moves, in steps of 1; or NULL.
static Expr *bundle_axis(Context *context, const Layout *layout, Expr *draw) {
  EACH (digit, layout->digits) {
    bool moves_others = false;
    for (int i = 0; i < draw->count - 1; i++)
      moves_others |= expr_uses(draw->operands[i], digit->axis);
    if (!moves_others && coefficient_of(context, draw->operands[draw->count - 1], digit->axis) == 1)
      return digit->axis;
  }
  return NULL;
}

// A tile in registers is read only where it lies.
static Exprs pinned_axes(Context *context, Expr *draw) {
  Exprs axes = {0};
  EACH (read, nodes_of_op(context, draw, OP_READ))
    if (tile_read_by(*read) && !tile_read_by(*read)->shared)
      exprs_add_all(context, &axes, tile_read_by(*read)->axes);
  return axes;
}

// Whether its lowest bit is one of five, which number a warp's lanes or a word's bits.
static bool starts_with_bit(const Digit *digit) {
  return digit->size % 2 == 0 && WARP_SIZE / 2 % digit->step == 0;
}

// Leaves only the lowest bit in a digit, and adds the others as a new one.
static void split_off_bit(Context *context, Layout *layout, int at) {
  Digit digit = layout->digits.items[at];
  layout->digits.items[at].size = 2;
  if (digit.size > 2)
    PUSH(context, layout->digits,
         (Digit){digit.holder, 2 * digit.step, digit.size / 2, digit.axis, 2 * digit.stride});
}

typedef struct {
  Context *context;
  Layout *layout;
  Expr *axis;
  int bundle;
  Exprs pinned;
  int swaps, lanes[MOST_SWAPS], registers[MOST_SWAPS]; // the positions of the digits that are swapped
} Swapping;

static bool can_swap(const Swapping *swapping, int at, Holder holder) {
  const Digit *digit = &swapping->layout->digits.items[at];
  for (int k = 0; k < swapping->swaps; k++)
    if (at == swapping->lanes[k] || at == swapping->registers[k])
      return false;
  bool is_inside_bundle = digit->axis == swapping->axis && digit->stride < swapping->bundle;
  return digit->holder == holder && is_inside_bundle == (holder == HOLDER_LANE) && starts_with_bit(digit) &&
         exprs_find(swapping->pinned, digit->axis) < 0;
}

static int next_lane_digit(const Swapping *swapping) {
  for (int at = 0; at < swapping->layout->digits.count; at++)
    if (can_swap(swapping, at, HOLDER_LANE))
      return at;
  return -1;
}

// The first rounds are done once for each row and each column, so the longer side is the one to halve.
static int next_register_digit(const Swapping *swapping) {
  int best = -1, most = 0;
  for (int at = 0; at < swapping->layout->digits.count; at++) {
    int ways = layout_ways(swapping->layout, HOLDER_REGISTER, swapping->layout->digits.items[at].axis);
    if (can_swap(swapping, at, HOLDER_REGISTER) && ways > most) {
      best = at;
      most = ways;
    }
  }
  return best;
}

static void choose_swaps(Swapping *swapping) {
  while (swapping->swaps < MOST_SWAPS) {
    int lane = next_lane_digit(swapping), other = next_register_digit(swapping);
    if (lane < 0 || other < 0)
      return;
    split_off_bit(swapping->context, swapping->layout, lane);
    split_off_bit(swapping->context, swapping->layout, other);
    swapping->lanes[swapping->swaps] = lane;
    swapping->registers[swapping->swaps++] = other;
  }
}

static void make_swaps(const Swapping *swapping, Bundles *bundles) {
  Layout *held = swapping->layout, *drawn = NEW(swapping->context, Layout);
  EACH (digit, held->digits)
    PUSH(swapping->context, drawn->digits, *digit);
  for (int k = 0; k < swapping->swaps; k++) {
    Digit lane = held->digits.items[swapping->lanes[k]], other = held->digits.items[swapping->registers[k]];
    drawn->digits.items[swapping->lanes[k]] = (Digit){HOLDER_LANE, lane.step, 2, other.axis, other.stride};
    drawn->digits.items[swapping->registers[k]] =
        (Digit){HOLDER_REGISTER, other.step, 2, lane.axis, lane.stride};
    bundles->lane_bits[k] = lane.step;
    bundles->register_bits[k] = other.step;
  }
  bundles->swaps = swapping->swaps;
  bundles->drawn = drawn;
}

// How many consecutive points along an axis a thread holds.
static int run_along(const Layout *layout, const Expr *axis, int run) {
  EACH (digit, layout->digits)
    if (digit->holder == HOLDER_REGISTER && digit->axis == axis && digit->stride == run && digit->size > 1)
      return run_along(layout, axis, run * digit->size);
  return run;
}

Bundles bundles_of(Context *context, const Facts *facts, const Layout *layout, Expr *draw) {
  Layout *held = layout_project(context, layout, draw->free);
  Bundles bundles = {held, held, .points = 1};
  Swapping swapping = {context, held, bundle_axis(context, held, draw), bundle_size(draw),
                       .pinned = pinned_axes(context, draw)};
  if (!swapping.axis)
    return bundles;
  Expr *start = expr_subtract(context, draw->operands[draw->count - 1], swapping.axis);
  bool is_aligned = known_multiple(context, facts, start) % swapping.bundle == 0;
  if (is_aligned) {
    choose_swaps(&swapping);
    make_swaps(&swapping, &bundles);
  }
  int run = run_along(bundles.drawn, swapping.axis, 1);
  if (is_aligned)
    bundles.points = (double)common_divisor(run, swapping.bundle);
  else if (run % swapping.bundle == 0) // it meets one bundle more
    bundles.points = (double)run * swapping.bundle / (run + swapping.bundle);
  return bundles;
}

Expr *tested_draw(Exprs axes, const Expr *e) {
  if (e->op != OP_LESS && e->op != OP_LESS_EQUAL)
    return NULL;
  int side = e->operands[1]->op == OP_RANDOM;
  return e->operands[side]->op == OP_RANDOM && !expr_uses_any(e->operands[!side], axes) ? e->operands[side]
                                                                                        : NULL;
}
