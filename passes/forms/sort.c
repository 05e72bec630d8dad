// Finds more ranks than a kernel can hold, by a radix sort in memory. Each term gets an unsigned key, and
// each pass moves the terms, stably, into falling order of one digit of it, the lowest first:
//
//   counts[p, d]    how many terms of tile p have the digit d
//   so_far[p, d]    their sum over the tiles up to p
//   shift[p, d]     from where such a term lies in its sorted tile to where it goes
//   keys[shift[p, d] + r] = the r-th of tile p by its digit, so that neighbours are stored together
//
// A read past the end gives the key 0, and comes last among its equals, so a ragged tile needs no mask.
#include "passes/forms/forms.h"
#include "passes/machine/machine.h"
#include "passes/normal/terms.h"
#include "passes/tile/selections.h"

#include <math.h>

#define DIGIT_BITS 8
#define SHORTEST_TILE 1024
// A kernel sorts fewer ranks faster by itself.
#define FEW_RANKS 1024

// A term, as expressions of its place in a row.
typedef struct {
  Expr *key;
  // 2 * (its position + 1) + its sign, which the key of a zero lacks; 0 if the condition leaves it out. NULL
  // if the key tells all that is wanted.
  Expr *tag;
} SortedTerm;

typedef struct {
  const Setting *setting;
  Context *context;
  const Nest *nest;
  Expr *selection;
  Nests before;
  Exprs rows;
  Expr *tile, *inner, *rank; // a tile's number, a place in it, and one in its order
  Type float_type;           // that holds the orders, if they are floats
  int64_t lowest;            // else the least of them
  int bits;                  // of a key
  Type tag_type;
  Expr *guard; // what that needs of the sizes
} Sorter;

static Expr *number(const Sorter *sorter, int64_t value) {
  return expr_integer(sorter->context, value);
}

static Expr *with_constant(const Sorter *sorter, Op op, Expr *e, int64_t constant) {
  return expr_binary(sorter->context, op, e, number(sorter, constant));
}

static Expr *count_terms(const Sorter *sorter) {
  return selection_index(sorter->selection)->symbol->extent;
}

static bool sorts_floats(const Sorter *sorter) {
  return selection_order(sorter->selection)->kind == KIND_FLOAT;
}

// ---- Keys

static Type type_of_orders(const Setting *setting, const Expr *order) {
  while (order->op == OP_NEGATE || order->op == OP_ABS || order->op == OP_AS_WRITTEN)
    order = order->operands[0];
  Type type = float_type_of(order), widest = setting->program->float_type;
  return type_bits(type) < 16 ? TYPE_BF16 : type_bits(type) < type_bits(widest) ? type : widest;
}

static int bits_of_range(Range range) {
  return 64 - __builtin_clzll(((uint64_t)range.high - (uint64_t)range.low) | 1);
}

// Keys that sizes bound, as those of groups are, mostly need fewer passes than the largest sizes would.
static Range narrowed_range(Sorter *sorter, Expr *order, Range range) {
  enum { SPARE_KEYS = 16 };
  const Setting *setting = sorter->setting;
  Context *context = sorter->context;
  for (int bits = DIGIT_BITS; setting->may_bound && bits < bits_of_range(range) && bits < 32;
       bits += DIGIT_BITS) {
    Expr *guard = expr_bool(context, true);
    int64_t most = ((int64_t)1 << bits) - SPARE_KEYS;
    EACH (size, nodes_of_op(context, order, OP_SYMBOL))
      if ((*size)->symbol->role == SYMBOL_SIZE && typical_value(context, setting->typical, *size) <= most)
        guard = expr_and(context, guard, expr_at_most(context, *size, number(sorter, most)));
    Range narrow = range_of(context, facts_with(context, setting->memory->facts, guard), order);
    if (bits_of_range(narrow) <= bits) {
      sorter->guard = expr_and(context, sorter->guard, guard);
      return narrow;
    }
  }
  return range;
}

static void measure_keys(Sorter *sorter) {
  const Facts *facts = sorter->setting->memory->facts;
  Expr *order = selection_order(sorter->selection);
  sorter->tag_type =
      range_of(sorter->context, facts, count_terms(sorter)).high < 1 << 29 ? TYPE_I32 : TYPE_I64;
  if (sorts_floats(sorter)) {
    sorter->float_type = type_of_orders(sorter->setting, order);
    sorter->bits = type_bits(sorter->float_type);
    return;
  }
  Range range = narrowed_range(sorter, order, range_of(sorter->context, facts, order));
  sorter->lowest = range.low;
  sorter->bits = bits_of_range(range);
}

