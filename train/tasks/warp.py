"""The scale on which an amount is fitted: standardised, after taming a heavy tail."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

# Skewness² + excess kurtosis² / 4. An exponential distribution has 13, and needs no taming.
HEAVY_TAIL = 20
# The quantiles of the distances from a centre that are tried as the width.
WIDTH_QUANTILES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9)
# A tamed amount is predicted up to this far beyond the training range: about twice the largest.
MARGIN = 0.7
FITTED_VALUES = 1 << 18


class Warp(NamedTuple):
    """(tamed − mean) / deviation, where tamed is asinh((amount − centre) / width), or the amount itself."""

    mean: float = 0.0
    deviation: float = 1.0
    centre: float = 0.0
    width: float | None = None  # None: the tail is not heavy
    lowest: float | None = None  # bounds on what is predicted
    highest: float | None = None

    @classmethod
    def fitted(cls, amounts: np.ndarray) -> Self:
        """`amounts` are all known. Of several ways to tame them, it takes the nearest to a normal curve."""
        sample, ends = amounts[:: -(-len(amounts) // FITTED_VALUES)], np.array([amounts.min(), amounts.max()])
        warp, lowest, highest = cls(), -np.inf, np.inf
        if _abnormality(amounts) > HEAVY_TAIL and (choices := list(cls._tamings(sample))):
            warp = min(choices, key=lambda each: _abnormality(each.tame(sample)))
            lowest, highest = warp.untame(warp.tame(ends) + np.array([-MARGIN, MARGIN]))
        lowest = max(lowest, 0) if ends[0] >= 0 else lowest
        tamed, bounds = warp.tame(amounts), [float(x) if np.isfinite(x) else None for x in (lowest, highest)]
        return cls(float(tamed.mean()), float(tamed.std()) or 1.0, warp.centre, warp.width, *bounds)

    @classmethod
    def _tamings(cls, amounts: np.ndarray) -> Iterator[Self]:
        for centre in (amounts.min(), np.median(amounts), amounts.max()):
            if len(distances := np.abs(amounts - centre)[amounts != centre]):
                for width in np.quantile(distances, WIDTH_QUANTILES):
                    yield cls(centre=float(centre), width=float(width))

    def tame(self, amounts: np.ndarray) -> np.ndarray:
        return np.arcsinh((amounts - self.centre) / self.width) if self.width else amounts

    def untame(self, tamed: np.ndarray) -> np.ndarray:
        return self.centre + self.width * np.sinh(tamed.clip(-300, 300)) if self.width else tamed

    def apply(self, amounts: np.ndarray) -> np.ndarray:
        return (self.tame(amounts.astype(np.float64)) - self.mean) / self.deviation

    def undo(self, outputs: np.ndarray) -> np.ndarray:
        amounts = self.untame(outputs.astype(np.float64) * self.deviation + self.mean)
        return np.clip(amounts, self.lowest, self.highest)


def _abnormality(values: np.ndarray) -> float:
    standard = (values - values.mean()) / (values.std() or 1)
    squares = standard * standard
    return float((squares * standard).mean() ** 2 + ((squares * squares).mean() - 3) ** 2 / 4)
