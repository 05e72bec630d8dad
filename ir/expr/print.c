#include "ir/expr/print.h"

#include "ir/expr/private.h"
#include "support/hash.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// A part with more nodes than this is written only once.
enum { MAX_REPEATED_SIZE = 32 };

// A term of an integer sum, or an operand with coefficient 1.
typedef struct {
  int64_t coefficient;
  VECTOR(struct WrittenNode *) factors;
  uint64_t key;
} WrittenPart;

// An expression as it is written: sums are flat, and what commutes is in an order of its own.
typedef struct WrittenNode {
  const Expr *e;
  VECTOR(WrittenPart) parts;
  int64_t constant;    // of a sum
  const char *leading; // the first name in it
  uint64_t key;        // a hash of its text
  int size, uses, label;
} WrittenNode;

typedef struct {
  Context *context;
  Printer *printer;
  Table nodes;
  int labels;
} ExprWriter;

static bool is_taken(const Printer *printer, const char *name) {
  static const char *const reserved[] = {"inf", "nan", "true", "false", "and", "or", "not", "if"};
  for (int i = 0; i < COUNT_OF(reserved); i++) {
    if (!strcmp(reserved[i], name))
      return true;
  }
  EACH (taken, printer->taken) {
    if (!strcmp(*taken, name))
      return true;
  }
  return false;
}

static const char *name_of(const Printer *printer, const Expr *symbol) {
  const char *name = table_get(&printer->names, symbol);
  return name ? name : symbol->symbol->name ? symbol->symbol->name : "_";
}

const char *printer_name(Printer *printer, const Expr *symbol) {
  Context *context = printer->text->context;
  const char *own = name_of(printer, symbol), *name = own;
  if (table_get(&printer->names, symbol))
    return name;
  for (int suffix = 2; is_taken(printer, name); suffix++)
    name = format_string(context, "%s'%d", own, suffix);
  PUSH(context, printer->taken, name);
  table_set(context, &printer->names, symbol, (void *)name);
  return name;
}

void printer_name_all(Printer *printer, Exprs roots) {
  Table seen = {0};
  Exprs nodes = {0};
  EACH (root, roots)
    expr_collect(printer->text->context, *root, &seen, &nodes);
  exprs_sort(nodes);
  EACH (node, nodes) {
    if ((*node)->op == OP_SYMBOL && (*node)->free.count)
      printer_name(printer, *node);
  }
}

static uint64_t hash_string(uint64_t hash, const char *string) {
  for (; *string; string++)
    hash = hash_mix(hash, (unsigned char)*string);
  return hash;
}

static int compare_nodes(const WrittenNode *a, const WrittenNode *b) {
  if ((a->e->op == OP_CONSTANT) != (b->e->op == OP_CONSTANT))
    return a->e->op == OP_CONSTANT ? 1 : -1;
  if ((a->e->free.count > 0) != (b->e->free.count > 0))
    return a->e->free.count ? -1 : 1;
  // So that a chain leans left, and needs no parentheses.
  if ((a->parts.count == 2 && a->e->op != OP_READ) != (b->parts.count == 2 && b->e->op != OP_READ))
    return a->parts.count == 2 && a->e->op != OP_READ ? -1 : 1;
  int order = strcmp(a->leading, b->leading);
  return order ? order : (a->key > b->key) - (a->key < b->key);
}

static int compare_factors(const void *a, const void *b) {
  return compare_nodes(*(WrittenNode *const *)a, *(WrittenNode *const *)b);
}

static int compare_parts(const void *left, const void *right) {
  const WrittenPart *a = left, *b = right;
  if ((a->coefficient < 0) != (b->coefficient < 0))
    return a->coefficient < 0 ? 1 : -1;
  int order = compare_nodes(a->factors.items[0], b->factors.items[0]);
  return order ? order : (a->key > b->key) - (a->key < b->key);
}

