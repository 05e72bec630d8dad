"""Integer work whose values fit 32 bits, or of which only 32 are demanded, is done in 32 bits."""

import re

import numpy as np
import pytest

DEVICES = ["sim", "gpu"]
HEAD = """
fn word(x) = x & 0xFFFFFFFF
fn stir(x, k) = (x ^ x >> 16) * k & 0xFFFFFFFF
fn turn(x, r) = word(x << r | x >> 32 - r)
fn key(x) = where(x >> 31 == 1, x ^ 0xFFFFFFFF, x | 0x80000000)
"""
INPUTS = "U: u32[64], V: u32[64], I: i32[64], J: i32[64], S: u8[64], L: i64[64], X: f32[64]"

# The type of each result, and its value; U stands for U[i], and so on.
IN_WORDS = [
    ("u32", "stir(stir(word(i * 77 + I), 0x85EBCA6B), 0xC2B2AE35)"),
    ("u32", "word(turn(U, 13) * 5 + 0xE6546B64 - V)"),
    ("u32", "(U * 2654435761 + V) % 2**32"),
    ("u32", "(U * V + i) % 2**31"),
    ("i32", "(I * J + i) % 16"),
    ("u32", "word(U * 0xD2511F53 >> 32) ^ V"),
    ("u32", "word(U * V // 2**32)"),
    ("u32", "U * 1000 >> 32"),
    ("u32", "word(U * V >> 7)"),
    ("i32", "I * J >> 35"),
    ("u16", "(U * V + I) >> 16 & 0xFFFF"),
    ("u8", "(L * L ^ L) >> 8 & 0xFF"),
    ("u32", "word(U << S) ^ U >> S ^ U >> I ^ word(~V << J) ^ V >> U"),
    ("u32", "U // V ^ U % V ^ U // 10 ^ U % 1000003 ^ V // 8 ^ V % 64"),
    ("u32", "word(I // J) ^ word(I % J)"),
    ("u32", "max(U, V) ^ min(U, 3000000000) ^ abs(I)"),
    ("u32", "(U >> 1) + (V >> 1)"),
    (
        "u8",
        "(U < V) + 2 * (U >= 2**31) + 4 * (U == V) + 8 * (word(U + V) <= U) + 16 * (I < J) + 32 * (I ^ J < 5)",
    ),
    ("u8", "u8(U) ^ u8(i32(V) >> 24)"),
    ("u32", "u32(I) ^ u32(X)"),
    ("u32", "key(bits(X)) >> 11"),
    ("f32", "from_bits(f32, (U * V >> 9) & 0x7FFFFF | 0x3F800000)"),
    ("f32", "from_bits(f32, bits(X) + 0x1000 & ~0x1FFF)"),
    ("f32", "U / 2**32"),
    ("i32", "J[word(U * 0x9E3779B1) >> 26] ^ (J[I] else 7)"),
]
# These have a part that does need 64 bits, beside parts that do not.
MIXED = [
    ("i64", "I // J"),
    ("i64", "U * V >> 32"),
    ("i64", "(U + V) * word(L) + (U ^ I) - (U << 3)"),
    ("i64", "(L >> 40 & 0xFFFFFF) + (L * 3 >> 9 & 0xFFFFFF) + word(L >> S) + word(U << L) + word(L % 7)"),
    ("i64", "(U < I) + 2 * (max(U, I) == U) + 4 * (U // I) + word(min(L, U)) + u32(L) + word(L % 2**40)"),
    ("i64", "(U * V >> 4 & 0xFF) + (U * V >> 4 & 0xFFFFFFFF) + (U * V >> 4 & 0xFFFF)"),
]


def source_of(cases):
    outputs = ", ".join(f"Y{n}: {dtype}[64]" for n, (dtype, _) in enumerate(cases))
    values = [re.sub(r"\b([UVIJSLX])\b(?!\[)", r"\1[i]", value) for _, value in cases]
    body = "".join(f"  Y{n}[i] = {value}\n" for n, value in enumerate(values))
    return f"{HEAD}op f({INPUTS}) -> ({outputs}) {{\n{body}}}"


def wide_instructions(tslc, cases):
    """The 64-bit instructions of the typical kernel that a loaded value reaches, other than for an address."""
    ptx = tslc("compile", tslc.write(source_of(cases)), "--emit", "ptx").stdout
    data, found = set(), []
    for line in ptx.split(".entry")[1].replace(";", "\n").splitlines():
        words = re.sub(r"@!?%p\d+|[{}]", "", line).split()
        registers = re.findall(r"%\w+", " ".join(words))
        if words and words[0].startswith("ld.global"):
            data |= set(re.findall(r"%\w+", " ".join(words).split("[")[0]))
        elif data & set(registers[1:]):
            data.add(registers[0])
            found += [words[0]] if re.search(r"[sub]64", words[0]) else []
    assert data
    return found


