// The safetensors format: the length of a JSON header in 8 bytes, the header, and the data of all tensors.
#include "cli/json.h"
#include "cli/stored.h"
#include "support/vector.h"

#include <string.h>

enum { LENGTH_BYTES = 8, LONGEST_HEADER = 100 * 1000 * 1000, MOST_NAMES_SHOWN = 8 };

static _Noreturn void refuse_name(Context *context, const char *path, json_object *header, const char *name) {
  Text names = {.context = context};
  int count = 0;
  struct json_object_iterator at = json_object_iter_begin(header), end = json_object_iter_end(header);
  for (; !json_object_iter_equal(&at, &end); json_object_iter_next(&at)) {
    const char *key = json_object_iter_peek_name(&at);
    if (strcmp(key, "__metadata__") != 0 && count++ < MOST_NAMES_SHOWN)
      text_print(&names, "%s%s", names.length ? ", " : "", key);
  }
  if (count > MOST_NAMES_SHOWN)
    text_print(&names, " and %d more", count - MOST_NAMES_SHOWN);
  report_error(context, (Place){0}, "%s has no tensor named %s", path, name);
  if (count)
    report_note(context, (Place){0}, "it has %s; write %s:NAME", text_string(&names), path);
  stop(context);
}

// Returns how many there are, or -1 unless it is a list of at most `limit` whole numbers of 0 or more.
static int parse_counts(json_object *list, int64_t *counts, int limit) {
  if (!list || json_object_array_length(list) > (size_t)limit)
    return -1;
  int length = (int)json_object_array_length(list);
  for (int i = 0; i < length; i++) {
    json_object *item = json_object_array_get_idx(list, i);
    if (!json_object_is_type(item, json_type_int) || (counts[i] = json_object_get_int64(item)) < 0)
      return -1;
  }
  return length;
}

typedef struct {
  json_object *header;
  Bytes data;
} Archive;

static Archive parse_archive(Context *context, const char *path, Bytes file) {
  uint64_t length = UINT64_MAX;
  if (file.size >= LENGTH_BYTES)
    memcpy(&length, file.data, LENGTH_BYTES);
  if (length > LONGEST_HEADER || length > file.size - LENGTH_BYTES)
    fail(context, (Place){0}, "%s is not a safetensors file, or is cut short in its header", path);
  json_object *header = json_parse(context, (const char *)file.data + LENGTH_BYTES, length);
  if (!header)
    fail(context, (Place){0}, "%s has a damaged safetensors header", path);
  return (Archive){header, {file.data + LENGTH_BYTES + length, file.size - LENGTH_BYTES - length}};
}

static Bytes contents_of(Context *context, const char *where, json_object *tensor, Bytes data) {
  int64_t offsets[2];
  if (parse_counts(json_member(tensor, "data_offsets", json_type_array), offsets, 2) != 2 ||
      offsets[0] > offsets[1])
    fail(context, (Place){0}, "%s has no valid data_offsets", where);
  if ((uint64_t)offsets[1] > data.size)
    fail(context, (Place){0}, "%s lies past the end of the file, which is cut short", where);
  return (Bytes){data.data + offsets[0], (size_t)(offsets[1] - offsets[0])};
}

static Stored parse_tensor(Context *context, const char *where, json_object *tensor, Bytes data) {
  Stored stored = {0};
  json_object *type = json_member(tensor, "dtype", json_type_string);
  stored.shape.rank =
      parse_counts(json_member(tensor, "shape", json_type_array), stored.shape.extents, TSL_MAX_RANK);
  if (!type || stored.shape.rank < 0)
    fail(context, (Place){0}, "%s has no valid dtype and shape", where);
  if (!type_of_safetensors(json_object_get_string(type), &stored.type))
    fail(context, (Place){0}, "%s holds elements of type %s, which Tessel cannot read", where,
         json_object_get_string(type));
  stored.contents = contents_of(context, where, tensor, data);
  stored_check_length(context, where, &stored);
  return stored;
}

Stored safetensors_parse(Context *context, const char *path, Bytes file, const char *name) {
  Archive archive = parse_archive(context, path, file);
  json_object *tensor = json_member(archive.header, name, json_type_object);
  if (!tensor)
    refuse_name(context, path, archive.header, name);
  return parse_tensor(context, format_string(context, "%s:%s", path, name), tensor, archive.data);
}

static json_object *list_of(const int64_t *values, int count) {
  json_object *list = json_object_new_array();
  for (int i = 0; list && i < count; i++)
    json_object_array_add(list, json_object_new_int64(values[i]));
  return list;
}

// A tensor of the file being written. One that is kept is only bytes, so its type may be any.
typedef struct {
  json_object *description; // in the header
  Bytes contents;
} Member;
typedef VECTOR(Member) Members;

static Members list_members(Context *context, const char *path, Archive archive) {
  Members members = {0};
  struct json_object_iterator at = json_object_iter_begin(archive.header),
                              end = json_object_iter_end(archive.header);
  for (; !json_object_iter_equal(&at, &end); json_object_iter_next(&at)) {
    const char *name = json_object_iter_peek_name(&at);
    json_object *tensor = json_object_iter_peek_value(&at);
    if (strcmp(name, "__metadata__") != 0)
      PUSH(context, members,
           (Member){tensor,
                    contents_of(context, format_string(context, "%s:%s", path, name), tensor, archive.data)});
  }
  return members;
}

void safetensors_check(Context *context, const char *path, Bytes old) {
  if (old.size)
    list_members(context, path, parse_archive(context, path, old));
}

static Member add_member(Context *context, json_object *header, const char *name, const Array *array) {
  Stored stored = stored_for_safetensors(context, array);
  json_object *tensor = json_create(context);
  json_object_object_add(tensor, "dtype", json_object_new_string(type_info(stored.type)->safetensors));
  json_object_object_add(tensor, "shape", list_of(stored.shape.extents, stored.shape.rank));
  json_object_object_add(header, name, json_object_get(tensor));
  return (Member){tensor, stored.contents};
}

// The format allows no gaps. An element's size divides its tensor's, so every tensor is aligned if those come
// first whose sizes 8 divides, and then 4, 2 and 1.
static Members lay_out(Context *context, Members members) {
  Members ordered = {0};
  int64_t offset = 0;
  for (size_t unit = 8; unit >= 1; unit /= 2) {
    EACH (member, members) {
      size_t size = member->contents.size | 8;
      if ((size & -size) != unit)
        continue;
      int64_t offsets[] = {offset, offset + (int64_t)member->contents.size};
      json_object_object_add(member->description, "data_offsets", list_of(offsets, 2));
      PUSH(context, ordered, *member);
      offset = offsets[1];
    }
  }
  return ordered;
}

void safetensors_write(Context *context, PendingFile *file, const char *path, Bytes old, NamedArrays added) {
  Archive archive = old.size ? parse_archive(context, path, old) : (Archive){.header = json_create(context)};
  for (int i = 0; i < added.count; i++)
    json_object_object_del(archive.header, added.names[i]);
  Members members = list_members(context, path, archive);
  for (int i = 0; i < added.count; i++)
    PUSH(context, members, add_member(context, archive.header, added.names[i], added.arrays[i]));
  members = lay_out(context, members);
  const char *text = json_string(context, archive.header);
  uint64_t length = (uint64_t)round_up((int64_t)strlen(text), 8);
  pending_write(context, file, &length, LENGTH_BYTES);
  pending_write(context, file, text, strlen(text));
  pending_write(context, file, "       ", length - strlen(text));
  EACH (member, members)
    pending_write(context, file, member->contents.data, member->contents.size);
}
