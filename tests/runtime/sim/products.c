// mma.sync and wgmma against plain loops. The factors are small integers, which every type holds exactly.
#include "support/hash.h"
#include "support/number.h"
#include "tests/runtime/sim/rig.h"

enum { IMAGE_BYTES = 32768, RIGHT_START = 16384, DEPTH_BYTES = 32 };

typedef struct {
  const char *name;
  Type type;
} Factor;

static const Factor factors[] = {{"bf16", TYPE_BF16},  {"f16", TYPE_F16}, {"tf32", TYPE_F32},
                                 {"s8", TYPE_I8},      {"u8", TYPE_U8},   {"e4m3", TYPE_F8E4M3},
                                 {"e5m2", TYPE_F8E5M2}};

static int size_of(Factor factor) {
  return type_bits(factor.type) / 8;
}

static bool is_integer(Factor factor) {
  return type_kind(factor.type) == KIND_INTEGER;
}

static int value_at(Factor factor, bool is_right, int outer, int k) {
  int value = (outer * (is_right ? 7 : 5) + k * k + outer / 8 + outer * k / 3) % 7;
  return factor.type == TYPE_U8 ? value * 40 : value - 3;
}

static void put(uint8_t *at, Factor factor, int value) {
  uint64_t bits = is_integer(factor) ? (uint64_t)value : float_to_bits(factor.type, value);
  memcpy(at, &bits, (size_t)size_of(factor));
}

// Thread t has stored its accumulators from element 128t on.
static void check_product(const Run *run, Factor factor, int threads, int columns, int times) {
  int wrong = 0;
  for (int thread = 0; thread < threads; thread++) {
    for (int r = 0; r < columns / 2; r++) {
      int row = thread / 32 * 16 + thread % 32 / 4 + r / 2 % 2 * 8;
      int column = r / 4 * 8 + thread % 4 * 2 + r % 2;
      int sum = 0;
      for (int k = 0; k < DEPTH_BYTES / size_of(factor); k++)
        sum += times * value_at(factor, false, row, k) * value_at(factor, true, column, k);
      int at = 128 * thread + r;
      wrong += is_integer(factor) ? run->s32[at] != sum : run->f32[at] != (float)sum;
    }
  }
  ck_assert_int_eq(wrong, 0);
}

static void copy_image(Text *text, int threads) {
  text_print(text,
             "shl.b32 %%r1, %%t, 4; copy: cvt.u64.u32 %%d0, %%r1; add.s64 %%d0, %%d0, %%in;"
             "ld.global.nc.v4.b32 {%%r4, %%r5, %%r6, %%r7}, [%%d0]; add.s32 %%r2, %%r1, %%s;"
             "st.shared.v4.b32 [%%r2], {%%r4, %%r5, %%r6, %%r7}; add.s32 %%r1, %%r1, %d;"
             "setp.lt.u32 %%p0, %%r1, %d; @%%p0 bra copy;\n",
             16 * threads, IMAGE_BYTES);
}

// Loads the left fragment into %r4..7 from rows of 32 bytes.
static void load_left(Text *text) {
  text_print(text, "and.b32 %%r1, %%t, 15; shr.u32 %%r2, %%t, 5; mad.lo.s32 %%r1, %%r2, 16, %%r1;"
                   "and.b32 %%r2, %%t, 16; mad.lo.s32 %%r1, %%r1, 32, %%r2; add.s32 %%r1, %%r1, %%s;"
                   "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%%r4, %%r5, %%r6, %%r7}, [%%r1];\n");
}

static void store_accumulators(Text *text, int count) {
  text_print(text, "mad.wide.u32 %%d0, %%t, 512, %%out;");
  for (int r = 0; r < count; r++)
    text_print(text, "st.global.b32 [%%d0+%d], %%r%d;", 4 * r, 10 + r);
}

