"""Features count what the machine IR does. The schedules are pinned, so no test depends on the rates."""

import json

import pytest


def words_for(tslc, source, tiles):
    schedule = tslc.write(f"tessel-schedule 1\nstore Y\ncomplete\nkernel 0 {tiles}\n", "pinned.schedule")
    return [tslc.write(source), "--arch", "sm_90a", "--schedule", schedule]


def kernel_of(tslc, source, tiles):
    (kernel,) = json.loads(tslc("explain", *words_for(tslc, source, tiles), "--json").stdout)["kernels"]
    return kernel


def product(read):
    return f"""op f(X: bf16[8192, 4104], W: bf16[4096, 4096]) -> (Y: bf16[4096, 4096]) {{
      Y[i < 4096, j] = sum[k < 4096] {read} * W[j,k]
    }}"""


PRODUCT_TILES = "grid i=128 j=256 loop k=64 with warps=8 stages=4 multicast=1 parts=1"


@pytest.mark.parametrize(
    ("read", "box_rows", "by_threads"),
    [
        ("X[i + 1, k]", 384, None),
        ("X[2 * i, k]", 256, "async_vectors"),
        ("X[i, k + 1]", 256, "copied_vectors"),
    ],
)
def test_a_product_is_priced_by_the_copies_that_it_makes(tslc, read, box_rows, by_threads):
    kernel = kernel_of(tslc, product(read), PRODUCT_TILES)
    features = kernel["features"]
    assert features["box_rows"] == box_rows * 4096 / 64
    for name in ("async_vectors", "copied_vectors"):
        assert (features[name] > 0) == (name == by_threads)
    ptx = tslc("compile", *words_for(tslc, product(read), PRODUCT_TILES), "--emit", "ptx").stdout
    assert ("cp.async.cg" in ptx.split(".entry")[1]) == (by_threads == "async_vectors")
    if by_threads:
        assert kernel["predicted_us"] > kernel_of(tslc, product("X[i + 1, k]"), PRODUCT_TILES)["predicted_us"]


ATTENTION = """op f(Q: bf16[8192, 128], K: bf16[8192, 128], V: bf16[8192, 128], Keep: bool[64])
    -> (Y: bf16[8192, 128]) {{
  s[i,j] = sum[d] Q[i,d] * K[j,d]
  l[i] = logsumexp[j{condition}] s[i,j]
  Y[i,d] = sum[j{condition}] exp(s[i,j] - l[i]) * V[j,d]
}}"""


@pytest.mark.parametrize(("condition", "can_overlap"), [("", True), (" if Keep[j // 128]", False)])
def test_overlap_is_listed_and_priced_only_where_its_pass_did_something(tslc, condition, can_overlap):
    source = ATTENTION.format(condition=condition)
    tiles = [
        f"grid i=128 loop j=128 whole d=128 with warps=8 parts=1 turns=0 overlap={asked}" for asked in (0, 1)
    ]
    plain, asked = (kernel_of(tslc, source, line) for line in tiles)
    before, after = (
        tslc("compile", *words_for(tslc, source, line), "--emit", "machine").stdout.split("body", 1)[1]
        for line in tiles
    )
    assert (before != after) == can_overlap
    assert ("overlap=1" in asked["schedule"]) == can_overlap
    assert (asked["features"]["overlapped"] > 0) == can_overlap
    assert (asked["predicted_us"] != plain["predicted_us"]) == can_overlap


