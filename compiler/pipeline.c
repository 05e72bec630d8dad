#include "compiler/pipeline.h"

#include "compiler/report.h"
#include "passes/forms/forms.h"
#include "passes/machine/machine.h"
#include "passes/normal/logsumexp.h"
#include "passes/simplify/rewrites.h"
#include "support/clock.h"

#include <math.h>
#include <string.h>

// Each variant assumes less than the one before: extents held whole, then the typical layout, then nothing.
typedef enum { VARIANT_BOUNDED, VARIANT_ALIGNED, VARIANT_GENERAL } Generality;

bool wants_text(const Observer *observer, const char *pass, Level level) {
  return observer && observer->wants_text && observer->wants_text(observer->state, pass, level);
}

void observe(const Observer *observer, const char *pass, Level level, const char *kernel, const char *text,
             double seconds) {
  if (observer && observer->after_pass)
    observer->after_pass(observer->state, pass, level, kernel, text, seconds);
}

const char *pass_name(int number) {
  static const char *const before[] = {"fuse", "schedule", "tile"}, *const after[] = {"generate", "llvm"};
  if (number < program_pass_count)
    return program_passes[number].name;
  number -= program_pass_count;
  if (number < COUNT_OF(before))
    return before[number];
  number -= COUNT_OF(before);
  if (number < kernel_pass_count)
    return kernel_passes[number].name;
  number -= kernel_pass_count;
  return number < COUNT_OF(after) ? after[number] : NULL;
}

const char *switch_name(int number) {
  static const char *const choices[] = {"fusion", "reduction-fusion", "chunks", "carry", "buffer-reuse"};
  for (int i = 0; capability_name(i); i++)
    if (number-- == 0)
      return capability_name(i);
  if (number < COUNT_OF(choices))
    return choices[number];
  number -= COUNT_OF(choices);
  for (int i = 0; i < program_pass_count; i++) {
    // Without these, results would be wrong.
    bool is_new = program_passes[i].run != require_divisors && program_passes[i].run != expose_strays &&
                  program_passes[i].run != settle_ranks && program_passes[i].run != part_logsumexps &&
                  program_passes[i].run != resolve_patches && program_passes[i].run != keep_old_values;
    for (int earlier = 0; earlier < i; earlier++)
      is_new = is_new && program_passes[earlier].run != program_passes[i].run;
    if (is_new && number-- == 0)
      return program_passes[i].name;
  }
  return NULL;
}

// A complete schedule names values and indices as the rewrites left them. One of format 1 so keeps the
// kernels that it was tuned for, without the rewrites that would give its op others.
static const Request *request_for(Context *context, const Request *request, const ScheduleFile *pinned) {
  static const char *const later[] = {
      "select-counted-ranks", "expose-keys", "show-bounds", "search-thresholds",   "sort-comparisons",
      "invert-ranges",        "group-keys",  "sort-keys",   "narrow-to-diagonals", "total-windows"};
  if (pinned->version != 1 || !fusion_choices_read(context, pinned).complete)
    return request;
  Request *migrated = NEW(context, Request);
  *migrated = *request;
  migrated->has_format_1_plan = true;
  migrated->disabled.capacity = migrated->disabled.count;
  for (int i = 0; i < COUNT_OF(later); i++)
    PUSH(context, migrated->disabled, later[i]);
  return migrated;
}

static void rewrite(Context *context, Program *program, const Request *request, const Observer *observer) {
  for (const ProgramPass *pass = program_passes; pass < program_passes + program_pass_count; pass++) {
    if (request_disables(request, pass->name))
      continue;
    double start = seconds_now();
    pass->run(context, program, request);
    program_verify(context, program);
    Text text = {.context = context};
    if (wants_text(observer, pass->name, LEVEL_LOOP))
      program_print(&text, program);
    observe(observer, pass->name, LEVEL_LOOP, NULL, text.length ? text_string(&text) : NULL,
            seconds_now() - start);
  }
}

