// Random statements, each built on the one before.
#include "tests/random/generator.h"

#include <string.h>

enum { MOST_RANK = 4 };

Statement begin_statement(Generator *generator, Axes axes) {
  Statement statement = {.variable = NEW(generator->context, Variable)};
  axes = one_in(generator->tape, 5) ? shuffled(generator, axes) : axes;
  *statement.variable = (Variable){
      .name = FORMAT("t%d", ++generator->name_count), .kind = KIND_FLOAT, .type = TYPE_COUNT, .axes = axes};
  Text left = {.context = generator->context};
  for (int i = 0; i < axes.count; i++)
    text_print(&left, "%s%s%s", i ? ", " : "[", bind_axis(generator, &statement.scope, axes.items[i]),
               i + 1 == axes.count ? "]" : "");
  statement.left = text_string(&left);
  return statement;
}

Variable *finish_statement(Generator *generator, Statement statement, const char *value) {
  Variable *variable = statement.variable;
  text_print(&generator->body, "  %s%s = %s\n", variable->name, statement.left, value);
  PUSH(generator->context, generator->variables, variable);
  generator->last = variable;
  generator->last_is_read = false;
  return variable;
}

Variable *finish_exact(Generator *generator, Statement statement, Kind kind, const char *value) {
  statement.variable->kind = kind;
  statement.variable->is_exact = true;
  return finish_statement(generator, statement, value);
}

int old_axis(Generator *generator) {
  Axes axes = generator->last->axes;
  if (generator->temper == TEMPER_LONG)
    return LONG_AXIS;
  return axes.items[axes.count - 1 - (one_in(generator->tape, 2) ? choose(generator->tape, axes.count) : 0)];
}

int new_axis(Generator *generator, Axes taken) {
  int first = choose(generator->tape, AXES);
  for (int i = 0; i < AXES; i++) {
    if (!axes_have(taken, (first + i) % AXES))
      return (first + i) % AXES;
  }
  return NO_AXIS;
}

static Axes maybe_wider(Generator *generator, Axes axes, int odds) {
  bool widens = axes.count < MOST_RANK && one_in(generator->tape, odds);
  return widens ? axes_with(axes, new_axis(generator, generator->last->axes)) : axes;
}

static const char *maybe_condition(Generator *generator, const Scope *scope, int axis, int odds) {
  odds = generator->is_sparse ? 2 : odds;
  return one_in(generator->tape, odds) ? FORMAT(" if %s", condition_on(generator, scope, axis)) : "";
}

const char *substitute(Generator *generator, const char *pattern, const char *names,
                       const char *const *pieces) {
  Text text = {.context = generator->context};
  for (const char *at = pattern; *at; at++) {
    if (*at == '`')
      text_print(&text, "%s", pieces[strchr(names, *++at) - names]);
    else
      text_append(&text, at, 1);
  }
  return text_string(&text);
}

static void add_map(Generator *generator) {
  Statement statement = begin_statement(
      generator, maybe_wider(generator, generator->last->axes, generator->last->axes.count ? 4 : 1));
  finish_statement(generator, statement,
                   expand(generator, &statement.scope, 1 + choose(generator->tape, 3), "$f"));
}

const char *finite_reduction(Generator *generator, const char *binders, const char *body) {
  static const char *const forms[] = {"0.125 * sum[`B] `X",
                                      "0.125 * sum[`B] `X",
                                      "max(max[`B] `X, -3)",
                                      "min(min[`B] `X, 3)",
                                      "max(logsumexp[`B] `X, -3)",
                                      "finite(mean[`B] `X)",
                                      "min(prod[`B] (1 + 0.01 * tanh(`X)), 8)"};
  return substitute(generator, PICK(generator->tape, forms), "BX", (const char *[]){binders, body});
}

static void add_reduction(Generator *generator) {
  int axis = old_axis(generator);
  int second = one_in(generator->tape, 4) ? old_axis(generator) : axis;
  Statement statement = begin_statement(
      generator, maybe_wider(generator, axes_without(axes_without(generator->last->axes, axis), second), 5));
  Scope inner = statement.scope;
  const char *binders = bind_axis(generator, &inner, axis);
  if (second != axis)
    binders = FORMAT("%s, %s", binders, bind_axis(generator, &inner, second));
  binders = FORMAT("%s%s", binders, maybe_condition(generator, &inner, axis, 3));
  const char *body = expand(generator, &inner, choose(generator->tape, 3), "$f");
  finish_statement(generator, statement, finite_reduction(generator, binders, body));
}

