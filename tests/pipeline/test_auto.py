"""Whole runs of `auto`, and of other models on named series."""

import json
import shutil

import numpy as np
import pytest
import zarr

import hopstream
from hopstream.storage.errors import InputError
from hopstream.storage.workdir_view import WorkdirView
from hopstream.training.data import table
from hopstream.training.models import neural
from hopstream.training.saved.model_folder import load_model
from support.command_line import cli
from support.jobs import SGC, arguments, file_identities, save, write_graph
from support.releases import RELEASES, unpack
from support.stores import learnt_bits

NODES = 300
LABELS = np.arange(NODES) % 3
SPLITS = dict(
    zip(("train", "valid", "test"), np.split(np.arange(NODES) * 7 % NODES, [150, 225]), strict=True)
)
AUTO = {"model": "auto", "effort": "quick", "epochs": 3}
SERIES = {"means": {"method": "plain", "r": 0, "hops": 1}, "known": {"of": "labels", "hops": 2}}


def graph_in(folder, **changes):
    source = write_graph(folder, NODES, 1500) | save(folder, **changes)
    return source | {"splits": save(folder, **SPLITS)}


def run(workdir, source, train=AUTO, **settings):
    settings = {"propagate": {"hops": 2}, "resources": {"device": "cpu"}} | settings
    return hopstream.run(workdir=workdir, source=source, train=train, progress=False, **settings)


def predicted(workdir, **options):
    output = hopstream.predict(workdir, workdir / "predicted.zarr", progress=False, **options)
    return {name: array[:] for name, array in zarr.open_group(output, mode="r").arrays()}


def accuracy(workdir, rows=SPLITS["test"], **options):
    return np.mean(predicted(workdir, **options)["prediction"][rows] == rows % 3)


def series_read(workdir):
    return list(load_model(WorkdirView(workdir)).stores[0].get("series", {}))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("auto")
    run(folder / "home", graph_in(folder / "graph"))
    return folder / "home"


@pytest.fixture(scope="module")
def by_hand(tmp_path_factory):
    """LightGBM, on the default series and on SERIES."""
    folder = tmp_path_factory.mktemp("by-hand")
    train = {"model": "lightgbm", "epochs": 10}
    run(folder / "home", graph_in(folder / "graph"), train, propagate={"hops": 2, "series": SERIES})
    return folder / "home"


def test_it_is_one_saved_model_that_predicts_as_it_scored(home):
    metrics = json.loads((home / "metrics.json").read_text())
    assert accuracy(home) == metrics["test"]["mean"] > metrics["baselines"]["linear"]["test"] + 0.05
    assert set(metrics["baselines"]) == {"majority", "no_graph", "linear", "label_propagation"}
    assert sum(each["weight"] for each in metrics["candidates"]) == pytest.approx(1)
    embedding = predicted(home, embeddings=True)["embedding"]
    assert np.array_equal(embedding[:, :6], zarr.open_array(home / "hops.zarr/hop_0", mode="r")[:])
    assert hopstream.verify(home) == []
    assert {stage["state"] for stage in hopstream.status(home)["stages"]} == {"finished"}


def test_test_labels_and_the_budget_change_no_bit(home, tmp_path, monkeypatch):
    labels = LABELS.copy()
    labels[SPLITS["test"]] = (labels[SPLITS["test"]] + 1) % 3
    monkeypatch.setattr(neural, "fits_in_memory", lambda *_: False)
    monkeypatch.setattr(table.MemoryTable, "read", None)
    assert run(tmp_path / "run", graph_in(tmp_path, labels=labels)).metrics["test"]["mean"] < 0.2
    assert learnt_bits(WorkdirView(tmp_path / "run")) == learnt_bits(WorkdirView(home))
    assert np.array_equal(predicted(tmp_path / "run")["probability"], predicted(home)["probability"])


def test_two_classes_and_no_features(tmp_path):
    source = graph_in(tmp_path, labels=np.minimum(LABELS, 1))
    del source["features"]
    metrics = run(tmp_path / "run", source, AUTO | {"smooth": True, "metric": "roc_auc"}).metrics
    assert metrics["test"]["mean"] > 0.9 and metrics["baselines"]["linear"]["test"] == 0.5
    assert "smoothing" in metrics


def test_several_labels_with_unknowns_and_only_the_splits_kept(tmp_path):
    labels = np.column_stack([LABELS == 0, LABELS < 2]).astype(int)
    labels[::7, 0] = -1
    source, propagate = graph_in(tmp_path, labels=labels), {"hops": 2, "keep": "splits"}
    metrics = run(tmp_path / "run", source, propagate=propagate).metrics
    assert metrics["metric"] == "f1_micro" and metrics["test"]["mean"] > 0.85
    right = (predicted(tmp_path / "run")["prediction"] == labels)[SPLITS["test"]]
    assert right[labels[SPLITS["test"]] >= 0].mean() == metrics["metrics"]["test"]["accuracy"]


