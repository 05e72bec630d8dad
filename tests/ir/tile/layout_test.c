// Random register layouts, checked by listing the point that each register of each thread holds.
#include "ir/tile/layout.h"
#include "target/target.h"
#include "tests/ir/fixture.h"
#include "tests/random/tape.h"

enum { ROUNDS = 25, MOST_AXES = 3, MOST_POINTS = 6000 };

typedef struct {
  Context *context;
  Tape tape;
  Exprs axes;
  int warps;
} World;

static Exprs random_axes(World *world) {
  static const int sizes[] = {2, 3, 4, 5, 8, 16, 24, 64, 80, 128, 176};
  Exprs axes = {0};
  for (int count = 1 + choose(&world->tape, MOST_AXES); count > 0; count--) {
    int size = PICK(&world->tape, sizes);
    if (axes_size(axes) * size <= MOST_POINTS)
      PUSH(world->context, axes, expr_index(world->context, "i", expr_integer(world->context, size)));
  }
  return axes;
}

static Layout *random_layout(World *world) {
  Spread spreads[MOST_AXES];
  for (int i = 0; i < world->axes.count; i++)
    spreads[i] = (Spread){.size = axis_size(world->axes.items[i]),
                          .is_serial = one_in(&world->tape, 3),
                          .is_windowed = one_in(&world->tape, 4)};
  spread_threads(spreads, world->axes.count, world->warps, 1 << choose(&world->tape, 4));
  return layout_blocked(world->context, world->axes, spreads);
}

// Numbers the points of `axes` with the last one fastest.
static int point_held(const Layout *layout, Exprs axes, int thread, int number) {
  int point = 0;
  EACH (axis, axes) {
    int coordinate = layout_coordinate(layout, HOLDER_REGISTER, number, *axis) +
                     layout_coordinate(layout, HOLDER_LANE, thread % WARP_SIZE, *axis) +
                     layout_coordinate(layout, HOLDER_WARP, thread / WARP_SIZE, *axis);
    if (coordinate >= axis_size(*axis))
      ck_abort_msg("a coordinate is %d, on an axis of %d", coordinate, axis_size(*axis));
    point = point * axis_size(*axis) + coordinate;
  }
  return point;
}

static void check_even_cover(World *world, const Layout *layout, Exprs axes) {
  int points = axes_size(axes), threads = world->warps * WARP_SIZE, registers = layout_registers(layout);
  int *copies = NEW_ARRAY(world->context, int, points);
  for (int thread = 0; thread < threads; thread++)
    for (int number = 0; number < registers; number++)
      copies[point_held(layout, axes, thread, number)]++;
  int uneven = 0;
  for (int point = 0; point < points; point++)
    uneven += copies[point] * points != threads * registers;
  ck_assert_int_eq(uneven, 0);
  ck_assert(layout_covers(layout, axes));
}

static bool moves_within_threads(const World *world, const Layout *from, const Layout *to, Exprs axes) {
  for (int number = 0; number < layout_registers(from); number++) {
    int match = layout_matching_register(from, number, to);
    for (int thread = 0; thread < world->warps * WARP_SIZE; thread++)
      if (point_held(from, axes, thread, number) != point_held(to, axes, thread, match))
        return false;
  }
  return true;
}

static void check_layouts(Context *context, void *seed) {
  for (int round = 0; round < ROUNDS; round++) {
    World world = {.context = context, .tape = tape_from_seed((uint64_t)(*(int *)seed * ROUNDS + round))};
    world.warps = 1 << choose(&world.tape, 4);
    world.axes = random_axes(&world);
    Exprs some = {0};
    EACH (axis, world.axes)
      if (!one_in(&world.tape, 3))
        PUSH(context, some, *axis);
    Layout *layout = random_layout(&world), *projected = layout_project(context, layout, some);
    check_even_cover(&world, layout, world.axes);
    check_even_cover(&world, projected, some);
    ck_assert(layouts_agree(layout, projected, some));
    ck_assert(moves_within_threads(&world, layout, projected, some));
    Layout *other = layout_project(context, random_layout(&world), some);
    ck_assert(layouts_agree(layout, other, some) == moves_within_threads(&world, layout, other, some));
  }
}

TEST_EACH(layouts_cover_evenly_and_agree_just_when_no_point_changes_thread, 8) {
  succeeds(check_layouts, &_i);
}

static void check_example(Context *context, void *unused) {
  (void)unused;
  Expr *rows = expr_index(context, "i", expr_integer(context, 16));
  Expr *columns = expr_index(context, "j", expr_integer(context, 24));
  Digit digits[] = {{HOLDER_LANE, 4, 8, rows, 1},
                    {HOLDER_REGISTER, 2, 2, rows, 8},
                    {HOLDER_REGISTER, 1, 2, columns, 1},
                    {HOLDER_LANE, 1, 4, columns, 2},
                    {HOLDER_REGISTER, 4, 3, columns, 8}};
  Layout layout = {{digits, COUNT_OF(digits), COUNT_OF(digits)}};
  World world = {.context = context, .axes = {(Expr *[]){rows, columns}, 2, 2}, .warps = 1};
  ck_assert_int_eq(point_held(&layout, world.axes, 5, 7), 9 * 24 + 11);
  check_even_cover(&world, &layout, world.axes);
}

TEST(the_example_in_the_header_holds) {
  succeeds(check_example, NULL);
}
