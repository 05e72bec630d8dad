// Bulk tensor copies: where each element of a box lies in shared memory, and what stands outside the tensor.
#include "tests/runtime/sim/rig.h"

enum { ELEMENTS = 1 << 15 };

static const struct {
  MapDescription map;
  int corner[5];
} boxes[] = {
    {{0, 1, 2, 0, {100}, {0}, {64}}, {56}},
    {{0, 2, 2, 0, {37, 9}, {0, 80}, {24, 6}}, {16, 5}},
    {{0, 2, 2, 32, {37, 30}, {0, 80}, {16, 16}}, {24, 20}},
    {{0, 3, 2, 64, {40, 9, 3}, {0, 80, 800}, {32, 8, 2}}, {16, 2, 1}},
    {{0, 2, 2, 128, {100, 20}, {0, 208}, {64, 16}}, {-8, -1}},
    {{0, 2, 2, 128, {100, 20}, {0, 208}, {32, 16}}, {8, 0}},
    {{0, 5, 2, 128, {64, 2, 3, 2, 3}, {0, 128, 256, 768, 1536}, {64, 2, 2, 2, 2}}, {0, 0, 2, 0, 1}},
};

static int box_elements(const MapDescription *map) {
  int count = 1;
  for (int axis = 0; axis < map->rank; axis++)
    count *= (int)map->box[axis];
  return count;
}

// The element of the tensor at a position in the box, or -1.
static int element_at(const MapDescription *map, const int *corner, int position) {
  int element = 0;
  for (int axis = 0; axis < map->rank; position /= (int)map->box[axis++]) {
    int index = corner[axis] + position % (int)map->box[axis];
    if (index < 0 || index >= (int)map->extents[axis])
      return -1;
    element += index * (axis ? (int)map->strides[axis] / 2 : 1);
  }
  return element;
}

// Chunk c of the r-th run of 128 bytes lies at chunk c ^ r, in as many bits as the swizzle has.
static int place_of(const MapDescription *map, int position) {
  int width = (int)map->box[0];
  int pitch = map->swizzle_bytes ? map->swizzle_bytes / 2 : width;
  int plain = position / width * pitch + position % width;
  return map->swizzle_bytes ? plain ^ plain / 64 % (map->swizzle_bytes / 16) * 8 : plain;
}

static const char *coordinates(Context *context, int rank, const int *corner) {
  Text text = {.context = context};
  for (int axis = 0; axis < rank; axis++)
    text_print(&text, "%s%d", axis ? ", " : "", corner[axis]);
  return text_string(&text);
}

static Kernel box_kernel(Context *context, int variant) {
  uint16_t *numbers = NEW_ARRAY(context, uint16_t, ELEMENTS);
  for (int i = 0; i < ELEMENTS; i++)
    numbers[i] = (uint16_t)(i + 1);
  return (Kernel){.threads = 1,
                  .latest = variant % 2,
                  .map = boxes[variant / 2].map,
                  .input = numbers,
                  .input_bytes = ELEMENTS * sizeof *numbers};
}

#define EXPECT                                                                                               \
  "mbarrier.init.shared.b64 [%%s+8192], 1; fence.proxy.async;"                                               \
  "mbarrier.arrive.expect_tx.shared.b64 _, [%%s+8192], %d;"
#define WAIT "{ wait: mbarrier.try_wait.parity.shared.b64 %%p0, [%%s+8192], 0; @!%%p0 bra wait; }"
#define LOAD_PLAIN                                                                                           \
  "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%%s], [%%in], 4096, [%%s+8192];"
#define END_STORE "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
#define STORE_PLAIN "cp.async.bulk.global.shared::cta.bulk_group [%%out], [%%s], 4096;" END_STORE

TEST_EACH(loads_swizzle_and_fill_with_zeros, 2 * COUNT_OF(boxes)) {
  Context *context = context_create();
  Kernel kernel = box_kernel(context, _i);
  const int *corner = boxes[_i / 2].corner;
  int count = box_elements(&kernel.map);
  kernel.body = format_string(
      context,
      EXPECT LOAD_PLAIN WAIT
      "mbarrier.arrive.expect_tx.shared.b64 _, [%%s+8192], %d; prefetch.tensormap [%%map];"
      "cp.async.bulk.tensor.%dd.shared::cluster.global.mbarrier::complete_tx::bytes [%%s], [%%map, {%s}], "
      "[%%s+8192];"
      "wait: mbarrier.try_wait.parity.shared.b64 %%p0, [%%s+8192], 1; @!%%p0 bra wait;" STORE_PLAIN,
      4096, 2 * count, kernel.map.rank, coordinates(context, kernel.map.rank, corner));
  Run *run = rig_run(context, kernel);
  for (int position = 0; position < count; position++)
    ck_assert_int_eq(run->u16[place_of(&kernel.map, position)],
                     element_at(&kernel.map, corner, position) + 1);
  context_destroy(context);
}

