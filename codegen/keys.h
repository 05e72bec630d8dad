// The keys of a selection's terms (ir/tile/selection.h), as LLVM integers of 64 to 128 bits.
#ifndef TESSEL_CODEGEN_KEYS_H
#define TESSEL_CODEGEN_KEYS_H

#include "codegen/generator.h"
#include "ir/tile/selection.h"

typedef struct {
  Generator *generator;
  KeyBits bits;
  Type order_type, position_type; // in which the two are evaluated
  LLVMTypeRef type;
  int bytes;
} Keys;

Keys keys_for(Generator *generator, const Statement *s);
LLVMValueRef no_key(const Keys *keys);
LLVMValueRef make_key(const Keys *keys, LLVMValueRef order, LLVMValueRef position);
// For no key, these give the lowest value of the type and -1.
LLVMValueRef key_order(const Keys *keys, LLVMValueRef key);
LLVMValueRef key_position(const Keys *keys, LLVMValueRef key);
LLVMValueRef key_exceeds(const Keys *keys, LLVMValueRef a, LLVMValueRef b);
LLVMValueRef key_minus(const Keys *keys, LLVMValueRef a, LLVMValueRef b);
// Word 0 is the lowest.
LLVMValueRef key_word(const Keys *keys, LLVMValueRef key, int number);
// From the lane whose number differs in these bits.
LLVMValueRef shuffled_key(const Keys *keys, LLVMValueRef key, int lane_bits);
// In shared memory. A predicate may be NULL; where that of a load fails, it gives no key.
LLVMValueRef load_key(const Keys *keys, Scalar address, LLVMValueRef predicate);
void store_key(const Keys *keys, Scalar address, LLVMValueRef key, LLVMValueRef predicate);

// network.c
// Some keys in each of some threads. Those of one thread have consecutive ranks, once they are sorted.
typedef struct {
  const Keys *keys;
  int count;        // a power of two
  VECTOR(int) bits; // of the number of a thread in its block, in which the threads differ; each as a mask
  Scalar thread;    // that number
  int threads;      // that have a slot in the scratch for each key
  Scalar scratch;   // if warps must exchange keys
} Network;

// Sorts so far that the first `ranks` are the largest, in falling order.
void sort_keys(const Network *network, LLVMValueRef *held, int ranks);
// Writes those ranks to the targets of a sort, for the row at these coordinates along the statement's axes.
void write_ranks(const Network *network, const Statement *s, const LLVMValueRef *held, const Scalar *row,
                 LLVMValueRef is_writer);
// The registers of a statement's layout that hold one row, numbered as the digits along the row say.
int row_register(const Statement *s, int row, int term);

#endif
