#include "ir/tile/layout.h"

#include "target/target.h"

int axes_size(Exprs axes) {
  int size = 1;
  EACH (axis, axes)
    size *= axis_size(*axis);
  return size;
}

int dealer_left(const Dealer *dealer) {
  int left = 1;
  for (int i = dealer->axis; i < dealer->axes.count; i++)
    left *= axis_size(dealer->axes.items[i]);
  return dealer->taken ? left / dealer->taken : left;
}

bool deal(Dealer *dealer, Holder holder, int step, int size) {
  while (size > 1) {
    if (dealer->axis == dealer->axes.count)
      return false;
    Expr *axis = dealer->axes.items[dealer->axis];
    int stride = dealer->taken ? dealer->taken : 1;
    int left = axis_size(axis) / stride, part = left < size ? left : size;
    if (left % part || size % part)
      return false;
    PUSH(dealer->context, dealer->layout->digits, (Digit){holder, step, part, axis, stride});
    dealer->taken = part == left ? 0 : stride * part;
    dealer->axis += part == left;
    step *= part;
    size /= part;
  }
  return true;
}

static int holder_ways(const Layout *layout, Holder holder) {
  int ways = 1;
  EACH (digit, layout->digits)
    if (digit->holder == holder)
      ways *= digit->size;
  return ways;
}

bool deal_next(Dealer *dealer, Holder holder, int size) {
  return deal(dealer, holder, holder_ways(dealer->layout, holder), size);
}

int layout_registers(const Layout *layout) {
  return holder_ways(layout, HOLDER_REGISTER);
}

int layout_threads(const Layout *layout) {
  return holder_ways(layout, HOLDER_LANE) * holder_ways(layout, HOLDER_WARP);
}

int layout_coordinate(const Layout *layout, Holder holder, int number, const Expr *axis) {
  int coordinate = 0;
  EACH (digit, layout->digits)
    if (digit->holder == holder && digit->axis == axis)
      coordinate += number / digit->step % digit->size * digit->stride;
  return coordinate;
}

int layout_ways(const Layout *layout, Holder holder, const Expr *axis) {
  int ways = 1;
  EACH (digit, layout->digits)
    if (digit->holder == holder && digit->axis == axis)
      ways *= digit->size;
  return ways;
}

bool layout_covers(const Layout *layout, Exprs axes) {
  EACH (axis, axes) {
    int size = 1;
    for (Holder holder = 0; holder < HOLDER_COUNT; holder++)
      size *= layout_ways(layout, holder, *axis);
    if (size != axis_size(*axis))
      return false;
  }
  return true;
}

Layout *layout_project(Context *context, const Layout *layout, Exprs axes) {
  Layout *result = NEW(context, Layout);
  EACH (digit, layout->digits) {
    if (exprs_find(axes, digit->axis) < 0)
      continue;
    Digit kept = *digit;
    EACH (other, layout->digits)
      if (digit->holder == HOLDER_REGISTER && other->holder == HOLDER_REGISTER && other->step < digit->step &&
          exprs_find(axes, other->axis) < 0)
        kept.step /= other->size;
    PUSH(context, result->digits, kept);
  }
  return result;
}

// The lane or warp numbers after which a layout repeats.
static int period(const Layout *layout, Holder holder) {
  int64_t numbers = 1;
  EACH (digit, layout->digits)
    numbers = digit->holder == holder ? larger(numbers, (int64_t)digit->step * digit->size) : numbers;
  return (int)numbers;
}

bool layouts_agree(const Layout *a, const Layout *b, Exprs axes) {
  EACH (axis, axes)
    for (Holder holder = HOLDER_LANE; holder <= HOLDER_WARP; holder++)
      for (int number = 1; number < larger(period(a, holder), period(b, holder)); number++)
        if (layout_coordinate(a, holder, number, *axis) != layout_coordinate(b, holder, number, *axis))
          return false;
  return true;
}

int layout_matching_register(const Layout *from, int number, const Layout *to) {
  int match = 0;
  EACH (digit, to->digits)
    if (digit->holder == HOLDER_REGISTER)
      match += layout_coordinate(from, HOLDER_REGISTER, number, digit->axis) / digit->stride % digit->size *
               digit->step;
  return match;
}

