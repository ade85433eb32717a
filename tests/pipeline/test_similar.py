"""`similar` against a brute-force search."""

import numpy as np
import pandas as pd
import pytest

import hopstream
from hopstream.stages.links import similarity
from support import links, reference, typed
from support.command_line import cli
from support.jobs import propagate, write_graph


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(similarity, "BLOCK_ROWS", 50)
    monkeypatch.setattr(similarity, "WINDOW_ENTRIES", 70)


def shared_neighbours(nodes, edges):
    units = reference.unit_rows(reference.adjacency(nodes, edges))
    return units @ units.T


def assert_brute_force(found, scores, ids, asked, top):
    """Nodes that tie may come in any order."""
    scores = pd.DataFrame(scores, ids, ids)
    assert list(dict.fromkeys(found.node_id)) == list(asked)
    for node, rows in found.groupby("node_id"):
        expected = scores[node].drop(node).nlargest(top)
        np.testing.assert_allclose(rows.score, expected[expected > 0], atol=1e-6)
        np.testing.assert_allclose(rows.score, scores[node][rows.other_id], atol=1e-6)
        assert rows["rank"].tolist() == list(range(1, len(rows) + 1)) and rows.other_id.is_unique


@pytest.mark.parametrize("keep", ["all", "splits"])
def test_nodes_with_features_are_compared_by_their_hops(tmp_path, keep):
    source = write_graph(tmp_path, labelled=0.7)
    hops = propagate(tmp_path / "run", source, hops=2, keep=keep)
    ids = np.flatnonzero((np.load(source["labels"]) >= 0) | (keep == "all"))
    for path in source.values():
        path.unlink()
    scores = np.mean([units @ units.T for units in map(reference.unit_rows, hops.astype(float))], axis=0)
    assert_brute_force(hopstream.similar(tmp_path / "run", ids[::-1], top=7), scores, ids, ids[::-1], 7)


@pytest.mark.parametrize("until", ["graph", "propagate"])
def test_nodes_without_features_are_compared_by_their_neighbours(tmp_path, until, capsys):
    edges, ids = np.load(write_graph(tmp_path)["edges"]), np.array([f"n{node}" for node in range(120)])
    pd.DataFrame(ids[edges], columns=["source", "target"]).to_csv(tmp_path / "edges.csv", index=False)
    hopstream.run(
        source={"edges": tmp_path / "edges.csv", "random_features": 4},
        workdir=tmp_path / "run",
        until=until,
        progress=False,
    )
    cli("similar", tmp_path / "run", *ids, "--top", 200, "--output", tmp_path / "similar.csv")
    found = pd.read_csv(tmp_path / "similar.csv")
    assert_brute_force(found, shared_neighbours(120, edges), ids, ids, 200)
    cli("similar", tmp_path / "run", "n0", "--top", 1, "resources.memory=8GiB")
    assert capsys.readouterr().out.split()[4:] == ["n0", "1", found.other_id[0], f"{found.score[0]:.3f}"]
    message = cli("similar", tmp_path / "run", "n0", "nobody", "--output", tmp_path / "similar.csv", status=2)
    assert "'nobody' is not among the nodes" in message
    assert pd.read_csv(tmp_path / "similar.csv").equals(found)
    assert "among the inputs" in cli(
        "similar", tmp_path / "run", "n0", "--output", tmp_path / "edges.csv", status=2
    )


def test_a_typed_graph_gives_nodes_of_the_same_type(tmp_path):
    workdir, authors = tmp_path / "run", np.arange(typed.COUNTS["author"])
    propagate(workdir, typed.write_arrays(tmp_path), hops=1)
    first = dict(zip(typed.COUNTS, np.cumsum([0, *typed.COUNTS.values()]), strict=False))
    edges = np.vstack([typed.EDGES[name] + [first[end] for end in ends] for name, ends in typed.ENDS.items()])
    scores = shared_neighbours(sum(typed.COUNTS.values()), edges)[np.ix_(*[first["author"] + authors] * 2)]
    assert_brute_force(hopstream.similar(workdir, [3, 8], type="author"), scores, authors, [3, 8], 10)
    assert_brute_force(hopstream.similar(workdir, 200), scores, authors, [200], 10)  # no paper has that id
    assert hopstream.similar(workdir, 3).equals(hopstream.similar(workdir, 3, type="paper"))
    with pytest.raises(hopstream.InputError, match=r"no type 'town'\. Its types are paper, "):
        hopstream.similar(workdir, 3, type="town")


def test_a_workdir_of_directed_links_compares_all_edges_either_way(tmp_path):
    edges = links.grouped_edges(120, 600)
    edges.to_csv(tmp_path / "edges.csv", index=False)
    source = {"edges": tmp_path / "edges.csv"}
    links.train(tmp_path / "run", source, graph={"direction": "out"}, until="propagate")
    found = hopstream.similar(tmp_path / "run", [50, 7])
    assert_brute_force(found, shared_neighbours(120, edges.to_numpy()), np.arange(120), [50, 7], 10)
