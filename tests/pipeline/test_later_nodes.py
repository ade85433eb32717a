"""A split by date hides later nodes, with their edges, from earlier ones."""

import numpy as np
import pandas as pd
import pytest

import hopstream
from hopstream.storage.store import HopStore

COUNT, VALID, TEST = 120, 70, 95
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(COUNT), "D")


def members(folder, seed, is_typed):
    """The nodes from VALID on, and their edges, depend on the seed. Node i came on day i."""
    folder.mkdir()
    early, late = np.random.default_rng(0), np.random.default_rng(seed)
    features = np.vstack([early.normal(size=(VALID, 3)), late.normal(seed, size=(COUNT - VALID, 3))])
    nodes = pd.DataFrame(features, columns=list("abc")).rename_axis("id")
    nodes.to_csv(folder / "nodes.csv")
    nodes[[]].assign(label=np.arange(COUNT) % 2, joined=DAYS).to_csv(folder / "labels.csv")
    others = 15 if is_typed else VALID
    edges = np.vstack(
        [early.integers([VALID, others], size=(300, 2)), late.integers([VALID, 0], [COUNT, others], (200, 2))]
    )
    pd.DataFrame(edges, columns=["source", "target"]).to_csv(folder / "edges.csv", index=False)
    dates = {"valid_from": DAYS[VALID].date(), "test_from": DAYS[TEST].date()}
    source = {
        "labels": {"path": folder / "labels.csv", "column": "label"},
        "splits": {"path": folder / "labels.csv", "column": "joined", **dates},
        "edges": folder / "edges.csv",
        "features": folder / "nodes.csv",
    }
    if is_typed:
        source["edges"] = {"path": source["edges"], "source_type": "paper", "target_type": "author"}
        source |= {"nodes": {"paper": {"features": source.pop("features")}}, "labelled_type": "paper"}
    series = {"scaled": {"components": 2, "hops": 2}, "known": {"of": "labels", "hops": 2}}
    settings = {"source": source, "propagate": {"series": series}, "train": {"model": "lightgbm"}}
    store = HopStore(
        hopstream.run(workdir=folder / "run", until="propagate", progress=False, **settings).store
    )
    return edges, features, {name: store.array(name).read_rows() for name in store.members if "hop_" in name}


@pytest.mark.parametrize("is_typed", [False, True])
def test_later_nodes_change_no_input_of_a_training_node(is_typed, tmp_path):
    one, other = (members(tmp_path / str(seed), seed, is_typed)[2] for seed in (1, 2))
    assert one.keys() == other.keys() and one["hop_2"][:VALID].any()
    for name, rows in one.items():
        np.testing.assert_array_equal(rows[:VALID], other[name][:VALID], err_msg=name)
    assert (one["hop_2"][VALID:] != other["hop_2"][VALID:]).any()


def test_a_node_gathers_from_the_neighbours_that_are_no_later(tmp_path):
    edges, _, found = members(tmp_path / "graph", 1, is_typed=False)
    seen = np.zeros((COUNT, COUNT))
    seen[edges.max(axis=1), edges.min(axis=1)] = 1
    np.fill_diagonal(seen, 0)
    labels = np.eye(2)[np.arange(COUNT) % 2] * (np.arange(COUNT) < VALID)[:, None]
    shares = seen @ labels / np.maximum(1, seen.sum(axis=1, keepdims=True))
    reached = found["series/known/hop_1"][VALID:] > 0
    assert reached.any() and not (reached & (shares[VALID:] == 0)).any()
    assert HopStore(tmp_path / "graph/run/hops.zarr").schema.graph["entries"] == seen.sum()
