"""Matrix Market, MATLAB, safetensors and SciPy's other sparse layouts."""

import json
from contextlib import suppress
from itertools import product

import numpy as np
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse

import hopstream
from hopstream.stages.file_settings import FileSettings
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.formats.arrays.matrices import open_matrix
from hopstream.stages.sources.source import FileSource
from hopstream.storage.errors import BudgetError, InputError
from support.user_files import load, write

PAIRS = np.array([[0, 1], [1, 2], [3, 0]])
EDGES = [(0, 1), (1, 2), (3, 0)]
LINKS = scipy.sparse.coo_array((np.ones(3), PAIRS.T), shape=(4, 4))
FEATURES = np.array([[1.5, 0, 0], [0, 0, -2], [0, 0, 0], [3, 0.25, 0]])


@pytest.fixture
def edges(tmp_path):
    np.save(tmp_path / "edges.npy", PAIRS)
    return tmp_path / "edges.npy"


@pytest.mark.parametrize("form", [scipy.sparse.coo_array, np.asarray])
def test_matrix_market_as_edges_and_features(tmp_path, form):
    scipy.io.mmwrite(tmp_path / "e.mtx", form(LINKS.toarray()))
    scipy.io.mmwrite(tmp_path / "x.mtx", form(FEATURES))
    found = load(tmp_path, edges=tmp_path / "e.mtx", features=tmp_path / "x.mtx")
    assert (found.edges, found.features) == (EDGES, FEATURES.tolist())


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ("pattern symmetric\n% by hand\n4 4 2\n2 1\n3 3\n", [(0, 1), (1, 0), (2, 2)]),
        ("integer general\r\n4 4 3\r\n1 2 5\r\n2 3 0\r\n3 1 1\r\n", [(0, 1, 5), (2, 0, 1)]),
        ("real symmetric\n4 4 1\n3 1 2.5e-1", [(0, 2, 0.25), (2, 0, 0.25)]),
    ],
)
def test_matrix_market_counts_from_one_and_keeps_lone_nodes(tmp_path, contents, expected):
    path = write(tmp_path / "e.mtx", f"%%MatrixMarket matrix coordinate {contents}")
    found = load(tmp_path, edges=path, random_features=1)
    assert (sorted(found.edges), found.ids) == (expected, [0, 1, 2, 3])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("pattern general\n3 3 3\n1 2\n2 3\n", "Truncated"),
        ("pattern general\n3 3 1\n1 2\n2 3\n", "[Ll]ine 4"),
        ("pattern general\n3 3 2\n1 2\n0 1\n", "[Ll]ine 4"),
        ("complex general\n3 3 1\n1 2 1 1\n", "square and real"),
    ],
)
def test_a_bad_matrix_market_file_is_refused(tmp_path, contents, message):
    path = write(tmp_path / "e.mtx", f"%%MatrixMarket matrix coordinate {contents}")
    with pytest.raises(InputError, match=message):
        load(tmp_path, edges=path, random_features=1)


def test_skip_reads_an_mtx_file_as_a_table(tmp_path):
    path = write(tmp_path / "e.mtx", "% no banner\n3 3 2\n1 2\n2 3\n")
    with pytest.raises(InputError, match="set its `skip`"):
        load(tmp_path, edges=path, random_features=1)
    assert load(tmp_path, edges={"path": path, "skip": 2}, random_features=1).edges == [(1, 2), (2, 3)]


