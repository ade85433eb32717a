"""The hops of a typed graph: along paths, and with its types merged."""

import multiprocessing
import random
import signal

import numpy as np
import pytest
import scipy.sparse
import zarr

import hopstream
from hopstream.series.ops import hops
from hopstream.stages.propagation import masking
from hopstream.stages.propagation.engine import hop as engine
from hopstream.stages.propagation.means import Gathering
from hopstream.stages.sampling import node_draws
from hopstream.storage.workdir_view import WorkdirView
from support import typed
from support.interruptions import FILE_OPERATIONS, break_at, kill
from support.jobs import read_hops, same_bits, small_blocks
from support.series import differing, read_series, series_settings


def make(workdir, source, model="sign", resources=None, graph=None, **propagate):
    settings = {"train": {"model": model}, "propagate": {"max_paths": 40} | propagate, "graph": graph or {}}
    resources = {"device": "cpu"} | (resources or {})
    hopstream.run(
        workdir=workdir, source=source, until="propagate", progress=False, resources=resources, **settings
    )
    return read_series(workdir) if series_settings(workdir) else {}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return typed.write_arrays(tmp_path_factory.mktemp("typed"))


@pytest.fixture(scope="module")
def calm(tmp_path_factory, source):
    workdir = tmp_path_factory.mktemp("calm")
    return workdir, make(workdir, source)


def masked_labels(operator):
    """A training paper sees the other folds, and any other paper the mean of what the folds see."""
    nodes, folds = np.arange(typed.COUNTS["paper"]), masking.fold_count(None, typed.CLASSES)
    is_training = np.isin(nodes, typed.SPLITS["train"])
    fold, hot = (folds * node_draws(nodes, purpose=0)).astype(int), np.eye(typed.CLASSES)[typed.LABELS]
    copies = np.stack([operator @ (hot * (is_training & (fold != f))[:, None]) for f in range(folds)])
    return np.where(is_training[:, None], copies[fold, nodes], copies.mean(axis=0))


def test_every_path_matches_scipy(calm):
    workdir, found = calm
    listed = series_settings(workdir)
    assert {"path-at", "path-writes-writes", "labels-cites-at-at", "path-writes-writes-at"} <= listed.keys()
    assert len(listed) == 23
    for name, made in listed.items():
        operator, far = typed.path_operator(made["along"])
        expected = masked_labels(operator) if made["of"] == "labels" else operator @ typed.FEATURES[far]
        np.testing.assert_allclose(
            found[f"{name}/hop_{len(made['along'])}"], expected, atol=1e-5, err_msg=name
        )


def test_the_merged_graph_fills_in_types_without_features(tmp_path, source):
    make(tmp_path, source, "sgc", method="plain", r=0, hops=3, graph={"self_loops": "none"})
    values = {"paper": np.pad(typed.FEATURES["paper"], ((0, 0), (0, 2)))}
    values["venue"] = np.pad(typed.FEATURES["venue"], ((0, 0), (5, 0)))
    values["author"] = typed.row_means(typed.adjacency("writes", "author")[0]) @ values["paper"]
    values["city"] = typed.row_means(typed.adjacency("lives", "city")[0]) @ values["author"]
    blocks = {}
    for relation, ends in typed.ENDS.items():
        for near in ends:
            matrix, far = typed.adjacency(relation, near)
            blocks[near, far] = matrix
    whole = scipy.sparse.block_array(
        [[blocks.get((a, b)) for b in typed.COUNTS] for a in typed.COUNTS]
    ).tolil()
    whole.setdiag(0)
    hop = np.vstack([values[name] for name in typed.COUNTS])
    for found in read_hops(tmp_path):
        np.testing.assert_allclose(found, hop[: typed.COUNTS["paper"]], atol=1e-5)
        hop = typed.row_means(whole.tocsr()) @ hop
    assert not series_settings(tmp_path)


@pytest.mark.parametrize("keep", ["all", "splits"])
def test_small_tiles_give_the_same_bits(tmp_path, source, calm, keep):
    with small_blocks(chunk_bytes=2048, tiles=(1, 200, 2)):
        found = make(tmp_path, source, keep=keep)
    rows = slice(140 if keep == "splits" else None)
    assert not differing(found, {name: values[rows] for name, values in calm[1].items()})
    assert same_bits(read_hops(tmp_path), np.ascontiguousarray(read_hops(calm[0])[:, rows]))


def test_means_of_labels_are_saved_only_if_memory_is_short(tmp_path, monkeypatch, source, calm):
    saved, mean = [], Gathering.mean
    monkeypatch.setattr(Gathering, "mean", lambda *given: (saved.append(given[3]), mean(*given))[1])
    make(tmp_path / "room", source, hops=2)
    assert "paths of paper" in saved and "paths of labels" not in saved
    monkeypatch.setattr(hops, "UNSAVED_MARGIN", 1 << 50)
    assert not differing(make(tmp_path / "short", source), calm[1]) and "paths of labels" in saved


