"""What `auto` makes on a large graph. Here every graph counts as one."""

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.linear_model import Ridge

import hopstream
from hopstream.jobs import extent
from hopstream.stages.propagation import probe
from hopstream.stages.propagation.masking import class_codes
from hopstream.storage.store import HopStore
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.candidates.path import Race
from support import reference
from support.jobs import file_identities, save, small_blocks, write_graph
from support.stores import learnt_bits

NODES = 1200
BRIEF, QUICK = {"epochs": 2}, {"effort": "quick"}


@pytest.fixture(autouse=True)
def large(monkeypatch):
    monkeypatch.setattr(extent, "LARGE_GRAPH", 0)


def rings(folder, signal, labelled=1):
    """Rings of 40 nodes of one class. Where the features' `signal` is weak, every further hop helps."""
    random, nodes = np.random.default_rng(0), np.arange(NODES)
    labels = nodes // 40 % 3
    features = random.normal(size=(NODES, 3)) + signal * np.eye(3)[labels]
    edges = np.concatenate([np.c_[nodes, nodes // 40 * 40 + (nodes + step) % 40] for step in (1, 2)])
    labels[random.random(NODES) >= labelled] = -1
    return save(folder, edges=edges, features=features.astype(np.float32), labels=labels)


def run(workdir, source, until="train", train=BRIEF, **propagate):
    settings = {"train": {"model": "auto"} | train, "propagate": propagate, "resources": {"device": "cpu"}}
    return hopstream.run(workdir=workdir, source=source, until=until, progress=False, **settings)


def series_in(result):
    return set(HopStore(result.store).schema.series)


def gains(workdir):
    view = WorkdirView(workdir)
    return sorted((folder / "manifest.json").read_text() for folder in view.artefact_folders("gate"))


@pytest.mark.parametrize(("signal", "is_deep"), [(0.7, True), (9, False)])
def test_it_goes_deeper_only_if_validation_gains_and_a_rerun_redoes_nothing(tmp_path, signal, is_deep):
    source, workdir = rings(tmp_path, signal, labelled=0.3 if is_deep else 1), tmp_path / "run"
    result = run(workdir, source)
    assert {"auto-near", "auto-near-labels", "auto-out"} <= series_in(result)
    assert bool({"auto-deep", "auto-deep-labels"} & series_in(result)) == is_deep
    assert {stage["state"] for stage in hopstream.status(workdir)["stages"]} == {"finished"}

    before = [file_identities(workdir / folder).keys() for folder in ("cache", "models")]
    run(workdir, source)
    assert file_identities(workdir / "cache").keys() <= before[0]
    assert file_identities(workdir / "models").keys() == before[1]

    stored, anew = (
        pd.read_csv(hopstream.predict(workdir, tmp_path / f"{number}.csv", progress=False, **options))
        for number, options in enumerate(
            [{}, {"source": {key: source[key] for key in ("edges", "features")}}]
        )
    )
    pd.testing.assert_frame_equal(stored, anew)


def test_the_decision_and_the_model_follow_neither_the_tiles_nor_test_labels(tmp_path):
    source = rings(tmp_path, 0.7, labelled=0.2)
    run(tmp_path / "whole", source, train=QUICK, keep="splits")
    with small_blocks(chunk_bytes=16384, run_keys=4096, tiles=(1, 2000, 1)):
        tiled = run(tmp_path / "tiled", source, train=QUICK, keep="splits")
    assert learnt_bits(WorkdirView(tmp_path / "tiled")) == learnt_bits(WorkdirView(tmp_path / "whole"))

    store = HopStore(tiled.store)
    ids = store.array("node_id").read_rows()
    splits = {name: ids[store.array(f"split/{name}").read_rows()] for name in ("train", "valid", "test")}
    labels = np.load(source["labels"])
    labels[splits["test"]] = (labels[splits["test"]] + 1) % 3
    other = source | save(tmp_path / "other", labels=labels) | {"splits": save(tmp_path / "other", **splits)}
    run(tmp_path / "relabelled", other, "propagate")
    assert len(gains(tmp_path / "whole")) == 2 and gains(tmp_path / "relabelled") == gains(tmp_path / "whole")


def test_a_series_that_is_left_out_leaves_no_whole_hop(tmp_path):
    result = run(tmp_path / "run", rings(tmp_path, 9), "propagate", keep="splits")
    hops = WorkdirView(result.workdir).artefact_folders("hop")
    whole = [folder for folder in hops if zarr.open_array(folder, mode="r").shape[0] == NODES]
    assert len(whole) == 1  # from which the default series can go on


def test_labels_that_have_reached_few_nodes_go_further(tmp_path):
    splits = {"train": np.arange(0, NODES, 80), "valid": np.arange(1, NODES, 2)}
    source = rings(tmp_path, 9) | {"splits": save(tmp_path, **splits)}
    assert "auto-deep-labels" in series_in(run(tmp_path / "run", source, "propagate"))


def test_a_thorough_effort_makes_every_series(tmp_path):
    plan = hopstream.plan(workdir=tmp_path / "run", source=rings(tmp_path, 1), train={"effort": "thorough"})
    assert "series auto-spread" in {stage["name"] for stage in plan["stages"]}


@pytest.mark.parametrize("kind", ["number", "multilabel", "no features"])
def test_other_tasks_run(tmp_path, kind):
    source, classes = rings(tmp_path, 1), np.arange(NODES) // 40 % 3
    if kind == "no features":
        del source["features"]
    else:
        labels = 10.0 * classes if kind == "number" else np.eye(3, dtype=bool)[classes]
        source["labels"] = {"path": save(tmp_path, labels=labels)["labels"], "kind": kind}
    assert run(tmp_path / "run", source, train=QUICK).metrics["test"]["mean"] > 0.85


def test_many_classes_share_columns_and_no_node_sees_its_own_label(tmp_path):
    source, classes = write_graph(tmp_path, 600, 3000, classes=60), np.arange(600) % 60
    splits = {"train": np.arange(400), "valid": np.arange(400, 600)}
    series = {"known": {"of": "labels", "hops": 2, "components": 16}}

    def hop_2(labels, name):
        given = source | save(tmp_path / name, labels=labels) | {"splits": save(tmp_path, **splits)}
        result = run(tmp_path / name / "run", given, "propagate", {"model": "sgc"}, series=series)
        return HopStore(result.store).array("series/known/hop_2").read_rows()

    codes, found = class_codes(range(60), 16), hop_2(classes, "first")
    assert len(np.unique(codes, axis=0)) == 60 and set(codes.sum(axis=1)) == {2}
    mean = reference.normalised(reference.adjacency(600, np.load(source["edges"]), self_loops="none"), 0)
    seeds = codes[classes] * (np.arange(600) < 400)[:, None]
    np.testing.assert_allclose(found[400:], (mean @ mean @ seeds)[400:] * 2 / 3, atol=1e-6)

    changed = hop_2(np.r_[7, classes[1:]], "second")
    assert (changed[0] == found[0]).all() and (changed != found).any()


def test_the_probes_ridge_is_scikit_learns():
    random = np.random.default_rng(0)
    inputs, known = random.normal(size=(90, 5)).astype(np.float32), random.normal(size=(60, 2))
    penalty = probe.PENALTY * np.square(inputs[:60]).sum() / 5
    peer = Ridge(penalty, fit_intercept=False).fit(inputs[:60], known - known.mean(axis=0))
    expected = peer.predict(inputs[60:]) + known.mean(axis=0)
    np.testing.assert_allclose(probe._ridge(inputs, known), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("losses", "is_lost"), [([2.9], True), ([2.5], False), ([2.5, 2.4], True), ([0.9, 0.95], False)]
)
def test_trees_give_up_only_if_their_last_gain_cannot_take_them_to_the_lead(losses, is_lost):
    assert Race(start=3, leader=1).is_lost(losses, points=6) == is_lost
