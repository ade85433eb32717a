import os

import numpy as np
import pytest
import scipy.sparse

from hopstream.storage.artefact import spot_reads
from hopstream.storage.errors import DamageError
from hopstream.storage.rows import RowArray
from hopstream.training.data.matrices import MemoryMatrix, places_in
from hopstream.training.explaining.shares import among_terms, through


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_effects_go_through_a_matrix_as_through_its_terms(form):
    random = np.random.default_rng(0)
    effects, slopes, shifts, matrix = (random.normal(size=size) for size in (4, 4, 9, (9, 4)))
    found, _ = through(effects, slopes, shifts, form(matrix))
    assert found == pytest.approx(
        among_terms(effects, slopes, shifts[:, None] * matrix).sum(axis=1), abs=1e-4
    )
    assert found.sum() == pytest.approx(effects.sum(), abs=1e-4)


def test_terms_that_cancel_get_bounded_shares():
    assert among_terms(np.ones(1), np.zeros(1), np.array([[1e6], [-1e6]])).ravel() == pytest.approx(
        [0.5, 0.5]
    )


@pytest.mark.parametrize("count", [0, 1, 2, 7])
def test_bisecting_finds_each_value_or_none(count):
    held, wanted = 2 * np.arange(count) + 1, np.arange(2 * count + 2)[::-1]
    expected = [list(held).index(each) if each in held else -1 for each in wanted]
    assert places_in(MemoryMatrix("held", held), wanted).tolist() == expected


def test_a_spot_read_still_checks_a_block_that_was_written_to(tmp_path):
    array = RowArray.create(tmp_path / "array", (1 << 19,), np.int32)
    array.fill([np.arange(1 << 19)])
    array.seal()
    block, later = array.path / "c/0", (array.path / "manifest.json").stat().st_mtime_ns + 10**9
    block.write_bytes(bytes(4 << 19))
    os.utime(block, ns=(later, later))
    with spot_reads(), pytest.raises(DamageError):
        RowArray(array.path).read_rows(5, 6)