static Type key_type(const Sorter *sorter) {
  return sorter->bits <= 8    ? TYPE_U8
         : sorter->bits <= 16 ? TYPE_U16
         : sorter->bits <= 32 ? TYPE_U32
                              : TYPE_I64;
}

// The key of the float 0, and the bits below it.
static int64_t middle_key(const Sorter *sorter) {
  return (int64_t)((uint64_t)1 << (sorter->bits - 1));
}

static int64_t magnitude_mask(const Sorter *sorter) {
  return (int64_t)((uint64_t)middle_key(sorter) - 1);
}

// No float has the key 0. Without a tag, the negative ones lie one lower, which tells the two zeros apart.
static SortedTerm term_of_float(const Sorter *sorter, Expr *order, bool has_tag) {
  Context *context = sorter->context;
  Expr *raw = expr_bits(context, sorter->float_type, order);
  Expr *magnitude = with_constant(sorter, OP_BIT_AND, raw, magnitude_mask(sorter));
  Expr *sign =
      with_constant(sorter, OP_BIT_AND, with_constant(sorter, OP_SHIFT_RIGHT, raw, sorter->bits - 1), 1);
  Expr *below = with_constant(sorter, OP_BIT_XOR, magnitude, magnitude_mask(sorter));
  Expr *key = expr_select(context, with_constant(sorter, OP_EQUAL, sign, 0),
                          with_constant(sorter, OP_BIT_OR, magnitude, middle_key(sorter)),
                          with_constant(sorter, OP_ADD, below, has_tag));
  Expr *highest = number(sorter, middle_key(sorter) | magnitude_mask(sorter));
  return (SortedTerm){expr_select(context, expr_unary(context, OP_IS_NAN, order), highest, key), sign};
}

static SortedTerm first_term(const Sorter *sorter, bool has_tag) {
  Context *context = sorter->context;
  Expr *order = selection_order(sorter->selection), *index = selection_index(sorter->selection);
  Expr *counts = reduce_condition(sorter->selection), *zero = number(sorter, 0);
  SortedTerm term = sorts_floats(sorter)
                        ? term_of_float(sorter, order, has_tag)
                        : (SortedTerm){with_constant(sorter, OP_SUBTRACT, order, sorter->lowest), zero};
  Expr *tag = expr_add(
      context, with_constant(sorter, OP_MULTIPLY, with_constant(sorter, OP_ADD, index, 1), 2), term.tag);
  return (SortedTerm){expr_select(context, counts, term.key, zero),
                      has_tag ? expr_select(context, counts, tag, zero) : NULL};
}

static Expr *float_of_term(const Sorter *sorter, SortedTerm term) {
  Context *context = sorter->context;
  Expr *is_negative =
      with_constant(sorter, OP_EQUAL, with_constant(sorter, OP_BIT_AND, term.key, middle_key(sorter)), 0);
  Expr *below =
      with_constant(sorter, OP_BIT_XOR, with_constant(sorter, OP_SUBTRACT, term.key, term.tag != NULL), -1);
  Expr *magnitude = with_constant(sorter, OP_BIT_AND, expr_select(context, is_negative, below, term.key),
                                  magnitude_mask(sorter));
  if (term.tag)
    is_negative = with_constant(sorter, OP_EQUAL, with_constant(sorter, OP_BIT_AND, term.tag, 1), 1);
  Expr *sign = expr_select(context, is_negative, number(sorter, middle_key(sorter)), number(sorter, 0));
  return expr_from_bits(context, sorter->float_type, expr_binary(context, OP_BIT_OR, magnitude, sign));
}

// What one of the selections gives, where this is the term of its rank.
static Expr *result_of_term(const Sorter *sorter, const Expr *selection, SortedTerm term) {
  Context *context = sorter->context;
  Expr *value = selection_result(selection) != selection_order(selection)
                    ? expr_replace(context, selection_result(selection), selection_index(selection),
                                   with_constant(sorter, OP_SUBTRACT,
                                                 with_constant(sorter, OP_SHIFT_RIGHT, term.tag, 1), 1))
                : sorts_floats(sorter) ? float_of_term(sorter, term)
                                       : with_constant(sorter, OP_ADD, term.key, sorter->lowest);
  Expr *rank = selection_rank(selection), *exists = expr_less(context, rank, count_terms(sorter));
  if (!expr_is_true(reduce_condition(selection)))
    exists = with_constant(sorter, OP_NOT_EQUAL, term.tag ? term.tag : term.key, 0);
  return expr_select(context, exists, value, reducer_identity(context, REDUCE_RANKED, selection->kind));
}

