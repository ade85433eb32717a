"""A model's inputs: the hops that it uses, combined where the combination has nothing to learn.

sgc    X_K
s2gc   α X_0 + (1 − α) / K · Σ_{k=1..K} X_k
gbp    Σ_{k=0..K} α (1 − α)^k X_k
nafs   Σ_k w_k X_k, where for each node w = softmax over k of cos(X_0, X_k)
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.training.data.matrices import Matrix
from hopstream.training.data.store import Store, require_same_rows
from hopstream.training.models import hyperparameters as defaults
from hopstream.training.models.needs import PIECE_BYTES, PIECE_COPIES
from hopstream.training.settings import TrainSettings

MOST_PIECE_BYTES = 256 << 20


class Inputs(Matrix):
    """A `Matrix` of `blocks` × `width` columns, computed from the stores as it is read."""

    def __init__(self, stores: Sequence[Store], settings: TrainSettings) -> None:
        self.model, self.ensemble, self.alpha = settings.model, settings.ensemble, defaults.alpha(settings)
        if len(stores) > 1 and self.model not in ("sign", "nafs"):
            raise InputError(
                f"train.extra_stores is set, but {self.model} reads one store. "
                "Choose sign or nafs, or unset it."
            )
        for other in stores[1:]:
            require_same_rows(stores[0], other)
        self.groups = [_hops_used(store, settings) for store in stores]
        self.width, self.blocks = stores[0].width, 1
        if self.model in defaults.HOP_BY_HOP:
            # Our stores of one graph share their hop 0, and it is read once.
            own = self.groups[0][0].identity
            self.groups[1:] = [hops[1:] if hops[0].identity == own else hops for hops in self.groups[1:]]
            self.blocks = sum(map(len, self.groups))
        elif self.model == "nafs" and self.ensemble == "concat":
            self.blocks = len(stores)
        self._hops = [hop for hops in self.groups for hop in hops]
        halves = all(hop.dtype == np.float16 for hop in self._hops)
        self.dtype: np.dtype = np.dtype(
            "f2" if halves and self.model not in ("s2gc", "gbp", "nafs") else "f4"
        )
        self.name = stores[0].location
        self.shape: tuple[int, ...] = (stores[0].rows, self.blocks * self.width)
        self.attributes: dict[str, Any] = {}
        self.reader_memory = max(hop.reader_memory for hop in self._hops)

    @property
    def identity(self) -> Any:
        return [self.model, self.ensemble, self.alpha, [[hop.identity for hop in g] for g in self.groups]]

    def take(self, rows: np.ndarray) -> np.ndarray:
        if self.model == "nafs":
            return self._ensemble(rows)
        if self.model in ("s2gc", "gbp"):
            total = np.zeros((len(rows), self.width), np.float32)
            for weight, hop in zip(self._weights(), self._hops, strict=True):
                total += np.float32(weight) * finite_rows(hop, rows, np.float32)
            return total
        if self.blocks == 1:
            return finite_rows(self._hops[0], rows, self.dtype)
        joined = np.empty((len(rows), self.blocks, self.width), self.dtype)
        for block, hop in enumerate(self._hops):
            joined[:, block] = finite_rows(hop, rows, self.dtype)
        return joined.reshape(len(rows), self.shape[1])

    def _weights(self) -> list[float]:
        depth, alpha = len(self._hops) - 1, self.alpha
        if self.model == "gbp":
            return [alpha * (1 - alpha) ** hop for hop in range(depth + 1)]
        return [alpha, *[(1 - alpha) / depth] * depth] if depth else [1.0]

    def _ensemble(self, rows: np.ndarray) -> np.ndarray:
        parts = (_smoothed(hops, rows) for hops in self.groups)
        if self.ensemble == "concat":
            return np.concatenate(list(parts), axis=1)
        total = next(parts)
        for part in parts:
            (np.maximum if self.ensemble == "max" else np.add)(total, part, out=total)
        return total if self.ensemble == "max" else total / np.float32(len(self.groups))


def _hops_used(store: Store, settings: TrainSettings) -> list[Matrix]:
    if settings.model in ("mlp", "mlp_ppr", *defaults.END_TO_END):
        return store.hops[:1]
    last = len(store.hops) - 1
    if settings.hops is not None and settings.hops > last:
        raise InputError(
            f"The model uses {settings.hops} hops, but {store.location} ends at hop {last}. "
            "Lower train.hops, or raise propagate.hops."
        )
    hops = store.hops[: (last if settings.hops is None else settings.hops) + 1]
    return hops[-1:] if settings.model == "sgc" else hops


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


def finite_rows(matrix: Matrix, rows: np.ndarray, dtype: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = matrix.take(rows).astype(dtype, copy=False)
    # NumPy has no vector loops for float16, so its exponent is tested as an integer.
    finite = (values.view(np.uint16) & 0x7C00) != 0x7C00 if values.itemsize == 2 else np.isfinite(values)
    if not finite.all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        raise InputError(
            f"{matrix.name} has NaN, infinity or a value beyond float32 at row {rows[row]:,}, column "
            f"{column:,}. A chunk that is missing may read as NaN. Repair the store, or copy it again."
        )
    return values


def piece_rows(columns: int, spare: int = 0) -> int:
    """Rows to read at once. Larger pieces decode a compressed store's chunks less often."""
    size = min(MOST_PIECE_BYTES, PIECE_BYTES + max(0, spare) // PIECE_COPIES)
    return max(1, size // (4 * columns))


def pieces(matrix: Matrix, rows: np.ndarray, spare: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
    """The ascending `rows` a piece at a time, each with its place among them."""
    size = piece_rows(matrix.shape[1], spare)
    for first in range(0, len(rows), size):
        place = slice(first, min(len(rows), first + size))
        yield place, matrix.take(rows[place])
