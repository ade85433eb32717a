"""What every training adds: the baselines before it, and every metric after it."""

import json
import tracemalloc

import numpy as np
import pytest
from sklearn import metrics

from hopstream.training.fitting import assessment, problem
from hopstream.training.fitting.learner import Predictor
from hopstream.training.models import MODELS
from hopstream.training.settings import TrainSettings
from support.stores import predicted, write_store

ROUNDS = {"model": "gamlp", "label_hops": 2, "rlu_epochs": [2], "rlu_threshold": 0.4}


@pytest.mark.parametrize(
    "settings", [*({"model": name} for name in MODELS), ROUNDS], ids=lambda s: s["model"]
)
def test_every_model_has_baselines_and_the_metrics_of_its_best_run(settings, data, tmp_path, train):
    result = train(data.write(tmp_path / "s"), data.graph, effort="quick", epochs=2, runs=2, **settings)
    commonest, best = (
        np.bincount(data.labels[data.splits["train"]]).argmax(),
        np.argmax(result["valid"]["runs"]),
    )
    for split in ("valid", "test"):
        assert result["metrics"][split]["accuracy"] == result[split]["runs"][best]
        assert result["baselines"]["majority"][split] == np.mean(data.labels[data.splits[split]] == commonest)
        assert 0.55 < result["baselines"]["linear"][split] < 0.8  # the features alone give about 0.68
        assert 0.55 < result["baselines"]["no_graph"][split] < 0.8


def test_a_baseline_that_wins_is_named(data, tmp_path, train, caplog):
    train(data.write(tmp_path / "s"))
    assert "beats" not in caplog.text
    train(data.write(tmp_path / "t", hops=[data.hops[0], data.hops[1][::-1]]))
    assert (
        "the best model without the graph scores" in caplog.text and "Try `train.model=auto`" in caplog.text
    )


@pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel"])
def test_every_metric_matches_scikit_learn(kind, data, tmp_path, workdir, runtime, train):
    one_hot = np.eye(3, dtype=int)[data.labels]
    labels = {"binary": one_hot[:, 0], "multiclass": data.labels, "multilabel": one_hot}[kind].copy()
    labels[data.splits["test"][::5]] = -1
    result = train(data.write(tmp_path / "s", labels=labels), hops=0)
    rows = np.setdiff1d(data.splits["test"], data.splits["test"][::5])
    decisions, probabilities = (each[rows] for each in predicted(workdir, runtime))
    ranked = (labels[rows], probabilities[:, 1]) if kind == "binary" else (one_hot[rows], probabilities)
    assert result["metrics"]["test"] == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels[rows].ravel(), decisions.ravel()),
            "f1": metrics.f1_score(labels[rows], decisions, average="macro"),
            "f1_micro": metrics.f1_score(labels[rows], decisions, average="micro"),
            "roc_auc": metrics.roc_auc_score(*ranked),
            "average_precision": metrics.average_precision_score(*ranked),
        }
    )
    curves = json.loads((workdir.models / "sgc/history.json").read_text())["curves"]
    precision, recall, _ = metrics.precision_recall_curve(ranked[0].ravel(), ranked[1].ravel())
    points = zip(*curves["precision_recall"].values(), strict=True)
    assert set(points) <= set(zip(recall, precision, strict=True))
    assert sum(curves["calibration"]["counts"]) == ranked[0].size


def test_rows_that_the_model_does_not_read_may_hold_nan(data, tmp_path, train, caplog):
    splits, hops = {name: rows[rows > 0] for name, rows in data.splits.items()}, np.stack(data.hops)
    hops[:, 0] = np.nan
    for model in ("sgc", "lightgbm"):
        result = train(data.write(tmp_path / "s", hops=hops, splits=splits), model=model)
        assert "linear" in result["baselines"]
    hops[0] = np.nan
    result = train(data.write(tmp_path / "t", hops=hops, splits=splits), hops=1)
    assert list(result["baselines"]) == ["majority"]
    assert "There is no score without the graph" in caplog.text


def test_a_sample_of_the_validation_rows_can_be_ranked(data, tmp_path, train, monkeypatch):
    labels, valid = (data.labels == 0).astype(int), data.splits["valid"]
    labels[valid[labels[valid] == 1][1:]] = -1
    monkeypatch.setattr(problem, "judged_rows", lambda classes: 3)
    result = train(data.write(tmp_path / "s", labels=labels), model="lightgbm", metric="roc_auc")
    assert result["valid"]["mean"] > 0.9 and "linear" in result["baselines"]


def test_the_outputs_of_many_classes_are_never_held_whole(tmp_path):
    rows, classes = np.arange(4002), 5000
    splits = {"train": rows[:2], "valid": rows[2:]}
    store = write_store(tmp_path / "s", [np.ones((len(rows), 1), np.float32)], classes - 1 - rows, splits)
    opened = problem.Problem(problem.ModelSources(store, TrainSettings(model="sgc")), None, on_test=False)
    predictor = Predictor(lambda rows: np.zeros((len(rows), classes), np.float32), None)
    tracemalloc.start()
    scores = assessment.assess(opened, predictor, "valid").metrics
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(rows) * classes and list(scores) == ["accuracy", "f1", "f1_micro"]
