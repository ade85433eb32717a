"""The scores of a model of links, or of a baseline, by their names in metrics.json.

Where pairs tie, each score is the mean over all their orders.
"""

import numpy as np
from scipy.special import gammaln

from hopstream.training.tasks.metrics import TOP, area_under_precision, area_under_roc
from hopstream.training.tasks.thresholds import ranked_counts

HITS = (20, 50, 100)


def among_candidates(
    nodes: np.ndarray, scores: np.ndarray, labels: np.ndarray, true_counts: np.ndarray, ranked_nodes: int
) -> dict[str, float]:
    """The arrays have a row for each pair. Those of the `ranked_nodes` that have no row score 0."""
    _, firsts, numbers = np.unique(nodes, return_index=True, return_inverse=True)
    found = ranking_scores(numbers, scores, labels, true_counts[firsts].astype(np.int64), TOP)
    recall, ndcg, mrr = (
        np.pad(found[name], (0, ranked_nodes - len(firsts))) for name in ("recall", "ndcg", "mrr")
    )
    return {
        f"recall_at_{TOP}": float(recall.mean()),
        f"ndcg_at_{TOP}": float(ndcg.mean()),
        "mrr": float(mrr.mean()),
        "standard_error": float(recall.std() / np.sqrt(ranked_nodes)),
    }


def against_random(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Empty unless there are both edges and non-edges."""
    edges, others = scores[labels], scores[~labels]
    if not (len(edges) and len(others)):
        return {}
    counts = ranked_counts(labels, scores)
    return {
        "roc_auc": float(area_under_roc(*counts)),
        "average_precision": float(area_under_precision(*counts)),
        **{f"hits_at_{k}": hits_at(edges, others, k) for k in HITS},
    }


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
