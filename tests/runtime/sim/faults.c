// Planted faults. Each must be reported with its cause and line, and go away with its cure.
#include "tests/runtime/sim/rig.h"

#define OWN_WORD "mad.lo.s32 %r1, %t, 4, %s;"
#define OTHER_WARPS_WORD "xor.b32 %r2, %t, 32; mad.lo.s32 %r2, %r2, 4, %s;"
#define ONE_THREAD "setp.eq.u32 %p0, %t, 0;"
#define BARRIER(count) ONE_THREAD "@%p0 mbarrier.init.shared.b64 [%s+8192], " #count "; bar.sync 0;"
#define WAIT "{ wait: mbarrier.try_wait.parity.shared.b64 %p1, [%s+8192], 0; @!%p1 bra wait; }"
#define EXPECT(bytes) "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%s+8192], " bytes ";"
#define BULK_LOAD                                                                                            \
  "@%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%in], 256, [%s+8192];"
#define BULK_STORE                                                                                           \
  "@%p0 cp.async.bulk.global.shared::cta.bulk_group [%out], [%s], 256; cp.async.bulk.commit_group;"
#define BULK_WAIT "cp.async.bulk.wait_group.read 0;"
#define COPY "mad.wide.u32 %d0, %t, 4, %in; cp.async.ca.shared.global [%r1], [%d0], 4; cp.async.commit_group;"
// One block of 128 bytes serves as every part of both factors.
#define FACTORS OWN_WORD "st.shared.b32 [%r1], 0; shr.u32 %r2, %s, 4; cvt.u64.u32 %d1, %r2;"
#define READY FACTORS "fence.proxy.async; bar.sync 0; wgmma.fence.sync.aligned;"
#define WGMMA(left)                                                                                          \
  "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r10, %r11, %r12, %r13}, " left ", %d1, 0, 1, 1, 0"
#define FROM_SHARED WGMMA("%d1") ", 0; wgmma.commit_group.sync.aligned;"
#define FROM_REGISTERS WGMMA("{%r4, %r5, %r6, %r7}") "; wgmma.commit_group.sync.aligned;"
#define WGMMA_WAIT "wgmma.wait_group.sync.aligned 0;"

