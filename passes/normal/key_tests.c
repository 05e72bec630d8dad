#include "passes/normal/key_tests.h"

#include "ir/expr/random.h"
#include "ir/loop/program.h"
#include "passes/normal/terms.h"

#include <stdlib.h>

typedef struct {
  Context *context;
  Expr *index, *conjunct;
  KeyTests tests;
} Reader;

static Expr *stand_in_for(Context *context, const Expr *key) {
  Type type = key->kind == KIND_FLOAT ? TYPE_F64 : TYPE_I64;
  return expr_symbol(context, (Symbol){.role = SYMBOL_CARRY, .name = "key", .type = type});
}

// Adds the test if its key is loaded, and some index moves the rest alone.
static void add_test(Reader *reader, KeyTest test) {
  test.conjunct = reader->conjunct;
  test.movers = exprs_minus(reader->context, reader->conjunct->free, test.key->free);
  test.is_wild = test.is_wild ? test.is_wild : expr_bool(reader->context, false);
  if (test.movers.count && expr_holds(test.key, OP_READ) && expr_uses(test.key, reader->index))
    PUSH(reader->context, reader->tests, test);
}

static KeyTest test_of_sides(Context *context, Op op, Expr *key, Expr *query, bool is_key_first) {
  if (op == OP_EQUAL)
    return (KeyTest){.passing = PASSES_EQUAL_KEYS, .key = key, .query = query};
  Expr *stand_in = stand_in_for(context, key);
  Expr *passes = expr_binary(context, op, is_key_first ? stand_in : query, is_key_first ? query : stand_in);
  return (KeyTest){.passing = is_key_first ? PASSES_SMALL_KEYS : PASSES_LARGE_KEYS,
                   .key = key,
                   .query = query,
                   .stand_in = stand_in,
                   .may_pass = passes,
                   .passes = passes};
}

// Says, of the atoms with the index and of the others, whether one is so large that the sides might wrap.
static void find_wild_atoms(const Reader *reader, Expr *const *sides, Expr **of_key, Expr **of_query) {
  Context *context = reader->context;
  Linear forms[] = {linear_form(context, sides[0]), linear_form(context, sides[1])};
  double weight = 1;
  for (int side = 0; side < 2; side++)
    EACH (term, forms[side].terms)
      weight += (double)llabs(term->coefficient);
  int64_t limit = (int64_t)(0x1p63 / weight);
  *of_key = expr_bool(context, false);
  *of_query = expr_bool(context, llabs(forms[0].constant / 2) + llabs(forms[1].constant / 2) > limit / 4);
  for (int side = 0; side < 2; side++)
    EACH (term, forms[side].terms) {
      Expr **wild = expr_uses(term->atom, reader->index) ? of_key : of_query;
      *wild = expr_or(context, *wild,
                      expr_or(context, expr_less(context, term->atom, expr_integer(context, -limit)),
                              expr_less(context, expr_integer(context, limit), term->atom)));
    }
}

// The terms with the index go to one side. What is loaded is taken to rise, unless the index is among them.
static void read_integers(Reader *reader, Op op, Expr *const *sides) {
  Context *context = reader->context;
  Expr *difference = expr_subtract(context, sides[0], sides[1]);
  Linear own = {0};
  int64_t slope = 0;
  EACH (term, linear_form(context, difference).terms)
    if (expr_uses(term->atom, reader->index)) {
      PUSH(context, own.terms, *term);
      slope = !slope || term->atom == reader->index ? term->coefficient : slope;
    }
  Expr *sign = expr_integer(context, slope > 0 ? 1 : -1), *part = linear_expr(context, own);
  Expr *query = expr_multiply(context, sign, expr_subtract(context, part, difference)), *is_query_wild = NULL;
  KeyTest test = test_of_sides(context, op, expr_multiply(context, sign, part), query, slope > 0);
  if (op != OP_EQUAL) {
    find_wild_atoms(reader, sides, &test.is_wild, &is_query_wild);
    test.may_pass = expr_or(context, is_query_wild, test.may_pass);
    test.passes = expr_and(context, expr_not(context, is_query_wild), test.passes);
  }
  add_test(reader, test);
}

