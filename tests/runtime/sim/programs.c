// Control flow, memory, barriers and clusters. Each program leaves one value for each thread in %r0.
#include "tests/runtime/sim/rig.h"

static uint32_t triangle(uint32_t t) {
  return t * (t + 1) / 2;
}
static uint32_t neighbour_triangle(uint32_t t) {
  return triangle(t ^ 1);
}
static uint32_t tabled(uint32_t t) {
  return (t % 4 + 1) * 10 + t;
}
static uint32_t switched(uint32_t t) {
  return t % 3 * 7;
}
static uint32_t shifted_down(uint32_t t) {
  return t % 8 < 6 ? t + 2 : t;
}
static uint32_t votes(uint32_t t) {
  return 0xAAAAAAAA + 496 + (t == 0);
}
static uint32_t reversed(uint32_t t) {
  return 63 - t;
}
static uint32_t counted(uint32_t t) {
  return triangle(63) + 40 + 0 * t;
}
static uint32_t signed_bytes(uint32_t t) {
  return (uint32_t)(int8_t)(t * 8);
}
static uint32_t copied(uint32_t t) {
  return (63 - t) % 2 ? 0 : 4 * (63 - t) + 1;
}
static uint32_t from_partner(uint32_t t) {
  return t + 100;
}

#define COPY_HALF_OR_NOTHING                                                                                 \
  "mad.lo.s32 %r1, %t, 16, %s; mad.wide.u32 %d1, %t, 16, %in; and.b32 %r2, %t, 1; mad.lo.s32 %r2, %r2, -8, " \
  "8;"                                                                                                       \
  "cp.async.cg.shared.global [%r1+16], [%d1], 16, %r2;"
#define READ_REVERSED_COPY "mad.lo.s32 %r1, %t, -16, %s; ld.shared.v2.b32 {%r2, %r0}, [%r1+1024];"