// An input over the summed axis, the axes that only the result has, and a few that both factors have.
static const char *other_factor(Generator *generator, const Statement *statement, const Scope *inner,
                                int axis, Axes first_factor) {
  Axes axes = {0};
  for (int i = 0; i < statement->variable->axes.count; i++) {
    int kept = statement->variable->axes.items[i];
    if (!axes_have(first_factor, kept) ||
        (i + 2 < statement->variable->axes.count && one_in(generator->tape, 2)))
      axes = axes_with(axes, kept);
  }
  axes = axes_with(axes, axis);
  axes = one_in(generator->tape, 2) ? shuffled(generator, axes) : axes;
  return float_read(generator, inner, add_input(generator, float_type(generator), axes));
}

static Statement begin_product(Generator *generator, int axis) {
  Axes kept = axes_without(generator->last->axes, axis);
  return begin_statement(generator, one_in(generator->tape, 8)
                                        ? kept
                                        : axes_with(kept, new_axis(generator, generator->last->axes)));
}

// A factor that is the same for a block of the summed axis.
static const char *block_scale(Generator *generator, Scope scope, int axis) {
  Axes axes = some_axes(generator, &scope);
  scope.indices[axis] = FORMAT("%s // %d", scope.indices[axis], 16 << choose(generator->tape, 3));
  return plain_read(generator, &scope,
                    add_input(generator, float_type(generator), axes_with(axes_without(axes, axis), axis)));
}

// A further factor on the side of the last definition, which makes that side's range wider than its type's.
static const char *gain(Generator *generator, const Scope *scope) {
  Type type = generator->type != TYPE_F64 && one_in(generator->tape, 4) ? TYPE_F32 : generator->type;
  Variable *input = add_input(generator, type, generator->last->axes);
  input->data = DATA_GAIN;
  const char *read = plain_read(generator, scope, input);
  return type == TYPE_F16 ? FORMAT("%s * %s", read, read) : read;
}

static void add_contraction(Generator *generator) {
  int axis = old_axis(generator);
  int second = one_in(generator->tape, 8) ? old_axis(generator) : axis;
  Axes kept = axes_without(generator->last->axes, second);
  Statement statement = second == axis
                            ? begin_product(generator, axis)
                            : begin_statement(generator, maybe_wider(generator, axes_without(kept, axis), 1));
  Scope inner = statement.scope;
  const char *binders = bind_axis(generator, &inner, axis);
  if (second != axis)
    binders = FORMAT("%s, %s", binders, bind_axis(generator, &inner, second));
  const char *condition = maybe_condition(generator, &inner, axis, 5);
  const char *left = expand(generator, &inner, one_in(generator->tape, 4), "$f");
  if (generator->temper != TEMPER_TAME && one_in(generator->tape, 2))
    left = FORMAT("%s * %s", left, gain(generator, &inner));
  const char *right = other_factor(generator, &statement, &inner, axis, generator->last->axes);
  const char *scale =
      one_in(generator->tape, 2) ? FORMAT("rsqrt(%s + 1)", size_name(generator, axis)) : "0.125";
  if (one_in(generator->tape, 5))
    scale = FORMAT("%s * %s", scale, block_scale(generator, inner, axis));
  finish_statement(generator, statement,
                   FORMAT("sum[%s%s] %s * %s * %s", binders, condition, left, right, scale));
}

const char *last_as_float(Generator *generator, const Scope *scope) {
  const char *read = plain_read(generator, scope, generator->last);
  return generator->last->kind == KIND_FLOAT ? read : FORMAT("(%s %% 5 * 0.5)", read);
}

// Adds a mask to scores, as the transformers library does.
static const char *maybe_masked(Generator *generator, const Scope *scope, const char *scores) {
  if (generator->temper != TEMPER_HOSTILE || !one_in(generator->tape, 3))
    return scores;
  Type type = generator->type != TYPE_F64 && one_in(generator->tape, 2) ? TYPE_F32 : generator->type;
  Variable *mask = add_input(generator, type, generator->last->axes);
  mask->data = DATA_MASK;
  return FORMAT("(%s + %s)", scores, plain_read(generator, scope, mask));
}

