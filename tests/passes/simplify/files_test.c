// Runs each file of cases/: loop IR whose comments say what to do with it, and what must come out.
//
//   # pass: NAME      the pass to run
//   # typical: 64 8   one for each size; optional
//   # expect: TEXT    in the printed result, after the text expected before it
//   # absent: TEXT    nowhere in it
#include "tests/harness/harness.h"
#include "tests/passes/simplify/check.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef VECTOR(const char *) Lines;

static Source *read_source(Context *context, const char *path) {
  Text text = {.context = context};
  FILE *file = fopen(path, "rb");
  ck_assert_ptr_nonnull(file);
  char block[4096];
  while (!feof(file) && !ferror(file))
    text_append(&text, block, fread(block, 1, sizeof block, file));
  ck_assert_int_eq(fclose(file), 0);
  Source *source = NEW(context, Source);
  *source = (Source){path, text_string(&text), text.length};
  return source;
}

static Lines directives(Context *context, const Source *source, const char *word) {
  const char *prefix = format_string(context, "# %s: ", word);
  Lines lines = {0};
  for (const char *at = strstr(source->text, prefix); at; at = strstr(at, prefix)) {
    at += strlen(prefix);
    PUSH(context, lines, format_string(context, "%.*s", (int)strcspn(at, "\n"), at));
  }
  return lines;
}

static Request request_of(Context *context, const Source *source, const Program *program) {
  Lines lines = directives(context, source, "typical");
  if (!lines.count)
    return (Request){0};
  int64_t *typical = NEW_ARRAY(context, int64_t, program->sizes.count);
  char *at = (char *)lines.items[0];
  for (int i = 0; i < program->sizes.count; i++)
    typical[i] = strtoll(at, &at, 10);
  return (Request){.typical = typical};
}

static void check_file(Context *context, void *path) {
  const Source *source = read_source(context, path);
  Program *program = program_parse(context, source);
  Lines passes = directives(context, source, "pass"), expected = directives(context, source, "expect");
  Lines absent = directives(context, source, "absent");
  ck_assert_msg(passes.count == 1 && expected.count, "%s needs one pass and an expectation", source->path);
  Request request = request_of(context, source, program);
  const char *text = program_text(context, rewrite_checked(context, program, passes.items[0], &request)),
             *at = text;
  EACH (line, expected) {
    at = strstr(at, *line);
    ck_assert_msg(at, "%s: expected `%s` in\n%s", source->path, *line, text);
  }
  EACH (line, absent)
    ck_assert_msg(!strstr(text, *line), "%s: did not expect `%s` in\n%s", source->path, *line, text);
}

TEST_EACH(each_pass_meets_its_files, program_pass_count) {
  char pattern[4096];
  ck_assert_int_gt(snprintf(pattern, sizeof pattern, "%s/tests/passes/simplify/cases/%s.*.tir",
                            source_folder(), program_passes[_i].name),
                   0);
  glob_t found;
  ck_assert_msg(glob(pattern, 0, NULL, &found) == 0, "no file matches %s", pattern);
  for (size_t i = 0; i < found.gl_pathc; i++)
    run_checked(check_file, found.gl_pathv[i]);
  globfree(&found);
}
