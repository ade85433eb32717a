import numpy as np
import pytest

import hopstream
from hopstream.reporting import report_data
from hopstream.reporting.edges import study_edges
from hopstream.stages.propagation import margin
from hopstream.storage.labels.coding import MANY_LABELS
from hopstream.storage.workdir import Workdir
from support import reference

NODES, HOPS, SIGMA = 70, 3, 1.3


def dense_margins(operator, features, pairs, same, similarity):
    for rows in reference.hops(operator, features, HOPS - 1, sigma=SIGMA, similarity=similarity):
        if similarity == "rbf":
            factors = np.exp(-np.linalg.norm(rows[:, None] - rows, axis=2) / (2 * SIGMA**2))
        else:
            factors = np.maximum(reference.unit_rows(rows) @ reference.unit_rows(rows).T, 0)
        weights = operator * factors
        yield weights[pairs & same].mean() / weights[pairs & ~same].mean() - 1


@pytest.mark.parametrize(
    ("graph", "propagate", "weighted"),
    [
        ({}, {}, False),
        ({"direction": "in", "self_loops": "none"}, {"r": 0.2}, True),
        ({"direction": "in", "self_loops": "none"}, {"r": 0.0}, False),
        ({"self_loops": "keep"}, {"r": 1.0, "similarity": "cosine"}, True),
        ({}, {"keep": "splits"}, False),
    ],
)
def test_margin_and_homophily_match_a_dense_reference(tmp_path, monkeypatch, graph, propagate, weighted):
    monkeypatch.setattr(report_data, "BLOCK_NODES", 16)
    monkeypatch.setattr(margin, "PIECE_VALUES", 100)
    random = np.random.default_rng(1)
    edges = np.unique(random.integers(NODES, size=(320, 2)), axis=0)
    weights = random.uniform(0.5, 3, len(edges)).astype(np.float32)
    labels = random.integers(3, size=NODES)
    features = (np.eye(5)[labels] * 2 + random.normal(size=(NODES, 5))).astype(np.float32)
    splits = dict(zip(("train", "valid", "test"), np.split(random.permutation(NODES)[:45], 3), strict=True))
    labels[np.setdiff1d(np.arange(0, NODES, 5), [splits["train"], splits["valid"]])] = -1
    listed = {"path": edges} | ({"weight_file": weights} if weighted else {})
    hopstream.run(
        until="propagate",
        progress=False,
        workdir=tmp_path,
        source={"edges": listed, "features": features, "labels": labels, "splits": splits},
        graph=graph,
        propagate={"hops": HOPS, "sigma": SIGMA, **propagate},
    )
    _, found = study_edges(report_data.find_report_data(Workdir(tmp_path), None))

    matrix = reference.adjacency(NODES, edges, weights if weighted else None, **graph)
    joined, operator = matrix > 0, reference.normalised(matrix, propagate.get("r", 0.5))
    counted = labels >= 0
    if "keep" in propagate:
        counted &= np.isin(np.arange(NODES), np.concatenate(list(splits.values())))
    pairs = joined & ~np.eye(NODES, dtype=bool) & counted & counted[:, None]
    same = labels == labels[:, None]
    expected = dense_margins(operator, features, pairs, same, propagate.get("similarity", "rbf"))
    assert list(found.margins.values()) == pytest.approx(list(expected), rel=1e-4)
    assert found.plain_margin == pytest.approx(
        operator[pairs & same].mean() / operator[pairs & ~same].mean() - 1
    )
    assert found.homophily == pytest.approx(same[pairs].mean())
    assert (len(found.sample), found.sample.complete) == (pairs.sum(), True)


def test_margin_by_hand_and_where_it_is_undefined():
    same = np.array([True, True, False])
    assert margin.edge_weight_margin(np.array([2.0, 4.0, 2.0]), same) == 0.5
    assert margin.edge_weight_margin(np.array([2.0, 4.0, 0.0]), same) is None
    assert margin.edge_weight_margin(np.ones(2), np.array([True, True])) is None
    assert margin.edge_weight_margin(np.ones(2), np.array([False, False])) is None


def test_multi_label_rows_agree_on_half_of_their_known_labels():
    left = np.array([[1, 1, 0], [1, 1, 0], [1, 1, 1], [1, 0, 0]])
    right = np.array([[1, 0, 0], [1, 0, 1], [1, -1, -1], [0, 0, 0]])
    assert MANY_LABELS.agree(left, right).tolist() == [True, False, True, False]