// Reductions that depend on each other. An inner one binds the same index again.
static void add_weighted_sum(Generator *generator) {
  enum { SOFTMAXES = 4 }; // the first forms
  static const char *const forms[] = {
      "sum[`B] exp(`S - logsumexp[`B] `S) * `V",
      "sum[`B] exp(`S - max[`B] `S) / (sum[`B] exp(`S - max[`B] `S)) * `V",
      "(sum[`B] exp(`S - max[`B] `S) * `V) / (1e-9 + sum[`B] exp(`S - max[`B] `S))",
      "sum[`B] exp(`S - max(0.5, max[`B] `S)) * `V / (1 + sum[`B] exp(`S - max(0.5, max[`B] `S)))",
      "sum[`B] exp(`S - logsumexp[`B] `S) * (`S - logsumexp[`B] `S - `V)",
      "0.125 * sum[`B] (`S - mean[`B] `S) * `V",
      "0.125 * sum[`B] (`S - mean[`B] `S) * (`V - mean[`B] `V)",
      "0.125 * sum[`B] `S * rsqrt(0.01 + mean[`B] `S ** 2) * `V",
      "0.125 * sum[`B] (`S - mean[`B] `S) ** 2 + sum[`B] `V * 0.125",
      "0.125 * sum[`B] abs(`S - max[`B] `S) * `V",
      "sum[`B] sigmoid(`S) / (1 + sum[`B] sigmoid(`S)) * `V"};
  int axis = old_axis(generator);
  Statement statement = begin_product(generator, axis);
  Scope inner = statement.scope;
  const char *binder = bind_axis(generator, &inner, axis);
  Scope scores = inner;
  for (int i = 0; i < AXES; i++)
    scores.indices[i] = axes_have(generator->last->axes, i) ? inner.indices[i] : NULL;
  const char *pieces[3] = {FORMAT("%s%s", binder, maybe_condition(generator, &scores, axis, 2))};
  pieces[1] = last_as_float(generator, &inner);
  if (one_in(generator->tape, 3))
    pieces[1] = FORMAT("(%s * %s)", pieces[1],
                       plain_read(generator, &inner, add_input(generator, float_type(generator), (Axes){0})));
  pieces[2] = other_factor(generator, &statement, &inner, axis, generator->last->axes);
  int form = choose(generator->tape, COUNT_OF(forms));
  pieces[1] = form < SOFTMAXES ? maybe_masked(generator, &inner, pieces[1]) : pieces[1];
  finish_statement(generator, statement, substitute(generator, forms[form], "BSV", pieces));
}

static void add_normalisation(Generator *generator) {
  static const char *const forms[] = {"`S - mean[`B] `S",
                                      "4 * exp(`S - logsumexp[`B] `S)",
                                      "4 * exp(`S - max[`B] `S) / sum[`B] exp(`S - max[`B] `S)",
                                      "`S - logsumexp[`B] `S",
                                      "`S * rsqrt(0.01 + mean[`B] `S ** 2)",
                                      "(`S - mean[`B] `S) * rsqrt(0.01 + mean[`B] (`S - mean[`B] `S) ** 2)",
                                      "`S / (0.1 + max[`B] abs(`S))"};
  int axis = old_axis(generator);
  Statement statement = begin_statement(generator, generator->last->axes);
  const char *pieces[] = {FORMAT("%s < %s", statement.scope.indices[axis], size_name(generator, axis)),
                          last_as_float(generator, &statement.scope)};
  const char *form = PICK(generator->tape, forms);
  pieces[1] = strstr(form, "exp(") ? maybe_masked(generator, &statement.scope, pieces[1]) : pieces[1];
  finish_statement(generator, statement, substitute(generator, form, "BS", pieces));
}

static void add_scan(Generator *generator) {
  static const char *const relations[] = {"<=", "<", ">=", ">"};
  int axis = old_axis(generator);
  Statement statement = begin_statement(generator, generator->last->axes);
  Scope inner = statement.scope;
  const char *binder = bind_axis(generator, &inner, axis);
  binder = FORMAT("%s if %s %s %s", binder, inner.indices[axis], PICK(generator->tape, relations),
                  statement.scope.indices[axis]);
  const char *body = expand(generator, &inner, choose(generator->tape, 2), "$f");
  finish_statement(generator, statement, finite_reduction(generator, binder, body));
}

static void add_recurrence(Generator *generator) {
  static const char *const steps[] = {"- 1", "- 1", "+ 1", "- 2"};
  static const char *const forms[] = {"$f + 0.5 * `H", "$f + 0.9 * sigmoid($f) * `H", "tanh($f + 0.5 * `H)",
                                      "max($f, `H - 0.25)", "where($b, $f, 0.75 * `H)"};
  int axis = old_axis(generator);
  int across = one_in(generator->tape, 3) ? old_axis(generator) : axis;
  Statement statement = begin_statement(generator, generator->last->axes);
  Scope before = statement.scope;
  before.indices[axis] = FORMAT("%s %s", before.indices[axis], PICK(generator->tape, steps));
  const char *mixing = "";
  if (one_in(generator->tape, 5)) {
    const char *binder = bind_axis(generator, &before, axis);
    mixing = FORMAT("1 / (%s + 1) * sum[%s if %s %c %s] ", size_name(generator, axis), binder,
                    before.indices[axis], "<>"[choose(generator->tape, 2)], statement.scope.indices[axis]);
  } else if (across != axis && one_in(generator->tape, 2))
    mixing = FORMAT("mean[%s] ", bind_axis(generator, &before, across));
  else if (across != axis)
    before.indices[across] = FORMAT("%s + 1", before.indices[across]);
  const char *earlier = FORMAT("(%s(%s else %d))", mixing, plain_read(generator, &before, statement.variable),
                               choose(generator->tape, 2));
  finish_statement(generator, statement,
                   expand(generator, &statement.scope, 0,
                          substitute(generator, PICK(generator->tape, forms), "H", &earlier)));
}

