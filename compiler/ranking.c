// The schedules that the cost model likes best, for a tuner to measure.
#include "compiler/requests.h"

struct tsl_ranking {
  Context *context;
  VECTOR(tsl_candidate) candidates;
};

typedef struct {
  int limit;
  tsl_ranking **result;
} Ranking;

static void rank(Call *call, void *argument) {
  const Ranking *wanted = argument;
  call_require(call, wanted->result, "ranking");
  ChosenOp op = choose_op(call);
  Program *program = lower_chosen_op(&op);
  PipelineRun run = {
      .call = call,
      .observer = {.typical_only = true, .skip_code = true, .alternatives = (int)larger(wanted->limit, 1)}};
  const Compiled *compiled = run_pipeline(&run, program, list_requests(&op, program).items);
  tsl_ranking *ranking = NEW(call->context, tsl_ranking);
  ranking->context = call->context;
  EACH (alternative, compiled->alternatives)
    if (ranking->candidates.count < wanted->limit)
      PUSH(call->context, ranking->candidates,
           (tsl_candidate){alternative->schedule, alternative->predicted_us});
  call->keeps_context = true;
  *wanted->result = ranking;
}

tsl_status tsl_rank_schedules(const tsl_source *source, const tsl_options *options, int limit,
                              tsl_ranking **ranking, tsl_error *error) {
  return call_run(source, options, rank, &(Ranking){limit, ranking}, error);
}

const tsl_candidate *tsl_ranking_candidate(const tsl_ranking *ranking, int index) {
  return index >= 0 && index < ranking->candidates.count ? &ranking->candidates.items[index] : NULL;
}

void tsl_ranking_free(tsl_ranking *ranking) {
  if (ranking)
    context_destroy(ranking->context);
}