def test_block_sparse_attention_gains_nothing_by_a_pass_that_leaves_it_as_it_is(tslc):
    op = [tslc.example("attention_variants"), "--op", "block_sparse", "-D", "D=128", "--arch", "sm_90a"]
    op += tslc.each("--typical", "B=1 H=32 N=8192 C=64")
    chosen = tslc("compile", *op, "--emit", "schedule").stdout
    plans, bodies = [], []
    for asked in ("overlap=0", "overlap=1"):
        text = chosen.replace("overlap=0", asked).replace("overlap=1", asked)
        pinned = [*op, "--schedule", tslc.write(text, "pinned.schedule")]
        plans.append(json.loads(tslc("explain", *pinned, "--json").stdout))
        bodies.append(tslc("compile", *pinned, "--emit", "machine").stdout.split("body", 1)[1])
    has_changed = bodies[0] != bodies[1]
    assert ("overlap=1" in plans[1]["schedule"]) == has_changed
    assert has_changed or "overlap=1" not in chosen
    assert (plans[0]["predicted_us"] != plans[1]["predicted_us"]) == has_changed


@pytest.mark.parametrize("segments", [1, 100, 10**4, 10**6, 10**7])
def test_a_sum_over_segments_reads_all_its_terms(tslc, segments):
    source = """op f(X: f32[Z], Start: i32[M + 1]) -> (Y: f32[M]) {
      Y[i < M] = sum[z if Start[i] <= z < Start[i + 1]] X[z]
    }"""
    sizes = tslc.each("--typical", f"Z={10**8} M={segments}")
    plan = json.loads(tslc("explain", tslc.write(source), "--arch", "sm_90a", *sizes, "--json").stdout)
    assert sum(kernel["features"]["read_bytes"] for kernel in plan["kernels"]) >= 4 * 10**8
    assert plan["predicted_us"] >= plan["floor_us"] > 100


@pytest.mark.parametrize(
    ("subscript", "loads", "loaded_bytes"),
    [
        ("i", 1, 4096),
        ("i // 4", 1, 1024),
        ("2 * i", 4, 2 * 4096),
        ("8 * i", 4, 1024 * 32),
        ("64 * i", 4, 1024 * 32),
        ("Id[i]", 1 + 4, 4096 + 1024 * 32),
    ],
)
def test_accesses_count_instructions_and_whole_sectors(tslc, subscript, loads, loaded_bytes):
    source = f"""op f(X: f32[{2**26}], Id: i32[{2**20}]) -> (Y: f32[{2**20}]) {{
      Y[i < {2**20}] = X[{subscript}] else 0
    }}"""
    features = kernel_of(tslc, source, "grid i=1024 with warps=8 vector=4")["features"]
    assert features["global_accesses_outside"] == loads + 1
    assert features["cache_bytes_outside"] == loaded_bytes + 4096
    assert features["gather_waits"] == ("Id" in subscript)


@pytest.mark.parametrize(
    ("condition", "steps"),
    [("", 64), (" if j <= i", 32.5), (" if i - 256 < j <= i", 4.85), (" if j < 1000", 16)],
)
def test_a_loop_counts_the_steps_that_its_mask_lets_in(tslc, condition, steps):
    source = f"""op f(A: bf16[4096, 64], B: bf16[4096, 64]) -> (Y: f32[4096]) {{
      Y[i] = max[j{condition}] sum[d] A[i,d] * B[j,d]
    }}"""
    features = kernel_of(tslc, source, "grid i=64 loop j=64 whole d=64 with warps=4 parts=1")["features"]
    assert features["tiles"] == 64
    assert features["dots"] == pytest.approx(steps, rel=0.03)
    assert features["wgmma_cycles"] == 128 * features["dots"]


@pytest.mark.parametrize("length", [1024, 16384])
def test_a_row_that_waits_for_its_sum_stays_in_registers(tslc, length):
    def live(value):
        source = f"op f(X: f32[4096, {length}]) -> (Y: f32[4096, {length}]) {{ Y[i,j] = {value} }}"
        tiles = f"grid i=1 whole j={length} with warps=8 vector=4 parts=1 blocks=1"
        return kernel_of(tslc, source, tiles)["features"]["live_registers"]

    assert live("X[i,j] / sum[k] X[i,k]") == length / 256 + 1
    assert live("2 * X[i,j]") == 0
