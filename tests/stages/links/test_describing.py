"""The inputs of pairs against dense matrices, and the same bits however the work is cut."""

from dataclasses import replace

import numpy as np
import pytest

from hopstream.stages.graph import layout
from hopstream.stages.graph.build import build_graph
from hopstream.stages.links import adjacency
from hopstream.stages.links.candidates import best
from hopstream.stages.links.describing import Describer
from hopstream.stages.links.reach import Reach
from hopstream.stages.links.view import DIRECTION_NAMES, PATH_UNITS, WALK_LENGTHS, View
from hopstream.stages.settings import GraphSettings
from hopstream.stages.sources.formats.arrays.views import MemoryRows, PairEdges
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir
from support import reference

NODES = 40
EDGES = np.random.default_rng(0).integers(NODES - 2, size=(90, 2))  # the last two nodes have none
ALL_PAIRS = np.nonzero(~np.eye(NODES, dtype=bool))
PLENTY = 1 << 30


def csr_of(folder, edges, nodes, direction="both"):
    listed = PairEdges(MemoryRows("edges", edges))
    return build_graph(
        listed, nodes, GraphSettings(direction=direction), Workdir(folder), Runtime(1 << 40)
    ).csr


def table_of(path, rows):
    table = RowArray.create(path, rows.shape, np.float32, height=16)
    table.fill([rows])
    return table


def describer_of(folder, edges=EDGES, nodes=NODES, reach=None, **view):
    view = View({"": csr_of(folder, edges, nodes)}, **{"targets": range(nodes)} | view)
    return Describer(view, replace(Reach.of(nodes, len(edges)), **reach or {}), PLENTY, 1)


def dense(edges=EDGES, nodes=NODES, direction="both"):
    return reference.adjacency(nodes, edges, direction=direction, self_loops="none")


def inputs_of(describer, nodes, others):
    """By name."""
    inputs = np.empty((len(nodes), len(describer.view.input_names)), np.float32)
    for places, described in describer.pairs(nodes, others):
        assert np.array_equal(described.nodes, nodes[places]) and np.array_equal(
            described.others, others[places]
        )
        inputs[places] = described.inputs
    return dict(zip(describer.view.input_names, inputs.T, strict=True))


def listed(batches):
    """Each node's others, in order."""
    found = {}
    for batch in batches:
        for node, other in zip(batch.nodes.tolist(), batch.others.tolist(), strict=True):
            found.setdefault(node, []).append(other)
    return found


def path_values(links, node, other):
    """In the order of `PATH_UNITS`."""
    degrees = links.sum(1)
    safe = np.maximum(degrees, 1)
    common = links[node] * links[other]
    paths = links[node][:, None] * links * links[other]  # by near and far node
    paths[other], paths[:, node] = 0, 0
    near, far = paths.sum(1) / np.sqrt(safe * safe[other]), paths.sum(0) / np.sqrt(safe * safe[node])
    discounted = (paths / safe).sum(1) / np.sqrt(safe * safe[other])
    powers = [np.linalg.matrix_power(reference.normalised(links), steps)[node] for steps in range(18)]
    return [
        *(degrees[node], degrees[other], links[node, other]),
        *(common.sum(), (common / np.log(np.maximum(degrees, 2))).sum(), (common / safe).sum()),
        common.sum() / max(1, np.maximum(links[node], links[other]).sum()),
        *(paths.sum(), (paths * links[node]).sum()),
        *((near > 0).sum() / safe[node], near.sum(), (near**2).sum(), near.max(), (discounted**0.7).sum()),
        *((far > 0).sum() / safe[other], far.sum(), (far**3).sum(), far.max()),
        next((steps for steps in range(1, 18) if powers[steps][other]), 18),
        max(1, np.count_nonzero(sum(powers[:17]))),
        *(powers[2][node], powers[3][node], (links[other] / safe).sum() / safe[other]),
        *(sum(power[other] for power in powers[low : high + 1]) for low, high in WALK_LENGTHS),
    ]


def test_paths_match_dense_matrices(tmp_path):
    nodes, others = (ends[::3] for ends in ALL_PAIRS)
    found, links = inputs_of(describer_of(tmp_path), nodes, others), dense()
    expected = np.array([path_values(links, *pair) for pair in zip(nodes, others, strict=True)])
    for (name, unit), values in zip(PATH_UNITS.items(), expected.T, strict=True):
        assert values.any(), name
        np.testing.assert_allclose(found[name], np.log1p(values / unit), atol=1e-4, err_msg=name)