TEST_EACH(stores_write_only_chunks_that_start_inside_the_tensor, 2 * COUNT_OF(boxes)) {
  Context *context = context_create();
  Kernel kernel = box_kernel(context, _i);
  int corner[5];
  for (int axis = 0; axis < 5; axis++)
    corner[axis] = boxes[_i / 2].corner[axis] < 0 ? 0 : boxes[_i / 2].corner[axis];
  kernel.map_output = true;
  kernel.body =
      format_string(context,
                    EXPECT LOAD_PLAIN WAIT
                    "cp.async.bulk.tensor.%dd.global.shared::cta.bulk_group [%%map, {%s}], [%%s];" END_STORE,
                    4096, kernel.map.rank, coordinates(context, kernel.map.rank, corner));
  Run *run = rig_run(context, kernel);
  MapDescription written = kernel.map;
  written.extents[0] = (written.extents[0] + 7) / 8 * 8;
  for (int position = 0; position < box_elements(&kernel.map); position++) {
    int element = element_at(&written, corner, position);
    if (element >= 0) {
      ck_assert_int_eq(run->u16[element], place_of(&kernel.map, position) + 1);
      run->u16[element] = UINT16_MAX;
    }
  }
  int touched = 0;
  for (int element = 0; element < ELEMENTS; element++)
    touched += run->u16[element] != UINT16_MAX;
  ck_assert_int_eq(touched, 0);
  context_destroy(context);
}

TEST_EACH(a_multicast_reaches_both_blocks, 2) {
  Context *context = context_create();
  Kernel kernel = box_kernel(context, _i);
  kernel.blocks = 2;
  kernel.attributes = ".reqnctapercluster 2";
  kernel.body = format_string(
      context,
      EXPECT
      "barrier.cluster.arrive; barrier.cluster.wait; setp.eq.u32 %%p1, %%b, 1; mov.b16 %%h0, 3;"
      "@%%p1 cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%%s], [%%map, {8}], [%%s+8192], %%h0;" WAIT
      "ld.shared.b16 %%h1, [%%s+2]; mad.wide.u32 %%d0, %%b, 2, %%out; st.global.b16 [%%d0], %%h1;"
      "barrier.cluster.arrive; barrier.cluster.wait;",
      128);
  Run *run = rig_run(context, kernel);
  ck_assert(run->u16[0] == 10 && run->u16[1] == 10);
  context_destroy(context);
}

static const struct {
  MapDescription map;
  const char *objection;
} bad_maps[] = {
    {{8, 1, 2, 0, {64}, {0}, {64}}, "address"},
    {{0, 6, 2, 0, {64}, {0}, {64}}, "rank"},
    {{0, 1, 3, 0, {64}, {0}, {64}}, "element"},
    {{0, 1, 2, 16, {64}, {0}, {8}}, "swizzle is not"},
    {{0, 1, 2, 0, {0}, {0}, {64}}, "extent"},
    {{0, 2, 2, 0, {64, 2}, {0, 136}, {64, 1}}, "stride"},
    {{0, 2, 2, 0, {64, 2}, {0, (uint64_t)-128}, {64, 1}}, "stride"},
    {{0, 1, 2, 0, {64}, {0}, {264}}, "side of the box"},
    {{0, 1, 2, 0, {64}, {0}, {4}}, "multiple of 16 bytes"},
    {{0, 1, 2, 64, {64}, {0}, {64}}, "wider than the swizzle"},
    {{0, 2, 4, 0, {64, 2}, {0, 256}, {256, 256}}, "larger than shared memory"},
};

TEST_EACH(bad_maps_are_refused, COUNT_OF(bad_maps)) {
  Context *context = context_create();
  Run *run = rig_try(context, (Kernel){.body = "", .map = bad_maps[_i].map});
  ck_assert_int_eq(run->result, DRIVER_INVALID_VALUE);
  ck_assert_msg(strstr(run->report, bad_maps[_i].objection), "%s", run->report);
  context_destroy(context);
}
