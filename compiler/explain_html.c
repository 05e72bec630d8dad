// The explanation as one page, with no script and nothing to fetch. All text from the source is escaped.
#include "compiler/explain.h"

#include <math.h>
#include <string.h>

static const char style[] =
    ":root{color-scheme:light dark;--rule:#8885;--shade:#8881}"
    "body{font:15px/1.5 system-ui,sans-serif;max-width:70rem;margin:2rem auto;padding:0 1rem}"
    "h1{margin-bottom:0}h2{margin-top:2rem;border-bottom:1px solid var(--rule)}"
    "pre{font:13px/1.5 ui-monospace,monospace;background:var(--shade);padding:.7rem;overflow-x:auto}"
    ".figures{display:flex;flex-wrap:wrap;gap:2.5rem}.figures b{display:block;font-size:1.4rem}"
    ".line{display:block;min-width:max-content}"
    ".line:before{content:attr(data-line);display:inline-block;width:4ch;margin-right:2ch;text-align:right;"
    "opacity:.5}"
    ".line[data-kernels]{background:hsla(var(--hue),70%,50%,.16)}"
    ".line[data-kernels]:after{content:attr(data-kernels);margin-left:3ch;opacity:.6;font-style:italic}"
    "svg{max-width:100%;font:12px system-ui,sans-serif}svg text{fill:currentColor}"
    ".edge{fill:none;stroke:#888}.grid{stroke:var(--rule)}.tensor{fill:var(--shade);stroke:#888}"
    ".workspace{stroke-dasharray:4 3}.kernel{fill:hsla(var(--hue),70%,50%,.3);stroke:hsl(var(--hue),70%,45%)}"
    "summary{cursor:pointer}";

static int kernel_hue(int kernel) {
  return (210 + kernel * 137) % 360;
}

static void print_escaped_bytes(Text *page, const char *text, size_t length) {
  for (const char *at = text; at < text + length; at++) {
    switch (*at) {
    case '<': text_print(page, "&lt;"); break;
    case '>': text_print(page, "&gt;"); break;
    case '&': text_print(page, "&amp;"); break;
    case '"': text_print(page, "&quot;"); break;
    default: text_append(page, at, 1);
    }
  }
}

static const char *escaped(Context *context, const char *text) {
  Text result = {.context = context};
  print_escaped_bytes(&result, text, strlen(text));
  return text_string(&result);
}

static void print_heading(Text *page, const Explanation *explanation) {
  Context *context = page->context;
  const Compiled *compiled = explanation->compiled;
  const char *name = escaped(context, explanation->program->name);
  text_print(page,
             "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">"
             "<meta name=\"viewport\" content=\"width=device-width\"><title>%s - "
             "Tessel</title>\n<style>%s</style></head>\n"
             "<body><h1>%s</h1><p>%s &nbsp; %s</p>\n",
             name, style, name, explanation->target.name, typical_string(explanation));
  text_print(page,
             "<div class=\"figures\"><div><b>%d</b>kernel%s</div><div><b>%.1f &micro;s</b>predicted</div>"
             "<div><b>%.1f "
             "&micro;s</b>floor</div><div><b>%s</b>work</div><div><b>%s</b>arguments</div><div><b>%s</"
             "b>workspace</div></div>\n",
             explanation->kernels.count, explanation->kernels.count == 1 ? "" : "s", compiled->predicted_us,
             explanation->floors.floor_us, amount_string(context, compiled->operations, "FLOP"),
             amount_string(context, compiled->bytes, "B"),
             amount_string(context, (double)compiled->workspace_bytes, "B"));
}

static void print_cliffs(Text *page, const Explanation *explanation) {
  Text items = {.context = page->context};
  for (int i = 0; i < explanation->kernels.count; i++) {
    const Cliff *cliff = &explanation->kernels.items[i].floor.cliff;
    if (cliff->reason)
      text_print(&items, "<li>kernel %d, %s</li>", i,
                 escaped(page->context, cliff_string(page->context, cliff)));
    EACH (box, explanation->kernels.items[i].floor.whole_boxes)
      text_print(&items, "<li>kernel %d, %s</li>", i,
                 escaped(page->context, whole_box_string(page->context, box)));
  }
  if (items.length)
    text_print(page, "<h2>Cliffs</h2><ul>%s</ul>\n", text_string(&items));
}

