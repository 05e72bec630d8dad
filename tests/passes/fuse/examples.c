// Every example keeps its values in every form, and fuses as far as it should.
#include "tests/harness/harness.h"
#include "tests/passes/fuse/trial.h"

typedef struct {
  Setting setting;
  int kernels; // at most
  int states;  // in the largest fold of the last kernel, or 0 for any number
} Example;

#define AT(...)                                                                                              \
  { __VA_ARGS__, NULL, NULL, false }
#define MORE "examples/streaming_more.tsl"
#define GRADIENTS "examples/gradients.tsl"
#define HEADS "B=4 H=16 G=4 M=4096 N=4096"
#define FEW_HEADS "B=1 H=4 G=2 M=5 N=3"
#define SQUARE "M=4096 N=4096 K=4096"
#define IMAGES "N=128 H=28 W=28 C=256 K=256"

static const Example examples[] = {
    {AT("examples/attention.tsl", "attention", "D=8 E=8", HEADS, FEW_HEADS), 1, 3},
    {AT("examples/attention.tsl", "attention", "", HEADS " D=128 E=128", FEW_HEADS), 1, 3},
    {AT("examples/attention.tsl", "causal", "D=8 E=4", HEADS, FEW_HEADS), 1, 3},
    {AT("examples/attention.tsl", "causal_by_value", "D=8", HEADS, FEW_HEADS), 1, 3},
    {AT("examples/attention_variants.tsl", "alibi", "D=8", HEADS, FEW_HEADS), 1, 3},
    {AT("examples/attention_variants.tsl", "softcap", "D=8", HEADS, FEW_HEADS), 1, 3},
    {AT("examples/attention_variants.tsl", "window", "D=8", HEADS, FEW_HEADS), 1, 3},
    {AT("examples/attention_variants.tsl", "sinks", "D=8", HEADS, FEW_HEADS), 1, 3},
    {AT("examples/attention_variants.tsl", "biased", "D=8", HEADS, FEW_HEADS), 1, 3},
    {AT("examples/attention_variants.tsl", "block_sparse", "D=8", HEADS " C=32", FEW_HEADS), 1, 4},
    {AT("examples/attention_variants.tsl", "packed", "D=8", HEADS, "B=2 H=2"), 2, 3},
    {AT("examples/attention_variants.tsl", "paged", "D=8 S=2", "B=32 H=32 G=8 P=8192 C=256", "B=3 H=4 G=2"),
     1, 3},
    {AT("examples/attention_variants.tsl", "fp8", "D=8", HEADS, FEW_HEADS), 1, 3},
    {AT("examples/streaming.tsl", "linear_cross_entropy", "", "M=8192 N=128256 K=2048", ""), 1, 2},
    {AT("examples/streaming.tsl", "attention_kl", "D=8", "H=16 N=8192", "H=2"), 1, 5},
    {AT("examples/streaming.tsl", "nearest", "K=8", "M=262144 N=4096", ""), 2, 2},
    {AT("examples/streaming.tsl", "contrastive", "", "N=32768 K=512", ""), 3, 0},
    {AT(MORE, "latent", "", "B=32 H=128 N=4096 D=256 R=64", "B=2 H=2"), 1, 3},
    {AT(MORE, "rotated", "D=8", "H=32 N=8192", "H=1"), 3, 3},
    {AT(MORE, "neighbourhood", "D=4 Reach=1", "H=32 Y=128 X=128", "H=1 Y=4"), 1, 3},
    {AT(MORE, "chunked_linear", "S=4 D=3 E=2", "H=32 C=128", "H=1"), 3, 0},
    {AT(MORE, "two_layers", "", "M=65536 F=2048 D=128 E=128", ""), 1, 1},
    {AT(MORE, "density", "", "M=65536 N=65536 D=64", ""), 2, 3},
    {AT("examples/matmul.tsl", "matmul", "", SQUARE, ""), 1, 1},
    {AT("examples/matmul.tsl", "linear", "T=i8 U=i32", SQUARE, ""), 1, 1},
    {AT("examples/matmul.tsl", "linear_gelu", "", SQUARE, ""), 1, 1},
    {AT("examples/matmul.tsl", "swiglu", "", SQUARE, ""), 1, 2},
    {AT("examples/matmul.tsl", "rmsnorm_linear", "", "M=16 N=6144 K=4096", ""), 1, 2},
    {AT("examples/matmul.tsl", "linear_w4", "", "M=16 N=28672 C=64", "C=2"), 1, 1},
    {AT("examples/matmul.tsl", "low_rank", "R=4", "M=8192 N=4096 K=4096", ""), 2, 1},
    {AT("examples/matmul.tsl", "monarch", "", "M=16384 P=64 Q=64 R=64 S=64", "M=2 P=3"), 2, 1},
    {AT("examples/block.tsl", "feed_forward", "", "M=4096 D=2048 F=8192", ""), 3, 1},
    {AT("examples/norms.tsl", "softmax", "", SQUARE, ""), 1, 2},
    {AT("examples/norms.tsl", "layernorm", "", "M=32768 N=128", ""), 1, 5},
    {AT("examples/norms.tsl", "add_rmsnorm", "", "M=32768 N=128", ""), 1, 1},
    {AT("examples/norms.tsl", "groupnorm", "Groups=2", "B=32 C=256 N=16384", "B=2 C=6"), 2, 0},
    {AT("examples/norms.tsl", "column_sum", "", SQUARE, ""), 1, 1},
    {AT("examples/norms.tsl", "variance", "", "N=268435456", "N=23"), 1, 5},
    {AT("examples/movement.tsl", "transpose", "", SQUARE, ""), 1, 0},
    {AT("examples/movement.tsl", "rope", "D=8", "N=32768 H=32", ""), 1, 0},
    {AT("examples/movement.tsl", "rope", "", "N=32768 H=32 D=64", ""), 1, 0},
    {AT("examples/movement.tsl", "embedding", "", "", ""), 1, 0},
    {AT("examples/movement.tsl", "scatter_add", "V=3", "", ""), 1, 0},
    {AT("examples/movement.tsl", "scatter_add", "V=3 T=bf16", "N=256 D=256", ""), 2, 0},
    {AT("examples/movement.tsl", "scatter_add", "V=3 T=bf16", "", ""), 4, 0}, // grouped by the key
    {AT("examples/movement.tsl", "cumsum", "", "", ""), 1, 0},
    {AT("examples/movement.tsl", "selective_scan", "S=2", "B=8 L=4096 D=4096", "B=2"), 1, 1},
    {AT("examples/movement.tsl", "spmv", "", "", ""), 1, 1},
    {AT(GRADIENTS, "causal_backward", "D=8", HEADS, "B=1 H=2"), 3, 0},
    {AT(GRADIENTS, "layernorm_backward", "", "M=32768 N=4096", ""), 3, 0},
    {AT(GRADIENTS, "swiglu_backward", "", SQUARE, ""), 4, 0},
    {AT(GRADIENTS, "cross_entropy_backward", "", "M=8192 N=128256 K=2048", ""), 4, 0},
    {AT(GRADIENTS, "conv2d_backward", "R=3 S=3", IMAGES, "N=1 C=2 K=2"), 2, 0},
    {AT(GRADIENTS, "embedding_backward", "", "V=256 D=64 N=256", ""), 2, 0},
    {AT(GRADIENTS, "embedding_backward", "", "", ""), 3, 0}, // grouped by the key
    {AT(GRADIENTS, "scan_backward", "S=2", "B=8 L=4096 D=4096", "B=2 D=3"), 8, 0},
    {AT("examples/convolution.tsl", "conv2d", "R=3 S=3", IMAGES, "N=1 C=2 K=2"), 1, 1},
    {AT("examples/convolution.tsl", "depthwise", "R=3", IMAGES, "N=1 C=2"), 1, 1},
    {AT("examples/convolution.tsl", "conv_transpose", "R=3", IMAGES, "N=1 H=2 W=3 C=2 K=2"), 1, 1},
    {AT("examples/convolution.tsl", "max_pool", "", IMAGES, "N=1 C=2"), 1, 1},
    {AT("examples/convolution.tsl", "heat", "", "", ""), 1, 0},
};

