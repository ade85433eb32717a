"""Principal components of a matrix that is read in batches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from hopstream.storage.machine.runtime import MIB
from hopstream.storage.outliers import Typical, sample_height
from hopstream.storage.rows import RowArray
from hopstream.storage.schema import NARROW_COLUMNS

SAMPLE_ROWS = 1 << 15
# Subspace iteration converges faster with more vectors than it is asked for.
SPARE_VECTORS, POWER_PASSES = 16, 3
BATCH_VALUES = 1 << 20
# In standard deviations. One wild cell must not overflow a float16 hop.
LARGEST_SCORE = 30
# A column that fewer rows fill is a word, whatever its values.
RARE_SHARE = 0.05
SCALING_TERMS = 3  # shift, factor and mean
TABLE_DIMENSIONS = ("column", "term")

Read = Callable[[], Iterable[np.ndarray]]  # the same (rows, width) batches each time


@dataclass(frozen=True)
class Projection:
    """x ↦ ((x − shift) · factor − mean) @ basis. Without a basis, the columns are only scaled.

    With `unit_rows`, rows get norm 1 before the mean is taken off, and again at the end.
    """

    shift: np.ndarray
    factor: np.ndarray
    mean: np.ndarray
    basis: np.ndarray  # (width, components), with the largest variance first
    unit_rows: bool

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if not self.basis.size:
            return self.centred(values).clip(-LARGEST_SCORE, LARGEST_SCORE)
        projected = self.centred(values) @ self.basis
        return _unit(projected) if self.unit_rows else projected

    def centred(self, values: np.ndarray) -> np.ndarray:
        scaled = np.subtract(values, self.shift, dtype=np.float32)
        scaled *= self.factor
        scaled = _unit(scaled) if self.unit_rows else scaled
        scaled -= self.mean
        return scaled

    def table(self) -> np.ndarray:
        """As it is stored: for each input column its shift, factor, mean and share in each component."""
        return np.column_stack([self.shift, self.factor, self.mean, self.basis]).astype(np.float32)

    @classmethod
    def from_table(cls, table: np.ndarray, unit_rows: bool) -> Self:
        shift, factor, mean = table[:, :SCALING_TERMS].T.copy()
        basis = table[:, SCALING_TERMS:].copy()
        return cls(shift, factor, mean, basis, unit_rows and basis.size > 0)


def batch_rows(width: int) -> int:
    return max(1, BATCH_VALUES // width)


def sample_stride(rows: int) -> int:
    """A projection is fitted to rows that lie this far apart."""
    return -(-rows // SAMPLE_ROWS)


def spaced_rows(batches: Iterable[np.ndarray], stride: int) -> Iterator[np.ndarray]:
    first = 0
    for batch in batches:
        yield batch[-first % stride :: stride].copy()
        first += len(batch)


def fitted_table(
    fit: Callable[[Read, int, int], Projection], sample: RowArray, components: int
) -> np.ndarray:
    """`fit` is `principal_components` or `prepared_components`. It reads the sample many times."""
    width = sample.shape[1]
    return fit(partial(sample.batches, size=batch_rows(width)), width, components).table()


def projection_memory(width: int, components: int) -> int:
    """Bytes for the basis, with the copies that QR makes in float64, and for a few batches."""
    return 40 * width * min(width, components + SPARE_VECTORS) + 24 * max(width, BATCH_VALUES) + 8 * MIB


def prepared_width(width: int, components: int) -> int:
    return width if width <= NARROW_COLUMNS else min(width, components)


def table_columns(width: int, components: int) -> int:
    """The width of the `table` of what `prepared_components` gives."""
    return SCALING_TERMS + (0 if width <= NARROW_COLUMNS else min(width, components))


def principal_components(read: Read, width: int, components: int) -> Projection:
    """Plain PCA: centred, and not scaled."""
    zeros = np.zeros(width, np.float32)
    return _with_basis(Projection(zeros, zeros + 1, zeros, np.empty((width, 0)), False), read, components)


def prepared_components(read: Read, width: int, components: int) -> Projection:
    """Features as propagation does best with them, whatever their scale.

    Narrow ones are standardised. Wide ones are weighted as words are if they are mostly zero, and otherwise
    standardised; then they are reduced, with rows of norm 1. Wild cells move no mean or deviation.
    """
    rows = sum(map(len, read()))
    sample = spaced_rows(read(), -(-rows // sample_height(width)))
    typical = Typical.of(np.concatenate(list(sample), dtype=np.float32))
    mean = _mean(map(typical.tamed, read()))
    deviation = np.sqrt(_mean(np.square(typical.tamed(batch) - mean) for batch in read()))
    factor = 1 / np.where(deviation > np.maximum(1e-6 * np.abs(mean), 1e-30), deviation, 1)
    used = _mean(batch != 0 for batch in read())
    if width > NARROW_COLUMNS and used.mean() < 0.5:
        # A price or a year among the words would outweigh them all.
        is_number = typical.out_of_scale & (used > RARE_SHARE)
        mean, rarity = np.where(is_number, mean, 0), 1 + np.log((1 + rows) / (1 + rows * used))
        factor = np.where(is_number, factor * typical.usual_distance, rarity)
    scaling = Projection.from_table(np.column_stack([mean, factor, 0 * mean]).astype(np.float32), False)
    if width <= NARROW_COLUMNS:
        return scaling
    return _with_basis(replace(scaling, unit_rows=True), read, components)


def _with_basis(scaling: Projection, read: Read, components: int) -> Projection:
    """Finds the components by subspace iteration from a seeded start."""
    scaling = replace(scaling, mean=_mean(map(scaling.centred, read())).astype(np.float32))

    def centred() -> Iterator[np.ndarray]:
        return map(scaling.centred, read())

    width = len(scaling.mean)
    vectors = min(width, components + SPARE_VECTORS)
    basis = np.random.default_rng(0).standard_normal((width, vectors), np.float32)
    for _ in range(POWER_PASSES):
        product = np.zeros_like(basis)
        for batch in centred():
            product += batch.T @ (batch @ basis)
        basis = np.linalg.qr(product)[0]
    gram = np.zeros((vectors, vectors))
    for batch in centred():
        projected = batch @ basis
        gram += projected.T @ projected
    rotation = np.linalg.eigh(gram)[1][:, ::-1][:, :components]
    return replace(scaling, basis=basis @ rotation.astype(np.float32))


def _mean(batches: Iterable[np.ndarray]) -> np.ndarray:
    rows, total = 0, np.zeros(1)
    for batch in batches:
        rows, total = rows + len(batch), total + batch.sum(axis=0, dtype=np.float64)
    return total / rows


def _unit(values: np.ndarray) -> np.ndarray:
    """Changes `values` in place."""
    values /= np.maximum(np.sqrt(np.einsum("ij,ij->i", values, values)), 1e-20)[:, None]
    return values
