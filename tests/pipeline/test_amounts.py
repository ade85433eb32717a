"""Whole runs that predict amounts."""

import json

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.metrics import mean_absolute_error, r2_score

import hopstream
from hopstream.storage.errors import InputError
from hopstream.training import HopDataset
from hopstream.training.models import MODELS
from support.jobs import save

NODES = 400
RANDOM = np.random.default_rng(0)
# Nodes are joined to those with a similar level, which each feature shows with noise.
LEVEL = np.sort(RANDOM.normal(size=NODES))
SOURCES = np.arange(NODES).repeat(4)
EDGES = np.column_stack([SOURCES, (SOURCES + RANDOM.integers(1, 12, len(SOURCES))).clip(max=NODES - 1)])
FEATURES = (LEVEL[:, None] + RANDOM.normal(size=(NODES, 4))).astype(np.float32)
BALANCE = 1e7 - 5e3 * LEVEL
SPEND = 80 * np.exp(1.5 * LEVEL + 0.1 * RANDOM.normal(size=NODES))
SPLITS = dict(zip(("train", "valid", "test"), np.split(RANDOM.permutation(NODES), [240, 320]), strict=True))
TEST = SPLITS["test"]
AUTO = {"model": "auto", "effort": "quick", "epochs": 3}


def source_in(folder, **targets):
    source = save(folder, edges=EDGES, features=FEATURES) | {"splits": save(folder, **SPLITS)}
    pd.DataFrame({"id": range(NODES), **targets}).to_csv(folder / "amounts.csv", index=False)
    return source | {"labels": {"path": folder / "amounts.csv", "kind": "number", "columns": list(targets)}}


def run(workdir, source, train, **settings):
    settings = {
        "propagate": {"hops": 2, "method": "plain", "r": 0},
        "resources": {"device": "cpu"},
    } | settings
    return hopstream.run(workdir=workdir, source=source, train=train, progress=False, **settings)


def predicted(workdir):
    return pd.read_csv(hopstream.predict(workdir, workdir / "predicted.csv", progress=False))


@pytest.fixture(scope="module")
def one_target(tmp_path_factory):
    folder = tmp_path_factory.mktemp("balance")
    return folder / "run", source_in(folder, balance=BALANCE)


@pytest.fixture(scope="module")
def two_targets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("both")
    targets = {"<b>spend": SPEND, "balance": np.where(np.arange(NODES) % 5, BALANCE, np.nan)}
    source = source_in(folder, **targets)
    return run(folder / "run", source, AUTO), source


@pytest.mark.parametrize("model", sorted(MODELS.keys() - {"auto"}))
def test_every_model_predicts_in_the_users_units(one_target, model):
    workdir, source = one_target
    train = {
        "model": model,
        "epochs": 40,
        "lr": 0.05 if model in ("sgc", "s2gc", "nafs", "lightgbm") else 0.01,
    }
    metrics = run(workdir, source, train | {"hidden": 16, "smooth": model == "mlp"}).metrics
    table = predicted(workdir)
    assert list(table) == ["node_id", "prediction"]
    score = r2_score(BALANCE[TEST], table["prediction"][TEST])
    assert metrics["metric"] == "r2" and metrics["test"]["mean"] == pytest.approx(score, abs=1e-4)
    assert score > 0.8
    mean = np.full(len(TEST), BALANCE[SPLITS["train"]].mean())
    assert metrics["baselines"]["mean"]["test"] == pytest.approx(r2_score(BALANCE[TEST], mean), abs=1e-6)


def test_auto_predicts_a_heavy_tail_beside_a_target_with_gaps(two_targets):
    result, _ = two_targets
    table = predicted(result.workdir).iloc[TEST]
    assert list(table) == ["node_id", "prediction_<b>spend", "prediction_balance"]
    assert r2_score(np.log(SPEND[TEST]), np.log(table["prediction_<b>spend"])) > 0.9
    assert r2_score(BALANCE[TEST], table["prediction_balance"]) > 0.9
    assert list(result.metrics["metrics"]["test"]) == ["r2", "rmse", "mae"]
    assert json.loads((result.workdir / "models/auto/model.json").read_text())["format"] == 2
    _, labels = HopDataset(result.store, split="test")[[0, 1]]
    np.testing.assert_allclose(labels[:, 0], SPEND[np.sort(TEST)[:2]], rtol=1e-6)


def test_the_report_shows_amounts(two_targets):
    result, _ = two_targets
    report = hopstream.report(result.workdir).read_text()
    for text in ("Predicted and actual &lt;b&gt;spend", "Always the mean", "Variance explained by target"):
        assert text in report
    assert f"{result.metrics['test']['mean']:.3f}" in report and "<b>spend" not in report


def test_no_node_sees_its_own_amount_or_a_test_amount(tmp_path):
    node, changed = SPLITS["train"][0], SPEND.copy()
    changed[[node, *TEST]] *= 1000
    propagate, stores = {"hops": 1, "series": {"known": {"of": "labels", "hops": 3}}}, []
    for name, amounts in (("before", SPEND), ("after", changed)):
        source = source_in(tmp_path / name, spend=amounts)
        store = run(tmp_path / name / "run", source, {}, propagate=propagate, until="propagate").store
        stores.append(
            np.stack([zarr.open(store / f"series/known/hop_{hop}", mode="r")[:] for hop in (1, 2, 3)])
        )
    before, after = stores
    assert (before[:, node] == after[:, node]).all() and (before != after).any()


def test_tune_lowers_an_error(tmp_path):
    source, train = source_in(tmp_path, spend=SPEND), {"model": "sgc", "metric": "mae", "epochs": 20}
    settings = {"source": source, "train": train, "propagate": {"hops": 1}, "progress": False}
    best = hopstream.tune(workdir=tmp_path / "run", tune={"trials": 3}, **settings)
    metrics = hopstream.run(best, progress=False).metrics
    assert metrics["test"]["mean"] == pytest.approx(
        mean_absolute_error(SPEND[TEST], predicted(tmp_path / "run")["prediction"][TEST]), rel=1e-4
    )
    untuned = hopstream.run(workdir=tmp_path / "untuned", **settings).metrics
    assert metrics["valid"]["mean"] <= untuned["valid"]["mean"] < metrics["baselines"]["mean"]["valid"]


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"metric": "accuracy"}, "labels are amounts. Choose one of r2, rmse, mae"),
        ({"class_weight": "balanced"}, "train.class_weight is for classes"),
        ({"model": "gamlp", "rlu_epochs": [2]}, "train.rlu_epochs is for classes"),
    ],
)
def test_settings_for_classes_are_refused_before_any_work(one_target, tmp_path, train, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, one_target[1], train)
    assert not (tmp_path / "hops.zarr").exists()
