#include "ir/loop/tsl.h"

#include "ir/expr/lookup.h"
#include "ir/expr/ops.h"
#include "ir/expr/selection.h"
#include "ir/index/algebra.h"
#include "ir/loop/recurrence.h"
#include "ir/loop/updates.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// A part with more nodes than this that is used twice becomes a function.
enum { MOST_REPEATED = 24, LINE_WIDTH = 110, F32_DIGITS = 9, TABLE_LINE = 8 };

typedef struct {
  int uses, size;
  bool is_read_plainly; // with no fallback
  bool gives_extent;    // of an index: some read gives it its extent
  bool has_other_axis;  // of an index: it stands alone on an axis of another size
  bool is_value;        // of an index: it is used for more than to run over leading axes
  const char *function;
  const char *table; // of a lookup: the name of its table
} Note;

typedef struct {
  const Expr *index;
  const char *name;
} NamedIndex;

typedef struct {
  Context *context;
  Text *text;
  const Program *program;
  VECTOR(const char *) values; // the names that an index may not have
  VECTOR(NamedIndex) scope;
  Table notes;           // of the definition being written
  Definitions unwritten; // that one, and the later members of its recurrence
  Table tenants;
  int functions;
  Expr *leading_size;      // the axis that stands for `...`, or NULL
  bool names_leading_size; // the text needs its name
} TslWriter;

static void write_expr(TslWriter *writer, Expr *e, Precedence least);

static void put(TslWriter *writer, const char *string) {
  text_append(writer->text, string, strlen(string));
}

static bool is_taken(const TslWriter *writer, const char *name) {
  EACH (value, writer->values) {
    if (!strcmp(*value, name))
      return true;
  }
  EACH (named, writer->scope) {
    if (!strcmp(named->name, name))
      return true;
  }
  return false;
}

static Note *note_of(TslWriter *writer, const Expr *e) {
  Note *note = table_get(&writer->notes, e);
  if (!note) {
    note = NEW(writer->context, Note);
    table_set(writer->context, &writer->notes, e, note);
  }
  return note;
}

static bool has_fallback(Context *context, const Expr *e) {
  const Expr *read = e->op == OP_SELECT ? e->operands[1] : NULL;
  return read && read->op == OP_READ &&
         e->operands[0] == read_in_range(context, read->tensor, read->operands);
}

// Whether its first axis is written `...`. That is right for any axis of that size.
static bool leads(const TslWriter *writer, const Tensor *tensor) {
  const Tenancy *tenancy = table_get(&writer->tenants, tensor);
  tensor = tenancy ? tenancy->memory : tensor;
  return tensor->shape.count && tensor->shape.items[0] == writer->leading_size &&
         (tensor->leading_axes || tensor->role == TENSOR_INTERMEDIATE);
}

static void find_index_values(TslWriter *writer, Expr *e) {
  for (int i = 0; i < e->count; i++) {
    bool is_binder = e->op == OP_REDUCE && exprs_find(reduce_indices(e), e->operands[i]) >= 0 &&
                     e->operands[i] != reduce_term(e);
    note_of(writer, e->operands[i])->is_value |=
        !is_binder && !(e->op == OP_READ && !i && leads(writer, e->tensor));
  }
}

// Counts uses and finds which extents go without saying. Operands come before their users in `nodes`.
static void survey(TslWriter *writer, const Definition *definition, Exprs nodes) {
  EACH (root, definition_roots(writer->context, definition))
    note_of(writer, *root)->is_read_plainly = note_of(writer, *root)->is_value = true;
  EACH (node, nodes) {
    find_index_values(writer, *node);
    Note *note = note_of(writer, *node);
    bool falls_back = has_fallback(writer->context, *node);
    note->size = 1;
    for (int i = 0; i < (*node)->count; i++) {
      Note *operand = note_of(writer, (*node)->operands[i]);
      operand->uses++;
      operand->is_read_plainly |= !falls_back || i != 1;
      if ((*node)->op != OP_READ || (*node)->operands[i]->count)
        note->size = (int)smaller(note->size + operand->size, MOST_REPEATED + 1);
    }
  }
  EACH (node, nodes) {
    const Expr *e = *node;
    if (e->op == OP_LOOKUP)
      note_of(writer, e->operands[0])->has_other_axis = true;
    for (int axis = 0; e->op == OP_READ && member_read(writer->unwritten, e) < 0 && axis < e->count; axis++) {
      if (!expr_is_index(e->operands[axis]))
        continue;
      Note *index = note_of(writer, e->operands[axis]);
      index->has_other_axis |= e->operands[axis]->symbol->extent != e->tensor->shape.items[axis];
      index->gives_extent |= note_of(writer, e)->is_read_plainly;
    }
  }
}

