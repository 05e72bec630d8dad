#include "compiler/kernel_text.h"

#include "codegen/kernel.h"
#include "passes/machine/machine.h"

#include <string.h>

static int pass_number(const char *name) {
  int number = 0;
  while (number < kernel_pass_count && strcmp(kernel_passes[number].name, name) != 0)
    number++;
  return number;
}

// NULL after the last.
static const KernelPass *next_pass(Context *context, const Kernel *kernel) {
  int next = kernel->last_pass ? pass_number(kernel->last_pass) + 1 : 0;
  if (next > kernel_pass_count)
    fail(context, (Place){0}, "%s is said to come after %s, which is no pass over kernels", kernel->name,
         kernel->last_pass);
  return next < kernel_pass_count ? &kernel_passes[next] : NULL;
}

void run_kernel_pass(Context *context, Kernel *kernel, const char *name) {
  if (pass_number(name) == kernel_pass_count)
    fail(context, (Place){0}, "the pass %s does not take tile or machine IR", name);
  const KernelPass *pass = next_pass(context, kernel);
  if (!pass || strcmp(pass->name, name) != 0)
    fail(context, (Place){0}, "the pass %s needs the decisions of those before it; for %s, %s is next", name,
         kernel->name, pass ? pass->name : "none");
  const char *reason = pass->run(context, kernel);
  if (reason)
    fail(context, (Place){0}, "%s does not fit: %s", kernel->name, reason);
  kernel->last_pass = pass->name;
  (pass->gives_machine_ir ? verify_machine_ir : verify_tile_ir)(context, kernel);
}

void run_remaining_passes(Context *context, Kernels kernels) {
  EACH (kernel, kernels)
    while (next_pass(context, *kernel))
      run_kernel_pass(context, *kernel, next_pass(context, *kernel)->name);
}

const char *kernels_text(Context *context, Kernels kernels) {
  Text text = {.context = context};
  EACH (kernel, kernels) {
    text_print(&text, "%s", text.length ? "\n" : "");
    kernel_print(&text, *kernel);
  }
  return text_string(&text);
}

static Emitter *generated(Context *context, const Kernel *kernel) {
  return generate_kernel(context, kernel, describe_launch(context, kernel));
}

const char *kernels_llvm(Context *context, Kernels kernels) {
  Text text = {.context = context};
  EACH (kernel, kernels)
    text_print(&text, "%s%s", text.length ? "\n" : "", emitter_llvm_text(generated(context, *kernel)));
  return text_string(&text);
}

const char *kernels_ptx(Context *context, Kernels kernels) {
  VECTOR(const char *) modules = {0};
  EACH (kernel, kernels) {
    if ((*kernel)->target->sm != kernels.items[0]->target->sm)
      fail(context, (Place){0}, "one file of PTX has one target, but %s and %s differ in theirs",
           kernels.items[0]->name, (*kernel)->name);
    PUSH(context, modules, emitter_ptx(generated(context, *kernel)));
  }
  return join_ptx(context, modules.items, modules.count);
}
