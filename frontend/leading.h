// Leading axes. An op that has `...` is never lowered as written. It is first spelled out for some number of
// axes, as if its author had named each, so the rest of the front end knows nothing of them. For two axes,
//
//   op f(X: f32[...M, N]) -> (Y: f32[...]) { Y[...] = sum[j] X[..., j] / M }
//
// becomes
//
//   op f(X: f32[M_0, M_1, N]) -> (Y: f32[M_0, M_1]) {
//     Y[i_0 < M_0, i_1 < M_1] = sum[j] X[i_0, i_1, j] / (M_0 * M_1)
//   }
//
// A call spells out its callee for the axes that its arguments have. An entry is spelled out for one axis as
// a rule, since the runtime walks a call's leading axes as one wherever their strides allow.
#ifndef TESSEL_FRONTEND_LEADING_H
#define TESSEL_FRONTEND_LEADING_H

#include "frontend/unit.h"

// What is known of an op with `...` once it is loaded.
typedef struct LeadingAxes {
  Words *words;
  SyntaxNode *size; // how many points they have: a name or an integer
  Table taken;      // every name in the op
  Table values;     // the names that may stand for one value: sizes, settings, scalars
  Table tensors;    // the names of those that have leading axes
  const Declaration *spelled[MAX_RANK + 1];
} LeadingAxes;

// leading.c

// Fills in `leading` if the op has any `...`, and reports each misuse.
void leading_declare(Context *context, Words *words, Declaration *op);
// Of the op, or of the one that it is a gradient of. NULL if there are none.
LeadingAxes *leading_of(const Declaration *op);
// The name of their size, or NULL if it has none or there are none.
const char *leading_size_name(const Declaration *op);
// That name for LEADING_AXES, and any other as it is.
const char *leading_alias(const Declaration *op, const char *name);
// `stem`, lengthened until the op has no such name.
const char *leading_fresh_name(Context *context, const LeadingAxes *leading, const char *stem);
bool parameter_leads(const OpParameter *parameter);
// The name that a call passes for one of its callee's inputs, or NULL if it passes anything else.
const SyntaxNode *passed_name(const SyntaxNode *call, const Declaration *callee, int input);

// spelling.c

// The op or gradient with `rank` named axes for `...`; itself if it has none. Equal requests give one result.
const Declaration *spell_out(Context *context, const Declaration *op, int rank);

#endif
