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

// A definition, and what has been found out about it for the kernel in hand.
typedef struct {
  const Definition *definition;
  Tensors operands;
  const KernelReport *judged_for, *listed_for;
  bool is_computable;
} Origin;

typedef struct {
  Context *context;
  VECTOR(Origin *) all;
  Table of_tensor;
} Origins;

static Origins list_origins(Context *context, const Program *program) {
  Origins origins = {.context = context};
  EACH (definition, program->definitions) {
    PUSH(context, origins.all, NEW(context, Origin));
    *LAST(origins.all) = (Origin){*definition, .operands = tensors_read(context, *definition)};
    table_set(context, &origins.of_tensor, (*definition)->tensor, LAST(origins.all));
  }
  return origins;
}

// Whether the kernel does not load it, but does load all that it is made of. `origin` is NULL for an input.
static bool is_computable(const Origins *origins, const KernelSummary *kernel, Origin *origin) {
  if (!origin || origin->judged_for == kernel->report)
    return origin && origin->is_computable;
  bool so_far = !holds_part_of(kernel->reads, origin->definition->tensor, true);
  // The members of a recurrence lead back here.
  origin->judged_for = kernel->report;
  origin->is_computable = so_far;
  EACH (operand, origin->operands)
    so_far = so_far && (holds_part_of(kernel->reads, *operand, false) ||
                        is_computable(origins, kernel, table_get(&origins->of_tensor, *operand)));
  origin->is_computable = so_far;
  return so_far;
}

// Rewriting leaves few expressions their places. But a definition is inside a kernel if the kernel's results
// need it, and it is computable there.
static void add_definition(const Origins *origins, const KernelSummary *kernel, Origin *origin,
                           Places *places) {
  if (origin->listed_for == kernel->report)
    return;
  origin->listed_for = kernel->report;
  if (origin->definition->place.source)
    PUSH(origins->context, *places, origin->definition->place);
  EACH (operand, origin->operands) {
    Origin *source = table_get(&origins->of_tensor, *operand);
    if (is_computable(origins, kernel, source))
      add_definition(origins, kernel, source, places);
  }
}

static KernelSummary summarise(Context *context, const Origins *origins, const KernelReport *report) {
  KernelSummary summary = {.report = report};
  Places places = {0};
  Table seen = {0};
  Exprs nodes = {0};
  Tensors computed = {0};
  EACH (write, report->nest->writes) {
    add_tensor(context, &computed, write->tensor);
    if (!write->tensor->is_held)
      add_tensor(context, &summary.writes, write->tensor);
    if (write->place.source)
      PUSH(context, places, write->place);
    expr_collect(context, write->value, &seen, &nodes);
    expr_collect(context, write->condition, &seen, &nodes);
    EACH (subscript, write->subscripts)
      expr_collect(context, *subscript, &seen, &nodes);
  }
  EACH (node, nodes) {
    if ((*node)->op == OP_READ && !(*node)->tensor->is_held)
      add_tensor(context, &summary.reads, (*node)->tensor);
    if (has_own_place(*node))
      PUSH(context, places, (*node)->place);
  }
  EACH (origin, origins->all)
    if (holds_part_of(computed, (*origin)->definition->tensor, false))
      add_definition(origins, &summary, *origin, &places);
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
  Origins origins = list_origins(context, program);
  EACH (report, explanation.compiled->kernels) {
    PUSH(context, explanation.kernels, summarise(context, &origins, report));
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
