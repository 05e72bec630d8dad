"""The order in which the benchmark's workers prepare and measure, with workers that need no GPU."""

import functools
import math
import os
import time

import pytest

from bench.harness import pool
from bench.workloads import table


def serve(folder, connection):
    """The peer of `slow` compiles until `last` has been measured, and preparing `fatal` ends the process."""
    while True:
        step, row = connection.recv()
        if (step, row.name) == ("prepare", "slow"):
            connection.send(("stage", (pool.COMPILING_PEER, 20)))
            while not (folder / "measure last").exists():
                time.sleep(0.01)
        if row.name == "fatal":
            os._exit(1)
        (folder / f"{step} {row.name}").touch()
        steps = {path.name for path in folder.iterdir()}
        connection.send(("done", [{"name": row.name, "status": "ok", "steps": steps}]))


@pytest.fixture
def run(tmp_path):
    def results(names, seconds=math.inf):
        peers = {"slow": "inductor-autotuned"}
        rows = [table.Row(name, name, peers.get(name, ""), is_quick=name == "sweep") for name in names]
        workers = pool.Pool(functools.partial(serve, tmp_path), 2, seconds)
        try:
            return {row.name: lines[0] for row, lines in workers.results(rows)}
        finally:
            workers.stop()

    return results


def test_a_slow_peer_holds_up_only_its_own_row(run):
    results = run(["first", "slow", "last"])
    assert [(name, result["status"]) for name, result in results.items()] == [
        ("first", "ok"),
        ("last", "ok"),
        ("slow", "ok"),
    ]


def test_the_host_is_timed_only_once_no_peer_compiles(run):
    assert "prepare slow" in run(["host_call", "slow", "last"])["host_call"]["steps"]


def test_rows_before_a_sweep_are_measured_before_it_is_prepared(run):
    assert run(["a", "b", "sweep"])["b"]["steps"] == {"prepare a", "prepare b", "measure a", "measure b"}


def test_a_worker_that_dies_costs_only_its_row(run):
    statuses = {name: result["status"] for name, result in run(["fatal", "a", "b", "c"]).items()}
    assert statuses == {"fatal": "failed while starting: the process died", "a": "ok", "b": "ok", "c": "ok"}


def test_rows_that_do_not_fit_in_the_time_say_so(run):
    assert {result["status"] for result in run(["a", "sweep"], seconds=0).values()} == {pool.OUT_OF_TIME}
