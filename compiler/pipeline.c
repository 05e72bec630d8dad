#include "compiler/pipeline.h"

#include "compiler/report.h"
#include "passes/machine/passes.h"
#include "passes/normal/logsumexp.h"
#include "passes/simplify/rewrites.h"

#include <string.h>

// Each variant assumes less than the one before: extents held whole, then the typical layout, then nothing.
typedef enum { VARIANT_BOUNDED, VARIANT_ALIGNED, VARIANT_GENERAL } Generality;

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
  static const char *const fusions[] = {"fusion", "reduction-fusion", "chunks"};
  for (int i = 0; capability_name(i); i++)
    if (number-- == 0)
      return capability_name(i);
  if (number < COUNT_OF(fusions))
    return fusions[number];
  number -= COUNT_OF(fusions);
  for (int i = 0; i < program_pass_count; i++) {
    // Without these, results would be wrong.
    bool is_new = program_passes[i].run != require_divisors && program_passes[i].run != expose_strays &&
                  program_passes[i].run != part_logsumexps;
    for (int earlier = 0; earlier < i; earlier++)
      is_new = is_new && program_passes[earlier].run != program_passes[i].run;
    if (is_new && number-- == 0)
      return program_passes[i].name;
  }
  return NULL;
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
    observe(observer, pass->name, LEVEL_LOOP, NULL, text.length ? text_string(&text) : NULL, start);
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
  ScheduleFile pinned = request->schedule ? schedule_parse(context, request->schedule) : (ScheduleFile){0};
  rewrite(context, program, request, observer);
  *typical = typical_sizes(context, program, request);
  Setting shared = {.context = context, .program = program, .target = target, .typical = typical};
  Compiled *compiled = NEW(context, Compiled);
  compiled->build = create_build(context, program, &shared);

  VariantJob job = job_for(context, program, request, &shared, VARIANT_BOUNDED);
  job.pinned = request->schedule ? &pinned : NULL;
  job.observer = observer;
  job.skip_code = observer && observer->skip_code;
  job.options_wanted = observer ? observer->alternatives : 0;
  BuiltVariant first = build_variant(&job);
  PUSH(context, compiled->build->variants, first.variant);
  report_variant(&job.setting, &first, job.options_wanted, compiled);
  if (observer && (observer->typical_only || observer->skip_code))
    return compiled;
  FusionPlan fusion = first.fusion;
  for (Generality generality = first.is_bounded ? VARIANT_ALIGNED : VARIANT_GENERAL;
       generality <= VARIANT_GENERAL; generality++) {
    job = job_for(context, program, request, &shared, generality);
    // Strides and alignment seldom change what is best fused, and the search for that is dear.
    job.offered = generality == VARIANT_GENERAL ? &fusion : NULL;
    BuiltVariant built = build_variant(&job);
    PUSH(context, compiled->build->variants, built.variant);
    fusion = built.fusion;
  }
  return compiled;
}
