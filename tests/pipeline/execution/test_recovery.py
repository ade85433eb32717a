"""Break a run, repeat the command, and compare with an undisturbed one."""

import errno
import itertools
import multiprocessing
import os
import random
import resource
import signal
from collections import Counter

import numpy as np
import pytest
import zarr

import hopstream
from hopstream.storage.artefact import Artefact
from hopstream.storage.workdir import Workdir
from support.interruptions import FILE_OPERATIONS, break_at, kill
from support.jobs import (
    arguments,
    command,
    file_identities,
    propagate,
    read_hops,
    same_bits,
    shrink,
    small_blocks,
    write_graph,
)

SIZES = {"chunk_bytes": 4096, "run_keys": 512}
TILES = [None, (1, 200, 2), (3, 999, 3)]
JOBS = {"all": {"hops": 2}, "splits": {"hops": 4, "keep": "splits", "dtype": "float16", "label_hops": 2}}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_graph(tmp_path_factory.mktemp("graph"), nodes=500, edges=1200, width=16, labelled=0.05)


def contents(workdir):
    store = workdir / "hops.zarr"
    return {path.relative_to(store): path.read_bytes() for path in store.rglob("*") if path.is_file()}


def log_commits(log, patch):
    begin_write = Artefact.begin_write

    def logged(self, name, *parts, **named):
        commit = begin_write(self, name, *parts, **named)

        def commit_and_log():
            commit()
            if ".hopstream-scratch" not in self.path.parts:
                with log.open("a") as file:
                    file.write(f"{self.path / name}\n")

        return commit_and_log

    patch.setattr(Artefact, "begin_write", logged)


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def disturbed_run(workdir, source, job, failure, operation, tiles):
    patch = pytest.MonkeyPatch()
    shrink(patch, **SIZES, tiles=tiles)
    log_commits(workdir.with_name("commits"), patch)
    break_at(operation, failure, FILE_OPERATIONS if failure is kill else ["fsync"], patch)
    try:
        hopstream.run(workdir=workdir, source=source, propagate=job, until="propagate", progress=False)
    except OSError as error:
        os._exit(error.errno)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("failure", [kill, fill_disk])
@pytest.mark.parametrize("job", JOBS)
def test_any_stop_ends_in_the_same_bits_and_no_finished_block_is_redone(tmp_path, source, job, failure):
    with small_blocks(**SIZES):
        propagate(tmp_path / "calm", source, **JOBS[job])
    workdir, chance, stopped_in = tmp_path / "stormy", random.Random(0), set()
    log, reach, logged = tmp_path / "commits", 0, 0
    log.touch()
    stride = 20 if failure is kill else 10  # a full disk counts only syncs, of which a short stage has few
    for _ in range(400):
        # A step that commits nothing, such as publishing, is given longer and longer.
        reach, logged = stride if log.stat().st_size > logged else reach + stride, log.stat().st_size
        how = (failure, chance.randint(1, reach), chance.choice(TILES))
        child = multiprocessing.get_context("fork").Process(
            target=disturbed_run, args=(workdir, source, JOBS[job], *how)
        )
        child.start()
        child.join()
        if child.exitcode == 0:
            break
        assert child.exitcode == (-signal.SIGKILL if failure is kill else errno.ENOSPC)
        stopped_in.add(Workdir(workdir).state().get("running"))
        assert not (workdir / "hops.zarr").exists() or contents(workdir) == contents(tmp_path / "calm")
    assert contents(workdir) == contents(tmp_path / "calm")
    assert stopped_in >= {"graph", "features", "hop 1", "hop 2"}
    commits = Counter(log.read_text().splitlines())
    assert [block for block, count in commits.items() if count > 1] == []


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_old_store_stays_until_the_new_one_is_whole(tmp_path, source):
    old = propagate(tmp_path / "run", source, hops=1, sigma=1)
    new = propagate(tmp_path / "calm", source, hops=1, sigma=2)

    def replace(operation):
        break_at(operation, kill, ["rename"], pytest.MonkeyPatch())
        propagate(tmp_path / "run", source, hops=1, sigma=2)

    for operation in itertools.count(1):
        propagate(tmp_path / "run", source, hops=1, sigma=1)
        hopstream.clean(tmp_path / "run")
        child = multiprocessing.get_context("fork").Process(target=replace, args=(operation,))
        child.start()
        child.join()
        assert hopstream.verify(tmp_path / "run") == []
        found = read_hops(tmp_path / "run")
        assert same_bits(found, new) or (child.exitcode and same_bits(found, old))
        if child.exitcode == 0:
            break
    assert operation > 5


def test_a_write_that_fails_is_one_message_and_the_run_resumes(tmp_path, source):
    settings = [*arguments(source, workdir=tmp_path / "run"), "--until", "propagate"]
    expected = propagate(tmp_path / "calm", source)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    failed = command(
        "run", *settings, before=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (25_000, limits[1]))
    )
    assert failed.returncode == 1 and "Traceback" not in failed.stderr
    assert "Free some disk space" in failed.stderr and str(tmp_path / "run") in failed.stderr
    assert command("run", *settings).returncode == 0
    assert same_bits(read_hops(tmp_path / "run"), expected)


