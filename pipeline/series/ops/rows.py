"""From hops to the rows that the store holds: cut, masked, sampled and joined."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hopstream.jobs.estimates import Estimate, Forecast
from hopstream.jobs.extent import Extent
from hopstream.jobs.recipes import Recipe, Recipes
from hopstream.series.ops.graphs import NeighbourSample
from hopstream.series.ops.hops import Hops
from hopstream.series.ops.op import Op, Shape, Work
from hopstream.stages.propagation import masking
from hopstream.stages.propagation.neighbours import sampling_memory
from hopstream.stages.selection import filtered
from hopstream.storage.rows import RowArray, side_by_side
from hopstream.storage.schema import SAMPLED_NEIGHBOURS

BATCH_VALUES = 1 << 20


@dataclass(frozen=True)
class Masked(Op):
    """Of a hop of `Seeds`, the copy that each node may see."""

    hop: Op
    folds: int
    is_slab: bool  # one of several

    def recipe(self, recipes: Recipes) -> Recipe:
        recipe = self.hop.recipe(recipes) | {"masked": True}
        return recipe if self.is_slab else _of_all_classes(recipe)

    def shape(self, extent: Extent) -> Shape:
        return _visible(self.hop.shape(extent), self.folds, extent)

    def make(self, work: Work) -> None:
        hop = work.read(self.hop)
        work.write_rest(self, lambda start: _masked(_batches(hop, start), self.folds, work, start))


@dataclass(frozen=True)
class KeptRows(Op):
    """Of a `Mean`. With `folds`, that is of `Seeds`, and the rows are masked too."""

    hop: Op
    folds: int = 0

    def recipe(self, recipes: Recipes) -> Recipe:
        return self.hop.recipe(recipes) | {"rows": recipes.kept}

    def shape(self, extent: Extent) -> Shape:
        return _visible(self.hop.shape(extent), self.folds, extent)

    def make(self, work: Work) -> None:
        assert work.job.kept is not None
        rows = filter(len, filtered(_batches(work.read(self.hop), 0), work.job.kept.mask()))
        work.write(self, _masked(rows, self.folds, work, 0))


@dataclass(frozen=True)
class SampledNeighbours(Op):
    """The first columns of each sampled neighbour's row in the hop before, masked if there are `folds`."""

    hops: Hops
    number: int
    folds: int = 0

    @property
    def inputs(self) -> tuple[Op, ...]:
        return NeighbourSample(self.hops.graph), self.hops[self.number - 1]

    def recipe(self, recipes: Recipes) -> Recipe:
        hop = replace(self.hops.recipe(recipes), kept=recipes.kept).result(self.number)
        return _of_all_classes(hop) | {"sampled_columns": self.hops.settings.sampled_columns}

    def shape(self, extent: Extent) -> Shape:
        rows, columns, dtype = _visible(self.hops.matrix.shape(extent), self.folds, extent)
        return Shape(rows, SAMPLED_NEIGHBOURS * min(columns, self.hops.settings.sampled_columns), dtype)

    def memory(self, extent: Extent) -> int:
        return sampling_memory(extent.nodes, extent.kept) + extent.kept * bool(self.folds)

    def make(self, work: Work) -> None:
        hop, shape = work.read(self.hops[self.number - 1]), self.shape(work.extent)
        neighbours = NeighbourSample(self.hops.graph).open(work)

        def rows(start: int) -> Iterator[np.ndarray]:
            spare = work.spare_memory(self)
            bands = neighbours.rows_of(hop, start, max(spare // 2, 4 * BATCH_VALUES))
            flat = (band.reshape(-1, hop.shape[1]) for band in bands)
            for values in _masked(flat, self.folds, work, start, SAMPLED_NEIGHBOURS):
                yield values[:, : shape.columns // SAMPLED_NEIGHBOURS].reshape(-1, shape.columns)

        work.write_rest(self, rows)

    def estimate(self, forecast: Forecast) -> Estimate:
        """It takes the memory that is spare."""
        copying = super().estimate(forecast)
        return replace(copying, memory=max(copying.memory, forecast.runtime.memory))


@dataclass(frozen=True)
class SideBySide(Op):
    """A hop of all classes, from its slabs."""

    slabs: tuple[Op, ...]

    @property
    def inputs(self) -> tuple[Op, ...]:
        return self.slabs

    def recipe(self, recipes: Recipes) -> Recipe:
        return _of_all_classes(self.slabs[0].recipe(recipes))

    def shape(self, extent: Extent) -> Shape:
        return self.slabs[0].shape(extent)._replace(columns=extent.label_columns)

    def make(self, work: Work) -> None:
        work.write_rest(self, partial(side_by_side, list(map(work.read, self.slabs))))


def joined(slabs: list[Op]) -> Op:
    return SideBySide(tuple(slabs)) if len(slabs) > 1 else slabs[0]


def _of_all_classes(recipe: Recipe) -> Recipe:
    return {key: value for key, value in recipe.items() if key != "classes"}


def _visible(hop: Shape, folds: int, extent: Extent) -> Shape:
    return Shape(extent.kept, hop.columns // (folds or 1), hop.dtype)


def _batches(hop: RowArray, start: int) -> Iterator[np.ndarray]:
    return hop.batches(start, max(1, BATCH_VALUES // hop.shape[1]))


def _masked(
    batches: Iterable[np.ndarray], folds: int, work: Work, start: int, repeats: int = 1
) -> Iterator[np.ndarray]:
    """`batches` have `repeats` rows for each kept node from `start` on. Without `folds`, all is shown."""
    targets, kept = work.job.targets, work.job.kept
    if not (folds and targets):
        yield from batches
        return
    mask = kept.mask() if kept else None
    readers = np.concatenate(list(filtered(masking.node_folds(targets, folds), mask)))
    for batch in batches:
        stop = start + len(batch) // repeats
        yield masking.readable_copy(batch, readers[start:stop].repeat(repeats), folds)
        start = stop