static const char *enter_index(TslWriter *writer, const Expr *index) {
  const char *own = index->symbol->name ? index->symbol->name : "i";
  const char *stem = format_string(writer->context, "%.*s", (int)strcspn(own, "'"), own), *name = stem;
  for (int number = 2; is_taken(writer, name); number++)
    name = format_string(writer->context, "%s%d", stem, number);
  PUSH(writer->context, writer->scope, (NamedIndex){index, name});
  return name;
}

static void write_leading_binder(TslWriter *writer, const Expr *index) {
  put(writer, "...");
  if (note_of(writer, index)->is_value || is_taken(writer, "..."))
    put(writer, enter_index(writer, index));
  else
    PUSH(writer->context, writer->scope, (NamedIndex){index, "..."});
}

static void write_binders(TslWriter *writer, Exprs indices, bool may_lead, bool extents_are_declared,
                          const char *joint) {
  EACH (index, indices) {
    bool has_leading_size = (*index)->symbol->extent == writer->leading_size;
    if (may_lead && has_leading_size && index == indices.items) {
      write_leading_binder(writer, *index);
      continue;
    }
    text_print(writer->text, "%s%s", index == indices.items ? "" : joint, enter_index(writer, *index));
    const Note *note = note_of(writer, *index);
    if (!has_leading_size && !note->has_other_axis && (note->gives_extent || extents_are_declared))
      continue;
    put(writer, " < ");
    write_expr(writer, (*index)->symbol->extent, PRECEDENCE_SUM);
  }
}

static void write_list(TslWriter *writer, const char *open, Expr *const *items, int count,
                       const char *close) {
  bool is_short = true;
  for (int i = 0; i < count; i++)
    is_short &= expr_is_index(items[i]);
  put(writer, open);
  for (int i = 0; i < count; i++) {
    put(writer, i == 0 ? "" : is_short ? "," : ", ");
    write_expr(writer, items[i], PRECEDENCE_NONE);
  }
  put(writer, close);
}

static const char *float_text(TslWriter *writer, double value, Type type) {
  Context *context = writer->context;
  if (!isfinite(value) && is_taken(writer, isnan(value) ? "nan" : "inf"))
    return isnan(value) ? "(0 / 0)" : value < 0 ? "(-1 / 0)" : "(1 / 0)";
  for (int digits = 1; isfinite(value) && type != TYPE_F64 && digits <= F32_DIGITS; digits++) {
    char *end = NULL;
    double shorter = parse_float(context, format_string(context, "%.*e", digits - 1, value), &end);
    if (round_to_type(TYPE_F32, shorter) == round_to_type(TYPE_F32, value))
      return format_float(context, shorter);
  }
  return format_float(context, value);
}

static const char *constant_text(TslWriter *writer, const Expr *e, Type float_type) {
  if (e->kind == KIND_FLOAT)
    return float_text(writer, e->real, float_type);
  if (e->kind == KIND_BOOL)
    return e->integer ? "true" : "false";
  return e->integer == INT64_MIN ? "0x8000000000000000"
                                 : format_string(writer->context, "%" PRId64, e->integer);
}

static bool is_linear_sum(const Expr *e) {
  return e->kind == KIND_INTEGER && (e->op == OP_ADD || e->op == OP_MULTIPLY) && !e->is_atom;
}

