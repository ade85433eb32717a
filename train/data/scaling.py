"""Standardising inputs by the training rows, so that defaults work whatever the scale of a hop."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

# Above this kurtosis, a column's variance comes from a few rows, as that of a rare word does.
RARE_KURTOSIS = 10
STEP_VALUES = 1 << 18


@dataclass(frozen=True)
class Scaling:
    """x ↦ (x − shift) · factor, in float32."""

    shift: np.ndarray
    factor: np.ndarray


def standardising(read: Callable[[], Iterable[np.ndarray]], blocks: int | np.ndarray) -> Scaling:
    """Zero mean and unit variance for each column of the rows that `read` yields.

    Rare and constant columns are scaled up no more than a typical column of their block is. Otherwise a
    word seen in one training row would outweigh all the others. `blocks` is as for `np.split`.
    """

    def steps() -> Iterable[np.ndarray]:
        for values in read():
            size = max(1, STEP_VALUES // values.shape[1])
            for first in range(0, len(values), size):
                yield values[first : first + size].astype(np.float64)

    count, total = 0, np.zeros(1)
    for values in steps():
        count, total = count + len(values), total + values.sum(axis=0)
    mean = total / count
    second, fourth = np.zeros_like(mean), np.zeros_like(mean)
    for values in steps():
        squares = np.square(values - mean)
        second += squares.sum(axis=0) / count
        fourth += np.square(squares).sum(axis=0) / count
    spread = np.sqrt(second)
    # Below this, a column's spread is float32 rounding.
    constant = spread <= np.maximum(1e-6 * np.abs(mean), 1e-30)
    unreliable = constant | (fourth > RARE_KURTOSIS * np.square(second))
    for block in np.split(np.arange(len(mean)), blocks):
        varying = spread[block[~constant[block]]]
        typical = np.quantile(varying, 0.9, method="lower") if len(varying) else 1.0
        spread[block] = np.where(unreliable[block], np.maximum(spread[block], typical), spread[block])
    return Scaling(mean.astype(np.float32), (1 / spread).astype(np.float32))
