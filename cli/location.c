#include "cli/location.h"

#include "cli/file.h"
#include "cli/stored.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

// Such as ".npz", or an empty string. The 2 of "y.2" is no format.
static const char *extension_of(const char *path) {
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path, *dot = strrchr(name, '.');
  return dot && dot != name && isalpha((unsigned char)dot[1]) ? dot : "";
}

static Location parse_location(Context *context, const char *text, const char *fallback) {
  const char *extension = strcasestr(text, ".safetensors:");
  if (!extension)
    return (Location){text, strcasecmp(extension_of(text), ".safetensors") ? NULL : fallback};
  const char *colon = strchr(extension, ':');
  if (!colon[1] || !strcmp(colon + 1, "__metadata__"))
    fail(context, (Place){0}, "%s needs a tensor's name after the colon", text);
  return (Location){format_string(context, "%.*s", (int)(colon - text), text), colon + 1};
}

// The file in "data.npz:X", or else all of the text.
static const char *without_name(Context *context, const char *text) {
  for (const char *colon = strchr(text, ':'); colon; colon = strchr(colon + 1, ':')) {
    const char *path = format_string(context, "%.*s", (int)(colon - text), text);
    if (*extension_of(path) && !strchr(colon, '/'))
      return path;
  }
  return text;
}

static void require_npy_name(Context *context, const char *action, const char *text) {
  const char *path = strcasecmp(extension_of(text), ".npy") ? without_name(context, text) : text;
  const char *extension = extension_of(path);
  if (*extension && strcasecmp(extension, ".npy") != 0)
    fail(context, (Place){0}, "cannot %s %s: tslc does not %s %s files, only .npy and .safetensors", action,
         path, action, extension);
  if (path != text)
    fail(context, (Place){0}, "a .npy file holds one array, with no name: write %s, not %s", path, text);
}

// A pipe cannot be looked into and then read.
static bool may_hold_npy(Context *context, const char *path) {
  return !access(path, F_OK) && (is_written_in_place(path) || is_npy(map_file(context, path)));
}

Location input_location(Context *context, const char *text, const char *fallback) {
  Location location = parse_location(context, text, fallback);
  if (!location.tensor && !may_hold_npy(context, text))
    require_npy_name(context, "read", text);
  return location;
}

Location output_location(Context *context, const char *text, const char *fallback) {
  Location location = parse_location(context, text, fallback);
  if (location.tensor || is_written_in_place(text))
    return location;
  require_npy_name(context, "write", text);
  const char *target = file_target(context, text);
  if (!strcasecmp(extension_of(target), ".safetensors"))
    fail(context, (Place){0}, "%s leads to %s, which a .npy file would replace; write to that path", text,
         target);
  return location;
}
