// The simulator's float formats against those of support/, which were written apart from them.
#include "runtime/sim/formats.h"
#include "support/number.h"
#include "tests/harness/harness.h"

static const struct {
  PtxType ours;
  Type theirs;
} formats[] = {{PTX_F16, TYPE_F16}, {PTX_BF16, TYPE_BF16}, {PTX_E4M3, TYPE_F8E4M3}, {PTX_E5M2, TYPE_F8E5M2}};

TEST_EACH(every_code_and_midpoint_converts_alike, COUNT_OF(formats)) {
  PtxType type = formats[_i].ours;
  bool saturates = ptx_bits(type) == 8;
  int wrong = 0;
  for (uint64_t bits = 0; bits + 1 < UINT64_C(1) << ptx_bits(type); bits++) {
    double value = format_decode(type, bits);
    double next = format_decode(type, bits + 1);
    if (!isfinite(value) || !isfinite(next))
      continue;
    double middle = (value + next) / 2;
    wrong += value != float_from_bits(formats[_i].theirs, bits);
    wrong += format_encode(type, value, ROUND_NEAREST, saturates) != bits;
    wrong +=
        format_encode(type, middle, ROUND_NEAREST, saturates) != float_to_bits(formats[_i].theirs, middle);
    wrong += format_encode(type, middle, ROUND_ZERO, saturates) != bits;
    wrong += format_encode(type, middle, ROUND_AWAY, saturates) != bits + 1;
  }
  ck_assert_int_eq(wrong, 0);
}