// ---- The source, with each line tinted by the kernels that it went into.

static bool has_line_within(const KernelSummary *kernel, const Source *source, size_t start, size_t end) {
  EACH (line, kernel->lines)
    if (line->source == source && line->offset >= start && line->offset <= end)
      return true;
  return false;
}

static void print_line(Text *page, const Explanation *explanation, const Source *source, int number,
                       size_t start, size_t end) {
  text_print(page, "<span class=\"line\" data-line=\"%d\"", number);
  bool is_used = false;
  for (int i = 0; i < explanation->kernels.count; i++) {
    if (!has_line_within(&explanation->kernels.items[i], source, start, end))
      continue;
    if (is_used)
      text_print(page, ", %d", i);
    else
      text_print(page, " style=\"--hue:%d\" data-kernels=\"kernel %d", kernel_hue(i), i);
    is_used = true;
  }
  text_print(page, is_used ? "\">" : ">");
  print_escaped_bytes(page, source->text + start, end - start);
  text_print(page, "</span>");
}

static void print_source(Text *page, const Explanation *explanation, const Source *source) {
  text_print(page, "<p>%s</p><pre>", escaped(page->context, source->path));
  int number = 1;
  for (size_t start = 0, end; start < source->length; start = end + 1) {
    end = start + strcspn(source->text + start, "\r\n");
    print_line(page, explanation, source, number++, start, end);
    end += source->text[end] == '\r' && source->text[end + 1] == '\n';
  }
  text_print(page, "</pre>\n");
}

static void print_sources(Text *page, const Explanation *explanation) {
  Table shown = {0};
  text_print(page, "<h2>Source</h2>");
  print_source(page, explanation, explanation->source);
  EACH (kernel, explanation->kernels) {
    EACH (line, kernel->lines) {
      if (line->source != explanation->source && !table_get(&shown, line->source))
        print_source(page, explanation, line->source);
      table_set(page->context, &shown, line->source, page);
    }
  }
}

// ---- The fusion graph, from the top: each kernel under the inputs that it first reads, over what it writes.

enum {
  NODE_WIDTH = 96,
  KERNEL_WIDTH = 280,
  NODE_HEIGHT = 26,
  NODE_GAP = 14,
  ROW_HEIGHT = 62,
  GRAPH_MARGIN = 8
};

typedef struct {
  int x, y; // of its middle
} Point;

typedef struct {
  Text edges, nodes;
  Table points; // of the tensors drawn so far
  int row, column, width;
} Graph;

static Point draw_node(Graph *graph, int width, const char *attributes, const char *label) {
  Point point = {GRAPH_MARGIN + graph->column * (NODE_WIDTH + NODE_GAP) + width / 2,
                 GRAPH_MARGIN + graph->row * ROW_HEIGHT + NODE_HEIGHT / 2};
  int room = width / 7;
  text_print(&graph->nodes,
             "<g><title>%s</title><rect %s x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" rx=\"5\"/>"
             "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%s%s</text></g>\n",
             escaped(graph->nodes.context, label), attributes, point.x - width / 2, point.y - NODE_HEIGHT / 2,
             width, NODE_HEIGHT, point.x, point.y + 4,
             escaped(graph->nodes.context, format_string(graph->nodes.context, "%.*s", room, label)),
             (int)strlen(label) > room ? "&hellip;" : "");
  graph->width = (int)larger(graph->width, point.x + width / 2 + GRAPH_MARGIN);
  graph->column++;
  return point;
}

static Point *draw_tensor(Graph *graph, const Tensor *tensor) {
  Point *point = NEW(graph->nodes.context, Point);
  *point = draw_node(graph, NODE_WIDTH,
                     tensor->role == TENSOR_INTERMEDIATE ? "class=\"tensor workspace\"" : "class=\"tensor\"",
                     tensor->name);
  table_set(graph->nodes.context, &graph->points, tensor, point);
  return point;
}