// The last two cases read the right factor through a transposing ldmatrix.
TEST_EACH(mma_multiplies, 7) {
  Context *context = context_create();
  bool transposed = _i >= 5;
  Factor factor = factors[_i % 5];
  int size = size_of(factor);
  uint8_t *image = NEW_ARRAY(context, uint8_t, IMAGE_BYTES);
  for (int k = 0; k < DEPTH_BYTES / size; k++) {
    for (int i = 0; i < 16; i++)
      put(&image[i * DEPTH_BYTES + k * size], factor, value_at(factor, false, i, k));
    for (int j = 0; j < 8; j++) {
      int at = transposed ? k * 16 + j * size : k * size / 16 * 128 + j * 16 + k * size % 16;
      put(&image[RIGHT_START + at], factor, value_at(factor, true, j, k));
    }
  }
  Text text = {.context = context};
  const char *sum = is_integer(factor) ? "s32" : "f32";
  copy_image(&text, 32);
  text_print(&text, "bar.warp.sync -1;");
  load_left(&text);
  text_print(
      &text,
      "mad.lo.s32 %%r1, %%t, 16, %%s; ldmatrix.sync.aligned.m8n8.x2%s.shared.b16 {%%r8, %%r9}, [%%r1+%d];"
      "mov.b32 %%r10, 0; mov.b32 %%r11, 0; mov.b32 %%r12, 0; mov.b32 %%r13, 0;",
      transposed ? ".trans" : "", RIGHT_START);
  for (int time = 0; time < 2; time++)
    text_print(&text,
               "mma.sync.aligned.m16n8k%d.row.col.%s.%s.%s.%s {%%r10, %%r11, %%r12, %%r13},"
               "{%%r4, %%r5, %%r6, %%r7}, {%%r8, %%r9}, {%%r10, %%r11, %%r12, %%r13};\n",
               DEPTH_BYTES / size, sum, factor.name, factor.name, sum);
  store_accumulators(&text, 4);
  Kernel kernel = {.body = text_string(&text), .arch = "sm_80", .input = image, .input_bytes = IMAGE_BYTES};
  check_product(rig_run(context, kernel), factor, 32, 8, 2);
  context_destroy(context);
}

TEST_EACH(stmatrix_stores_rows_or_columns, 2) {
  Context *context = context_create();
  const char *body =
      format_string(context,
                    "mad.lo.s32 %%r0, %%t, 0x20002, 0x10000; mad.lo.s32 %%r1, %%t, 16, %%s;"
                    "stmatrix.sync.aligned.m8n8.x1%s.shared.b16 [%%r1], {%%r0}; bar.warp.sync -1;"
                    "mad.lo.s32 %%r1, %%t, 4, %%s; ld.shared.b32 %%r0, [%%r1]; mad.wide.u32 %%d0, %%t, 4, "
                    "%%out; st.global.b32 [%%d0], %%r0;",
                    _i ? ".trans" : "");
  Run *run = rig_run(context, (Kernel){.body = body});
  for (int i = 0; i < 64; i++)
    ck_assert_int_eq(run->u16[i], _i ? i % 8 * 8 + i / 8 : i);
  context_destroy(context);
}

typedef struct {
  Factor factor;
  int swizzle, columns;
  bool transposed, left_in_registers;
  int leading, stride;
} Layout;

// The canonical layouts of the PTX manual, in bytes.
static int place_of(const Layout *layout, int outer, int k) {
  int size = size_of(layout->factor);
  int width = layout->swizzle ? layout->swizzle : 16;
  int line = layout->transposed ? k : outer;
  int byte = (layout->transposed ? outer : k) * size;
  bool swapped = layout->transposed && !layout->swizzle;
  int plain = line % 8 * width + line / 8 * (swapped ? layout->leading : layout->stride) + byte % width +
              byte / width * (swapped ? layout->stride : layout->leading);
  return plain ^ plain / 128 % (width / 16) * 16;
}

static void issue_wgmma(Text *text, const Layout *layout, int accumulates) {
  Factor factor = layout->factor;
  text_print(text, "wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s {", layout->columns,
             DEPTH_BYTES / size_of(factor), is_integer(factor) ? "s32" : "f32", factor.name, factor.name);
  for (int r = 0; r < layout->columns / 2; r++)
    text_print(text, "%s%%r%d", r ? ", " : "", 10 + r);
  text_print(text, "}, %s, %%d2, %d%s", layout->left_in_registers ? "{%r4, %r5, %r6, %r7}" : "%d1",
             accumulates, is_integer(factor) ? "" : ", 1, 1");
  for (int i = layout->left_in_registers; i < 2 && size_of(factor) == 2; i++)
    text_print(text, ", %d", layout->transposed);
  text_print(text, ";\n");
}

