"""The scores of a model of links, or of a baseline, by their names in metrics.json."""

import numpy as np

from hopstream.training.tasks.metrics import TOP
from hopstream.training.tasks.ranking import average_precision, hits_at, ranking_scores, roc_auc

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
    hits = {f"hits_at_{k}": hits_at(edges, others, k) for k in HITS}
    return {"roc_auc": roc_auc(edges, others), "average_precision": average_precision(edges, others), **hits}
