// A form is another way to do the work of a nest: the same values from other loops, perhaps with kernels
// before and after. The search (passes/search/search.c) goes down the table of forms and composes them, so a
// form knows nothing of the search. docs/research.md shows how to add one.
#ifndef TESSEL_PASSES_FORMS_FORMS_H
#define TESSEL_PASSES_FORMS_FORMS_H

#include "passes/cost/geometry.h"

// A kernel's nest, and those that serve it.
typedef struct {
  Nests before, after;
  const Nest *nest;
  const Nest *usual; // if not NULL, has the same indices, and does just what `nest` does on usual data
  Expr *guard;       // what they need of the sizes, or NULL
  FormUses uses;     // as the schedule lists them
} Kernels;

// A nest in some forms.
typedef struct Formed Formed;
struct Formed {
  Kernels kernels;
  Survey *survey;     // of its nest
  const Nest *ranged; // its nest, as it would be without offsets
  Choice fixed;       // what the forms settle of its parts
  GroupTiles groups;  // if its tiles are ragged
  double margin;      // share of its time that it must gain, since the model may be wrong by so much

  // For a form that depends on the tiles; either may be NULL. The first gives the microseconds that unusual
  // data may add to a time. The second changes `kernels`, a copy of those above, to suit the tiles.
  double (*risk_us)(const Formed *formed, const Geometry *geometry, double us);
  void (*realise)(const Formed *formed, const Geometry *geometry, double us, Kernels *kernels);
  const void *state;
};
typedef VECTOR(Formed) FormedList;

typedef struct {
  const Setting *setting;
  const Pins *pins; // or NULL
  bool is_asked;    // by the pins, so it is wanted even where it does not pay
  // Of the best schedule without this form; INFINITY and 0 if there is none.
  double us, tiles;
} FormRequest;

typedef enum {
  FORM_IF_ASKED, // a kernel that has a line in a schedule gets it only by asking; others if it is faster
  FORM_IF_FASTER,
  FORM_IF_POSSIBLE,
} FormPolicy;

typedef struct {
  const char *name;
  // Adds the ways to put `from` in this form to an empty list; none if it does not apply.
  void (*apply)(const FormRequest *request, const Formed *from, FormedList *list);
  FormPolicy policy;
  FormUse declined; // what a schedule says of a kernel that is not in this form, if anything
  int most;         // that the number there may be; a form with 1 is a switch, and lists itself
  // What a nest lacks if it is asked for and does not apply; NULL if the nest may then do without.
  const char *needs;
  bool is_rare;       // a schedule does not say that it was declined
  bool names_tensors; // a schedule lists it as NAME TENSOR=NUMBER...
} Form;

extern const Form forms[]; // the rows of table.h
extern const int form_count;
// For schedule_parse.
const char *form_of_tensors(int number);

// `from` with another nest, which is surveyed, appended to the list. NULL if the nest is, is too large, or
// has cut up the ranks of a selection.
Formed *add_formed(const Setting *setting, FormedList *list, const Formed *from, const Nest *nest);
// These two leave the old list as it is, since other forms may share it.
Nests nests_joined(Context *context, Nests first, Nests second);
FormUses uses_with(Context *context, FormUses uses, FormUse use);

#endif
