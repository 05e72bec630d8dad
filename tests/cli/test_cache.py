"""The cache as tslc uses it. tests/runtime/cache.c tries it under kills, damage and full disks."""

import subprocess

import pytest

TEXT = 'import "by.tsl"\nop f<T = f32>(X: T[N]) -> (Y: T[N]) { Y[i] = by(X[i]) }'


@pytest.fixture
def cached(tslc):
    tslc.environment["TESSEL_CACHE_DIR"] = str(tslc.folder / "new" / "cache")
    tslc.write("fn by(x) = 2 * x", "by.tsl")
    tslc.write(TEXT)
    return tslc


def entries(tslc):
    return int(tslc("cache").stdout.split("entries:")[1].split()[0])


def compiled(tslc, *flags):
    tslc("compile", "op.tsl", "-o", "f.tslm", *flags)
    return (tslc.folder / "f.tslm").read_bytes()


def test_whatever_affects_the_result_is_in_the_key(cached):
    choices = [
        "",
        "-D T=f16",
        "-D N=8",
        "--typical N=8",
        "--arch sm_80 --arch sm_90a",
        "--precision exact",
        "--deterministic",
    ]
    for count, flags in enumerate(choices, 1):
        assert (
            compiled(cached, *flags.split())
            == compiled(cached, *flags.split())
            == compiled(cached, *flags.split(), "--no-cache")
        )
        assert entries(cached) == count
    before = compiled(cached)
    cached.write("fn by(x) = 2.0000005 * x", "by.tsl")
    assert compiled(cached) != before
    assert f"removed {len(choices) + 1} entries" in cached("cache", "clear").stdout
    assert entries(cached) == 0


def test_sixteen_processes_compile_at_once(cached):
    commands = [[cached.program, "compile", "op.tsl", "-o", f"{k}.tslm"] for k in range(16)]
    children = [subprocess.Popen(words, cwd=cached.folder, env=cached.environment) for words in commands]
    assert [child.wait() for child in children] == [0] * 16
    assert {(cached.folder / f"{k}.tslm").read_bytes() for k in range(16)} == {compiled(cached, "--no-cache")}
    assert entries(cached) == 1


def test_a_cache_that_cannot_be_made_does_not_stop_compiling(cached):
    cached.write("a file is in the way", "new")
    assert compiled(cached) == compiled(cached, "--no-cache")
    assert "cannot read the cache" in cached.refuse("cache")


def test_the_command_checks_its_words(tslc):
    assert "the cache is off" in tslc("cache").stdout
    assert "not 'purge'" in tslc.refuse("cache", "purge", status=2)
