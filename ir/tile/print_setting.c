// Declares what a kernel uses from outside itself; text.h shows the form.
#include "ir/tile/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
  Context *context;
  Table seen;
  Exprs nodes; // of every expression in the text
  Tensors tensors;
  Exprs assumed;
} Inventory;

static void add_expr(Inventory *inventory, Expr *e) {
  if (!e)
    return;
  int first = inventory->nodes.count;
  expr_collect(inventory->context, e, &inventory->seen, &inventory->nodes);
  for (int i = first, end = inventory->nodes.count; i < end; i++) {
    if (expr_is_index(inventory->nodes.items[i]))
      add_expr(inventory, inventory->nodes.items[i]->symbol->extent);
  }
}

static void add_exprs(Inventory *inventory, Exprs list) {
  EACH (e, list)
    add_expr(inventory, *e);
}

static void add_block(Inventory *inventory, Block block) {
  EACH (statement, block) {
    const Statement *s = *statement;
    add_expr(inventory, statement_bound_index(s));
    Slots slots = statement_expressions(s);
    EACH (slot, slots)
      add_expr(inventory, **slot);
    add_block(inventory, s->body);
  }
}

// The tensor in memory that a node reads, or tells the address or a stride of; else NULL.
static Tensor *tensor_behind(const Expr *e) {
  if (e->op == OP_READ)
    return tile_read_by(e) ? NULL : e->tensor;
  return e->op == OP_SYMBOL && e->symbol->role != SYMBOL_SCALAR ? e->symbol->tensor : NULL;
}

static void add_tensors(Inventory *inventory, Memory *memory) {
  for (int i = 0; i < inventory->nodes.count; i++) {
    Tensor *tensor = tensor_behind(inventory->nodes.items[i]);
    if (!tensor || table_get(&inventory->seen, tensor))
      continue;
    table_set(inventory->context, &inventory->seen, tensor, tensor);
    PUSH(inventory->context, inventory->tensors, tensor);
    add_exprs(inventory, tensor->shape);
    if (tensor->role != TENSOR_INTERMEDIATE)
      add_exprs(inventory, placement_of(memory, tensor)->strides);
  }
}

static bool is_about_other_tensors(const Inventory *inventory, Expr *fact) {
  Table seen = {0};
  Exprs nodes = {0};
  expr_collect(inventory->context, fact, &seen, &nodes);
  EACH (node, nodes) {
    if (tensor_behind(*node) && !table_get(&inventory->seen, tensor_behind(*node)))
      return true;
  }
  return false;
}

static int compare_names(const void *a, const void *b) {
  return strcmp((*(Tensor *const *)a)->name, (*(Tensor *const *)b)->name);
}

static Inventory take_inventory(Context *context, const Kernel *kernel) {
  Inventory inventory = {.context = context};
  add_expr(&inventory, kernel->step);
  add_block(&inventory, kernel->copier);
  add_block(&inventory, kernel->body);
  add_tensors(&inventory, kernel->memory);
  Exprs facts = facts_assumed(kernel->memory->facts);
  EACH (fact, facts) {
    if (!is_about_other_tensors(&inventory, *fact))
      PUSH(context, inventory.assumed, *fact);
  }
  add_exprs(&inventory, inventory.assumed);
  exprs_sort(inventory.nodes);
  if (inventory.tensors.count)
    qsort((void *)inventory.tensors.items, (size_t)inventory.tensors.count, sizeof(Tensor *), compare_names);
  return inventory;
}

static void print_target(Text *text, const Kernel *kernel) {
  Target whole = target_for(text->context, &(Request){.arch = kernel->target->name});
  text_print(text, "  target %s", kernel->target->name);
  for (int i = 0; capability_name(i); i++) {
    if (target_has(&whole, i) && !target_has(kernel->target, i))
      text_print(text, " without \"%s\"", capability_name(i));
  }
  text_print(text, "\n  floats %s%s\n  knobs", type_name(kernel->float_type),
             kernel->coarse ? " coarse" : "");
  for (Parameter parameter = 0; parameter < PARAMETER_COUNT; parameter++)
    text_print(text, " %s=%d", parameter_info(parameter)->name,
               parameter_value(&kernel->schedule->with, parameter));
  text_print(text, "\n");
}

