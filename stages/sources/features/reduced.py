"""`source.features.reduce`: the principal components of the features, in their place."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Rows, Sizes
from hopstream.stages.features import first_cell_above
from hopstream.stages.file_settings import FeatureFile
from hopstream.stages.projection import (
    SCALING_TERMS,
    TABLE_DIMENSIONS,
    Projection,
    batch_rows,
    fitted_table,
    principal_components,
    projection_memory,
    sample_stride,
    spaced_rows,
)
from hopstream.stages.sources.formats.arrays.views import marked_rows
from hopstream.stages.sources.join.blocks import Conversions, NotConvertedError
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import CHUNK_BYTES, RowArray, rebatch
from hopstream.storage.schema import PROJECTION
from hopstream.storage.workdir import Workdir

# Sums of squares over the sample must stay finite in float32.
LARGEST = 1e12


class Reduction:
    """`theirs` is the projection of `propagate.like`. Without it, one is fitted if the settings ask."""

    def __init__(self, file: FeatureFile | None, theirs: RowArray | None) -> None:
        self.setting, self.theirs = file.setting if file else "source.features", theirs
        self.components = theirs.shape[1] - SCALING_TERMS if theirs else (file and file.reduce) or 0
        self._is_fitted = theirs is not None

    def sizes(self, sizes: Sizes) -> Sizes:
        if not 0 < self.components < sizes.width:
            return sizes
        reading = sizes.reader_memory + _projecting_memory(sizes.nodes, sizes.width, self.components)
        reduced = replace(sizes, width=self.components, reader_memory=reading)
        if self._is_fitted:
            return reduced
        rows = -(-sizes.nodes // sample_stride(sizes.nodes))
        return replace(
            reduced,
            fitting_memory=_fitting_memory(sizes.nodes, sizes.width, self.components),
            fitting_bytes=4 * sizes.width * (rows + self.components),
        )

    def applied(self, dataset: Dataset, cache: Conversions, early: Rows | None = None) -> Dataset:
        """`early` is a mask of the nodes that the projection is fitted on."""
        fitted = marked_rows(dataset.features, early if self.components else None)
        if (recipe := self._recipe(fitted)) is None:
            return dataset
        table, self._is_fitted = self._table(recipe, fitted, cache), True
        return replace(
            dataset,
            features=ProjectedRows(dataset.features, table, self.setting),
            description=dataset.description | {PROJECTION: table.digest()},
            members=dataset.members | {PROJECTION: (recipe, table)},
        )

    def _table(self, recipe: dict[str, Any], features: Rows, cache: Conversions) -> RowArray:
        if isinstance(workdir := cache.workdir, Workdir):
            shape = (features.shape[1], SCALING_TERMS + self.components)
            rows = (
                self.theirs.batches if self.theirs else partial(self._fit, features, workdir, cache.runtime)
            )
            return workdir.array(PROJECTION, recipe, shape, np.float32, rows, dimensions=TABLE_DIMENSIONS)
        with suppress(DamageError):  # a run repairs it
            if workdir.has(PROJECTION, recipe):
                return RowArray(workdir.locate(PROJECTION, recipe))
        raise NotConvertedError

    def _recipe(self, features: Rows) -> dict[str, Any] | None:
        """Of the projection; None if the features are narrow enough as they are."""
        width = features.shape[1]
        if self.theirs is None:
            fitted = {"source.features": features.identity, "source.features.reduce": self.components}
            return fitted if 0 < self.components < width else None
        if len(self.theirs) != width:
            raise InputError(
                f"{features.name} has {width:,} feature columns, but the run in propagate.like had "
                f"{len(self.theirs):,}. Give the same columns."
            )
        return {"source.features.reduce": self.components, "copy of": self.theirs.digest()}

    def _fit(self, features: Rows, workdir: Workdir, runtime: Runtime) -> list[np.ndarray]:
        """The source is read once. The fit's passes read a sample of it from the workdir."""
        nodes, width = features.shape
        runtime.working_memory(f"{self.setting}.reduce", _fitting_memory(nodes, width, self.components))
        stride = sample_stride(nodes)

        def batches() -> Iterator[np.ndarray]:
            with runtime.progress("sampling the features", nodes, "rows") as advance:
                for _, batch in _checked_batches(features, 0, self.setting):
                    yield batch
                    advance(len(batch))

        recipe, shape = {"sample of": features.identity}, (-(-nodes // stride), width)
        sample = workdir.array("sample", recipe, shape, np.float32, lambda: spaced_rows(batches(), stride))
        table = fitted_table(principal_components, sample, self.components)
        workdir.discard(sample.path)
        return [table]


class ProjectedRows:
    """The same blocks of rows are multiplied wherever reading begins, so the last bits never differ."""

    def __init__(self, rows: Rows, table: RowArray, setting: str) -> None:
        self.rows, self.table, self.setting, self.name = rows, table, setting, f"{rows.name}, reduced"
        self.identity = [rows.identity, {PROJECTION: table.digest()}]
        self.shape: tuple[int, ...] = (rows.shape[0], table.shape[1] - SCALING_TERMS)
        self.dtype: np.dtype = np.dtype(np.float32)

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        project = Projection.from_table(self.table.read_rows(), False)
        blocks = _checked_batches(self.rows, start - start % batch_rows(self.rows.shape[1]), self.setting)
        return rebatch((project(block)[max(0, start - first) :] for first, block in blocks), size)


def _checked_batches(rows: Rows, start: int, setting: str) -> Iterator[tuple[int, np.ndarray]]:
    """Float32 batches, each with its first row. After projecting, a bad cell could no longer be named."""
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{rows.name} holds {rows.dtype} values. Save the features as numbers.")
    height = batch_rows(rows.shape[1])
    for number, batch in enumerate(rows.batches(start, height)):
        values = np.ascontiguousarray(batch, np.float64 if batch.dtype.itemsize > 4 else np.float32)
        first = start + number * height
        if not np.abs(values).max() <= LARGEST:
            raise InputError(
                f"{first_cell_above(LARGEST, values, first, rows.name)}, too large to reduce (at most "
                f"{LARGEST:g}). Set {setting}.standardize=true, or scale the features down."
            )
        yield first, values.astype(np.float32, copy=False)


def _projecting_memory(nodes: int, width: int, components: int) -> int:
    """The table and its copy, and a block as it is read, checked and centred."""
    return 8 * width * (SCALING_TERMS + components) + 32 * width * min(nodes, batch_rows(width))


def _fitting_memory(nodes: int, width: int, components: int) -> int:
    """The fit, or before it a chunk of the sample as it is gathered and joined."""
    return projection_memory(width, components) + 2 * min(CHUNK_BYTES, 4 * nodes * width)
