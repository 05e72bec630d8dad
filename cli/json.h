// json-c, with values whose lifetime is a context's.
#ifndef TESSEL_CLI_JSON_H
#define TESSEL_CLI_JSON_H

#include "support/text.h"

#include <json-c/json.h>

// A new, empty object.
json_object *json_create(Context *context);
// Returns NULL unless the text is one JSON object.
json_object *json_parse(Context *context, const char *text, size_t length);
// The member of that name and type, or NULL.
json_object *json_member(json_object *object, const char *name, json_type type);
// A member that is a number, or 0.
double json_number(json_object *object, const char *name);
// On one line.
const char *json_string(Context *context, json_object *object);

#endif