def test_no_instruction_takes_64_bits(tslc):
    plain = [case for case in IN_WORDS if "L" not in case[1] and "[" not in case[1]]
    assert wide_instructions(tslc, plain) == []
    assert wide_instructions(tslc, MIXED[2:3])


def test_wide_data_and_gathers_take_64_bits_only_to_load(tslc):
    assert not [name for name in wide_instructions(tslc, IN_WORDS) if re.match("mul.lo|xor|shr|setp", name)]


def test_a_quotient_of_words_is_one(tslc):
    assert not [name for name in wide_instructions(tslc, MIXED[:1]) if re.match("div|rem|mul", name)]


@pytest.mark.parametrize("device", DEVICES)
def test_values_at_the_edges(tslc, device):
    random = np.random.default_rng(0)
    edges = np.array([0, 1, 31, 2**31 - 1, 2**31, 2**32 - 1], np.uint32)
    u, v = random.integers(0, 2**32, (2, 64), np.uint32)
    u[:36], v[:36] = edges.repeat(6), np.tile(edges, 6)
    x = (random.standard_normal(64) * 2.0 ** np.arange(-20, 44)).astype(np.float32)
    x[:4] = np.inf, -np.inf, 2**32, 2**31
    inputs = {"U": u, "V": v, "I": u.view(np.int32), "J": v.view(np.int32), "X": x}
    inputs |= {"S": np.arange(3, 67, dtype=np.uint8), "L": random.integers(-(2**63), 2**63, 64)}
    cases = IN_WORDS + MIXED
    flags = [word for name, a in inputs.items() for word in ("--in", f"{name}={tslc.save(f'{name}.npy', a)}")]
    for where in ("ref", device):
        outputs = tslc.each("--out", " ".join(f"Y{n}={where}{n}.npy" for n in range(len(cases))))
        tslc("run", tslc.write(source_of(cases)), *tslc.device(where), *flags, *outputs)
    for n, (_, value) in enumerate(cases):
        np.testing.assert_array_equal(tslc.load(f"{device}{n}.npy"), tslc.load(f"ref{n}.npy"), value)


FOLDS = """op f(U: u32[M, N], I: i32[M, N], Length: i32[M]) -> (A: i64[M], B: i64[M], C: i64[M], D: i32[M, N]) {
  A[i] = max[j if j < Length[i]] U[i, j]
  B[i] = min[j if j < Length[i]] U[i, j]
  C[i] = max[j if j < Length[i]] I[i, j]
  D[i, j] = sum[k if k <= j] (I[i, k] < 0)
}"""


@pytest.mark.parametrize("device", DEVICES)
def test_extremes_and_running_counts_of_words(tslc, device):
    u = np.random.default_rng(1).integers(0, 2**32, (5, 200), np.uint32)
    u[1], u[2], u[3] = 0, 2**32 - 1, 2**31
    lengths = np.int32([0, 70, 1, 200, 199])
    inputs = {"U": u, "I": u.view(np.int32), "Length": lengths}
    flags = [word for name, a in inputs.items() for word in ("--in", f"{name}={tslc.save(f'{name}.npy', a)}")]
    outputs = tslc.each("--out", "A=A.npy B=B.npy C=C.npy D=D.npy")
    tslc("run", tslc.write(FOLDS), *tslc.device(device), *flags, *outputs)
    seen, limits = np.arange(200) < lengths[:, None], np.iinfo(np.int64)
    np.testing.assert_array_equal(tslc.load("A.npy"), np.int64(u).max(1, where=seen, initial=limits.min))
    np.testing.assert_array_equal(tslc.load("B.npy"), np.int64(u).min(1, where=seen, initial=limits.max))
    np.testing.assert_array_equal(
        tslc.load("C.npy"), np.int64(inputs["I"]).max(1, where=seen, initial=limits.min)
    )
    np.testing.assert_array_equal(tslc.load("D.npy"), (inputs["I"] < 0).cumsum(1))


def test_their_states_are_words(tslc):
    tiles = tslc("compile", tslc.write(FOLDS), "--emit", "tile", "--disable", "splitting").stdout
    states = re.findall(r"tile (?:max|min|carry|scanned)_\d+: (\w+)", tiles)
    assert states[:5] == ["i32"] * 5