// An edge that skips rows bows out to the right, around the kernels between.
static void draw_edge(Graph *graph, Point from, Point to) {
  int top = from.y + NODE_HEIGHT / 2, bottom = to.y - NODE_HEIGHT / 2, middle = (top + bottom) / 2;
  int bow = to.y - from.y > ROW_HEIGHT ? KERNEL_WIDTH + (to.y - from.y) / 4 : 0;
  text_print(&graph->edges, "<path class=\"edge\" d=\"M%d %dC%d %d %d %d %d %d\"/>\n", from.x, top,
             from.x + bow, bow ? top + NODE_HEIGHT : middle, to.x + bow, bow ? bottom - NODE_HEIGHT : middle,
             to.x, bottom);
  graph->width = (int)larger(graph->width, larger(from.x, to.x) + bow);
}

static void next_row(Graph *graph) {
  graph->row += graph->column > 0;
  graph->column = 0;
}

static void draw_kernel(Graph *graph, int number, const KernelSummary *kernel) {
  Context *context = graph->nodes.context;
  EACH (tensor, kernel->reads)
    if (!table_get(&graph->points, *tensor))
      draw_tensor(graph, *tensor);
  next_row(graph);
  Point point = draw_node(graph, KERNEL_WIDTH,
                          format_string(context, "class=\"kernel\" style=\"--hue:%d\"", kernel_hue(number)),
                          format_string(context, "kernel %d: %.1f us%s", number, kernel->report->predicted_us,
                                        kernel->report->tensor_cores ? ", on tensor cores" : ""));
  EACH (tensor, kernel->reads)
    draw_edge(graph, *(Point *)table_get(&graph->points, *tensor), point);
  next_row(graph);
  EACH (tensor, kernel->writes)
    draw_edge(graph, point, *draw_tensor(graph, *tensor));
}

static void print_graph(Text *page, const Explanation *explanation) {
  Graph graph = {.edges = {.context = page->context}, .nodes = {.context = page->context}};
  for (int i = 0; i < explanation->kernels.count; i++)
    draw_kernel(&graph, i, &explanation->kernels.items[i]);
  int height = graph.row * ROW_HEIGHT + NODE_HEIGHT + 2 * GRAPH_MARGIN;
  text_print(
      page,
      "<h2>Fusion</h2><p>Only these tensors touch device memory. Dashed ones lie in the workspace.</p>"
      "<svg role=\"img\" aria-label=\"fusion graph\" width=\"%d\" viewBox=\"0 0 %d %d\">\n%s%s</svg>\n",
      graph.width, graph.width, height, text_string(&graph.edges), text_string(&graph.nodes));
}

// ---- The roofline: TFLOP/s against FLOP to a byte, in decades.

enum { PLOT_LEFT = 56, PLOT_TOP = 12, DECADE_WIDTH = 100, DECADE_HEIGHT = 60 };
enum { LOWEST_INTENSITY = -2, HIGHEST_INTENSITY = 4, LOWEST_RATE = -2, HIGHEST_RATE = 3 };

static double plot_x(double intensity) {
  return PLOT_LEFT + DECADE_WIDTH * (fmin(fmax(log10(intensity), LOWEST_INTENSITY), HIGHEST_INTENSITY) -
                                     LOWEST_INTENSITY);
}

static double plot_y(double rate) {
  return PLOT_TOP + DECADE_HEIGHT * (HIGHEST_RATE - fmin(fmax(log10(rate), LOWEST_RATE), HIGHEST_RATE));
}

