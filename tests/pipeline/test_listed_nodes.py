"""Finding the rows of a few ids in a large store."""

import numpy as np
import pytest

from hopstream.scoring.nodes import rows_of
from hopstream.stages.sources.listed import Listed
from hopstream.storage.errors import InputError
from hopstream.training.data.matrices import MemoryMatrix
from hopstream.training.data.store import Store

IDS = 3 * np.arange(300_000)


def rows(ids, *wanted):
    store = Store("store", [MemoryMatrix("hop", ids[:, None])], node_ids=MemoryMatrix("ids", ids))
    return rows_of(store, Listed("nodes", {"node_id": np.array(wanted, "T")})).tolist()


def test_ordered_ids_are_found_without_a_pass(monkeypatch):
    monkeypatch.delattr(Store, "id_batches")
    assert rows(IDS, "899997", "0", "899997") == [299_999, 0, 299_999]


def test_other_ids_are_found_or_refused_all_the_same():
    assert rows(IDS[::-1], "3") == [299_998]
    for unknown in ("4", "03", "n3", "900000"):
        with pytest.raises(InputError, match="not in the graph"):
            rows(IDS, unknown)
