// One LLVM module under construction, and its way to PTX.
//
// Nothing here contracts a multiplication and an addition: PTX has an `fma` only where one was asked for, so
// a value that is computed twice gets the same bits twice. Emitters in different contexts may run at once.
#ifndef TESSEL_CODEGEN_LLVM_H
#define TESSEL_CODEGEN_LLVM_H

#include "support/number.h"
#include "support/table.h"

#include <llvm-c/Core.h>

typedef struct {
  Context *context;
  LLVMContextRef llvm;
  LLVMModuleRef module;
  LLVMBuilderRef builder;
  LLVMValueRef function; // the one being built; the caller sets it
  LLVMTypeRef i1, i8, i16, i32, i64, f32, f64, nothing;
  int sm;                  // 80 or 90
  Type float_type;         // TYPE_F32 or TYPE_F64
  LLVMTypeRef real;        // f32 or f64, as float_type says
  int64_t parameter_bytes; // of the kernel
  int ptx_version;         // ten times the least that will do; emit_assembly raises it, and so may the caller
  bool is_hurried; // set by the caller: skips the back end's own optimisations, which take half the time

  bool uses_libclc;
  Table origins;       // see convert.c
  char complaint[256]; // the first error that LLVM reported
} Emitter;

// Freed with the context.
Emitter *emitter_create(Context *context, int sm, Type float_type);

// Calls the intrinsic of this full name, such as "llvm.fma.f32".
LLVMValueRef emit_intrinsic(Emitter *emitter, const char *name, LLVMTypeRef result, LLVMValueRef *arguments,
                            int count);
// Calls an overloaded intrinsic whose arguments and result share one type, by its stem: "fma", "smax".
LLVMValueRef emit_overloaded(Emitter *emitter, const char *stem, LLVMValueRef *arguments, int count);
// Calls an elementary function of libclc, such as "atan2", on floats of one width.
LLVMValueRef emit_libclc(Emitter *emitter, const char *name, LLVMValueRef *arguments, int count);
// Inline PTX. With effects it stays in order with memory accesses and other effects. Without, it is a pure
// function of its arguments, though a `.sync` instruction is never moved under another condition.
LLVMValueRef emit_assembly(Emitter *emitter, const char *text, const char *constraints, LLVMTypeRef result,
                           LLVMValueRef *arguments, int count, bool has_effects);

// The driver's function behind `assert`, and the only one that a kernel may call without defining it.
#define ASSERTION_CALL "__assertfail"

// Gives a function one of LLVM's plain attributes, such as "nounwind".
void add_function_attribute(Emitter *emitter, LLVMValueRef function, const char *name);

// The module as it stands.
const char *emitter_llvm_text(Emitter *emitter);
// Verifies, optimises and compiles the module, which is then spent. Every function but the kernels is
// inlined.
const char *emitter_ptx(Emitter *emitter);
// One file from several results of emitter_ptx, for one target and with differently named kernels.
const char *join_ptx(Context *context, const char *const *modules, int count);

#endif