// ---- Passes

static Expr *new_index(const Sorter *sorter, const char *name, Expr *extent) {
  return expr_index(sorter->context,
                    unused_name(sorter->context, nest_indices(sorter->context, sorter->nest), name), extent);
}

static Exprs rows_and(const Sorter *sorter, Expr *first, Expr *second) {
  Exprs indices = exprs_joined(sorter->context, sorter->rows, exprs_of(sorter->context, first));
  if (second)
    PUSH(sorter->context, indices, second);
  return indices;
}

static Write new_write(const Sorter *sorter, const char *word, Type type, Exprs indices, Expr *value) {
  const Write *like = sorter->nest->writes.items;
  const char *name =
      format_string(sorter->context, "%s.%s%d", like->tensor->name, word, sorter->before.count);
  return write_intermediate(sorter->context, name, type, indices, value, like->place);
}

static Nest *add_nest(Sorter *sorter, Write write) {
  PUSH(sorter->context, sorter->before, nest_of(sorter->context, write));
  LAST(sorter->before)->step = sorter->nest->step;
  return LAST(sorter->before);
}

// Stores the terms at `place`, for each point of `indices`. Returns them as they are read there.
static SortedTerm store_terms(Sorter *sorter, SortedTerm term, Exprs indices, Expr *place) {
  Context *context = sorter->context;
  Exprs axes = rows_and(sorter, selection_index(sorter->selection), NULL);
  Write keys = new_write(sorter, "keys", key_type(sorter), axes, term.key), tags = keys;
  if (term.tag)
    tags = new_write(sorter, "tags", sorter->tag_type, axes, term.tag);
  SortedTerm stored = {read_of_write(context, &keys), term.tag ? read_of_write(context, &tags) : NULL};
  keys.indices = tags.indices = indices;
  keys.subscripts = tags.subscripts = rows_and(sorter, place, NULL);
  Nest *nest = add_nest(sorter, keys);
  if (term.tag)
    PUSH(context, nest->writes, tags);
  return stored;
}

static Expr *running_sum(const Sorter *sorter, Expr *term, Expr *index, bool backward) {
  Context *context = sorter->context;
  Expr *carry = expr_symbol(context, (Symbol){.role = SYMBOL_CARRY, .name = "sum", .type = TYPE_I64});
  return expr_scan(context, expr_add(context, carry, term), number(sorter, 0), carry, index, backward);
}

// Returns a read of the shifts, at the index `bin`.
static Expr *find_shifts(Sorter *sorter, Expr *digit, Expr *bin) {
  Context *context = sorter->context;
  Exprs axes = rows_and(sorter, sorter->tile, bin);
  Write counting = new_write(sorter, "counts", TYPE_I32, axes, number(sorter, 1));
  Expr *counts = read_of_write(context, &counting);
  counting.indices = rows_and(sorter, sorter->tile, sorter->inner);
  counting.subscripts = rows_and(sorter, sorter->tile, digit);
  counting.adds = true;
  add_nest(sorter, counting);
  Write summing =
      new_write(sorter, "so_far", sorter->tag_type, axes, running_sum(sorter, counts, sorter->tile, false));
  Expr *so_far = read_of_write(context, add_nest(sorter, summing)->writes.items);
  Expr *last = with_constant(sorter, OP_SUBTRACT, sorter->tile->symbol->extent, 1);
  Expr *elsewhere = expr_subtract(context, expr_replace(context, so_far, sorter->tile, last), counts);
  Expr *shift = expr_add(context, expr_subtract(context, so_far, counts),
                         expr_subtract(context, running_sum(sorter, elsewhere, bin, true), elsewhere));
  return read_of_write(
      context, add_nest(sorter, new_write(sorter, "shifts", sorter->tag_type, axes, shift))->writes.items);
}

