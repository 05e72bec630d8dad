// Random reads, conditions and expressions.
#include "tests/random/generator.h"

#include <math.h>
#include <string.h>

enum { MOST_INPUTS = 10, MOST_READ_AXES = 4 };

bool axes_have(Axes axes, int axis) {
  for (int i = 0; i < axes.count; i++) {
    if (axes.items[i] == axis)
      return true;
  }
  return false;
}

Axes axes_with(Axes axes, int axis) {
  if (axis != NO_AXIS && !axes_have(axes, axis))
    axes.items[axes.count++] = axis;
  return axes;
}

Axes axes_without(Axes axes, int axis) {
  Axes left = {0};
  for (int i = 0; i < axes.count; i++)
    left = axes_with(left, axes.items[i] == axis ? NO_AXIS : axes.items[i]);
  return left;
}

Axes shuffled(Generator *generator, Axes axes) {
  for (int i = 0; i + 1 < axes.count; i++) {
    int other = i + choose(generator->tape, axes.count - i);
    int held = axes.items[i];
    axes.items[i] = axes.items[other];
    axes.items[other] = held;
  }
  return axes;
}

static Axes axes_in(const Scope *scope) {
  Axes axes = {0};
  for (int axis = 0; axis < AXES; axis++)
    axes = axes_with(axes, scope->indices[axis] ? axis : NO_AXIS);
  return axes;
}

Axes some_axes(Generator *generator, const Scope *scope) {
  Axes axes = {0};
  for (int axis = 0; axis < AXES; axis++) {
    if (scope->indices[axis] && axes.count < MOST_READ_AXES && one_in(generator->tape, 2))
      axes = axes_with(axes, axis);
  }
  return one_in(generator->tape, 3) ? shuffled(generator, axes) : axes;
}

int any_axis(Generator *generator, const Scope *scope, int except) {
  Axes axes = axes_without(axes_in(scope), except);
  return axes.count ? axes.items[choose(generator->tape, axes.count)] : NO_AXIS;
}

const char *size_name(Generator *generator, int axis) {
  generator->size_is_used[generator->size_of[axis]] = true;
  return FORMAT("%c", SIZE_NAMES[generator->size_of[axis]]);
}

const char *bind_axis(Generator *generator, Scope *scope, int axis) {
  scope->indices[axis] = scope->indices[axis] ? FORMAT("%c%d", INDEX_NAMES[axis], ++generator->name_count)
                                              : FORMAT("%c", INDEX_NAMES[axis]);
  scope->loops[generator->size_of[axis]]++;
  PUSH(generator->context, generator->loops, *scope);
  return FORMAT("%s < %s", scope->indices[axis], size_name(generator, axis));
}

void allow_rounding(Generator *generator, Type type) {
  // A factor computed from 8-bit floats may be rounded to bf16.
  static const double roundoffs[TYPE_COUNT] = {
      [TYPE_F32] = 0x1p-23,   [TYPE_F16] = 0x1p-10,   [TYPE_BF16] = 0x1p-8,
      [TYPE_F8E4M3] = 0x1p-8, [TYPE_F8E5M2] = 0x1p-8, [TYPE_F4E2M1] = 0x1p-8};
  generator->roundoff = fmax(generator->roundoff, roundoffs[type]);
  generator->has_f16 |= type == TYPE_F16;
}

Type float_type(Generator *generator) {
  static const Type others[] = {TYPE_F32, TYPE_BF16, TYPE_F16, TYPE_F8E4M3, TYPE_F8E5M2, TYPE_F4E2M1};
  if (generator->type == TYPE_F64 || !one_in(generator->tape, 10))
    return generator->type;
  return others[choose(generator->tape, generator->has_gradient ? 3 : COUNT_OF(others))];
}

