// The explanation for programs. docs/tslc.md lists the fields; they may be added to, but never changed.
#include "compiler/explain.h"

#include <json-c/json.h>
#include <math.h>
#include <string.h>

enum { FORMAT_VERSION = 1 };

static void release(void *object) {
  json_object_put(object);
}

// Each value joins its parent as soon as it is made, so an unwinding frees it with the root.
static json_object *add(json_object *parent, const char *name, json_object *value) {
  if (!parent ||
      (name ? json_object_object_add(parent, name, value) : json_object_array_add(parent, value))) {
    json_object_put(value);
    return NULL;
  }
  return value;
}

static void add_string(json_object *parent, const char *name, const char *text) {
  add(parent, name, text ? json_object_new_string(text) : NULL);
}

static void add_integer(json_object *parent, const char *name, int64_t value) {
  add(parent, name, json_object_new_int64(value));
}

static void add_real(Context *context, json_object *parent, const char *name, double value) {
  add(parent, name,
      isfinite(value) ? json_object_new_double_s(value, format_string(context, "%.6g", value)) : NULL);
}

static void add_place(json_object *parent, Place place) {
  add_string(parent, "file", place.source ? place.source->path : NULL);
  add(parent, "line", place.source ? json_object_new_int(place_line(place)) : NULL);
}

static void add_tensors(json_object *parent, const char *name, Tensors tensors) {
  json_object *list = add(parent, name, json_object_new_array());
  EACH (tensor, tensors)
    add_string(list, NULL, (*tensor)->name);
}

static void add_cliff(json_object *kernel, const Cliff *cliff) {
  json_object *entry = add(kernel, "cliff", cliff->reason ? json_object_new_object() : NULL);
  add_place(entry, cliff->place);
  add_string(entry, "reason", cliff->reason);
}

static void add_whole_boxes(Context *context, json_object *kernel, WholeBoxes boxes) {
  json_object *list = add(kernel, "whole_boxes", json_object_new_array());
  EACH (box, boxes) {
    json_object *entry = add(list, NULL, json_object_new_object());
    add_place(entry, box->place);
    add_string(entry, "condition", box->condition);
    add_real(context, entry, "points", box->points);
    add(entry, "unless_ordered", json_object_new_boolean(box->unless_ordered));
  }
}

static void add_kernel(Context *context, json_object *kernels, const KernelSummary *summary) {
  const KernelReport *report = summary->report;
  json_object *kernel = add(kernels, NULL, json_object_new_object());
  add_string(kernel, "name", report->name);
  add(kernel, "tensor_cores", json_object_new_boolean(report->tensor_cores));
  add_string(kernel, "why_no_tensor_cores", report->why_no_tensor_cores);
  add(kernel, "tma", json_object_new_boolean(report->tma));
  add(kernel, "float_atomics", json_object_new_boolean(report->float_atomics));
  add_string(kernel, "schedule",
             format_string(context, "%.*s", (int)strcspn(report->schedule, "\n"), report->schedule));
  add_integer(kernel, "blocks", report->blocks);
  add_integer(kernel, "threads", report->threads);
  add_integer(kernel, "shared_bytes", report->shared_bytes);
  add_real(context, kernel, "flops", report->operations);
  add_real(context, kernel, "bytes", report->bytes);
  add_real(context, kernel, "predicted_us", report->predicted_us);
  add_real(context, kernel, "floor_us", summary->floor.floor_us);
  add_cliff(kernel, &summary->floor.cliff);
  add_whole_boxes(context, kernel, summary->floor.whole_boxes);
  add_string(kernel, "limit", report->limit);
  add_real(context, kernel, "launches", report->launches);
  json_object *features = add(kernel, "features", json_object_new_object());
  for (int i = 0; feature_name(i); i++)
    add_real(context, features, feature_name(i), feature_value(report->features, i));
  add_tensors(kernel, "reads", summary->reads);
  add_tensors(kernel, "writes", summary->writes);
  json_object *lines = add(kernel, "lines", json_object_new_array());
  EACH (line, summary->lines)
    add_place(add(lines, NULL, json_object_new_object()), *line);
}

static void add_totals(const Explanation *explanation, json_object *root) {
  Context *context = explanation->context;
  const Compiled *compiled = explanation->compiled;
  add_integer(root, "format", FORMAT_VERSION);
  add_string(root, "op", explanation->program->name);
  add_string(root, "arch", explanation->target.name);
  add_string(root, "card", explanation->target.card.name);
  json_object *typical = add(root, "typical", json_object_new_object());
  EACH (size, explanation->program->sizes)
    add_integer(typical, size->symbol->symbol->name,
                typical_value(context, &explanation->typical, size->symbol));
  add_integer(root, "workspace_bytes", compiled->workspace_bytes);
  add_real(context, root, "flops", compiled->operations);
  add_real(context, root, "bytes", compiled->bytes);
  add_real(context, root, "needed_flops", explanation->floors.operations);
  add_real(context, root, "needed_bytes", explanation->floors.bytes);
  add_real(context, root, "floor_us", explanation->floors.floor_us);
  add_real(context, root, "predicted_us", compiled->predicted_us);
  add_string(root, "schedule", compiled->schedule);
}

const char *explanation_json(const Explanation *explanation) {
  Context *context = explanation->context;
  json_object *root = json_object_new_object();
  context_on_destroy(context, release, root);
  add_totals(explanation, root);
  json_object *kernels = add(root, "kernels", json_object_new_array());
  EACH (kernel, explanation->kernels)
    add_kernel(context, kernels, kernel);
  json_object *notes = add(root, "notes", json_object_new_array());
  EACH (note, explanation->compiled->fusion.notes) {
    json_object *entry = add(notes, NULL, json_object_new_object());
    add_place(entry, note->place);
    add_string(entry, "text", note->text);
  }
  const char *text = json_object_to_json_string_ext(root, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                              JSON_C_TO_STRING_NOSLASHESCAPE);
  if (!root || !text)
    fail(context, (Place){0}, "out of memory");
  return format_string(context, "%s\n", text);
}
