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

static void print_layout(Printer *printer, const char *word, const Layout *layout) {
  if (!layout)
    return;
  text_print(printer->text, " %s ", word);
  layout_print(printer, layout);
}

static void print_tile(Printer *printer, const Tile *tile) {
  Text *text = printer->text;
  text_print(text, "  tile %s: ", tile->tensor.name);
  print_names(printer, type_name(tile->tensor.type), tile->axes);
  print_flag(text, "control", tile->is_control);
  print_flag(text, "packed", tile->packed);
  print_flag(text, "bits", tile->holds_bits);
  print_layout(printer, "layout", tile->layout);
  if (tile->shared) {
    text_print(text, " shared ");
    shared_layout_print(printer, tile->shared);
    text_print(text, " offset %d", tile->offset);
  }
  if (tile->ring)
    text_print(text, " ring %d", tile->ring->number);
  text_print(text, "\n");
}

static void print_index(Printer *printer, const char *word, const Expr *index, bool is_declared) {
  text_print(printer->text, " %s %s", word, printer_name(printer, index));
  print_operand(printer, "below", is_declared ? index->symbol->extent : NULL);
}

static void print_count(Text *text, const char *word, int count) {
  if (count)
    text_print(text, " %s %d", word, count);
}

static void print_axes(Printer *printer, const char *word, Exprs axes) {
  if (!axes.count)
    return;
  text_print(printer->text, " ");
  print_names(printer, word, axes);
}

static void print_unit(Text *text, const char *word, const DotShape *shape) {
  static const char *const units[] = {"fma", "mma", "wgmma"};
  if (shape->row_ways)
    text_print(text, " %s %s %d %d", word, units[shape->unit], shape->row_ways, shape->column_ways);
}

static void print_tile_name(Text *text, const char *word, const Tile *tile) {
  if (tile)
    text_print(text, " %s %s", word, tile->tensor.name);
}

static void print_boxes(Printer *printer, const char *word, const Boxes *boxes) {
  if (!boxes)
    return;
  text_print(printer->text, " %s %d ", word, boxes->rank);
  shared_layout_print(printer, boxes->layout);
}

static void print_field(Printer *printer, const Statement *s, const StatementField *field) {
  Text *text = printer->text;
  const char *word = field->word;
  const void *at = (const char *)s + field->offset;
  switch (field->kind) {
  case FIELD_FLAG: print_flag(text, word, *(const bool *)at); break;
  case FIELD_COUNT: print_count(text, word, *(const int *)at); break;
  case FIELD_EXPR: print_operand(printer, word, *(Expr *const *)at); break;
  case FIELD_INDEX: print_index(printer, word, *(Expr *const *)at, true); break;
  case FIELD_AXIS: print_index(printer, word, *(Expr *const *)at, false); break;
  case FIELD_AXES: print_axes(printer, word, *(const Exprs *)at); break;
  case FIELD_REDUCER: text_print(text, " %s %s", word, reducer_name(*(const Reducer *)at)); break;
  case FIELD_UNIT: print_unit(text, word, at); break;
  case FIELD_TILE: print_tile_name(text, word, *(Tile *const *)at); break;
  case FIELD_TILES:
    EACH (tile, *(const Tiles *)at)
      print_tile_name(text, word, *tile);
    break;
  case FIELD_RING: text_print(text, " %s %d", word, (*(Ring *const *)at)->number); break;
  case FIELD_BOXES: print_boxes(printer, word, *(Boxes *const *)at); break;
  case FIELD_LAYOUT: print_layout(printer, word, *(Layout *const *)at); break;
  }
}

static void print_block(Printer *printer, Block block, int depth);

static void print_statement(Printer *printer, const Statement *s, int depth) {
  Text *text = printer->text;
  text_print(text, "%*s%s", 2 * depth, "", statement_word(s->kind));
  if (s->target)
    text_print(text, " %s", s->target->tensor.name);
  for (const StatementField *field = statement_fields(s->kind); field->word; field++)
    print_field(printer, s, field);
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
  EACH (axis, kernel->axes)
    text_print(text, "  axis %s %d%s\n", printer_name(printer, *axis), axis_size(*axis),
               exprs_find(kernel->windowed, *axis) >= 0 ? " windowed" : "");
  EACH (tile, kernel->tiles)
    EACH (axis, (*tile)->axes)
      if (exprs_find(kernel->axes, *axis) < 0)
        text_print(text, "  scratch_axis %s %d\n", printer_name(printer, *axis), axis_size(*axis));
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
