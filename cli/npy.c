// NumPy's file format: a magic string, a version, a Python dictionary that describes the array, and the data.
#include "cli/stored.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = 6, HEADER_ALIGNMENT = 64, LONGEST_STRING = 32 };

typedef struct {
  Context *context;
  const char *path;
  const unsigned char *at, *end;
} Header;

static _Noreturn void refuse(const Header *header, const char *expected) {
  fail(header->context, (Place){0}, "%s has a damaged .npy header: expected %s", header->path, expected);
}

static bool accept(Header *header, const char *word) {
  while (header->at < header->end && isspace(*header->at))
    header->at++;
  size_t length = strlen(word);
  if ((size_t)(header->end - header->at) < length || memcmp(header->at, word, length) != 0)
    return false;
  header->at += length;
  return true;
}

static void expect(Header *header, const char *word) {
  if (!accept(header, word))
    refuse(header, word);
}

static const char *parse_string(Header *header) {
  const char *quote = accept(header, "'") ? "'" : accept(header, "\"") ? "\"" : NULL;
  if (!quote)
    refuse(header, "a string");
  const unsigned char *start = header->at;
  while (header->at < header->end && header->at - start < LONGEST_STRING && isprint(*header->at) &&
         *header->at != (unsigned char)*quote)
    header->at++;
  const char *string = format_string(header->context, "%.*s", (int)(header->at - start), (const char *)start);
  expect(header, quote);
  return string;
}

static int64_t parse_extent(Header *header) {
  if (header->at == header->end || !isdigit(*header->at))
    refuse(header, "an extent");
  int64_t extent = 0;
  for (; header->at < header->end && isdigit(*header->at); header->at++) {
    if (extent >= INT64_MAX / 10)
      refuse(header, "a smaller extent");
    extent = extent * 10 + (*header->at - '0');
  }
  accept(header, "L"); // as Python 2 wrote them
  return extent;
}

static void parse_shape(Header *header, Stored *stored) {
  stored->shape.rank = 0;
  expect(header, "(");
  while (!accept(header, ")")) {
    if (stored->shape.rank == TSL_MAX_RANK)
      fail(header->context, (Place){0}, "%s has more than %d axes", header->path, TSL_MAX_RANK);
    stored->shape.extents[stored->shape.rank++] = parse_extent(header);
    if (!accept(header, ",")) {
      expect(header, ")");
      return;
    }
  }
}

static void parse_element(Header *header, Stored *stored) {
  if (accept(header, "["))
    fail(header->context, (Place){0}, "%s holds records, not numbers", header->path);
  const char *name = parse_string(header);
  stored->big_endian = name[0] == '>';
  if (type_of_npy(name[0] && strchr("<>|=", name[0]) ? name + 1 : name, &stored->type))
    return;
  report_error(header->context, (Place){0}, "%s holds elements of type '%s', which Tessel cannot read",
               header->path, name);
  report_note(header->context, (Place){0},
              "save floats, integers or bools; bf16, f8 and f4 travel as float32");
  stop(header->context);
}

static void parse_order(Header *header, Stored *stored) {
  stored->column_major = accept(header, "True");
  if (!stored->column_major && !accept(header, "False"))
    refuse(header, "True or False");
}

static Stored parse_dictionary(Header *header) {
  static const struct {
    const char *key;
    void (*parse)(Header *, Stored *);
  } fields[] = {{"descr", parse_element}, {"fortran_order", parse_order}, {"shape", parse_shape}};
  bool seen[COUNT_OF(fields)] = {false};
  Stored stored = {0};
  expect(header, "{");
  while (!accept(header, "}")) {
    const char *key = parse_string(header);
    int field = 0;
    while (field < COUNT_OF(fields) && strcmp(fields[field].key, key) != 0)
      field++;
    if (field == COUNT_OF(fields))
      refuse(header, "descr, fortran_order or shape");
    expect(header, ":");
    fields[field].parse(header, &stored);
    seen[field] = true;
    accept(header, ",");
  }
  for (int field = 0; field < COUNT_OF(fields); field++)
    if (!seen[field])
      refuse(header, fields[field].key);
  return stored;
}

bool is_npy(Bytes file) {
  return file.size > MAGIC_BYTES && !memcmp(file.data, MAGIC, MAGIC_BYTES);
}

Stored npy_parse(Context *context, const char *path, Bytes file) {
  if (file.size >= 2 && !memcmp(file.data, "PK", 2))
    fail(context, (Place){0}, "%s is a zip archive, such as .npz or .pt; save the array with numpy.save",
         path);
  if (!is_npy(file))
    fail(context, (Place){0}, "%s is not a .npy file", path);
  int version = file.data[MAGIC_BYTES];
  if (version < 1 || version > 3)
    fail(context, (Place){0}, "%s has .npy version %d; Tessel reads versions 1 to 3", path, version);
  size_t length_at = MAGIC_BYTES + 2, start = length_at + (version == 1 ? 2 : 4), length = 0;
  for (size_t at = start; at > length_at && file.size >= start; at--)
    length = length << 8 | file.data[at - 1];
  if (file.size < start + length)
    fail(context, (Place){0}, "%s is cut short in its header", path);
  Header header = {context, path, file.data + start, file.data + start + length};
  Stored stored = parse_dictionary(&header);
  stored.contents = (Bytes){header.end, file.size - start - length};
  stored_check_length(context, path, &stored);
  return stored;
}

void npy_write(Context *context, PendingFile *file, const Array *array) {
  Stored stored = stored_for_npy(context, array);
  Text header = {.context = context};
  text_print(&header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
             type_bits(stored.type) == 8 ? '|' : '<', type_info(stored.type)->npy);
  for (int axis = 0; axis < stored.shape.rank; axis++)
    text_print(&header, "%" PRId64 ", ", stored.shape.extents[axis]);
  text_print(&header, ")}");
  while ((MAGIC_BYTES + 4 + header.length + 1) % HEADER_ALIGNMENT)
    text_append(&header, " ", 1);
  text_append(&header, "\n", 1);
  unsigned char version_and_length[] = {1, 0, header.length & 255, header.length >> 8};
  pending_write(context, file, MAGIC, MAGIC_BYTES);
  pending_write(context, file, version_and_length, sizeof version_and_length);
  pending_write(context, file, header.bytes, header.length);
  pending_write(context, file, stored.contents.data, stored.contents.size);
}