// The kernel is `before`, then the cure if it is applied, then on a line of its own `faulty`.
static const struct {
  const char *cause, *before, *cure, *faulty;
} faults[] = {
    {"out-of-bounds read of 4 bytes at byte 512 of an allocation of 512", "add.s64 %d0, %in, 512;",
     "sub.s64 %d0, %d0, 4;", "ld.global.b32 %r0, [%d0];"},
    {"out-of-bounds write of 4 bytes at byte -4", "sub.s64 %d0, %out, 4;", "mov.b64 %d0, %out;",
     "st.global.b32 [%d0], 0;"},
    {"in no allocation", "mov.b64 %d0, 0;", "mov.b64 %d0, %in;", "ld.b32 %r0, [%d0];"},
    {"at byte 65536 of 65536 bytes of shared memory", "add.s32 %r1, %s, 65536;", "sub.s32 %r1, %r1, 4;",
     "st.shared.b32 [%r1], 0;"},
    {"misaligned", "add.s64 %d0, %in, 4;", "add.s64 %d0, %d0, 4;", "ld.global.v2.b32 {%r0, %r1}, [%d0];"},
    {"unwritten shared memory", OWN_WORD "st.shared.b16 [%r1], 1;", "st.shared.b16 [%r1+2], 1;",
     "ld.shared.b32 %r0, [%r1];"},
    {"unwritten global memory", "st.global.b32 [%mine], 1;", "st.global.b32 [%mine+4], 1;",
     "ld.global.b64 %d0, [%mine];"},
    {"unwritten global memory", "", "st.global.b32 [%mine], 0;", "red.global.add.f32 [%mine], 0f3F800000;"},
    {"shared-memory race",
     OWN_WORD OTHER_WARPS_WORD "st.shared.b32 [%r1], 0; bar.sync 0; st.shared.b32 [%r1], 1;", "bar.sync 0;",
     "ld.shared.b32 %r0, [%r2];"},
    {"shared-memory race",
     OWN_WORD OTHER_WARPS_WORD "st.shared.b32 [%r1], 0; bar.sync 0; ld.shared.b32 %r0, [%r2];", "bar.sync 0;",
     "st.shared.b32 [%r1], 1;"},
    {"after the write by warp", "shr.u32 %r0, %t, 5;", "mov.b32 %r0, 7;", "st.shared.b32 [%s], %r0;"},
    {"in another lane", OWN_WORD "st.shared.b32 [%r1], %t; xor.b32 %r1, %r1, 4;", "bar.warp.sync -1;",
     "ld.shared.b32 %r0, [%r1];"},
    {"mbarrier", ONE_THREAD "@%p0 mbarrier.init.shared.b64 [%s], 128;", "bar.sync 0;",
     "mbarrier.arrive.shared.b64 _, [%s];"},
    {"not initialised", ONE_THREAD, "@%p0 mbarrier.init.shared.b64 [%s], 1;",
     "@%p0 mbarrier.arrive.shared.b64 _, [%s];"},
    {"was overwritten", BARRIER(1) "mov.b32 %r1, 8192;", "mov.b32 %r1, 0;",
     "add.s32 %r1, %r1, %s; @%p0 st.shared.b32 [%r1], 0; @%p0 mbarrier.arrive.shared.b64 _, [%s+8192];"},
    {"write by a cp.async", OWN_WORD COPY "cp.async.wait_group 1;", "cp.async.wait_group 0;",
     "ld.shared.b32 %r0, [%r1];"},
    {"write by a cp.async", OWN_WORD OTHER_WARPS_WORD COPY "bar.sync 0; cp.async.wait_group 0;",
     "bar.sync 0;", "ld.shared.b32 %r0, [%r2];"},
    {"write by a bulk load", BARRIER(1) EXPECT("256") BULK_LOAD "bar.sync 0;", WAIT,
     "ld.shared.b32 %r0, [%s];" WAIT},
    {"without waiting for a bulk load", BARRIER(1) EXPECT("256") "setp.eq.u32 %p2, 0, 1;",
     "setp.eq.u32 %p2, 0, 0;", BULK_LOAD "@!%p2 exit;" WAIT},
    {"read by a bulk store", ONE_THREAD READY BULK_STORE, BULK_WAIT, "@%p0 st.shared.b32 [%s], 5;" BULK_WAIT},
    {"without waiting for a bulk store", ONE_THREAD READY "setp.eq.u32 %p2, 0, 1;", "setp.eq.u32 %p2, 0, 0;",
     BULK_STORE "@%p2 " BULK_WAIT},
    {"no fence.proxy.async", ONE_THREAD FACTORS, "fence.proxy.async;", "bar.sync 0;" BULK_STORE BULK_WAIT},
    {"between the read of byte", BARRIER(1) OWN_WORD "st.shared.b32 [%r1], 0; ld.shared.b32 %r0, [%r1];",
     "fence.proxy.async;", "bar.sync 0;" EXPECT("256") BULK_LOAD WAIT},
    {"no fence.proxy.async", FACTORS "bar.sync 0;", "fence.proxy.async;",
     "wgmma.fence.sync.aligned;" FROM_SHARED WGMMA_WAIT},
    {"shared-memory race", FACTORS "fence.proxy.async;", "bar.sync 0;",
     "wgmma.fence.sync.aligned;" FROM_SHARED WGMMA_WAIT},
    {"no wgmma.fence", FACTORS "fence.proxy.async; bar.sync 0;", "wgmma.fence.sync.aligned;",
     FROM_SHARED WGMMA_WAIT},
    {"result is used before its wait",
     READY FROM_SHARED "mov.b32 %r20, %r11; wgmma.wait_group.sync.aligned 1;", WGMMA_WAIT,
     "st.global.b32 [%mine], %r20;"},
    {"overwritten before the wait", READY FROM_REGISTERS, WGMMA_WAIT, "add.s32 %r5, %t, 1;"},
    {"read by a wgmma", READY FROM_SHARED, WGMMA_WAIT, "st.shared.b32 [%r1], 1;"},
    {"deadlock", BARRIER(2) "@%p0 mbarrier.arrive.shared.b64 _, [%s+8192];",
     "@%p0 mbarrier.arrive.shared.b64 _, [%s+8192];", WAIT},
    {"deadlock", BARRIER(1) "mov.b32 %r0, 272;", "mov.b32 %r0, 256;", EXPECT("%r0") BULK_LOAD WAIT},
    {"deadlock", "mov.b32 %r0, 160;", "mov.b32 %r0, 128;", "bar.sync 1, %r0;"},
    {"deadlock", "setp.lt.u32 %p0, %t, 64;", "@!%p0 setmaxnreg.dec.sync.aligned.u32 96;",
     "@%p0 setmaxnreg.inc.sync.aligned.u32 240;"},
    {"the whole warp must run this", ONE_THREAD, "setp.eq.u32 %p0, 0, 0;", "@%p0 bar.sync 0;"},
};