void layout_print(Printer *printer, const Layout *layout) {
  Text *text = printer->text;
  static const char *const holders[] = {"register", "lane", "warp"};
  text_print(text, "{");
  EACH (digit, layout->digits)
    text_print(text, "%s%s %d %d %s %d", digit == layout->digits.items ? "" : ", ", holders[digit->holder],
               digit->step, digit->size, printer_name(printer, digit->axis), digit->stride);
  text_print(text, "}");
}

// Moves factors of two from an axis's registers to lanes or warps, of which `free` are still unused.
static void share_out(Spread *axis, Holder holder, int *free) {
  while (*free % 2 == 0 && axis->ways[HOLDER_REGISTER] / axis->run % 2 == 0) {
    axis->ways[HOLDER_REGISTER] /= 2;
    axis->ways[holder] *= 2;
    *free /= 2;
  }
}

void spread_threads(Spread *axes, int count, int warps, int vector) {
  if (count == 0)
    return;
  for (int i = 0; i < count; i++) {
    axes[i].ways[HOLDER_REGISTER] = axes[i].size;
    axes[i].ways[HOLDER_LANE] = axes[i].ways[HOLDER_WARP] = axes[i].run = 1;
  }
  while (axes->run < vector && axes->size % (2 * axes->run) == 0)
    axes->run *= 2;
  int lanes = WARP_SIZE;
  share_out(axes, HOLDER_LANE, &lanes);
  // Parallel axes first, then windowed ones, which lose some reuse, then those that need communication.
  for (int round = 0; round < 3; round++)
    for (int i = 0; i < count; i++)
      if ((axes[i].is_serial ? 2 : axes[i].is_windowed) == round) {
        share_out(&axes[i], HOLDER_LANE, &lanes);
        share_out(&axes[i], HOLDER_WARP, &warps);
      }
  for (int i = 1; i < count; i++)
    if (axes[i].is_windowed || axes[i].is_scanned)
      axes[i].run = axes[i].ways[HOLDER_REGISTER];
}

Layout *layout_blocked(Context *context, Exprs axes, const Spread *spreads) {
  Layout *layout = NEW(context, Layout);
  for (int i = 0; i < axes.count; i++) {
    const Spread *axis = &spreads[i];
    Dealer dealer = {context, layout, {&axes.items[i], 1, 1}, 0, 0};
    ENSURE(context, deal_next(&dealer, HOLDER_REGISTER, axis->run) &&
                        deal_next(&dealer, HOLDER_LANE, axis->ways[HOLDER_LANE]) &&
                        deal_next(&dealer, HOLDER_WARP, axis->ways[HOLDER_WARP]) &&
                        deal_next(&dealer, HOLDER_REGISTER, dealer_left(&dealer)));
  }
  return layout;
}

SharedLayout *shared_layout(Context *context, Exprs axes, int width, int inside, int swizzle_bytes) {
  SharedLayout *layout = NEW(context, SharedLayout);
  layout->swizzle_bytes = swizzle_bytes;
  layout->swizzle_shift = HARDWARE_SWIZZLE_SHIFT;
  for (int i = 0; i < axes.count; i++) {
    PUSH(context, layout->runs, (Run){axes.items[i], i ? axis_size(axes.items[i]) : width});
    if (i == inside && width < axis_size(axes.items[0]))
      PUSH(context, layout->runs, (Run){axes.items[0], axis_size(axes.items[0]) / width});
  }
  return layout;
}

bool shared_layouts_equal(const SharedLayout *a, const SharedLayout *b) {
  if (a->runs.count != b->runs.count || a->swizzle_bytes != b->swizzle_bytes ||
      a->swizzle_shift != b->swizzle_shift)
    return false;
  for (int i = 0; i < a->runs.count; i++)
    if (a->runs.items[i].axis != b->runs.items[i].axis || a->runs.items[i].size != b->runs.items[i].size)
      return false;
  return true;
}

void shared_layout_print(Printer *printer, const SharedLayout *layout) {
  Text *text = printer->text;
  text_print(text, "{");
  EACH (run, layout->runs)
    text_print(text, "%s%s %d", run == layout->runs.items ? "" : ", ", printer_name(printer, run->axis),
               run->size);
  text_print(text, "} swizzle %d %d", layout->swizzle_bytes, layout->swizzle_shift);
}