@pytest.mark.parametrize(
    ("links", "features", "options"),
    [
        (LINKS.tocsc(), FEATURES, {"oned_as": "row"}),
        (LINKS.tocsc().astype(bool), scipy.sparse.csc_array(FEATURES), {"do_compression": True}),
        (LINKS.toarray().astype(bool), FEATURES.astype("f4"), {"oned_as": "column"}),
        (PAIRS.astype(float), FEATURES, {}),
        (PAIRS.T.astype("i4"), FEATURES, {}),
        (LINKS.tocsc(), FEATURES, {"format": "4"}),
    ],
)
def test_a_matlab_file_holds_the_whole_graph(tmp_path, links, features, options):
    path = tmp_path / "g.mat"
    masks = dict(zip(("train", "valid", "test"), np.eye(4, dtype=bool), strict=False))
    scipy.io.savemat(path, {"A": links, "X": features, "y": np.array([0.0, 1, 1, 0]), **masks}, **options)
    files = {
        role: {"path": path, "key": key}
        for role, key in {"edges": "A", "features": "X", "labels": "y"}.items()
    }
    found = load(tmp_path, **files, splits=path)
    assert (sorted(found.edges), found.features) == (EDGES, FEATURES.tolist())
    assert (found.labels, found.splits) == (
        {0: 0, 1: 1, 2: 1, 3: 0},
        {"train": [0], "valid": [1], "test": [2]},
    )


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (None, "holds 4 arrays. Set its `key` to one of: Problem, names, halves, waves"),
        ("a", "has no array 'a'"),
        ("Problem", "MATLAB struct.*'-struct'"),
        ("names", "MATLAB cell"),
        ("halves", "not whole numbers"),
        ("waves", "complex"),
    ],
)
def test_matlab_variables_that_are_no_edges(tmp_path, key, message):
    variables = {"Problem": {"A": LINKS}, "names": np.array(["a", "b"], object)}
    scipy.io.savemat(tmp_path / "g.mat", variables | {"halves": PAIRS / 2, "waves": PAIRS * 1j})
    with pytest.raises(InputError, match=message):
        load(tmp_path, edges={"path": tmp_path / "g.mat", "key": key}, random_features=1)


def test_matlab_files_that_cannot_be_read(tmp_path):
    scipy.io.savemat(tmp_path / "g.mat", {"A": LINKS})
    whole = (tmp_path / "g.mat").read_bytes()
    for contents, message in [
        (b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(512), r"MATLAB 7\.3.*'-v7'"),
        (whole[:-10], "truncated"),
        (whole[:140], "truncated"),
        (b"# Created by Octave\n" * 10, "not a MATLAB file"),
        (b"", "truncated"),
    ]:
        with pytest.raises(InputError, match=message):
            load(tmp_path, edges=write(tmp_path / "g.mat", contents), random_features=1)


@pytest.mark.parametrize(
    ("dtype", "pairs"), [("f2", PAIRS), ("f4", PAIRS.T.copy()), ("f8", PAIRS.astype("i4"))]
)
def test_a_safetensors_file_holds_the_whole_graph(tmp_path, dtype, pairs):
    path, masks = tmp_path / "g.safetensors", np.eye(4, dtype=bool)
    tensors = {"edge_index": pairs, "x": FEATURES.astype(dtype), "y": np.array([0, 1, 1, 0])}
    safetensors.numpy.save_file(tensors | {"train_mask": masks[0], "val_mask": masks[2]}, path, {"a": "b"})
    files = {
        r: {"path": path, "key": k} for r, k in zip(("edges", "features", "labels"), tensors, strict=True)
    }
    found = load(tmp_path, **files, splits=path)
    assert (found.edges, found.features) == (EDGES, FEATURES.tolist())
    assert (found.labels, found.splits) == ({0: 0, 1: 1, 2: 1, 3: 0}, {"train": [0], "valid": [2]})


def one_tensor(path, dtype, shape, values):
    header = json.dumps({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(values)]}}).encode()
    return write(path, len(header).to_bytes(8, "little") + header + values)


def test_bfloat16_is_read_exactly(tmp_path, edges):
    upper_halves = FEATURES.astype("<f4").view("<u2")[:, 1::2].tobytes()
    path = one_tensor(tmp_path / "x.safetensors", "BF16", [4, 3], upper_halves)
    assert load(tmp_path, edges=edges, features=path).features == FEATURES.tolist()


@pytest.mark.parametrize(("dtype", "message"), [("F8_E4M3", "Save it as float16"), ("F32", "truncated")])
def test_tensors_that_cannot_be_read(tmp_path, edges, dtype, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, edges=edges, features=one_tensor(tmp_path / "x.safetensors", dtype, [4, 3], bytes(12)))


