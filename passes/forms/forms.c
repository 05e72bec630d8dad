#include "passes/forms/forms.h"

#define FORM(name, ...) void name##_form(const FormRequest *request, const Formed *from, FormedList *list);
#include "passes/forms/table.h"
#undef FORM

#define SWITCH(word) .declined = {.name = (word)}, .most = 1
#define FORM(name, ...) {#name, name##_form, __VA_ARGS__},
const Form forms[] = {
#include "passes/forms/table.h"
};
const int form_count = COUNT_OF(forms);

const char *form_of_tensors(int number) {
  for (const Form *form = forms; form < forms + form_count; form++)
    if (form->names_tensors && number-- == 0)
      return form->name;
  return NULL;
}

static bool keeps_ranks_whole(Context *context, const Nest *nest) {
  EACH (node, nest_nodes(context, nest))
    if (is_selection(*node) && !expr_is_index(selection_rank(*node)))
      return false;
  return true;
}

Formed *add_formed(const Setting *setting, FormedList *list, const Formed *from, const Nest *nest) {
  Formed formed = *from;
  formed.kernels.nest = formed.ranged = nest;
  formed.survey = nest && keeps_ranks_whole(setting->context, nest) ? survey_nest(setting, nest) : NULL;
  if (!formed.survey)
    return NULL;
  if (formed.groups.tile)
    expect_group_tiles(formed.survey, formed.groups);
  PUSH(setting->context, *list, formed);
  return &LAST(*list);
}

Nests nests_joined(Context *context, Nests first, Nests second) {
  first.capacity = first.count;
  PUSH_ALL(context, first, second);
  return first;
}

FormUses uses_with(Context *context, FormUses uses, FormUse use) {
  uses.capacity = uses.count;
  PUSH(context, uses, use);
  return uses;
}
