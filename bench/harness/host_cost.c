// The host's time for one call into a built library, beside a bare cuLaunchKernel of an empty kernel.
// Each figure is the median over batches, taken in turn, that are too short to fill the driver's queue.
// Run it with bench/harness/host_cost.sh.
#define _POSIX_C_SOURCE 200809L

#include "cost.h"

#include "../../examples/library/gpu.h"

#include <time.h>

enum { BATCHES = 201, CALLS = 100, KINDS = 4, WORKSPACE_BYTES = 256 << 20, TENSOR_BYTES = 16 << 20 };

typedef int (*Launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,
                      void **, void **);

typedef struct {
  tsl_stream stream;
  Launch launch;
  void *empty_kernel, *workspace;
  tsl_tensor matrix, gain, result, heads, attended;
} Bench;

static void call(Bench *b, int kind) {
  tsl_error error;
  tsl_status status = TSL_OK;
  if (kind == 0)
    check_cuda("cuLaunchKernel",
               b->launch(b->empty_kernel, 1, 1, 1, 128, 1, 1, 0, b->stream, (void *[]){&b->workspace}, NULL));
  else if (kind == 1)
    status =
        cost_norm(&b->matrix, &b->gain, 1e-6F, &b->result, b->workspace, WORKSPACE_BYTES, b->stream, &error);
  else if (kind == 2)
    status =
        cost_product(&b->matrix, &b->matrix, &b->result, b->workspace, WORKSPACE_BYTES, b->stream, &error);
  else
    status = cost_attention(&b->heads, &b->heads, &b->heads, &b->attended, b->workspace, WORKSPACE_BYTES,
                            b->stream, &error);
  if (status != TSL_OK)
    give_up(error.message);
}

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

static double time_batch(Bench *bench, int kind) {
  gpu_wait(bench->stream);
  double start = microseconds();
  for (int k = 0; k < CALLS; k++)
    call(bench, kind);
  return (microseconds() - start) / CALLS;
}

static int rising(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static Bench prepare(void) {
  static const int64_t square[] = {256, 256}, heads[] = {1, 4, 256, 128};
  const char *ptx =
      ".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry empty(.param .u64 p) { ret; }\n";
  Bench bench = {.stream = gpu_start(), .launch = (Launch)driver_function("cuLaunchKernel")};
  void *module, *input = gpu_allocate(TENSOR_BYTES), *output = gpu_allocate(TENSOR_BYTES);
  CUDA(cuModuleLoadData, (void **, const void *), &module, ptx);
  CUDA(cuModuleGetFunction, (void **, void *, const char *), &bench.empty_kernel, module, "empty");
  CUDA(cuMemsetD8Async, (void *, unsigned char, size_t, void *), input, 0, TENSOR_BYTES, bench.stream);
  bench.workspace = gpu_allocate(WORKSPACE_BYTES);
  bench.matrix = (tsl_tensor){input, TSL_BF16, 2, square, NULL};
  bench.gain = (tsl_tensor){input, TSL_BF16, 1, square, NULL};
  bench.result = (tsl_tensor){output, TSL_BF16, 2, square, NULL};
  bench.heads = (tsl_tensor){input, TSL_BF16, 4, heads, NULL};
  bench.attended = (tsl_tensor){output, TSL_BF16, 4, heads, NULL};
  return bench;
}

int main(void) {
  static const char *const names[KINDS] = {"cuLaunchKernel", "rmsnorm", "linear", "attention"};
  static double times[KINDS][BATCHES];
  double first[KINDS];
  Bench bench = prepare();
  for (int kind = 0; kind < KINDS; kind++) {
    double start = microseconds();
    call(&bench, kind);
    first[kind] = microseconds() - start;
  }
  for (int batch = 0; batch < BATCHES; batch++)
    for (int kind = 0; kind < KINDS; kind++)
      times[kind][batch] = time_batch(&bench, kind);
  gpu_wait(bench.stream);
  printf("name\tcall_us\tover_bare_us\tfirst_call_ms\n");
  for (int kind = 0; kind < KINDS; kind++) {
    qsort(times[kind], BATCHES, sizeof(double), rising);
    printf("%s\t%.2f\t%.2f\t%.1f\n", names[kind], times[kind][BATCHES / 2],
           times[kind][BATCHES / 2] - times[0][BATCHES / 2], first[kind] / 1000);
  }
  return 0;
}