def test_directions_match_dense_matrices(tmp_path):
    directions = tuple(csr_of(tmp_path, EDGES, NODES, direction) for direction in ("out", "in"))
    describer, links = describer_of(tmp_path, directions=directions), dense(direction="out")
    found, (nodes, others) = inputs_of(describer, *ALL_PAIRS), ALL_PAIRS
    expected = {
        "edges out of the node": links.sum(1)[nodes],
        "edges into the node": links.sum(0)[nodes],
        "edges out of the other": links.sum(1)[others],
        "edges into the other": links.sum(0)[others],
        "the other links to the node": links.T[ALL_PAIRS],
        "common targets": (links @ links.T)[ALL_PAIRS],
        "paths from the node to the other": (links @ links)[ALL_PAIRS],
        "paths from the other to the node": (links @ links).T[ALL_PAIRS],
        "common sources": (links.T @ links)[ALL_PAIRS],
    }
    for name in DIRECTION_NAMES:
        np.testing.assert_allclose(found[name], np.log1p(expected[name]), atol=1e-6, err_msg=name)
    for node, candidates in listed(describer.candidates(np.arange(NODES))).items():
        assert {*candidates} == {*np.flatnonzero(links[node] == 0)} - {node}


def test_features_give_cosines_and_suggest_for_a_node_without_edges(tmp_path):
    features = np.random.default_rng(1).normal(size=(NODES, 6)).astype(np.float32)
    rows = {"features": features, "hop": (reference.normalised(dense()) @ features).astype(np.float32)}
    tables = {name: table_of(tmp_path / name, values) for name, values in rows.items()}
    describer = describer_of(tmp_path, reach={"candidates": 6}, tables=tables)
    found, units = inputs_of(describer, *ALL_PAIRS), {name: reference.unit_rows(rows[name]) for name in rows}
    for own in rows:
        lengths = np.log1p(np.linalg.norm(rows[own], axis=1))
        for end, nodes in zip(("node", "other"), ALL_PAIRS, strict=True):
            np.testing.assert_allclose(found[f"length of the {end}'s {own}"], lengths[nodes], atol=1e-5)
        for its in rows:
            cosines = found[f"cosine of the node's {own} and the other's {its}"]
            np.testing.assert_allclose(cosines, (units[own] @ units[its].T)[ALL_PAIRS], atol=2e-3)
    profiles = reference.unit_rows(sum(units.values()))
    likes = np.argsort(-profiles[:-1] @ profiles[-1])[:4]
    assert {*likes} <= {*listed(describer.candidates(np.array([NODES - 1])))[NODES - 1]}


def test_candidates_are_new_targets_and_popular_ones_for_a_node_without_edges(tmp_path):
    describer, links = describer_of(tmp_path, reach={"candidates": 8}), dense()
    nodes = np.random.default_rng(0).permutation(NODES)
    found, more = (listed(describer.candidates(nodes, least)) for least in (0, 12))
    assert list(found) == nodes.tolist()
    for node, others in more.items():
        assert len({*others}) == len(others) >= 12 and others[:8] == found[node]
        assert node not in others and not links[node, others].any()
    assert found[NODES - 1] == np.argsort(-links.sum(1), kind="stable")[:8].tolist()
    repeating = listed(describer_of(tmp_path, reach={"candidates": 20}, repeats=True).candidates(nodes))
    assert all({*np.flatnonzero(links[node])} <= {*others} for node, others in repeating.items())


@pytest.mark.parametrize("two_types", [False, True])
def test_baselines_match_dense_matrices(tmp_path, two_types):
    edges, targets = (EDGES % 20 + [0, 20], range(20, NODES)) if two_types else (EDGES, range(NODES))
    describer, links = describer_of(tmp_path, edges, targets=targets, two_types=two_types), dense(edges)
    units = reference.unit_rows(links)
    overlap = links @ units @ units.T if two_types else links @ links
    nodes = np.arange(20)
    for name, scores in zip(describer.view.baseline_names, (links.sum(0) + 0 * links, overlap), strict=True):
        for node, top in zip(nodes, describer.baseline_top(name, nodes, 5), strict=True):
            allowed = [other for other in targets if other != node and not links[node, other]]
            assert {*top} <= {*allowed}
            np.testing.assert_allclose(scores[node, top], np.sort(scores[node, allowed])[::-1][:5], atol=1e-5)
        (batch,) = describer.candidates(nodes)
        in_order = scores[batch.nodes, batch.others][np.argsort(batch.baselines[name])]
        assert (np.diff(in_order) > -1e-5).all()


def test_offsets_undo_the_drawing_of_negatives(tmp_path):
    describer = describer_of(tmp_path, reach={"candidates": 10, "hard": 4, "random": 10})
    links, nodes, seeds = dense(), np.arange(NODES), 40
    hidden = np.argwhere((links + np.eye(NODES)) == 0)[::50]
    drawn, by_kind = np.zeros_like(links), np.zeros(2)
    for seed in range(seeds):
        ((rows, labels),) = describer.examples(nodes, tuple(hidden.T), seed)
        assert np.array_equal(np.column_stack([rows.nodes, rows.others])[labels], hidden)
        assert len(labels) <= describer.reach.examples(NODES, len(hidden))
        weights = np.exp(-rows.offsets[~labels]) / seeds
        drawn[rows.nodes[~labels], rows.others[~labels]] += weights
        by_kind += np.bincount(rows.inputs[~labels, 1].astype(int), weights)
    is_negative = (links + np.eye(NODES) + dense(hidden, direction="out")) == 0
    assert np.array_equal(drawn > 0, is_negative)
    is_candidate = inputs_of(describer, *np.nonzero(is_negative))["is a candidate"]
    np.testing.assert_allclose(by_kind, np.bincount(is_candidate.astype(int)), rtol=0.03)


