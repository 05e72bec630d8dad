#include "codegen/lookups.h"

#include "codegen/convert.h"
#include "ir/tile/lookups.h"

#define GLOBAL_SPACE 1

typedef struct KeptTable {
  const Constants *constants;
  Type type;
  Scalar memory, shared; // addresses; the second has no base unless there is a copy
  LLVMValueRef own;      // this lane's entry, or NULL
} KeptTable;

static LLVMValueRef table_data(Generator *generator, const KeptTable *table) {
  Type float_type = generator->kernel->float_type;
  int size = type_whole_bytes(table->type), bytes = table_bytes(table->constants, float_type);
  char *data = allocate(generator->context, (size_t)bytes);
  for (int i = 0; i < table->constants->count; i++) {
    Value entry = table->constants->entries[i];
    uint64_t bits = type_kind(table->type) == KIND_FLOAT
                        ? float_to_bits(table->type, round_to_type(float_type, entry.real))
                        : (uint64_t)entry.integer;
    for (int byte = 0; byte < size; byte++)
      data[i * size + byte] = (char)(bits >> 8 * byte);
  }
  return LLVMConstStringInContext(generator->emitter->llvm, data, (unsigned)bytes, true);
}

// Its name is the kernel's, since the PTX of several kernels is joined.
static KeptTable *kept_table(Generator *generator, const Constants *constants) {
  Context *context = generator->context;
  EACH (known, generator->tables)
    if (constants_equal((*known)->constants, constants))
      return *known;
  KeptTable *table = NEW(context, KeptTable);
  *table = (KeptTable){constants, .type = constants_storage(constants, generator->kernel->float_type)};
  LLVMValueRef data = table_data(generator, table);
  const char *name = format_string(context, "%s_table%d", generator->kernel->name, generator->tables.count);
  LLVMValueRef variable =
      LLVMAddGlobalInAddressSpace(generator->emitter->module, LLVMTypeOf(data), name, GLOBAL_SPACE);
  LLVMSetInitializer(variable, data);
  LLVMSetGlobalConstant(variable, true);
  LLVMSetLinkage(variable, LLVMInternalLinkage);
  LLVMSetAlignment(variable, VECTOR_BYTES);
  table->memory = scalar_of(generator, LLVMConstPtrToInt(variable, generator->emitter->i64));
  PUSH(context, generator->tables, table);
  return table;
}

// A position outside the table takes its last entry.
static Scalar load_entry(Generator *generator, const KeptTable *table, bool is_shared, Scalar position,
                         bool is_inside) {
  LLVMValueRef bounded[] = {scalar_value(generator, scalar_resized(generator, position, false)),
                            word_constant(generator, table->constants->count - 1)};
  if (!is_inside)
    bounded[0] = emit_overloaded(generator->emitter, "umin", bounded, 2);
  Scalar offset = scalar_scaled(generator, scalar_of(generator, bounded[0]), type_whole_bytes(table->type)),
         entry;
  Access access = {scalar_add(generator, is_shared ? table->shared : table->memory,
                              scalar_resized(generator, offset, !is_shared)),
                   LLVMConstAllOnes(generator->emitter->i1)};
  load_elements(generator, (Transfer){&access, 1, table->type, is_shared, .widest = 1}, &entry);
  return entry;
}

static void copy_to_shared(Generator *generator, const KeptTable *table) {
  Scalar first = scalar_of(generator, special_register(generator, "tid.x"));
  Loop loop =
      begin_loop(generator, scalar_value(generator, scalar_scaled(generator, first, VECTOR_BYTES)),
                 word_constant(generator, table_bytes(table->constants, generator->kernel->float_type)));
  Scalar offset = scalar_of(generator, loop.counter);
  LLVMValueRef addresses[] = {
      scalar_value(generator, scalar_add(generator, table->shared, offset)),
      scalar_value(generator, scalar_add(generator, table->memory, scalar_resized(generator, offset, true)))};
  effect(generator,
         "{ .reg .b32 w<4>; ld.global.nc.v4.b32 {w0, w1, w2, w3}, [$1]; st.shared.v4.b32 [$0], {w0, w1, w2, "
         "w3}; }",
         addresses, 2);
  end_loop(generator, loop, word_constant(generator, (int64_t)generator->launch->threads * VECTOR_BYTES));
}

void prepare_tables(Generator *generator) {
  const Kernel *kernel = generator->kernel;
  Exprs lookups = kernel_lookups(generator->context, kernel);
  EACH (lookup, lookups_by(generator->context, lookups, kernel->float_type, LOOKUP_LANES)) {
    KeptTable *table = kept_table(generator, (*lookup)->table);
    table->own = scalar_value(generator, load_entry(generator, table, false, generator->lane, false));
  }
  int offset = kernel->shared_bytes - (kernel_has_queue(kernel) ? QUEUE_BYTES : 0);
  Exprs copied = lookups_by(generator->context, lookups, kernel->float_type, LOOKUP_SHARED);
  EACH (lookup, copied) {
    KeptTable *table = kept_table(generator, (*lookup)->table);
    offset -= table_bytes(table->constants, kernel->float_type);
    table->shared = scalar_add(generator, generator->shared, scalar_constant(offset));
    copy_to_shared(generator, table);
  }
  if (copied.count)
    effect(generator, "bar.sync 0;", NULL, 0);
}

// A position that is the same for a whole tile may be evaluated by one lane alone, which cannot shuffle.
void evaluate_lookup(Frame *frame, int count, Expr *lookup, Scalar *results) {
  Generator *generator = frame->generator;
  const KeptTable *table = kept_table(generator, lookup->table);
  Expr *position = lookup->operands[0];
  Range range = range_of(generator->context, generator->kernel->memory->facts, position);
  bool shuffles = table->own && !position->counts && expr_uses_any(position, generator->kernel->axes);
  const Scalar *positions = evaluate(frame, position);
  for (int r = 0; r < count; r++) {
    Scalar at = scalar_resized(generator, positions[r], false);
    if (!at.base)
      results[r] = evaluate_uniform(generator, expr_lookup(generator->context, lookup->table,
                                                           expr_integer(generator->context, at.offset)));
    else if (shuffles)
      results[r] = scalar_of(generator, shuffle(generator, "idx", table->own, scalar_value(generator, at)));
    else
      results[r] = load_entry(generator, table, table->shared.base, at,
                              !position->counts && range.low >= 0 && range.high < lookup->table->count);
  }
}
