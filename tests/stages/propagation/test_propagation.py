import tempfile
from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import hopstream
from hopstream.stages.propagation import pruning
from hopstream.stages.propagation.engine import held
from hopstream.stages.propagation.engine import tiling as tiling_module
from support import reference
from support.jobs import propagate, same_bits, save, small_blocks, write_graph

TOLERANCE = {"float32": 1e-5, "float16": 2e-3}
RULES = [
    {"method": "plain"},
    {"sigma": 1.3},
    {"sigma": 0.8, "temperature": 1},
    {"local_attention": False},
    {"sigma": 1.3, "global_attention": False},
    {"sigma": 1.3, "renormalize": True},
    {"similarity": "cosine", "renormalize": True},
    {"sigma": 1.3, "residual": 0.4},
]


def assert_matches(found, expected, dtype="float32"):
    assert found.dtype == dtype
    for hop, wanted in zip(found, expected, strict=True):
        assert reference.relative_error(hop, wanted) < TOLERANCE[dtype]


def test_one_step_by_hand(tmp_path):
    source = save(tmp_path, edges=np.array([[0, 1], [1, 0], [0, 1]]), features=np.array([[3.0, 0], [0, 4.0]]))
    weight = np.exp(-5 / 8)
    gathered = np.array([1.5, 2 * weight])
    gate = 1 / (1 + np.exp((2 * 1.5 / np.hypot(*gathered) - 1) / 10))
    found = propagate(tmp_path / "run", source, hops=1, sigma=2)[1, 0]
    assert found == pytest.approx(gate * gathered + (1 - gate) * np.array([3, 0]), rel=1e-6)


@pytest.mark.parametrize(("margin", "reads", "arrays"), [(0, 1, 2), (1 << 60, 3, 1)])
def test_a_hop_is_read_back_only_if_two_do_not_fit(tmp_path, monkeypatch, margin, reads, arrays):
    source, filled, made = write_graph(tmp_path / "graph"), [], []
    expected, read, allocate = propagate(tmp_path / "usual", source), held.read_in_parallel, held._reused
    monkeypatch.setattr(tiling_module, "HELD_MARGIN", margin)
    monkeypatch.setattr(held, "read_in_parallel", lambda *given: filled.append(given) or read(*given))
    monkeypatch.setattr(held, "_reused", lambda *given: made.append(allocate(*given)) or made[-1])
    with small_blocks():
        assert same_bits(propagate(tmp_path / "run", source, resources={"threads": 2}), expected)
    assert (len(filled), len(set(map(id, made)))) == (reads, arrays)


@st.composite
def awkward_graphs(draw):
    """Isolated nodes, repeated and one-way edges, self loops, all-zero rows and odd widths."""
    nodes, width = draw(st.integers(3, 40)), draw(st.sampled_from([1, 3, 8, 13, 32, 47, 100]))
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    edges = random.integers(nodes - 1, size=(draw(st.sampled_from([0, 1, 5, 60, 200])), 2))
    edges = np.concatenate([edges, edges[:3], edges[:2, [0, 0]]])
    features = random.normal(size=(nodes, width)) / np.sqrt(width) * (random.random((nodes, 1)) > 0.2)
    weights = random.integers(0, 9, len(edges)) / 4 if draw(st.booleans()) else None
    return edges, weights, features.astype(np.float32)


@settings(max_examples=60)
@given(
    graph=awkward_graphs(),
    rule=st.sampled_from(RULES),
    dtype=st.sampled_from(list(TOLERANCE)),
    r=st.sampled_from([0, 0.3, 0.5, 1]),
    shape=st.fixed_dictionaries(
        {
            "direction": st.sampled_from(["both", "in", "out"]),
            "self_loops": st.sampled_from(["one", "none", "keep"]),
            "repeats": st.sampled_from(["drop", "sum"]),
        }
    ),
    tiles=st.sampled_from([None, (1, 7, 1), (3, 50, 2)]),
)
def test_hops_match_the_dense_reference(graph, rule, dtype, r, shape, tiles):
    edges, weights, features = graph
    with tempfile.TemporaryDirectory() as name, small_blocks(chunk_bytes=32 * features.shape[1], tiles=tiles):
        source = save(Path(name), edges=edges, features=features)
        source["edges"] = {"path": source["edges"], "first_id": 0}
        if weights is not None:
            source["edges"] |= save(Path(name), weight_file=weights)
        found = propagate(Path(name) / "run", source, shape, hops=2, dtype=dtype, r=r, **rule)
    operator = reference.normalised(reference.adjacency(len(features), edges, weights, **shape), r)
    assert_matches(found, reference.hops(operator, features, 2, **rule), dtype)


@pytest.mark.parametrize("maps_panels", [False, True])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_a_hub_larger_than_a_tile_has_the_same_bits_however_it_is_cut(tmp_path, dtype, maps_panels):
    random = np.random.default_rng(1)
    edges = np.concatenate([[[700, node] for node in range(1400)], random.integers(1500, size=(2000, 2))])
    features = random.random((1500, 11), np.float32)
    source = save(tmp_path, edges=edges, features=features)
    whole = propagate(tmp_path / "whole", source, hops=2, sigma=1, dtype=dtype)
    operator = reference.normalised(reference.adjacency(1500, edges))
    assert_matches(whole, reference.hops(operator, features, 2), dtype)
    for number, tiles in enumerate([(1, 333, 1), (2, 5000, 3), (99, 1100, 2)]):
        with small_blocks(chunk_bytes=8192, run_keys=1024, tiles=tiles, maps_panels=maps_panels):
            threads = {"threads": number + 1}
            cut = propagate(tmp_path / str(number), source, None, threads, hops=2, sigma=1, dtype=dtype)
        assert same_bits(cut, whole)


