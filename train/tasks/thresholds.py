"""Where to cut a ranking into yes and no."""

import numpy as np

TINY = 1e-7


def ranked_counts(actual: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The true and the false positives at each distinct threshold, from the highest down."""
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)  # of each run of ties
    true = np.cumsum(actual[order])[ends]
    return true, ends + 1 - true


def best_thresholds(actual: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """The logits above which to say yes for the best F1, and for the best accuracy."""
    levels = np.unique(scores)[::-1]
    if len(levels) < 2 or not actual.any():
        return 0.0, 0.0
    true, false = (counts[:-1] for counts in ranked_counts(actual, scores))
    between = (levels[:-1] + levels[1:]) / 2
    f1, gain = 2 * true / (true + false + actual.sum()), true - false
    return float(between[f1.argmax()]), float(between[gain.argmax()])
