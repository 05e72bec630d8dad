#include "codegen/generator.h"

#include <llvm-c/DebugInfo.h>

// The computing warps' barrier; 0 is the whole block's.
#define COMPUTE_BARRIER 1

LLVMValueRef new_variable(Generator *generator, LLVMTypeRef type, LLVMValueRef initial) {
  LLVMBasicBlockRef here = LLVMGetInsertBlock(generator->builder);
  LLVMPositionBuilderBefore(generator->builder, LLVMGetBasicBlockTerminator(generator->entry));
  LLVMValueRef variable = LLVMBuildAlloca(generator->builder, type, "");
  LLVMPositionBuilderAtEnd(generator->builder, here);
  if (initial)
    LLVMBuildStore(generator->builder, initial, variable);
  return variable;
}

LLVMValueRef variable_value(Generator *generator, LLVMValueRef variable) {
  return LLVMBuildLoad2(generator->builder, LLVMGetAllocatedType(variable), variable, "");
}

void bind_index(Generator *generator, const Expr *index, Scalar value) {
  Scalar *bound = NEW(generator->context, Scalar);
  *bound = value;
  table_set(generator->context, &generator->bindings, index, bound);
}

static LLVMBasicBlockRef new_block(Generator *generator) {
  return LLVMAppendBasicBlockInContext(generator->emitter->llvm, generator->emitter->function, "");
}

static void continue_in(Generator *generator, LLVMBasicBlockRef block) {
  LLVMMoveBasicBlockAfter(block, LLVMGetInsertBlock(generator->builder));
  LLVMPositionBuilderAtEnd(generator->builder, block);
  forget_values(generator);
}

LLVMBasicBlockRef begin_if(Generator *generator, LLVMValueRef condition) {
  LLVMBasicBlockRef then = new_block(generator), after = new_block(generator);
  LLVMBuildCondBr(generator->builder, condition, then, after);
  continue_in(generator, then);
  return after;
}

void end_if(Generator *generator, LLVMBasicBlockRef after) {
  LLVMBuildBr(generator->builder, after);
  continue_in(generator, after);
}

Loop begin_while(Generator *generator) {
  Loop loop = {.test = new_block(generator)};
  LLVMBuildBr(generator->builder, loop.test);
  continue_in(generator, loop.test);
  return loop;
}

void loop_while(Generator *generator, Loop *loop, LLVMValueRef condition) {
  loop->after = begin_if(generator, condition);
}

Loop begin_loop(Generator *generator, LLVMValueRef first, LLVMValueRef end) {
  LLVMValueRef variable = new_variable(generator, LLVMTypeOf(first), first);
  Loop loop = begin_while(generator);
  loop.variable = variable;
  loop.counter = variable_value(generator, variable);
  loop_while(generator, &loop, LLVMBuildICmp(generator->builder, LLVMIntSLT, loop.counter, end, ""));
  return loop;
}

// A step is a whole tile already, so unrolling would only cost registers and compile time.
static void forbid_unrolling(Generator *generator, LLVMValueRef branch) {
  static const char disable[] = "llvm.loop.unroll.disable", kind[] = "llvm.loop";
  LLVMContextRef llvm = generator->emitter->llvm;
  LLVMMetadataRef name = LLVMMDStringInContext2(llvm, disable, sizeof disable - 1);
  LLVMMetadataRef parts[] = {LLVMTemporaryMDNode(llvm, NULL, 0), LLVMMDNodeInContext2(llvm, &name, 1)};
  LLVMMetadataRef loop = LLVMMDNodeInContext2(llvm, parts, 2);
  LLVMMetadataReplaceAllUsesWith(parts[0], loop);
  LLVMSetMetadata(branch, LLVMGetMDKindIDInContext(llvm, kind, sizeof kind - 1),
                  LLVMMetadataAsValue(llvm, loop));
}

void end_while(Generator *generator, Loop loop) {
  forbid_unrolling(generator, LLVMBuildBr(generator->builder, loop.test));
  continue_in(generator, loop.after);
}

void end_loop(Generator *generator, Loop loop, LLVMValueRef step) {
  step = step ? step : LLVMConstInt(LLVMTypeOf(loop.counter), 1, false);
  LLVMBuildStore(generator->builder, LLVMBuildAdd(generator->builder, loop.counter, step, ""), loop.variable);
  end_while(generator, loop);
}

LLVMValueRef argument_for(Generator *generator, const void *key, Argument argument) {
  LLVMValueRef placeholder = table_get(&generator->arguments, key);
  if (placeholder)
    return placeholder;
  Emitter *emitter = generator->emitter;
  LLVMTypeRef type =
      argument.kind == ARGUMENT_TENSOR_MAP ? LLVMPointerTypeInContext(emitter->llvm, 0) : emitter->i64;
  LLVMBasicBlockRef here = LLVMGetInsertBlock(generator->builder);
  LLVMPositionBuilderBefore(generator->builder, LLVMGetBasicBlockTerminator(generator->entry));
  placeholder = LLVMBuildFreeze(generator->builder, LLVMGetPoison(type), "");
  LLVMPositionBuilderAtEnd(generator->builder, here);
  PUSH(generator->context, generator->placeholders, placeholder);
  PUSH(generator->context, generator->launch->arguments, argument);
  table_set(generator->context, &generator->arguments, key, placeholder);
  return placeholder;
}

