"""Each column's typical values, which a few wild cells do not move. Scalings are fitted within these."""

from typing import NamedTuple, Self

import numpy as np

# A cell that lies this many typical distances from its column's median is wild.
WILD_DISTANCES = 30
# A column is out of scale if its typical distance is this many times that of the median column, or as small.
SCALE_RATIO = 10
SAMPLE_VALUES = 1 << 20


class Typical(NamedTuple):
    median: np.ndarray
    distance: np.ndarray  # from the median, of the cells that differ from it; 0 if none does

    @classmethod
    def of(cls, sample: np.ndarray) -> Self:
        """`sample` is (rows, columns). Zeros in a sparse column do not make its other values wild."""
        median = np.quantile(sample, 0.5, axis=0, method="lower")
        distances = np.sort(np.abs(sample - median), axis=0)
        equal = np.count_nonzero(distances == 0, axis=0)
        middle = (equal + len(sample) - 1) // 2
        return cls(median, distances[middle, np.arange(sample.shape[1])])

    def tamed(self, values: np.ndarray) -> np.ndarray:
        """Moves wild cells in to the limit."""
        reach = np.where(self.distance > 0, WILD_DISTANCES * self.distance, np.inf)
        return values.clip(self.median - reach, self.median + reach)

    @property
    def usual_distance(self) -> float:
        varying = self.distance[self.distance > 0]
        return float(np.quantile(varying, 0.5, method="lower")) if len(varying) else 1.0

    @property
    def out_of_scale(self) -> np.ndarray:
        """Which columns vary far more or less than most, or lie far from 0, as years do."""
        ratio = self.distance / self.usual_distance
        is_far = np.abs(self.median) > SCALE_RATIO * self.usual_distance
        return is_far | (ratio > SCALE_RATIO) | ((ratio > 0) & (ratio < 1 / SCALE_RATIO))


def sample_height(width: int) -> int:
    """The rows that `Typical.of` is given at most."""
    return max(16, SAMPLE_VALUES // width)
