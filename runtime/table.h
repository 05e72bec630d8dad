// How a kernel that serves a list takes its arguments. It has two parameters:
//
//   words: u32 starts[rows + 1], padding to 8 bytes, u64 arguments[rows][words]
//   maps:  tensor maps [rows][maps]; left out if there are none
//
// Each row is one item's launch, which has the blocks from its start up to the next row's. Rows that are not
// in use start at the end of the grid, so a block finds its own by a binary search of fixed length.
#ifndef TESSEL_RUNTIME_TABLE_H
#define TESSEL_RUNTIME_TABLE_H

#include <stdint.h>

enum { TABLE_MOST_ROWS = 256, TABLE_MOST_BYTES = 32704, TABLE_MAP_BYTES = 128 };

typedef struct {
  int32_t rows; // a power of two
  int32_t words, maps;
} TableShape;

// In bytes, as are the next two.
static inline int64_t table_row_offset(TableShape shape, int32_t row) {
  return ((int64_t)shape.rows + 2) / 2 * 8 + (int64_t)row * shape.words * 8;
}

static inline int64_t table_word_bytes(TableShape shape) {
  return table_row_offset(shape, shape.rows);
}

static inline int64_t table_bytes(TableShape shape) {
  return table_word_bytes(shape) + (int64_t)shape.rows * shape.maps * TABLE_MAP_BYTES;
}

#endif
