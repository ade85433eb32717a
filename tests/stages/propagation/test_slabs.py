"""Slabs of columns give the bits of bands, and resume under any other strategy."""

from itertools import count

import numpy as np
import pytest

import hopstream
from hopstream.stages.kernels.interface import Rule
from hopstream.stages.propagation import strategy
from hopstream.stages.propagation.engine.tiling import HopShape, Machine
from hopstream.storage.artefact import Artefact
from hopstream.storage.column_groups import KIND
from hopstream.storage.store import HopStore
from support import reference
from support.jobs import force_strategy, propagate, same_bits, save, shrink, write_graph

PLAIN = {"method": "plain", "hops": 4}
# The groups in a slab, whether that fits in memory, and the tiles of a hop if it does not.
STRATEGIES = {
    "bands": (0, True, None),
    "wide slabs": (3, True, None),
    "narrow slabs": (1, True, None),
    "tiled slabs": (1, False, (2, 300, 2)),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """With a hub, weights, and a last group that is not full."""
    folder = tmp_path_factory.mktemp("graph")
    files = write_graph(folder, nodes=900, edges=1000, width=70, labelled=0.02)
    edges = np.concatenate([np.load(files["edges"]), [[899, node] for node in range(1, 900, 1)][:600]])
    weights = np.random.default_rng(0).random(len(edges), np.float32)
    arrays = save(folder, edges=edges, weight_file=weights)
    return files | {"edges": {"path": arrays["edges"], "weight_file": arrays["weight_file"]}}


def run(workdir, source, name, **settings):
    groups, fits, tiles = STRATEGIES[name]
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch, chunk_bytes=32768, run_keys=4096, tiles=tiles)
        force_strategy(patch, groups, fits)
        return propagate(workdir, source, resources={"threads": 2}, **PLAIN | settings)


@pytest.mark.parametrize("name", list(STRATEGIES)[1:])
@pytest.mark.parametrize("settings", [{}, {"keep": "splits"}, {"dtype": "float16", "r": 0, "keep": "splits"}])
def test_slabs_give_the_bits_of_bands(tmp_path, source, name, settings, caplog):
    caplog.set_level("DEBUG", "hopstream")
    expected = run(tmp_path / "bands", source, "bands", **settings)
    assert "slabs of columns" not in caplog.text
    assert same_bits(run(tmp_path / "slabs", source, name, **settings), expected)
    assert "slabs of columns" in caplog.text and hopstream.verify(tmp_path / "slabs") == []
    left = len(list((tmp_path / "slabs/cache").glob("hop-*")))
    assert left == (0 if not settings else 3 if "dtype" in settings else 5)  # the groups of the last full hop


def test_joined_hops_have_their_statistics(tmp_path, source):
    found = run(tmp_path, source, "wide slabs")
    cosines = (reference.unit_rows(found[2]) * reference.unit_rows(found[3])).sum(axis=1)
    statistics = HopStore(tmp_path / "hops.zarr").array("hop_3").info["statistics"]
    assert np.repeat(*statistics["cosines"]) == pytest.approx(np.sort(cosines), abs=0.003)


class StopError(Exception):
    pass


def watch_writes(patch, stop_at=None):
    """The chunks of hops that get committed. The write numbered `stop_at`, and all after it, fail."""
    begin_write, numbers, committed = Artefact.begin_write, count(), []

    def watched(artefact, name, *parts, **options):
        is_chunk = artefact.path.name.startswith("hop-") and name.startswith("c/")
        if is_chunk and stop_at is not None and next(numbers) >= stop_at:
            raise StopError
        commit = begin_write(artefact, name, *parts, **options)
        return lambda: (commit(), is_chunk and committed.append((artefact.path.name, name)))

    patch.setattr(Artefact, "begin_write", watched)
    return committed


@pytest.mark.parametrize("keep", ["all", "splits"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("wide slabs", "tiled slabs"),
        ("tiled slabs", "bands"),
        ("narrow slabs", "wide slabs"),
        ("bands", "wide slabs"),
    ],
)
def test_a_stopped_run_resumes_under_another_strategy(tmp_path, source, keep, before, after):
    with pytest.MonkeyPatch.context() as patch:
        writes = watch_writes(patch)
        expected = run(tmp_path / "calm", source, before, keep=keep)
    for stop_at in np.linspace(len(writes) // 4, len(writes) - 1, 3, dtype=int):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(StopError):
            done = watch_writes(patch, stop_at)
            run(tmp_path / str(stop_at), source, before, keep=keep)
        with pytest.MonkeyPatch.context() as patch:
            later = watch_writes(patch)
            assert same_bits(run(tmp_path / str(stop_at), source, after, keep=keep), expected)
        assert not set(done) & set(later)


def test_more_hops_go_on_from_the_slabs_of_the_last_full_one(tmp_path, source):
    expected = run(tmp_path / "bands", source, "bands", keep="splits", hops=5)
    run(tmp_path / "slabs", source, "wide slabs", keep="splits")
    run(tmp_path / "slabs", source, "wide slabs", keep="splits")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hopstream.series.ops.features.hop_zero", None)
        assert same_bits(run(tmp_path / "slabs", source, "narrow slabs", keep="splits", hops=5), expected)


def test_a_damaged_group_is_computed_again(tmp_path, source):
    expected = run(tmp_path / "calm", source, "bands")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(StopError):
        watch_writes(patch, 40)
        run(tmp_path / "run", source, "wide slabs")
    for chunk in (tmp_path / "run/cache").glob(f"{KIND}-*/c/1/0"):
        chunk.write_bytes(b"")
    assert same_bits(run(tmp_path / "run", source, "wide slabs"), expected)


def test_named_series_and_labels_run_in_slabs_too(tmp_path, source):
    series = {"far": {"stored_hops": [3]}, "known": {"of": "labels", "folds": 8}}
    stores = []
    for name in ("bands", "narrow slabs"):
        run(tmp_path / name, source, name, series=series, label_hops=2)
        store = HopStore(tmp_path / name / "hops.zarr")
        stores.append({member: store.artefact(member).digest() for member in store.members})
    assert stores[0] == stores[1]


@pytest.mark.parametrize(("width", "memory", "most"), [(128, 15.5, 130e9), (768, 23.5, 800e9)])
def test_a_hop_of_papers100m_reads_and_writes_little(width, memory, most):
    nodes, entries = 111_059_956, 3_231_371_744
    shapes = [HopShape(nodes, nodes, width, 2, entries, False)] * 3
    task = strategy.Task(shapes, Rule(), entries, 1_546_782, [True] * 3)
    chosen = strategy.choose_strategy(task, Machine(int(memory * 2**30), 8), np.inf)
    assert chosen.slab_groups and all(cost.reads + cost.writes < most for cost in chosen.costs[:2])
    assert not strategy.choose_strategy(task, Machine(400 << 30, 8), np.inf).slab_groups