static void print_axes(Text *page) {
  double left = plot_x(0), right = plot_x(INFINITY), top = plot_y(INFINITY), bottom = plot_y(0);
  for (int decade = LOWEST_INTENSITY; decade <= HIGHEST_INTENSITY; decade++) {
    double value = pow(10, decade), x = plot_x(value);
    text_print(page,
               "<path class=\"grid\" d=\"M%.0f %.0fV%.0f\"/><text x=\"%.0f\" y=\"%.0f\" "
               "text-anchor=\"middle\">%g</text>\n",
               x, top, bottom, x, bottom + 16, value);
  }
  for (int decade = LOWEST_RATE; decade <= HIGHEST_RATE; decade++) {
    double value = pow(10, decade), y = plot_y(value);
    text_print(page,
               "<path class=\"grid\" d=\"M%.0f %.0fH%.0f\"/><text x=\"%.0f\" y=\"%.0f\" "
               "text-anchor=\"end\">%g</text>\n",
               left, y, right, left - 6, y + 4, value);
  }
  text_print(page,
             "<text x=\"%.0f\" y=\"%.0f\" text-anchor=\"middle\">FLOP for each byte moved</text>"
             "<text transform=\"translate(12 %.0f) rotate(-90)\" text-anchor=\"middle\">TFLOP/s</text>\n",
             (left + right) / 2, bottom + 34, (top + bottom) / 2);
}

static void print_roof(Text *page, const Target *target, double macs, const char *label) {
  double peak = 2 * macs * target->card.processors * target->card.cycles_per_us / 1e6,
         bandwidth = target->card.memory_bytes_per_us / 1e6;
  double lowest = pow(10, LOWEST_INTENSITY);
  text_print(page,
             "<path class=\"edge\" stroke-width=\"2\" d=\"M%.0f %.0fL%.0f %.0fH%.0f\"/><text x=\"%.0f\" "
             "y=\"%.0f\">%s, %.0f</text>\n",
             plot_x(lowest), plot_y(lowest * bandwidth), plot_x(peak / bandwidth), plot_y(peak),
             plot_x(INFINITY), plot_x(INFINITY) + 10, plot_y(peak) + 4, label, peak);
}

static void print_roofline(Text *page, const Explanation *explanation) {
  int width = (int)plot_x(INFINITY) + 170;
  text_print(page,
             "<h2>Roofline</h2><p>Each kernel at its predicted rate, under the target's limits.</p>"
             "<svg role=\"img\" aria-label=\"roofline\" width=\"%d\" viewBox=\"0 0 %d %.0f\">\n",
             width, width, plot_y(0) + 42);
  print_axes(page);
  print_roof(page, &explanation->target, explanation->target.card.tensor_macs, "16-bit tensor cores");
  for (int i = 0; i < explanation->kernels.count; i++) {
    const KernelReport *report = explanation->kernels.items[i].report;
    double x = plot_x(report->operations / report->bytes),
           y = plot_y(report->operations / report->predicted_us / 1e6);
    text_print(page,
               "<circle class=\"kernel\" style=\"--hue:%d\" cx=\"%.0f\" cy=\"%.0f\" r=\"9\"/><text "
               "x=\"%.0f\" y=\"%.0f\" text-anchor=\"middle\">%d</text>\n",
               kernel_hue(i), x, y, x, y + 4, i);
  }
  text_print(page, "</svg>\n");
}

static void print_snapshots(Text *page, const Explanation *explanation) {
  Context *context = page->context;
  text_print(page, "<h2>The IR after each pass</h2>\n");
  EACH (snapshot, explanation->snapshots)
    text_print(page, "<details><summary>%s%s%s</summary><pre>%s</pre></details>\n", snapshot->pass,
               snapshot->kernel ? ", " : "", escaped(context, snapshot->kernel ? snapshot->kernel : ""),
               escaped(context, snapshot->text));
}

const char *explanation_html(const Explanation *explanation) {
  Context *context = explanation->context;
  Text page = {.context = context};
  print_heading(&page, explanation);
  print_cliffs(&page, explanation);
  print_graph(&page, explanation);
  text_print(&page, "<h2>Kernels and decisions</h2><pre style=\"white-space:pre-wrap\">%s</pre>\n",
             escaped(context, explanation_text(explanation)));
  print_roofline(&page, explanation);
  print_sources(&page, explanation);
  print_snapshots(&page, explanation);
  text_print(&page, "</body></html>\n");
  return text_string(&page);
}
