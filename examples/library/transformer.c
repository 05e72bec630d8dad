// One pre-norm transformer block from a built library, checked against the CPU.
//
//   tslc build block.tsl --name block -o .
//   cc -O2 transformer.c block.c -o transformer -ldl -lpthread -lm
#include "block.h"

#include "gpu.h"

#include <math.h>

#define TOKENS ((int64_t)50)
#define HEADS ((int64_t)2)
#define HEAD ((int64_t)64)
#define WIDTH (HEADS * HEAD)
#define HIDDEN ((int64_t)320)
#define EPSILON 1e-6F

enum { INPUT, GAIN_1, TO_QKV, FROM_HEADS, GAIN_2, GATE, UP, DOWN, WEIGHTS };
static const int64_t shapes[WEIGHTS][2] = {{TOKENS, WIDTH}, {1, WIDTH},     {3 * WIDTH, WIDTH},
                                           {WIDTH, WIDTH},  {1, WIDTH},     {HIDDEN, WIDTH},
                                           {HIDDEN, WIDTH}, {WIDTH, HIDDEN}};

typedef struct {
  tsl_stream stream;
  void *workspace;
  size_t workspace_bytes;
  tsl_error error;
} Queue;

// Calls on one stream can share a workspace. A server would size it once, for the largest call.
static void reserve(Queue *queue, size_t bytes) {
  if (bytes <= queue->workspace_bytes)
    return;
  gpu_wait(queue->stream);
  gpu_free(queue->workspace);
  queue->workspace = gpu_allocate(bytes);
  queue->workspace_bytes = bytes;
}

static void check(const Queue *queue, tsl_status status) {
  if (status != TSL_OK)
    give_up(queue->error.message);
}

