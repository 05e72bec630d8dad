// Random integer expressions, each built twice: through the builders, and as plain numbers at sample points.
#include "ir/expr/ops.h"
#include "ir/index/algebra.h"
#include "tests/ir/fixture.h"

#include <stdlib.h>

enum { POINTS = 48, LEAVES = 9, ROUNDS = 400 };

typedef struct {
  Expr *e;
  int64_t values[POINTS];
} Sample;

typedef struct {
  Context *context;
  Parser *scope;
  uint64_t state;
  Sample leaves[LEAVES];
} World;

static int64_t draw(World *world, int64_t low, int64_t high) {
  world->state = world->state * 6364136223846793005U + 1442695040888963407U;
  return low + (int64_t)((world->state >> 33) % (uint64_t)(high - low + 1));
}

// Favours the ends, where proofs go wrong.
static int64_t draw_index(World *world, int64_t extent) {
  int64_t end = draw(world, 0, 3);
  return end == 0 ? 0 : end == 1 ? extent - 1 : draw(world, 0, extent - 1);
}

static void create_leaves(World *world) {
  static const char *const names[LEAVES] = {"N", "M", "S", "i", "j", "t", "l", "I[0]", "L[0]"};
  static const int64_t extremes[] = {INT64_MIN, INT64_MAX, -1, 0, 5, INT64_MAX / 3};
  world->scope = scope_with(world->context, "i < N, j < N * M, t < (N + 3) // 4, l < 4");
  for (int leaf = 0; leaf < LEAVES; leaf++)
    world->leaves[leaf].e = read_expr(world->scope, names[leaf]);
  for (int point = 0; point < POINTS; point++) {
    int64_t n = draw(world, 1, point % 2 ? 4 : 24), m = draw(world, 1, 5),
            values[LEAVES] = {n, m, draw(world, 0, 4)};
    const int64_t extents[] = {n, n * m, (n + 3) / 4, 4};
    for (int i = 0; i < COUNT_OF(extents); i++)
      values[3 + i] = draw_index(world, extents[i]);
    values[7] = point % 8 ? draw(world, -9, 9) : INT32_MIN;
    values[8] = extremes[draw(world, 0, COUNT_OF(extremes) - 1)];
    for (int leaf = 0; leaf < LEAVES; leaf++)
      world->leaves[leaf].values[point] = values[leaf];
  }
}

static Sample combine(const World *world, Op op, const Sample *a, const Sample *b) {
  Sample result = {.e = op_info(op)->arity == 1 ? expr_unary(world->context, op, a->e)
                                                : expr_binary(world->context, op, a->e, b->e)};
  for (int point = 0; point < POINTS; point++)
    result.values[point] =
        op_apply(op, KIND_INTEGER, (Value){.integer = a->values[point]}, (Value){.integer = b->values[point]})
            .integer;
  return result;
}

static Sample random_constant(World *world) {
  static const int64_t constants[] = {0, 1, 1, 2, 2, 3, 4, 4, 4, 6, 8, 8, 16, -1, -4, 7, 6364136223846793005};
  Sample sample = {.e = expr_integer(world->context, constants[draw(world, 0, COUNT_OF(constants) - 1)])};
  for (int point = 0; point < POINTS; point++)
    sample.values[point] = sample.e->integer;
  return sample;
}

static Sample random_integer(World *world, int depth) {
  static const Op ops[] = {OP_ADD,      OP_ADD,          OP_ADD,          OP_ADD,
                           OP_SUBTRACT, OP_SUBTRACT,     OP_MULTIPLY,     OP_MULTIPLY,
                           OP_MULTIPLY, OP_FLOOR_DIVIDE, OP_FLOOR_DIVIDE, OP_FLOOR_DIVIDE,
                           OP_MODULO,   OP_MODULO,       OP_MIN,          OP_MAX};
  static const Op rare[] = {OP_ABS,     OP_SIGN,    OP_BIT_AND,    OP_BIT_OR,
                            OP_BIT_XOR, OP_BIT_NOT, OP_SHIFT_LEFT, OP_SHIFT_RIGHT};
  if (depth <= 0)
    return draw(world, 0, 4) ? world->leaves[draw(world, 0, draw(world, 0, 3) ? 6 : LEAVES - 1)]
                             : random_constant(world);
  Op op =
      draw(world, 0, 11) ? ops[draw(world, 0, COUNT_OF(ops) - 1)] : rare[draw(world, 0, COUNT_OF(rare) - 1)];
  Sample a = random_integer(world, depth - 1);
  Sample b = op != OP_ADD && draw(world, 0, 1) ? random_constant(world)
                                               : random_integer(world, (int)draw(world, 0, depth - 1));
  return combine(world, op, &a, &b);
}

