#include "codegen/llvm.h"

#include "support/text.h"

#include <stdio.h>
#include <string.h>

static void release_emitter(void *resource) {
  Emitter *emitter = resource;
  if (emitter->llvm) {
    LLVMDisposeBuilder(emitter->builder);
    LLVMContextDispose(emitter->llvm); // with its modules
  }
}

// Without a handler LLVM prints its diagnostics, and exits on an error.
static void record_complaint(LLVMDiagnosticInfoRef diagnostic, void *state) {
  Emitter *emitter = state;
  if (LLVMGetDiagInfoSeverity(diagnostic) != LLVMDSError || emitter->complaint[0])
    return;
  char *description = LLVMGetDiagInfoDescription(diagnostic);
  (void)snprintf(emitter->complaint, sizeof emitter->complaint, "%s", description);
  LLVMDisposeMessage(description);
}

Emitter *emitter_create(Context *context, int sm, Type float_type) {
  Emitter *emitter = NEW(context, Emitter);
  context_on_destroy(context, release_emitter, emitter);
  LLVMContextRef llvm = LLVMContextCreate();
  *emitter = (Emitter){
      .context = context,
      .llvm = llvm,
      .module = LLVMModuleCreateWithNameInContext("tessel", llvm),
      .builder = LLVMCreateBuilderInContext(llvm),
      .i1 = LLVMInt1TypeInContext(llvm),
      .i8 = LLVMInt8TypeInContext(llvm),
      .i16 = LLVMInt16TypeInContext(llvm),
      .i32 = LLVMInt32TypeInContext(llvm),
      .i64 = LLVMInt64TypeInContext(llvm),
      .f32 = LLVMFloatTypeInContext(llvm),
      .f64 = LLVMDoubleTypeInContext(llvm),
      .nothing = LLVMVoidTypeInContext(llvm),
      .sm = sm,
      .float_type = float_type,
      .ptx_version = sm >= 90 ? 80 : 70,
  };
  emitter->real = float_type == TYPE_F64 ? emitter->f64 : emitter->f32;
  LLVMContextSetDiagnosticHandler(llvm, record_complaint, emitter);
  LLVMSetTarget(emitter->module, "nvptx64-nvidia-cuda");
  LLVMSetDataLayout(emitter->module, "e-p6:32:32-i64:64-i128:128-i256:256-v16:16-v32:32-n16:32:64");
  return emitter;
}

// A value of 0 is also what makes "memory" mean none.
static LLVMAttributeRef plain_attribute(Emitter *emitter, const char *name) {
  unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
  ENSURE(emitter->context, kind != 0);
  return LLVMCreateEnumAttribute(emitter->llvm, kind, 0);
}

void add_function_attribute(Emitter *emitter, LLVMValueRef function, const char *name) {
  LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex, plain_attribute(emitter, name));
}

static void add_call_attribute(Emitter *emitter, LLVMValueRef call, const char *name) {
  LLVMAddCallSiteAttribute(call, LLVMAttributeFunctionIndex, plain_attribute(emitter, name));
}

static LLVMTypeRef signature_of(Emitter *emitter, LLVMTypeRef result, LLVMValueRef *arguments, int count) {
  LLVMTypeRef *types = NEW_ARRAY(emitter->context, LLVMTypeRef, count + 1);
  for (int i = 0; i < count; i++)
    types[i] = LLVMTypeOf(arguments[i]);
  return LLVMFunctionType(result, types, (unsigned)count, false);
}

static LLVMValueRef call_by_name(Emitter *emitter, const char *name, LLVMTypeRef result,
                                 LLVMValueRef *arguments, int count) {
  LLVMTypeRef signature = signature_of(emitter, result, arguments, count);
  LLVMValueRef callee = LLVMGetNamedFunction(emitter->module, name);
  if (!callee)
    callee = LLVMAddFunction(emitter->module, name, signature);
  if (LLVMGlobalGetValueType(callee) != signature)
    bug(emitter->context, "%s is called with two signatures", name);
  return LLVMBuildCall2(emitter->builder, signature, callee, arguments, (unsigned)count, "");
}