static void write_term(TslWriter *writer, Term term, bool is_first) {
  bool subtracts = term.coefficient < 0 && term.coefficient != INT64_MIN;
  Expr *factor = expr_integer(writer->context, subtracts ? -term.coefficient : term.coefficient);
  put(writer, is_first ? (subtracts ? "-" : "") : subtracts ? " - " : " + ");
  if (!term.atom || factor->integer != 1)
    text_print(writer->text, "%s%s", constant_text(writer, factor, TYPE_F64), term.atom ? " * " : "");
  bool stands_alone = factor->integer == 1 && !(is_first && subtracts);
  if (term.atom)
    write_expr(writer, term.atom,
               stands_alone || term.atom->op == OP_MULTIPLY ? PRECEDENCE_PRODUCT : PRECEDENCE_UNARY);
}

// What is added comes before what is taken away. Returns false for a product that is one atom.
static bool write_linear(TslWriter *writer, Expr *e) {
  Linear form = linear_form(writer->context, e);
  if (form.terms.count == 1 && form.terms.items[0].atom == e)
    return false;
  bool is_first = true;
  for (int negative = 0; negative < 2; negative++) {
    for (int i = 0; i <= form.terms.count; i++) {
      Term term = i < form.terms.count ? form.terms.items[i] : (Term){form.constant, NULL};
      if (term.coefficient && (term.coefficient < 0) == negative) {
        write_term(writer, term, is_first);
        is_first = false;
      }
    }
  }
  return true;
}

// An integer needs no word to become a float where the operation, or the operand beside it, makes it one.
static Expr *as_written(Expr *e, int position) {
  Expr *operand = e->operands[position];
  if (operand->op != OP_TO_FLOAT)
    return operand;
  bool has_float_beside = e->count > 1 && e->operands[e->count - 1]->op != e->operands[e->count - 2]->op;
  if (!has_float_beside && (op_info(e->op)->least != KIND_FLOAT || e->op == OP_POWER))
    return operand;
  operand = operand->operands[0];
  return operand->op == OP_TO_INTEGER ? operand->operands[0] : operand;
}

// Where order is free, chains lean left and constants stand right.
static bool starts_with_second(const Expr *e) {
  const Expr *left = e->operands[0], *right = e->operands[1];
  const OpInfo *info = op_info(e->op);
  return info->commutes &&
         (left->op == OP_CONSTANT || (right->op == e->op && left->op != e->op && !info->gives_bool));
}

static bool ends_with_reduction(Expr *e) {
  while (e->count == 2 && op_info(e->op)->sign)
    e = as_written(e, !starts_with_second(e));
  return e->op == OP_REDUCE || positioned_selection(e);
}

static void write_operator(TslWriter *writer, Expr *e) {
  const OpInfo *info = op_info(e->op);
  Precedence own = info->precedence, tighter = (Precedence)(own + 1);
  if (e->count == 1) {
    put(writer, e->op == OP_NOT ? "not " : info->sign);
    write_expr(writer, as_written(e, 0), tighter);
    return;
  }
  int first = starts_with_second(e);
  Expr *left = as_written(e, first), *right = as_written(e, 1 - first);
  if (own >= PRECEDENCE_COMPARISON && own <= PRECEDENCE_SHIFT && ends_with_reduction(left))
    write_expr(writer, left, PRECEDENCE_PRIMARY);
  else
    write_expr(writer, left, own == PRECEDENCE_COMPARISON || own == PRECEDENCE_POWER ? tighter : own);
  text_print(writer->text, " %s ", info->sign);
  write_expr(writer, right, tighter);
}

// Whether only * and / would be written outside parentheses.
static bool is_bare_product(const Expr *e) {
  if (e->op == OP_FLOOR_DIVIDE || e->op == OP_MODULO || (e->kind == KIND_INTEGER && e->op == OP_MULTIPLY))
    return false;
  if (e->op == OP_TO_FLOAT)
    return is_bare_product(e->operands[0]);
  if (e->op != OP_MULTIPLY && e->op != OP_DIVIDE)
    return true;
  return is_bare_product(e->operands[starts_with_second(e)]);
}