Variable *add_input(Generator *generator, Type type, Axes axes) {
  Variable *input = NEW(generator->context, Variable);
  *input = (Variable){.name = FORMAT("X%d", generator->variables.count),
                      .kind = type_kind(type),
                      .type = type,
                      .axes = axes,
                      .is_input = true,
                      .is_exact = true};
  allow_rounding(generator, type);
  PUSH(generator->context, generator->variables, input);
  return input;
}

static const char *read_at(Generator *generator, const Variable *variable, const char *const *subscripts) {
  Text text = {.context = generator->context};
  text_print(&text, "%s", variable->name);
  if (variable->window)
    text_print(&text, "[r%s", variable->axes.count ? "" : "]");
  for (int i = 0; i < variable->axes.count; i++)
    text_print(&text, "%s%s%s", i || variable->window ? ", " : "[", subscripts[variable->axes.items[i]],
               i + 1 == variable->axes.count ? "]" : "");
  return text_string(&text);
}

const char *plain_read(Generator *generator, const Scope *scope, const Variable *variable) {
  return read_at(generator, variable, scope->indices);
}

static const char *read_positions(Generator *generator, const Scope *scope, Axes axes, Data data, int bound) {
  Variable *positions = add_input(generator, one_in(generator->tape, 3) ? TYPE_I64 : TYPE_I32, axes);
  positions->data = data;
  positions->bound = bound;
  size_name(generator, bound);
  return plain_read(generator, scope, positions);
}

// Replaces ? and # by the index and size of the axis, and @ and ~ by those of the other one.
static const char *fill_in(Generator *generator, const Scope *scope, int axis, int other,
                           const char *pattern) {
  Text text = {.context = generator->context};
  for (const char *at = pattern; *at; at++) {
    if (*at == '?')
      text_print(&text, "%s", scope->indices[axis] ? scope->indices[axis] : "0");
    else if (*at == '@')
      text_print(&text, "%s", other == NO_AXIS ? "1" : scope->indices[other]);
    else if (*at == '#' || *at == '~')
      text_print(&text, "%s", size_name(generator, *at == '#' || other == NO_AXIS ? axis : other));
    else
      text_append(&text, at, 1);
  }
  return expand(generator, scope, 1, text_string(&text));
}

const char *odd_subscript(Generator *generator, const Scope *scope, int axis, bool *may_miss) {
  static const char *const inside[] = {"# - 1 - ?",      "? // $k",    "(? + $k) % #", "(? + @) % #",
                                       "max(? - $k, 0)", "? // 8 * 8", "min(@, # - 1)"};
  static const char *const outside[] = {"? + $k", "? - $k", "2 * ?", "2 * ? + 1", "? + @",
                                        "? - @",  "@ + 0",  "? ^ 1", "? - # // 2"};
  int other = any_axis(generator, scope, axis);
  int form = choose(generator->tape, 5);
  if (form < 4) {
    bool misses = form >= 2 || !scope->indices[axis];
    *may_miss |= misses;
    return fill_in(generator, scope, axis, other,
                   misses ? PICK(generator->tape, outside) : PICK(generator->tape, inside));
  }
  bool misses = !scope->indices[axis] || one_in(generator->tape, 2);
  *may_miss |= misses;
  Axes axes = axes_with((Axes){0}, scope->indices[axis] && one_in(generator->tape, 2) ? axis : other);
  return read_positions(generator, scope, axes, misses ? DATA_AROUND : DATA_INSIDE, axis);
}

