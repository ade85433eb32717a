"""OGB's Evaluator scores OGB's data sets, and agrees with our own metrics."""

import sys
from contextlib import contextmanager

import numpy as np
import pytest


@contextmanager
def evaluator_scores():
    """What each call of `Evaluator.eval` returns. The class is loaded afresh each time, so no patch holds."""
    scores = []

    def watch(frame, event, returned):
        if event == "return" and frame.f_code.co_qualname == "Evaluator.eval":
            scores.extend(returned.values())

    sys.setprofile(watch)
    try:
        yield scores
    finally:
        sys.setprofile(None)


def reported(result):
    """The validation and test score of each baseline, and then the model's."""
    baselines = [score for baseline in result["baselines"].values() for score in baseline.values()]
    return [*baselines, result["valid"]["mean"], result["test"]["mean"]]


def to_report(scores):
    """The trees are reported only where they are the best without the graph."""
    constant, linear, trees, model = zip(scores[::2], scores[1::2], strict=True)
    return [*constant, *max(constant, linear, trees, key=lambda pair: pair[0]), *linear, *model]


def test_ogb_evaluator_agrees_and_starts_nothing(data, tmp_path, train):
    own, loaded = train(data.write(tmp_path / "a"), epochs=2), "ogb" in sys.modules
    store = data.write(tmp_path / "b", dataset={"evaluator": "ogbn-arxiv", "metric": "acc"})
    with evaluator_scores() as scores:
        official = train(store, epochs=2)
    assert to_report(scores) == reported(official)
    assert (official["valid"], official["test"]) == (own["valid"], own["test"])
    assert ("ogb" in sys.modules) == loaded


def test_ogb_evaluator_agrees_on_roc_auc_with_unknown_labels(data, tmp_path, train):
    random = np.random.default_rng(0)
    labels = (data.labels[:, None] == np.arange(112) % 3) ^ (random.random((len(data.labels), 112)) < 0.2)
    labels = np.where(random.random(labels.shape) < 0.3, -1, labels)
    own = train(data.write(tmp_path / "a", labels=labels), metric="roc_auc", epochs=5)
    about = {"evaluator": "ogbn-proteins", "metric": "roc_auc"}
    store = data.write(tmp_path / "b", labels=labels, dataset=about)
    with evaluator_scores() as scores:
        official = train(store, epochs=5)
    assert to_report(scores) == reported(official)
    assert to_report(scores) == pytest.approx(reported(own), abs=1e-9)
    assert 0.55 < scores[-1] < 0.95