static Layout layout_of_case(int index) {
  static const int swizzles[] = {0, 32, 64, 128};
  static const int widths[] = {8, 80, 128, 176};
  int kind = index / 8;
  Layout layout = {.factor = factors[kind % COUNT_OF(factors)],
                   .swizzle = swizzles[index % 4],
                   .transposed = kind >= COUNT_OF(factors),
                   .left_in_registers = index / 4 % 2};
  int width = layout.swizzle ? layout.swizzle : 16;
  layout.columns = widths[(index + kind) % (width == 128 && !layout.transposed ? 3 : 4)];
  layout.stride = 8 * width;
  layout.leading = 16 * width;
  if (!layout.swizzle) {
    layout.leading = 128;
    layout.stride = 256;
  }
  return layout;
}

// Multiplies twice, the second time onto the first product.
static Run *run_wgmma(Context *context, const Layout *layout, int mode, const uint8_t *image) {
  uint64_t descriptor =
      (uint64_t)mode << 62 | (uint64_t)layout->stride / 16 << 32 | (uint64_t)layout->leading / 16 << 16;
  Text text = {.context = context};
  copy_image(&text, 128);
  text_print(&text,
             "fence.proxy.async; bar.sync 0; shr.u32 %%r1, %%s, 4; cvt.u64.u32 %%d1, %%r1;"
             "or.b64 %%d1, %%d1, 0x%llx; add.s64 %%d2, %%d1, %d;",
             (unsigned long long)descriptor, RIGHT_START / 16);
  load_left(&text);
  text_print(&text, "wgmma.fence.sync.aligned;");
  issue_wgmma(&text, layout, 0);
  issue_wgmma(&text, layout, 1);
  text_print(&text, "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
  store_accumulators(&text, layout->columns / 2);
  Kernel kernel = {.body = text_string(&text), .threads = 128, .input = image, .input_bytes = IMAGE_BYTES};
  return rig_run(context, kernel);
}

// Each type with the summed axis contiguous, then the 16-bit types transposed; each in every swizzle, and
// with the left factor in shared memory and in registers.
TEST_EACH(wgmma_multiplies, 8 * (COUNT_OF(factors) + 2)) {
  static const int modes[] = {0, 3, 2, 1};
  Context *context = context_create();
  Layout layout = layout_of_case(_i);
  Factor factor = layout.factor;
  uint8_t *image = NEW_ARRAY(context, uint8_t, IMAGE_BYTES);
  for (int k = 0; k < DEPTH_BYTES / size_of(factor); k++) {
    for (int i = 0; i < 64; i++)
      put(&image[layout.left_in_registers ? i * DEPTH_BYTES + k * size_of(factor) : place_of(&layout, i, k)],
          factor, value_at(factor, false, i, k));
    for (int j = 0; j < layout.columns; j++)
      put(&image[RIGHT_START + place_of(&layout, j, k)], factor, value_at(factor, true, j, k));
  }
  check_product(run_wgmma(context, &layout, modes[_i % 4], image), factor, 128, layout.columns, 2);
  context_destroy(context);
}

// Finite codes of every size, subnormal ones and zeros included. Row 0 meets column 0 in 256 * 256, which
// leaves no room for its 31 other products, of 2 * 2.
TEST_EACH(wgmma_sums_f8_products_in_14_bits, 2) {
  Context *context = context_create();
  Layout layout = {factors[COUNT_OF(factors) - 1 - _i], .columns = 128, .leading = 128, .stride = 256};
  uint8_t *image = NEW_ARRAY(context, uint8_t, IMAGE_BYTES);
  for (int at = 0; at < IMAGE_BYTES; at++) {
    uint64_t noise = hash_mix(hash_mix(1, (uint64_t)at), 1) >> 32;
    int codes = 0x7C >> at / 256 % 5;
    image[at] = (uint8_t)((noise & 0x80) | (noise >> 8) % (uint64_t)codes);
  }
  for (int k = 0; k < DEPTH_BYTES; k++)
    for (int start = 0; start <= RIGHT_START; start += RIGHT_START)
      put(&image[start + place_of(&layout, 0, k)], layout.factor, k ? 2 : 256);
  const Run *run = run_wgmma(context, &layout, 0, image);
  ck_assert_float_eq(run->f32[0], 2 * 256 * 256);
  for (int thread = 0; thread < 128; thread++)
    for (int r = 0; r < layout.columns / 2; r++)
      ck_assert_uint_eq(run->u32[128 * thread + r] % 1024, 0);
  context_destroy(context);
}