static const char *any_read(Generator *generator, const Scope *scope, Variable *variable) {
  static const char *const fallbacks[] = {"0", "0", "1", "-2"};
  const char *subscripts[AXES] = {0};
  bool may_miss = false;
  int odd =
      one_in(generator->tape, 6) && variable->axes.count ? choose(generator->tape, variable->axes.count) : -1;
  for (int i = 0; i < variable->axes.count; i++) {
    int axis = variable->axes.items[i];
    subscripts[axis] = scope->indices[axis];
    for (int twin = 0; twin < AXES && !subscripts[axis]; twin++)
      subscripts[axis] = generator->size_of[twin] == generator->size_of[axis] ? scope->indices[twin] : NULL;
    if (i == odd || !subscripts[axis])
      subscripts[axis] = odd_subscript(generator, scope, axis, &may_miss);
  }
  generator->last_is_read |= variable == generator->last;
  const char *read = read_at(generator, variable, subscripts);
  if (!may_miss)
    return read;
  return FORMAT("(%s else %s)", read,
                variable->kind == KIND_BOOL ? "false" : PICK(generator->tape, fallbacks));
}

const char *float_read(Generator *generator, const Scope *scope, Variable *variable) {
  const char *read = any_read(generator, scope, variable);
  if (variable->kind == KIND_INTEGER)
    return FORMAT("((%s %% 9 - 4) * 0.25)", read);
  return variable->kind == KIND_BOOL ? FORMAT("(%s * 1.0)", read) : read;
}

static Type type_of_kind(Generator *generator, Kind kind, int rank) {
  static const Type integers[] = {TYPE_I32, TYPE_I64, TYPE_I8, TYPE_U8, TYPE_I16,
                                  TYPE_U16, TYPE_U32, TYPE_I4, TYPE_U4};
  if (kind == KIND_INTEGER)
    return integers[choose(generator->tape, COUNT_OF(integers) - (rank ? 0 : 2))];
  return kind == KIND_BOOL ? TYPE_BOOL : float_type(generator);
}

// An earlier variable that suits, or a new input.
static Variable *some_variable(Generator *generator, const Scope *scope, Kind kind, bool exact) {
  Variable *found[MOST_STATEMENTS * 4] = {0};
  int count = 0;
  EACH (variable, generator->variables) {
    if ((*variable)->kind == kind && !(*variable)->window && !(*variable)->has_one_more &&
        (!exact || (*variable)->is_exact) && count < COUNT_OF(found))
      found[count++] = *variable;
  }
  if (count && (generator->variables.count > MOST_INPUTS || !one_in(generator->tape, 2)))
    return found[count - 1 - choose(generator->tape, count)];
  Axes axes = some_axes(generator, scope);
  Variable *input = add_input(generator, type_of_kind(generator, kind, axes.count), axes);
  input->is_scalar = !axes.count && one_in(generator->tape, 2);
  return input;
}

const char *condition_on(Generator *generator, const Scope *scope, int axis) {
  static const char *const patterns[] = {"? <= @",
                                         "? <= @",
                                         "? <= @ + # - ~",
                                         "? < @",
                                         "? >= @",
                                         "0 <= @ - ? < 8 * $k",
                                         "abs(? - @) <= $k",
                                         "? != @",
                                         "? // 16 == @ // 16",
                                         "? < # - $k",
                                         "? >= $k",
                                         "? % $k == 0",
                                         "(? + @) % 2 == 0",
                                         "(? <= @ or ? < $k)",
                                         "2 * ? <= @",
                                         "? == @",
                                         "$b"};
  int other = any_axis(generator, scope, axis);
  if (generator->is_sparse && other != NO_AXIS && !one_in(generator->tape, 3))
    return sparse_condition(generator, scope, axis, other);
  const char *index = scope->indices[axis];
  Axes row = axes_with((Axes){0}, other);
  switch (choose(generator->tape, 10)) {
  case 6: return FORMAT("%s < %s", index, read_positions(generator, scope, row, DATA_AROUND, axis));
  case 7: {
    const char *start = read_positions(generator, scope, row, DATA_RISING, axis);
    return FORMAT("%s <= %s < %s + %d", start, index, start, 1 + choose(generator->tape, 40));
  }
  case 8: return plain_read(generator, scope, add_input(generator, TYPE_BOOL, axes_with(row, axis)));
  case 9: {
    const char *first = fill_in(generator, scope, axis, other, PICK(generator->tape, patterns));
    return FORMAT("%s and %s", first, condition_on(generator, scope, axis));
  }
  default: return fill_in(generator, scope, axis, other, PICK(generator->tape, patterns));
  }
}

