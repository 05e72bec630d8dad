#include "ir/nest/translate.h"

#include "ir/expr/ops.h"

#include <ctype.h>
#include <string.h>

Translation translation_between(const Closed *from, const Closed *to) {
  Translation translation = {to->setting.context, from, .to = to};
  Context *context = translation.context;
  for (int i = 0; i < from->nodes.count; i++)
    table_set(context, &translation.images, from->nodes.items[i], to->nodes.items[i]);
  for (int i = 0; i < from->tensors.count; i++)
    table_set(context, &translation.images, from->tensors.items[i], to->tensors.items[i]);
  table_set(context, &translation.images, from->nest, (void *)to->nest);
  return translation;
}

const char *translate_text(const Translation *translation, const char *text) {
  return text ? format_string(translation->context, "%s", text) : NULL;
}

static bool same_place(Place a, Place b) {
  return a.source == b.source && a.offset == b.offset && a.length == b.length;
}

static Place translate_place(const Translation *translation, Place place) {
  const Closed *from = translation->from, *to = translation->to;
  if (!to || !place.source)
    return place;
  for (int i = 0; i < from->nest->writes.count; i++)
    if (same_place(from->nest->writes.items[i].place, place))
      return to->nest->writes.items[i].place;
  for (int i = 0; i < from->nodes.count; i++)
    if (same_place(from->nodes.items[i]->place, place))
      return to->nodes.items[i]->place;
  return (Place){0};
}

// The longest name of a parameter with which some text starts, and what stands for it.
typedef struct {
  size_t length;
  const char *image;
} Stem;

static void try_stem(Stem *best, const char *text, const char *name, const char *image) {
  size_t length = strlen(name);
  if (length > best->length && strncmp(text, name, length) == 0 && !isalpha((unsigned char)text[length]))
    *best = (Stem){length, image};
}

// A form names its tensor after the one that it serves.
static const char *tensor_name(const Translation *translation, const char *name) {
  const Closed *from = translation->from, *to = translation->to;
  Stem stem = {0, ""};
  for (int i = 0; to && i < from->tensors.count; i++)
    try_stem(&stem, name, from->tensors.items[i]->name, to->tensors.items[i]->name);
  return format_string(translation->context, "%s%s", stem.image, name + stem.length);
}

// A form names its index by words and the names of other indices, with underscores between.
static const char *index_name(const Translation *translation, const char *name) {
  const Closed *from = translation->from, *to = translation->to;
  Text text = {.context = translation->context};
  while (*name) {
    Stem stem = {0, ""};
    for (int i = 0; to && i < from->nodes.count; i++)
      if (expr_is_index(from->nodes.items[i]))
        try_stem(&stem, name, from->nodes.items[i]->symbol->name, to->nodes.items[i]->symbol->name);
    name += stem.length;
    size_t rest = strcspn(name, "_");
    rest += name[rest] == '_';
    text_print(&text, "%s%.*s", stem.image, (int)rest, name);
    name += rest;
  }
  return text_string(&text);
}

Exprs translate_exprs(Translation *translation, Exprs list) {
  Exprs images = {NEW_ARRAY(translation->context, Expr *, list.count), list.count, list.count};
  for (int i = 0; i < list.count; i++)
    images.items[i] = translate_expr(translation, list.items[i]);
  return images;
}

Tensor *translate_tensor(Translation *translation, Tensor *tensor) {
  Tensor *image = tensor ? table_get(&translation->images, tensor) : NULL;
  if (image || !tensor)
    return image;
  image = NEW(translation->context, Tensor);
  table_set(translation->context, &translation->images, tensor, image);
  *image = *tensor;
  image->name = tensor_name(translation, tensor->name);
  image->complaint = translate_text(translation, tensor->complaint);
  image->place = translate_place(translation, tensor->place);
  image->shape = translate_exprs(translation, tensor->shape);
  image->symbol = translate_expr(translation, tensor->symbol);
  image->fallback = translate_expr(translation, tensor->fallback);
  return image;
}

Tensors translate_tensors(Translation *translation, Tensors tensors) {
  Tensors images = {0};
  EACH (tensor, tensors)
    PUSH(translation->context, images, translate_tensor(translation, *tensor));
  return images;
}

static Expr *translate_symbol(Translation *translation, const Expr *e) {
  Symbol symbol = *e->symbol;
  symbol.tensor = translate_tensor(translation, symbol.tensor);
  Expr *made_with_scalar = table_get(&translation->images, e);
  if (made_with_scalar)
    return made_with_scalar;
  symbol.name =
      expr_is_index(e) ? index_name(translation, symbol.name) : translate_text(translation, symbol.name);
  symbol.extent = translate_expr(translation, symbol.extent);
  symbol.place = translate_place(translation, symbol.place);
  return expr_symbol(translation->context, symbol);
}

static Expr *translate_operation(Translation *translation, const Expr *e) {
  Exprs operands = translate_exprs(translation, (Exprs){e->operands, e->count, e->count});
  Expr like = *e;
  like.place = translate_place(translation, e->place);
  if (e->op == OP_READ)
    like.tensor = translate_tensor(translation, e->tensor);
  return e->count ? expr_rebuild(translation->context, &like, operands.items)
                  : expr_read(translation->context, like.tensor, NULL);
}

