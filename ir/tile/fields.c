// The fields of each kind of statement, as the printer writes them and the parser reads them.
#include "ir/tile/text.h"

// clang-format off
#define FIELD(word, kind, member) {word, FIELD_##kind, offsetof(Statement, member)}
// What the machine passes decide for any statement that computes.
#define DECISIONS FIELD("repeats", FLAG, repeats), FIELD("scratch", TILE, scratch), FIELD("layout", LAYOUT, layout)
#define SELECTION FIELD("axes", AXES, select.axes), FIELD("along", AXIS, select.along), \
  FIELD("order", EXPR, select.order), FIELD("position", EXPR, select.position), \
  FIELD("condition", EXPR, select.condition), FIELD("wanted", EXPR, select.wanted), \
  FIELD("floats", FLAG, select.bits.is_float), FIELD("order_bits", COUNT, select.bits.order), \
  FIELD("position_bits", COUNT, select.bits.position), FIELD("capacity", COUNT, select.capacity)
#define FIELDS(...) (const StatementField[]){__VA_ARGS__, {0}}

static const StatementField *const fields[] = {
  [STATEMENT_BIND] = FIELDS(
    FIELD("index", INDEX, bind.index),
    FIELD("value", EXPR, bind.value)),
  [STATEMENT_ASSIGN] = FIELDS(
    FIELD("value", EXPR, assign.value),
    FIELD("lazy", FLAG, assign.is_lazy),
    FIELD("boxes", BOXES, assign.boxes),
    DECISIONS),
  [STATEMENT_REDUCE] = FIELDS(
    FIELD("by", REDUCER, reduce.reducer),
    FIELD("axes", AXES, reduce.axes),
    FIELD("term", EXPR, reduce.term),
    FIELD("accumulates", FLAG, reduce.accumulates),
    FIELD("deferred", FLAG, reduce.deferred),
    DECISIONS),
  [STATEMENT_JOIN] = FIELDS(
    FIELD("by", REDUCER, join.reducer),
    FIELD("axes", AXES, join.axes),
    DECISIONS),
  [STATEMENT_SCAN] = FIELDS(
    FIELD("by", REDUCER, scan.reducer),
    FIELD("axis", AXIS, scan.axis),
    FIELD("term", EXPR, scan.term),
    FIELD("factor", EXPR, scan.factor),
    FIELD("backward", FLAG, scan.backward),
    FIELD("carry", TILE, scan.carry),
    DECISIONS),
  [STATEMENT_SORT] = FIELDS(
    FIELD("also", TILE, second_target),
    FIELD("candidates", TILE, select.candidates),
    SELECTION,
    DECISIONS),
  [STATEMENT_SIEVE] = FIELDS(
    SELECTION,
    DECISIONS),
  [STATEMENT_COUNTING_SORT] = FIELDS(
    FIELD("also", TILE, second_target),
    FIELD("along", AXIS, counting_sort.along),
    FIELD("bins", COUNT, counting_sort.bins),
    FIELD("order", EXPR, counting_sort.order),
    FIELD("first", EXPR, counting_sort.results[0]),
    FIELD("second", EXPR, counting_sort.results[1]),
    DECISIONS),
  [STATEMENT_DOT] = FIELDS(
    FIELD("depth", AXIS, dot.depth),
    FIELD("left", EXPR, dot.operands[0]),
    FIELD("right", EXPR, dot.operands[1]),
    FIELD("used_rows", EXPR, dot.used_rows),
    FIELD("decay", EXPR, dot.decay),
    FIELD("weight", EXPR, dot.weight),
    FIELD("accumulates", FLAG, dot.accumulates),
    FIELD("suits_tensor_cores", FLAG, dot.suits_tensor_cores),
    FIELD("rows", AXES, dot.shape.rows),
    FIELD("columns", AXES, dot.shape.columns),
    FIELD("batch", AXES, dot.shape.batch),
    FIELD("run", COUNT, dot.shape.run),
    FIELD("unit", UNIT, dot.shape),
    DECISIONS),
  [STATEMENT_STORE] = FIELDS(
    FIELD("axes", AXES, store.axes),
    FIELD("value", EXPR, store.value),
    FIELD("destination", EXPR, store.destination),
    FIELD("condition", EXPR, store.condition),
    FIELD("adds", FLAG, store.adds),
    FIELD("keeps_largest", FLAG, store.keeps_largest),
    FIELD("saturates", FLAG, store.saturates),
    FIELD("deferred", FLAG, store.deferred),
    FIELD("tags", FLAG, store.has_tags),
    FIELD("by_lanes", FLAG, store.by_lanes),
    FIELD("short_sums", FLAG, store.has_short_sums),
    FIELD("private_sums", COUNT, store.private_sums),
    FIELD("fixed_subscripts", COUNT, store.fixed_subscripts),
    FIELD("box_buffers", COUNT, store.box_buffers),
    FIELD("boxes", BOXES, store.boxes),
    DECISIONS),
  [STATEMENT_LOOP] = FIELDS(
    FIELD("index", INDEX, loop.index),
    FIELD("first", EXPR, loop.first),
    FIELD("end", EXPR, loop.end),
    FIELD("serial", FLAG, loop.is_serial)),
  [STATEMENT_IF] = FIELDS(
    FIELD("condition", EXPR, branch.condition),
    FIELD("resumption", EXPR, branch.resumption)),
  [STATEMENT_TILES] = FIELDS(
    FIELD("index", INDEX, tiles.index),
    FIELD("count", EXPR, tiles.count)),
  [STATEMENT_COPY] = FIELDS(
    FIELD("ring", RING, copy.ring)),
  [STATEMENT_ACQUIRE] = FIELDS(
    FIELD("ring", RING, acquire.ring)),
  [STATEMENT_RELEASE] = FIELDS(
    FIELD("ring", RING, release.ring),
    FIELD("late", FLAG, release.is_late),
    FIELD("holds_current", FLAG, release.holds_current)),
  [STATEMENT_WAIT] = FIELDS(
    FIELD("in_flight", COUNT, wait.in_flight),
    FIELD("completes", TILES, wait.completed)),
};
// clang-format on

const StatementField *statement_fields(StatementKind kind) {
  static const StatementField none = {0};
  return (int)kind < COUNT_OF(fields) && fields[kind] ? fields[kind] : &none;
}
