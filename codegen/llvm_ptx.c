// From a finished LLVM module to PTX text.
#include "codegen/llvm.h"

#include "support/text.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/BitReader.h>
#include <llvm-c/Linker.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

extern const unsigned char libclc_bitcode[];
extern const size_t libclc_bitcode_size;

// ptxas does the heavy optimisation. Calls are inlined last: until then each is one pure instruction, which
// can be shared or lifted out of a loop.
static const char PASSES[] = "function(sroa,dce,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
                             "loop-mssa(licm)),always-inline,globaldce";

static void register_target(void) {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
}

static void release_machine(void *machine) {
  LLVMDisposeTargetMachine(machine);
}

static void release_message(void *message) {
  LLVMDisposeMessage(message);
}

static void release_buffer(void *buffer) {
  LLVMDisposeMemoryBuffer(buffer);
}

// Takes over `message`, which may be NULL.
static void check(Emitter *emitter, bool failed, const char *step, char *message) {
  if (message)
    context_on_destroy(emitter->context, release_message, message);
  if (failed || emitter->complaint[0])
    bug(emitter->context, "LLVM could not %s: %.2000s%s", step, message ? message : "", emitter->complaint);
}

static LLVMTargetMachineRef create_machine(Emitter *emitter) {
  static pthread_once_t registered = PTHREAD_ONCE_INIT; // LLVM's registry of targets is process-wide
  pthread_once(&registered, register_target);
  const char *triple = LLVMGetTarget(emitter->module);
  LLVMTargetRef target = NULL;
  char *message = NULL;
  bool failed = LLVMGetTargetFromTriple(triple, &target, &message);
  check(emitter, failed, "find its NVPTX target", message);
  const char *features = format_string(emitter->context, "+ptx%d", emitter->ptx_version);
  LLVMCodeGenOptLevel level = emitter->is_hurried ? LLVMCodeGenLevelNone : LLVMCodeGenLevelLess;
  LLVMTargetMachineRef machine =
      LLVMCreateTargetMachine(target, triple, emitter->sm >= 90 ? "sm_90a" : "sm_80", features, level,
                              LLVMRelocDefault, LLVMCodeModelDefault);
  context_on_destroy(emitter->context, release_machine, machine);
  return machine;
}

// The library is read lazily, and the linker takes a link-once definition only if something refers to it.
static void link_libclc(Emitter *emitter) {
  LLVMMemoryBufferRef bitcode = LLVMCreateMemoryBufferWithMemoryRange((const char *)libclc_bitcode,
                                                                      libclc_bitcode_size, "libclc", false);
  LLVMModuleRef library = NULL;
  check(emitter, LLVMGetBitcodeModuleInContext2(emitter->llvm, bitcode, &library), "read libclc", NULL);
  LLVMSetTarget(library, LLVMGetTarget(emitter->module));
  for (LLVMValueRef function = LLVMGetFirstFunction(library); function;
       function = LLVMGetNextFunction(function))
    if (!LLVMIsDeclaration(function) && LLVMGetLinkage(function) == LLVMExternalLinkage)
      LLVMSetLinkage(function, LLVMLinkOnceODRLinkage);
  for (LLVMValueRef table = LLVMGetFirstGlobal(library); table; table = LLVMGetNextGlobal(table))
    if (!LLVMIsDeclaration(table) && LLVMGetLinkage(table) == LLVMExternalLinkage)
      LLVMSetLinkage(table, LLVMLinkOnceODRLinkage);
  check(emitter, LLVMLinkModules2(emitter->module, library), "link libclc", NULL);
}

// Marks all functions but the kernels for inlining, and returns the name of a kernel.
static const char *fold_into_kernels(Emitter *emitter) {
  const char *kernel = "";
  unsigned no_inline = LLVMGetEnumAttributeKindForName("noinline", strlen("noinline"));
  for (LLVMValueRef function = LLVMGetFirstFunction(emitter->module); function;
       function = LLVMGetNextFunction(function)) {
    size_t length = 0;
    const char *name = LLVMGetValueName2(function, &length);
    if (LLVMIsDeclaration(function)) {
      if (!LLVMGetIntrinsicID(function) && LLVMGetFirstUse(function) && strcmp(name, ASSERTION_CALL) != 0)
        bug(emitter->context, "the function %s is called but not defined", name);
    } else if (LLVMGetFunctionCallConv(function) == LLVMPTXKernelCallConv) {
      kernel = name;
    } else {
      LLVMSetLinkage(function, LLVMInternalLinkage);
      LLVMRemoveEnumAttributeAtIndex(function, LLVMAttributeFunctionIndex, no_inline);
      add_function_attribute(emitter, function, "alwaysinline");
    }
  }
  return kernel;
}

