// Centres polynomial terms on running pivots, so that dependent reductions share a loop (normal/fold.h).
#include "passes/forms/forms.h"
#include "passes/normal/fold.h"
#include "passes/normal/terms.h"

void centre_form(const FormRequest *request, const Formed *from, FormedList *list) {
  Context *context = request->setting->context;
  const Nest *nest = from->kernels.nest;
  if (from->survey->sites.count <= 2)
    return;
  const Nest *centred = centre_nest(context, nest, from->survey->indices->reduced);
  bool differs = !same_exprs(nest_nodes(context, centred), from->survey->indices->nodes);
  Formed *formed = differs ? add_formed(request->setting, list, from, centred) : NULL;
  if (formed && from->ranged != nest) {
    formed->ranged = centre_nest(context, from->ranged, nest_indices(context, from->ranged));
    inherit_lengths(formed->survey, survey_nest(request->setting, from->ranged));
  }
}