def delete(path):
    path.unlink()


def shorten(path):
    os.truncate(path, path.stat().st_size // 2)


def alter(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    path.write_bytes(data)


def rot(path):
    """A flipped bit that leaves the file's time alone."""
    status = path.stat()
    alter(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("harm", [delete, shorten, alter, rot])
@pytest.mark.parametrize("victim", ["hops.zarr/hop_1/c/2/0", "hops.zarr/labels/c/0", "graph/*/columns/1"])
def test_damage_is_named_and_only_it_is_redone(tmp_path, source, harm, victim):
    workdir = tmp_path / "run"
    with small_blocks(**SIZES):
        propagate(workdir, source)
        whole, before = contents(workdir), file_identities(workdir / "hops.zarr", "[0-9]*")
        harm(path := next(workdir.glob(victim)))
        assert hopstream.verify(workdir) == [path]
        assert hopstream.status(workdir)["damaged"] == [str(path)]
        propagate(workdir, source)
    assert contents(workdir) == whole and hopstream.verify(workdir) == []
    after = file_identities(workdir / "hops.zarr", "[0-9]*")
    assert {after[key] for key in after.keys() - before.keys()} <= {path}


@pytest.mark.parametrize("keep", ["all", "splits"])
@pytest.mark.parametrize("harm", [delete, rot])
def test_a_run_that_meets_damage_names_it_and_recovers(tmp_path, source, caplog, harm, keep):
    with small_blocks(**SIZES):
        expected = propagate(tmp_path / "calm", source, hops=4, keep=keep)
        propagate(tmp_path / "run", source, hops=3, keep=keep)
        harm(
            path := next(
                (tmp_path / "run").glob("hops.zarr/hop_3/c/1/0" if keep == "all" else "cache/hop-*/c/1/0")
            )
        )
        assert same_bits(propagate(tmp_path / "run", source, hops=4, keep=keep), expected)
    assert str(path) in caplog.text


def empty(path):
    """Valid JSON, without what was in it."""
    path.write_text("{}")


@pytest.mark.parametrize("victim", ["zarr.json", "split/zarr.json", "hop_1/zarr.json", "hop_1/manifest.json"])
@pytest.mark.parametrize("harm", [delete, shorten, empty])
def test_lost_metadata_is_named_and_restored(tmp_path, source, harm, victim):
    propagate(tmp_path / "run", source)
    whole = contents(tmp_path / "run")
    harm(path := tmp_path / "run/hops.zarr" / victim)
    assert hopstream.verify(tmp_path / "run") == [path]
    propagate(tmp_path / "run", source)
    assert contents(tmp_path / "run") == whole


@pytest.mark.parametrize(
    ("victim", "harm"),
    [
        ("cache/sigma-*/manifest.json", shorten),
        ("graph/*/manifest.json", empty),
        ("cache/row-scales-*/c/0/0", rot),
        ("hops.zarr/hop_2/c/0/0", rot),
    ],
)
def test_one_run_clears_what_verify_found_even_if_it_needs_none_of_it(tmp_path, source, harm, victim):
    workdir = tmp_path / "run"
    expected = propagate(workdir, source, hops=2)
    harm(path := next(workdir.glob(victim)))
    assert hopstream.verify(workdir) == [path]
    assert hopstream.status(workdir)["damaged"] == [str(path)]
    propagate(workdir, source, hops=1)
    assert hopstream.verify(workdir) == []
    assert same_bits(propagate(workdir, source, hops=2), expected)


@pytest.mark.parametrize("state", ['{"name": "mine"}', "[1]", '{"form', '{"format": 99}'])
def test_an_unreadable_workdir_is_refused_and_left_as_it_is(tmp_path, source, state):
    (tmp_path / "workdir.json").write_text(state)
    (tmp_path / "scratch").mkdir()
    with pytest.raises(hopstream.InputError, match=r"set workdir to another folder|Upgrade"):
        propagate(tmp_path, source)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["scratch", "workdir.json"]


def test_a_damaged_copy_is_refused_by_the_trainer_and_the_views(tmp_path, source):
    propagate(tmp_path / "run", source)
    copy = (tmp_path / "run/hops.zarr").rename(tmp_path / "copy.zarr")
    delete(copy / "hop_3/c/0/0")
    assert np.isnan(zarr.open_array(copy / "hop_3")[:]).all()
    assert "hop_3/c/0/0 is missing" in command("verify", copy).stderr
    for use in (
        lambda: hopstream.train(copy, workdir=tmp_path / "models"),
        lambda: hopstream.open_hop(copy, 3),
    ):
        with pytest.raises(hopstream.HopstreamError, match="hop_3/c/0/0"):
            use()
