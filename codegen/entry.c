#include "codegen/entry.h"

#include "runtime/table.h"

#include <string.h>

// The driver copies a whole table at each launch, however few of its rows are in use.
#define PREFERRED_TABLE_BYTES 16384

// Stands in for a value of the block's row until the table is known.
static LLVMValueRef stand_in(Generator *generator, LLVMValueRef *value) {
  if (*value)
    return *value;
  LLVMBasicBlockRef here = LLVMGetInsertBlock(generator->builder);
  LLVMPositionBuilderBefore(generator->builder, LLVMGetBasicBlockTerminator(generator->entry));
  *value = LLVMBuildFreeze(generator->builder, LLVMGetPoison(generator->emitter->i32), "");
  LLVMPositionBuilderAtEnd(generator->builder, here);
  return *value;
}

LLVMValueRef own_block_number(Generator *generator) {
  return generator->launch->serves_list
             ? stand_in(generator, &generator->own_block)
             : special_register(generator, generator->blocks > 1 ? "clusterid.x" : "ctaid.x");
}

LLVMValueRef own_block_count(Generator *generator) {
  return generator->launch->serves_list ? stand_in(generator, &generator->own_blocks)
                                        : special_register(generator, "nctaid.x");
}

static LLVMAttributeRef text_attribute(const Emitter *emitter, const char *name, const char *value) {
  return LLVMCreateStringAttribute(emitter->llvm, name, (unsigned)strlen(name), value,
                                   (unsigned)strlen(value));
}

static void pass_by_value(const Emitter *emitter, LLVMValueRef function, int parameter, int64_t bytes) {
  unsigned by_value = LLVMGetEnumAttributeKindForName("byval", 5),
           align = LLVMGetEnumAttributeKindForName("align", 5), position = (unsigned)parameter + 1;
  LLVMAddAttributeAtIndex(
      function, position,
      LLVMCreateTypeAttribute(emitter->llvm, by_value, LLVMArrayType2(emitter->i8, (uint64_t)bytes)));
  LLVMAddAttributeAtIndex(function, position, LLVMCreateEnumAttribute(emitter->llvm, align, 64));
  LLVMAddAttributeAtIndex(function, position, text_attribute(emitter, "nvvm.grid_constant", ""));
}

// The code so far moves into it.
static LLVMValueRef create_entry(Generator *generator, LLVMTypeRef *types, int count) {
  Context *context = generator->context;
  Emitter *emitter = generator->emitter;
  LLVMValueRef entry = LLVMAddFunction(emitter->module, generator->kernel->name,
                                       LLVMFunctionType(emitter->nothing, types, (unsigned)count, false));
  LLVMSetFunctionCallConv(entry, LLVMPTXKernelCallConv);
  add_function_attribute(emitter, entry, "convergent");
  LLVMAddAttributeAtIndex(
      entry, LLVMAttributeFunctionIndex,
      text_attribute(emitter, "nvvm.maxntid", format_string(context, "%d", generator->launch->threads)));
  if (generator->launch->cluster > 1)
    LLVMAddAttributeAtIndex(entry, LLVMAttributeFunctionIndex,
                            text_attribute(emitter, "nvvm.cluster_dim",
                                           format_string(context, "%d,1,1", generator->launch->cluster)));
  // Left to itself, ptxas trades registers for resident blocks, which suits kernels that wait for memory.
  int resident = generator->kernel->schedule->with.resident;
  if (generator->has_dots || resident > 1)
    LLVMAddAttributeAtIndex(entry, LLVMAttributeFunctionIndex,
                            text_attribute(emitter, "nvvm.minctasm", format_string(context, "%d", resident)));
  for (LLVMBasicBlockRef block; (block = LLVMGetFirstBasicBlock(emitter->function));) {
    LLVMRemoveBasicBlockFromParent(block);
    LLVMAppendExistingBasicBlock(entry, block);
  }
  LLVMDeleteFunction(emitter->function);
  return emitter->function = entry;
}

static void replace_stand_in(LLVMValueRef placeholder, LLVMValueRef value) {
  if (!placeholder)
    return;
  LLVMReplaceAllUsesWith(placeholder, value);
  LLVMInstructionEraseFromParent(placeholder);
}

static bool is_map(const Generator *generator, int argument) {
  return generator->launch->arguments.items[argument].kind == ARGUMENT_TENSOR_MAP;
}

static void take_parameters(Generator *generator) {
  Emitter *emitter = generator->emitter;
  int count = generator->placeholders.count;
  LLVMTypeRef *types = NEW_ARRAY(generator->context, LLVMTypeRef, count + 1);
  for (int i = 0; i < count; i++)
    types[i] = LLVMTypeOf(generator->placeholders.items[i]);
  LLVMValueRef entry = create_entry(generator, types, count);
  for (int i = 0; i < count; i++) {
    replace_stand_in(generator->placeholders.items[i], LLVMGetParam(entry, (unsigned)i));
    if (is_map(generator, i))
      pass_by_value(emitter, entry, i, TABLE_MAP_BYTES);
    emitter->parameter_bytes = is_map(generator, i) ? round_up(emitter->parameter_bytes, 64) + TABLE_MAP_BYTES
                                                    : emitter->parameter_bytes + 8;
  }
}

