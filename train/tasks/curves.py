"""Precision-recall and calibration curves."""

from typing import Any

import numpy as np

from hopstream.training.tasks.thresholds import ranked_counts

CURVE_POINTS, CALIBRATION_BINS = 100, 10


def probability_curves(actual: np.ndarray, probabilities: np.ndarray) -> dict[str, Any]:
    if not actual.any():
        return {}
    true, false = ranked_counts(actual, probabilities)
    shown = np.unique(np.searchsorted(true, np.linspace(1, true[-1], CURVE_POINTS)))
    bins = np.minimum(probabilities * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.int64)
    counts = np.bincount(bins)
    predicted, observed = (
        np.bincount(bins, each)[counts > 0] / counts[counts > 0] for each in (probabilities, actual)
    )
    return {
        "positive_share": float(actual.mean()),
        "precision_recall": {
            "recall": (true / true[-1])[shown].tolist(),
            "precision": (true / (true + false))[shown].tolist(),
        },
        "calibration": {
            "predicted": predicted.tolist(),
            "observed": observed.tolist(),
            "counts": counts[counts > 0].tolist(),
        },
    }
