// Adds machine code to a module by running ptxas on each of its kernels.
#include "compiler/call.h"
#include "runtime/file.h"
#include "runtime/module.h"
#include "support/process.h"
#include "tessel/library.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  const tsl_module *module;
  const char *ptxas;
  tsl_module **assembled;
} PtxasJob;

static const char *find_ptxas(Context *context) {
  const char *chosen = getenv("TESSEL_PTXAS"), *path = getenv("PATH"), *toolkit = getenv("CUDA_HOME");
  if (chosen && chosen[0])
    return chosen;
  const char *folders =
      format_string(context, "%s:%s/bin:/usr/local/cuda/bin", path ? path : "", toolkit ? toolkit : "/usr");
  for (const char *at = folders; *at; at += *at == ':') {
    int length = (int)strcspn(at, ":");
    const char *candidate = format_string(context, "%.*s/ptxas", length, at);
    if (length > 0 && access(candidate, X_OK) == 0)
      return candidate;
    at += length;
  }
  report_error(context, (Place){0}, "machine code needs ptxas, which is not on PATH or in a CUDA toolkit");
  report_note(context, (Place){0},
              "set TESSEL_PTXAS to its path, or do without: the driver compiles PTX itself");
  stop(context);
}

static void check_file(Context *context, int failure, const char *path) {
  char cause[128];
  if (failure)
    fail(context, (Place){0}, "%s: %s", path, strerror_r(failure, cause, sizeof cause));
}

static Blob assemble_kernel(Context *context, const char *ptxas, const char *folder, const char *arch,
                            Blob ptx) {
  const char *input = format_string(context, "%s/kernel.ptx", folder);
  const char *output = format_string(context, "%s/kernel.cubin", folder);
  check_file(context, replace_file(input, ptx.bytes, (size_t)ptx.length), input);
  run_program(context, (const char *[]){ptxas, "-arch", arch, "-o", output, input, NULL});
  char *bytes;
  size_t size;
  check_file(context, read_whole_file(output, &bytes, &size), output);
  context_on_destroy(context, free, bytes);
  return (Blob){bytes, (int32_t)size};
}

// A kernel's PTX names its target, so builds that share a kernel have the same arch.
static const char *arch_of_kernel(const Plan *plan, int32_t kernel) {
  EACH_ITEM (build, plan->builds)
    EACH_ITEM (variant, build->variants)
      EACH_ITEM (launch, variant->launches)
        if (launch->kernel == kernel)
          return build->arch;
  return NULL;
}

static void assemble(Call *call, void *argument) {
  PtxasJob *job = argument;
  Context *context = call->context;
  call_require(call, job->module, "module");
  call_require(call, job->assembled, "assembled");
  *job->assembled = NULL;
  call->fault = TSL_ERROR_FILE;
  const char *ptxas = job->ptxas ? job->ptxas : find_ptxas(context), *folder = scratch_folder(context);
  Plan plan = job->module->plan;
  plan.kernels.items = NEW_ARRAY(context, PlanKernel, plan.kernels.count);
  for (int32_t k = 0; k < plan.kernels.count; k++) {
    PlanKernel *kernel = &plan.kernels.items[k];
    const char *arch = arch_of_kernel(&plan, k);
    *kernel = job->module->plan.kernels.items[k];
    if (arch)
      kernel->cubin = assemble_kernel(context, ptxas, folder, arch, kernel->ptx);
  }
  size_t size = plan_encode(&plan, NULL);
  void *bytes = allocate(context, size);
  plan_encode(&plan, bytes);
  tsl_error error;
  call_check(call, tsl_module_load(bytes, size, job->assembled, &error), &error);
}

tsl_status tsl_module_assemble(const tsl_module *module, const char *ptxas, tsl_module **assembled,
                               tsl_error *error) {
  PtxasJob job = {module, ptxas, assembled};
  return call_run(NULL, NULL, assemble, &job, error);
}
