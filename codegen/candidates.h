// Each row of a sieve has a list of candidates in shared memory, and a bar that as many of them reach as
// there are ranks. A full list is pruned: a search over the keys' digits raises the bar, and what falls below
// it is dropped. The order of a list depends on timing, but keys are distinct, so the ranks do not.
#ifndef TESSEL_CODEGEN_CANDIDATES_H
#define TESSEL_CODEGEN_CANDIDATES_H

#include "codegen/keys.h"

// Of a row's header.
enum { COUNT_FIELD = 0, HAS_BAR_FIELD = 4, BAR_FIELD = 8 };

typedef struct {
  Generator *generator;
  LLVMBuilderRef builder;
  const Statement *statement;
  Keys keys;
  const Tile *tile;
  int capacity, rows;
  int team;      // warps that deal with one row
  Scalar member; // a thread's number among theirs
} Sieve;

static inline LLVMValueRef word(const Sieve *sieve, int64_t value) {
  return word_constant(sieve->generator, value);
}

static inline LLVMValueRef compare(const Sieve *sieve, LLVMValueRef a, LLVMIntPredicate relation,
                                   LLVMValueRef b) {
  return LLVMBuildICmp(sieve->builder, relation, a, b, "");
}

static inline LLVMValueRef choose(const Sieve *sieve, LLVMValueRef test, LLVMValueRef a, LLVMValueRef b) {
  return LLVMBuildSelect(sieve->builder, test, a, b, "");
}

Sieve sieve_for(Generator *generator, const Statement *s);
Scalar slot_address(const Sieve *sieve, Scalar row, Scalar slot);
Scalar header_address(const Sieve *sieve, Scalar row, int field);
// Takes so many slots of a row's list, and returns the first. The count may pass the capacity.
LLVMValueRef claim_slots(const Sieve *sieve, Scalar row, LLVMValueRef count);
// `operation` is "add" or "max". Warps use two mailboxes in turn, so that one barrier will do.
LLVMValueRef reduce_in_team(const Sieve *sieve, const char *operation, LLVMValueRef value);
LLVMValueRef ranks_wanted(const Sieve *sieve);
// Leaves at most `most` of a row's `count` candidates, which must be more.
void prune(const Sieve *sieve, Scalar row, LLVMValueRef count, LLVMValueRef most);
// Rows are numbered by the digits of the registers, then of the lanes, then of the warps. This gives the
// number of the row in a thread's first register.
Scalar first_row(const Sieve *sieve);

// The computing warps call this first, with all their statements.
void clear_candidates(Generator *generator, Block statements);
void sort_candidates(Generator *generator, const Statement *s);

#endif
