#include "compiler/warnings.h"

#include "compiler/cliffs.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define WARNING_US 10e3

// What the cliffs of one source line come to.
typedef struct {
  Place place;
  int line;
  double predicted_us, floor_us;
  const Cliff *worst;
} Loss;
typedef VECTOR(Loss) Losses;

static Loss *loss_at(Context *context, Losses *losses, Place place) {
  int line = place_line(place);
  EACH (loss, *losses)
    if (loss->place.source == place.source && loss->line == line)
      return loss;
  PUSH(context, *losses, (Loss){.place = place, .line = line});
  return &LAST(*losses);
}

// The definition that starts last at or before the place, in the same file; else the last of all.
static int definition_at(const Program *program, Place place) {
  int found = -1;
  for (int at = 0; at < program->definitions.count; at++) {
    Place own = program->definitions.items[at]->place;
    if (own.source && place.source && !strcmp(own.source->path, place.source->path) &&
        own.offset <= place.offset &&
        (found < 0 || own.offset > program->definitions.items[found]->place.offset))
      found = at;
  }
  return found < 0 ? program->definitions.count - 1 : found;
}

static const char *time_string(Context *context, double us) {
  return us < 999.5     ? format_string(context, "%.3g us", us)
         : us < 999.5e3 ? format_string(context, "%.3g ms", us / 1e3)
                        : format_string(context, "%.1f s", us / 1e6);
}

static void print_sizes(Text *text, const Program *program, const Request *request, const Build *build,
                        bool guessed, const char *opening) {
  for (int at = 0; at < program->sizes.count; at++)
    if ((request->typical[at] < 0) == guessed) {
      text_print(text, "%s %s=%" PRId64, opening, program->sizes.items[at].symbol->symbol->name,
                 build->typical[at]);
      opening = "";
    }
}

void list_warnings(Text *warnings, const Program *lowered, const Request *request, const Compiled *compiled) {
  Context *context = warnings->context;
  if (compiled->predicted_us <= WARNING_US)
    return;
  Floors floors = find_floors(context, request, compiled);
  Losses losses = {0};
  for (int at = 0; at < compiled->kernels.count; at++) {
    const Cliff *cliff = &floors.kernels[at].cliff;
    if (!cliff->reason || cliff->rests_on_data)
      continue;
    Loss *loss = loss_at(context, &losses, cliff->place);
    loss->predicted_us += cliff->predicted_us;
    loss->floor_us += cliff->floor_us;
    loss->worst = loss->worst && loss->worst->predicted_us >= cliff->predicted_us ? loss->worst : cliff;
  }
  EACH (loss, losses) {
    if (loss->predicted_us - loss->floor_us <= WARNING_US)
      continue;
    text_print(warnings, "%d in %s, this is predicted to take %s where its work needs %s",
               definition_at(lowered, loss->place), lowered->name, time_string(context, loss->predicted_us),
               time_string(context, loss->floor_us));
    print_sizes(warnings, lowered, request, compiled->build, false, ", at");
    print_sizes(warnings, lowered, request, compiled->build, true, ", with the guessed sizes");
    text_print(warnings, ": %s\n", loss->worst->reason);
  }
}

void report_warnings(Context *context, const Program *lowered, const char *warnings) {
  Losses told = {0};
  for (const char *line = warnings; *line; line += strcspn(line, "\n") + 1) {
    char *words = NULL;
    long number = strtol(line, &words, 10);
    ENSURE(context,
           number >= 0 && number < lowered->definitions.count && *words == ' ' && strchr(words, '\n'));
    Place place = lowered->definitions.items[number]->place;
    int before = told.count;
    loss_at(context, &told, place);
    if (told.count > before)
      report_warning(context, place, "%.*s", (int)strcspn(words + 1, "\n"), words + 1);
  }
}
