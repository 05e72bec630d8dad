// Gathers an explanation: runs the pipeline, and traces each kernel back to tensors and source lines.
#include "compiler/explain.h"

#include <stdlib.h>
#include <string.h>

static void add_tensor(Context *context, Tensors *tensors, Tensor *tensor) {
  EACH (known, *tensors)
    if (*known == tensor)
      return;
  PUSH(context, *tensors, tensor);
}

static int compare_places(const void *left, const void *right) {
  const Place *a = left, *b = right;
  int order = strcmp(a->source->path, b->source->path);
  return order ? order : (a->offset > b->offset) - (a->offset < b->offset);
}

static bool on_one_line(Place first, Place second) {
  return first.source == second.source &&
         strcspn(first.source->text + first.offset, "\r\n") >= second.offset - first.offset;
}

static Places one_for_each_line(Context *context, Places places) {
  Places lines = {0};
  if (places.count)
    qsort(places.items, (size_t)places.count, sizeof(Place), compare_places);
  EACH (place, places)
    if (!lines.count || !on_one_line(LAST(lines), *place))
      PUSH(context, lines, *place);
  return lines;
}

// Equal expressions are one node with one place, so those that many lines share would mislead.
static bool has_own_place(const Expr *e) {
  return e->place.source && e->op != OP_CONSTANT && e->op != OP_SYMBOL &&
         (e->kind == KIND_FLOAT || e->op == OP_REDUCE);
}

// What fusion splits off the definition of `y` is named `y.1`, `y.part0` and so on.
static bool holds_part_of(Tensors tensors, const Tensor *whole, bool must_be_whole) {
  size_t length = strlen(whole->name);
  EACH (tensor, tensors) {
    const char *name = (*tensor)->name;
    if (!strncmp(name, whole->name, length) && (!name[length] || (!must_be_whole && name[length] == '.')))
      return true;
  }
  return false;
}

static Tensors tensors_read(Context *context, const Definition *definition) {
  Tensors tensors = {0};
  Exprs nodes = definition_nodes(context, definition);
  EACH (node, nodes)
    if ((*node)->op == OP_READ && (*node)->tensor != definition->tensor)
      add_tensor(context, &tensors, (*node)->tensor);
  return tensors;
}

// Rewriting leaves few expressions their places. But a definition is inside a kernel if the kernel's results
// need it, and it is not loaded, though all that it is made of is.
static void add_fused_definitions(Context *context, const Program *program, const KernelSummary *kernel,
                                  Places *places) {
  int count = program->definitions.count;
  Tensors *operands = NEW_ARRAY(context, Tensors, count);
  Table computable = {0}, needed = {0};
  for (int i = 0; i < count; i++) {
    Definition *definition = program->definitions.items[i];
    operands[i] = tensors_read(context, definition);
    bool is_computable = !holds_part_of(kernel->reads, definition->tensor, true);
    EACH (operand, operands[i])
      is_computable &= table_get(&computable, *operand) || holds_part_of(kernel->reads, *operand, false);
    if (is_computable)
      table_set(context, &computable, definition->tensor, definition);
  }
  for (int i = count - 1; i >= 0; i--) {
    Definition *definition = program->definitions.items[i];
    bool is_fused = table_get(&needed, definition->tensor) && table_get(&computable, definition->tensor);
    if (!is_fused && !holds_part_of(kernel->writes, definition->tensor, false))
      continue;
    if (definition->place.source)
      PUSH(context, *places, definition->place);
    EACH (operand, operands[i])
      table_set(context, &needed, *operand, definition);
  }
}

static KernelSummary summarise(Context *context, const Program *program, const KernelReport *report) {
  KernelSummary summary = {.report = report};
  Places places = {0};
  Table seen = {0};
  Exprs nodes = {0};
  EACH (write, report->nest->writes) {
    add_tensor(context, &summary.writes, write->tensor);
    if (write->place.source)
      PUSH(context, places, write->place);
    expr_collect(context, write->value, &seen, &nodes);
    expr_collect(context, write->condition, &seen, &nodes);
    EACH (subscript, write->subscripts)
      expr_collect(context, *subscript, &seen, &nodes);
  }
  EACH (node, nodes) {
    if ((*node)->op == OP_READ)
      add_tensor(context, &summary.reads, (*node)->tensor);
    if (has_own_place(*node))
      PUSH(context, places, (*node)->place);
  }
  add_fused_definitions(context, program, &summary, &places);
  summary.lines = one_for_each_line(context, places);
  return summary;
}

static const struct {
  const char *name;
  const char *(*write)(const Explanation *);
  bool shows_ir;
} formats[] = {
    {"text", explanation_text, false}, {"json", explanation_json, false}, {"html", explanation_html, true}};

static const char *format_name(int index) {
  return index < COUNT_OF(formats) ? formats[index].name : NULL;
}

static Explanation gather(Call *call, bool with_ir) {
  Context *context = call->context;
  ChosenOp op = choose_op(call);
  Program *program = lower_chosen_op(&op);
  const Request *request = list_requests(&op, program).items;
  PipelineRun run = {
      .call = call, .keeps_all_text = with_ir, .observer = {.typical_only = true, .skip_code = !with_ir}};
  Explanation explanation = {.context = context,
                             .source = op.sources.items[0],
                             .program = program,
                             .target = target_for(context, request),
                             .typical = typical_sizes(context, program, request)};
  explanation.compiled = run_pipeline(&run, program, request);
  explanation.snapshots = run.snapshots;
  explanation.floors = find_floors(context, request, explanation.compiled);
  EACH (report, explanation.compiled->kernels) {
    PUSH(context, explanation.kernels, summarise(context, program, report));
    LAST(explanation.kernels).floor = explanation.floors.kernels[explanation.kernels.count - 1];
  }
  return explanation;
}

typedef struct {
  const char *format;
  char **text;
} Wanted;

static void explain(Call *call, void *argument) {
  const Wanted *wanted = argument;
  call_require(call, wanted->text, "text");
  int format = call_choose(call, "format", wanted->format, format_name);
  Explanation explanation = gather(call, formats[format].shows_ir);
  *wanted->text = call_return_text(call, formats[format].write(&explanation));
}

tsl_status tsl_explain(const tsl_source *source, const tsl_options *options, const char *format, char **text,
                       tsl_error *error) {
  return call_run(source, options, explain, &(Wanted){format, text}, error);
}