// The operand through which a float rises with the index's data, or falls if `sign` is turned; else NULL.
static Expr *monotone_operand(const Expr *e, const Expr *index, int *sign) {
  if (e->op == OP_AS_WRITTEN || e->op == OP_NEGATE || e->op == OP_TO_FLOAT) {
    *sign *= e->op == OP_NEGATE ? -1 : 1;
    return e->operands[0];
  }
  if (e->kind != KIND_FLOAT || e->count != 2 || e->op == OP_READ ||
      expr_uses(e->operands[0], index) == expr_uses(e->operands[1], index))
    return NULL;
  int own = expr_uses(e->operands[1], index);
  const Expr *other = e->operands[!own];
  bool scales =
      (e->op == OP_MULTIPLY || (e->op == OP_DIVIDE && !own)) && other->op == OP_CONSTANT && other->real > 0;
  *sign *= e->op == OP_SUBTRACT && own ? -1 : 1;
  return scales || e->op == OP_ADD || e->op == OP_SUBTRACT ? e->operands[own] : NULL;
}

// Rounding keeps the order, so the test is made as it was written. Infinities may cancel, which may pass.
static void read_floats(Reader *reader, Op op, Expr *const *sides) {
  Context *context = reader->context;
  int own = expr_uses(sides[1], reader->index), sign = own ? -1 : 1;
  Expr *key = sides[own];
  for (Expr *inner = key; inner;) {
    key = inner;
    int turned = sign;
    inner = monotone_operand(key, reader->index, &turned);
    sign = inner ? turned : sign;
  }
  if (expr_uses(sides[!own], reader->index) || key->kind == KIND_BOOL || op == OP_EQUAL)
    return;
  Expr *stand_in = stand_in_for(context, key);
  Expr *fails = expr_binary(context, op == OP_LESS ? OP_LESS_EQUAL : OP_LESS, sides[1], sides[0]);
  add_test(reader, (KeyTest){.passing = sign > 0 ? PASSES_SMALL_KEYS : PASSES_LARGE_KEYS,
                             .key = key,
                             .stand_in = stand_in,
                             .may_pass = expr_not(context, expr_replace(context, fails, key, stand_in))});
}

static void read_sides(Reader *reader, Op op, Expr *const *sides) {
  Context *context = reader->context;
  int own = expr_uses(sides[1], reader->index);
  Expr *size = sides[0]->op == OP_AS_WRITTEN ? sides[0]->operands[0] : sides[0];
  bool are_apart =
      !expr_uses(sides[!own], reader->index) && !exprs_within(sides[!own]->free, sides[own]->free);
  if (size->op == OP_ABS && !own && op != OP_EQUAL) {
    int known = reader->tests.count;
    read_sides(reader, op, (Expr *[]){size->operands[0], sides[1]});
    read_sides(reader, op, (Expr *[]){expr_negate(context, size->operands[0]), sides[1]});
    for (int at = known; at < reader->tests.count; at++)
      reader->tests.items[at].passes = NULL;
  } else if (are_apart && (sides[own]->kind == KIND_INTEGER || op != OP_EQUAL)) {
    add_test(reader, test_of_sides(context, op, sides[own], sides[!own], !own));
  } else {
    (sides[0]->kind == KIND_INTEGER ? read_integers : read_floats)(reader, op, sides);
  }
}

static bool is_plain_comparison(const Expr *e) {
  return (e->op == OP_LESS || e->op == OP_LESS_EQUAL || e->op == OP_EQUAL) &&
         e->operands[0]->kind != KIND_BOOL && fits_a_tensor(e) && e->free.count < MAX_RANK &&
         !expr_holds(e, OP_REDUCE) && !expr_holds(e, OP_SCAN) && !holds_draw(e);
}

KeyTests key_tests_of(Context *context, Domain domain, Expr *index) {
  Reader reader = {context, index, NULL, {0}};
  Exprs others = exprs_without(context, domain.indices, index);
  EACH (conjunct, expr_conjuncts(context, domain.condition)) {
    reader.conjunct = *conjunct;
    if (is_plain_comparison(*conjunct) && expr_uses(*conjunct, index) && !expr_uses_any(*conjunct, others))
      read_sides(&reader, (*conjunct)->op, (*conjunct)->operands);
  }
  return reader.tests;
}

bool give_two_ends(Context *context, KeyTests tests, Expr *condition, Expr *index) {
  bool has_first = false, has_end = false;
  EACH (conjunct, expr_conjuncts(context, condition)) {
    int64_t slope = (*conjunct)->free.count > 1 ? bound_slope(context, *conjunct, index) : 0;
    has_first |= slope > 0;
    has_end |= slope < 0;
  }
  EACH (test, tests) {
    has_first |= test->passing != PASSES_SMALL_KEYS;
    has_end |= test->passing != PASSES_LARGE_KEYS;
  }
  return has_first && has_end;
}