#define RUN(queue, function, ...)                                                                            \
  do {                                                                                                       \
    size_t bytes;                                                                                            \
    check(queue, function##_workspace(__VA_ARGS__, &bytes, &(queue)->error));                                \
    reserve(queue, bytes);                                                                                   \
    check(queue, function(__VA_ARGS__, (queue)->workspace, bytes, (queue)->stream, &(queue)->error));        \
  } while (0)

static tsl_tensor new_matrix(const int64_t *shape) {
  return (tsl_tensor){gpu_allocate((size_t)(shape[0] * shape[1]) * sizeof(bf16)), TSL_BF16, 2, shape, NULL};
}

// Strides present columns of a matrix as [1, HEADS, TOKENS, HEAD], so nothing is copied or transposed.
static tsl_tensor heads_of(tsl_tensor matrix, int64_t first_column, const int64_t *strides) {
  static const int64_t shape[] = {1, HEADS, TOKENS, HEAD};
  return (tsl_tensor){(bf16 *)matrix.data + first_column, TSL_BF16, 4, shape, strides};
}

// Returns the output, on the host.
static bf16 *run_on_gpu(Queue *queue, const tsl_tensor *w) {
  const int64_t qkv_shape[] = {TOKENS, 3 * WIDTH}, hidden_shape[] = {TOKENS, HIDDEN};
  const int64_t qkv_strides[] = {0, HEAD, 3 * WIDTH, 1}, mixed_strides[] = {0, HEAD, WIDTH, 1};
  tsl_tensor normal = new_matrix(shapes[INPUT]), qkv = new_matrix(qkv_shape),
             mixed = new_matrix(shapes[INPUT]);
  tsl_tensor middle = new_matrix(shapes[INPUT]), hidden = new_matrix(hidden_shape),
             output = new_matrix(shapes[INPUT]);
  tsl_tensor q = heads_of(qkv, 0, qkv_strides), k = heads_of(qkv, WIDTH, qkv_strides);
  tsl_tensor v = heads_of(qkv, 2 * WIDTH, qkv_strides), o = heads_of(mixed, 0, mixed_strides);

  RUN(queue, block_normalize, &w[INPUT], &w[GAIN_1], EPSILON, &normal);
  RUN(queue, block_project, &normal, &w[TO_QKV], &qkv);
  RUN(queue, block_attend, &q, &k, &v, &o);
  RUN(queue, block_project_add, &mixed, &w[FROM_HEADS], &w[INPUT], &middle);
  RUN(queue, block_normalize, &middle, &w[GAIN_2], EPSILON, &normal);
  RUN(queue, block_gate, &normal, &w[GATE], &w[UP], &hidden);
  RUN(queue, block_project_add, &hidden, &w[DOWN], &middle, &output);

  gpu_wait(queue->stream);
  return host_copy_of(output.data, (size_t)(TOKENS * WIDTH) * sizeof(bf16));
}

// ---- The same on the CPU, a token at a time.

static void normalize(const double *x, const bf16 *gain, double *y) {
  double squares = 0;
  for (int64_t j = 0; j < WIDTH; j++)
    squares += x[j] * x[j];
  for (int64_t j = 0; j < WIDTH; j++)
    y[j] = x[j] / sqrt(squares / WIDTH + EPSILON) * from_bf16(gain[j]);
}

static void add_product(const double *x, bf16 *const *w, int weight, double *y) {
  for (int64_t j = 0; j < shapes[weight][0]; j++)
    for (int64_t k = 0; k < shapes[weight][1]; k++)
      y[j] += x[k] * from_bf16(w[weight][j * shapes[weight][1] + k]);
}

static void attend(double (*qkv)[3 * WIDTH], int64_t token, int64_t column, double *mixed) {
  double total = 0;
  for (int64_t other = 0; other <= token; other++) {
    double score = 0;
    for (int64_t d = column; d < column + HEAD; d++)
      score += qkv[token][d] * qkv[other][WIDTH + d] / sqrt(HEAD);
    total += exp(score);
    for (int64_t d = column; d < column + HEAD; d++)
      mixed[d] += exp(score) * qkv[other][2 * WIDTH + d];
  }
  for (int64_t d = column; d < column + HEAD; d++)
    mixed[d] /= total;
}

// `qkv` holds the rows of the earlier tokens, and gains this one's.
static void run_on_cpu(bf16 *const *w, double (*qkv)[3 * WIDTH], int64_t token, double *x) {
  double normal[WIDTH], mixed[WIDTH] = {0}, gate[HIDDEN] = {0}, up[HIDDEN] = {0};
  for (int64_t j = 0; j < WIDTH; j++)
    x[j] = from_bf16(w[INPUT][token * WIDTH + j]);
  normalize(x, w[GAIN_1], normal);
  add_product(normal, w, TO_QKV, qkv[token]);
  for (int64_t head = 0; head < HEADS; head++)
    attend(qkv, token, head * HEAD, mixed);
  add_product(mixed, w, FROM_HEADS, x);
  normalize(x, w[GAIN_2], normal);
  add_product(normal, w, GATE, gate);
  add_product(normal, w, UP, up);
  for (int64_t j = 0; j < HIDDEN; j++)
    up[j] *= gate[j] / (1 + exp(-gate[j]));
  add_product(up, w, DOWN, x);
}

static double relative_error(bf16 *const *weights, const bf16 *output) {
  static double qkv[TOKENS][3 * WIDTH];
  double missed = 0, magnitude = 0;
  for (int64_t token = 0; token < TOKENS; token++) {
    double expected[WIDTH];
    run_on_cpu(weights, qkv, token, expected);
    for (int64_t j = 0; j < WIDTH; j++) {
      missed += pow(from_bf16(output[token * WIDTH + j]) - expected[j], 2);
      magnitude += pow(expected[j], 2);
    }
  }
  return sqrt(missed / magnitude);
}

int main(void) {
  Queue queue = {.stream = gpu_start()};
  bf16 *on_host[WEIGHTS];
  tsl_tensor on_gpu[WEIGHTS];
  uint64_t seed = 1;
  for (int k = 0; k < WEIGHTS; k++) {
    bool is_gain = k == GAIN_1 || k == GAIN_2;
    size_t count = (size_t)(shapes[k][0] * shapes[k][1]);
    on_host[k] = random_bf16(count, is_gain || k == INPUT ? 1 : 3 / sqrtf((float)shapes[k][1]), &seed);
    on_gpu[k] = (tsl_tensor){gpu_copy_of(on_host[k], count * sizeof(bf16)), TSL_BF16, is_gain ? 1 : 2,
                             shapes[k] + is_gain, NULL};
  }
  bf16 *output = run_on_gpu(&queue, on_gpu);
  double error = relative_error(on_host, output);
  printf("a block of %d tokens by %d features: error %.1e: %s\n", (int)TOKENS, (int)WIDTH, error,
         error < 0.015 ? "right" : "WRONG");
  free(output);
  for (int k = 0; k < WEIGHTS; k++)
    free(on_host[k]);
  return error < 0.015 ? 0 : 1;
}