LLVMValueRef emit_intrinsic(Emitter *emitter, const char *name, LLVMTypeRef result, LLVMValueRef *arguments,
                            int count) {
  LLVMValueRef call = call_by_name(emitter, name, result, arguments, count);
  if (!LLVMGetIntrinsicID(LLVMGetCalledValue(call)))
    bug(emitter->context, "LLVM has no intrinsic named %s", name);
  return call;
}

LLVMValueRef emit_overloaded(Emitter *emitter, const char *stem, LLVMValueRef *arguments, int count) {
  LLVMTypeRef type = LLVMTypeOf(arguments[0]);
  char name[64];
  if (LLVMGetTypeKind(type) == LLVMIntegerTypeKind)
    (void)snprintf(name, sizeof name, "llvm.%s.i%u", stem, LLVMGetIntTypeWidth(type));
  else
    (void)snprintf(name, sizeof name, "llvm.%s.f%d", stem, type == emitter->f64 ? 64 : 32);
  return emit_intrinsic(emitter, name, type, arguments, count);
}

LLVMValueRef emit_libclc(Emitter *emitter, const char *name, LLVMValueRef *arguments, int count) {
  LLVMTypeRef type = LLVMTypeOf(arguments[0]);
  const char *mangled = format_string(emitter->context, "_Z%zu%s%.*s", strlen(name), name, count,
                                      type == emitter->f64 ? "ddd" : "fff");
  emitter->uses_libclc = true;
  return call_by_name(emitter, mangled, type, arguments, count);
}

static void raise_ptx_version(Emitter *emitter, const char *text) {
  static const struct {
    const char *first, *second;
    int version;
  } LATER[] = {
      {".L1::", "", 74},        {"st.async", "", 81},    {".L2::", "", 74},
      {"createpolicy", "", 74}, {"red.", ".v2.", 81},    {"red.", ".v4.", 81},
      {"red.", ".v8.", 81},     {"wgmma", ".s8.u8", 84}, {"wgmma", ".u8.s8", 84},
  };
  for (int i = 0; i < COUNT_OF(LATER); i++) {
    const char *found = strstr(text, LATER[i].first);
    bool is_shared = found && found - text >= 3 && strncmp(found - 3, "shared.", 7) == 0; // not "red."
    if (LATER[i].version > emitter->ptx_version && found && !is_shared && strstr(text, LATER[i].second))
      emitter->ptx_version = LATER[i].version;
  }
}

LLVMValueRef emit_assembly(Emitter *emitter, const char *text, const char *constraints, LLVMTypeRef result,
                           LLVMValueRef *arguments, int count, bool has_effects) {
  raise_ptx_version(emitter, text);
  if (has_effects)
    constraints = format_string(emitter->context, "%s%s~{memory}", constraints, constraints[0] ? "," : "");
  LLVMTypeRef signature = signature_of(emitter, result, arguments, count);
  LLVMValueRef assembly = LLVMGetInlineAsm(signature, text, strlen(text), constraints, strlen(constraints),
                                           has_effects, false, LLVMInlineAsmDialectATT, false);
  LLVMValueRef call = LLVMBuildCall2(emitter->builder, signature, assembly, arguments, (unsigned)count, "");
  add_call_attribute(emitter, call, "nounwind");
  if (has_effects || strstr(text, ".sync"))
    add_call_attribute(emitter, call, "convergent");
  if (!has_effects) {
    add_call_attribute(emitter, call, "memory");
    add_call_attribute(emitter, call, "willreturn");
  }
  return call;
}

static void release_message(void *message) {
  LLVMDisposeMessage(message);
}

const char *emitter_llvm_text(Emitter *emitter) {
  char *text = LLVMPrintModuleToString(emitter->module);
  context_on_destroy(emitter->context, release_message, text);
  return text;
}
