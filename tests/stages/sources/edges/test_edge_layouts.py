"""Graphs that are not saved as one edge a row get advice that gives the right edges."""

import re

import numpy as np
import pytest

from hopstream.storage.errors import InputError
from support.user_files import csv_text, load, saved, write

NODES = 30
RANDOM = np.random.default_rng(0)
NEAREST = np.array([RANDOM.permutation(np.delete(np.arange(NODES), node))[:3] for node in range(NODES)])
NEIGHBOURS = [[node, *row] for node, row in enumerate(NEAREST.tolist())]
PAIRS = [(node, other) for node, *row in NEIGHBOURS for other in row]
LISTS = [row[: 1 + (node + 1) % 4] for node, row in enumerate(NEIGHBOURS)]
TRIPLES = [(head, number % 3, tail) for number, (head, tail) in enumerate(PAIRS)]
UNWEIGHTED = [{"weight": "none"}, {"weight": "none", "header": True}, {"weight": "none", "header": False}]


def named(rows):
    return [[f"shop-{node}" for node in row] for row in rows]


def edges_of(tmp_path, contents, name="edges.txt", **settings):
    return load(
        tmp_path, edges={"path": write(tmp_path / name, contents), **settings}, random_features=1
    ).edges


WIDE = {
    "neighbours": csv_text(NEIGHBOURS, ["node", "nn1", "nn2", "nn3"]),
    "neighbours, no header": csv_text(NEIGHBOURS, separator=" "),
    "neighbours, no nodes": csv_text([[*row[1:], row[0]] for row in NEIGHBOURS]),
    "neighbours by name": csv_text(named(NEIGHBOURS), ["id", "first", "second", "third"]),
    "neighbours with distances": csv_text(
        [(a, b, 0.5, c, 0.7) for a, b, c, _ in NEIGHBOURS], ["id", "nn_1", "d_1", "nn_2", "d_2"]
    ),
    "padded lists": csv_text([[*row, "", "", ""][:4] for row in LISTS]),
}
RAGGED = {
    "lists": "# by NetworkX\n" + csv_text(LISTS, separator=" "),
    "lists with colons": csv_text([[f"{a}:", *rest] for a, *rest in LISTS], separator=" "),
    "lists of names": csv_text(named(LISTS)),
    "pajek": '*Vertices 2\n1 "a"\n2 "b"\n*Edges\n1 2\n',
}
IN_CELLS = {
    "lists": csv_text([(a, f'"{rest}"') for a, *rest in LISTS], ["id", "friends"]),
    "names": csv_text([(a, " ".join(rest)) for a, *rest in named(NEIGHBOURS)], ["id", "friends"]),
}


@pytest.mark.parametrize("layout", WIDE)
def test_rows_of_several_neighbours_are_warned_of_before_any_setting_is_offered(tmp_path, layout):
    with pytest.raises(InputError, match="several neighbours has to be saved") as refusal:
        edges_of(tmp_path, WIDE[layout])
    assert "source.edges" not in str(refusal.value).partition("several neighbours")[0]


@pytest.mark.parametrize("layout", RAGGED)
def test_lines_of_unequal_length_are_never_read(tmp_path, layout):
    for settings in ({}, *UNWEIGHTED):
        with pytest.raises(InputError):
            edges_of(tmp_path, RAGGED[layout], **settings)


@pytest.mark.parametrize("layout", IN_CELLS)
def test_lists_in_cells_are_named(tmp_path, layout):
    for settings in ({}, *UNWEIGHTED[:2]):
        with pytest.raises(InputError, match=r"looks like an adjacency list.* Save "):
            edges_of(tmp_path, IN_CELLS[layout], **settings)


def test_the_advice_for_an_array_of_neighbours_gives_its_edges(tmp_path, caplog):
    with pytest.raises(InputError, match="nearest neighbours") as refusal:
        load(tmp_path, edges=saved(tmp_path / "knn.npy", NEAREST), random_features=1)
    pairs = eval(re.search("`(.*?)`", str(refusal.value))[1], {"np": np, "a": NEAREST})
    assert load(tmp_path, edges=saved(tmp_path / "pairs.npy", pairs), random_features=1).edges == PAIRS
    two = {"path": saved(tmp_path / "two.npy", NEAREST[:, :2]), "first_id": 0}
    load(tmp_path, edges=two, features=tmp_path / "knn.npy")
    assert "nearest neighbours" in caplog.text


@pytest.mark.parametrize(
    ("rows", "header"),
    [
        (TRIPLES, ["head", "relation", "tail"]),
        (TRIPLES, None),
        ([(a, ["likes", "owns", "is"][r], b) for a, r, b in TRIPLES], ["s", "p", "o"]),
        ([(a, ["likes", "owns", "is"][r], b) for a, r, b in TRIPLES], ["wer", "was", "wen"]),
        ([(f"/m/{a}", f"/film/{'xyz'[r]}", f"/m/{b}") for a, r, b in TRIPLES], None),
    ],
)
def test_the_advice_for_triples_gives_their_ends(tmp_path, rows, header):
    contents = csv_text(rows, header, "\t")
    if header != ["head", "relation", "tail"]:
        with pytest.raises(InputError, match="relation and tail, those are the first and the last"):
            edges_of(tmp_path, contents)
    assert edges_of(tmp_path, contents, source=0, target=2) == [(row[0], row[2]) for row in rows]


@pytest.mark.parametrize("name", ["graph.tgf", "graph.txt"])
@pytest.mark.parametrize("title", ["", " shop", " The shop"])
def test_the_advice_for_trivial_graph_format_gives_its_edges(tmp_path, name, title):
    contents = "".join(f"{node}{title}\n" for node in range(NODES)) + "#\n" + csv_text(PAIRS, separator=" ")
    for settings in ({}, *UNWEIGHTED):
        with pytest.raises(InputError, match=r"Trivial Graph Format.*source.edges.skip=31"):
            edges_of(tmp_path, contents, name, **settings)
    assert edges_of(tmp_path, contents, name, skip=31) == PAIRS


TREE = [(node, node // 8) for node in range(1, NODES)]


@pytest.mark.parametrize(
    ("pairs", "more", "header"),
    [
        (PAIRS, lambda row: [1 + row % 5], None),
        (PAIRS, lambda row: [1 + row % 5, 1_700_000_000 + row], None),
        (PAIRS, lambda row: [int(NEAREST.flat[-row])], None),
        (PAIRS, lambda row: [row % 7, row % 11], ["user1", "user2", "posts1", "posts2"]),
        (TREE, lambda row: [2000 + row], None),
        (TREE, lambda row: [20 + row], ["employee", "manager", "age"]),
        (named(TREE), lambda row: [f"2024-01-{row + 1:02}"], ["shop", "owner", "since"]),
        ([(f"({a} {b})", f"({b} {a})") for a, b in TREE], lambda row: [], ["source", "target"]),
    ],
)
def test_ordinary_edge_lists_are_taken_for_none_of_these(tmp_path, pairs, more, header):
    rows = [[*pair, *more(row)] for row, pair in enumerate(pairs)]
    contents = "# a graph\n#\n" + csv_text(rows, header)
    assert edges_of(tmp_path, contents, weight="none") == list(map(tuple, pairs))