static Expr *in_tile(const Sorter *sorter, Expr *e) {
  Context *context = sorter->context;
  Expr *place =
      expr_add(context, expr_multiply(context, sorter->tile, sorter->inner->symbol->extent), sorter->inner);
  Expr *moved = expr_replace(context, e, selection_index(sorter->selection), place);
  return e->op == OP_READ
             ? moved
             : expr_select(context, expr_less(context, place, count_terms(sorter)), moved, number(sorter, 0));
}

// The terms of a tile that are sorted by `digit`; the cast tells the index algebra that every rank has one.
static Expr *sorted_in_tile(const Sorter *sorter, Expr *digit, Expr *e, Type type) {
  Context *context = sorter->context;
  return expr_cast(context, type,
                   expr_selection(context, sorter->inner, expr_bool(context, true), e, digit, sorter->rank));
}

static int count_key_passes(const Sorter *sorter) {
  return (int)ceil_divide(sorter->bits, DIGIT_BITS);
}

// After the passes of the key, one more may put the terms that the condition leaves out last.
static Expr *digit_of(const Sorter *sorter, SortedTerm term, int pass) {
  int bits = (int)ceil_divide(sorter->bits, count_key_passes(sorter));
  if (pass == count_key_passes(sorter))
    return expr_widen(sorter->context, KIND_INTEGER, with_constant(sorter, OP_NOT_EQUAL, term.tag, 0));
  return with_constant(sorter, OP_BIT_AND,
                       with_constant(sorter, OP_SHIFT_RIGHT, term.key, (int64_t)pass * bits),
                       (1 << bits) - 1);
}

// Returns the term of each tile and rank, and where it goes.
static SortedTerm plan_pass(Sorter *sorter, SortedTerm term, int pass, Expr **place) {
  Context *context = sorter->context;
  term = (SortedTerm){in_tile(sorter, term.key), term.tag ? in_tile(sorter, term.tag) : NULL};
  Expr *digit = digit_of(sorter, term, pass),
       *bin = new_index(sorter, "digit", number(sorter, digit->bounds.high + 1));
  Expr *shifts = find_shifts(sorter, digit, bin);
  SortedTerm sorted = {sorted_in_tile(sorter, digit, term.key, key_type(sorter)),
                       term.tag ? sorted_in_tile(sorter, digit, term.tag, sorter->tag_type) : NULL};
  *place =
      expr_add(context, expr_replace(context, shifts, bin, digit_of(sorter, sorted, pass)), sorter->rank);
  return sorted;
}

// ---- The nest

static Nest *with_results(const Sorter *sorter, Exprs selections, SortedTerm term) {
  Exprs results = {0};
  EACH (selection, selections)
    PUSH(sorter->context, results,
         simplify(sorter->context, sorter->setting->memory->facts, result_of_term(sorter, *selection, term)));
  return nest_exchange(sorter->context, sorter->nest, selections, results);
}

// Whether the nest does something to each rank by itself, so that the last pass can.
static bool is_pointwise(const Sorter *sorter, Exprs selections) {
  Context *context = sorter->context;
  Expr *rank = selection_rank(sorter->selection);
  Exprs points = rows_and(sorter, rank, NULL), unknowns = {0};
  // With a constant in their place, a scan of the results might fold away.
  EACH (selection, selections)
    PUSH(context, unknowns,
         expr_symbol(context, (Symbol){.role = SYMBOL_CARRY,
                                       .name = "result",
                                       .type = program_type(sorter->setting->program, (*selection)->kind)}));
  const Nest *rest = nest_exchange(context, sorter->nest, selections, unknowns);
  EACH (write, rest->writes) {
    if (write->indices.count != points.count || !exprs_within(points, write->indices) || write->adds ||
        type_is_packed(write->tensor->type))
      return false;
    EACH (root, write_roots(context, write))
      if (expr_holds(*root, OP_REDUCE) || expr_holds(*root, OP_SCAN))
        return false;
  }
  return proves(context, sorter->setting->memory->facts,
                expr_at_most(context, rank->symbol->extent, count_terms(sorter)));
}

static Nest *in_last_pass(const Sorter *sorter, Exprs selections, SortedTerm term, Expr *place) {
  Context *context = sorter->context;
  Expr *rank = selection_rank(sorter->selection);
  Nest *nest = nest_substitute(context, with_results(sorter, selections, term), exprs_of(context, rank),
                               exprs_of(context, place));
  EACH (write, nest->writes) {
    write->indices = rows_and(sorter, sorter->tile, sorter->rank);
    write->condition = expr_and(context, write->condition, expr_less(context, place, rank->symbol->extent));
  }
  return nest;
}

