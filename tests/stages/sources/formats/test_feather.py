import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest

from hopstream.stages.file_settings import FileSettings
from hopstream.stages.sources.formats.tables import arrow_table, feather
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.storage.errors import InputError
from support.user_files import load, write

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ff]eather")

EDGES = [(10, 20), (20, 30), (40, 10)]
TABLES = {
    "edges": pa.table({"dst": [20, 30, 10], "src": [10, 20, 40]}),
    "features": pa.table({"a": [3.5, 1.5, 4.5, 2.5], "id": [30, 10, 40, 20]}),
    "labels": pa.table({"id": [10, 20, 30], "label": pa.array(["cat", "dog", "cat"]).dictionary_encode()}),
}


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_batch(table.to_batches()[0].slice(0, 0))
        writer.write_table(table, 2)


WRITERS = {
    "v1.feather": lambda table, path: pa.feather.write_feather(table, path, version=1),
    "lz4.feather": lambda table, path: pa.feather.write_feather(table, path, chunksize=2),
    "zstd.ftr": lambda table, path: pa.feather.write_feather(table, path, compression="zstd"),
    "file.arrow": lambda table, path: pa.feather.write_feather(table, path, compression="uncompressed"),
    "stream.arrow": write_stream,
}


def saved(folder, form, tables=TABLES):
    for role, table in tables.items():
        WRITERS[form](table, str(folder / f"{role}-{form}"))
    return {role: folder / f"{role}-{form}" for role in tables}


@pytest.mark.parametrize("form", WRITERS)
def test_every_layout_gives_the_same_graph(tmp_path, form, monkeypatch):
    monkeypatch.setattr(arrow_table, "BATCH_CELLS", 4)
    found = load(tmp_path, **saved(tmp_path, form))
    assert (found.edges, found.features) == (EDGES, [[1.5], [2.5], [3.5], [4.5]])
    assert found.labels == {10: "cat", 20: "dog", 30: "cat"}


@pytest.mark.parametrize("form", WRITERS)
def test_a_truncated_file_is_refused(tmp_path, form):
    path = saved(tmp_path, form)["edges"]
    write(path, path.read_bytes()[:-8])
    with pytest.raises(InputError, match="not a readable Feather or Arrow file"):
        load(tmp_path, edges=path, random_features=1)


@pytest.mark.parametrize("index", [pd.RangeIndex(40, 0, -10), pd.Index([40, 30, 20, 10], name="customer")])
def test_the_index_of_a_frame_holds_the_ids(tmp_path, index):
    pd.DataFrame({"a": [4.5, 3.5, 2.5, 1.5]}, index).to_feather(tmp_path / "x.feather", chunksize=3)
    found = load(tmp_path, edges=saved(tmp_path, "file.arrow")["edges"], features=tmp_path / "x.feather")
    assert (found.ids, found.features) == ([10, 20, 30, 40], [[1.5], [2.5], [3.5], [4.5]])


def test_text_as_polars_saves_it(tmp_path):
    ends = {
        "src": pa.array(["ann", "bob"], pa.string_view()),
        "dst": pa.array(["bob", "cy"], pa.string_view()),
    }
    files = saved(tmp_path, "file.arrow", {"edges": pa.table(ends)})
    assert load(tmp_path, **files, random_features=1).edges == [("ann", "bob"), ("bob", "cy")]


def test_the_memory_is_that_of_the_unpacked_batches(tmp_path, monkeypatch):
    zeros, path = pa.table({"a": np.zeros(100_000)}), tmp_path / "x.feather"
    pa.feather.write_feather(zeros, path, chunksize=10_000)
    assert path.stat().st_size < 80_000 * 2 <= Table(FileSettings(path=path), "x").reader_memory < 800_000
    monkeypatch.setattr(feather, "MAX_STORED_BATCH", 100)
    with pytest.raises(InputError, match=r"the limit is 100 B\. Save it as Parquet"):
        Table(FileSettings(path=path), "x")