static char constraint_for(const Emitter *emitter, LLVMTypeRef type) {
  return (char)(type == emitter->i1    ? 'b'
                : type == emitter->i32 ? 'r'
                : type == emitter->f32 ? 'f'
                : type == emitter->f64 ? 'd'
                                       : 'l');
}

void inline_ptx(Generator *generator, const char *text, LLVMTypeRef type, LLVMValueRef *results,
                int result_count, bool tied, LLVMValueRef *operands, int count, bool has_effects) {
  Emitter *emitter = generator->emitter;
  Text constraints = {.context = generator->context};
  LLVMTypeRef *types = NEW_ARRAY(generator->context, LLVMTypeRef, result_count + 1);
  LLVMValueRef *arguments = NEW_ARRAY(generator->context, LLVMValueRef, count + result_count + 1);
  for (int i = 0; i < result_count; i++) {
    types[i] = type ? type : LLVMTypeOf(results[i]);
    text_print(&constraints, ",=%c", constraint_for(emitter, types[i]));
  }
  for (int i = 0; i < count; i++) {
    arguments[i] = operands[i];
    text_print(&constraints, ",%c", constraint_for(emitter, LLVMTypeOf(operands[i])));
  }
  for (int i = 0; tied && i < result_count; i++) {
    arguments[count++] = results[i];
    text_print(&constraints, ",%d", i);
  }
  LLVMTypeRef result = result_count > 1
                           ? LLVMStructTypeInContext(emitter->llvm, types, (unsigned)result_count, false)
                       : result_count ? types[0]
                                      : emitter->nothing;
  LLVMValueRef call = emit_assembly(emitter, text, text_string(&constraints) + (constraints.length > 0),
                                    result, arguments, count, has_effects);
  for (int i = 0; i < result_count; i++)
    results[i] = result_count > 1 ? LLVMBuildExtractValue(generator->builder, call, (unsigned)i, "") : call;
}

void effect(Generator *generator, const char *text, LLVMValueRef *operands, int count) {
  inline_ptx(generator, text, NULL, NULL, 0, false, operands, count, true);
}

const char *operand_list(Generator *generator, int first, int count) {
  Text list = {.context = generator->context};
  for (int i = 0; i < count; i++)
    text_print(&list, "%s$%d", i ? ", " : "{", first + i);
  text_print(&list, "}");
  return text_string(&list);
}

void barrier_among_warps(Generator *generator) {
  effect(generator,
         format_string(generator->context, "bar.sync %d, %d;", COMPUTE_BARRIER, generator->warps * WARP_SIZE),
         NULL, 0);
}

void barrier_among_lanes(Generator *generator) {
  effect(generator, "bar.warp.sync -1;", NULL, 0);
}

static int bits_of(const Emitter *emitter, LLVMTypeRef type) {
  return type == emitter->i64 || type == emitter->f64 ? 64 : 32;
}

LLVMValueRef load_shared(Generator *generator, Scalar address, LLVMTypeRef type) {
  LLVMValueRef value = NULL, base = address.base ? address.base : word_constant(generator, 0);
  inline_ptx(generator,
             format_string(generator->context, "ld.shared.b%d $0, [$1+%d];",
                           bits_of(generator->emitter, type), (int)address.offset),
             type, &value, 1, false, &base, 1, true);
  return value;
}

void store_shared(Generator *generator, Scalar address, LLVMValueRef value, LLVMValueRef predicate) {
  LLVMValueRef operands[] = {address.base ? address.base : word_constant(generator, 0), value, predicate};
  effect(generator,
         format_string(generator->context, "%sst.shared.b%d [$0+%d], $1;", predicate ? "@$2 " : "",
                       bits_of(generator->emitter, LLVMTypeOf(value)), (int)address.offset),
         operands, predicate ? 3 : 2);
}

Scalar thread_number(Generator *generator) {
  return scalar_add(generator, scalar_scaled(generator, generator->warp, WARP_SIZE), generator->lane);
}

LLVMValueRef special_register(Generator *generator, const char *name) {
  const char *intrinsic = format_string(generator->context, "llvm.nvvm.read.ptx.sreg.%s", name);
  return emit_intrinsic(generator->emitter, intrinsic, generator->emitter->i32, NULL, 0);
}

LLVMValueRef is_first_lane(Generator *generator) {
  return scalar_is_negative(generator, scalar_add(generator, generator->lane, scalar_constant(-1)));
}

LLVMValueRef warp_is_below(Generator *generator, int count) {
  return scalar_is_negative(generator, scalar_add(generator, generator->warp, scalar_constant(-count)));
}