def test_a_node_with_more_candidates_than_a_batch_holds_is_described_in_pieces(tmp_path):
    describer = describer_of(tmp_path)
    (whole,) = describer.candidates(np.array([3]))
    describer.batch_pairs = 8
    pieces = [each.inputs for each in describer.candidates(np.array([3]))]
    assert max(map(len, pieces)) <= 12 and np.array_equal(np.vstack(pieces), whole.inputs)


def test_an_edge_of_the_graph_is_certain(tmp_path):
    ((_, described),) = describer_of(tmp_path).pairs(*ALL_PAIRS)
    assert np.array_equal(described.offsets > 0, dense()[ALL_PAIRS] > 0)


def test_a_hub_is_walked_in_part_but_its_edges_and_common_neighbours_are_exact(tmp_path):
    nodes, hub = 300, 0
    ring = np.column_stack([np.arange(1, nodes - 1), np.arange(2, nodes)])
    edges = np.vstack([ring, [(hub, leaf) for leaf in range(1, nodes) if leaf % 30]])
    describer = describer_of(tmp_path, edges, nodes, {"row_entries": 8, "step_entries": 64})
    links, others, hubs = dense(edges, nodes), np.arange(1, nodes), np.full(nodes - 1, hub)
    for pairs in ((hubs, others), (others[::9], hubs[::9])):
        found = inputs_of(describer, *pairs)
        np.testing.assert_allclose(np.expm1(found["common neighbours"]), (links @ links)[pairs], atol=1e-5)
        assert np.array_equal(found["already linked"] > 0, links[pairs] > 0)
        assert np.expm1(found["nodes within the node's reach"]).max() < nodes / 2
    assert sorted(listed(describer.candidates(np.array([hub])))[hub]) == list(range(30, nodes, 30))


@pytest.mark.parametrize("room", [4000, 15_000], ids=["no row stays", "some rows stay"])
def test_no_bit_depends_on_memory_batches_or_threads(tmp_path, monkeypatch, room):
    nodes = 3000
    edges = (np.random.default_rng(2).random((20_000, 2)) ** 2 * nodes).astype(int)
    whole = describer_of(tmp_path, edges, nodes, {"row_entries": 16, "step_entries": 64, "candidates": 20})
    monkeypatch.setattr(adjacency, "READ_NODES", 256)
    monkeypatch.setattr(adjacency, "PASSING_ENTRIES", 4000)
    cramped = Describer(whole.view, whole.reach, PLENTY, 2)
    (held,), cramped.batch_pairs = cramped.graphs, 300
    cramped.graphs = [adjacency.Adjacency(held.csr, held.degrees, 16, room, held.scratch)]
    assert (cramped.graphs[0].rows.starts >= 0).any() == (room > 4000)
    asked = np.arange(0, nodes, 70)
    (expected,), batches = whole.candidates(asked), list(cramped.candidates(asked))
    assert len(batches) > 2 and (cramped.graphs[0].rows.starts < 0).any()
    for field in ("nodes", "others", "inputs", "offsets"):
        assert np.array_equal(
            np.concatenate([getattr(each, field) for each in batches]), getattr(expected, field)
        )
    order = np.random.default_rng(0).permutation(len(expected.nodes))
    again = inputs_of(cramped, expected.nodes[order], expected.others[order])
    assert np.array_equal(np.column_stack(list(again.values())), expected.inputs[order])


@pytest.mark.parametrize("most", [7, adjacency.UNCUT])
def test_rows_are_read_across_the_parts_of_a_csr(tmp_path, monkeypatch, most):
    monkeypatch.setattr(layout, "SMALLEST_RUN_KEYS", 256)
    hub = np.column_stack([np.full(899, 450), np.delete(np.arange(900), 450)])
    edges = np.vstack([hub, np.random.default_rng(0).integers(900, size=(500, 2))])
    csr = describer_of(tmp_path, edges, 910, {}).view.graphs[""]
    asked = np.array([909, 450, 3, 450, 899, 0])
    found = adjacency.read_lists(csr, asked, most)
    assert len(csr.pieces(0, csr.entries)) > 2
    for place, node in enumerate(asked):
        row = np.setdiff1d(edges[(edges == node).any(axis=1)], node)
        thinned = row[np.arange(most) * len(row) // most] if len(row) > most else row
        assert np.array_equal(found.values[found.offsets[place] : found.offsets[place + 1]], thinned)


def test_best_keeps_the_nodes_order_and_breaks_ties_by_the_other():
    nodes, others = np.array([7, 7, 7, 2, 5, 5]), np.array([9, 4, 1, 3, 8, 6])
    places, ranks = best(nodes, others, np.array([0.5, 0.5, 0.1, 0.2, 0.9, 0.3]), 2)
    assert places.tolist() == [1, 0, 3, 4, 5] and ranks.tolist() == [1, 2, 1, 1, 2]
