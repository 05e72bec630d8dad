#include "compiler/variant.h"

#include "passes/launch/graph.h"
#include "passes/search/repeats.h"
#include "support/clock.h"

#include <math.h>

// Up to so many launches, sharing saves little, and each keeps a name by which a profiler tells it apart.
#define FEW_LAUNCHES 8

typedef struct {
  const Setting *setting;
  Table known;
} Costs;

static double nest_cost(Nest *nest, void *state) {
  Costs *costs = state;
  return cached_us(&costs->known, costs->setting, nest, nest_us);
}

static FusionPlan fuse(const VariantJob *job) {
  Context *context = job->setting.context;
  double start = seconds_now();
  FusionChoices forced = job->pinned ? fusion_choices_read(context, job->pinned) : (FusionChoices){0};
  FusionPlan plan = plan_fusion(context, job->program, job->request, job->pinned ? &forced : NULL, nest_cost,
                                &(Costs){.setting = &job->setting});
  Text text = {.context = context};
  EACH (nest, plan.nests) {
    nest_verify(context, *nest);
    if (wants_text(job->observer, "fuse", LEVEL_NEST))
      nest_print(&text, *nest);
  }
  observe(job->observer, "fuse", LEVEL_NEST, NULL, text.length ? text_string(&text) : NULL,
          seconds_now() - start);
  for (int i = 0; job->pinned && i < job->pinned->kernels.count; i++)
    if (job->pinned->kernels.items[i].kernel >= plan.nests.count)
      fail(context, job->pinned->kernels.items[i].place, "there is no kernel %d; the last is %d",
           job->pinned->kernels.items[i].kernel, plan.nests.count - 1);
  return plan;
}

static const Pins *pins_for(const VariantJob *job, int number) {
  const Pins *found = NULL;
  for (int i = 0; job->pinned && i < job->pinned->kernels.count; i++) {
    const Pins *pins = &job->pinned->kernels.items[i];
    if (pins->kernel == number && found)
      fail(job->setting.context, pins->place, "kernel %d has a line already", number);
    found = pins->kernel == number ? pins : found;
  }
  return found;
}

static _Noreturn void refuse(const VariantJob *job, const Pins *pins, const char *reason) {
  Context *context = job->setting.context;
  if (pins)
    fail(context, pins->place, "kernel %d cannot be scheduled as this line says: %s", pins->kernel, reason);
  if (job->pinned)
    fail(context, (Place){job->request->schedule, 0, 0}, "a kernel cannot be fused as this schedule says: %s",
         reason);
  bug(context, "no schedule fits a kernel of %s: %s", job->program->name, reason);
}

// The nests of a fusion plan, with those that clear their tensors among them.
typedef struct {
  Nests nests;
  VECTOR(const Pins *) pins;
  VECTOR(Tensors) fills;
  Solutions **solutions;
} Agenda;

// The nest alone, or the loop of launches that it begins; none if it comes later in one.
static Nests begun_by(Nests planned, Nest **nest) {
  const Expr *step = (*nest)->step;
  int count = step && nest > planned.items && nest[-1]->step == step ? 0 : 1;
  while (step && count && nest + count <= &LAST(planned) && nest[count]->step == step)
    count++;
  return (Nests){nest, count, count};
}

static Agenda search(const VariantJob *job, Nests planned) {
  Context *context = job->setting.context;
  Agenda agenda = {0};
  int listed = 0;
  EACH (nest, planned) {
    Tensors fills = plan_fills(job->setting.memory, begun_by(planned, nest), &agenda.nests);
    while (agenda.pins.count < agenda.nests.count) {
      PUSH(context, agenda.pins, NULL);
      PUSH(context, agenda.fills, (Tensors){0});
    }
    PUSH(context, agenda.nests, *nest);
    PUSH(context, agenda.pins, (*nest)->is_unlisted ? NULL : pins_for(job, listed++));
    PUSH(context, agenda.fills, fills);
  }
  double start = seconds_now();
  agenda.solutions =
      search_nests(&job->setting, agenda.nests, agenda.pins.items, (int)larger(job->options_wanted, 1));
  observe(job->observer, "schedule", LEVEL_NEST, NULL, NULL, seconds_now() - start);
  return agenda;
}

// The position of the first nest that no schedule fits, or -1.
static int first_misfit(const Agenda *agenda) {
  for (int i = 0; i < agenda->nests.count; i++)
    if (!agenda->solutions[i]->best.count)
      return i;
  return -1;
}