// What follows the reducer's name and its rank.
static void write_terms(TslWriter *writer, Expr *e, Expr *term) {
  int outer = writer->scope.count;
  put(writer, "[");
  write_binders(writer, reduce_indices(e), true, false, ", ");
  if (!expr_is_true(reduce_condition(e))) {
    put(writer, " if ");
    write_expr(writer, reduce_condition(e), PRECEDENCE_NONE);
  }
  put(writer, "] ");
  term = term->op == OP_TO_INTEGER ? term->operands[0] : term;
  bool takes_product = (e->reducer == REDUCE_SUM || e->reducer == REDUCE_MEAN) && is_bare_product(term);
  write_expr(writer, term, takes_product ? PRECEDENCE_PRODUCT : PRECEDENCE_POWER);
  writer->scope.count = outer;
}

static void write_selection(TslWriter *writer, Expr *e, Reducer reducer) {
  Expr *rank = selection_rank(e);
  put(writer, reducer_name(reducer));
  write_list(writer, "(", &rank, 1, ")");
  write_terms(writer, e, selection_order(e));
}

static void write_reduction(TslWriter *writer, Expr *e) {
  if (is_selection(e) && selection_result(e) != selection_order(e)) {
    Expr *position = selection_position(writer->context, e, selection_rank(e));
    write_expr(writer, selection_at(writer->context, e, position), PRECEDENCE_SUM);
  } else if (is_selection(e)) {
    write_selection(writer, e, REDUCE_MAX);
  } else {
    bool is_logical = e->kind == KIND_BOOL && (e->reducer == REDUCE_MAX || e->reducer == REDUCE_MIN);
    put(writer, reducer_name(!is_logical ? e->reducer : e->reducer == REDUCE_MAX ? REDUCE_ANY : REDUCE_ALL));
    write_terms(writer, e, reduce_term(e));
  }
}

static const char *symbol_name(TslWriter *writer, const Expr *e) {
  for (int i = writer->scope.count - 1; i >= 0; i--)
    if (writer->scope.items[i].index == e)
      return writer->scope.items[i].name;
  writer->names_leading_size |= e == writer->leading_size;
  return e->symbol->name;
}

// The brackets of a tensor that has leading axes. `first` follows the `...`, unless it is NULL.
static void write_led_list(TslWriter *writer, Expr *first, Expr *const *items, int count) {
  bool is_word = !first || first->op == OP_SYMBOL || (first->op == OP_CONSTANT && first->integer >= 0);
  put(writer, is_word ? "[..." : "[...(");
  if (first && !(expr_is_index(first) && !strcmp(symbol_name(writer, first), "...")))
    write_expr(writer, first, PRECEDENCE_NONE);
  put(writer, is_word ? "" : ")");
  write_list(writer, count > 1 ? ", " : "", items + 1, count - 1, "]");
}

// The versions of an updated input all go by its name.
static const char *tensor_text(const TslWriter *writer, const Tensor *tensor) {
  const Tenancy *tenancy = table_get(&writer->tenants, tensor);
  return tenancy ? tenancy->memory->name : tensor->name;
}

static void write_read(TslWriter *writer, const Expr *read) {
  put(writer, tensor_text(writer, read->tensor));
  if (leads(writer, read->tensor))
    write_led_list(writer, read->operands[0], read->operands, read->count);
  else if (read->count)
    write_list(writer, "[", read->operands, read->count, "]");
}

static void write_call(TslWriter *writer, Expr *e, const char *name) {
  Expr **operands = NEW_ARRAY(writer->context, Expr *, e->count);
  for (int i = 0; i < e->count; i++)
    operands[i] = as_written(e, i);
  put(writer, name);
  write_list(writer, "(", operands, e->count, ")");
}

