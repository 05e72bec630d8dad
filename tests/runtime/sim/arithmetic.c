// One instruction at a time, against values worked out from the PTX manual.
#include "tests/runtime/sim/rig.h"

// Each leaves its result in %d0, %r0, %h0 or %p0, as its first letter says.
static const struct {
  char kind;
  const char *text;
  uint64_t expected;
} cases[] = {
    {'r', "add.s32 %r0, 2147483647, 1;", 0x80000000},
    {'r', "add.sat.s32 %r0, 2147483647, 1;", 0x7FFFFFFF},
    {'h', "sub.s16 %h0, 1, 2;", 0xFFFF},
    {'r', "mul.hi.s32 %r0, -3, 2147483647;", 0xFFFFFFFE},
    {'d', "mul.hi.u64 %d0, -1, -1;", 0xFFFFFFFFFFFFFFFE},
    {'d', "mul.hi.s64 %d0, -5, 4611686018427387904;", (uint64_t)-2},
    {'d', "mul.wide.s32 %d0, -3, 2000000000;", (uint64_t)-6000000000},
    {'r', "mul.wide.u16 %r0, 65535, 65535;", 0xFFFE0001},
    {'d', "mad.wide.u32 %d0, -1, 2, 3;", 0x200000001},
    {'r', "div.s32 %r0, -7, 2;", (uint32_t)-3},
    {'d', "rem.s64 %d0, -7, 2;", (uint64_t)-1},
    {'r', "min.u32 %r0, -1, 5;", 5},
    {'h', "max.s16 %h0, -1, 5;", 5},
    {'r', "max.relu.s32 %r0, -1, -5;", 0},
    {'r', "add.s16x2 %r0, %r1, %r1;", 0x00020000},
    {'r', "abs.s32 %r0, -9;", 9},
    {'r', "shl.b32 %r0, 1, 32;", 0},
    {'r', "shr.s32 %r0, -8, 40;", 0xFFFFFFFF},
    {'h', "shr.s16 %h0, -8, 1;", 0xFFFC},
    {'h', "shr.u16 %h0, -8, 1;", 0x7FFC},
    {'d', "shr.u64 %d0, -1, 64;", 0},
    {'r', "popc.b64 %r0, -2;", 63},
    {'r', "clz.b32 %r0, 256;", 23},
    {'r', "brev.b32 %r0, 6;", 0x60000000},
    {'r', "bfind.s32 %r0, -256;", 7},
    {'r', "bfe.u32 %r0, 0xABCD, 4, 8;", 0xBC},
    {'r', "bfe.s32 %r0, 0xABCD, 4, 8;", 0xFFFFFFBC},
    {'r', "bfe.s32 %r0, 0x80000000, 28, 8;", 0xFFFFFFF8},
    {'r', "bfi.b32 %r0, 0xF5, 0x1111, 4, 4;", 0x1151},
    {'r', "prmt.b32 %r0, 0x83020100, 0x07060504, 0xB741;", 0xFF070401},
    {'r', "lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x6A;", 0x6A},
    {'r', "shf.l.wrap.b32 %r0, 0x80000000, 1, 33;", 3},
    {'r', "shf.r.clamp.b32 %r0, 1, 7, 40;", 7},
    {'r', "dp4a.s32.u32 %r0, 0x000001FF, 0x000003FF, 1;", (uint32_t)-251},
    {'r', "szext.wrap.s32 %r0, 0x8F, 4;", 0xFFFFFFFF},
    {'r', "bmsk.clamp.b32 %r0, 4, 3;", 0x70},
    {'r', "add.rz.f32 %r0, 0f3F800000, 0f33FFFFFF;", 0x3F800000},
    {'r', "add.rp.f32 %r0, 0f3F800000, 0f00800000;", 0x3F800001},
    {'r', "mul.ftz.f32 %r0, 0f80800000, 0f3F000000;", 0x80000000},
    {'r', "fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002;", 0x28800000},
    {'r', "add.sat.f32 %r0, 0f3F800000, 0f3F800000;", 0x3F800000},
    {'r', "div.approx.f32 %r0, 0f7F000000, 0f7F000000;", 0},
    {'d', "div.rn.f64 %d0, 1.0, 3.0;", 0x3FD5555555555555},
    {'r', "max.f32 %r0, 0f7FC00000, 0fBF800000;", 0xBF800000},
    {'r', "max.NaN.f32 %r0, 0f3F800000, 0fFFC00000;", 0x7FFFFFFF},
    {'r', "min.f32 %r0, 0f00000000, 0f80000000;", 0x80000000},
    {'r', "min.NaN.f32 %r0, 0fC0000000, 0fBF800000;", 0xC0000000},
    {'r', "copysign.f32 %r0, 0fBF800000, 0f40000000;", 0xC0000000},
    {'r', "ex2.approx.ftz.f32 %r0, 0fFF800000;", 0},
    {'r', "ex2.approx.ftz.f32 %r0, 0fC3000000;", 0},
    {'r', "lg2.approx.f32 %r0, 0f41000000;", 0x40400000},
    {'r', "rsqrt.approx.f32 %r0, 0f40800000;", 0x3F000000},
    {'r', "mov.b32 %r1, 0x3C004000; fma.rn.f16x2 %r0, %r1, %r1, %r1;", 0x40004600},
    {'r', "mov.b32 %r1, 0x3F804000; add.rn.bf16x2 %r0, %r1, %r1;", 0x40004080},
    {'r', "cvt.rn.bf16x2.f32 %r0, 0f3F808000, 0f3F818000;", 0x3F803F82},
    {'h', "cvt.rn.f16.f32 %h0, 0f477FF000;", 0x7C00},
    {'h', "cvt.rz.f16.f32 %h0, 0f477FF000;", 0x7BFF},
    {'h', "cvt.rn.f16.f32 %h0, 0f33C00000;", 2},
    {'h', "cvt.rn.relu.f16.f32 %h0, 0fBF800000;", 0},
    {'r', "mov.b16 %h1, 0x8001; cvt.f32.f16 %r0, %h1;", 0xB3800000},
    {'h', "cvt.rn.satfinite.e4m3x2.f32 %h0, 0f7F800000, 0fBB000000;", 0x7E81},
    {'h', "cvt.rn.satfinite.e5m2x2.f32 %h0, 0f7FC00000, 0fC9742400;", 0x7FFB},
    {'r', "mov.b16 %h1, 0x7E01; cvt.rn.f16x2.e4m3x2 %r0, %h1;", 0x5F001800},
    {'r', "cvt.rna.tf32.f32 %r0, 0f3F801000;", 0x3F802000},
    {'r', "cvt.rz.f32.f64 %r0, 0d3FF000001FFFFFFF;", 0x3F800000},
    {'r', "cvt.rn.f32.s64 %r0, 0x1000001000000001;", 0x5D800001},
    {'r', "cvt.rzi.s32.f32 %r0, 0fCF800000;", 0x80000000},
    {'r', "cvt.rzi.s32.f32 %r0, %r2;", 0},
    {'d', "cvt.rzi.s64.f32 %d0, %r2;", 0x8000000000000000},
    {'r', "cvt.f64.f32 %d1, %r2; cvt.rzi.s32.f64 %r0, %d1;", 0x80000000},
    {'r', "cvt.rni.f32.f32 %r0, 0f40200000;", 0x40000000},
    {'r', "cvt.rmi.s32.f32 %r0, 0fBF000000;", 0xFFFFFFFF},
    {'r', "mov.b32 %r1, 0x180; cvt.s32.s8 %r0, %r1;", 0xFFFFFF80},
    {'r', "mov.b32 %r1, -4; cvt.sat.u8.s32 %r0, %r1;", 0},
    {'d', "mov.b32 %r1, 1; mov.b32 %r2, 2; mov.b64 %d0, {%r1, %r2};", 0x200000001},
    {'h', "mov.b32 %r1, 0x12345678; mov.b32 {_, %h0}, %r1;", 0x1234},
    {'p', "setp.lt.u32 %p0, 1, -1;", 1},
    {'p', "setp.lt.s16 %p0, 1, -1;", 0},
    {'p', "setp.hs.u64 %p0, 3, 3;", 1},
    {'p', "setp.ne.f32 %p0, %r2, 0f00000000;", 0},
    {'p', "setp.neu.f32 %p0, %r2, 0f00000000;", 1},
    {'p', "setp.eq.s32 %p1, 0, 0; setp.gt.xor.s32 %p2|%p0, 1, 0, !%p1;", 0},
    {'p', "testp.infinite.f32 %p0, 0fFF800000;", 1},
};

static const char *store_result(char kind) {
  switch (kind) {
  case 'r': return "cvt.u64.u32 %d0, %r0;";
  case 'h': return "cvt.u64.u16 %d0, %h0;";
  case 'p': return "selp.u64 %d0, 1, 0, %p0;";
  default: return "";
  }
}

TEST_EACH(instructions_give_their_values, COUNT_OF(cases)) {
  Context *context = context_create();
  const uint32_t given[] = {0x00018000, 0x7FC00000};
  const char *body =
      format_string(context, "ld.global.v2.b32 {%%r1, %%r2}, [%%in]; %s %s st.global.b64 [%%mine], %%d0;",
                    cases[_i].text, store_result(cases[_i].kind));
  Run *run = rig_run(context, (Kernel){.body = body, .input = given, .input_bytes = sizeof given});
  for (int lane = 0; lane < 32; lane++)
    ck_assert_msg(run->u64[lane] == cases[_i].expected, "%s gave 0x%llx", cases[_i].text,
                  (unsigned long long)run->u64[lane]);
  context_destroy(context);
}