static bool is_sum(const Expr *e) {
  return e->kind == KIND_INTEGER && (e->op == OP_ADD || e->op == OP_MULTIPLY) && !e->is_atom;
}

static WrittenNode *node_of(ExprWriter *writer, const Expr *e);

static void add_part(ExprWriter *writer, WrittenNode *node, int64_t coefficient, Expr *const *factors,
                     int count) {
  WrittenPart part = {.coefficient = coefficient, .key = (uint64_t)coefficient};
  for (int i = 0; i < count; i++)
    PUSH(writer->context, part.factors, node_of(writer, factors[i]));
  qsort((void *)part.factors.items, (size_t)count, sizeof(WrittenNode *), compare_factors);
  EACH (factor, part.factors) {
    part.key = hash_mix(part.key, (*factor)->key);
    node->size = (int)smaller(node->size + (*factor)->size, MAX_REPEATED_SIZE + 1);
  }
  PUSH(writer->context, node->parts, part);
}

static void add_terms(ExprWriter *writer, WrittenNode *node) {
  Linear form = linear_form(writer->context, (Expr *)node->e);
  Expr **factors = NEW_ARRAY(writer->context, Expr *, MAX_FACTORS);
  node->constant = form.constant;
  EACH (term, form.terms)
    add_part(writer, node, term->coefficient, factors, atom_factors(term->atom, factors));
}

static const char *own_word(const ExprWriter *writer, const Expr *e) {
  switch (e->op) {
  case OP_SYMBOL: return name_of(writer->printer, e);
  case OP_READ: return e->tensor->name;
  case OP_REDUCE: return reducer_name(e->reducer);
  case OP_SCAN: return e->backward ? "backward_scan" : "scan";
  case OP_CAST: return type_name(e->type);
  default: return is_sum(e) ? "" : op_name(e->op);
  }
}

static WrittenNode *node_of(ExprWriter *writer, const Expr *e) {
  WrittenNode *node = table_get(&writer->nodes, e);
  if (node) {
    node->uses++;
    return node;
  }
  node = NEW(writer->context, WrittenNode);
  *node = (WrittenNode){.e = e, .size = 1, .uses = 1, .constant = e->op == OP_CONSTANT ? e->integer : 0};
  table_set(writer->context, &writer->nodes, e, node);
  if (is_sum(e))
    add_terms(writer, node);
  for (int i = 0; i < e->count && !is_sum(e); i++)
    add_part(writer, node, 1, &e->operands[i], 1);
  if (op_info(e->op)->commutes)
    qsort(node->parts.items, (size_t)node->parts.count, sizeof(WrittenPart), compare_parts);
  node->key =
      hash_string(hash_mix(1, e->op == OP_BITS || e->op == OP_FROM_BITS ? e->type : (uint64_t)node->constant),
                  own_word(writer, e));
  if (e->op == OP_LOOKUP)
    node->key = hash_mix(node->key, e->table->hash);
  EACH (part, node->parts)
    node->key = hash_mix(node->key, part->key);
  node->leading = e->op == OP_READ || !node->parts.count ? own_word(writer, e)
                                                         : node->parts.items[0].factors.items[0]->leading;
  return node;
}

static void write_node(ExprWriter *writer, WrittenNode *node, Precedence least);

static void write_text(ExprWriter *writer, const char *string) {
  text_append(writer->printer->text, string, strlen(string));
}

static void write_operand(ExprWriter *writer, const WrittenNode *node, int position, Precedence least) {
  write_node(writer, node->parts.items[position].factors.items[0], least);
}

static void write_operands(ExprWriter *writer, const WrittenNode *node, const char *open, const char *close) {
  write_text(writer, open);
  for (int i = 0; i < node->parts.count; i++) {
    write_text(writer, i ? ", " : "");
    write_operand(writer, node, i, PRECEDENCE_NONE);
  }
  write_text(writer, close);
}

static uint64_t absolute(int64_t value) {
  return value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
}

