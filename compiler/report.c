#include "compiler/report.h"

#include "passes/tile/contraction.h"
#include "passes/tile/indices.h"

#include <math.h>

// The schedule file, with another option for one nest if `changed` is not negative.
static const char *schedule_text(Context *context, const BuiltVariant *built, int changed,
                                 const Solution *other) {
  Text text = {.context = context};
  text_print(&text, "tessel-schedule %d\n", built->job.request->has_format_1_plan ? 1 : SCHEDULE_VERSION);
  fusion_choices_print(&text, &built->fusion.choices);
  for (int i = 0; i < built->nests.count; i++) {
    const Solution *solution = i == changed ? other : built->nests.items[i].best.items;
    schedule_print(&text, i, &solution->kernels.items[solution->main].schedule);
  }
  return text_string(&text);
}

// The chosen one stays first, even where another is predicted a little faster, but was thought too risky.
static void list_alternatives(Context *context, const BuiltVariant *built, int count, Compiled *compiled) {
  PUSH(context, compiled->alternatives, (Alternative){compiled->schedule, compiled->predicted_us});
  for (int i = 0; i < built->nests.count && count > 1; i++) {
    const Solutions *nest = &built->nests.items[i];
    EACH (option, nest->best) {
      if (option == nest->best.items)
        continue;
      Alternative added = {schedule_text(context, built, i, option),
                           compiled->predicted_us + option->us - nest->best.items[0].us};
      PUSH(context, compiled->alternatives, added);
      Alternative *list = compiled->alternatives.items;
      for (int at = compiled->alternatives.count - 1;
           at > 1 && list[at - 1].predicted_us > added.predicted_us; at--) {
        list[at] = list[at - 1];
        list[at - 1] = added;
      }
    }
  }
  compiled->alternatives.count = (int)smaller(compiled->alternatives.count, larger(count, 1));
}

static const char *why_no_tensor_cores(const Setting *setting, const Nest *nest) {
  const char *reason = NULL;
  Exprs nodes = indices_of(setting, nest)->nodes;
  EACH (node, nodes) {
    const Contraction *contraction = (*node)->op == OP_REDUCE ? contraction_of(setting, nest, *node) : NULL;
    if (contraction && contraction->suits_tensor_cores)
      return "at these sizes the contraction is too small or too thin for them to pay";
    if (contraction)
      reason = !setting->target->wgmma && !setting->target->mma ? "they are switched off"
               : contraction->sum_type == TYPE_F32
                   ? "its factors may not be rounded to 16 bits; cast them to bf16 or f16, or pass "
                     "--precision tf32"
                   : "they take only 16-bit floats, 8-bit floats and integers, and tf32";
  }
  return reason;
}

static KernelReport report_kernel(const Setting *setting, const KernelOrder *kernel, int number) {
  Context *context = setting->context;
  const BuiltKernel *built = &kernel->built;
  Estimate estimate = kernel->scheduled->estimate;
  double overlap = overlapped_launch_us(setting->target);
  double launches = typical_launches(setting, kernel->scheduled->nest);
  Text schedule = {.context = context};
  schedule_print(&schedule, number, &kernel->scheduled->schedule);
  KernelReport report = {.name = built->launch->name,
                         .nest = kernel->scheduled->nest,
                         .schedule = text_string(&schedule),
                         .forms = kernel->scheduled->schedule.forms,
                         .tensor_cores = built->tensor_cores,
                         .tma = built->tma,
                         .float_atomics = built->float_atomics,
                         .threads = built->launch->threads,
                         .shared_bytes = built->launch->shared_bytes,
                         .blocks = (int64_t)estimate.blocks,
                         .operations = launches * estimate.operations,
                         .bytes = launches * estimate.bytes,
                         .predicted_us = launches * (estimate.us - overlap) + overlap,
                         .launches = launches,
                         .features = &kernel->scheduled->estimate.features,
                         .limit = estimate.limit};
  report.why_no_tensor_cores =
      report.tensor_cores ? NULL : why_no_tensor_cores(setting, kernel->scheduled->nest);
  return report;
}

void report_variant(const Setting *setting, const BuiltVariant *built, int alternatives, Compiled *compiled) {
  Context *context = setting->context;
  double traffic = 0;
  compiled->fusion = built->fusion;
  compiled->schedule = schedule_text(context, built, -1, NULL);
  EACH (kernel, built->kernels) {
    PUSH(context, compiled->kernels, report_kernel(setting, *kernel, compiled->kernels.count));
    compiled->operations += LAST(compiled->kernels).operations;
    compiled->predicted_us += LAST(compiled->kernels).predicted_us -
                              (kernel > built->kernels.items ? overlapped_launch_us(setting->target) : 0);
    traffic += LAST(compiled->kernels).bytes;
  }
  EACH (buffer, built->variant->workspace)
    compiled->workspace_bytes += round_up(typical_value(context, setting->typical, buffer->bytes), 256);
  EACH (parameter, setting->program->parameters)
    compiled->bytes += (*parameter)->role == TENSOR_SCALAR ? 0 : tensor_typical_bytes(setting, *parameter);
  // A gather need not read all of its table.
  compiled->bytes = fmin(compiled->bytes, traffic);
  list_alternatives(context, built, alternatives, compiled);
}
