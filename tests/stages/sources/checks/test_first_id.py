import numpy as np
import pytest
import scipy.sparse

import hopstream
from hopstream.stages.sources.checks import first_id
from hopstream.storage.errors import InputError
from support.command_line import predictions
from support.user_files import csv_text, load, saved, write

FROM_ONE = [(1, 2), (2, 3), (3, 5), (4, 1)]
LAST_ALONE = [(1, 2), (2, 3), (3, 4)]
FEATURES = [[10.0], [20.0], [30.0], [40.0], [50.0]]


@pytest.fixture(params=["table", "array"])
def edge_file(request, tmp_path):
    if request.param == "array":
        return lambda pairs: saved(tmp_path / "edges.npy", np.array(pairs, np.uint8))
    return lambda pairs: write(tmp_path / "edges.csv", csv_text(pairs, ["source", "target"]))


@pytest.fixture
def features(tmp_path):
    return saved(tmp_path / "x.npy", FEATURES)


def assert_asked(tmp_path, edges, **settings):
    with pytest.raises(InputError, match=r"counted from 1.*source.edges.first_id=1"):
        load(tmp_path, edges=edges, **settings)


@pytest.mark.parametrize("missing", ["error", "drop", "zeros"])
@pytest.mark.parametrize("pairs", [FROM_ONE, LAST_ALONE])
def test_ids_from_one_are_asked_about_and_then_read(tmp_path, edge_file, features, pairs, missing):
    edges, settings = edge_file(pairs), {"features": features, "missing_nodes": missing}
    for _ in range(2):
        assert_asked(tmp_path, edges, **settings)
    graph = load(tmp_path, edges={"path": edges, "first_id": 1}, **settings)
    assert (graph.ids, graph.edges, graph.features) == ([1, 2, 3, 4, 5], pairs, FEATURES)


def test_lists_of_ids_use_the_users_numbering_and_other_files_go_by_row(tmp_path, edge_file, features):
    settings = {"edges": {"path": edge_file(FROM_ONE), "first_id": 1}, "features": features}
    splits = {
        "train": saved(tmp_path / "train.npy", [1, 5]),
        "valid": saved(tmp_path / "valid.npy", np.arange(5) == 1),
        "test": write(tmp_path / "test.txt", "3\n4\n"),
    }
    for labels in (
        saved(tmp_path / "y.npy", list("abbba")),
        write(tmp_path / "rows.csv", "label\na\nb\nb\nb\na\n"),
        write(tmp_path / "ids.csv", "id,label\n5,a\n4,b\n3,b\n2,b\n1,a\n"),
    ):
        graph = load(tmp_path, saved(tmp_path / "keep.npy", [2, 5]), labels=labels, splits=splits, **settings)
        assert graph.labels == {1: "a", 2: "b", 3: "b", 4: "b", 5: "a"}
        assert (graph.splits, graph.kept) == ({"train": [1, 5], "valid": [2], "test": [3, 4]}, [2, 5])


def test_ids_outside_the_rows_are_refused_dropped_or_added(tmp_path, edge_file, features):
    pairs = [(0, 1), (1, 2), (5, 7)]
    settings = {"edges": {"path": edge_file(pairs), "first_id": 1}, "features": features}
    with pytest.raises(InputError, match="the nodes are 1 to 5"):
        load(tmp_path, **settings)
    assert load(tmp_path, missing_nodes="drop", **settings).edges == [(1, 2)]
    graph = load(tmp_path, missing_nodes="zeros", labels=saved(tmp_path / "y.npy", list("abbba")), **settings)
    assert (graph.ids, graph.edges) == ([0, 1, 2, 3, 4, 5, 7], pairs)
    assert (graph.features, graph.labels[5]) == ([[0], *FEATURES, [0]], "a")


def test_a_node_0_without_edges_has_a_way_on(tmp_path, edge_file, features, caplog):
    edges = edge_file(LAST_ALONE)
    assert load(tmp_path, edges={"path": edges, "first_id": 0}, features=features).edges == LAST_ALONE
    labels = write(tmp_path / "y.csv", "id,label\n0,a\n1,b\n")
    assert load(tmp_path, edges=edges, features=features, labels=labels).ids == [0, 1, 2, 3, 4]
    assert "first_id" not in caplog.text
    assert load(tmp_path, edges=edge_file([(2, 3), (3, 4), (4, 2)]), features=features).ids[0] == 0
    assert "first_id" in caplog.text


def test_a_label_array_alone_is_asked_about_too(tmp_path, edge_file):
    settings = {"labels": saved(tmp_path / "y.npy", list("abbba")), "random_features": 2}
    assert_asked(tmp_path, edge_file(LAST_ALONE), **settings)
    assert load(tmp_path, edges={"path": edge_file(LAST_ALONE), "first_id": 1}, **settings).labels[5] == "a"


@pytest.mark.parametrize("missing", ["error", "drop"])
def test_an_adjacency_matrix_is_never_asked_about_and_goes_by_row(tmp_path, features, missing):
    path, settings = tmp_path / "a.npz", {"features": features, "missing_nodes": missing}
    scipy.sparse.save_npz(path, scipy.sparse.coo_array(([2.0], ([1], [4])), shape=(5, 5)))
    assert load(tmp_path, edges=path, **settings).edges == [(1, 4, 2)]
    assert load(tmp_path, edges={"path": path, "first_id": 1}, **settings).edges == [(2, 5, 2)]


def test_the_search_for_node_0_stops_early_and_is_not_repeated(tmp_path, features, monkeypatch):
    read = []
    monkeypatch.setattr(
        first_id, "small_batches", lambda rows: (read.append(1) or each for each in rows.batches(0, 1))
    )
    edges = saved(tmp_path / "e.npy", [(1, 2), (0, 1), (2, 3)])
    for _ in range(2):
        load(tmp_path, edges=edges, features=features)
    assert len(read) == 2
    with pytest.raises(InputError, match="counted from 1"):
        load(tmp_path, edges=saved(tmp_path / "other.npy", [(1, 5), (2, 3), (3, 4)]), features=features)
    assert len(read) == 3


def test_predictions_have_the_users_ids(tmp_path):
    classes = np.arange(30) % 2
    source = {
        "edges": {"path": np.array([(node, node + 2) for node in range(1, 29)]), "first_id": 1},
        "features": np.eye(2)[classes],
        "labels": np.array(["odd", "even"])[classes],
    }
    settings = {"propagate": {"hops": 1, "method": "plain"}, "train": {"model": "sgc"}, "progress": False}
    hopstream.run(workdir=tmp_path / "work", source=source, **settings)
    found = {int(row["node_id"]): row["prediction"] for row in predictions(tmp_path / "work")}
    assert found == {node: ["even", "odd"][node % 2] for node in range(1, 31)}