// Reads a step of the last variable near one end, or every few. What keeps the axis may feed a further
// recurrence.
static void add_step_reader(Generator *generator, int axis) {
  static const char *const steps[] = {"`N - 1", "`N - 1", "`N - 2", "0", "2 * `i + 1", "`N - 1 - 4 * `i"};
  Variable *source = generator->last;
  const char *step = PICK(generator->tape, steps);
  bool keeps_axis = strstr(step, "`i") || one_in(generator->tape, 3);
  Statement statement =
      begin_statement(generator, keeps_axis ? source->axes : axes_without(source->axes, axis));
  Scope at = statement.scope;
  const char *pieces[] = {size_name(generator, axis), at.indices[axis]};
  at.indices[axis] = substitute(generator, step, "Ni", pieces);
  finish_statement(generator, statement, FORMAT("0.5 * (%s else 1)", plain_read(generator, &at, source)));
}

// The first of two members reads the second at an earlier step, perhaps mixing it along another axis.
static void add_coupled_recurrence(Generator *generator) {
  static const char *const steps[] = {"- 1", "- 1", "+ 1", "- 2"};
  static const char *const forms[] = {"`F + 0.5 * `A", "tanh(`F + `A) + 0.4 * `H", "`F * sigmoid(`A)",
                                      "max(`F, 0.5 * `A + 0.25 * `H)"};
  int axis = old_axis(generator), across = old_axis(generator);
  const char *step = PICK(generator->tape, steps), *mixing = "";
  bool mixes = across != axis && !one_in(generator->tape, 3);
  Axes axes = generator->last->axes;
  Statement first =
      begin_statement(generator, mixes && one_in(generator->tape, 2) ? axes_without(axes, across) : axes);
  Statement second = begin_statement(generator, axes);
  Scope before = first.scope, own = second.scope;
  before.indices[axis] = FORMAT("%s %s", before.indices[axis], step);
  own.indices[axis] = FORMAT("%s %s", own.indices[axis], step);
  const char *input = expand(generator, &second.scope, 0, "$f");
  if (mixes)
    mixing = FORMAT("mean[%s] ", bind_axis(generator, &before, across));
  const char *term = FORMAT("%s(%s + (%s else %d))", mixing, expand(generator, &before, 0, "$r"),
                            plain_read(generator, &before, second.variable), choose(generator->tape, 2));
  const char *pieces[] = {input, plain_read(generator, &second.scope, first.variable),
                          FORMAT("(%s else 0)", plain_read(generator, &own, second.variable))};
  finish_statement(generator, first, FORMAT("finite(%s)", term));
  finish_statement(generator, second, substitute(generator, PICK(generator->tape, forms), "FAH", pieces));
  if (one_in(generator->tape, 2))
    add_step_reader(generator, axis);
}

// Products and recurrences whose factors may be 0, or far above or below 1.
static void add_growth(Generator *generator) {
  static const char *const forms[] = {"`S * prod[`J] `F", "`S * prod[`J if `j <= `i] `F",
                                      "`S * prod[`J if `j < `i] `F", "`G * (`H else 0) + `S",
                                      "`G * (`H else 1) + where(`i % 97 == 96, `S, 0)"};
  int axis = old_axis(generator);
  Statement statement = begin_statement(generator, generator->last->axes);
  Variable *factors = add_input(generator, generator->type, statement.variable->axes);
  factors->data = DATA_FACTORS;
  factors->bound = axis;
  const char *form = PICK(generator->tape, forms);
  Scope inner = statement.scope, before = statement.scope;
  const char *index = statement.scope.indices[axis];
  const char *binder = strstr(form, "prod") ? bind_axis(generator, &inner, axis) : "";
  before.indices[axis] = FORMAT("%s - 1", index);
  const char *pieces[] = {last_as_float(generator, &statement.scope),
                          binder,
                          inner.indices[axis],
                          index,
                          plain_read(generator, &inner, factors),
                          plain_read(generator, &statement.scope, factors),
                          plain_read(generator, &before, statement.variable)};
  finish_statement(generator, statement, substitute(generator, form, "SJjiFGH", pieces));
}