static void write_body(TslWriter *writer, Expr *e) {
  if (is_linear_sum(e) && write_linear(writer, e))
    return;
  switch (e->op) {
  case OP_CONSTANT: put(writer, constant_text(writer, e, writer->program->float_type)); break;
  case OP_SYMBOL: put(writer, symbol_name(writer, e)); break;
  case OP_READ: write_read(writer, e); break;
  case OP_REDUCE: write_reduction(writer, e); break;
  case OP_CAST:
    write_list(writer, format_string(writer->context, "%s(", type_name(e->type)), e->operands, 1, ")");
    break;
  case OP_BITS:
    write_list(writer, format_string(writer->context, "bits(%s(", type_name(e->type)), e->operands, 1, "))");
    break;
  case OP_FROM_BITS:
    write_list(writer, format_string(writer->context, "from_bits(%s, ", type_name(e->type)), e->operands, 1,
               ")");
    break;
  case OP_LOOKUP:
    put(writer, note_of(writer, e)->table);
    write_list(writer, "[", e->operands, 1, "]");
    break;
  case OP_TO_INTEGER: write_list(writer, "i64(", e->operands, 1, ")"); break;
  case OP_TO_FLOAT:
    put(writer, "1.0 * ");
    write_expr(writer, e->operands[0], PRECEDENCE_UNARY);
    break;
  case OP_SCAN:
  case OP_EXP_BELOW: fail(writer->context, e->place, "TSL has no way to write %s", op_name(e->op));
  default:
    if (positioned_selection(e)) {
      write_selection(writer, positioned_selection(e), REDUCE_ARGMAX);
    } else if (has_fallback(writer->context, e)) {
      write_read(writer, e->operands[1]);
      put(writer, " else ");
      write_expr(writer, e->operands[2], e->operands[2]->count ? PRECEDENCE_PRIMARY : PRECEDENCE_UNARY);
    } else if (e->op == OP_SELECT || !op_info(e->op)->sign) {
      write_call(writer, e, e->op == OP_SELECT ? "where" : op_name(e->op));
    } else {
      write_operator(writer, e);
    }
  }
}

// A reduction or a fallback takes in what follows it, so only a sum may hold one without parentheses.
static Precedence precedence_of(Context *context, Expr *e) {
  if (e->op == OP_CONSTANT)
    return e->integer < 0 ? PRECEDENCE_UNARY : PRECEDENCE_PRIMARY; // also the sign bit of a float
  if (e->op == OP_REDUCE || positioned_selection(e) || e->op == OP_TO_FLOAT || has_fallback(context, e))
    return PRECEDENCE_SUM;
  return op_info(e->op)->sign ? op_info(e->op)->precedence : PRECEDENCE_PRIMARY;
}

static void write_expr(TslWriter *writer, Expr *e, Precedence least) {
  const Note *note = table_get(&writer->notes, e);
  if (note && note->function) {
    put(writer, note->function);
    write_list(writer, "(", e->free.items, e->free.count, ")");
    return;
  }
  bool is_enclosed = precedence_of(writer->context, e) < least;
  put(writer, is_enclosed ? "(" : "");
  write_body(writer, e);
  put(writer, is_enclosed ? ")" : "");
}

static const char *new_name(TslWriter *writer, const char *stem) {
  const char *name = NULL;
  while (!name || is_taken(writer, name) || names_a_tensor(writer->program, name))
    name = format_string(writer->context, "%s%d", stem, ++writer->functions);
  return name;
}

static void write_table(TslWriter *writer, const char *name, const Constants *table, bool is_declared) {
  text_print(writer->text, "  %s%s%s = [", name, is_declared ? ": " : "",
             is_declared ? type_name(table->type) : "");
  for (int i = 0; i < table->count; i++) {
    put(writer, i == 0 ? "" : i % TABLE_LINE ? ", " : ",\n    ");
    put(writer,
        constant_text(writer, expr_constant(writer->context, type_kind(table->type), table->entries[i]),
                      writer->program->float_type));
  }
  put(writer, "]\n");
}

static bool is_table(const Definition *definition) {
  const Expr *value = definition->value;
  return value->op == OP_LOOKUP && definition->tensor->role == TENSOR_INTERMEDIATE &&
         definition->indices.count == 1 && value->operands[0] == definition->indices.items[0] &&
         expr_is_integer(definition->tensor->shape.items[0], value->table->count) &&
         (definition->tensor->declared ? definition->tensor->type == value->table->type
                                       : type_bits(value->table->type) == 64);
}

