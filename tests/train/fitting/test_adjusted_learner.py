import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import f1_score, log_loss

from hopstream.storage.errors import InputError
from hopstream.training.data.targets import Targets
from hopstream.training.fitting import adjusted_learner
from hopstream.training.models import spec_of
from hopstream.training.models.spec import Design, Shape
from hopstream.training.saved.model_folder import load_model
from hopstream.training.settings import TrainSettings
from support.stores import predicted


def correct_and_smooth(data, plain):
    """The corrected and the smoothed probabilities, by dense matrices."""
    adjacency, rows = data.graph.adjacency().toarray(), data.splits["train"]
    truth = np.eye(3)[data.labels[rows]]

    def spread(start):
        values = start
        for _ in range(20):
            values = 0.8 * adjacency @ values + 0.2 * start
        return values

    errors = np.zeros_like(plain)
    errors[rows] = truth - plain[rows]
    size, errors = np.abs(errors).sum() / len(rows), spread(errors)
    corrected = (plain + size * errors / np.abs(errors).sum(axis=1, keepdims=True)).clip(0, 1)
    guesses = corrected.copy()
    guesses[rows] = truth
    smoothed = spread(guesses)
    return corrected, smoothed / smoothed.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("model", ["sgc", "gamlp", "appnp", "lightgbm"])
def test_smoothing_matches_a_dense_one(model, data, tmp_path, workdir, runtime, train, monkeypatch):
    store, settings = data.write(tmp_path / "s"), {"model": model, "hops": 0, "epochs": 5}
    train(store, data.graph, **settings)
    plain = predicted(workdir, runtime, data.graph)[1]
    monkeypatch.setattr(adjusted_learner, "BLENDS", np.array([[0.2, 0.3, 0.5]], np.float32))
    result, test = train(store, data.graph, smooth=True, **settings), data.splits["test"]
    corrected, smoothed = correct_and_smooth(data, plain)
    expected = 0.2 * plain + 0.3 * corrected + 0.5 * smoothed
    classes, probabilities = predicted(workdir, runtime, data.graph)
    np.testing.assert_allclose(probabilities, expected / expected.sum(axis=1, keepdims=True), atol=1e-4)
    assert np.mean(classes[test] == data.labels[test]) == result["test"]["mean"]


def test_smoothing_is_kept_only_where_it_helps(data, tmp_path, workdir, train):
    result = train(data.write(tmp_path / "s"), data.graph, hops=0, smooth=True, runs=2)
    assert result["smoothing"]["after"] == max(result["valid"]["runs"]) > result["smoothing"]["before"] + 0.15
    unrelated = (data.hops[0][:, -1] > 0).astype(int)
    result = train(data.write(tmp_path / "t", labels=unrelated), data.graph, hops=0, smooth=True, epochs=60)
    assert result["smoothing"]["after"] >= result["smoothing"]["before"] > 0.9
    assert load_model(workdir).arrays["smoothing"]["blend"][2] < 1


def test_smoothing_follows_gamlp_with_given_splits_and_no_test_split(data, tmp_path, train):
    targets = Targets(splits={name: data.splits[name] for name in ("train", "valid")})
    result = train(data.write(tmp_path / "s"), data.graph, targets, model="gamlp", label_hops=2, smooth=True)
    assert result["metrics"]["valid"]["accuracy"] == result["valid"]["mean"] > 0.9


def test_without_the_graph_smoothing_is_refused_but_auto_skips_it(data, tmp_path, train):
    store = data.write(tmp_path / "s")
    with pytest.raises(InputError, match=r"train\.smooth needs the graph and every node"):
        train(store, smooth=True)
    assert "smoothing" not in train(store, model="auto", effort="quick", epochs=2, smooth=True)


def test_calibration_lowers_the_log_loss(data, tmp_path, workdir, runtime, train):
    store, test, losses = data.write(tmp_path / "s"), data.splits["test"], []
    for calibrate in (False, True):
        train(store, select="last", calibrate=calibrate)
        losses.append(log_loss(data.labels[test], predicted(workdir, runtime)[1][test]))
    assert losses[1] < 0.8 * losses[0]


@pytest.mark.parametrize("model", ["sgc", "lightgbm"])
def test_the_plan_covers_calibrating_many_classes(model):
    spec, shape = spec_of(TrainSettings(model=model, calibrate=True, epochs=1)), Shape(1, 1, 1000)
    outputs, labels = np.eye(1000, dtype=np.float32), np.arange(1000)
    shape.task.calibration(outputs[:2, :2], labels[:2])  # loads the optimiser
    tracemalloc.start()
    shape.task.calibration(outputs, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    design = Design(spec, spec.hyperparameters(2, 1), shape, 0)
    assert peak + outputs.nbytes < spec.judging_bytes(shape, 1000) < spec.working_bytes(design, 1000, 1)


@pytest.mark.parametrize("multilabel", [False, True])
def test_a_threshold_finds_a_rare_class_and_predict_uses_it(
    multilabel, tmp_path, data, workdir, runtime, train
):
    random = np.random.default_rng(0)
    hop = random.normal(size=(3000, 2)).astype(np.float32)
    rare = (hop + 1.5 * random.normal(size=hop.shape) > 3).astype(int)
    labels, test = rare if multilabel else rare[:, 0], slice(2000, None)
    splits = dict(zip(("train", "valid", "test"), np.arange(3000).reshape(3, -1), strict=True))
    store = data.write(tmp_path / "s", hops=[hop], labels=labels, splits=splits)
    plain, result = (
        train(store, metric="f1", select="last", lr=0.3, calibrate=each) for each in (False, True)
    )
    assert result["test"]["mean"] > plain["test"]["mean"] + 0.05
    decisions, probabilities = predicted(workdir, runtime)
    thresholds = result["calibration"]["thresholds"]
    assert max(thresholds) < 0.4
    assert np.array_equal(decisions.reshape(3000, -1), probabilities[:, -len(thresholds) :] > thresholds)
    assert f1_score(labels[test], decisions[test], average="macro") == pytest.approx(result["test"]["mean"])
