// The types in which a contraction holds its sides and its sums. Narrow ones may cost precision, never range.
#include "ir/tile/tile.h"
#include "passes/normal/domain.h"
#include "passes/normal/narrow.h"
#include "passes/normal/range.h"
#include "passes/normal/terms.h"
#include "passes/tile/contraction.h"

// The tensor cores keep 14 bits of a sum of f8 products, and cut the rest off. Over this many terms that
// costs less than a thousandth.
#define F8_RUN 128
// No tile is deeper, and 32 bits hold the sum of so many products of any two bytes.
#define WHOLE_TILE_RUN 32768

// The narrowest type that holds the value exactly, as far as its form shows.
static Type exact_type(const Program *program, const Expr *e) {
  while (e->op == OP_TO_FLOAT || e->op == OP_TO_INTEGER || (e->op == OP_SELECT && is_zero(e->operands[2])))
    e = e->operands[e->op == OP_SELECT];
  if (e->op == OP_READ)
    return e->tensor->type;
  if (e->op == OP_CAST || e->op == OP_FROM_BITS)
    return e->type;
  if (e->kind == KIND_INTEGER && e->bounds.low >= INT8_MIN && e->bounds.high <= INT8_MAX)
    return TYPE_I8;
  return program_type(program, e->kind);
}

static int64_t largest_magnitude(const Expr *byte) {
  return larger(larger(-larger(byte->bounds.low, INT8_MIN), smaller(byte->bounds.high, UINT8_MAX)), 1);
}

static Expr *count_terms(Context *context, const Expr *reduction) {
  return domain_count(context, NULL, (Domain){reduce_indices(reduction), expr_bool(context, true)});
}

// Sums stay in the tensor cores' 32 bits where the sizes show that they fit, or a guard can.
static bool choose_bytes(const Setting *setting, Expr *reduction, Contraction *c) {
  Context *context = setting->context;
  if (type_bits(c->types[0]) > 8 || type_bits(c->types[1]) > 8)
    return false;
  for (int side = 0; side < 2; side++)
    c->types[side] = c->types[side] == TYPE_U8 ? TYPE_U8 : TYPE_I8;
  Expr *terms = count_terms(context, reduction);
  int64_t most = INT32_MAX / (largest_magnitude(c->sides[0]) * largest_magnitude(c->sides[1]));
  Expr *fits = expr_at_most(context, terms, expr_integer(context, most));
  bool is_proved = proves(context, setting->memory->facts, fits);
  if (!is_proved && setting->may_bound && typical_value(context, setting->typical, terms) <= most)
    c->guard = fits;
  if (is_proved || c->guard)
    c->sum_type = TYPE_I32;
  else
    c->run = WHOLE_TILE_RUN;
  return true;
}

static bool is_fp8(Type type) {
  return type_kind(type) == KIND_FLOAT && type_bits(type) == 8 && type_info(type)->dot;
}

static bool is_computed(const Expr *side) {
  return side->op != OP_READ && side->op != OP_CAST;
}

// Whether both sides may be rounded to the precision of a 16-bit type.
static bool may_round(const Setting *setting, const Contraction *c, Type half) {
  for (int side = 0; side < 2; side++)
    if (c->types[side] != half && type_bits(c->types[side]) > 8 &&
        !(is_computed(c->sides[side]) && has_precision_of(half, c->sides[side])) &&
        narrow_type(setting->context, setting->program, c->sides[side]) != half)
      return false;
  return true;
}

// Scaling drops what is far smaller than the largest value of a row. In a steep side such values still count
// if the other side makes up for them, or if a condition leaves the large ones out.
static bool may_scale(Context *context, Expr *reduction, const Contraction *c, int side) {
  return !have_common_index(steep_indices(context, c->sides[side]), reduce_indices(reduction)) ||
         (fits_f16(context, c->sides[!side]) &&
          exprs_within(reduce_condition(reduction)->free, c->sides[side]->free));
}

// tf32 has the precision of f16 and the range of f32, at half the speed.
static Type choose_f16_or_tf32(Context *context, Expr *reduction, Contraction *c) {
  Contraction halved = *c;
  for (int side = 0; side < 2; side++) {
    halved.peaks[side] = peak_of_one(context, c->sides[side], reduce_indices(reduction));
    halved.is_scaled[side] = !halved.peaks[side] && !fits_f16(context, c->sides[side]);
    if (halved.is_scaled[side] && !may_scale(context, reduction, c, side))
      return TYPE_F32;
  }
  *c = halved;
  return TYPE_F16;
}

// The tensor cores cut their 32-bit sums toward zero, which loses up to 6e-9 of a sum for each term. Beyond
// these lengths that is more than one rounding of an operand. Ordinary f32 units owe more precision. Ranges
// that data gives are taken to be short.
static bool is_long_sum(const Setting *setting, Expr *reduction, const Contraction *c) {
  Context *context = setting->context;
  int64_t most = !c->suits_tensor_cores ? 1 << 14 : c->types[0] == TYPE_BF16 ? 1 << 19 : 1 << 17;
  return typical_value(context, setting->typical, count_terms(context, reduction)) > most &&
         !expr_holds(reduce_condition(reduction), OP_READ);
}

static bool choose_floats(const Setting *setting, Expr *reduction, Contraction *c) {
  const Program *program = setting->program;
  if (program->float_type != TYPE_F32)
    return false;
  if (setting->target->fp8 && is_fp8(c->types[0]) && is_fp8(c->types[1]) &&
      program->precision != PRECISION_EXACT) {
    c->run = F8_RUN;
    return true;
  }
  if (may_round(setting, c, TYPE_BF16))
    c->types[0] = c->types[1] = TYPE_BF16;
  else if (may_round(setting, c, TYPE_F16))
    c->types[0] = c->types[1] = choose_f16_or_tf32(setting->context, reduction, c);
  else if (program->precision == PRECISION_TF32)
    c->types[0] = c->types[1] = TYPE_F32;
  else
    return false;
  return true;
}

void choose_dot_types(const Setting *setting, Expr *reduction, Contraction *c) {
  bool is_float = c->sides[0]->kind == KIND_FLOAT;
  c->sum_type = is_float ? setting->program->float_type : TYPE_I64;
  for (int side = 0; side < 2; side++)
    c->types[side] = exact_type(setting->program, c->sides[side]);
  c->suits_tensor_cores = (setting->target->wgmma || setting->target->mma) &&
                          (is_float ? choose_floats : choose_bytes)(setting, reduction, c);
  for (int side = 0; side < 2 && !c->suits_tensor_cores; side++)
    if (type_kind(c->types[side]) != c->sides[side]->kind || type_is_packed(c->types[side]))
      c->types[side] = c->sum_type;
  if (!c->run && c->sum_type == TYPE_F32 && is_long_sum(setting, reduction, c))
    c->run = WHOLE_TILE_RUN;
}

int promoted_run(const Contraction *c, int depth, bool is_looped) {
  // The scales change from step to step.
  if (is_looped && (c->is_scaled[0] || c->is_scaled[1]))
    return c->run ? c->run : WHOLE_TILE_RUN;
  return is_looped || depth > c->run || c->sum_type == TYPE_I64 ? c->run : 0;
}
