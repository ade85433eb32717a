"""Propagation: the hops of a matrix over the whole graph, their σ, and the means along a path."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hopstream.jobs.costs import SCALE_BYTES_PER_NODE, mean_cost, series_costs
from hopstream.jobs.estimates import Estimate, Forecast, in_sequence
from hopstream.jobs.extent import Extent
from hopstream.jobs.recipes import Recipe, Recipes
from hopstream.series.ops.graphs import Csr, NeighbourSample
from hopstream.series.ops.op import Op, Shape, Work
from hopstream.stages.kernels.devices import hops_are_local
from hopstream.stages.propagation.chain import Chain
from hopstream.stages.propagation.engine.operator import rule_recipe, uses_sigma
from hopstream.stages.propagation.hop_files import HopFiles
from hopstream.stages.propagation.recipe import ChainRecipe
from hopstream.stages.propagation.sigma import derive_sigma, sigma_memory, sigma_recipe
from hopstream.stages.propagation.walk import Walk
from hopstream.stages.settings import SeriesSettings
from hopstream.stages.sight import sight_of
from hopstream.storage.machine.libraries import PROPAGATING
from hopstream.storage.machine.runtime import MIB, Runtime
from hopstream.storage.schema import SAMPLED_NEIGHBOURS
from hopstream.storage.unsaved_rows import UnsavedRows

# Means stay in memory only if they leave this much, which is more than any later op needs.
UNSAVED_MARGIN, UNSAVED_MARGIN_PER_NODE = 384 * MIB, 8


@dataclass(frozen=True)
class Sigma(Op):
    matrix: Op
    graph: Csr
    reads_labels: bool
    kind, is_lasting = "sigma", True

    def recipe(self, recipes: Recipes) -> Recipe:
        targets = recipes.targets if self.reads_labels and recipes.dataset.labels else None
        return sigma_recipe(self.matrix.recipe(recipes), self.graph.recipe(recipes), targets)

    def found(self, recipes: Recipes) -> dict[str, Any]:
        """`sigma` and the evidence for it; empty until it is made."""
        return recipes.workdir.info(self.kind, self.recipe(recipes))

    def memory(self, extent: Extent) -> int:
        return sigma_memory(extent.nodes, self.matrix.shape(extent).columns)

    def make(self, work: Work) -> None:
        matrix, targets = work.read(self.matrix), work.job.targets if self.reads_labels else None
        work.spare_memory(self)
        early = sight.early(work.extent.nodes) if (sight := sight_of(work.job.dataset.edges)) else None
        derive_sigma(self.recipe(work.recipes), self.graph.open(work), matrix, targets, work.workdir, early)


@dataclass(frozen=True)
class Hops:
    """The `wanted` hops of a matrix. `hops[k]` is the op of one, and its recipe holds the value of σ."""

    matrix: Op
    settings: SeriesSettings
    wanted: tuple[int, ...]
    is_cut: bool  # to the kept rows, or for a sampled series to their neighbours
    sigma_reads_labels: bool = False

    def __getitem__(self, number: int) -> Op:
        return Hop(self, number) if number or self.is_cut else self.matrix

    @cached_property
    def graph(self) -> Csr:
        return Csr.of(self.settings)

    @cached_property
    def sigma(self) -> Sigma | None:
        is_derived = self.settings.sigma == "auto" and uses_sigma(self.settings)
        return Sigma(self.matrix, self.graph, self.sigma_reads_labels) if is_derived else None

    @cached_property
    def neighbours(self) -> NeighbourSample | None:
        """Those whose rows are made, in place of the kept ones."""
        return NeighbourSample(self.graph) if self.is_cut and self.settings.sampled else None

    def recipe(self, recipes: Recipes) -> ChainRecipe:
        """Until σ is made, it names hops that never exist."""
        settings, matrix, graph = self.settings, self.matrix.recipe(recipes), self.graph.recipe(recipes)
        sigma: Any = self.sigma.found(recipes).get("sigma") if self.sigma else settings.sigma
        rows = {"reached": self.neighbours.recipe(recipes)} if self.neighbours else recipes.kept
        return ChainRecipe(matrix, graph, settings.r, settings.self_loops, rule_recipe(settings, sigma), rows)

    def shape(self, extent: Extent) -> Shape:
        rows = min(extent.nodes, SAMPLED_NEIGHBOURS * extent.kept) if self.neighbours else extent.kept
        return self.matrix.shape(extent)._replace(rows=rows)

    def walk(self, work: Work, **options: Any) -> Walk:
        _, width, dtype = self.matrix.shape(work.extent)
        files = HopFiles(work.workdir, width, np.dtype(dtype))
        rows = self.neighbours.open(work).reached if self.neighbours else work.job.kept
        return Walk(
            self.recipe(work.recipes), self.graph.open(work), files, rows, work.hop_runtime, **options
        )

    def costs(self, forecast: Forecast) -> list[Estimate]:
        """Of each hop from the first to the last, wanted or not."""
        if self not in forecast.hop_costs:
            shape, settings = self.shape(forecast.extent), self.settings
            own = self.graph.applied_to(forecast).altered(kept=shape.rows)
            costs = series_costs(own, self.wanted[-1], shape.columns, shape.itemsize, settings, self.wanted)
            forecast.hop_costs[self] = costs
        return forecast.hop_costs[self]


@dataclass(frozen=True)
class Hop(Op):
    hops: Hops
    number: int

    @property
    def _previous(self) -> int:
        return max((number for number in self.hops.wanted if number < self.number), default=0)

    @property
    def inputs(self) -> tuple[Op, ...]:
        hops = self.hops
        start = hops.matrix if hops.is_cut else hops[self._previous]
        return tuple(op for op in (hops.graph, hops.wanted[-1] and hops.sigma, hops.neighbours, start) if op)

    def recipe(self, recipes: Recipes) -> Recipe:
        return self.hops.recipe(recipes).result(self.number)

    def shape(self, extent: Extent) -> Shape:
        return self.hops.shape(extent)

    def passes(self, extent: Extent) -> list[int]:
        return [extent.nodes] * (self.number - self._previous)

    def make(self, work: Work) -> None:
        """Pruning and slabs plan hops together. Whole ones that are only rewritten take less disk apart."""
        hops, is_rewritten = self.hops, self.hops.settings.sampled or self.hops.settings.of == "labels"
        together = [k for k in hops.wanted if hops[k] in work.readers.count]
        numbers = [self.number] if is_rewritten and not hops.is_cut else sorted({self.number, *together})
        keep = work.needed_beside([Hop(hops, number) for number in numbers])
        walk = hops.walk(work, title=f"{work.title}, hop", keep=keep)
        Chain(walk, partial(work.read, hops.matrix)).results(numbers)

    def estimate(self, forecast: Forecast) -> Estimate:
        hops, nodes, result = self.hops, forecast.sizes.nodes, self.shape(forecast.extent).nbytes
        if not (costs := hops.costs(forecast)[self._previous : self.number]):
            reads = hops.matrix.shape(forecast.extent).nbytes
            seconds = forecast.reading_seconds(reads) + forecast.writing_seconds(result)
            return Estimate("", 0, 0, result, result, reads, seconds)
        # Beside the hop that is written lie the whole one that is read, and the others that are cut with it.
        whole, first = hops.matrix.shape(forecast.extent).nbytes, self._previous + 1
        is_passing = [hop > first or (hops.is_cut and hop > 1) for hop in range(first, self.number + 1)]
        peak = max(cost.peak_disk + whole * passing for cost, passing in zip(costs, is_passing, strict=True))
        peak += hops.is_cut * len(hops.wanted) * result
        operator = hops.graph, hops.settings.r, hops.settings.self_loops
        makes_scales = forecast.scaled_by.setdefault(operator, hops) == hops and self._previous == 0
        # With pruning, each hop also leaves a byte a node, which says whether that was needed.
        kept = result + nodes * (SCALE_BYTES_PER_NODE * makes_scales + hops.is_cut * len(costs))
        return in_sequence(costs, max(kept, peak), kept)


@dataclass(frozen=True)
class Mean(Op):
    """Of the matrix at the far end of a path, for all nodes at its near end."""

    matrix: Op
    path: tuple[Csr, ...]
    is_passing: bool = False  # no store holds it or the means before it, so they need not be saved

    @property
    def inputs(self) -> tuple[Op, ...]:
        return self.path[0], replace(self, path=self.path[1:]) if self.path[1:] else self.matrix

    def recipe(self, recipes: Recipes) -> Recipe:
        return self.matrix.recipe(recipes) | {"path": [graph.recipe(recipes) for graph in self.path]}

    def shape(self, extent: Extent) -> Shape:
        link = self.path[0].link
        assert extent.types is not None and link is not None
        return self.matrix.shape(extent)._replace(rows=extent.types.nodes[link.near])

    def passes(self, extent: Extent) -> list[int]:
        return [self.shape(extent).rows]

    def make(self, work: Work) -> None:
        source, recipe = work.read(self.inputs[1]), self.recipe(work.recipes)
        gathering = self.path[0].gathering(work.job.dataset)
        spare = work.runtime.working_memory(libraries=PROPAGATING)
        spare += source.values.nbytes if isinstance(source, UnsavedRows) else 0
        is_begun = bool(work.workdir.artefact(self.kind, recipe).blocks)
        if self._may_stay_in(spare, work.extent, work.runtime) and not is_begun:
            work.unsaved[self] = gathering.unsaved_mean(
                source, recipe, work.title, work.workdir, work.hop_runtime
            )
        else:
            gathering.mean(source, recipe, work.title, work.workdir, work.hop_runtime)

    def _may_stay_in(self, memory: int, extent: Extent, runtime: Runtime) -> bool:
        needed = sum(op.shape(extent).nbytes for op in (self, self.inputs[1]))
        needed += UNSAVED_MARGIN + UNSAVED_MARGIN_PER_NODE * extent.nodes
        return self.is_passing and needed <= memory and hops_are_local(runtime)

    def estimate(self, forecast: Forecast) -> Estimate:
        """Its disk is counted in any case, since only the run knows what else is in memory."""
        extent, runtime, source = forecast.extent, forecast.runtime, self.inputs[1].shape(forecast.extent)
        is_saved = not self._may_stay_in(
            runtime.memory - forecast.base(forecast.hop_libraries), extent, runtime
        )
        own = self.path[0].applied_to(forecast)
        cost = mean_cost(own, source.rows, source.columns, source.itemsize, is_saved)
        means = (replace(self, path=self.path[at:]) for at in range(len(self.path) * self.is_passing))
        memory = min(runtime.memory, cost.memory + sum(op.shape(extent).nbytes for op in means))
        return replace(cost, memory=max(cost.memory, memory))
