import errno
import json
import os

import numpy as np
import pytest
import zarr

from hopstream.storage.artefact import Artefact
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.machine import durable
from hopstream.storage.rows import TEXT, RowArray, chunk_height, rebatch
from support.jobs import small_blocks


def test_a_block_is_on_disk_before_its_name_and_its_name_before_its_record(tmp_path, monkeypatch):
    artefact, events, replace = Artefact(tmp_path), [], os.replace
    artefact.write("first", b"makes the folders")
    monkeypatch.setattr(os, "fsync", lambda file: events.append(("sync", os.fstat(file).st_ino)))
    monkeypatch.setattr(
        os, "replace", lambda old, new: events.append(("name", os.stat(old).st_ino)) or replace(old, new)
    )
    artefact.write("block", b"data")
    block, folder, record, records = (
        (tmp_path / name).stat().st_ino for name in ("block", ".", ".records/block.json", ".records")
    )
    assert events == [
        ("sync", block),
        ("name", block),
        ("sync", folder),
        ("sync", record),
        ("name", record),
        ("sync", records),
    ]


def test_a_file_without_a_record_is_not_progress(tmp_path):
    (tmp_path / "block").write_bytes(b"data")
    with pytest.raises(DamageError, match="never finished"):
        Artefact(tmp_path).read("block")


def test_a_partial_read_checks_the_whole_block(tmp_path):
    Artefact(tmp_path).write("block", np.arange(100_000))
    with (tmp_path / "block").open("r+b") as file:
        file.write(b"x")
    with pytest.raises(DamageError, match="checksum"):
        Artefact(tmp_path).read_into("block", np.empty(1, np.int64), offset=700_000)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="Upgrade hopstream"):
        Artefact(tmp_path)


def test_linking_copies_where_there_are_no_hard_links(tmp_path, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EPERM, "no links")

    monkeypatch.setattr(os, "link", refuse)
    (tmp_path / "old").write_bytes(b"data")
    durable.link_or_copy(tmp_path / "old", tmp_path / "new")
    assert (tmp_path / "new").read_bytes() == b"data"


@pytest.mark.parametrize(
    "values",
    [
        np.arange(700, dtype=np.float16).reshape(100, 7),
        np.arange(2**64 - 200, 2**64 - 1, dtype=np.uint64),
        np.array(["007", "7", "", "é,\n"], TEXT),
        np.empty(0, np.int64),
    ],
    ids=lambda values: str(values.dtype),
)
def test_row_arrays_are_plain_zarr(tmp_path, values):
    with small_blocks():
        array = RowArray.create(tmp_path, values.shape, values.dtype)
    array.fill(np.array_split(values, 3))
    array.seal()
    assert np.array_equal(zarr.open_array(tmp_path, mode="r")[:], values)
    rows = np.random.default_rng(0).permutation(len(values))
    assert np.array_equal(RowArray(tmp_path).take(rows), values[rows])


@pytest.mark.parametrize("row_bytes", [8, 64, 200, 256, 3072, 5732, 4 << 20])
def test_chunks_hold_8_to_16_mib(row_bytes):
    assert 8 << 20 <= chunk_height(10**9, row_bytes) * row_bytes <= 16 << 20


def test_rebatch():
    batches = rebatch(np.split(np.arange(11), [1, 1, 9]), 4)
    assert [batch.tolist() for batch in batches] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10]]


def test_a_cache_that_was_not_synced_is_discarded_after_a_restart(tmp_path, monkeypatch):
    synced, cache = [], tmp_path / "cache"
    with durable.disposable(cache, is_quick=True):
        monkeypatch.setattr("os.fsync", synced.append)
        durable.write_json(cache / "inside/a.json", 1)
        assert not synced
        durable.write_json(tmp_path / "cache.json", 1)
        assert synced
    durable.discard_if_unsafe(cache)
    assert (cache / "inside/a.json").exists()
    monkeypatch.setattr("psutil.boot_time", lambda: 0)
    durable.discard_if_unsafe(cache)
    assert not cache.exists()


def test_long_work_in_a_cache_that_was_once_quick_survives_a_restart(tmp_path, monkeypatch):
    for is_quick in (True, False):
        with durable.disposable(tmp_path, is_quick):
            durable.write_json(tmp_path / "a.json", 1)
    monkeypatch.setattr("psutil.boot_time", lambda: 0)
    durable.discard_if_unsafe(tmp_path)
    assert (tmp_path / "a.json").exists()


def test_a_cache_resumes_from_the_records_that_are_whole(tmp_path):
    with durable.disposable(tmp_path, is_quick=True):
        for name in ("first", "cut"):
            Artefact(tmp_path / "begun").write(name, b"data")
        records = tmp_path / "begun/.records.jsonl"
        records.write_bytes(records.read_bytes()[:-3])
        Artefact(tmp_path / "begun").write("last", b"data")
    Artefact(tmp_path / "begun").write("synced", b"data")
    artefact = Artefact(tmp_path / "begun")
    assert artefact.blocks.keys() == {"first", "last", "synced"}
    artefact.seal()
    artefact.reopen(without=["first"])
    assert Artefact(tmp_path / "begun").blocks.keys() == {"last", "synced"}
