// Loop IR as text:
//
//   tessel loop 2
//   program example f32 default
//   size N = axis 0 of X
//   input X: bf16[N]
//   scalar eps: f32 = 1e-06
//   output Y: bf16[N]
//   require N % 2 == 0 "N must be even"
//   define h[i < N]: f32 along i = X[i] + where(0 < i, h[i - 1], 0.0)
//   scatter s[N]: declared f32 for [i < N] at [i // 2] if true = h[i]
//   define Y[i < N] = s[i] + eps
//
// The members of a recurrence among several tensors are announced before the first, each by a line such as
// `member h: f32[N]`, or `member Y` for an output.
// An op that updates X would have such lines too:
//
//   result 0 X_new: bf16[N] updates X
//   scatter X_new[N] from X for [i < N] at [2 * i] if true replace = h[i]
#include "ir/expr/print.h"
#include "ir/loop/program.h"
#include "ir/loop/recurrence.h"

#include <inttypes.h>

static void print_size(Printer *printer, const Size *size) {
  text_print(printer->text, "size %s = axis %d of %s", printer_name(printer, size->symbol), size->axis,
             size->tensor->name);
  if (size->scale != 1)
    text_print(printer->text, " scale %" PRId64, size->scale);
  if (size->factor) {
    text_print(printer->text, " factor ");
    print_expr(printer, size->factor);
  }
  if (size->offset && !expr_is_integer(size->offset, 0)) {
    text_print(printer->text, " offset ");
    print_expr(printer, size->offset);
  }
  text_print(printer->text, "\n");
}

static void print_parameter(Printer *printer, const Tensor *tensor) {
  if (tensor->role == TENSOR_SCALAR) {
    text_print(printer->text, "scalar %s: %s", printer_name(printer, tensor->symbol),
               type_name(tensor->type));
    if (tensor->fallback) {
      text_print(printer->text, " = ");
      print_expr(printer, tensor->fallback);
    }
  } else {
    text_print(printer->text, "%s %s: %s", tensor->role == TENSOR_INPUT ? "input" : "output", tensor->name,
               type_name(tensor->type));
    print_list(printer, tensor->shape);
    if (tensor->leading_axes)
      text_print(printer->text, " leading %d", tensor->leading_axes);
  }
  text_print(printer->text, "\n");
}

// The names of sizes and scalars hold throughout; those of indices, for one definition.
static Printer printer_for(const Program *program, Text *text) {
  Printer printer = {.text = text};
  EACH (size, program->sizes)
    printer_name(&printer, size->symbol);
  EACH (parameter, program->parameters) {
    if ((*parameter)->role == TENSOR_SCALAR)
      printer_name(&printer, (*parameter)->symbol);
  }
  return printer;
}

static void print_indices(Printer *printer, Exprs indices) {
  text_print(printer->text, "[");
  print_binders(printer, indices);
  text_print(printer->text, "]");
}

static void print_type(Text *text, const Tensor *tensor) {
  text_print(text, ": %s%s", tensor->declared ? "declared " : "", type_name(tensor->type));
}

static void announce_member(Printer *printer, const Tensor *tensor) {
  text_print(printer->text, "member %s", tensor->name);
  if (tensor->role != TENSOR_OUTPUT) {
    print_type(printer->text, tensor);
    print_list(printer, tensor->shape);
  }
  text_print(printer->text, "\n");
}

static void print_definition(Printer *printer, const Definition *definition, bool is_announced) {
  Text *text = printer->text;
  const Tensor *tensor = definition->tensor;
  bool scatters = definition->targets.count > 0;
  EACH (index, definition->indices)
    printer_name(printer, *index);
  printer_name_all(printer, definition_roots(text->context, definition));
  text_print(text, "%s %s", scatters ? "scatter" : "define", tensor->name);
  if (scatters)
    print_list(printer, tensor->shape);
  else
    print_indices(printer, definition->indices);
  if (tensor->role != TENSOR_OUTPUT && !is_announced)
    print_type(text, tensor);
  if (definition->step)
    text_print(text, " %s %s", definition->backward ? "against" : "along",
               printer_name(printer, definition->step));
  if (definition->old)
    text_print(text, " from %s", definition->old->name);
  if (scatters) {
    text_print(text, " for ");
    print_indices(printer, definition->indices);
    text_print(text, " at ");
    print_list(printer, definition->targets);
    text_print(text, " if ");
    print_expr(printer, definition->condition);
    static const char *const joinings[] = {
        [JOIN_ADD] = "", [JOIN_MAX] = " largest", [JOIN_REPLACE] = " replace"};
    text_print(text, "%s", joinings[definition->joining]);
  }
  text_print(text, " = ");
  print_expr(printer, definition->value);
  text_print(text, "\n");
}

static void print_interface(Text *text, const Program *program) {
  static const char *const precisions[] = {"default", "exact", "tf32"};
  text_print(text, "program %s %s %s%s\n", program->name, type_name(program->float_type),
             precisions[program->precision], program->deterministic ? " deterministic" : "");
  Printer printer = printer_for(program, text);
  EACH (size, program->sizes)
    print_size(&printer, size);
  EACH (parameter, program->parameters)
    print_parameter(&printer, *parameter);
  EACH (update, program->updates) {
    text_print(text, "result %d %s: %s", update->position, update->result->name,
               type_name(update->result->type));
    print_list(&printer, update->result->shape);
    text_print(text, " updates %s\n", update->input->name);
  }
  EACH (requirement, program->requirements) {
    text_print(text, "require ");
    print_expr(&printer, requirement->condition);
    text_print(text, " ");
    print_quoted(text, requirement->message ? requirement->message : "");
    text_print(text, "\n");
  }
}

void program_print(Text *text, const Program *program) {
  text_print(text, "tessel loop 2\n");
  print_interface(text, program);
  EACH (group, definition_groups(text->context, program->definitions)) {
    for (int at = 0; at < group->count && group->count > 1; at++) {
      Printer own = printer_for(program, text);
      announce_member(&own, group->items[at]->tensor);
    }
    EACH (definition, *group) {
      Printer own = printer_for(program, text);
      print_definition(&own, *definition, group->count > 1);
    }
  }
}
