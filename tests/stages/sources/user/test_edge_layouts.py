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
OLD_ADVICE = [{}, {"weight": "none"}, {"weight": "none", "header": True}, {"weight": "none", "header": False}]


def named(rows):
    return [[f"shop-{node}" for node in row] for row in rows]


def edges_of(tmp_path, contents, name="edges.txt", **settings):
    return load(
        tmp_path, edges={"path": write(tmp_path / name, contents), **settings}, random_features=1
    ).edges


LAYOUTS = {
    "neighbours": ("nearest neighbours", csv_text(NEIGHBOURS, ["node", "nn1", "nn2", "nn3"])),
    "neighbours, no header": ("nearest neighbours", csv_text(NEIGHBOURS, separator=" ")),
    "neighbours, no nodes": ("nearest neighbours", csv_text([[*row[1:], row[0]] for row in NEIGHBOURS])),
    "neighbours by name": (
        "nearest neighbours",
        csv_text(named(NEIGHBOURS), ["id", "first", "second", "third"]),
    ),
    "neighbours with distances": (
        "nearest neighbours",
        csv_text([(a, b, 0.5, c, 0.7) for a, b, c, _ in NEIGHBOURS], ["id", "nn_1", "d_1", "nn_2", "d_2"]),
    ),
    "lists": ("adjacency list", "# by NetworkX\n" + csv_text(LISTS, separator=" ")),
    "lists with colons": (
        "adjacency list",
        csv_text([[f"{a}:", *rest] for a, *rest in LISTS], separator=" "),
    ),
    "lists of names": ("adjacency list", csv_text(named(LISTS))),
    "padded lists": ("adjacency list", csv_text([[*row, "", "", ""][:4] for row in LISTS])),
    "lists in cells": (
        "adjacency list",
        csv_text([(a, f'"{rest}"') for a, *rest in LISTS], ["id", "friends"]),
    ),
    "names in cells": (
        "adjacency list",
        csv_text([(a, " ".join(rest)) for a, *rest in named(NEIGHBOURS)], ["id", "friends"]),
    ),
    "pajek": ("Pajek", '*Vertices 2\n1 "a"\n2 "b"\n*Edges\n1 2\n'),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_named_whatever_was_set_before(tmp_path, layout):
    looks_like, contents = LAYOUTS[layout]
    for settings in OLD_ADVICE[:3]:
        with pytest.raises(InputError, match=f"looks like .*{looks_like}.* Save "):
            edges_of(tmp_path, contents, **settings)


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
    for settings in OLD_ADVICE[:2]:
        with pytest.raises(InputError, match="looks like triples") as refusal:
            edges_of(tmp_path, contents, **settings)
        advised = re.findall(r"source\.edges\.(\w+)=(\w+)", str(refusal.value))
        settings = settings | {key: int(value) if value.isdigit() else value for key, value in advised}
        assert edges_of(tmp_path, contents, **settings) == [(row[0], row[2]) for row in rows]


@pytest.mark.parametrize("name", ["graph.tgf", "graph.txt"])
@pytest.mark.parametrize("title", ["", " shop", " The shop"])
def test_the_advice_for_trivial_graph_format_gives_its_edges(tmp_path, name, title):
    contents = "".join(f"{node}{title}\n" for node in range(NODES)) + "#\n" + csv_text(PAIRS, separator=" ")
    for settings in OLD_ADVICE:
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
