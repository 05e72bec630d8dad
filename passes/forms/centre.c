// Centres polynomial terms on running pivots, so that dependent reductions share a loop (normal/fold.h).
#include "passes/forms/forms.h"
#include "passes/normal/fold.h"

FormedList centre_form(const FormRequest *request, const Formed *from) {
  Context *context = request->setting->context;
  const Nest *nest = from->kernels.nest;
  FormedList list = {0};
  if (from->survey->sites.count <= 2)
    return list;
  const Nest *centred = centre_nest(context, nest, from->survey->indices->reduced);
  bool differs = false;
  for (int i = 0; i < nest->writes.count; i++)
    differs |= nest->writes.items[i].value != centred->writes.items[i].value;
  Formed *formed = differs ? add_formed(request->setting, &list, from, centred) : NULL;
  if (formed && from->ranged != nest) {
    formed->ranged = centre_nest(context, from->ranged, nest_indices(context, from->ranged));
    inherit_lengths(formed->survey, survey_nest(request->setting, from->ranged));
  }
  return list;
}
