#include "passes/forms/forms.h"

FormedList flatten_form(const FormRequest *request, const Formed *from);
FormedList repack_form(const FormRequest *request, const Formed *from);
FormedList hoist_form(const FormRequest *request, const Formed *from);
FormedList offsets_form(const FormRequest *request, const Formed *from);
FormedList centre_form(const FormRequest *request, const Formed *from);
FormedList split_form(const FormRequest *request, const Formed *from);
FormedList balance_form(const FormRequest *request, const Formed *from);

// Each applies to what those above it give. Those that depend on the tiles come last.
const Form forms[] = {
    {"flatten",
     flatten_form,
     FORM_IF_ASKED,
     {.name = "flatten"},
     1,
     "to be flattened, a kernel needs no 'repack', and a product of two tensors that is summed with no "
     "condition, over several indices or in another type; or else an operand that is scaled for f16"},
    {"repack", repack_form, FORM_IF_ASKED, {0}, 0, "to be flattened, a kernel needs no 'repack'"},
    {"hoist", hoist_form, FORM_IF_ASKED, {.name = "hoist"}, 1, NULL},
    {"offsets", offsets_form, FORM_IF_ASKED, {.name = "offsets"}, 1, NULL},
    {"centre", centre_form, FORM_IF_FASTER, {.name = "centre"}, 1, NULL},
    {"split",
     split_form,
     FORM_IF_FASTER,
     {.name = "parts", .number = 1},
     65536,
     "it has no reduction or scan that can be split so"},
    {"balance", balance_form, FORM_IF_POSSIBLE, {.name = "balance"}, 1, NULL},
};
const int form_count = COUNT_OF(forms);

Formed *add_formed(const Setting *setting, FormedList *list, const Formed *from, const Nest *nest) {
  Formed formed = *from;
  formed.kernels.nest = formed.ranged = nest;
  formed.survey = nest ? survey_nest(setting, nest) : NULL;
  if (!formed.survey)
    return NULL;
  PUSH(setting->context, *list, formed);
  return &LAST(*list);
}

Nests nests_joined(Context *context, Nests first, Nests second) {
  first.capacity = first.count;
  EACH (nest, second)
    PUSH(context, first, *nest);
  return first;
}

FormUses uses_with(Context *context, FormUses uses, FormUse use) {
  uses.capacity = uses.count;
  PUSH(context, uses, use);
  return uses;
}
