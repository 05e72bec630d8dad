// Runs attention from a library that holds nothing but the generated files: from a CUDA graph that captures
// the very first call, and then straight on a stream. It checks both against the CPU.
//
//   tslc build llm.tsl --name llm -o .
//   cc -O2 attention.c llm.c -o attention -ldl -lpthread -lm
//   ./attention [B H G M N]...
#include "llm.h"

#include "gpu.h"

#include <math.h>

enum { D = 128, MOST_ROWS_CHECKED = 400 };

typedef struct {
  int64_t batch, heads, groups, queries, keys;
} Sizes;

typedef struct {
  Sizes sizes;
  bf16 *q, *k, *v; // on the host
  size_t output_bytes, workspace_bytes;
  tsl_tensor Q, K, V, O;
  void *workspace;
} Problem;

static void attend(const Problem *problem, tsl_stream stream) {
  tsl_error error;
  if (llm_attention(&problem->Q, &problem->K, &problem->V, &problem->O, problem->workspace,
                    problem->workspace_bytes, stream, &error) != TSL_OK)
    give_up(error.message);
}

// Fills the output with NaN, so that an earlier result cannot pass for a new one.
static void spoil_output(const Problem *problem, tsl_stream stream) {
  CUDA(cuMemsetD8Async, (void *, unsigned char, size_t, void *), problem->O.data, 0xFF, problem->output_bytes,
       stream);
}

static void replay_from_graph(const Problem *problem, tsl_stream stream) {
  void *graph, *executable;
  CUDA(cuStreamBeginCapture_v2, (void *, int), stream, 0);
  attend(problem, stream);
  CUDA(cuStreamEndCapture, (void *, void **), stream, &graph);
  CUDA(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long), &executable, graph, 0);
  for (int replay = 0; replay < 2; replay++) {
    spoil_output(problem, stream);
    CUDA(cuGraphLaunch, (void *, void *), executable, stream);
  }
  gpu_wait(stream);
  CUDA(cuGraphExecDestroy, (void *), executable);
  CUDA(cuGraphDestroy, (void *), graph);
}

static void reference_row(const Problem *problem, int64_t row, double *result) {
  Sizes s = problem->sizes;
  int64_t head = row / s.queries, group = head / (s.heads / s.groups);
  double total = 0;
  for (int64_t key = 0; key <= row % s.queries + s.keys - s.queries; key++) {
    int64_t at = (group * s.keys + key) * D;
    double score = 0;
    for (int d = 0; d < D; d++)
      score += (double)from_bf16(problem->q[row * D + d]) * from_bf16(problem->k[at + d]);
    double weight = exp(score / sqrt(D));
    total += weight;
    for (int d = 0; d < D; d++)
      result[d] += weight * from_bf16(problem->v[at + d]);
  }
  for (int d = 0; d < D && total > 0; d++)
    result[d] /= total;
}

// The worst relative error of a row, over rows spread through the output. NaN anywhere in one gives NaN.
static double worst_error(const Problem *problem) {
  bf16 *output = host_copy_of(problem->O.data, problem->output_bytes);
  int64_t rows = problem->sizes.batch * problem->sizes.heads * problem->sizes.queries;
  double worst = 0;
  for (int64_t row = rows - 1; row >= 0; row -= 1 + rows / MOST_ROWS_CHECKED) {
    double expected[D] = {0}, missed = 0, magnitude = 1e-30;
    reference_row(problem, row, expected);
    for (int d = 0; d < D; d++) {
      missed += pow(from_bf16(output[row * D + d]) - expected[d], 2);
      magnitude += pow(expected[d], 2);
    }
    if (isnan(missed) || sqrt(missed / magnitude) > worst)
      worst = sqrt(missed / magnitude);
  }
  free(output);
  return worst;
}

static bool run(Sizes s, tsl_stream stream) {
  const int64_t q_shape[] = {s.batch, s.heads, s.queries, D}, k_shape[] = {s.batch, s.groups, s.keys, D};
  size_t q_count = (size_t)(s.batch * s.heads * s.queries * D),
         k_count = (size_t)(s.batch * s.groups * s.keys * D);
  uint64_t seed = 1;
  Problem p = {.sizes = s, .output_bytes = q_count * sizeof(bf16)};
  p.q = random_bf16(q_count, 2, &seed);
  p.k = random_bf16(k_count, 2, &seed);
  p.v = random_bf16(k_count, 1, &seed);
  p.Q = (tsl_tensor){gpu_copy_of(p.q, q_count * sizeof(bf16)), TSL_BF16, 4, q_shape, NULL};
  p.K = (tsl_tensor){gpu_copy_of(p.k, k_count * sizeof(bf16)), TSL_BF16, 4, k_shape, NULL};
  p.V = (tsl_tensor){gpu_copy_of(p.v, k_count * sizeof(bf16)), TSL_BF16, 4, k_shape, NULL};

  tsl_shape o_shape;
  tsl_error error;
  if (llm_attention_shapes(&p.Q, &p.K, &p.V, &o_shape, &error) != TSL_OK)
    give_up(error.message);
  p.O = (tsl_tensor){gpu_allocate(p.output_bytes), TSL_BF16, o_shape.rank, o_shape.extents, NULL};
  if (llm_attention_workspace(&p.Q, &p.K, &p.V, &p.O, &p.workspace_bytes, &error) != TSL_OK)
    give_up(error.message);
  p.workspace = gpu_allocate(p.workspace_bytes);

  replay_from_graph(&p, stream);
  double graph_error = worst_error(&p);
  spoil_output(&p, stream);
  attend(&p, stream);
  gpu_wait(stream);
  double stream_error = worst_error(&p);

  bool right = graph_error < 0.01 && stream_error < 0.01;
  printf("B=%ld H=%ld G=%ld M=%ld N=%ld: workspace %zu, error %.1e from a graph, %.1e on a stream: %s\n",
         (long)s.batch, (long)s.heads, (long)s.groups, (long)s.queries, (long)s.keys, p.workspace_bytes,
         graph_error, stream_error, right ? "right" : "WRONG");
  void *on_gpu[] = {p.Q.data, p.K.data, p.V.data, p.O.data, p.workspace};
  for (int k = 0; k < 5; k++)
    gpu_free(on_gpu[k]);
  free(p.q);
  free(p.k);
  free(p.v);
  return right;
}

int main(int count, char **words) {
  static const Sizes defaults[] = {{1, 2, 1, 100, 131}, {2, 4, 2, 1, 333}, {1, 2, 2, 3, 45}};
  if ((count - 1) % 5 != 0)
    give_up("usage: attention [B H G M N]...");
  tsl_stream stream = gpu_start();
  bool right = true;
  for (int k = 0; count == 1 && k < 3; k++)
    right &= run(defaults[k], stream);
  for (int k = 1; k < count; k += 5) {
    int64_t given[5];
    for (int size = 0; size < 5; size++)
      if ((given[size] = strtol(words[k + size], NULL, 10)) < 1)
        give_up("each size must be at least 1");
    right &= run((Sizes){given[0], given[1], given[2], given[3], given[4]}, stream);
  }
  llm_unload();
  return right ? 0 : 1;
}