def test_a_million_equal_terms_sum_accurately(tmp_path):
    nodes = 1_000_001
    edges = np.stack([np.arange(1, nodes), np.zeros(nodes - 1, int)], axis=1)
    source = save(tmp_path, edges=edges, features=np.full((nodes, 1), 0.1, np.float32))
    found = propagate(tmp_path / "run", source, hops=1, method="plain", r=0)
    assert found[1, 0, 0] == pytest.approx(0.1, rel=1e-5)


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_rows_are_normalised_and_zero_rows_stay(tmp_path, norm):
    source = save(tmp_path, edges=np.array([[0, 1]]), features=np.array([[3, -4], [0, 0], [0, 2]]))
    first = [3 / 7, -4 / 7] if norm == "l1" else [0.6, -0.8]
    found = propagate(tmp_path / "run", source, hops=0, normalize=norm)[0]
    assert found == pytest.approx(np.array([first, [0, 0], [0, 1]]))


@pytest.mark.parametrize("weighted", [False, True])
def test_pruned_hops_have_the_bits_of_full_ones(tmp_path, monkeypatch, weighted):
    source = write_graph(tmp_path, nodes=900, edges=1100, width=40, labelled=0.02)
    graph = {"repeats": "sum" if weighted else "drop"}
    full = propagate(tmp_path / "all", source, graph, hops=5, sigma=3)
    restrict, pruned = pruning.restrict, []
    monkeypatch.setattr(pruning, "restrict", lambda *given: pruned.append(given[2].count) or restrict(*given))
    kept = np.flatnonzero(np.load(source["labels"]) >= 0)
    with small_blocks(chunk_bytes=8192, tiles=(2, 300, 4)):
        for hops in (4, 5):
            found = propagate(tmp_path / "few", source, graph, hops=hops, sigma=3, keep="splits")
            assert same_bits(found, full[: hops + 1, kept])
            assert len(pruned) >= 2 and pruned[-1] == len(kept)
            assert len(list((tmp_path / "few" / "cache").glob("hop-*"))) == 1
    assert zarr.open_array(tmp_path / "few/hops.zarr/node_id")[:].tolist() == kept.tolist()


def test_keep_takes_a_file_of_nodes(tmp_path):
    source = write_graph(tmp_path)
    keep = save(tmp_path, keep=np.array([77, 3, 50, 3]))["keep"]
    full = propagate(tmp_path / "all", source)
    assert same_bits(propagate(tmp_path / "few", source, keep=keep), full[:, [3, 50, 77]])


@pytest.mark.parametrize("keep", ["all", "splits"])
def test_label_hops_are_mean_hops_of_training_labels_alone(tmp_path, keep):
    source = write_graph(tmp_path, nodes=400, edges=900, classes=40, labelled=0.5)
    with small_blocks(chunk_bytes=8192, tiles=(2, 300, 4)):
        propagate(tmp_path / "run", source, hops=1, label_hops=3, keep=keep)
    store = zarr.open_group(tmp_path / "run/hops.zarr", mode="r")
    nodes, train = store["node_id"][:], store["split/train"][:]
    seeds = np.zeros((400, 40))
    seeds[nodes[train], store["labels"][:][train]] = 1
    mean = reference.normalised(reference.adjacency(400, np.load(source["edges"]), self_loops="none"), r=0)
    expected = reference.hops(mean, seeds, 3, method="plain")[3][nodes]
    assert reference.relative_error(store["label_hop_3"][:], expected) < 1e-5


def test_float16_warns_when_it_flushes_values(tmp_path, caplog):
    source = save(tmp_path, edges=np.array([[0, 1], [1, 2], [2, 3]]), features=np.eye(4) * 1e-7)
    propagate(tmp_path / "run", source, hops=3, method="plain", dtype="float16")
    assert (
        "float16 flushes" in caplog.text and "of hop " in caplog.text and "the features to" not in caplog.text
    )


def test_a_hop_that_outgrows_float16_is_refused(tmp_path):
    edges = np.array([[0, leaf] for leaf in range(1, 50)])
    source = save(tmp_path, edges=edges, features=np.full((50, 2), 60000.0))
    with pytest.raises(hopstream.InputError, match=r"Row 0 of hop 1 grows too large for float16.*float32"):
        propagate(tmp_path / "run", source, method="plain", dtype="float16")
    source = save(tmp_path, edges=49 - edges, features=np.full((5000, 2), 60000.0), keep=np.array([49]))
    with pytest.raises(hopstream.InputError, match="A row of hop 1 grows"):
        propagate(tmp_path / "run", source, hops=1, keep=source.pop("keep"), method="plain", dtype="float16")


def test_statistics_describe_the_hop(tmp_path):
    from hopstream.storage.store import HopStore

    source = write_graph(tmp_path, nodes=300)
    with small_blocks(tiles=(2, 300, 4)):
        found = propagate(tmp_path / "run", source, hops=2, method="plain")
    statistics = HopStore(tmp_path / "run/hops.zarr").array("hop_2").info["statistics"]
    cosines = (reference.unit_rows(found[1]) * reference.unit_rows(found[2])).sum(axis=1)
    assert statistics["over_smoothed"] == np.count_nonzero(cosines >= 0.95) > 0
    assert statistics["tracked"] == np.packbits(cosines >= 0.95).tobytes().hex()
    assert np.repeat(*statistics["cosines"]) == pytest.approx(np.sort(cosines), abs=0.003)
    assert np.repeat(*statistics["norms"]) == pytest.approx(
        np.sort(np.linalg.norm(found[2], axis=1)), rel=0.07
    )