// Kernels of several builds can share one PTX file, so their names say what they were built for.
static const char *kernel_prefix(Context *context, const Program *program, const Typical *typical,
                                 Generality generality) {
  static const char *const suffixes[] = {"", "_unbounded", "_general"};
  Text text = {.context = context};
  text_print(&text, "tsl_%s", program->name);
  for (int i = 0; i < typical->values.count && i < 8; i++)
    text_print(&text, "%c%lld", i ? 'x' : '_', (long long)typical->values.items[i]->integer);
  text_print(&text, "%s", suffixes[generality]);
  return text_string(&text);
}

static VariantJob job_for(Context *context, Program *program, const Request *request, const Setting *shared,
                          Generality generality) {
  VariantJob job = {.setting = *shared,
                    .program = program,
                    .request = request,
                    .prefix = kernel_prefix(context, program, shared->typical, generality)};
  job.setting.memory =
      memory_create(context, program, request, shared->typical, generality != VARIANT_GENERAL);
  job.setting.may_bound = generality == VARIANT_BOUNDED;
  return job;
}

static const double TOLERATED_SLOWDOWN = 1.25;

typedef VECTOR(BuiltVariant *) BuiltVariants;

static void plan_other_variants(const Setting *shared, BuiltVariants *variants) {
  Context *context = shared->context;
  const BuiltVariant *first = variants->items[0];
  // The observer hears how long their passes take, but is shown the IR of the first variant alone.
  Observer *timer = NEW(context, Observer);
  if (first->job.observer)
    *timer = (Observer){.after_pass = first->job.observer->after_pass, .state = first->job.observer->state};
  for (Generality generality = first->bounds.count ? VARIANT_ALIGNED : VARIANT_GENERAL;
       generality <= VARIANT_GENERAL; generality++) {
    VariantJob job = job_for(context, first->job.program, first->job.request, shared, generality);
    job.observer = timer;
    // The search for a plan is dear. Strides and alignment seldom change what is best fused, but a kernel may
    // have gained all by holding an index whole.
    job.offered = generality == VARIANT_GENERAL || !first->job.pinned ? &LAST(*variants)->fusion : NULL;
    job.offered_us = generality == VARIANT_GENERAL ? INFINITY : TOLERATED_SLOWDOWN * first->us;
    PUSH(context, *variants, plan_variant(&job));
  }
}

static Build *create_build(Context *context, const Program *program, const Setting *setting) {
  Build *build = NEW(context, Build);
  build->rewritten = program;
  build->arch = setting->target->name;
  build->typical = NEW_ARRAY(context, int64_t, program->sizes.count + 1);
  for (int i = 0; i < program->sizes.count; i++)
    build->typical[i] = typical_value(context, setting->typical, program->sizes.items[i].symbol);
  return build;
}

Compiled *compile_program(Context *context, Program *program, const Request *request,
                          const Observer *observer) {
  Target *target = NEW(context, Target);
  Typical *typical = NEW(context, Typical);
  *target = target_for(context, request);
  ScheduleFile pinned =
      request->schedule ? schedule_parse(context, request->schedule, form_of_tensors) : (ScheduleFile){0};
  request = request_for(context, request, &pinned);
  rewrite(context, program, request, observer);
  *typical = typical_sizes(context, program, request);
  Setting shared = {.context = context, .program = program, .target = target, .typical = typical};
  Compiled *compiled = NEW(context, Compiled);
  compiled->build = create_build(context, program, &shared);

  VariantJob job = job_for(context, program, request, &shared, VARIANT_BOUNDED);
  job.pinned = request->schedule ? &pinned : NULL;
  job.observer = observer;
  job.options_wanted = observer ? observer->alternatives : 0;
  bool skip_code = observer && observer->skip_code;
  BuiltVariants variants = {0};
  PUSH(context, variants, plan_variant(&job));
  if (!skip_code && !(observer && observer->typical_only))
    plan_other_variants(&shared, &variants);
  KernelOrders orders = {0};
  EACH (variant, variants)
    EACH (order, (*variant)->kernels)
      PUSH(context, orders, *order);
  build_kernels(context, orders, skip_code);
  EACH (variant, variants) {
    finish_variant(*variant);
    PUSH(context, compiled->build->variants, (*variant)->variant);
  }
  report_variant(&job.setting, variants.items[0], job.options_wanted, compiled);
  return compiled;
}
