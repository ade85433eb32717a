"""The training labels: as a matrix to propagate, and after the mean hops that some models read."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from hopstream.jobs.costs import SCALE_BYTES_PER_NODE, series_costs
from hopstream.jobs.estimates import Estimate, Forecast, in_sequence
from hopstream.jobs.extent import Extent
from hopstream.jobs.recipes import Recipe, Recipes
from hopstream.series.ops.op import Op, Shape, Work
from hopstream.stages.propagation import labels, masking


@dataclass(frozen=True)
class Seeds(Op):
    """Some `classes` of the first `rows` nodes' training labels, with a copy for each fold."""

    rows: int
    classes: range
    folds: int
    dtype: str
    named_by: tuple[tuple[str, Any], ...]  # the entries of its recipe that say so
    codes: int = 0  # the fewer columns that stand for the classes, if any do

    def recipe(self, recipes: Recipes) -> Recipe:
        return {"seeds": recipes.targets, **dict(self.named_by), "dtype": self.dtype}

    def shape(self, extent: Extent) -> Shape:
        return Shape(self.rows, self.folds * (self.codes or len(self.classes)), self.dtype)

    def make(self, work: Work) -> None:
        assert work.job.targets is not None
        batches = masking.masked_seeds(work.job.targets, self.folds, self.classes, self.codes, self.dtype)
        starts = range(0, self.rows, masking.BATCH_ROWS)
        work.write(self, (batch[: self.rows - start] for start, batch in zip(starts, batches, strict=False)))


@dataclass(frozen=True)
class LabelHop(Op):
    """Training makes more of these from its predictions, so `LabelPropagation` does the work for both."""

    depth: int
    kind = "label-hop"

    def recipe(self, recipes: Recipes) -> Recipe:
        return labels.label_hop_recipe(recipes.targets, recipes.graph, self.depth, recipes.kept)

    def shape(self, extent: Extent) -> Shape:
        return Shape(extent.kept, extent.label_columns, "float32")

    def passes(self, extent: Extent) -> list[int]:
        return [extent.nodes] * self.depth * -(-extent.label_columns // labels.SLAB_COLUMNS)

    def make(self, work: Work) -> None:
        job = work.job
        assert job.targets is not None
        propagation = labels.LabelPropagation(job.graph, job.kept, job.workdir, work.hop_runtime)
        seeds = partial(labels.training_seeds, job.targets)
        propagation.run(job.targets.recipe, seeds, work.extent.label_columns, self.depth)

    def estimate(self, forecast: Forecast) -> Estimate:
        extent, width = forecast.extent, min(forecast.seed_columns, labels.SLAB_COLUMNS)
        hops = series_costs(forecast, self.depth, width, 4) * (len(self.passes(extent)) // self.depth)
        result = self.shape(extent).nbytes
        kept = result + SCALE_BYTES_PER_NODE * extent.nodes
        return in_sequence(hops, kept + max(result, 2 * 4 * width * extent.nodes), kept)
