"""Hop 0 of a series with `components`: the features through a projection."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages import projection
from hopstream.stages.graph.build import Graph
from hopstream.stages.selection import filtered
from hopstream.steps.job import Job
from hopstream.steps.origins import Origin, Slab
from hopstream.steps.recipes import Recipes
from hopstream.storage.errors import InputError
from hopstream.storage.rows import CHUNK_BYTES, RowArray, chunk_height
from hopstream.storage.schema import projection_member
from hopstream.storage.workdir_view import WorkdirView


class Components(Origin):
    """The projection is fitted to the features, or taken from `propagate.like`."""

    @property
    def count(self) -> int:
        return self.settings.components or 0

    def recipe(self, recipes: Recipes, graph: dict[str, Any]) -> dict[str, Any]:
        own = {"projection": self._table_recipe(recipes), "dtype": self.settings.dtype}
        return self._features_recipe(recipes) | own

    def widths(self, features: int, classes: int) -> list[int]:
        return [projection.prepared_width(features, self.count)]

    def memory(self, nodes: int, features: int) -> int:
        chunks = 3 * min(CHUNK_BYTES, 4 * nodes * features)
        return nodes + chunks + projection.projection_memory(features, self.count)

    def shared_disk(self, nodes: int, features: int) -> dict[Any, int]:
        key = self.settings.normalize, self.settings.dtype, self.count
        projected = nodes * projection.prepared_width(features, self.count) * self.itemsize
        sample = 4 * features * projection.SAMPLE_ROWS * (projection.sample_stride(nodes) > 1)
        table = 4 * features * projection.table_columns(features, self.count)
        return super().shared_disk(nodes, features) | {key: projected + sample + table}

    def slabs(self, job: Job, graph: Graph) -> list[Slab]:
        recipe, (nodes, features) = self.recipe(job.recipes, graph.recipe), job.dataset.features.shape
        width = projection.prepared_width(features, self.count)
        rows = partial(self._projected, job, job.pinned(self._table(job)), width)
        make = partial(job.workdir.resumed_array, "hop", recipe, (nodes, width), self.settings.dtype, rows)
        return [Slab(recipe, width, make)]

    def extras(self, recipes: Recipes) -> dict[str, Any]:
        return {projection_member(self.name): self._table_recipe(recipes)}

    def digests(self, job: Job) -> dict[str, str]:
        return {"projection": self._table(job).digest()}

    def _projected(self, job: Job, table: RowArray, width: int, start: int) -> Iterator[np.ndarray]:
        features, project = self._features(job), projection.Projection.from_table(table.read_rows(), True)
        # A power of two that divides the result's chunks, so that a resumed run multiplies the same batches.
        size = 1 << (projection.batch_rows(features.shape[1]).bit_length() - 1)
        size = min(size, chunk_height(len(features), width * self.itemsize))
        return (project(batch).astype(self.settings.dtype) for batch in features.batches(start, size))

    def _reused_table(self, recipes: Recipes) -> RowArray | None:
        like, member = recipes.settings.propagate.like, projection_member(self.name)
        store = WorkdirView(like).store() if like else None
        return store.array(member) if store and member in store.members else None

    def _table_recipe(self, recipes: Recipes) -> dict[str, Any]:
        if reused := self._reused_table(recipes):
            return {"copy of": reused.digest()}
        return self._features_recipe(recipes) | {"components": self.count}

    def _table(self, job: Job) -> RowArray:
        reused, features = self._reused_table(job.recipes), job.dataset.features
        shape = features.shape[1], projection.table_columns(features.shape[1], self.count)
        if reused and len(reused) != shape[0]:
            raise InputError(
                f"{features.name} has {shape[0]:,} feature columns, but propagate.like had "
                f"{len(reused):,}. Give the same columns."
            )
        if reused and reused.shape != shape:
            raise InputError(
                f"propagate.series.{self.name}.components is {self.count}, but propagate.like has a series "
                "of that name with another number. Leave this series out, or give it another name."
            )
        batches = reused.batches if reused else lambda: [self._fit(job).table()]
        recipe = self._table_recipe(job.recipes)
        return job.workdir.array("hop", recipe, shape, np.float32, batches, dimensions=("column", "term"))

    def _fit(self, job: Job) -> projection.Projection:
        sample = self._sample(job)
        read = partial(sample.batches, size=projection.batch_rows(sample.shape[1]))
        return projection.prepared_components(read, sample.shape[1], self.count)

    def _sample(self, job: Job) -> RowArray:
        """Evenly spaced rows of the features, copied because fitting reads them many times."""
        features = self._features(job)
        if (stride := projection.sample_stride(len(features))) == 1:
            return features
        chosen = np.zeros(len(features), np.bool_)
        chosen[::stride] = True
        recipe = {"sample of": self._features_recipe(job.recipes)}
        shape, rows = (int(chosen.sum()), features.shape[1]), partial(filtered, features.batches(), chosen)
        return job.pinned(job.workdir.array("hop", recipe, shape, features.dtype, rows))
