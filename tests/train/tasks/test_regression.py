"""The warp, the metrics and the arithmetic of regression, against plain references."""

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn import metrics

from hopstream.storage.labels.coding import AMOUNTS
from hopstream.training.tasks.metrics import METRICS
from hopstream.training.tasks.regression import MIXTURE_PENALTY, Regression
from hopstream.training.tasks.warp import Warp

NORMAL, OTHER = np.random.default_rng(0).normal(size=(2, 4000))
LIGHT = {"normal": NORMAL, "far from zero": 1e9 + NORMAL, "tiny": 1e-12 * NORMAL, "ratings": NORMAL.round()}
HEAVY = {
    "log-normal": 50 * np.exp(2 * NORMAL),
    "tiny": 1e-12 * np.exp(2 * NORMAL),
    "losses": -np.exp(2 * NORMAL),
    "both tails": NORMAL / OTHER,
    "mostly zero": np.exp(2 * NORMAL) * (OTHER > 1),
    "one wild value": np.r_[NORMAL[1:], 1e9],
}


@pytest.mark.parametrize(
    ("amounts", "heavy"), [(each, kind is HEAVY) for kind in (LIGHT, HEAVY) for each in kind.values()]
)
def test_only_a_heavy_tail_is_tamed_and_the_amounts_come_back(amounts, heavy):
    warp = Warp.fitted(amounts)
    warped = warp.apply(amounts)
    assert bool(warp.width) == heavy
    assert (warped.mean(), warped.std()) == pytest.approx((0, 1), abs=1e-6)
    assert np.sort(np.abs(warped))[-2] < 8
    np.testing.assert_allclose(
        warp.undo(warped), amounts, rtol=1e-9, atol=1e-9 * np.median(np.abs(amounts)) + 1e-14
    )


def test_wild_outputs_stay_near_the_training_range():
    amounts = HEAVY["log-normal"]
    low, high = Warp.fitted(amounts).undo(np.array([-1e6, 1e6]))
    assert low == 0 and amounts.max() < high < 2.1 * amounts.max()


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("r2", metrics.r2_score),
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
    ],
)
def test_metrics_match_scikit_learn_and_leave_unknown_amounts_out(name, reference):
    labels = np.column_stack([NORMAL, 100 * OTHER])
    predicted = labels + np.column_stack([OTHER, 30 * NORMAL])
    labels[::3, 1] = np.nan
    expected = [
        reference(y[~np.isnan(y)], p[~np.isnan(y)]) for y, p in zip(labels.T, predicted.T, strict=True)
    ]
    assert METRICS[name].score(None, labels, predicted) == pytest.approx(np.mean(expected))


def test_mixture_weights_are_the_best_on_the_simplex():
    errors = np.stack([NORMAL, 0.8 * NORMAL + OTHER, 2 * OTHER - NORMAL, 3 * NORMAL])
    penalty = MIXTURE_PENALTY * np.mean(NORMAL**2)
    best = minimize(
        lambda weights: np.mean((weights @ errors) ** 2) + penalty * weights @ weights,
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-12,
    )
    np.testing.assert_allclose(Regression([Warp()]).mixture_weights(errors), best.x, atol=1e-4)


@pytest.mark.parametrize(("metric", "factor"), [("rmse", np.exp(0.5)), ("mae", 1)])
def test_a_tamed_amount_is_predicted_as_its_mean_or_its_median_by_the_metric(metric, factor):
    typical = np.exp(0.5 * NORMAL)[:, None]
    labels = typical * np.exp(OTHER)[:, None]
    task = Regression([Warp.fitted(labels[:, 0])])
    outputs = task.targets(typical)
    adjusted = task.adjustment(outputs, labels, lambda each: -METRICS[metric].score(task, labels, each))
    assert np.median(task.decide(adjusted.calibration(outputs)) / typical) == pytest.approx(factor, rel=0.1)


def test_propagated_seeds_give_the_mean_of_the_known_amounts():
    labels = np.array([[-1, 10], [3, np.nan], [np.nan, np.nan]])
    sums = np.array([[0.25, 0.25, 0.5], [0, 0, 1]], np.float32) @ AMOUNTS.seeds(labels, range(6))
    task = Regression([Warp(mean=2.0), Warp(deviation=5.0)])
    np.testing.assert_allclose(task.decide(task.label_outputs(sums)), [[1, 10], [2, 0]], rtol=1e-6)
