"""`auto` under the limits that containers, Slurm and `ulimit -v` set."""

import os
import resource
from types import SimpleNamespace

import pytest

from hopstream.config.settings import ResourceSettings
from hopstream.execution import failures, resources
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import MIB
from support.jobs import arguments, command, write_graph


@pytest.fixture
def auto(tmp_path, monkeypatch):
    """The MiB and threads of a process of 100 MiB, on a machine of 64 cores with 64,000 MiB for it."""
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "resident_bytes", lambda: 100 * MIB)
    monkeypatch.setattr(resources.psutil, "virtual_memory", lambda: SimpleNamespace(available=63_900 * MIB))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def auto(files=None):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        runtime = resources.make_runtime(ResourceSettings())
        return runtime.memory / MIB, runtime.threads

    return auto


def test_no_limit(auto):
    files = {"membership": "0::/job\n1:cpu:/", "job/memory.max": "max", "job/cpu.max": "max 100000"}
    assert auto(files | {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100_000}) == (48_000, 64)


@pytest.mark.parametrize(("high", "mib"), [("max", 1200), (1000 * MIB, 450)])
def test_version_2_counts_what_others_hold_but_not_their_page_cache(auto, high, mib):
    files = {
        "membership": "0::/job/step",
        "job/memory.max": 2000 * MIB,
        "job/memory.high": high,
        "job/memory.current": 900 * MIB,
        "job/memory.stat": f"anon {500 * MIB}\nactive_file {100 * MIB}\ninactive_file {300 * MIB}",
        "job/step/cpu.max": "250000 100000",
    }
    assert auto(files) == (mib, 3)


@pytest.mark.parametrize("mount", ["cpu,cpuacct", "cpu"])
@pytest.mark.parametrize("group", ["", "docker/1"], ids=["in a container", "on the host"])
def test_version_1(auto, mount, group):
    files = {
        "membership": "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n1:name=systemd:/\n0::/",
        f"memory/{group}/memory.limit_in_bytes": 2000 * MIB,
        f"memory/{group}/memory.usage_in_bytes": 900 * MIB,
        f"memory/{group}/memory.stat": f"inactive_file 0\ntotal_inactive_file {400 * MIB}",
        f"{mount}/{group}/cpu.cfs_quota_us": 200_000,
        f"{mount}/{group}/cpu.cfs_period_us": 50_000,
    }
    assert auto(files) == (1200, 4)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"MEM_PER_NODE": "4000", "CPUS_ON_NODE": "8"}, (3000, 8)),
        ({"MEM_PER_CPU": "1000", "CPUS_PER_TASK": "2", "CPUS_ON_NODE": "8"}, (1500, 2)),
        ({"MEM_PER_NODE": "0", "CPUS_PER_TASK": ""}, (48_000, 64)),
    ],
)
def test_slurm(auto, monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert auto() == expected


def test_an_address_space_limit_leaves_room_for_libraries_and_threads(auto, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (4096 * MIB, 4096 * MIB))
    assert auto() == (0.75 * (4096 - 1024 - 8 * 128), 8)


def wrapped(inner):
    outer = ImportError("Importing the C extensions failed.")
    outer.__cause__ = inner
    return outer


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(12, "Cannot allocate memory"),
        RuntimeError("can't start new thread"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes"),
        wrapped(OSError("libtorch_cpu.so: failed to map segment from shared object")),
    ],
    ids=repr,
)
def test_a_refused_allocation_is_explained(error, monkeypatch):
    assert "Lower resources.memory" in str(failures.explained(error))
    assert "ulimit" not in str(failures.explained(error))
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (4096 * MIB, 4096 * MIB))
    assert "`ulimit -v` allows 4,096 MiB" in str(failures.explained(error))


def test_other_errors_are_left_as_they_are():
    assert failures.explained(ImportError("No module named 'zarr'")) is None
    assert failures.explained(refusal := InputError("out of memory on cuda:0")) is refusal


def test_under_ulimit_a_run_works_or_says_why(tmp_path):
    settings = arguments(write_graph(tmp_path), workdir=tmp_path / "run")

    def run(mib):
        limit = lambda: resource.setrlimit(resource.RLIMIT_AS, (mib * MIB,) * 2)  # noqa: E731
        return command("run", *settings, "--until", "propagate", before=limit)

    for mib in (150, 1100):
        refused = run(mib)
        assert refused.returncode == 2 and "Traceback" not in refused.stderr
        assert f"`ulimit -v` allows {mib:,} MiB" in refused.stderr.partition("Error: ")[2]
    assert run(2048).returncode == 0
