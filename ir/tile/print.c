#include "ir/tile/text.h"

static void print_names(Printer *printer, const char *label, Exprs symbols) {
  Text *text = printer->text;
  text_print(text, "%s[", label);
  EACH (symbol, symbols)
    text_print(text, "%s%s", symbol == symbols.items ? "" : ", ", printer_name(printer, *symbol));
  text_print(text, "]");
}

static void print_operand(Printer *printer, const char *label, const Expr *e) {
  Text *text = printer->text;
  if (!e)
    return;
  text_print(text, " %s(", label);
  print_expr(printer, e);
  text_print(text, ")");
}

static void print_flag(Text *text, const char *label, bool is_set) {
  if (is_set)
    text_print(text, " %s", label);
}

static void print_tile(Printer *printer, const Tile *tile) {
  Text *text = printer->text;
  text_print(text, "  tile %s: ", tile->tensor.name);
  print_names(printer, type_name(tile->tensor.type), tile->axes);
  print_flag(text, "steers", tile->steers);
  print_flag(text, "packed", tile->packed);
  if (tile->layout) {
    text_print(text, " layout ");
    layout_print(printer, tile->layout);
  }
  if (tile->shared) {
    text_print(text, " shared ");
    shared_layout_print(printer, tile->shared);
    text_print(text, " offset %d", tile->offset);
  }
  if (tile->ring)
    text_print(text, " ring %d", tile->ring->number);
  text_print(text, "\n");
}

static void print_dot(Printer *printer, const DotShape *dot) {
  Text *text = printer->text;
  static const char *const units[] = {"fma", "mma", "wgmma"};
  print_names(printer, " rows", dot->rows);
  print_names(printer, " columns", dot->columns);
  if (dot->batch.count)
    print_names(printer, " batch", dot->batch);
  if (dot->run)
    text_print(text, " run %d", dot->run);
  if (dot->row_ways)
    text_print(text, " unit %s %d %d", units[dot->unit], dot->row_ways, dot->column_ways);
}

static void print_decisions(Printer *printer, const Statement *s) {
  Text *text = printer->text;
  print_flag(text, "repeats", s->repeats && s->scratch);
  if (s->ring)
    text_print(text, " ring %d", s->ring->number);
  if (s->count || s->kind == STATEMENT_WAIT)
    text_print(text, " count %d", s->count);
  EACH (tile, s->tiles)
    text_print(text, " completes %s", (*tile)->tensor.name);
  if (s->scratch)
    text_print(text, " scratch %s", s->scratch->tensor.name);
  if (s->boxes) {
    text_print(text, " boxes %d ", s->box_rank);
    shared_layout_print(printer, s->boxes);
  }
  if (s->layout) {
    text_print(text, " layout ");
    layout_print(printer, s->layout);
  }
}

static void print_block(Printer *printer, Block block, int depth);

static void print_statement(Printer *printer, const Statement *s, int depth) {
  Text *text = printer->text;
  bool binds = s->kind == STATEMENT_BIND || s->kind == STATEMENT_LOOP || s->kind == STATEMENT_TILES;
  text_print(text, "%*s%s", 2 * depth, "", statement_word(s->kind));
  if (s->target)
    text_print(text, " %s", s->target->tensor.name);
  if (s->index)
    text_print(text, " index %s", printer_name(printer, s->index));
  print_operand(printer, "below", binds ? s->index->symbol->extent : NULL);
  if (s->kind == STATEMENT_REDUCE || s->kind == STATEMENT_JOIN || (s->kind == STATEMENT_SCAN && !s->other))
    text_print(text, " by %s", reducer_name(s->reducer));
  if (s->axes.count)
    print_names(printer, " axes", s->axes);
  print_operand(printer, "value", s->value);
  print_operand(printer, "other", s->other);
  print_operand(printer, "condition", s->condition);
  print_operand(printer, "decay", s->decay);
  print_operand(printer, "weight", s->weight);
  print_flag(text, "accumulates", s->accumulates);
  print_flag(text, "deferred", s->deferred);
  print_flag(text, "narrows", s->narrows);
  print_flag(text, "backward", s->backward);
  if (s->carry)
    text_print(text, " carry %s", s->carry->tensor.name);
  if (s->kind == STATEMENT_DOT)
    print_dot(printer, &s->dot);
  print_decisions(printer, s);
  if (s->body.count)
    print_block(printer, s->body, depth);
  text_print(text, "\n");
}

static void print_block(Printer *printer, Block block, int depth) {
  Text *text = printer->text;
  text_print(text, " {\n");
  EACH (statement, block)
    print_statement(printer, *statement, depth + 1);
  text_print(text, "%*s}", 2 * depth, "");
}

void kernel_print(Text *text, const Kernel *kernel) {
  Printer *printer = &(Printer){.text = text};
  text_print(text, "tessel kernel %d\nkernel %s {\n", KERNEL_TEXT_VERSION, kernel->name);
  print_kernel_setting(printer, kernel);
  EACH (lane, kernel->lanes)
    text_print(text, "  lane %s %d%s\n", printer_name(printer, *lane), axis_size(*lane),
               exprs_find(kernel->windowed, *lane) >= 0 ? " windowed" : "");
  EACH (tile, kernel->tiles)
    EACH (axis, (*tile)->axes)
      if (exprs_find(kernel->lanes, *axis) < 0)
        text_print(text, "  axis %s %d\n", printer_name(printer, *axis), axis_size(*axis));
  if (kernel->shared_bytes)
    text_print(text, "  shared_bytes %d\n", kernel->shared_bytes);
  EACH (ring, kernel->rings)
    text_print(text, "  ring %d stages %d offset %d%s\n", (*ring)->number, (*ring)->stages, (*ring)->offset,
               (*ring)->is_multicast ? " tma multicast"
               : (*ring)->uses_tma   ? " tma"
                                     : "");
  EACH (tile, kernel->tiles)
    print_tile(printer, *tile);
  if (kernel->copy_warps) {
    text_print(text, "  copier warps %d registers %d", kernel->copy_warps, kernel->copy_registers);
    print_block(printer, kernel->copier, 1);
    text_print(text, "\n");
  }
  text_print(text, "  body registers %d", kernel->compute_registers);
  print_block(printer, kernel->body, 1);
  text_print(text, "\n}\n");
}