static void write_sum(ExprWriter *writer, const WrittenNode *node) {
  Text *text = writer->printer->text;
  bool constant_first = node->constant > 0 && node->parts.items[0].coefficient < 0;
  if (constant_first)
    text_print(text, "%" PRId64, node->constant);
  EACH (part, node->parts) {
    if (part == node->parts.items && !constant_first)
      write_text(writer, part->coefficient < 0 ? "-" : "");
    else
      write_text(writer, part->coefficient < 0 ? " - " : " + ");
    if (absolute(part->coefficient) != 1)
      text_print(text, "%" PRIu64 " * ", absolute(part->coefficient));
    bool alone = part->coefficient == 1 && part->factors.count == 1;
    EACH (factor, part->factors) {
      write_text(writer, factor == part->factors.items ? "" : " * ");
      write_node(writer, *factor, alone ? PRECEDENCE_PRODUCT : PRECEDENCE_UNARY);
    }
  }
  if (node->constant && !constant_first)
    text_print(text, " %c %" PRIu64, node->constant < 0 ? '-' : '+', absolute(node->constant));
}

static void write_domain(ExprWriter *writer, const WrittenNode *node) {
  write_text(writer, "[");
  print_binders(writer->printer, reduce_indices(node->e));
  if (!expr_is_true(reduce_condition(node->e))) {
    write_text(writer, " if ");
    write_operand(writer, node, 1, PRECEDENCE_NONE);
  }
  write_text(writer, "] (");
}

static void write_reduction(ExprWriter *writer, const WrittenNode *node) {
  write_domain(writer, node);
  write_operand(writer, node, 0, PRECEDENCE_NONE);
  write_text(writer, ")");
}

// `max(rank)[v < V] (order, result)`, without the result if it is the order.
static void write_selection(ExprWriter *writer, const WrittenNode *node) {
  const WrittenNode *term = node->parts.items[0].factors.items[0];
  write_text(writer, "max(");
  write_operand(writer, term, 2, PRECEDENCE_NONE);
  write_text(writer, ")");
  write_domain(writer, node);
  write_operand(writer, term, 1, PRECEDENCE_NONE);
  if (selection_result(node->e) != selection_order(node->e)) {
    write_text(writer, ", ");
    write_operand(writer, term, 0, PRECEDENCE_NONE);
  }
  write_text(writer, ")");
}

static void write_scan(ExprWriter *writer, const WrittenNode *node) {
  const Expr *carry = node->e->operands[2];
  text_print(writer->printer->text, "(%s: %s = ", name_of(writer->printer, carry),
             type_name(carry->symbol->type));
  write_operand(writer, node, 1, PRECEDENCE_NONE);
  text_print(writer->printer->text, ", %s, ", name_of(writer->printer, node->e->operands[3]));
  write_operand(writer, node, 0, PRECEDENCE_NONE);
  write_text(writer, ")");
}

static void write_operator(ExprWriter *writer, const WrittenNode *node) {
  const OpInfo *info = op_info(node->e->op);
  Precedence own = info->precedence, tighter = (Precedence)(own + 1);
  if (info->arity == 1) {
    write_text(writer, node->e->op == OP_NOT ? "not " : info->sign);
    write_operand(writer, node, 0, tighter);
    return;
  }
  bool chains = own != PRECEDENCE_COMPARISON && own != PRECEDENCE_POWER;
  write_operand(writer, node, 0, chains ? own : tighter);
  text_print(writer->printer->text, " %s ", info->sign);
  write_operand(writer, node, 1, tighter);
}

static const char *constant_text(Context *context, const Expr *e) {
  if (e->kind == KIND_BOOL)
    return e->integer ? "true" : "false";
  return e->kind == KIND_FLOAT ? format_float(context, e->real)
                               : format_string(context, "%" PRId64, e->integer);
}

