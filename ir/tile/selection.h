// What the tiler, the cost model and the code generator agree on about the statements of a selection.
//
// A term's **key** is one unsigned number: its order, mapped so that it compares as the language says, above
// its position, inverted. So keys are distinct, the largest is the first of the largest terms, and 0 is free
// to stand for "no term".
#ifndef TESSEL_IR_TILE_SELECTION_H
#define TESSEL_IR_TILE_SELECTION_H

#include "ir/tile/tile.h"

// A kernel finds at most so many ranks of a row. More are found by sorting in memory.
#define MOST_RANKS 4096
// A network is straight-line code, which grows faster than the keys of a row that one thread holds.
#define MOST_SORTED 32
// A counting sort takes so many terms, with orders below so many bins.
#define MOST_COUNTED 8192
#define MOST_BINS 256
// A warp of a sieve or a counting sort does well to take so many terms at once.
#define TERMS_OF_A_WARP 512

// The candidates' tile holds each row's keys, then each row's header, then two mailboxes with a word for
// each warp. A header has the count of candidates, whether there is a bar yet, and the bar.
enum { HEADER_BYTES = 16, MAILBOX_BYTES = 128 };

// In shared memory.
int key_bytes(KeyBits bits);
// A network takes a power of two.
int padded_to_power(int count);
// How many candidates of each row a sieve keeps room for.
int sieve_capacity(int ranks, int rows, int warps, KeyBits bits);
int sieve_bytes(int capacity, int rows, KeyBits bits);
// The warps that prune and sort one row's candidates together: 1 if each has rows of its own, else all.
int sieve_team(const Kernel *kernel, const Statement *s);
int selection_rows(const Statement *s);
// Of a sort: the axis of its ranks, or NULL if it finds only the first.
Expr *rank_axis(const Statement *s);
int count_ranks(const Statement *s);
// The shared memory of a counting sort, at most, where each term moves so many bits.
int counting_bytes(int terms, int bits, int warps);
// Of a sort of a tile, or of a counting sort; 0 if it needs none.
int selection_scratch_bytes(const Kernel *kernel, const Statement *s);
// Why the statement cannot run in its layout, or NULL.
const char *selection_misfit(const Kernel *kernel, const Statement *s);

#endif