static TableShape choose_table(const Generator *generator) {
  TableShape shape = {.rows = TABLE_MOST_ROWS};
  for (int i = 0; i < generator->placeholders.count; i++)
    ++*(is_map(generator, i) ? &shape.maps : &shape.words);
  while (shape.rows > 1 && table_bytes(shape) > PREFERRED_TABLE_BYTES)
    shape.rows /= 2;
  return shape;
}

// table + offset + row * stride
static LLVMValueRef table_address(Generator *generator, LLVMValueRef table, int64_t offset, LLVMValueRef row,
                                  int64_t stride) {
  LLVMBuilderRef builder = generator->builder;
  LLVMTypeRef byte = generator->emitter->i8;
  LLVMValueRef to_row = LLVMBuildNUWMul(builder, row, word_constant(generator, stride), "");
  LLVMValueRef within = word_constant(generator, offset);
  return LLVMBuildInBoundsGEP2(builder, byte, LLVMBuildInBoundsGEP2(builder, byte, table, &to_row, 1, ""),
                               &within, 1, "");
}

// That of the row `later` after this one.
static LLVMValueRef start_of(Generator *generator, LLVMValueRef words, LLVMValueRef row, int later) {
  LLVMValueRef address =
      table_address(generator, words, later * (int64_t)sizeof(uint32_t), row, sizeof(uint32_t));
  return LLVMBuildLoad2(generator->builder, generator->emitter->i32, address, "");
}

// The last row that starts at or before this block.
static LLVMValueRef find_row(Generator *generator, LLVMValueRef words, int rows) {
  LLVMBuilderRef builder = generator->builder;
  LLVMValueRef block = special_register(generator, "ctaid.x"), row = word_constant(generator, 0);
  for (int step = rows / 2; step > 0; step /= 2) {
    LLVMValueRef is_later =
        LLVMBuildICmp(builder, LLVMIntULE, start_of(generator, words, row, step), block, "");
    row = LLVMBuildSelect(builder, is_later, LLVMBuildOr(builder, row, word_constant(generator, step), ""),
                          row, "");
  }
  return row;
}

static void take_table(Generator *generator) {
  Emitter *emitter = generator->emitter;
  LLVMBuilderRef builder = generator->builder;
  TableShape shape = choose_table(generator);
  generator->launch->rows = shape.rows;
  emitter->parameter_bytes = round_up(table_bytes(shape), 64);
  LLVMTypeRef pointer = LLVMPointerTypeInContext(emitter->llvm, 0);
  LLVMValueRef entry = create_entry(generator, (LLVMTypeRef[]){pointer, pointer}, shape.maps ? 2 : 1);
  pass_by_value(emitter, entry, 0, table_word_bytes(shape));
  if (shape.maps)
    pass_by_value(emitter, entry, 1, table_bytes(shape) - table_word_bytes(shape));
  // In the entry block, since variables become registers only while theirs is the first.
  LLVMPositionBuilderBefore(builder, LLVMGetFirstInstruction(generator->entry));
  LLVMValueRef anchor = LLVMBuildFreeze(builder, LLVMGetPoison(emitter->i32), "");
  LLVMPositionBuilderBefore(builder, anchor);
  LLVMValueRef words = LLVMGetParam(entry, 0), row = find_row(generator, words, shape.rows);
  LLVMValueRef start = start_of(generator, words, row, 0);
  LLVMValueRef block = LLVMBuildSub(builder, special_register(generator, "ctaid.x"), start, "");
  replace_stand_in(generator->own_block,
                   LLVMBuildUDiv(builder, block, word_constant(generator, generator->blocks), ""));
  replace_stand_in(generator->own_blocks,
                   LLVMBuildSub(builder, start_of(generator, words, row, 1), start, ""));
  int64_t word = table_row_offset(shape, 0), map = 0;
  for (int i = 0; i < generator->placeholders.count; i++) {
    bool takes_map = is_map(generator, i);
    LLVMValueRef address = takes_map ? table_address(generator, LLVMGetParam(entry, 1), map, row,
                                                     (int64_t)shape.maps * TABLE_MAP_BYTES)
                                     : table_address(generator, words, word, row, (int64_t)shape.words * 8);
    replace_stand_in(generator->placeholders.items[i],
                     takes_map ? address : LLVMBuildLoad2(builder, emitter->i64, address, ""));
    map += takes_map ? TABLE_MAP_BYTES : 0;
    word += takes_map ? 0 : 8;
  }
  LLVMInstructionEraseFromParent(anchor);
}

void declare_entry(Generator *generator) {
  (generator->launch->serves_list ? take_table : take_parameters)(generator);
}
