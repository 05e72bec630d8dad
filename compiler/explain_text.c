// The explanation for a terminal.
#include "compiler/explain.h"

#include <inttypes.h>
#include <string.h>

enum { LONGEST_LINE_SHOWN = 200 };

const char *amount_string(Context *context, double amount, const char *unit) {
  static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
  int power = 0;
  for (; amount >= 999.5 && power + 1 < COUNT_OF(prefixes); power++)
    amount /= 1000;
  return format_string(context, "%.3g %s%s", amount, prefixes[power], unit);
}

const char *typical_string(const Explanation *explanation) {
  Text text = {.context = explanation->context};
  EACH (size, explanation->program->sizes)
    text_print(&text, "%s%s=%" PRId64, text.length ? " " : "", size->symbol->symbol->name,
               typical_value(explanation->context, &explanation->typical, size->symbol));
  return text_string(&text);
}

// The whole line of a place, without its indentation.
static const char *line_string(Context *context, Place place) {
  const char *text = place.source->text;
  size_t start = place.offset;
  while (start > 0 && text[start - 1] != '\n' && text[start - 1] != '\r')
    start--;
  start += strspn(text + start, " \t");
  Text line = {.context = context};
  for (const char *at = text + start; *at && *at != '\n' && *at != '\r'; at++) {
    unsigned char byte = (unsigned char)*at;
    if (line.length >= LONGEST_LINE_SHOWN && (byte & 0xC0) != 0x80)
      return format_string(context, "%s...", text_string(&line));
    text_append(&line, byte < ' ' || byte == 0x7F ? " " : at, 1);
  }
  return text_string(&line);
}

static const char *location_string(Context *context, Place place) {
  const char *slash = strrchr(place.source->path, '/');
  return format_string(context, "%s:%d", slash ? slash + 1 : place.source->path, place_line(place));
}

static const char *location_prefix(Context *context, Place place) {
  return place.source ? format_string(context, "%s: ", location_string(context, place)) : "";
}

const char *cliff_string(Context *context, const Cliff *cliff) {
  return format_string(context, "%s%.1f times its floor: %s", location_prefix(context, cliff->place),
                       cliff->predicted_us / cliff->floor_us, cliff->reason);
}

const char *whole_box_string(Context *context, const WholeBox *box) {
  Text text = {.context = context};
  text_print(&text, "%s`%s` %s it costs the whole box: %.3g points of", location_prefix(context, box->place),
             box->condition,
             box->unless_ordered ? "bounds its loop only where the keys are in order; otherwise"
                                 : "bounds no loop, so",
             box->points);
  EACH (index, box->indices)
    text_print(&text, "%s %s", index == box->indices.items ? "" : ",", (*index)->symbol->name);
  return text_string(&text);
}

static void print_tensors(Text *text, const char *label, Tensors tensors) {
  if (!tensors.count)
    return;
  text_print(text, "  %-13s", label);
  EACH (tensor, tensors)
    text_print(text, "%s%s%s", tensor == tensors.items ? " " : ", ", (*tensor)->name,
               (*tensor)->role == TENSOR_INTERMEDIATE ? " (workspace)" : "");
  text_print(text, "\n");
}

static void print_resources(Text *text, const KernelReport *report) {
  Context *context = text->context;
  const char *settings = strstr(report->schedule, " with ");
  int length = (int)strcspn(report->schedule, "\n"),
      first = settings ? (int)(settings - report->schedule) : length;
  text_print(text, "  schedule      %.*s\n", first, report->schedule);
  if (settings)
    text_print(text, "               %.*s\n", length - first, settings);
  text_print(text, "  launch        %" PRId64 " block%s of %d threads, %s of shared memory%s\n",
             report->blocks, report->blocks == 1 ? "" : "s", report->threads,
             amount_string(context, report->shared_bytes, "B"), report->tma ? ", copies by TMA" : "");
  if (report->tensor_cores || report->why_no_tensor_cores)
    text_print(text, "  tensor cores  %s%s\n", report->tensor_cores ? "yes" : "no: ",
               report->tensor_cores ? "" : report->why_no_tensor_cores);
  if (report->float_atomics)
    text_print(text, "  atomics       it adds floats in no fixed order, so the last bits can vary; "
                     "--deterministic forbids that\n");
  text_print(text, "  work          %s, %s\n", amount_string(context, report->operations, "FLOP"),
             amount_string(context, report->bytes, "B"));
  text_print(text, "  predicted     %.1f us, limited by %s\n", report->predicted_us, report->limit);
}

static void print_kernel(Text *text, int number, const KernelSummary *kernel) {
  text_print(text, "\nkernel %d: %s\n", number, kernel->report->name);
  EACH (line, kernel->lines)
    text_print(text, "  %s | %s\n", location_string(text->context, *line), line_string(text->context, *line));
  print_tensors(text, "reads", kernel->reads);
  print_tensors(text, "writes", kernel->writes);
  print_resources(text, kernel->report);
  text_print(text, "  floor         %.1f us\n", kernel->floor.floor_us);
  if (kernel->floor.cliff.reason)
    text_print(text, "  cliff         %s\n", cliff_string(text->context, &kernel->floor.cliff));
  EACH (box, kernel->floor.whole_boxes)
    text_print(text, "  %-13s %s\n", box->unless_ordered ? "needs order" : "whole box",
               whole_box_string(text->context, box));
}

static void print_notes(Text *text, const FusionPlan *plan) {
  if (plan->notes.count)
    text_print(text, "\ndecisions\n");
  EACH (note, plan->notes)
    text_print(text, "  %s%s\n", location_prefix(text->context, note->place), note->text);
}

const char *explanation_text(const Explanation *explanation) {
  Context *context = explanation->context;
  const Compiled *compiled = explanation->compiled;
  const Floors *floors = &explanation->floors;
  int count = explanation->kernels.count;
  Text text = {.context = context};
  text_print(&text, "%s for %s%s%s\n", explanation->program->name, explanation->target.name,
             explanation->program->sizes.count ? ", at " : "", typical_string(explanation));
  text_print(&text, "  plan          %d kernel%s, %s workspace\n", count, count == 1 ? "" : "s",
             compiled->workspace_bytes ? amount_string(context, (double)compiled->workspace_bytes, "B of")
                                       : "no");
  text_print(&text, "  work          %s, %s of arguments\n",
             amount_string(context, compiled->operations, "FLOP"),
             amount_string(context, compiled->bytes, "B"));
  text_print(&text, "  floor         %.1f us for the %s and %s that it needs, at an %s's peak rates\n",
             floors->floor_us, amount_string(context, floors->operations, "FLOP"),
             amount_string(context, floors->bytes, "B"), explanation->target.card.name);
  text_print(&text, "  predicted     %.1f us\n", compiled->predicted_us);
  for (int i = 0; i < count; i++)
    print_kernel(&text, i, &explanation->kernels.items[i]);
  print_notes(&text, &compiled->fusion);
  return text_string(&text);
}
