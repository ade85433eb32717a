"""Scales numbers to about mean 0 and variance 1, so that no outlier swamps a distance between rows."""

import numpy as np

from hopstream.stages.sources.encoders.interface import State

# Values are kept linear up to this many standard deviations from the centre, and logarithmic beyond.
LINEAR = 3
# Up to this many values are left out of a fit if they lie this many times further out than all the others.
MOST_FAR_VALUES, FAR = 3, 30


def usual_values(values: np.ndarray) -> np.ndarray:
    """Without NaN, and without a code such as 999999 or 9999-12-31, however many cells hold it."""
    values = values[~np.isnan(values)]
    if len(distinct := np.unique(values)) < 3:
        return values
    middle = distinct[len(distinct) // 2]
    furthest = np.sort(abs(distinct - middle))[1:][-MOST_FAR_VALUES - 1 :]
    gaps = np.flatnonzero(furthest[1:] > FAR * furthest[:-1])
    return values[abs(values - middle) <= furthest[gaps[0]]] if gaps.size else values


def fit_scale(values: np.ndarray) -> State:
    """The mean and standard deviation, with the outer 1% at each end moved in."""
    if not len(values):
        return {"centre": 0.0, "scale": 1.0}
    low, high = np.quantile(values, 0.01, method="higher"), np.quantile(values, 0.99, method="lower")
    inner = values.clip(low, high) if low < high else values
    spread = inner.std() if np.ptp(inner) else 0
    return {"centre": float(inner.mean()), "scale": float(spread or abs(inner.mean()) or 1)}


def scaled(values: np.ndarray, state: State) -> np.ndarray:
    standard = (values - state["centre"]) / state["scale"]
    linear = standard.clip(-LINEAR, LINEAR)
    return linear + np.arcsinh(standard - linear)


def unscaled(values: np.ndarray, state: State) -> np.ndarray:
    linear = values.clip(-LINEAR, LINEAR)
    return (linear + np.sinh(values - linear)) * state["scale"] + state["centre"]


def with_marker(columns: list[np.ndarray], state: State) -> np.ndarray:
    """(rows, columns) float32 with 0 for NaN, and a last column that marks it if the state has one."""
    marker = [np.isnan(columns[0])] if state["marks_empty"] else []
    return np.nan_to_num(np.column_stack([*columns, *marker]).astype(np.float32), copy=False)