TEST_EACH(examples_keep_their_values, COUNT_OF(examples)) {
  trial_check_all_forms(trial_start(examples[_i].setting));
}

TEST_EACH(examples_fuse, COUNT_OF(examples)) {
  const Example *example = &examples[_i];
  Trial *trial = trial_start(example->setting);
  int kernels = trial->plan.nests.count;
  ck_assert_msg(kernels <= example->kernels, "%s has %d kernels", example->setting.op, kernels);
  int states = 0;
  Folds folds = trial_folds(trial, kernels - 1);
  EACH (fold, folds)
    states = (int)larger(states, (*fold)->states.count);
  ck_assert_msg(!example->states || states == example->states, "%s has %d states", example->setting.op,
                states);
}

TEST_EACH(examples_keep_their_values_unfused, COUNT_OF(examples)) {
  const char *names[] = {"fusion", "reduction-fusion"};
  for (int k = 0; k < COUNT_OF(names); k++) {
    Setting setting = examples[_i].setting;
    setting.disabled = names[k];
    Trial *trial = trial_start(setting);
    trial_check(trial, trial->plan.nests);
  }
}

// Printed nests number their shared nodes in the order of creation, which a search changes.
static const char *writes_string(const Trial *trial) {
  Text text = {.context = trial->context};
  EACH (nest, trial->plan.nests) {
    EACH (write, (*nest)->writes) {
      Exprs roots = write_roots(trial->context, write);
      EACH (root, roots)
        text_print(&text, "%s: %s\n", write->tensor->name, expr_string(trial->context, *root));
    }
    text_print(&text, "\n");
  }
  return text_string(&text);
}

TEST_EACH(a_printed_plan_replays, COUNT_OF(examples)) {
  Setting setting = examples[_i].setting;
  Trial *first = trial_start(setting);
  Text text = {.context = first->context};
  fusion_choices_print(&text, &first->plan.choices);
  setting.schedule = text_string(&text);
  Trial *second = trial_start(setting);
  ck_assert_int_eq(second->estimates, 0);
  ck_assert_str_eq(writes_string(first), writes_string(second));
}