// Integers from a row's scale. A last bit decides them, so they are judged by the arithmetic as written.
static void add_quantisation(Generator *generator) {
  static const char *const forms[] = {"u8(abs(`X) / (max[`B] abs(`X)) * 255)",
                                      "i8(round(`X / ((max[`B] abs(`X)) / 127)))",
                                      "i8(`X * (127 / max[`B] abs(`X)))",
                                      "i8(clamp(floor(`X * 127 / (max[`B] abs(`X)) + 0.5), -127, 127))",
                                      "u8((`X - min[`B] `X) / ((max[`B] `X) - min[`B] `X) * 255)",
                                      "i32(ceil(7 * abs(`X) / sqrt(max[`B] (`X * `X))))"};
  int axis = old_axis(generator);
  Statement statement = begin_statement(generator, generator->last->axes);
  const char *pieces[] = {
      FORMAT("%s < %s", statement.scope.indices[axis], size_name(generator, axis)),
      plain_read(generator, &statement.scope, add_input(generator, generator->type, generator->last->axes))};
  generator->quantises = true;
  finish_exact(generator, statement, KIND_INTEGER,
               substitute(generator, PICK(generator->tape, forms), "BX", pieces));
}

static void add_window(Generator *generator) {
  int axis = old_axis(generator);
  int channel = one_in(generator->tape, 2) ? old_axis(generator) : axis;
  Statement statement =
      channel == axis ? begin_statement(generator, generator->last->axes) : begin_product(generator, channel);
  int width = 2 + choose(generator->tape, 3);
  Scope inner = statement.scope;
  Axes axes = {0};
  const char *binders = FORMAT("r < %d", width);
  if (channel != axis) {
    binders = FORMAT("%s, %s", binders, bind_axis(generator, &inner, channel));
    for (int i = 0; i < AXES; i++)
      axes = axes_with(axes, inner.indices[i] && !axes_have(generator->last->axes, i) ? i : NO_AXIS);
    axes = axes_with(axes, channel);
  }
  Variable *weights = add_input(generator, float_type(generator), axes);
  weights->window = width;
  const char *factor = plain_read(generator, &inner, weights);
  int stride = 1 + one_in(generator->tape, 4);
  int padding = choose(generator->tape, width);
  if (one_in(generator->tape, 4)) {
    const char *position = inner.indices[axis];
    binders = FORMAT("%s, %s", binders, bind_axis(generator, &inner, axis));
    binders = FORMAT("%s if %d * %s + r - %d == %s", binders, stride, inner.indices[axis], padding, position);
  } else {
    inner.indices[axis] = FORMAT("%d * %s + r - %d", stride, inner.indices[axis], padding);
  }
  const char *read = plain_read(generator, &inner, generator->last);
  read =
      generator->last->kind == KIND_FLOAT ? FORMAT("(%s else 0)", read) : FORMAT("((%s else 0) %% 3)", read);
  finish_statement(generator, statement, FORMAT("0.25 * sum[%s] %s * %s", binders, read, factor));
}

static void add_scatter(Generator *generator) {
  int axis = old_axis(generator);
  int target = new_axis(generator, generator->last->axes);
  Statement statement =
      begin_statement(generator, axes_with(axes_without(generator->last->axes, axis), target));
  Scope inner = statement.scope;
  const char *binder = bind_axis(generator, &inner, axis);
  Variable *positions = add_input(generator, TYPE_I32, axes_with((Axes){0}, axis));
  positions->data = DATA_AROUND;
  positions->bound = target;
  binder = FORMAT("%s if %s == %s", binder, plain_read(generator, &inner, positions), inner.indices[target]);
  const char *body = expand(generator, &inner, choose(generator->tape, 2), "$f");
  finish_statement(generator, statement, finite_reduction(generator, binder, body));
}

static void add_exact(Generator *generator) {
  static const struct {
    const char *reducer, *body;
    Kind kind;
  } forms[] = {{"sum", "$n", KIND_INTEGER},    {"max", "$n", KIND_INTEGER},
               {"min", "$n", KIND_INTEGER},    {"prod", "($n | 1)", KIND_INTEGER},
               {"argmax", "$x", KIND_INTEGER}, {"argmin", "$x", KIND_INTEGER},
               {"argmax", "$n", KIND_INTEGER}, {"any", "$b", KIND_BOOL},
               {"all", "$b", KIND_BOOL},       {"sum", "$b", KIND_INTEGER}};
  if (!one_in(generator->tape, 2)) {
    Statement statement = begin_statement(generator, generator->last->axes);
    bool is_bool = one_in(generator->tape, 4);
    finish_exact(generator, statement, is_bool ? KIND_BOOL : KIND_INTEGER,
                 expand(generator, &statement.scope, 2, is_bool ? "$b" : "$n"));
    return;
  }
  int axis = old_axis(generator);
  int form = choose(generator->tape, COUNT_OF(forms));
  Statement statement = begin_statement(generator, axes_without(generator->last->axes, axis));
  Scope inner = statement.scope;
  const char *binder = bind_axis(generator, &inner, axis);
  const char *condition = maybe_condition(generator, &inner, axis, 3);
  const char *body = expand(generator, &inner, 1, forms[form].body);
  finish_exact(generator, statement, forms[form].kind,
               FORMAT("%s[%s%s] %s", forms[form].reducer, binder, condition, body));
}

