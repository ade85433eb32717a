"""The ranking metrics against scikit-learn, and against every order of the tied pairs."""

from itertools import permutations

import numpy as np
import pytest
from sklearn import metrics

from hopstream.training.tasks.link_scores import against_random, hits_at, ranking_scores


@pytest.mark.parametrize("levels", [1, 4, 10**6])
def test_areas_match_scikit_learn(levels):
    random = np.random.default_rng(levels)
    positives, negatives = random.integers(levels, size=40) * 2.0, random.integers(levels, size=70) * 1.0
    labels, scores = np.arange(110) < 40, np.concatenate([positives, negatives])
    found = against_random(scores, labels)
    assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(labels, scores))
    assert found["average_precision"] == pytest.approx(metrics.average_precision_score(labels, scores))


def test_hits_without_ties_are_the_positives_above_the_kth_negative():
    positives, negatives = np.random.default_rng(0).normal(size=(2, 200))
    assert hits_at(positives, negatives, 50) == (positives > np.sort(negatives)[-50]).mean()
    assert hits_at(positives, negatives[:10], 50) == 1


def test_a_tie_gets_its_share_of_hits():
    assert hits_at(np.zeros(3), np.zeros(99), 20) == pytest.approx(0.2)
    # One negative is above it, and it comes first of the four tied in a quarter of the orders.
    assert hits_at(np.array([1.0]), np.array([2.0, 1, 1, 1, 0]), 2) == pytest.approx(0.25)


def scores_of_one_order(is_true, true_count, k):
    places = [place for place, true in enumerate(is_true, 1) if true]
    best = sum(1 / np.log2(place + 1) for place in range(1, min(true_count, k) + 1))
    gain = sum(1 / np.log2(place + 1) for place in places if place <= k)
    return sum(place <= k for place in places) / true_count, gain / best, 1 / places[0] if places else 0


@pytest.mark.parametrize("k", [1, 3, 10])
def test_each_node_scores_the_mean_over_all_orders_of_its_ties(k):
    random = np.random.default_rng(k)
    nodes = random.permutation(np.repeat(np.arange(30) * 7, random.integers(1, 7, 30)))
    scores, is_true = random.integers(3, size=len(nodes)) / 2, random.random(len(nodes)) < 0.4
    true_counts = np.maximum(1, np.bincount(nodes // 7, is_true).astype(int) + random.integers(2, size=30))
    found = ranking_scores(nodes, scores, is_true, true_counts, k)
    for number, true_count in enumerate(true_counts):
        orders = permutations(np.flatnonzero(nodes == 7 * number))
        ranked = [sorted(order, key=lambda row: -scores[row]) for order in orders]
        expected = np.mean([scores_of_one_order(is_true[rows], true_count, k) for rows in ranked], axis=0)
        assert [found[name][number] for name in ("recall", "ndcg", "mrr")] == pytest.approx(expected)


def test_ndcg_matches_scikit_learn():
    random = np.random.default_rng(1)
    scores, is_true = random.integers(8, size=(9, 40)) * 1.0, random.random((9, 40)) < 0.3
    found = ranking_scores(np.repeat(np.arange(9), 40), scores.ravel(), is_true.ravel(), is_true.sum(1), 5)
    assert found["ndcg"].mean() == pytest.approx(metrics.ndcg_score(is_true, scores, k=5))
