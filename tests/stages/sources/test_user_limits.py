"""Limits, files that try to run code or to write elsewhere, and files that change while they are read."""

import io
import json
import os
import pickle
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import zarr

from hopstream.stages.dataset import MAX_NODES, MAX_WIDTH
from hopstream.stages.file_settings import FileSettings
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.datasets.catalogue import named_source
from hopstream.stages.sources.formats.arrays.matrices import open_matrix
from hopstream.stages.sources.formats.tables import text
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import MAX_CLASSES, class_indices
from hopstream.storage.workdir import Workdir
from hopstream.training.data.opening import open_store
from support.ogb_archive import generated_graph, members, write_archive
from support.user_files import RUNTIME, load, read_whole, write


@pytest.fixture
def edges(tmp_path):
    np.save(tmp_path / "edges.npy", [[0, 1], [1, 2], [2, 3]])
    return tmp_path / "edges.npy"


@pytest.mark.parametrize(
    ("shape", "message"), [((MAX_NODES + 1, 1), "1 to 4,294,967,295"), ((4, MAX_WIDTH + 1), "1 to 1,048,576")]
)
def test_too_large_a_matrix_is_refused_from_its_header(tmp_path, edges, shape, message):
    zarr.create_array(tmp_path / "x.zarr", shape=shape, dtype="f2")
    with pytest.raises(InputError, match=message):
        load(tmp_path, edges=edges, features=tmp_path / "x.zarr")


def test_limits_of_other_forms(tmp_path, edges):
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.coo_array((MAX_NODES + 1,) * 2))
    names = np.arange(MAX_CLASSES + 1).astype(str)
    np.save(tmp_path / "y.npy", np.char.add("class ", names))
    endless = '{"0": [' + "1," * text.MAX_LINE
    for settings, message in [
        ({"edges": tmp_path / "a.npz", "random_features": 1}, "4,294,967,295"),
        ({"labels": tmp_path / "y.npy", "random_features": 1}, "limit of 100,000 classes"),
        ({"features": write(tmp_path / "wide.json", f'{{"0": [{MAX_WIDTH}]}}')}, "limit is 1,048,576"),
        ({"features": write(tmp_path / "deep.json", '{"0": ' + "[" * 100_000)}, "cannot read its first node"),
        ({"features": write(tmp_path / "long.json", endless)}, "cannot read its first node"),
    ]:
        with pytest.raises(InputError, match=message):
            load(tmp_path, **{"edges": edges} | settings)


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u8", "f2"])
def test_class_numbers_of_any_type(dtype):
    assert class_indices(np.array([1, 0], dtype), "y").tolist() == [1, 0]


@pytest.mark.parametrize("label", [MAX_CLASSES, 2**64 - 1, -2, np.inf])
def test_class_numbers_out_of_range(label):
    with pytest.raises(InputError, match=r"row 7 .* 0 to 99,999"):
        class_indices(np.array([label]), "y", 7)


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_pickle_is_loaded(tmp_path, edges):
    marker = tmp_path / "ran"
    objects = np.array([MakesFolder(marker)] * 4)
    np.save(tmp_path / "x.npy", objects)
    np.savez(tmp_path / "x.npz", x=objects)
    for name in ("x.pkl", "x.pt", "disguised.npy"):
        write(tmp_path / name, pickle.dumps(objects))
    for name in ("x.npy", "x.npz", "x.pkl", "x.pt", "disguised.npy"):
        for role in ("edges", "features", "labels"):
            given = {"edges": edges, role: tmp_path / name}
            with pytest.raises(InputError, match=r"Python objects|not read|not a NumPy"):
                load(tmp_path, **given, random_features=None if role == "features" else 1)
    assert not marker.exists()


@pytest.mark.parametrize(("dtype", "message"), [(str, "pickled"), ("f4", "pickle")])
def test_no_zarr_codec_unpickles(tmp_path, edges, dtype, message):
    store, marker = tmp_path / "s.zarr", tmp_path / "ran"
    group = zarr.create_group(store, zarr_format=2)
    group.create_array("x", data=np.eye(4))
    group.create_array("y", shape=(4,), dtype=dtype)
    described = json.loads((store / "y/.zarray").read_text())
    write(store / "y/.zarray", json.dumps(described | {"compressor": {"id": "pickle"}}))
    write(store / "y/0", pickle.dumps(MakesFolder(marker)))
    with pytest.raises(InputError, match=message):
        load(tmp_path, edges=edges, random_features=1, labels={"path": store, "key": "y"})
    with pytest.raises(InputError, match=message):
        open_store(store).labels.take(np.arange(1))
    assert not marker.exists()


def test_names_in_archives_never_become_paths(tmp_path, edges):
    folder, graph = tmp_path / "a/b/c", generated_graph()
    strays = ["../../stray", f"{tmp_path}/stray"]
    write_archive(folder, members(graph) | dict.fromkeys(strays, b"stray"))
    source, workdir = named_source(SourceSettings(dataset="papers100M", root=folder)), Workdir(folder / "ogb")
    with Workdir.locked(workdir.path):
        assert np.array_equal(read_whole(source.open(workdir, RUNTIME).features), graph.features)
    by_column = io.BytesIO()
    np.save(by_column, np.eye(4, 2, order="F"))  # the one kind of member that is unpacked
    for stray in strays:
        with zipfile.ZipFile(folder / "x.npz", "w") as archive:
            archive.writestr(f"{stray}.npy", by_column.getvalue())
        assert load(folder, edges=edges, features=folder / "x.npz").features == np.eye(4, 2).tolist()
    assert not list(tmp_path.rglob("stray*"))


def touch(path):
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**9))


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "sparse.npz", "x.zarr"])
def test_an_array_that_changes_while_it_is_read(tmp_path, name):
    values = np.ones((6, 2))
    np.save(tmp_path / "x.npy", values)
    np.savez(tmp_path / "x.npz", values)
    scipy.sparse.save_npz(tmp_path / "sparse.npz", scipy.sparse.csr_array(values))
    zarr.create_array(tmp_path / "x.zarr", data=values)
    batches = open_matrix(FileSettings(path=tmp_path / name)).batches(0, 2)
    next(batches)
    touch(tmp_path / name / "c/0/0" if name == "x.zarr" else tmp_path / name)
    with pytest.raises(InputError, match="changed while"):
        list(batches)


def test_a_table_that_changes_during_or_between_passes(tmp_path):
    path = tmp_path / "e.parquet"
    pq.write_table(pa.table({"src": [0], "dst": [1]}), path)
    table = Table(FileSettings(path=path), "source.edges")
    batches = table.batches([0, 1])
    next(batches)
    touch(path)
    for rest in (batches, table.batches([0, 1])):
        with pytest.raises(InputError, match="changed while"):
            list(rest)