@pytest.mark.parametrize("name", ["x.mat", "x.safetensors"])
def test_arrays_of_one_file_have_their_own_identities(tmp_path, name):
    save = {"x.mat": lambda arrays, path: scipy.io.savemat(path, arrays)}.get(
        name, safetensors.numpy.save_file
    )
    save({"a": FEATURES, "b": -FEATURES}, tmp_path / name)
    a, b = (open_matrix(FileSettings(path=tmp_path / name, key=key)) for key in "ab")
    assert a.identity != b.identity
    assert [batch.tolist() for batch in b.batches(1, 2)] == [
        (-FEATURES[1:3]).tolist(),
        (-FEATURES[3:]).tolist(),
    ]


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_every_layout_that_scipy_saves(tmp_path, layout):
    scipy.sparse.save_npz(tmp_path / "e.npz", LINKS.asformat(layout))
    scipy.sparse.save_npz(tmp_path / "x.npz", scipy.sparse.coo_array(FEATURES).asformat(layout))
    found = load(tmp_path, edges=tmp_path / "e.npz", features=tmp_path / "x.npz")
    assert (sorted(found.edges), found.features) == (EDGES, FEATURES.tolist())


def test_repeated_entries_of_features_are_summed(tmp_path, edges):
    scipy.sparse.save_npz(tmp_path / "x.npz", scipy.sparse.coo_array(([1, 2, 4], ([3, 0, 3], [0, 0, 0]))))
    assert load(tmp_path, edges=edges, features=tmp_path / "x.npz").features == [[2], [0], [0], [5]]


def test_indices_outside_the_shape_are_refused(tmp_path, edges):
    np.savez(tmp_path / "x.npz", format="csc", shape=[4, 1], data=[1.0], indices=[10**8], indptr=[0, 1])
    with pytest.raises(InputError, match="corrupt"):
        load(tmp_path, edges=edges, features=tmp_path / "x.npz")


def test_only_what_is_read_whole_needs_memory(tmp_path, edges):
    def needed(**files):
        return FileSource(SourceSettings(**files)).sizes().reader_memory

    matrix = scipy.sparse.csc_array(np.ones((300, 300)))
    scipy.sparse.save_npz(tmp_path / "csc.npz", matrix)
    scipy.io.savemat(tmp_path / "m.mat", {"m": matrix}, do_compression=True)
    assert needed(edges=tmp_path / "csc.npz", random_features=1) == 0
    by_column = needed(edges=edges, features=tmp_path / "csc.npz")
    assert by_column > 2 * (matrix.data.nbytes + matrix.indices.nbytes)
    assert needed(edges=edges, features=tmp_path / "m.mat") == by_column
    assert needed(edges=tmp_path / "m.mat", random_features=1) == by_column


def test_a_file_beyond_the_budget_is_refused_from_its_header(tmp_path):
    path = write(tmp_path / "e.mtx", "%%MatrixMarket matrix coordinate pattern general\n9999 9999 90000000\n")
    with pytest.raises(BudgetError, match=r"e\.mtx takes 4\.1 GiB.*save_npz"):
        source = {"edges": path, "random_features": 1}
        hopstream.run(workdir=tmp_path / "work", source=source, resources={"memory": "3GiB"})


@pytest.mark.parametrize("layout", ["dense", "csc"])
def test_a_flipped_bit_in_the_headers_of_an_npz_is_refused_or_harmless(tmp_path, layout):
    path = tmp_path / "features.npz"
    if layout == "dense":
        np.savez_compressed(path, FEATURES)
    else:
        scipy.sparse.save_npz(path, scipy.sparse.csc_array(FEATURES))
    whole = path.read_bytes()
    directory = whole.index(b"PK\x01\x02")
    places = [*range(40), *range(directory, directory + 50), *range(len(whole) - 22, len(whole))]
    for place, bit in product(places, (1, 4, 8, 128)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
        with suppress(InputError):
            np.testing.assert_array_equal(next(open_matrix(FileSettings(path=path)).batches(0, 4)), FEATURES)