static bool has_role(const Expr *e, SymbolRole role) {
  return e->op == OP_SYMBOL && e->symbol->role == role;
}

static void print_symbols(Printer *printer, Exprs nodes) {
  int sizes = 0;
  EACH (node, nodes) {
    if (has_role(*node, SYMBOL_SIZE))
      text_print(printer->text, "%s%s", sizes++ ? ", " : "  sizes ", printer_name(printer, *node));
  }
  text_print(printer->text, "%s", sizes ? "\n" : "");
  EACH (node, nodes) {
    if (has_role(*node, SYMBOL_SCALAR))
      text_print(printer->text, "  scalar %s: %s\n", printer_name(printer, *node),
                 type_name((*node)->symbol->type));
    else if (has_role(*node, SYMBOL_PROCESSORS))
      text_print(printer->text, "  processors %s\n", printer_name(printer, *node));
  }
}

static void print_placement(Printer *printer, const Placement *placement, const Tensor *tensor, Exprs nodes) {
  EACH (node, nodes) {
    if (has_role(*node, SYMBOL_ADDRESS) && (*node)->symbol->tensor == tensor)
      text_print(printer->text, " address %s", printer_name(printer, *node));
    if (has_role(*node, SYMBOL_STRIDE) && (*node)->symbol->tensor == tensor)
      text_print(printer->text, " stride %d %s", (*node)->symbol->axis, printer_name(printer, *node));
  }
  text_print(printer->text, " strides ");
  print_list(printer, placement->strides);
  text_print(printer->text, " inner %d alignment %d", placement->inner_axis, placement->alignment);
}

static void print_tensor(Printer *printer, const Kernel *kernel, Tensor *tensor, Exprs nodes) {
  static const char *const roles[] = {
      [TENSOR_INPUT] = "input", [TENSOR_OUTPUT] = "output", [TENSOR_INTERMEDIATE] = "intermediate"};
  bool is_intermediate = tensor->role == TENSOR_INTERMEDIATE;
  text_print(printer->text, "  %s %s: %s", roles[tensor->role], tensor->name, type_name(tensor->type));
  print_list(printer, tensor->shape);
  text_print(printer->text, "%s%s%s%s", is_intermediate && tensor->declared ? " declared" : "",
             tensor->is_updated ? " updated" : "", tensor->recurrent ? " recurrent" : "",
             is_streamed(kernel, tensor) ? " streamed" : "");
  if (!is_intermediate)
    print_placement(printer, placement_of(kernel->memory, tensor), tensor, nodes);
  text_print(printer->text, "\n");
}

static void print_assumed(Printer *printer, const Memory *memory, Exprs assumed) {
  text_print(printer->text, "  assume%s ", memory->assumes_layout ? " layout" : "");
  print_list(printer, assumed);
  text_print(printer->text, "\n");
}

void print_kernel_setting(Printer *printer, const Kernel *kernel) {
  Inventory inventory = take_inventory(printer->text->context, kernel);
  EACH (axis, kernel->axes)
    printer_name(printer, *axis);
  EACH (node, inventory.nodes) {
    if ((*node)->op == OP_SYMBOL)
      printer_name(printer, *node);
  }
  if (kernel->last_pass)
    text_print(printer->text, "  after \"%s\"\n", kernel->last_pass);
  print_target(printer->text, kernel);
  print_symbols(printer, inventory.nodes);
  EACH (tensor, inventory.tensors)
    print_tensor(printer, kernel, *tensor, inventory.nodes);
  print_assumed(printer, kernel->memory, inventory.assumed);
  if (!kernel->step)
    return;
  Expr *step = kernel->step;
  text_print(printer->text, "  step ");
  print_binders(printer, (Exprs){&step, 1, 1});
  text_print(printer->text, "\n");
}
