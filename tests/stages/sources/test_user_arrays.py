import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import zarr

from hopstream.stages.file_settings import FileSettings
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.formats.arrays import npz as archives
from hopstream.stages.sources.formats.arrays.matrices import open_matrix
from hopstream.stages.sources.store_targets import store_ids, targets_for_store
from hopstream.storage.errors import InputError
from hopstream.storage.workdir import Workdir
from support.user_files import RUNTIME, load, write

PAIRS = [(0, 1), (1, 2), (3, 0), (2, 2)]


@pytest.fixture
def save(tmp_path):
    def save(name, values):
        np.save(tmp_path / name, values)
        return tmp_path / f"{name}.npy"

    return save


@pytest.mark.parametrize(("dtype", "order"), [("u1", "C"), (">i4", "F"), ("u8", "F")])
@pytest.mark.parametrize("by_column", [False, True])
def test_edge_layouts(tmp_path, save, dtype, order, by_column):
    pairs = np.array(PAIRS, dtype)
    edges = save("edges", np.asarray(pairs.T if by_column else pairs, order=order))
    assert load(tmp_path, edges=edges, features=save("x", np.eye(4))).edges == PAIRS


def test_every_matrix_form_gives_the_same_rows(tmp_path, save, monkeypatch):
    monkeypatch.setattr(archives, "ENTRIES_AT_ONCE", 4)
    random = np.random.default_rng(0)
    x = (random.random((23, 5)) * (random.random((23, 5)) < 0.3)).astype(np.float32)
    np.savez_compressed(tmp_path / "x.npz", c=x, f=np.asfortranarray(x))
    scipy.sparse.save_npz(tmp_path / "sparse.npz", scipy.sparse.csr_array(x))
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(5, 2))
    x.tofile(tmp_path / "x.bin")
    forms = [{"path": tmp_path / "x.npz", "key": key} for key in "cf"]
    forms += [{"path": path} for path in (save("x", x), tmp_path / "sparse.npz", tmp_path / "x.zarr")]
    for form in [*forms, {"path": tmp_path / "x.bin", "shape": x.shape, "dtype": "float32"}]:
        batches = list(open_matrix(FileSettings(**form)).batches(6, 7))
        assert [len(batch) for batch in batches] == [7, 7, 3]
        np.testing.assert_array_equal(np.concatenate(batches), x[6:])


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_adjacency_values_are_weights_and_zeros_no_edges(tmp_path, layout):
    matrix = scipy.sparse.coo_matrix(([2.0, 0.0, 0.5], ([0, 1, 2], [1, 2, 0])), shape=(5, 5))
    scipy.sparse.save_npz(tmp_path / "a.npz", matrix.asformat(layout))
    graph = load(tmp_path, edges=tmp_path / "a.npz", random_features=2)
    assert (len(graph.ids), sorted(graph.edges)) == (5, [(0, 1, 2.0), (2, 0, 0.5)])


def test_arrays_follow_the_id_file(tmp_path, save):
    graph = load(
        tmp_path,
        edges={"path": save("e", [[9, 5], [5, 7], [7, 9]]), "weight_file": save("w", [1.0, 2.0, 3.0])},
        features={"path": save("x", [[90.0], [50.0], [70.0]]), "id_file": save("ids", [9, 5, 7])},
        labels=save("y", ["b", "a", ""]),
        splits={"train": save("t", [True, False, False]), "valid": save("v", [5])},
    )
    assert (graph.ids, graph.features) == ([5, 7, 9], [[50], [70], [90]])
    assert graph.edges == [(9, 5, 1), (5, 7, 2), (7, 9, 3)]
    assert (graph.labels, graph.splits) == ({9: "b", 5: "a"}, {"train": [9], "valid": [5]})


def test_bad_arrays_are_refused(tmp_path, save):
    good = {"edges": save("e", PAIRS), "features": save("x", np.eye(4))}
    for change, message in [
        ({"labels": save("y", [0, 1])}, "has 2 rows, but .* has 4"),
        ({"edges": save("floats", np.ones((4, 2)))}, "as integers"),
        ({"edges": save("triples", np.ones((4, 3), int))}, r"\(E, 2\) or \(2, E\)"),
        ({"features": save("objects", np.array([{}] * 4))}, "Python objects"),
        ({"features": None}, "source.random_features"),
    ]:
        with pytest.raises(InputError, match=message):
            load(tmp_path, **good | change)


def test_arrays_and_reruns_load_no_table_library(tmp_path, save):
    table = {"edges": str(write(tmp_path / "e.csv", "a,b\n0,1\n")), "features": str(save("x", np.eye(4)))}
    load(tmp_path, **table)
    arrays = table | {"edges": str(save("e", PAIRS)), "labels": str(save("y", list("abab")))}
    program = f"""
import pathlib, sys
from hopstream.stages.sources.source import FileSource, Runtime, SourceSettings
from hopstream.storage.workdir import Workdir
for settings in {[table, arrays]!r}:
    FileSource(SourceSettings(**settings)).open(Workdir(pathlib.Path("work")), Runtime(1 << 30))
print(sorted({{"pyarrow", "zarr", "duckdb", "torch"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "[]\n"


def test_a_label_that_a_store_lacks_is_not_offered_added_nodes(tmp_path):
    labels = write(tmp_path / "y.csv", "id,label\na,cat\nz,dog\n")
    workdir = Workdir(tmp_path / "work")
    with (
        Workdir.locked(workdir.path),
        pytest.raises(InputError, match=r"not in the store.*drop \(the rows\)\.$"),
    ):
        targets_for_store(
            SourceSettings(labels=labels), store_ids(2, np.array(["a", "b"]).take), [], workdir, RUNTIME
        )


def test_targets_for_a_store(tmp_path, save):
    labels = write(tmp_path / "y.csv", "id,label\nc,dog\na,cat\n")
    splits = {"train": save("t", ["a"]), "valid": save("v", [False, False, True])}
    workdir, settings = Workdir(tmp_path / "work"), SourceSettings(labels=labels, splits=splits)
    with Workdir.locked(workdir.path):
        classes, rows, names = targets_for_store(
            settings, store_ids(3, np.array(["b", "a", "c"]).take), [], workdir, RUNTIME
        )
    assert (classes.tolist(), names) == ([-1, 0, 1], ["cat", "dog"])
    assert {name: found.tolist() for name, found in rows.items()} == {"train": [1], "valid": [2]}
