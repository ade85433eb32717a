"""An array file gives the values that were saved, and those that it holds now."""

import base64
import os

import numpy as np
import pytest
import zarr

from hopstream.stages.sources.join import revisions
from hopstream.storage.errors import InputError
from support.user_files import load, saved, write

PAIRS = np.array([(0, 1), (1, 2), (2, 3)])
VALUES = np.array([[1, 2], [3, -99], [5, 6], [7, 8]])


@pytest.fixture
def edges(tmp_path):
    return saved(tmp_path / "edges.npy", PAIRS)


def zarr_file(path, values, **options):
    zarr.create_array(path, data=values, overwrite=True, **options)
    return path


@pytest.mark.parametrize("packing", [{"scale_factor": 0.01}, {"add_offset": 273}])
def test_a_packed_zarr_array_is_refused(tmp_path, edges, packing):
    with pytest.raises(InputError, match="packed with scale_factor or add_offset"):
        load(tmp_path, edges=edges, features=zarr_file(tmp_path / "x.zarr", VALUES, attributes=packing))


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (np.int16, {"attributes": {"_FillValue": -99}}),
        (np.float32, {"attributes": {"missing_value": -99.0}}),
        (np.float32, {"attributes": {"_FillValue": base64.b64encode(np.float64(-99).tobytes()).decode()}}),
        (np.int16, {"attributes": {"_ARRAY_DIMENSIONS": ["node", "x"]}, "fill_value": -99, "zarr_format": 2}),
    ],
)
def test_xarrays_mark_of_a_missing_feature_is_an_empty_cell(tmp_path, edges, dtype, options):
    path = zarr_file(tmp_path / "x.zarr", VALUES.astype(dtype), **options)
    assert np.isnan(load(tmp_path, edges=edges, features=path).features[1][1])
    filled = load(tmp_path, edges=edges, features={"path": path, "empty": "zero"})
    assert filled.features == VALUES.clip(0).tolist()


def test_a_missing_label_is_unknown_and_a_missing_end_is_refused(tmp_path):
    def marked(name, values):
        return zarr_file(tmp_path / name, np.array(values, np.uint8), attributes={"_FillValue": 255})

    labels = marked("y.zarr", [0, 255, 1, 0])
    graph = load(tmp_path, edges=marked("e.zarr", PAIRS), labels=labels, random_features=1)
    assert len(graph.edges) == 3
    np.testing.assert_equal(list(graph.labels.values()), [0, np.nan, 1, 0])
    with pytest.raises(InputError, match="missing values, marked 255"):
        load(tmp_path, edges=marked("e.zarr", [*PAIRS, (3, 255)]), random_features=1)


def test_an_absent_chunk_gets_a_warning(tmp_path, edges, caplog):
    path = zarr_file(tmp_path / "x.zarr", VALUES, chunks=(2, 2))
    load(tmp_path, edges=edges, features=path)
    assert not caplog.text
    (path / "c/1/0").unlink()
    load(tmp_path, edges=edges, features=path)
    assert "lacks 1 of its chunks" in caplog.text


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_consolidated_group_is_a_group(tmp_path, edges):
    path = tmp_path / "graph.zarr"
    zarr.create_group(path).create_array("x", data=VALUES)
    zarr.consolidate_metadata(path)
    assert load(tmp_path, edges=edges, features=path).features == VALUES.tolist()


def matrix_market(tmp_path, field, value):
    text = f"%%MatrixMarket matrix coordinate {field} general\n% made by hand\n3 3 2\n\n1 2 {value}"
    return write(tmp_path / "a.mtx", text + ("\r\n2 3\n" if field == "pattern" else "\r\n 2\t3 1"))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("real", "1.5D+02"),
        ("real", "1,5"),
        ("real", "1 500"),
        ("integer", "0.5"),
        ("integer", "1e3"),
        ("pattern", "2"),
    ],
)
def test_what_follows_a_matrix_market_number_is_refused(tmp_path, field, value):
    with pytest.raises(InputError, match=rf"line 5 has .*no entry.*\({field}\)"):
        load(tmp_path, edges=matrix_market(tmp_path, field, value), random_features=1)


@pytest.mark.parametrize(
    ("field", "value"), [("real", "1.5E+02"), ("real", ".5"), ("real", "2."), ("integer", "2.0")]
)
def test_matrix_market_numbers_are_read(tmp_path, field, value):
    graph = load(tmp_path, edges=matrix_market(tmp_path, field, value), random_features=1)
    assert graph.edges == [(0, 1, float(value)), (1, 2, 1)]


def test_an_edit_that_keeps_size_and_time_is_noticed_wherever_it_is(tmp_path, edges, monkeypatch):
    monkeypatch.setattr(revisions, "SAMPLE_PIECES", 2)
    monkeypatch.setattr(revisions, "PIECE_BYTES", 4)
    read, digest = [], revisions.file_digest
    monkeypatch.setattr(revisions, "file_digest", lambda file: read.append(file) or digest(file))

    def opened(value=None):
        if value is not None:
            os.utime(write(tmp_path / "x.csv", f"id,x\n0,1\n1,{value}\n2,3\n3,4\n"), (1, 1))
        graph = load(tmp_path, edges=edges, features=tmp_path / "x.csv")
        return graph.features[1], graph.data.features.identity

    first = opened(2)
    read.clear()
    assert opened() == first and not read
    assert opened(2) == first and read == [tmp_path / "x.csv"]
    for value in (5, 6):
        features, identity = opened(value)
        assert features == [value] and identity != first[1]
