// The search for a lower bound of a sum, on which all proofs rest.
//
// It picks the sum's innermost term, and cancels it against an inequality that is known to hold: a fact, or a
// lemma that follows from what the atom is. For example, with t < ceil(N / 8), l < 8 and N a multiple of 8:
//
//   N - 8t - l - 1  >=  N - 8t - 8          by l <= 7
//                   >=  N - 8 ceil(N / 8)   by t <= ceil(N / 8) - 1
//                   >=  0                   by 8 ceil(N / 8) <= N + 7, rounded down to a multiple of 8
//
// It tries each choice in turn, until it reaches its goal or has spent its effort.
#include "ir/expr/private.h"

enum { MAX_CHAIN = 14 };
#define NO_BOUND (-((Wide)1 << 100))

typedef struct {
  Context *context;
  const Facts *facts;
  const Sum *subject; // whose indices are known to have values
  int steps_left, length;
  const void *chain[MAX_CHAIN + 1]; // the fact used at each level, so that none is used in a circle
} ProofSearch;

// One level of the search.
typedef struct {
  ProofSearch *search;
  const Sum *sum;
  Term term;    // the one to cancel
  Expr *factor; // the innermost of its atom
  Wide goal, best;
} ProofLevel;

static Wide lower_bound(ProofSearch *search, const Sum *sum, Wide goal);

static Wide wide_ceil_divide(Wide a, Wide b) {
  return a / b + (a % b > 0);
}

static bool is_finished(const ProofLevel *level) {
  return level->best >= level->goal || level->search->steps_left <= 0;
}

static void improve(ProofLevel *level, Wide bound) {
  if (bound > level->best)
    level->best = bound;
}

// Starts `sum` as b - a - gap.
static void start_gap(const ProofSearch *search, Sum *sum, Expr *a, int64_t gap, Expr *b) {
  sum_start(sum, -gap);
  if (b)
    sum_add_exact(search->context, search->facts, sum, 1, b);
  if (a)
    sum_add_exact(search->context, search->facts, sum, -1, a);
}

static bool is_at_least(ProofSearch *search, Expr *e, int64_t least) {
  Sum sum;
  start_gap(search, &sum, NULL, least, e);
  return lower_bound(search, &sum, 0) >= 0;
}

// The bound that follows from cancelling the level's term against `known` >= 0.
static Wide bound_by(const ProofLevel *level, Sum *known) {
  Context *context = level->search->context;
  const Facts *facts = level->search->facts;
  for (int i = known->count; i-- > 0;) {
    Term own = known->terms[i];
    Expr *cofactor, *unused;
    if ((own.coefficient > 0) != (level->term.coefficient > 0) ||
        !atom_divide(context, level->term.atom, own.atom, &cofactor) ||
        (cofactor && !atom_divide(context, own.atom, level->factor, &unused)))
      continue;
    // A product that wraps is not the product of its factors.
    if (cofactor && (bounds_of(context, facts, cofactor).low < 0 ||
                     may_wrap(bounds_of(context, facts, level->term.atom))))
      continue;
    int64_t shared = common_divisor(own.coefficient, level->term.coefficient);
    int64_t scale = common_divisor(own.coefficient, 0) / shared,
            weight = common_divisor(level->term.coefficient, 0) / shared;
    sum_add_term(known, -floor_modulo(known->constant, sum_span(context, facts, known).step), NULL);
    Sum next;
    sum_start(&next, 0);
    sum_add_product(context, &next, (Term){scale, NULL}, level->sum);
    sum_add_product(context, &next, (Term){-weight, cofactor}, known);
    for (int k = 0; cofactor && k < next.count; k++)
      next.wrapped |=
          next.terms[k].atom->op == OP_MULTIPLY && may_wrap(bounds_of(context, facts, next.terms[k].atom));
    if (scale > (int64_t)1 << 30 || level->goal > (Wide)1 << 80 || level->goal < -((Wide)1 << 80))
      return NO_BOUND;
    Wide bound = lower_bound(level->search, &next, (level->goal - 1) * scale + 1);
    return bound <= NO_BOUND ? NO_BOUND : wide_ceil_divide(bound, scale);
  }
  return NO_BOUND;
}