static double total_us(const Agenda *agenda) {
  double us = 0;
  for (int i = 0; i < agenda->nests.count; i++)
    us += agenda->solutions[i]->best.items[0].us;
  return us;
}

// A form's own scatters start from zeros too.
static Tensors fills_before(Context *context, const Solution *solution, const Scheduled *scheduled,
                            Tensors planned) {
  Tensors fills = scheduled == solution->kernels.items ? planned : (Tensors){0};
  EACH (write, scheduled->nest->writes)
    if (write->adds && scheduled < solution->kernels.items + solution->main)
      PUSH(context, fills, write->tensor);
  return fills;
}

// Clusters that start while others still run are placed where those have left room, so they crowd onto some
// multiprocessors for all their time. In a long kernel that costs more than the launch which it hides.
static bool would_crowd(const Scheduled *before, const Scheduled *next) {
  const double long_us = 15;
  return before->schedule.with.blocks > 1 && next->schedule.with.blocks > 1 && next->estimate.us > long_us;
}

static void order_kernels(BuiltVariant *built, const Solution *solution, Tensors fills) {
  const VariantJob *job = &built->job;
  Context *context = job->setting.context;
  Setting setting = job->setting;
  // Kernels that use no bound are the same as in the next variant, and can be shared with it.
  setting.may_bound = false;
  Exprs needs = expr_conjuncts(context, solution->guard);
  EACH (need, needs)
    if (!proves(context, setting.memory->facts, *need)) {
      exprs_add_once(context, &built->bounds, *need);
      setting.may_bound = job->setting.may_bound;
    }
  EACH (scheduled, solution->kernels) {
    int number = built->kernels.count;
    bool may_start_early =
        number ? !would_crowd(LAST(built->kernels)->scheduled, scheduled) : scheduled->nest->step != NULL;
    PUSH(context, built->kernels, NEW(context, KernelOrder));
    *LAST(built->kernels) = (KernelOrder){setting,
                                          scheduled,
                                          format_string(context, "%s_%d", job->prefix, number),
                                          .starts_early = setting.target->early_launch && may_start_early,
                                          .serves_list = job->request->list_items > 0,
                                          .observer = job->observer};
    PUSH(context, built->fills, fills_before(context, solution, scheduled, fills));
  }
}

BuiltVariant *plan_variant(const VariantJob *job) {
  Context *context = job->setting.context;
  BuiltVariant *built = NEW(context, BuiltVariant);
  *built = (BuiltVariant){*job, .fusion = job->offered ? *job->offered : fuse(job)};
  Agenda agenda = search(job, built->fusion.nests);
  if (job->offered && (first_misfit(&agenda) >= 0 || total_us(&agenda) > job->offered_us)) {
    built->fusion = fuse(job);
    agenda = search(job, built->fusion.nests);
  }
  int misfit = first_misfit(&agenda);
  if (misfit >= 0)
    refuse(job, agenda.pins.items[misfit], agenda.solutions[misfit]->misfit);
  MadeTables made = {0};
  for (int i = 0; i < agenda.nests.count; i++)
    drop_repeated_helpers(&job->setting, &made, agenda.solutions[i]->best.items);
  built->us = total_us(&agenda);
  for (int i = 0; i < agenda.nests.count; i++) {
    order_kernels(built, agenda.solutions[i]->best.items, agenda.fills.items[i]);
    if (agenda.nests.items[i] == built->fusion.nests.items[built->nests.count])
      PUSH(context, built->nests, *agenda.solutions[i]);
  }
  for (int i = 0; i < built->kernels.count && built->kernels.count <= FEW_LAUNCHES; i++)
    built->kernels.items[i]->entry = i;
  return built;
}

void finish_variant(BuiltVariant *built) {
  const Setting *setting = &built->job.setting;
  Context *context = setting->context;
  Variant *variant = built->variant = NEW(context, Variant);
  EACH (bound, built->bounds)
    memory_assume(setting->memory, *bound);
  variant->guard = setting->memory->guard;
  LaunchGraph graph = {0};
  for (int i = 0; i < built->kernels.count; i++) {
    const KernelOrder *kernel = built->kernels.items[i];
    Launch *launch = kernel->built.launch;
    EACH (tensor, built->fills.items[i])
      PUSH(context, launch->zeroed, *tensor);
    PUSH(context, variant->launches, launch);
    PUSH(context, graph, (LaunchNode){kernel->scheduled->nest, launch, kernel->built.overwritable});
  }
  assign_buffers(setting->memory, setting->typical, graph,
                 !request_disables(built->job.request, "buffer-reuse"), variant);
}