static const struct {
  Kernel kernel;
  uint32_t (*expected)(uint32_t thread);
} programs[] = {
    {{.body = "mov.b32 %r0, 0; mov.b32 %r1, %t;"
              "again: add.s32 %r0, %r0, %r1; sub.s32 %r1, %r1, 1; setp.gt.s32 %p0, %r1, 0; @%p0 bra again;"},
     triangle},
    // The loop's body lies after the shuffle that needs every lane.
    {{.body = "mov.b32 %r1, 0; mov.b32 %r2, %t; test: setp.gt.s32 %p0, %r2, 0; @%p0 bra cold;"
              "shfl.sync.bfly.b32 %r0, %r1, 1, 31, -1; bra done;"
              "cold: add.s32 %r1, %r1, %r2; sub.s32 %r2, %r2, 1; bra test; done:"},
     neighbour_triangle},
    {{.functions = ".const .align 4 .u32 table[4] = {10, 20, 30, 40};"
                   ".func (.param .b32 result) look(.param .b32 index) { .local .align 4 .b8 spill[8];"
                   ".reg .b32 %r<3>; .reg .b64 %d<2>; ld.param.b32 %r0, [index]; st.local.b32 [spill+4], %r0;"
                   "and.b32 %r0, %r0, 3; mov.b64 %d0, table; mad.wide.u32 %d0, %r0, 4, %d0;"
                   "ld.const.b32 %r1, [%d0]; ld.local.b32 %r2, [spill+4]; add.s32 %r1, %r1, %r2;"
                   "st.param.b32 [result], %r1; ret; }",
      .body = "{ .param .b32 a; .param .b32 b; st.param.b32 [a], %t; call.uni (b), look, (a);"
              "ld.param.b32 %r0, [b]; }"},
     tabled},
    {{.body = "rem.u32 %r1, %t, 3; ways: .branchtargets zero, one, two; brx.idx %r1, ways;"
              "two: mov.b32 %r0, 14; bra done; one: mov.b32 %r0, 7; bra done; zero: mov.b32 %r0, 0; done:"
              "{ .reg .b32 %r0; done: mov.b32 %r0, 99; }"},
     switched},
    {{.body = "shfl.sync.down.b32 %r0, %t, 2, 0x181F, -1;"}, shifted_down},
    {{.body = "and.b32 %r1, %t, 1; setp.ne.s32 %p0, %r1, 0; vote.sync.ballot.b32 %r1, %p0, -1;"
              "redux.sync.add.u32 %r2, %t, -1; elect.sync _|%p1, -1; selp.b32 %r3, 1, 0, %p1;"
              "add.s32 %r0, %r1, %r2; add.s32 %r0, %r0, %r3;"},
     votes},
    {{.threads = 64,
      .body = "mad.lo.s32 %r1, %t, 2, %s; cvt.u16.u32 %h0, %t; st.shared.b16 [%r1], %h0; bar.sync 0;"
              "mad.lo.s32 %r1, %t, -2, %s; cvt.u64.u32 %d0, %r1; cvta.shared.u64 %d0, %d0; ld.u16 %r0, "
              "[%d0+126];"},
     reversed},
    // All threads store the same zero, which is no race.
    {{.threads = 64,
      .body = "st.shared.b32 [%s], 0; bar.sync 1, 64; red.shared.add.u32 [%s], %t; setp.lt.u32 %p0, %t, 40;"
              "bar.red.popc.u32 %r1, 2, %p0; ld.shared.b32 %r0, [%s]; add.s32 %r0, %r0, %r1;"},
     counted},
    {{.body = "shl.b32 %r1, %t, 3; st.global.b8 [%mine], %r1; ld.global.cg.s8 %r0, [%mine];"}, signed_bytes},
    {{.threads = 64,
      .arch = "sm_80",
      .body = COPY_HALF_OR_NOTHING "cp.async.commit_group; cp.async.commit_group; cp.async.wait_group 1;"
                                   "bar.sync 0;" READ_REVERSED_COPY},
     copied},
    {{.threads = 64,
      .arch = "sm_80",
      .body =
          "setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s], 64; bar.sync 0;" COPY_HALF_OR_NOTHING
          "cp.async.mbarrier.arrive.noinc.shared.b64 [%s];"
          "wait: mbarrier.test_wait.parity.shared.b64 %p1, [%s], 0; @!%p1 bra wait;" READ_REVERSED_COPY},
     copied},
    {{.threads = 64,
      .arch = "sm_80",
      .body =
          "setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s], 64; bar.sync 0;" COPY_HALF_OR_NOTHING
          "cp.async.mbarrier.arrive.shared.b64 [%s]; mbarrier.arrive.shared.b64 %d2, [%s];"
          "wait: mbarrier.test_wait.shared.b64 %p1, [%s], %d2; @!%p1 bra wait;" READ_REVERSED_COPY},
     copied},
    {{.blocks = 2,
      .attributes = ".reqnctapercluster 2",
      .body = "setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s], 32;"
              "barrier.cluster.arrive; barrier.cluster.wait;"
              "mov.u32 %r1, %cluster_ctarank; xor.b32 %r2, %r1, 1; mapa.shared::cluster.u32 %r2, %s, %r2;"
              "mad.lo.s32 %r3, %t, 4, %r2; mad.lo.s32 %r4, %r1, 100, %t; st.shared::cluster.b32 [%r3+8], %r4;"
              "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r2];"
              "wait: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 %p1, [%s], 0; @!%p1 bra wait;"
              "mad.lo.s32 %r3, %t, 4, %s; ld.shared.b32 %r0, [%r3+8]; setp.ne.u32 %p0, %r1, 0; @%p0 exit;"},
     from_partner},
    {{.blocks = 2,
      .attributes = ".reqnctapercluster 2",
      .body = "setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s], 1;"
              "barrier.cluster.arrive; barrier.cluster.wait;"
              "@%p0 mbarrier.arrive.expect_tx.shared::cta.b64 _, [%s], 128;"
              "mov.u32 %r1, %cluster_ctarank; xor.b32 %r2, %r1, 1; mapa.shared::cluster.u32 %r2, %s, %r2;"
              "mad.lo.s32 %r3, %t, 4, %r2; mad.lo.s32 %r4, %r1, 100, %t;"
              "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%r3+8], %r4, [%r2];"
              "wait: mbarrier.try_wait.parity.shared::cta.b64 %p1, [%s], 0; @!%p1 bra wait;"
              "mad.lo.s32 %r3, %t, 4, %s; ld.shared.b32 %r0, [%r3+8]; setp.ne.u32 %p0, %r1, 0; @%p0 exit;"},
     from_partner},
};

TEST_EACH(programs_give_their_values, 2 * COUNT_OF(programs)) {
  Context *context = context_create();
  uint32_t counting[256];
  for (int i = 0; i < COUNT_OF(counting); i++)
    counting[i] = (uint32_t)i;
  Kernel kernel = programs[_i / 2].kernel;
  kernel.body = format_string(context, "%s st.global.b32 [%%mine], %%r0;", kernel.body);
  kernel.latest = _i % 2;
  kernel.input = counting;
  kernel.input_bytes = sizeof counting;
  Run *run = rig_run(context, kernel);
  for (uint32_t thread = 0; thread < (kernel.threads ? kernel.threads : 32); thread++)
    ck_assert_uint_eq((uint32_t)run->u64[thread], programs[_i / 2].expected(thread));
  context_destroy(context);
}

TEST(vector_atomics_add_each_element) {
  Context *context = context_create();
  Run *run = rig_run(context, (Kernel){.body = "st.global.b64 [%mine], 0; bar.sync 0; cvt.rn.f32.u32 %r0, %t;"
                                               "mov.b32 %r1, 0f3F800000;"
                                               "red.global.add.v4.f32 [%out], {%r0, %r1, %r1, %r0};"});
  ck_assert(run->f32[0] == 496 && run->f32[1] == 32 && run->f32[2] == 32 && run->f32[3] == 496);
  context_destroy(context);
}