TEST_EACH(faults_are_reported_at_their_line, 2 * COUNT_OF(faults)) {
  Context *context = context_create();
  static const uint8_t zeros[512];
  Kernel kernel = {.threads = 128,
                   .attributes = ".maxntid 384",
                   .latest = _i % 2,
                   .input = zeros,
                   .input_bytes = sizeof zeros};
  kernel.body = format_string(context, "%s\n%s", faults[_i / 2].before, faults[_i / 2].faulty);
  Run *run = rig_try(context, kernel);
  ck_assert_int_eq(run->result, DRIVER_LAUNCH_FAILED);
  ck_assert_msg(strstr(run->report, faults[_i / 2].cause), "%s", run->report);
  ck_assert_msg(strstr(run->report, format_string(context, "PTX line %d:", run->first_line + 1)), "%s",
                run->report);
  kernel.body =
      format_string(context, "%s %s\n%s", faults[_i / 2].before, faults[_i / 2].cure, faults[_i / 2].faulty);
  run = rig_try(context, kernel);
  ck_assert_msg(run->result == DRIVER_SUCCESS, "%s", run->report);
  context_destroy(context);
}

TEST_EACH(asynchronous_work_lands_earliest_or_latest, 2) {
  Context *context = context_create();
  const uint32_t given[64] = {77};
  Run *run = rig_try(context, (Kernel){.threads = 1,
                                       .latest = _i,
                                       .input = given,
                                       .input_bytes = sizeof given,
                                       .body = BARRIER(1) EXPECT("256") BULK_LOAD
                                       "mbarrier.test_wait.parity.shared.b64 %p2, [%s+8192], 0;"
                                       "selp.b32 %r0, 1, 0, %p2;" WAIT "ld.shared.b32 %r1, [%s];"
                                       "st.global.v2.b32 [%out], {%r0, %r1};"});
  ck_assert_uint_eq(run->u32[0], !_i);
  ck_assert_uint_eq(run->u32[1], 77);
  context_destroy(context);
}

static const struct {
  const char *arch, *body, *cause;
} refusals[] = {
    {"sm_90a", "frobnicate.b32 %r0;", "unknown instruction 'frobnicate'"},
    {"sm_90a", "add.cc.s32 %r0, 1, 2;", "'add' with the modifier '.cc'"},
    {"sm_90a", "add.s32 %r0, %d0, 2;", "operand 2 has 64 bits where 32 are needed"},
    {"sm_90a", "add.s32 %r0, 1;", "too few operands"},
    {"sm_90a", "mov.b32 %r0, %r200;", "unknown operand '%r200'"},
    {"sm_90a", "{ inner: } bra inner;", "'inner' is not defined"},
    {"sm_90a", "cp.async.cg.shared.global [%s], [%in], 8;", "cp.async.cg copies 16"},
    {"sm_90a", "wgmma.mma_async.sync.aligned.m64n40k32.s32.s8.s8 {%r0}, %d0, %d1, 1;", "no such shape"},
    {"sm_80", "wgmma.fence.sync.aligned;", "needs sm_90a"},
    {"sm_80", "mbarrier.try_wait.parity.shared.b64 %p0, [%s], 0;", "needs sm_90"},
    {"sm_80", "stmatrix.sync.aligned.m8n8.x1.shared.b16 [%s], {%r0};", "needs sm_90"},
    {"sm_80", "cvt.rn.satfinite.e4m3x2.f32 %h0, %r0, %r1;", "needs sm_89"},
    {"sm_80", "add.rn.bf16 %h0, %h1, %h1;", "needs sm_90"},
};

TEST_EACH(bad_ptx_is_refused_at_its_line, COUNT_OF(refusals)) {
  Context *context = context_create();
  Run *run = rig_try(context, (Kernel){.arch = refusals[_i].arch, .body = refusals[_i].body});
  ck_assert_int_eq(run->result, DRIVER_INVALID_PTX);
  ck_assert_msg(strstr(run->report, refusals[_i].cause), "%s", run->report);
  ck_assert_msg(strstr(run->report, format_string(context, "PTX line %d:", run->first_line)), "%s",
                run->report);
  context_destroy(context);
}
