#include "codegen/check.h"

#include <string.h>

enum { GLOBAL_ADDRESS_SPACE = 1 };

// The generic address of a string in device memory.
static LLVMValueRef device_string(Emitter *emitter, const char *text) {
  LLVMValueRef bytes = LLVMConstStringInContext(emitter->llvm, text, (unsigned)strlen(text), false);
  LLVMValueRef global =
      LLVMAddGlobalInAddressSpace(emitter->module, LLVMTypeOf(bytes), "", GLOBAL_ADDRESS_SPACE);
  LLVMSetInitializer(global, bytes);
  LLVMSetGlobalConstant(global, true);
  return LLVMConstAddrSpaceCast(global, LLVMPointerTypeInContext(emitter->llvm, 0));
}

// The driver prints the message, and the next wait for the device fails.
static void fail_assertion(Generator *generator, const char *message) {
  Emitter *emitter = generator->emitter;
  // The message, a file, a line, a function, and the size of a character.
  LLVMValueRef arguments[] = {device_string(emitter, message), device_string(emitter, "tessel"),
                              word_constant(generator, 0), device_string(emitter, generator->kernel->name),
                              LLVMConstInt(emitter->i64, 1, false)};
  LLVMTypeRef types[COUNT_OF(arguments)];
  for (int i = 0; i < COUNT_OF(arguments); i++)
    types[i] = LLVMTypeOf(arguments[i]);
  LLVMTypeRef type = LLVMFunctionType(emitter->nothing, types, COUNT_OF(types), false);
  LLVMValueRef function = LLVMGetNamedFunction(emitter->module, ASSERTION_CALL);
  function = function ? function : LLVMAddFunction(emitter->module, ASSERTION_CALL, type);
  LLVMBuildCall2(generator->builder, type, function, arguments, COUNT_OF(arguments), "");
}

void generate_check(Generator *generator, const Statement *s) {
  Context *context = generator->context;
  Frame frame = frame_for(generator, s->layout);
  Expr *is_point =
      simplify(context, generator->kernel->memory->facts,
               read_in_range(context, s->store.destination->tensor, s->store.destination->operands));
  const Scalar *fails =
      evaluate(&frame, expr_and(context, expr_and(context, s->store.condition, is_point), s->store.value));
  LLVMValueRef any = fails[0].base;
  for (int r = 1; r < frame.count; r++)
    any = numbered_binary(generator, LLVMOr, any, fails[r].base);
  any = numbered_binary(generator, LLVMAnd, any, is_first_holder(generator, s->layout));
  LLVMBasicBlockRef after = begin_if(generator, any);
  fail_assertion(generator, s->store.destination->tensor->complaint);
  end_if(generator, after);
}
