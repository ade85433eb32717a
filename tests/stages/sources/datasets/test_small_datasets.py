import collections
import io
import pickle
import shutil

import numpy as np
import pytest
import scipy.sparse

from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.datasets import small
from hopstream.stages.sources.datasets.catalogue import named_source
from hopstream.stages.sources.datasets.pickles import load_pickle
from hopstream.stages.sources.datasets.ppnp import draw_splits
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from support.http_server import serving

RUNTIME = Runtime(1 << 30)


@pytest.fixture(autouse=True)
def no_default_address(monkeypatch):
    download = small.download

    def on_loopback(url, *arguments):
        assert url.startswith("http://127.0.0.1:")
        download(url, *arguments)

    monkeypatch.setattr(small, "download", on_loopback)


def source(name, root, **settings):
    return named_source(SourceSettings(dataset=name, root=root, **settings))


def whole(rows):
    return next(rows.batches(0, rows.shape[0]))


def planetoid_files(name="cora"):
    """Seven nodes. Row i of tx belongs to node test.index[i], and node 5 has no row at all."""
    features, labels = scipy.sparse.csr_matrix(np.diag([1.0, 2, 3, 4, 7, 5])), np.eye(3)[[0, 1, 2, 0, 1, 2]]
    graph = collections.defaultdict(list, {0: [1, 1], 1: [0], 5: [6], 6: [5]})
    parts = {"allx": features[:4], "tx": features[4:], "y": labels[:2], "ally": labels[:4], "ty": labels[4:]}
    files = {
        f"ind.{name}.{part}": pickle.dumps(value, 2) for part, value in (parts | {"graph": graph}).items()
    }
    return files | {f"ind.{name}.test.index": b"6\n4\n"}


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, contents in files.items():
        (folder / name).write_bytes(contents)


@pytest.mark.parametrize("folder", [".", "planetoid", "Cora/raw", "Planetoid/Cora/raw"])
def test_planetoid_puts_test_rows_at_their_nodes(tmp_path, folder):
    write(tmp_path / folder, planetoid_files())
    dataset = source("Cora", tmp_path).open(None, RUNTIME)
    assert whole(dataset.features).sum(axis=1).tolist() == [1, 2, 3, 4, 5, 0, 7]
    assert whole(dataset.labels).tolist() == [0, 1, 2, 0, 2, -1, 1]
    assert [whole(nodes).tolist() for nodes in dataset.splits.values()] == [[0, 1], [2, 3], [4, 6]]
    assert dataset.edges.count == 5


def test_planetoid_downloads_only_what_is_missing(tmp_path):
    files = planetoid_files()
    write(tmp_path, {"ind.cora.allx": files["ind.cora.allx"]})
    with serving(files, faults=["drop"]) as site:
        cora = source("cora", tmp_path, url=site.url)
        assert cora.peek(None) is None and not cora.sizes().exact
        assert cora.open(None, RUNTIME).nodes == cora.sizes().nodes == 7
    assert site.starts.count(0) == 6
    assert {path.name for path in tmp_path.iterdir()} == set(files)


@pytest.mark.parametrize("served", [{}, {"ind.cora.tx": b"<html>Sign in</html>"}])
def test_a_file_that_cannot_be_had_is_named(tmp_path, served):
    write(tmp_path, planetoid_files())
    (tmp_path / "ind.cora.tx").unlink()
    with serving(served) as site, pytest.raises(InputError, match=r"needs .*ind\.cora\.tx, which is missing"):
        source("cora", tmp_path, url=site.url).open(None, RUNTIME)
    assert len(list(tmp_path.iterdir())) == 6


@pytest.mark.parametrize(
    ("part", "contents"),
    [("tx", b""), ("graph", pickle.dumps([1])), ("test.index", b"6\n"), ("test.index", b"6\n1\n")],
)
def test_a_damaged_planetoid_file_is_named(tmp_path, part, contents):
    write(tmp_path, planetoid_files() | {f"ind.cora.{part}": contents})
    with pytest.raises(InputError, match=part):
        source("cora", tmp_path).sizes()