static void write_function(TslWriter *writer, Expr *e) {
  const char *name = new_name(writer, "part");
  text_print(writer->text, "  fn %s(", name);
  EACH (index, e->free)
    text_print(writer->text, "%s%s", index == e->free.items ? "" : ", ", enter_index(writer, *index));
  put(writer, ") = ");
  write_expr(writer, e, PRECEDENCE_NONE);
  put(writer, "\n");
  writer->scope.count = 0;
  note_of(writer, e)->function = name;
}

// An index must stand on the left side and find its extent, though the compiler may have dropped the reads
// that saw to that. A bound in the condition does both.
static void write_patch_condition(TslWriter *writer, const Definition *patch) {
  const char *joint = " if ";
  if (!expr_is_true(patch->condition)) {
    put(writer, joint);
    write_expr(writer, patch->condition, PRECEDENCE_AND);
    joint = " and ";
  }
  Exprs unnamed = exprs_minus(writer->context, patch->indices, patch->condition->free);
  EACH (target, patch->targets)
    unnamed = exprs_minus(writer->context, unnamed, (*target)->free);
  EACH (index, exprs_minus(writer->context, patch->indices, patch->targets)) {
    if (note_of(writer, *index)->gives_extent && !CONTAINS(unnamed, *index))
      continue;
    text_print(writer->text, "%s%s < ", joint, symbol_name(writer, *index));
    write_expr(writer, (*index)->symbol->extent, PRECEDENCE_SUM);
    joint = " and ";
  }
}

static void write_patched_element(TslWriter *writer, const Definition *patch) {
  EACH (index, patch->indices)
    enter_index(writer, *index);
  EACH (target, patch->targets) {
    put(writer, target == patch->targets.items ? "[" : ", ");
    if (target == patch->targets.items && leads(writer, patch->tensor)) {
      put(writer, "...");
      put(writer, expr_is_index(*target) ? "" : "(");
      write_expr(writer, *target, PRECEDENCE_NONE);
      put(writer, expr_is_index(*target) ? "" : ")");
      continue;
    }
    write_expr(writer, *target, PRECEDENCE_SUM);
    if (expr_is_index(*target) && note_of(writer, *target)->has_other_axis &&
        exprs_find(patch->targets, *target) == target - patch->targets.items) {
      put(writer, " < ");
      write_expr(writer, (*target)->symbol->extent, PRECEDENCE_SUM);
    }
  }
  write_patch_condition(writer, patch);
  put(writer, "]");
}

static void write_left_side(TslWriter *writer, const Definition *definition) {
  const Tensor *tensor = definition->tensor;
  bool is_declared = tensor->role == TENSOR_OUTPUT || table_get(&writer->tenants, tensor);
  text_print(writer->text, "  %s", tensor_text(writer, tensor));
  if (definition->old) {
    write_patched_element(writer, definition);
  } else if (definition->indices.count) {
    put(writer, "[");
    write_binders(writer, definition->indices, leads(writer, tensor), is_declared, ",");
    put(writer, "]");
  }
  if (!is_declared && tensor->declared)
    text_print(writer->text, ": %s", type_name(tensor->type));
  put(writer, definition->old && definition->joining == JOIN_ADD ? " += " : " = ");
}

static void write_definition(TslWriter *writer, const Definition *definition) {
  const Tensor *tensor = definition->tensor;
  if (definition->targets.count && !definition->old)
    fail(writer->context, definition->place, "TSL has no way to write the scatter into '%s'", tensor->name);
  Exprs nodes = definition_nodes(writer->context, definition);
  if (is_table(definition)) {
    write_table(writer, tensor->name, definition->value->table, tensor->declared);
    return;
  }
  survey(writer, definition, nodes);
  EACH (lookup, exprs_with_op(writer->context, nodes, OP_LOOKUP)) {
    note_of(writer, *lookup)->table = new_name(writer, "table");
    write_table(writer, note_of(writer, *lookup)->table, (*lookup)->table,
                type_bits((*lookup)->table->type) < 64);
  }
  EACH (node, nodes) {
    const Note *note = note_of(writer, *node);
    if (note->uses > 1 && note->size > MOST_REPEATED && note->is_read_plainly && (*node)->op != OP_RANKED)
      write_function(writer, *node);
  }
  write_left_side(writer, definition);
  write_expr(writer, definition->value, PRECEDENCE_NONE);
  put(writer, "\n");
  writer->scope.count = 0;
  writer->notes = (Table){0};
}