// Names each global that the module defines after its kernel, so that modules can be joined.
static void privatise_globals(Emitter *emitter, const char *kernel) {
  int number = 0;
  for (LLVMValueRef global = LLVMGetFirstGlobal(emitter->module); global;
       global = LLVMGetNextGlobal(global)) {
    if (LLVMIsDeclaration(global))
      continue;
    const char *name = format_string(emitter->context, "%s_data_%d", kernel, number++);
    LLVMSetValueName2(global, name, strlen(name));
    LLVMSetLinkage(global, LLVMInternalLinkage);
  }
}

static void optimise(Emitter *emitter, LLVMTargetMachineRef machine) {
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error = LLVMRunPasses(emitter->module, PASSES, machine, options);
  LLVMDisposePassBuilderOptions(options);
  if (error) {
    char *description = LLVMGetErrorMessage(error);
    char *message = LLVMCreateMessage(description);
    LLVMDisposeErrorMessage(description);
    check(emitter, true, "optimise a kernel", message);
  }
}

static void make_room_for_parameters(Emitter *emitter) {
  enum { ROOM_BEFORE_8_1 = 4096, ROOM = 32764 };
  int64_t bytes = emitter->parameter_bytes;
  if (bytes > ROOM)
    fail(emitter->context, (Place){0},
         "a kernel needs %lld bytes for the addresses and strides of its tensors, and a GPU allows %d; split "
         "the "
         "definition that reads so many",
         (long long)bytes, ROOM);
  if (bytes > ROOM_BEFORE_8_1)
    emitter->ptx_version = (int)larger(emitter->ptx_version, 81);
}

const char *emitter_ptx(Emitter *emitter) {
  make_room_for_parameters(emitter);
  char *message = NULL;
  bool failed = LLVMVerifyModule(emitter->module, LLVMReturnStatusAction, &message);
  check(emitter, failed, "verify a kernel", message);
  LLVMTargetMachineRef machine = create_machine(emitter);
  if (emitter->uses_libclc)
    link_libclc(emitter);
  privatise_globals(emitter, fold_into_kernels(emitter));
  optimise(emitter, machine);

  LLVMMemoryBufferRef buffer = NULL;
  message = NULL;
  failed = LLVMTargetMachineEmitToMemoryBuffer(machine, emitter->module, LLVMAssemblyFile, &message, &buffer);
  if (buffer)
    context_on_destroy(emitter->context, release_buffer, buffer);
  check(emitter, failed, "compile a kernel", message);
  Text ptx = {.context = emitter->context};
  text_append(&ptx, LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
  return text_string(&ptx);
}

// What follows the last line of the header.
static const char *ptx_body(Context *context, const char *module) {
  const char *last = strstr(module, ".address_size");
  ENSURE(context, last && strchr(last, '\n'));
  return strchr(last, '\n') + 1;
}

static long ptx_version_of(Context *context, const char *module) {
  const char *directive = strstr(module, ".version");
  ENSURE(context, directive);
  char *point = NULL;
  long major = strtol(directive + strlen(".version"), &point, 10);
  return major * 10 + strtol(point + 1, NULL, 10);
}

static void append_body(Text *joined, const char *body) {
  for (const char *line = body; *line;) {
    bool is_declaration = strncmp(line, ".extern ", strlen(".extern ")) == 0;
    size_t length = is_declaration ? strcspn(line, ";") : 0; // that of a function has several lines
    length += strcspn(line + length, "\n");
    length += line[length] == '\n';
    bool repeated = is_declaration &&
                    strstr(text_string(joined), format_string(joined->context, "%.*s", (int)length, line));
    if (!repeated)
      text_append(joined, line, length);
    line += length;
  }
}

const char *join_ptx(Context *context, const char *const *modules, int count) {
  if (count == 0)
    return "";
  const char *newest = modules[0];
  for (int i = 1; i < count; i++)
    if (ptx_version_of(context, modules[i]) > ptx_version_of(context, newest))
      newest = modules[i];
  Text joined = {.context = context};
  text_append(&joined, newest, (size_t)(ptx_body(context, newest) - newest));
  for (int i = 0; i < count; i++)
    append_body(&joined, ptx_body(context, modules[i]));
  return text_string(&joined);
}