static void lay_out_tiles(Sorter *sorter, bool has_tag) {
  Context *context = sorter->context;
  int64_t terms = smaller(typical_length(sorter->setting, selection_index(sorter->selection)), 1 << 20);
  // Longer tiles store longer runs, and fill more of their sectors. That is worth some padding, but not the
  // second block of a multiprocessor.
  int64_t length = most_counted(sorter->setting->target);
  int bits = (int)larger(type_bits(key_type(sorter)), 32) + (has_tag ? type_bits(sorter->tag_type) : 0);
  while (length > SHORTEST_TILE && (2 * round_up(terms, length) > 3 * terms ||
                                    counting_bytes((int)length, bits, (int)length / TERMS_OF_A_WARP) >
                                        shared_budget(sorter->setting->target, 2)))
    length /= 2;
  Expr *size = number(sorter, length);
  sorter->rows = exprs_without(
      context, exprs_without(context, sorter->selection->free, selection_rank(sorter->selection)),
      sorter->nest->step);
  sorter->tile = new_index(sorter, "tile", expr_ceil_divide(context, count_terms(sorter), size));
  sorter->inner = new_index(sorter, "term", size);
  sorter->rank = new_index(sorter, "place", size);
}

// Returns what is left of the nest, without this selection and those that are found together with it.
static const Nest *sort_in_memory(Sorter *sorter) {
  Context *context = sorter->context;
  Expr *index = selection_index(sorter->selection), *place = NULL;
  Exprs selections = selections_together(context, nest_nodes(context, sorter->nest), sorter->selection);
  bool sifts = !sorts_floats(sorter) && !expr_is_true(reduce_condition(sorter->selection)), has_tag = sifts;
  EACH (selection, selections)
    has_tag |= selection_result(*selection) != selection_order(*selection);
  measure_keys(sorter);
  lay_out_tiles(sorter, has_tag);
  SortedTerm term = first_term(sorter, has_tag);
  // A pass takes each key twice, which only a sum might not give alike.
  if (expr_holds(term.key, OP_REDUCE))
    term = store_terms(sorter, term, rows_and(sorter, index, NULL), index);
  for (int pass = 0, passes = count_key_passes(sorter) + sifts; pass < passes; pass++) {
    term = plan_pass(sorter, term, pass, &place);
    if (pass + 1 == passes && is_pointwise(sorter, selections))
      return in_last_pass(sorter, selections, term, place);
    term = store_terms(sorter, term, rows_and(sorter, sorter->tile, sorter->rank), place);
  }
  Expr *rank = selection_rank(sorter->selection);
  return with_results(sorter, selections,
                      (SortedTerm){expr_replace(context, term.key, index, rank),
                                   has_tag ? expr_replace(context, term.tag, index, rank) : NULL});
}

// The innermost that has many ranks, or may have.
static Expr *selection_to_sort(const FormRequest *request, const Nest *nest) {
  const Setting *setting = request->setting;
  EACH (node, nest_nodes(setting->context, nest)) {
    if (!is_selection(*node) || counted_bins(setting, *node) || expr_uses_carry(*node) ||
        (*node)->free.count >= MAX_RANK)
      continue;
    Expr *rank = selection_rank(*node);
    if (request->is_asked || isinf(request->us) || typical_length(setting, rank) > FEW_RANKS)
      return *node;
  }
  return NULL;
}

void sort_form(const FormRequest *request, const Formed *from, FormedList *list) {
  const Setting *setting = request->setting;
  if (setting->is_helper)
    return;
  const Nest *nest = from->kernels.nest;
  Nests before = nests_joined(setting->context, from->kernels.before, (Nests){0});
  Expr *guard = expr_bool(setting->context, true);
  for (Expr *selection = NULL; (selection = selection_to_sort(request, nest));) {
    Sorter sorter = {setting, setting->context, nest, selection, .before = before, .guard = guard};
    nest = sort_in_memory(&sorter);
    before = sorter.before;
    guard = sorter.guard;
  }
  Formed *formed = nest != from->kernels.nest ? add_formed(setting, list, from, nest) : NULL;
  if (formed) {
    formed->kernels.before = before;
    formed->kernels.guard = guard;
  }
}
