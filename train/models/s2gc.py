"""S²GC (Zhu and Koniusz 2021): a linear model of α X_0 + (1 − α) / K · Σ_{k=1..K} X_k."""

import numpy as np

from hopstream.training.data.matrices import finite_rows
from hopstream.training.models.neural import NeuralSpec
from hopstream.training.models.spec import Hops


class S2gc(NeuralSpec):
    defaults = {"layers": 1}
    alpha, also_tunable, mixes_hops = 0.05, ("alpha",), True

    def block_widths(self, counts: list[int], widths: list[int]) -> list[int]:
        return widths[:1]

    def hop_weights(self, depth: int) -> list[float]:
        return [self.alpha, *[(1 - self.alpha) / depth] * depth] if depth else [1.0]

    def combine(self, hops: Hops, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
        total = np.zeros((len(rows), hops[0][0].shape[1]), dtype)
        for weight, hop in zip(self.hop_weights(len(hops[0]) - 1), hops[0], strict=True):
            total += np.float32(weight) * finite_rows(hop, rows, dtype)
        return total