// Short factors: two of 8 bits, integers or floats, or one of 4 bits against floats.
static void add_quantised(Generator *generator) {
  int axis = old_axis(generator);
  Axes first = generator->last->axes;
  Statement statement = begin_product(generator, axis);
  Scope inner = statement.scope;
  const char *binder = bind_axis(generator, &inner, axis);
  Axes second = {0};
  for (int i = 0; i < AXES; i++)
    second = axes_with(second, inner.indices[i] && !axes_have(first, i) ? i : NO_AXIS);
  second = shuffled(generator, axes_with(second, axis));
  static const Type types[] = {TYPE_I8, TYPE_I4, TYPE_F8E4M3};
  Type type = types[choose(generator->tape, generator->has_gradient || generator->type == TYPE_F64 ? 2 : 3)];
  Type other = (Type)(type + choose(generator->tape, 2));
  const char *right = plain_read(generator, &inner, add_input(generator, other, second));
  if (type == TYPE_I4) {
    finish_statement(
        generator, statement,
        FORMAT("sum[%s] %s * (%s - 2) * 0.03125", binder, last_as_float(generator, &inner), right));
    return;
  }
  other = one_in(generator->tape, 3) ? (Type)(type + choose(generator->tape, 2)) : other;
  const char *left = plain_read(generator, &inner, add_input(generator, other, first));
  if (type == TYPE_I8)
    finish_exact(generator, statement, KIND_INTEGER, FORMAT("sum[%s] %s * %s", binder, left, right));
  else
    finish_statement(generator, statement, FORMAT("0.125 * sum[%s] %s * %s", binder, left, right));
  // Where this is the whole program no factor is rounded, and only the tensor cores' partial sums lose bits.
  if (generator->temper == TEMPER_LONG)
    generator->roundoff = 0x1p-11;
}

// Ranks, and sums over the terms that compare with each. Only exact values are ordered: a last bit would
// choose another term.
static void add_selection(Generator *generator) {
  static const char *const ranks[] = {"`r",          "`r",         "`r",      "$k",
                                      "`N - 1 - `r", "2 * `r - 1", "`N // 2", "$n % (`N + 1)"};
  static const struct {
    const char *pattern, *term;
    Kind kind;
  } forms[] = {{"clamp(max(`R)[`B] `X, -3, 3)", "$x", KIND_FLOAT},
               {"clamp(min(`R)[`B] `X, -3, 3)", "$x", KIND_FLOAT},
               {"argmax(`R)[`B] `X", "$x", KIND_INTEGER},
               {"argmin(`R)[`B] `X", "$n", KIND_INTEGER},
               {"max(`R)[`B] `X", "$n", KIND_INTEGER},
               {"min(`R)[`B] `X", "$n", KIND_INTEGER}};
  int axis = old_axis(generator),
      ranked = one_in(generator->tape, 3) ? axis : new_axis(generator, generator->last->axes);
  Statement statement =
      begin_statement(generator, axes_with(axes_without(generator->last->axes, axis), ranked));
  const char *rank =
      substitute(generator, PICK(generator->tape, ranks), "rN",
                 (const char *[]){statement.scope.indices[ranked], size_name(generator, axis)});
  rank = expand(generator, &statement.scope, 0, rank);
  Scope inner = statement.scope;
  const char *binder = bind_axis(generator, &inner, axis);
  if (ranked != axis && !one_in(generator->tape, 8))
    inner.indices[ranked] = NULL;
  int form = choose(generator->tape, COUNT_OF(forms));
  const char *pieces[] = {rank, FORMAT("%s%s", binder, maybe_condition(generator, &inner, axis, 3)), NULL};
  pieces[2] = expand(generator, &inner, 1, forms[form].term);
  finish_exact(generator, statement, forms[form].kind,
               substitute(generator, forms[form].pattern, "RBX", pieces));
}

