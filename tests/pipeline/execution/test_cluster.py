"""A real scheduler and two worker processes, all on loopback."""

import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import hopstream
from hopstream.stages.propagation.engine import cluster
from hopstream.storage.machine.runtime import peak_resident_bytes
from support import typed
from support.jobs import propagate, same_bits, small_blocks, write_graph
from support.series import differing, read_series

DASK = Path(sys.executable).with_name("dask")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    file = folder / "scheduler.json"
    quiet = {"cwd": folder, "stderr": subprocess.DEVNULL}
    processes = [
        subprocess.Popen([DASK, "scheduler", *LOOPBACK, "--port", "0", "--scheduler-file", file], **quiet)
    ]
    try:
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        worker = [
            DASK,
            "worker",
            address,
            *LOOPBACK,
            "--nthreads",
            "1",
            "--no-nanny",
            "--memory-limit",
            "1GiB",
        ]
        processes += [subprocess.Popen(worker, **quiet) for _ in range(2)]
        with cluster.connect(address) as client:
            client.wait_for_workers(2, timeout=90)
        yield address, processes[1:], processes[0]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture
def source(tmp_path):
    return write_graph(tmp_path, nodes=900, edges=3000, width=16, labelled=0.02)


@pytest.mark.parametrize("keep", ["all", "splits"])
def test_workers_give_the_bits_of_a_local_run(tmp_path, source, dask, keep):
    with small_blocks(chunk_bytes=4096):
        local = propagate(tmp_path / "local", source, keep=keep)
        assert same_bits(propagate(tmp_path / "dask", source, None, {"scheduler": dask[0]}, keep=keep), local)


def test_workers_compute_the_paths_of_a_typed_graph(tmp_path, dask):
    source, paths = typed.write_arrays(tmp_path), [["writes", "writes"]]
    for name, resources in (("local", {}), ("dask", {"scheduler": dask[0]})):
        propagate(tmp_path / name, source, None, resources, hops=1, paths=paths)
    assert not differing(read_series(tmp_path / "dask"), read_series(tmp_path / "local"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_worker_that_cannot_see_the_workdir_is_named(tmp_path, source, dask, monkeypatch):
    monkeypatch.chdir(tmp_path)  # /proc/self/cwd is now another folder for us than for the workers
    with pytest.raises(
        hopstream.InputError, match=r"worker at tcp://127\.0\.0\.1:\d+ cannot see the workdir"
    ):
        propagate(Path("/proc/self/cwd/run"), source, None, {"scheduler": dask[0]})


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_each_worker_keeps_to_its_own_limit(tmp_path, source, dask, monkeypatch):
    monkeypatch.setattr(cluster, "USABLE_SHARE_OF_LIMIT", 0.375)
    large = write_graph(tmp_path / "large", nodes=100_000, edges=100_000, width=512)
    propagate(tmp_path / "large" / "run", large, None, {"scheduler": dask[0]}, hops=1)
    with cluster.connect(dask[0]) as client:
        assert 256 << 20 < max(client.run(peak_resident_bytes).values()) <= 384 << 20
    monkeypatch.setattr(cluster, "USABLE_SHARE_OF_LIMIT", 0.125)
    with pytest.raises(hopstream.InputError, match=r"may use 128 MiB.* --memory-limit of \d+MiB"):
        propagate(tmp_path / "run", source, None, {"scheduler": dask[0]})


def test_a_killed_worker_changes_nothing(tmp_path, source, dask):
    address, workers, _ = dask

    def kill_one_midway():
        wait_until(lambda: len(list(tmp_path.glob("dask/cache/hop-*"))) >= 3)
        workers[0].kill()

    with small_blocks(chunk_bytes=4096):
        local = propagate(tmp_path / "local", source, hops=6)
        killer = threading.Thread(target=kill_one_midway)
        killer.start()
        found = propagate(tmp_path / "dask", source, None, {"scheduler": address}, hops=6)
        assert workers[0].poll() is not None
        killer.join()
    assert same_bits(found, local) and hopstream.verify(tmp_path / "dask") == []


def test_a_killed_scheduler_is_named_and_the_run_resumes_without_it(tmp_path, source, dask, monkeypatch):
    """Last in the file, since it ends the shared cluster."""
    address, _, scheduler = dask
    real_wait = cluster.wait

    def kill_then_wait(*arguments, **options):
        scheduler.kill()
        return real_wait(*arguments, **options)

    monkeypatch.setattr(cluster, "wait", kill_then_wait)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 3)
    with pytest.raises(hopstream.HopstreamError, match=f"scheduler at {address} has stopped answering"):
        propagate(tmp_path / "run", source, None, {"scheduler": address})
    assert same_bits(propagate(tmp_path / "run", source), propagate(tmp_path / "local", source))
