"""The benchmark's references, against the reference evaluator at tiny sizes."""

import fcntl
import json
from dataclasses import replace

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from bench.harness import run, timing, worker  # noqa: E402
from bench.report import pages  # noqa: E402
from bench.workloads import case, operators, table  # noqa: E402


@pytest.fixture(autouse=True)
def same_data_and_a_private_cache(monkeypatch, tmp_path):
    torch.manual_seed(0)
    monkeypatch.setenv("TESSEL_CACHE_DIR", str(tmp_path / "cache"))


ROWS = {
    (
        row.workload,
        row.detail,
        row.is_deterministic,
        *(text for text in row.fixed.values() if row.tells_sizes),
    ): row
    for row in table.select(
        [
            "scoreboard",
            "novel_",
            "train_",
            "shared_",
            "even_",
            "skewed_",
            "steps",
            "sparse",
            "sweep_matmul_a_00",
        ],
        None,
    )
}
SPECIAL = {
    "block_sparse": {"N": 130, "C": 2, "H": 3, "D": 2},
    "neighbourhood": {"H": 1, "Y": 9, "X": 8, "D": 2},
    "paged": {"P": 12, "C": 2, "S": 4},
    "linear_w4": {"C": 2},
    "groupnorm": {"C": 16},
    "spmv": {"Z": 36},
    "segment_logsumexp": {"Z": 50},
    "graph_attention": {"Z": 50},
    "packed": {"N": 40},
    "conv2d": {"R": 3, "S": 3},
    "depthwise": {"R": 7},
    "llama_layer": {"S": 4},
    "append": {"N": 3},
    "adamw": {"C": 3, "L": 1},
    "permute": {"K": 3},
    "grouped": {"M": 24, "E": 4, "N": 8, "K": 8},
    **{op: {"M": 5, "E": 4, "K": 2, "D": 16, "N": 8} for op in ("gathered", "joined")},
}


def shrunk(row):
    def shrink(name, size):
        return SPECIAL.get(row.op, {}).get(name, min(size, {"B": 2, "G": 2, "H": 4}.get(name, 12)))

    sizes = {name: shrink(name, size) for name, size in row.sizes.items()}
    if row.sizes.get("G") == row.sizes.get("H", 0):
        sizes["G"] = sizes["H"]
    fixed = {
        name: str(shrink(name, int(text))) if text.isdigit() else text for name, text in row.fixed.items()
    }
    return replace(row, sizes=sizes, fixed=fixed)


@pytest.mark.parametrize("row", ROWS.values(), ids=lambda row: row.name)
def test_each_reference_is_what_its_op_computes(row):
    row = shrunk(row)
    made = operators.make(case.Setup(row, "cpu", None), row.workload)
    for device in ("ref", "sim") if row.group in (*table.STEPS, "sparse") else ("ref",):
        work = worker.work_for(made, row, {"device": device})
        assert worker.check(made, work, made.reference) <= made.tolerance


@pytest.mark.filterwarnings("ignore:.*beta")
@pytest.mark.parametrize("row", table.select(["sparse"], None), ids=lambda row: row.name)
def test_each_peer_that_runs_on_a_processor_computes_the_same(row):
    made = operators.make(case.Setup(shrunk(row), "cpu", None), row.workload)
    peers = made.peer if isinstance(made.peer, dict) else {"": made.peer} if made.peer else {}
    for name in peers.keys() - {"inductor", "flex", "flash_varlen", "liger~"}:
        outputs = case.as_tuple(made.compared(peers[name]()())), case.as_tuple(made.reference())
        assert max(map(made.error, *outputs)) <= made.tolerance, name


@pytest.mark.parametrize("row", table.select(["deterministic_"], None), ids=lambda row: row.name)
def test_the_twin_of_a_deterministic_row_adds_with_atomics(tslc, row):
    flags = [*row.twin.tslc_flags(), *(f"--disable={name}" for name in row.twin.disabled)]
    plan = json.loads(tslc("explain", *flags, "--json").stdout)
    assert any(kernel["float_atomics"] for kernel in plan["kernels"])


def test_an_update_is_checked_from_the_values_that_it_saw():
    x = torch.ones(4)
    made = case.Case([[x]], lambda: [[x + 1]], None, updated=[x])
    assert worker.check(made, lambda: [[x.add_(1)]], made.reference) == 0
    assert worker.check(made, lambda: [[x]], made.reference) > made.tolerance
    assert x.tolist() == [1] * 4


def test_the_fastest_peer_counts():
    assert [*worker.peer_times({"whole": 1, "less": 2, "slow": 1}, [5, 7, 3, 9]).items()] == [
        ("less", 4),
        ("whole", 5),
        ("slow", 9),
    ]


def test_a_row_that_holds_too_much_memory_misses_its_bar():
    (row,) = table.select(["m_knn_top_k"], None)
    results = [run.judge(row, {"tessel_us": 1, "peer_us": 9, "tessel_mib": held}) for held in (31, 32)]
    assert [result["status"] for result in results] == ["ok", "below the bar"]


def test_new_rows_are_merged_into_the_report(tmp_path):
    def write(name, **ratios):
        plain = dict.fromkeys(run.COLUMNS, "-") | {"status": "ok"}
        lines = [(plain | {"name": row, "ratio": ratio}).values() for row, ratio in ratios.items()]
        (tmp_path / name).write_text("".join("\t".join(line) + "\n" for line in [run.COLUMNS, *lines]))

    write("rows.tsv", top_k_a="1", top_k_b="1")
    write("new.tsv", top_k_b="2", top_k_c="4")
    pages.merge(tmp_path / "rows.tsv", tmp_path / "new.tsv")
    assert "3 ran and were right. Their ratio is 2.00 in geometric mean" in pages.Figures(tmp_path).steps()


def test_the_error_measure_sees_one_bad_element_and_a_small_bias():
    reference = torch.randn(64, 128, generator=torch.Generator().manual_seed(0))
    assert case.error_of(reference.bfloat16(), reference) < case.BF16_TOLERANCE / 4
    assert case.error_of(reference * 1.02, reference) > case.BF16_TOLERANCE
    for wrong in (torch.nan, reference[3, 5] + 0.1):
        result = reference.clone()
        result[3, 5] = wrong
        assert case.error_of(result, reference) > case.BF16_TOLERANCE


def test_the_timing_lock_nests_and_is_held_to_the_outer_end(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    timing._lock.cache_clear()
    with open(tmp_path / "tessel-bench.lock", "a") as rival:
        with timing.exclusive():
            with timing.exclusive():
                pass
            with pytest.raises(BlockingIOError):
                fcntl.flock(rival, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(rival, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_other_work_on_the_gpu_keeps_out_only_timing(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("torch.cuda.synchronize", lambda: None)
    timing._lock.cache_clear()
    with open(tmp_path / "tessel-bench.lock", "a") as rival, timing.shared():
        with timing.exclusive(), timing.shared(), pytest.raises(BlockingIOError):
            fcntl.flock(rival, fcntl.LOCK_SH | fcntl.LOCK_NB)
        with pytest.raises(BlockingIOError):
            fcntl.flock(rival, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(rival, fcntl.LOCK_SH | fcntl.LOCK_NB)


def test_the_program_that_times_a_library_compiles(tslc, shop):
    folder = tslc.root / "bench" / "harness"
    tslc("build", folder / "host_cost.tsl", "-I", tslc.root / "examples", "--name", "cost", "-o", ".")
    shop.compile(folder / "host_cost.c", "cost.c")
    assert "program" in tslc.files()
