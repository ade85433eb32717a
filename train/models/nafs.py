"""NAFS (Zhang et al. 2022): a linear model of Σ_k w_k X_k, with w = softmax over k of cos(X_0, X_k)."""

import numpy as np

from hopstream.training.data.matrices import Matrix, finite_rows
from hopstream.training.models.neural import NeuralSpec
from hopstream.training.models.spec import Hops


class Nafs(NeuralSpec):
    defaults = {"layers": 1}
    reads_several_stores = mixes_hops = True

    def block_widths(self, counts: list[int], widths: list[int]) -> list[int]:
        return widths if self.settings.ensemble == "concat" else widths[:1]

    def combine(self, hops: Hops, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
        ensemble, parts = self.settings.ensemble, (_smoothed(store, rows) for store in hops)
        if ensemble == "concat":
            return np.concatenate(list(parts), axis=1)
        total = next(parts)
        for part in parts:
            (np.maximum if ensemble == "max" else np.add)(total, part, out=total)
        return total if ensemble == "max" else total / np.float32(len(hops))


def _smoothed(hops: list[Matrix], rows: np.ndarray) -> np.ndarray:
    def dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", left, right, dtype=np.float64)

    own = finite_rows(hops[0], rows, np.float32)
    own_norm = np.sqrt(dot(own, own)) + 1e-10
    total, weights = np.zeros_like(own), np.zeros((len(rows), 1), np.float32)
    for index, hop in enumerate(hops):
        values = finite_rows(hop, rows, np.float32) if index else own
        cosine = dot(own, values) / (own_norm * (np.sqrt(dot(values, values)) + 1e-10))
        weight = np.exp(cosine).astype(np.float32)[:, None]
        total += weight * values
        weights += weight
    total /= weights
    return total