static const char *float_leaf(Generator *generator, const Scope *scope) {
  if (generator->last && !generator->last_is_read)
    return float_read(generator, scope, generator->last);
  return float_read(generator, scope, some_variable(generator, scope, KIND_FLOAT, false));
}

static const char *rounded(Generator *generator, const Scope *scope, int depth) {
  Type type = generator->type == TYPE_F64 || generator->type == TYPE_F32 ? generator->type : TYPE_BF16;
  allow_rounding(generator, type);
  return FORMAT("%s(%s)", type_name(type), expand(generator, scope, depth, "$f"));
}

static const char *float_expression(Generator *generator, const Scope *scope, int depth) {
  static const char *const patterns[] = {"($f + $f)",
                                         "($f + $f)",
                                         "($f - $f)",
                                         "($f * $f)",
                                         "($f * $f)",
                                         "($f * $r)",
                                         "($f + $r)",
                                         "(-$f)",
                                         "abs($f)",
                                         "relu($f)",
                                         "max($f, $f)",
                                         "min($f, $f)",
                                         "clamp($f, -1, 1.5)",
                                         "where($b, $f, $f)",
                                         "where($b, $f, 0)",
                                         "($f / (1 + abs($f)))",
                                         "tanh($f)",
                                         "sigmoid($f)",
                                         "gelu($f)",
                                         "gelu_tanh($f)",
                                         "silu($f)",
                                         "softplus($f)",
                                         "erf($f)",
                                         "sin($f)",
                                         "cos($f)",
                                         "tan(tanh($f))",
                                         "atan2($f, 1 + abs($f))",
                                         "exp(-abs($f))",
                                         "exp2(min($f, 2))",
                                         "expm1(min($f, 1))",
                                         "log(1 + $f ** 2)",
                                         "log2(2 + abs($f))",
                                         "log1p(abs($f))",
                                         "sqrt(1 + abs($f))",
                                         "rsqrt(1 + $f ** 2)",
                                         "($f ** 2)",
                                         "((1 + abs($f)) ** $r)",
                                         "($f + floor($x))",
                                         "($f * sign($x))",
                                         "($f + round(2 * $x) - ceil($x))",
                                         "($f + ($n % 5 - 2))",
                                         "($f * ($b))",
                                         "($f * random($d))",
                                         "($f + normal($d) / 2)",
                                         "where(random($d) >= 0.25, $f / 0.75, 0)",
                                         "($f + ($a - $a) / 64)",
                                         "($f * f8e4m3(floor(8 * $x) / 8))",
                                         "($f * f4e2m1($x) / 2)",
                                         "($f / f8e8m0(clamp($x, 0.4, 3)))",
                                         "($f * from_bits(f32, 0x3F000000 | $n & 0xFFFFFF))",
                                         "($f * Few[$n % 5])",
                                         "($f + (Many[$n] else 1))"};
  if (depth <= 0 || !choose(generator->tape, 4))
    return float_leaf(generator, scope);
  if (one_in(generator->tape, 24))
    return rounded(generator, scope, depth - 1);
  const char *pattern = PICK(generator->tape, patterns);
  if (strstr(pattern, "f4e2m1"))
    allow_rounding(generator, TYPE_F4E2M1);
  return expand(generator, scope, depth - 1, pattern);
}

