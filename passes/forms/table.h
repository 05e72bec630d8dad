// The forms: FORM(name, policy, other fields of a Form). A form's file defines NAME_form, which applies it to
// what the rows above give. Those that depend on the tiles come last. Only forms.c includes this, twice.
FORM(sort, FORM_IF_ASKED, SWITCH("sort"), .is_rare = true,
     .needs = "to be sorted in memory, a kernel needs a selection")
FORM(flatten, FORM_IF_ASKED, SWITCH("flatten"),
     .needs = "to be flattened, a kernel needs no 'repack', and a product of two tensors that is summed with "
              "no condition, over several indices or in another type; or else an operand that is scaled for "
              "f16")
FORM(repack, FORM_IF_ASKED, .names_tensors = true, .needs = "to be flattened, a kernel needs no 'repack'")
FORM(hoist, FORM_IF_ASKED, SWITCH("hoist"))
FORM(ragged, FORM_IF_POSSIBLE, SWITCH("ragged"), .is_rare = true)
FORM(hull, FORM_IF_POSSIBLE, SWITCH("hull"), .is_rare = true)
FORM(offsets, FORM_IF_ASKED, SWITCH("offsets"))
FORM(centre, FORM_IF_FASTER, SWITCH("centre"))
FORM(split, FORM_IF_FASTER, .declined = {.name = "parts", .number = 1}, .most = 65536,
     .needs = "it has no reduction or scan that can be split so")
FORM(balance, FORM_IF_POSSIBLE, SWITCH("balance"))