def test_classes_may_take_several_slabs(tmp_path, monkeypatch, source, calm):
    monkeypatch.setattr(masking, "class_slabs", lambda classes, folds: [range(2), range(2, classes)])
    for name, values in make(tmp_path, source, hops=2).items():
        np.testing.assert_allclose(values, calm[1][name], atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_kills_at_random_points_end_in_the_same_bits(tmp_path, source, calm):
    chance, stopped_in = random.Random(0), set()

    def disturbed(operation):
        break_at(operation, kill, FILE_OPERATIONS, pytest.MonkeyPatch())
        make(tmp_path, source, max_paths=6)

    for attempt in range(100):
        is_near_end = (WorkdirView(tmp_path).state().get("running") or "").startswith("paths")
        operation = chance.randint(30, 90 if is_near_end else 90 + 10 * attempt)
        child = multiprocessing.get_context("fork").Process(target=disturbed, args=(operation,))
        child.start()
        child.join()
        if child.exitcode == 0:
            break
        assert child.exitcode == -signal.SIGKILL
        stopped_in.add(WorkdirView(tmp_path).state().get("running"))
    found = read_series(tmp_path)
    assert not differing(found, {name: calm[1][name] for name in found})
    assert same_bits(read_hops(tmp_path), read_hops(calm[0])) and not hopstream.verify(tmp_path)
    assert stopped_in >= {"features", "paths of paper", "paths of labels"}


def test_no_paper_sees_its_own_label_or_a_test_label(tmp_path, calm):
    labels = typed.LABELS.copy()
    labels[[0, *typed.SPLITS["test"]]] = (labels[[0, *typed.SPLITS["test"]]] + 1) % typed.CLASSES
    found = make(tmp_path / "run", typed.write_arrays(tmp_path, labels))
    assert differing(found, calm[1]) == {name for name in found if name.startswith("labels-")}
    assert all(same_bits(found[name][0], calm[1][name][0]) for name in found)


def test_shared_hops_are_computed_once_and_then_deleted(tmp_path, monkeypatch, source):
    titles, compute = [], engine.compute_hop
    monkeypatch.setattr(
        engine, "compute_hop", lambda hop, *rest: (titles.append(hop.title), compute(hop, *rest))
    )
    paths = [["writes", "writes"], ["cites", "writes", "writes"], ["writes", "lives", "lives", "writes"]]
    make(tmp_path, source, hops=0, method="plain", paths=paths, label_paths=False)
    assert sum(title.startswith("paths") for title in titles) == 6
    assert len(list(tmp_path.glob("cache/hop-*"))) == 1  # the merged hop 0, for a later run with more hops
    titles.clear()
    make(tmp_path, source, hops=0, method="plain", paths=paths, label_paths=False)
    assert not titles and {stage["state"] for stage in hopstream.status(tmp_path)["stages"][:-1]} == {
        "finished"
    }


def test_direction_says_which_end_gathers(tmp_path, source):
    make(tmp_path, source, hops=2, label_paths=False, graph={"direction": "out"})
    assert series_settings(tmp_path).keys() == {"path-at", "path-cites", "path-cites-at", "path-cites-cites"}


def test_the_plan_lists_the_paths_and_their_cap(tmp_path, source):
    plan = hopstream.plan(
        workdir=tmp_path, source=source, train={"model": "sign"}, propagate={"max_paths": 2}
    )
    assert plan["advice"][-1].splitlines() == [
        "2 path(s); more are left out by propagate.max_paths:",
        "  paper -at- venue: features",
        "  paper -cites- paper: features and labels",
    ]
    assert {"paths of venue", "paths of paper", "paths of labels"} < {
        stage["name"] for stage in plan["stages"]
    }


def test_a_path_that_cannot_be_walked_is_refused(tmp_path, source):
    with pytest.raises(
        hopstream.InputError, match=r"venue does not gather along a relation 'writes'.*take: at"
    ):
        make(tmp_path, source, paths=[["at", "writes"]])
    with pytest.raises(hopstream.InputError, match=r"\[writes\], which ends at the type author"):
        hopstream.plan(workdir=tmp_path, source=source, propagate={"paths": [["writes"]]})
    assert not list(tmp_path.glob("graph/*"))


def test_the_store_has_the_rows_of_the_labelled_type(calm):
    store = zarr.open_group(calm[0] / "hops.zarr", mode="r")
    assert store["node_id"][:].tolist() == list(range(150)) and np.array_equal(
        store["labels"][:], typed.LABELS
    )
    assert store.attrs["hopstream"]["format"] == 2