static const char *parameter_text(TslWriter writer, const Tensor *tensor) {
  Text text = {.context = writer.context};
  writer.text = &text;
  text_print(&text, "%s: %s", tensor->name, type_name(tensor->type));
  if (leads(&writer, tensor))
    write_led_list(&writer, writer.names_leading_size ? writer.leading_size : NULL, tensor->shape.items,
                   tensor->shape.count);
  else if (tensor->shape.count || tensor->role == TENSOR_INPUT)
    write_list(&writer, "[", tensor->shape.items, tensor->shape.count, "]");
  if (tensor->fallback)
    text_print(&text, " = %s", constant_text(&writer, tensor->fallback, tensor->type));
  return text_string(&text);
}

static void write_parameters(TslWriter *writer, bool outputs) {
  size_t line_start = writer->text->length;
  const char *joint = "";
  Tensors listed = {0};
  EACH (parameter, writer->program->parameters)
    if (((*parameter)->role == TENSOR_OUTPUT) == outputs)
      PUSH(writer->context, listed, *parameter);
  for (int k = 0; outputs && k < writer->program->updates.count; k++)
    INSERT(writer->context, listed, writer->program->updates.items[k].position,
           writer->program->updates.items[k].input);
  EACH (parameter, listed) {
    const char *written =
        outputs && (*parameter)->is_updated ? (*parameter)->name : parameter_text(*writer, *parameter);
    if (*joint && writer->text->length - line_start + strlen(written) > LINE_WIDTH - 24) {
      joint = ",\n        ";
      line_start = writer->text->length;
    }
    text_print(writer->text, "%s%s", joint, written);
    joint = ", ";
  }
}

static void reserve_value_names(TslWriter *writer) {
  const Program *program = writer->program;
  EACH (size, program->sizes)
    PUSH(writer->context, writer->values, size->symbol->symbol->name);
  EACH (parameter, program->parameters) {
    if (!(*parameter)->shape.count)
      PUSH(writer->context, writer->values, (*parameter)->name);
  }
  EACH (definition, program->definitions) {
    if (!(*definition)->indices.count)
      PUSH(writer->context, writer->values, (*definition)->tensor->name);
  }
}

// Several axes for `...` are written as ordinary ones. The size keeps any name but the one given for want of
// it.
static void find_leading_size(TslWriter *writer) {
  EACH (parameter, writer->program->parameters)
    if ((*parameter)->leading_axes == 1)
      writer->leading_size = (*parameter)->shape.items[0];
  Expr *size = writer->leading_size;
  writer->names_leading_size = size && (size->op != OP_SYMBOL || strcmp(size->symbol->name, "Leading") != 0);
}

void program_print_tsl(Text *text, const Program *program) {
  Text body = {.context = text->context};
  TslWriter writer = {.context = text->context, .text = &body, .program = program};
  writer.tenants = find_tenants(writer.context, program);
  reserve_value_names(&writer);
  find_leading_size(&writer);
  EACH (requirement, program->requirements) {
    put(&writer, "  require ");
    write_expr(&writer, requirement->condition, PRECEDENCE_NONE);
    put(&writer, "\n");
  }
  EACH (group, definition_groups(writer.context, program->definitions))
    for (int at = 0; at < group->count; at++) {
      writer.unwritten = (Definitions){group->items + at, group->count - at, group->count - at};
      write_definition(&writer, group->items[at]);
    }
  writer.text = text;
  text_print(text, "op %s(", program->name);
  write_parameters(&writer, false);
  put(&writer, ")\n    -> (");
  write_parameters(&writer, true);
  text_print(text, ") {\n%s}\n", text_string(&body));
}
