"""Scores of a ranking of pairs. Where scores tie, each is the mean over all orders of the tied pairs."""

import numpy as np
from scipy.special import gammaln

from hopstream.training.tasks.metrics import area_under_precision, area_under_roc
from hopstream.training.tasks.thresholds import ranked_counts


def roc_auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    return float(area_under_roc(*_counts(positives, negatives)))


def average_precision(positives: np.ndarray, negatives: np.ndarray) -> float:
    return float(area_under_precision(*_counts(positives, negatives)))


def _counts(positives: np.ndarray, negatives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scores = np.concatenate([positives, negatives])
    return ranked_counts(np.arange(len(scores)) < len(positives), scores)


def hits_at(positives: np.ndarray, negatives: np.ndarray, k: int) -> float:
    """The share of the positives that fewer than `k` of the negatives outrank."""
    ordered = np.sort(negatives)
    below, not_above = (np.searchsorted(ordered, positives, side) for side in ("left", "right"))
    above, tied = len(ordered) - not_above, not_above - below
    return float(np.clip((k - above) / (tied + 1), 0, 1).mean())


def ranking_scores(
    nodes: np.ndarray, scores: np.ndarray, is_true: np.ndarray, true_counts: np.ndarray, k: int
) -> dict[str, np.ndarray]:
    """Recall and NDCG of the top `k`, and the reciprocal rank of the first true pair, for each node.

    The first three arguments have a row for each ranked pair. `true_counts` has one for each distinct node,
    in ascending order. It also counts the true pairs that were not ranked, which are misses.
    """
    order = np.lexsort((-scores, nodes))
    nodes, scores, is_true = nodes[order], scores[order], is_true[order]
    is_new_node = _differs(nodes)
    node, place = _runs(is_new_node)
    tie, place_in_tie = _runs(is_new_node | _differs(scores))
    tied, true_in_tie = np.bincount(tie)[tie], np.bincount(tie, is_true)[tie]

    def by_node(values: np.ndarray) -> np.ndarray:
        return np.bincount(node, values, len(true_counts))

    found = true_in_tie / tied * (place < k)
    best_gains = np.cumsum(1 / np.log2(np.arange(k) + 2))
    true_before = np.cumsum(is_true) - is_true
    rows = np.arange(len(nodes))
    no_true_above_tie = true_before[rows - place_in_tie] == true_before[rows - place]
    is_first = no_true_above_tie * _chance_of_first(place_in_tie, tied, true_in_tie)
    return {
        "recall": by_node(found) / true_counts,
        "ndcg": by_node(found / np.log2(place + 2)) / best_gains[np.minimum(true_counts, k) - 1],
        "mrr": by_node(is_first / (place + 1)),
    }


def _differs(values: np.ndarray) -> np.ndarray:
    """Whether each value differs from the one before it."""
    differs = np.ones(len(values), bool)
    differs[1:] = values[1:] != values[:-1]
    return differs


def _runs(begins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number of each row's run, and the row's place in it."""
    run = np.cumsum(begins) - 1
    return run, np.arange(len(begins)) - np.flatnonzero(begins)[run]


def _chance_of_first(place: np.ndarray, tied: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The chance that the first of `true` pairs among `tied` shuffled ones comes at `place`."""
    false = tied - true
    is_possible = (true > 0) & (place <= false)
    place = np.minimum(place, false)
    only_false_before = (
        gammaln(false + 1) - gammaln(false - place + 1) - gammaln(tied + 1) + gammaln(tied - place + 1)
    )
    return is_possible * np.exp(only_false_before) * true / np.maximum(tied - place, 1)
