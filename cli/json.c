#include "cli/json.h"

#include <limits.h>

static void release(void *object) {
  json_object_put(object);
}

json_object *json_create(Context *context) {
  json_object *object = json_object_new_object();
  if (!object)
    fail(context, (Place){0}, "out of memory");
  context_on_destroy(context, release, object);
  return object;
}

json_object *json_parse(Context *context, const char *text, size_t length) {
  json_tokener *tokener = length < INT_MAX ? json_tokener_new() : NULL;
  if (!tokener)
    return NULL;
  json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
  json_object *object = json_tokener_parse_ex(tokener, text, (int)length);
  json_tokener_free(tokener);
  context_on_destroy(context, release, object);
  return json_object_is_type(object, json_type_object) ? object : NULL;
}

json_object *json_member(json_object *object, const char *name, json_type type) {
  json_object *member = NULL;
  return json_object_object_get_ex(object, name, &member) && json_object_is_type(member, type) ? member
                                                                                               : NULL;
}

double json_number(json_object *object, const char *name) {
  json_object *member = NULL;
  return json_object_object_get_ex(object, name, &member) ? json_object_get_double(member) : 0;
}

const char *json_string(Context *context, json_object *object) {
  const char *text =
      json_object_to_json_string_ext(object, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
  if (!text)
    fail(context, (Place){0}, "out of memory");
  return text;
}
