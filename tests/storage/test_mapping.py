"""Chunks that are mapped from the page cache."""

import errno
import os
import resource
from pathlib import Path

import numpy as np
import pytest

from hopstream.storage.errors import DamageError
from hopstream.storage.machine import pages
from hopstream.storage.machine.runtime import MIB, resident_bytes
from hopstream.storage.rows import RowArray

VALUES = np.arange(5_000_000, dtype=np.float32).reshape(-1, 100)


@pytest.fixture
def array(tmp_path):
    written = RowArray.create(tmp_path / "hop", VALUES.shape, VALUES.dtype)
    written.fill([VALUES])
    written.seal()
    return RowArray(written.path)


def test_mapped_chunks_hold_the_rows_and_cannot_be_written(array):
    chunks = [array.map_chunk(chunk) for chunk in range(array.chunks)]
    assert len(chunks) == 2 and np.array_equal(np.concatenate(chunks), VALUES)
    assert not chunks[0].flags.writeable


def test_a_chunk_takes_memory_only_between_its_use_and_its_release(array):
    before = resident_bytes()
    mapped = array.map_chunk(0)
    pages.read_ahead(mapped)
    assert resident_bytes() < before + 4 * MIB
    total = mapped.sum()
    assert resident_bytes() > before + 8 * MIB
    pages.release(mapped)
    assert resident_bytes() < before + 4 * MIB
    assert mapped.sum() == total


def test_a_mapping_ends_with_its_last_view(array):
    def is_mapped():
        return str(array.path) in Path("/proc/self/maps").read_text()

    row = array.map_chunk(0)[7]
    assert is_mapped() and np.array_equal(row, VALUES[7])
    del row
    assert not is_mapped()


def test_a_changed_byte_is_noticed_even_after_an_earlier_check(array):
    array.map_chunk(1)
    path = array.path / array.chunk_name(1)
    with path.open("r+b") as file:
        file.seek(3 * MIB)
        file.write(b"?")
    os.utime(path, ns=(0, 0))
    with pytest.raises(DamageError, match="checksum"):
        array.map_chunk(1)


def test_pages_that_cannot_be_read_raise_an_error(array):
    mapped = array.map_chunk(0)
    os.truncate(array.path / array.chunk_name(0), MIB)
    with pytest.raises(OSError) as raised:
        pages.read_ahead(mapped)
    assert raised.value.errno == errno.EIO


def test_nothing_is_mapped_under_a_limit_on_address_space(array, monkeypatch):
    monkeypatch.setattr(pages, "begins_with_huge_page", lambda file: True)
    assert array.maps_in_huge_pages()
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (64 << 30, 64 << 30))
    assert not array.maps_in_huge_pages()


def test_small_chunks_are_not_in_huge_pages(tmp_path):
    small = RowArray.create(tmp_path / "hop", VALUES.shape, VALUES.dtype, height=4096)
    small.fill([VALUES[:4096]])
    assert not small.maps_in_huge_pages()