static void write_lookup(ExprWriter *writer, const WrittenNode *node) {
  const Constants *table = node->e->table;
  text_print(writer->printer->text, "(%s, [", type_name(table->type));
  for (int i = 0; i < table->count; i++)
    text_print(
        writer->printer->text, "%s%s", i ? ", " : "",
        constant_text(writer->context, &(Expr){.kind = node->e->kind, .integer = table->entries[i].integer}));
  write_operands(writer, node, "], ", ")");
}

static Precedence precedence_of(const WrittenNode *node) {
  const Expr *e = node->e;
  if (e->op == OP_CONSTANT)
    return e->integer < 0 ? PRECEDENCE_UNARY : PRECEDENCE_PRIMARY; // also the sign bit of a float
  if (is_sum(e))
    return node->parts.count == 1 && !node->constant ? PRECEDENCE_PRODUCT : PRECEDENCE_SUM;
  return op_info(e->op)->sign ? op_info(e->op)->precedence : PRECEDENCE_PRIMARY;
}

static void write_body(ExprWriter *writer, const WrittenNode *node) {
  const Expr *e = node->e;
  if (e->op == OP_CONSTANT) {
    write_text(writer, constant_text(writer->context, e));
  } else if (is_sum(e)) {
    write_sum(writer, node);
  } else if (op_info(e->op)->sign) {
    write_operator(writer, node);
  } else if (is_selection(e)) {
    write_selection(writer, node);
  } else {
    write_text(writer, own_word(writer, e));
    if (e->op == OP_REDUCE)
      write_reduction(writer, node);
    else if (e->op == OP_SCAN)
      write_scan(writer, node);
    else if (e->op == OP_LOOKUP)
      write_lookup(writer, node);
    else if (e->op == OP_BITS || e->op == OP_FROM_BITS)
      write_operands(writer, node, format_string(writer->context, "(%s, ", type_name(e->type)), ")");
    else if (e->op != OP_SYMBOL)
      write_operands(writer, node, e->op == OP_READ ? "[" : "(", e->op == OP_READ ? "]" : ")");
  }
}

static void write_node(ExprWriter *writer, WrittenNode *node, Precedence least) {
  if (node->label) {
    text_print(writer->printer->text, "$%d", node->label);
    return;
  }
  bool labelled = node->uses > 1 && node->size > MAX_REPEATED_SIZE;
  bool enclosed = labelled || precedence_of(node) < least;
  write_text(writer, enclosed ? "(" : "");
  if (labelled) {
    node->label = ++writer->labels;
    text_print(writer->printer->text, "$%d := ", node->label);
  }
  write_body(writer, node);
  write_text(writer, enclosed ? ")" : "");
}

static void print_at(Printer *printer, const Expr *e, Precedence least) {
  ExprWriter writer = {.context = printer->text->context, .printer = printer};
  write_node(&writer, node_of(&writer, e), least);
}

void print_expr(Printer *printer, const Expr *e) {
  print_at(printer, e, PRECEDENCE_NONE);
}

void print_binders(Printer *printer, Exprs indices) {
  EACH (index, indices) {
    text_print(printer->text, "%s%s < ", index == indices.items ? "" : ", ", name_of(printer, *index));
    print_at(printer, (*index)->symbol->extent, PRECEDENCE_SUM);
  }
}

void print_list(Printer *printer, Exprs list) {
  text_print(printer->text, "[");
  EACH (item, list) {
    text_print(printer->text, "%s", item == list.items ? "" : ", ");
    print_expr(printer, *item);
  }
  text_print(printer->text, "]");
}

void print_quoted(Text *text, const char *string) {
  text_print(text, "\"");
  for (; *string; string++) {
    if (*string == '"' || *string == '\\' || *string == '\n')
      text_print(text, "\\%c", *string == '\n' ? 'n' : *string);
    else
      text_append(text, string, 1);
  }
  text_print(text, "\"");
}

void expr_print(Text *text, const Expr *e) {
  Printer printer = {.text = text};
  print_expr(&printer, e);
}

const char *expr_string(Context *context, const Expr *e) {
  Text text = {.context = context};
  expr_print(&text, e);
  return text_string(&text);
}