def test_a_pickle_cannot_call_anything(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    with pytest.raises(InputError, match="not allowed"):
        load_pickle(io.BytesIO(pickle.dumps(Touch())), "file")
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickled_arrays_keep_their_order_and_type(protocol):
    for values in (np.arange(6, dtype=">i4").reshape(2, 3), np.asfortranarray(np.eye(3, 2) + np.arange(2))):
        np.testing.assert_array_equal(load_pickle(io.BytesIO(pickle.dumps(values, protocol)), "file"), values)


def test_a_matrix_that_points_outside_itself_is_refused():
    matrix = scipy.sparse.csr_matrix(np.eye(3))
    matrix.indices[1] = 99
    with pytest.raises(InputError, match="not a readable pickle"):
        load_pickle(io.BytesIO(pickle.dumps(matrix)), "file")


def test_wrong_names_and_folds_are_explained(tmp_path):
    with pytest.raises(InputError, match="Did you mean ogbn-papers100M"):
        source("ogbn-paper100m", tmp_path)
    with pytest.raises(InputError, match="from 0 to 9"):
        source("texas", tmp_path, fold=10)


@pytest.mark.parametrize(
    ("name", "folder", "undirected", "splits"),
    [
        ("cora", "planetoid", 5_278, [140, 500, 1_000]),
        ("citeseer", "planetoid", 4_552, [120, 500, 1_000]),
        ("texas", "geom-gcn/texas", 279, [87, 59, 37]),
        ("wisconsin", "geom-gcn", 450, [120, 80, 51]),
        ("cornell", "geom-gcn/cornell", 277, [87, 59, 37]),
        ("cornell-2020", "geom-gcn/cornell-2020", 277, [87, 59, 37]),
        ("film", "geom-gcn/film", 26_659, [3_648, 2_432, 1_520]),
        ("cora-ml", "ppnp", 7_981, [140, 500, 1_310]),
        ("citeseer-ppnp", "ppnp", 3_668, [120, 500, 610]),
        ("ms-academic", "graphdata", 81_894, [300, 500, 13_333]),
    ],
)
def test_real_graphs_have_their_published_counts(real_data, tmp_path, name, folder, undirected, splits):
    present = source(name, real_data)
    dataset, found, published = present.peek(None), present.sizes(), source(name, tmp_path).sizes()
    for field in ("nodes", "edges", "width", "classes"):
        assert getattr(found, field) == getattr(published, field)
    sources, targets, _ = next(dataset.edges.batches(0, found.edges))
    assert (
        len({frozenset(pair) for pair in zip(sources, targets, strict=True) if pair[0] != pair[1]})
        == undirected
    )
    members = np.concatenate([whole(nodes) for nodes in dataset.splits.values()])
    assert [nodes.shape[0] for nodes in dataset.splits.values()] == splits
    assert len(set(members)) == len(members) and whole(dataset.labels)[members].min() >= 0
    assert source(name, real_data / folder).peek(None).features.identity == dataset.features.identity


def test_one_graphs_folder_is_not_taken_for_anothers(real_data, tmp_path):
    shutil.copytree(real_data / "geom-gcn/cornell", tmp_path / "cornell")
    assert source("cornell-2020", tmp_path / "cornell").peek(None) is None
    assert source("texas", tmp_path / "cornell").peek(None) is None


@pytest.mark.parametrize(("name", "fold"), [("film", 9), ("cora-ml", 19)])
def test_a_fold_changes_only_the_splits(real_data, name, fold):
    first, last = (source(name, real_data, fold=number).peek(None) for number in (0, fold))
    assert (first.edges.identity, first.features.identity) == (last.edges.identity, last.features.identity)
    assert first.splits["train"].identity != last.splits["train"].identity


def test_the_largest_component_keeps_its_original_ids(real_data):
    dataset = source("cora-ml", real_data).peek(None)
    with np.load(real_data / "ppnp/cora_ml.npz") as arrays:
        np.testing.assert_array_equal(whole(dataset.labels), arrays["labels"][whole(dataset.node_ids)])


def test_film_features_are_zero_or_one(real_data):
    assert np.unique(whole(source("film", real_data).peek(None).features)).tolist() == [0, 1]


def test_ppnp_splits_equal_the_protocols_draws_without_replacement():
    labels = np.random.default_rng(0).integers(3, size=2000)
    known = np.random.RandomState(4143496719).choice(2000, 1500, replace=False)
    draw = np.random.RandomState(5).choice
    train = [node for label in range(3) for node in draw(known[labels[known] == label], 20, replace=False)]
    valid = draw([node for node in known if node not in train], 500, replace=False)
    splits = draw_splits(labels, 1500, 5)
    assert [set(nodes) for nodes in splits.values()] == [
        set(train),
        set(valid),
        set(range(2000)) - set(known),
    ]
