"""`source.features.reduce`: a source whose features are the principal components of another's."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Rows, Sizes, Source
from hopstream.stages.features import first_cell_above
from hopstream.stages.projection import (
    SCALING_TERMS,
    Projection,
    batch_rows,
    principal_components,
    projection_memory,
    sample_stride,
)
from hopstream.stages.source_settings import SourceSettings
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import CHUNK_BYTES, RowArray, rebatch
from hopstream.storage.schema import PROJECTION
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView

# Sums of squares over the sample must stay finite in float32.
LARGEST = 1e12


def with_reduction(source: Source, settings: SourceSettings, theirs: RowArray | None) -> Source:
    """`theirs` is the projection of `propagate.like`. Without it, one is fitted if the settings ask."""
    asked = settings.features.reduce if settings.features else None
    components = theirs.shape[1] - SCALING_TERMS if theirs else asked
    return ReducedSource(source, components, theirs) if components else source


class ReducedSource:
    def __init__(self, source: Source, components: int, theirs: RowArray | None) -> None:
        self.source, self.components, self.theirs = source, components, theirs
        self._is_fitted = theirs is not None

    def sizes(self) -> Sizes:
        sizes = self.source.sizes()
        if sizes.width <= self.components:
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

    def open(self, workdir: Workdir, runtime: Runtime) -> Dataset:
        dataset = self.source.open(workdir, runtime)
        if (recipe := self._recipe(features := dataset.features)) is None:
            return dataset
        shape = (features.shape[1], SCALING_TERMS + self.components)
        batches = self.theirs.batches if self.theirs else partial(self._fit, features, workdir, runtime)
        table = workdir.array(PROJECTION, recipe, shape, np.float32, batches, dimensions=("column", "term"))
        return self._reduced(dataset, recipe, table)

    def peek(self, workdir: WorkdirView) -> Dataset | None:
        dataset = self.source.peek(workdir)
        if dataset is None or (recipe := self._recipe(dataset.features)) is None:
            return dataset
        with suppress(DamageError):  # `open` repairs it
            if workdir.has(PROJECTION, recipe):
                return self._reduced(dataset, recipe, RowArray(workdir.locate(PROJECTION, recipe)))
        return None

    def _recipe(self, features: Rows) -> dict[str, Any] | None:
        """Of the projection; None if the features are narrow enough as they are."""
        width = features.shape[1]
        if self.theirs is None:
            fitted = {"source.features": features.identity, "source.features.reduce": self.components}
            return fitted if width > self.components else None
        if len(self.theirs) != width:
            raise InputError(
                f"{features.name} has {width:,} feature columns, but the run in propagate.like had "
                f"{len(self.theirs):,}. Give the same columns."
            )
        return {"source.features.reduce": self.components, "copy of": self.theirs.digest()}

    def _fit(self, features: Rows, workdir: Workdir, runtime: Runtime) -> list[np.ndarray]:
        """The source is read once. The fit's passes read a sample of it from the workdir."""
        nodes, width = features.shape
        runtime.working_memory("source.features.reduce", _fitting_memory(nodes, width, self.components))
        stride = sample_stride(nodes)

        def sampled() -> Iterator[np.ndarray]:
            with runtime.progress("sampling the features", nodes, "rows") as advance:
                for first, batch in _checked_batches(features, 0):
                    yield batch[-first % stride :: stride].copy()
                    advance(len(batch))

        recipe, shape = {"sample of": features.identity}, (-(-nodes // stride), width)
        sample = workdir.array("sample", recipe, shape, np.float32, sampled)
        read = partial(sample.batches, size=batch_rows(width))
        table = principal_components(read, width, self.components).table()
        workdir.discard(sample.path)
        return [table]

    def _reduced(self, dataset: Dataset, recipe: dict[str, Any], table: RowArray) -> Dataset:
        self._is_fitted = True
        return replace(
            dataset,
            features=ProjectedRows(dataset.features, table),
            description=dataset.description | {PROJECTION: table.digest()},
            members=dataset.members | {PROJECTION: (recipe, table)},
        )


class ProjectedRows:
    """The same blocks of rows are multiplied wherever reading begins, so the last bits never differ."""

    def __init__(self, rows: Rows, table: RowArray) -> None:
        self.rows, self.table, self.name = rows, table, f"{rows.name}, reduced"
        self.identity = [rows.identity, {PROJECTION: table.digest()}]
        self.shape: tuple[int, ...] = (rows.shape[0], table.shape[1] - SCALING_TERMS)
        self.dtype: np.dtype = np.dtype(np.float32)

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        project = Projection.from_table(self.table.read_rows(), False)
        blocks = _checked_batches(self.rows, start - start % batch_rows(self.rows.shape[1]))
        return rebatch((project(block)[max(0, start - first) :] for first, block in blocks), size)


def _checked_batches(rows: Rows, start: int) -> Iterator[tuple[int, np.ndarray]]:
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
                f"{LARGEST:g}). Set source.features.standardize=true, or scale the features down."
            )
        yield first, values.astype(np.float32, copy=False)


def _projecting_memory(nodes: int, width: int, components: int) -> int:
    """The table and its copy, and a block as it is read, checked and centred."""
    return 8 * width * (SCALING_TERMS + components) + 32 * width * min(nodes, batch_rows(width))


def _fitting_memory(nodes: int, width: int, components: int) -> int:
    """The fit, or before it a chunk of the sample as it is gathered and joined."""
    return projection_memory(width, components) + 2 * min(CHUNK_BYTES, 4 * nodes * width)