static const char *integer_expression(Generator *generator, const Scope *scope, int depth) {
  static const char *const patterns[] = {"$a",
                                         "($n + $n)",
                                         "($n - $k)",
                                         "($n * $n)",
                                         "($n // $k)",
                                         "($n % $k)",
                                         "($n // $n)",
                                         "($n % $n)",
                                         "($n & $n)",
                                         "($n | $n)",
                                         "($n ^ $n)",
                                         "(~$n)",
                                         "(-$n)",
                                         "($n << $k)",
                                         "($n >> $k)",
                                         "($n >> $n)",
                                         "($n << $n)",
                                         "abs($n)",
                                         "min($n, $n)",
                                         "max($n, $n)",
                                         "where($b, $n, $n)",
                                         "i32(4 * $x)",
                                         "i8($n)",
                                         "u8($n)",
                                         "u32($n)",
                                         "i4($n)",
                                         "bits(bf16($x))",
                                         "bits(i16($n))",
                                         "from_bits(i8, $n)",
                                         "Steps[$n % 4]",
                                         "($n ** 2)",
                                         "($n * 6364136223846793005 >> 40)",
                                         "($n * 0x9E3779B1 & 0xFFFFFFFF)",
                                         "(($n & 0xFFFFFFFF) * 0xD2511F53 >> 32 & 0xFFFF)",
                                         "($n % 2 ** 32 >> $k)",
                                         "i32(16 * random($d))",
                                         "sign($n)"};
  if (depth <= 0 || !choose(generator->tape, 3))
    return any_read(generator, scope, some_variable(generator, scope, KIND_INTEGER, true));
  return expand(generator, scope, depth - 1, PICK(generator->tape, patterns));
}

static const char *bool_expression(Generator *generator, const Scope *scope, int depth) {
  static const char *const patterns[] = {
      "($x > 0)", "($x <= $x)",  "($n < $n)",  "($n % 2 == 0)",   "($a <= $a)",         "($a % $k == 0)",
      "(not $b)", "($b and $b)", "($b or $b)", "(not isnan($x))", "(random($d) < 0.5)", "(random($d) <= $x)"};
  int axis = any_axis(generator, scope, NO_AXIS);
  if (depth > 0 && axis != NO_AXIS && one_in(generator->tape, 3))
    return FORMAT("(%s)", condition_on(generator, scope, axis));
  if (depth < 0 || one_in(generator->tape, 6))
    return any_read(generator, scope, some_variable(generator, scope, KIND_BOOL, true));
  return expand(generator, scope, depth - 1, PICK(generator->tape, patterns));
}

static const char *draw_arguments(Generator *generator, const Scope *scope) {
  static const char *const patterns[] = {"$k, $a",     "$k, $a, $a",
                                         "$n, $a, $a", "$n, -$k, $a, $a, $a + $k",
                                         "$a, $n",     "$k, 1, 2, 3, $a, $n, $a, $a"};
  return expand(generator, scope, 0, PICK(generator->tape, patterns));
}

static const char *fill_hole(Generator *generator, const Scope *scope, int depth, char hole) {
  static const char *const reals[] = {"0.5", "2.0", "(-1.25)", "0.1", "1.5"};
  switch (hole) {
  case 'f': return float_expression(generator, scope, depth);
  case 'n': return integer_expression(generator, scope, depth);
  case 'b': return bool_expression(generator, scope, depth);
  case 'x': return any_read(generator, scope, some_variable(generator, scope, KIND_FLOAT, true));
  case 'l': return float_read(generator, scope, generator->last);
  case 'd': return draw_arguments(generator, scope);
  case 'k': return FORMAT("%d", 1 + choose(generator->tape, 5));
  case 'r': return PICK(generator->tape, reals);
  default: {
    int axis = any_axis(generator, scope, NO_AXIS);
    return axis == NO_AXIS ? "3" : scope->indices[axis];
  }
  }
}

const char *expand(Generator *generator, const Scope *scope, int depth, const char *pattern) {
  Text text = {.context = generator->context};
  for (const char *at = pattern; *at; at++) {
    if (*at == '$')
      text_print(&text, "%s", fill_hole(generator, scope, depth, *++at));
    else
      text_append(&text, at, 1);
  }
  return text_string(&text);
}