static Wide bound_by_gap(const ProofLevel *level, Expr *a, int64_t gap, Expr *b) {
  Sum known;
  start_gap(level->search, &known, a, gap, b);
  return bound_by(level, &known);
}

// Tries a + gap <= b.
static void try_gap(ProofLevel *level, Expr *a, int64_t gap, Expr *b) {
  if (!is_finished(level))
    improve(level, bound_by_gap(level, a, gap, b));
}

// Tries what holds if the factor is `value`, or lies beyond it on the side that does no harm.
static Wide bound_by_value(const ProofLevel *level, Expr *value) {
  return level->term.coefficient > 0 ? bound_by_gap(level, value, 0, level->factor)
                                     : bound_by_gap(level, level->factor, 0, value);
}

static void try_value(ProofLevel *level, Expr *value) {
  if (!is_finished(level))
    improve(level, bound_by_value(level, value));
}

static void try_both_values(ProofLevel *level, Expr *a, Expr *b) {
  Wide first = is_finished(level) ? NO_BOUND : bound_by_value(level, a);
  if (first <= level->best)
    return;
  Wide second = bound_by_value(level, b);
  improve(level, first < second ? first : second);
}

// An extent that is clamped at 0 was not clamped if its index has a value.
static Expr *unclamped_extent(const Expr *index) {
  Expr *extent = index->symbol->extent;
  for (int side = 0; side < 2 && extent->op == OP_MAX; side++) {
    if (expr_is_integer(extent->operands[side], 0))
      return extent->operands[1 - side];
  }
  return extent;
}

static bool is_positive(const ProofLevel *level, Expr *divisor) {
  return proves_positive(level->search->context, level->search->facts, divisor, level->factor);
}

// Shows rest - a // b >= goal through a < b * (rest - goal + 1), for a and b that are not negative.
static void try_multiplying_out(ProofLevel *level, Expr *a, Expr *b) {
  ProofSearch *search = level->search;
  if (is_finished(level) || level->term.atom != level->factor || level->term.coefficient != -1 ||
      level->goal < INT32_MIN || level->goal > INT32_MAX)
    return;
  Sum rest = *level->sum, divisor, next;
  sum_add_term(&rest, 1, level->factor);
  sum_add_term(&rest, 1 - (int64_t)level->goal, NULL);
  start_gap(search, &divisor, NULL, 0, b);
  start_gap(search, &next, a, 1, NULL);
  for (int i = 0; i < rest.count; i++) {
    next.wrapped |= !rest.terms[i].atom->counts || !b->counts;
    sum_add_product(search->context, &next, rest.terms[i], &divisor);
  }
  sum_add_product(search->context, &next, (Term){rest.constant, NULL}, &divisor);
  if (!rest.wrapped && lower_bound(search, &next, 0) >= 0)
    improve(level, level->goal);
}

static void try_quotient(ProofLevel *level) {
  ProofSearch *search = level->search;
  Expr *quotient = level->factor, *a = quotient->operands[0], *b = quotient->operands[1];
  bool from_below = level->term.coefficient > 0, constant = b->op == OP_CONSTANT;
  if (constant ? b->integer <= 0 : !is_at_least(search, b, 0))
    return;
  if (!constant && !is_at_least(search, a, 0))
    return;
  Sum divisor, known;
  start_gap(search, &divisor, NULL, 0, b);
  if (from_below)
    start_gap(search, &known, a, 1, b); // a < b * quotient + b
  else
    start_gap(search, &known, NULL, 0, a); // b * quotient <= a
  sum_add_product(search->context, &known, (Term){from_below ? 1 : -1, quotient}, &divisor);
  if (constant || (quotient->counts && (!from_below || is_positive(level, b))))
    improve(level, bound_by(level, &known));
  if (constant)
    return;
  if (from_below) {
    try_gap(level, NULL, 0, quotient);
    return;
  }
  try_multiplying_out(level, a, b);
  try_value(level, a);
}