static void add_comparison(Generator *generator) {
  static const char *const conditions[] = {"`K > `Q", "`K >= `Q", "`K < `Q", "`K == `Q",
                                           "`K > `Q or `K == `Q and `j < `i"};
  int axis = old_axis(generator);
  Statement statement = begin_statement(generator, generator->last->axes);
  Scope inner = statement.scope;
  const char *binder = bind_axis(generator, &inner, axis);
  Variable *keys =
      add_input(generator, one_in(generator->tape, 3) ? TYPE_I32 : generator->type, generator->last->axes);
  const char *pieces[] = {plain_read(generator, &inner, keys), plain_read(generator, &statement.scope, keys),
                          inner.indices[axis], statement.scope.indices[axis]};
  binder =
      FORMAT("%s if %s", binder, substitute(generator, PICK(generator->tape, conditions), "KQji", pieces));
  if (one_in(generator->tape, 3))
    finish_exact(generator, statement, KIND_BOOL,
                 FORMAT("(sum[%s] %s) < 40", binder, expand(generator, &inner, 0, "($n & 3)")));
  else
    finish_statement(generator, statement,
                     finite_reduction(generator, binder, expand(generator, &inner, 0, "$f")));
}

// Often an input that earlier statements have read.
static Variable *input_to_update(Generator *generator) {
  EACH (item, generator->variables) {
    Variable *input = *item;
    if (input->is_input && input->type == generator->type && input->data == DATA_ANY && input->axes.count &&
        !input->window && one_in(generator->tape, 2))
      return input;
  }
  return add_input(generator, generator->type, generator->last->axes);
}

// An index that stands in an odd subscript gets its extent from one more term.
static void update_input(Generator *generator) {
  Variable *input = input_to_update(generator);
  Scope scope = {0};
  const char *binders[AXES];
  for (int i = 0; i < input->axes.count; i++)
    binders[i] = bind_axis(generator, &scope, input->axes.items[i]);
  int odd = choose(generator->tape, 2 * input->axes.count);
  bool adds = one_in(generator->tape, 3), may_miss = false;
  const char *anchor = "";
  if (odd < input->axes.count) {
    int axis = input->axes.items[odd];
    Variable *along = add_input(generator, generator->type, axes_with((Axes){0}, axis));
    along->gives_extent = true;
    anchor = FORMAT(" + %s", plain_read(generator, &scope, along));
    binders[odd] =
        FORMAT("(%s) + 0 * %s", odd_subscript(generator, &scope, axis, &may_miss), scope.indices[axis]);
    generator->replaces_twice |= !adds;
  }
  Text left = {.context = generator->context};
  for (int i = 0; i < input->axes.count; i++)
    text_print(&left, "%s%s", i ? ", " : "", binders[i]);
  const char *condition = maybe_condition(generator, &scope, input->axes.items[0], 3);
  const char *value = expand(generator, &scope, choose(generator->tape, 3), "$f");
  if (one_in(generator->tape, 2))
    value = FORMAT("%s - 0.5 * %s", value, float_read(generator, &scope, input));
  text_print(&generator->body, "  %s[%s%s] %s %s%s\n", input->name, text_string(&left), condition,
             adds ? "+=" : "=", value, anchor);
  input->is_updated = true;
  input->is_exact = false;
  generator->last = input;
  generator->last_is_read = false;
}

static void add_update(Generator *generator) {
  update_input(generator);
  if (one_in(generator->tape, 3) && !generator->has_gradient)
    update_input(generator);
}

typedef void (*Form)(Generator *);

static Form choose_form(Generator *generator, bool is_final) {
  static const Form long_sums[] = {add_quantised,   add_quantised, add_quantised,
                                   add_contraction, add_reduction, add_weighted_sum};
  static const Form forms[] = {
      add_map,           add_map,          add_map,          add_reduction,    add_reduction,
      add_reduction,     add_contraction,  add_contraction,  add_contraction,  add_contraction,
      add_contraction,   add_weighted_sum, add_weighted_sum, add_weighted_sum, add_normalisation,
      add_normalisation, add_scan,         add_recurrence,   add_window,       add_scatter,
      add_exact,         add_exact,        add_quantised,    add_selection,    add_selection,
      add_comparison,    add_update,       add_update,       add_update};
  if (generator->temper == TEMPER_LONG)
    return PICK(generator->tape, long_sums);
  if (generator->is_sparse && !one_in(generator->tape, 3))
    return add_sparse_statement;
  if (generator->temper == TEMPER_HOSTILE && one_in(generator->tape, 10))
    return is_final && one_in(generator->tape, 2) ? add_quantisation : add_growth;
  Form form = PICK(generator->tape, forms);
  return form == add_recurrence && one_in(generator->tape, 2) ? add_coupled_recurrence : form;
}

