import numpy as np
import pytest

from hopstream.stages.graph import spill
from hopstream.stages.graph.build import build_graph
from hopstream.stages.graph.radix import sort_keys
from hopstream.stages.sampling import sample_edges
from hopstream.stages.settings import GraphSettings
from hopstream.stages.sources.formats.arrays.views import MemoryRows, PairEdges
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.workdir import Workdir
from support import reference
from support.jobs import small_blocks


def build(folder, pairs, nodes, weights=None, **settings):
    edges = PairEdges(MemoryRows("edges", pairs), None if weights is None else MemoryRows("weights", weights))
    return build_graph(edges, nodes, GraphSettings(**settings), Workdir(folder), Runtime(1 << 40, threads=2))


def dense(graph):
    matrix = np.diag(graph.degrees.read_rows()[:, 1].astype(float))
    for window in graph.csr.windows():
        matrix[window.rows, window.columns] += window.weights if graph.csr.weighted else 1
    return matrix


@pytest.mark.parametrize("count", [0, 1, 15, 16, 700, 50_000])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (5, 2**32), (2**32, 1), (300, 300), (2**32, 2**32)])
def test_the_radix_sort_is_numpys_stable_sort(count, rows, columns):
    random = np.random.default_rng(count)
    skewed_rows = rows - 1 - (rows * random.random(count) ** 9).astype(np.uint64)
    keys = skewed_rows << 32 | random.integers(columns, size=count, dtype=np.uint64)
    order = np.argsort(keys, kind="stable")
    for weights in (None, np.arange(count, dtype=np.float32)):
        sort_keys(found := keys.copy(), weights)
        assert np.array_equal(found, keys[order])
    assert np.array_equal(weights, order)


@pytest.mark.parametrize("direction", ["both", "in", "out"])
@pytest.mark.parametrize(
    ("repeats", "weighted"), [("drop", False), ("sum", False), ("drop", True), ("sum", True)]
)
def test_the_csr_holds_the_adjacency_in_sorted_rows(tmp_path, direction, repeats, weighted):
    random = np.random.default_rng(0)
    pairs = np.concatenate(
        [random.integers(5, 300, (1900, 2)), [[7, node] for node in range(300)] * 2, [[9, 9]] * 99]
    )
    weights = random.integers(1, 9, len(pairs)) / 4 if weighted else None
    with small_blocks(run_keys=128):
        graph = build(tmp_path, pairs, 320, weights, direction=direction, repeats=repeats)
        assert len(graph.csr.parts.info["part_entries"]) > 2
        expected = reference.adjacency(320, pairs, weights, direction, "keep", repeats)
        assert np.array_equal(dense(graph), expected)
    assert (
        graph.csr.read(0, graph.csr.entries)[0].tolist()
        == np.nonzero(expected * (1 - np.eye(320)))[1].tolist()
    )
    assert np.array_equal(graph.degrees.read_rows().sum(axis=1), expected.sum(axis=1))


def test_the_summary_counts_what_was_dropped(tmp_path):
    summary = build(tmp_path, np.array([[0, 1], [1, 0], [0, 1], [2, 2], [1, 3]]), 5).summary
    counts = [
        summary[name] for name in ("edges", "entries", "repeats", "self_loops", "isolated", "largest_degree")
    ]
    assert counts == [5, 4, 2, 1, 2, 2]
    assert summary["degree_histogram"] == [2, 2, 1]


def test_the_spill_shrinks_as_it_is_merged_and_is_gone_at_the_end(tmp_path, monkeypatch):
    sizes, drop = [], spill.Spill.drop_from

    def watched(self, key):
        drop(self, key)
        sizes.append(sum(path.stat().st_size for path in (self.artefact.path / "keys").iterdir()))

    monkeypatch.setattr(spill.Spill, "drop_from", watched)
    with small_blocks(run_keys=1 << 12):
        monkeypatch.setattr("hopstream.stages.graph.sort.FEWEST_PARTS_PER_DROP", 1)
        build(tmp_path, np.random.default_rng(0).integers(999, size=(12_000, 2)), 999)
    assert len(sizes) > 3 and sizes == sorted(set(sizes), reverse=True)
    assert not list(tmp_path.glob("cache/*"))


def test_samples_are_edges_of_the_graph(tmp_path):
    with small_blocks():
        graph = build(tmp_path, np.random.default_rng(0).integers(99, size=(700, 2)), 99, repeats="sum")
        even = np.arange(99) % 2 == 0
        for among in (None, even):
            sample = sample_edges(graph.csr, 50, among)
            assert len(sample.rows) > 40
            assert np.array_equal(dense(graph)[sample.rows, sample.columns], sample.weights)
    assert even[sample.rows].all() and even[sample.columns].all()