static void try_remainder(ProofLevel *level) {
  Expr *a = level->factor->operands[0], *b = level->factor->operands[1];
  if (level->term.coefficient > 0)
    return;
  if (b->op != OP_CONSTANT && is_positive(level, b))
    try_gap(level, level->factor, 1, b);
  if (!is_finished(level) && a->bounds.low >= 0 && b->bounds.low >= 0)
    try_value(level, a);
}

// As the steps of a bisection are. Each doubles the cases, and no chain reaches the first of them.
static bool is_long_choice(const Expr *select) {
  return expr_holds(select->operands[0], OP_READ) &&
         larger(select->operands[1]->depth, select->operands[2]->depth) > MAX_CHAIN;
}

static void try_lemmas(ProofLevel *level) {
  Expr *x = level->factor;
  bool from_below = level->term.coefficient > 0;
  if (x->depth > MAX_REASONING_DEPTH)
    return;
  if (expr_is_index(x) && !from_below && x->symbol->extent->op != OP_CONSTANT) {
    try_gap(level, x, 1, unclamped_extent(x));
    if (unclamped_extent(x) != x->symbol->extent)
      try_gap(level, x, 1, x->symbol->extent);
  } else if (x->op == OP_FLOOR_DIVIDE) {
    try_quotient(level);
  } else if (x->op == OP_MODULO) {
    try_remainder(level);
  } else if (x->op == (from_below ? OP_MAX : OP_MIN)) {
    try_value(level, x->operands[0]);
    try_value(level, x->operands[1]);
  } else if (x->op == OP_MAX || x->op == OP_MIN || (x->op == OP_SELECT && !is_long_choice(x))) {
    try_both_values(level, x->operands[x->count - 2], x->operands[x->count - 1]);
  }
}

static bool is_in_chain(const ProofSearch *search, const void *reason) {
  for (int i = 0; i < search->length; i++) {
    if (search->chain[i] == reason)
      return true;
  }
  return false;
}

static void try_facts(ProofLevel *level) {
  ProofSearch *search = level->search;
  if (!search->facts)
    return;
  // The latest facts are the most specific.
  for (int i = search->facts->inequalities.count; i-- > 0 && !is_finished(level);) {
    const Linear *fact = &search->facts->inequalities.items[i];
    bool relevant = false;
    EACH (term, fact->terms)
      relevant |=
          term->atom == level->term.atom || term->atom == level->factor || term->atom->op == OP_MULTIPLY;
    if (!relevant || is_in_chain(search, fact))
      continue;
    Sum known;
    sum_start(&known, fact->constant);
    EACH (term, fact->terms)
      sum_add_term(&known, term->coefficient, term->atom);
    search->chain[search->length - 1] = fact;
    improve(level, bound_by(level, &known));
    search->chain[search->length - 1] = NULL;
  }
}

// An index that has a value has an extent of at least 1.
static void try_extents(ProofLevel *level) {
  ProofSearch *search = level->search;
  for (int i = 0; i < search->subject->count && !level->factor->free.count; i++) {
    EACH (index, search->subject->terms[i].atom->free) {
      if (!expr_is_index(*index) || (*index)->symbol->extent->op == OP_CONSTANT ||
          is_in_chain(search, *index))
        continue;
      search->chain[search->length - 1] = *index;
      try_gap(level, NULL, 1, unclamped_extent(*index));
      search->chain[search->length - 1] = NULL;
    }
  }
}

static void try_constant_bounds(ProofLevel *level) {
  Context *context = level->search->context;
  Expr *subjects[] = {level->factor, level->term.atom};
  for (int i = 0; i < 1 + (level->factor != level->term.atom) && !is_finished(level); i++) {
    Bounds bounds = bounds_of(context, level->search->facts, subjects[i]);
    bool from_below = level->term.coefficient > 0;
    int64_t limit = from_below ? bounds.low : bounds.high;
    // A bound that says only "this is a size" leads to no proof.
    if (limit <= -SIZE_LIMIT / 2 || limit >= SIZE_LIMIT / 2)
      continue;
    Sum known;
    sum_start(&known, from_below ? -limit : limit);
    sum_add_term(&known, from_below ? 1 : -1, subjects[i]);
    improve(level, bound_by(level, &known));
  }
}