static Sample random_condition(World *world, int depth) {
  static const Op ops[] = {OP_LESS, OP_LESS, OP_LESS_EQUAL, OP_LESS_EQUAL, OP_EQUAL, OP_NOT_EQUAL};
  Sample a = random_integer(world, (int)draw(world, 0, depth));
  Sample b = random_integer(world, (int)draw(world, 0, depth));
  return combine(world, ops[draw(world, 0, COUNT_OF(ops) - 1)], &a, &b);
}

static int64_t value_at(const World *world, const Expr *e, int point) {
  for (int leaf = 0; leaf < LEAVES; leaf++) {
    if (world->leaves[leaf].e == e)
      return world->leaves[leaf].values[point];
  }
  if (e->op == OP_CONSTANT)
    return e->integer;
  Value a = {.integer = value_at(world, e->operands[0], point)};
  Value b = {.integer = e->count > 1 ? value_at(world, e->operands[1], point) : 0};
  return op_apply(e->op, KIND_INTEGER, a, b).integer;
}

static void check_sample(World *world, const Facts *facts, const Sample *assumed, const Sample *sample) {
  Context *context = world->context;
  Expr *e = sample->e, *simple = simplify(context, facts, e);
  Range range = range_of(context, facts, e);
  int64_t multiple = known_multiple(context, facts, e);
  bool proved = e->kind == KIND_BOOL && proves(context, facts, e);
  for (int point = 0; point < POINTS; point++) {
    int64_t value = sample->values[point];
    const char *fault = value_at(world, e, point) != value ? "building" : NULL;
    if (!fault && assumed->values[point]) {
      fault = value_at(world, simple, point) != value ? "simplify" : NULL;
      fault = value < range.low || value > range.high ? "range_of" : fault;
      fault = value % multiple ? "known_multiple" : fault;
      fault = proved && !value ? "proves" : fault;
    }
    if (fault)
      ck_abort_msg("%s is wrong for %s, given %s, at point %d", fault, expr_string(context, e),
                   expr_string(context, assumed->e), point);
  }
  const char *text = expr_string(context, e);
  if (read_expr(world->scope, text) != e)
    ck_abort_msg("%s is parsed as %s", text, expr_string(context, read_expr(world->scope, text)));
}

// Whether the algebra's reading of `a % b == 0` fails at some point, because b is 0 there.
static bool divides_by_zero(const World *world, Expr *condition) {
  Table seen = {0};
  Exprs nodes = {0};
  expr_collect(world->context, condition, &seen, &nodes);
  EACH (node, nodes) {
    for (int point = 0; point < POINTS && (*node)->op == OP_MODULO && !(*node)->free.count; point++) {
      if (!value_at(world, (*node)->operands[1], point))
        return true;
    }
  }
  return false;
}

static void check_rounds(Context *context, void *seed) {
  World *world = NEW(context, World);
  *world = (World){.context = context, .state = *(const uint64_t *)seed};
  create_leaves(world);
  for (int round = 0; round < ROUNDS; round++) {
    Sample assumed = random_condition(world, 2);
    for (int64_t more = draw(world, 0, 2); more > 0; more--) {
      Sample next = random_condition(world, 1);
      assumed = combine(world, OP_AND, &assumed, &next);
    }
    if (divides_by_zero(world, assumed.e))
      continue;
    Facts *facts = facts_create(context, NULL);
    facts_assume(context, facts, assumed.e);
    for (int i = 0; i < 6; i++) {
      Sample sample = i % 2 ? random_condition(world, 3) : random_integer(world, i / 2 + 2);
      check_sample(world, facts, &assumed, &sample);
    }
  }
}

// TESSEL_TEST_SEEDS asks for a longer run.
static int seed_count(void) {
  const char *asked = getenv("TESSEL_TEST_SEEDS");
  return asked ? (int)strtol(asked, NULL, 10) : 8;
}

TEST_EACH(the_algebra_agrees_with_arithmetic, seed_count()) {
  uint64_t seed = 1 + 7919 * (uint64_t)_i;
  succeeds(check_rounds, &seed);
}