def test_another_graph_is_scored_with_or_without_labels(home, by_hand, tmp_path, caplog):
    later, rows = write_graph(tmp_path / "later", 240, 1200, labelled=0.8, seed=1), np.arange(240)
    store = run(tmp_path / "like", later, {}, propagate={"like": home}, until="propagate").store
    assert accuracy(home, rows, store=store) > 0.8 and "no labels to propagate" not in caplog.text
    del later["labels"]
    store = run(tmp_path / "like", later, {}, propagate={"like": home}, until="propagate").store
    assert accuracy(home, rows, store=store) > 0.75 and "only the candidates that need none" in caplog.text
    store = run(tmp_path / "like", later, {}, propagate={"like": by_hand}, until="propagate").store
    with pytest.raises(InputError, match=r"reads the series known, which .* lacks"):
        predicted(by_hand, store=store)
    train = AUTO | {"series": ["known", "means"]}
    hopstream.train(by_hand / "hops.zarr", workdir=tmp_path / "told", train=train, progress=False)
    assert accuracy(tmp_path / "told", rows, store=store) > 0.7


@pytest.mark.parametrize("given", ["labels", "splits"])
def test_given_targets_hide_the_stores_label_series(given, home, tmp_path):
    settings = {"workdir": tmp_path / "run", "source": {given: graph_in(tmp_path)[given]}, "progress": False}
    metrics = hopstream.train(home / "hops.zarr", train=AUTO, **settings).metrics
    stored = zarr.open_group(home / "hops.zarr", mode="r").attrs["hopstream"]["series"]
    assert {stored[name]["settings"]["of"] for name in series_read(tmp_path / "run")} == {
        "features",
        "degrees",
    }
    assert accuracy(tmp_path / "run") == metrics["test"]["mean"]
    with pytest.raises(InputError, match="made from other labels"):
        hopstream.train(home / "hops.zarr", train=AUTO | {"series": ["auto-labels"]}, **settings)


@pytest.mark.parametrize("chosen", [{"hops": 0}, {"series": ["auto-labels"], "hops": 1}])
def test_it_reads_no_more_than_it_is_told(chosen, home, tmp_path):
    metrics = hopstream.train(
        home / "hops.zarr", workdir=tmp_path, train=AUTO | chosen, progress=False
    ).metrics
    read = {name for candidate in metrics["candidates"] for name in candidate["series"]}
    assert read == {"auto-labels"} if "series" in chosen else not read & {"auto-labels", "auto-spread"}
    assert accuracy(tmp_path) == metrics["test"]["mean"] > 0.6


def test_a_store_of_the_first_release(tmp_path):
    unpack(RELEASES[0] / "workdirs.tar.xz", tmp_path, "models")
    before = file_identities(store := tmp_path / "models/hops.zarr")
    metrics = hopstream.train(store, workdir=tmp_path / "run", train=AUTO, progress=False).metrics
    assert metrics["valid"]["mean"] > metrics["baselines"]["majority"]["valid"]
    assert file_identities(store) == before


def test_a_model_of_label_series_is_refused_once_they_have_changed(by_hand, tmp_path):
    copy, source = shutil.copytree(by_hand, tmp_path / "copy"), graph_in(tmp_path, labels=(LABELS + 1) % 3)
    source |= {name: by_hand.parent / f"graph/{name}.npy" for name in ("edges", "features")}
    run(copy, source, {}, propagate={"hops": 2, "series": SERIES}, until="propagate")
    with pytest.raises(InputError, match=r"labels or splits of .* have changed since lightgbm"):
        predicted(copy)


@pytest.mark.parametrize(
    ("train", "series", "columns"),
    [
        ({"model": "sgc"}, [], 6),
        ({"model": "sgc", "series": ["means"]}, ["means"], 6),
        ({"model": "sign"}, ["means"], 4 * 6),  # the two share hop 0
        ({"model": "lightgbm", "series": ["known", "means"], "hops": 2}, ["known", "means"], 2 * 3 + 2 * 6),
    ],
)
def test_models_read_the_series_that_they_should(train, series, columns, by_hand, tmp_path):
    store = by_hand / "hops.zarr"
    metrics = hopstream.train(store, workdir=tmp_path, train=train | {"epochs": 5}, progress=False).metrics
    assert series_read(tmp_path) == series
    assert load_model(WorkdirView(tmp_path)).design.shape.columns == columns
    assert accuracy(tmp_path) == metrics["test"]["mean"]
    if train["model"] == "sgc":
        hop = zarr.open_array(store / ("series/means/hop_1" if series else "hop_2"), mode="r")[:]
        assert np.array_equal(predicted(tmp_path, embeddings=True)["embedding"], hop)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train.series=absent"], "absent, which the store lacks"),
        (["train.series=known"], "known, which sgc cannot read"),
        (["train.series=[default,means]"], "sgc reads one series"),
        (["train.series=means", "train.hops=2"], "must be from 0 to 1"),
        (["train.series=known", "train.hops=0", "train.model=lightgbm"], "must be from 1 to 2"),
    ],
)
def test_series_that_cannot_be_read_are_refused_before_any_hop(words, message, tmp_path):
    given = [*arguments(write_graph(tmp_path), workdir=tmp_path / "run"), "train.model=sgc", *words]
    given += [
        f"propagate.series.{name}.{key}={value}" for name in SERIES for key, value in SERIES[name].items()
    ]
    for command in ("plan", "run"):
        assert message in " ".join(cli(command, *given, status=2).split())
    assert not list(tmp_path.glob("run/**/hop*"))


def test_smoothing_without_every_node_is_refused_by_the_plan_but_auto_skips_it(tmp_path):
    settings = {"source": write_graph(tmp_path), "propagate": {"keep": "splits"}, "workdir": tmp_path / "run"}
    assert (
        "train.smooth needs every node" in hopstream.plan(train=SGC | {"smooth": True}, **settings)["refusal"]
    )
    assert hopstream.plan(train=AUTO | {"smooth": True}, **settings)["refusal"] is None