// What varies comes before sizes, and a node before those that it or its extent is made of.
static bool is_inside(const Expr *a, const Expr *b) {
  if ((a->free.count > 0) != (b->free.count > 0))
    return a->free.count > 0;
  return a->id > b->id;
}

static void choose_term(ProofLevel *level) {
  for (int i = 0; i < level->sum->count; i++) {
    Expr *factors[MAX_FACTORS];
    for (int k = atom_factors(level->sum->terms[i].atom, factors); k-- > 0;) {
      if (!level->factor || is_inside(factors[k], level->factor) || factors[k] == level->factor) {
        level->factor = factors[k];
        level->term = level->sum->terms[i];
      }
    }
  }
}

static Wide lower_bound(ProofSearch *search, const Sum *sum, Wide goal) {
  if (sum->too_large || sum->wrapped)
    return NO_BOUND;
  SumBounds span = sum_span(search->context, search->facts, sum);
  if (span.low >= goal || span.low == span.high || search->steps_left <= 0 || search->length == MAX_CHAIN)
    return span.low;
  search->steps_left--;
  // The sum moves in steps, so it is enough to pass the last value that is below the goal.
  Wide needed = sum->constant + (wide_ceil_divide(goal - sum->constant, span.step) - 1) * span.step + 1;
  ProofLevel level = {.search = search, .sum = sum, .goal = needed, .best = span.low};
  choose_term(&level);
  search->chain[search->length++] = NULL;
  try_lemmas(&level);
  try_facts(&level);
  try_constant_bounds(&level);
  try_extents(&level);
  search->length--;
  if (level.best <= NO_BOUND)
    return NO_BOUND;
  return sum->constant + wide_ceil_divide(level.best - sum->constant, span.step) * span.step;
}

Wide search_lower_bound(Context *context, const Facts *facts, const Sum *sum, Wide goal, Effort effort) {
  ProofSearch search = {.context = context, .facts = facts, .subject = sum, .steps_left = (int)effort};
  return lower_bound(&search, sum, goal);
}

bool proves_gap(Context *context, const Facts *facts, Expr *a, int64_t gap, Expr *b, Effort effort) {
  Sum sum;
  ProofSearch search = {.context = context, .facts = facts, .subject = &sum, .steps_left = (int)effort};
  start_gap(&search, &sum, a, gap, b);
  return sum_span(context, facts, &sum).high >= 0 && lower_bound(&search, &sum, 0) >= 0;
}

// Whether `multiple` is 0 whenever `e` is.
static bool vanishes_with(Context *context, const Facts *facts, Expr *multiple, Expr *e) {
  Sum whole, part;
  sum_start(&whole, 0);
  sum_start(&part, 0);
  sum_add(&whole, 1, multiple);
  sum_add(&part, 1, e);
  Expr *quotient;
  if (multiple == e ||
      (whole.count == 1 && part.count == 1 && !whole.constant && !part.constant && e->counts &&
       atom_divide(context, whole.terms[0].atom, part.terms[0].atom, &quotient)))
    return true;
  if (!facts || !multiple->counts || !e->counts || multiple->free.count || e->free.count)
    return false;
  Expr *divisor = e->op == OP_FLOOR_DIVIDE && e->operands[0] == multiple ? e->operands[1] : e;
  Expr *rest = find_binary(context, OP_MODULO, KIND_INTEGER, multiple, divisor);
  return rest && exprs_find(facts->truths,
                            find_binary(context, OP_EQUAL, KIND_BOOL, rest, expr_integer(context, 0))) >= 0;
}

bool proves_positive(Context *context, const Facts *facts, Expr *e, const Expr *witness) {
  int64_t low = bounds_of(context, facts, e).low;
  if (low > 0)
    return true;
  EACH (index, witness->free) {
    if (!expr_is_index(*index))
      continue;
    Expr *extent = (*index)->symbol->extent;
    if (unclamped_extent(*index) == e || (low == 0 && vanishes_with(context, facts, extent, e)))
      return true;
  }
  return false;
}
