"""Locks, and file systems that lack locks, hard links or a sync of folders."""

import errno
import fcntl
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hopstream
from hopstream.stages.sources.datasets.download import download
from hopstream.storage.machine import durable, locking
from hopstream.storage.machine.file_system import folder_bytes
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import RowArray
from support.http_server import serving
from support.jobs import SGC, propagate, same_bits, write_graph


def failing(code):
    def fail(*arguments, **options):
        raise OSError(code, os.strerror(code))

    return fail


def test_readers_share_a_lock_and_a_writer_holds_it_alone(tmp_path):
    lock = tmp_path / ".lock"
    with locking.exclusive(lock):
        assert locking.is_locked(lock)
        with pytest.raises(locking.BusyError, match=f"{tmp_path} is busy"), locking.exclusive(lock):
            pass
    assert not locking.is_locked(lock)
    with lock.open("rb") as other_reader:
        fcntl.flock(other_reader, fcntl.LOCK_SH)
        assert not locking.is_locked(lock)


def test_asking_about_a_lock_creates_no_file(tmp_path):
    assert not locking.is_locked(tmp_path / ".lock") and not list(tmp_path.iterdir())


def test_turns_never_overlap_though_each_deletes_the_lock_file(tmp_path):
    holders = []

    def take_turn(number):
        with locking.in_turn(tmp_path / ".lock", "counting"):
            holders.append(number)
            os.sched_yield()
            return holders.pop() == number and not holders

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(take_turn, range(3000)))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_locks_reading_works_and_writing_is_refused_before_any_work(tmp_path, monkeypatch, code):
    source, done, new = write_graph(tmp_path / "graph"), tmp_path / "done", tmp_path / "new"
    propagate(done, source)
    monkeypatch.setattr(fcntl, "flock", failing(code))
    assert not hopstream.status(done)["running"]
    assert "cannot lock files" in hopstream.plan(workdir=new, source=source)["refusal"]
    with pytest.raises(hopstream.InputError, match=r"cannot lock files.*another file system"):
        propagate(new, source)
    assert {path.name for path in new.iterdir()} <= {".lock"}
    with serving({"file": b"data"}) as site, pytest.raises(hopstream.InputError, match="cannot lock files"):
        download(f"{site.url}/file", tmp_path / "root/file", Runtime(1 << 30))
    assert site.starts == [] and not list((tmp_path / "root").iterdir())


def test_the_same_hops_without_hard_links_or_a_sync_of_folders(tmp_path, monkeypatch):
    def sync_files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            failing(errno.EINVAL)()

    source = write_graph(tmp_path / "graph")
    expected = propagate(tmp_path / "usual", source)
    monkeypatch.setattr(os, "link", failing(errno.EPERM))
    monkeypatch.setattr(os, "fsync", sync_files_only)
    assert same_bits(propagate(tmp_path / "plain", source), expected)


def test_a_sync_that_really_fails_is_not_ignored(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.EIO))
    with pytest.raises(OSError, match="Input/output"):
        durable.sync_folder(tmp_path)


@pytest.mark.parametrize("keep", ["all", "splits"])
def test_the_plan_counts_the_copies_that_replace_hard_links(tmp_path, monkeypatch, keep):
    source, workdir = write_graph(tmp_path / "graph", nodes=4096, width=256), tmp_path / "run"
    job = {"workdir": workdir, "source": source, "propagate": {"keep": keep}, "train": SGC}
    linked = hopstream.plan(**job)["disk_needed"]
    monkeypatch.setattr(os, "link", failing(errno.EPERM))
    copied, used, swap_in = hopstream.plan(**job)["disk_needed"], [], durable.swap_in
    monkeypatch.setattr(
        durable, "swap_in", lambda *paths: (used.append(folder_bytes(workdir)), swap_in(*paths))
    )

    with monkeypatch.context() as patch, pytest.raises(hopstream.InputError, match="more on the disk"):
        usage = shutil.disk_usage(tmp_path)._replace(free=linked)
        patch.setattr(shutil, "disk_usage", lambda folder: usage)
        propagate(workdir, source, keep=keep)
    assert not (workdir / "graph").exists()
    propagate(workdir, source, keep=keep)
    assert linked < max(used) == pytest.approx(copied, rel=0.05)


def test_planning_leaves_nothing_and_does_not_write_into_the_workdir(tmp_path):
    source, workdir = write_graph(tmp_path / "graph"), tmp_path / "run"
    hopstream.plan(workdir=workdir, source=source)
    assert [path.name for path in tmp_path.iterdir()] == ["graph"]
    propagate(workdir, source)
    os.utime(workdir, ns=(0, 0))
    before = set(tmp_path.rglob("*"))
    hopstream.plan(workdir=workdir, source=source, propagate={"hops": 4})
    assert set(tmp_path.rglob("*")) == before and workdir.stat().st_mtime_ns == 0


@pytest.mark.parametrize("allowed", [True, False])
def test_a_chunk_written_past_the_page_cache_reads_back(tmp_path, monkeypatch, allowed):
    from hopstream.stages.kernels.cpu.kernel import aligned_empty

    asked, control = [], durable.fcntl.fcntl if allowed else failing(errno.EINVAL)
    monkeypatch.setattr(durable.fcntl, "fcntl", lambda *given: (asked.append(given[2]), control(*given)))
    values = aligned_empty((3 * 8192 + 5, 512), np.float16)
    values[:] = np.arange(len(values))[:, None] % 2000
    array = RowArray.create(tmp_path / "hop", values.shape, values.dtype)
    for chunk in range(array.chunks):
        array.begin_write_chunk(chunk, values[slice(*array.chunk_rows(chunk))], uncached=True)()
    array.seal()
    assert np.array_equal(RowArray(array.path).read_rows(), values) and set(asked) == {os.O_DIRECT}