// Wide outputs show more of what hostile data does on the way.
static Type output_type(Generator *generator, Kind kind) {
  static const Type integers[] = {TYPE_I64, TYPE_I32, TYPE_I16, TYPE_I8, TYPE_U8,
                                  TYPE_U16, TYPE_U32, TYPE_I4,  TYPE_U4};
  bool is_long = generator->temper == TEMPER_LONG;
  if (kind != KIND_FLOAT)
    return kind == KIND_BOOL ? TYPE_BOOL : is_long ? TYPE_I64 : PICK(generator->tape, integers);
  if (generator->type == TYPE_F64)
    return TYPE_F64;
  return is_long || one_in(generator->tape, generator->temper == TEMPER_TAME ? 4 : 2) ? TYPE_F32
                                                                                      : generator->type;
}

static void add_statement(Generator *generator, bool is_final) {
  Form add = choose_form(generator, is_final);
  bool is_result = one_in(generator->tape, 6) || is_final;
  (generator->last->axes.count ? add : add_map)(generator);
  Variable *variable = generator->last;
  if (variable->is_updated)
    return;
  variable->is_output = is_result;
  variable->type = is_result ? output_type(generator, variable->kind) : variable->type;
}

bool is_differentiated(const Variable *variable) {
  return variable->kind == KIND_FLOAT && !variable->is_scalar && (variable->is_input || variable->is_output);
}

// A size must stand alone as the axis of some input.
static void declare_sizes(Generator *generator) {
  bool is_declared[AXES] = {0};
  EACH (variable, generator->variables) {
    for (int i = 0; (*variable)->is_input && i < (*variable)->axes.count; i++)
      is_declared[generator->size_of[(*variable)->axes.items[i]]] = true;
  }
  for (int size = 0; size < AXES; size++) {
    if (generator->size_is_used[size] && !is_declared[size])
      add_input(generator, TYPE_BOOL, axes_with((Axes){0}, size));
    generator->size_is_used[size] |= is_declared[size];
  }
}

static void add_changed_copies(Generator *generator) {
  for (int i = 0; i < generator->variables.count; i++) {
    const Variable *input = generator->variables.items[i];
    if (!input->is_updated)
      continue;
    Variable *copy = NEW(generator->context, Variable);
    *copy = (Variable){FORMAT("%s_new", input->name),
                       input->kind,
                       input->type,
                       input->axes,
                       .is_output = true,
                       .is_copy = true};
    PUSH(generator->context, generator->variables, copy);
  }
}

static Temper choose_temper(Tape *tape, Temper wanted) {
  bool is_tame = one_in(tape, 2), is_long = one_in(tape, 12);
  if (wanted == TEMPER_TAME || (wanted == TEMPER_ANY && is_tame))
    return TEMPER_TAME;
  return is_long || wanted == TEMPER_LONG ? TEMPER_LONG : TEMPER_HOSTILE;
}

Generator *generate_program(Context *context, Tape *tape, Wishes wishes) {
  static const Type types[] = {TYPE_F32, TYPE_BF16, TYPE_F16,  TYPE_BF16,
                               TYPE_F32, TYPE_F16,  TYPE_BF16, TYPE_F64};
  static const int ranks[] = {1, 2, 2, 2, 2, 3, 3, 4};
  Generator *generator = NEW(context, Generator);
  *generator =
      (Generator){.context = context, .tape = tape, .body = {.context = context}, .roundoff = 0x1p-52};
  tape->track = TRACK_PROGRAM;
  generator->temper = choose_temper(tape, wishes.temper);
  bool is_long = generator->temper == TEMPER_LONG;
  tape->track = TRACK_SPARSE;
  generator->is_sparse = (one_in(tape, 6) || wishes.only_sparse) && !is_long;
  tape->track = TRACK_PROGRAM;
  generator->type = PICK(tape, types);
  generator->has_gradient = one_in(tape, generator->is_sparse ? 4 : 7) && !is_long;
  if (generator->has_gradient && one_in(tape, 3))
    generator->type = TYPE_F64;
  for (int axis = 0; axis < AXES; axis++)
    generator->size_of[axis] =
        axis && one_in(tape, 7) && !is_long ? generator->size_of[choose(tape, axis)] : axis;
  Axes axes = {0};
  for (int rank = is_long ? LONG_AXIS + 1 : PICK(tape, ranks); axes.count < rank;)
    axes = axes_with(axes, axes.count);
  generator->last = add_input(generator, generator->type, axes);
  bool present[MOST_STATEMENTS];
  int final = 0;
  for (int i = 0; i < MOST_STATEMENTS; i++) {
    present[i] = choose(tape, 5) >= 3 + generator->is_sparse && !is_long;
    final = present[i] ? i : final;
  }
  for (int i = 0; i <= final; i++) {
    tape->track = TRACK_STATEMENTS + i;
    if (present[i] || i == final)
      add_statement(generator, i == final);
  }
  declare_sizes(generator);
  generator->has_gradient &= generator->last->kind == KIND_FLOAT;
  if (generator->has_gradient)
    add_changed_copies(generator);
  return generator;
}