Expr *translate_expr(Translation *translation, Expr *e) {
  Expr *image = e ? table_get(&translation->images, e) : NULL;
  if (image || !e)
    return image;
  if (e->op == OP_CONSTANT)
    image = expr_constant(translation->context, e->kind, constant_value(e));
  else
    image = e->op == OP_SYMBOL ? translate_symbol(translation, e) : translate_operation(translation, e);
  table_set(translation->context, &translation->images, e, image);
  return image;
}

static void translate_in_order(Translation *translation, Exprs roots) {
  Table seen = {0};
  Exprs nodes = {0};
  EACH (root, roots)
    expr_collect(translation->context, *root, &seen, &nodes);
  exprs_sort(nodes);
  EACH (node, nodes)
    translate_expr(translation, *node);
}

const Nest *translate_nest(Translation *translation, const Nest *nest) {
  Context *context = translation->context;
  Nest *image = table_get(&translation->images, nest);
  if (image)
    return image;
  Exprs roots = nest_nodes(context, nest);
  EACH (write, nest->writes)
    EACH (index, write->indices)
      PUSH(context, roots, *index);
  translate_in_order(translation, roots);
  image = NEW(context, Nest);
  *image = (Nest){.step = translate_expr(translation, nest->step),
                  .carried = translate_expr(translation, nest->carried),
                  .is_standby = nest->is_standby,
                  .is_busy = nest->is_busy,
                  .has_gaps = nest->has_gaps,
                  .stages_terms = nest->stages_terms,
                  .is_unlisted = nest->is_unlisted};
  EACH (write, nest->writes) {
    Write copy = *write;
    copy.tensor = translate_tensor(translation, write->tensor);
    copy.indices = translate_exprs(translation, write->indices);
    copy.subscripts = translate_exprs(translation, write->subscripts);
    copy.condition = translate_expr(translation, write->condition);
    copy.value = translate_expr(translation, write->value);
    copy.place = translate_place(translation, write->place);
    PUSH(context, image->writes, copy);
  }
  table_set(context, &translation->images, nest, image);
  return image;
}

Schedule translate_schedule(Translation *translation, const Schedule *schedule) {
  Context *context = translation->context;
  Schedule image = *schedule;
  image.tilings = (__typeof__(image.tilings)){0};
  image.forms = (FormUses){0};
  EACH (tiling, schedule->tilings)
    PUSH(context, image.tilings,
         (Tiling){translate_expr(translation, tiling->index), tiling->size, tiling->walk});
  EACH (use, schedule->forms)
    PUSH(context, image.forms,
         (FormUse){use->name, use->number, translate_expr(translation, use->index),
                   use->tensor ? translate_tensor(translation, use->tensor) : NULL});
  image.sweep = translate_expr(translation, schedule->sweep);
  return image;
}

static const Program *open_program(Context *context, const Program *whole, Tensors tensors) {
  Program *program = NEW(context, Program);
  *program =
      (Program){whole->name, whole->float_type, whole->precision, .deterministic = whole->deterministic};
  EACH (tensor, tensors)
    if ((*tensor)->role != TENSOR_INTERMEDIATE)
      PUSH(context, program->parameters, *tensor);
  return program;
}

static const Typical *open_typical(Translation *translation, const Typical *whole) {
  Context *context = translation->context;
  Typical *typical = NEW(context, Typical);
  for (int i = 0; i < whole->symbols.count; i++) {
    Expr *size = table_get(&translation->images, whole->symbols.items[i]);
    if (!size)
      continue;
    PUSH(context, typical->symbols, size);
    PUSH(context, typical->values, translate_expr(translation, whole->values.items[i]));
  }
  return typical;
}

static Memory *open_memory(Translation *translation, const Closed *closed, Exprs truths) {
  Context *context = translation->context;
  Memory *memory = NEW(context, Memory);
  *memory = (Memory){context, facts_create(context, NULL),
                     .assumes_layout = closed->setting.memory->assumes_layout};
  EACH (truth, truths)
    facts_assume(context, memory->facts, *truth);
  EACH (tensor, closed->tensors) {
    if ((*tensor)->role != TENSOR_INPUT && (*tensor)->role != TENSOR_OUTPUT)
      continue;
    Placement *placement = NEW(context, Placement);
    *placement = *placement_of(closed->setting.memory, *tensor);
    placement->strides = translate_exprs(translation, placement->strides);
    table_set(context, &memory->placements, translate_tensor(translation, *tensor), placement);
  }
  return memory;
}

Closed *closed_open(Context *context, const Closed *closed) {
  Translation translation = {context, .from = closed};
  translate_in_order(&translation, closed->nodes);
  Closed *opened = NEW(context, Closed);
  opened->nodes = translate_exprs(&translation, closed->nodes);
  opened->truths = translate_exprs(&translation, closed->truths);
  opened->tensors = translate_tensors(&translation, closed->tensors);
  opened->nest = translate_nest(&translation, closed->nest);
  if (closed->schedule) {
    Schedule *schedule = NEW(context, Schedule);
    *schedule = translate_schedule(&translation, closed->schedule);
    opened->schedule = schedule;
  }
  opened->setting = closed->setting;
  opened->setting.context = context;
  opened->setting.program = open_program(context, closed->setting.program, opened->tensors);
  opened->setting.typical = open_typical(&translation, closed->setting.typical);
  opened->setting.memory = open_memory(&translation, closed, opened->truths);
  return opened;
}
