"""The features through a projection, which is fitted to them or taken from `propagate.like`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hopstream.jobs.extent import Extent
from hopstream.jobs.recipes import Recipe, Recipes
from hopstream.series.ops.features import Features, TypeFeatures
from hopstream.series.ops.op import Op, Shape, Work
from hopstream.stages import projection
from hopstream.stages.selection import filtered
from hopstream.stages.sight import sight_of
from hopstream.storage.rows import CHUNK_BYTES, RowArray, chunk_height


@dataclass(frozen=True)
class SpacedRows(Op):
    """Evenly spaced rows of the features, copied because fitting reads them many times."""

    features: Features | TypeFeatures
    stride: int

    def recipe(self, recipes: Recipes) -> Recipe:
        return {"sample of": self.features.recipe(recipes)}

    def origin(self, recipes: Recipes) -> Recipe:
        """What the recipe of a fit to these rows holds."""
        return self.features.recipe(recipes)

    def shape(self, extent: Extent) -> Shape:
        shape = self.features.shape(extent)
        return shape._replace(rows=-(-shape.rows // self.stride))

    def make(self, work: Work) -> None:
        work.write(self, projection.spaced_rows(work.read(self.features).batches(), self.stride))


@dataclass(frozen=True)
class EarlyRows(SpacedRows):
    """The same among the nodes before validation, where a split by date hides the others."""

    def recipe(self, recipes: Recipes) -> Recipe:
        return super().recipe(recipes) | {"early in": recipes.graph["source.edges"]}

    def origin(self, recipes: Recipes) -> Recipe:
        return self.recipe(recipes)

    def make(self, work: Work) -> None:
        sight, (_, width, dtype) = sight_of(work.job.dataset.edges), self.shape(work.extent)
        assert sight is not None
        early = sight.early(work.extent.nodes)
        stride = projection.sample_stride(count := int(early.sum()))
        rows = projection.spaced_rows(filtered(work.read(self.features).batches(), early), stride)
        work.workdir.array(
            self.kind, self.recipe(work.recipes), (-(-count // stride), width), dtype, lambda: rows
        )


@dataclass(frozen=True)
class FittedTable(Op):
    """A projection, as `Projection.table` gives it."""

    features: Features | TypeFeatures
    sample: SpacedRows | None  # the rows that it is fitted to, unless it is fitted to all
    components: int

    def recipe(self, recipes: Recipes) -> Recipe:
        fitted_to = self.sample.origin(recipes) if self.sample else self.features.recipe(recipes)
        return fitted_to | {"components": self.components}

    def shape(self, extent: Extent) -> Shape:
        width = self.features.shape(extent).columns
        return Shape(width, projection.table_columns(width, self.components), "float32")

    def memory(self, extent: Extent) -> int:
        return projection.projection_memory(self.features.shape(extent).columns, self.components)

    def make(self, work: Work) -> None:
        sample = work.read(self.sample or self.features)
        work.spare_memory(self)
        table = projection.fitted_table(projection.prepared_components, sample, self.components)
        work.write(self, [table], dimensions=projection.TABLE_DIMENSIONS)


def fitted_table(features: Features | TypeFeatures, components: int, extent: Extent) -> FittedTable:
    stride = projection.sample_stride(features.shape(extent).rows)
    sample = SpacedRows(features, stride) if stride > 1 else None
    return FittedTable(features, EarlyRows(features, stride) if extent.hides_later else sample, components)


@dataclass(frozen=True)
class ReusedTable(Op):
    """A projection from the store of `propagate.like`."""

    theirs: RowArray

    def recipe(self, recipes: Recipes) -> Recipe:
        return {"copy of": self.theirs.digest()}

    def shape(self, extent: Extent) -> Shape:
        return Shape(len(self.theirs), self.theirs.shape[1], "float32")

    def make(self, work: Work) -> None:
        work.write(self, self.theirs.batches(), dimensions=projection.TABLE_DIMENSIONS)


@dataclass(frozen=True)
class Projected(Op):
    features: Features | TypeFeatures
    table: Op
    components: int
    dtype: str

    def recipe(self, recipes: Recipes) -> Recipe:
        return self.features.recipe(recipes) | {"projection": self.table.recipe(recipes), "dtype": self.dtype}

    def shape(self, extent: Extent) -> Shape:
        rows, width, _ = self.features.shape(extent)
        return Shape(rows, projection.prepared_width(width, self.components), self.dtype)

    def converted(self, extent: Extent) -> Shape:
        return self.features.shape(extent)

    def memory(self, extent: Extent) -> int:
        rows, width, _ = self.features.shape(extent)
        return 3 * min(CHUNK_BYTES, 4 * rows * width) + projection.projection_memory(width, self.components)

    def make(self, work: Work) -> None:
        table, features, shape = work.read(self.table), work.read(self.features), self.shape(work.extent)
        project = projection.Projection.from_table(table.read_rows(), True)
        # A power of two that divides the result's chunks, so that a resumed run multiplies the same batches.
        size = 1 << (projection.batch_rows(features.shape[1]).bit_length() - 1)
        size = min(size, chunk_height(shape.rows, shape.columns * shape.itemsize))

        def projected(start: int) -> Iterator[np.ndarray]:
            return (project(batch).astype(self.dtype) for batch in features.batches(start, size))

        work.write_rest(self, projected)
